"""Which spellings of an answer equal the reference."""

from dataclasses import replace

import pytest

from support.answers import answered, pairs, scored, task_of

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
    \$15 ~ 15 \text{ dollars per hour}
    70000 ~ \$70k
    120 ~ 120€
    120 ~ \text{one hundred and twenty}
    \frac{1}{3} ~ 33.3333\%
    5 ~ a^2 + b^2 = 5
    5 ~ f(2) = 5
    5 ~ 2x = 10 \Rightarrow x = 5
    < ~ <
    4:30 \text{ p.m.} ~ 4:30 \text{ PM}
    42 ~ 42个
    300000 ~ 3 \text{ lakh}
    17 (pears) ~ 17
    5 (quarters) ~ 5
    4ft ~ 4
    3:30 ~ 03:30 PM
    3:10 ~ \frac{3}{10}
    option2 ~ Option2
    2020-03-15 ~ \text{March 15, 2020}
    Yes. ~ Yes, it converges.
    1 ~ The variance is 1.
    \frac{\pi}{4} + k\pi ~ \frac{\pi}{4} + m\pi, m \in \mathbb{Z}
    \frac12 \text{ or } 0.5 ~ 1/2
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
    5 ~ 2x = 5
    5 ~ x^2 = 5
    5 ~ -x = 5
    5 ~ \frac{x}{2} = 5
    5 ~ 5 \text{ sixths}
    10:30 ~ 5:15
    < ~ >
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
    3 ~ 3 \text{ lakh}
    3 ~ 3\text{万}
    3 ~ 3 \text{ Tausend Euro}
    3 ~ 3 \text{ тысячи}
    3 ~ 3 \text{ quadrillions}
    3.8 ~ 3.8 million
    17 (pears) ~ 17 \text{ plums}
    tk7310 ~ kt7310
    7B ~ B7
    1:10 ~ 3:30
    1920x1080 ~ 1080x1920
    3 \times 4 ~ 2 \times 6
    25–40 minutes ~ 26–41 minutes
    1/2/2020 ~ 2/4/2020
    \frac{\pi}{4} + k\pi ~ \frac{\pi}{4} + 2m\pi, m \in \mathbb{Z}
""")


@pytest.mark.parametrize(("gold", "answer"), SAME)
async def test_other_spellings_are_right(verifier, gold, answer):
    assert (await scored(verifier, gold, rf"So $\boxed{{{answer}}}$.")).reward == 1


@pytest.mark.parametrize(("gold", "answer"), DIFFERENT)
async def test_near_misses_are_wrong(verifier, gold, answer):
    assert (await scored(verifier, gold, rf"So $\boxed{{{answer}}}$.")).reward == 0


@pytest.mark.parametrize(
    ("question", "gold", "echo"),
    [
        ("Expand $(x+1)^2$.", "x^2+2x+1", "(x + 1)^{2}"),
        ("What is 17 * 23?", "391", "17*23"),
        ("Solve $2x + 1 = 7$.", "x = 3", "2x+1=7"),
        ("Solve 2x + 1 = 7.", "x = 3", "2x+1=7"),
    ],
)
async def test_copying_the_question_earns_nothing(verifier, question, gold, echo):
    task = replace(task_of(gold), messages=({"role": "user", "content": question},))
    scores = [await verifier.score(task, answered(rf"\boxed{{{answer}}}")) for answer in (gold, echo)]
    assert [score.reason for score in scores] == ["equals the reference", "only repeats the question"]


@pytest.mark.parametrize(
    ("question", "reward"),
    [("If $x^2 - 1 = 4$, find $x^2$.", 1), ("x^2 - 1 = 4. What is x^2?", 1), ("Solve x^2 = 25.", 0)],
)
async def test_an_expression_names_the_answer_only_if_it_was_asked_for(verifier, question, reward):
    task = replace(task_of("5"), messages=({"role": "user", "content": question},))
    assert (await verifier.score(task, answered(r"\boxed{x^2 = 5}"))).reward == reward
