"""What all formats share: a message is optional thinking, then speech with calls in it.

Nothing in the thinking is ever run, and text that only starts to be a call is never completed by guessing: it becomes
a call that carries an error.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from workings.common.seeds import derive_id
from workings.policies.formats.thinking import THINK_TAGS, ThinkingMarks, read_channels, starting
from workings.policies.messages import join_users, tidy, with_system
from workings.tools.base import Arguments, ToolSpec
from workings.turn import Message, ToolCall

INVALID = "invalid_call"
"""The name of a call that could not be read. Its one argument, `text`, is what the model wrote."""
MAX_CALLS = 256

Tools = Sequence[ToolSpec]
Opened = ThinkingMarks | bool | None
"""Whether the prompt ended inside the thinking, and after which mark if not `<think>`. `None` is unknown."""


class Call(NamedTuple):
    name: str
    arguments: Arguments
    error: str | None = None


class CallSpan(NamedTuple):
    """A stretch of call syntax, and the calls in it."""

    start: int
    end: int
    calls: Sequence[Call]


class Malformed(ValueError):
    """Says, to the model, why its text is not a call."""


@dataclass(frozen=True, slots=True)
class Parsed:
    text: str
    """The raw text, less anything invented after a call that ends the turn."""
    thought: str
    content: str
    calls: tuple[ToolCall, ...]


class ToolFormat(ABC):
    """One syntax for calls. It holds no state. With no tools on offer it adds no text and finds no calls."""

    name: str
    usage: str
    """How to write a call, in words for the model."""
    single_call = False
    """Whether the first call ends the turn."""

    @abstractmethod
    def openers(self, tools: Tools) -> tuple[str, ...]:
        """Text that may start a call. One that begins with a newline also matches at the start of the speech."""

    @abstractmethod
    def spans(self, speech: str, tools: Tools) -> Iterator[CallSpan]:
        """The calls in a text that holds no thinking."""

    @abstractmethod
    def write(self, calls: Sequence[Call], tools: Tools) -> str:
        """The text that reads back as these calls."""

    def stop_strings(self, tools: Tools) -> tuple[str, ...]:
        """Where a model starts to invent a result. They are safe for a server that cannot continue a message."""
        return ()

    def checkpoints(self, tools: Tools) -> tuple[str, ...]:
        """Stop strings for a caller that can continue: the turn is over if `parse` then cuts the text."""
        return self.stop_strings(tools)

    def parse(
        self, text: str, tools: Tools, *, key: str = "", thinking: Opened = None, find_calls: bool = True
    ) -> Parsed:
        """Read a whole message.

        Args:
            key: Makes the calls' ids, so it should differ between the turns of an episode.
            thinking: If this is unknown, a lone `</think>` says that the prompt opened the thinking.
            find_calls: Off for a text that is known to hold none.
        """
        if thinking is None:
            thinking = starting(text) or self._closes_thinking(text, tools)
        thought, speech = "", text
        if marks := (THINK_TAGS if thinking is True else thinking) or starting(text):
            thought, _, speech = text.partition(marks.end)
            thought = thought.lstrip().removeprefix(marks.start).strip()
        spans = self._limited(speech, tools) if find_calls else []
        if spans and self.single_call:
            text, speech = text[: len(text) - len(speech) + spans[0].end], speech[: spans[0].end]
        edges = [0, *(edge for span in spans for edge in span[:2]), len(speech)]
        said = "".join(speech[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)).strip()
        later, said = read_channels(said)
        aside, content = self._read_speech(said, bool(spans)) if tools else ("", said)
        found = (call for span in spans for call in span.calls)
        # Nine letters and digits, as Mistral's templates insist.
        calls = tuple(ToolCall(derive_id(key, index)[:9], *call) for index, call in enumerate(found))
        return Parsed(text, "\n\n".join(filter(None, (thought, later, aside))), content, calls)

    def present(self, messages: Iterable[Message], tools: Tools) -> list[Message]:
        """The conversation in system, user and assistant messages alone, for a template or server without tools."""
        plain = self.flatten(messages, tools)
        return with_system(plain, self._instructions(tools)) if tools else plain

    def flatten(self, messages: Iterable[Message], tools: Tools) -> list[Message]:
        """Some messages of a conversation, with calls and results written out as text."""
        return join_users(self._flat(tidy(message), tools) for message in messages)

    def _flat(self, message: Message, tools: Tools) -> Message:
        if message["role"] == "tool":
            return {"role": "user", "content": self._write_result(message["content"])}
        if message["role"] != "assistant":
            return message
        return self.with_calls_as_text(message, tools)

    def with_calls_as_text(self, message: Message, tools: Tools) -> Message:
        """A message of the assistant, with its calls written at the end of its content."""
        message = dict(message)
        calls = [
            Call(each["function"]["name"], each["function"]["arguments"]) for each in message.pop("tool_calls", ())
        ]
        valid = [call for call in calls if call.name != INVALID]
        written = [self.write(valid, tools)] if valid else []
        written += [call.arguments.get("text", "") for call in calls if call.name == INVALID]
        if tools:
            message = self._write_speech(message, bool(calls))
        return message | {"content": "\n".join(filter(None, (message["content"], *written)))}

    def _closes_thinking(self, text: str, tools: Tools) -> bool:
        at = text.find(THINK_TAGS.end)
        if at < 0:
            return False
        around = [span for span in self._limited(text, tools) if span.start < at < span.end]
        # Inside a call it is data, unless that "call" is a broken draft that runs on past a line with just the tag.
        return not around or (any(call.error for call in around[0].calls) and text[at - 1] == "\n")

    def _limited(self, speech: str, tools: Tools) -> list[CallSpan]:
        spans = list(islice(self.spans(speech, tools), 1 if self.single_call else MAX_CALLS + 1)) if tools else []
        if sum(len(span.calls) for span in spans) > MAX_CALLS:
            return [self._invalid(speech, spans[0].start, len(speech), f"a turn may hold {MAX_CALLS} calls at most")]
        return spans

    def _invalid(self, speech: str, start: int, end: int, why: object) -> CallSpan:
        error = f"The call could not be read: {why}. {self.usage}"
        return CallSpan(start, end, [Call(INVALID, {"text": speech[start:end]}, error)])

    def _instructions(self, tools: Tools) -> str:
        schemas = "\n".join(to_json(tool.as_openai()["function"]) for tool in tools)
        return f"You can call these tools:\n{schemas}\n\n{self.usage}\nOnce you know the answer, reply without a call."

    def _write_result(self, content: str) -> str:
        return f"<tool_response>\n{content}\n</tool_response>"

    def _read_speech(self, said: str, calls: bool) -> tuple[str, str]:
        """The thought and the content, for a format that labels them."""
        return "", said

    def _write_speech(self, message: Message, calls: bool) -> Message:
        return message


class MarkedFormat(ToolFormat):
    """A format in which each call starts at a marker."""

    marker: re.Pattern[str]
    closer: str | None = None

    @abstractmethod
    def _read(self, speech: str, marker: re.Match[str], tools: Tools) -> tuple[list[Call], int] | None:
        """The calls at a marker and where they end, or `None` if it turns out to be speech. Raises `Malformed`."""

    def spans(self, speech: str, tools: Tools) -> Iterator[CallSpan]:
        at = 0
        while marker := self.marker.search(speech, at):
            try:
                found = self._read(speech, marker, tools)
            except Malformed as why:
                # With no closing tag to go by, nothing after a broken call can be trusted to be a call of its own.
                closed = speech.find(self.closer, marker.end()) if self.closer else -1
                at = len(speech) if closed < 0 else closed + len(self.closer or "")
                yield self._invalid(speech, marker.start(), at, why)
            else:
                at = found[1] if found else marker.end()
                if found:
                    yield CallSpan(marker.start(), at, found[0])


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
