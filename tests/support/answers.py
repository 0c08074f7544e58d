"""Scores a final message against a reference."""

from workings.task import Key, Task
from workings.trace import Step, StopReason, Trajectory
from workings.turn import Turn


def task_of(*gold, choices=()):
    return Task("t", ({"role": "user", "content": "?"},), Key(gold), tuple(choices))


def answered(message):
    """With `None`, an episode that ran out of steps."""
    root = Step.root([{"role": "user", "content": "?"}])
    if message is None:
        return Trajectory(root.child(0, stop_reason=StopReason.MAX_STEPS))
    return Trajectory(root.child(0, turn=Turn(message, message), stop_reason=StopReason.ANSWER))


async def scored(verifier, gold, message, choices=()):
    return await verifier.score(task_of(gold, choices=choices), answered(message))


def pairs(table):
    """Each line is a reference and an answer."""
    return [
        tuple(side.strip().replace("<br>", "\n") for side in line.split(" ~ ")) for line in table.strip().split("\n")
    ]
