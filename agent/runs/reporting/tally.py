"""Running totals over records, in constant memory. The live display and the report count in the same way."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from workings.runs.store.records import Record, Status

_SUMMED = (
    "turns",
    "calls",
    "tool_errors",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "reasoning_tokens",
    "tokens",
)
_TIMED = ("model", "tool", "reward")
_KINDS_OF_FAILURE = 20


@dataclass(slots=True)
class Tally:
    statuses: Counter[Status] = field(default_factory=Counter)
    stop_reasons: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    """Why rollouts are unscored: the first few reasons, each with its count."""
    totals: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_TIMED, 0.0))
    """Summed over rollouts, which overlap, so the shares mean more than the sums."""
    reward: float = 0.0
    cost: float | None = None

    def add(self, record: Record) -> None:
        usage, score = record.usage, record.score
        self.statuses[record.status] += 1
        if score and score.reward is None:
            known = score.reason in self.failures or len(self.failures) < _KINDS_OF_FAILURE
            self.failures[score.reason if known else "other reasons"] += 1
        elif score:
            self.reward += score.reward or 0.0
            self.totals["model_judged"] += score.model_judged
        if usage.cost is not None:
            self.cost = (self.cost or 0.0) + usage.cost
        if usage.stop_reason:
            self.stop_reasons[usage.stop_reason.value] += 1
        self.totals["generated"] += record.line.generated
        self.totals["used_tools"] += usage.calls > 0
        for name in _SUMMED:
            self.totals[name] += getattr(usage, name)
        for name in _TIMED:
            self.seconds[name] += getattr(usage, f"{name}_seconds")

    @property
    def rollouts(self) -> int:
        return self.statuses.total()

    @property
    def scored(self) -> int:
        return self.statuses["right"] + self.statuses["wrong"]

    @property
    def accuracy(self) -> float | None:
        """Right out of scored. Unscored rollouts are left out, not counted as wrong."""
        return ratio(self.statuses["right"], self.scored)

    def figures(self) -> dict[str, Any]:
        totals, generated = self.totals, self.totals["generated"]
        return {
            "rollouts": self.rollouts,
            **{status: self.statuses[status] for status in ("right", "wrong", "unscored", "ungraded")},
            "accuracy": self.accuracy,
            "mean_reward": ratio(self.reward, self.scored),
            "model_judged": totals["model_judged"],
            "tool_call_rate": ratio(totals["used_tools"], generated),
            **{name: totals[name] for name in _SUMMED},
            "tokens_per_rollout": ratio(totals["tokens"], generated),
            "cost": self.cost,
            "stop_reasons": dict(self.stop_reasons.most_common()),
            "unscored_reasons": dict(self.failures.most_common()),
            "time_in": {name: round(seconds, 3) for name, seconds in self.seconds.items()},
        }


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
