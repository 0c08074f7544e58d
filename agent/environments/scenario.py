"""What one task gives its episodes beside the prompt: the world that they start from, and the user who replies."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from workings.environments.base import Environment, Row
from workings.environments.isolation import Check
from workings.environments.objects import ClassEnvironment
from workings.environments.user import SimulatedUser
from workings.errors import InfrastructureError, UsageError
from workings.tools.base import ToolSpec
from workings.tools.resource import Resource
from workings.tools.world import World, WorldTool

_IDLE = 8
"""Scenarios that are kept with no episode under way, since the rest of their group may be about to start."""


@dataclass(slots=True, eq=False)
class Scenario:
    environment: Environment | None = None
    user: SimulatedUser | None = None
    row: Row = field(default_factory=dict)
    seed: int = 0
    _first: Resource[World] | None = field(default=None, init=False)
    _greeting: Resource[str] | None = field(default=None, init=False)
    _witness: Resource[Check] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.user and self.environment and self.environment.replies:
            raise UsageError(
                f"{self.environment.name}.get_reply plays the user, so a simulated user cannot as well. Remove one of "
                "the two."
            )

    @property
    def replies(self) -> bool:
        """Whether somebody answers a turn that has no call."""
        return bool(self.user or (self.environment and self.environment.replies))

    def check(self) -> None:
        """Raise `UsageError` if the task's columns lack what is needed."""
        if self.environment:
            self.environment.check(self.row)
        if self.user:
            self.user.persona_in(self.row)

    def tools_for(self, specs: Sequence[ToolSpec]) -> dict[str, WorldTool]:
        """Its world's tools among those that a recorded episode was offered. No world is opened."""
        if self.environment is None:
            return {}
        known = {tool.name: tool for tool in self.environment.tools}
        more = self.environment.more_tools
        return {spec.name: known.get(spec.name) or WorldTool(spec) for spec in specs if more or spec.name in known}

    def share(self) -> None:
        """From now on, do once what its episodes have in common. It then has to be closed."""
        if self.environment and self.environment.copyable:
            self._first = Resource(self._first_world)
        if self.user:
            self._greeting = Resource(self._first_message)

    async def open(self) -> World:
        """A world at the start of the task, which no other episode can change."""
        assert self.environment is not None
        copy = await (await self._first.get()).fork() if self._first else None
        return copy or await self.environment.open(self.row, self.seed)

    async def isolation_check(self) -> Check | None:
        """For a class that may share state between its worlds. Ask before a rollout, and call it after a right one."""
        guard = self.environment.guard if isinstance(self.environment, ClassEnvironment) else None
        if not (guard and guard.in_doubt):
            return None
        self._witness = self._witness or Resource(lambda: guard.witness(self.open))
        return await self._witness.get()

    async def greeting(self) -> str:
        """How the simulated user opens a conversation that has no prompt."""
        if self.user is None:
            raise UsageError("The episode has no prompt: give a question, or return text from the environment's reset.")
        if self._greeting:
            return await self._greeting.get()
        async with self._first_message() as said:
            return said

    async def aclose(self) -> None:
        for shared in (self._witness, self._first, self._greeting):
            if shared:
                await shared.aclose()

    @asynccontextmanager
    async def _first_world(self) -> AsyncIterator[World]:
        assert self.environment is not None
        async with aclosing(await self.environment.open(self.row, self.seed)) as world:
            yield world

    @asynccontextmanager
    async def _first_message(self) -> AsyncIterator[str]:
        assert self.user is not None
        if (said := await self.user.speak(self.row, (), self.seed)).done:
            raise InfrastructureError("The simulated user ended the conversation before it began.")
        yield said.content


class SharedScenarios:
    """Gives the rollouts of a group one scenario, so that a copyable world is opened once for all of them."""

    def __init__(self) -> None:
        self._scenarios: dict[Hashable, Scenario] = {}
        self._holders: Counter[Hashable] = Counter()
        self._idle: dict[Hashable, None] = {}

    @asynccontextmanager
    async def hold(self, key: Hashable, make: Callable[[], Scenario]) -> AsyncIterator[Scenario]:
        if key not in self._scenarios:
            self._scenarios[key] = make()
            self._scenarios[key].share()
        self._idle.pop(key, None)
        self._holders[key] += 1
        try:
            yield self._scenarios[key]
        finally:
            self._holders[key] -= 1
            if not self._holders[key]:
                del self._holders[key]
                self._idle[key] = None
            await self._trim(_IDLE)

    async def aclose(self) -> None:
        await self._trim(0)

    async def _trim(self, keep: int) -> None:
        while len(self._idle) > keep:
            del self._idle[oldest := next(iter(self._idle))]
            await self._scenarios.pop(oldest).aclose()
