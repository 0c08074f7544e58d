import json
import sys

import numpy as np
import pytest

from support.answers import answered, task_of
from workings.errors import InfrastructureError, UsageError
from workings.rewards import BaseVerifier, Grader
from workings.rewards.registry import verifier_for
from workings.task import Key, Task


@pytest.mark.parametrize(
    ("task", "name"),
    [
        (task_of("3/4"), "maths"),
        (task_of("Paris"), "text"),
        (task_of("B", choices=["1", "2"]), "choice"),
        (Task("t", (), Key(tests="assert f()")), "code"),
        (Task("t", (), Key(cases=(("", ""),))), "code"),
        (Task("t", (), Key(calls=())), "tool_use"),
        (Task("t", (), Key(("4",), rubric="Be kind.")), "judge"),
        (Task("t", (), Key(("4",)), verifier="f1"), "f1"),
        (task_of(), None),
    ],
)
def test_the_verifier_follows_from_the_task(task, name):
    assert verifier_for(task) == name


async def test_a_task_with_no_key_is_ungraded_unless_a_reward_is_named():
    assert await Grader(["length"]).score(task_of(), answered("4")) is None
    assert (await Grader(lambda answer: answer == "4").score(task_of(), answered("4"))).reward == 1
    with pytest.raises(UsageError):
        await Grader("maths").check(task_of())


async def test_weighted_rewards_keep_their_parts_and_the_first_gives_the_verdict(tmp_path):
    (tmp_path / "near.py").write_text("HALF = 0.5")
    (tmp_path / "json.py").write_text("from near import HALF\nasync def style(answer):\n    return HALF, 'so-so'")
    async with Grader(["format", "auto=2", f"{tmp_path}/json.py:style=0.2"]) as grader:
        score = await grader.score(task_of("4"), answered(r"\boxed{4}"))
    assert (score.verdict, score.reward, score.answer) == ("right", 2.1, "4")
    assert {name: part.reward for name, part in score.parts.items()} == {"maths": 1, "style": 0.5, "format": 0}
    assert [each["weight"] for each in json.loads(json.dumps(grader.describe()))] == [2, 0.2, 0.1]


async def test_a_function_gets_what_its_parameters_name():
    def reward(task, trajectory, answer, gold, level, bonus=0.25):
        return (task.id, trajectory.answer, answer, gold, level, bonus) == ("t", None, "", "4", 3, 0.25)

    grader = Grader({reward: 1})
    assert (await grader.score(Task("t", (), Key(("4",)), extra={"level": 3}), answered(None))).verdict == "right"
    with pytest.raises(UsageError, match="'level'"):
        await grader.check(task_of("4"))


class Down(BaseVerifier):
    async def score(self, task, trajectory):
        raise InfrastructureError("the checker is down")


FAULTY = [lambda: 1 / 0, lambda: float("nan"), lambda: None, lambda: "1", lambda: sys.exit(), lambda: next(iter([]))]


@pytest.mark.parametrize("faulty", [*FAULTY, lambda: (np.inf, "why"), Down()])
async def test_a_faulty_part_leaves_the_whole_unscored(faulty):
    score = await Grader([lambda: np.True_, (faulty, 0.5)]).score(task_of("4"), answered("4"))
    assert (score.verdict, score.reward) == ("unscored", None)
    assert [part.reward for part in score.parts.values()] == [1, None]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("math", "no reward 'math'"),
        ("maths=heavy", "not a number"),
        ("maths=nan", "finite"),
        ("maths:0.5", "maths=0.5"),
        ("length:0", "above 0"),
        ("judge", "--judge-model"),
        ("kl", "reference model"),
        ("nowhere.py:f", "no file"),
        ("math:sqr", "It has: sqrt"),
        ("math:pi", "not a function"),
    ],
)
def test_a_bad_reward_is_refused(spec, message):
    with pytest.raises(UsageError, match=message):
        Grader([spec])


async def test_a_row_cannot_load_code():
    with pytest.raises(UsageError, match="no verifier"):
        await Grader().check(Task("t", (), verifier="os:getcwd"))
