"""Labels a run's steps, one task at a time, into its `labels` log. Doing it again resumes."""

import os
from collections.abc import Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from workings.agents.agent import Agent
from workings.common.blocking import run_blocking
from workings.common.concurrency import together
from workings.errors import InfrastructureError, ReplayDiverged, UsageError
from workings.loop.episode import needs_approval
from workings.policies.costs import Bill, billing
from workings.rewards.grader import Grader, Rewards
from workings.runs.labelling.labeller import Labeller
from workings.runs.runner import Runner, declared_tools
from workings.runs.scheduling.pool import Job, LocalPool, Pool
from workings.runs.scheduling.scheduler import work_through
from workings.runs.store.labels import Labels, LabelTally, Method, labels_log
from workings.runs.store.records import Group, Manifest, Record
from workings.runs.store.run import Run, SideLog
from workings.strategies.base import Outcome
from workings.trace import Trajectory

_UNSOLVED = "the policy never solved its task"


@dataclass(frozen=True, kw_only=True)
class Labelling:
    method: Method = "bisect"
    """`bisect` searches for the first bad step. `full` tests every step, and also gives each one's success rate."""
    rollouts: int = 8
    """The most times to continue from one step."""
    limit: int | None = None
    """Label only this many tasks, from the start of the run."""
    samples: int | None = None
    """Label only this many rollouts of each task. The others still count as evidence."""

    def __post_init__(self) -> None:
        for name in ("rollouts", "limit", "samples"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"{name} must be 1 or more, not {value}.")


def require_forkable(run: Run) -> None:
    if run.manifest.fixed.get("harness"):
        raise UsageError(
            f"Labelling forks the episode at each step, and {run.folder} was made by a harness, whose state cannot be "
            "forked. People can label its steps with `workings annotate`."
        )


async def label_run(
    run: Run, pool: Pool, how: Labelling, progress: Callable[[LabelTally], None] = lambda tally: None
) -> LabelTally:
    """Label each scored rollout that has no labels as thorough as these yet. Older ones stay in the log."""
    require_forkable(run)
    tally, log = LabelTally(), labels_log(run)

    def works() -> Iterator[_GroupToLabel]:
        for group in islice(run.groups(), how.limit):
            wanted = []
            for record in group.records[: how.samples]:
                newest = log.latest(record)
                if newest and _stands(newest, group, how):
                    tally.add(newest)
                elif record.reward is not None:
                    wanted.append(record)
            if wanted:
                yield _GroupToLabel(group, wanted, how, log, tally, progress)

    with log.writing():
        samples = min(how.samples or run.manifest.samples, run.manifest.samples)
        breadth = samples * (how.rollouts if how.method == "full" else 1)
        await pool.open(breadth, run.manifest.fixed.get("max_turn_tokens"))
        await pool.start(partial(_check_runner, run.manifest))
        if failure := await work_through(pool, works()):
            raise InfrastructureError(f"Labelling stopped, because every attempt is failing: {failure}")
    if not tally.rollouts and not tally.failed:
        raise UsageError(f"{run.folder} has no scored rollouts to label.")
    return tally


def _stands(labels: Labels, group: Group, how: Labelling) -> bool:
    """Whether stored labels need no redoing. A sample that was added since may have solved the task."""
    solved_since = labels.skipped == _UNSOLVED and any(record.status == "right" for record in group.records)
    return labels.method in (how.method, "full") and labels.rollouts >= how.rollouts and not solved_since


@dataclass(frozen=True, slots=True)
class _Attempt:
    labels: list[Labels]
    cost: float | None
    failure: str | None = None


@dataclass(eq=False)
class _GroupToLabel:
    rollouts: Group
    wanted: list[Record]
    how: Labelling
    log: SideLog[Labels]
    tally: LabelTally
    progress: Callable[[LabelTally], None]
    failure: str | None = None
    bill: Bill = field(default_factory=Bill)
    group = None

    def job(self) -> Job[_Attempt]:
        return partial(_attempt, self.rollouts, self.wanted, self.how)

    def finish(self, result: _Attempt) -> str | None:
        self.failure = result.failure
        self.bill.add(result.cost)
        for record, labels in zip(self.wanted, result.labels, strict=False):
            labels = replace(labels, cost=self.bill.cost) if record is self.wanted[0] else labels
            self.log.add(record, labels)
            self.tally.add(labels)
        return self.failure

    def fail(self, reason: str) -> None:
        self.failure = reason

    def may_repeat(self) -> bool:
        return True

    def close(self) -> None:
        if self.failure:
            self.tally.failed[self.failure] += len(self.wanted)
            self.tally.bill.add(self.bill.cost)
        self.progress(self.tally)


async def _check_runner(manifest: Manifest, runner: Runner) -> None:
    if runner.harness:
        raise UsageError("A harness cannot be forked, so it cannot label steps.")
    was, now = (
        f"{each.model} ({each.tool_format} calls, {'token-exact' if each.token_exact else 'text only'})"
        for each in (manifest.policy, await runner.agent.policy.describe(runner.agent.sampling))
    )
    if was != now:
        raise UsageError(
            f"The run was made by {was}, so {now} cannot continue its steps. Label with the run's own model."
        )
    described = (await runner.describe()).fixed
    for name in ("environment", "environment's file", "user"):
        if name in described and manifest.fixed.get(name, described[name]) != described[name]:
            raise UsageError(
                f"The run's {name} was {manifest.fixed[name]}, and is now {described[name]}. Use the one that the run "
                "was made with. If you edited it, first score the run again with `workings grade`."
            )
    rewards = runner.grader.describe()
    if (recorded := manifest.fixed.get("rewards", rewards)) != rewards:
        raise UsageError(
            f"The run was scored by {recorded}, and labels would come from {rewards}. "
            "Give the run's own rewards, or score it again with `workings grade` first."
        )


async def _attempt(group: Group, wanted: list[Record], how: Labelling, runner: Runner) -> _Attempt:
    with billing() as bill:
        try:
            return _Attempt(await _label_group(group, wanted, how, runner), bill.cost)
        except InfrastructureError as error:
            return _Attempt([], bill.cost, str(error))


async def _label_group(group: Group, wanted: list[Record], how: Labelling, runner: Runner) -> list[Labels]:
    outcomes = [record.outcome for record in group.records if record.outcome and record.reward is not None]
    known = {r.trajectory.leaf.id: r.status == "right" for r in group.records if r.trajectory and r.reward is not None}

    async def is_right(trajectory: Trajectory) -> bool:
        if trajectory.leaf.id in known:
            return known[trajectory.leaf.id]
        return (await runner.verdict(group.task, trajectory)).verdict == "right"

    async def label(record: Record) -> Labels:
        assert record.trajectory is not None
        try:
            return await labeller.label(record.trajectory)
        except ReplayDiverged:
            return diverged

    none = Labels(how.method, how.rollouts, skipped=_UNSOLVED)
    diverged = replace(none, skipped="its calls gave other results when replayed")
    if await _had_side_effects(outcomes, runner.agent):
        # A fork is never allowed such a call, so every step before it would look bad.
        return [replace(none, skipped="its task's rollouts made calls that have side effects")] * len(wanted)
    tools, seed = declared_tools(group.task), outcomes[0].trajectory.leaf.origin.world_seed or 0
    async with runner.scenario(group.task, seed) as scenario:
        labeller = Labeller(
            runner.agent, outcomes, is_right, method=how.method, rollouts=how.rollouts, tools=tools, scenario=scenario
        )
        try:
            solvable = await labeller.solvable()
        except ReplayDiverged:
            solvable, none = False, diverged
        first, *rest = await together(map(label, wanted)) if solvable else [none] * len(wanted)
    # What was spent on the task as a whole is booked to its first rollout.
    return [replace(first, tokens=labeller.tokens - sum(labels.tokens for labels in rest)), *rest]


async def _had_side_effects(outcomes: list[Outcome], agent: Agent) -> bool:
    tools = await agent.tools()
    results = (result for outcome in outcomes for step in outcome.trajectory.steps for result in step.results())
    return any(seen.ran and needs_approval(call, tools) for call, seen in results)


async def alabel(agent: Agent, folder: str | os.PathLike[str], *, rewards: Rewards = (), **how: Any) -> LabelTally:
    """Label a run as `workings label` does, with the agent and rewards that made it. `how` fills a `Labelling`."""
    async with Grader(rewards) as grader, aclosing(Runner(agent, grader)) as runner:
        return await label_run(Run(folder), LocalPool(runner), Labelling(**how))


def label(agent: Agent, folder: str | os.PathLike[str], **options: Any) -> LabelTally:
    """`alabel`, for scripts and notebooks."""
    return run_blocking(alabel(agent, folder, **options))
