"""All that one branch of an episode acts on: its tools, the state that they keep, its world and its user."""

import asyncio
import math
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from workings.common.seeds import derive_seed
from workings.environments.scenario import Scenario
from workings.errors import InfrastructureError, ReplayDiverged, ToolError, UsageError
from workings.sandboxes.result import contrast
from workings.tools.base import Arguments, Observation, Session, StatefulTool, Tool, ToolSpec
from workings.tools.redaction import hide_secrets
from workings.tools.world import World, WorldTool
from workings.trace import Step

MAX_OBSERVATION_CHARS = 100_000
REPLY = "get_reply()"
"""Names the world's reply among interactions. No tool can have this name."""

_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]+")


class Interaction(NamedTuple):
    """A call that ran, or a message that the world answered, with what that gave."""

    name: str
    arguments: Arguments
    recorded: Observation


class EnvironmentState:
    """The world, and each stateful tool's session, opens on first use."""

    def __init__(self, tools: Mapping[str, Tool], seed: int, scenario: Scenario | None = None) -> None:
        self.tools = tools
        self.seed = seed
        self.scenario = scenario or Scenario()
        self.world: World | None = None
        self._history: list[Interaction] = []
        """What the world has been through, for a fork that cannot be a copy."""
        self._released: str | None = None
        """The opening text of a world that was given back, and that is rebuilt when it is next needed."""
        self._sessions: dict[str, Session] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def tool(self, name: str) -> Tool | None:
        """The tool that takes calls of this name."""
        environment = self.scenario.environment
        if name not in self.tools and name != REPLY and environment and environment.unlisted_tools:
            return WorldTool(ToolSpec(name, "", {}))
        return self.tools.get(name)

    def in_world(self, name: str) -> bool:
        """Whether a call of this name goes to the world, which takes one at a time."""
        return isinstance(self.tool(name), WorldTool)

    async def open_world(self) -> World:
        if self.world is None:
            self.world = await (self.scenario.open() if self._released is None else self._rebuilt(self._released))
        return self.world

    async def release_world(self) -> None:
        """Close a world of which only a few can be open. Branches that each kept theirs would wait for one another."""
        if (world := self.world) and self.scenario.environment and self.scenario.environment.limited_sessions:
            self.world, self._released = None, world.opening
            await world.aclose()

    async def session(self, tool: StatefulTool) -> Session:
        """This branch's state for a tool."""
        if tool.name not in self._sessions:
            self._sessions[tool.name] = await tool.open(self.seed)
        return self._sessions[tool.name]

    async def call(self, name: str, arguments: Arguments) -> Observation:
        """Run one call. The model's mistakes and a tool's own exceptions come back as error observations."""
        tool = self.tool(name)
        if tool is None:
            known = f"The tools are: {', '.join(self.tools)}." if self.tools else "There are no tools."
            return Observation(f"There is no tool called {name!r}. {known}", error=True)
        try:
            if isinstance(tool, WorldTool):
                observation = await (await self.open_world()).call(name, arguments)
            elif isinstance(tool, StatefulTool):
                async with self._turns[(owner := tool.owner or tool).name]:
                    observation = await tool.call_in(await self.session(owner), arguments)
            else:
                observation = await tool.call(arguments)
        except (InfrastructureError, UsageError):
            raise
        except ToolError as error:
            observation = Observation(str(error), error=True)
        except (Exception, SystemExit) as error:  # A tool that wraps a script may exit, which would end the event loop.
            from langgraph.errors import GraphBubbleUp  # Slow to import, and the tools alone do not need it.

            if isinstance(error, GraphBubbleUp):  # An interrupt or a command, for the graph around us.
                raise
            observation = Observation(f"{type(error).__name__}: {error}", error=True)
        observation = _readable(observation)
        if isinstance(tool, WorldTool):
            self._history.append(Interaction(name, arguments, observation))
        return observation

    async def reply(self, step: Step) -> Observation:
        """What the user says to a step whose turn has no call."""
        if user := self.scenario.user:
            return _readable(await user.speak(self.scenario.row, step.history(), derive_seed("user", step.id)))
        return await self._tell_world(step.turn.content if step.turn else "")

    async def repeat(self, interaction: Interaction) -> Observation:
        """What an interaction gives now."""
        name, arguments, _ = interaction
        return await (self._tell_world(arguments["message"]) if name == REPLY else self.call(name, arguments))

    async def redo(self, interaction: Interaction) -> None:
        """Repeat an interaction, which must have no side effect and must give what it gave."""
        name, tool = interaction.name, self.tools.get(interaction.name)
        if tool and (not tool.repeatable or tool.needs_approval(interaction.arguments)):
            raise UsageError(f"The state of {name} cannot be rebuilt without repeating a side effect.")
        now, before = self.comparable(await self.repeat(interaction)), self.comparable(interaction.recorded)
        if isinstance(tool, StatefulTool):
            now, before = tool.comparable(now), tool.comparable(before)
        if now != before:
            texts = (now.content, before.content) if now.content != before.content else (repr(now), repr(before))
            raise ReplayDiverged(f"Replaying a call of {name} {contrast(*texts)}.")

    def comparable(self, observation: Observation) -> Observation:
        """An observation without what differs in a true replay, such as the memory addresses that Python prints."""
        observation = replace(observation, content=_ADDRESS.sub("…", observation.content))
        return self.world.comparable(observation) if self.world else observation

    async def fork(
        self, how: Callable[[Session], Awaitable[Session]] = lambda session: session.fork(), *, replay: bool = True
    ) -> "EnvironmentState":
        """An independent copy. A world that cannot be copied is opened anew and replayed, if `replay` allows."""
        copy = EnvironmentState(self.tools, self.seed, self.scenario)
        try:
            for name, session in self._sessions.items():
                copy._sessions[name] = await how(session)
            if (opening := self.world.opening if self.world else self._released) is not None:
                copy.world, copy._history = await self._forked_world(opening, replay), self._history.copy()
        except BaseException:
            await copy.aclose()
            raise
        return copy

    async def aclose(self) -> None:
        world, self.world, self._released = self.world, None, None
        try:
            while self._sessions:
                await self._sessions.popitem()[1].close()
        finally:
            if world:
                await world.aclose()

    async def _tell_world(self, message: str) -> Observation:
        said = _readable(await (await self.open_world()).reply(message))
        self._history.append(Interaction(REPLY, {"message": message}, said))
        return said

    async def _forked_world(self, opening: str, replay: bool) -> World:
        if self.world and (copy := await self.world.fork()):
            return copy
        environment = self.scenario.environment
        assert environment is not None
        if not (replay and environment.replayable):
            raise UsageError(f"This {environment.name} cannot be forked, as its class does not say `copyable = True`.")
        await self.release_world()
        return await self._rebuilt(opening)

    async def _rebuilt(self, opening: str) -> World:
        """A new world that has been through all that this state's has."""
        assert self.scenario.environment is not None
        async with aclosing(EnvironmentState(self.tools, self.seed, self.scenario)) as state:
            if (world := await state.open_world()).opening != opening:
                name = self.scenario.environment.name
                raise ReplayDiverged(f"Resetting {name} again {contrast(world.opening, opening)}.")
            for interaction in self._history:
                await state.redo(interaction)
            state.world = None
        return world


def _readable(observation: Observation) -> Observation:
    """Hide an error's secrets, bound the text, and replace lone surrogates, which no tokenizer accepts."""
    text = hide_secrets(observation.content) if observation.error else str(observation.content)
    if len(text) > MAX_OBSERVATION_CHARS:
        text = f"{text[:MAX_OBSERVATION_CHARS]}\n[output cut: {len(text) - MAX_OBSERVATION_CHARS} more characters]"
    reward = observation.reward
    if reward is not None and not (hasattr(reward, "__float__") and math.isfinite(reward := float(reward))):
        raise InfrastructureError(f"A step's reward must be a finite number, not {reward!r:.100}.")
    text = text.encode(errors="replace").decode()
    return Observation(text, observation.error, True, reward, bool(observation.done), observation.images)
