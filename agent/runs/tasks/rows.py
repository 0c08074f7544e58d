"""One row as a task."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workings.errors import UsageError
from workings.runs.tasks.answers import answer_of, countdown_key, gold_in_solution, golds_of
from workings.runs.tasks.columns import IDS, Row, as_given
from workings.runs.tasks.conventions import Conventions
from workings.runs.tasks.layout import Layout
from workings.runs.tasks.options import FROM_0, choices_of
from workings.runs.tasks.programs import code_key
from workings.runs.tasks.prompts import QUESTIONS, answer_form, filled_in, messages_of, prompt_of
from workings.task import Key, Task, canonical
from workings.tools.schema import SchemaTool
from workings.tools.tables.cells import as_text, objects_of
from workings.turn import Message

_PROMPTS = ("prompt", "question", "messages")
"""An environment's other columns, such as `task` or `input`, may be what it hides from the model."""
_COUNTDOWN = "Using each of the numbers {} exactly once, with + - * / and brackets, write an expression that equals {}."


def id_of(row: Row, layout: Layout) -> str | None:
    if layout.id_column == "none":
        return None
    value = row.named(layout.id_column, "--id-column") if layout.id_column else row.take(*IDS)
    return None if value is None else as_text(value)


def task_of(
    row: Row, number: int, layout: Layout, conventions: Conventions, answers: Callable[[str], Any] | None = None
) -> Task:
    """`number` is its id if it has none. `answers` looks an id up in a file of answers."""
    id = id_of(row, layout) or str(number)
    functions = objects_of(row.take("function", "functions") or [], "the functions")
    for function in functions:
        SchemaTool.declare(function)
    call_nothing = bool(functions) and "irrelevance" in id
    choices = choices_of(row)
    answer = answers(id) if answers else answer_of(row, layout, options=bool(choices), empty=conventions.empty)
    if answers and answer is None and not call_nothing:
        raise UsageError(f"the file of answers has none for the id {id!r}.")
    key = countdown_key(row, answer)
    if key and not (layout.question_column or layout.question_template or any(map(row.among, QUESTIONS))):
        messages, reply = messages_of(_COUNTDOWN.format(", ".join(key.numbers), key.gold[0])), None
    else:
        messages, reply = prompt_of(row, layout)
    question = messages[-1]["content"]
    if answer is None and reply and ("\\boxed" in reply or "####" in reply or len(reply.split()) == 1):
        answer = next(iter(gold_in_solution(reply)), None)
    if choices:
        # With nothing else to go by, a `subject` marks a row of MMLU, whose answers are indexes.
        ways = (FROM_0,) if "subject" in row.names and FROM_0 in conventions.ways else conventions.ways
        question, answer = choices.shown(question), None if answer is None else choices.letter(answer, ways)
    if functions and (answer is not None or call_nothing):
        key = Key(calls=objects_of(answer or [], "the expected calls"))
    elif code := code_key(row, question, answer):
        key, question = code
    elif key is None:
        aliases = golds_of(row.peek("answer_aliases") or row.peek("aliases")) if answer and not choices else ()
        rubric = row.take("rubric")
        key = Key(gold=golds_of(answer) + aliases, rubric=rubric and as_text(rubric))
    messages[-1]["content"] = question
    named = row.take("verifier")
    form = answer_form(messages) if key.gold else ""
    task = Task(id, tuple(messages), key, choices.texts if choices else (), functions, None, row.rest(), form)
    verifier = as_text(named) if named else conventions.verifier(task)
    return replace(task, verifier=verifier) if verifier else task


def environment_task(cells: object, number: int, layout: Layout) -> Task:
    """A part that cannot be read is left to the environment, unless the user named its column."""
    whole = as_given(cells) if isinstance(cells, Mapping) else Row(cells).rest()
    row = Row({canonical(name): value for name, value in reversed(whole.items())})
    id, messages, key = None, list[Message](), Key()
    with suppress(*() if layout.id_column else [UsageError]):
        id = id_of(row, layout)
    with suppress(*() if layout.question_column or layout.question_template else [UsageError]):
        if layout.question_template:
            messages = messages_of(filled_in(layout.question_template, row))
        else:
            column = layout.question_column
            prompt = row.named(column, "--question-column") if column else row.take(*_PROMPTS)
            messages = [] if prompt is None else messages_of(prompt)
    with suppress(*() if layout.answer_column else [UsageError]):
        rubric = row.peek("rubric")
        key = Key(gold=golds_of(answer_of(row, layout)), rubric=rubric if isinstance(rubric, str) else None)
    return Task(id or str(number), tuple(messages), key, extra=whole)
