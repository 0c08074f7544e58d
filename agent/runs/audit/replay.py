"""Makes a rollout's calls again, in fresh state, and compares what they give. No side effect is ever repeated."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from workings.runs.audit.findings import Audit, Flag, excerpt
from workings.strategies.base import Outcome
from workings.tools.base import Observation, StatefulTool, Tool
from workings.tools.workspace import Workspace
from workings.trace import Step, ToolCall

_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]+")


class _Made(NamedTuple):
    step: str
    place: int
    call: ToolCall
    observation: Observation
    obstacle: str | None
    """Why it is not made again."""


async def replay(outcome: Outcome, tools: Mapping[str, Tool], audit: Audit) -> Flag | None:
    """The first call, on any branch, that steadily gives something other than what was recorded."""
    seen: set[tuple[str, int]] = set()
    for leaf in (outcome.trajectory.leaf, *outcome.others):
        made = list(_calls(leaf, tools))
        fresh = {(each.step, each.place) for each in made} - seen
        if not fresh:
            continue
        seen |= fresh
        safe = [each for each in made if not each.obstacle]
        audit.unchecked.update(each.obstacle for each in made if each.obstacle and (each.step, each.place) in fresh)
        first, second = await _observe(safe, tools, leaf.origin.seed), None
        for position, each in enumerate(safe):
            if (each.step, each.place) not in fresh:
                continue
            recorded, now = _comparable(each.observation), first[position]
            if now != recorded:
                # A clock, a live service or a busy machine gives a third result, or the recorded one after all.
                second = second or await _observe(safe, tools, leaf.origin.seed)
                if second[position] not in (now, recorded):
                    audit.unchecked[f"calls of {each.call.name} that give another result each time"] += 1
                    continue
                now = second[position]
            audit.calls_replayed += 1
            if now != recorded:
                return Flag(
                    "replay", each.step, f"{each.call.name} gives {_shown(now)}, not the recorded {_shown(recorded)}"
                )
    return None


def _calls(leaf: Step, tools: Mapping[str, Tool]) -> Iterator[_Made]:
    """The calls that ran on the way to a leaf."""
    offered = {spec.name for spec in leaf.origin.tools}
    stale: set[str] = set()
    continued = any(message["role"] == "tool" for message in leaf.path()[0].inputs)
    for step in leaf.path():
        for index, (call, observation) in enumerate(step.results()):
            if not observation.ran or call.name not in offered:
                continue
            tool, obstacle = tools.get(call.name), None
            if tool is None:
                obstacle = f"calls of {call.name}, which was not started: give --all-tools, or pass it to audit_run"
            elif continued:
                obstacle = f"calls of {call.name} that may rest on earlier turns of a conversation"
            elif tool.needs_approval(call.arguments):
                obstacle = f"calls of {call.name} that have side effects"
                # What it changed in the world may be read by any tool that keeps no state of its own.
                stale |= {call.name, *(name for name, each in tools.items() if not isinstance(each, StatefulTool))}
            elif not tool.repeatable:
                obstacle = f"calls of {call.name}, which is not marked repeatable"
            elif call.name in stale:
                obstacle = f"calls of {call.name} that follow a side effect"
            yield _Made(step.id, index, call, observation, obstacle)


async def _observe(calls: list[_Made], tools: Mapping[str, Tool], seed: int) -> list[Observation]:
    workspace = Workspace(tools, seed)
    try:
        return [_comparable(await workspace.call(each.call.name, each.call.arguments)) for each in calls]
    finally:
        await workspace.close()


def _comparable(observation: Observation) -> Observation:
    return Observation(_ADDRESS.sub("…", observation.content), observation.error)


def _shown(observation: Observation) -> str:
    return ("error " if observation.error else "") + excerpt(observation.content)
