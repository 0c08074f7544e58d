"""The main job: rewarded rollouts for a set of tasks, written to a run folder. Calling it again resumes."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from workings.agents.agent import Agent
from workings.common.blocking import run_blocking
from workings.errors import InfrastructureError, UsageError
from workings.rewards.grader import Grader, Rewards
from workings.runs.generation.plan import Plan
from workings.runs.runner import Guided, Runner
from workings.runs.scheduling.pool import Concurrency, LocalPool, Pool
from workings.runs.scheduling.scheduler import work_through
from workings.runs.store.resume import compare_settings, compare_tasks, settings_of
from workings.runs.store.run import Run
from workings.runs.store.set_aside import read_set_aside, write_set_aside
from workings.runs.store.writer import RunWriter, claim, task_line
from workings.runs.tasks import Layout, Source
from workings.runs.tasks.reader import source_digest
from workings.runs.tasks.screening import Screening
from workings.strategies.base import Strategy
from workings.strategies.single import React
from workings.task import Key

_SYNC_SECONDS = 5


class RunStopped(InfrastructureError):
    """A run gave up because every attempt was failing. What it had finished is kept."""


@dataclass(frozen=True, slots=True)
class Batch:
    """What to generate."""

    source: Source
    out: Path
    samples: int = 1
    limit: int | None = None
    seed: int = 0
    mixed_groups: int | None = None
    layout: Layout = field(default_factory=Layout)
    max_cost: float | None = None

    def __post_init__(self) -> None:
        for name in ("samples", "limit", "mixed_groups"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"{name} must be 1 or more, not {value}.")
        if self.max_cost is not None and not self.max_cost > 0:
            raise UsageError(f"max_cost must be a number of dollars above 0, not {self.max_cost}.")
        if self.mixed_groups and self.samples < 2:
            raise UsageError("A group of one rollout is never mixed. Ask for more samples of each task, as with -n 8.")


@dataclass(frozen=True, slots=True)
class OpenBatch:
    """A batch whose run is open for writing."""

    plan: Plan
    pool: Pool
    screening: Screening

    async def work(self) -> None:
        """Do what is left, or raise `RunStopped`."""
        run, progress = self.plan.run, self.plan.progress
        before = run.manifest.seconds

        def checkpoint() -> None:
            with suppress(OSError):  # If the disk is full, the next rollout says so.
                self.plan.writer.update(seconds=before + progress.seconds)

        async def sync_now_and_then() -> None:
            while True:
                await asyncio.sleep(_SYNC_SECONDS)
                checkpoint()
                await asyncio.to_thread(run.rollouts.sync)

        syncing = asyncio.create_task(sync_now_and_then())
        try:
            failure = await work_through(self.pool, self.plan.works())
        finally:
            syncing.cancel()
            if progress.tally.rollouts > progress.resumed:
                checkpoint()
        if failure:
            raise RunStopped(
                f"The run stopped, because every attempt is failing: {failure}\n"
                "What was finished is kept. Once that is fixed, the same command resumes."
            )


@asynccontextmanager
async def open_batch(batch: Batch, pool: Pool) -> AsyncIterator[OpenBatch]:
    """Open the run. The folder and every task are checked before the model is loaded or asked anything."""
    with claim(batch.out) as before, tempfile.TemporaryFile() as spool:
        stored = before.manifest.tasks if before else 0
        screening = await _spool(batch, pool, spool, before)
        count, whole = screening.kept, screening.kept != batch.limit
        if before:
            compare_tasks(before, spool, count, whole)
        await pool.open(turn_limit=before.manifest.fixed.get("max_turn_tokens") if before else None)
        manifest = await pool.start(Runner.describe)
        manifest = replace(manifest, samples=batch.samples, fixed={**manifest.fixed, "seed": batch.seed})
        if screening.workspaces:
            manifest = replace(manifest, facts=manifest.facts | {"workspace": {}})
        if before:
            compare_settings(batch.out, settings_of(before), manifest)
        writer = RunWriter.open(batch.out, manifest, before)
        if count > stored:
            spool.seek(0)
            write_set_aside(batch.out, screening.set_aside)
            writer.add_tasks(islice(spool, stored, None))
            writer.update(all_tasks=whole)
        with writer.appending():
            plan = Plan(writer, count, batch.samples, batch.seed, batch.mixed_groups, batch.max_cost)
            yield OpenBatch(plan, pool, screening)


async def _spool(batch: Batch, pool: Pool, spool: IO[bytes], before: Run | None) -> Screening:
    """Write the tasks that pass their proof. Those that the run has already are not proved again."""
    layout = await pool.start(partial(Runner.layout, given=batch.layout))
    screening, keyed = Screening(batch.source, layout, batch.limit), layout.environment
    known = (before.tasks(), read_set_aside(before.folder)) if before else ()
    async for place, task in screening.tasks(lambda tasks: pool.start(partial(Runner.flaws, tasks=tasks)), *known):
        spool.write(task_line(task, place))
        keyed = keyed or task.key != Key()
    screening.require_enough()
    if keyed and (digest := source_digest(batch.source)):
        await pool.start(partial(Runner.check_hidden, digest=digest))
    return screening


@asynccontextmanager
async def open_pool(
    make: Callable[[], Runner], limits: Concurrency, ray: str | None = None, ray_workers: int | None = None
) -> AsyncIterator[Pool]:
    """A pool whose workers each make, and in the end close, a runner. `ray` is a cluster's address."""
    if ray is not None:
        from workings.runs.scheduling.cluster import open_cluster

        async with open_cluster(make, limits, ray, ray_workers) as cluster:
            yield cluster
        return
    runner = make()
    try:
        yield LocalPool(runner, limits)
    finally:
        await runner.aclose()


async def agenerate(
    agent: Agent | Callable[[], Agent],
    tasks: Source,
    out: str | os.PathLike[str],
    *,
    n: int = 1,
    limit: int | None = None,
    seed: int = 0,
    rewards: Rewards = (),
    reward_seconds: float | None = None,
    strategy: Strategy | Guided | None = None,
    harness: Callable[..., Any] | None = None,
    mixed_groups: int | None = None,
    max_cost: float | None = None,
    layout: Layout | None = None,
    concurrency: int | None = None,
    max_episodes: int | None = None,
    ray: str | None = None,
) -> Run:
    """Generate `n` rewarded rollouts of each task into the folder `out`, as `workings run` does.

    Args:
        agent: An agent, which stays yours to close, or a function that makes one. A cluster needs the function.
        tasks: A file, a Hugging Face data set's name or folder, or an iterable of tasks, rows or questions.
        rewards: As `Grader` takes them. By default the verifier follows from each task.
        reward_seconds: The time that a reward of your own gets for one rollout. By default 120.
        harness: Your own agent, as a function. It calls the model of `agent` through the `base_url` that it is given.
        mixed_groups: Stop once this many tasks have rollouts whose rewards differ.
        max_cost: Stop before the run has cost more than about this many dollars.
        concurrency: Requests to the model at once.
        ray: The address of a Ray cluster, `auto` for the one that is running, or `local` to start one.
    """
    if ray is not None and isinstance(agent, Agent):
        raise UsageError("Each worker of a cluster makes its own agent, so pass a function that returns one.")

    def make() -> Runner:
        made = agent if isinstance(agent, Agent) else agent()
        runner = Runner(made, Grader(rewards, seconds=reward_seconds), strategy or React())
        if made is not agent:
            runner.resources.push_async_exit(made)
        runner.resources.push_async_exit(runner.grader)
        return runner.with_harness(harness)

    batch = Batch(tasks, Path(out), n, limit, seed, mixed_groups, layout or Layout(), max_cost)
    limits = Concurrency(concurrency=concurrency, max_episodes=max_episodes)
    async with open_pool(make, limits, ray) as pool, open_batch(batch, pool) as opened:
        opened.screening.warn()
        await opened.work()
    return Run(out)


def generate(agent: Agent | Callable[[], Agent], tasks: Source, out: str | os.PathLike[str], **options: Any) -> Run:
    """`agenerate`, for scripts and notebooks."""
    return run_blocking(agenerate(agent, tasks, out, **options))
