"""Shows a run while it goes: a live panel on a terminal, and plain lines anywhere else."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from workings.cli.terminal import plain
from workings.runs.generation.batch import OpenBatch
from workings.runs.generation.plan import Progress
from workings.runs.reporting.summary import percent, time_shares

_REDRAW_SECONDS = 0.25
_LINE_SECONDS = 10


@asynccontextmanager
async def showing(batch: OpenBatch, console: Console) -> AsyncIterator[None]:
    # Drawn from the event loop and not rich's thread, so that the counts never change while they are read.
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)

    async def draw() -> None:
        while console.is_interactive:
            live.start()
            live.update(_panel(batch), refresh=True)
            await asyncio.sleep(_REDRAW_SECONDS)
        while True:
            await asyncio.sleep(_LINE_SECONDS)
            console.print(plain(" | ".join([_count(batch.plan.progress), *_details(batch)])), soft_wrap=True)

    drawing = asyncio.create_task(draw())
    try:
        yield
    finally:
        drawing.cancel()
        live.stop()


def _panel(batch: OpenBatch) -> RenderableType:
    progress = batch.plan.progress
    done, total = _extent(progress)
    bar = Table.grid(padding=(0, 2))
    bar.add_row(ProgressBar(total, done, width=30), plain(_count(progress), "bold"))
    return Group(bar, *map(plain, _details(batch), ("", "dim", "yellow")))


def _extent(progress: Progress) -> tuple[int, int]:
    if progress.mixed_wanted:
        return progress.mixed, progress.mixed_wanted
    return progress.tally.rollouts, progress.total


def _count(progress: Progress) -> str:
    done, total = _extent(progress)
    fresh = progress.tally.rollouts - progress.resumed
    left = "?"
    if fresh and done:
        # In rollouts, at the rate of mixed groups so far where those are what is counted.
        remaining = max(total - done, 0) * progress.tally.rollouts / done
        left = str(timedelta(seconds=round(remaining * progress.seconds / fresh)))
    unit = "mixed groups" if progress.mixed_wanted else "rollouts"
    return f"{done:,}/{total:,} {unit}, {timedelta(seconds=round(progress.seconds))} gone, ETA {left}"


def _details(batch: OpenBatch) -> list[str]:
    progress, tally = batch.plan.progress, batch.plan.progress.tally
    rate = (progress.tokens + batch.pool.unfinished_tokens) / max(progress.seconds, 0.001)
    return [
        f"accuracy {percent(tally.accuracy)}, {rate:,.0f} tokens/s, {tally.statuses['unscored']:,} unscored, "
        f"{progress.retries:,} retried, {progress.running:,} running",
        *([f"time in {time_shares(tally.seconds)}"] if any(tally.seconds.values()) else []),
        *([f"failing: {progress.failure[:200]}"] if progress.failure else []),
    ]
