"""From a source to tasks with distinct ids, in flat memory. A row that cannot be one comes with the reason."""

import os
import pickle
import sqlite3
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from workings.environments.adapters.names import tasks_named
from workings.environments.workspace.harbor import task_folders
from workings.errors import UsageError
from workings.runs.tasks.answers import answer_of, missing_mark
from workings.runs.tasks.columns import IDS, Row
from workings.runs.tasks.conventions import Conventions, source_of, survey
from workings.runs.tasks.layout import Layout, Source
from workings.runs.tasks.prompts import QUESTIONS
from workings.runs.tasks.rows import environment_task, id_of, task_of
from workings.runs.tasks.workspaces import harbor_task, with_files
from workings.task import Task, canonical
from workings.tools.files import digest_of
from workings.tools.tables.reader import Rows, numbered, read_rows

SURVEYED_ROWS = 200_000
SURVEYED_ROWS_OF_A_STREAM = 1000
"""A source that can be read only once is held in memory while it is surveyed."""


@dataclass(frozen=True, slots=True)
class ReadRow:
    number: int
    """From 0."""
    place: str
    task: Task | None
    flaw: str | None = None
    """Why it cannot be used, if reading it has shown that."""


def read_tasks(source: Source, layout: Layout | None = None) -> Iterator[Task]:
    """Stream the tasks of a source. A row whose answer is a mark such as `#N/A` is left out, with a warning."""
    for row in read_source(source, layout or Layout()):
        if row.task is None:
            raise UsageError(f"{row.place}: {row.flaw}")
        if row.flaw:
            warnings.warn(f"{row.place} is left out: {row.flaw}", stacklevel=2)
        else:
            yield row.task


def read_source(source: Source, layout: Layout) -> Iterator[ReadRow]:
    """Every row, in order. Only a source that is damaged or cannot be found raises."""
    rows: Rows
    conventions: dict[str, Conventions]
    if folders := task_folders(source):
        rows, conventions = iter([(str(folder), None) for folder in folders]), {}
    else:
        rows, conventions = surveyed(lambda: _rows(source, layout), source, layout)
    with closing(_DiskTable()) as seen, closing(_DiskTable()) as table:
        answers = _answers(source, layout, table)
        for number, (place, cells) in enumerate(rows):
            flaw, group = None, ""
            try:
                if folders:
                    task = harbor_task(folders[number], source)
                elif isinstance(cells, Task):
                    task = cells
                elif layout.environment:
                    task = environment_task(cells, number, layout)
                else:
                    settled = conventions.get(group := source_of(row := Row(cells))) or Conventions()
                    task = task_of(row, number, layout, settled, answers)
                    flaw = missing_mark(row, layout, task.key, settled.empty)
                task = with_files(task, source) if layout.has_workspaces else task
                if not seen.add(task.id, (group, place)):
                    task = _renamed(task, number, group, seen, layout)
            except UsageError as error:
                yield ReadRow(number, place, None, str(error))
            else:
                yield ReadRow(number, place, task, flaw)


def surveyed(read: Callable[[], Rows], source: Source, layout: Layout) -> tuple[Rows, dict[str, Conventions]]:
    """The rows, and what they settle for each `data_source`. A limit on the tasks has no say in that."""
    if layout.environment:
        return read(), {}
    if os.path.isfile(source) if isinstance(source, str | os.PathLike) else isinstance(source, Sized):
        return read(), survey((cells for _, cells in islice(read(), SURVEYED_ROWS)), layout)
    first = list(islice(rows := read(), SURVEYED_ROWS_OF_A_STREAM))
    return chain(first, rows), survey((cells for _, cells in first), layout)


def source_digest(source: Source) -> str | None:
    """`None` unless the source is one file."""
    return digest_of(source) if isinstance(source, str | os.PathLike) and os.path.isfile(source) else None


class _DiskTable:
    """A dictionary in a temporary file, which nothing else writes."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("create table entries (key text primary key, value blob) without rowid")

    def add(self, key: str, value: object) -> bool:
        """Whether the key is new."""
        entry = ascii(key), pickle.dumps(value)
        return self._db.execute("insert or ignore into entries values (?, ?)", entry).rowcount == 1

    def get(self, key: str) -> Any:
        found = self._db.execute("select value from entries where key = ?", (ascii(key),)).fetchone()
        return pickle.loads(found[0]) if found else None

    def close(self) -> None:
        self._db.close()


def _renamed(task: Task, number: int, group: str, seen: _DiskTable, layout: Layout) -> Task:
    """Two data sources may number their rows alike, and an environment's `id` may be a user's or an order's."""
    first_group, first_place = seen.get(task.id)
    if group != first_group or (layout.environment and not layout.id_column):
        id = f"{task.id}#{number}" if layout.environment else f"{group}/{task.id}"
        if seen.add(id, (group, first_place)):
            return replace(task, id=id)
    raise UsageError(
        f"the id {task.id!r} is a duplicate of {first_place}. "
        "Make the ids distinct, or pass --id-column none to number the rows."
    )


def _rows(source: Source, layout: Layout) -> Rows:
    if isinstance(source, str) and (rows := tasks_named(source, not layout.has_workspaces)):
        return numbered(rows, f"{source}, task")
    if isinstance(source, str | os.PathLike):
        names = [layout.question_column] if layout.question_column else [n for rank in QUESTIONS for n in rank]
        return _file(os.fspath(source), [] if layout.environment else names, layout)
    if hasattr(source, "itertuples"):  # Iterating over a pandas frame would give its column names.
        source = source.to_dict("records")  # type: ignore[attr-defined]
    if isinstance(source, Mapping):
        raise UsageError(
            f"Tasks must be rows, not a mapping of {', '.join(map(str, source))}. Pass one split or a list."
        )
    return numbered(source, "Task")


def _file(path: str, header_names: Iterable[str], layout: Layout) -> Rows:
    wanted = set(map(canonical, header_names))
    return read_rows(path, lambda cells: not wanted.isdisjoint(map(canonical, cells)), layout.split, layout.subset)


def _answers(source: Source, layout: Layout, table: _DiskTable) -> Callable[[str], Any] | None:
    path = layout.answers
    if path is None and isinstance(source, str | os.PathLike):
        beside = Path(source).parent / "possible_answer" / Path(source).name
        path = str(beside) if beside.is_file() else None
    if path is None:
        return None
    for place, cells in _file(path, [layout.id_column] if layout.id_column else IDS, Layout()):
        try:
            row = Row(cells)
            if (id := id_of(row, layout)) is None:
                raise row.error("an answer needs the id of its task")
            if not table.add(id, answer_of(row, layout)):
                raise UsageError(f"the id {id!r} has two answers.")
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
    return table.get
