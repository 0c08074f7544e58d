"""An answer that the model takes back earns nothing, and one that it only checks or explains still stands."""

import pytest

from support.answers import answered, task_of
from workings.rewards import Grader

GRADER = Grader()
PLANETS = ("Mars", "Venus", "Saturn")
KINDS = {
    "number": ("25", "26", ()),
    "fraction": ("3/4", "2/3", ()),
    "name": ("Paris", "Le Havre", ()),
    "verdict": ("yes", "no", ()),
    "option": ("B", "C", PLANETS),
}
STATEMENTS = ["The answer is {}", "Answer: {}", r"So $\boxed{{{}}}$", "**Answer:** **{}**", "<answer>{}</answer>"]
REPLACED = [
    ". Actually {}",
    ". Actually, it's {}.",
    ", no wait, {}.",
    "... I mean {}.",
    " (actually {})",
    "\n\nWait, no. It is {}.",
    ". Sorry, {}!",
    ". Correction: **{}**",
    ". Hmm, on second thought, {}.",
    ". Make that {}.",
    ". It should be {}.",
    ". Oops, {} is correct.",
    ". Actually, {}, because I misread it.",
    ". Or rather, {}.",
]
TAKEN_BACK = [
    ". That is wrong.",
    ". No, that's not right.",
    ". But that can't be right, since it does not fit.",
    ". Wait, I made a mistake.",
    ". I take that back.",
    ". Scratch that.",
    ". Actually, no.",
    "\n\nLet me look again. Hmm, this is incorrect.",
    ". Wait, I forgot one of them. So it is {}.",
    ". Hold on. Looking at it again, I get {}.",
    ". If that is wrong, it is {}.",
]
UPHELD = [
    ". Wait, let me check that. Yes, it holds.",
    ". Wait, let me look again. So it is {}.",
    ". Actually, {}.",
    ". Actually, this is well known.",
    ". Actually, it's quite simple.",
    ". Sorry for the wait!",
    ". Sorry, I made a mistake in my previous reply.",
    ". Let me know if I made a mistake.",
    ". Sorry, I miscounted the first time.",
    ". No other fits.",
]
every_kind = pytest.mark.parametrize(("first", "second", "choices"), KINDS.values(), ids=KINDS)


async def rewards(message, *golds, choices=()):
    return [(await GRADER.score(task_of(gold, choices=choices), answered(message))).reward for gold in golds]


async def misjudged(endings, said, wanted, first, second, choices):
    messages = [statement.format(first) + ending.format(said) for statement in STATEMENTS for ending in endings]
    return [each for each in messages if (await rewards(each, first, second, choices=choices))[: len(wanted)] != wanted]


@every_kind
async def test_a_correction_replaces_the_answer(first, second, choices):
    assert await misjudged(REPLACED, second, [0, 1], first, second, choices) == []


@every_kind
async def test_an_answer_that_is_taken_back_earns_nothing(first, second, choices):
    assert await misjudged(TAKEN_BACK, second, [0], first, second, choices) == []


@every_kind
async def test_an_answer_that_is_checked_or_explained_stands(first, second, choices):
    assert await misjudged(UPHELD, first, [1, 0], first, second, choices) == []


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("It is 25, actually 26.", [0, 1]),
        ("25\nActually 26", [0, 1]),
        ("She has 25 apples, no wait, 26.", [0, 1]),
        ("The answer is 25 (sorry, 26).", [0, 1]),
        ("The answer is 25. Actually, 26, not 25.", [0, 1]),
        ("The answer is 25. Actually twenty-six.", [0, 1]),
        ("The answer is 24. Actually 26. No, 25.", [1, 0]),
        ("The answer is 25. Actually 26. No, that is wrong.", [0, 0]),
        ("The answer is 25. Actually, maybe 26.", [0, 0]),
        ("It is 25. Wait, that was a mistake.", [0, 0]),
        (r"\boxed{25} is wrong.", [0, 0]),
        ("The answer is 25. Wait, I miscounted. 13 + 13 = 26.", [0, 0]),
        ("The answer is 25. Wait, I made a mistake. Let me recompute. 12 + 13 = 25. So she has 25 eggs.", [1, 0]),
        ("The answer is 25. Hmm, let me see. If x = 25 then 2x = 50, and the total is 75.", [1, 0]),
        ("The answer is 25. Wait, does it fit? Then the other has 5, and the sum is 30.", [1, 0]),
        ("The answer is 25. Actually, in 2020 it was 30.", [1, 0]),
        ("The answer is 25. Sorry, the earlier figure was 26.", [1, 0]),
        ("The answer is 25. I was wrong to say 26.", [1, 0]),
        ("The answer is 25. Wait, I missed an egg. She has 26 eggs.", [0, 0]),
        ("The answer is 25. Wait, let me check: 25 * 2 = 50.", [1, 0]),
        ("The answer is 25. Actually, 25 is a square.", [1, 0]),
        ("She starts with 20. Actually, 21. She finds 4 more. So she has 25 eggs.", [1, 0]),
        ("She has 24. I made a mistake. She has 25 eggs.", [1, 0]),
    ],
)
async def test_second_thoughts_about_a_number(message, wanted):
    assert await rewards(message, "25", "26") == wanted


@pytest.mark.parametrize("gold", ["Love Actually", "Dr. No", "yes, no, yes", "Sorry, Wrong Number", "Wait Until Dark"])
async def test_an_answer_may_hold_the_words_of_a_retraction(gold):
    assert await rewards(f"Answer: {gold}", gold) == [1]
