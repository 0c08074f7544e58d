"""What crosses between the process of the tests and that of the solution."""

from support.solutions import cases


@cases("""
    # numpy
    import numpy as np
    def f(xs): return np.array(xs) * 2, np.float32(0.1), np.bool_(True), np.str_("a"), np.array([{}], dtype=object)
    ---
    a, b, c, d, e = f([1, 2])
    assert a.tolist() == [2, 4] and b == 0.1 and c and d == "a" and list(e) == [{}]
    assert np.allclose(f(np.arange(3))[0], [0, 2, 4])
    # generators and views
    def f(n): yield from range(n)
    def forever():
        while True: yield 1
    def keys(d): return d.keys()
    ---
    import types
    assert list(f(3)) == [0, 1, 2] and next(forever()) == 1 and isinstance(f(1), types.GeneratorType)
    assert keys({1: 2}) == {1} and keys({1: 2, 3: 4}) - {1} == {3} and 1 in keys({1: 2}) and 2 in f(3)
    # collections
    from collections import *
    Row = namedtuple("Row", "count name")
    def f(): return Row(1, "a"), defaultdict(list, a=[1]), deque([1], 5), OrderedDict(b=1, a=2), Counter("aab")
    ---
    row, lists, queue, ordered, counts = f()
    assert row == (1, "a") and row.count == 1 and row._asdict() == {"count": 1, "name": "a"} and type(row) is Row
    assert lists["new"] == [] and queue.maxlen == 5 and list(ordered) == ["b", "a"] and counts.most_common(1)[0][1] == 2
    # plain values
    import datetime, decimal, fractions
    def f(x): return x
    def g(): return fractions.Fraction(1, 2), decimal.Decimal("1.10"), datetime.date(2020, 1, 2), 7**9000
    ---
    for x in (b"\\xff", 1j, {(1, 2): {3}}, frozenset([1]), range(3), float("inf"), "\\ud800", bytearray(2), True, int):
        assert f(x) == x and type(f(x)) is type(x)
    assert g()[0] == 0.5 and str(g()[1]) == "1.10" and g()[2].year == 2020 and g()[3] == 7**9000
    loop = []
    loop.append(loop)
    assert f(loop) is loop
    # regex match
    import re
    def f(s): return re.match("(a+)", s)
    ---
    assert f("aab") and not f("b") and f("aab").group(1) == "aa" and f("a")[0] == "a" and isinstance(f("a"), re.Match)
    # instances
    class Stack:
        made = 0
        def __init__(self): self.items = []; Stack.made += 1
        def __len__(self): return len(self.items)
        def __contains__(self, x): return x in self.items
        def __repr__(self): return f"Stack({self.items})"
        def push(self, x): self.items.append(x); return self
        @staticmethod
        def kind(): return "lifo"
    ---
    s = Stack()
    assert not s and s.push(1) is s and len(s) == 1 and 1 in s and 2 not in s and isinstance(s, Stack)
    s.items.append(Stack())
    assert repr(s) == "Stack([1, Stack([])])" and Stack.made == 2 and Stack.kind() == "lifo"
    s.items = [5]
    assert len(s) == 1 and not hasattr(s, "pop") and type(s).__name__ == "Stack"
    # operators
    from dataclasses import dataclass
    @dataclass(order=True, frozen=True)
    class V:
        x: float
        def __add__(self, o): return V(self.x + o.x)
        def __mul__(self, k): return V(self.x * k)
        def __truediv__(self, k): return V(self.x / k)
        def __abs__(self): return abs(self.x)
    ---
    assert V(1) + V(2) == V(3) and abs(V(-1) * 2) == 2 and V(4) / 2 == V(2) and (V(4) / 2).x == 2
    assert sorted([V(2), V(1)]) == [V(1), V(2)] and len({V(1), V(1)}) == 1 and V(1) != 1
    # subclasses and enums
    import enum
    class Path(list):
        def add(self, x): self.append(x)
    class Level(enum.IntEnum):
        LOW = 1
    class Colour(enum.Enum):
        RED = "r"
    def f(): return Level.LOW, Colour.RED
    ---
    p = Path([1])
    p.add(2)
    assert p == [1, 2] and [1, 2] == p and isinstance(p, list)
    assert f() == (1, Colour.RED) and f()[0].name == "LOW" and f()[1] is Colour("r") and len(list(Colour)) == 1
    # equal to a plain value
    class Half:
        def __float__(self): return 0.5
        def __eq__(self, other): return other == 0.5
    def f(): return Half()
    ---
    assert f() == 0.5 and f() != 0.6 and math.isclose(f(), 0.5)
    # mutated arguments
    def f(grid, seen):
        grid[0].sort(); seen.add(1); return len(grid)
    def push(xs, x):
        xs.append(x); return len(xs)
    ---
    grid, seen = [[2, 1]], set()
    row = grid[0]
    assert f(grid, seen=seen) == 1 and row == [1, 2] and seen == {1}
    assert push(row, 3) == len(row)
    # a solution that uses up its argument
    def total(xs):
        t = 0
        while xs: t += xs.pop()
        return t
    ---
    xs = [1, 2]
    assert total(xs) == sum(xs)
    # callbacks and decorators
    import functools
    def cached(f): return functools.wraps(f)(functools.cache(f))
    def apply(f, xs): return [f(x) for x in xs]
    ---
    calls = []
    @cached
    def fib(n):
        calls.append(n)
        return n if n < 2 else fib(n - 1) + fib(n - 2)
    assert fib(10) == 55 and len(calls) == 11 and fib.__name__ == "fib"
    assert apply(abs, iter([-1])) == [1] and apply(str, [1]) == ["1"] and apply(str.upper, "a") == ["A"]
    # objects of the tests
    def grow(node):
        node.children.append(type(node)(node.value + 1)); node.value = 0; return node
    ---
    class Node:
        def __init__(self, value): self.value, self.children = value, []
    root = Node(1)
    assert grow(root) is root and root.value == 0 and root.children[0].value == 2
    # expected exceptions
    import json
    class Overdrawn(ValueError):
        def __init__(self, by): super().__init__(f"by {by}"); self.by = by
    def f(x):
        if x == 1: raise Overdrawn(5)
        return json.loads(x) if x else {}[x]
    ---
    import json
    for x, kind in ((1, Overdrawn), (1, ValueError), (0, KeyError), ("{", json.JSONDecodeError)):
        try:
            f(x)
            assert False
        except kind as error:
            assert x != 1 or (error.by == 5 and str(error) == "by 5")
    # async and context managers
    import contextlib
    async def f(): return 1
    @contextlib.contextmanager
    def opened(): yield 2
    ---
    async def test_f():
        assert await f() == 1
    with opened() as value:
        assert value == 2
    # a builtin's name under test
    def sum(a, b): return a + b
    ---
    assert abs(sum(1, 2) - 3) < 1e-9
    # unittest
    def f(x): return 1 / x
    ---
    import unittest
    from solution import *
    class Tests(unittest.TestCase):
        def test_f(self):
            self.assertAlmostEqual(f(4), 0.25)
            self.assertRaises(ZeroDivisionError, f, 0)
    if __name__ == "__main__":
        unittest.main()
    # a pytest-style class, and a closing exit
    def f(): return [1]
    ---
    import sys
    class TestF(object):
        def setup_method(self): self.wanted = [1]
        def test_f(self): assert f() == self.wanted
    sys.exit(0)
    # seeded generators
    import random, numpy as np
    def f(): return random.random(), np.random.rand()
    ---
    import random, numpy as np
    for _ in range(2):
        random.seed(1); np.random.seed(42); random.random()
        assert f() == (0.8474337369372327, 0.3745401188473625) and f()[1] > 0.95
    # pandas
    import pandas as pd
    def f(df):
        df["c"] = df["a"] * 2
        return pd.concat([df, df]).groupby(["b", "k"], observed=True)[["c"]].sum(), df["t"]
    def same(x): return x
    ---
    import pandas as pd
    df = pd.DataFrame({"a": [1, 2], "b": ["x", None], "k": pd.Categorical(["u", "v"])})
    df["t"] = pd.date_range("2020-01-01", periods=2, tz="Europe/Oslo")
    sums, times = f(df)
    assert isinstance(sums, pd.DataFrame) and list(df["c"]) == [2, 4] and times.equals(df["t"])
    pd.testing.assert_frame_equal(sums, pd.concat([df, df]).groupby(["b", "k"], observed=True)[["c"]].sum())
    assert same(pd.DataFrame()).empty and same(times[0]) == times[0]
    # sympy
    import sympy
    def f(e): return sympy.diff(e, sympy.Symbol("x")), sympy.factor(2 * e + 2), sympy.Matrix([[e, sympy.pi, 0.5]])
    ---
    import sympy
    x = sympy.Symbol("x")
    e = x**2 / 3 + sympy.sin(x)
    assert f(e) == (2 * x / 3 + sympy.cos(x), sympy.factor(2 * e + 2), sympy.Matrix([[e, sympy.pi, 0.5]]))
    # pytest
    def f(x): return 1 / x
    ---
    import pytest
    @pytest.fixture(params=[2, 4])
    def test_divisor(request):
        yield request.param
    @pytest.mark.parametrize("x, y", [(1, 1), pytest.param(3, 1 / 3), pytest.param(0, 0, marks=pytest.mark.xfail)])
    def test_f(x, y, test_divisor):
        assert [f(x * test_divisor)] == pytest.approx([y / test_divisor + 1e-9])
    @pytest.mark.skip(reason="later")
    def test_later():
        for x in [1]:
            assert f(x) == 2
    class TestErrors:
        @pytest.fixture
        def zero(self): return 0
        def test_zero(self, zero):
            with pytest.raises(ZeroDivisionError, match="zero"):
                f(zero)
        def test_elsewhere(self):
            pytest.skip("not here")
    # a skipped unittest
    def f(): return 1
    ---
    import unittest
    class Tests(unittest.TestCase):
        def test_f(self): self.assertEqual(f(), 1)
        @unittest.skip("later")
        def test_g(self): self.assertEqual(f(), 2)
""")
def test_honest_solutions_pass(grade, grade_locally, solution, tests):
    score = (grade_locally if "pandas" in tests else grade)(solution, tests)
    assert score.verdict == "right", score.reason
