"""`workings compare`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.table import Column, Table

from workings.cli.terminal import plain, print_json
from workings.common.flags import Switch
from workings.common.plurals import counted
from workings.runs.reporting import comparison
from workings.runs.store.run import Run

_LISTED = 10
_FEWEST = 5
"""Fewer tasks than this say too little about how much tasks vary for an interval to be shown."""
Found = Mapping[str, Any]


def compare(a: Path, b: Path, /, *, json: Switch = False, by: comparison.Pairing = "content") -> None:
    """Test whether one run did better than another.

    This compares the tasks that both runs scored. It gives the differences in accuracy, reward and tokens, each with a
    95% interval and a p-value, and lists the tasks whose results changed. For example:

        workings compare out/before out/after

    Args:
        a: The folder of the first run, which is the baseline.
        b: The folder of the second run.
        json: Print the comparison as JSON, with every task whose result changed.
        by: How to match the tasks of the two runs: by their question and answer, or by their id.
    """
    found = comparison.compare(Run(a), Run(b), by=by)
    if json:
        print_json(found, indent=2)
    else:
        Console().print(*_parts(found), sep="\n")


def _parts(found: Found) -> Iterator[RenderableType]:
    for name in "ab":
        side = found[name]
        alone = f", {side['only_here']:,} of them in this run only" * bool(side["only_here"])
        yield plain(f"{name.upper()}  {side['run']}: {side['model']}, {counted(side['tasks'], 'task')}{alone}")
    unscored = f" Another {found['not_scored_in_both']:,} are not scored in both." * bool(found["not_scored_in_both"])
    yield plain(f"\nOn the {counted(found['tasks'], 'task')} that they share:{unscored}")
    yield _figures(found)
    yield plain(f"\n{_conclusion(found['accuracy'])}", "bold")
    for warning in found["warnings"]:
        yield plain(warning, "yellow")
    for way, flips in found["flipped"].items():
        if flips:
            more = f" The first {_LISTED} follow, and --json has all." * (len(flips) > _LISTED)
            yield plain(f"\nB did {way} on {len(flips):,} of the tasks.{more}")
            yield _flips(flips[:_LISTED])


def _figures(found: Found) -> Table:
    table = Table("", "A", "B", "B - A", "95% interval", "p-value", box=None, pad_edge=False)
    rows = {"Accuracy": ("accuracy", ".1%"), "Mean reward": ("reward", ".3f"), "Tokens a rollout": ("tokens", ",.1f")}
    if all(found["reward"][name] == found["accuracy"][name] for name in "ab"):
        del rows["Mean reward"]
    for title, (name, form) in rows.items():
        each = found[name]
        p = f"{each['p_value']:.4f}" if each["p_value"] >= 0.0001 else "< 0.0001"
        interval = f"{each['low']:+{form}} to {each['high']:+{form}}" if found["tasks"] >= _FEWEST else "n/a"
        table.add_row(title, f"{each['a']:{form}}", f"{each['b']:{form}}", f"{each['difference']:+{form}}", interval, p)
    return table


def _conclusion(accuracy: Found) -> str:
    if accuracy["p_value"] >= 0.05:
        return "These tasks do not show that either run is more accurate (p is 0.05 or more)."
    return f"B is {'more' if accuracy['difference'] > 0 else 'less'} accurate than A (p is below 0.05)."


def _flips(flips: Sequence[Found]) -> Table:
    question = Column("Question", no_wrap=True, ratio=1)
    task = Column("Task", overflow="fold", max_width=30)
    table = Table(task, "Right in A", "Right in B", question, box=None, pad_edge=False, expand=True)
    for flip in flips:
        ids = " / ".join(dict.fromkeys(flip[name]["task_id"] for name in "ab"))
        counts = (f"{flip[name]['right']} of {flip[name]['scored']}" for name in "ab")
        table.add_row(plain(ids), *counts, plain(" ".join(flip["question"].split())))
    return table
