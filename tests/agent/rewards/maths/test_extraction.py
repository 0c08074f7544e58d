"""What is taken from a message as its answer."""

import json
from pathlib import Path

import pytest

from support.answers import pairs, scored

CASES = [json.loads(line) for line in (Path(__file__).parents[3] / "cases/answers.jsonl").read_bytes().splitlines()]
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
    18 ~ {"answer": 18}
    0.5 ~ ```json<br>{"why": "the answer is not 2", "final_answer": "\\frac{1}{2}"}<br>```
    18 ~ <final_answer>18</final_answer>
    18 ~ The answer is `18`.
    18 ~ 答案是 18。
    18 ~ It's 18.
    18 ~ **18**<br><br>She has 9 eggs left and sells each for $2.
    18 ~ She makes 18 dollars from selling 9 eggs.
    18 ~ Answer: Janet has 16 eggs. She sells 9.<br>The answer is 18.
    18 ~ Answer: Janet has 16 eggs. She sells 9. So she makes $18.
    18 ~ Answer: She makes $18 a day. She sells 9 eggs.
    7 ~ \boxed{7}. The answer is the sum of the two roots.
    5 ~ There are five apples.
    72 ~ She sold 72 clips because 48 / 2 = 24.
    72 ~ She sold 72 clips, which is 24 more than in April.
    72 ~ She sold 72 clips (48 in April and 24 in May).
    72 ~ She sold 72 clips: 48 in April and 24 in May.
    72 ~ She sold 72 clips.<br>Shall I explain the 3 steps?
    \frac{5}{36} ~ The answer is 5/36, or about 13.9%.
    9.8 ~ \boxed{9.8 N}
    25–40 minutes ~ Answer: 25–40 minutes
    42 ~ I need to format as \boxed{answer}. So: \boxed{42}
    18 ~ \boxed{18}<br>Note: if she had not baked muffins, the answer would be 26.
    42 ~ [THINK]Maybe \boxed{41}? No.[/THINK]\boxed{42}
    7, 7 ~ So p and q are \boxed{7} and \boxed{7}.
    42 ~ Antwort: 42
""")
HEDGES = [
    "12 or 13",
    "What is 12?",
    "Error on line 12",
    "SyntaxError: 12",
    "Chapter 12 covers this.",
    "The answer is 12 Tausend, as shown.",
    "Step 12: add the rest",
    "I tried 12 approaches.",
    "The answer is on line 12.",
    "See step 12 for details.",
    "I gave up after 12 attempts.",
    "Answer: 12–13 minutes",
    "Answer: 12\u202fmillion",
    "She has 12 quadrillion stars.",
    r"\boxed{12}. If that is wrong, the answer would be 13.",
    '{"answer": 12, "answer": 13}',
    '{"answer": [12, 13]}',
    "The answer is half of 12.",
    "The answer is 12 times 13.",
    "The answer is 12 hours and 13 minutes.",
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


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_fault_cases(verifier, case):
    score = await scored(verifier, case["gold"], case["response"])
    assert score.reward == case["correct"], case["why"]
    assert score.reason


@pytest.mark.parametrize(("gold", "message"), STATED)
async def test_the_answer_is_found(verifier, gold, message):
    score = await scored(verifier, gold, message)
    assert score.reward == 1, score


@pytest.mark.parametrize("message", HEDGES)
async def test_a_hedge_earns_nothing_whichever_is_right(verifier, message):
    assert [(await scored(verifier, gold, message)).reward for gold in ("12", "13")] == [0, 0]


@pytest.mark.parametrize(
    "message", ["It is 12 inches long, so the length is 12 inches.", "The answer is 12 m, since 3 * 4."]
)
async def test_a_measure_in_a_sentence_must_agree(verifier, message):
    assert [(await scored(verifier, gold, message)).reward for gold in ("12", "12 cm")] == [1, 0]


async def test_no_answer_is_wrong(verifier):
    score = await scored(verifier, "1", None)
    assert (score.verdict, score.answer) == ("wrong", None)
