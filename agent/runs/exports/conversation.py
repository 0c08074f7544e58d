"""A path as the chat messages that its policy was shown, so that a trainer's template gives the same prompt.

A model whose template knows tools gets calls and schemas as data. Any other was taught a syntax in its prompt, with
worked examples, and read results as a user's words: its rows hold that text, and no tools.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workings.common.encoding import json_text
from workings.policies.formats import ToolFormat, get_format
from workings.runs.store.run import Run
from workings.runs.store.spans import message_steps, whole_turns
from workings.trace import Step
from workings.turn import Message

_NEVER_NATIVE = ("code_fence", "react_text")


@dataclass(frozen=True, slots=True)
class ExportedChat:
    messages: list[Message]
    tools: list[dict[str, Any]]
    replies: list[int]
    """Where the policy's own messages are: one for each of the `whole_turns` in the context."""


class Presenter:
    def __init__(self, run: Run) -> None:
        self._run = run

    def show(self, leaf: Step, format: ToolFormat | None = None) -> ExportedChat:
        """The context up to the policy's last message. `format` makes it text even for a model with tools."""
        turns, tools = whole_turns(leaf, in_context=True), leaf.origin.tools
        messages = leaf.messages()
        format = (self._taught or format) if tools else None
        if format:
            messages = format.present(messages, tools)
        spoken = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        replies = spoken[len(spoken) - len(turns) :]
        for index, step in zip(replies, turns, strict=True):
            if format and step.turn and step.turn.tokens:  # It went on from its own words, not from a tidied call.
                messages[index] = {"role": "assistant", "content": _written(step)}
        schemas = [] if format else [tool.as_openai() for tool in tools]
        return ExportedChat(portable(messages[: replies[-1] + 1] if replies else messages), schemas, replies)

    @cached_property
    def _taught(self) -> ToolFormat | None:
        """The syntax that the prompt taught, or `None` if the model's own template or server wrote the calls."""
        policy = self._run.manifest.policy
        if policy.tool_format == "native":
            return None
        format = get_format(policy.tool_format)
        if not policy.token_exact or format.name in _NEVER_NATIVE:
            return format
        from workings.policies.tokenizer import TokenizerUnavailable
        from workings.runs.store.template import load_template

        try:
            template = load_template(self._run)
        except TokenizerUnavailable:  # Unless it was told otherwise, a policy takes the format of its template.
            return None
        return None if template.native else format


def moves(leaf: Step) -> Iterator[str]:
    """What the policy did in each turn, and then what it read. Ids of calls differ by chance, so they are left out."""
    for step in whole_turns(leaf):
        assert step.turn is not None
        yield repr((_written(step), step.turn.thought, [(call.name, call.arguments) for call in step.turn.calls]))
        yield repr([observation.content for observation in step.feedback])


def _written(step: Step) -> str:
    return "".join(each.turn.text for each in message_steps(step) if each.turn)


def portable(messages: list[Message]) -> list[Message]:
    """`datasets` cannot read an integer beyond 64 bits, so arguments that hold one are written as JSON text."""
    return [
        message | {"tool_calls": [_portable(call) for call in message["tool_calls"]]}
        if _too_wide(message.get("tool_calls"))
        else message
        for message in messages
    ]


def _portable(call: dict[str, Any]) -> dict[str, Any]:
    if not _too_wide(call):
        return call
    arguments = json_text(call["function"]["arguments"])
    return call | {"function": call["function"] | {"arguments": arguments}}


def _too_wide(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_too_wide, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and value.bit_length() > 63
