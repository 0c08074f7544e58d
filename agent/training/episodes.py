"""Scored rollouts as masked rows of tokens, for any trainer that samples from its own weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from workings.errors import UsageError
from workings.policies.base import Policy
from workings.rewards.base import Score
from workings.runs.exports.credit import Credit
from workings.runs.exports.samples import NEW_SEGMENT, samples
from workings.runs.runner import Runner
from workings.runs.scheduling.pool import Concurrency, Job, LocalPool
from workings.runs.scheduling.scheduler import work_through
from workings.runs.store.records import Line, Record
from workings.strategies.scorer import Scorer
from workings.task import Task
from workings.trace import FINISHED, Step, Trajectory

_AT_ONCE = Concurrency(concurrency=256)


@dataclass(frozen=True, slots=True)
class Draw:
    """A rollout to make. The samples of one task and seed are a group."""

    task: Task
    seed: int
    sample: int = 0


@dataclass(frozen=True, slots=True)
class TokenRow:
    """A rollout from its first sampled token on. `NEW_SEGMENT` stands wherever its context was replaced."""

    prompt_ids: list[int]
    completion_ids: list[int]
    mask: list[int]
    """1 at the ids that the model sampled, and 0 at those of tools, users and the template."""
    logprobs: list[float]
    advantages: list[float]

    @classmethod
    def of(cls, record: Record, credit: Credit | None = None) -> "TokenRow | None":
        """`None` if the rollout is unscored, or its prompt left no room to sample."""
        if record.reward is None or record.trajectory is None or not record.usage.output_tokens:
            return None
        ids, mask, logprobs, advantages = [], [], [], []
        for sample in samples(record.trajectory.leaf):
            if sample.segment.logprobs is None:
                raise UsageError("The server left out some logprobs, which training needs.")
            ids += [NEW_SEGMENT, *sample.segment.input_ids]
            mask += [0, *sample.loss_mask]
            logprobs += [0.0, *sample.segment.logprobs]
            advantages += [0.0, *(each or 0.0 for each in sample.advantages(credit or {}))]
        at = mask.index(1)
        return cls(ids[1:at], ids[at:], mask[at:], logprobs[at:], advantages[at:])


async def play(
    runner: Runner, draws: Sequence[Draw], scorer: Scorer | None = None, weight: float = 0.0
) -> list[Record]:
    """A record for each draw. A failure of ours is tried again as in a run, and at last leaves it unscored.

    The reward gains `weight` times the scorer's value for the weakest step.
    """
    pool, tools = LocalPool(runner, _AT_ONCE), await runner.agent.specs()
    await pool.open()
    works = [_Attempts(draw, scorer, weight, repeatable=runner.agent.approve is None) for draw in draws]
    failure = await work_through(pool, iter(works))
    lines = (work.line or work.unscored(failure or "") for work in works)
    return [Record(draw.task, line.score, line, tools) for draw, line in zip(draws, lines, strict=True)]


@dataclass(eq=False)
class _Attempts:
    """One draw, as work for the scheduler."""

    draw: Draw
    scorer: Scorer | None
    weight: float
    repeatable: bool
    line: Line | None = None
    group = None

    def job(self) -> Job[Line]:
        return self._roll_out

    async def _roll_out(self, runner: Runner) -> Line:
        task = self.draw.task
        line = await runner.roll_out(task, self.draw.seed, self.draw.sample)
        if (score := line.score) is None:
            raise UsageError(f"Training needs an answer key or a --reward, and the task {task.id} has none.")
        if not self.scorer or score.reward is None:
            return line
        trajectory = Record(task, score, line, await runner.agent.specs()).trajectory
        assert trajectory is not None
        value = await weakest_step(trajectory, self.scorer, runner.agent.policy)
        parts = (score.parts or {"verifier": score}) | {"scorer": Score(score.verdict, value, model_judged=True)}
        return msgspec.structs.replace(
            line, score=replace(score, reward=score.reward + self.weight * value, parts=parts)
        )

    def unscored(self, reason: str) -> Line:
        return Line(0, self.draw.task.id, self.draw.sample, Score.unscored(reason))

    def finish(self, line: Line) -> str | None:
        self.line = line
        return line.score.reason if line.score and line.score.reward is None else None

    def fail(self, reason: str) -> None:
        self.line = self.unscored(reason)

    def may_repeat(self) -> bool:
        return self.repeatable

    def close(self) -> None:
        pass


async def weakest_step(trajectory: Trajectory, scorer: Scorer, policy: Policy) -> float:
    """A scorer's least value on a path, and 0 if a budget ended it. A sum or a mean would pay for harmless padding."""
    if trajectory.stop_reason not in FINISHED:
        return 0.0
    steps = await _in_paragraphs(trajectory, policy) if await scorer.rates_steps() else [trajectory.leaf]
    return min((await scorer.rate(steps)).values)


async def _in_paragraphs(trajectory: Trajectory, policy: Policy) -> list[Step]:
    """The path cut as search and labelling cut it, which is how a PRM learned to read it."""
    root, *steps = trajectory.steps
    path = [root]
    for step in steps:
        for piece in await policy.paragraphs(step):
            path.append(replace(piece, parent=path[-1]))
    return [step for step in path if step.turn]
