"""Short answers: a name, a date or a phrase, matched after normalising, or scored by word overlap."""

import re
from collections import Counter

from workings.errors import UsageError
from workings.rewards.base import BaseVerifier, Score, Undecided
from workings.rewards.claims import (
    DENIAL,
    DOUBT,
    Claim,
    NoAnswer,
    alternatives,
    bounded,
    claims,
    closing_sentences,
    visible,
)
from workings.rewards.maths import MathVerifier
from workings.rewards.numerals import MULTIPLIER
from workings.rewards.symbols import units_differ_in_case
from workings.rewards.trials import try_answers
from workings.rewards.words import golds, same_words, verdict, words
from workings.task import Task
from workings.trace import Trajectory

_NUMBER = re.compile(r"[-$]*(?!0\d)\d[\d,]*(?:[./]\d+)?%?(?: \([a-z ]+\))?")
_SYMBOL = re.compile(r"[%‰+±€£¥₹¢]")
"""`words` leaves it out, and beside a number it may change the value."""
_COPULA = re.compile(r"\b(?:is|was|are|were|it's)\b", re.I)
_CHOICE = re.compile(r"\b(?:or|and|vs)\b|[,;/|\n]", re.I)
_EXPLANATION = re.compile(r",? (?:because|since)\b.*", re.S)
_ASIDE = re.compile(r" ?\[\d+\]| \([^()]*\)|, (?:the|an?|which|who) [a-z].*")
_NAMING = rf"\([^)]*[A-Z\d]|{MULTIPLIER}"
"""In a marked answer, such an aside may make it another: "Paris (Texas)"."""
_PASSIVE = re.compile(r"\A(?:(?:[a-z]+(?:ed|en)|born|built|made|held) (?:by|in|on|at)|in|on|at|called|named) ")
_BOLD = re.compile(r"\*\*([^*\n:]{1,200})\*\*")
_FOLLOW_UP = re.compile(r"(?:It|Its|He|His|She|Her|They|Their|This|Let me know|I hope) ")


class ShortAnswerVerifier(BaseVerifier):
    """With `f1`, a partial match earns its share of the reward, and only a full one is called right."""

    def __init__(self, *, f1: bool = False) -> None:
        self.f1 = f1
        self._numbers = MathVerifier()

    def instruction(self, task: Task) -> str:
        return "" if task.answer_form else 'End with "Answer:" and your answer in as few words as possible.'

    async def check(self, task: Task) -> None:
        if not any(map(words, golds(task))):
            raise UsageError(f"The reference answer holds no word or number: {task.key.gold[0][:80]!r}")

    async def prove(self, task: Task) -> None:
        await try_answers(self, task, [gold for gold in task.key.gold if words(gold)], "Answer: %s")

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        await self.check(task)
        score = self._by_words(task, trajectory)
        plain = score.verdict == "right" and not _SYMBOL.search(score.answer or "")
        if not plain and all(map(_NUMBER.fullmatch, task.key.gold)):
            return await self._numbers.score(task, trajectory)
        return score

    async def aclose(self) -> None:
        await self._numbers.aclose()

    def _by_words(self, task: Task, trajectory: Trajectory) -> Score:
        try:
            text = visible(trajectory.answer)
            answers = _answers(text, task)
        except NoAnswer as why:
            return Score.of(False, None, str(why))
        answer = " | ".join(dict.fromkeys(answers))
        if all(_is_reference(one, task) for one in answers):
            return Score.of(True, answer, "matches the reference")
        if len({tuple(words(one)) for one in answers}) > 1:
            return Score.of(False, answer, "rival answers are given")
        if not self.f1:
            closed = words(answer) in (["yes"], ["no"])  # Any other words may be another name for the reference.
            return (Score if closed else Undecided).of(False, answer, "differs from the reference")
        overlap = max(_f1(answers[0], gold) for gold in task.key.gold)
        return Score("right" if overlap == 1 else "wrong", overlap, answer, f"word F1 is {overlap:.2f}")


def _is_reference(text: str, task: Task) -> bool:
    return len(text) < 1000 and any(same_words(text, gold) and words(gold) for gold in task.key.gold)


def _answers(text: str, task: Task) -> list[str]:
    def marked(claim: Claim) -> str:
        # A reference may itself read like sentences, or hold brackets.
        for whole in (claim.text, text[claim.start :].partition("\n")[0]):
            if claim.text in whole and _is_reference(whole, task):
                return whole.strip("* ")
        return verdict(claim.text, task.key.gold) or _without_asides(claim.text, _NAMING)

    if _is_reference(text, task):
        return [text]
    if standing := claims(text):
        return [*map(marked, standing), *alternatives(text, standing)]
    told = in_prose(text, task.question) or bounded(text)
    return [verdict(text, task.key.gold) or (told if _is_reference(told, task) else _without_asides(told, MULTIPLIER))]


def _is_qualified(text: str) -> bool:
    return bool(DOUBT.search(text) or DENIAL.search(text) or re.search(r"\bor\b", text))


def _without_asides(answer: str, kept: str) -> str:
    answer = _PASSIVE.sub("", _EXPLANATION.sub("", answer))
    return _ASIDE.sub(
        lambda aside: aside[0] if _is_qualified(aside[0]) or re.search(kept, aside[0]) else "", answer
    ).strip("* ")


def in_prose(text: str, question: str) -> str | None:
    """What one sentence tells, which is the part that the question did not already say. Remarks may follow it."""
    sentence, *remarks = closing_sentences(text) or [""]
    if not all(map(_FOLLOW_UP.match, remarks)) or any(map(_is_qualified, remarks)):
        return None
    asked = set(words(question))
    bold = [span for span in _BOLD.findall(sentence) if not asked.issuperset(words(span))]
    if len(bold) == 1 and not _is_qualified(sentence.replace(bold[0], "")):
        return str(bold[0])
    if len(parts := _COPULA.split(sentence)) != 2:
        return None
    subject, complement = (part.strip() for part in parts)
    if asked.issuperset(words(complement)) and not asked.issuperset(words(subject)) and not _is_qualified(complement):
        return subject
    return None if _is_qualified(subject) else complement


def _f1(answer: str, gold: str) -> float:
    """Zero for a list, a hedge or a denial, which plain F1 would pay for holding the right words."""
    said, wanted = Counter(words(answer)), Counter(words(gold))
    if (
        any(len(sign.findall(answer)) > len(sign.findall(gold)) for sign in (_CHOICE, DENIAL, DOUBT))
        or said.total() > 2 * wanted.total()
        or (any(map(str.isdigit, wanted)) and any(map(str.isdigit, said - wanted)))
        or wanted.keys() <= {"yes", "no"}
        or units_differ_in_case(answer, gold)
    ):
        return 0.0
    return 2 * (said & wanted).total() / (said.total() + wanted.total())
