"""Whatever a model writes, the readers of answers end quickly, raise nothing and reward no nonsense."""

import re
import time
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.answers import answered, task_of
from workings.common.blocking import run_blocking
from workings.rewards import ChoiceVerifier, Grader, ShortAnswerVerifier, extract_answer, looks_like_maths
from workings.rewards.code.solution import find_module, find_script
from workings.rewards.code.suite import read_suite
from workings.rewards.maths import vote_key
from workings.rewards.maths.compare import NeedsAlgebra, matches, repeats_question
from workings.rewards.numerals import COUNTS, in_digits
from workings.runs.audit.sums import false_sums

pytestmark = pytest.mark.usefixtures("capped")

SYMBOLS = r"1 0 2.5 , ( ) [ ] { } \{ \} ^ _ - / = < ! % $ x e \frac \sqrt \pm \text{ \cup \binom \boxed{ ² ٣ € : ."
PROSE = ' |\n| or | million|two|A|B) |**|```|def f(|x = |So |\ud800|ſix|İ|The answer is |Answer: |{"answer": |"'
PIECES = [*SYMBOLS.split(), *PROSE.split("|"), "</think>", "Actually, ", "no, "]
NONSENSE = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
SUITE = read_suite("assert f() == 1", "", None)
FORMS = ["{}", "The answer is {}.", r"\boxed{{{}}}", "**Answer:** {}", '{{"answer": "{}"}}', "So she has {} left."]


def read_every_way(text):
    """The rewards for references that the text cannot hold."""
    trajectory, task = answered(text), task_of("Zed", choices=("x", "y", "w", "Zed"))
    find_module(trajectory, SUITE), find_script(trajectory), list(false_sums(text))
    vote_key(extract_answer(text) or text), repeats_question(text, "1", "2x=1")
    return [run_blocking(kind().score(task, trajectory)).reward for kind in (ShortAnswerVerifier, ChoiceVerifier)]


@given(NONSENSE)
def test_nonsense_never_crashes_or_matches(text):
    assert read_every_way(text) == [0, 0]
    looks_like_maths(text)
    for answer in (text, extract_answer(text) or ""):
        with suppress(NeedsAlgebra):
            assert not matches("987", answer)


@pytest.mark.parametrize(
    "piece", [" ", "1", "1,", "$", "(", "\\[", "A ", "a. ", "one ", '"answer": "', "x = 1\n", "Wait, ", "no, 2 ", "*"]
)
def test_a_message_that_repeats_itself_is_read_in_linear_time(piece):
    started = time.process_time()
    assert read_every_way(f"Answer: 1. {piece * (60_000 // len(piece))}}}") == [0, 0]
    assert time.process_time() - started < 3


@given(st.fractions(), st.fractions())
def test_fractions_match_exactly_when_equal(a: Fraction, b: Fraction):
    assert matches(str(a), rf"\frac{{{3 * a.numerator}}}{{{3 * a.denominator}}}")
    assert matches(str(a), str(b)) == (a == b)


@given(st.integers(-(10**9), 10**9), st.sampled_from(["{}", "{:,}", "{}.00", "${:,}"]), st.sampled_from(FORMS))
def test_a_number_is_found_however_it_is_put(number, spelling, form):
    answer = extract_answer(form.format(spelling.format(number)))
    assert matches(str(number), answer) and not matches(str(number + 1), answer)
    assert vote_key(answer) == vote_key(str(number))


@given(*[st.sampled_from(sorted(COUNTS.keys() - {"zero"}))] * 3)
def test_number_words(a, b, c):
    assert in_digits(f"{a} thousand {b} hundred and {c}") == str(1000 * COUNTS[a] + 100 * COUNTS[b] + COUNTS[c])


def test_answers_vote_together_exactly_when_they_are_equivalent():
    camps = [
        [r"\frac12", "0.5", "1/2", "x = .50"],
        [r"\frac{\sqrt{2}}{2}", r"1/\sqrt2", "0.7071067811865476"],
        ["(x+1)^2", "x^2 + 2x + 1"],
        ["(y+1)^2"],
        ["x + y", "y+x"],
        ["x - y"],
        ["2", r"\sqrt{4}", "two", "2 apples"],
        ["B", "(B)", "B) Venus", r"\text{B}"],
        ["-B"],
        ["The Hague", "the hague"],
        [r"\text{listen}", "Listen"],
        [r"\text{silent}"],
        [str(2**70)],
        [str(2**70 + 1)],
    ]
    keys = [set(map(vote_key, camp)) for camp in camps]
    assert [len(each) for each in keys] == [1] * len(camps)
    assert len(set().union(*keys)) == len(camps)


GRADER = Grader()
DIGITS = st.integers(2, 9999).map(str)
NAMES = st.sampled_from(["Capt.", "Ines", "Varga", "Bros.", "St.", "oak", "Wrong", "Turn", "Tromsø", "東京", "Not"])
SHAPES = (
    *(
        "{n}",
        "-{n}",
        "{n}.{m}",
        "{n}/{m}",
        r"\frac{{{n}}}{{{m}}}",
        "({n}, {m})",
        "{n} km",
        "${n}",
        "{n}%",
        "{n} (pears)",
    ),
    *(
        "{n}–{m} minutes",
        "{n}x{m}",
        "3:{d}{d}",
        "tk{n}",
        "v{n}.{m}.1",
        "{n} lakh",
        "{n}\u00a0million",
        "20{d}{d}-03-15",
    ),
    *("{a}", "{a} {b}", "{a} {b} {n}", "{a} ({b})", "{a}, {b}", "{n} {a} {b}"),
)
MARKS = ("Answer: {}", "So it is.\n**Answer:** {}", "<answer>{}</answer>", r"\boxed{{{}}}")


@settings(max_examples=300)
@given(
    st.sampled_from(SHAPES), st.sampled_from(MARKS), DIGITS, DIGITS, st.sampled_from("12345"), NAMES, NAMES, st.data()
)
def test_a_marked_reference_is_right_until_a_digit_or_a_word_of_it_changes(shape, mark, n, m, d, a, b, data):
    gold = shape.format(n=n, m=m, d=d, a=a, b=b)
    old = data.draw(st.sampled_from(list(re.finditer(r"\d|(?<![\\\w])[^\W\d]{2,}", gold))))
    new = str(int(old[0]) % 9 + 1) if old[0].isdigit() else "yards"
    changed = gold[: old.start()] + new + gold[old.end() :]
    scores = [run_blocking(GRADER.score(task_of(gold), answered(mark.format(said)))) for said in (gold, changed)]
    assert [score.reward for score in scores] == [1, 0]
