"""Steps as plain data, linked by id. Runs, graph checkpoints and saved conversations all hold them in this form."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec

from workings.tools.base import Observation, ToolSpec
from workings.trace import Origin, Recap, Step, StopReason
from workings.turn import Message, Turn


class Node(msgspec.Struct, omit_defaults=True):
    """The fields of `Step` under the same names, less its origin, and with the parent as an id."""

    id: str
    parent: str | None = None
    inputs: tuple[Message, ...] = ()
    turn: Turn | None = None
    observations: tuple[Observation, ...] = ()
    stop_reason: StopReason | None = None
    model_seconds: float = 0.0
    tool_seconds: float = 0.0
    user_reply: Observation | None = None
    new_context: bool = False
    answer: str | None = None
    recap: Recap | None = None


class StoredRoot(msgspec.Struct, omit_defaults=True):
    seed: int
    group: str
    tools: tuple[ToolSpec, ...] | None = None
    """`None` stands for the run's own tools, which its manifest holds once."""
    world_seed: int | None = None
    harness: bool = False


def roots_of(steps: Iterable[Step], tools: tuple[ToolSpec, ...] | None = None) -> dict[str, StoredRoot]:
    """The origin of each step that starts a context. `tools` are those that the reader will know already."""
    return {step.id: _root(step.origin, tools) for step in steps if step.parent is None or step.new_context}


def steps_from(
    nodes: Iterable[Node], roots: Mapping[str, StoredRoot], tools: tuple[ToolSpec, ...] = ()
) -> dict[str, Step]:
    """The steps by id. Parents come first. Damage raises `ValueError` or `KeyError`."""
    steps: dict[str, Step] = {}
    for node in nodes:
        if not (node.inputs or node.parent) or not all("role" in message for message in node.inputs):
            raise ValueError(f"the step {node.id} lacks its messages")
        parent = None if node.parent is None else steps[node.parent]
        if parent is None or node.new_context:
            root = roots[node.id]
            offered = tools if root.tools is None else root.tools
            origin = Origin(offered, root.seed, root.group, root.world_seed, root.harness)
        else:
            origin = parent.origin
        fields = msgspec.structs.asdict(node)
        fields.update(parent=parent, origin=origin)
        steps[node.id] = Step(**fields)
    return steps


def _root(origin: Origin, known: tuple[ToolSpec, ...] | None) -> StoredRoot:
    same = known is not None and [s.as_openai() for s in origin.tools] == [s.as_openai() for s in known]
    return StoredRoot(origin.seed, origin.group, None if same else origin.tools, origin.world_seed, origin.harness)


def node_of(step: Step) -> Node:
    node = Node(**{name: getattr(step, name) for name in Node.__struct_fields__})
    node.parent = step.parent.id if step.parent else None
    node.model_seconds, node.tool_seconds = round(step.model_seconds, 4), round(step.tool_seconds, 4)
    # JSON has no NaN or infinity, and such logprobs are as useless as none.
    if (turn := step.turn) and turn.tokens and not math.isfinite(sum(turn.tokens.logprobs or ())):
        node.turn = replace(turn, tokens=replace(turn.tokens, logprobs=None))
    return node
