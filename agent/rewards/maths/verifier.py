"""The maths reward."""

import os
import re

from workings.errors import InfrastructureError, UsageError
from workings.rewards.base import BaseVerifier, Score
from workings.rewards.claims import MAX_LENGTH, NoAnswer, boxes, closing_brace
from workings.rewards.maths.compare import NeedsAlgebra, matches, repeats_question, without_asked_name
from workings.rewards.maths.extract import is_bare, stated_answer
from workings.rewards.maths.latex import depths, normalise
from workings.rewards.maths.numbers import TooLarge
from workings.rewards.maths.pool import CheckerPool
from workings.rewards.maths.units import KNOWN, split_unit
from workings.rewards.numerals import SCALES
from workings.rewards.text import golds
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
        return r"Put your final answer in \boxed{}."

    async def check(self, task: Task) -> None:
        _references(task)

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        references = _references(task)
        try:
            answer = stated_answer(trajectory.answer)
        except NoAnswer as why:
            return Score.of(False, None, str(why))
        try:
            for reference in references:
                said = answer if "=" in reference else without_asked_name(task.question, answer)
                if (outcome := await self._compare(reference, said)) == "same":
                    break
        except InfrastructureError as error:
            return Score.unscored(str(error), answer)
        if outcome == "same" and repeats_question(task.question, reference, answer):
            return Score.of(False, answer, "only repeats the question")
        return Score.of(outcome == "same", answer, _REASONS[outcome])

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _compare(self, gold: str, answer: str) -> str:
        if len(answer) > MAX_LENGTH or any(depth > MAX_DEPTH for _, depth in depths(answer)):
            return "limit"
        try:
            if len(answer) <= MAX_INLINE:
                return "same" if matches(gold, answer) else "different"
        except (NeedsAlgebra, RecursionError, TooLarge):
            pass
        return await self._pool.compare(gold, answer, self.time_limit)


def looks_like_maths(gold: str) -> bool:
    """Whether a reference is a number, a quantity or a formula, and not a name, a date or a phrase."""
    gold = _final(gold)
    if re.search(r"\\[a-zA-Z(\[{]|[=^<>≤≥√π∞]|\$.+\$", gold):
        return True
    if re.fullmatch(r"[f-z]|-[a-z]|[a-z]!|\|[a-z]\|", gold):  # A bare letter from a to e may be an option.
        return True
    if re.fullmatch(r"\d+(?:[-/.]\d+){2,}|\d+[-–]\d+|\d{4}s", gold):  # A date, a score, a range or a decade.
        return False
    value, unit = split_unit(normalise(gold))
    if not set(unit) <= KNOWN | {"unit"}:
        return False
    formula = re.search(r"\d|\b[a-z] ?[-+*/] ?[a-z]\b", value) and not re.search(r"[A-Z]-?\d|[A-Z]{2}", value)
    return bool(formula) and is_bare(re.sub("|".join(SCALES), "", value))


def _final(gold: str) -> str:
    """The answer in a reference that is a whole worked solution."""
    if "####" in gold:
        return gold.rpartition("####")[2].strip()
    try:
        return ", ".join(dict.fromkeys(box.text for box in boxes(gold))) or gold.strip()
    except NoAnswer:
        return ""


def _references(task: Task) -> list[str]:
    references = [_final(gold) for gold in golds(task)]
    for gold, reference in zip(task.key.gold, references, strict=True):
        plain = normalise(reference) if len(reference) <= MAX_LENGTH else ""
        balanced = closing_brace(plain + "}", 0) == len(plain)
        whole = balanced and re.search(r"[^\W_]", plain) and not _UNFINISHED.search(plain) and plain.lower() != "nan"
        if not whole and plain not in ("<", ">", "="):
            raise UsageError(f"The reference answer cannot be read as maths: {gold[-80:]!r}")
    return references
