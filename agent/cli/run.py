"""`workings run`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from rich.console import Console

from workings.cli.config import Config, from_environment_and_file
from workings.cli.figures import figures_table
from workings.cli.progress import showing
from workings.cli.scale import Scale
from workings.cli.terminal import UNSCORED_STATUS, plain
from workings.common.blocking import run_command
from workings.common.flags import flags
from workings.common.plurals import counted
from workings.environments.adapters.names import ADAPTERS
from workings.environments.workspace.columns import has_tests
from workings.runs.generation.batch import Batch, OpenBatch, open_batch
from workings.runs.reporting.report import figures
from workings.runs.reporting.summary import dollars, tools_used
from workings.runs.settings.run import RunSettings
from workings.runs.store.run import Run
from workings.runs.tasks import Layout
from workings.task import Key

run = App(name="run", config=from_environment_and_file)

_TASKS_HELP = (
    "A JSONL, JSON, CSV, TSV or Parquet file, a Hugging Face data set, or a folder of Harbor tasks. With the matching "
    f"`--env`, it can also be {' or '.join(f'`{name}:{each.choice}`' for name, each in ADAPTERS.items())}."
)


@run.default
def generate(
    tasks: Annotated[str, Parameter(help=_TASKS_HELP)],
    *,
    out: Annotated[Path, Parameter(alias="-o")],
    samples: Annotated[int, Parameter(alias="-n")] = 1,
    limit: int | None = None,
    seed: int = 0,
    mixed_groups: int | None = None,
    max_cost: float | None = None,
    config: Config = None,
    layout: Annotated[Layout | None, flags("Tasks")] = None,
    settings: RunSettings | None = None,
    scale: Scale | None = None,
) -> None:
    """Have a model attempt a set of tasks, and score each attempt.

    Each attempt is called a rollout, and is saved in the folder that `--out` names. If the command is stopped, give it
    again to resume. For example:

        workings run tasks.jsonl --out out/run -n 8 --base-url http://localhost:8000

    The exit status is 0 if every rollout is complete, 3 if some could not be scored or `--max-cost` stopped the run,
    and 2 after an error.

    Args:
        out: The folder to save the run in.
        samples: How many rollouts to sample for each task.
        limit: Use only this many tasks, from the start of the file.
        seed: The seed from which each rollout's own seed is derived.
        mixed_groups: Stop once this many tasks have rollouts whose rewards differ (dynamic sampling).
        max_cost: Stop before the run costs more than about this many dollars.
    """
    settings = (settings or RunSettings()).for_tasks(tasks)
    layout = layout or Layout()
    batch = Batch(tasks, out, samples, limit, seed, mixed_groups, layout, max_cost)
    if run_command(_generate(batch, settings, scale or Scale())):
        sys.exit(UNSCORED_STATUS)


async def _generate(batch: Batch, settings: RunSettings, scale: Scale) -> int:
    notes = Console(stderr=True, soft_wrap=True)
    async with scale.pool(settings) as pool, open_batch(batch, pool) as opened:
        notes.print(plain(_opening(opened)))
        for note in opened.screening.notes():
            notes.print(plain(note, "yellow"))
        own_reward = settings.rewards.reward or opened.plan.run.manifest.fixed.get("environment")
        if not own_reward and all(task.key == Key() and not has_tests(task.extra) for task in opened.plan.run.tasks()):
            notes.print(plain("No task has an answer, so nothing will be graded. See --answer-column.", "yellow"))
        try:
            async with showing(opened, notes):
                await opened.work()
        except asyncio.CancelledError:
            notes.print(plain("Stopped. What was finished is kept, and the same command resumes.", "yellow"))
            raise
        finally:
            Console().print(figures_table([figures(Run(batch.out))]))
    progress = opened.plan.progress
    if (spending := opened.plan.spending).reached:
        notice = f"Stopped at {dollars(spending.spent)}, as more would pass --max-cost. With a higher one, it resumes."
        notes.print(plain(notice, "yellow"))
    elif progress.mixed < (batch.mixed_groups or 0):
        notes.print(plain(f"The tasks ran out at {progress.mixed} of {batch.mixed_groups} mixed groups.", "yellow"))
    if unscored := progress.tally.statuses["unscored"]:
        notes.print(plain(f"{unscored:,} rollouts are unscored. The same command tries them again.", "yellow"))
    return unscored + spending.reached


def _opening(opened: OpenBatch) -> str:
    manifest, progress = opened.plan.run.manifest, opened.plan.progress
    tools = tools_used(manifest.tool_facts)
    agent = f"Harness: {harness}" if (harness := manifest.fixed.get("harness")) else f"Tools: {tools}"
    done = f", of which {progress.resumed:,} are done already" if progress.resumed else ""
    return f"{counted(progress.total, 'rollout')}{done}. Model: {manifest.policy.model}. {agent}."
