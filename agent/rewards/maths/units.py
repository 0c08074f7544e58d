"""Separates a value from its unit. Words that change or qualify the value are never taken for a unit."""

# ruff: noqa: SIM905 - lists of words are easier to read as text

import re

from workings.rewards.maths.latex import without_text
from workings.rewards.numerals import COUNTS, PARTS, SCALES

_SPELLINGS = {
    spelling: names.split()[0]
    for names in (
        "mm millimeter millimetre,cm centimeter centimetre,m meter metre,km kilometer kilometre,in inch inche,"
        "ft foot feet,yd yard,mi mile,mg milligram,g gram,kg kilogram,lb pound,oz ounce,ml milliliter millilitre,"
        "l liter litre,gal gallon,s sec second,min minute,h hr hour,day,week,month,yr year,deg degree,rad radian,"
        "% percent,usd dollar,cent,eur euro,gbp,yen,rupee,c celsius,f fahrenheit,mph,kph kmh,"
        "am,pm,/ per,2 square sq squared,3 cubic cubed"
    ).split(",")
    for spelling in names.split()
}
KNOWN = frozenset(_SPELLINGS.values())
_WORDS = "|".join(name for name in _SPELLINGS if len(name) > 2)
_COMPOUNDS = {"mph": ["mi", "/", "h"], "kph": ["km", "/", "h"]}
_MONEY = {"¤": "usd", "€": "eur", "£": "gbp", "¥": "yen", "₹": "rupee"}
_SHORT_SCALES = {"k": "thousand", "K": "thousand", "M": "million", "B": "billion"}
_QUALIFIERS = frozenset(
    "or and not no nor but if unless maybe perhaps possibly either otherwise wrong incorrect false than least most over"
    " under above below plu minu negative quarter factorial root twice double doubled mod modulo pi sqrt".split()
).union(COUNTS, SCALES, PARTS)
_UNIT = re.compile(
    rf"(?:\^\\circ|%|(?<=\d)(?:st|nd|rd|th|[ckm]m|kg|/(?:{_WORDS})s?)\b|\^\{{\\text\{{(?:st|nd|rd|th)\}}\}}"
    r"|\\text\{[^{}\d]*(?:\^\{\d\})?\}"
    rf"|(?<=[\d}})] )(?:[A-Za-z]{{3,}}|[ckm]m|[km]g|m[lL]|ft|lb|oz|hr|sq|in|[mgL](?=\Z|/[a-z])|m(?=\^\{{[23]\}}\Z))"
    r"|(?<=\d )[kM]?(?:[NJWV]|Pa|Hz)\Z)"
    rf"(?:\\text\{{[^{{}}\d]*\}}|\^\{{-?\d\}}|\\cdot|[A-Za-z /.()-]){{0,60}}+\Z"
)
_SCALE = re.compile(rf"\s*(?:\\text\{{\s*)?\b({'|'.join(SCALES)})s?\b(\}}?)", re.I)


def split_unit(text: str) -> tuple[str, tuple[str, ...]]:
    """The value, and its unit as sorted standard words: `4 \\text{ square feet}` gives `4` and `("2", "ft")`."""
    unit = []
    if money := re.search(r"\A(-?) ?([¤€£¥₹]) ?|(?<=\d) ?([€£¥₹])\Z", text):
        text, unit = text[: money.start()] + (money[1] or "") + text[money.end() :], [_MONEY[money[2] or money[3]]]
        text = re.sub(r"(?<=\d)[kKMB]\Z", lambda short: f" {_SHORT_SCALES[short[0]]}", text)
    if (scale := _SCALE.search(text)) and scale.start():
        reopened = r"\text{" if "{" in scale[0] and not scale[2] else ""
        rest = f"({text[: scale.start()]})\\cdot {SCALES[scale[1].lower()]} {reopened}{text[scale.end() :].strip()}"
        text = rest.strip()
    match = _UNIT.search(text)
    if not match or not (value := text[: match.start()].strip()) or value[-1] in "+-=/^_" or value.isalpha():
        return text, tuple(unit)
    spelt = without_text(match[0]).replace(r"^\circ", " deg ").replace(r"\cdot", "").lower()
    names = re.findall(r"[a-z]+|[%/\d]", re.sub(r"\b([ap])\. ?m\b", r"\1m", spelt))
    stems = [name.removesuffix("s") if len(name) > 2 and name not in _SPELLINGS else name for name in names]
    if _QUALIFIERS.intersection(stems) or stems in (["squared"], ["cubed"]) or re.search(r"\\(?:sin|cos|tan)", value):
        return text, tuple(unit)
    for stem in stems:
        name = _SPELLINGS.get(stem, stem)
        unit += _COMPOUNDS.get(name, [name])
    return value, tuple(sorted(set(unit)))


def units_agree(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Measures must be the same, and "apples" agrees with "red apples". A missing unit agrees with any."""
    a, b = set(first), set(second)
    if any(money == {name} and {name, "/"} <= rate for name in _MONEY.values() for money, rate in ((a, b), (b, a))):
        return True  # What she earns each day is $18, or 18 dollars per day.
    if a & KNOWN and b & KNOWN:
        return a & KNOWN == b & KNOWN or ("unit" in a | b and a & {"2", "3"} == b & {"2", "3"})
    return a <= b or b <= a or "unit" in a | b
