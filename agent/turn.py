"""What is said in an episode: chat messages, and a turn of the model with its calls and its exact tokens."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from workings.tools.base import Arguments

Message = dict[str, Any]
"""A chat message in the OpenAI layout, but with a call's `arguments` as an object, as chat templates take them."""

Finish = Literal["stop", "length", "context", "pause"]
"""How sampling ended: by the model's choice, at the token limit, at the end of the context, or after a paragraph."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: Arguments
    error: str | None = None
    """Why the model's text was not a valid call. Such a call is never run: the model reads this instead."""


@dataclass(frozen=True, slots=True)
class Tokens:
    """The ids that one turn added to the sequence."""

    prompt: tuple[int, ...]
    """Template, user and tool tokens since the last sampled id, or the whole prompt if this starts a segment."""
    sampled: tuple[int, ...]
    logprobs: tuple[float, ...] | None
    """One for each sampled id, or `None` if the server did not give them all."""
    starts_segment: bool
    """True for a first turn, and where the template rewrote history so that earlier ids are no longer a prefix."""


@dataclass(frozen=True, slots=True)
class Turn:
    """What the model wrote in one go.

    A paused turn is a paragraph that the next step continues. `text` and `tokens` are always this piece's own, while
    `thought`, `content` and `calls` describe the whole message so far.
    """

    text: str
    """The raw output, with any thinking and call syntax, without the end-of-turn token."""
    content: str
    """What was said outside thinking and calls."""
    thought: str = ""
    calls: tuple[ToolCall, ...] = ()
    finish: Finish = "stop"
    tokens: Tokens | None = None
    """`None` for a policy that is not token-exact."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """How many of the input tokens the server says that it read from its cache."""
    reasoning_tokens: int = 0
    """How many of the output tokens were thinking."""
    cost: float | None = None
    """In dollars, if the price is known."""
    provider_state: dict[str, Any] | None = None
    """What a hosted API wants back with this turn, such as its signed or encrypted reasoning."""

    @property
    def paused(self) -> bool:
        return self.finish == "pause"

    def as_message(self) -> Message:
        message: Message = {"role": "assistant", "content": self.content}
        if self.thought:
            message["reasoning_content"] = self.thought
        if self.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.calls
            ]
        return message


def with_text(messages: Iterable[Message], text: str) -> tuple[Message, ...]:
    """The messages with more text at the end of the user's last one, or in a new one if there is none."""
    listed = list(messages)
    last = next((i for i in reversed(range(len(listed))) if listed[i]["role"] == "user"), None)
    if text and last is not None and isinstance(said := listed[last].get("content"), str):
        gap = "\n\n" if said and not text[0].isspace() else ""
        listed[last] = listed[last] | {"content": said + gap + text}
    elif text:
        listed.append({"role": "user", "content": text})
    return tuple(listed)
