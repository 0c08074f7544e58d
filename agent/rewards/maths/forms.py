"""Reads the shape of an answer: one value, or a list, tuple, interval, union or matrix of them."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from workings.rewards.maths.latex import is_enclosed, split, without_text
from workings.rewards.maths.numbers import GROUPED, evaluate, plain_numerals
from workings.rewards.maths.units import split_unit
from workings.rewards.numerals import in_digits

Kind = Literal["value", "relation", "list", "set", "brackets", "union", "matrix"]

_COMMA = re.compile(r"(?:[,;] ?)?(?:\\text\{[ ,]*(?:and|or) *\}|\b(?:and|or)\b)|[,;]|\\text\{ ?[,;] ?\}|\\newline")
_CUP = re.compile(r"\\cup\b|(?<=[)\]]) ?U ?(?=[(\[])")
_EQUALS = re.compile(r"=|\\approx\b|\\in\b")
_ORDER = re.compile(r"[<>]|\\[lgn]e\b")
_MATRIX = re.compile(r"[(\[]? ?\\begin\{(?:[pb]?matrix|array\} ?\{[lcr|]+)\}(.*)\\end\{\w+\} ?[)\]]?")
_BRACKETS = re.compile(r"(\\langle|\\\{|[(\[{])(.*?)(\\rangle|\\\}|[)\]}])")
_VARIABLE = re.compile(r"(?:[a-zA-Z]|\\(?!pi|infty)[a-z]+)(?:_\{\w+\})?")
_LABEL = re.compile(r"(?:\\text\{)?[A-Za-z][A-Za-z ]{2,}(?: \d)?(?::\s*\}|\}?:) ?(?=.)")
_FOR_ALL = re.compile(
    r"[, ]*(?:\\text\{[ (]*for (?:all|any|every)\b|\bfor (?:all|any|every)\b|\\forall\b)"
    r"(?!.*(?:=|\b(?:or|but|except)\b)).*"
)
_SET_BUILDER = re.compile(rf"{_VARIABLE.pattern} ?(?:\\in ?\\mathbb\{{R\}} ?)?(?:\||:|\\mid\b)(.+)")
_PLUS_MINUS = re.compile(r"\\(pm|mp)(?![a-z])")
_ROUGHLY = re.compile(r"\A(?:\\text\{ ?)?(?:approximately|about|exactly) ?\}? ?")
_ARITHMETIC = r"(?:[-+*/^{}\d. ]|\\(?:frac|sqrt|cdot)\b)"
_UNSOLVED = re.compile(rf"(?![a-z]\Z)(?>{_ARITHMETIC}*)([a-z])(?>(?:{_ARITHMETIC}|\1)*)")
"""Arithmetic on one unknown, such as `2x` or `x^2`."""
_INFINITY = r"\infty"


@dataclass(frozen=True, slots=True)
class Form:
    kind: Kind
    text: str
    """The source, without its name or unit."""
    items: tuple["Form", ...] = ()
    shape: str = ""
    """The two brackets, or a matrix's rows and columns."""
    name: str = ""
    """What the value was said to be: the `x` of `x = 6`."""
    unit: tuple[str, ...] = ()


def read(text: str, *, bracketed: bool = False) -> Form:
    """The form of normalised text. Between brackets, `6,250` is two numbers."""
    text = _FOR_ALL.sub("", text).strip() or text
    if text.startswith(r"\text{") and is_enclosed(text[5:]):
        text = text[6:-1].strip()
    text = in_digits(text)
    if len(parts := _listed(text, bracketed)) > 1:
        return _list(text, [read(part) for part in parts])
    if len(parts := split(text, _CUP)[::2]) > 1:
        return _union(text, [read(part) for part in parts])
    if (label := _LABEL.match(text)) and not re.search(r"\b(?:not|wrong|incorrect)\b", label[0], re.I):
        return read(text[label.end() :])
    if len(sides := split(text, _ORDER)) > 1:
        return _inequality(text, sides)
    if len(sides := split(text, _EQUALS)) > 1:
        return _equation(text, sides)
    return _matrix(text) or _enclosed(text) or _value(text)


def _listed(text: str, bracketed: bool) -> list[str]:
    if not bracketed or ", " in text:
        text = GROUPED.sub(lambda number: number[0].replace(",", "\0"), text)
    return [part.replace("\0", ",") for part in split(text, _COMMA)[::2] if part]


def _list(text: str, forms: list[Form]) -> Form:
    if all(form.kind == "union" for form in forms) and len({form.name for form in forms} - {""}) <= 1:
        return _between(text, forms) or _union(text, forms)
    if {form.name for form in forms} in ({"x", "y"}, {"x", "y", "z"}) and len(forms) == len({f.name for f in forms}):
        forms.sort(key=lambda form: form.name)  # Coordinates have an order of their own.
    return Form("list", text, tuple(item for form in forms for item in _members(form)))


def _between(text: str, forms: list[Form]) -> Form | None:
    """`x > 1 and x < 3` is one interval, where `x < 1 and x > 3` is a loose way to give two."""
    halves = [item for form in forms for item in form.items]
    if len(halves) != 2 or not re.search(r"\band\b", text) or any(len(half.items) != 2 for half in halves):
        return None
    above, below = sorted(halves, key=lambda half: half.items[1].text != _INFINITY)
    low, high = (evaluate(end.text) for end in (above.items[0], below.items[1]))
    if (below.items[0].text, above.items[1].text) != ("-" + _INFINITY, _INFINITY):
        return None
    if not low or not high or low.value > high.value:
        return None
    interval = _interval(above.shape[0] + below.shape[1], above.items[0].text, below.items[1].text)
    return Form("union", text, (interval,), name=forms[0].name)


def _members(form: Form) -> list[Form]:
    return [replace(item, name=item.name or form.name) for item in form.items] if form.kind == "list" else [form]


def _union(text: str, forms: list[Form]) -> Form:
    items = tuple(item for form in forms for item in (form.items if form.kind == "union" else [form]))
    return Form("union", text, items, name=forms[0].name)


def _interval(shape: str, low: str, high: str) -> Form:
    return Form("brackets", f"{shape[0]}{low},{high}{shape[1]}", (_value(low), _value(high)), shape)


def _inequality(text: str, sides: list[str]) -> Form:
    """Bounds on one variable are read as the interval that they describe."""
    terms, signs = sides[::2], sides[1::2]
    if signs == [r"\ne"] and _VARIABLE.fullmatch(terms[0]):
        halves = _interval("()", "-" + _INFINITY, terms[1]), _interval("()", terms[1], _INFINITY)
        return Form("union", text, halves, name=terms[0])
    if set(signs) <= {">", r"\ge"}:
        terms, signs = terms[::-1], [{">": "<"}.get(sign, r"\le") for sign in signs[::-1]]
    variables = [bool(_VARIABLE.fullmatch(term)) for term in terms]
    if variables == [True, False]:
        terms, signs = ["-" + _INFINITY, *terms], ["<", *signs]
    elif variables == [False, True]:
        terms, signs = [*terms, _INFINITY], [*signs, "<"]
    if len(terms) != 3 or not _VARIABLE.fullmatch(terms[1]) or not set(signs) <= {"<", r"\le"}:
        return Form("relation", text)
    shape = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
    return Form("union", text, (_interval(shape, terms[0], terms[2]),), name=terms[1])


def _equation(text: str, sides: list[str]) -> Form:
    """`x = 6`, `a + b = 6` and `2 + 4 = 6` give 6 a name. `2x = 6` and `x - y = 0` are equations."""
    if not sides[0]:
        return read(text[len(sides[1]) :].strip())
    if sides[-2] == r"\approx" and (len(sides) > 3 or re.search(r"\d|\\pi", sides[0])):
        return read(" ".join(sides[:-2]))
    if len(numerals := {side for side in sides[::2] if re.fullmatch(r"-?\d+(?:\.\d+)?", side)}) > 1:
        return _list(text, [_value(numeral) for numeral in sorted(numerals)])
    name = without_text(sides[0])
    terms = split(name, re.compile(r"(?<=.)[-+]"))[::2]
    has_unknown = re.search(r"(?<![\\a-z])[a-z]", name)
    if has_unknown and len(terms) > 1 and (sides[-1] == "0" or any(term.isdigit() for term in terms)):
        return Form("relation", text)
    if len(sides) == 3 and _UNSOLVED.fullmatch(sides[0]) and not re.search(r"(?<![\\a-z])[a-z]", sides[-1]):
        return Form("relation", text)
    return replace(read(sides[-1]), name=name)


def _matrix(text: str) -> Form | None:
    if not (match := _MATRIX.fullmatch(text)) or r"\begin" in match[1]:
        return None
    rows = [row.split("&") for row in match[1].split(r"\newline") if row.strip()]
    cells = tuple(_value(cell.strip()) for row in rows for cell in row)
    return Form("matrix", text, cells, " ".join(str(len(row)) for row in rows))


def _enclosed(text: str) -> Form | None:
    if text in (r"\mathbb{R}", "all real numbers"):
        return _interval("()", "-" + _INFINITY, _INFINITY)
    if text.lower() in (r"\emptyset", "no solution", "no solutions", "empty set"):
        return Form("set", text)
    if not is_enclosed(text) or not (match := _BRACKETS.fullmatch(text)):
        return None
    opener, body, closer = match[1], match[2].strip(), match[3]
    if opener == r"\{" and (builder := _SET_BUILDER.fullmatch(body)):
        bounds = read(builder[1].strip())
        return bounds if bounds.kind == "union" else None
    parts = _listed(body, bracketed=True)
    if opener == r"\{" or (opener == "{" and len(parts) > 1):
        return Form("set", text, tuple(item for part in parts for item in _members(read(part))))
    if len(parts) < 2:
        return read(body) if opener + closer in ("()", "{}") else None
    if re.search(r"\bor\b", body):
        return read(body, bracketed=True)
    if _PLUS_MINUS.search(text):
        return _both_signs(text)
    return Form("brackets", text, tuple(map(read, parts)), "()" if opener == r"\langle" else opener + closer)


def _both_signs(text: str) -> Form:
    choices = ({"pm": "+", "mp": "-"}, {"pm": "-", "mp": "+"})
    return Form("list", text, tuple(read(_with_signs(text, signs)) for signs in choices))


def _with_signs(text: str, signs: dict[str, str]) -> str:
    return _PLUS_MINUS.sub(lambda sign: signs[sign[1]], text).lstrip("+ ")


def _value(text: str) -> Form:
    if _PLUS_MINUS.search(text):
        return _both_signs(text)
    value, unit = split_unit(_ROUGHLY.sub("", text))
    return Form("value", plain_numerals(value), unit=unit)
