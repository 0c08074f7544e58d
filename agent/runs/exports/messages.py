"""The `messages` format: one row a rollout, as a conversation."""

from collections.abc import Iterator
from typing import Any

from workings.runs.exports.base import Context, Format, Row, Selection
from workings.runs.exports.conversation import portable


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
