"""The run folder: a manifest, the tasks, one line a rollout, and side logs for what is learned later.

Nothing is rewritten but the manifest, and that atomically. Reading streams one task's group at a time, needs no
lock, and works while the run is being written.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar, get_args

import msgspec

from workings.errors import UsageError
from workings.rewards.base import Score
from workings.runs.files import encode, replacing
from workings.runs.log import Log
from workings.runs.records import FORMAT_VERSION, Group, Line, Manifest, Record
from workings.task import Task

T = TypeVar("T")

MANIFEST = "run.json"
TASKS = "tasks.jsonl"
ROLLOUTS = "rollouts.jsonl"
SideLogName = Literal["scores", "labels", "annotations"]
_OWN_FILES = {MANIFEST, TASKS, ROLLOUTS, *(f"{name}.jsonl" for name in get_args(SideLogName))}

_line = msgspec.json.Decoder(Line)
_task = msgspec.json.Decoder(Task)


class _Entry(msgspec.Struct, Generic[T]):
    position: int
    task_id: str
    sample: int
    value: T


class SideLog(Generic[T]):
    """Values added to rollouts afterwards, such as scores and labels. Old values are kept, and the newest counts."""

    def __init__(self, log: Log, kind: type[T]) -> None:
        self.log = log
        self._decoder = msgspec.json.Decoder(_Entry[kind])  # type: ignore[valid-type]

    def by_sample(self, position: int) -> dict[int, list[T]]:
        """All the values of one task's rollouts, oldest first."""
        values: dict[int, list[T]] = {}
        for entry in _decode(self._decoder, self.log.lines(position), self.log.path):
            values.setdefault(entry.sample, []).append(entry.value)
        return values

    def history(self, record: Record) -> list[T]:
        return self.by_sample(record.position).get(record.sample, [])

    def latest(self, record: Record) -> T | None:
        values = self.history(record)
        return values[-1] if values else None

    @contextmanager
    def writing(self) -> Iterator[Self]:
        """Take the right to `add`. A second writer of this log is refused."""
        with self.log.writing():
            yield self

    def add(self, record: Record, value: T) -> None:
        self.log.append(record.position, _Entry(record.position, record.task.id, record.sample, value))


class Run:
    """A run folder, as it was when opened."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = _read_manifest(self.folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @classmethod
    def create(cls, folder: Path, manifest: Manifest, task_lines: Iterable[bytes]) -> Self:
        """Write a run's tasks and manifest. The caller has made sure that nothing is lost by it."""
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / TASKS) as draft, draft.open("wb") as file:
            file.writelines(task_lines)
        write_manifest(folder, manifest)
        return cls(folder)

    @cached_property
    def rollouts(self) -> Log:
        return Log(self.folder / ROLLOUTS, self.manifest.tasks)

    @cached_property
    def scores(self) -> SideLog[Score]:
        """Scores given after a rollout's first, which is `record.line.score`."""
        return self.side_log("scores", Score)

    def side_log(self, name: SideLogName, kind: type[T]) -> SideLog[T]:
        """`NAME.jsonl`, with values of a dataclass or any other type that msgspec reads. Opening it scans it once."""
        return SideLog(Log(self.folder / f"{name}.jsonl", self.manifest.tasks), kind)

    def owns(self, path: Path) -> bool:
        """Whether writing to a path would destroy part of the run, such as a side log."""
        path = path.resolve()
        return path.parent == self.folder.resolve() and path.name in _OWN_FILES

    def tasks(self) -> Iterator[Task]:
        if self.manifest.tasks:
            with (self.folder / TASKS).open("rb") as file:
                yield from _decode(_task, islice(file, self.manifest.tasks), self.folder / TASKS)

    def group(self, position: int, task: Task) -> Group:
        lines = {line.sample: line for line in _decode(_line, self.rollouts.lines(position), self.rollouts.path)}
        later = self.scores.by_sample(position)
        records = [
            Record(task, later[sample][-1] if sample in later else line.score, line, self.manifest.tools)
            for sample, line in sorted(lines.items())
        ]
        return Group(position, task, records)

    def groups(self) -> Iterator[Group]:
        """Each task that has a rollout, in the tasks' order."""
        groups = (self.group(position, task) for position, task in enumerate(self.tasks()))
        return (group for group in groups if group.records)

    def records(self) -> Iterator[Record]:
        """The newest record of each task and sample, with its newest score."""
        return (record for group in self.groups() for record in group.records)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with replacing(folder / MANIFEST) as draft:
        draft.write_bytes(msgspec.json.format(encode(manifest)) + b"\n")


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
    except ValueError as error:
        raise UsageError(f"{folder} is not a run, or its {MANIFEST} is damaged: {error}") from error
    if version is None:
        raise UsageError(f"{folder} is not a run: its {MANIFEST} has no format_version.")
    raise UsageError(f"{folder} has format version {version}, and this Workings reads version {FORMAT_VERSION}.")


def _decode(decoder: msgspec.json.Decoder[T], lines: Iterable[bytes], path: Path) -> Iterator[T]:
    try:
        yield from map(decoder.decode, lines)
    except ValueError as error:
        raise UsageError(f"{path} has a line that Workings did not write: {error}") from error
