"""What a run knows about better and worse. Every format takes its step labels and its pairs from here.

Each judgement names its source, which the rows keep.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import fmean

from workings.rewards.groups import advantages
from workings.runs.exports.base import Context, Selection
from workings.runs.exports.conversation import paused
from workings.runs.records import Record
from workings.runs.tree import all_steps
from workings.strategies.base import Outcome
from workings.trace import Step, StopReason


@dataclass(frozen=True, slots=True)
class Mark:
    step: str
    """The id of the recorded step that this is, or is a paragraph of."""
    text: str
    """As `transcript.step_text` gives it."""
    good: bool


@dataclass(frozen=True, slots=True)
class Marking:
    """One source's verdicts on a rollout's steps: in order, with no gaps, from the last user message on."""

    source: str
    marks: tuple[Mark, ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """The ends of two paths from one question."""

    source: str
    better: Step
    worse: Step


def markings(record: Record, context: Context) -> Iterator[Marking]:
    """The step labels of a rollout, with the most trusted source first."""
    labels = context.labels.latest(record)
    if labels and labels.steps:
        yield Marking("rollouts", tuple(Mark(step.step, step.text, step.good) for step in labels.steps))


def pairs(selection: Selection, context: Context) -> Iterator[Pair]:
    """The preferences within a task. The filters choose the better side only."""
    yield from _by_reward(selection)
    source = "verifier" if context.run.manifest.guided else "scorer"
    for record in selection.kept.records:
        if record.outcome:
            yield from (Pair(source, *ends) for ends in _siblings(record.outcome, context.choices.margin))


def _by_reward(selection: Selection) -> Iterator[Pair]:
    """Rollouts above their group's mean against those below it. Each is used, and the pairs grow only as they do."""
    leaves = {record.sample: record.trajectory.leaf for record in selection.group.records if record.trajectory}
    records = [record for record in selection.group.records if record.sample in leaves]
    leads = dict(zip(leaves, advantages([record.reward for record in records]), strict=True))
    better = [leaves[record.sample] for record in selection.kept.records if (leads.get(record.sample) or 0) > 0]
    worse = [leaves[sample] for sample, lead in leads.items() if (lead or 0) < 0]
    for ends in islice(zip(cycle(better), cycle(worse), strict=False), max(len(better), len(worse))):
        yield Pair("reward", *ends)


def _siblings(outcome: Outcome, margin: float) -> Iterator[tuple[Step, Step]]:
    """The best and worst step after each fork of a search. A paragraph stands for the best message that it begins."""
    children: defaultdict[str, list[Step]] = defaultdict(list)
    values: dict[str, float] = {}
    for step in reversed(all_steps(outcome)):
        if step.turn is None or step.parent is None:
            continue
        if step.stop_reason not in (None, StopReason.ANSWER, StopReason.TOOL_CALLS):
            values[step.id] = 0.0
        elif step.id in outcome.values:
            values[step.id] = outcome.values[step.id]
        elif step.id in children:
            values[step.id] = fmean(values[child.id] for child in children[step.id])
        else:
            continue
        children[step.parent.id].append(step)

    def value(step: Step) -> float:
        return values[step.id]

    def finished(step: Step) -> Step:
        while paused(step) and step.id in children:
            step = max(children[step.id], key=value)
        return step

    for family in children.values():
        best, worst = max(family, key=value), min(family, key=value)
        if value(best) - value(worst) >= margin:
            yield finished(best), finished(worst)
