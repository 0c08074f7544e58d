"""The maths reward."""

import os
import re
from functools import lru_cache

from workings.errors import InfrastructureError, UsageError
from workings.rewards.base import BaseVerifier, Score, Undecided
from workings.rewards.claims import (
    MAX_LENGTH,
    NoAnswer,
    UnclearAnswer,
    alternatives,
    boxes,
    claims,
    closing_brace,
    visible,
)
from workings.rewards.maths.compare import (
    CODE,
    NeedsAlgebra,
    asked_for,
    doubtful_word,
    matches,
    repeats_question,
    without_asked_name,
)
from workings.rewards.maths.extract import is_bare, stated_answers
from workings.rewards.maths.latex import depths, normalise
from workings.rewards.maths.numbers import TooLarge
from workings.rewards.maths.pool import CheckerPool
from workings.rewards.maths.units import KNOWN, split_unit
from workings.rewards.numerals import SCALES
from workings.rewards.symbols import units_differ_in_case
from workings.rewards.trials import try_answers
from workings.rewards.words import golds, same_words, verdict, words
from workings.task import Task
from workings.trace import Trajectory

MAX_DEPTH = 50
MAX_INLINE = 400
"""Longer answers are compared in a checker process even without algebra, so that none can stall the event loop."""

_REASONS = {
    "same": "equals the reference",
    "different": "differs from the reference",
    "limit": "too large or too slow to check",
}
_WORDY = re.compile(r"(?<![\\\w])[^\W\d]{3}|[\u3040-\ud7a3]")
_COUNTED = re.compile(r"([-\d,./]+) \([a-z ]+\)")
"""A number with what it counts: `17 (pears)`."""
_UNFINISHED = re.compile(
    r"(?:[-+*/^_=\\]|\\(?:frac|sqrt|cdot)|\\frac\{[^{}]*\})\Z|\\(?:frac|sqrt)\{\}|\\frac\{[^{}]*\}\{\}"
)


class MathVerifier(BaseVerifier):
    """`time_limit` is in seconds of processor time for one comparison. `processes` is the most that run at once."""

    def __init__(self, *, time_limit: float = 5.0, processes: int | None = None) -> None:
        if time_limit <= 0:
            raise UsageError("The maths checker's time limit must be above zero.")
        self.time_limit = time_limit
        self._pool = CheckerPool(processes or min(8, max(2, (os.cpu_count() or 1) // 2)))

    def instruction(self, task: Task) -> str:
        return "" if task.answer_form else r"Put your final answer in \boxed{}."

    async def check(self, task: Task) -> None:
        _references(task)

    async def prove(self, task: Task) -> None:
        references = _references(task)
        await try_answers(self, task, references, r"\boxed{%s}", asked_for(task.question, references[0]))

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        references = _references(task)
        try:
            text = visible(trajectory.answer)
            standing = claims(text)
            if standing and _spell_out([claim.text for claim in standing] + alternatives(text, standing), task):
                return Score.of(True, standing[0].text, _REASONS["same"])
            if len(text) > 20 and text in task.question:
                raise NoAnswer("only repeats the question")
            answers = stated_answers(text, standing)
        except NoAnswer as why:
            return (Undecided if isinstance(why, UnclearAnswer) else Score).of(False, None, str(why))
        answer = answers[0] if len(set(answers)) == 1 else ", ".join(answers)
        try:
            for reference in references:
                said = answer if "=" in reference else without_asked_name(task.question, answer)
                outcome = await self._compare(reference, said)
                if outcome != "same" and "," in reference and len(answers) > 1 and answer == answers[0]:
                    outcome = await self._compare(reference, ", ".join(answers))  # Two values may be equal.
                if outcome == "same":
                    break
        except InfrastructureError as error:
            return Score.unscored(str(error), answer)
        if outcome != "same":
            wordy = len(set(answers)) == 1 and any(map(_WORDY.search, (answer, *references)))
            return (Undecided if wordy and outcome == "different" else Score).of(False, answer, _REASONS[outcome])
        if repeats_question(task.question, reference, answer):
            return Score.of(False, answer, "only repeats the question")
        if word := doubtful_word(answer, f"{task.question} {reference}"):
            return Undecided.of(False, answer, f"the word {word!r} may change the value")
        return Score.of(True, answer, _REASONS[outcome])

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _compare(self, gold: str, answer: str) -> str:
        if len(answer) > MAX_LENGTH or any(depth > MAX_DEPTH for _, depth in depths(answer)):
            return "limit"
        if units_differ_in_case(gold, answer):
            return "different"
        outcome = _compare_exactly(gold, answer) if len(answer) <= MAX_INLINE else None
        return outcome or await self._pool.compare(gold, answer, self.time_limit)


@lru_cache(maxsize=4096)  # The samples of a task often agree.
def _compare_exactly(gold: str, answer: str) -> str | None:
    try:
        return "same" if matches(gold, answer) else "different"
    except (NeedsAlgebra, RecursionError, TooLarge):
        return None


def _spell_out(answers: list[str], task: Task) -> bool:
    """Whether each is a reference to the letter, or has the words of one that is a name or a verdict."""
    names = tuple(gold for gold in task.key.gold if not looks_like_maths(gold) and len("".join(words(gold))) > 1)
    if len(set(answers)) == 1 and answers[0] in task.key.gold:
        return True
    return bool(names) and all(
        any(same_words(verdict(each, names) or each, name) for name in names) for each in answers
    )


@lru_cache(maxsize=4096)
def looks_like_maths(gold: str) -> bool:
    """Whether a reference is a number, a quantity or a formula, and not a name, a date or a phrase."""
    if re.fullmatch(r"\d+(?:E-?\d+)?", gold := _final(gold)):
        return True
    if _COUNTED.fullmatch(gold) or re.search(r"\\[a-zA-Z(\[{]|[=^<>≤≥√π∞]|\$.+\$", gold):
        return True
    if re.fullmatch(r"[f-z]|-[a-z]|[a-z]!|\|[a-z]\|", gold):  # A bare letter from a to e may be an option.
        return True
    if re.fullmatch(r"\d+(?:[-/.]\d+){2,}|\d+[-–]\d+|\d{4}s", gold) or CODE.fullmatch(normalise(gold)):
        return False  # A date, a score, a range, a decade or a code.
    value, unit = split_unit(normalise(gold))
    if not set(unit) <= KNOWN | {"unit", "units"}:
        return False
    formula = re.search(r"\d|\b[a-z] ?[-+*/] ?[a-z]\b", value) and not re.search(r"[A-Z]-?\d|[A-Z]{2}", value)
    return bool(formula) and is_bare(re.sub("|".join(SCALES), "", value))


def _final(gold: str) -> str:
    """The answer in a reference that is a whole worked solution."""
    if (counted := _COUNTED.fullmatch(gold)) and not split_unit(normalise(gold))[1]:
        return counted[1]  # It counts quarters or dozens.
    if "####" in gold:
        return gold.rpartition("####")[2].strip()
    try:
        return ", ".join(dict.fromkeys(box.text for box in boxes(gold))) or gold.strip()
    except NoAnswer:
        return ""


def _references(task: Task) -> list[str]:
    if all(map(str.isdecimal, given := golds(task))):
        return list(given)
    references = list(map(_final, given))
    for gold, reference in zip(task.key.gold, references, strict=True):
        plain = normalise(reference) if len(reference) <= MAX_LENGTH else ""
        balanced = closing_brace(plain + "}", 0) == len(plain)
        whole = balanced and re.search(r"[^\W_]", plain) and not _UNFINISHED.search(plain) and plain.lower() != "nan"
        if not whole and plain not in ("<", ">", "="):
            raise UsageError(f"The reference answer cannot be read as maths: {gold[-80:]!r}")
    return references
