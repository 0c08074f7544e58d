import asyncio
import json
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.answers import answered, scored, task_of
from workings.errors import UsageError
from workings.rewards.maths import MathVerifier, extract_answer, looks_like_maths
from workings.rewards.maths.compare import NeedsAlgebra, matches

CASES = [json.loads(line) for line in (Path(__file__).parents[3] / "cases/answers.jsonl").read_bytes().splitlines()]


def pairs(table):
    """Each line is a reference and an answer."""
    return [
        tuple(side.strip().replace("<br>", "\n") for side in line.split(" ~ ")) for line in table.strip().split("\n")
    ]


SAME = pairs(r"""
    36.0 ~ 36
    1e-05 ~ 0.00001
    0.30000000000000004 ~ 0.3
    0.3333333333333333 ~ \frac13
    She has 2*3=<<2*3=6>>6.<br>#### 1,006 ~ 1006
    So it is $\boxed{\frac{1}{2}}$. ~ .5
    \frac{1}{3} ~ 0.333333
    \frac{1}{6} ~ 0.1\overline{6}
    \sqrt{2} ~ 1.41421
    \ln 2 ~ 0.693147
    -\frac{7}{2} ~ -3\frac{1}{2}
    \frac{\sqrt{2}}{2} ~ \frac{1}{\sqrt2}
    2\sqrt{3} ~ √12
    2\pi ~ 2*pi
    3 ~ \log_2 8
    \frac{1}{2} ~ \sin 30^\circ
    \frac{1}{3} ~ \frac{1}{3} \approx 0.33
    4000000 ~ 4 \text{ million dollars}
    1000000 ~ 1\,000\,000
    \$18.90 ~ 18.9 \text{ dollars}
    -5 ~ -\$5
    18 ~ \text{18 apples}
    18 ~ \textbf{18}
    18 ~ \text{Total} = 9 + 9 = 18
    5 ~ \text{five}
    12 ~ \textbf{(C)}\ 12
    \text{(C)} ~ C
    \text{Evelyn} ~ evelyn
    \text{No} ~ no
    6 \text{ km} ~ 6 kilometres
    15\mbox{ cm}^2 ~ 15 \text{ square centimeters}
    60 \text{ mph} ~ 60\ \mathrm{miles/hour}
    5 ~ 5\,\mathrm{m/s^2}
    25 ~ 25^\circ C
    0.4 ~ 40\%
    40 ~ 40\%
    40\% ~ \frac25
    \frac{2\pi}{3} ~ 120°
    52_8 ~ 52_{8}
    3:4 ~ 3 : 4
    \infty ~ +\infty
    6 + 9i ~ 9i + 6
    i ~ \frac{1+i}{1-i}
    x = 1, y = 2 ~ y = 2, x = 1
    x = 1, y = 2 ~ (1, 2)
    (1, 2) ~ x = 1, y = 2
    (1, 2) ~ y = 2, x = 1
    x_1 = 2, x_2 = 3 ~ x = 3 \text{ or } x = 2
    1 \pm \sqrt{19} ~ 1 - \sqrt{19}, 1 + \sqrt{19}
    \pm 3 ~ x = \pm 3
    (1000, 2) ~ (1,000, 2)
    (3, 4] ~ 4 \geq x > 3
    x \in [-2, 7] ~ [-2,7]
    (-\infty, 1) \cup (2, \infty) ~ x < 1 \text{ or } x > 2
    (1, 3) ~ x > 1 \text{ and } x < 3
    (-\infty, 2) \cup (2, \infty) ~ x \neq 2
    (-\infty, 2) \cup (2, \infty) ~ \mathbb{R} \setminus \{2\}
    (-2, 3) ~ \{x \mid -2 < x < 3\}
    \begin{pmatrix} 1 \\ 2 \end{pmatrix} ~ (1, 2)
    y = 2x + 3 ~ 2x - y + 3 = 0
    y = 2x + 3 ~ 3 + 2x
    5x - 7y + 11z + 4 = 0 ~ -10x + 14y - 22z - 8 = 0
    x^2 + y^2 = 25 ~ y^2 + x^2 = 25
    f(x) = x + 1 ~ f(x) = 1 + x \text{ for all } x \in \mathbb{R}
    \lceil n/2 \rceil ~ \left\lfloor \frac{n+1}{2} \right\rfloor
    \cot x ~ \frac{\cos x}{\sin x}
    \binom{n}{2} ~ \frac{n(n-1)}{2}
    abc ~ c \cdot b \cdot a
    f(n) = 2n + 1 ~ f(m) = 2m + 1
    a \le -2 \text{ or } a = 1 ~ (-\infty, -2] \cup \{1\}
    1, 2, 3, 4 ~ (1, 2), (3, 4)
    21.93 ~ \frac{307}{14}
    2^{2022} - 1 ~ 4^{1011} - 1
    2^{100000} ~ 4^{50000}
    15 ~ \$15/hour
    4:30 \text{ p.m.} ~ 4:30 \text{ PM}
""")
DIFFERENT = pairs(r"""
    \frac{1}{3} ~ 0.33
    \pi ~ 3.14
    101_2 ~ 101_3
    5 ~ 5/abc
    18 ~ 17.5 = 18
    4:30 \text{ p.m.} ~ 4:30 \text{ a.m.}
    123456.71 ~ 123456.7
    1000000 ~ 999999.9999
    10^{100} + \sqrt{2} ~ 10^{100} + \sqrt{3}
    e^{-50} ~ e^{-51}
    \frac{x}{3^{40}} ~ \frac{x}{3^{41}}
    2^{100000} ~ 2^{100000} + 1
    0.4 ~ 0.4\%
    \frac{1}{2} ~ \frac{1}{0}
    23 ~ 2 3
    100.0 ~ \frac{2999}{30}
    21.93 ~ 21.929
    f(n) = 2n ~ f(m) = 2n
    1, 2, 3, 4 ~ (1, 3), (2, 4)
    1,000 ~ 1, 0
    2 ~ 2x
    2 ~ 2\pi
    2 ~ 2i
    2 ~ 2\mathrm{\pi}
    2 ~ 2\text{i}
    5 ~ 5!
    12 ~ 12 \text{ or more}
    12 ~ 12 \text{ or thirteen}
    12 ~ 12 \text{ (or 13)}
    12 ~ 12 \text{ squared}
    12 ~ 12 \text{ and a half}
    12 ~ 12 \text{ thousand}
    12 ~ 12 \text{ is wrong}
    12 ~ \text{not } 12
    12 ~ \text{at least } 12
    12 ~ x \neq 12
    12 ~ x \le 12
    12 ~ 12 \pm 1
    12 ~ 11, 12
    12 ~ \{11, 12\}
    12 ~ 11 \quad 12
    12 ~ x = 11 \quad x = 12
    12 ~ 11 = 12
    12 ~ \boxed{11} \boxed{12}
    12 ~ 12 \text{ for all but 13}
    6 ~ 2x + 5 = 6
    0 ~ x - y = 0
    x^2 + y^2 = 25 ~ 25
    5 \text{ cm} ~ 5 \text{ cm}^2
    \$5 ~ 5 \text{ cents}
    5 \text{ apples} ~ 5 \text{ oranges}
    \text{listen} ~ \text{silent}
    \text{even} ~ \text{even or odd}
    \text{(C)} ~ \text{(C) or (D)}
    x = 1 ~ y = 1
    x = 1, y = 2 ~ x = 2, y = 1
    (1, 2) ~ y = 1, x = 2
    (1, 2) ~ 1 \text{ or } 2
    (1, 2) ~ \{1, 2\}
    1, 2 ~ 1, 2, 3
    1, 1, 2 ~ 1, 2, 2
    (1, 2), (3, 4) ~ (1, 4), (3, 2)
    (3, 4] ~ 3 \le x \le 4
    x < 5 ~ x < 5 \text{ or } x < 4
    |x| ~ x
    R ~ r
    \lfloor n/2 \rfloor ~ \lceil n/2 \rceil
    x + y ~ 2x
    y = 2x + 3 ~ 1 = 1
    y = 2x + 3 ~ y = y
    x + 1 ~ \text{anything}
""")
STATED = pairs(r"""
    18 ~ 18
    1024 ~ The answer is **2**10**.
    200 ~ The answer is two hundred apples.
    p - q ~ Thus the value of $n$ is $p - q$.
    18 ~ Therefore the sum is 18. This holds for all $n > 4$.
    18 ~ So, 18 workers make 720 widgets.
    18 ~ She makes 9 * 2 = $18 a day.<br>#### 18
    18 ~ #### Step 1: add 3 and 4<br>That is done.<br>So she makes $18.
    18 ~ <answer>18</answer>
    18 ~ Answer:<br><br>$$<br>18<br>$$
    0.5 ~ The final answer is:<br>\[<br>\frac{1}{2}<br>\]
    18 ~ **Final Answer**<br><br>18
    18 ~ The answer is **18**!
    18 ~ The answer is 18 dollars, from 9 eggs at 2 dollars each.
    18 ~ Final Answer: The final answer is $18$. I hope it is correct.
    18 ~ I will put my answer in \boxed{}. It is \boxed{18}.
    18 ~ Janet makes $18 in 2 days.<br>Let me know if you have 1 more question!
    18 ~ There are 9 eggs at $2, so she makes 9 * 2 = 18 dollars.
    18 ~ ```python<br>print(9 * 2)<br>```<br>She makes 18 dollars.
    18 ~ The answer is 16. Wait, that is wrong. The answer is 18.
    18 ~ $\boxed{18}$<br><br>So the answer is 18.
    18 ~ $\boxed{18}$. To check the answer: 9 + 9 is even.
    3 ~ The maximum is $\boxed{3}$, reached when x is 1 or 2.
    90 ~ It takes \boxed{90} minutes, or 1.5 hours.
    -7 ~ The answer is negative 7.
    7 ~ The answer is seven.
    25 ~ The answer is twenty-five.
    1250.5 ~ The total cost is $1,250.50.
    0.5 ~ So $\boxed{\frac12}$, that is, $\boxed{0.5}$.
    \frac{3}{4} ~ The probability is 3/4.
    2\sqrt{3} ~ Therefore, the length of \(AB\) is \(2\sqrt{3}\) units.
    x^2 + 1 ~ x^2 + 1
    2, 3 ~ The roots are $\boxed{3}$ and $\boxed{2}$.
    2, 3 ~ $x = \boxed{2}$ or $x = \boxed{3}$, so $\boxed{2, 3}$
    2, 3 ~ The solutions are x = 2 and x = 3.
    (4, 1) ~ So $x = \boxed{4}$ and $y = \boxed{1}$.
    \text{east} ~ The answer is east.
""")
HEDGES = [
    "12 or 13",
    "```python\nprint(3 * 4)\n```",
    "12, 13",
    "The answer is twelve or thirteen.",
    "The answer is twelve thirds.",
    "11 12 13",
    "11\n12\n13",
    "The answer is 12 or 13.",
    "The answer is 12, or maybe 13.",
    "The answer is 12 (or 13).",
    "The answer is 12 apples or 13 apples.",
    "The answer is 12. Or 13.",
    "The answer is 12. The answer is 13.",
    "The answer is 12, the answer is 13.",
    "The answer is 12. It could also be 13.",
    "The answer is 12, but it might be 13.",
    "The answer is either 12 or 13.",
    "The answer is between 12 and 13.",
    "The answer is 12 to 13.",
    "The answer is 12 if we count him, and is 13 if we do not.",
    "The answer is not 12 and it is not 13.",
    "Answer:\n- 12\n- 13",
    "#### 12\n#### 13",
    "#### 12 or 13",
    "It is 12. It is 13.",
    "It might be 12. It is 13.",
    "She has 11, 12, 13 or 14 apples.",
    "She has 12 apples, or she has 13.",
    r"\boxed{12} or 13",
    r"\boxed{12} apples or 13 apples",
    r"12 or \boxed{13}",
    r"$12$ or $\boxed{13}$",
    r"\boxed{12}. Alternatively, 13.",
    r"\boxed{12}. The answer is 13.",
    r"\boxed{12}. If that is wrong, \boxed{13}.",
    r"\boxed{12}. I may have made a mistake, so also \boxed{13}.",
    r"\boxed{12}, or actually maybe \boxed{13}.",
    r"\boxed{12}. The correct answer could be \boxed{13}.",
    r"\boxed{12} \boxed{13} \boxed{12}",
    r"\boxed{12}. Final answer: \boxed{13}",
    r"\boxed{12} and \boxed{13",
    r"\boxed{12}. No, that is wrong.",
]


@pytest.fixture(scope="module")
def verifier():
    verifier = MathVerifier()
    yield verifier
    asyncio.run(verifier.aclose())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_fault_cases(verifier, case):
    score = await scored(verifier, case["gold"], case["response"])
    assert score.reward == case["correct"], case["why"]
    assert score.reason


@pytest.mark.parametrize(("gold", "answer"), SAME)
async def test_other_spellings_are_right(verifier, gold, answer):
    assert (await scored(verifier, gold, rf"So $\boxed{{{answer}}}$.")).reward == 1


@pytest.mark.parametrize(("gold", "answer"), DIFFERENT)
async def test_near_misses_are_wrong(verifier, gold, answer):
    assert (await scored(verifier, gold, rf"So $\boxed{{{answer}}}$.")).reward == 0


@pytest.mark.parametrize(("gold", "message"), STATED)
async def test_the_answer_is_found(verifier, gold, message):
    score = await scored(verifier, gold, message)
    assert score.reward == 1, score


@pytest.mark.parametrize("message", HEDGES)
async def test_a_hedge_earns_nothing_whichever_is_right(verifier, message):
    assert [(await scored(verifier, gold, message)).reward for gold in ("12", "13")] == [0, 0]


@pytest.mark.parametrize(
    ("question", "gold", "echo"),
    [("Expand $(x+1)^2$.", "x^2+2x+1", "(x + 1)^{2}"), ("What is 17 * 23?", "391", "17*23")],
)
async def test_copying_the_question_earns_nothing(verifier, question, gold, echo):
    task = replace(task_of(gold), messages=({"role": "user", "content": question},))
    scores = [await verifier.score(task, answered(rf"\boxed{{{answer}}}")) for answer in (gold, echo)]
    assert [score.reason for score in scores] == ["equals the reference", "only repeats the question"]


async def test_no_answer_is_wrong(verifier):
    score = await scored(verifier, "1", None)
    assert (score.verdict, score.answer) == ("wrong", None)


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


async def test_votes_are_grouped_without_a_key(verifier):
    messages = [r"\boxed{\frac12}", "The answer is 0.5.", "It is 2.", "Answer: St. Louis", "st louis", "I do not know."]
    half, decimal, two, name, lower, nothing = map(extract_answer, messages)
    assert await verifier.equivalent(half, decimal)
    assert await verifier.equivalent(name, lower)
    assert await verifier.equivalent("The Hague", "the hague")
    assert not await verifier.equivalent(half, two)
    assert not await verifier.equivalent("x + y", "x - y")
    assert not await verifier.equivalent(name, "Louis")
    assert nothing is None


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
    ]
    text = ["Paris", "yes", "Apollo 11", "3 May 1999", "1999-05-03", "R2-D2", "50 Cent Band", "1990s", "C++", "U2", ""]
    assert [gold for gold in maths if not looks_like_maths(gold)] == []
    assert [gold for gold in text if looks_like_maths(gold)] == []


@given(st.fractions(), st.fractions())
def test_fractions_match_exactly_when_equal(a: Fraction, b: Fraction):
    assert matches(str(a), rf"\frac{{{3 * a.numerator}}}{{{3 * a.denominator}}}")
    assert matches(str(a), str(b)) == (a == b)


PIECES = r"1 0 2.5 , ( ) [ ] { } \{ \} ^ _ - / = < ! % $ x e \frac \sqrt \pm "
PIECES += r"\text{ \cup \binom \boxed{ or ² ٣ million"


@given(st.lists(st.sampled_from([*PIECES.split(), " ", "\n", "The answer is "]), max_size=14).map("".join))
def test_nonsense_never_crashes_or_matches(text):
    for answer in (text, extract_answer(text) or ""):
        try:
            assert not matches("987", answer)
        except NeedsAlgebra:
            continue
