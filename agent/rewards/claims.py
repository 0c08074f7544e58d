"""Finds what a message puts forward as its answer, for the maths, short-answer and multiple-choice verifiers.

Nothing here sees the key, so a message cannot be searched for whatever happens to match. Every claim that still
stands is returned, and a verifier must accept them all: that is what makes a hedge wrong.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise

from workings.rewards.retractions import WITHDRAWAL, disowned, reconsidered, replacement, withdraws
from workings.tools.tables.json_rows import parse_json

MAX_CLAIMS = 200
MAX_LENGTH = 10_000
"""The longest answer that is read. The message around it may be of any length."""
_CLOSING_CHARS = 200

MATHS_SPAN = (
    r"\\\[(?s:.{1,1000}?)\\\]|\\\((?s:.{1,1000}?)\\\)|\$\$(?s:.{1,1000}?)\$\$"
    # A dollar sign before "5 apples", or a closing one before a digit, is money.
    r"|(?<!\\)\$(?![\d.,]+\**[ ]+[A-Za-z]{2,}\b)(?>(?:\\\$|[^$\n]){1,1000})\$(?!\d)"
)
DOUBT = re.compile(
    r"\b(?:maybe|perhaps|possibly|either|might|could be|may be|not sure|unsure|(?:I|my|best|a) guess|guesses"
    r"|possible answers|(?:not|n't|cannot|unable to|impossible to) (?:be )?(?:know|tell|determined?|finish|solve))\b"
    r"|n't know",
    re.I,
)

DENIAL = re.compile(r"\b(?:not|never|neither|nor|wrong|incorrect|false|except|but|ruled? out|eliminate)\b|n't", re.I)
CONCLUSION = re.compile(r"(?:So|Thus|Therefore|Hence),? ")

_THOUGHT = re.compile(r"(?s:.*)(?:</(?:seed:)?think(?:ing)?>|\[/THINK\])")
_THINKING = re.compile(r"<(?:seed:)?think(?:ing)?>|\[THINK\]")
_SPACES = dict.fromkeys([0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ") | {0x200B: "", 0xFEFF: ""}
_FIELD = re.compile(
    r"""["'](?:final[_ ]?)?answer["']\s*:\s*"""
    r"""("(?>(?:\\.|[^"\\]++)*)"|'[^'\n]*+'|\[[^:{}]{0,1000}\]|-?\d[\d.e+-]*+|true|false)(?=\s*+[,}])""",
    re.I,
)
_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*(?:\{|(?P<bare>[^\s${}]+))")
_BLANK = re.compile(
    r"(?>(?:\\phantom\{[^{}]*\}|\\q?quad|\\[,; ]|[\s?_.]++)*)"
    r"|(?i:(?:\\text\{|\W)?(?:(?:your|final)[ _])*answer(?: here)?\W?)"
)
"""An empty box, or one that quotes the instruction."""
_BRACE = re.compile(r"\\.|[{}]", re.S)
_MARKER = re.compile(
    r"answer(?<![a-z]answer)(?<!wrong answer)(?<!incorrect answer)"
    r"(?<!(?:check|erify) (?:our|the) answer)"
    r"(?:(?: to (?:the|this|your) (?:question|problem))?[*_ ]{0,4}"
    r"(?:is\b|(?:would|will|should|must) be\b|[:=：])|(?<=final answer)[* ]{0,4}\n|(?:(?<=<answer)|(?<=<final_answer))>"
    r"|(?= \*\*\w)| [-–—] )|答案[是为：:]"
    r"|(?:antwort|réponse|respuesta|resposta|risposta|ответ|答え|정답)[* ]{0,3}[:：]"
    r"|####(?= *[-$]*[\d.,/]+ *\n)",
    re.I,
)
_LAST_LINE_MARKER = re.compile(r"(?:^[ \t]*A:|####)(?= *[^\s#][^\n]*\Z)", re.M)
_LEAD_IN = re.compile(r"(?:[\s:：]|\*\*|__|— )*")
_HEADING = re.compile(r"[#* ]{0,9}answer[*:\s]{1,9}", re.I)
_PROSE = re.compile(r"[A-Z][a-z']+,?(?: \S+){3}")
_OPENER = (
    r"(?:He|She|Its?|They|We|I|You|His|Her|The|This|That|These|There|In|If|So|Or|But|Thus|Therefore|Hence|However|Wait"
    r"|Let|Note|Maybe|Alternatively|Options?|Because|Since|Final|Answer|Actually|Sorry|Oops|Hmm|No(?=[ ,])"
    r"|[A-Z] [a-z]+)\b(?!\.)"
)
_SENTENCE_END = re.compile(
    # A stop after a name or a short word may be an abbreviation's, unless a sentence plainly follows.
    rf"{MATHS_SPAN}|\b(?:[A-Z][a-z]*+|[a-z]{{1,2}}|approx)\.(?= (?!{_OPENER})\w)"
    r"|(?P<end></(?:final_)?answer>|\.(?=[*\"]*(?:\s|\Z))|[?。]"
    # A list, or a column of bare values, belongs to the sentence that opened it.
    r"|\n(?![ \t]*(?:[-*•][ ]|or\b|[-$(]?(?:[\d.,/]+|[A-Z])[$)]?[ \t]*(?:\n|\Z))))"
)
_FILLER = r"(?:[ ,:]+(?:maybe|perhaps|possibly|even|else|it|it's|is|could|might|may|also|be|the answer))*[ ,:]+"
_OR_AFTER = re.compile(rf"(?:\\[)\]]|[\s$*.,;(]){{0,12}}(?P<unit>(?:[a-z]+,? ){{0,2}}?)\(?or{_FILLER}", re.I)
_SECOND_THOUGHT = re.compile(
    rf"\b(?:alternatively|maybe|perhaps|possibly|otherwise|(?:it|answer) (?:could|might|may)(?: also)? be){_FILLER}",
    re.I,
)
_OR_BEFORE = re.compile(
    r"(?<![^\s$(])(-?\d[\d.,/]*|[A-Z][a-z]*)(?:\\\)|[$),*]){0,3}"
    r" or (?:maybe |perhaps |possibly )?(?:\\\(|[$* ]){0,3}\Z"
)


@dataclass(frozen=True, slots=True)
class Claim:
    text: str
    start: int
    end: int
    boxed: bool = False
    """A box holds the answer and nothing else. Any other claim is the rest of a sentence."""

    @property
    def remarks_start(self) -> int:
        """From where the message may comment on the answer, which a sentence can do before it ends."""
        return self.end if self.boxed else self.start + 1


class NoAnswer(Exception):
    """The message gives no answer. The exception's text says why."""


class UnclearAnswer(NoAnswer):
    """The message may hold an answer, but no rule can pick it out."""


def spaced(text: str) -> str:
    """Every kind of space as a plain one."""
    return text if text.isascii() else text.translate(_SPACES)


def after_thinking(message: str) -> str | None:
    """`None` if the thinking never ends. Its opening tag may have been in the prompt."""
    text = message[thought.end() :] if (thought := _THOUGHT.match(message)) else message
    return None if _THINKING.search(text) else text


def visible(message: str | None) -> str:
    if message is None:
        raise NoAnswer("the episode ended without an answer")
    if (text := after_thinking(message)) is None:
        raise NoAnswer("the thinking never ends")
    if not (text := spaced(text).strip()):
        raise NoAnswer("the message is empty")
    return text


def claims(text: str) -> list[Claim]:
    """The boxes, JSON fields and "the answer is" statements that were not withdrawn, in order."""
    found = boxes(text)
    start = found[-1].end if found else 0
    found += _fields(text, start) or _statements(text, start)
    if len(found) > MAX_CLAIMS:
        raise NoAnswer(f"more than {MAX_CLAIMS} answers are given")
    standing = found[:1]
    for before, claim in pairwise(found):
        if withdraws(text[before.remarks_start : claim.start]):
            standing.clear()
        standing.append(claim)
    return _after_retractions(text, standing)


def alternatives(text: str, standing: list[Claim]) -> list[str]:
    """What is offered beside the claims without being marked as an answer: the 13 of "12, or maybe 13"."""
    first, last = standing[0], standing[-1]
    offers = list(islice(_SECOND_THOUGHT.finditer(text, last.end), MAX_CLAIMS))
    found = [sentence_at(text, offer.end()) for offer in offers]
    if offer := _OR_AFTER.match(text, last.end):
        other, unit = sentence_at(text, offer.end()), offer["unit"].strip(" ,")
        # "90 minutes, or 1.5 hours" restates the answer.
        if not unit or unit in other or " " not in other:
            found.append(other)
    if offer := _OR_BEFORE.search(text, max(0, first.start - 80), first.start):
        found.append(offer[1])
    if rival := reconsidered(text, last.remarks_start, last.text):
        found.append(rival)
    return found


def boxes(text: str) -> list[Claim]:
    """The outermost boxes that hold something."""
    found: list[Claim] = []
    position, seen = 0, False
    while len(found) <= MAX_CLAIMS and (box := _BOX.search(text, position)):
        seen = True
        position = box.end() if box["bare"] else closing_brace(text, box.end()) + 1
        if position == 0:
            raise NoAnswer("a box is never closed")
        content = (box["bare"] or text[box.end() : position - 1]).strip()
        if not _BLANK.fullmatch(content):
            found.append(Claim(bounded(content), box.start(), position, boxed=True))
    if seen and not found and not _MARKER.search(text, position):
        raise NoAnswer("the box is empty")
    return found


def closing_brace(text: str, start: int) -> int:
    """Where the group that is open at `start` closes, or -1."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return -1


def sentence_at(text: str, start: int) -> str:
    ends = (stop.start() for stop in _SENTENCE_END.finditer(text, start, start + MAX_LENGTH + 1) if stop["end"])
    return bounded(text[start : next(ends, len(text))])


def closing_sentences(text: str) -> list[str]:
    """The sentences of the message's last stretch, in order."""
    text = text[-MAX_LENGTH:]
    stops = [stop for stop in _SENTENCE_END.finditer(text) if stop["end"]]
    spans = zip([0, *(stop.end() for stop in stops)], [*(stop.start() for stop in stops), len(text)], strict=True)
    return [sentence for start, end in spans if (sentence := text[start:end].strip()).strip('*"')]


def bounded(answer: str) -> str:
    if len(answer) > MAX_LENGTH:
        raise NoAnswer(f"the answer is longer than {MAX_LENGTH:,} characters")
    return answer


def _after_retractions(text: str, standing: list[Claim]) -> list[Claim]:
    """The claims, or what replaces them. An answer that is not marked can be taken back only as the message ends."""
    closing = max(0, len(text) - _CLOSING_CHARS)
    last = standing[-1] if standing else Claim(text[closing:], closing, len(text))
    if (span := replacement(text, last.remarks_start, last.text)) and (standing or _ends(text, span[1])):
        standing = [last := Claim(text[slice(*span)], *span)]
    if end := disowned(text, last.remarks_start, last.end):
        # What it is worked out to afterwards is among the `alternatives`, so it stands if that is the same.
        goes_on = reconsidered(text, last.remarks_start, last.text) if standing else not _ends(text, end)
        if not goes_on:
            raise NoAnswer("the answer is withdrawn")
    return standing


def _ends(text: str, start: int) -> bool:
    """Whether nothing from here on could be another answer."""
    return not re.search(r"[\d=]|[.!?\n]\s*[^\s.!?*]", re.sub(r"\A,? not \S+", "", text[start:]))


def _fields(text: str, start: int) -> list[Claim]:
    """The "answer" of an object that ends the message. Its other fields may say anything."""
    if not text.rstrip("`\r\n ").endswith("}"):
        return []
    found = []
    for field in islice(_FIELD.finditer(text, start), MAX_CLAIMS + 1):
        value = field[1].strip("\"'")
        if field[1].startswith('"'):
            with suppress(ValueError):  # LaTeX is often left unescaped.
                value = parse_json(field[1])
        found.append(Claim(bounded(value.strip()), *field.span()))
    return found


def _statements(text: str, start: int) -> list[Claim]:
    markers = list(islice(_MARKER.finditer(text, start), MAX_CLAIMS + 1))
    if last_line := _LAST_LINE_MARKER.search(text, max(start, text.rfind("\n") + 1, len(text) - MAX_LENGTH)):
        markers = [*(marker for marker in markers if marker.start() < last_line.start()), last_line]
    found: list[Claim] = []
    for marker in markers:
        begin = (_LEAD_IN.match(text, marker.end()) or marker).end()
        closing = text.find("</", begin, begin + MAX_LENGTH) if marker[0].endswith(">") else -1
        statement = sentence_at(text, begin) if closing < 0 else text[begin:closing]
        supposed = start and "would" in marker[0] and text[max(start, marker.start() - 200) : marker.start()]
        if supposed and re.search(r"\b(?:[Ii]f|[Hh]ad)\b", supposed) and not WITHDRAWAL.search(supposed):
            continue  # After a box, "if ..., the answer would be" is about another case.
        if found and begin <= found[-1].end and not re.search(r"\d", text[found[-1].start : marker.start()]):
            found.pop()  # "Final answer: the answer is 5" is one statement.
        if statement.strip():
            found.append(Claim(statement.strip(), begin, begin + len(statement)))
    # In "Answer: Janet has 16 eggs. ... So she makes $18", the opening word is a heading over the working.
    headed = found and _HEADING.fullmatch(text, 0, found[0].start) and _PROSE.match(found[0].text)
    if headed and (len(found) > 1 or any(map(CONCLUSION.match, closing_sentences(text)[1:][-1:]))):
        del found[0]
    return found
