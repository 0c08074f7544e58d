import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workings.tools import ToolError, calculator


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("2**100", str(2**100)),
        ("0.1 + 0.2", "0.3"),
        ("1/3 + 1/6", "0.5"),
        ("2/3", "2/3 ≈ 0.666666666666667"),
        ("2^3 * 2", "16"),
        ("-2**2", "-4"),
        ("6 × 7 − 2 =", "40"),
        ("1e3 + 1_000.5", "2000.5"),
        ("7 // 2 + 7 % 2", "4"),
        ("sqrt(10**400)", str(10**200)),
        ("(-8) ** (1/3)", "-2"),
        ("(4/9) ** -0.5", "1.5"),
        ("math.sqrt(2)", "≈ 1.4142135623731"),
        ("floor(log(1000, 10))", "≈ 3"),
        ("sin(pi) + cos(π)", "≈ -1"),
        ("factorial(25)", str(math.factorial(25))),
        ("comb(10**20, 2)", str(math.comb(10**20, 2))),
        ("gcd(12, 18) + lcm(4, 6) + max([1, 5])", "23"),
        ("round(2.5) + round(-0.125, 2)", "2.87"),
        ("(-1) ** (10**100 + 1)", "-1"),
        ("0 ** 0", "1"),
        ("7%2 + 7 % -3 + gcd(12,180)", "11"),
        ("sqrt(2)**2 - 2", "≈ 0"),
        ("log(2) + log(3) - log(6)", "≈ 0"),
        ("log(1 + 1e-90)", "≈ 1e-90"),
        ("sqrt(10**9001)", "≈ 3.16227766016838e+4500"),
        ("(1 + 1/10**9000) ** (10**9000)", "≈ 2.71828182845905"),
        ("1.0001 ** 100000", "≈ 22015.4560485522"),
        ("pow(7, 10**30, 13)", str(pow(7, 10**30, 13))),
        pytest.param("+".join(["1"] * 1500), "1500", id="long sum"),
        pytest.param("10**5000", "1" + "0" * 5000, id="past the limit of str(int)"),
    ],
)
def test_results(expression, result):
    assert calculator(expression) == result


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("9**9**9**9", "digits"),
        ("1e999999999", "digits"),
        ("0.5 ** (10**12)", "digits"),
        ("factorial(10**9)", "digits"),
        ("comb(10**9, 10**8)", "digits"),
        ("exp(10**100)", "digits"),
        ("round(1, 10**9)", "digits"),
        ("10**9000 * 10**9000", "digits"),
        ("1/0", "zero"),
        ("0 ** -1", "zero"),
        ("sqrt(-1)", "real"),
        ("log(0)", "real"),
        ("tan(pi/2)", "not defined"),
        ("factorial(1.5)", "whole"),
        ("sqrt(1, 2)", "arguments"),
        ("1,000 * 3", "commas"),
        ("max(1,000, 5)", "commas"),
        ("sum(950, 1,200)", "commas"),
        ("50% + 10", "percentage"),
        ("200 * 15 % - 5", "percentage"),
        ("1 + 2 # apples\n+ 3", "comment"),
        ("5!", "factorial"),
        ("x + 1", "variables"),
        ("__import__('os')", "functions"),
        ("(1).__class__", "not a number"),
        ("1 << 5", "operators"),
        ("", "not an arithmetic"),
        pytest.param("-" * 5000 + "1", "nested", id="deep"),
        pytest.param("1" * 20_000, "longer", id="long"),
    ],
)
def test_refusals(expression, cause):
    with pytest.raises(ToolError, match=cause):
        calculator(expression)


@pytest.mark.usefixtures("capped")
@given(st.fractions(max_denominator=10**9), st.fractions(max_denominator=10**9))
def test_agrees_with_fractions(a, b):
    assert Fraction(calculator(f"({a}) * ({b}) - ({b})").split(" ≈")[0]) == a * b - b


@pytest.mark.usefixtures("capped")
@given(st.integers(2, 1000), st.integers(1, 60), st.sampled_from(["floor", "ceil"]))
def test_rounding_never_tips_a_whole_number(base, power, function):
    assert calculator(f"{function}(log({base}**{power}) / log({base}))") == f"≈ {power}"
    assert calculator(f"{function}(sqrt({base})**2)").removeprefix("≈ ") == str(base)


NUMBERS = st.sampled_from(["0", "1", "(-1)", "9", "1.5", "1e30", "1e-30", "(10**4400 + 1)", "(1 + 1e-4000)", "pi"])
FUNCTIONS = st.sampled_from(["sqrt", "exp", "log", "tan", "asin", "atan2", "comb", "perm", "round", "lcm", "pow"])
EXPRESSIONS = st.recursive(
    NUMBERS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "//", "%", "**"]), inner)
        | st.builds("{}({})".format, FUNCTIONS, st.lists(inner, max_size=3).map(", ".join))
    ),
    max_leaves=6,
)


@pytest.mark.usefixtures("capped")
@given(EXPRESSIONS | st.text("09.e*/-%(), \0\ud800é", max_size=12))
def test_any_text_gives_a_number_or_a_tool_error(expression):
    try:
        assert calculator(expression)[-1].isdigit()
    except ToolError as error:
        assert "integer string conversion" not in str(error)
