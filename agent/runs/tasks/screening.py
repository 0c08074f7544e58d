"""Proves each task before any rollout is paid for, and sets aside those that would give false rewards.

A run, a trainer and `workings check` all go through this. What makes a task sound is `Runner.prove`.
"""

import os
import warnings
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from workings.environments.workspace.columns import is_workspace
from workings.errors import UsageError
from workings.rewards.registry import verifier_for
from workings.runs.store.set_aside import SetAside
from workings.runs.tasks.layout import Layout, Source
from workings.runs.tasks.reader import ReadRow, read_source
from workings.task import Task

FindFlaws = Callable[[Sequence[Task]], Awaitable[list[str | None]]]
"""Says why each task cannot be used, as `Runner.flaws` does."""

_AT_ONCE = 256
_HOPELESS = 1000
"""When this many rows have failed and none has passed, the rest are not read."""
_NAMED = 5


@dataclass
class Screening:
    """One reading of a source, and what was found in it."""

    source: Source
    layout: Layout
    limit: int | None = None
    kept: int = 0
    workspaces: bool = False
    """Whether any task has files or an image of its own."""
    set_aside: list[SetAside] = field(default_factory=list)
    verifiers: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """How many tasks of each `data_source` have each verifier."""
    left_out: dict[str, None] = field(default_factory=dict)
    """The columns of text that the model is not shown, in order."""

    async def tasks(
        self, find_flaws: FindFlaws, stored: Iterable[Task] = (), remembered: Iterable[SetAside] = ()
    ) -> AsyncIterator[tuple[str, Task]]:
        """The usable tasks with their places. What a run has `stored`, or `remembered` to set aside, stays so."""
        rows = _as_before(read_source(self.source, self.layout), stored, {each.row: each for each in remembered})
        while chunk := list(islice(rows, min(_AT_ONCE, (self.limit or self.kept + _AT_ONCE) - self.kept))):
            new = [row.task for row, proven in chunk if row.task and not row.flaw and not proven]
            flaws = iter(await find_flaws(new) if new else ())
            for row, proven in chunk:
                if flaw := row.flaw or (None if proven else next(flaws)):
                    self.set_aside.append(SetAside(row.number, row.place, row.task.id if row.task else None, flaw))
                elif row.task:
                    self._count(row.task)
                    yield row.place, row.task
            if not self.kept and len(self.set_aside) >= _HOPELESS and self.layout.max_set_aside < 1:
                return

    def require_enough(self) -> None:
        """Raise unless there are tasks, and no more rows were set aside than the layout allows."""
        rows = self.kept + len(self.set_aside)
        if not rows:
            place = f" in {self.source}" if isinstance(self.source, str | os.PathLike) else ""
            raise UsageError(f"There are no tasks{place}.")
        if not self.kept or len(self.set_aside) > self.layout.max_set_aside * rows + 0.5:
            advice = "To run without them, pass --max-set-aside 1." if self.kept else ""
            lines = [
                *self._named(1 if not self.kept else _NAMED),
                f"{len(self.set_aside):,} of {rows:,} rows cannot be used. {advice}",
            ]
            raise UsageError("\n".join(lines).strip())

    def notes(self, most: int | None = _NAMED) -> list[str]:
        """What a user should know before rollouts are made."""
        notes = []
        if self.left_out:
            notes.append(
                f"Text columns that the model is not shown: {', '.join(self.left_out)}. "
                "To show one, use --question-template."
            )
        ungraded = sum(count for (_, name), count in self.verifiers.items() if not name)
        if 0 < ungraded < self.kept and not self.layout.environment:
            notes.append(f"Tasks with no answer: {ungraded:,}.")
        if self.set_aside:
            notes.append(f"Set aside: {len(self.set_aside):,} of {self.kept + len(self.set_aside):,} rows.")
            notes += [f"  {line}" for line in self._named(most)]
        return notes

    def warn(self) -> None:
        """For a caller in Python, who has no notes printed."""
        if self.set_aside:
            warnings.warn("\n".join(self.notes()), stacklevel=2)

    def _named(self, most: int | None) -> list[str]:
        return [f"{each.place}: {each.reason}" for each in self.set_aside[:most]]

    def _count(self, task: Task) -> None:
        self.kept += 1
        self.workspaces |= self.layout.has_workspaces and is_workspace(task.extra)
        self.verifiers[str(dict.get(task.extra, "data_source") or ""), verifier_for(task)] += 1
        for name, value in () if self.layout.environment else task.extra.items():
            if name not in self.left_out and name != "test_command" and _is_unseen_text(value, task):
                self.left_out[name] = None


def _is_unseen_text(value: object, task: Task) -> bool:
    """Whether a cell holds a few words that the prompt lacks. Objects hold settings and keys."""
    if isinstance(value, list | tuple):
        return any(_is_unseen_text(each, task) for each in value[:3])
    if not isinstance(value, str):
        return False
    known = (*task.key.gold, *(str(each["content"]) for each in task.messages))
    return value.count(" ", 0, 200) > 2 and not any(value.strip() in text for text in known)


def _as_before(
    rows: Iterable[ReadRow], stored: Iterable[Task], remembered: Mapping[int, SetAside]
) -> Iterator[tuple[ReadRow, bool]]:
    """Each row, and whether a run has it already."""
    ids = (task.id for task in stored)
    expected = next(ids, None)
    for row in rows:
        if row.task and row.task.id == expected:
            expected = next(ids, None)
            yield replace(row, flaw=None), True
        else:
            yield replace(row, flaw=remembered[row.number].reason) if row.number in remembered else row, False
