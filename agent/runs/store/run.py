"""The run folder: a manifest, the tasks, one line a rollout, and side logs for what is learned later.

Nothing is rewritten but the manifest, and that atomically. Reading streams one task's group at a time, needs no
lock, and works while the run is being written.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, get_args

import msgspec

from workings.errors import UsageError
from workings.rewards.base import Score
from workings.runs.store.frame import frame_of
from workings.runs.store.log import Log
from workings.runs.store.records import FORMAT_VERSION, Group, LazyRecord, Line, Manifest, Record
from workings.runs.store.set_aside import SET_ASIDE
from workings.runs.store.tasks import decode_task
from workings.strategies.base import Outcome
from workings.task import Task

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")

MANIFEST = "run.json"
TASKS = "tasks.jsonl"
ROLLOUTS = "rollouts.jsonl"
_LARGE_GROUP_BYTES = 8 << 20
"""Token ids and logprobs take several times as much room in memory as they do in the file."""
SideLogName = Literal["scores", "labels", "annotations"]
_OWN_FILES = {MANIFEST, TASKS, ROLLOUTS, SET_ASIDE, *(f"{name}.jsonl" for name in get_args(SideLogName))}


class Entry(msgspec.Struct, Generic[T], omit_defaults=True):
    position: int
    task_id: str
    sample: int
    value: T
    stamp: str | None = None
    """Of the rollout that it is about. With none, it is about whichever rollout has that place."""
    grading: int = 0
    """For a score: the manifest's, when it was given."""

    @classmethod
    def of(cls, record: Record, value: T, grading: int = 0) -> "Entry[T]":
        return cls(record.position, record.task.id, record.sample, value, record.stamp, grading)


class SideLog(Generic[T]):
    """Values added to rollouts afterwards, such as scores and labels. Old values are kept, and the newest counts.

    A rollout whose line was lost is generated again, and inherits nothing that was said of the lost one.
    """

    def __init__(self, path: Path, tasks: int, kind: type[T]) -> None:
        self.log = Log(path, tasks, Entry[kind])  # type: ignore[valid-type]
        self._position: int | None = None
        self._by_sample: dict[int, list[Entry[T]]] = {}  # Readers go task by task, so one task's are kept.

    def history(self, record: Record) -> list[T]:
        """A rollout's values, oldest first."""
        return [entry.value for entry in self.entries(record)]

    def entries(self, record: Record) -> list[Entry[T]]:
        if self._position != record.position:
            self._position, self._by_sample = record.position, {}
            for entry in self.log.lines(record.position):
                self._by_sample.setdefault(entry.sample, []).append(entry)
        return [each for each in self._by_sample.get(record.sample, ()) if each.stamp in (None, record.stamp)]

    def latest(self, record: Record) -> T | None:
        values = self.history(record)
        return values[-1] if values else None

    @contextmanager
    def writing(self) -> Iterator[Self]:
        """Take the right to `add`. A second writer of this log is refused."""
        with self.log.writing():
            self._position = None
            yield self

    def add(self, record: Record, value: T, grading: int = 0) -> None:
        self.log.append(record.position, Entry.of(record, value, grading))
        self._position = None


class Run:
    """A run folder, as it was when opened."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = _read_manifest(self.folder)
        tasks = self.folder / TASKS
        if self.manifest.tasks > (tasks.stat().st_size if tasks.exists() else 0):  # An index is sized by that count.
            raise self._tasks_changed(f"it lacks the {self.manifest.tasks:,} tasks that {MANIFEST} counts")

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @cached_property
    def rollouts(self) -> Log[Line]:
        return Log(self.folder / ROLLOUTS, self.manifest.tasks, Line)

    @cached_property
    def scores(self) -> SideLog[Score]:
        """Scores given after a rollout's first, which is `record.line.score`."""
        return self.side_log("scores", Score)

    def side_log(self, name: SideLogName, kind: type[T]) -> SideLog[T]:
        """`NAME.jsonl`, with values of a dataclass or any other type that msgspec reads. Opening it scans it once."""
        return SideLog(self.folder / f"{name}.jsonl", self.manifest.tasks, kind)

    def tasks(self) -> Iterator[Task]:
        if not self.manifest.tasks:
            return
        with (self.folder / TASKS).open("rb") as file:
            for number in range(1, self.manifest.tasks + 1):
                try:
                    yield decode_task(file.readline())
                except (ValueError, RecursionError) as error:
                    raise self._tasks_changed(f"line {number} is missing or damaged ({error})") from error

    def group(self, position: int, task: Task, *, lazy: bool = False) -> Group:
        """With `lazy`, a large group holds the steps of only the two rollouts that were last looked at."""
        numbers = self.rollouts.numbers(position)
        lazy = lazy and sum(map(self.rollouts.size, numbers)) > _LARGE_GROUP_BYTES

        def read(number: int) -> Record | None:
            line = self.rollouts.line(number)
            return Record(task, line.score, line, self.manifest.tools) if line else None

        @lru_cache(2)
        def load(number: int) -> Outcome | None:
            return record.outcome if (record := read(number)) else None

        newest: dict[int, Record] = {}
        for number in numbers:
            if record := read(number):
                newest[record.sample] = LazyRecord.of(record, partial(load, number)) if lazy else record
        for stray in {each.line.task_id for each in newest.values()} - {task.id}:
            raise self._tasks_changed(
                f"line {position + 1} is the task {task.id!r}, and {ROLLOUTS} has {stray!r} in that place"
            )
        return Group(position, task, [self._with_newest_score(newest[sample]) for sample in sorted(newest)])

    def groups(self, *, lazy: bool = False) -> Iterator[Group]:
        """Each task that has a rollout, in the tasks' order."""
        groups = (self.group(position, task, lazy=lazy) for position, task in enumerate(self.tasks()))
        return (group for group in groups if group.records)

    def records(self) -> Iterator[Record]:
        """The newest record of each task and sample, with its newest score."""
        return (record for group in self.groups() for record in group.records)

    def frame(self) -> "pandas.DataFrame":
        """A row for each of `records()`: the task's columns, the verdict, the reward with its parts, and the usage."""
        return frame_of(self.groups(lazy=True))

    def _with_newest_score(self, record: Record) -> Record:
        """A score that was replaced never counts again, even if the line that replaced it is lost."""
        later, scores = self.scores.entries(record)[-1:], self.scores.log
        if self.manifest.grading is None:  # With no count to go by, any damage may have cost this rollout its score.
            lost = not later and bool(scores.damaged or scores.torn)
        else:
            lost = (later[0] if later else record.line).grading < self.manifest.grading
        if lost and record.score and record.line.generated:
            return replace(record, score=Score.unscored("its newest score is lost. `workings grade` gives it again"))
        return replace(record, score=later[0].value) if later else record

    def _tasks_changed(self, how: str) -> UsageError:
        return UsageError(f"{self.folder / TASKS} is not as the run wrote it: {how}. Put the original back.")


def belongs_to_a_run(path: Path) -> bool:
    """Whether writing to a path would destroy part of some run, such as a side log."""
    path = path.resolve()
    return path.name in _OWN_FILES and path.with_name(MANIFEST).exists()


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        problem = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise UsageError(f"{folder} is not a run: {problem}.")
    try:
        fields = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
        version = fields.get("format_version")
        if version == FORMAT_VERSION:
            return msgspec.convert(fields, Manifest)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{folder} is not a run, or its {MANIFEST} is damaged: {error}") from error
    if version is None:
        raise UsageError(f"{folder} is not a run: its {MANIFEST} has no format_version.")
    raise UsageError(
        f"{folder} has format version {version!r}, and this Workings reads version {FORMAT_VERSION}. Open it with the "
        "release that wrote it, or a later one."
    )
