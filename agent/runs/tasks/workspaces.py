"""Tasks that have a workspace: Harbor's folders, and rows that name files."""

import os
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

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
    if file and isinstance(command := extra.get("test_command"), str):
        _check_command(command, [extra.get(column) for column in FILE_COLUMNS], file.parent.resolve())
    return replace(task, extra=extra, verifier="environment" if has_tests(extra) else task.verifier)


def _check_command(command: str, columns: list[object], beside: Path) -> None:
    """Refuse a command that looks for a listed file where it is kept, and not where it is put. It could never pass."""
    sources = {name: path for column in columns for name, path in _paths(column).items()}
    names = [name for column in columns if isinstance(column, dict) for name in column]
    for word in re.findall(r"[\w./-]+", command) if sources else ():
        path = PurePosixPath(word)
        if not ("/" in word or "pytest" in command) or path.is_absolute() or not path.parts:
            continue
        moved = next((name for name, source in sources.items() if Path(source).is_relative_to(beside / path)), None)
        if moved and not any(PurePosixPath(name).is_relative_to(path) for name in names):
            raise UsageError(
                f"test_command names {word}, which is not in the working folder. A listed path loses its folders, so "
                f"{Path(sources[moved]).relative_to(beside)} is there as {moved}."
            )


def _paths(column: object) -> dict[str, str]:
    stored = column.items() if isinstance(column, dict) else ()
    return {name: str(source["path"]) for name, source in stored if isinstance(source, dict)}
