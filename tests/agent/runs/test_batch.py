import asyncio
from collections import Counter

import pytest

from support.batch import contents
from support.counting import counter, script
from workings import Agent, InfrastructureError, UsageError, tool
from workings.policies.scripted import ScriptedPolicy, call
from workings.runs import Layout, Run, RunStopped, agenerate, figures, generate
from workings.runs.scheduling import scheduler
from workings.strategies import BestOfN, FunctionScorer, StrategySettings
from workings.tools import index_files, python, search_tools


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(scheduler, "PAUSES", (0, 0))


def sums(count):
    return [{"id": f"t{n}", "question": str(n), "answer": n + 1} for n in range(count)]


class Model:
    """Adds one to the question's number. `fails` and `errs` are asked about that number and the seed."""

    def __init__(self, fails=lambda n: False, errs=lambda n, seed: False):
        self.fails, self.errs, self.asked, self.seeds = fails, errs, Counter(), []

    async def __call__(self, request):
        n = int(request.step.messages()[-1]["content"].split()[0])
        self.asked[n] += 1
        self.seeds.append(request.seed)
        await asyncio.sleep(0)
        if self.fails(n):
            raise InfrastructureError("the server is down")
        return f"Seed {request.seed}. \\boxed{{{n + 1 + self.errs(n, request.seed)}}}"

    def agent(self, **options):
        return Agent(ScriptedPolicy(self), **options)


def test_the_job_is_one_call_and_each_rollout_has_its_own_repeatable_seed(tmp_path):
    model = Model(errs=lambda n, seed: n == 0)
    run = generate(model.agent(), sums(3), tmp_path / "a", n=4)
    assert [record.reward for record in run.records()] == [0.0] * 4 + [1.0] * 8
    assert len(set(model.seeds)) == 12
    assert "\\boxed" in next(run.records()).trajectory.messages[0]["content"]
    generate(model.agent(), sums(3), tmp_path / "b", n=4, concurrency=1)
    generate(model.agent(), sums(3), tmp_path / "c", n=4, seed=1)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


async def test_more_samples_and_tasks_extend_a_run_and_nothing_is_done_twice(tmp_path):
    model = Model()
    for options in ({"limit": 2}, {"limit": 2}, {"limit": 3, "n": 2}, {"limit": 1}, {"n": 3}, {"n": 3}):
        await agenerate(model.agent(), sums(5), tmp_path / "steps", **options)
    assert model.asked == dict.fromkeys(range(5), 3)
    await agenerate(model.agent(), sums(5), tmp_path / "whole", n=3)
    assert contents(tmp_path / "steps") == contents(tmp_path / "whole")


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@pytest.mark.parametrize(
    ("agent", "tasks", "options", "message"),
    [
        ({"temperature": 0.5}, sums(2), {}, "temperature was 1.0, and is now 0.5"),
        ({"max_steps": 3, "system": "Hi"}, sums(2), {}, "max_steps was 10.*system was None"),
        ({"tools": [add]}, sums(2), {}, r"tools was \[\], and is now \['add'\]"),
        ({}, sums(2), {"seed": 1}, "seed was 0"),
        ({}, sums(2), {"rewards": "text"}, "rewards was"),
        ({}, sums(2), {"strategy": StrategySettings(strategy="cot").build(None)}, "strategy was react"),
        ({}, [sums(1)[0], {"id": "t1", "question": "1", "answer": 9}], {}, r"task 2 \('t1'\) differs in its key"),
        ({}, sums(1), {}, "it has 2, not 1"),
        ({}, sums(3), {}, "it has 2, not 3"),
    ],
)
async def test_a_change_is_refused_by_name_and_touches_nothing(tmp_path, agent, tasks, options, message):
    await agenerate(Model().agent(), sums(2), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UsageError, match=message):
        await agenerate(Model().agent(**agent), tasks, tmp_path, n=2, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


async def test_a_run_that_never_began_can_be_corrected(tmp_path):
    with pytest.raises(UsageError, match="The script has 0 replies"):
        await agenerate(Agent(ScriptedPolicy([])), sums(3), tmp_path)
    assert figures(await agenerate(Model().agent(temperature=0.5), sums(2), tmp_path))["right"] == 2


async def test_waiting_for_a_slot_does_not_use_up_a_time_budget(tmp_path):
    order = []

    async def script(request):
        order.append(request.step.origin.group)
        await asyncio.sleep(0.001)
        return "\\boxed{1}" if request.step.turn else call("add", a=1, b=1)

    await agenerate(Agent(ScriptedPolicy(script), tools=[add], max_seconds=60), sums(5), tmp_path, concurrency=1)
    assert order[::2] == order[1::2]


@pytest.mark.parametrize("name", ["tasks.jsonl", "run.json"])
async def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UsageError, match="is not a run"):
        await agenerate(Model().agent(), sums(1), tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


async def test_a_second_writer_is_refused_and_cancelling_frees_the_folder(tmp_path):
    waiting = asyncio.Event()

    async def hang(request):
        waiting.set()
        await asyncio.Event().wait()

    first = asyncio.create_task(agenerate(Agent(ScriptedPolicy(hang)), sums(2), tmp_path))
    await waiting.wait()
    with pytest.raises(UsageError, match="Another process is writing"):
        await agenerate(Model().agent(), sums(2), tmp_path)
    first.cancel()
    await asyncio.wait([first])
    assert contents(tmp_path) == {}
    assert figures(await agenerate(Model().agent(), sums(2), tmp_path))["right"] == 2


@pytest.mark.parametrize("bad", [{"question": ""}, {"question": "1", "answer": "1", "verifier": "nope"}])
async def test_a_bad_last_row_is_named_before_the_model_is_asked(tmp_path, bad):
    model = Model()
    with pytest.raises(UsageError, match="Task 301"):
        await agenerate(model.agent(), [*sums(300), bad], tmp_path / "run", layout=Layout(max_set_aside=0))
    assert not model.asked and not (tmp_path / "run").exists()


async def test_a_task_with_no_answer_is_ungraded_and_complete(tmp_path):
    model = Model()
    for _ in range(2):
        run = await agenerate(model.agent(), ["1"], tmp_path)
    assert [(record.status, record.reward) for record in run.records()] == [("ungraded", None)]
    assert model.asked == {1: 1}


async def test_a_failure_is_retried_then_unscored_and_alone_redone(tmp_path):
    model = Model(fails=lambda n: n == 1 or (n == 2 and model.asked[2] == 1))
    run = await agenerate(model.agent(), sums(3), tmp_path)
    assert [record.reward for record in run.records()] == [1, None, 1]
    result = figures(run)
    assert (result["accuracy"], result["unscored_reasons"]) == (1, {"the server is down": 1})
    healed = Model()
    assert figures(await agenerate(healed.agent(), sums(3), tmp_path))["right"] == 3
    assert healed.asked == {1: 1}


async def test_an_episode_that_may_have_had_side_effects_is_not_tried_again_by_itself(tmp_path):
    model = Model(fails=lambda n: True)
    run = await agenerate(model.agent(approve=lambda call: True), sums(1), tmp_path)
    assert figures(run)["unscored"] == model.asked[0] == 1


async def test_the_branches_of_a_search_count_as_episodes(tmp_path):
    agent, tally = counter(slip=0)
    peak = []
    strategy = BestOfN(scorer=FunctionScorer(lambda trajectory: 1.0), samples=4)
    agent.policy = ScriptedPolicy(lambda request: peak.append(tally.live) or script(slip=0)(request))
    await agenerate(agent, sums(8), tmp_path, strategy=strategy, max_episodes=8)
    assert 4 < max(peak) <= 8


async def test_a_failed_grading_is_retried_without_generating_again(tmp_path):
    model, failures = Model(), [OSError("no checker")] * 4

    def reward(trajectory):
        if failures:
            raise failures.pop()
        return 1.0

    assert figures(await agenerate(model.agent(), sums(1), tmp_path, rewards=reward))["unscored"] == 1
    assert figures(await agenerate(model.agent(), sums(1), tmp_path, rewards=reward))["right"] == 1
    assert model.asked == {0: 1}


async def test_a_server_that_stays_down_stops_the_run(tmp_path):
    model = Model(fails=lambda n: n >= 10)
    with pytest.raises(RunStopped, match="the server is down"):
        await agenerate(model.agent(), sums(500), tmp_path, concurrency=4)
    result = figures(Run(tmp_path))
    assert (result["right"], result["wrong"]) == (10, 0) and len(model.asked) < 40


async def test_hopeless_tasks_do_not_hold_up_the_rest_for_good(tmp_path):
    model = Model(fails=lambda n: n < 10)
    with pytest.raises(RunStopped):
        await agenerate(model.agent(), sums(60), tmp_path, concurrency=1)
    for _ in range(3):
        try:
            await agenerate(model.agent(), sums(60), tmp_path, concurrency=1)
        except RunStopped:
            continue
    assert figures(Run(tmp_path))["right"] == 50


async def test_many_failures_at_once_do_not_stop_the_run(tmp_path):
    model = Model(fails=lambda n: n < 32 and model.asked[n] == 1)
    assert figures(await agenerate(model.agent(), sums(100), tmp_path))["right"] == 100


async def test_a_slow_tool_does_not_starve_the_model_and_both_stay_bounded(tmp_path):
    now, peak, full = Counter(), Counter(), asyncio.Event()

    async def hold(name, until):
        now[name] += 1
        peak[name] = max(peak[name], now[name])
        await until
        now[name] -= 1

    @tool
    async def slow() -> str:
        """Returns once twelve calls are waiting, which takes more episodes than the model has slots."""
        if now["tool"] == 11:
            asyncio.get_running_loop().call_later(0.05, full.set)
        await hold("tool", full.wait())
        return "ok"

    async def script(request):
        await hold("model", asyncio.sleep(0.002))
        return "\\boxed{1}" if request.step.turn else call("slow")

    run = await agenerate(Agent(ScriptedPolicy(script), tools=[slow]), sums(30), tmp_path, concurrency=3)
    assert peak["model"] <= 3 and peak["tool"] == 12
    assert figures(run)["tool_call_rate"] == 1


async def test_dynamic_sampling_stops_soon_after_enough_whole_mixed_groups(tmp_path):
    model = Model(errs=lambda n, seed: n % 4 == 0 and seed % 2)
    for wanted in (3, 3, 6):
        result = figures(await agenerate(model.agent(), sums(200), tmp_path, n=8, mixed_groups=wanted))
        assert wanted <= result["mixed_groups"] <= wanted + 2
        assert set(model.asked.values()) == {8} and result["tasks"] < 50


async def test_declared_functions_stand_in_for_the_tools(tmp_path):
    function = {"name": "area", "parameters": {"type": "dict", "properties": {"r": {"type": "integer"}}}}
    task = {"question": "?", "function": [function], "ground_truth": [{"area": {"r": [2]}}]}
    (record,) = (await agenerate(Agent(ScriptedPolicy([call("area", r=2)]), tools=[add]), [task], tmp_path)).records()
    assert (record.status, record.usage.stop_reason) == ("right", "tool_calls")
    assert [spec.name for spec in record.trajectory.leaf.origin.tools] == ["area"]


async def test_search_guided_by_the_verifier_is_marked(tmp_path):
    agent = Model(errs=lambda n, seed: seed % 2).agent()
    settings = StrategySettings(strategy="best-of-n", scorer="verifier", candidates=12)
    run = await agenerate(agent, sums(4), tmp_path, strategy=lambda verify: settings.build(agent.policy, verify))
    assert (figures(run)["guided"], figures(run)["accuracy"], run.manifest.strategy) == (True, 1, "best-of-n")
    assert all(record.outcome.searched for record in run.records())


def test_a_run_refuses_tools_that_could_read_its_answers(tmp_path):
    keyed, bare = tmp_path / "keyed.csv", tmp_path / "bare.csv"
    keyed.write_text("question,answer\nHow many legs has a spider?,8\n")
    bare.write_text("question\nHow many legs has a spider?\n")
    index_files([keyed, bare], tmp_path / "index", dense=False)
    for tools in ([python(files=[keyed])], search_tools(tmp_path / "index")):
        agent = Agent(ScriptedPolicy(["8"]), tools=tools)
        with pytest.raises(UsageError, match=f"holds the answers, and the tool {tools[0].name} could read it"):
            generate(agent, keyed, tmp_path / "run")
    assert figures(generate(agent, bare, tmp_path / "run"))["rollouts"] == 1
