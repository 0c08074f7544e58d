"""`workings label`."""

import asyncio
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from workings.cli.options import Options, flags
from workings.cli.scale import Scale
from workings.cli.terminal import plain
from workings.runs.labels import Labelling, label_run
from workings.runs.step_labels import LabelTally
from workings.runs.store import Run
from workings.strategies.settings import StrategySettings

_LINE_SECONDS = 10


def label(
    folder: Path,
    /,
    *,
    how: Annotated[Labelling | None, flags("Labels")] = None,
    base_url: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    scale: Scale | None = None,
) -> None:
    """Label each step of a run by rolling out from it. The same command resumes.

    The exit status is 3 if a failure left some rollouts without labels.

    Args:
        folder: A run's folder. The model, tools and rewards are those that it was made with.
        base_url: Where the run's model is served now, if it has moved.
    """
    run = Run(folder)
    options = Options.from_run(run)
    model = replace(options.model, base_url=base_url or options.model.base_url)
    options = replace(options, model=model, strategy=StrategySettings())
    tally = asyncio.run(_label(run, options, how or Labelling(), scale or Scale()))
    console = Console(soft_wrap=True)
    console.print(plain(_summary(tally)))
    for verb, reasons in (("Skipped", tally.skipped), ("Failed on", tally.failed)):
        for reason, count in reasons.most_common(10):
            console.print(plain(f"{verb} {count:,}: {reason}", "yellow"))
    if tally.failed:
        sys.exit(3)


async def _label(run: Run, options: Options, how: Labelling, scale: Scale) -> LabelTally:
    notes, last = Console(stderr=True, soft_wrap=True), time.monotonic()

    def progress(tally: LabelTally) -> None:
        nonlocal last
        status.update(plain(_summary(tally)))
        if not notes.is_interactive and time.monotonic() - last > _LINE_SECONDS:
            notes.print(plain(_summary(tally)))
            last = time.monotonic()

    with notes.status("Labelling") as status:
        async with scale.pool(options) as pool:
            return await label_run(run, pool, how, progress)


def _summary(tally: LabelTally) -> str:
    steps = tally.steps
    return (
        f"{tally.rollouts - tally.skipped.total():,} rollouts labelled, {tally.with_error:,} with a bad step. "
        f"Steps: {steps['good']:,} good and {steps['bad']:,} bad; {steps['measured']:,} measured and "
        f"{steps['inferred']:,} inferred. {tally.tokens:,} tokens sampled."
    )
