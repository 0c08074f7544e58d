"""Text as the words that two spellings of one answer share, and a task's references as text."""

import re
import unicodedata

from workings.errors import UsageError
from workings.rewards.claims import DOUBT, spaced
from workings.rewards.numerals import COUNTS
from workings.rewards.symbols import units_differ_in_case
from workings.task import Task

_MARKUP = re.compile(r"\\(?:text|textbf|textit|mathrm|mathbf|mbox)\b|['’]|(?<=\d),(?=\d{3}\b)")
_INITIAL = re.compile(r"(?<=\b[a-z])\. ?(?=[a-z]\b)")
# Only Latin, Greek and Cyrillic accents: in other scripts a combining mark makes another word.
_ACCENT = re.compile("[\u0300-\u036f]")
_NUMBER_OR_SIGNED = (
    r"(?<!\w)(?:-?\d++(?:\.\d++)?(?!\w)|\w++[+#]+|-[a-z](?!\w)|(?:[a-z]|ab)-(?!\w)|(?<![-=])[<>≤≥√](?= ?\d))"
)
_MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
_DAY = re.compile(rf"\b(\d\d?)(?:st|nd|rd|th)? (?:of )?({_MONTH})\b|\b({_MONTH}) (\d\d?)(?:st|nd|rd|th)\b")
_ISO_DAY = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-0?(\d\d?)\b")
_ARTICLES = frozenset({"a", "an", "the"})
_OBJECT = re.compile(r"""[\[\s]*\{\s*(["'])[^"'\n]+\1\s*:""")
_VERDICT = re.compile(r"\b(?:yes|no)\b(?! [a-z])", re.I)
_CLOSING_VERDICT = re.compile(r"\b(?:so|therefore|thus),? \**(?:yes|no)\W*\Z", re.I)


def words(text: str) -> list[str]:
    """Without case, accents, punctuation or articles. Signs and decimal points stay, as do those of C++ and A-."""
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold().replace("−", "-").replace("&", " and ")
    text = _DAY.sub(lambda day: f"{day[2] or day[3]} {day[1] or day[4]}", text)
    text = _ISO_DAY.sub(lambda day: f"{_MONTH.split('|')[int(day[2]) - 1]} {day[3]} {day[1]}", text)
    found: list[str] = []
    for index, piece in enumerate(re.split(f"({_NUMBER_OR_SIGNED})", _INITIAL.sub("", _MARKUP.sub("", text)))):
        found += (
            [piece] if index % 2 else "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in piece).split()
        )
    # A final "a" is a name, as in "vitamin A".
    kept = [word for word in found[:-1] if word not in _ARTICLES] + found[-1:]
    return {"true": ["yes"], "false": ["no"]}.get("".join(kept)) or [str(COUNTS.get(word, word)) for word in kept]


def same_words(answer: str, reference: str) -> bool:
    return words(answer) == words(reference) and not units_differ_in_case(answer, reference)


def golds(task: Task) -> tuple[str, ...]:
    if not task.key.gold or not all(gold.strip() for gold in task.key.gold):
        raise UsageError(f"Task {task.id} has no reference answer, or an empty one.")
    if structured := next(filter(_OBJECT.match, task.key.gold), None):
        raise UsageError(
            f"The reference answer is a structure that no verifier understands: {structured[:80]}. "
            "Name the answer in it with --answer-column NAME.KEY, or score it with --reward file.py:name."
        )
    return tuple(map(spaced, task.key.gold))


def verdict(text: str, references: tuple[str, ...]) -> str | None:
    """The verdict in "Yes, both are directors" or "Both are, so yes", where the question asks for yes or no."""
    said = {word.lower() for word in _VERDICT.findall(text)}
    closed = all(words(gold) in (["yes"], ["no"]) for gold in references)
    placed = _VERDICT.match(text.lstrip("*")) or _CLOSING_VERDICT.search(text[-40:])
    return said.pop() if closed and len(said) == 1 and placed and not DOUBT.search(text) else None
