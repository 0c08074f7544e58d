"""`workings label`."""

import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from workings.cli.scale import Scale
from workings.cli.terminal import UNSCORED_STATUS, plain
from workings.common.blocking import run_command
from workings.common.flags import flags
from workings.errors import UsageError
from workings.runs.labelling.job import Labelling, label_run, require_forkable
from workings.runs.reporting.summary import labels_found
from workings.runs.settings.run import RunSettings
from workings.runs.store.labels import LabelTally
from workings.runs.store.run import Run
from workings.strategies.settings import StrategySettings

_LINE_SECONDS = 10


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class LabelSettings(RunSettings):
    strategy: Annotated[StrategySettings, Parameter(parse=False)] = field(default_factory=StrategySettings)


def label(
    folder: Path,
    /,
    *,
    how: Annotated[Labelling | None, flags("Labels")] = None,
    settings: LabelSettings | None = None,
    scale: Scale | None = None,
) -> None:
    """Label each step of a run's rollouts as good or bad.

    A step is good if the model can still reach a right answer after it. To find out, the episode is forked at that step
    and continued several times. If the command is stopped, give it again to resume. For example:

        workings label out/run

    It uses the run's own model, tools and rewards, unless you give others, such as a new `--base-url`. A run that was
    made from Python needs `--agent`. The exit status is 3 if a failure left some rollouts without labels, or if nothing
    could be labelled.

    Args:
        folder: The run's folder.
    """
    run, given = Run(folder), settings or LabelSettings()
    require_forkable(run)
    if not run.manifest.settings and not given.agent.agent:
        raise UsageError(
            f"{folder} was made from Python, so it has no settings from which to build its agent. Pass --agent "
            "file.py:name, or call workings.runs.label from Python."
        )
    made = given.over(run, lambda whole: replace(whole, strategy=StrategySettings()))
    tally = run_command(_label(run, made, how or Labelling(), scale or Scale()))
    console = Console(soft_wrap=True)
    console.print(plain(_summary(tally)))
    for verb, reasons in (("Skipped", tally.skipped), ("Failed on", tally.failed)):
        for reason, count in reasons.most_common(10):
            console.print(plain(f"{verb} {count:,}: {reason}", "yellow"))
    if tally.failed or not tally.steps:
        sys.exit(UNSCORED_STATUS)


async def _label(run: Run, settings: RunSettings, how: Labelling, scale: Scale) -> LabelTally:
    notes, last = Console(stderr=True, soft_wrap=True), time.monotonic()

    def progress(tally: LabelTally) -> None:
        nonlocal last
        status.update(plain(_summary(tally)))
        if not notes.is_interactive and time.monotonic() - last > _LINE_SECONDS:
            notes.print(plain(_summary(tally)))
            last = time.monotonic()

    with notes.status("Labelling") as status:
        async with scale.pool(settings) as pool:
            return await label_run(run, pool, how, progress)


def _summary(tally: LabelTally) -> str:
    return f"{labels_found(tally.figures())}. {tally.tokens:,} tokens sampled."
