"""`workings train`."""

import os
from dataclasses import dataclass, replace
from typing import Annotated

from cyclopts import App, Parameter

from workings import training as methods
from workings.cli.config import Config, from_environment_and_file
from workings.cli.terminal import printable
from workings.common.blocking import run_blocking
from workings.common.flags import flags, group
from workings.errors import UsageError
from workings.runs.exports.base import Advantages
from workings.runs.settings.agent import AgentSettings
from workings.runs.settings.environment import EnvironmentSettings
from workings.runs.settings.model import ModelSettings
from workings.runs.settings.rewards import RewardSettings
from workings.runs.settings.run import RunSettings
from workings.runs.settings.sources import Sources
from workings.runs.tasks import Layout
from workings.strategies.settings import StrategySettings
from workings.training.settings import Online, Trained, Training

train = App(
    name="train",
    config=from_environment_and_file,
    help="""Train a model or a reward model.

    `grpo` samples its own rollouts as it trains. The other methods learn from a run that you have made. If a job is
    stopped, the same command resumes it. Training needs the `train` extra. For example:

        workings train grpo tasks.jsonl --model MODEL --out out/model
    """,
)

Settings = Annotated[Training, flags("Training")]


@dataclass(frozen=True, kw_only=True)
class _OnlineTraining(Training):
    max_length: Annotated[None, Parameter(parse=False)] = None
    """A rollout is bounded by the agent's budgets."""


@train.command
def sft(data: str, *, training: Settings, config: Config = None) -> None:
    """Fine-tune a model on the rollouts that were right.

    If the job is stopped, the same command resumes it. For example:

        workings train sft out/run --model MODEL --out out/sft

    Args:
        data: A run's folder, or a file exported as `sft` or `sft-turns`.
    """
    _tell(methods.train_sft(data, training), "sequences", "--model")


@train.command
def dpo(data: str, *, training: Settings, config: Config = None) -> None:
    """Train a model to prefer the better of two rollouts (DPO).

    It learns from the first turn at which the two differ. If the job is stopped, the same command resumes it. For
    example:

        workings train dpo out/run --model MODEL --out out/dpo

    Args:
        data: A run's folder, or a file exported as `dpo`.
    """
    _tell(methods.train_dpo(data, training), "pairs", "--model")


@train.command
def pg(data: str, *, training: Settings, advantages: Advantages = "outcome", config: Config = None) -> None:
    """Train a model by policy gradient on rollouts that it has already made.

    Give the model that made the run. If the job is stopped, the same command resumes it. For example:

        workings train pg out/run --model MODEL --out out/pg

    Args:
        data: A run's folder, or a file exported as `grpo` or `search`.
        advantages: What a step is credited with: the rollout's whole reward (`outcome`), the environment's rewards from
            that step on (`environment`), or its step label (`step`). A search uses its own values.
    """
    _tell(methods.train_pg(data, training, advantages), "sequences", "--model")


@train.command
def orm(data: str, *, training: Settings, config: Config = None) -> None:
    """Train an outcome reward model, which scores whole answers.

    Use the result as `--scorer`. If the job is stopped, the same command resumes it. For example:

        workings train orm out/run --model MODEL --out out/orm

    Args:
        data: A run's folder, or a file exported as `reward`.
    """
    _tell(methods.train_orm(data, training), "pairs", "--scorer")


@train.command
def prm(data: str, *, training: Settings, config: Config = None) -> None:
    """Train a process reward model, which scores each step.

    Run `workings label` first, and use the result as `--scorer`. If the job is stopped, the same command resumes it.
    For example:

        workings train prm out/run --model MODEL --out out/prm

    Args:
        data: A labelled run's folder, or a file exported as `prm`.
    """
    _tell(methods.train_prm(data, training), "solutions", "--scorer")


@train.command
def grpo(
    tasks: str,
    *,
    training: Annotated[_OnlineTraining, flags("Training")],
    online: Annotated[Online | None, flags("GRPO")] = None,
    scorer: Annotated[str | None, group("GRPO")] = None,
    held_out: Annotated[str | None, group("GRPO")] = None,
    layout: Annotated[Layout | None, flags("Tasks")] = None,
    agent: AgentSettings | None = None,
    environment: EnvironmentSettings | None = None,
    sources: Sources | None = None,
    rewards: RewardSettings | None = None,
    config: Config = None,
) -> None:
    """Train a model by reinforcement learning on a set of tasks (GRPO).

    Each update samples a group of rollouts for each of its tasks, and moves the model towards those that scored above
    the rest. If the job is stopped, the same command resumes it. For example:

        workings train grpo tasks.jsonl --env shop.py:Shop --model MODEL --out out/model

    Args:
        tasks: A file of tasks, or a Hugging Face data set's name or folder.
        scorer: A process or outcome reward model whose value is added to the reward. Give a checkpoint, or
            `file.py:name`.
        held_out: Tasks to measure the model on before, during and after training. It is not trained on them.
    """
    if scorer == "verifier":
        raise UsageError("The verifier's verdict is the reward already. --scorer takes a checkpoint or file.py:name.")
    settings = RunSettings(
        agent=agent or AgentSettings(),
        environment=environment or EnvironmentSettings(),
        sources=sources or Sources(),
        rewards=rewards or RewardSettings(),
    ).for_tasks(tasks)
    if not settings.agent.agent:  # Only a judge as the scorer loads it.
        settings = replace(settings, model=ModelSettings(model=training.model))
    # A scorer is built as for a search, which names scorers in the same way.
    search = replace(settings, strategy=StrategySettings(strategy="beam", scorer=scorer)) if scorer else settings
    runner = replace(search.build(), settings=settings.as_json())
    try:
        built = getattr(runner.strategy, "scorer", None)
        trained = methods.train_grpo(runner, tasks, training, online, scorer=built, held_out=held_out, layout=layout)
    finally:
        run_blocking(runner.aclose())
    _tell(trained, "tasks", "--model")


def _tell(trained: Trained, unit: str, flag: str) -> None:
    if os.environ.get("RANK", "0") != "0":  # A launcher's first process speaks for all.
        return
    for reason, count in trained.left_out.items():
        print(f"Left out {count:,}: {reason}.")
    used = f"{trained.examples:,}" + f" of {trained.available:,}" * (trained.examples < trained.available)
    print(printable(f"Trained on {used} {unit}. Use it with: {flag} {trained.folder}"))
