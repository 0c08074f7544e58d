"""A run's figures in words, the same for the terminal and the page."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workings.common.plurals import counted

Figures = Mapping[str, Any]


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def time_shares(seconds: Mapping[str, float]) -> str:
    whole = sum(seconds.values()) or 1
    names = {"model": "model", "tool": "tools", "reward": "rewards"}
    return ", ".join(f"{names[name]} {part / whole:.0%}" for name, part in seconds.items())


def _shortened(fact: str) -> str:
    return fact if len(fact) <= 80 else f"{fact[:79]}…"


def tools_used(tools: Mapping[str, Mapping[str, str]]) -> str:
    """Each tool with what it said of itself, such as its sandbox."""
    said = {
        name: ", ".join(f"{key}: {_shortened(fact)}" for key, fact in facts.items()) for name, facts in tools.items()
    }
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


def _training(run: Figures) -> str:
    ends = {each["update"]: each["mean_reward"] for each in run["updates"][:1] + run["updates"][-1:]}
    return ", and ".join(f"mean reward {reward:.3f} at update {update:,}" for update, reward in ends.items())


def _tokens(run: Figures) -> str:
    rates = {"a rollout": run["tokens_per_rollout"], "tokens/s": run["tokens_per_second"]}
    return ", ".join([f"{run['tokens']:,} in all", *(f"{rate:,.1f} {unit}" for unit, rate in rates.items() if rate)])


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


def _cost(run: Figures) -> str:
    return "" if run["cost"] is None else f"{dollars(run['cost'])}, {dollars(run['cost'] / run['rollouts'])} a rollout"


def _cut_off(run: Figures) -> str:
    """Says so when a limit, and not the model, decided a tenth of the rollouts or more."""
    flags = {name: f"--{name.replace('_', '-')} (now {limit:,})" for name, limit in run["limits"].items() if limit}
    tokens = " or ".join(flags[name] for name in ("max_turn_tokens", "max_tokens") if name in flags)
    remedies = {
        "max_tokens": f"ran out of tokens before they answered. Raise {tokens or '--max-turn-tokens'}",
        "max_steps": f"ran out of steps before they answered. Raise {flags.get('max_steps', '--max-steps')}",
        "context_overflow": "outgrew the model's context. Serve it with a longer one",
    }
    ended = sum(run["stop_reasons"].values())
    return "\n".join(
        f"{count:,} of {ended:,} rollouts {remedies[reason]}."
        for reason, count in run["stop_reasons"].items()
        if reason in remedies and count * 10 >= ended
    )


def labels_found(labels: Figures) -> str:
    return (
        f"{counted(labels['rollouts'], 'rollout')} labelled, {labels['with_error']:,} with a bad step. "
        f"Steps: {labels['good']:,} good and {labels['bad']:,} bad; "
        f"{labels['measured']:,} measured and {labels['inferred']:,} inferred"
        + ("" if labels["cost"] is None else f". Labelling cost {dollars(labels['cost'])}")
    )


def _people(people: Figures) -> str:
    kinds = {"steps": people["steps"], "pairs": people["pairs"], "replies": people["replies"]}
    return "\n".join(f"{kind}: {_counts(counts)}" for kind, counts in kinds.items() if counts)


def _agreement(agreement: Figures) -> str:
    names = {
        "steps": "steps with their labels",
        "first_errors": "first errors with the labels'",
        "pairs": "pairs with their rewards",
        "replies": "replies with their scores",
    }
    return "\n".join(
        f"{percent(found['agree'] / found['of'])} of {found['of']:,} {names[kind]}"
        + ("" if found.get("kappa") is None else f" (kappa {found['kappa']:.2f})")
        for kind, found in agreement.items()
        if found["of"]
    )


_TAUGHT = {name: f"{name}, which the prompt teaches the model" for name in ("code_fence", "react_text")}

_ROWS: dict[str, Callable[[Figures], str]] = {
    "Run": lambda run: run["run"],
    "Model": lambda run: f"{run['model']} ({run['engine']}, {'token-exact' if run['token_exact'] else 'text only'})",
    "Tools": lambda run: "" if run["harness"] else tools_used(run["tools"]),
    "Call syntax": lambda run: _TAUGHT.get(run["tool_format"], "") if run["tools"] else "",
    "Strategy": lambda run: "" if run["harness"] else run["strategy"],
    "Harness": lambda run: run["harness"] or "",
    "Rollouts": lambda run: f"{run['rollouts']:,}, from {counted(run['tasks'], 'task')}",
    "Not shared": lambda run: _counts({"tasks that another of these runs lacks": run.get("unshared_tasks", 0)}),
    "Not run": lambda run: _counts({"rollouts": run["not_run"]}),
    "Accuracy": _accuracy,
    "Mean reward": lambda run: "" if run["mean_reward"] == run["accuracy"] else f"{run['mean_reward']:.3f}",
    "Training": _training,
    "Mixed groups": lambda run: f"{run['mixed_groups']:,}" if run["samples"] > 1 else "",
    "Tool-call rate": lambda run: (
        f"{percent(run['tool_call_rate'])} of rollouts "
        f"({counted(run['calls'], 'call')}, {counted(run['tool_errors'], 'error')})"
    ),
    "Tokens": _tokens,
    "Thinking": lambda run: _counts({f"of {run['output_tokens']:,} output tokens": run["reasoning_tokens"]}),
    "Input tokens": lambda run: _counts({"in all": run["input_tokens"], "of them cached": run["cached_tokens"]}),
    "Cost": _cost,
    "Time": lambda run: f"{run['seconds']:,.1f} s: {time_shares(run['time_in'])}",
    "Stop reasons": lambda run: _counts(run["stop_reasons"]),
    "Cut off": _cut_off,
    "Ungraded": lambda run: _counts({"with no answer key": run["ungraded"]}),
    "Unscored": lambda run: f"{run['unscored']:,}",
    "Why unscored": lambda run: _counts({f"× {why[:300]}": n for why, n in run["unscored_reasons"].items()}, "\n"),
    "Step labels": lambda run: labels_found(run["labels"]) if run["labels"]["rollouts"] else "",
    "Not labelled": lambda run: _counts({f"as {why}": n for why, n in run["labels"]["skipped"].items()}, "\n"),
    "Annotations": lambda run: _people(run["annotations"]),
    "Agreement": lambda run: _agreement(run["agreement"]),
    "Damaged lines": lambda run: _counts({"were skipped": run["damaged_lines"]}),
}


def different_tasks(runs: Sequence[Figures]) -> str | None:
    if not any(run.get("unshared_tasks") for run in runs):
        return None
    counts = "; ".join(f"{run['tasks'] - run['unshared_tasks']:,} of {run['tasks']:,} in {run['run']}" for run in runs)
    return (
        f"These runs did not answer the same tasks (shared: {counts}), and each one's figures cover all of its own. "
        "`workings compare A B` uses only the shared ones."
    )


def summary_rows(runs: Sequence[Figures]) -> dict[str, list[str]]:
    """A cell for each run, by the row's name. A row that is empty for every run is left out."""
    return {name: cells for name, cell in _ROWS.items() if any(cells := [cell(run) for run in runs])}
