"""Rows in the layouts of public task files give the right prompt, and reward only the right reply."""

import json

import pytest

from support.answers import answered
from workings import UsageError
from workings.common.blocking import run_blocking
from workings.rewards import Grader
from workings.runs import Layout, read_tasks

TREES = ["ash", "beech", "oak"]
LISTED = "Acorns?\n\nA. ash\nB. beech\nC. oak"
LENGTH = "```python\nprint(len(input()))\n```"
CASES = [{"input": "ox\n", "output": "2\n"}]


def asked(text):
    return [{"role": "user", "content": text}]


def verl(text, truth):
    return {"prompt": asked(text), "reward_model": {"style": "rule", "ground_truth": truth}}


@pytest.fixture(scope="module")
def reward():
    grader = Grader()
    yield lambda task, reply: run_blocking(grader.score(task, answered(reply))).reward
    run_blocking(grader.aclose())


@pytest.mark.parametrize(
    "row",
    [
        {"options": ["A)ash", "B)beech", "C)oak"], "correct": "C", "rationale": "It is C."},
        {"options": ["(A)ash", "(B)beech", "(C)oak"], "label": "C", "answer": None},
        {"options": {"A": "ash", "B": "beech", "C": "oak", "D": None}, "answer": "C"},
        {"options": [{"A": "ash", "B": None}, {"B": "beech"}, {"C": "oak"}], "expected_answer": "C"},
        {"options": "a ) ash , b ) beech , c ) oak", "correct": "c"},
        {"options": "A. ash\nB. beech\nC. oak", "answer": "C. oak"},
        {"options": "['ash', 'beech', 'oak']", "answer": "oak"},
        {"options": "['ash' 'beech'\n 'oak']", "answer": "(C)"},
        {"A": "ash", "B": "beech", "C": "oak", "answer": "C"},
        {"opa": "ash", "opb": "beech", "opc": "oak", "cop": 2},
        {"choices": TREES, "answer": 3},
    ],
)
def test_options_in_any_layout(row):
    (task,) = read_tasks([{"question": "Acorns?"} | row])
    assert (task.question, task.key.gold) == (LISTED, ("C",))


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        (
            {"target": 43, "nums": [8, 5, 3]},
            r"\boxed{8 \times 5 + 3 = 43}",
            ["43", "50 - 7", "8 * 5 + 3 + 0", "8 + 5 + 3"],
        ),
        (
            verl("Make 9.", {"target": 9, "numbers": [3, 3, 1]}),
            "<answer>3 * (3 / 1)</answer>",
            ["<answer>3 * 3</answer>", "<answer>3 * 3^1</answer>", "<answer>3*3*1</answer> <answer>3+3+1</answer>"],
        ),
        (verl("Who?", {"target": ["Ines Varga", "Varga"]}), "<answer>Varga</answer>", ["<answer>Ines</answer>"]),
        (verl("Where?", "Tromso<|answer_split|>Romsa"), "Answer: Romsa", ["Answer: Tromso Romsa"]),
        ({"prompt": asked("2+2?"), "reward_spec": {"ground_truth": "4"}, "env_class": "gsm8k"}, "#### 4", ["#### 5"]),
        ({"question": "Who?", "answer": {"value": "Cher", "aliases": ["Cherilyn", "?"]}}, "Cherilyn", ["Sonny", "!"]),
        ({"question": "Who?", "answers": "['Cher', 'Cherilyn']"}, "Answer: Cher", ["Answer: Cher Cherilyn"]),
        ({"question": "How many?", "answer": "17 (pears)"}, r"\boxed{17}", [r"\boxed{18}"]),
        ({"question": "How many?", "answer": "1e5"}, r"\boxed{100000}", [r"\boxed{5}"]),
        ({"question": "Is it?", "passage": "It is.", "answer": True}, "Answer: yes", ["Answer: no"]),
        (verl("Length?", json.dumps(CASES)), LENGTH, ["print(3)"]),
        (verl("Length?", {"inputs": [["ox"]], "outputs": [["2"]]}), LENGTH, ["print(3)"]),
        (verl("Write f.", json.dumps(["assert f(1) == 2"])), "def f(x): return 2", ["def f(x): return x"]),
        (
            {
                "question": "Pair up.",
                "input_output": '{"fn_name": "f", "inputs": [[2]], "outputs": [[[2, {"1": 0.3}]]]}',
            },
            "def f(n): return n, {1: 0.1 + 0.2}",
            ["def f(n): return n, {1: 0.4}", "def f(n): return [n]"],
        ),
        (
            {"question": "Sum.", "starter_code": "class Solution:\n    def add(self, xs: List[int]):"}
            | {"tests": [{"input": "[1, 2]", "output": "3", "metadata": {"func_name": "add"}}]},
            "class Solution:\n    def add(self, xs: List[int]): return sum(xs)",
            ["class Solution:\n    def add(self, xs): return 0"],
        ),
        (
            {"responses_create_params": {"input": asked("Length?")}}
            | {"verifier_metadata": {"unit_tests": {"inputs": ["ox"], "outputs": ["2"]}}},
            LENGTH,
            ["print(3)"],
        ),
    ],
)
def test_only_the_right_reply_is_rewarded(reward, row, right, wrong):
    (task,) = read_tasks([row])
    assert [reward(task, reply) for reply in (right, *wrong)] == [1] + [0] * len(wrong)


def test_wrong_answers_in_columns_become_options_in_a_fixed_mixed_order(reward):
    wrong = {f"Incorrect Answer {number}": f"tree {number}" for number in (1, 2, 3)}
    rows = [{"Question": "Acorns?", "Correct Answer": f"oak {n}", "Explanation": "Oaks do."} | wrong for n in range(20)]
    tasks = list(read_tasks(rows))
    assert tasks == list(read_tasks(rows)) and {task.key.gold[0] for task in tasks} == set("ABCD")
    assert all(f"{task.key.gold[0]}. oak" in task.question and "Oaks" not in task.question for task in tasks)


def test_one_row_settles_what_the_numbers_of_a_file_mean():
    unclear = {"question": "?", "choices": ["1", "2", "0"], "answer": 1}
    for other, gold in (({"choices": TREES, "answer": 0}, "B"), ({"choices": ["7", "9"], "answer": 9}, "A")):
        assert next(read_tasks([unclear, {"question": "!"} | other])).key.gold == (gold,)
    rows = [{"question": "?", "choices": TREES, "answer": n, "data_source": s} for s, n in ("a1", "a3", "b1", "b0")]
    assert [task.key.gold[0] for task in read_tasks(rows)] == ["A", "C", "B", "A"]


def test_the_other_rows_say_whether_an_answer_is_a_label_or_algebra(reward):
    for other, algebra in (("k7", 0), (r"\pi", 1)):
        task, _ = read_tasks({"question": "?", "answer": answer} for answer in ("7tk", other))
        assert reward(task, "Answer: 7kt") == algebra
    sums = list(read_tasks([{"question": "?", "answer": answer} for answer in (1, 2, 3, 4, "Evelyn")]))
    assert len({Grader().instruction(task) for task in sums}) == 1 and reward(sums[-1], r"\boxed{evelyn}") == 1


@pytest.mark.parametrize(
    ("row", "question", "gold"),
    [
        (
            {"Body": "Ola has 2.", "Question": "How many?", "Equation": "2", "Answer": 2.0},
            "Ola has 2.\n\nHow many?",
            "2",
        ),
        ({"instruction": "Add.", "input": "1, 1", "answer": 2}, "Add.\n\n1, 1", "2"),
        ({"question": "Who?", "prompt": asked("Search. Who?"), "answer": "I"}, "Search. Who?", "I"),
        (
            {"conversations": [{"from": "human", "value": "1+1?"}, {"from": "gpt", "value": r"So \boxed{2}."}]},
            "1+1?",
            "2",
        ),
        ({"problem": "1+1?", "messages": [*asked("1+1?"), {"role": "assistant", "content": "#### 2"}]}, "1+1?", "2"),
    ],
)
def test_what_the_question_needs_is_shown_and_its_solution_is_not(row, question, gold):
    (task,) = read_tasks([row])
    assert (list(task.messages), task.key.gold) == (asked(question), (gold,))


def test_a_template_makes_the_question_of_any_columns():
    row = {"Facts": ["One.", "Two."], "meta": {"q": "Sum?"}, "context": "Hidden."}
    (task,) = read_tasks([row], Layout(question_template=r"{facts}\n{meta.q} Use \text{cm} and \frac{a}{b}."))
    assert task.question == "One.\nTwo.\nSum? Use \\text{cm} and \\frac{a}{b}."
    with pytest.raises(UsageError, match="no column 'fact', which --question-template names"):
        next(read_tasks([row], Layout(question_template="{fact}")))


def test_a_prompt_that_asks_for_a_form_gets_no_second_instruction():
    rows = [verl(f"2+2? {words}", "4") for words in ('Give the final answer after "####".', "Use <answer> tags.", "")]
    assert [Grader().instruction(task) for task in read_tasks(rows)] == ["", "", r"Put your final answer in \boxed{}."]


async def test_a_key_that_is_not_understood_is_refused_and_left_to_a_users_reward():
    (task,) = read_tasks([verl("Go.", {"target": 3, "moves": ["up"]})])
    with pytest.raises(UsageError, match="structure that no verifier understands"):
        await Grader().check(task)
    assert (await Grader(lambda gold: json.loads(gold)["target"]).score(task, answered("3"))).reward == 3


def test_two_data_sources_may_number_their_rows_alike():
    rows = [{"id": "test_0", "question": "?", "data_source": source} for source in ("nq", "popqa")]
    assert [task.id for task in read_tasks(rows)] == ["test_0", "popqa/test_0"]


@pytest.mark.parametrize(
    "row", [{"nums": "[ 3  7 11]"}, {"nums": "3,7,11"}, {"nums": [3, 7, 11], "answer": "(3 * 7) + 11 = 32"}]
)
def test_countdown_with_numbers_as_text_or_beside_one_solution(row, reward):
    (task,) = read_tasks([{"question": "Reach 32 with 3, 7 and 11.", "target": 32} | row])
    assert [reward(task, f"<answer>{said}</answer>") for said in ("11 + 7 * 3", "32")] == [1, 0]


def test_an_option_kept_apart_as_the_right_one_is_never_an_index():
    wrong = {f"Incorrect Answer {number}": text for number, text in enumerate("134", 1)}
    (task,) = read_tasks([{"question": "How many?", "subject": "trees", "Correct Answer": "2"} | wrong])
    assert task.choices["ABCD".index(task.key.gold[0])] == "2"


def test_indexes_in_lists_are_surveyed_too():
    tasks = read_tasks([{"question": "Acorns?", "choices": TREES, "gold": [index]} for index in (1, 3)])
    assert [task.key.gold for task in tasks] == [("A",), ("C",)]


def test_what_follows_the_line_of_a_marked_number_is_not_the_answer():
    (task,) = read_tasks([{"question": "2 + 2?", "answer": "Add them.\n#### 4\nThe answer is: 4"}])
    assert task.key.gold == ("4",)


@pytest.mark.parametrize("column", ["test_files", "solution_files"])
def test_a_given_folder_may_not_hold_what_is_hidden(tmp_path, column):
    (tmp_path / "src/private").mkdir(parents=True)
    (tmp_path / "src/private/a.py").touch()
    row = {"question": "Fix it.", "files": [tmp_path / "src"], "test_command": "true"}
    with pytest.raises(UsageError, match=r"would show the model private/a\.py"):
        list(read_tasks([row | {column: [tmp_path / "src/private"]}]))
    assert list(read_tasks([row | {column: {"private/a.py": tmp_path / "src/private/a.py"}}]))


@pytest.mark.parametrize(
    ("listed", "wrong", "right"),
    [
        ("tests/unit/test_a.py", "python ./tests/unit/test_a.py", "python ./test_a.py /tmp ../x"),
        ("tests", "pytest -q tests", "pytest -q . unit/test_a.py::test_one && test -f tests.log"),
    ],
)
def test_a_command_may_not_look_for_a_listed_file_in_its_old_place(tmp_path, listed, wrong, right):
    def read(command):
        row = {"question": "Fix it.", "test_files": [listed], "test_command": command}
        (tmp_path / "t.jsonl").write_text(json.dumps(row))
        return list(read_tasks(tmp_path / "t.jsonl"))

    (tmp_path / "tests/unit").mkdir(parents=True)
    (tmp_path / "tests/unit/test_a.py").touch()
    with pytest.raises(UsageError, match=r"tests/unit/test_a\.py is there as (unit/)?test_a\.py"):
        read(wrong)
    assert read(right)


def test_a_path_given_with_its_digest_must_also_be_beside_the_tasks(tmp_path):
    files = {"a.txt": {"path": str(tmp_path.parent / "a.txt"), "sha256": "0" * 64}}
    (tmp_path / "t.jsonl").write_text(json.dumps({"question": "Read it.", "files": files}))
    with pytest.raises(UsageError, match="is outside"):
        list(read_tasks(tmp_path / "t.jsonl"))
