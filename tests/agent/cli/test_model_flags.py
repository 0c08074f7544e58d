import pytest

from support.batch import priced, write_sums
from support.server import Server, spawn
from workings import Agent
from workings.cli.main import main
from workings.errors import UsageError
from workings.runs import Run, agenerate, alabel, figures
from workings.runs.scheduling import scheduler


@pytest.fixture(scope="module")
def url():
    with spawn("support.batch:at_a_price") as url:
        yield url


@pytest.fixture
def run(tmp_path, url, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    tasks = write_sums(tmp_path / "tasks.jsonl", 20)

    def run(*flags):
        try:
            main(["run", str(tasks), "--out", str(tmp_path / "run"), "--base-url", url, "--tools", "none", *flags])
            status = 0
        except SystemExit as ending:
            status = ending.code
        return status, "".join(capsys.readouterr())

    return run


def test_a_run_stops_within_its_cost_and_resumes_under_a_higher_one(run, tmp_path):
    status, said = run("-n", "2", "--max-cost", "3.2")
    assert status == 3 and "Stopped at $3.00" in said and "$3.00, $0.25 a rollout" in said
    assert "120 in all, 48 of them cached" in said
    assert [len(group.records) for group in Run(tmp_path / "run").groups()] == [2] * 6
    assert run("-n", "4", "--max-cost", "3.2")[0] == 3 and figures(Run(tmp_path / "run"))["cost"] == 3
    assert run("-n", "2", "--max-cost", "10")[0] == 0 and figures(Run(tmp_path / "run"))["cost"] == 10


async def test_a_failed_attempt_and_a_rewards_own_agent_are_paid_for_too(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "PAUSES", (0, 0))
    texts = ["", "4", "helped"]

    async def reward(answer):
        return float(bool((await agent.arun("Help.")).answer))

    def script(ask):
        return priced(texts.pop(0)) if len(texts) < 3 else priced(texts.pop(0), "content_filter")

    async with Server(script) as server, Agent(base_url=server.url) as agent:
        result = figures(await agenerate(agent, ["2 + 2?"], tmp_path, rewards=[reward]))
    assert (result["right"], result["cost"]) == (1, 0.75)


async def test_labels_are_paid_for_with_their_failed_attempts(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "PAUSES", (0, 0))
    replies = iter([priced("5"), priced("", "content_filter")])
    async with Server(lambda ask: next(replies, priced("4"))) as server, Agent(base_url=server.url) as agent:
        run = await agenerate(agent, [{"question": "2 + 2?", "answer": 4}], tmp_path)
        tally = await alabel(agent, tmp_path, rollouts=2)
    assert len(server.requests) > 2 and not tally.failed
    assert tally.bill.cost == figures(run)["labels"]["cost"] == 0.25 * (len(server.requests) - 1)


def test_grade_says_what_its_judge_cost(cli, url, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"question": "Why?", "rubric": "Be brief.", "response": "Because."}\n' * 2)
    assert "Grading cost $" in cli("grade", tmp_path / "rows.jsonl", "--judge-base-url", url)[1]
    (tmp_path / "rows.jsonl").write_text('{"gold": "4", "response": "4"}')
    assert "cost" not in cli("grade", tmp_path / "rows.jsonl")[1]


async def test_a_limit_on_cost_needs_a_price(tmp_path):
    async with Server() as server, Agent(base_url=server.url) as agent:
        with pytest.raises(UsageError, match="price is not known"):
            await agenerate(agent, ["A?", "B?", "C?"], tmp_path, max_cost=1)
    assert len(server.requests) == 1


def test_a_resume_checks_what_is_asked_of_the_model_but_not_its_keys(run, tmp_path):
    flags = {
        "--thinking": "low",
        "--extra-body": '{"a": 1}',
        "--template-arguments": '{"b": 1}',
        "--header": "X-Team: c",
    }

    def resume(key, **changes):
        words = (word for pair in (flags | changes).items() if pair[1] for word in pair)
        return run("--limit", "1", "--header", f"X-Api-Key: {key}", *words)

    assert resume("hunter2")[0] == 0 == resume("hunter3")[0]
    assert "hunter" not in (tmp_path / "run/run.json").read_text()
    for flag in flags:
        status, said = resume("hunter2", **{flag: None})
        assert status == 2 and flag[2:].replace("-", "_") in said.partition("other settings")[2]
    assert "takes a JSON object" in resume("hunter2", **{"--extra-body": "a=1"})[1]
