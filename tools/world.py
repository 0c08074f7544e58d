"""A world: the live state of an environment in one branch of one episode."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workings.tools.base import Arguments, Observation, Tool, ToolSpec
from workings.tools.calling import call_function
from workings.tools.errors import UsageError


@dataclass(eq=False)
class WorldTool(Tool):
    """One of a world's tools. All of them share that world's state, so the world makes their calls."""

    spec: ToolSpec
    repeatable: bool = True
    approval: bool = False
    stateful = True

    def needs_approval(self, arguments: Arguments) -> bool:
        return self.approval

    async def call(self, arguments: Arguments) -> Observation:
        raise UsageError(f"{self.name} belongs to an environment, so only an episode can call it.")


class FinalReward(NamedTuple):
    """A reward from tests, which say more than a number."""

    reward: float
    reason: str
    test_edits: tuple[str, ...]
    diff: str


class World(ABC):
    """It takes one request at a time. A failure that is no fault of the model's raises `InfrastructureError`."""

    opening: str = ""
    """Text that follows the question."""
    opening_is_prompt: bool = True
    """Whether that text will do as the prompt if there is no question."""
    tools: Sequence[WorldTool] = ()
    times_its_reward: bool = False
    """Whether `reward` has time limits of its own."""
    env: Any = None
    """The user's own object, if it is in this process."""

    @abstractmethod
    async def call(self, name: str, arguments: Arguments) -> Observation:
        """Check the arguments, which come straight from the model, and run a tool."""

    async def reply(self, message: str) -> Observation:
        """The user's answer to a turn with no call. It is `done` if the user has no more to say."""
        return Observation("", done=True)

    async def reward(self, answer: str) -> object:
        """What the state is worth, in any form that a reward function may return. `answer` is the last message."""
        return None

    async def inspect(self, function: Callable[[Any], Any]) -> Any:
        """Call a function, sync or async, with the state as a reward function sees it."""
        return await call_function(function, self.env)

    async def fork(self) -> "World | None":
        """An independent copy, or `None` if only replay can make one."""
        return None

    def comparable(self, observation: Observation) -> Observation:
        """An observation without what may differ in a true replay, such as timings."""
        return observation

    async def aclose(self) -> None:  # noqa: B027 - many worlds hold nothing
        """Release what it holds. Its forks live on."""
