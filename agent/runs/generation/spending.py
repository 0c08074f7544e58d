"""Keeps a run within a sum of money, by starting only the rollouts that it can expect to pay for."""

from dataclasses import dataclass

from workings.errors import UsageError
from workings.runs.store.records import Usage


@dataclass(slots=True)
class Spending:
    limit: float | None = None
    """In dollars, for the whole run, with what it spent before any resume."""
    spent: float = 0.0
    priced: int = 0
    """How many rollouts that paid for."""
    reached: bool = False
    """Whether the limit left rollouts undone."""

    def add(self, usage: Usage) -> None:
        self.spent += usage.cost or 0.0
        self.priced += usage.cost is not None
        if self.limit is not None and usage.input_tokens and not self.priced:
            raise UsageError(
                "--max-cost cannot be enforced, because the model's price is not known. Use --limit instead."
            )

    def allows(self, more: int, running: int) -> bool:
        """Whether so many rollouts may start beside those running.

        The number at once grows with the number paid for, so that a few cheap ones cannot open the whole run.
        """
        if self.limit is None:
            return True
        expected = (running + more) * self.spent / max(self.priced, 1)
        return running <= 2 * self.priced and self.spent + expected <= self.limit
