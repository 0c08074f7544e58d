"""Online training's rollouts as an ordinary run, which can be read while it grows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from workings.errors import UsageError
from workings.policies.base import EngineInfo, Generation, Sampling, TokenRequest
from workings.policies.template import ChatTemplate
from workings.runs.runner import Runner
from workings.runs.store.records import Manifest, Record
from workings.runs.store.resume import compare_settings
from workings.runs.store.run import MANIFEST, Run
from workings.runs.store.writer import RunWriter, claim, task_line
from workings.training.templates import TemplatedPolicy

ROLLOUTS_FOLDER = "rollouts"


def add_groups(writer: RunWriter, groups: Sequence[Sequence[Record]], update: int, seconds: float = 0.0) -> None:
    """Each group is a task of the run, so a task that is drawn again is there again."""
    first = writer.run.manifest.tasks
    writer.add_tasks([task_line(group[0].task) for group in groups])
    with writer.appending():
        for position, group in enumerate(groups, first):
            for record in group:
                line = msgspec.structs.replace(record.line, position=position, update=update)
                writer.add_rollout(record.task, line)
    writer.update(seconds=writer.run.manifest.seconds + seconds)


@contextmanager
def open_run(job: Path, manifest: Manifest, before: dict[str, Any] | None) -> Iterator[RunWriter]:
    """The run in a job's folder. `before` is the record of the job that is resumed, if one is."""
    folder = job / ROLLOUTS_FOLDER
    if before is None and folder.exists():  # They were sampled by an attempt that left no weights.
        folder.rename(next(name for n in count(1) if not (name := job / f"{ROLLOUTS_FOLDER}-{n}").exists()))
    with claim(folder) as run:
        if run:
            compare_settings(job, run.manifest, manifest)
        elif before and "agent" in before:
            compare_settings(job, *_as_first_release(manifest, before))
        yield RunWriter.open(folder, manifest, run)


def recorded_turn_limit(job: Path, before: dict[str, Any] | None) -> int | None:
    """A job keeps the limit that it began with, whatever the default has become."""
    if before and "agent" in before:
        return int(before["agent"][0]["max_tokens"])
    known = before and (job / ROLLOUTS_FOLDER / MANIFEST).exists()
    return Run(job / ROLLOUTS_FOLDER).manifest.fixed.get("max_turn_tokens") if known else None


def _as_first_release(now: Manifest, job: dict[str, Any]) -> tuple[Manifest, Manifest]:
    """Then and now, in what version 0.1 recorded. It wrote no run, and kept these in the job's own record."""
    sampling, budget, system = job["agent"]
    then = sampling | {"max_turn_tokens": sampling["max_tokens"], "system": system}
    then |= {f"max_{name}": limit for name, limit in budget.items()}
    if now.settings and "tools" in job:
        then |= {"--tools": job["tools"], "--reward": job["rewards"]["reward"]}
        flags = {"--tools": now.settings["agent"]["tools"], "--reward": now.settings["rewards"]["reward"]}
        now = replace(now, fixed=now.fixed | flags)
    return replace(now, fixed=then), now


async def describe_unloaded(runner: Runner, info: EngineInfo, template: ChatTemplate) -> Manifest:
    """What rollouts will be made with, before any weights are loaded."""
    return await runner.using(TemplatedPolicy(_Unloaded(info), template)).describe()


class _Unloaded:
    def __init__(self, info: EngineInfo) -> None:
        self._info = info

    async def describe(self, sampling: Sampling) -> EngineInfo:
        return self._info

    async def generate(self, request: TokenRequest) -> Generation:
        raise UsageError("The model cannot be asked anything before training starts.")

    async def aclose(self) -> None:
        pass
