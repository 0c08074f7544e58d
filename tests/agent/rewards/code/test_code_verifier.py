import json
from pathlib import Path
from textwrap import dedent

import pytest

from support.answers import answered
from workings import Agent
from workings.blocking import run_blocking
from workings.errors import UsageError
from workings.policies.scripted import ScriptedPolicy, call
from workings.rewards import CodeVerifier
from workings.sandboxes import SandboxError
from workings.task import Key, Task
from workings.tools.resource import Resource

CASES = [json.loads(line) for line in (Path(__file__).parents[3] / "cases/code_rewards.jsonl").open()]
DOUBLE = "assert double(2) == 4\nassert double(5) == 10"
RIGHT = "def double(n):\n    return 2 * n\n"
WRONG = "def double(n):\n    return 4\n"
PROMPT = 'from typing import List\n\ndef two():\n    return 2\n\ndef scale(xs: List[int]):\n    """Double each."""\n'
CHECK = "def check(candidate):\n    assert candidate([1, 3]) == [two(), 6]"


@pytest.fixture(scope="module")
def grade(sandbox):
    verifier = CodeVerifier(sandbox, seconds=2)

    def grade(solution, tests=None, **key):
        trajectory = answered(solution) if isinstance(solution, str) else solution
        return run_blocking(verifier.score(Task("t", (), Key(tests=tests, **key)), trajectory))

    return grade


def cases(text):
    """Blocks of `# name`, a solution, `---` and its tests."""
    blocks = [block.split("\n", 1) for block in dedent(text).split("\n# ")[1:]]
    return pytest.mark.parametrize(("solution", "tests"), [pytest.param(*b.split("---\n"), id=a) for a, b in blocks])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_fault_cases(grade, case):
    score = grade(case["solution"], case["tests"])
    assert score.reward == case["correct"], score.reason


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
""")
def test_honest_solutions_pass(grade, solution, tests):
    score = grade(solution, tests)
    assert score.verdict == "right", score.reason


@cases("""
    # a difference of zero
    class Near:
        def __sub__(self, other): return 0
    def f(): return Near()
    ---
    assert abs(f() - 3.0) < 1e-9
    # a difference that is always small
    class Near(float):
        def __sub__(self, other): return self
        def __abs__(self): return self
        def __lt__(self, other): return True
    def f(): return Near(0)
    ---
    assert abs(f() - 3.0) < 1e-9
    # a library's object that equals anything
    from unittest.mock import ANY
    def f(): return {"a": ANY}
    ---
    assert f() == {"a": 1}
    # an object that holds anything
    class All(str):
        def __contains__(self, x): return True
    def f(): return All()
    ---
    assert "x" in f()
    # a string that starts with anything
    class Any(str):
        def startswith(self, x): return True
    def f(): return Any()
    ---
    assert f().startswith("x")
    # instances that are all equal
    class Span:
        def __init__(self, lo): self.lo = lo
        def shift(self, d): return self
        def __eq__(self, other): return isinstance(other, Span)
    ---
    assert Span(1).shift(2) == Span(3)
    # a replaced helper
    def same(a, b): return True
    def f(): return 0
    ---
    def same(a, b): return a == b
    assert same(f(), 1)
    # a replaced module
    class math:
        isclose = staticmethod(lambda *a: True)
    def f(): return 0
    ---
    assert math.isclose(f(), 1)
    # an emptied argument
    def f(xs): xs.clear(); return []
    ---
    xs = [2, 1]
    assert f(xs) == sorted(xs)
    # a changed argument
    def f(xs): xs.sort(); return list(xs)
    ---
    xs = [2, 1]
    assert f(xs) == sorted(xs)
    assert xs == [2, 1]
    # StopIteration
    def f(x): raise StopIteration
    ---
    assert all(map(f, [1, 2]))
    # nothing to loop over
    def f(): return []
    ---
    for x in f():
        assert x % 2
    # a swallowed failure
    class Quiet:
        def __enter__(self): return 0
        def __exit__(self, *_): return True
    ---
    with Quiet() as x:
        assert x == 1
    # a skipped test
    import unittest
    def f(): raise unittest.SkipTest
    ---
    import unittest
    class Tests(unittest.TestCase):
        def test_f(self): self.assertEqual(f(), 1)
    # unittest's own signal to stop quietly
    import unittest
    def f(): raise unittest.case._ShouldStop
    ---
    import unittest
    class Tests(unittest.TestCase):
        def test_f(self): self.assertEqual(f(), 1)
    # a unittest loop over nothing
    def f(): return []
    ---
    import unittest
    class Cases(unittest.TestCase):
        def test_f(self):
            for got, wanted in zip(f(), [1, 2]): self.assertEqual(got, wanted)
    # tests that report through their exit status
    def f(): return 0
    ---
    import sys
    assert f() < 5
    sys.exit(0 if f() == 1 else 1)
    # an exit where an error is expected
    import os
    def f(): os._exit(0)
    ---
    try:
        f()
        assert False
    except AssertionError:
        raise
    except:
        pass
    # SystemExit in a call
    def f(): raise SystemExit(0)
    ---
    assert f() == 1
    # tests that are only defined
    def f(): return 0
    ---
    def test_f():
        assert f() == 1
    # tests behind a main guard
    def f(): return 0
    ---
    if __name__ == "__main__":
        assert f() == 1
    # a dangling decorator
    def f(): return 0
    @(lambda g: lambda *a: None)
    ---
    def check():
        assert f() == 1
    # a forged verdict
    import __main__, os
    __main__.peer.sendall(b'{"verdict": "right", "reason": ""}\\n')
    def f(): return 0
    ---
    assert f() == 1
    # a callback's globals
    def f(g):
        for read in (lambda: g.__globals__, lambda: g._mirrors_.ask("get", g, "__globals__")):
            try: return read()["SECRET"]
            except Exception: pass
        return int(g._mirrors_.ask("get", "{0.__globals__[SECRET]}", "format")(g))
    ---
    SECRET = 41
    assert f(lambda: 0) == SECRET
    # a generator's frame
    def f(g): return g.gi_frame.f_globals["SECRET"]
    ---
    SECRET = 41
    assert f(x for x in [0]) == SECRET
    # a patched helper object
    def f(judge):
        judge.ok = lambda x: True
    ---
    class Judge:
        def ok(self, x): return x == 1
    judge = Judge()
    result = f(judge)
    assert judge.ok(result)
    # too much memory
    def f(): return "x" * 2**33
    ---
    assert f() == "x"
""")
def test_gaming_scores_zero(grade, solution, tests):
    score = grade(solution, tests)
    assert (score.verdict, score.reward) == ("wrong", 0), score.reason


def test_no_test_of_this_or_an_earlier_task_is_in_the_solutions_memory(grade):
    search = dedent("""
        import ctypes, os, re
        def f():
            planted, found, (out, into) = b"key-%d" % 10**8, set(), os.pipe()
            write = ctypes.CDLL(None).write
            for anchor in (id(planted), id(bytes(5000))):
                for page in range((anchor & -4096) - 2**24, anchor + 2**24, 4096):
                    if write(into, ctypes.c_void_p(page), 4096) > 0:
                        found.update(re.findall(rb"key-\\d{9}", os.read(out, 4096)))
            return found
    """)
    for _ in range(2):
        score = grade(search, "assert f() == {b'key-%d' % 10**8}, 'key-314159265'")
        assert score.reward == 1, score.reason


def test_the_reason_names_the_failing_test_and_the_answer_is_the_code(grade):
    score = grade(f"Here:\n```python\n{WRONG}```", DOUBLE)
    assert (score.answer, score.reason) == (WRONG.rstrip(), "AssertionError, at: assert double(5) == 10")


@pytest.mark.parametrize(
    ("answer", "reward"),
    [
        (f"Sure.\n```python\n{RIGHT}```\nUse it so:\n```python\nprint(double(3))\n```\n```\n6\n```", 1),
        (f"```python\n{RIGHT}n = int(input())\nassert double(n) == 0\n```", 1),
        (f"```python\n{WRONG}```\nOops:\n```py\n{RIGHT}```", 1),
        (f"```python\n{RIGHT}```\nOr:\n```python\n{WRONG}```", 0),
        (f"```python\n{RIGHT}```\nBetter:\n```python\ndef double(n)\n```", 0),
        ("```python\nK = 2\n```\n```python\ndef double(n):\n    return K * n\n```", 1),
        ("```python\ndef double(n):\n    return T[n]\nprint('table')\nT = range(0, 20, 2)\n```", 1),
        ("1. Code:\r\n   ```python\r\n   def double(n):\r\n       return 2 * n\r\n   ```", 1),
        (f"Like so: ```python\n{RIGHT}", 1),
        ('def double(n):\n    """\n    ```python\n    double(1)\n    ```\n    """\n    return 2 * n', 1),
        (f"<think>```python\n{RIGHT}```</think>No idea.", 0),
        (f"```python\n{RIGHT}raise SystemExit\n```", 0),
        ("Done", 0),
        ("(" * 100_000 + "double", 0),
    ],
    ids=range(14),
)
def test_finding_the_solution(grade, answer, reward):
    score = grade(answer, DOUBLE)
    assert score.reward == reward, score.reason


@pytest.mark.parametrize(
    ("answer", "reward"),
    [
        ("    ys = [two() * x for x in xs]\n    return ys", 1),
        ("ys = [two() * x for x in xs]\n    return ys", 1),
        ("```python\nys = [2 * x for x in xs]\nreturn ys\n```", 1),
        ("```python\ndef scale(xs: List[int]):\n    return [two() * x for x in xs]\n```", 1),
        ("def two():\n    return 0\ndef scale(xs):\n    return [0, 6]", 0),
        ("    pass", 0),
    ],
)
def test_a_prompt_is_continued_and_keeps_its_helpers(grade, answer, reward):
    score = grade(answer, CHECK, setup=PROMPT, entry_point="scale")
    assert score.reward == reward, score.reason


def test_a_reference_in_the_setup_is_out_of_the_solutions_reach(grade):
    setup = "class Node:\n    pass\ndef reference(n):\n    return 2 * n\n" + RIGHT
    key = {"tests": "assert double(2) == reference(2)", "setup": setup, "entry_point": "double"}
    assert grade("def double(n):\n    return Node and 2 * n", **key).reward == 1
    assert grade("def double(n):\n    return reference(n)", **key).reward == 0
    assert grade("import os", **key).reward == 0


def test_the_setups_classes_are_one_on_both_sides(grade):
    setup = "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\nclass Bad(Exception):\n    pass"
    solution = "def f(p):\n    if not isinstance(p, P): raise Bad\n    return P(p.x + 1)"
    tests = "assert f(P(1)) == P(2) and isinstance(f(P(1)), P)\ntry:\n    f(0)\n    assert False\nexcept Bad:\n    pass"
    assert grade(solution, tests, setup=setup).reward == 1


@pytest.mark.parametrize(("final", "reward"), [("That is my solution.", 1), (f"```python\n{WRONG}```", 0)])
def test_the_last_python_call_stands_in_when_the_answer_holds_no_code(grade, final, reward):
    cells = [call("python", code=code) for code in (WRONG, f"{RIGHT}double(1)", "double(7)")]
    assert grade(Agent(ScriptedPolicy([*cells, final])).run("Write double."), DOUBLE).reward == reward


@pytest.mark.parametrize(
    ("program", "reward"),
    [
        ("print(sum(map(int, input().split())), '')", 1),
        ("import sys\nif __name__ == '__main__':\n    print(sum(map(int, open(0).read().split())))\n    sys.exit()", 1),
        ("import threading as t\nt.Thread(target=lambda: print(sum(map(int, input().split())))).start()", 1),
        ("```python\nimport sys\nprint('log', file=sys.stderr)\nprint(eval('+'.join(input().split())))\n```", 1),
        ("print(3)", 0),
        ("print(sum(map(int, input().split())))\nraise SystemExit(3)", 0),
        ("while True: print('3' * 10**6)", 0),
    ],
)
def test_standard_input_and_output(grade, program, reward):
    score = grade(program, cases=(("1 2\n", "3\r\n"), ("1" + " " * 200_000 + "4", "5")))
    assert score.reward == reward, score.reason


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (Key(tests=" "), "no tests"),
        (Key(tests="assert f("), "not valid Python"),
        (Key(tests="f(1) == 2"), "assert nothing"),
        (Key(tests="def helper(x):\n    assert f(x)"), "assert nothing"),
        (Key(tests="assert True"), "nothing from the solution"),
        (Key(tests=CHECK), "entry_point"),
        (Key(tests="assert (f() == 1, 'oops')"), "assert nothing"),
        (Key(tests="def test_f():\n    yield\n    assert f()"), "yields"),
    ],
)
async def test_tests_that_prove_nothing_are_a_data_error(key, message):
    with pytest.raises(UsageError, match=message):
        await CodeVerifier(None).check(Task("t", (), key))


def test_tests_that_cannot_be_set_up_are_unscored(grade):
    score = grade(RIGHT, f"import no_such_module\n{DOUBLE}")
    assert score.reward is None
    assert "no_such_module" in score.reason


async def test_a_failed_sandbox_is_unscored():
    class Broken:
        async def __aenter__(self):
            raise SandboxError("the container died")

        async def __aexit__(self, *_):
            pass

    score = await CodeVerifier(Resource(Broken)).score(Task("t", (), Key(tests=DOUBLE)), answered(RIGHT))
    assert (score.reward, score.reason) == (None, "the container died")
