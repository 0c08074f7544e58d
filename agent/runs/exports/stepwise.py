"""Step labels, in the layouts of TRL (`prm`), Math-Shepherd and PRM800K. The texts are those that a scorer reads."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypedDict

from workings.runs.exports.base import Columns, Context, Format, Row, Selection
from workings.runs.exports.credit import SearchValues
from workings.runs.exports.evidence import LabelledSteps, labelled_steps
from workings.runs.exports.sft import about, spoken
from workings.runs.store.annotations import StepMark
from workings.runs.store.records import Record
from workings.strategies.transcript import question_text, step_texts
from workings.task import Task

SHEPHERD_TAG = "ки"
_GOOD = 0.5
"""The least value of a good step in a search."""

Layout = Callable[[Task, str, LabelledSteps], Row | str]
"""From a task, its question as it was asked, and labels: a row, or the reason why there is none."""


def _rows(layout: Layout, selection: Selection, context: Context) -> Iterator[Row]:
    for record, trajectory in spoken(selection, context):
        rows = [
            (layout(record.task, question_text(trajectory.leaf), each), each)
            for each in labelled_steps(record, context)
        ]
        if not rows and layout is _prm and (valued := list(_from_values(record, context))):
            yield from valued
        elif not rows:
            context.left_out["with no step labels (see workings label and workings annotate)"] += 1
        for row, labelled in rows:
            if isinstance(row, str):
                context.left_out[row] += 1
            else:
                yield about(record) | row | {"source": labelled.source}


def _from_values(record: Record, context: Context) -> Iterator[Row]:
    """A row for each path of a search. A step that has no value, or is in an earlier row, has no label."""
    if record.outcome is None or context.choices.source == "human":
        return
    outcome, tree = record.outcome, SearchValues(record.outcome)
    good = {step: value >= _GOOD for step, value in tree.values.items() if step.id in outcome.values}
    if context.run.manifest.guided:  # A right answer proves that one could be reached from each step before it.
        good |= {step: True for end in list(good) if end.stop_reason and good[end] for step in end.lineage()}
    for leaf in (outcome.trajectory.leaf, *outcome.others):
        labels = [good.pop(step, None) for step in leaf.reply() if step.turn]
        if any(label is not None for label in labels):
            row = {"prompt": question_text(leaf), "completions": step_texts(leaf), "labels": labels}
            yield about(record) | row | {"source": context.value_source}


def _prm(task: Task, question: str, labelled: LabelledSteps) -> Row:
    marks = labelled.marks
    return {"prompt": question, "completions": [mark.text for mark in marks], "labels": [mark.good for mark in marks]}


def _shepherd(task: Task, question: str, labelled: LabelledSteps) -> Row | str:
    steps = [f"Step {number}: {mark.text} " for number, mark in enumerate(labelled.marks, 1)]
    if any(SHEPHERD_TAG in text for text in (question, *steps)):
        return f"with the step tag {SHEPHERD_TAG} in their text"
    signed = (step + ("+" if mark.good else "-") for step, mark in zip(steps, labelled.marks, strict=True))
    return {
        "input": f"{question} " + "\n".join(step + SHEPHERD_TAG for step in steps),
        "label": f"{question} " + "\n".join(signed),
        "task": "workings",
    }


class _Question(TypedDict):
    problem: str
    ground_truth_answer: str | None


class _RatedCompletion(TypedDict):
    text: str
    rating: int
    flagged: bool


class _RatedStep(TypedDict):
    completions: list[_RatedCompletion]
    human_completion: str | None
    chosen_completion: int | None


class _Label(TypedDict):
    steps: list[_RatedStep]
    finish_reason: str


def _prm800k(task: Task, question: str, labelled: LabelledSteps) -> Row:
    """As in that data set's second phase, a solution ends at its first bad step."""
    label = _Label(steps=[], finish_reason="solution")
    for mark in labelled.marks:
        neutral = isinstance(mark, StepMark) and mark.mark == "neutral"
        rated = _RatedCompletion(text=mark.text, rating=0 if neutral else 1 if mark.good else -1, flagged=False)
        label["steps"].append(
            _RatedStep(completions=[rated], human_completion=None, chosen_completion=0 if mark.good else None)
        )
        if not mark.good:
            label["finish_reason"] = "found_error"
            break
    asked = _Question(problem=question, ground_truth_answer=next(iter(task.key.gold), None))
    return {"labeler": labelled.source, "question": asked, "label": label}


def _format(layout: Layout, columns: Columns) -> Format:
    return Format({"task_id": str, "sample": int, **columns, "source": str}, partial(_rows, layout))


PRM = _format(_prm, {"prompt": str, "completions": list[str], "labels": list[bool]})
MATH_SHEPHERD = _format(_shepherd, {"input": str, "label": str, "task": str})
PRM800K = _format(_prm800k, {"labeler": str, "question": _Question, "label": _Label})
