"""Our rollouts as the `rollout_func` of TRL's `GRPOTrainer`."""

import logging
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice, starmap
from statistics import fmean
from typing import Any, Literal

from workings.agents.agent import Agent
from workings.common.blocking import run_blocking
from workings.common.seeds import derive_seed
from workings.errors import InfrastructureError, UsageError
from workings.rewards.grader import Grader, Rewards
from workings.rewards.groups import mixed
from workings.runs.exports.credit import reward_credit
from workings.runs.exports.samples import NEW_SEGMENT
from workings.runs.runner import Runner
from workings.runs.store.records import Record
from workings.runs.tasks import Layout, Source
from workings.runs.tasks.reader import source_digest
from workings.runs.tasks.screening import Screening
from workings.strategies.scorer import Scorer
from workings.strategies.single import React
from workings.task import Task
from workings.trace import Step, StopReason, Trajectory
from workings.training.episodes import Draw, TokenRow, play
from workings.training.grpo import TreeGRPOTrainer
from workings.training.libraries import accelerate, datasets
from workings.training.templates import trainers_sampling
from workings.training.weights import CurrentWeights

logger = logging.getLogger(__name__)

Groups = list[list[Record]]


class Rollouts:
    """Give it to a `GRPOTrainer` as `rollout_func`, with `reward` as its reward function and `dataset` as its data.

    It samples from the trainer's current weights, in this process or through the trainer's vLLM server, at the
    trainer's temperature, top-p and top-k.

    Args:
        agent: The tools, environment, system message and budgets. Its own model is never loaded.
        rewards: As `Grader` takes them, or a grader.
        harness: Your own agent, as a function. If it uses several contexts, it needs `TreeGRPOTrainer`.
        scorer: A PRM or an ORM. The reward gains `scorer_weight` times its value for the weakest step.
        tool_format: How the model writes calls. By default it follows from its chat template.
        advantages: `environment` credits each step with the rewards from there on. It needs `TreeGRPOTrainer`.
        replace_flat: How many times a group whose rewards are all equal may be replaced by one of another task.
        rewrite_history: Let the chat template rewrite earlier turns. It needs `TreeGRPOTrainer`.
    """

    def __init__(
        self,
        agent: Agent | Runner,
        *,
        rewards: Rewards | Grader = (),
        harness: Callable[..., Any] | None = None,
        scorer: Scorer | None = None,
        scorer_weight: float = 0.5,
        tool_format: str | None = None,
        advantages: Literal["outcome", "environment"] = "outcome",
        replace_flat: int = 0,
        rewrite_history: bool = False,
    ) -> None:
        if isinstance(agent, Runner):
            self.runner, self._own_grader = replace(agent, strategy=React()), False
        else:
            self.runner = Runner(agent, rewards if isinstance(rewards, Grader) else Grader(rewards))
            self._own_grader = self.runner.grader is not rewards
        self.runner = self.runner.with_harness(harness)
        self.on_groups: Callable[[Groups, int, float], object] = lambda groups, update, seconds: None
        """Is given each training batch, replaced groups included, then its update's number and its sampling time."""
        self._scorer, self._scorer_weight, self._replace_flat = scorer, scorer_weight, replace_flat
        self._by_step = advantages == "environment"
        self._weights = CurrentWeights(tool_format, rewrite_history)
        self._tasks: dict[str, Task] = {}
        self._batch = (-1, 0)

    def read(self, source: Source, layout: Layout | None = None) -> list[Task]:
        """A source's tasks, each with an answer key that the rewards can use."""
        layout = run_blocking(self.runner.layout(layout or Layout()))
        return run_blocking(self._screen(Screening(source, layout), source_digest(source)))

    def dataset(self, source: Source, layout: Layout | None = None) -> Any:
        """TRL hands a `rollout_func` only the prompts, so each is a label by which its task is found again."""
        named = {f"[{n}] {task.question}": task for n, task in enumerate(self.read(source, layout), len(self._tasks))}
        self._tasks |= named
        return datasets.Dataset.from_dict({"prompt": list(named)})

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        """One rollout for each prompt, in order. One that could not be made has no reward and carries no loss."""
        if not all(isinstance(prompt, str) and prompt in self._tasks for prompt in prompts):
            raise UsageError("The trainer's data must come from this object's dataset().")
        if trainer.tools:
            raise UsageError("With tools of its own, the trainer would not mask their output. Give them to the agent.")
        groups, sampled = self._groups(_gathered(prompts, trainer), trainer)
        first = trainer.accelerator.process_index * len(prompts)
        normalise = self._by_step and trainer.args.scale_rewards != "none"
        credits = (each for group in groups for each in reward_credit(group, normalise=normalise))
        own = list(zip(chain.from_iterable(groups), credits, strict=True))[first : first + len(prompts)]
        records, made = [record for record, _ in own], list(starmap(TokenRow.of, own))
        end = trainer.processing_class.eos_token_id
        rows = [row or TokenRow([end], [end], [0], [0.0], [0.0]) for row in made]
        segmented = any(NEW_SEGMENT in row.completion_ids for row in rows)
        if (segmented or self._by_step) and not isinstance(trainer, TreeGRPOTrainer):
            raise UsageError("Rollouts of several sequences, and credit for steps, need TreeGRPOTrainer.")
        return {
            "prompt_ids": [row.prompt_ids for row in rows],
            "completion_ids": [row.completion_ids for row in rows],
            "logprobs": [row.logprobs for row in rows],
            "env_mask": [row.mask for row in rows],
            "workings_reward": [row and record.reward for row, record in zip(made, records, strict=True)],
            "workings_figures": _figures(sampled),
            **({"workings_advantages": [row.advantages for row in rows]} if self._by_step else {}),
        }

    @staticmethod
    def reward(
        workings_reward: list[float | None], workings_figures: list[dict[str, float]], log_metric: Any, **_: Any
    ) -> list[float | None]:
        """TRL leaves a `None` out of its group's mean, and gives it no advantage."""
        for name, value in workings_figures[0].items():
            log_metric(name, value)
        return workings_reward

    def play(self, draws: Sequence[Draw], trainer: Any) -> list[Record]:
        """Rollouts from the trainer's weights. Processes divide the work, and each gets all of the records."""
        size = -(-len(draws) // trainer.accelerator.num_processes)
        own = draws[trainer.accelerator.process_index * size :][:size]
        records = _gathered(run_blocking(self._play(own, trainer)), trainer)
        failures = [record.score.reason for record in records if record.score and record.reward is None]
        if len(failures) == len(records):
            raise InfrastructureError(f"Training stopped, because every rollout failed: {failures[0]}")
        if missing := sum(record.reward is None or not record.usage.output_tokens for record in records):
            why = failures[0] if failures else "their prompts fill the context"
            logger.warning("%d of %d rollouts are left out: %s", missing, len(records), why)
        return records

    def close(self) -> None:
        """The agent and the scorer stay the caller's to close."""
        run_blocking(self._weights.aclose())
        run_blocking(self.runner.scenarios.aclose())
        if self.runner.harness:
            run_blocking(self.runner.harness.aclose())
        if self._own_grader:
            run_blocking(self.runner.grader.aclose())

    def _groups(self, prompts: list[str], trainer: Any) -> tuple[Groups, Groups]:
        """The groups to train on, and all that were sampled. No seed depends on the number of processes."""
        step, started = trainer.state.global_step, time.monotonic()
        self._batch = (step, self._batch[1] + 1 if self._batch[0] == step else 0)
        seed = derive_seed(trainer.args.seed, *self._batch)

        def sample(wanted: list[tuple[str, int]]) -> Groups:
            draws = [Draw(self._tasks[name], derive_seed(seed, name), n) for name, size in wanted for n in range(size)]
            records = iter(self.play(draws, trainer))
            return [list(islice(records, size)) for _, size in wanted]

        groups = sample([(name, len(list(same))) for name, same in groupby(prompts)])
        sampled, used = list(groups), set(prompts)
        for attempt in range(self._replace_flat if trainer.model.training else 0):
            flat = [at for at, group in enumerate(groups) if not _has_spread(group)]
            spare = [name for name in trainer.train_dataset["prompt"] if name not in used] if flat else []
            names = random.Random(derive_seed(seed, attempt)).sample(spare, min(len(flat), len(spare)))
            if not names:
                break
            used.update(names)
            fresh = sample([(name, len(groups[at])) for name, at in zip(names, flat, strict=False)])
            sampled += fresh
            for at, group in zip(flat, fresh, strict=False):
                groups[at] = group
        if trainer.model.training:
            self.on_groups(sampled, step + 1, time.monotonic() - started)
        return groups, sampled

    async def _play(self, draws: Sequence[Draw], trainer: Any) -> list[Record]:
        args = trainer.args
        sampling = trainers_sampling(self.runner.agent.sampling, args.temperature, args.top_p, args.top_k)
        async with self._weights.policy(trainer, sampling) as policy:
            return await play(self.runner.using(policy, sampling), draws, self._scorer, self._scorer_weight)

    async def _screen(self, screening: Screening, digest: str | None) -> list[Task]:
        if digest:
            await self.runner.check_hidden(digest)
        placed = [each async for each in screening.tasks(self.runner.flaws)]
        screening.require_enough()
        screening.warn()
        for place, task in placed:
            # No verifier runs on a cancelled episode, so this asks only whether the task has one.
            nothing = Trajectory(Step.root(task.messages).child(0, stop_reason=StopReason.CANCELLED))
            if await self.runner.score(task, nothing) is None:
                raise UsageError(f"{place}: training needs an answer key or a --reward, and this task has none.")
        return [task for _, task in placed]


def _gathered(own: list[Any], trainer: Any) -> list[Any]:
    return list(accelerate.utils.gather_object(own)) if trainer.accelerator.num_processes > 1 else own


def _has_spread(group: list[Record]) -> bool:
    return mixed([record.reward for record in group if record.usage.output_tokens])


def _figures(groups: Groups) -> dict[str, float]:
    """Means over all that was sampled, so that replacing groups does not flatter them."""
    records = [record for group in groups for record in group]
    scored = [record for record in records if record.reward is not None]
    return {
        "accuracy": fmean(record.status == "right" for record in scored),
        "unscored": 1 - len(scored) / len(records),
        "flat_groups": fmean(not _has_spread(group) for group in groups),
        "turns": fmean(record.usage.turns for record in scored),
        "tool_calls": fmean(record.usage.calls for record in scored),
        "tool_errors": fmean(record.usage.tool_errors for record in scored),
    }
