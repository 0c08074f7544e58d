"""What people said of a run's rollouts, as its `annotations` log stores it.

Nothing is ever changed in place: of the annotations that one person made of one thing, the newest counts.
"""

from collections.abc import Hashable
from typing import Literal

import msgspec

from workings.runs.store import Run, SideLog

Mark = Literal["correct", "neutral", "incorrect"]


class _Annotation(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    source: Literal["annotate", "chat"]
    """The command that it was made in."""
    by: str = ""
    """The name that its maker gave, if any."""


class StepMark(msgspec.Struct, frozen=True):
    step: str
    """The id of the recorded step that this is, or is a paragraph of."""
    text: str
    tokens: int
    """How many of that step's sampled tokens it covers. Its paragraphs cover them in order."""
    mark: Mark


class StepMarks(_Annotation, frozen=True, tag="steps"):
    """Marks for the first steps of a rollout, in order."""

    steps: tuple[StepMark, ...]
    done: bool = True
    """False while its maker means to go on. A rollout that was passed over is done, and has no steps."""

    @property
    def subject(self) -> Hashable:
        return "steps"


class Preference(_Annotation, frozen=True, tag="preference"):
    """Which is better: this rollout, or another of the same task."""

    other: int
    """The other's sample number."""
    better: Literal["this", "other", "neither"] | None
    """`None` takes an earlier choice back."""

    @property
    def subject(self) -> Hashable:
        return "preference", self.other


class ReplyVerdict(_Annotation, frozen=True, tag="verdict"):
    """Whether one reply was good."""

    step: str
    """The id of the reply's last step, anywhere in the rollout's tree."""
    good: bool

    @property
    def subject(self) -> Hashable:
        return "verdict", self.step


Annotation = StepMarks | Preference | ReplyVerdict


def annotations_log(run: Run) -> SideLog[Annotation]:
    return run.side_log("annotations", Annotation)  # type: ignore[arg-type]


def standing(log: SideLog[Annotation], position: int) -> dict[int, list[Annotation]]:
    """The annotations of one task that count, by sample number."""
    return {
        sample: list({(each.by, each.subject): each for each in history}.values())
        for sample, history in log.by_sample(position).items()
    }
