"""`Conversation`: one episode that a user keeps adding to, so that the tools' state lasts from turn to turn."""

import asyncio
from typing import TypeVar, overload

from workings import streaming
from workings.agent import Agent
from workings.blocking import run_blocking
from workings.branch import Branch, Prompt
from workings.closing import Closing
from workings.errors import UsageError
from workings.events import Listener
from workings.output import Output, Typed
from workings.trace import Trajectory

T = TypeVar("T")


class Conversation(Closing):
    """Several turns with an agent, taken one at a time, each with a whole budget.

    It goes on after a turn that failed or was cancelled. Closing it frees the tools' state and leaves the agent open. A
    turn after that, or on another event loop, first rebuilds the state by replay.

    Args:
        history: A trajectory to go on from.
    """

    def __init__(self, agent: Agent, history: Trajectory | None = None, *, seed: int | None = None) -> None:
        self.agent = agent
        self.trajectory = history
        """Everything so far, or `None` before the first turn."""
        self._seed = seed
        self._branch: Branch | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn = asyncio.Lock()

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

    def stream(self, prompt: Prompt) -> streaming.Stream:
        """The reply's events, then the trajectory. Stopping early cancels this turn only."""
        return streaming.stream(lambda listener: self._reply(prompt, listener))

    def astream(self, prompt: Prompt) -> streaming.AsyncStream:
        return streaming.astream(lambda listener: self._reply(prompt, listener))

    async def _reply(self, prompt: Prompt, listener: Listener | None, output: type[T] | None = None) -> Trajectory:
        wanted = Output(output) if output else None
        await self._move_here()
        async with self._turn:
            branch = await self._hear(wanted.ask(prompt) if wanted else prompt)
            try:
                return await (wanted.obtain(branch, listener) if wanted else branch.advance(listener=listener))
            finally:
                self.trajectory = branch.trajectory

    async def _hear(self, prompt: Prompt) -> Branch:
        if self.trajectory is None:
            self._branch = await self.agent.start(prompt, seed=self._seed)
        else:
            self._branch = self._branch or await self.agent.resume(self.trajectory.leaf, seed=self._seed)
            self._branch.say(prompt)
        return self._branch

    async def _move_here(self) -> None:
        """Live state belongs to the loop that opened it, so what another loop holds is closed there."""
        before, here = self._loop, asyncio.get_running_loop()
        if before is here:
            return
        if before and before.is_running():
            if self._turn.locked():
                raise UsageError("This conversation is in the middle of a turn on another event loop.")
            if self._branch:
                asyncio.run_coroutine_threadsafe(self._branch.close(), before)
        self._branch, self._loop, self._turn = None, here, asyncio.Lock()

    async def aclose(self) -> None:
        await self._move_here()
        async with self._turn:
            branch, self._branch = self._branch, None
            if branch:
                await branch.close()
