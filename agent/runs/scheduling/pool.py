"""Where jobs run: in this process, or, with the same interface, on a cluster.

The model is the dear resource, so it sets the pace. A new job starts whenever a model slot would otherwise idle, and
a job that is in a tool or a reward holds no slot. So slow tools do not starve the model.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from workings.agents.agent import Agent
from workings.errors import UsageError
from workings.policies.base import Policy, PolicyInfo, Request, Sampling
from workings.runs.runner import Runner
from workings.trace import Step
from workings.turn import Turn

T = TypeVar("T")

_BATCHING_SLOTS = 256
_OTHER_SLOTS = 32
_EPISODES_PER_SLOT = 4
_OPENING_SECONDS = 0.05

Job = Callable[[Runner], Coroutine[Any, Any, T]]
"""For a cluster, a job and its result must pickle: a `functools.partial` of a module's function does."""


@dataclass(frozen=True, kw_only=True)
class Concurrency:
    """How much is in flight at once. On a cluster, each worker has these limits."""

    concurrency: int | None = None
    """The most requests to the model at once. By default, 256 for vLLM and SGLang, and 32 otherwise."""
    max_episodes: int | None = None
    """The most episodes in progress at once, counting each branch of a search. By default, four times the concurrency.
    With `--max-seconds` it equals the concurrency, so that no episode spends its time waiting for the model."""

    def __post_init__(self) -> None:
        for name in ("concurrency", "max_episodes"):
            if (limit := getattr(self, name)) is not None and limit < 1:
                raise UsageError(f"{name} must be 1 or more, not {limit}.")

    async def resolve(self, agent: Agent) -> tuple[int, int]:
        policy = await agent.policy.describe(agent.sampling)
        slots = self.concurrency or (_BATCHING_SLOTS if policy.engine in ("vllm", "sglang") else _OTHER_SLOTS)
        return slots, self.max_episodes or slots * (1 if agent.budget.seconds else _EPISODES_PER_SLOT)


class Pool(Protocol):
    changed: asyncio.Event
    """Set whenever there may be room again."""

    @property
    def unfinished_tokens(self) -> int:
        """Sampled by jobs that are still running, as far as is known here."""

    async def open(self, breadth: int = 1, turn_limit: int | None = None) -> None:
        """Load or connect to the model. Before this, jobs can run but must not sample.

        `breadth` is about how many episodes, or searches, a job holds at once. `turn_limit` is that of the run
        being added to, which stands in for the default.
        """

    def has_room(self) -> bool: ...

    def start(self, job: Job[T], group: int | None = None) -> asyncio.Task[T]:
        """Run a job, room or not, beside the last of its `group`. A lost worker raises `InfrastructureError`."""


class LocalPool:
    """Runs jobs on this event loop. The runner stays its owner's to close."""

    def __init__(self, runner: Runner, limits: Concurrency | None = None) -> None:
        self.changed = asyncio.Event()
        self.unfinished_tokens = 0
        self.demand = 0
        """Requests that hold or wait for a slot, and new jobs that are about to make one."""
        self.slots = self.capacity = 1
        self.semaphore = asyncio.Semaphore()
        self._runner = runner
        self._limits = limits or Concurrency()
        self._sampling = runner.agent.sampling
        self._running = 0

    async def open(self, breadth: int = 1, turn_limit: int | None = None) -> None:
        self._sampling = self._sampling.or_limit(turn_limit)
        self.slots, episodes = await self._limits.resolve(self._runner.agent)
        self.capacity = max(episodes // (breadth * self._runner.strategy_for().breadth), 1)
        self.semaphore = asyncio.Semaphore(self.slots)

    def has_room(self) -> bool:
        return self.demand < self.slots and self._running < self.capacity

    def start(self, job: Job[T], group: int | None = None) -> asyncio.Task[T]:
        policy = _Throttled(self, self._runner.agent.policy)
        self._running += 1

        def stop_expecting() -> None:
            policy.arrive()
            self.changed.set()

        def leave(_: object) -> None:
            self._running -= 1
            self.unfinished_tokens -= policy.tokens
            stop_expecting()

        task = asyncio.create_task(job(self._runner.using(policy, self._sampling)))
        task.add_done_callback(leave)
        if self._runner.agent.environment:  # A job whose world is slow to open must not keep the model waiting.
            asyncio.get_running_loop().call_later(_OPENING_SECONDS, stop_expecting)
        return task


class _Throttled:
    """The policy as one job sees it: each request waits for a slot, and counts towards the pool's demand."""

    def __init__(self, pool: LocalPool, policy: Policy) -> None:
        self.tokens = 0
        self._pool = pool
        self._policy = policy
        self._expected = True
        pool.demand += 1

    def arrive(self) -> None:
        self._pool.demand -= self._expected
        self._expected = False

    async def sample(self, request: Request) -> Turn:
        pool = self._pool
        self.arrive()
        pool.demand += 1
        try:
            async with pool.semaphore:
                turn = await self._policy.sample(request)
        finally:
            pool.demand -= 1
            if pool.has_room():
                pool.changed.set()
        self.tokens += turn.output_tokens
        pool.unfinished_tokens += turn.output_tokens
        return turn

    async def describe(self, sampling: Sampling) -> PolicyInfo:
        return await self._policy.describe(sampling)

    async def paragraphs(self, step: Step) -> list[Step]:
        return await self._policy.paragraphs(step)

    async def aclose(self) -> None:
        pass
