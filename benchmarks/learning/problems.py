"""Word problems whose numbers are too large for a small model to work with in its head.

The held-out problems come from templates that the training problems never use. To print some as JSON Lines:

    python -m benchmarks.learning.problems train 100
"""

# ruff: noqa: E501
import json
import random
import sys
from collections.abc import Callable
from typing import Any

Template = tuple[str, Callable[[int, int, int, int], int]]
"""`a` has five digits, `b` four, `c` three and `d` two, so that no answer is negative."""

_TRAIN: list[Template] = [
    ("A factory makes {b} {things} a day. How many does it make in {c} days?", lambda a, b, c, d: b * c),
    ("{name} has {a} {things}, sells {b} and then buys {c}. How many are there now?", lambda a, b, c, d: a - b + c),
    ("A truck carries {c} boxes of {b} {things}. {d} {things} break. How many are whole?", lambda a, b, c, d: c * b - d),
    ("{name} earns ${b} a month for {d} months and gets a ${c} bonus. What is the total?", lambda a, b, c, d: b * d + c),
    ("A shop had {a} {things}. It sold {b} on Monday and {c} on Tuesday. How many remain?", lambda a, b, c, d: a - b - c),
    ("A hall has {d} floors with {c} shelves each. A shelf holds {b} {things}. How many fit?", lambda a, b, c, d: d * c * b),
    ("{name} buys {c} {things} at ${d} each and pays ${b} for delivery. What is the bill?", lambda a, b, c, d: c * d + b),
    ("One town has {a} people. Another has {d} times as many. How many live in both?", lambda a, b, c, d: a + a * d),
    ("A store has {a} {things} and gets {d} crates of {c}. How many does it have then?", lambda a, b, c, d: a + d * c),
    ("{name} has ${a} and pays ${d} a day for {c} days. How many dollars are left?", lambda a, b, c, d: a - d * c),
    ("A train goes {b} km out and {c} km back on each trip. How far does it go in {d} trips?", lambda a, b, c, d: (b + c) * d),
    ("{name} sells {c} {things} for ${b} each. Each cost ${d} to make. What is the profit?", lambda a, b, c, d: c * (b - d)),
    ("Three ships carry {a}, {b} and {c} {things}. How many do they carry together?", lambda a, b, c, d: a + b + c),
    ("{name} has {b} {things}. A friend has {c} more than that. How many do they have in all?", lambda a, b, c, d: 2 * b + c),
    ("A mill packs {b} {things} an hour, {d} hours a week. How many in {c} weeks?", lambda a, b, c, d: b * d * c),
    ("{name} wants {a} {things} and has {d} bags of {c}. How many more are needed?", lambda a, b, c, d: a - d * c),
]  # fmt: skip
_HELD_OUT: list[Template] = [
    ("A stadium has {c} rows of {b} seats, and {a} places to stand. How many people fit?", lambda a, b, c, d: c * b + a),
    ("A tank holds {a} litres. It leaks {c} litres an hour. How much is left after {d} hours?", lambda a, b, c, d: a - c * d),
    ("An orchard has {b} trees with {c} pears each. Birds eat {a} pears. How many are left?", lambda a, b, c, d: b * c - a),
    ("A library owns {a} books, lends out {b} and gets {c} back. How many are on its shelves?", lambda a, b, c, d: a - b + c),
    ("Each of {c} pupils pays ${b} for lessons and ${d} for books. What do they pay in all?", lambda a, b, c, d: c * (b + d)),
    ("A printer prints {d} copies of {c} books. Each has {b} pages. How many pages is that?", lambda a, b, c, d: d * c * b),
    ("{name} walks {a} steps a day for {d} days, then {b} more. How many steps is that?", lambda a, b, c, d: a * d + b),
    ("A farm has {b} hens and {d} times as many ducks. How many more ducks than hens?", lambda a, b, c, d: b * d - b),
]  # fmt: skip
TEMPLATES = {"train": _TRAIN, "held-out": _HELD_OUT}

_NAMES = ("Ada", "Bo", "Chen", "Dara", "Eli", "Femi", "Gita", "Hugo")
_THINGS = ("bolts", "candles", "cups", "pens", "tiles", "spoons", "buttons", "bricks")
_RANGES = {"a": (50_001, 99_999), "b": (1_001, 9_999), "c": (101, 999), "d": (12, 49)}


def problems(split: str, count: int) -> list[dict[str, Any]]:
    """The templates take turns, and a longer list begins with the shorter one."""
    chance, rows = random.Random(split), []
    for number in range(count):
        text, solve = TEMPLATES[split][number % len(TEMPLATES[split])]
        values = {name: chance.randint(*bounds) for name, bounds in _RANGES.items()}
        question = text.format(name=chance.choice(_NAMES), things=chance.choice(_THINGS), **values)
        rows.append({"id": f"{split}-{number}", "question": question, "answer": solve(*values.values())})
    return rows


if __name__ == "__main__":
    print("\n".join(json.dumps(row) for row in problems(sys.argv[1], int(sys.argv[2]))))
