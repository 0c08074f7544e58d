"""Automatic step labels, as a run stores them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from workings.policies.costs import Bill
from workings.runs.store.run import Run, SideLog
from workings.runs.store.spans import Span

Method = Literal["bisect", "full"]


@dataclass(frozen=True, slots=True)
class StepLabel(Span):
    good: bool
    """The hard label."""
    source: Literal["measured", "inferred"]
    """From this step's own rollouts or verdict, or from those of another step."""
    wins: int
    trials: int
    value: float | None
    """The soft label: the share of right rollouts. `None` where there were none, or a success ended them early."""
    advantage: float
    """The value after the step less the value before it. Bisection takes the hard labels as the values."""


@dataclass(frozen=True, slots=True)
class Labels:
    method: Method
    rollouts: int
    steps: tuple[StepLabel, ...] = ()
    tokens: int = 0
    """Sampled to find them."""
    skipped: str | None = None
    """Why there are no labels."""
    cost: float | None = None
    """In dollars, where prices are known. A task's first labels have all of it, with any attempts that failed."""

    @property
    def first_error(self) -> int | None:
        return next((index for index, step in enumerate(self.steps) if not step.good), None)


def labels_log(run: Run) -> SideLog[Labels]:
    return run.side_log("labels", Labels)


@dataclass(slots=True)
class LabelTally:
    rollouts: int = 0
    """Those that were labelled or skipped."""
    with_error: int = 0
    tokens: int = 0
    bill: Bill = field(default_factory=Bill)
    steps: Counter[str] = field(default_factory=Counter)
    """How many are good and bad, and how many measured and inferred."""
    skipped: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    """Rollouts that a failure of ours left without labels, by its message. They are tried again next time."""

    def add(self, labels: Labels) -> None:
        self.rollouts += 1
        self.with_error += labels.first_error is not None
        self.tokens += labels.tokens
        self.bill.add(labels.cost)
        self.steps.update(kind for step in labels.steps for kind in ("good" if step.good else "bad", step.source))
        if labels.skipped:
            self.skipped[labels.skipped] += 1

    def figures(self) -> dict[str, Any]:
        return {
            "rollouts": self.rollouts - self.skipped.total(),
            "with_error": self.with_error,
            **{kind: self.steps[kind] for kind in ("good", "bad", "measured", "inferred")},
            "tokens": self.tokens,
            "cost": self.bill.cost,
            "skipped": dict(self.skipped),
        }
