"""`workings grade`: scores a file of outputs, or a run again."""

import sys
from collections import Counter
from collections.abc import Awaitable
from contextlib import AsyncExitStack, aclosing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from workings.cli.terminal import UNSCORED_STATUS, print_json, printable
from workings.common.blocking import run_command
from workings.errors import UsageError
from workings.policies.costs import billing
from workings.runs.grading.outputs import Graded, grade_file
from workings.runs.reporting.summary import dollars
from workings.runs.settings.rewards import RewardSettings

_Sandbox = Literal["docker", "local"] | None
_BAD_ROWS_SHOWN = 20


def grade(
    path: Path,
    /,
    *,
    rewards: RewardSettings = RewardSettings(),  # noqa: B008 - it is frozen
    env: str | None = None,
    agent: str | None = None,
    response_column: str | None = None,
    answer_column: str | None = None,
    sandbox: _Sandbox = None,
    sandbox_image: str | None = None,
) -> None:
    """Score model outputs that you already have, or score a run again.

    For a file, this prints one line of JSON for each row, in order. For a run, it stores the new scores and keeps the
    old ones. For example:

        workings grade outputs.jsonl
        workings grade out/run --reward mine.py:score

    The exit status is 2 if a row was unusable, and 3 if anything else could not be scored.

    Args:
        path: A run's folder, or a file whose rows have `gold` and `response`, or `tests` and `solution`.
        env: The class of the run's environment. Give it if its file has moved, or the run was made from Python.
        agent: The Agent that holds the run's environment, as `file.py:name`.
        response_column: The column that holds the output to score, if it has an unusual name.
        answer_column: The column that holds the reference answer, if it has an unusual name.
        sandbox: Where code runs. By default, in Docker if that is running, and otherwise in the local sandbox.
        sandbox_image: A Docker image with Python, to use instead of the default one.
    """
    if not path.exists():
        raise UsageError(f"There is no file or run {path}.")
    if not path.is_dir():
        status = run_command(_with_cost(_file(path, rewards, sandbox, sandbox_image, response_column, answer_column)))
    elif response_column or answer_column:
        raise UsageError("--response-column and --answer-column are for a file. A run has its own tasks.")
    else:
        status = run_command(_with_cost(_run(path, rewards, env, agent, sandbox, sandbox_image)))
    if status:
        sys.exit(status)


async def _with_cost(grading: Awaitable[int]) -> int:
    with billing() as bill:
        try:
            return await grading
        finally:
            if bill.cost is not None:
                _say(f"Grading cost {dollars(bill.cost)}.")


async def _file(
    path: Path,
    rewards: RewardSettings,
    sandbox: str | None,
    image: str | None,
    response: str | None,
    answer: str | None,
) -> int:
    counts: Counter[str] = Counter()
    async with AsyncExitStack() as resources:
        grader = rewards.build(resources, sandbox, image)
        results = grade_file(path, grader, response_column=response, answer_column=answer)
        resources.push_async_callback(results.aclose)
        async for result in results:
            print_json(_line(result))
            counts["bad" if result.bad_row else result.score.verdict] += 1
            if result.bad_row and counts["bad"] <= _BAD_ROWS_SHOWN:
                _say(f"Error: {result.score.reason}")
    if not counts:
        raise UsageError(f"{path} has no rows.")
    _say(f"Rows: {_tally(counts)}.")
    return 2 if counts["bad"] else UNSCORED_STATUS if counts["unscored"] else 0


def _line(result: Graded) -> dict[str, Any]:
    score = result.score
    line: dict[str, Any] = {} if result.id is None else {"id": result.id}
    line |= {"reward": score.reward, "verdict": score.verdict, "answer": score.answer, "reason": score.reason}
    if score.parts:
        line["parts"] = {name: asdict(part) for name, part in score.parts.items()}
    return line | {"model_judged": True} if score.model_judged else line


async def _run(
    folder: Path, rewards: RewardSettings, env: str | None, agent: str | None, sandbox: _Sandbox, image: str | None
) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from workings.environments.workspace.columns import is_workspace
    from workings.runs.grading.regrade import regrade
    from workings.runs.settings.agent import AgentSettings
    from workings.runs.settings.environment import EnvironmentSettings
    from workings.runs.settings.run import RunSettings
    from workings.runs.store.run import Run

    def needed(whole: RunSettings) -> RunSettings:
        """The rewards, and the environment if there is one. No other tool, and no model, is started."""
        bare = AgentSettings(sandbox=whole.agent.sandbox, sandbox_image=whole.agent.sandbox_image)
        if whole.agent.agent and not whole.environment.env and run.manifest.fixed.get("environment"):
            bare = replace(bare, agent=whole.agent.agent)
        else:
            workspaces = any(is_workspace(task.extra) for task in run.tasks())  # Their `python` calls are made again.
            packages = whole.agent.sandbox_package if whole.environment.env_sandbox or workspaces else ()
            tools = "python" if workspaces and not whole.environment.env else "none"
            bare = replace(bare, tools=tools, sandbox_package=packages, cell_seconds=whole.agent.cell_seconds)
        return RunSettings(agent=bare, environment=whole.environment.without_user(), rewards=whole.rewards)

    run, console = Run(folder), Console(stderr=True)
    own = AgentSettings(agent=agent, sandbox=sandbox or "auto", sandbox_image=image)
    given = RunSettings(agent=own, environment=EnvironmentSettings(env=env), rewards=rewards)
    async with aclosing(given.over(run, needed).build()) as runner:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
            bar = bars.add_task("Scoring", total=run.manifest.tasks * run.manifest.samples)
            summary = await regrade(folder, runner, partial(bars.advance, bar))
    if not summary.after:
        raise UsageError(f"{folder} has no rollouts to score.")
    print(
        f"Before: {_tally(summary.before)}.\nNow: {_tally(summary.after)}.\nRewards that changed: {summary.changed:,}."
    )
    if summary.labels_withdrawn:
        print(f"Step labels withdrawn: those of {summary.labels_withdrawn:,} rollouts. `workings label` redoes them.")
    if summary.first_failure:
        _say(f"The first that is unscored: {summary.first_failure}")
    return UNSCORED_STATUS if summary.first_failure else 0


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
