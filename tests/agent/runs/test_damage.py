"""Whatever is done to a run folder or a task file, its reader gives the truth or a message, and never a traceback."""

import json
import re
import shutil

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from support.counting import DEPTH, QUESTION, counter
from support.damage import or_refused
from workings import Key, Task, UsageError
from workings.policies import ScriptedPolicy
from workings.runs import Run, export, figures, generate, label, read_tasks
from workings.runs.store.labels import labels_log
from workings.runs.store.tasks import encode_task
from workings.runs.tasks.answers import ANSWERS

pytestmark = pytest.mark.usefixtures("capped")
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])

TASKS = [{"id": f"t{n}", "question": f"{QUESTION} ({n})", "answer": DEPTH} for n in range(3)]
FILE_NAMED = r"run\.json|tasks\.jsonl|rollouts\.jsonl|labels\.jsonl|format version"
KEYS = ["role", "content", "text", "label", "input", "output", "inputs", "outputs", "name", "parameters", "target"]
WORDS = ["", "A", "1", "(5)", "3,5", "user", "[1]", "{}", "#### ", "\\boxed{", "assert f()", "\ud800", "²", "9" * 5000]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 10**30, 1.5, float("inf"), *WORDS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)
COLUMNS = [
    *("question", "messages", "id", "system", "solution", "choices", "reward_model", "function", "rubric", "verifier"),
    *("tests", "test", "test_list", "entry_point", "setup", "input_output", "note", *ANSWERS[0][:2]),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, (agent, _) = tmp_path_factory.mktemp("run"), counter(slip=0.1)
    generate(agent, TASKS, folder, n=2)
    label(agent, folder)
    return folder


@pytest.fixture
def fresh(original, tmp_path):
    return lambda: shutil.copytree(original, tmp_path / "run", dirs_exist_ok=True)


def truth(folder):
    return {(r.task.id, r.task.question, r.sample, r.reward, r.trajectory.answer) for r in Run(folder).records()}


def read_in_every_way(folder, sound=False):
    with or_refused(FILE_NAMED, sound=sound):
        figures(Run(folder))
    for format in ("messages", "kto", "dpo", "prm"):
        with or_refused(f"{FILE_NAMED}|nothing to export|workings label", sound=sound):
            export(Run(folder), format, folder.parent / "out.jsonl")


def test_a_run_without_damage_is_read_in_every_way(fresh):
    folder = fresh()
    assert len(truth(folder)) == 2 * len(TASKS)
    read_in_every_way(folder, sound=True)


@with_fixtures
@given(st.sampled_from(["run.json", "tasks.jsonl", "rollouts.jsonl", "labels.jsonl"]), st.data())
def test_lines_that_are_lost_moved_or_torn_never_give_a_rollout_that_was_not_made(original, fresh, name, data):
    folder = fresh()
    lines = data.draw(st.lists(st.sampled_from((folder / name).read_bytes().splitlines(keepends=True)), max_size=8))
    text = b"".join(lines)
    start = data.draw(st.integers(0, len(text)))
    gap = data.draw(st.sampled_from([0, 0, 40, len(text)]))
    (folder / name).write_bytes(text[:start] + b"\0" * min(gap, 40) + text[start + gap :])
    with or_refused(FILE_NAMED, sound=name in ("rollouts.jsonl", "labels.jsonl")):  # A log's other lines still count.
        left, written = (set((each / "rollouts.jsonl").read_bytes().splitlines(True)) for each in (folder, original))
        found = truth(folder)
        assert found <= truth(original) and len(found) >= len(left & written)
    read_in_every_way(folder)


@with_fixtures
@given(st.sampled_from(["run.json", "tasks.jsonl", "rollouts.jsonl", "labels.jsonl"]), st.randoms(), VALUES)
def test_an_edited_field_gives_no_traceback(fresh, name, random, value):
    path = fresh() / name
    first, *rest = [path.read_text()] if name == "run.json" else path.read_text().splitlines()
    inner = whole = json.loads(first)
    while True:
        key = random.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        if not (inner[key] and isinstance(inner[key], dict | list) and random.random() < 0.8):
            break
        inner = inner[key]
    inner[key] = value
    path.write_text("\n".join([json.dumps(whole), *rest, ""]))
    read_in_every_way(path.parent)


@pytest.mark.parametrize("change", [lambda lines: lines[::-1], lambda lines: lines[:2]], ids=["sorted", "cut"])
def test_changed_tasks_are_refused_and_not_paired_with_other_rollouts(fresh, change):
    path = fresh() / "tasks.jsonl"
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    with pytest.raises(UsageError, match="not as the run wrote it"):
        figures(Run(path.parent))


def test_a_rollout_that_is_done_again_inherits_no_score_or_label_from_the_lost_one(fresh):
    run, (agent, _) = Run(fresh()), counter(slip=1)
    with run.scores.writing():
        for record in run.records():
            run.scores.add(record, record.score)
    assert figures(run)["right"]
    (run.folder / "rollouts.jsonl").write_text('{"position": 0, "task_id": "t0", "sample": "first"}\n')
    agent.policy = ScriptedPolicy(lambda request: f"{request.seed} \\boxed{{0}}")
    run = generate(agent, TASKS, run.folder, n=2)
    assert {(record.reward, labels_log(run).latest(record)) for record in run.records()} == {(0, None)}
    assert figures(run)["damaged_lines"] == 1


def stored(tasks, place, sound):
    with or_refused(place, sound=sound):
        tasks = list(tasks)
        assert not sound or [task.question for task in tasks] == ["?"]
        for task in tasks:
            encode_task(task)
            assert task.question.strip() and all(gold.strip() for gold in task.key.gold)


@settings(max_examples=500)
@given(st.dictionaries(st.sampled_from(COLUMNS), VALUES, max_size=3))
def test_any_row_is_a_task_that_can_be_stored_or_a_message(row):
    stored(read_tasks([{"question": "?"} | row]), r"\ATask 1: ", sound=row.keys() <= {"note"})


@with_fixtures
@given(
    st.sampled_from(["t.csv", "t.tsv", "t.json", "t.jsonl", "t.jsonl.gz"]),
    st.sampled_from(["", "question,answer,note\n?,1,", "question;note\n?;", '{"question": "?", "answer": ', "["]),
    st.lists(
        st.sampled_from([*',;\t"\n\r\0[]{}:\\', "(5)", "3,5", "1e999999", "9" * 5000, '"\\ud800"', "NaN"]), max_size=6
    ),
)
@example("t.csv", "question;note\n?;", [])
@example("t.jsonl", '{"question": "?", "answer": ', ["1}"])
def test_any_text_is_tasks_that_can_be_stored_or_a_message(tmp_path, name, opening, pieces):
    (tmp_path / name).write_text(opening + "".join(pieces))
    sound = pieces == ["1}"] or (name.endswith("sv") and opening.startswith("question") and not pieces)
    stored(read_tasks(tmp_path / name), re.escape(name), sound)


@pytest.mark.parametrize("fields", [{"key": Key(gold="42")}, {"choices": (1, 2)}])
def test_a_task_made_in_python_that_could_not_be_read_back_is_refused(tmp_path, fields):
    with pytest.raises(UsageError, match="Task 1 cannot be stored"):
        generate(counter(slip=0)[0], [Task("a", ({"role": "user", "content": "?"},), **fields)], tmp_path)
