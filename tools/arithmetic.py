"""An exact calculator. It walks a syntax tree over fractions, and refuses a huge result before computing it."""

import ast
import math
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from workings.tools.errors import ToolError
from workings.tools.function import tool

MAX_CHARS = 10_000
MAX_DIGITS = 10_000
_MAX_BITS = MAX_DIGITS * math.log2(10)
_KEPT_DIGITS = 50
_SHOWN_DIGITS = 15
_NOISE = Fraction(1, 10 ** (_KEPT_DIGITS - 5))

_SPELLINGS = str.maketrans({"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"})
_MISREAD = {
    r"\d%\s*[-+*/)]|%\s*(\+|- |of|$)": "% gives a remainder. Write a percentage as 15/100.",
    r"\d,0\d\d|\d,\d{3}(\.\d+)?, |, \d{1,3},\d{3}\b": "Write numbers without commas.",
    r"#": "Give the expression alone, with no comment.",
    r"[\d)]!": "Write 5! as factorial(5).",
}
"""What Python's grammar would take for something else: `50% + 10` is 0 there, and `max(1,000, 5)` is 5."""
_OPERATORS: dict[type[ast.operator], Callable[[Fraction, Fraction], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_IRRATIONAL = {"exp", "log", "ln", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "degrees", "radians"}


def _fits(bits: float | Fraction) -> None:
    if bits > _MAX_BITS:
        raise ToolError(f"The result would have more than {MAX_DIGITS:,} digits.")


def _whole(value: Fraction) -> int:
    if value.denominator != 1:
        raise ValueError("a whole number is needed")
    return value.numerator


def _falling(n: Fraction, k: Fraction, function: Callable[[int, int], int]) -> int:
    """`comb` or `perm`, each at least (n/k)^k for the k that matters."""
    top, count = _whole(n), _whole(k)
    factors = min(count, top - count) if function is math.comb else count
    if 0 < factors <= top:
        _fits(factors)
        _fits(factors * (math.log2(top) - math.log2(factors)))
    return function(top, count)


def _lcm(*values: Fraction) -> int:
    result = 1
    for value in values:
        result = math.lcm(result, _whole(value))
        _fits(result.bit_length())
    return result


def _modular_power(base: Fraction, exponent: Fraction, modulus: Fraction) -> int:
    if _whole(exponent).bit_length() * _whole(modulus).bit_length() > 2**22:
        raise ValueError("the exponent and the modulus are too long")
    return pow(_whole(base), _whole(exponent), _whole(modulus))


def _round(value: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    """Halves go away from zero, as in school."""
    _fits(abs(places) * 3)
    scale = Fraction(10) ** _whole(places)
    return math.floor(abs(value) * scale + Fraction(1, 2)) / scale * (1 if value > 0 else -1)


_EXACT: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: sum(values),
    "floor": math.floor,
    "ceil": math.ceil,
    "round": _round,
    "gcd": lambda *values: math.gcd(*map(_whole, values)),
    "lcm": _lcm,
    "isqrt": lambda n: math.isqrt(_whole(n)),
    "factorial": lambda n: _falling(n, n, math.perm),
    "comb": lambda n, k: _falling(n, k, math.comb),
    "perm": lambda n, k: _falling(n, k, math.perm),
}


class _Evaluation:
    """One expression. An irrational value is rounded to a long fraction, and the result is then marked as inexact."""

    def __init__(self, source: str) -> None:
        self.exact = True
        self._source = source.encode()
        self._functions: dict[str, Callable[..., Any]] = _EXACT | {
            "pow": lambda x, y, m=None: self._power(x, y) if m is None else _modular_power(x, y, m),
            "sqrt": lambda x: self._power(x, Fraction(1, 2)),
            "cbrt": lambda x: self._power(x, Fraction(1, 3)),
            "log2": lambda x: self._approximate("log", x, Fraction(2)),
        }

    def value(self, node: ast.expr) -> Fraction:
        # A long sum nests to the left, so that side is a loop and not a recursion.
        pending: list[ast.BinOp] = []
        while isinstance(node, ast.BinOp):
            pending.append(node)
            node = node.left
        result = self._settled(self._operand(node))
        for operation in reversed(pending):
            apply = self._power if isinstance(operation.op, ast.Pow) else _OPERATORS.get(type(operation.op))
            if apply is None:
                raise ToolError("The operators are + - * / // % and **.")
            cancelled = result if isinstance(operation.op, ast.Add | ast.Sub) else 0
            result = self._settled(apply(result, self.value(operation.right)), cancelled)
        return result

    def _settled(self, value: Any, scale: Fraction | int = 0) -> Fraction:
        """Within rounding of a simple fraction, a value is that fraction. Else `ceil(log(8) / log(2))` would be 4."""
        result = Fraction(value)
        _fits(max(result.numerator.bit_length(), result.denominator.bit_length()) - 1)
        if self.exact:
            return result
        simple = result.limit_denominator(10**_SHOWN_DIGITS)
        return simple if abs(result - simple) <= _NOISE * max(abs(result), abs(Fraction(scale))) else result

    def _operand(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() as number) if not isinstance(number, bool):
                return number
            case ast.Constant(float()):
                written = Decimal(self._source[node.col_offset : node.end_col_offset].decode())
                _fits(abs(written.adjusted()) * 3)
                return written
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.Name(name) | ast.Attribute(ast.Name("math"), name) if name in ("pi", "e"):
                return self._approximate(name)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), arguments, []):
                return self._call(name, arguments)
            case ast.Tuple():
                raise ToolError("Give one expression, and write numbers without commas.")
        raise ToolError(f"{ast.unparse(node)[:80]!r} is not a number. There are no variables, only pi and e.")

    def _call(self, name: str, arguments: list[ast.expr]) -> Any:
        if name not in self._functions and name not in _IRRATIONAL:
            raise ToolError(f"The functions are: {', '.join(sorted({*self._functions, *_IRRATIONAL}))}.")
        if len(arguments) == 1 and isinstance(arguments[0], ast.List | ast.Tuple):
            arguments = arguments[0].elts
        values = [self.value(argument) for argument in arguments]
        try:
            if name == "exp":
                _fits(abs(*values))
            return self._functions[name](*values) if name in self._functions else self._approximate(name, *values)
        except TypeError:
            raise ToolError(f"{name} does not take {len(values)} arguments.") from None

    def _power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if base < 0 and exponent.denominator % 2:
            return self._power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
        if base in (0, 1):
            return Fraction(base ** ((exponent > 0) - (exponent < 0)))
        if base < 0:
            raise ValueError("the result is not a real number")
        logs = math.log2(base.numerator), math.log2(base.denominator)
        if abs(exponent) * Fraction(max(logs)) <= _MAX_BITS:
            top, bottom = (_root(part, exponent.denominator) for part in base.as_integer_ratio())
            if top and bottom:
                return Fraction(top, bottom) ** exponent.numerator
        # Too long to hold exactly, as 1.0001**100000 is, but perhaps not large.
        _fits(
            abs(exponent)
            * (min(abs(base - 1) * 3, Fraction(1)) if 0.5 < base < 2 else Fraction(abs(logs[0] - logs[1])))
        )
        return self._approximate("power", base, exponent)

    def _approximate(self, name: str, *values: Fraction) -> Fraction:
        self.exact = False
        context = _context(max((value.numerator.bit_length() for value in values), default=0))
        # mpmath's own power squares once for each bit of a whole exponent, which can take minutes.
        function = (lambda x, y: context.exp(y * context.ln(x))) if name == "power" else getattr(context, name)
        result = function(*(context.mpf(value.numerator) / value.denominator for value in values))
        if isinstance(result, context.mpc) or not context.isfinite(result):
            raise ValueError("the result is not a real number")
        # At a multiple of a rounded pi, what is left of these is rounding alone.
        if name in ("sin", "cos", "tan") and abs(values[0]) > 1 and not 1e-40 < abs(result) < 1e40:
            if abs(result) > 1:
                raise ValueError("the tangent is not defined there")
            return Fraction(0)
        return Fraction(Decimal(context.nstr(_context(0).mpf(result), _KEPT_DIGITS)))


def _context(bits: int) -> Any:
    """An mpmath context of our own, since the shared one's precision is global."""
    import mpmath

    context = mpmath.mp.clone()
    context.prec = bits + 5 * _KEPT_DIGITS
    return context


def _root(number: int, degree: int) -> int | None:
    """The whole root of a positive number, if it has one."""
    if degree == 1 or number == 1:
        return number
    if degree > number.bit_length():
        return None
    context = _context(number.bit_length() // degree)
    root = int(context.nint(context.root(number, degree)))
    return root if root**degree == number else None


def _show(value: Fraction, exact: bool) -> str:
    top, bottom = Decimal(value.numerator), Decimal(value.denominator)
    if exact and pow(10, value.denominator.bit_length(), value.denominator) == 0:
        written = f"{Context(prec=4 * MAX_DIGITS).divide(top, bottom):f}"
        if value.denominator == 1 or len(written) <= 2 * _KEPT_DIGITS:
            return written
    rounded = Context(prec=_SHOWN_DIGITS).divide(top, bottom).normalize()
    decimal = f"{rounded:f}" if abs(rounded.adjusted()) < _SHOWN_DIGITS else f"{rounded:e}"
    fraction = f"{top:f}/{bottom:f}"
    return f"{fraction} ≈ {decimal}" if exact and len(fraction) <= 10 * _KEPT_DIGITS else f"≈ {decimal}"


@tool(repeatable=True)
def calculator(expression: str) -> str:
    """Evaluate arithmetic exactly: + - * / // % **, sqrt, factorial, comb, gcd, round, log, sin and the like.

    Args:
        expression: For example (17 + 4) * 3 / 8
    """
    if len(expression) > MAX_CHARS:
        raise ToolError(f"The expression is longer than {MAX_CHARS:,} characters.")
    source = " ".join(expression.translate(_SPELLINGS).split()).removesuffix("=")
    if advice := next((advice for mark, advice in _MISREAD.items() if re.search(mark, source)), None):
        raise ToolError(advice)
    try:
        evaluation = _Evaluation(source)
        return _show(evaluation.value(ast.parse(source, mode="eval").body), evaluation.exact)
    except SyntaxError as error:
        raise ToolError(f"That is not an arithmetic expression: {error.msg}.") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression is nested too deeply.") from None
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except (ValueError, ArithmeticError) as error:
        raise ToolError(f"That cannot be computed: {error}.") from None
