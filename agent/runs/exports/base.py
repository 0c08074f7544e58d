"""What an export format is: columns, and a function from one task's rollouts to rows."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from workings.errors import UsageError
from workings.runs.exports.conversation import Presenter
from workings.runs.store.annotations import Annotation, annotations_log
from workings.runs.store.labels import Labels, labels_log
from workings.runs.store.records import Group, Record
from workings.runs.store.run import Run, SideLog

Advantages = Literal["outcome", "environment", "step"]
Filter = Callable[[Record], object]
"""A user's own: it says whether to keep a rollout."""
Row = dict[str, Any]
Columns = Mapping[str, Any]
"""A type by name: `str`, `int`, `float`, `bool`, `dict` for any JSON object, a `TypedDict` for an object with fixed
keys, or `list[...]` of one. Any may be null."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What to keep, and how to compute it."""

    min_reward: float | None = None
    """Keep only rollouts with at least this reward. Advantages still come from the whole group."""
    mixed_only: bool = False
    """Leave out tasks whose rollouts all have the same reward."""
    unique: bool = False
    """Leave out a rollout that repeats an earlier one of its task."""
    best: int | None = None
    """Keep at most this many rollouts of a task: those with the highest reward, and then the fewest tokens."""
    verified: bool = True
    """For the sft formats, keep only the rollouts that were right. A person's verdict overrides the reward."""
    source: Literal["all", "human", "automatic"] = "all"
    """Which step labels, preferences and verdicts to use: those from people, the automatic ones, or both."""
    margin: float = 0.1
    """How far apart a scorer's values must be for two steps of a search to make a pair."""
    advantages: Advantages = "outcome"
    """For the grpo format, also give each token an advantage, from the environment's rewards or from step labels."""
    normalise: bool = True
    """Divide advantages by the group's standard deviation."""
    test_share: float | None = None
    """Write this share of the tasks to a second file, NAME.test.jsonl or NAME.test.parquet."""

    def __post_init__(self) -> None:
        rules = {
            "best must be 1 or more": self.best is None or self.best >= 1,
            "margin must be above 0": self.margin > 0,
            "test_share must be between 0 and 1": self.test_share is None or 0 < self.test_share < 1,
            "min_reward must be a number": self.min_reward is None or not math.isnan(self.min_reward),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UsageError(f"Bad export settings: {'; '.join(broken)}.")


@dataclass(frozen=True)
class Context:
    run: Run
    choices: Choices
    filter: Filter | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    """How many rollouts or pairs were left out, by reason."""

    @cached_property
    def labels(self) -> SideLog[Labels]:
        return labels_log(self.run)

    @cached_property
    def annotations(self) -> SideLog[Annotation]:
        return annotations_log(self.run)

    @cached_property
    def presenter(self) -> Presenter:
        return Presenter(self.run)

    @property
    def value_source(self) -> str:
        """What gave a search its values, as rows name it."""
        return "verifier" if self.run.manifest.guided else "scorer"

    def losses(self) -> Counter[str]:
        """What was left out so far, and the lines of the run that could not be read."""
        logs = (self.run.rollouts, self.run.scores.log, self.labels.log, self.annotations.log)
        # A torn last line of the rollouts is usual in a run that is still going, and loses nothing that was finished.
        lost = {log.path.name: len(log.damaged) + (log.torn and log is not self.run.rollouts) for log in logs}
        return self.left_out + Counter({f"damaged lines of {name}": count for name, count in lost.items()})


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
    more_columns: Callable[[Context], Columns] = lambda context: {}
    """Those that only some runs or choices give."""
    verified: bool = False
    """Whether it is for imitation, and so takes only right rollouts unless told otherwise."""
