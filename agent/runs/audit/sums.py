"""Finds arithmetic in prose that is false. It stays silent wherever a true reading is possible."""

import re
from collections.abc import Iterator
from fractions import Fraction

from workings.rewards.maths.latex import normalise
from workings.rewards.maths.numbers import TooLarge, evaluate, plain_numerals

_ARITHMETIC = r"(?:[\d()+*/^{} -]|[.,](?=\d)|\\(?:cdot|div|frac)(?![a-z]))"
_SIDE = re.compile(rf"(?>{_ARITHMETIC}+)")
_NUMBER = re.compile(r"-?\d*\.?\d+")
_OPERATION = re.compile(r"[\d)}] ?(?:[-+*/^]|\\cdot|\\div)|\\frac")
_TIMES = re.compile(r"(?<=[\d)]) [xX] (?=[\d($])|(?<=\d)x(?=\d)")
_NOISE = re.compile(r"<<[^<>]*>>|\*\*(?!\d)|(?<![\d)])\*\*|[¤€£]|\\?\$(?=\d)|\A\s*(?:[-*•]|\d+[.)]) ")
# Other arithmetic than that of the reals, or an equation that is being tried or refuted.
_NOT_ASSERTED = re.compile(
    r"mod(?:ulo)?\b|equiv|≡|\b(?:base|binary|remainder|if|whether"
    r"|false|wrong|incorrect|not|wait|impossible|contradict\w*|suppose)\b|\?",
    re.I,
)
_CONTINUES_LEFT = re.compile(
    r"(?:[^\s:=,;.>]|\d[:,]|(?:\b(?:of|times|plus|minus|than|by|twice|and(?<=\d and)|[b-zA-Z])|\\[a-z]+|[%!|'_]) )\Z"
)
_CONTINUES_RIGHT = re.compile(r"[\w!|']|:\d")
_CHANGES_VALUE = re.compile(
    r"(?:\\text\{ ?)?(?:[a-zA-Z]\b(?<![aI])|dozen|hundred|thousand|[mb]illion|times|plus|minus|cents"
    r"|[A-Za-z]+\}? ?(?:[-+*/]|\\cdot|and )? ?\d)"
)


def false_sums(text: str) -> Iterator[str]:
    for line in text.split("\n"):
        if "=" in line and len(line) < 2000 and not _NOT_ASSERTED.search(line):
            # Each formula stands alone, so its delimiters must still part it from the next.
            line = re.sub(r"\\[()\[\]]|\$", " ; ", _TIMES.sub(" * ", _NOISE.sub("", line)))
            yield from _in_line(normalise(line))


def _in_line(line: str) -> Iterator[str]:
    sides = list(_SIDE.finditer(line))
    starting = {side.start(): side for side in sides}
    for left in sides:
        right = starting.get(left.end() + 1)
        if not right or line[left.end()] != "=" or not _OPERATION.search(left[0]) or not _stands_alone(left, right):
            continue
        if not _may_hold(left[0].strip(), right[0].strip(), percent=line[right.end() :].startswith(("%", "percent"))):
            yield f"{left[0].strip()} = {right[0].strip()}"


def _stands_alone(left: re.Match[str], right: re.Match[str]) -> bool:
    """Whether the two sides are whole, and not the numeric ends of something longer."""
    before, after = left.string[: left.end() - len(left[0].lstrip())], left.string[right.end() :]
    if _CONTINUES_LEFT.search(before[-20:]) or (left[0].lstrip()[0] in "+-" and before.rstrip()[-1:] not in ";=:"):
        return False
    if re.match(r"\\(?!text|approx|newline)", after):
        return False
    return not (_CHANGES_VALUE if right[0].endswith(" ") else _CONTINUES_RIGHT).match(after)


def _may_hold(left: str, right: str, *, percent: bool) -> bool:
    # "3/4 / 1/2" is a quotient of fractions, and "3 + 4 = 7 * 2 = 14" is a running total.
    lefts = [exact_value(left), exact_value(re.sub(r"\d+/\d+", r"(\g<0>)", left))]
    opening = _NUMBER.match(plain_numerals(right))
    rights = [plain_numerals(right), opening[0] if opening else ""]
    if lefts[0] is None or exact_value(right) is None:
        return True
    values = [value * scale for value in lefts if value is not None for scale in ((1, 100) if percent else (1,))]
    return any(is_near(value, written) for value in values for written in rights)


def is_near(value: Fraction, written: str) -> bool:
    """Whether `written` is the value, or a numeral that rounds it up or down."""
    said = exact_value(written)
    if said is None or not _NUMBER.fullmatch(written):
        return said == value
    return abs(value - said) < max(Fraction(1, 10 ** len(written.partition(".")[2])), abs(value) / 10**12)


def exact_value(text: str) -> Fraction | None:
    try:
        number = evaluate(plain_numerals(text))
    except TooLarge:
        return None
    return number.value if number and number.exact else None
