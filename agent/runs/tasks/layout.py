"""What a user can say about a source of tasks."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from workings.errors import UsageError
from workings.task import Task

Source = str | os.PathLike[str] | Iterable[Task | Mapping[str, Any] | str]
"""A file, a Hugging Face data set's name or folder, or any iterable of tasks, rows or questions."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where the parts of a task are, for a source that does not use the usual names."""

    question_column: str | None = None
    """The column that holds the question or the messages. Use a dot to reach inside an object, as in `meta.text`."""
    question_template: str | None = None
    """Build the question from the columns that are named in braces, as in "{story} {question}". The model then sees no
    other column."""
    answer_column: str | None = None
    """The column that holds the reference answer."""
    id_column: str | None = None
    """The column that holds the task's id, or `none` to number the rows from 0."""
    answers: str | None = None
    """A second file that holds the answers by id. BFCL's `possible_answer` folder is found without this."""
    split: str | None = None
    """The split of a Hugging Face data set."""
    subset: str | None = None
    """The configuration of a Hugging Face data set, such as `main`."""
    max_set_aside: float = 0.1
    """The largest share of rows that may be skipped as unusable, from 0 to 1. With more, the run does not start."""
    environment: Annotated[bool, Parameter(parse=False)] = False
    """The rows are for an environment: each is kept whole, and needs no question or answer."""
    user_only: Annotated[bool, Parameter(parse=False)] = False
    """That environment is only a simulated user, so a row with files is still a workspace."""

    @property
    def has_workspaces(self) -> bool:
        """Whether columns such as `files` make a workspace. An environment's class takes them as any other."""
        return self.user_only or not self.environment

    def __post_init__(self) -> None:
        if self.question_column and self.question_template:
            raise UsageError("Give --question-column or --question-template, and not both.")
        if not 0 <= self.max_set_aside <= 1:
            raise UsageError(f"--max-set-aside is a share from 0 to 1, not {self.max_set_aside}.")
