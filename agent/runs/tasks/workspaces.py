"""Tasks that have a workspace: Harbor's folders, and rows that name files."""

import os
from dataclasses import replace
from pathlib import Path

from workings.environments.workspace.columns import has_tests
from workings.environments.workspace.files import FILE_COLUMNS, pinned
from workings.environments.workspace.harbor import HarborTask
from workings.errors import UsageError
from workings.runs.tasks.layout import Source
from workings.task import Task, canonical
from workings.tools.tables.cells import structure

_COLUMNS = (*FILE_COLUMNS, "test_command")


def harbor_task(folder: Path, source: Source) -> Task:
    """Its id is its path from the source."""
    assert isinstance(source, str | os.PathLike)
    task = HarborTask.read(folder)
    id = folder.relative_to(source).as_posix() if Path(source) in folder.parents else folder.resolve().name
    return Task(id, ({"role": "user", "content": task.instruction()},), verifier="environment", extra=task.row())


def with_files(task: Task, source: Source) -> Task:
    """A task whose columns of files have been checked, and whose paths have been found beside its source."""
    own = {name: key for name in task.extra if (key := canonical(name)) in _COLUMNS}
    if not own:
        return task
    file = Path(source) if isinstance(source, str | os.PathLike) and os.path.isfile(source) else None
    extra = {own.get(name, name): value for name, value in task.extra.items()}
    for column in FILE_COLUMNS:
        value = structure(extra.get(column))
        if value and not isinstance(value, int | float):  # A number is a count of files, or an empty cell.
            extra[column] = pinned(value, file.parent if file else Path(), column)
    given, *hidden = (_paths(extra.get(column)) for column in FILE_COLUMNS)
    if file and os.path.realpath(file) in given.values():
        raise UsageError("files names the tasks' own file, which holds what the model must not see.")
    for path in (path for column in (given, *hidden) for path in column.values()):
        if file and not Path(os.path.realpath(path)).is_relative_to(file.parent.resolve()):
            raise UsageError(f"{path} is outside {file.parent.resolve()}. Keep it beside the tasks.")
    for kept in hidden:  # Under the same name, it is a file that the model is given and that is then put back.
        elsewhere = {path for name, path in kept.items() if given.get(name) != path}
        if shown := next((name for name, path in given.items() if path in elsewhere), None):
            raise UsageError(f"files would show the model {shown}, a hidden test or a solution. Keep it elsewhere.")
    return replace(task, extra=extra, verifier="environment" if has_tests(extra) else task.verifier)


def _paths(column: object) -> dict[str, str]:
    stored = column.items() if isinstance(column, dict) else ()
    return {name: str(source["path"]) for name, source in stored if isinstance(source, dict)}
