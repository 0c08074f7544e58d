"""Scores a file of outputs made elsewhere. Each row gives one result, in order, and a bad row never gets a reward."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workings.errors import UsageError
from workings.rewards.base import Score
from workings.rewards.grader import Grader
from workings.runs.scheduling.ordered import in_order
from workings.runs.tasks.answers import missing_mark
from workings.runs.tasks.columns import IDS, Row
from workings.runs.tasks.conventions import Conventions, source_of
from workings.runs.tasks.layout import Layout
from workings.runs.tasks.prompts import QUESTIONS, calls_of
from workings.runs.tasks.reader import surveyed
from workings.runs.tasks.rows import task_of
from workings.task import Task, canonical
from workings.tools.tables.cells import as_text
from workings.tools.tables.reader import Rows, read_rows
from workings.trace import Step, StopReason, Trajectory
from workings.turn import Turn

RESPONSES = ("response", "completion", "model_output", "output", "generation", "prediction", "solution")
"""By rank. `solution` is last, since beside one of the others it is the reference."""

_NO_QUESTION = "(not given)"


@dataclass(frozen=True, slots=True)
class Graded:
    place: str
    id: str | None
    score: Score
    bad_row: bool = False


def grade_file(
    path: str | Path, grader: Grader, *, response_column: str | None = None, answer_column: str | None = None
) -> AsyncGenerator[Graded, None]:
    """Stream the score of each row. Close it with `aclosing`."""
    names = {canonical(response_column)} if response_column else {*RESPONSES, "tool_calls"}
    layout = Layout(answer_column=answer_column)

    def read() -> Rows:
        return read_rows(path, lambda header: len(header) > 1 and not names.isdisjoint(map(canonical, header)))

    async def grade(number: int, place: str, cells: object) -> Graded:
        id = None
        try:
            if not isinstance(cells, Mapping):
                raise UsageError(f"a row must be an object, and this is {str(cells)[:80]}.")
            row = Row(cells)
            id = next((str(row.peek(name)) for name in IDS if row.peek(name) is not None), None)
            rest, turn = _split(row, cells, response_column)
            task = _task(Row(rest), number, layout, conventions.get(source_of(row)) or Conventions())
            await (grader.check if task.key.tests else grader.prove)(task)  # Proving tests would run them twice.
        except UsageError as error:
            return _bad(place, id, error)
        ending = StopReason.TOOL_CALLS if turn.calls and task.functions else StopReason.ANSWER
        trajectory = Trajectory(Step.root(task.messages).child(0, turn=turn, stop_reason=ending))
        if (score := await grader.score(task, trajectory)) is None:
            return _bad(place, id, row.error("there is no reference answer, tests or rubric to score against"))
        return Graded(place, id, score)

    rows, conventions = surveyed(read, path, layout)
    return in_order(grade(number, *row) for number, row in enumerate(rows))


def _bad(place: str, id: str | None, error: UsageError) -> Graded:
    return Graded(place, id, Score.unscored(f"{place}: {error}"), bad_row=True)


def _split(row: Row, cells: Mapping[Any, Any], column: str | None) -> tuple[dict[Any, Any], Turn]:
    """The cells of the task, with one question among them, and the response."""
    calls = None if (given := row.raw("tool_calls")) is None else calls_of(given)
    name = canonical(column) if column else next(iter(row.among(RESPONSES)), "")
    if name not in row.names and calls is None:
        raise row.error("no column holds the response; name one with --response-column")
    response = row.raw(name)
    if calls is None and (response is None or response != response):
        raise UsageError("the response is null, so there is nothing to score.")
    text = response if isinstance(response, str) else "" if response is None else as_text(response)
    asking = [each for rank in QUESTIONS for each in row.among(rank) if each != name]
    question = next((value for each in asking if (value := row.peek(each)) is not None), None)
    question = question or row.inside("responses_create_params", "input") or _NO_QUESTION
    rest = {own: value for own, value in cells.items() if canonical(own) not in (name, "tool_calls", *asking)}
    return rest | {"question": question}, Turn(text, text, calls=calls or ())


def _task(row: Row, number: int, layout: Layout, conventions: Conventions) -> Task:
    task = task_of(row, number, layout, conventions)
    if mark := missing_mark(row, layout, task.key, conventions.empty):
        raise UsageError(mark)
    return task
