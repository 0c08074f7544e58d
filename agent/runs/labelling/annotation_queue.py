"""What to put before a person: the rollouts and pairs that the run's own signals say least about, in flat memory."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Generic, TypeVar

from workings.common.seeds import derive_seed
from workings.runs.store.annotations import Annotation, Preference, StepMarks, standing
from workings.runs.store.labels import Labels, labels_log
from workings.runs.store.records import Group, Record
from workings.runs.store.run import Run, SideLog
from workings.runs.store.spans import Span, spans_of
from workings.strategies.transcript import step_texts
from workings.trace import FINISHED, StopReason

if TYPE_CHECKING:
    from workings.policies.template import ChatTemplate

T = TypeVar("T")

SITTING = 1000
"""The most that one session is offered."""


@dataclass(frozen=True, slots=True)
class Queue(Generic[T]):
    items: list[T]
    waiting: int
    """How many there are in all."""


def rollouts_to_mark(run: Run, log: SideLog[Annotation], by: str, *, shuffle: bool = False) -> Queue[Record]:
    """One that was left half done comes first. Between equal doubts, tasks take turns, wrong rollouts first."""
    labels = labels_log(run)

    def ranked() -> Iterator[tuple[tuple[float, ...], Record]]:
        for group in run.groups():
            right, wrong = (sum(each.status == status for each in group.records) for status in ("right", "wrong"))
            of_task = _doubt(_chance(right, right + wrong))
            for turn, record in enumerate(sorted(group.records, key=lambda each: each.status == "right")):
                mine = next((made for made in standing(log, record, StepMarks) if made.by == by), None)
                if _replied(record) and not (mine and mine.done):
                    chances = _chances(run, record, labels.latest(record))
                    rank = (_lot(record),) if shuffle else (-max(map(_doubt, chances), default=of_task), turn)
                    yield (not (mine and mine.steps), *rank), record

    return _first(ranked())


def pairs_to_judge(
    run: Run, log: SideLog[Annotation], by: str, *, shuffle: bool = False
) -> Queue[tuple[Record, Record]]:
    """The pairs whose rewards are closest come first, and between equals the tasks take turns."""

    def ranked() -> Iterator[tuple[tuple[float, ...], tuple[Record, Record]]]:
        for group in run.groups():
            made = ((record, each) for record in group.records for each in standing(log, record, Preference))
            judged = {(record.sample, each.other) for record, each in made if each.by == by and each.better}
            for turn, (first, second) in enumerate(_neighbours(group)):
                pair = (first, second) if first.sample < second.sample else (second, first)
                if (pair[0].sample, pair[1].sample) not in judged:
                    gap = abs((first.reward or 0) - (second.reward or 0))
                    yield (_lot(*pair),) if shuffle else (round(gap, 9), turn), pair

    return _first(ranked())


def spans_to_mark(record: Record, labels: Labels | None, template: "ChatTemplate | None") -> Sequence[Span]:
    """The steps of a rollout's reply, cut into the paragraphs that `workings label` takes, where those can be had."""
    if labels and labels.steps:
        return labels.steps
    steps = record.trajectory.leaf.reply() if record.trajectory else []
    return [span for step in steps for span in spans_of(step, template)]


def _replied(record: Record) -> bool:
    """Whether the model wrote anything after the user last spoke. Most endings say so without the tree."""
    if record.usage.stop_reason in (*FINISHED, StopReason.MAX_STEPS):
        return True
    return record.trajectory is not None and any(step.turn for step in record.trajectory.leaf.reply())


def _chances(run: Run, record: Record, labels: Labels | None) -> list[float]:
    """How likely each step is to be good, by its rollouts or else by the scorer. The verdict settles the last."""
    if labels and (measured := [_chance(step.wins, step.trials) for step in labels.steps[:-1] if step.trials]):
        return measured
    if run.manifest.strategy == "react" or record.outcome is None:  # It has no scorer, so its trees need not be read.
        return []
    values = record.outcome.values
    return [values[step.id] for step in record.outcome.trajectory.steps if step.id in values]


def _chance(wins: int, trials: int) -> float:
    """By Laplace's rule, so that a few trials leave doubt, and none leave the most."""
    return (wins + 1) / (trials + 2)


def _doubt(chance: float) -> float:
    return round(chance * (1 - chance), 9)


def _neighbours(group: Group) -> Iterator[tuple[Record, Record]]:
    """Each different reply with the next in order of reward, so that pairs grow only as rollouts do."""
    different: dict[tuple[str, ...], Record] = {}
    for record in group.records:
        if record.usage.turns and record.trajectory:
            different.setdefault(tuple(step_texts(record.trajectory.leaf)), record)
    return pairwise(sorted(different.values(), key=lambda record: -(record.reward or 0)))


def _lot(*records: Record) -> int:
    return derive_seed("annotate", records[0].task.id, *(record.sample for record in records))


def _first(ranked: Iterable[tuple[tuple[float, ...], T]]) -> Queue[T]:
    waiting = 0

    def rank(entry: tuple[tuple[float, ...], T]) -> tuple[float, ...]:
        nonlocal waiting
        waiting += 1
        return entry[0]

    return Queue([item for _, item in heapq.nsmallest(SITTING, ranked, key=rank)], waiting)
