"""Scores a run again, without generating. Old scores are kept, and the new ones arrive all at once or not at all."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from workings.errors import InfrastructureError, UsageError
from workings.rewards.base import Score
from workings.runs.runner import Runner
from workings.runs.scheduling.ordered import in_order
from workings.runs.store.labels import Labels, labels_log
from workings.runs.store.records import Record
from workings.runs.store.run import Run
from workings.runs.store.writer import RunWriter
from workings.tools.locks import exclusive


@dataclass(slots=True)
class Regraded:
    before: Counter[str] = field(default_factory=Counter)
    """How many of the rollouts that were scored again had each status."""
    after: Counter[str] = field(default_factory=Counter)
    changed: int = 0
    """Rollouts whose reward is not what it was."""
    first_failure: str = ""
    overturned: set[int] = field(default_factory=set)
    """The positions of the tasks where a verdict changed."""
    labels_withdrawn: int = 0


async def regrade(
    folder: str | os.PathLike[str], runner: Runner, progress: Callable[[], None] = lambda: None
) -> Regraded:
    """Give every generated rollout a new score, and record the runner's rewards as the run's. No model is loaded.

    A group scored half by one reward and half by another would train on the difference between the two. So a run that
    is being written is refused, and an interruption changes nothing.
    """
    with exclusive(Run(folder).folder):
        run = Run(folder)
        for task in run.tasks():
            try:
                await runner.check(task)
            except UsageError as error:
                raise UsageError(f"{run.folder}, task {task.id}: {error}") from None
        fixed, settings = run.manifest.fixed | {"rewards": runner.grader.describe()}, run.manifest.settings
        if runner.settings and settings:
            fixed |= {name: runner.fixed[name] for name in ("judge_model", "environment's file")}
            # The runner has no simulated user, and the run must keep its own.
            environment = settings.get("environment", {}) | {"env": runner.settings["environment"]["env"]}
            settings = settings | {"rewards": runner.settings["rewards"], "environment": environment}
        with RunWriter(run).regrading(fixed=fixed, settings=settings) as keep:
            summary = await _score_all(run, runner, keep, progress)
            if summary.after.keys() == {"unscored"}:
                raise InfrastructureError(
                    f"No rollout could be scored, so the run is as it was: {summary.first_failure}"
                )
            summary.labels_withdrawn = _withdraw_labels(run, summary.overturned)
    return summary


def _withdraw_labels(run: Run, positions: set[int]) -> int:
    """Step labels rest on the verdicts of their whole task. Withdrawn ones stay in the log, and are made afresh."""
    labels = labels_log(run)
    if not labels.log.path.exists():
        return 0
    count = 0
    with labels.writing():
        for record in (record for record in run.records() if record.position in positions):
            if old := labels.latest(record):
                labels.add(record, Labels(old.method, rollouts=0, skipped="its task was scored again"))
                count += bool(old.steps)
    return count


async def _score_all(
    run: Run, runner: Runner, keep: Callable[[Record, Score], object], progress: Callable[[], None]
) -> Regraded:
    async def score(record: Record) -> tuple[Record, Score | None]:
        assert record.trajectory is not None
        try:
            new = await runner.score(record.task, record.trajectory)
        except InfrastructureError as error:  # Its world could not be rebuilt.
            new = Score.unscored(str(error))
        if new is None and record.score is not None:
            raise UsageError(
                f"The task {record.task.id} has no answer key, so these rewards cannot score it again. Pass --reward "
                "with a reward that needs none."
            )
        return record, new

    summary = Regraded()
    async with aclosing(in_order(score(record) for record in run.records() if record.line.generated)) as results:
        async for record, new in results:
            summary.before[record.status] += 1
            summary.after[new.verdict if new else "ungraded"] += 1
            if new is not None:
                keep(record, new)
                summary.changed += new.reward != record.reward
                if new.verdict != record.status:
                    summary.overturned.add(record.position)
                summary.first_failure = summary.first_failure or (new.reason if new.reward is None else "")
            progress()
    return summary
