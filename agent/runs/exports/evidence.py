"""What a run knows about better and worse. Every format takes its step labels and its pairs from here.

Each judgement names its source, which the rows keep.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TypeVar

from workings.rewards.groups import advantages
from workings.runs.exports.base import Context, Selection
from workings.runs.exports.credit import SearchValues
from workings.runs.store.annotations import A, Preference, ReplyVerdict, StepMark, StepMarks, standing
from workings.runs.store.labels import StepLabel
from workings.runs.store.records import Group, Record
from workings.strategies.base import Outcome
from workings.trace import Step

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Verdict:
    """On a whole rollout."""

    source: str
    good: bool


@dataclass(frozen=True, slots=True)
class LabelledSteps:
    """One source's verdicts on a rollout's steps: in order, with no gaps, from the last user message on."""

    source: str
    marks: Sequence[StepMark | StepLabel]


@dataclass(frozen=True, slots=True)
class Pair:
    """The ends of two paths from one question."""

    source: str
    better: Step
    worse: Step


def labelled_steps(record: Record, context: Context) -> Iterator[LabelledSteps]:
    """The step labels of a rollout, with the most trusted source first."""
    for made in _annotations(record, context, StepMarks):
        if made.done and made.steps:
            yield LabelledSteps(made.credit, made.steps)
    labels = context.labels.latest(record)
    if labels and labels.steps and context.choices.source != "human":
        yield LabelledSteps("rollouts", labels.steps)


def verdict(record: Record, context: Context) -> Verdict | None:
    """A person's, or else the reward's."""
    if made := _annotations(record, context, ReplyVerdict):
        return Verdict(made[-1].credit, made[-1].good)
    if record.reward is None or context.choices.source == "human":
        return None
    return Verdict("reward", record.status == "right")


def why_no_verdict(record: Record, context: Context) -> str:
    return "that no person judged" if context.choices.source == "human" else record.status


def pairs(selection: Selection, context: Context) -> Iterator[Pair]:
    """The preferences within a task. The filters choose the better side only."""
    chosen = list(_by_people(selection, context))
    yield from chosen
    if context.choices.source == "human":
        return
    settled = {frozenset((pair.better.id, pair.worse.id)) for pair in chosen}
    yield from (pair for pair in _by_reward(selection) if {pair.better.id, pair.worse.id} not in settled)
    for record in selection.kept.records:
        if record.outcome:
            yield from (Pair(context.value_source, *ends) for ends in _siblings(record.outcome, context.choices.margin))


def _annotations(record: Record, context: Context, kind: type[A]) -> list[A]:
    if context.choices.source == "automatic":
        return []
    return standing(context.annotations, record, kind)


def _by_people(selection: Selection, context: Context) -> Iterator[Pair]:
    """The choices that people made between two rollouts, then their good replies against their bad ones."""
    found: list[tuple[str, int, int]] = []
    rated: defaultdict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for record in selection.group.records:
        for made in _annotations(record, context, Preference):
            if made.better == "this":
                found.append((made.credit, record.sample, made.other))
            elif made.better == "other":
                found.append((made.credit, made.other, record.sample))
        for said in _annotations(record, context, ReplyVerdict):
            rated[said.credit][not said.good].append(record.sample)
    found += [(credit, *samples) for credit, (good, bad) in rated.items() for samples in _matched(good, bad)]
    records, kept = _generated(selection.group), _generated(selection.kept)
    for credit, better, worse in found:
        if better in kept and worse in records:
            yield _pair(credit, kept[better], records[worse])


def _generated(group: Group) -> dict[int, Record]:
    return {record.sample: record for record in group.records if record.line.generated}


def _pair(source: str, better: Record, worse: Record) -> Pair:
    assert better.trajectory and worse.trajectory
    return Pair(source, better.trajectory.leaf, worse.trajectory.leaf)


def _matched(better: Sequence[T], worse: Sequence[T]) -> Iterator[tuple[T, T]]:
    """Each is used, and the pairs grow only as they do."""
    return islice(zip(cycle(better), cycle(worse), strict=False), max(len(better), len(worse)))


def _by_reward(selection: Selection) -> Iterator[Pair]:
    """Rollouts above their group's mean against those below it."""
    records = _generated(selection.group)
    leads = dict(zip(records, advantages([record.reward for record in records.values()]), strict=True))
    better = [record for record in selection.kept.records if (leads.get(record.sample) or 0) > 0]
    worse = [records[sample] for sample, lead in leads.items() if (lead or 0) < 0]
    return (_pair("reward", *sides) for sides in _matched(better, worse))


def _siblings(outcome: Outcome, margin: float) -> Iterator[tuple[Step, Step]]:
    """The best and worst step after each fork of a search. Each stands for the best path that goes on from it."""
    tree = SearchValues(outcome)
    for family in tree.children.values():
        best, worst = (pick(family, key=tree.values.__getitem__) for pick in (max, min))
        if tree.values[best] - tree.values[worst] >= margin:
            yield tree.best_end(best), tree.best_end(worst)
