"""Jobs that make a run, or read one. They are done in order, since later ones read what earlier ones made."""

import asyncio
import os
import random
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.jobs import Job, harness, write_rows
from examples import stockroom
from workings import Agent, Turn
from workings.environments import sandboxed
from workings.policies import ScriptedPolicy
from workings.policies.base import PolicyInfo, Request, Sampling
from workings.runs import Run, compare, export, figures, generate, label, write_page
from workings.runs.audit import audit_run
from workings.strategies import Beam, FunctionScorer
from workings.tools import python
from workings.turn import Tokens

SAMPLES = 4


@dataclass
class Runs:
    """One set of tasks, which is run by command into one folder and from Python into another."""

    tasks: Path
    url: str
    flags: list[object] = field(default_factory=list)
    agent: Callable[[], dict[str, Any]] = dict
    """The arguments of `Agent` that stand for those flags."""

    @property
    def by_command(self) -> Path:
        return self.tasks.with_suffix(".command")

    @property
    def by_call(self) -> Path:
        return self.tasks.with_suffix(".call")

    def run(self, **options: Any) -> Job:
        def call() -> None:
            with Agent(base_url=self.url, **self.agent()) as agent:
                found = figures(generate(agent, self.tasks, self.by_call, n=SAMPLES, **options))
            assert found["right"] and not found["unscored"], found

        flags = ["-n", SAMPLES, "--base-url", self.url, *self.flags]
        return Job(["run", self.tasks, "--out", self.by_command, *flags], call)

    def label(self) -> Job:
        def call() -> None:
            with Agent(base_url=self.url, **self.agent()) as agent:
                tally = label(agent, self.by_call)
            assert tally.steps and not tally.failed, tally

        return Job(["label", self.by_command], call)

    def export(self, format: str, suffix: str) -> Job:
        out = self.tasks.with_name(f"rows{suffix}")
        arguments = ["export", self.by_command, "--format", format, "--out", out]
        return Job(arguments, lambda: export(Run(self.by_call), format, out))


def question_jobs(folder: Path, size: int, url: str) -> dict[str, Job]:
    numbers = [random.Random(n).sample(range(100, 9999), 3) for n in range(size // SAMPLES)]
    rows = [{"question": f"{a} boxes of {b}, and {c} more. How many?", "answer": a * b + c} for a, b, c in numbers]
    ours = Runs(write_rows(folder / "cells.jsonl", rows), url, ["--tools", "python"], lambda: {"tools": [python()]})
    flags: list[object] = ["--harness", f"{harness.__file__}:solve"]
    theirs = Runs(write_rows(folder / "harness.jsonl", rows[: len(rows) // 2]), url, flags)
    first, second, page = ours.by_command, ours.by_call, folder / "page.html"

    async def audit() -> None:
        async with aclosing(python()) as tool:
            assert (await audit_run(Run(second), [tool])).passed

    return {
        f"run {size} rollouts of two cells": ours.run(),
        "resume them, with nothing left": ours.run(),
        "label them": ours.label(),
        "audit them, with replay": Job(["audit", first], lambda: asyncio.run(audit())),
        "export `messages` as JSONL": ours.export("messages", ".jsonl"),
        "export `prm` as Parquet": ours.export("prm", ".parquet"),
        "export `atif` as JSONL": ours.export("atif", ".jsonl"),
        "report": Job(["report", first], lambda: figures(Run(second))),
        "report as a page": Job(["report", first, "--html", page], lambda: write_page([Run(second)], page)),
        "`Run.frame()`": Job(None, lambda: Run(second).frame()),
        f"run {size // 2} rollouts of a harness, of three calls": theirs.run(harness=harness.solve),
        "compare the two runs": Job(
            ["compare", first, theirs.by_command], lambda: compare(Run(second), Run(theirs.by_call))
        ),
    }


def environment_jobs(folder: Path, size: int, url: str) -> dict[str, Job]:
    rows, flags = stockroom.tasks(size // 2 // SAMPLES, requests=2), ["--env", f"{stockroom.__file__}:Counter"]
    here = Runs(write_rows(folder / "stock.jsonl", rows), url, [*flags], lambda: {"env": stockroom.Counter})
    confined = Runs(
        write_rows(folder / "confined.jsonl", rows[: len(rows) * 2 // 5]),
        url,
        [*flags, "--env-sandbox"],
        lambda: {"env": sandboxed(stockroom.Counter)},
    )
    return {
        f"run {size // 2} rollouts of two requests in the stockroom": here.run(),
        "label those": here.label(),
        f"run {size // 5} of them with `--env-sandbox`": confined.run(),
    }


def workspace_jobs(folder: Path, size: int, url: str) -> dict[str, Job]:
    """The tests are one line of shell, so that nearly all the time is our own."""
    rows, image = [], os.environ.get("WORKINGS_SANDBOX_BASE", "python:3.12")
    for total in range(1, 1 + size // 10 // SAMPLES):
        question, passes = f"Make total.sh print {total}.", f"[[ $(bash total.sh) == {total} ]]"
        files = {"files": {"total.sh": "echo 0\n"}, "solution_files": {"total.sh": f"echo {total}\n"}}
        rows.append({"question": question, **files, "test_files": {"test.sh": passes}, "test_command": "bash test.sh"})
        for name, text in {
            "instruction.md": question,
            "task.toml": f'[environment]\ndocker_image = "{image}"\nworkdir = "/app"\n',
            "environment/total.sh": "echo 0\n",
            "solution/solve.sh": f"#!/bin/bash\necho echo {total} > total.sh\n",
            "tests/test.sh": f"#!/bin/bash\n{passes}; echo $((! $?)) > /logs/verifier/reward.txt\n",
        }.items():
            (path := folder / "harbor" / str(total) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    modules = {f"package{n % 10}/module{n}.py": f"VALUE = {n}\n" * 50 for n in range(size)}
    large = Runs(write_rows(folder / "large.jsonl", [rows[0] | {"files": rows[0]["files"] | modules}]), url)
    with_files, with_image = Runs(write_rows(folder / "files.jsonl", rows), url), Runs(folder / "harbor", url)
    return {
        f"run {size // 10} rollouts of tasks with files, with their proofs": with_files.run(),
        "the same as Harbor tasks": with_image.run(),
        f"run {SAMPLES} rollouts of one task with {size} files": large.run(),
    }


class TokenScript(ScriptedPolicy):
    """Three paragraphs of 64 random tokens each."""

    def __init__(self) -> None:
        super().__init__(self._paragraph)

    def _paragraph(self, request: Request) -> Turn:
        done, chance = len(request.step.reply()), random.Random(request.seed)
        ids = tuple(chance.choices(range(50_000), k=64))
        tokens = Tokens(() if done else tuple(range(200)), ids, (-0.5,) * len(ids), starts_segment=not done)
        text = f"Step {ids[0]}.\n\n" if done < 2 else r"\boxed{1}"
        return Turn(text, text, finish="pause" if done < 2 else "stop", tokens=tokens, output_tokens=len(ids))

    async def describe(self, sampling: Sampling) -> PolicyInfo:
        return replace(await super().describe(sampling), token_exact=True, logprobs="sampled")


def search_jobs(folder: Path, size: int) -> dict[str, Job]:
    """The run is made beforehand, and is not timed."""

    async def rate(trajectory: Any) -> float:
        return random.Random(trajectory.leaf.id).random()

    tasks = [{"question": f"What is {n + 1} / {n + 1}?", "answer": 1} for n in range(size // 10)]
    run = generate(Agent(TokenScript()), tasks, folder / "searched", strategy=Beam(scorer=FunctionScorer(rate)))
    out = folder / "paths.parquet"
    arguments: list[object] = ["export", run.folder, "--format", "search", "--out", out]
    return {f"export {size // 10} beam searches as `search`": Job(arguments, lambda: export(run, "search", out))}
