"""Compares expressions with sympy and math-verify. Only a checker process imports this: it can run for ever."""

import logging
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify
from sympy.parsing import sympy_parser

from workings.rewards.maths.numbers import ANSWER_DIGITS, GOLD_DIGITS, Number, rounds_to

_COUNTERS = "nkm"
"""Letters that stand for whole numbers by convention, so that floors and `(-1)^n` compare as they are meant."""
_WHOLE = (7, 12, 5, 18, 9, 4, 11, 26, 3, 8, 13, 30)
_REAL = ("13/7", "3/11", "-17/13", "47/9", "5/17", "-4/19", "229/23", "-83/11", "29/31", "17/29", "1013/7", "-907/9")


def prepare() -> None:
    """Make this process safe for untrusted text, and fill the parser's caches so that no answer pays for them."""
    # sympy reads a string by calling eval() on it. The LaTeX parser hands it numerals, which are now read exactly.
    sympy_parser.parse_expr = lambda text, *_, **__: sympy.Rational(*Fraction(text).as_integer_ratio())
    logging.disable()
    same(r"\frac{x^{2}-1}{2}+\sqrt{3}", r"0.5(x+1)(x-1)+\sqrt{3}")


def same(gold: str, answer: str) -> bool:
    wanted, given = _parse(gold), _parse(answer)
    if wanted is None or given is None:
        return False
    if isinstance(wanted, sympy.Expr) and isinstance(given, sympy.Expr):
        if _rounded(wanted, answer, ANSWER_DIGITS) or _rounded(given, gold, GOLD_DIGITS):
            return True
        # math-verify takes any two tiny values for equal, and spends long simplifying what plainly differs.
        if (agrees := _agree_at_points(wanted, given)) is not None:
            return agrees
    elif isinstance(wanted, sympy.Eq) and isinstance(given, sympy.Eq) and _proportional(wanted, given):
        return True
    return bool(verify(wanted, given, timeout_seconds=None, allow_set_relation_comp=True))


@lru_cache(maxsize=1024)
def _parse(text: str) -> Any:
    """`None` for what is not maths. The parser raises plain `Exception`."""
    config = ConversionConfig(lowercase_symbols=False)
    try:
        parsed = latex2sympy(text, convert_degrees=True, normalization_config=None, conversion_config=config)
        return parsed.xreplace({s: sympy.I for s in parsed.free_symbols if s.name == "i"} if "sum" not in text else {})
    except MemoryError:
        raise
    except Exception:
        return None


def _rounded(expression: Any, decimal: str, digits: int) -> bool:
    if "." not in decimal or expression.free_symbols or expression.is_Rational:
        return False
    value = expression.evalf(40)
    return bool(value.is_Float) and rounds_to(Number(Fraction(str(value)), exact=False), decimal, digits)


def _proportional(first: Any, second: Any) -> bool:
    if not all(isinstance(side, sympy.Expr) for side in (*first.args, *second.args)):
        return False
    ratio = sympy.cancel(((first.lhs - first.rhs) / (second.lhs - second.rhs)).doit())
    return bool(ratio.is_number and ratio.is_finite and ratio != 0)


def _agree_at_points(first: Any, second: Any) -> bool | None:
    """Whether the two are equal wherever both are defined among fixed points. `None` if that is too few of them."""
    symbols = sorted(first.free_symbols | second.free_symbols, key=str)
    complex_valued = first.has(sympy.I) or second.has(sympy.I) or not symbols
    agreed = 0
    for start in range(len(_REAL) if symbols else 1):
        point = {symbol: _coordinate(symbol.name, start, place) for place, symbol in enumerate(symbols)}
        a, b = (side.subs(point).doit() for side in (first, second))
        if all(_is_number(side.evalf(), complex_valued) for side in (a, b)):
            if _is_nonzero(a - b):
                return False
            agreed += 1
    return True if agreed >= (4 if symbols else 1) else None


def _coordinate(name: str, start: int, place: int) -> Any:
    index, lap = (start + 5 * place) % len(_REAL), place * (start + 1)
    if name in _COUNTERS:
        return sympy.Integer(_WHOLE[index] + lap % 7)
    return sympy.Rational(_REAL[index]) + sympy.Rational(lap, 1009)


def _is_number(value: Any, complex_valued: bool) -> bool:
    parts = value.as_real_imag() if complex_valued and value.is_number else (value,)
    return all(part.is_Number and part.is_finite for part in parts)


def _is_nonzero(difference: Any) -> bool:
    """A real difference, however small, keeps its digits when the precision rises. Rounding noise does not."""
    rough, fine = (difference.evalf(digits, maxn=10 * digits) for digits in (15, 40))
    return bool(fine != 0 and abs(rough - fine) < abs(fine) / 10**6)
