"""`workings report`."""

import json as json_module
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from workings.cli.curve import scaling_view
from workings.cli.figures import figures_table
from workings.errors import UsageError
from workings.runs.report import figures, find_rollout
from workings.runs.store import Run

Switch = Annotated[bool, Parameter(negative=())]


def report(
    *runs: Path, json: Switch = False, show: Switch = False, task: str | None = None, sample: int | None = None
) -> None:
    """Show a run's figures and trajectories. The run may still be going.

    Args:
        runs: One run's folder, or several to compare.
        json: Print the figures as JSON: an object for one run, and a list for several.
        show: Show one whole trajectory first, a right one that used a tool if there is one.
        task: Show a trajectory of the task with this id.
        sample: Show the trajectory with this sample number.
    """
    if not runs:
        raise UsageError("Give the folder of a run: workings report DIR.")
    show = show or task is not None or sample is not None
    if show and json:
        raise UsageError("--json prints only figures. For trajectories as JSON, use: workings export --format messages")
    opened = [Run(folder) for folder in runs]
    results = [figures(run) for run in opened]
    if json:
        print(json_module.dumps(results if len(results) > 1 else results[0], indent=2))
        return
    console = Console()
    if show:
        from workings.cli.rollout import rollout_view

        for run in opened:
            console.print(rollout_view(find_rollout(run, task, sample)), "")
    console.print(figures_table(results))
    if scaling := scaling_view(results):
        console.print(scaling)
