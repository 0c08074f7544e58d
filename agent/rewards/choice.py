"""Multiple choice: exactly one option must be chosen, by its letter or by its text."""

import re
from string import ascii_uppercase

from workings.errors import UsageError
from workings.rewards.base import BaseVerifier, Score
from workings.rewards.claims import DOUBT, NoAnswer, alternatives, bounded, claims, closing_sentences, visible
from workings.rewards.text import golds, words
from workings.task import Task
from workings.trace import Trajectory

_MARKUP = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\b|\\[()\[\]]|[*${}`]|\b(?:[Oo]ption|[Cc]hoice|[Ll]etter)s? ")
# "A" and "I" before an ordinary word are English, and so is any small letter that is not set apart.
_LETTER = re.compile(
    r"(?<![\w'’.])(?:[AI](?! (?!or\b|and\b|is\b|because\b|since\b|as\b)[a-z])"
    r"|[B-HJ-Z]|[a-z](?=\)|\.?\Z| or\b))(?![\w'’])"
)
_REASON = re.compile(r"\b(?:because|since|as(?! well)(?<!well as)|not|rather than|whereas|while)\b")
_CHOSEN = re.compile(r"(?:\b(?:is|choose|pick|select|with|be):?|^(?:so|thus|therefore|hence),?) ", re.I)
_ENDORSED = re.compile(r"\(?\b([A-Z])\)? is (?:the )?(?:correct|right|best|answer)\b")


class ChoiceVerifier(BaseVerifier):
    """The reference is a letter or an option's text. Options come from `task.choices`, which may be empty."""

    def instruction(self, task: Task) -> str:
        return 'End with "Answer:" and the letter of one option.'

    async def check(self, task: Task) -> None:
        _right_letters(task)

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        right = _right_letters(task)
        try:
            chosen = sorted(_chosen(visible(trajectory.answer), task.choices))
        except NoAnswer as why:
            return Score.of(False, None, str(why))
        if len(chosen) != 1:
            return Score.of(
                False, ", ".join(chosen) or None, "several options are chosen" if chosen else "no option is chosen"
            )
        return Score.of(chosen[0] in right, chosen[0], "the right option" if chosen[0] in right else "another option")


def _right_letters(task: Task) -> set[str]:
    letters = ascii_uppercase[: len(task.choices) or None]
    right = set()
    for gold in golds(task):
        letter = _MARKUP.sub("", gold).strip("(). \n").upper()
        found = letter if len(letter) == 1 and letter in letters else _by_text(gold, task.choices)
        if found is None:
            raise UsageError(f"The reference answer is none of its options: {gold[:80]!r}")
        right.add(found)
    return right


def _by_text(text: str, choices: tuple[str, ...]) -> str | None:
    """The option that the text spells out. Options may differ only in case or punctuation, so exact text goes first."""
    for read in (str.strip, words):
        said = read(text)
        matches = [letter for letter, option in zip(ascii_uppercase, choices, strict=False) if read(option) == said]
        if said and len(matches) == 1:
            return matches[0]
    return None


def _chosen(text: str, choices: tuple[str, ...]) -> set[str]:
    if standing := claims(text):
        stated = [_named(claim.text, choices) for claim in standing]
        offered = [_named(other, choices) for other in alternatives(text, standing)]
        return set().union(*stated, *offered) if stated[-1] else set()
    if letter := _by_text(bounded(text), choices):
        return {letter}
    if DOUBT.search(text):
        return set()
    chosen = set(_ENDORSED.findall(_MARKUP.sub("", text)))
    for sentence in closing_sentences(_MARKUP.sub("", text)):
        verb = _CHOSEN.search(sentence)
        if verb or re.match(r"[-• (]*[A-Za-z](?:[).:,/\n]|\Z| or\b| and\b| [A-Z]\b)", sentence):
            chosen |= _named(sentence[verb.end() if verb else 0 :], choices)
    return chosen


def _named(statement: str, choices: tuple[str, ...]) -> set[str]:
    """Every option that a statement puts forward. It must begin with one."""
    plain = _MARKUP.sub("", statement).strip().lstrip("-•([ ")
    first = _LETTER.match(plain)
    rest = plain[first.end() :].lstrip(").:]-, ") if first else plain
    if first and not rest:
        return {first[0].upper()}
    if first and (letter := _by_text(rest, choices)):
        return {first[0].upper(), letter}
    if letter := _by_text(statement, choices):
        return {letter}
    if not first:
        return set()
    # Letters within a reason are not choices, unless the reason ends by offering them.
    offer = plain if DOUBT.search(rest) else _REASON.split(plain, maxsplit=1)[0]
    letters = {first[0].upper()} | {letter.upper() for letter in _LETTER.findall(offer)}
    spelt = {_by_text(part, choices) for part in re.split(r"\bor\b", rest)[1:]}
    return letters | {letter for letter in spelt if letter}
