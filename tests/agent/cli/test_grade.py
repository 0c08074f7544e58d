import json
from pathlib import Path

import pytest

from support.answers import answered, task_of
from support.runs import write_run
from workings import Agent, UsageError
from workings.cli.main import main
from workings.policies import ScriptedPolicy
from workings.rewards.base import Score
from workings.runs import Run, generate

EXAMPLE = Path(__file__).parents[3] / "examples/checker"


@pytest.fixture
def grade(capsys):
    def grade(*arguments):
        status = 0
        try:
            main(["grade", *map(str, arguments)])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return grade


def write(folder, *rows):
    path = folder / "outputs.jsonl"
    path.write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows))
    return path


def rewards(output):
    return [json.loads(line)["reward"] for line in output.splitlines()]


def test_rows_of_every_kind_are_scored_in_order(grade, tmp_path):
    check = "def check(candidate):\n    assert candidate() == 1"
    function = {"function": [{"name": "f"}], "ground_truth": [{"f": {"x": [1]}}]}
    path = write(
        tmp_path,
        {"id": 7, "tests": "assert f() == 1", "solution": "import time\ntime.sleep(0.2)\ndef f(): return 1"},
        {"gold": 0, "response": r"\boxed{0}"},
        {"gold": "4", "response": ""},
        {"solution": r"So \boxed{4}.", "response": "The answer is 5."},
        {"prompt": "def f():\n", "test": check, "entry_point": "f", "completion": "    return 1"},
        {"prompt": "Write f.", "test": check, "entry_point": "f", "solution": "def f(): return 1"},
        {"tests": [{"input": "2", "output": "2"}], "solution": "print(input())"},
        function | {"tool_calls": [{"function": {"name": "f", "arguments": '{"x": 1}'}}]},
    )
    status, output, _ = grade(path)
    assert (status, rewards(output)) == (0, [1, 1, 0, 0, 1, 1, 1, 1])
    assert json.loads(output.splitlines()[0])["id"] == "7"


def test_a_bad_row_is_named_and_gets_no_reward(grade, tmp_path):
    good = {"gold": "4", "response": "4"}
    bad = [{"gold": "4"}, {"response": "4"}, {"gold": r"\frac{1}{", "response": "4"}, {"tests": "", "solution": "1"}]
    status, output, errors = grade(write(tmp_path, good, *bad, {"gold": "4", "response": None}, 3, good, "{oops"))
    assert (status, rewards(output)) == (2, [1, *[None] * 6, 1])
    assert all(f"line {number}" in errors for number in (2, 3, 4, 5, 6, 7, 9))


def test_a_spreadsheet_with_its_own_column_names(grade, tmp_path):
    (tmp_path / "a.csv").write_text("My results\r\nWant;Got\r\n4;4\r\n4;\r\n", encoding="utf-8-sig")
    assert rewards(grade(tmp_path / "a.csv", "--answer-column", "want", "--response-column", "got")[1]) == [1, 0]


def test_the_example_checker(grade):
    status, output, _ = grade(EXAMPLE / "outputs.jsonl", "--reward", f"checker:{EXAMPLE}/equivalent.py")
    assert (status, rewards(output)) == (0, [1, 1, 0, 0])


@pytest.fixture
def folder(tmp_path):
    rollouts = [(answered("4"), Score.of(False, "4", "old")), (answered("5"), Score.of(False, "5", "old"))]
    return write_run(tmp_path / "run", [(task_of("4"), [*rollouts, (None, Score.unscored("down"))])]).folder


def history(folder):
    run = Run(folder)
    return [[score.reward for score in (r.line.score, *run.scores.history(r))] for r in run.records()]


def test_a_run_is_scored_again_and_keeps_its_old_scores(grade, folder):
    assert "Rewards that changed: 1." in grade(folder)[1]
    assert grade(folder, "--reward", "maths=2")[0] == 0
    assert "Rewards that changed: 0." in grade(folder)[1]
    assert history(folder) == [[0, 1, 2, 2], [0, 0, 0, 0], [None]]


@pytest.mark.parametrize("body", ["return 1 / 0", "raise KeyboardInterrupt"])
def test_a_failed_or_interrupted_regrading_changes_nothing(grade, folder, tmp_path, body):
    (tmp_path / "mine.py").write_text(f"async def reward():\n    {body}")
    assert grade(folder, "--reward", f"{tmp_path}/mine.py:reward")[0] in (2, 130)
    assert history(folder) == [[0], [0], [None]]
    assert Run(folder).manifest.fixed == {}


def test_a_run_whose_reward_was_edited_resumes_only_once_it_is_scored_again(grade, tmp_path):
    agent, reward = Agent(ScriptedPolicy(["4"])), f"{tmp_path}/mine.py:reward"
    (tmp_path / "mine.py").write_text("def reward(): return 1")
    generate(agent, ["?"], tmp_path / "run", rewards=reward)
    (tmp_path / "mine.py").write_text("def reward(): return 0")
    with pytest.raises(UsageError, match="file_digest"):
        generate(agent, ["?"], tmp_path / "run", rewards=reward, n=2)
    assert grade(tmp_path / "run")[0] == 0
    assert len(list(generate(agent, ["?"], tmp_path / "run", rewards=reward, n=2).records())) == 2
