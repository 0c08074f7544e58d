"""Reshapes conversations for chat templates, which accept far less than chat servers do. Inputs are never changed."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from workings.common.seeds import derive_id
from workings.errors import UsageError
from workings.turn import Message


def tidy(message: Message) -> Message:
    """A copy whose content is a string and whose calls' arguments are objects, so that they are encoded only once."""
    message = {key: value for key, value in message.items() if value is not None}
    message["content"] = _text(message.get("content", ""))
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [_tidy_call(call) for call in calls]
    return message


def text_of(message: Message) -> str:
    """What a message says in words, whatever other parts it has."""
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        return "".join(part["text"] for part in content)
    raise UsageError(f"A message's content must be text or a list of text parts, not {content!r:.80}.")


def _tidy_call(call: Any) -> dict[str, Any]:
    try:
        function = call.get("function", call)
        arguments = function.get("arguments") or {}
        arguments = dict(msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments)
        function = {"name": function["name"], "arguments": arguments}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(
            f"A tool call needs a name, and an object as its arguments. This one is {call!r:.120}."
        ) from None
    return {"id": call.get("id", ""), "type": "function", "function": function}


def _joined(first: str, second: str) -> str:
    return "\n\n".join(filter(None, (first, second)))


def with_system(messages: Sequence[Message], text: str) -> list[Message]:
    """The conversation with this text at the end of its system message."""
    own = messages[0]["content"] if messages and messages[0]["role"] == "system" else None
    return [{"role": "system", "content": _joined(own or "", text)}, *messages[own is not None :]]


def without_system(messages: Iterable[Message]) -> list[Message]:
    """The conversation with what the system says put in the user's mouth."""
    return join_users(each | {"role": "user"} if each["role"] == "system" else each for each in messages)


def join_users(messages: Iterable[Message]) -> list[Message]:
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1]["role"] == message["role"] == "user":
            joined[-1] = joined[-1] | {"content": _joined(joined[-1]["content"], message["content"])}
            if "images" in message:
                joined[-1]["images"] = [*joined[-1].get("images", ()), *message["images"]]
        else:
            joined.append(message)
    return joined


def one_call_each(messages: Iterable[Message]) -> list[Message]:
    """The conversation with parallel calls made one after another."""
    result: list[Message] = []
    waiting: list[Any] = []
    for message in messages:
        if message["role"] != "tool":
            waiting = message.get("tool_calls", [])[1:]
            message = message | {"tool_calls": message["tool_calls"][:1]} if waiting else message
        elif waiting and result[-1]["role"] == "tool":
            result.append({"role": "assistant", "content": "", "tool_calls": [waiting.pop(0)]})
        result.append(message)
    return result


def strictly_alternating(messages: Sequence[Message]) -> list[Message]:
    """The conversation for the strictest templates: an answer before each later user message, and 9-character ids."""
    result: list[Message] = []
    for message in [*messages[:1], *without_system(messages[1:])]:
        if message["role"] == "user" and result and (result[-1]["role"] == "tool" or "tool_calls" in result[-1]):
            result.append({"role": "assistant", "content": ""})
        if calls := message.get("tool_calls"):
            message = message | {"tool_calls": [call | {"id": _short(call["id"])} for call in calls]}
        if message["role"] == "tool":
            message = message | {"tool_call_id": _short(message.get("tool_call_id", ""))}
        result.append(message)
    return join_users(result)


def _short(call_id: str) -> str:
    return call_id if len(call_id) == 9 and call_id.isalnum() else derive_id(call_id)[:9]
