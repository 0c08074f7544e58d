"""`Harness`: a user's function as the agent of a rollout."""

import asyncio
import copy
import inspect
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import cache
from numbers import Number
from typing import Any

from workings.agents.agent import Agent
from workings.common.blocking import BackgroundLoop
from workings.common.encoding import encode
from workings.common.loading import explain
from workings.errors import InfrastructureError, UsageError
from workings.harness.endpoint import open_endpoint
from workings.harness.recorder import Recorder
from workings.loop.gc_headroom import headroom
from workings.policies.base import fitted
from workings.strategies.base import Outcome
from workings.strategies.single import React
from workings.task import question_in
from workings.tools.calling import call_function
from workings.tools.resource import Resource
from workings.trace import StopReason, Trajectory
from workings.turn import Message

ARGUMENTS = ("question", "messages", "base_url", "api_key", "model")

logger = logging.getLogger(__name__)


class Harness:
    """Calls a function, sync or async, with those of `ARGUMENTS` that it names, and records its use of the model."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.name = name or f"<{getattr(function, '__name__', type(function).__name__)}>"
        if not callable(function) or isinstance(function, type):
            raise UsageError(f"The harness {self.name} must be a function, and it is a {type(function).__name__}.")
        parameters = inspect.signature(function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        given = [p.name for p in named if p.name in ARGUMENTS and p.kind is not p.POSITIONAL_ONLY]
        if unknown := [p.name for p in named if p.default is p.empty and p.name not in given]:
            raise UsageError(
                f"The harness {self.name} has a parameter {unknown[0]!r}. It can take, by name: {', '.join(ARGUMENTS)}."
            )
        self._function = function
        self._takes = ARGUMENTS if any(p.kind is p.VAR_KEYWORD for p in parameters) else given
        self._endpoint = Resource(open_endpoint)
        self._warned = False

    async def check(self, agent: Agent, strategy: object) -> None:
        """Refuse what only our own loop can do."""
        if strategy != React():
            raise UsageError(
                "A harness runs its own loop, which cannot be forked or steered, so --strategy and --budget cannot "
                "apply. For several rollouts of each task, use -n."
            )
        if agent.environment or agent.user or await agent.tools():
            raise UsageError(
                "A harness brings its own tools, so leave out Workings' tools, the environment and the simulated user."
            )
        if agent.compaction:
            raise UsageError("A harness writes its own prompts, so --compact and --context cannot apply.")

    async def solve(self, agent: Agent, messages: Sequence[Message], seed: int) -> Outcome:
        """One episode, with the agent's model, system message, sampling and budget.

        An exception from the function is an `InfrastructureError`, unless it came of reaching a limit.
        """
        messages, sampling = agent.with_system(messages), await fitted(agent.sampling, agent.policy)
        model, endpoint = (await agent.policy.describe(sampling)).model, await self._endpoint.get()
        async with aclosing(Recorder(agent.policy, sampling, agent.budget, model, seed)) as recorder:
            with headroom, endpoint.admitting(recorder) as key:
                values = question_in(messages), copy.deepcopy(list(messages)), endpoint.base_url, key, model
                arguments = {name: value for name, value in zip(ARGUMENTS, values, strict=True) if name in self._takes}
                running = asyncio.wrap_future(
                    asyncio.run_coroutine_threadsafe(self._call(arguments), _loop(os.getpid()))
                )
                try:
                    waits: list[asyncio.Future[Any]] = [running, recorder.over]
                    done, _ = await asyncio.wait(waits, timeout=agent.budget.seconds, return_when="FIRST_COMPLETED")
                finally:
                    running.cancel()
        if failure := recorder.over.result():
            raise failure
        result = running.result() if running in done else None
        if isinstance(result, BaseException) and not recorder.limit:
            said = explain(result).replace(key, "[key]")
            raise InfrastructureError(f"The harness {self.name} raised {said}") from result
        answer = None if isinstance(result, BaseException) else self._as_text(result)
        leaf = recorder.leaf(messages, answer, recorder.limit if done else StopReason.TIMEOUT)
        if answer and not recorder.tokens and not recorder.limit and not self._warned:
            self._warned = True
            logger.warning("The harness %s answered without calling the model. Does it use base_url?", self.name)
        return Outcome(Trajectory(leaf), recorder.tokens)

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    async def _call(self, arguments: dict[str, Any]) -> object:
        try:
            return await call_function(self._function, **arguments)
        except BaseException as error:  # Even SystemExit, which would end the loop of every other rollout.
            return error

    def _as_text(self, result: object) -> str | None:
        """Any other object is more likely a framework's result than the answer, and its text would be graded."""
        if result is None or isinstance(result, str | Number):
            return None if result is None else str(result)
        try:
            if isinstance(result, dict | list | tuple):
                return encode(result).decode()
        except (TypeError, RecursionError):
            pass
        raise InfrastructureError(
            f"The harness {self.name} returned a {type(result).__name__}. It must return its answer: "
            "text, a number, JSON data, or None if it has none."
        )


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """Harnesses have a loop of their own. On the endpoint's, an async one with a sync client would wait for itself."""
    return BackgroundLoop().loop
