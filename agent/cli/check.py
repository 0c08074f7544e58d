"""`workings check`: what a run would show the model and how it would grade it. No model is loaded."""

from contextlib import aclosing
from typing import Annotated

from cyclopts import App

from workings.cli.config import Config, from_environment_and_file
from workings.cli.terminal import printable
from workings.common.blocking import run_command
from workings.common.flags import flags
from workings.errors import UsageError
from workings.runs.runner import Runner
from workings.runs.settings.run import RunSettings
from workings.runs.tasks import Layout
from workings.runs.tasks.screening import Screening
from workings.task import Key, Task

check = App(name="check", config=from_environment_and_file)

_ROWS_NAMED = 50
_KEY_CHARS = 300


@check.default
def screen(
    tasks: str,
    *,
    limit: int | None = None,
    config: Config = None,
    layout: Annotated[Layout | None, flags("Tasks")] = None,
    settings: RunSettings | None = None,
) -> None:
    """Check a file of tasks before you run it, without loading a model.

    This shows the first task as the model would see it, how the tasks would be graded, and which rows are unusable. It
    takes the same flags as `workings run`. For example:

        workings check tasks.jsonl --answer-column result

    The exit status is 2 if a run of these tasks would not start.

    Args:
        tasks: A JSONL, JSON, CSV, TSV or Parquet file, a Hugging Face data set, or a folder of Harbor tasks.
        limit: Check only this many tasks, from the start of the file.
    """
    if limit is not None and limit < 1:
        raise UsageError(f"limit must be 1 or more, not {limit}.")
    run_command(_check(tasks, layout or Layout(), limit, (settings or RunSettings()).build()))


async def _check(source: str, layout: Layout, limit: int | None, runner: Runner) -> None:
    runner.workspace.proves_again = True
    async with aclosing(runner):
        screening, first = Screening(source, await runner.layout(layout), limit), None
        async for _, task in screening.tasks(runner.flaws):
            first = first or task
        lines = await _example(first, runner) if first else []
        lines.append(f"Usable tasks: {screening.kept:,}.")
        if own := [each["reward"] for each in runner.grader.describe() if each["reward"] != "auto"]:
            lines.append(f"Rewards: {', '.join(own)}.")
        if (environment := runner.agent.environment) and environment.has_reward:
            lines.append(f"  graded by {environment.name}")
        elif len(own) < len(runner.grader.describe()):
            for (source, verifier), count in sorted(screening.verifiers.items(), key=lambda item: item[0][0]):
                lines.append(
                    f"  {source and f'{source}: '}{count:,} {f'graded by {verifier}' if verifier else 'ungraded'}"
                )
    print(printable("\n".join([*lines, *screening.notes(_ROWS_NAMED)])))
    screening.require_enough()


async def _example(task: Task, runner: Runner) -> list[str]:
    lines = [f"The first task, {task.id}, as the model would see it:"]
    for message in await runner.prompt(task):
        lines += ["", f"[{message['role']}]", str(message["content"])]
    if task.functions:
        lines += [
            "",
            f"Its functions: {', '.join(str(each.get('function', each).get('name')) for each in task.functions)}",
        ]
    if (environment := runner.environment(task)) and environment.tools:
        lines += ["", f"Its environment's tools: {', '.join(tool.name for tool in environment.tools)}"]
    parts = {name: getattr(task.key, name) for name in Key.__slots__}
    shown = (f"  {name}: {value!r:.{_KEY_CHARS}}" for name, value in parts.items() if value != getattr(Key(), name))
    return [*lines, "", *(["Its key, which the model does not see:", *shown, ""] if task.key != Key() else [])]
