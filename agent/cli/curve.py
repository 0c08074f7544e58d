"""Accuracy against tokens in the terminal: a table of pass@k and maj@k, and a plot of them."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from string import ascii_uppercase
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from workings.cli.terminal import plain

Figures = Mapping[str, Any]

_WIDTH, _HEIGHT = 64, 12
_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")


def scaling_view(runs: Sequence[Figures]) -> RenderableType | None:
    """Each run has a letter: a capital marks its maj@k, and a small one its pass@k where that is higher."""
    table = Table("", "Run", "k", "Tokens", "maj@k (95% interval)", "pass@k (95% interval)", box=None)
    marks: list[tuple[float, float, Text]] = []
    for run, letter, colour in zip(runs, cycle(ascii_uppercase), cycle(_COLOURS)):
        name = f"{run['strategy']}{' (guided by the key)' * run['guided']}"
        for point in run["scaling"]:
            majority, passes = point["maj_at_k"], point["pass_at_k"]
            cells = [name, str(point["k"]), f"{point['tokens']:,.0f}", _interval(majority), _interval(passes)]
            table.add_row(Text(letter, colour), *map(plain, cells))
            place = math.log10(max(point["tokens"], 1))
            marks.insert(0, (place, passes["mean"], Text(letter.lower(), f"dim {colour}")))
            marks.append((place, majority["mean"], Text(letter, f"bold {colour}")))
    if not marks:
        return None
    return Group("", table, "", *_plot(marks)) if table.row_count > 1 else Group("", table)


def _interval(estimate: Mapping[str, float]) -> str:
    return f"{estimate['mean']:.1%} ({estimate['low']:.1%} to {estimate['high']:.1%})"


def _plot(marks: Sequence[tuple[float, float, Text]]) -> list[Text]:
    """Later marks cover earlier ones."""
    left, right = min(x for x, _, _ in marks), max(x for x, _, _ in marks)
    top = max(y for _, y, _ in marks) or 1
    cells = {
        (round(y / top * _HEIGHT), round((x - left) / (right - left or 1) * (_WIDTH - 1))): mark for x, y, mark in marks
    }
    lines = []
    for row in range(_HEIGHT, -1, -1):
        axis = f"{row / _HEIGHT * top:6.1%} ┤" if row % 4 == 0 else f"{'':6} │"
        lines.append(Text.assemble((axis, "dim"), *(cells.get((row, column), " ") for column in range(_WIDTH))))
    ends = f"{10**left:<10,.0f}{'tokens a task, log scale':^{_WIDTH - 20}}{10**right:>10,.0f}"
    key = "Capitals are maj@k. Small letters are pass@k, which needs the answer key."
    return [*lines, Text(f"{'':6} └{'─' * _WIDTH}\n{'':8}{ends}\n{key}", "dim")]
