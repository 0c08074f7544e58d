"""Tries a task's key on replies whose verdict is known, before any model is asked."""

import re
from collections.abc import Iterable

from workings.errors import UsageError
from workings.rewards.base import Score, Verifier
from workings.task import Task
from workings.trace import Step, StopReason, Trajectory
from workings.turn import ToolCall, Turn

_ROOT = Step.root([])
_TARGET = re.compile(
    r"(?is)\b(?:create|write|make|form|find|combine|use|using)\b(?=.{0,300}(?:\+\W{1,3}[-*]|arithmetic operations))"
    r".{0,300}?\b(?:that equals?|equal to|evaluates to|to (?:make|reach|get|obtain)|target(?: number)?(?: is|:)?)"
    r" (\d+)\b"
)
"""The number that an expression is to be built for."""


def reply(text: str, calls: tuple[ToolCall, ...] = ()) -> Trajectory:
    """An episode of one turn."""
    ending = StopReason.TOOL_CALLS if calls else StopReason.ANSWER
    return Trajectory(_ROOT.child(0, turn=Turn(text, text, calls=calls), stop_reason=ending))


_EMPTY = reply("")


async def require_right(verifier: Verifier, task: Task, what: str, *replies: Trajectory) -> None:
    """Raise unless one of the replies is right. A failure of ours says nothing of the task."""
    score = Score.unscored("")
    for each in replies:
        if (score := await verifier.score(task, each)).verdict != "wrong":
            return
    if replies:
        raise UsageError(f"{what} is scored wrong: {score.reason}.")


async def require_wrong(verifier: Verifier, task: Task, what: str, trajectory: Trajectory) -> None:
    if (await verifier.score(task, trajectory)).verdict == "right":
        raise UsageError(f"{what} is scored right, so the model could get the reward without solving the task.")


async def try_answers(
    verifier: Verifier, task: Task, references: list[str], form: str, goals: Iterable[str] = ()
) -> None:
    """A reference must be right in the form that the prompt asks for. No reply, or a copied goal, must be wrong."""
    form = task.answer_form or form
    marked = (reply(form % reference) for reference in references[:3])
    await require_right(verifier, task, f"its own answer, given as {form % references[0][:80]!r},", *marked)
    await require_wrong(verifier, task, "an empty reply", _EMPTY)
    for goal in (*goals, *(_TARGET.findall(task.question) if "+" in task.question else ())):
        await require_wrong(verifier, task, f"{goal[:80]!r}, copied from the question,", reply(form % goal))
