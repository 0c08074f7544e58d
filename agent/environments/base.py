"""What the runtime needs of an environment. A user writes a plain class, and `objects.py` makes one of these of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from workings.tools.base import Tool
from workings.tools.world import World, WorldTool

Row = Mapping[str, Any]
"""A task's columns, as they were given."""


class Environment(ABC):
    """Opens a world for each task. Making one does no work."""

    name: str
    tools: Sequence[WorldTool] = ()
    """Those that every one of its worlds has."""
    more_tools: bool = False
    """Whether a world may have others, which depend on its task."""
    unlisted_tools: bool = False
    """Whether a world also takes calls of names that the prompt does not list, as when tools arrive in mid-episode."""
    default_max_steps: int | None = None
    """For an agent that sets no limit of its own, where episodes are longer than most."""
    copyable: bool = False
    """Whether its worlds can fork, so that one is opened for a whole group."""
    replayable: bool = True
    """Whether a world can be opened again and its calls repeated. A user's live object cannot."""
    limited_sessions: bool = False
    """Whether only a few worlds can be open at once, so that opening one may wait for another to close."""
    replies: bool = False
    """Whether it plays the user."""
    has_reward: bool = False
    step_rewards: bool = False
    """Whether its observations may carry rewards."""
    scored_by_steps: bool = False
    """Whether those alone are its reward, even for a task with a column such as `answer` or `target`."""

    def replaces(self, tool: Tool) -> bool:
        """Whether one of the agent's own tools is left out of its episodes."""
        return False

    def check(self, row: Row) -> None:  # noqa: B027
        """Raise `UsageError` if no world could be opened from these columns."""

    @abstractmethod
    async def open(self, row: Row, seed: int) -> World:
        """A world that nothing else shares. The same columns and seed should give the same one."""

    async def prepare(self) -> dict[str, str]:
        """Start what its worlds need, so that a bad set-up fails early. Returns facts for a run's record."""
        return {}

    async def aclose(self) -> None:  # noqa: B027
        """Release what `prepare` or `open` started. It may be used again afterwards."""
