"""The settings of the agent: its tools, sampling and budgets."""

from dataclasses import dataclass
from typing import Annotated, Literal

from workings.agents.agent import Agent
from workings.common.flags import Switch, flags, group
from workings.common.loading import explain, load
from workings.errors import UsageError
from workings.policies.base import Policy, Sampling
from workings.sandboxes.limits import Limits
from workings.tools.base import Tool, Toolset
from workings.tools.toolbox import ToolLike

_SANDBOX = group("Sandbox")
_SAMPLING = group("Sampling and budgets")


@flags("Agent")
@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    tools: str | None = None
    """The model's tools, separated by commas: `python`, `calculator`, your own as `file.py:name`, or `none`. The
    default is the first two. A run leaves them out if a flag such as `--env` or `--index` provides tools."""
    system: str | None = None
    """The system message. A task's own system message is used instead, if it has one."""
    allow_side_effects: Switch = False
    """Run calls that need approval, such as an API's POST, without asking. Otherwise a chat asks you, and a run refuses
    them."""
    agent: str | None = None
    """Use your own Agent, or a function that returns one, as `file.py:name`. It brings its own model, tools and
    budgets."""
    harness: str | None = None
    """Record an agent from another framework. Give a function, as `file.py:name`, that takes any of `question`,
    `messages`, `base_url`, `api_key` and `model`, and returns its answer."""
    sandbox: Annotated[Literal["auto", "docker", "local"], _SANDBOX] = "auto"
    """Where the model's code runs. `auto` is Docker if that is running, and otherwise the local sandbox."""
    sandbox_image: Annotated[str | None, _SANDBOX] = None
    """A Docker image with Python, to use instead of the default one."""
    sandbox_package: Annotated[tuple[str, ...], _SANDBOX] = ()
    """A package to add to the default Docker image, such as `scikit-learn`. Repeat the flag for more."""
    cell_seconds: Annotated[float, _SANDBOX] = Limits().seconds
    """The time limit for one call of the `python` tool."""
    temperature: Annotated[float, _SAMPLING] = Sampling().temperature
    """The sampling temperature. At 0, the model always picks its likeliest token."""
    top_p: Annotated[float, _SAMPLING] = Sampling().top_p
    """Sample only from the likeliest tokens whose probabilities add up to this."""
    top_k: Annotated[int, _SAMPLING] = Sampling().top_k
    """Sample only from this many of the likeliest tokens. 0 means no limit."""
    max_steps: Annotated[int | None, _SAMPLING] = None
    """The most turns that the model may take in an episode. The default is 10, unless the environment has its own."""
    max_tokens: Annotated[int | None, _SAMPLING] = None
    """The most tokens that the model may write in an episode."""
    max_turn_tokens: Annotated[int | None, _SAMPLING] = None
    """The most tokens that the model may write in one turn. By default, 32768 if it may think, and 4096 otherwise."""
    max_seconds: Annotated[float | None, _SAMPLING] = None
    """The most time that an episode may spend in the model and its tools."""
    compact: Annotated[Switch, _SAMPLING] = False
    """When the context fills, shorten old tool results and summarise older turns. A chat always does this."""
    context: Annotated[int | None, _SAMPLING] = None
    """Compact the context to stay within this many tokens, if that is less than the model allows."""

    @property
    def tool_names(self) -> list[str]:
        names = dict.fromkeys(name.strip() for name in (self.tools or "").split(","))
        return [name for name in names if name not in ("", "none")]

    def build(self, policy: Policy, sourced: list[Tool | Toolset], env: object = None) -> Agent:
        """`sourced` are the tools of documents, APIs and MCP servers. Those, or `env`, replace the default tools."""
        chosen = self.tools is not None or sourced or env or self.harness
        names = self.tool_names if chosen else ["python", "calculator"]
        return Agent(
            policy,
            tools=[*map(self._tool, names), *sourced],
            system=self.system,
            env=env,
            max_steps=self.max_steps,
            max_tokens=self.max_tokens,
            max_seconds=self.max_seconds,
            max_turn_tokens=self.max_turn_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
        )

    def _tool(self, name: str) -> ToolLike:
        from workings.tools import calculator
        from workings.tools.interpreter import python, sandbox_errors

        if name == "python":
            with sandbox_errors():
                limits = Limits(seconds=self.cell_seconds)
            return python(self.sandbox, image=self.sandbox_image, packages=self.sandbox_package, limits=limits)
        if name != "calculator" and ":" not in name:
            raise UsageError(
                f"There is no tool {name!r}. --tools takes python, calculator, file.py:name or none. "
                "Search, APIs and MCP servers come from --index, --apis and --mcp."
            )
        return calculator if name == "calculator" else load(name)


def load_agent(spec: str) -> Agent:
    """The agent that `file.py:name` is, or returns."""
    agent = load(spec)
    try:
        agent = agent() if callable(agent) else agent
    except Exception as error:
        raise UsageError(f"Cannot make the agent {spec}: {explain(error)}") from error
    if not isinstance(agent, Agent):
        raise UsageError(f"{spec} gives a {type(agent).__name__}, not an Agent.")
    return agent
