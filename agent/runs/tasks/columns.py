"""A row's cells by name, and which of them have been given a part in the task."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from workings.errors import UsageError
from workings.task import canonical
from workings.tools.tables.cells import is_blank, plain, structure
from workings.tools.tables.delimited import LocalNumber

IDS = ("id", "task_id", "unique_id", "_id", "uid", "question_id", "problem_id")


def as_given(cells: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): str(value) if type(value) is LocalNumber else value for name, value in cells.items()}


@lru_cache(256)
def _by_canonical(names: tuple[Any, ...]) -> dict[str, Any]:
    return {canonical(name): name for name in names}


class Row:
    """Cells are asked for by canonical name, and come as JSON would hold them. Those never taken are `Task.extra`."""

    def __init__(self, cells: object) -> None:
        cells = {"question": cells} if isinstance(cells, str) else cells
        if not isinstance(cells, dict | Mapping):
            raise UsageError(f"a task is an object with a question, and this is {str(cells)[:80]}.")
        self._cells = cells
        self.names = _by_canonical(tuple(cells))
        self._taken: set[Any] = set()
        if len(self.names) < len(cells):
            raise self.error("two columns differ only in letter case or spacing")

    def among(self, names: Iterable[str]) -> list[str]:
        """Those of these columns that the row has."""
        return [name for name in names if name in self.names]

    def raw(self, name: str) -> Any:
        return plain(self._cells[self.names[name]]) if name in self.names else None

    def peek(self, name: str) -> Any:
        return None if name not in self.names or is_blank(value := self.raw(name)) else value

    def take(self, *names: str) -> Any:
        """The first of these columns that is filled."""
        for name in self.among(names):
            self._taken.add(self.names[name])
            if (value := self.peek(name)) is not None:
                return value
        return None

    def inside(self, outer: str, *keys: str) -> Any:
        """A value within a column's object, if it is there. The column is not taken."""
        value = self.peek(outer)
        for key in keys:
            value = found.get(key) if isinstance(found := structure(value), dict) else None
        return None if is_blank(value) else value

    def named(self, column: str, flag: str) -> Any:
        """The column that the user named. A dot reaches inside an object."""
        if canonical(column) in self.names:
            return self.take(canonical(column))
        outer, *inner = column.split(".")
        holder = structure(self.inside(canonical(outer), *inner[:-1])) if inner else None
        if not isinstance(holder, dict) or inner[-1] not in holder:
            raise self.error(f"there is no column {column!r}, which {flag} names")
        return self.inside(canonical(outer), *inner)

    def rest(self) -> dict[str, Any]:
        return as_given({name: value for name, value in self._cells.items() if name not in self._taken})

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{problem}. The columns are: {', '.join(map(str, self._cells))}.")
