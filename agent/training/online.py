"""Online GRPO: TRL's trainer, with each batch sampled from the current weights as `workings run` samples."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from statistics import fmean
from typing import Any

from workings.agents.agent import Agent
from workings.common.blocking import run_blocking
from workings.common.encoding import encode
from workings.common.seeds import derive_seed
from workings.errors import UsageError
from workings.policies.base import EngineInfo
from workings.policies.options import RequestOptions
from workings.rewards.grader import Grader, Rewards
from workings.runs.runner import Runner
from workings.runs.tasks import Layout, Source
from workings.sandboxes.guest.grading.tagged import pack
from workings.strategies.scorer import Scorer
from workings.task import Task
from workings.training.data import run_at
from workings.training.episodes import Draw
from workings.training.grpo import TreeGRPOTrainer
from workings.training.job import Job, freeing
from workings.training.libraries import transformers, trl
from workings.training.recording import add_groups, describe_unloaded, open_run, recorded_turn_limit
from workings.training.rollouts import Rollouts
from workings.training.settings import Online, Trained, Training
from workings.training.templates import trainers_template


@freeing()
def train_grpo(
    agent: Agent | Runner,
    tasks: Source,
    training: Training,
    online: Online | None = None,
    *,
    rewards: Rewards | Grader = (),
    harness: Callable[..., Any] | None = None,
    scorer: Scorer | None = None,
    held_out: Source | None = None,
    layout: Layout | None = None,
    callbacks: Sequence[Any] = (),
) -> Trained:
    """Train `training.model` on its own rollouts of some tasks. They are written as a run, in `rollouts` in `out`.

    Args:
        agent: The tools, environment, system message, sampling and budgets. Its own model is never loaded.
        harness: Your own agent, as a function. It calls the current weights through the `base_url` that it is given.
        held_out: Tasks that are only scored, once each, before, during and after training.
        callbacks: transformers' `TrainerCallback`s, as for stopping early.
    """
    job, online = Job("grpo", training), online or Online()
    if any(map(run_at, (tasks, held_out))):
        raise UsageError(
            "grpo samples its own rollouts, so it takes a file of tasks, and this is a run. "
            "To learn from the rollouts of a run, use workings train pg, sft or dpo."
        )
    own = {name: getattr(online, name) for name in ("scorer_weight", "advantages", "replace_flat", "rewrite_history")}
    made = Rollouts(agent, rewards=rewards, harness=harness, scorer=scorer, tool_format=training.tool_format, **own)
    with closing(made) as rollouts:
        arguments = _configuration(job, online, rollouts.runner.agent)
        options = RequestOptions(training.thinking, arguments.chat_template_kwargs or {})
        template = trainers_template(job.tokenizer, None, training.tool_format, options=options)
        arguments.chat_template_kwargs = template.arguments
        learned = rollouts.read(tasks, layout)
        if len(learned) < (needed := job.update_size // online.samples):
            raise UsageError(f"One update takes {needed} tasks, and there are {len(learned)}. Lower --batch-size.")
        scoring = None if held_out is None else _HeldOut(rollouts, rollouts.read(held_out, layout), online.eval_every)

        def make_trainer(**passes: Any) -> Any:
            given = {"processing_class": job.tokenizer, "rollout_func": rollouts, "callbacks": [*callbacks], **passes}
            trainer = TreeGRPOTrainer(job.model(), rollouts.reward, arguments, rollouts.dataset(learned), **given)
            if scoring:
                scoring.trainer = trainer
                trainer.add_callback(scoring)
            return trainer

        @contextmanager
        def recording(before: dict[str, Any] | None) -> Iterator[None]:
            info = EngineInfo(training.model, "vllm" if online.vllm_url else "embedded", "sampled", job.max_length)
            limit = recorded_turn_limit(job.folder.path, before)
            rollouts.runner = rollouts.runner.using(sampling=rollouts.runner.agent.sampling.or_limit(limit))
            manifest = run_blocking(describe_unloaded(rollouts.runner, info, template))
            with open_run(job.folder.path, manifest, before) as writer:
                rollouts.on_groups = partial(add_groups, writer)
                yield

        digest = hashlib.sha256(encode([(t.id, t.messages, t.key.gold, pack(dict(t.extra))) for t in learned]))
        identity = {"set of tasks": digest.hexdigest()[:32], "samples": online.samples, "kl": online.kl, **own}
        log = job.run(make_trainer, recording, scorer=rollouts.runner.fixed.get("scorer"), **identity)
    return Trained(job.folder.path, min(len(learned), log[-1]["step"] * needed), len(learned), {}, log)


def _configuration(job: Job, online: Online, agent: Agent) -> Any:
    if job.batch_size % online.samples:
        raise UsageError(f"The batch size, {job.batch_size}, must be a multiple of the samples, {online.samples}.")
    if not agent.sampling.temperature:
        raise UsageError("GRPO compares a task's rollouts, so the temperature must be above 0.")
    if job.training.max_length:
        raise UsageError("max_length does not apply to grpo. Bound its rollouts with max_tokens and max_steps.")
    os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")  # Its warning about `rollout_func` is ours to heed.
    served = {"use_vllm": True, "vllm_mode": "server", "vllm_server_base_url": online.vllm_url}
    return job.configuration(
        trl.GRPOConfig,
        num_generations=online.samples,
        beta=online.kl,
        temperature=agent.sampling.temperature,
        top_p=agent.sampling.top_p,
        top_k=agent.sampling.top_k,
        lr_scheduler_type="constant",
        disable_dropout=True,
        **(served if online.vllm_url else {}),
    )


class _HeldOut(transformers.TrainerCallback):  # type: ignore[misc]
    """TRL's own evaluation would also run the model over every rollout twice, for a loss that says nothing."""

    trainer: Any

    def __init__(self, rollouts: Rollouts, tasks: Sequence[Task], every: int) -> None:
        self._rollouts, self._tasks, self._every = rollouts, tasks, every

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == 0:
            self._score(args, state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._every == 0 or state.global_step == state.max_steps:
            self._score(args, state, control)

    def _score(self, args: Any, state: Any, control: Any) -> None:
        if args.use_vllm:
            self.trainer.vllm_generation.sync_weights()
        seed = derive_seed(args.seed, "held out")
        records = self._rollouts.play([Draw(task, seed) for task in self._tasks], self.trainer)
        scored = [record for record in records if record.reward is not None]
        figures = {
            "eval_reward": fmean(record.reward or 0.0 for record in scored),
            "eval_accuracy": fmean(record.status == "right" for record in scored),
        }
        state.log_history.append(figures | {"step": state.global_step, "eval_rewards": [r.reward for r in records]})
        # With the trainer's own control, this would count as the update's log.
        self.trainer.callback_handler.on_log(args, state, copy.copy(control), figures)
