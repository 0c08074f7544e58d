"""A run's figures as a table for the terminal. Several runs stand side by side."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich.table import Table

from workings.cli.terminal import plain

Figures = Mapping[str, Any]


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def time_shares(seconds: Mapping[str, float]) -> str:
    whole = sum(seconds.values()) or 1
    names = {"model": "model", "tool": "tools", "reward": "rewards"}
    return ", ".join(f"{names[name]} {part / whole:.0%}" for name, part in seconds.items())


def tools_used(tools: Mapping[str, Mapping[str, str]]) -> str:
    """Each tool with what it said of itself, such as its sandbox."""
    said = {name: ", ".join(f"{key}: {fact[:40]}" for key, fact in facts.items()) for name, facts in tools.items()}
    return ", ".join(f"{name} ({facts})" if facts else name for name, facts in said.items()) or "none"


def _counts(counts: Mapping[str, int], separator: str = ", ") -> str:
    return separator.join(f"{count:,} {name}" for name, count in counts.items() if count)


def _accuracy(run: Figures) -> str:
    if run["accuracy"] is None:
        return "n/a: nothing was scored" + (", as no answers were found (see --answer-column)" * bool(run["ungraded"]))
    notes = [f"{run['right']:,} of {run['right'] + run['wrong']:,} scored"]
    notes += [f"{run['model_judged']:,} model-judged"] * bool(run["model_judged"])
    notes += ["guided by the answer key, so no measure of the model"] * run["guided"]
    return f"{percent(run['accuracy'])} ({'; '.join(notes)})"


def _tokens(run: Figures) -> str:
    rates = {"a rollout": run["tokens_per_rollout"], "tokens/s": run["tokens_per_second"]}
    return ", ".join([f"{run['tokens']:,} in all", *(f"{rate:,.1f} {unit}" for unit, rate in rates.items() if rate)])


ROWS: dict[str, Callable[[Figures], str]] = {
    "Run": lambda run: run["run"],
    "Model": lambda run: f"{run['model']} ({run['engine']}, {'token-exact' if run['token_exact'] else 'text only'})",
    "Tools": lambda run: tools_used(run["tools"]),
    "Strategy": lambda run: run["strategy"],
    "Rollouts": lambda run: f"{run['rollouts']:,} of {run['tasks']:,} tasks",
    "Not run": lambda run: _counts({"rollouts": run["not_run"]}),
    "Accuracy": _accuracy,
    "Mean reward": lambda run: "" if run["mean_reward"] == run["accuracy"] else f"{run['mean_reward']:.3f}",
    "Mixed groups": lambda run: f"{run['mixed_groups']:,}" if run["samples"] > 1 else "",
    "Tool-call rate": lambda run: (
        f"{percent(run['tool_call_rate'])} of rollouts ({run['calls']:,} calls, {run['tool_errors']:,} errors)"
    ),
    "Tokens": _tokens,
    "Time": lambda run: f"{run['seconds']:,.1f} s: {time_shares(run['time_in'])}",
    "Stop reasons": lambda run: _counts(run["stop_reasons"]),
    "Ungraded": lambda run: _counts({"with no answer key": run["ungraded"]}),
    "Unscored": lambda run: f"{run['unscored']:,}",
    "Why unscored": lambda run: _counts({f"× {why[:300]}": n for why, n in run["unscored_reasons"].items()}, "\n"),
    "Damaged lines": lambda run: _counts({"were skipped": run["damaged_lines"]}),
}
"""A row that is empty for every run is left out."""


def figures_table(runs: Sequence[Figures]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    for _ in runs:
        table.add_column(overflow="fold")
    for label, cell in ROWS.items():
        if any(cells := [cell(run) for run in runs]):
            table.add_row(label, *(plain(text, "bold" if label in ("Run", "Accuracy") else "") for text in cells))
    return table
