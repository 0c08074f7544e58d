import json
import random
from dataclasses import replace
from itertools import product

import pytest

from support.reviewed import CHAT, graded, rollout, task, trained
from support.runs import write_run
from workings import Task, UsageError
from workings.cli.main import main
from workings.rewards.base import Score
from workings.runs import Run, compare, figures
from workings.runs.reporting.paired import interval, p_value


def said(capsys, *words):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, words)))
    return capsys.readouterr().out


def run_of(folder, *results):
    return write_run(folder, [(each, [rollout(task("any"), "x", right=right)]) for each, right in results], CHAT)


def test_the_difference_is_paired_on_shared_tasks(tmp_path, capsys):
    a = graded(tmp_path / "a", x="ww", y="rr", z="rw", only_a="rr", ungraded="--")
    b = graded(tmp_path / "b", only_b="w", z="rrrw", y="rrrw", x="rrrr", ungraded="r")
    found = json.loads(said(capsys, "compare", a.folder, b.folder, "--json"))
    assert (found["tasks"], found["not_scored_in_both"], found["a"]["only_here"]) == (3, 1, 1)
    assert [found["accuracy"][name] for name in ("a", "b", "difference")] == pytest.approx([1 / 2, 5 / 6, 1 / 3])
    assert {way: [each["a"]["task_id"] for each in flips] for way, flips in found["flipped"].items()} == {
        "better": ["x", "z"],
        "worse": ["y"],
    }
    assert found["warnings"] == ["B is unfinished: 6 of its rollouts have not been run."]
    text = said(capsys, "compare", a.folder, b.folder)
    assert "+33.3%" in text and "do not show" in text and "Question y?" in text


def test_tasks_are_paired_by_what_they_ask(tmp_path):
    a = run_of(tmp_path / "a", (task("1", "Up?"), True), (task("2", "Down?"), False))
    told = Task("2", ({"role": "system", "content": "Be brief."}, *task("2", " Up?\n").messages), task("2").key)
    shuffled = compare(a, run_of(tmp_path / "b", (task("1", "Down?"), False), (told, True)))
    assert shuffled["tasks"] == 2 and shuffled["accuracy"]["p_value"] == 1 and not shuffled["warnings"]
    assert shuffled["flipped"] == {"better": [], "worse": []}
    other = run_of(tmp_path / "c", (task("1", "Left?"), False), (task("2", "Down?", gold="2"), False))
    with pytest.raises(UsageError, match=r"share no task.*--by id"):
        compare(a, other)
    by_id = compare(a, other, by="id")
    assert by_id["accuracy"]["difference"] == -0.5 and "paired all the same" in by_id["warnings"][0]


def test_accents_pair_however_they_are_encoded_and_a_damaged_line_is_told(tmp_path):
    a = run_of(tmp_path / "a", (task("1", "Caf\u00e9?"), True))
    b = run_of(tmp_path / "b", (task("1", "Cafe\u0301?"), False))
    with b.rollouts.path.open("a") as file:
        file.write("{]\n")
    found = compare(a, Run(b.folder))
    assert found["tasks"] == 1 and "1 damaged lines" in found["warnings"][0]


def test_an_environments_tasks_are_told_apart_by_their_columns(tmp_path):
    def world(id, **columns):
        return Task(id, task("", "Tidy up.").messages, extra=columns), True

    a = run_of(tmp_path / "a", world("1", bins=1, seed=0), world("2", bins=2, seed=0))
    assert compare(a, run_of(tmp_path / "b", world("1", seed=0, bins=2), world("2", bins=3, seed=0)))["tasks"] == 1


def test_a_report_says_when_task_sets_differ(tmp_path, capsys):
    a, b = graded(tmp_path / "a", x="r", y="w").folder, graded(tmp_path / "b", y="r", x="r").folder
    c = graded(tmp_path / "c", x="r").folder
    assert "same tasks" not in said(capsys, "report", a, b)
    assert "did not answer the same tasks" in said(capsys, "report", a, c)
    assert [each["unshared_tasks"] for each in json.loads(said(capsys, "report", a, c, "--json"))] == [1, 0]


def test_p_values_are_exact():
    from scipy.stats import binomtest

    for better, worse in [(9, 1), (3, 3), (0, 6), (5100, 4900)]:
        expected = binomtest(better, better + worse).pvalue
        assert p_value([1] * better + [-1] * worse + [0] * 7) == pytest.approx(expected)
    thirds = [1, 2, -1, 3, 1, 2, -2, 3, 1]
    sums = [sum(map(int.__mul__, thirds, signs)) for signs in product((1, -1), repeat=len(thirds))]
    assert p_value([each / 3 for each in thirds]) == pytest.approx(sum(abs(each) >= 10 for each in sums) / len(sums))


def test_many_different_values_give_nearly_the_t_test():
    from scipy.stats import ttest_1samp

    chance = random.Random(0)
    differences = [chance.gauss(0.1, 1) for _ in range(400)]
    assert p_value(differences) == pytest.approx(ttest_1samp(differences, 0).pvalue, abs=0.005)


@pytest.mark.parametrize(("tasks", "samples"), [(10, 1), (40, 1), (30, 8)])
def test_the_interval_covers_the_truth(tasks, samples):
    chance = random.Random(0)

    def difference():
        ease = chance.random() * 0.9
        return sum((chance.random() < ease + 0.1) - (chance.random() < ease) for _ in range(samples)) / samples

    intervals = [interval([difference() for _ in range(tasks)]) for _ in range(400)]
    assert 0.92 < sum(low <= 0.1 <= high for low, high in intervals) / 400 < 0.995


def test_updates_that_a_resumed_job_did_again_count_once(tmp_path):
    run = trained(tmp_path, (1, "ww"), (2, "ww"), (3, "ww"), (2, "rw"), (2, "rr"))
    assert [(each["update"], each["mean_reward"]) for each in figures(run)["updates"]] == [(1, 0), (2, 0.75)]
    assert list(run.frame()["update"][::2]) == [1, 2, 3, 2, 2]


def test_a_frame_has_columns_parts_and_usage(tmp_path):
    asked = replace(task("a"), extra={"level": 3, "reward": "theirs", "tags": ["x"]})
    trajectory, right = rollout(asked, "x", "1", right=True)
    combined = replace(right, reward=0.75, parts={"math": right, "length": Score("wrong", -0.25)})
    groups = [(asked, [(trajectory, combined), (None, Score.unscored("down"))]), (task("b"), [(trajectory, None)])]
    frame = write_run(tmp_path / "run", groups, CHAT).frame()
    assert list(frame.verdict) == ["right", "unscored", "ungraded"] and frame.reward.mean() == 0.75
    names = ["level", "task.reward", "tags", "reward.length", "output_tokens", "stop_reason", "gold", "answer"]
    assert list(frame.loc[0, names]) == [3, "theirs", ["x"], -0.25, 8, "answer", "1", "1"]
    empty = write_run(tmp_path / "empty", [], CHAT).frame()
    assert empty.empty and empty.reward.dtype == float
