"""What an export format is: columns, and a function from one task's rollouts to rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workings.runs.records import Group
from workings.runs.store import Run

Row = dict[str, Any]
Columns = Mapping[str, Any]
"""A type by name: `str`, `int`, `float`, `bool`, `dict` for any JSON object, or `list[...]` of one. Any may be null."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What to keep, and how to compute it."""

    min_reward: float | None = None
    """Keep only rollouts with at least this reward. Advantages still come from the whole group."""
    mixed_only: bool = False
    """Leave out tasks whose rollouts all have the same reward."""
    normalise: bool = True
    """Divide advantages by the group's standard deviation."""


@dataclass(frozen=True, slots=True)
class Context:
    run: Run
    choices: Choices
    left_out: Counter[str] = field(default_factory=Counter)
    """How many rollouts were left out, by reason."""


@dataclass(frozen=True, slots=True)
class Selection:
    """One task's rollouts. One whose generation failed is among them, unscored and with no trajectory."""

    group: Group
    """Before the filters, for statistics such as a baseline."""
    kept: Group


@dataclass(frozen=True, slots=True)
class Format:
    columns: Columns
    rows: Callable[[Selection, Context], Iterable[Row]]
    """It counts what it leaves out in the context, and raises `UsageError` for a run that cannot give this format."""
    check: Callable[[Run], None] = lambda run: None
    """Refuses a run before anything is read."""
