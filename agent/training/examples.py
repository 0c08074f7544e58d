"""Exported rows as the token ids that a model is trained on.

They are built by the code that builds its prompts when it runs, so that it learns on what it will read. Only its own
messages carry loss, and an example is never cut short.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from workings.errors import UsageError
from workings.policies.template import ChatTemplate
from workings.runs.exports.base import Row
from workings.runs.exports.samples import IGNORED
from workings.strategies.transcript import encode_steps
from workings.tools.base import ToolSpec
from workings.turn import Message

Example = dict[str, list[Any]]
Tools = tuple[ToolSpec, ...]

_ROLES = ("system", "user", "assistant", "tool")


class Chats:
    """Examples for a policy, in its own template and format, whichever model wrote the rows."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template

    def imitation(self, row: Row) -> Iterator[Example]:
        """A row of `sft` or `sft-turns`. Its sampled ids are used if this model would have read the same prompt."""
        if row.get("label") is False:
            raise UsageError("it is labelled bad, so it is nothing to imitate")
        if "completion" in row:
            given = len(prompt := _messages(row, "prompt"))
            messages = prompt + _messages(row, "completion")
        else:
            messages, given = _messages(row, "messages"), row.get("given") or 1
        tools, ids = _tools(row), row.get("input_ids")
        if ids and row.get("labels"):
            opening = list(self._template.render(messages[:given], tools))
            if ids[: len(opening)] == opening:
                yield {"input_ids": ids, "labels": row["labels"]}
                return
        yield from self._sequences(messages, given, tools)

    def preference(self, row: Row) -> Iterator[Example]:
        tools = _tools(row)
        example = {"prompt_ids": list(self._template.render(_messages(row, "prompt"), tools))}
        for side in ("chosen", "rejected"):
            first, *more = _messages(row, side)
            if more or first["role"] != "assistant":
                raise UsageError(f"{side} must be one message of the assistant, or tool output would carry loss")
            example[f"{side}_ids"] = self._template.reply_ids(first, tools)
        yield example

    def _sequences(self, messages: list[Message], given: int, tools: Tools) -> Iterator[Example]:
        """Turns share a sequence for as long as each prompt continues the one before."""
        ids: list[int] = []
        labels: list[int] = []
        for at in (at for at in range(given, len(messages)) if messages[at]["role"] == "assistant"):
            prompt = list(self._template.render(messages[:at], tools))
            reply = self._template.reply_ids(messages[at], tools)
            if prompt[: len(ids)] != ids:
                yield {"input_ids": ids, "labels": labels}
                labels = []
            ids, labels = prompt + reply, labels + [IGNORED] * (len(prompt) - len(labels)) + reply
        if not ids:
            raise UsageError("it has no message of the assistant")
        yield {"input_ids": ids, "labels": labels}


def judged_answers(tokenizer: Any, row: Row) -> Iterator[Example]:
    """A row of `reward`, as `CheckpointScorer` gives it to an ORM."""
    prompt = _messages(row, "prompt") if row.get("prompt") else []
    yield {
        f"{side}_ids": tokenizer.apply_chat_template(prompt + _messages(row, side), return_dict=False)
        for side in ("chosen", "rejected")
    }


def judged_steps(tokenizer: Any, row: Row) -> Iterator[Example]:
    """A row of `prm`, as `CheckpointScorer` gives it to a PRM, with each label where the verdict is read."""
    question, steps, verdicts = row.get("prompt"), row.get("completions"), row.get("labels")
    if not (isinstance(steps, list) and steps and all(isinstance(text, str) for text in (question, *steps))):
        raise UsageError("it needs a prompt and completions, as text")
    if not isinstance(verdicts, list) or len(verdicts) != len(steps) or any(v not in (0, 1, None) for v in verdicts):
        raise UsageError("it needs labels: true, false or null for each completion")
    ids, positions = encode_steps(tokenizer, str(question), steps)
    by_position = {at: int(verdict) for at, verdict in zip(positions, verdicts, strict=True) if verdict is not None}
    if not by_position:
        raise UsageError("all of its labels are null")
    yield {"input_ids": ids, "labels": [by_position.get(at, IGNORED) for at in range(len(ids))]}


def _objects(value: Any) -> list[Any]:
    """Parquet holds each object as JSON text, and TRL allows that for a whole list of tools."""
    try:
        return [msgspec.json.decode(each) if isinstance(each, str) else each for each in _parsed(value) or ()]
    except (TypeError, ValueError):
        return [None]


def _parsed(value: Any) -> Any:
    return msgspec.json.decode(value) if isinstance(value, str) else value


def _messages(row: Row, column: str) -> list[Message]:
    messages = _objects(row.get(column))
    if not messages or not all(isinstance(each, dict) and "role" in each for each in messages):
        raise UsageError(f"it needs {column}, a list of chat messages")
    if others := [each["role"] for each in messages if each["role"] not in _ROLES]:  # Templates skip such a message.
        raise UsageError(f"a message's role must be one of {', '.join(_ROLES)}, not {others[0]!r:.40}")
    return messages


def _tools(row: Row) -> Tools:
    try:
        functions = [each.get("function", each) for each in _objects(row.get("tools"))]
        return tuple(ToolSpec(f["name"], f.get("description") or "", f.get("parameters") or {}) for f in functions)
    except (AttributeError, KeyError):
        raise UsageError("its tools must be a list of function schemas") from None
