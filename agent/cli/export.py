"""`workings export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from workings.cli.terminal import printable
from workings.common.loading import load
from workings.common.plurals import counted
from workings.runs import exports
from workings.runs.store.run import Run


def export(
    run: Path,
    *,
    out: Annotated[Path, Parameter(alias="-o")],
    format: Annotated[str, Parameter(help=f"One of: {', '.join(exports.FORMATS)}.")] = "messages",
    filter: str | None = None,
    choices: Annotated[exports.Choices | None, Parameter(name="*", negative_none=())] = None,
) -> None:
    """Write a run as training data.

    Choose the format that your trainer loads, such as `sft` for the rollouts that were right, `dpo` for preference
    pairs, or `grpo` for exact tokens with advantages. For example:

        workings export out/run --format sft --out sft.jsonl

    Args:
        run: The run's folder.
        out: The file to write, which must end in `.jsonl` or `.parquet`.
        filter: Your own function, as `file.py:name`. It is given each rollout, and returns whether to keep it.
    """
    result = exports.export(Run(run), format, out, choices, filter=load(filter) if filter else None)
    for path, rows in result.files.items():
        print(printable(f"Wrote {counted(rows, f'{format} row')} to {path}."))
    for reason, count in result.left_out.items():
        print(f"Left out {count:,}: {reason}.")
