"""A conversation as plain data, with a format version."""

from collections.abc import Mapping
from typing import Any

import msgspec

from workings.common.encoding import encode
from workings.errors import UsageError
from workings.loop.stored import Node, StoredRoot, node_of, roots_of, steps_from
from workings.trace import Trajectory

FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    format_version: int


class _SavedConversation(_Versioned):
    roots: dict[str, StoredRoot]
    steps: list[Node]


def dump(trajectory: Trajectory | None) -> dict[str, Any]:
    steps = trajectory.steps if trajectory else []
    saved = _SavedConversation(FORMAT_VERSION, roots_of(steps), list(map(node_of, steps)))
    return msgspec.json.decode(encode(saved), type=dict[str, Any])


def load(data: Mapping[str, Any] | str | bytes) -> Trajectory | None:
    try:
        text = data if isinstance(data, str | bytes) else encode(dict(data))
        if (version := msgspec.json.decode(text, type=_Versioned).format_version) == FORMAT_VERSION:
            saved = msgspec.json.decode(text, type=_SavedConversation)
            return Trajectory(steps_from(saved.steps, saved.roots)[saved.steps[-1].id]) if saved.steps else None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"This is not what Conversation.dump gave, or it is damaged: {error!r}") from error
    raise UsageError(
        f"The conversation has format version {version}, and this Workings reads {FORMAT_VERSION}. Open it with the "
        "release that saved it, or a later one."
    )
