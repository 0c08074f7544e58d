"""Multiple choice: exactly one option must be chosen, by its letter or by its text."""

import re
from string import ascii_uppercase

from workings.errors import UsageError
from workings.rewards.base import BaseVerifier, Score
from workings.rewards.claims import (
    CONCLUSION,
    DENIAL,
    DOUBT,
    MAX_LENGTH,
    NoAnswer,
    alternatives,
    bounded,
    claims,
    closing_sentences,
    visible,
)
from workings.rewards.maths import vote_key
from workings.rewards.text import ShortAnswerVerifier, golds, words
from workings.task import Task
from workings.trace import Trajectory

_MARKUP = re.compile(
    r"'(?=[A-J]')|(?<='[A-J])'"
    r"|\\(?:text|textbf|mathrm|mathbf)\b|\\[()\[\]]|[*${}`\"“”]|\b(?:[Oo]ption|[Cc]hoice|[Ll]etter)s? "
)
# "A" and "I" before an ordinary word are English, and so is any small letter that is not set apart.
_LETTER = re.compile(
    r"(?<![\w'’.])(?:[AI](?! (?!or\b|and\b|is\b|because\b|since\b|as\b)[a-z])"
    r"|[B-HJ-Z]|[a-z](?=\)|\.?\Z| or\b))(?![\w'’+#^])"
)
_REASON = re.compile(r"\b(?:because|since|as(?! well)(?<!well as)|not|rather than|whereas|where|while)\b")
_CHOSEN = re.compile(
    r"(?:\b(?:is|it's|choose|pick|select|with|be):?|\b(?:option|choice):|(?:^|, )(?:so|thus|therefore|hence),?) ", re.I
)
_LISTED = re.compile(r"(?:^|\s)\(?([A-J])[).:] ")
_ENDORSED = re.compile(r"\(?\b([A-Z])\)? is (?:the )?(?:correct|right|best|answer)\b")


class ChoiceVerifier(BaseVerifier):
    """The reference is a letter or an option's text. Options come from `task.choices`, or else from the question."""

    def instruction(self, task: Task) -> str:
        if not _options(task):  # Asking for a letter would tell the model something of the key.
            return ShortAnswerVerifier().instruction(task)
        return 'End with "Answer:" and the letter of one option.'

    async def check(self, task: Task) -> None:
        _right_letters(task)

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        right = _right_letters(task)
        try:
            chosen = sorted(_chosen(visible(trajectory.answer), _options(task)))
        except NoAnswer as why:
            return Score.of(False, None, str(why))
        if len(chosen) != 1:
            return Score.of(
                False, ", ".join(chosen) or None, "several options are chosen" if chosen else "no option is chosen"
            )
        return Score.of(chosen[0] in right, chosen[0], "the right option" if chosen[0] in right else "another option")


def _options(task: Task) -> tuple[str, ...]:
    if task.choices:
        return task.choices
    _, *listed = _LISTED.split(task.question)
    lettered = len(listed) > 2 and ascii_uppercase.startswith("".join(listed[::2]))
    return tuple(option.strip().partition("\n")[0] for option in listed[1::2]) if lettered else ()


def _right_letters(task: Task) -> set[str]:
    letters = ascii_uppercase[: len(task.choices) or None]
    right = set()
    for gold in golds(task):
        letter = _MARKUP.sub("", gold).strip("(). \n").upper()
        found = letter if len(letter) == 1 and letter in letters else _by_text(gold, _options(task))
        if found is None:
            raise UsageError(f"The reference answer is none of its options: {gold[:80]!r}")
        right.add(found)
    return right


def _by_text(text: str, choices: tuple[str, ...]) -> str | None:
    """The option that the text spells out. Options may differ only in case or punctuation, so exact text goes first."""
    for read in (str.strip, words, vote_key):
        said = read(text)
        matches = [letter for letter, option in zip(ascii_uppercase, choices, strict=False) if read(option) == said]
        if text.strip() and said != [] and len(matches) == 1:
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
    plain = _MARKUP.sub("", text[-MAX_LENGTH:])
    sentences = closing_sentences(plain)
    if sentences and CONCLUSION.match(sentences[-1]) and (concluded := _picked(sentences[-1], choices)):
        return concluded
    chosen = set(_ENDORSED.findall(plain)).union(*(_picked(sentence, choices) for sentence in sentences))
    return chosen or _mentioned(plain, choices)


def _picked(sentence: str, choices: tuple[str, ...]) -> set[str]:
    """What follows the verb that chooses, or else the option that opens the sentence."""
    if verbs := list(_CHOSEN.finditer(sentence)):
        return _named(sentence[verbs[0].end() :], choices) or _named(sentence[verbs[-1].end() :], choices)
    opens = re.match(r"[-• (\[]*[A-Za-z](?:[).:,/\]\n]|\Z| or\b| and\b| [A-Z]\b)", sentence)
    return _named(sentence, choices) if opens else set()


def _mentioned(text: str, choices: tuple[str, ...]) -> set[str]:
    """The one option whose words occur in the text. Numbers do not count, since they turn up in any working."""
    said = f" {' '.join(words(text))} "
    spelt = zip(ascii_uppercase, (" ".join(words(option)) for option in choices), strict=False)
    found = {letter for letter, option in spelt if re.search(r"[^\W\d]{3}", option) and f" {option} " in said}
    found |= set(re.findall(r"\b([A-J])\)", text)) if found else set()
    return found if len(found) == 1 and not DENIAL.search(text) else set()


def _named(statement: str, choices: tuple[str, ...]) -> set[str]:
    """Every option that a statement puts forward. It must begin with one."""
    plain = re.sub(r"\A(?:[•(\[\s]|- )*", "", _MARKUP.sub("", statement)).rstrip()
    first = _LETTER.match(plain)
    rest = plain[first.end() :].lstrip(").:]-, ") if first else plain
    if first and not rest:
        return {first[0].upper()}
    if first and (letter := _by_text(rest, choices)):
        return {first[0].upper(), letter}
    if letter := _by_text(statement, choices):
        return {letter}
    if not first:
        # "Venus, not Mercury" and "Venus (B)" begin with an option's text.
        head, *labels = re.split(r" \(([A-Z])\)\W*\Z", _REASON.split(plain, maxsplit=1)[0].rstrip(", "))
        letter = None if DOUBT.search(plain) else _by_text(head, choices)
        return {letter, *labels[:1]} if letter else set()
    # Letters within a reason are not choices, unless the reason ends by offering them.
    offer = plain if DOUBT.search(rest) else _REASON.split(plain, maxsplit=1)[0]
    letters = {first[0].upper()} | {letter.upper() for letter in _LETTER.findall(offer)}
    spelt = {_by_text(part, choices) for part in re.split(r"\bor\b", rest)[1:]}
    return letters | {letter for letter in spelt if letter}
