"""Numbers that are written as English words."""

# ruff: noqa: SIM905 - lists of words are easier to read as text

import re

_ONES = "zero one two three four five six seven eight nine".split()
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
COUNTS = dict(zip(_ONES + _TEENS + _TENS, [*range(20), *range(20, 100, 10)], strict=True))
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALES |= {"lakh": 10**5, "crore": 10**7}
MULTIPLIER = rf"\b(?:{'|'.join(SCALES)}|\w*ill(?:i?on|iard)\w*|mil|[bm]n|grand|gross)s?\b|[十百千万萬亿億]"
"""A word that multiplies the number before it."""
PARTS = "half halve third fourth fifth sixth seventh eighth ninth tenth twelfth hundredth thousandth".split()

SMALL = rf"(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_ONES[1:])}))?|{'|'.join(_TEENS + _ONES)})\b"
"""A number below 100."""
# Elsewhere, as in "the two numbers" or "one of them", such a word is seldom what is being counted.
_ASSERTED = re.compile(
    r"(\A|\b(?:is|are|was|were|has|have|only|exactly|negative|minus) )"
    rf"((?>{SMALL})(?>(?: (?:{'|'.join(SCALES)})\b(?:(?: and)? {SMALL})?){{0,8}}))"
    rf"(?!-| (?:of|that|who|can|must|is|way|point|(?:quarter|{'|'.join(PARTS)})s?)\b)",
    re.I | re.A,
)


def in_digits(text: str) -> str:
    """The text with digits for a number that opens it or that it asserts: "there are 120" for "one hundred twenty"."""
    return _ASSERTED.sub(lambda found: f"{found[1]}{_value(found[2])}", text)


def _value(phrase: str) -> int:
    total = group = 0
    for word in re.split("[- ]", phrase.lower()):
        group = (group + COUNTS.get(word, 0)) * SCALES.get(word, 1)
        if SCALES.get(word, 0) > 100:
            total, group = total + group, 0
    return total + group
