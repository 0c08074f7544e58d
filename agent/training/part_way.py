"""A group that fails throughout gives no gradient. It is sampled again from a step of a known good path.

The step is found by bisection: later while the whole group fails, and earlier while the whole group succeeds. Every
group first tries from the beginning, so the start moves back as the policy improves, and there is nothing to schedule.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workings.runs.store.records import Record
from workings.trace import Step
from workings.training.episodes import Draw
from workings.training.paths import KnownPaths, starts

logger = logging.getLogger(__name__)

Groups = list[list[Record]]
Play = Callable[[Sequence[Sequence[Draw]]], Groups]


@dataclass(slots=True)
class _Search:
    draws: Sequence[Draw]
    starts: list[Sequence[Step]]
    """Those that may still give some right rollouts and some wrong ones."""

    def next_draws(self) -> list[Draw]:
        return [replace(draw, given=self.starts[(len(self.starts) - 1) // 2]) for draw in self.draws]

    def settles(self, group: list[Record]) -> bool:
        statuses, middle = {record.status for record in group} - {"unscored"}, (len(self.starts) - 1) // 2
        if statuses == {"right"}:
            self.starts = self.starts[:middle]
        else:
            self.starts = self.starts[middle + 1 :] if statuses == {"wrong"} else []
        return statuses == {"right", "wrong"}


def start_part_way(
    draws: Sequence[Sequence[Draw]], groups: Groups, paths: KnownPaths, play: Play
) -> tuple[Groups, Groups]:
    """The groups to train on, and those that were sampled for them. One that no start helps stays as it was."""
    paths.remember(record for group in groups for record in group)
    failed = [at for at, group in enumerate(groups) if {each.status for each in group} - {"unscored"} == {"wrong"}]
    _play_references([draws[at][0] for at in failed], paths, play)
    searches = {at: _Search(draws[at], starts(paths.path(draws[at][0].task) or ())) for at in failed}
    chosen, sampled = list(groups), []
    while searches := {at: search for at, search in searches.items() if search.starts}:
        fresh = play([search.next_draws() for search in searches.values()])
        for (at, search), group in zip(searches.items(), fresh, strict=True):
            if search.settles(group):
                chosen[at] = group
        sampled += fresh
    return chosen, sampled


def _play_references(draws: list[Draw], paths: KnownPaths, play: Play) -> None:
    unknown = (replace(draw, script=paths.script(draw.task)) for draw in draws if not paths.path(draw.task))
    for (record,) in play([[draw] for draw in unknown if draw.script]):
        paths.remember([record])
        if record.score and record.status == "wrong":
            why = record.score.reason or f"their reward is {record.reward}"
            logger.warning(
                "The reference calls of the task %s are not right, so they are not used: %s", record.task.id, why
            )
