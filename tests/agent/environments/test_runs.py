import runpy
from fractions import Fraction

import pytest

from support import ROOT
from support.tills import cashier
from support.worlds import CopyableTill, GlobalTill, Guess, SqlTill, Till
from workings import Agent, UsageError
from workings.environments import sandboxed
from workings.policies import ScriptedPolicy, call
from workings.runs import agenerate, alabel, figures
from workings.runs.audit import audit_run
from workings.runs.store.labels import labels_log
from workings.strategies import FunctionScorer
from workings.strategies.search import Scored
from workings.strategies.settings import STRATEGIES

TASKS = [{"targets": [3, 7]}, {"targets": [1, 2]}]
KINDS = {
    "replayed": lambda: Till,
    "copied": lambda: CopyableTill,
    "sqlite": lambda: SqlTill,
    "sandboxed": lambda: sandboxed(GlobalTill, "local"),
}


def sometimes(request):
    return request.seed % 3 == 0


def expected(record):
    """The reward that a rollout's own calls deserve."""
    totals = [seen.content for step in record.trajectory.steps for seen in step.observations]
    return float(totals == [f"Total {target}." for target in record.task.extra["targets"]])


@pytest.mark.parametrize("kind", KINDS)
async def test_each_rollout_is_scored_on_its_own_world_and_its_first_bad_call_is_found(kind, tmp_path):
    async with Agent(cashier(sometimes), env=KINDS[kind]()) as agent:
        run = await agenerate(agent, TASKS, tmp_path, n=8)
        rewards = [record.reward for record in run.records()]
        assert rewards == list(map(expected, run.records())) and 0 < sum(rewards) < 16
        assert not (await alabel(agent, tmp_path, rollouts=12)).skipped
        audit = await audit_run(run, env=agent.environment)
    assert audit.passed and audit.calls_replayed == sum(len(each.trajectory.turns) for each in run.records())
    for record in run.records():
        targets = [f"Total {target}." for target in record.task.extra["targets"]]
        steps = record.trajectory.steps[1:]
        bad = (i for i, step in enumerate(steps) for seen in step.observations if seen.content != targets[i // 2])
        labels = labels_log(run).latest(record)
        assert (len(labels.steps), labels.first_error) == (len(steps), next(bad, None))


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("kind", ["replayed", "copied", "sandboxed"])
async def test_every_strategy_is_scored_on_the_world_of_the_path_that_it_chose(name, kind, tmp_path):
    scorer = {"scorer": FunctionScorer(lambda trajectory: len(trajectory.steps) % 3 / 3 + 0.3)}
    strategy = STRATEGIES[name](**scorer if issubclass(STRATEGIES[name], Scored) else {})
    async with Agent(cashier(sometimes), env=KINDS[kind]()) as agent:
        run = await agenerate(agent, TASKS[:1], tmp_path, n=3, strategy=strategy)
    assert [record.reward for record in run.records()] == list(map(expected, run.records()))
    assert all(record.trajectory.leaf.user_reply.done for record in run.records())


async def test_a_search_that_the_reward_guides_finds_it(tmp_path):
    def guided(verify):
        return STRATEGIES["best-of-n"](scorer=FunctionScorer(verify, steps=False))

    assert figures(await agenerate(Agent(cashier(sometimes), env=Till), TASKS, tmp_path, strategy=guided))["right"] == 2


@pytest.mark.parametrize("concurrency", [1, 32])
async def test_a_copyable_world_is_reset_once_each_time_that_its_task_is_opened(concurrency, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_RESETS", str(log := tmp_path / "resets"))
    agent, tasks = Agent(cashier(sometimes), env=CopyableTill), [{"targets": [n, 50]} for n in range(1, 21)]
    await agenerate(agent, tasks, tmp_path / "run", n=8, concurrency=concurrency)
    assert len(log.read_text().split()) == 20
    await alabel(agent, tmp_path / "run")
    assert 30 < len(log.read_text().split()) <= 40


def guesser(request):
    seen = request.step.observations
    if len(request.step.path()) < 3:
        return call("peek") if seen else call("guess", number=0)
    return call("guess", number=int(seen[0].content))


@pytest.mark.parametrize("hosted", [False, True])
async def test_a_group_shares_its_world_and_steps_rewards_add_up(hosted, tmp_path):
    async with Agent(ScriptedPolicy(guesser), env=sandboxed(Guess, "local") if hosted else Guess) as agent:
        rows = [{"question": "Guess."}, {"question": "Guess again.", "target": 5}]
        run = await agenerate(agent, rows, tmp_path, n=6, rewards=["auto", "format"])
    secrets = [{each.trajectory.calls[-1].arguments["number"] for each in group.records} for group in run.groups()]
    assert list(map(len, secrets)) == [1, 1] and secrets[0] != secrets[1]
    assert {(record.status, record.reward) for record in run.records()} == {("right", 1.0)}


async def test_a_rollout_that_earns_no_steps_reward_or_ends_the_sandbox_gets_0(tmp_path):
    for name, script in {"idle": ["No idea."], "crash": [call("crash")]}.items():
        async with Agent(ScriptedPolicy(script), env=sandboxed(Guess, "local")) as agent:
            assert [each.reward for each in (await agenerate(agent, ["Guess."], tmp_path / name)).records()] == [0]


async def test_an_environment_with_no_reward_leaves_the_tasks_answer_to_decide(tmp_path):
    class Notes:
        def reset(self):
            return "Be brief."

    rows = [{"question": "2 + 2?", "answer": 4}, {"question": "Hello?"}]
    keyed, open_ended = (await agenerate(Agent(ScriptedPolicy([r"\boxed{4}"]), env=Notes), rows, tmp_path)).records()
    assert (keyed.status, open_ended.status) == ("right", "ungraded")
    assert keyed.trajectory.messages[0]["content"].startswith("2 + 2?\n\nBe brief.\n\nPut your final answer")


@pytest.mark.parametrize("kind", ["sqlite", "sandboxed"])
async def test_a_reward_function_reads_the_final_state(kind, tmp_path):
    def reward(env):
        return sum(env.met) + (env.total if kind == "sqlite" else 7)

    async with Agent(cashier(), env=KINDS[kind]()) as agent:
        assert [each.reward for each in (await agenerate(agent, TASKS[:1], tmp_path, rewards=reward)).records()] == [9]


async def test_columns_arrive_as_they_were_given_and_no_answer_format_is_asked_for(tmp_path):
    row = {"question": "Go.", "answer": "4", "Grid": ((1, 2), (3,)), "odds": {1: Fraction(1, 3)}, "seed": 5}

    class Echo:
        def reset(self, **given):
            self.given = given

        def get_reward(self):
            return self.given == row

    (record,) = (await agenerate(Agent(ScriptedPolicy(["5"]), env=Echo), [row], tmp_path)).records()
    assert (record.reward, record.trajectory.messages[0]["content"]) == (1, "Go.")


@pytest.mark.parametrize("method", ["reset", "get_reply", "get_reward"])
async def test_an_exception_in_the_environment_is_unscored_until_it_is_mended(method, tmp_path, monkeypatch):
    monkeypatch.setattr("workings.runs.scheduling.scheduler.PAUSES", ())
    agent = Agent(cashier(), env=CopyableTill)
    with monkeypatch.context() as broken:
        broken.setattr(Till, method, lambda *_, **__: 1 / 0)
        (record,) = (await agenerate(agent, TASKS[:1], tmp_path)).records()
    assert record.status == "unscored" and f"{method} raised ZeroDivisionError" in record.score.reason
    assert figures(await agenerate(agent, TASKS[:1], tmp_path))["right"] == 1


async def test_a_missing_column_is_refused_before_the_model_is_asked(tmp_path):
    with pytest.raises(UsageError, match=r"2.*takes 'targets'"):
        await agenerate(Agent("no/such-model", env=Till), [TASKS[0], {"target": 1}], tmp_path)


async def test_the_audit_finds_a_world_that_no_longer_gives_what_was_recorded(tmp_path, monkeypatch):
    run = await agenerate(Agent(cashier(), env=Till), TASKS[:1], tmp_path)
    monkeypatch.setattr(Till, "get_reply", lambda self, message: "Go away.")
    (finding,) = (await audit_run(run, env=Till)).findings
    assert finding.check == "replay" and "Go away" in finding.detail


async def test_the_stockrooms_reference_calls_score_1_and_doing_nothing_0(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/stockroom.py"))
    rows = example["tasks"](24, kinds=example["DIRECT"] + example["LOOK_UP"], requests=3)
    scripts = {row["id"]: [] for row in rows}
    for row in rows:
        row["prompt"][0]["content"] = row["id"]
        for calls in row["reference"]:
            scripts[row["id"]] += [*(call(each["name"], **each["arguments"]) for each in calls), "Done."]
    following = ScriptedPolicy(lambda ask: scripts[ask.step.path()[0].inputs[0]["content"]][len(ask.step.path()) - 1])
    for name, policy, right in (("reference", following, 24), ("idle", ScriptedPolicy(lambda ask: "Done."), 0)):
        found = figures(await agenerate(Agent(policy, env=example["Counter"], max_steps=15), rows, tmp_path / name))
        assert (found["right"], found["wrong"]) == (right, 24 - right)
