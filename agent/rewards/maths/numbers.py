"""Evaluates arithmetic in LaTeX with fractions, in bounded time, so that most answers never need sympy.

Roots and pi give a close approximation, which can show that two values differ but never that they are equal.
"""

import math
import re
import zlib
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction

MAX_BITS = 40_000
ANSWER_DIGITS, GOLD_DIGITS = 6, 4
"""The significant digits that a decimal needs to stand for a value that it rounds. An exact answer is not to blame for
a rounded reference, so that needs fewer."""

GROUPED = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
"""A number with thousands separators."""

_DECIMALS = Context(prec=60)
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
_MAX_APPROXIMATE = 10**20
_SCIENTIFIC = re.compile(r"(?<![\d.])(\d+\.?\d*)[eE]([-+]?\d+)\Z")
_MIXED = re.compile(r"(?<![\d.^_/])(\d+)(?: ?\\frac\{(\d{1,9})\}\{(\d{1,9})\}| (\d{1,9})/(\d{1,9}))(?![\d^.])")
_REPEATING = re.compile(r"(?<![\d.])(\d*)\.(\d*)\\(?:overline|bar|dot) ?\{(\d+)\}")
_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|\\[a-zA-Z]+|\S")
_CLOSERS = {"(": ")", "{": "}"}


class TooLarge(Exception):
    """The value would take too long to work out."""


class _NotArithmetic(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Number:
    value: Fraction
    exact: bool


def plain_numerals(text: str) -> str:
    """Spell out the numerals that are not read as products: 1,000, 2e3, 3 1/2 and repeating decimals."""
    text = GROUPED.sub(lambda number: number[0].replace(",", ""), text)
    text = re.sub(r"\A-?\d{1,3}(?: \d{3})+\Z", lambda number: number[0].replace(" ", ""), text)
    text = _SCIENTIFIC.sub(r"\1\\cdot 10^{\2}", text)
    text = _REPEATING.sub(lambda m: rf"(0{m[1]}.{m[2]}0+\frac{{{m[3]}}}{{{'9' * len(m[3])}{'0' * len(m[2])}}})", text)
    return _MIXED.sub(lambda m: rf"({m[1]}+\frac{{{m[2] or m[4]}}}{{{m[3] or m[5]}}})", text)


def evaluate(text: str, *, unknowns: bool = False) -> Number | None:
    """The value of arithmetic, or `None` for anything else. May raise `TooLarge`.

    With `unknowns`, each letter stands for an arbitrary number, which is always the same.
    """
    reader = _Reader(text, unknowns)
    try:
        value = reader.sum()
    except (_NotArithmetic, ArithmeticError, RecursionError):
        return None
    return None if reader.tokens else Number(value, reader.exact)


def rounds_to(number: Number, decimal: str, least_digits: int) -> bool:
    """Whether `decimal` rounds a value whose digits never end. The last digits of a printed float are noise."""
    match = re.fullmatch(r"-?(\d*)\.(\d{1,100})", decimal)
    if not match or (digits := len((match[1] + match[2]).strip("0"))) < least_digits:
        return False
    value = number.value
    error = abs(value - Fraction(Decimal(decimal)))
    if digits > 15 and len(match[2]) > 9:
        return error <= abs(value) / 10**15
    ends = number.exact and 10 ** value.denominator.bit_length() % value.denominator == 0
    return not ends and error <= Fraction(1, 2 * 10 ** len(match[2]))


class _Reader:
    """Recursive descent over the tokens, which are kept in reverse."""

    def __init__(self, text: str, unknowns: bool) -> None:
        self.tokens = _TOKEN.findall(text)[::-1]
        self.exact = True
        self.letters = set(filter(str.isalpha, self.tokens)) if unknowns else set()
        self.factors = {"(", r"\sqrt", r"\pi", r"\frac", *self.letters}

    def take(self, *wanted: str) -> str | None:
        return str(self.tokens.pop()) if self.tokens and self.tokens[-1] in wanted else None

    def sum(self) -> Fraction:
        value = self.product()
        while sign := self.take("+", "-"):
            value = self.held(value + self.product() * (1 if sign == "+" else -1))
        return value

    def product(self) -> Fraction:
        value = self.signed()
        while True:
            if self.take("/", r"\div"):
                value /= self.signed()
            elif self.take("*", r"\cdot") or (self.tokens and self.tokens[-1] in self.factors):
                value *= self.signed()
            else:
                return value
            self.held(value)

    def signed(self) -> Fraction:
        if sign := self.take("+", "-"):
            return self.signed() * (1 if sign == "+" else -1)
        value = self.atom()
        if self.take("!"):
            value = Fraction(math.factorial(self.small(value)))
        return self.power(value, self.signed()) if self.take("^") else value

    def atom(self) -> Fraction:
        token = self.tokens.pop() if self.tokens else ""
        if token.lstrip(".")[:1].isdecimal():
            return Fraction(Decimal(token))  # Unlike int(), Decimal takes any number of digits.
        if token in _CLOSERS:
            return self.until(_CLOSERS[token])
        if token == r"\frac":
            return self.held(self.atom() / self.atom())
        if token == r"\binom":
            return Fraction(math.comb(self.small(self.atom()), self.small(self.atom())))
        if token == r"\sqrt":
            degree = self.until("]") if self.take("[") else Fraction(2)
            return self.power(self.atom(), 1 / degree)
        if token == r"\pi":
            self.exact = False
            return _PI
        if token in self.letters:
            return Fraction(2**32 + zlib.crc32(token.encode()), 2**32 + 15)
        raise _NotArithmetic

    def until(self, closer: str) -> Fraction:
        value = self.sum()
        if not self.take(closer):
            raise _NotArithmetic
        return value

    def power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if (_bits(base) - 1) * abs(exponent) > MAX_BITS:
            raise TooLarge if self.exact else _NotArithmetic
        if exponent.denominator == 1:
            return self.held(base**exponent.numerator)
        if base <= 0 or max(_bits(base), _bits(exponent)) > 1000:
            raise _NotArithmetic
        self.exact = False
        x, y = (_DECIMALS.divide(part.numerator, part.denominator) for part in (base, exponent))
        return self.held(Fraction(_DECIMALS.sqrt(x) if exponent * 2 == 1 else _DECIMALS.power(x, y)))

    def small(self, value: Fraction) -> int:
        if value.denominator != 1 or value < 0:
            raise _NotArithmetic
        if value > 5000:
            raise TooLarge if value > 10**6 else _NotArithmetic
        return value.numerator

    def held(self, value: Fraction) -> Fraction:
        """Keeps the work bounded, and keeps cancellation from eating an approximation's digits."""
        if not self.exact and value and not Fraction(1, _MAX_APPROXIMATE) < abs(value) < _MAX_APPROXIMATE:
            raise _NotArithmetic
        if _bits(value) > 2 * MAX_BITS:
            raise TooLarge
        return value


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())
