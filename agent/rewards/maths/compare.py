"""Whether an answer is the reference. Shapes are compared here, and only single expressions go to algebra.

The same code runs twice at most: first with no algebra, and again in a checker process if it turns out to need some.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from workings.rewards.claims import MATHS_SPAN
from workings.rewards.maths.forms import Form, read
from workings.rewards.maths.latex import normalise, without_text
from workings.rewards.maths.numbers import ANSWER_DIGITS, GOLD_DIGITS, TooLarge, evaluate, rounds_to
from workings.rewards.maths.units import keeps_value, units_agree
from workings.rewards.words import words

Algebra = Callable[[str, str], bool]
"""Compares a reference expression or relation with an answer's."""

_PROSE = re.compile(r"(?:[^\W\d_]|[ '’.-])*[^\W\d_]{3}(?:[^\W\d_]|[ '’.!-])*|(?i:no)")
_SENTENCE = re.compile(r"(?<![\\\w])[A-Za-z]{3,} [a-z]{2,} [A-Za-z]{2}|\A(?:The|It|There) ")
"""The parser would spend long on reading this as a product of letters."""
_OPTION = re.compile(r"(?:\\text\{)?\(([A-E])\) ?\}? ?((?!.*(?:\bor\b|[A-E]\)|,))[-\d\\].*)")
"""A contest's `(C) 12`."""
_ASKED = re.compile(
    r"\b(?i:simplify|evaluate|compute|calculate|expand|factor|express|find|what is|value of|denominator(?: of)?)"
    rf"(?: the (?:following )?expression)?:?\s+({MATHS_SPAN}|[\d(][-+*/^×\d(). ]{{2,200}}(?=\?|\Z))"
)
_FORMULA = re.compile(rf"{MATHS_SPAN}|(?<!\S)(?:[\d(^]|[a-z](?![a-z]))(?>(?:[-+*/^=\d() ]|\.\d|[a-z](?![a-z]))*)")
_MAX_QUOTED = 100
_BASE = re.compile(r"-?\d[\dA-Fa-f.]*_\{?\d+\}?")
"""A numeral with its base, which algebra would drop."""
_LITERAL = re.compile(r"\d+(?:(?:[-x]|\\cdot)\d+)+|\d+(?:[./]\d+){2,}|\d\d?(?::[0-5]\d){1,2}")
"""A range, a size, a date, a version or a time of day. As a reference, it is not arithmetic."""
CODE = re.compile(r"(?!\d+[eE]\d+\Z)(?=\w*[A-Za-z]\d)[A-Za-z\d]+(?:-[A-Za-z\d]+)*")
"""A letter and then a digit, which no product is written as."""
_WHOLE_NUMBER = re.compile(r"[, (]*(?:\\text\{[a-z ,(]*\})? ?\b([a-z]) ?\\in ?\\mathbb\{Z\}\)?\Z")
_SET_SYNTAX = re.compile(r"\\(?:setminus|backslash|cap|mathbb)\b")


class NeedsAlgebra(Exception):
    """The exact comparison cannot decide."""


def _no_algebra(gold: str, answer: str) -> bool:
    raise NeedsAlgebra


def matches(gold: str, answer: str, algebra: Algebra = _no_algebra) -> bool:
    gold, answer = normalise(gold), normalise(answer)
    if option := _OPTION.fullmatch(answer):
        answer = option[1] if re.fullmatch(r"\(?[A-E]\)?", without_text(gold)) else option[2]
    if declared := _WHOLE_NUMBER.search(answer[-80:]) or _WHOLE_NUMBER.search(gold[-80:]):
        # The name of a free whole number does not matter.
        free = rf"(?<![\\a-z])[{declared[1]}kmn](?![a-z])"
        if len({*re.findall(free, gold)}) == len({*re.findall(free, answer)}) == 1:
            gold, answer = (re.sub(free, "k", _WHOLE_NUMBER.sub("", text)) for text in (gold, answer))

    def unless_a_sentence(*sides: str) -> bool:
        return not any(map(_SENTENCE.search, sides)) and algebra(*sides)

    return gold == answer or _Comparison(unless_a_sentence).same(read(gold), read(answer))


def repeats_question(question: str, gold: str, answer: str) -> bool:
    """Whether the answer is just what was to be worked out or solved, which is equal to the reference for free."""
    asked = _ASKED.findall(question)
    if "=" in answer and len(answer) < _MAX_QUOTED and read(normalise(answer)).kind == "relation":
        asked += _FORMULA.findall(question)
    return bool(asked) and _plain(answer) in set(map(_plain, asked)) - {_plain(gold)}


def asked_for(question: str, gold: str) -> list[str]:
    """The expressions that the question ends by asking for, and that are the reference as they stand."""
    asked = _ASKED.findall(question.rstrip(". ").rpartition(". ")[2]) if re.search(r"\w[-+*/^ ]|\\", gold) else []
    return [each.strip("$ ") for each in asked if _plain(each) == _plain(gold)]


def without_asked_name(question: str, answer: str) -> str:
    """`5` for `x^2 = 5`, if the question speaks of `x^2` by itself. Otherwise that is an equation left unsolved."""
    name, equals, value = answer.strip("$").partition("=")
    if not equals or len(answer) > _MAX_QUOTED or read(normalise(answer)).kind != "relation":
        return answer
    return value if _plain(name) in map(_plain, _FORMULA.findall(question)) else answer


def doubtful_word(answer: str, context: str) -> str | None:
    """A word that was set aside as a unit, and that may change the value."""
    forms = [read(normalise(answer))] if re.search(r"[^\W\d]", answer) else []
    for form in forms:
        forms += form.items
    return next((word for form in forms for word in form.unit if not keeps_value(word, context)), None)


def _plain(text: str) -> str:
    return _squeezed(normalise(text).rstrip("?= "))


def _squeezed(text: str) -> str:
    """Without spaces, except those that keep two numbers apart."""
    return re.sub(r"(?<!\d) | (?!\d)", "", without_text(text))


def _is_prose(text: str) -> bool:
    return len(text) < 500 and bool(_PROSE.fullmatch(without_text(text)))


def _whole(form: Form) -> str:
    return f"{form.name} = {form.text}" if form.name and form.kind == "value" else form.text


def _renamed(answer: Form, gold: Form) -> Form:
    """`f(m) = 2m` with the argument that the reference uses, as in `f(n) = 2n`."""
    theirs, ours = (re.fullmatch(r"(\w)\(([a-z])\)", form.name) for form in (answer, gold))
    if not theirs or not ours or theirs[1] != ours[1]:
        return answer
    swapped = {theirs[2]: ours[2], ours[2]: theirs[2]}
    text = re.sub(r"\\[a-zA-Z]+|[a-z]", lambda token: swapped.get(token[0], token[0]), answer.text)
    return replace(answer, name=gold.name, text=text)


def _is_assignment(form: Form) -> bool:
    """Whether a list gives values to different unknowns. `x_1` and `x_2` are roots, which have no order."""
    names = {re.sub(r"_\{\d\}", "", item.name) for item in form.items}
    return form.kind == "list" and len(names) == len(form.items) and "" not in names


@dataclass(frozen=True, slots=True)
class _Comparison:
    algebra: Algebra

    def same(self, gold: Form, answer: Form) -> bool:
        kinds = {gold.kind, answer.kind}
        if kinds <= {"value", "relation"}:
            return self.single(gold, answer)
        if kinds <= {"list", "set"}:
            if _is_assignment(gold) and not _is_assignment(answer):
                return self.in_order(gold.items, answer.items)
            return self.in_any_order(gold.items, answer.items) or self.flattened(gold, answer)
        if gold.kind == "list" and answer.kind == "value" and re.search(r"\bor\b", gold.text):
            return all(self.same(item, answer) for item in gold.items)  # One value in two spellings.
        if answer.kind == "list":
            return self.listed(gold, answer)
        if gold.kind == "list" and answer.kind != "union":
            return answer.shape == "()" and self.in_order(gold.items, answer.items)
        if "union" in kinds or _SET_SYNTAX.search(gold.text + answer.text):
            return self.regions(gold, answer)
        if kinds == {"set", "value"}:
            return self.in_order(*(form.items if form.kind == "set" else [form] for form in (gold, answer)))
        if kinds == {"matrix", "brackets"}:
            vector = all(
                form.shape == "()" or " " not in form.shape or set(form.shape) == {"1", " "} for form in (gold, answer)
            )
            return vector and self.in_order(gold.items, answer.items)
        return gold.kind == answer.kind and gold.shape == answer.shape and self.in_order(gold.items, answer.items)

    def flattened(self, gold: Form, answer: Form) -> bool:
        """Some data sets write the groups `(1, 2), (3, 4)` as `1, 2, 3, 4`."""
        grouped = all(len(item.items) > 1 and item.shape in ("", "()") for item in answer.items)
        cells = [cell for item in answer.items for cell in item.items]
        return (
            grouped
            and gold.kind == "list"
            and not re.search(r"\bor\b", answer.text)
            and self.in_order(gold.items, cells)
        )

    def listed(self, gold: Form, answer: Form) -> bool:
        """Several values against one: the parts of a tuple or a union, or else the same thing said again."""
        if gold.shape == "()" and not re.search(r"\bor\b", answer.text) and self.in_order(gold.items, answer.items):
            return True
        if gold.kind == "union" and self.in_any_order(_pieces([gold]), _pieces([answer])):
            return True
        return all(self.same(gold, replace(item, name="")) for item in answer.items)

    def regions(self, gold: Form, answer: Form) -> bool:
        if gold.name and answer.name and gold.name != answer.name and gold.kind == answer.kind:
            return False
        if any(form.kind == "relation" or _SET_SYNTAX.search(form.text) for form in (gold, answer)):
            return _squeezed(gold.text) == _squeezed(answer.text) or self.algebra(gold.text, answer.text)
        return self.in_any_order(_pieces([gold]), _pieces([answer]))

    def in_order(self, gold: Sequence[Form], answer: Sequence[Form]) -> bool:
        return len(gold) == len(answer) and all(map(self.same, gold, answer))

    def in_any_order(self, gold: Sequence[Form], answer: Sequence[Form]) -> bool:
        """Each reference value is given, and nothing else is. Saying one again does no harm."""
        left = list(answer)
        if len(left) < len(gold):
            return False
        for wanted in gold:
            # Trying the likeliest first spares most comparisons, and all the algebra for a mere reordering.
            likeliest = sorted(left, key=lambda item: _squeezed(item.text) != _squeezed(wanted.text))
            if (found := next((item for item in likeliest if self.member(wanted, item)), None)) is None:
                return False
            left.remove(found)
        return all(any(self.member(wanted, item) for wanted in gold) for item in left)

    def member(self, gold: Form, answer: Form) -> bool:
        if re.sub(r"_\{\d\}", "", gold.name) == re.sub(r"_\{\d\}", "", answer.name):
            answer = replace(answer, name=gold.name)
        return self.same(gold, answer)

    def single(self, gold: Form, answer: Form) -> bool:
        if _squeezed(_whole(gold)) == _squeezed(_whole(answer)) and gold.unit == answer.unit:
            return True
        if "relation" in (gold.kind, answer.kind):
            both = all(form.kind == "relation" or form.name for form in (gold, answer))
            return both and self.algebra(_whole(gold), _whole(answer))
        answer = _renamed(answer, gold)
        if gold.name and answer.name and _squeezed(gold.name) != _squeezed(answer.name):
            # A described quantity may go by another name, but "x = 1" is not "y = 1".
            if not (_is_prose(gold.name) or _is_prose(answer.name)):
                return self.algebra(_whole(gold), _whole(answer))
        elif not answer.name and re.search(r"[-+^]", gold.name):
            return False  # The reference is an equation, such as that of a circle.
        return self.quantities(gold, answer)

    def quantities(self, gold: Form, answer: Form) -> bool:
        a, b = gold.text, answer.text
        if "%" in gold.unit and not answer.unit:
            return self.values(a, b) or self.values(a, rf"({b})\cdot 100")
        if "%" in answer.unit and not gold.unit:
            # A reference below 1 is a proportion: 0.4 is 40%, and not 0.4%.
            proportion = (number := evaluate(a)) is not None and 0 < abs(number.value) < 1
            return self.values(rf"({a})\cdot 100", b) or (not proportion and self.values(a, b))
        if "deg" in gold.unit and "deg" not in answer.unit and r"\pi" in b:
            return self.values(rf"({a})\cdot \frac{{\pi}}{{180}}", b)
        if "deg" in answer.unit and "deg" not in gold.unit and r"\pi" in a:
            return self.values(a, rf"({b})\cdot \frac{{\pi}}{{180}}")
        return units_agree(gold.unit, answer.unit) and self.values(a, b)

    def values(self, gold: str, answer: str) -> bool:
        if _squeezed(gold) == _squeezed(answer):
            return True
        if all(bases := [_BASE.fullmatch(_squeezed(text)) for text in (gold, answer)]):
            return len({base[0].replace("{", "").replace("}", "").upper() for base in bases if base}) == 1
        a, b = _squeezed(gold), _squeezed(answer)
        if (_LITERAL.fullmatch(a) and (":" in b or ":" not in a)) or CODE.fullmatch(a) or CODE.fullmatch(b):
            return len({text.lower().replace(r"\cdot", "x").lstrip("0") for text in (a, b)}) == 1
        if _is_prose(gold) or _is_prose(answer):
            # "abc" may be a product, but only against something that is plainly maths. Anagrams are not equal.
            if _is_prose(gold) and _is_prose(answer):
                return words(gold) == words(answer)
            if " " in without_text(gold if _is_prose(gold) else answer):
                return False
        decided = _arithmetic(gold, answer)
        return self.algebra(gold, answer) if decided is None else decided


def _pieces(forms: Sequence[Form]) -> list[Form]:
    """The intervals and single points that make up a region."""
    parts = (
        _pieces(form.items) if form.kind in ("union", "list", "set") else [replace(form, name="")] for form in forms
    )
    return [piece for part in parts for piece in part]


def _arithmetic(gold: str, answer: str) -> bool | None:
    """`None` where arithmetic cannot tell."""
    try:
        wanted = evaluate(gold)
    except TooLarge:
        return None
    try:
        given = evaluate(answer)
    except TooLarge:
        return False
    if wanted is None or given is None:
        other = answer if wanted else gold
        return False if (wanted or given) and re.fullmatch(r"-?\\infty|[A-Za-z ]*", without_text(other)) else None
    if rounds_to(wanted, answer, ANSWER_DIGITS) or rounds_to(given, gold, GOLD_DIGITS):
        return True
    if wanted.exact and given.exact:
        return wanted.value == given.value
    return False if abs(wanted.value - given.value) > Fraction(1, 10**15) else None
