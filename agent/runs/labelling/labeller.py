"""Step labels by rollout (Math-Shepherd): a step is good if the policy can still reach a right answer from it.

Each rollout starts from a fork of the state as it was at that step. The key only scores how rollouts end.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from itertools import takewhile
from typing import Literal

from workings.agents.agent import Agent
from workings.common.concurrency import together
from workings.common.seeds import derive_id, derive_seed
from workings.environments.scenario import Scenario
from workings.loop.branch import Branch
from workings.runs.labelling.shared_calls import NotDeterministic, SharedCalls
from workings.runs.store.labels import Labels, Method, StepLabel
from workings.strategies.base import Outcome
from workings.strategies.search import require_repeatable
from workings.strategies.transcript import step_text
from workings.tools.base import StatefulTool, Tool
from workings.trace import Step, StopReason, Trajectory, sampled_tokens


class Labeller:
    """Labels the trajectories of one task. `outcomes` are all that is known of it, and `is_right` is its verifier."""

    def __init__(
        self,
        agent: Agent,
        outcomes: Iterable[Outcome],
        is_right: Callable[[Trajectory], Awaitable[bool]],
        *,
        method: Method = "bisect",
        rollouts: int = 8,
        tools: Sequence[Tool] | None = None,
        scenario: Scenario | None = None,
    ) -> None:
        self.tokens = 0
        """Sampled so far, the probe of the question itself included."""
        self._agent, self._tools, self._is_right = agent, tools, is_right
        self._scenario = scenario
        self._method, self._rollouts = method, rollouts
        self._trajectories: list[Trajectory] = []
        self._passing: defaultdict[str, list[Step]] = defaultdict(list)
        self._start_value = 1.0
        for outcome in outcomes:
            self._trajectories.append(outcome.trajectory)
            for leaf, start in _unselected(outcome):
                if _cut_by_strategy(leaf, agent):
                    continue
                path = leaf.path()
                first = next(index for index, step in enumerate(path) if step.id == start)
                for state in list(_states(path))[first:]:
                    self._passing[state].append(leaf)

    async def solvable(self) -> bool:
        """Whether the policy ever solves the task. If not, a failed rollout says nothing about a step. Ask first."""
        solved = any([await self._is_right(trajectory) for trajectory in self._trajectories])
        if solved and self._method == "bisect":
            return True
        async with await self._open(self._trajectories[0].leaf.asked()) as start:
            results, _ = await self._probe(start, self._passing[_state(start.step)])
        self._start_value = sum(results) / len(results)
        return solved or any(results)

    async def label(self, trajectory: Trajectory) -> Labels:
        """It raises `ReplayDiverged` if the trajectory's state cannot be rebuilt."""
        if trajectory.leaf.turn and _cut_by_strategy(trajectory.leaf, self._agent):
            # Nothing can go on from half a step, and that is no fault of the step.
            return Labels(self._method, self._rollouts, skipped="the budget cut its last step in half")
        steps = [step for step in trajectory.leaf.reply() if step.turn]
        cut = [(step, piece) for step in steps for piece in await self._agent.policy.paragraphs(step)]
        pieces = [piece for _, piece in cut]
        results: dict[int, list[bool]] = {}
        right = await self._is_right(trajectory)
        if pieces and pieces[-1].stop_reason:
            results[len(pieces) - 1] = [right]
        spent = 0
        async with AsyncExitStack() as branches:
            reached: dict[int, Branch] = {}

            async def reach(index: int) -> Branch:
                if not reached:
                    reached[-1] = await branches.enter_async_context(await self._open(trajectory.leaf.asked()))
                nearest = max(known for known in reached if known < index)
                if nearest + 1 == index:  # No step lies between, so the earlier state is not needed again.
                    reached[index] = reached[nearest].moved_to(reached.pop(nearest).state, "replay")
                else:
                    reached[index] = await branches.enter_async_context(await reached[nearest].fork("replay"))
                await reached[index].replay(pieces[nearest + 1 : index + 1])
                return reached[index]

            async def probe(index: int, branch: Branch) -> None:
                nonlocal spent
                known = self._passing[_state(pieces[index])] if self._method == "bisect" else []
                results[index], tokens = await self._probe(branch, [k for k in known if k.id != trajectory.leaf.id])
                spent += tokens

            if self._method == "full":
                for index in range(len(pieces) - len(results)):
                    await probe(index, await reach(index))
                first_bad = None
            else:
                # The step at `good` can still lead to a right answer, and the one at `first_bad` cannot.
                good, first_bad, index = -1, len(pieces), len(pieces) - 1
                while good + 1 < first_bad:
                    if index not in results:
                        await probe(index, await reach(index))
                    good, first_bad = (index, first_bad) if any(results[index]) else (good, index)
                    index = (good + first_bad) // 2
        return Labels(self._method, self._rollouts, tuple(self._describe(cut, results, first_bad, right)), spent)

    async def _open(self, step: Step) -> Branch:
        seed = derive_seed("label", step.id)
        branch = await self._agent.resume(step, seed=seed, tools=self._tools, env=self._scenario)
        require_repeatable(branch.state.tools)
        return branch

    async def _probe(self, branch: Branch, known: Sequence[Step]) -> tuple[list[bool], int]:
        """The verdicts of rollouts from a branch, known ones first, and what the new ones cost."""
        results = [await self._is_right(Trajectory(leaf)) for leaf in known]
        before, spent = branch.trajectory.output_tokens, 0
        shared = SharedCalls() if _may_share_calls(branch) else None

        async def roll(key: int) -> bool:
            nonlocal spent, shared
            async with await branch.fork(key, shared.fork if shared else None) as fork:
                try:
                    return await self._is_right(await fork.advance())
                except NotDeterministic:
                    shared = None
                finally:
                    spent += fork.trajectory.output_tokens - before
            return await roll(key)

        def decided() -> bool:
            return len(results) >= self._rollouts or (self._method == "bisect" and any(results))

        async def roll_in_waves() -> None:
            while not decided():
                done, left = len(results), self._rollouts - len(results)
                # One success decides a hard label, so bisection starts with one rollout and doubles.
                wave = min(max(1, done), left) if self._method == "bisect" else left
                results.extend(await together(roll(done + index) for index in range(wave)))

        if not decided():
            from workings.loop.graph import in_one_invocation  # LangGraph is slow to import.

            await in_one_invocation(roll_in_waves)
        self.tokens += spent
        return results, spent

    def _describe(
        self, cut: list[tuple[Step, Step]], results: dict[int, list[bool]], first_bad: int | None, right: bool
    ) -> Iterator[StepLabel]:
        before = self._start_value if first_bad is None else 1.0
        for index, (step, piece) in enumerate(cut):
            verdicts = results.get(index, [])
            wins, trials = sum(verdicts), len(verdicts)
            # A right trajectory is itself the proof that a right answer can be reached from each of its steps.
            good = (wins > 0 or right) if first_bad is None else index < first_bad
            unbiased = first_bad is None or piece.stop_reason or (trials and not wins)
            value = wins / trials if unbiased else None
            after = wins / trials if first_bad is None else float(good)
            source: Literal["measured", "inferred"] = "measured" if trials and good == (wins > 0) else "inferred"
            tokens = sampled_tokens([piece])
            yield StepLabel(step.id, step_text(piece), tokens, good, source, wins, trials, value, after - before)
            before = after


def _may_share_calls(branch: Branch) -> bool:
    """A shared call would take none of a time budget, and a tool with an owner works on the session's own type."""
    owned = any(isinstance(tool, StatefulTool) and tool.owner for tool in branch.state.tools.values())
    return not (branch.budget.seconds or owned)


def _unselected(outcome: Outcome) -> Iterator[tuple[Step, str]]:
    """The leaves that are fair samples of how the policy goes on, each with the id of the step it went on from."""
    if not outcome.searched:
        yield outcome.trajectory.leaf, outcome.trajectory.leaf.asked().id
    yield from ((leaf, outcome.rollouts[leaf.id]) for leaf in outcome.others if leaf.id in outcome.rollouts)


def _cut_by_strategy(leaf: Step, agent: Agent) -> bool:
    """Whether a rollout ran out of tokens short of the agent's own limits. It then says nothing about its steps."""
    reply = leaf.reply()
    message = takewhile(lambda step: step.turn and step.turn.finish in ("length", "pause"), reversed(reply))
    return (
        leaf.stop_reason is StopReason.MAX_TOKENS
        and sampled_tokens(message) < agent.sampling.max_tokens
        and sampled_tokens(reply) < (agent.budget.tokens or math.inf)
    )


def _states(path: Iterable[Step]) -> Iterator[str]:
    """A name for what had been said by each step. Paths that said the same share it, however they were cut."""
    settled, open_text = "", ""
    for step in path:
        open_text += step.turn.text if step.turn else repr(step.inputs)
        if not step.paused:
            results = [(call.name, call.arguments, seen.content) for call, seen in step.results()]
            results += [("user", {}, step.user_reply.content)] if step.user_reply else []
            settled, open_text = derive_id(settled, open_text, repr(results)), ""
        yield derive_id(settled, open_text)


def _state(step: Step) -> str:
    return list(_states(step.path()))[-1]
