import itertools
import re

import pytest

from support.counting import DEPTH, QUESTION, STEP_TOKENS, counter, is_right, step_is_good
from support.totals import Copied, Replayed
from workings import Agent, InfrastructureError, Turn, UsageError
from workings.policies import ScriptedPolicy, call
from workings.runs.store.tree import all_steps
from workings.strategies import (
    MCTS,
    Beam,
    BestOfN,
    ChainOfThought,
    Direct,
    FunctionScorer,
    JudgeScorer,
    LeastToMost,
    Ratings,
    SelfConsistency,
    StrategySettings,
    TreeOfThoughts,
)
from workings.strategies.settings import STRATEGIES
from workings.tools import calculator, python

TREES = [Beam, TreeOfThoughts, MCTS]
ORACLE = FunctionScorer(step_is_good)


class Costly(FunctionScorer):
    costs_tokens = True

    async def rate(self, steps):
        return Ratings((await super().rate(steps)).values, STEP_TOKENS * len(steps))


def answering(*answers):
    replies = itertools.cycle(answers)
    return Agent(ScriptedPolicy(lambda request: f"So it is \\boxed{{{next(replies)}}}."))


@pytest.mark.parametrize("kind", [BestOfN, *TREES])
@pytest.mark.parametrize("scorer", [ORACLE, FunctionScorer(is_right, steps=False)], ids=["steps", "answers"])
async def test_search_beats_the_policy_and_frees_every_interpreter(kind, scorer):
    agent, tally = counter(slip=0.2)
    outcomes = [await kind(scorer=scorer).arun(agent, QUESTION, seed=seed) for seed in range(6)]
    assert sum([await is_right(outcome.trajectory) for outcome in outcomes]) >= 5  # One sample gets 26%.
    assert all(outcome.searched for outcome in outcomes)
    assert tally.live == 0


@pytest.mark.parametrize("kind", TREES)
async def test_each_branch_has_its_own_state_and_the_same_seed_gives_the_same_tree(kind):
    agent, tally = counter(slip=0.4)
    first, again = [all_steps(await kind(scorer=ORACLE).arun(agent, QUESTION, seed=1)) for _ in range(2)]
    assert [step.messages() for step in first] == [step.messages() for step in again]
    for step in first:
        for _, seen in step.results():
            assert int(seen.content) == sum(c.arguments["n"] for s in step.path() for c, _ in s.results())
    assert tally.peak <= 20


async def test_identical_siblings_are_merged_and_counted():
    outcome = await Beam(scorer=Costly(step_is_good)).arun(counter(slip=0)[0], QUESTION)
    assert outcome.others == ()
    assert list(outcome.counts.values()) == [6] * (DEPTH + 1)
    assert outcome.tokens == (6 + 1) * STEP_TOKENS * (DEPTH + 1)  # Six are sampled, and one is rated.


async def test_tree_of_thoughts_backs_out_of_a_dead_end():
    def reply(request):
        if request.step.turn is None:
            return call("calculator", expression=str(next(numbers)))
        return request.step.observations[0].content

    def value(trajectory):
        first = trajectory.calls[0].arguments["expression"]
        return {"1": 0.9, "2": 0.8}.get(first, 0) if trajectory.answer is None else float(first == "2")

    numbers = itertools.count(1)
    outcome = await TreeOfThoughts(scorer=FunctionScorer(value)).arun(
        Agent(ScriptedPolicy(reply), tools=[calculator]), "?"
    )
    assert outcome.answer == "2"
    assert "1" in [leaf.turn.content for leaf in outcome.others]


async def test_tree_of_thoughts_answers_even_if_no_step_passes():
    outcome = await TreeOfThoughts(scorer=FunctionScorer(lambda trajectory: 0.1)).arun(counter(slip=0)[0], QUESTION)
    assert await is_right(outcome.trajectory)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("budget", [1, 25, 150, 400])
async def test_every_strategy_keeps_to_the_budget(name, budget):
    agent, tally = counter(slip=0.3)
    kind = STRATEGIES[name]
    scorer = {"scorer": Costly(step_is_good)} if kind in (BestOfN, SelfConsistency, *TREES) else {}
    outcome = await kind(tokens=budget, **scorer).arun(agent, QUESTION, seed=0)
    assert outcome.tokens <= budget
    assert outcome.trajectory.stop_reason == ("answer" if outcome.answer else "max_tokens")
    assert tally.live == 0


def wordy_judge(request):
    tag, room = re.search(r"VERDICT-\w+", request.step.messages()[0]["content"])[0], request.sampling.max_tokens
    return Turn("", f"{tag}: 8", finish="stop" if room >= 30 else "length", output_tokens=min(30, room))


@pytest.mark.parametrize("kind", [BestOfN, SelfConsistency, *TREES])
@pytest.mark.parametrize("steps", [True, False], ids=["steps", "answers"])
async def test_a_judge_keeps_to_the_budget_and_a_search_still_answers(kind, steps):
    for budget in (2 * STEP_TOKENS * (DEPTH + 1), 201, 450, 1000):
        agent, tally = counter(slip=0.3)
        scorer = JudgeScorer(ScriptedPolicy(wordy_judge), steps=steps)
        outcome = await kind(tokens=budget, scorer=scorer).arun(agent, QUESTION, seed=budget)
        assert outcome.answer and outcome.tokens <= budget and tally.live == 0


async def test_a_first_answer_may_take_the_whole_budget():
    strategy = BestOfN(scorer=Costly(step_is_good), tokens=STEP_TOKENS * (DEPTH + 1))
    assert await is_right((await strategy.arun(counter(slip=0)[0], QUESTION)).trajectory)


async def test_least_to_most_reaches_the_real_question_under_a_budget():
    def reply(request):
        said = "12" if "original" in request.step.inputs[-1]["content"] else "1. a\n2. b\n3. c"
        return Turn(said, said, output_tokens=10)

    outcome = await LeastToMost(tokens=40).arun(Agent(ScriptedPolicy(reply)), "?")
    assert (outcome.answer, outcome.tokens) == ("12", 30)


async def test_a_budget_buys_a_few_whole_answers_and_not_many_cut_ones():
    outcome = await SelfConsistency(tokens=250).arun(counter(slip=0)[0], QUESTION)
    assert await is_right(outcome.trajectory)


async def test_equivalent_answers_vote_together():
    outcome = await SelfConsistency(samples=5).arun(answering("3", "3", "1/2", "0.5", r"\frac12"), "?")
    assert "3" not in outcome.answer


async def test_names_do_not_vote_by_the_number_in_them():
    names = iter(["Gemini 11", "Soyuz 11", "Luna 11", "Apollo 12", "Apollo 12"])
    agent = Agent(ScriptedPolicy(lambda request: f"Answer: {next(names)}"))
    assert "Apollo" in (await SelfConsistency(samples=5).arun(agent, "?")).answer


async def test_programs_vote_by_their_code_and_not_by_the_words_around_it():
    bodies = iter([("x + x", 1), ("x - x", 1), ("x*x", 2), ("x * x  # a square", 3)])
    reply = "```python\ndef f(x):\n    return {}\n```\nIt has {} lines."
    agent = Agent(ScriptedPolicy(lambda request: reply.format(*next(bodies))))
    assert "*" in (await SelfConsistency(samples=4).arun(agent, "?")).answer


@pytest.mark.parametrize(
    ("endings", "winner"),
    [
        ([(1, "Done."), (2, "Finished."), (3, "Done."), (2, "That is all.")], 2),
        ([(1, "<answer>9</answer>"), (2, "<answer>7</answer>"), (3, "<answer>7</answer>")], 2),
    ],
)
async def test_in_a_world_a_stated_answer_votes_and_else_the_calls_do(endings, winner):
    waiting, said = iter(endings), {}

    def play(request):
        if request.step.turn:
            return said[request.step.turn.calls[0].arguments["amount"]]
        amount, said[amount] = next(waiting)
        return call("add", amount=amount)

    agent = Agent(ScriptedPolicy(play), env=Copied)
    outcome = await SelfConsistency(samples=len(endings)).arun(agent, "?", columns={"target": 2})
    assert outcome.trajectory.env.added == [winner]


async def test_a_search_refuses_a_world_whose_calls_cannot_be_taken_back():
    with pytest.raises(UsageError, match="add may change the outside world"):
        await SelfConsistency().arun(answering("7"), "?", env=Replayed())


async def test_a_settled_vote_samples_no_more():
    outcome = await SelfConsistency(samples=16).arun(answering("7"), "?")
    assert 1 + len(outcome.others) == 9


async def test_a_scorer_weighs_the_votes():
    scorer = FunctionScorer(lambda trajectory: 0.9 if "2" in trajectory.answer else 0.1, steps=False)
    assert "2" in (await SelfConsistency(samples=3, scorer=scorer).arun(answering("1", "1", "2"), "?")).answer


@pytest.mark.parametrize(("aggregation", "winner"), [("min", "0.6"), ("product", "1"), ("last", "0.1")])
async def test_aggregations(aggregation, winner):
    paths = {"0.6": 0.6, "1": 0.5, "0.1": 0.9}
    firsts = iter(paths)

    def reply(request):
        turn = request.step.turn
        return turn.calls[0].arguments["expression"] if turn else call("calculator", expression=next(firsts))

    scorer = FunctionScorer(lambda t: paths[t.answer] if t.answer else float(t.calls[0].arguments["expression"]))
    agent = Agent(ScriptedPolicy(reply), tools=[calculator])
    assert (await BestOfN(scorer=scorer, samples=3, aggregation=aggregation).arun(agent, "?")).answer == winner


@pytest.mark.parametrize("kind", [Direct, ChainOfThought])
async def test_direct_and_cot_offer_no_tools(kind):
    outcome = await kind().arun(Agent(ScriptedPolicy(["4"]), tools=[calculator]), "2+2?")
    assert outcome.trajectory.leaf.origin.tools == ()
    assert outcome.trajectory.messages[0]["content"] == f"2+2?\n\n{kind.hint}"
    assert not outcome.searched


async def test_least_to_most_asks_each_simpler_question_then_the_first():
    script = ["1. How many rows?\n2) How many in each?", "3", call("calculator", expression="2*2"), "4", "12"]
    outcome = await LeastToMost().arun(Agent(ScriptedPolicy(script), tools=[calculator]), "How many seats?")
    asked = [message["content"] for message in outcome.trajectory.messages if message["role"] == "user"]
    assert asked[1:3] == ["How many rows?", "How many in each?"]
    assert asked[3].endswith("How many seats?") and outcome.answer == "12"


async def test_search_refuses_a_tool_that_may_have_side_effects():
    def send(text: str) -> None: ...

    with pytest.raises(UsageError, match=r"send.*repeatable=True"):
        await Beam(scorer=ORACLE).arun(Agent(ScriptedPolicy(["x"]), tools=[send]), "?")


async def test_a_failing_scorer_leaves_nothing_open():
    agent, tally = counter(slip=0.3)
    with pytest.raises(InfrastructureError):
        await MCTS(scorer=FunctionScorer(lambda t: None if len(t.turns) > 2 else 1)).arun(agent, QUESTION)
    assert tally.live == 0


@pytest.mark.parametrize("value", [-3.0, 7, "good", float("nan")])
async def test_a_value_outside_0_to_1_is_refused(value):
    with pytest.raises(InfrastructureError, match="from 0 to 1"):
        await BestOfN(scorer=FunctionScorer(lambda trajectory: value), samples=1).arun(answering("1"), "?")


async def test_search_forks_a_real_interpreter():
    def reply(request):
        cells = ["import itertools; n = itertools.count()", f"next(n)  # {request.seed}", "next(n)"]
        index = len(request.step.reply())
        return call("python", code=cells[index]) if index < 3 else request.step.observations[0].content

    async with Agent(ScriptedPolicy(reply), tools=[python("local", preload=())]) as agent:
        assert (await Beam(scorer=ORACLE).arun(agent, "?")).answer.strip() == "1"


async def test_the_verifier_guides_only_when_asked_for():
    seen = []

    async def verifier(trajectory):
        seen.append(trajectory)
        return 1.0

    agent = answering("1")
    for name in STRATEGIES:
        settings = StrategySettings(strategy=name)
        await settings.build(agent.policy, verifier).arun(agent, "?")
        assert not settings.guided and not seen
    guided = StrategySettings(strategy="best-of-n", scorer="verifier", candidates=2)
    await guided.build(agent.policy, verifier).arun(agent, "?")
    assert guided.guided and len(seen) == 2


async def test_a_strategy_of_ones_own_is_named_by_its_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from workings.strategies import Outcome, Strategy\n"
        "class Once(Strategy):\n"
        "    async def solve(self, root):\n"
        "        return Outcome(await root.advance(), self.tokens)\n"
    )
    agent = answering("1")
    strategy = StrategySettings(strategy=f"{tmp_path}/mine.py:Once", budget=7).build(agent.policy)
    assert (await strategy.arun(agent, "?")).tokens == 7
    with pytest.raises(UsageError, match="subclass of Strategy"):
        StrategySettings(strategy=f"{tmp_path}/mine.py:Outcome").build(agent.policy)


async def test_a_scorer_that_raises_says_where():
    with pytest.raises(InfrastructureError, match=r"ZeroDivisionError.*test_strategies.py"):
        await BestOfN(scorer=FunctionScorer(lambda trajectory: 1 / 0), samples=1).arun(answering("1"), "?")


@pytest.mark.parametrize(("options", "cause"), [({"strategy": "bean"}, "beam"), ({"width": 2}, "--width does not")])
def test_bad_settings_are_named(options, cause):
    with pytest.raises(UsageError, match=cause):
        StrategySettings(**options).build(ScriptedPolicy([]))
