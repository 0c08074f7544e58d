"""Which references are maths, and which cannot be used."""

import pytest

from support.answers import answered, scored, task_of
from workings.errors import UsageError
from workings.rewards.maths import looks_like_maths


async def test_any_of_several_references_is_right(verifier):
    assert (await verifier.score(task_of("3", "4"), answered(r"\boxed{4}"))).reward == 1
    assert (await verifier.score(task_of("3", "4"), answered(r"\boxed{3} or \boxed{4}"))).reward == 0


@pytest.mark.parametrize(
    "gold", ["", " ", "$$", "???", r"\frac{1}{", r"\frac{1}", "3 +", "Work\n####", "nan", r"\boxed{}"]
)
async def test_an_unreadable_reference_is_a_data_error(verifier, gold):
    with pytest.raises(UsageError, match="reference answer"):
        await verifier.check(task_of(gold))
    with pytest.raises(UsageError):
        await scored(verifier, gold, rf"\boxed{{{gold}}}")


def test_references_are_sorted_into_maths_and_text():
    maths = [
        "18",
        "-3.5",
        "1,000",
        "36.0",
        "3/4",
        "2x + 1",
        r"\frac12",
        "(1, 2)",
        "$5",
        "6 km",
        "50%",
        "A\n#### 4",
        "p - q",
        "x",
        "-y",
        "2sqrt3",
        "2E-3",
    ]
    text = [
        "Paris",
        "yes",
        "Apollo 11",
        "3 May 1999",
        "1999-05-03",
        "R2-D2",
        "50 Cent Band",
        "1990s",
        "3-1",
        "C++",
        "U2",
        "",
    ]
    assert [gold for gold in maths if not looks_like_maths(gold)] == []
    assert [gold for gold in text if looks_like_maths(gold)] == []
