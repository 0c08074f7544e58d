"""Copy-on-write sessions for the rollouts from one step.

Forking a sandbox costs far more than a cell. Many rollouts make no call, or only calls that another has made, and the
same state and calls give the same observations. So a rollout gets its fork at the first call that is new.
"""

import asyncio
from collections import defaultdict

from workings.common.loading import explain
from workings.errors import InfrastructureError, UsageError
from workings.tools.base import Arguments, Observation, Session


class NotDeterministic(InfrastructureError):
    """A rollout was given another's observation, and its own fork then gave a different one."""


class _Call:
    """A node in the tree of calls that the rollouts have made."""

    def __init__(self) -> None:
        self.observation: Observation | None = None
        self.running = asyncio.Lock()
        self.next: defaultdict[str, _Call] = defaultdict(_Call)


class SharedCalls:
    """The sessions that it forks must stay open, and take no call, until their forks have closed."""

    def __init__(self) -> None:
        self._roots: defaultdict[int, _Call] = defaultdict(_Call)

    async def fork(self, session: Session) -> Session:
        return _LazyFork(session, self._roots[id(session)])


class _LazyFork:
    def __init__(self, parent: Session, last: _Call) -> None:
        self._parent, self._last = parent, last
        self._own: Session | None = None
        self._skipped: list[tuple[Arguments, Observation]] = []

    async def call(self, arguments: Arguments) -> Observation:
        call = self._last = self._last.next[repr(arguments)]
        async with call.running:
            if call.observation is None:
                call.observation = await (await self._catch_up()).call(arguments)
            else:
                self._skipped.append((arguments, call.observation))
        return call.observation

    async def fork(self) -> Session:
        return await (await self._catch_up()).fork()

    async def close(self) -> None:
        if self._own:
            await self._own.close()

    async def _catch_up(self) -> Session:
        """A real fork, which has made every call so far."""
        try:
            self._own = self._own or await self._parent.fork()
            while self._skipped:
                arguments, given = self._skipped.pop(0)
                if await self._own.call(arguments) != given:
                    raise NotDeterministic("The same calls gave different results in two forks.")
        except (InfrastructureError, UsageError):
            raise
        except Exception as error:  # This is within a call, where it would be taken for the model's mistake.
            raise InfrastructureError(f"A tool's state could not be forked. {explain(error)}") from error
        return self._own
