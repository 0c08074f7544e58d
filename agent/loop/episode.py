"""An episode in progress, and the two halves of each of its steps: `think`, then `act` or `hear`.

Three kinds of ending are never mixed. The model's mistake becomes an observation, a spent budget becomes a stop
reason, and a failure of a server or sandbox is raised. Every call that is recorded has exactly one result.
"""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import starmap
from numbers import Real

from workings.common.concurrency import together
from workings.common.seeds import derive_seed
from workings.environments.state import EnvironmentState
from workings.errors import ContextOverflow, UsageError, WorkingsError
from workings.events import Event, Listener, StepFinished, ToolFinished, ToolStarted
from workings.loop.compaction import Compaction
from workings.loop.otel import Spans
from workings.policies.base import Policy, Request, Sampling, fitted
from workings.tools.base import Observation, Tool
from workings.tools.schema import SchemaTool
from workings.trace import Step, StopReason, sampled_tokens
from workings.turn import ToolCall, Turn

Approver = Callable[[ToolCall], bool | Awaitable[bool]]

CUT_OFF = {"length": StopReason.MAX_TOKENS, "context": StopReason.CONTEXT_OVERFLOW}


@dataclass(frozen=True, slots=True)
class Budget:
    """Limits on the reply to one message of the caller's. They cover the whole conversation with a simulated user."""

    steps: int = 10
    """Turns of the model. The paragraphs of one turn count once."""
    tokens: int | None = None
    """Sampled tokens."""
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "tokens", "seconds"):
            limit = getattr(self, name)
            if (limit is not None or name == "steps") and not (isinstance(limit, Real) and float(limit) > 0):
                raise UsageError(f"max_{name} must be a number above 0, not {limit!r}.")

    def left(self, step: Step) -> tuple[int, float, float]:
        """The steps, tokens and seconds that remain after a step."""
        steps, tokens, seconds = self.steps, self.tokens or float("inf"), self.seconds or float("inf")
        for each in step.reply():
            if each.turn:
                steps -= not each.paused
                tokens -= each.turn.output_tokens
            seconds -= each.model_seconds + each.tool_seconds
        return steps, tokens, seconds


def spent(steps: int, tokens: float, seconds: float) -> StopReason | None:
    """Why an episode with this much left must stop, if it must."""
    if seconds <= 0:
        return StopReason.TIMEOUT
    if tokens <= 0:
        return StopReason.MAX_TOKENS
    return StopReason.MAX_STEPS if steps <= 0 else None


@dataclass(slots=True)
class Episode:
    """What the graph works with during one invocation. `leaf` is right even if the invocation is cancelled."""

    leaf: Step
    policy: Policy
    sampling: Sampling
    budget: Budget
    state: EnvironmentState
    seed: int
    approve: Approver | None = None
    listener: Listener | None = None
    paragraphs: bool = False
    steps_wanted: float = float("inf")
    hears_user: bool = False
    """Whether a turn with no call goes to the environment's user."""
    compaction: Compaction | None = None
    spans: Spans | None = field(default_factory=Spans.if_wanted)

    def sample(self, request: Request) -> Awaitable[Turn]:
        return self.spans.sample(request, self.policy) if self.spans else self.policy.sample(request)

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def turn_tokens_left(self, step: Step) -> int:
        """What the next request may sample. The paragraphs of one turn share its limit."""
        return self.sampling.max_tokens - (sampled_tokens(step.paused_steps()) if step.paused else 0)

    def record(self, step: Step) -> None:
        """Make a step the leaf, ending the episode there if a tool says so or a budget is spent."""
        if step.stop_reason is None and any(seen.done for seen in step.observations):
            step = replace(step, stop_reason=StopReason.DONE)
        if step.stop_reason is None:
            steps, tokens, seconds = self.budget.left(step)
            if reason := spent(steps, min(tokens, self.turn_tokens_left(step)), seconds):
                step = replace(step, stop_reason=reason)
        self.leaf = step
        self.steps_wanted -= 1
        self.emit(StepFinished(step))


async def think(episode: Episode, parent: Step) -> Step:
    """The step with the model's next turn, whose calls have not been run. One that makes room may come before it."""
    if episode.compaction is None:
        return await _sample(episode, parent)
    step = None
    while True:
        started = time.monotonic()
        sampling = episode.sampling = await fitted(episode.sampling, episode.policy)
        try:
            async with _timeout(episode.budget.left(parent)[2]):
                roomier = await episode.compaction.make_room(parent, episode.policy, sampling, episode.seed, step)
        except _OutOfTime:
            return parent.child(episode.seed, stop_reason=StopReason.TIMEOUT, model_seconds=time.monotonic() - started)
        if roomier:
            took = time.monotonic() - started + (step.model_seconds if step else 0)
            parent = episode.leaf = replace(roomier, model_seconds=took)
            episode.emit(StepFinished(parent))
        elif step:
            return step
        step = await _sample(episode, parent)
        # A turn that took most of the context by itself would only do so again.
        rambled = step.turn and step.turn.output_tokens > step.turn.input_tokens
        if step.stop_reason is not StopReason.CONTEXT_OVERFLOW or rambled:
            return step


async def _sample(episode: Episode, parent: Step) -> Step:
    _, tokens, seconds = episode.budget.left(parent)
    sampling = episode.sampling = await fitted(episode.sampling, episode.policy)
    tokens = min(tokens, episode.turn_tokens_left(parent))
    if tokens < sampling.max_tokens:
        sampling = replace(sampling, max_tokens=int(tokens))
    seed = derive_seed(episode.seed, parent.id)
    request = Request(parent, sampling, seed, episode.paragraphs, episode.listener)
    started = time.monotonic()
    turn: Turn | None = None
    try:
        async with _timeout(seconds):
            turn = await episode.sample(request)
        reason = _ending(turn, episode.state)
    except ContextOverflow:
        reason = StopReason.CONTEXT_OVERFLOW
    except _OutOfTime:
        reason = StopReason.TIMEOUT
    step = parent.child(episode.seed, turn=turn, stop_reason=reason, model_seconds=time.monotonic() - started)
    if turn and turn.calls and reason not in (None, StopReason.TOOL_CALLS):
        step = replace(step, observations=(_not_run("the message was cut off"),) * len(turn.calls))
    return step


async def act(episode: Episode, step: Step) -> None:
    """Run a step's calls and record it, even if that is cut short."""
    calls = step.turn.calls if step.turn else ()
    results: dict[int, Observation] = {}
    started = time.monotonic()

    def record(reason: StopReason | None = None) -> None:
        stopped = Observation(f"The call was stopped before it finished ({reason}).", error=True, ran=False)
        observations = tuple(results.get(index, stopped) for index in range(len(calls)))
        took = time.monotonic() - started
        episode.record(replace(step, observations=observations, stop_reason=reason, tool_seconds=took))

    async def run(index: int, refusal: Observation | None) -> None:
        call = calls[index]
        episode.emit(ToolStarted(call))
        if episode.spans:
            results[index] = await episode.spans.tool(call, episode.state, refusal)
        else:
            results[index] = refusal or await episode.state.call(call.name, call.arguments)
        episode.emit(ToolFinished(call, results[index]))

    async def in_order(refusals: dict[int, Observation | None]) -> None:
        for index, refusal in refusals.items():
            over = any(seen.done for seen in results.values())
            await run(index, _not_run("the episode is over") if over else refusal)

    try:
        # Approvals all come first: a person is asked one thing at a time, and that wait is not the model's time.
        refusals = dict(enumerate([await _refusal(call, episode) for call in calls]))
        of_world = {index: refusals.pop(index) for index, call in enumerate(calls) if episode.state.in_world(call.name)}
        started = time.monotonic()
        async with _timeout(episode.budget.left(step)[2]):
            await together([*starmap(run, refusals.items()), *([in_order(of_world)] if of_world else [])])
    except _OutOfTime:
        record(StopReason.TIMEOUT)
    except WorkingsError:
        if results:  # What a finished call did cannot be taken back, so a conversation that goes on must know of it.
            record(StopReason.CANCELLED)
        raise
    except asyncio.CancelledError:
        record(StopReason.CANCELLED)
        raise
    else:
        record()


async def hear(episode: Episode, step: Step) -> None:
    """Record a turn that has no call with the user's reply. Unless the user has finished, the episode goes on."""
    started, said, reason = time.monotonic(), None, None
    try:
        async with _timeout(episode.budget.left(step)[2]):
            said = await episode.state.reply(step)
        reason = StopReason.ANSWER if said.done else None
    except _OutOfTime:
        reason = StopReason.TIMEOUT
    episode.record(replace(step, user_reply=said, stop_reason=reason, tool_seconds=time.monotonic() - started))


def _ending(turn: Turn, state: EnvironmentState) -> StopReason | None:
    if turn.finish != "stop":
        return CUT_OFF.get(turn.finish)
    if not turn.calls:
        return StopReason.ANSWER
    declared = state.tools and all(isinstance(t, SchemaTool) and not t.body for t in state.tools.values())
    return StopReason.TOOL_CALLS if declared else None


async def _refusal(call: ToolCall, episode: Episode) -> Observation | None:
    if call.error:
        return Observation(call.error, error=True, ran=False)
    if needs_approval(call, episode.state.tools) and not await approved(call, episode.approve):
        return _not_run("it has side effects, and was not approved")
    return None


def needs_approval(call: ToolCall, tools: Mapping[str, Tool]) -> bool:
    return not call.error and call.name in tools and tools[call.name].needs_approval(call.arguments)


async def approved(call: ToolCall, approve: Approver | None) -> bool:
    allowed = approve(call) if approve else False
    return await allowed if inspect.isawaitable(allowed) else allowed


def _not_run(why: str) -> Observation:
    return Observation(f"The call was not run: {why}.", error=True, ran=False)


class _OutOfTime(Exception):
    """The episode's own time is spent. A `TimeoutError` from anything else is a failure, and passes through."""


@asynccontextmanager
async def _timeout(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(None if seconds == float("inf") else seconds) as clock:
            yield
    except TimeoutError:
        if clock.expired():
            raise _OutOfTime from None
        raise
