"""An environment: a stockroom that the agent keeps, with generated tasks and a customer who asks for more.

    python examples/stockroom.py > tasks.jsonl
    workings run tasks.jsonl --env examples/stockroom.py:Counter --out out/stockroom -n 8

`Stockroom` is also a valid `environment_factory` for TRL. `Counter` adds the customer.
"""

import argparse
import json
import random

ITEMS = ("bolts", "nails", "hinges", "washers", "screws", "brackets", "hooks", "rivets", "springs", "clamps")
BINS = tuple(f"{aisle}{shelf}" for aisle in "ABCD" for shelf in "1234")
SYSTEM = "You keep a stockroom. Use the tools to do what the customer asks, then say what you did."

DIRECT = ("move", "ship")
"""Kinds of request that take one call."""
LOOK_UP = ("move_beside", "ship_all", "swap")
"""Kinds whose calls depend on a look-up."""


class Stockroom:
    """Each change goes in the ledger for good, and the ledger must come to hold just what the customer asked for."""

    copyable = True

    def reset(self, stock, goal, **row):
        self.stock = {entry["item"]: entry for entry in stock}
        self.goal = goal
        self.ledger = []

    def look_up(self, item: str) -> str:
        """Say how many of an item there are, and in which bin.

        Args:
            item: The item's name.
        """
        entry = self._entry(item)
        return f"There are {entry['count']} {entry['item']} in bin {entry['bin']}."

    def move(self, item: str, bin: str) -> str:
        """Move an item to a bin.

        Args:
            item: The item's name.
            bin: The bin's name, such as A1.
        """
        entry, bin = self._entry(item), bin.upper().removeprefix("BIN").strip()
        if bin not in BINS:
            raise ValueError(f"There is no bin {bin}.")
        entry["bin"] = bin
        self.ledger.append(f"{entry['item']} to {bin}")
        return f"The {entry['item']} are now in bin {bin}."

    def ship(self, item: str, quantity: int) -> str:
        """Send some of an item to the customer.

        Args:
            item: The item's name.
            quantity: How many to send.
        """
        entry = self._entry(item)
        if not 0 < quantity <= entry["count"]:
            raise ValueError(f"{quantity} {entry['item']} cannot be shipped.")
        entry["count"] -= quantity
        self.ledger.append(f"{quantity} {entry['item']} shipped")
        return f"Shipped {quantity} {entry['item']}."

    def get_reward(self) -> float:
        return float(sorted(self.ledger) == sorted(self.goal))

    def _entry(self, item):
        name = item.lower().strip()
        if not (entry := self.stock.get(name) or self.stock.get(f"{name}s")):
            raise ValueError(f"There is no item called {item}. There are: {', '.join(self.stock)}.")
        return entry


class Counter(Stockroom):
    """A scripted customer, who makes the next request whenever the agent has spoken."""

    def reset(self, later=(), **row):
        super().reset(**row)
        self.later = list(later)

    def get_reply(self, message: str) -> str | None:
        return self.later.pop(0) if self.later else None


def tasks(count, seed=0, kinds=DIRECT, requests=1):
    """Rows for `reset`. Each request of a task has its `reference` calls. More than one request needs `Counter`."""
    return [_task(random.Random(f"{seed}-{number}"), f"{seed}-{number}", kinds, requests) for number in range(count)]


def _task(rng, id, kinds, requests):
    items = rng.sample(ITEMS, 2 * requests + 1)
    bins = rng.sample(BINS, len(items))
    stock = [{"item": item, "count": rng.randint(5, 60), "bin": bin} for item, bin in zip(items, bins, strict=True)]
    asked = [_request(rng, rng.choice(kinds), *stock[2 * turn : 2 * turn + 2]) for turn in range(requests)]
    rng.shuffle(stock)
    solved = Stockroom()
    solved.reset([dict(entry) for entry in stock], goal=None)
    for name, arguments in (call for _, calls in asked for call in calls):
        getattr(solved, name)(**arguments)
    return {
        "id": id,
        "prompt": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": asked[0][0]}],
        "later": [text for text, _ in asked[1:]],
        "stock": stock,
        "goal": solved.ledger,
        "reference": [[{"name": name, "arguments": arguments} for name, arguments in calls] for _, calls in asked],
    }


def _request(rng, kind, entry, other):
    """Its words, and the calls that meet it."""
    item, bin, quantity = entry["item"], rng.choice([b for b in BINS if b != entry["bin"]]), rng.randint(2, 4)
    return {
        "move": (f"Please put the {item} in bin {bin}.", [("move", {"item": item, "bin": bin})]),
        "ship": (f"Please send me {quantity} {item}.", [("ship", {"item": item, "quantity": quantity})]),
        "move_beside": (
            f"Please put the {item} in the bin that holds the {other['item']}.",
            [("look_up", {"item": other["item"]}), ("move", {"item": item, "bin": other["bin"]})],
        ),
        "ship_all": (
            f"Please send me all the {item} that you have.",
            [("look_up", {"item": item}), ("ship", {"item": item, "quantity": entry["count"]})],
        ),
        "swap": (
            f"Please swap the bins of the {item} and the {other['item']}.",
            [
                ("look_up", {"item": item}),
                ("look_up", {"item": other["item"]}),
                ("move", {"item": item, "bin": other["bin"]}),
                ("move", {"item": other["item"], "bin": entry["bin"]}),
            ],
        ),
    }[kind]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print tasks for the stockroom, as JSON Lines.")
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=DIRECT + LOOK_UP, default=DIRECT)
    parser.add_argument("--requests", type=int, choices=range(1, 5), default=3)
    for task in tasks(**vars(parser.parse_args())):
        print(json.dumps(task))
