"""Compares the calls that a model made with those expected, in any order. Nothing is run.

An expected call is `{function: {parameter: [allowed values]}}`, as in BFCL. `""` among the allowed values makes the
parameter optional, and an allowed object lists allowed values for each of its own keys in the same way.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from workings.errors import UsageError
from workings.rewards.base import BaseVerifier, Score
from workings.rewards.trials import reply, require_right
from workings.task import Task
from workings.tools.schema import SchemaTool
from workings.trace import FINISHED, Trajectory
from workings.turn import ToolCall

# Spelling that does not change a value. A sign, a decimal point and an operator do, so they stay.
_SPELLING = re.compile(r"[,.](?!\d)|(?<=[^\W\d]{2})-(?=[^\W\d])|[\s_]")


class ToolUseVerifier(BaseVerifier):
    """Right when the calls pair off one to one with those expected. With none expected, the model must just answer."""

    async def check(self, task: Task) -> None:
        if task.key.calls is None:
            raise UsageError("The task lists no expected calls. An empty list means that nothing should be called.")
        declared = _required(task)
        for expected in task.key.calls:
            name, parameters = next(iter(expected.items())) if isinstance(expected, dict) and expected else ("", None)
            if not isinstance(parameters, dict) or len(expected) > 1 or not all(map(_is_list, parameters.values())):
                raise UsageError(
                    f"An expected call must be {{function: {{parameter: [allowed values]}}}}, not {expected!r:.200}."
                )
            if declared and _plain_name(name) not in declared:
                raise UsageError(f"The task expects a call of {name!r}, which is not among its functions.")

    async def prove(self, task: Task) -> None:
        expected = (pair for each in task.key.calls or () for pair in each.items())
        calls = tuple(ToolCall(str(index), name, _example(given)) for index, (name, given) in enumerate(expected))
        await require_right(self, task, "its own list of expected calls", reply("", calls))

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        calls = trajectory.calls
        if task.functions:
            # A search cuts a message into paragraphs, and only the last of them holds its calls.
            calls = next((list(turn.calls) for turn in trajectory.turns if not turn.paused), [])
        answer = "\n".join(map(written, calls))
        if trajectory.stop_reason not in FINISHED:
            return Score.of(False, answer, f"the model did not finish ({trajectory.stop_reason})")
        fault = _fault(calls, task.key.calls or (), _required(task))
        matched = "the calls are those expected" if calls else "nothing was called, as expected"
        return Score.of(fault is None, answer, fault or matched)


def written(call: ToolCall) -> str:
    """A call as Python would spell it."""
    return f"{call.name}({', '.join(f'{name}={value!r}' for name, value in call.arguments.items())})"


def _example(allowed: Any) -> Any:
    """A value that is allowed, with every parameter that has one."""
    if isinstance(allowed, dict):
        given = {name: _values(each) if _is_list(each) else [each] for name, each in allowed.items()}
        return {name: _example(values[0]) for name, values in given.items() if values}
    return list(map(_example, allowed)) if isinstance(allowed, list) else allowed


def _is_list(allowed: object) -> bool:
    return isinstance(allowed, list | tuple) and bool(allowed)


def _plain_name(name: str) -> str:
    """Hosted APIs allow no dot in a function's name, so `math.gcd` may have been offered as `math_gcd`."""
    return name.replace(".", "_")


def _required(task: Task) -> dict[str, Sequence[str]]:
    specs = (SchemaTool.declare(function).spec for function in task.functions)
    return {_plain_name(spec.name): spec.parameters.get("required", ()) for spec in specs}


def _fault(
    calls: Sequence[ToolCall], expected: Sequence[dict[str, Any]], required: Mapping[str, Sequence[str]]
) -> str | None:
    if malformed := next((call.error for call in calls if call.error), None):
        return f"a call was malformed: {malformed}"
    if len(calls) != len(expected):
        return f"calls made: {len(calls)}, expected: {len(expected)}"
    faults = [[_call_fault(call, each, required) for each in expected] for call in calls]
    owners: dict[int, int] = {}

    def place(call: int, tried: set[int]) -> bool:
        # A call that fits two expectations may have to give way to one that fits only the first.
        for slot, fault in enumerate(faults[call]):
            if fault is None and slot not in tried:
                tried.add(slot)
                if slot not in owners or place(owners[slot], tried):
                    owners[slot] = call
                    return True
        return False

    for index, call in enumerate(calls):
        if not place(index, set()):
            free = [fault for slot, fault in enumerate(faults[index]) if slot not in owners and fault]
            return f"{call.name}: {next((fault for fault in free if fault != _OTHER_FUNCTION), _OTHER_FUNCTION)}"
    return None


_OTHER_FUNCTION = "another function was expected"


def _call_fault(call: ToolCall, expected: dict[str, Any], required: Mapping[str, Sequence[str]]) -> str | None:
    ((name, parameters),) = expected.items()
    if _plain_name(call.name) != _plain_name(name):
        return _OTHER_FUNCTION
    return _arguments_fault(call.arguments, parameters, required.get(_plain_name(name), ()))


def _arguments_fault(given: dict[str, Any], expected: dict[str, Any], required: Sequence[str] = ()) -> str | None:
    if extra := [name for name in given if name not in expected]:
        return f"{extra[0]!r} was not expected"
    for name, listed in expected.items():
        allowed = listed if _is_list(listed) else [listed]
        if name not in given:
            if "" not in allowed or name in required:
                return f"{name!r} is missing"
        elif not any(_same(given[name], each) for each in _values(allowed)):
            return f"{name!r} is {given[name]!r:.100}, and not one of {allowed!r:.200}"
    return None


def _values(allowed: Sequence[Any]) -> Sequence[Any]:
    """The mark of an optional parameter is itself a value only where the parameter takes text."""
    takes_text = all(each is None or isinstance(each, str) for each in allowed)
    return allowed if takes_text else [each for each in allowed if each != ""]


def _same(given: Any, allowed: Any) -> bool:
    if isinstance(allowed, dict):
        return isinstance(given, dict) and _arguments_fault(given, allowed) is None
    if isinstance(allowed, list | tuple):
        return isinstance(given, list | tuple) and len(given) == len(allowed) and all(map(_same, given, allowed))
    if isinstance(allowed, str):
        return isinstance(given, str) and _spelled(given) == _spelled(allowed)
    return bool(given == allowed) and isinstance(given, bool) == isinstance(allowed, bool)


def _spelled(text: str) -> str:
    return _SPELLING.sub("", text.casefold()).replace("**", "^").replace('"', "'") or text
