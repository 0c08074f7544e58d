"""How models set their thinking apart: between two marks, or in a channel of its own.

The marks are control tokens that no two families share, so all of them are recognised in any model's text.
"""

import re
from typing import NamedTuple


class ThinkingMarks(NamedTuple):
    start: str
    end: str


THINK_TAGS = ThinkingMarks("<think>", "</think>")
CHANNEL_MARKS = (
    ThinkingMarks("<|channel|>analysis<|message|>", "<|end|>"),  # gpt-oss
    ThinkingMarks("to=self<|message|>", "<|eom|>"),  # Muse
    ThinkingMarks("<|content_thinking|>", "<|end_message|>"),  # Inkling
)
MARKS = (
    THINK_TAGS,
    ThinkingMarks("[THINK]", "[/THINK]"),  # Mistral
    ThinkingMarks("<|channel>thought", "<channel|>"),  # Gemma 4
    ThinkingMarks("<seed:think>", "</seed:think>"),
    ThinkingMarks("<mm:think>", "</mm:think>"),  # MiniMax M3
    *CHANNEL_MARKS,
)

# A model that writes in channels gives each part of its turn a header, of which the prompt holds the first words.
CHANNEL_ENDS = tuple(marks.end for marks in CHANNEL_MARKS)
NEXT_MESSAGE = ("<|start|>", "<|message_model|>")
HEADER_STARTS = (*NEXT_MESSAGE, "<|channel|>", "<|message|>", "<|content_", "to=")
ANSWER_HEADERS = (
    *("<|channel|>final<|message|>", "<|start|>assistant<|channel|>final<|message|>"),
    *("to=user<|message|>", "<|start|>assistant to=user<|message|>"),
    *("<|content_text|>", "<|message_model|><|content_text|>"),
)
_HEADER = re.compile(
    r"(?:<\|start\|>assistant ?|<\|message_model\|>|\A)"
    r"((?:to=[^\s<]++)?(?:<\|channel\|>[^\n]{0,200}?)?<\|message\|>|<\|content_(?:text|thinking)\|>)"
)
_CHANNEL_END = re.compile("|".join(map(re.escape, CHANNEL_ENDS)))

ANY_START = "|".join(re.escape(marks.start) for marks in MARKS)
ANY_END = "|".join(re.escape(marks.end) for marks in MARKS)
_LAST_MARKS = re.compile(rf"(?:(?:{ANY_START})\s*+(?:{ANY_END})?|{ANY_END})\Z")


def starting(text: str) -> ThinkingMarks | None:
    """The marks of the thinking that a message starts with."""
    text = text.lstrip()
    return next((marks for marks in MARKS if text.startswith(marks.start)), None)


def left_open(prompt: str) -> ThinkingMarks | None:
    """The marks of the thinking that a prompt ends by opening."""
    prompt = prompt.rstrip()
    return next((marks for marks in MARKS if prompt.endswith(marks.start)), None)


def before_thinking(prompt: str) -> str:
    """A prompt without the open or empty thinking that it ends with."""
    return _LAST_MARKS.sub("", prompt.rstrip()).rstrip()


def read_channels(speech: str) -> tuple[str, str]:
    """The further thinking in a text, and what it says. Text that starts with no header is all said."""
    if not _HEADER.match(speech):
        return "", speech
    parts = _HEADER.split(speech)[1:]
    bodies: dict[bool, list[str]] = {True: [], False: []}
    for header, body in zip(parts[::2], parts[1::2], strict=True):
        bodies[starting(header) is not None].append(_CHANNEL_END.sub("", body).strip())
    return "\n\n".join(filter(None, bodies[True])), "\n\n".join(filter(None, bodies[False]))
