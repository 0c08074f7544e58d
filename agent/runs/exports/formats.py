"""The table of formats, and what they share: the filters, and a file that appears whole or not at all."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from workings.errors import UsageError
from workings.rewards.groups import mixed
from workings.runs.exports.base import Choices, Context, Format, Row, Selection
from workings.runs.exports.grpo import GRPO
from workings.runs.exports.messages import MESSAGES
from workings.runs.exports.writers import WRITERS
from workings.runs.files import replacing
from workings.runs.records import Group, Record
from workings.runs.store import Run

FORMATS: dict[str, Format] = {"messages": MESSAGES, "grpo": GRPO}


@dataclass(frozen=True, slots=True)
class Exported:
    rows: int
    left_out: dict[str, int]
    """Rollouts, by reason."""


def export(run: Run, format: str, out: str | os.PathLike[str], choices: Choices | None = None) -> Exported:
    """Write a run as `.jsonl` or `.parquet`. If that fails, or gives no rows, an existing file is left as it was."""
    path = Path(out)
    if format not in FORMATS:
        raise UsageError(f"There is no format {format!r}. Choose from: {', '.join(FORMATS)}.")
    if path.suffix.lower() not in WRITERS or path.is_dir():
        raise UsageError(f"Cannot write to {path}. Give a file whose name ends in {' or '.join(WRITERS)}.")
    if run.owns(path):
        raise UsageError(f"{path} is part of the run. Give another name.")
    chosen, context = FORMATS[format], Context(run, choices or Choices())
    chosen.check(run)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        rows = WRITERS[path.suffix.lower()](draft, chosen.columns, _rows(chosen, context))
        if not rows:
            why = ", ".join(f"{count} {reason}" for reason, count in context.left_out.items())
            raise UsageError(f"There is nothing to export. {f'Left out: {why}' if why else 'The run has no rollouts'}.")
    return Exported(rows, dict(context.left_out.most_common()))


def _rows(format: Format, context: Context) -> Iterator[Row]:
    for group in context.run.groups():
        kept = []
        for record in group.records:
            if reason := _reason_to_drop(record, group, context.choices):
                context.left_out[reason] += 1
            else:
                kept.append(record)
        if kept:
            yield from format.rows(Selection(group, replace(group, records=kept)), context)


def _reason_to_drop(record: Record, group: Group, choices: Choices) -> str | None:
    if choices.mixed_only and not mixed([each.reward for each in group.records]):
        return "in groups with no spread"
    if choices.min_reward is not None:
        if record.reward is None:
            return record.status
        if record.reward < choices.min_reward:
            return "below the least reward"
    return None
