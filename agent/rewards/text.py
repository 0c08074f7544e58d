"""Short answers: a name, a date or a phrase, matched after normalising, or scored by word overlap."""

import re
import unicodedata
from collections import Counter

from workings.errors import UsageError
from workings.rewards.base import BaseVerifier, Score
from workings.rewards.claims import DOUBT, NoAnswer, alternatives, bounded, claims, closing_sentences, visible
from workings.task import Task
from workings.trace import Trajectory

_MARKUP = re.compile(r"\\(?:text|textbf|textit|mathrm|mathbf|mbox)\b|['’]|(?<=\d),(?=\d{3}\b)")
_INITIAL = re.compile(r"(?<=\b[a-z])\. ?(?=[a-z]\b)")
# Only Latin, Greek and Cyrillic accents: in other scripts a combining mark makes another word.
_ACCENT = re.compile("[\u0300-\u036f]")
_NUMBER_OR_SIGNED = r"(?<!\w)(?:-?\d++(?:\.\d++)?(?!\w)|\w++[+#]+)"
_ARTICLES = frozenset({"a", "an", "the"})
_COPULA = re.compile(r"\b(?:is|was|are|were|it's)\b", re.I)
_NEGATION = re.compile(r"\b(?:not|never|neither|nor|wrong|incorrect|false)\b|n't", re.I)
_CHOICE = re.compile(r"\b(?:or|and|vs)\b|[,;/|\n]", re.I)
_YES_OR_NO = re.compile(r"\b(?:yes|no)\b(?! [a-z])", re.I)
_EXPLANATION = re.compile(r",? (?:because|since)\b.*", re.S)


def words(text: str) -> list[str]:
    """Without case, accents, punctuation or articles. Signs and decimal points stay, as do those of C++ and C#."""
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold().replace("−", "-").replace("&", " and ")
    found: list[str] = []
    for index, piece in enumerate(re.split(f"({_NUMBER_OR_SIGNED})", _INITIAL.sub("", _MARKUP.sub("", text)))):
        found += (
            [piece] if index % 2 else "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in piece).split()
        )
    # A final "a" is a name, as in "vitamin A".
    return [word for word in found[:-1] if word not in _ARTICLES] + found[-1:]


def golds(task: Task) -> tuple[str, ...]:
    if not task.key.gold or not all(gold.strip() for gold in task.key.gold):
        raise UsageError(f"Task {task.id} has no reference answer, or an empty one.")
    return task.key.gold


class ShortAnswerVerifier(BaseVerifier):
    """With `f1`, a partial match earns its share of the reward, and only a full one is called right."""

    def __init__(self, *, f1: bool = False) -> None:
        self.f1 = f1

    def instruction(self, task: Task) -> str:
        return 'End with "Answer:" and your answer in as few words as possible.'

    async def check(self, task: Task) -> None:
        for gold in golds(task):
            if not words(gold):
                raise UsageError(f"The reference answer holds no word or number: {gold[:80]!r}")

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        await self.check(task)
        try:
            text = visible(trajectory.answer)
            answers = _answers(text, task.key.gold)
        except NoAnswer as why:
            return Score.of(False, None, str(why))
        answer = " | ".join(dict.fromkeys(answers))
        if all(any(words(one) == words(gold) for gold in task.key.gold) for one in answers):
            return Score.of(True, answer, "matches the reference")
        if len({tuple(words(one)) for one in answers}) > 1:
            return Score.of(False, answer, "rival answers are given")
        if not self.f1:
            return Score.of(False, answer, "differs from the reference")
        overlap = max(_f1(answers[0], gold) for gold in task.key.gold)
        return Score("right" if overlap == 1 else "wrong", overlap, answer, f"word F1 is {overlap:.2f}")


def _answers(text: str, references: tuple[str, ...]) -> list[str]:
    # A reference may itself read like a sentence or a statement, so a message that is just that is taken whole.
    if len(text) < 1000 and any(words(text) == words(gold) for gold in references):
        return [text]
    if standing := claims(text):
        stated = [
            _verdict(claim.text, references) or _EXPLANATION.sub("", claim.text).strip("* ") for claim in standing
        ]
        return stated + alternatives(text, standing)
    if verdict := _verdict(text, references):
        return [verdict]
    sentences = closing_sentences(text)
    if len(sentences) == 1 and len(parts := _COPULA.split(sentences[0])) == 2:
        subject, complement = parts
        if not (DOUBT.search(subject) or _NEGATION.search(subject) or re.search(r"\bor\b", subject)):
            return [complement.strip("* ")]
    return [bounded(text)]


def _verdict(text: str, references: tuple[str, ...]) -> str | None:
    """The opening word of "Yes, both are directors", where the question asks for yes or no."""
    said = {word.lower() for word in _YES_OR_NO.findall(text)}
    closed = all(words(gold) in (["yes"], ["no"]) for gold in references)
    return (
        said.pop()
        if closed and len(said) == 1 and _YES_OR_NO.match(text.lstrip("*")) and not DOUBT.search(text)
        else None
    )


def _f1(answer: str, gold: str) -> float:
    """Zero for a list, a hedge or a denial, which plain F1 would pay for holding the right words."""
    said, wanted = Counter(words(answer)), Counter(words(gold))
    if (
        any(len(sign.findall(answer)) > len(sign.findall(gold)) for sign in (_CHOICE, _NEGATION, DOUBT))
        or said.total() > 2 * wanted.total()
        or (any(map(str.isdigit, wanted)) and any(map(str.isdigit, said - wanted)))
        or wanted.keys() <= {"yes", "no"}
    ):
        return 0.0
    return 2 * (said & wanted).total() / (said.total() + wanted.total())
