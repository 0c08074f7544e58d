"""An agent as another agent's tool."""

from collections.abc import Sequence
from typing import Any

from workings.agents.agent import Agent
from workings.common.seeds import derive_seed
from workings.errors import ToolError
from workings.tools.base import Tool, Toolset
from workings.tools.function import FunctionTool


class _SubagentTool(FunctionTool[..., Any]):
    def __init__(self, agent: Agent, tools: Sequence[Tool], name: str, description: str) -> None:
        # An approver can let a repeatable tool change something, and a search would not know to prevent that.
        repeatable = agent.approve is None and all(tool.repeatable for tool in tools)
        super().__init__(self._answer, name=name, description=description, repeatable=repeatable)
        self._agent = agent
        self._tools = tools

    async def _answer(self, request: str) -> str:
        """Run one episode.

        Args:
            request: What to do, with all that is needed to do it. Nothing else of this conversation is passed on.
        """
        # Seeded by the request, so that the caller's own seed decides its whole episode.
        trajectory = await self._agent.arun(request, seed=derive_seed(self.name, request))
        if trajectory.answer is None:
            raise ToolError(f"{self.name} stopped without an answer ({trajectory.stop_reason}).")
        return trajectory.answer

    async def prepare(self) -> dict[str, str]:
        facts = {"model": (await self._agent.policy.describe(self._agent.sampling)).model}
        for tool in self._tools:
            facts |= await tool.prepare()
        return {f"{self.name}.{key}": value for key, value in facts.items()}


class _Subagent(Toolset):
    """A toolset, because whether it is repeatable is only known once the agent's own tools are."""

    def __init__(self, agent: Agent, name: str, description: str) -> None:
        self._agent, self._name, self._description = agent, name, description

    async def tools(self) -> Sequence[Tool]:
        own = await self._agent.tools()
        return [_SubagentTool(self._agent, list(own.values()), self._name, self._description)]

    async def aclose(self) -> None:
        await self._agent.aclose()


def as_tool(agent: Agent, name: str, description: str) -> Toolset:
    """A tool that gives its `request` to an agent, in a new episode, and returns the answer.

    A spent budget is an error observation. A failure of the agent's server or sandbox is raised, as the caller's own
    would be. The agent closes with its caller.
    """
    return _Subagent(agent, name, description)
