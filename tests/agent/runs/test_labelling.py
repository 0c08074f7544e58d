from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, pairwise

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.types import interrupt

from support.counting import DEPTH, QUESTION, STEP_TOKENS, counter, is_right, script, step_is_good
from support.tools import Tally
from workings import Agent
from workings.errors import InfrastructureError, ReplayDiverged, UsageError
from workings.policies import ScriptedPolicy, call
from workings.runs.labelling.labeller import Labeller
from workings.strategies import BestOfN, FunctionScorer, React
from workings.tools.base import Observation


async def slipped(at, tally=None):
    return await React().arun(counter(slip=0, slips_at=at, tally=tally)[0], QUESTION, seed=0)


async def label(agent, outcomes, **options):
    labeller = Labeller(agent, outcomes, is_right, **options)
    assert await labeller.solvable()
    return await labeller.label(outcomes[0].trajectory)


@pytest.mark.parametrize("at", range(DEPTH))
async def test_both_methods_find_the_first_bad_step(at):
    agent, tally = counter(slip=0.05)
    outcomes = [await slipped(at)]
    fast, full = await label(agent, outcomes), await label(agent, outcomes, method="full")
    assert (
        [step.good for step in fast.steps] == [step.good for step in full.steps] == [i < at for i in range(DEPTH + 1)]
    )
    assert fast.tokens < full.tokens
    assert {step.source for step in full.steps} == {"measured"}
    assert {step.source for step in fast.steps} == {"measured", "inferred"}
    assert [step.advantage for step in fast.steps] == [-(i == at) for i in range(DEPTH + 1)]
    assert tally.live == 0


async def test_soft_labels_are_shares_of_rollouts_and_advantages_their_differences():
    labels = await label(counter(slip=0.3)[0], [await slipped(None)], method="full", rollouts=16)
    values = [step.value for step in labels.steps]
    assert [step.trials for step in labels.steps] == [16] * DEPTH + [1]
    assert 0 < values[1] < values[-2] == 1
    assert [step.advantage for step in labels.steps[1:]] == [b - a for a, b in pairwise(values)]


async def test_no_step_of_a_right_trajectory_is_bad_however_its_rollouts_go():
    labels = await label(counter(slip=1)[0], [await slipped(None)], method="full", rollouts=2)
    assert labels.first_error is None
    assert (labels.steps[0].value, labels.steps[0].source) == (0, "inferred")


async def test_a_probe_that_stopped_early_gives_no_soft_label():
    labels = await label(counter(slip=0)[0], [await slipped(4)])
    assert {(step.trials, step.value) for step in labels.steps if step.wins} == {(1, None)}


async def test_a_right_trajectory_costs_nothing():
    labels = await label(counter(slip=0.3)[0], [await slipped(None)])
    assert (labels.first_error, labels.tokens, len(labels.steps)) == (None, 0, DEPTH + 1)


async def test_a_task_that_is_never_solved_is_not_labelled():
    agent, _ = counter(slip=1)
    assert not await Labeller(agent, [await React().arun(agent, QUESTION)], is_right).solvable()


async def test_unselected_rollouts_are_reused_and_the_selected_one_is_not():
    agent, _ = counter(slip=0)
    wrong, scorer = await slipped(DEPTH - 1), FunctionScorer(step_is_good)

    async def cost(samples):
        other = await BestOfN(scorer=scorer, samples=samples).arun(agent, QUESTION)
        return (await label(agent, [wrong, other])).tokens

    assert await cost(2) < await cost(1) == (await label(agent, [wrong])).tokens


async def test_a_state_that_cannot_be_rebuilt_is_reported():
    tally = Tally(flaky=True)
    outcome = await slipped(3, tally)
    with pytest.raises(ReplayDiverged):
        await Labeller(counter(slip=0, tally=tally)[0], [outcome], is_right).label(outcome.trajectory)
    assert tally.live == 0


async def test_rollouts_that_a_budget_cut_short_do_not_condemn_a_step():
    agent, _ = counter(slip=0)
    cut = [await React(tokens=3 * STEP_TOKENS).arun(agent, QUESTION, seed=seed) for seed in range(8)]
    assert (await label(agent, [await slipped(DEPTH - 1), *cut])).first_error == DEPTH - 1


async def test_a_step_that_a_budget_cut_in_half_is_not_called_bad():
    agent, _ = counter(slip=0)
    outcome = await React(tokens=2 * STEP_TOKENS + 1).arun(agent, QUESTION, seed=0)
    labels = await label(agent, [outcome])
    assert labels.steps == () and "budget" in labels.skipped


@pytest.mark.parametrize("method", ["bisect", "full"])
async def test_sharing_calls_between_rollouts_saves_calls_and_changes_no_label(method):
    outcomes, results = [await slipped(2), await slipped(None)], []
    for seconds in (None, 3600):  # Under a time budget nothing is shared.
        agent = Agent(ScriptedPolicy(script(0.2)), tools=[tally := Tally()], max_seconds=seconds)
        results.append((await label(agent, outcomes, method=method), tally.calls))
        assert tally.live == 0
    (shared, fewer), (apart, more) = results
    assert shared == apart
    assert fewer < more


async def test_a_rollout_that_makes_no_call_gets_no_fork():
    agent, tally = counter(slip=0)
    labeller = Labeller(agent, [outcome := await slipped(None)], is_right, method="full")
    async with await agent.resume(outcome.trajectory.leaf.parent) as before_the_answer:
        assert (await labeller._probe(before_the_answer, []))[0] == [True] * 8
    assert tally.peak == 1


class Noisy(Tally):
    """Its first call repeats, and each later one gives a number of its own that the next checks."""

    async def open(self, seed):
        return _Noise(count(1), 0, 0)


@dataclass
class _Noise:
    draws: Iterator[int]
    calls: int
    last: int

    async def call(self, arguments):
        consistent, self.calls = arguments["seen"] == self.last, self.calls + 1
        self.last = next(self.draws) if self.calls > 1 else 0
        return Observation(str(self.last), error=not consistent)

    async def fork(self):
        return replace(self)

    async def close(self):
        pass


async def test_a_rollout_never_acts_on_a_state_other_than_the_one_that_it_was_shown():
    def reply(request):
        done, seen = len(request.step.reply()), request.step.observations
        own = {"own": request.seed} if done == 2 else {}
        return call("add", seen=int(seen[0].content) if seen else 0, **own) if done < 3 else "Done."

    async def consistent(trajectory):
        return not any(seen.error for step in trajectory.steps for seen in step.observations)

    agent = Agent(ScriptedPolicy(reply), tools=[Noisy()])
    async with await agent.start(QUESTION, seed=0) as branch:
        await branch.advance(1)
        assert (await Labeller(agent, [], consistent, method="full")._probe(branch, []))[0] == [True] * 8


async def test_a_fork_that_fails_is_not_taken_for_a_mistake_of_the_model(monkeypatch):
    outcome = await slipped(None)
    monkeypatch.setattr("support.tools._Total.fork", lambda self: 1 / 0)
    with pytest.raises(InfrastructureError, match="could not be forked"):
        await label(counter(slip=0)[0], [outcome], method="full")


async def test_a_tool_that_interrupts_a_rollout_is_refused(monkeypatch):
    outcome = await slipped(0)
    monkeypatch.setattr("support.tools._Total.call", lambda self, arguments: interrupt("May I?"))
    with pytest.raises(UsageError, match="interrupt"):
        await Labeller(counter(slip=0)[0], [outcome], is_right).solvable()


async def test_a_callback_handler_sees_each_rollout_as_a_graph():
    agent, outcome = counter(slip=0)[0], await slipped(None)

    async def probe(_):
        return await Labeller(agent, [outcome], is_right, method="full", rollouts=3).solvable()

    events = [event async for event in RunnableLambda(probe).astream_events(None)]
    starts = [event["name"] for event in events if event["event"] == "on_chain_start"]
    assert starts.count("react") == 2 * (1 + DEPTH + 1)  # Two new rollouts, each a graph and a node for each step.
