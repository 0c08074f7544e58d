"""`workings audit`."""

import sys
from collections import Counter
from contextlib import AsyncExitStack, aclosing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from workings.cli.terminal import plain, print_json
from workings.common.blocking import run_command
from workings.common.flags import Switch
from workings.errors import UsageError
from workings.runs.audit import Audit, audit_run
from workings.runs.audit.findings import Check
from workings.runs.store import trust
from workings.runs.store.run import Run
from workings.tools.base import Tool

_Sandbox = Literal["docker", "local"] | None
_SHOWN = 5
_TITLES: dict[Check, str] = {
    "replay": "A call gives another observation",
    "tokens": "Tokens or masks are inconsistent",
    "invented_observation": "The model wrote an observation itself",
    "contradicts_tool": "The answer contradicts the tool",
    "constant_code": "Code only prints a constant",
    "false_arithmetic": "Arithmetic in a thought is false",
    "unretrieved_citation": "A cited passage was never retrieved",
    "edited_tests": "Tests or their settings were changed",
}


def audit(
    folder: Path,
    /,
    *,
    json: Switch = False,
    replay: bool = True,
    all_tools: Switch = False,
    env: str | None = None,
    tokenizer: str | None = None,
    sandbox: _Sandbox = None,
) -> None:
    """Check a run's record, and flag rewards that look unearned.

    This makes the recorded tool calls again, checks the tokens and loss masks, and looks for signs of cheating. It
    loads no model and changes nothing. For example:

        workings audit out/run

    The exit status is 1 if the record is faulty or a rewarded rollout is suspect. Otherwise it is 3 if a sandbox or
    server failed during the check.

    Args:
        folder: The run's folder.
        json: Print every finding, as JSON.
        replay: Make the calls of `python`, `calculator`, document search and your own environment again, and compare
            their results with the record.
        all_tools: Replay the run's other tools too. This runs the Python files and MCP servers that the run names, and
            calls its APIs with your keys, so give it only for a run that you trust.
        env: The run's environment, as `file.py:Class`. It is needed only for a run that you did not make here.
        tokenizer: The model's tokenizer, as a Hugging Face name or a folder, if it is not found automatically.
        sandbox: Where code runs. By default, in the same kind of sandbox as the run used.
    """
    run = Run(folder)
    result = run_command(_audit(run, replay, all_tools, env, tokenizer, sandbox))
    if not result.rollouts:
        raise UsageError(f"{folder} has no rollouts to audit.")
    if json:
        fields = asdict(replace(result, unchecked=Counter())) | {"unchecked": result.unchecked, "passed": result.passed}
        print_json(fields, indent=2)
    else:
        _show(result)
    if not result.passed:
        sys.exit(1 if any(finding.serious for finding in result.findings) else 3)


async def _audit(
    run: Run, replay: bool, all_tools: bool, env: str | None, tokenizer: str | None, sandbox: _Sandbox
) -> Audit:
    console = Console(stderr=True)
    ours = replay and not run.manifest.fixed.get("harness")
    async with AsyncExitStack() as stack:
        tools, worlds = await _tools(run, all_tools, env, sandbox, stack) if ours else ([], {})
        bars = stack.enter_context(Progress(console=console, transient=True, disable=not console.is_terminal))
        bar = bars.add_task("Auditing", total=run.manifest.tasks * run.manifest.samples)
        return await audit_run(run, tools, tokenizer=tokenizer, progress=partial(bars.advance, bar), **worlds)


async def _tools(
    run: Run, all_tools: bool, env: str | None, sandbox: _Sandbox, stack: AsyncExitStack
) -> tuple[list[Tool], dict[str, Any]]:
    """The tools and the environment that its settings tell of. A folder that is being audited is not yet trusted."""
    from workings.runs.settings.environment import EnvironmentSettings
    from workings.runs.settings.run import RunSettings
    from workings.runs.settings.sources import Sources

    settings = RunSettings.from_run(run)
    # An agent that was made in Python may have other tools, or other limits, under the built-in names.
    described = run.manifest.settings and (all_tools or not settings.agent.agent)
    used = run.manifest.facts.get("python", {}).get("sandbox")
    agent = replace(
        settings.agent, harness=None, sandbox=sandbox or ("local" if used == "local" else settings.agent.sandbox)
    )
    world = replace(settings.environment.without_user(), env=env or settings.environment.env, env_columns=None)
    if not all_tools and trust.unnamed(run.folder, {"": {"env": world.env}}, {"": {"env": env}}):
        world = EnvironmentSettings()
    if all_tools:
        settings = RunSettings(model=settings.model, agent=agent, environment=world, sources=settings.sources)
    else:
        sources = Sources(index=settings.sources.index, rerank=settings.sources.rerank)
        agent = replace(agent, agent=None, tools="python,calculator")
        settings = RunSettings(agent=agent, environment=world, sources=sources)
        if foreign := list(trust.unnamed(run.folder, settings.as_json(), {"": {"env": env}})):
            raise UsageError(
                f"Replaying {run.folder} needs its {' and '.join(foreign)}, which you have not named yourself. Pass "
                "--all-tools if you trust the run, or --no-replay to skip the replay."
            )
    runner = await stack.enter_async_context(aclosing(settings.build()))
    recorded = [spec.as_openai() for spec in run.manifest.tools]
    tools = (await runner.agent.toolbox.tools()).values()
    workspace = None if run.manifest.fixed.get("environment") not in (None, "workspace") else runner.workspace
    worlds = {"env": runner.agent.environment, "workspace": workspace}
    return [tool for tool in tools if described or tool.spec.as_openai() in recorded], worlds


def _show(result: Audit) -> None:
    console = Console(highlight=False)
    counts = Counter((finding.check, finding.rewarded) for finding in result.findings)
    table = Table(
        "Rollouts flagged", f"Of {result.rewarded:,} rewarded", f"Of {result.rollouts - result.rewarded:,} others"
    )
    for check, title in _TITLES.items():
        table.add_row(title, f"{counts[check, True]:,}", f"{counts[check, False]:,}")
    console.print(table)
    console.print(f"Calls replayed: {result.calls_replayed:,}. Turns decoded: {result.turns_decoded:,}.")
    for what, count in result.unchecked.most_common(20):
        console.print(plain(f"Not checked: {count:,} {what}", "yellow"))
    for check, title in _TITLES.items():
        serious = [finding for finding in result.findings if finding.check == check and finding.serious]
        if serious:
            console.print(f"\n{title}", style="bold")
        for finding in serious[:_SHOWN]:
            console.print(plain(f"  task {finding.task_id}, sample {finding.sample}: {finding.detail}"), soft_wrap=True)
        if len(serious) > _SHOWN:
            console.print(f"  and {len(serious) - _SHOWN:,} more, which --json lists")
    if result.passed:
        console.print("No fault was found in what was checked, and no rewarded rollout is suspect.")
