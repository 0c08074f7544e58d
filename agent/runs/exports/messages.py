"""The `messages` format: one row a rollout, as a conversation."""

import json
from collections.abc import Iterator
from typing import Any

from workings.runs.exports.base import Context, Format, Row, Selection
from workings.trace import Message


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
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _too_wide(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_too_wide, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and value.bit_length() > 63


def _rows(selection: Selection, context: Context) -> Iterator[Row]:
    for record in selection.kept.records:
        trajectory = record.trajectory
        yield {
            "task_id": record.task.id,
            "sample": record.sample,
            "messages": portable(trajectory.messages if trajectory else list(record.task.messages)),
            "answer": trajectory.answer if trajectory else None,
            "reward": record.reward,
            "stop_reason": record.usage.stop_reason,
        }


MESSAGES = Format(
    {
        "task_id": str,
        "sample": int,
        "messages": list[dict[str, Any]],
        "answer": str,
        "reward": float,
        "stop_reason": str,
    },
    _rows,
)
