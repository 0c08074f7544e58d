"""`Conversation`: one episode that a user keeps adding to, so that the tools' state lasts from turn to turn."""

import asyncio
import logging
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self, TypeVar, Unpack, overload

from workings.agents import saving, streaming
from workings.agents.agent import Agent, EpisodeOptions
from workings.agents.output import Output, Typed
from workings.common.blocking import run_blocking
from workings.common.closing import Closing
from workings.environments.replay import STATE_NOTE
from workings.errors import ReplayDiverged, UsageError, WorkingsError
from workings.events import Listener
from workings.loop.branch import Branch, Prompt, as_messages
from workings.trace import Step, StopReason, Trajectory
from workings.turn import with_text

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Conversation(Closing):
    """Several turns with an agent, taken one at a time, each with a whole budget. Room is made as the context fills.

    It goes on after a turn that failed or was cancelled. Closing it frees the tools' state and leaves the agent open. A
    turn after that, or on another event loop, first rebuilds the state by replay.

    Args:
        history: A trajectory to go on from.
        options: `seed`, `env` and `columns`, as `Agent.run` takes them. You are the user, so no other replies.
    """

    def __init__(self, agent: Agent, history: Trajectory | None = None, **options: Unpack[EpisodeOptions]) -> None:
        self.agent = agent
        self.trajectory = history
        """Everything so far, or `None` before the first turn."""
        self._options = options
        self._loaded = False
        self._branch: Branch | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn = asyncio.Lock()
        self._release: Callable[[], object] = lambda: None

    @overload
    def run(self, prompt: Prompt, *, listener: Listener | None = None) -> Trajectory: ...
    @overload
    def run(self, prompt: Prompt, *, output: type[T], listener: Listener | None = None) -> Typed[T]: ...
    def run(self, prompt: Prompt, *, output: type[T] | None = None, listener: Listener | None = None) -> Trajectory:
        """Say something, and wait for the reply. The trajectory holds the whole conversation."""
        return run_blocking(self._reply(prompt, listener, output))

    @overload
    async def arun(self, prompt: Prompt, *, listener: Listener | None = None) -> Trajectory: ...
    @overload
    async def arun(self, prompt: Prompt, *, output: type[T], listener: Listener | None = None) -> Typed[T]: ...
    async def arun(
        self, prompt: Prompt, *, output: type[T] | None = None, listener: Listener | None = None
    ) -> Trajectory:
        return await self._reply(prompt, listener, output)

    def stream(self, prompt: Prompt, *, output: Any = None) -> streaming.Stream:
        """The reply's events, then what `run` would return. Stopping early cancels this turn only."""
        return streaming.stream(lambda listener: self._reply(prompt, listener, output))

    def astream(self, prompt: Prompt, *, output: Any = None) -> streaming.AsyncStream:
        return streaming.astream(lambda listener: self._reply(prompt, listener, output))

    def dump(self) -> dict[str, Any]:
        """The turns that have ended, as data that any JSON library can write. It holds no setting of the agent's."""
        return saving.dump(self.trajectory)

    @classmethod
    def load(cls, agent: Agent, data: Mapping[str, Any] | str | bytes, **options: Unpack[EpisodeOptions]) -> Self:
        """Go on from what `dump` gave, or from its JSON. If a replayed call gives another result, the model is told."""
        conversation = cls(agent, saving.load(data), **options)
        conversation._loaded = True
        return conversation

    async def _reply(self, prompt: Prompt, listener: Listener | None, output: type[T] | None = None) -> Trajectory:
        wanted = Output(output) if output else None
        self._move_here()
        async with self._turn:
            branch = await self._hear(prompt, wanted.request if wanted else "")
            try:
                return await (wanted.obtain(branch, listener) if wanted else branch.advance(listener=listener))
            finally:
                self.trajectory = branch.trajectory

    async def _hear(self, prompt: Prompt, suffix: str) -> Branch:
        if self.trajectory and _never_fitted(self.trajectory.leaf):
            await self._take_back(self.trajectory.leaf.asked().parent)
        if self.trajectory is None:
            return self._hold(await self.agent.start(prompt, suffix=suffix, **self._options))
        messages, differences = as_messages(prompt), list[WorkingsError]()
        branch = self._branch or self._hold(await self._resume(self.trajectory.leaf, differences))
        if differences:
            logger.warning("A conversation's state could not be rebuilt exactly, and the model is told so.")
            messages = with_text(messages, STATE_NOTE)
        branch.say(with_text(messages, suffix))
        return branch

    async def _take_back(self, before: Step | None) -> None:
        self.trajectory = Trajectory(before) if before else None
        if self._branch and before:
            self._branch.step = before
        elif self._branch:
            branch, self._branch = self._branch, None
            await branch.close()

    async def _resume(self, leaf: Step, differences: list[WorkingsError]) -> Branch:
        def note(problem: WorkingsError) -> None:
            if not (self._loaded and isinstance(problem, ReplayDiverged)):
                raise problem
            differences.append(problem)

        # A program's tools change between its releases, and with a user's rights. The model gets those of today.
        tools = await self.agent.specs(self._options.get("env"))
        environment = self.agent.scenario(0, self._options.get("env")).environment
        changed = [each.as_openai() for each in tools] != [each.as_openai() for each in leaf.origin.tools]
        if self._loaded and changed and not (environment and environment.more_tools):
            recap = replace(leaf.recap_in_force(), summarised=False, usage=None)
            leaf = leaf.child("tools", inputs=tuple(leaf.messages()), new_context=True, recap=recap)
            leaf = replace(leaf, origin=replace(leaf.origin, tools=tools))
        return await self.agent.resume(leaf, on_problem=note, **self._options)

    def _hold(self, branch: Branch) -> Branch:
        """Keep a branch until this conversation closes, moves to another loop, or is garbage."""
        self._branch = self.agent.converse(branch)
        self._release = finalizer = weakref.finalize(self, _close_on, asyncio.get_running_loop(), branch)
        finalizer.atexit = False
        return branch

    def _move_here(self) -> None:
        """Live state belongs to the loop that opened it."""
        if self._loop is not (here := asyncio.get_running_loop()):
            if self._turn.locked():
                raise UsageError(
                    "This conversation is in the middle of a turn on another event loop. Wait for that turn to end."
                )
            self._release()
            self._branch, self._loop, self._turn = None, here, asyncio.Lock()

    async def aclose(self) -> None:
        self._move_here()
        async with self._turn:
            branch, self._branch = self._branch, None
            if branch:
                await branch.close()


def _never_fitted(leaf: Step) -> bool:
    """Whether the last message was too long to be read at all. If it stayed, it would crowd out the history."""
    return leaf.stop_reason is StopReason.CONTEXT_OVERFLOW and not any(step.turn for step in leaf.reply())


def _close_on(loop: asyncio.AbstractEventLoop, branch: Branch) -> None:
    if loop.is_running():
        asyncio.run_coroutine_threadsafe(branch.close(), loop)
