"""`Runner`: an agent with its rewards and strategy. A task and a seed go in, and a scored rollout comes out.

Batches, labels, regrading, chat and the trainers all go through it, in this process or on a cluster's worker. It writes
nothing.
"""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from workings.agents.agent import Agent
from workings.common.seeds import derive_seed
from workings.environments.base import Environment
from workings.environments.replay import replay
from workings.environments.scenario import Scenario, SharedScenarios
from workings.environments.state import EnvironmentState
from workings.environments.workspace.columns import is_workspace
from workings.environments.workspace.environment import Workspace
from workings.errors import InfrastructureError, UsageError
from workings.policies.base import Policy, Sampling, fitted
from workings.rewards.base import Score
from workings.rewards.grader import Grader
from workings.rewards.registry import verifier_for
from workings.runs.store.records import Line, Manifest
from workings.runs.tasks.layout import Layout
from workings.sandboxes.guest.grading.tagged import pack
from workings.strategies.base import Strategy
from workings.strategies.settings import STRATEGIES
from workings.strategies.single import React
from workings.task import Task
from workings.tools.base import Tool
from workings.tools.schema import SchemaTool
from workings.trace import Trajectory
from workings.turn import Message, with_text

if TYPE_CHECKING:
    from workings.harness.function import Harness

Verify = Callable[[Trajectory], Awaitable[float]]
Guided = Callable[[Verify], Strategy]
"""Makes a strategy for one task from that task's verifier. The answer key then steers the search."""

_NO_SCENARIO = Scenario()
_DEFAULT_WORKSPACE: Any = object()


async def _no_reward(trajectory: Trajectory) -> float:
    return 0.0


@dataclass(frozen=True, slots=True)
class Runner:
    agent: Agent
    grader: Grader = field(default_factory=Grader)
    strategy: Strategy | Guided = field(default_factory=React)
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    """What closes with it."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The `RunSettings` that built it, if any did, as a run records them."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """What those settings say that a resumed run may not change."""
    scenarios: SharedScenarios = field(default_factory=SharedScenarios)
    workspace: Workspace = _DEFAULT_WORKSPACE
    """The environment of tasks that have files or an image, where the agent has none of its own."""
    harness: "Harness | None" = None
    """A user's own agent. It takes the place of our loop, and gets the model, sampling and budgets of `agent`."""

    def __post_init__(self) -> None:
        own = self.agent.environment
        if isinstance(own, Workspace) or self.workspace is _DEFAULT_WORKSPACE:
            object.__setattr__(
                self, "workspace", own if isinstance(own, Workspace) else Workspace(beside=self.agent.toolbox)
            )

    def with_harness(self, function: Callable[..., Any] | None, name: str | None = None) -> Self:
        """This runner with a function as its harness, if one is given. Either of the two closes both."""
        if function is None:
            return self
        from workings.harness.function import Harness

        self.resources.push_async_callback((harness := Harness(function, name)).aclose)
        return replace(self, harness=harness)

    def using(self, policy: Policy | None = None, sampling: Sampling | None = None) -> Self:
        """This runner with another model or other sampling. It shares everything else, and needs no closing."""
        agent = copy.copy(self.agent)
        agent.policy, agent.sampling = policy or agent.policy, sampling or agent.sampling
        return replace(self, agent=agent)

    def strategy_for(self, verify: Verify = _no_reward) -> Strategy:
        """The runner's own, or a guided one that is new and the caller's to close."""
        return self.strategy if isinstance(self.strategy, Strategy) else self.strategy(verify)

    async def layout(self, given: Layout) -> Layout:
        """How its tasks are read. Rows for an environment or a simulated user need no question or answer."""
        has_class, has_user = self.agent.environment not in (None, self.workspace), self.agent.user is not None
        return replace(given, environment=has_class or has_user, user_only=has_user and not has_class)

    def environment(self, task: Task) -> Environment | None:
        return self.agent.environment or (self.workspace if is_workspace(task.extra) else None)

    def scenario(self, task: Task, seed: int) -> AbstractAsyncContextManager[Scenario]:
        """The world and the user of a task. Those who hold it at once, or one after another, share its reset."""
        if not ((environment := self.environment(task)) or self.agent.user):
            return nullcontext(_NO_SCENARIO)
        return self.scenarios.hold((task.id, seed), lambda: self.agent.scenario(seed, environment, task.extra))

    async def prove(self, task: Task) -> None:
        """Raise `UsageError` if a task cannot be run, or would give false rewards. Every proof of a task goes here."""
        if self.harness and (task.functions or is_workspace(task.extra)):
            raise UsageError("The task declares functions or a workspace, and a harness brings its own tools.")
        if (await self.layout(Layout())).environment:
            self.agent.scenario(0, columns=task.extra).check()
            await self.check(task)
        else:
            await self.grader.prove(task)
        if self.environment(task) is self.workspace and (problem := await self.workspace.problem(task.extra)):
            raise UsageError(problem)

    async def check(self, task: Task) -> None:
        """Raise `UsageError` if the rewards cannot read a task's key."""
        await self.grader.check(self._graded(task))

    async def flaws(self, tasks: Sequence[Task]) -> list[str | None]:
        """Why each task fails its proof, if it does."""
        if self.harness:
            await self.harness.check(self.agent, self.strategy)
        results = await asyncio.gather(*map(self.prove, tasks), return_exceptions=True)
        if failure := next((each for each in results if each and not isinstance(each, UsageError)), None):
            raise failure
        return [str(each) if each else None for each in results]

    async def prompt(self, task: Task) -> list[Message]:
        """What the model reads first. A world is opened for this, but no model is asked to play the user."""
        suffix = self.grader.instruction(self._graded(task))
        if self.agent.user:
            return list(with_text(task.messages, suffix))
        async with self.scenario(task, derive_seed(0, task.id)) as scenario:
            branch = await self.agent.start(task.messages, seed=0, env=scenario, tools=(), suffix=suffix)
            async with branch:
                return branch.step.messages()

    async def check_hidden(self, digest: str) -> None:
        """Raise if a tool would let the model read the file that holds the answers."""
        for name, tool in (await self.agent.toolbox.tools()).items():
            if digest in tool.file_digests:
                raise UsageError(
                    f"The task file holds the answers, and the tool {name} could read it. Take it out of that tool's "
                    "files or index."
                )

    async def describe(self) -> Manifest:
        """Start the tools, so that a bad set-up fails before any rollout, and say what rollouts are made with."""
        agent, strategy = self.agent, self.strategy_for()
        if self.harness:
            await self.harness.check(agent, self.strategy)
        parts: dict[str, Tool | Environment] = {**await agent.tools()}
        parts |= {"environment": agent.environment} if agent.environment else {}
        facts = {name: await part.prepare() for name, part in parts.items()}
        fixed = {
            "temperature": agent.sampling.temperature,
            "top_p": agent.sampling.top_p,
            "top_k": agent.sampling.top_k,
            "max_turn_tokens": (await fitted(agent.sampling, agent.policy)).max_tokens,
            **{f"max_{name}": limit for name, limit in asdict(agent.budget).items()},
            "system": agent.system,
            **({"compaction": agent.compaction.context or "on"} if agent.compaction else {}),
            "side_effects": agent.approve is not None,
            "rewards": self.grader.describe(),
            "environment": agent.environment and agent.environment.name,
            "columns": agent.columns and pack(dict(agent.columns)),
            "user": agent.user and [(await agent.user.policy.describe(agent.user.sampling)).model, agent.user.persona],
            **({"harness": self.harness.name} if self.harness else {}),
            **{f"strategy {name}": value for name, value in _fields_of(strategy).items()},
        }
        return Manifest(
            await agent.policy.describe(agent.sampling),
            await agent.specs(),
            {name: said for name, said in facts.items() if said},
            next((name for name, kind in STRATEGIES.items() if type(strategy) is kind), type(strategy).__name__),
            guided=strategy is not self.strategy,
            fixed=fixed | self.fixed,
            settings=self.settings,
        )

    async def roll_out(self, task: Task, seed: int, sample: int = 0, position: int = 0) -> Line:
        """Generate and score one rollout. The samples of one task and seed are a group.

        Its own seed depends on neither the order of work nor the attempt. `position` is the task's place in its run.
        """

        async def verify(trajectory: Trajectory) -> float:
            return (await self.verdict(task, root.ending(trajectory.leaf))).reward or 0.0

        async with AsyncExitStack() as stack:
            if (strategy := self.strategy_for(verify)) is not self.strategy:
                stack.push_async_callback(strategy.aclose)
            scenario = await stack.enter_async_context(self.scenario(task, derive_seed(seed, task.id)))
            check_isolation = await scenario.isolation_check()
            instruction, own_seed = self.grader.instruction(self._graded(task)), derive_seed(seed, task.id, sample)
            if self.harness:
                outcome = await self.harness.solve(self.agent, with_text(task.messages, instruction), own_seed)
            else:
                root = await strategy.start(
                    self.agent, task.messages, declared_tools(task), instruction, seed=own_seed, env=scenario
                )
                outcome = await stack.enter_async_context(strategy.attempt(root))
            started = time.monotonic()
            score = await self.score(task, outcome.trajectory)
            took = time.monotonic() - started
            if check_isolation and score and score.verdict == "right":
                await check_isolation()
        return Line.of(position, task, sample, outcome, score, tools=await self.agent.specs(), reward_seconds=took)

    async def score(self, task: Task, trajectory: Trajectory) -> Score | None:
        """`None` if the task is ungraded. A closed world is rebuilt, which may raise `ReplayDiverged`."""
        origin, graded = trajectory.leaf.origin, self._graded(task, trajectory)
        if trajectory.world or origin.world_seed is None:
            return await self.grader.score(graded, trajectory)
        if self.environment(task) is None:
            raise UsageError(
                f"The task {task.id} was run in an environment. Name its class, as with --env file.py:Class."
            )
        async with self.scenario(task, origin.world_seed) as scenario:
            state = EnvironmentState({}, origin.seed, scenario)
            async with aclosing(state):
                state.tools = {tool.name: tool for tool in (await state.open_world()).tools}
                await replay(state, trajectory.steps)
                return await self.grader.score(graded, replace(trajectory, world=state.world))

    async def verdict(self, task: Task, trajectory: Trajectory) -> Score:
        """A score that is right or wrong, for work that cannot go on without one."""
        score = await self.score(task, trajectory)
        if score is None:
            raise UsageError(f"The verifier needs an answer key, and the task {task.id} has none.")
        if score.reward is None:
            raise InfrastructureError(score.reason)
        return score

    async def aclose(self) -> None:
        async with self.resources, aclosing(self.workspace):
            await self.scenarios.aclose()

    def _graded(self, task: Task, trajectory: Trajectory | None = None) -> Task:
        """An environment's own reward comes before any answer that the task's columns seem to hold."""
        environment = self.agent.environment
        if environment and environment.has_reward:
            return replace(task, verifier="environment")
        keyed = bool(environment and verifier_for(task))
        if environment and (environment.scored_by_steps or (environment.step_rewards and not keyed)):
            return replace(task, verifier="steps")
        if environment and trajectory and _scored_by_its_steps(trajectory, keyed) and self.grader.uses_auto:
            # The prompts have been sent, and rollouts that earned nothing were scored in another way, or not at all.
            raise UsageError(
                f"A step of {environment.name} gave a reward, which could not be told from its source before the run. "
                "Set `scored_by_steps = True` in the class, or give it a get_reward method, and start a new run."
            )
        return task


def _scored_by_its_steps(trajectory: Trajectory, keyed: bool) -> bool:
    """Beside an answer key, only a reward that ends the episode shows that. Any other is added to the answer's."""
    seen = (each for step in trajectory.steps for each in step.observations)
    return any(each.reward is not None and (each.done or not keyed) for each in seen)


def declared_tools(task: Task) -> list[SchemaTool] | None:
    """The task's own functions, if it has any: they stand in for the agent's tools."""
    return [SchemaTool.declare(function) for function in task.functions] or None


def _fields_of(strategy: Strategy) -> dict[str, Any]:
    """An object among a strategy's fields, such as a scorer, is known only by its class."""
    plain = int | float | str | None
    return {name: each if isinstance(each, plain) else type(each).__name__ for name, each in vars(strategy).items()}
