"""Separates a value from its unit. Words that change or qualify the value are never taken for a unit."""

# ruff: noqa: SIM905 - lists of words are easier to read as text

import re

from workings.rewards.numerals import COUNTS, MULTIPLIER, PARTS, SCALES

_SPELLINGS = {
    spelling: names.split()[0]
    for names in (
        "mm millimeter millimetre,cm centimeter centimetre,m meter metre,km kilometer kilometre,in inch inche,"
        "ft foot feet,yd yard,mi mile,mg milligram,g gram,kg kilogram,lb pound,oz ounce,ml milliliter millilitre,"
        "l liter litre,gal gallon,s sec second,min minute,h hr hour,day,week,month,yr year,deg degree,rad radian,"
        "% percent,usd dollar,cent,eur euro,gbp,yen,rupee,c celsius,f fahrenheit,mph,kph kmh,"
        "n newton,j joule,kj,w watt,kw,v volt,pa,kpa,hz,mol,ev,nm,cal calorie,kcal,atm,ohm,yuan,kelvin,"
        "am,pm,/ per,2 square sq squared,3 cubic cubed"
    ).split(",")
    for spelling in names.split()
}
KNOWN = frozenset(_SPELLINGS.values())
_WORDS = "|".join(name for name in _SPELLINGS if len(name) > 2)
_COMPOUNDS = {"mph": ["mi", "/", "h"], "kph": ["km", "/", "h"]}
_MONEY = {"¤": "usd", "€": "eur", "£": "gbp", "¥": "yen", "₹": "rupee"}
_SHORT_SCALES = {"k": "thousand", "K": "thousand", "m": "million", "M": "million", "B": "billion"}
_QUALIFIERS = frozenset(
    "or and not no nor but if unless maybe perhaps possibly either otherwise wrong incorrect false than least most over"
    " under above below plu minu negative quarter factorial root twice double doubled mod modulo pi sqrt".split()
).union(COUNTS, SCALES, PARTS)
_FILLERS = frozenset(
    "a an the of each every total all more old left long wide tall high unit people children men women"
    " is are exactly approximately rounded 个 個 只 人 名 本 件 元 天 次 种 条 张 岁 米".split()
)
_UNIT = re.compile(
    rf"(?:\^\\circ|%|(?<=\d)(?:st|nd|rd|th|[ckm]m|kg|ft|/(?:{_WORDS})s?)\b|\^\{{\\text\{{(?:st|nd|rd|th)\}}\}}"
    r"|\\text\{[^{}\d]*(?:\^\{\d\})?\}"
    rf"|(?<=[\d}})] )(?:[A-Za-z]{{3,}}|[ckm]m|[km]g|m[lL]|ft|lb|oz|hr|sq|in|[AP]M|[ap]\.?m"
    rf"|[mgL](?=\Z|/[a-z])|m(?=\^\{{[23]\}}\Z))"
    r"|(?<=\d )[kM]?(?:[NJWV]|Pa|Hz)\Z|(?<=\d) ?[\u0400-\u04ff\u3040-\ud7a3]+)"
    rf"(?>(?:\\text\{{[^{{}}\d]*\}}|\^\{{-?\d\}}|\\cdot|[A-Za-z /.()-]){{0,60}})\Z"
)
_CAPITAL_M = re.compile(r"m?M|M(?:[MJNVWg]|Pa|Hz|eV)")
"""Million, mega or molar, which in lower case would be metres or milli."""
_SCALE = re.compile(rf"\s*(?:\\text\{{\s*)?\b({'|'.join(SCALES)})s?\b(\}}?)", re.I)


def split_unit(text: str) -> tuple[str, tuple[str, ...]]:
    """The value, and its unit as sorted standard words: `4 \\text{ square feet}` gives `4` and `("2", "ft")`."""
    unit = []
    if money := re.search(r"\A(-?) ?([¤€£¥₹]) ?|(?<=\d) ?([€£¥₹])\Z", text):
        text, unit = text[: money.start()] + (money[1] or "") + text[money.end() :], [_MONEY[money[2] or money[3]]]
        text = re.sub(r"(?<=\d) ?(?:\\text\{ ?)?([kKmMB])\}?\Z", lambda short: f" {_SHORT_SCALES[short[1]]}", text)
    if (scale := _SCALE.search(text)) and scale.start():
        reopened = r"\text{" if "{" in scale[0] and not scale[2] else ""
        rest = f"({text[: scale.start()]})\\cdot {SCALES[scale[1].lower()]} {reopened}{text[scale.end() :].strip()}"
        text = rest.strip()
    match = _UNIT.search(text)
    if not match or not (value := text[: match.start()].strip()) or value[-1] in "+-=/^_" or value.isalpha():
        return text, tuple(unit)
    spelt = re.sub(r"\\(?:cdot|text)", " ", match[0].replace(r"^\circ", " deg "))
    names = re.findall(r"[^\W\d_]+|[%/\d]", re.sub(r"(?i)\b([ap])\. ?m\b", r"\1m", spelt))
    names = [name if _CAPITAL_M.fullmatch(name) else name.lower() for name in names]
    stems = list(map(_stem, names))
    qualified = _QUALIFIERS.intersection(stems) or re.search(MULTIPLIER, spelt, re.I)
    if qualified or stems in (["squared"], ["cubed"]) or re.search(r"\\(?:sin|cos|tan)", value):
        return text, tuple(unit)
    for name in (_SPELLINGS.get(stem, name) for name, stem in zip(names, stems, strict=True)):
        unit += _COMPOUNDS.get(name, [name])
    return value, tuple(sorted(set(unit)))


def keeps_value(word: str, context: str) -> bool:
    """Whether a word after a number is known to leave it alone: a measure, a plural, or a word of the task's own."""
    if word in KNOWN or word in _FILLERS or (word.isascii() and _stem(word) != word):
        return True
    return bool(re.search(rf"\b{word}(?:e?s)?\b" if word.isascii() else word, context, re.I if word.islower() else 0))


def _stem(name: str) -> str:
    return name.removesuffix("s") if len(name) > 2 and name not in _SPELLINGS else name


def units_agree(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Measures must be the same, and "apples" agrees with "red apples". A missing unit agrees with any."""
    a, b = set(map(_stem, first)), set(map(_stem, second))
    if any(money == {name} and {name, "/"} <= rate for name in _MONEY.values() for money, rate in ((a, b), (b, a))):
        return True  # What she earns each day is $18, or 18 dollars per day.
    if a & KNOWN and b & KNOWN:
        return a & KNOWN == b & KNOWN or ("unit" in a | b and a & {"2", "3"} == b & {"2", "3"})
    return a <= b or b <= a or "unit" in a | b
