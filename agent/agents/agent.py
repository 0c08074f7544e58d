"""`Agent`: a model, its tools and its budgets."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypedDict, TypeVar, Unpack, overload

from workings.agents.output import Output, Typed
from workings.agents.streaming import AsyncStream, Stream, astream, stream
from workings.common.blocking import run_blocking
from workings.common.closing import Closing
from workings.environments.base import Environment, Row
from workings.environments.objects import as_environment
from workings.environments.replay import OnProblem
from workings.environments.scenario import Scenario
from workings.environments.state import EnvironmentState
from workings.environments.user import SimulatedUser
from workings.errors import UsageError
from workings.events import Listener
from workings.loop.branch import Branch, as_messages
from workings.loop.branch import Prompt as Prompt
from workings.loop.compaction import Compaction
from workings.loop.episode import Approver, Budget
from workings.policies.base import TURN_TOKENS, Policy, Sampling, ThinkingLevel
from workings.policies.connect import connect
from workings.tools.base import Tool, ToolSpec
from workings.tools.toolbox import Toolbox, ToolLike
from workings.trace import Step, Trajectory
from workings.turn import Message, with_text

T = TypeVar("T")


class EpisodeOptions(TypedDict, total=False):
    seed: int | None
    env: object
    """An environment for this episode alone: a class, or an object of yours, which is used as it is."""
    columns: Row | None
    """What the environment's `reset` gets."""


class Agent(Closing):
    """A model in a ReAct loop with tools. One agent can run many episodes at once.

    Nothing is loaded or contacted until the first run. What was opened closes at `close()`, at the end of a `with`
    block, or with the event loop.

    Args:
        model: A Hugging Face name or folder, a server's name for its model, or a policy.
        base_url: A server, or several replicas. Without one, the model runs in this process.
        tools: Tools, plain typed functions, LangChain tools, and lists of them.
        env: An environment's class, or a function that makes an instance. Each episode gets a world of its own.
        columns: What its `reset` gets, where a task or an episode gives no such column.
        user: A second model that answers each turn with no call.
        system: The system message, for prompts that bring none.
        tool_format: How calls are written. By default it follows from the model's chat template.
        max_steps: Turns of the model for one user message. By default 10, or the environment's own default.
        max_tokens: Sampled tokens for one user message.
        max_seconds: Time in the model and tools for one user message.
        max_turn_tokens: Sampled tokens in one turn. By default 32,768 for a model that may think, and else 4,096.
        compact: Whether to make room when the context fills. By default only a `Conversation` does.
        context: Tokens to stay within, if that is less than the model's context. It turns `compact` on.
        approve: Decides on each call that needs approval. Without it, such calls are refused.
        api_key: The server's key, if it is not in the environment.
        thinking: How much the model thinks: `on`, `off`, `low`, `medium` or `high`.
        extra_body: More fields for each request to a server.
    """

    def __init__(
        self,
        model: str | Policy | None = None,
        *,
        base_url: str | Sequence[str] | None = None,
        tools: Iterable[ToolLike] = (),
        env: object = None,
        columns: Row | None = None,
        user: SimulatedUser | None = None,
        system: str | None = None,
        tool_format: str | None = None,
        max_steps: int | None = None,
        max_tokens: int | None = None,
        max_seconds: float | None = None,
        max_turn_tokens: int | None = None,
        compact: bool | None = None,
        context: int | None = None,
        temperature: float = 1.0,
        top_p: float = 1.0,
        top_k: int = 0,
        approve: Approver | None = None,
        api_key: str | None = None,
        thinking: ThinkingLevel | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        if model is None or isinstance(model, str):
            model = connect(
                model,
                base_url=base_url,
                tool_format=tool_format,
                api_key=api_key,
                thinking=thinking,
                extra_body=extra_body,
            )
        elif not hasattr(model, "sample"):
            raise UsageError(
                f"The model must be a name or a policy, not a {type(model).__name__}. Give a server's address as "
                "base_url."
            )
        elif base_url or tool_format or api_key or thinking or extra_body:
            raise UsageError(
                "base_url, tool_format, api_key, thinking and extra_body cannot change for a policy that you pass in. "
                "Give them to connect() instead."
            )
        self.policy = model
        self.toolbox = Toolbox(tools)
        self.environment = None if env is None else as_environment(env)
        self.columns, self.user = columns or {}, user
        self.system = system
        limit = TURN_TOKENS if max_turn_tokens is None else max_turn_tokens
        self.sampling = Sampling(temperature, top_p, top_k, limit, default_limit=max_turn_tokens is None)
        if max_steps is None:
            max_steps = (self.environment.default_max_steps if self.environment else None) or Budget().steps
        self.budget = Budget(max_steps, max_tokens, max_seconds)
        self.approve = approve
        self.compaction = Compaction(context) if compact or (compact is None and context is not None) else None
        self.never_compacts = compact is False

    @overload
    def run(
        self,
        prompt: Prompt = (),
        *,
        listener: Listener | None = None,
        output: None = None,
        **options: Unpack[EpisodeOptions],
    ) -> Trajectory: ...
    @overload
    def run(
        self,
        prompt: Prompt = (),
        *,
        listener: Listener | None = None,
        output: type[T],
        **options: Unpack[EpisodeOptions],
    ) -> Typed[T]: ...
    def run(self, prompt: Prompt = (), **options: Any) -> Trajectory:
        """Run one episode to its end. This works in scripts, threads and notebooks.

        With `output`, such as a pydantic model, the answer is validated, and the result's `.output` is of that type.
        The prompt can be left out if the environment or the simulated user gives one.
        """
        trajectory: Trajectory = run_blocking(self.arun(prompt, **options))
        return trajectory

    @overload
    async def arun(
        self,
        prompt: Prompt = (),
        *,
        listener: Listener | None = None,
        output: None = None,
        **options: Unpack[EpisodeOptions],
    ) -> Trajectory: ...
    @overload
    async def arun(
        self,
        prompt: Prompt = (),
        *,
        listener: Listener | None = None,
        output: type[T],
        **options: Unpack[EpisodeOptions],
    ) -> Typed[T]: ...
    async def arun(
        self, prompt: Prompt = (), *, listener: Listener | None = None, output: type[T] | None = None, **options: Any
    ) -> Trajectory:
        """Run one episode to its end. A failure of the server or sandbox raises `InfrastructureError`."""
        wanted = Output(output) if output else None
        async with await self.start(prompt, suffix=wanted.request if wanted else "", **options) as branch:
            return await (wanted.obtain(branch, listener) if wanted else branch.advance(listener=listener))

    def stream(self, prompt: Prompt = (), *, output: Any = None, **options: Unpack[EpisodeOptions]) -> Stream:
        """An episode's events as they happen, then what `run` would return. Stopping early cancels it."""
        return stream(lambda listener: self.arun(prompt, listener=listener, output=output, **options))

    def astream(self, prompt: Prompt = (), *, output: Any = None, **options: Unpack[EpisodeOptions]) -> AsyncStream:
        """As `stream`, for `async for`."""
        return astream(lambda listener: self.arun(prompt, listener=listener, output=output, **options))

    async def tools(self, env: object = None) -> dict[str, Tool]:
        """Its own tools, and those that its environment, or `env`, has for every task."""
        environment = self.environment if env is None else self.scenario(0, env).environment
        return _joined(await self._own(None, environment), environment.tools if environment else ())

    async def specs(self, env: object = None) -> tuple[ToolSpec, ...]:
        """What the model is told of those tools."""
        return tuple(tool.spec for tool in (await self.tools(env)).values())

    def scenario(self, seed: int, env: object = None, columns: Row | None = None) -> Scenario:
        """The world and the user of an episode. A `Scenario` that is given as `env` comes back as it is."""
        if isinstance(env, Scenario):
            return env
        environment = self.environment if env is None else as_environment(env, live=True)
        return Scenario(environment, self.user, {**self.columns, **(columns or {})}, seed)

    async def start(
        self,
        prompt: Prompt = (),
        *,
        seed: int | None = None,
        env: object = None,
        columns: Row | None = None,
        tools: Sequence[Tool] | None = None,
        suffix: str = "",
    ) -> Branch:
        """The root of a new episode. `tools` stands in for the agent's own, and `suffix` ends the prompt."""
        seed = secrets.randbits(31) if seed is None else seed
        scenario = self.scenario(seed, env, columns)
        messages = as_messages(prompt, optional=bool(scenario.environment or scenario.user))
        state = await self.open_state(scenario, seed, tools)
        try:
            opening = state.world.opening if state.world else ""
            world_asks = opening and state.world and state.world.opening_is_prompt
            asked = world_asks or any(each["role"] == "user" for each in messages)
            if (scenario.environment or scenario.user) and not asked:
                messages = with_text(messages, await scenario.greeting())
            return self.begin(state, with_text(with_text(messages, opening), suffix), seed)
        except BaseException:
            await state.aclose()
            raise

    async def open_state(self, scenario: Scenario, seed: int, tools: Sequence[Tool] | None = None) -> EnvironmentState:
        """The tools of a new episode, with its world open if it has one."""
        state = EnvironmentState(await self._own(tools, scenario.environment), seed, scenario)
        if scenario.environment:
            try:
                state.tools = _joined(state.tools, (await state.open_world()).tools)
            except BaseException:
                await state.aclose()
                raise
        return state

    def converse(self, branch: Branch) -> Branch:
        """Set a branch up for a person: no other user replies, and by default room is made when the context fills."""
        branch.hears_user = False
        branch.compaction = None if self.never_compacts else self.compaction or Compaction()
        return branch

    def with_system(self, messages: Sequence[Message]) -> Sequence[Message]:
        """A prompt with the agent's system message, unless it brings one."""
        wanted = self.system and messages[0]["role"] != "system"
        return ({"role": "system", "content": self.system}, *messages) if wanted else messages

    def begin(self, state: EnvironmentState, messages: Sequence[Message], seed: int) -> Branch:
        """A branch at the root of a new episode, on a state that is open already."""
        specs, scenario = tuple(tool.spec for tool in state.tools.values()), state.scenario
        root = Step.root(self.with_system(messages), specs, seed, scenario.seed if scenario.environment else None)
        return self._branch(root, state, seed)

    async def resume(
        self,
        step: Step,
        *,
        tools: Sequence[Tool] | None = None,
        on_problem: OnProblem | None = None,
        **options: Unpack[EpisodeOptions],
    ) -> Branch:
        """A branch at a recorded step, with its state rebuilt by replay. It may raise `ReplayDiverged`."""
        branch = await self.at(step, tools=tools, **options)
        try:
            await branch.replay(step.path(), on_problem)
        except BaseException:
            await branch.close()
            raise
        return branch

    async def at(self, step: Step, *, tools: Sequence[Tool] | None = None, **options: Unpack[EpisodeOptions]) -> Branch:
        """A branch at a recorded step, whose tools hold no state yet."""
        origin, seed = step.origin, options.get("seed")
        if origin.harness:
            raise UsageError("A harness made this episode, with tools and state of its own, so it cannot be forked.")
        scenario = self.scenario(origin.world_seed or 0, options.get("env"), options.get("columns"))
        mine = {**scenario.tools_for(origin.tools), **await self._own(tools, scenario.environment)}
        if missing := [spec.name for spec in origin.tools if spec.name not in mine]:
            raise UsageError(
                f"The episode had tools that this agent lacks: {', '.join(missing)}. Give the agent the same tools."
            )
        state = EnvironmentState({spec.name: mine[spec.name] for spec in origin.tools}, origin.seed, scenario)
        return self._branch(step, state, secrets.randbits(31) if seed is None else seed)

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for part in (self.policy, self.user.policy if self.user else None, self.environment, self.toolbox):
                if part is not None:
                    stack.push_async_callback(part.aclose)

    def _branch(self, step: Step, state: EnvironmentState, seed: int) -> Branch:
        model = self.policy, self.sampling, self.budget
        return Branch(step, state, seed, *model, self.approve, compaction=self.compaction)

    async def _own(self, tools: Sequence[Tool] | None, environment: Environment | None) -> dict[str, Tool]:
        own = await self.toolbox.tools() if tools is None else {tool.name: tool for tool in tools}
        return {name: tool for name, tool in own.items() if not environment.replaces(tool)} if environment else own


def _joined(own: Mapping[str, Tool], of_world: Sequence[Tool]) -> dict[str, Tool]:
    if both := [tool.name for tool in of_world if tool.name in own]:
        raise UsageError(f"The agent and its environment both have a tool called {both[0]!r}. Rename or remove one.")
    return {**own, **{tool.name: tool for tool in of_world}}
