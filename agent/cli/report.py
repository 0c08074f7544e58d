"""`workings report`."""

import sys
from pathlib import Path

from rich.console import Console

from workings.cli.curve import scaling_view
from workings.cli.figures import figures_table
from workings.cli.terminal import plain, print_json, printable
from workings.common.flags import Switch
from workings.common.plurals import counted
from workings.errors import UsageError
from workings.runs.reporting.report import figures, find_rollout, side_by_side
from workings.runs.reporting.summary import different_tasks
from workings.runs.store.run import Run


def report(
    *runs: Path,
    json: Switch = False,
    show: Switch = False,
    task: str | None = None,
    sample: int | None = None,
    html: Path | None = None,
    detail: int | None = None,
    tokenizer: str | None = None,
) -> None:
    """Show a run's accuracy, other statistics and rollouts.

    The run may still be in progress. For example:

        workings report out/run --show
        workings report out/run --html report.html

    Args:
        runs: One run's folder, or several to show side by side.
        json: Print the statistics as JSON: an object for one run, and a list for several.
        show: Also show one whole rollout. A right one that used a tool is preferred.
        task: Show a rollout of the task with this id. With `--html`, the page includes that task and opens on it.
        sample: Show the rollout with this sample number.
        html: Write a web page with plots and rollouts to this file. It needs no server and no network.
        detail: About how many rollouts the page includes in full, 2,000 by default. Its statistics cover them all.
        tokenizer: The tokenizer that shows the page's tokens as text, as a Hugging Face name or a folder. By default,
            the run's own.
    """
    if not runs:
        raise UsageError("Give the folder of a run: workings report DIR.")
    if html:
        if json or show or sample is not None:
            raise UsageError("--html writes a page, so it cannot be combined with --json, --show or --sample.")
        _write_page([Run(folder) for folder in runs], html, detail, task, tokenizer)
        return
    if detail is not None or tokenizer:
        raise UsageError("--detail and --tokenizer are for the page: add --html FILE.")
    show = show or task is not None or sample is not None
    if show and json:
        raise UsageError(
            "--json prints only statistics. For trajectories as JSON, use: workings export --format messages"
        )
    opened = [Run(folder) for folder in runs]
    results = side_by_side(opened, [figures(run) for run in opened])
    if json:
        print_json(results if len(results) > 1 else results[0], indent=2)
        return
    console = Console()
    if show:
        from workings.cli.rollout import rollout_view

        for run in opened:
            console.print(rollout_view(find_rollout(run, task, sample)), "")
    console.print(figures_table(results))
    if scaling := scaling_view(results):
        console.print(scaling)
    if warning := different_tasks(results):
        console.print(plain(f"\n{warning}", "yellow"))


def _write_page(runs: list[Run], out: Path, detail: int | None, task: str | None, tokenizer: str | None) -> None:
    from workings.runs.viewer.page import DETAIL, write_page

    page = write_page(runs, out, detail=DETAIL if detail is None else detail, task=task, tokenizer=tokenizer)
    for note in page.notes:
        print(printable(f"The loss mask has counts and no text: use --tokenizer. {note}"), file=sys.stderr)
    rollouts = counted(page.rollouts, "rollout")
    print(printable(f"Wrote {out}: figures over {rollouts}, and {page.shown:,} of them in full."))
