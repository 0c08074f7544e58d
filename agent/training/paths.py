"""Known good paths through tasks: from a column of reference calls, from a teacher's run, or from earlier updates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from workings.errors import UsageError
from workings.policies.base import Request
from workings.policies.scripted import Reply, ScriptedPolicy
from workings.runs.reporting.matching import fingerprint
from workings.runs.store.records import Record
from workings.runs.tasks.prompts import calls_of
from workings.task import Task
from workings.tools.tables.cells import structure
from workings.trace import Step
from workings.training.data import Source, run_at
from workings.turn import Turn

_CLOSING = "Done."


class KnownPaths:
    """A task's path is the policy's own newest right rollout, or else a teacher's, or else its reference calls.

    Args:
        sources: Runs, and names of columns.
    """

    def __init__(self, sources: Sequence[Source] = ()) -> None:
        self._teachers = [run for run in map(run_at, sources) if run]
        self._columns = [str(source) for source in sources if not run_at(source)]
        self._right: dict[str, Record] = {}

    def check(self, tasks: Sequence[Task]) -> None:
        """Read the teachers' paths through some tasks. A source that has none, or cannot be read, is refused."""
        for column in self._columns:
            if not [task for task in tasks if _replies(task, column)]:
                raise UsageError(f"--paths {column} is not a run's folder, and no task has calls in such a column.")
        wanted = set(map(fingerprint, tasks))
        for run in self._teachers:
            shared = (group for group in run.groups(lazy=True) if fingerprint(group.task) in wanted)
            if not self.remember(record for group in shared for record in group.records):
                raise UsageError(f"{run.folder} has no right rollout of these tasks that could be followed.")

    def remember(self, records: Iterable[Record]) -> int:
        """Keep the last right rollout of each task, and say how many were kept."""
        kept = {fingerprint(each.task): each for each in records if each.status == "right" and _can_follow(each)}
        self._right |= kept
        return len(kept)

    def path(self, task: Task) -> list[Step] | None:
        record = self._right.get(fingerprint(task))
        return record.trajectory.steps if record and record.trajectory else None

    def script(self, task: Task) -> ScriptedPolicy | None:
        """A policy that makes a task's reference calls. They are a known good path only once they have scored right."""
        replies = next(filter(None, (_replies(task, column) for column in self._columns)), None)
        if not replies:
            return None
        cells = [structure(task.extra.get(column)) for column in self._columns]
        answers = [each for each in task.key.gold if structure(each) not in cells]  # `reference` can name either.
        last = (task.answer_form or "%s") % answers[0] if answers else _CLOSING

        def reply(request: Request) -> Reply:
            turn = sum(step.turn is not None for step in request.step.lineage())
            return replies[turn] if turn < len(replies) else last

        return ScriptedPolicy(reply)


def starts(path: Sequence[Step]) -> list[Sequence[Step]]:
    """The beginnings of a path from which a rollout can go on, shortest first. Each ends with a whole turn.

    In a world, the last call is never given. With the work all done, any harmless nonsense would be rewarded.
    """
    if path and path[0].origin.world_seed is not None:
        path = path[: max((at for at, step in enumerate(path) if step.observations), default=len(path))]
    return [path[: at + 1] for at, step in enumerate(path) if step.turn and not step.stop_reason and not step.paused]


def _can_follow(record: Record) -> bool:
    """It had no help itself, and no messages from a harness, a summary or a strategy, which would not come again."""
    steps = record.trajectory.steps if record.trajectory else []
    return bool(starts(steps)) and not any(step.inputs or step.given or step.origin.harness for step in steps[1:])


def _replies(task: Task, column: str) -> list[Reply]:
    cell = structure(task.extra.get(column) or [])
    try:
        if not isinstance(cell, list):
            raise UsageError("it must be a list of calls, of lists of calls, or of chat messages.")
        if all(isinstance(each, list) for each in cell):  # The calls for each message of a user.
            return [reply for calls in cell for reply in (*_turns(calls), _CLOSING)][:-1]
        return list(_turns(cell))
    except UsageError as error:
        raise UsageError(f"The column {column} of the task {task.id} cannot be used with --paths: {error}") from error


def _turns(entries: list[object]) -> Iterator[Reply]:
    for entry in entries:
        message = entry if isinstance(entry, dict) and entry.get("role") else {"tool_calls": [entry]}
        calls = calls_of(message.get("tool_calls") or [])
        if problem := next((call.error for call in calls if call.error), None):
            raise UsageError(f"it has a call, and {problem}.")
        if message.get("role", "assistant") == "assistant":
            said = str(message.get("content") or "")
            yield Turn(said, said, calls=tuple(replace(call, id="") for call in calls))
