"""The options of a multiple-choice question, and which of them its answer picks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from workings.common.seeds import derive_seed
from workings.errors import UsageError
from workings.rewards.choice import listed_options
from workings.runs.tasks.columns import Row
from workings.tools.tables.cells import as_text, structure

TEXT, FROM_0, FROM_1 = "the option's text", "indexes from 0", "indexes from 1"
"""What an answer that is a number may be."""

_LETTERED = re.compile(r"(option_?|choice_?|answer_?|op|)([a-z])|(option_?|choice_?)(\d)")
_DISTRACTOR = re.compile(r"(?:incorrect_answers?|distractors?|wrong_answers?)_?\d?")


@dataclass(frozen=True, slots=True)
class OptionList:
    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()
    """The row's own, where they may not be letters."""
    right: int | None = None
    """Which is right, where the row keeps that option apart from the wrong ones."""

    def text_of(self, answer: Any) -> str:
        """The answer may be the one item of a list."""
        single = isinstance(listed := structure(answer), list) and len(listed) == 1 and answer not in self.texts
        return as_text(listed[0] if single else answer)

    def readings(self, answer: str) -> dict[str, int]:
        """Each way in which the answer picks an option."""
        found = {TEXT: self.texts.index(answer)} if answer in self.texts else {}
        if answer.isdecimal() and len(answer) <= 2:
            indexes = {FROM_0: int(answer), FROM_1: int(answer) - 1}
            found |= {way: index for way, index in indexes.items() if 0 <= index < len(self.texts)}
        return found

    def letter(self, answer: Any, ways: Sequence[str]) -> str:
        """`ways` are the readings that fit the most rows of the file."""
        text, labels = self.text_of(answer), self.labels or tuple(ascii_uppercase[: len(self.texts)])
        if self.right is not None and text == self.texts[self.right]:
            return ascii_uppercase[self.right]
        if (label := text.strip("(). ").upper()) in labels and (TEXT not in ways or text not in self.texts):
            return ascii_uppercase[labels.index(label)]
        readings = self.readings(text)
        picked = {readings[way] for way in ways if way in readings} if text.isdecimal() else {*readings.values()}
        picked = picked or {index for index, each in enumerate(self.texts) if text == f"{labels[index]}. {each}"}
        if len(picked) != 1:
            raise UsageError(f"the answer {text[:80]!r} does not pick exactly one of the choices. Give its letter.")
        return ascii_uppercase[picked.pop()]

    def shown(self, question: str) -> str:
        """The question with its options, unless it lists them already."""
        if len(listed_options(question)) == len(self.texts) and all(text in question for text in self.texts):
            return question
        return question + "\n\n" + "\n".join(map("{}. {}".format, ascii_uppercase, self.texts))


def choices_of(row: Row) -> OptionList | None:
    given = row.take("choices", "options") or row.peek("endings") or row.inside("question", "choices")
    if given is None:
        return _from_columns(row)
    given, labels = structure(given), list[Any]()
    if isinstance(given, str):
        given = list(listed_options(given) or given.splitlines())
    if isinstance(given, list) and all(isinstance(each, dict) for each in given):
        pairs = ([(each["label"], each.get("text"))] if "label" in each else each.items() for each in given)
        given = {label: text for pair in pairs for label, text in pair if text is not None}
    if isinstance(given, dict):
        filled = {label: text for label, text in given.items() if text is not None}
        labels, given = given.get("label", list(filled)), given.get("text", list(filled.values()))
    if not (isinstance(given, list) and isinstance(labels, list)) or len(labels) not in (0, len(given)):
        raise UsageError("the choices must be a list of 2 to 26 options.")
    return _choices(given, labels)


def _choices(options: list[Any], labels: Sequence[Any] = ()) -> OptionList:
    if not 2 <= len(options) <= len(ascii_uppercase):
        raise UsageError("the choices must be a list of 2 to 26 options.")
    texts = tuple(map(as_text, options))
    own = [
        re.match(rf"(?i)\(?{letter}(?: ?\)|[.:] )\s*", text)
        for letter, text in zip(ascii_uppercase, texts, strict=False)
    ]
    if all(own):
        texts = tuple(text[label.end() :] for label, text in zip(own, texts, strict=True) if label)
    return OptionList(texts, tuple(str(label).upper() for label in labels))


def _from_columns(row: Row) -> OptionList | None:
    """A column for each option, or the right answer beside columns of wrong ones, as GPQA has."""
    series, distractors = _option_columns(tuple(row.names))
    if distractors and (right := row.peek("correct_answer")) is not None:
        cells = [structure(each) for name in distractors if (each := row.peek(name)) is not None]
        options = [right, *(each for cell in cells for each in (cell if isinstance(cell, list) else [cell]))]
        mixed = sorted(options, key=lambda option: derive_seed(str(options), str(option)))
        return replace(_choices(mixed), right=mixed.index(right) if mixed.count(right) == 1 else None)
    # Columns `a` and `b` are as likely to be a sum's terms, unless the answer is a letter.
    if series and (len(series[0]) > 1 or str(row.peek("answer")).lower() in series):
        return _choices([option for name in series if (option := row.peek(name)) is not None])
    return None


@lru_cache(256)
def _option_columns(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    series: dict[str, list[str]] = {}
    for found in filter(None, map(_LETTERED.fullmatch, sorted(names))):
        series.setdefault(found[1] or found[3] or "", []).append(found[0])
    ends = {"".join(name[-1] for name in each): each for each in series.values() if len(each) > 1}
    unbroken = (
        each
        for end, each in ends.items()
        if any(run.startswith(end) for run in ("abcdefghij", "0123456789", "123456789"))
    )
    return next(unbroken, []), list(filter(_DISTRACTOR.fullmatch, names))
