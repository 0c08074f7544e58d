"""How online training's reward moved from one update to the next."""

from typing import Any

from workings.runs.store.records import Group


class Updates:
    def __init__(self) -> None:
        self._sums: dict[int, tuple[int, int, float]] = {}

    def add(self, group: Group) -> None:
        for record in group.records:
            if (update := record.line.update) is None or record.reward is None:
                continue
            if update < next(reversed(self._sums), 0):  # A job that resumed does again all after its checkpoint.
                self._sums = {number: sums for number, sums in self._sums.items() if number < update}
            scored, right, reward = self._sums.get(update, (0, 0, 0.0))
            self._sums[update] = scored + 1, right + (record.status == "right"), reward + record.reward

    def figures(self) -> list[dict[str, Any]]:
        return [
            {"update": update, "scored": scored, "accuracy": right / scored, "mean_reward": reward / scored}
            for update, (scored, right, reward) in self._sums.items()
        ]
