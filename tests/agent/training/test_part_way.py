import inspect
import json
import logging

import pytest

from support import read_jsonl
from support.families import FAMILIES, ScriptedEngine, save_family
from workings import Agent, UsageError
from workings.common.blocking import run_blocking
from workings.environments import SimulatedUser
from workings.policies.scripted import ScriptedPolicy, call
from workings.runs import Run, export, figures, generate, read_tasks
from workings.runs.runner import Runner
from workings.runs.tasks import Layout
from workings.tools import calculator
from workings.training import Online, Rollouts, Training, train_grpo
from workings.training.episodes import Draw, TokenRow, play
from workings.training.part_way import start_part_way
from workings.training.paths import KnownPaths, starts
from workings.training.templates import TemplatedPolicy, trainers_template


class Ladder:
    """Its rungs must be climbed in order. The world's seed numbers them."""

    def reset(self, height, seed, numbered=False, **row):
        self.height, self.at, self.fell = height, 0, False
        self.first = seed % 1000 if numbered else 0
        return None if "persona" in row else f"The first rung is {self.first}."

    def climb(self, rung: int) -> str:
        """Step on a rung."""
        self.fell |= rung != self.first + self.at
        self.at += 1
        return "You fell." if self.fell else f"The next rung is {self.first + self.at}."

    def get_reward(self) -> float:
        return float(self.at == self.height and not self.fell)


def rungs(height):
    return [{"name": "climb", "arguments": {"rung": rung}} for rung in range(height)]


def ladder(height=8, **more):
    return {"id": "ladder", "question": "Climb.", "height": height, "reference": rungs(height)} | more


def task_of(row):
    (task,) = read_tasks([row], Layout(environment=True))
    return task


def climber(sure_from, height=8):
    """It falls below the rung before `sure_from`, and on that rung half of the time."""

    def reply(request):
        at = sum(len(step.observations) for step in request.step.lineage())
        rung = int(request.step.messages()[-1]["content"].split()[-1].strip(".").replace("fell", "-1"))
        slips = at < sure_from - 1 or (at == sure_from - 1 and request.seed % 2)
        return "Done." if at == height or rung < 0 else call("climb", rung=-1 if slips else rung)

    return ScriptedPolicy(reply)


def update(policy, row, paths, **options):
    """The group that is trained on, and the groups that were sampled part-way."""
    runner, draws = Runner(Agent(policy, env=Ladder, **options)), [[Draw(task_of(row), 5, n) for n in range(12)]]

    def play_groups(groups):
        return [run_blocking(play(runner, group)) for group in groups]

    paths.check([draws[0][0].task])
    (chosen,), sampled = start_part_way(draws, play_groups(draws), paths, play_groups)
    return chosen, sampled


def given(group):
    (count,) = {record.usage.given_turns for record in group}
    return count


@pytest.mark.parametrize("sure_from", range(1, 9))
def test_the_start_is_where_the_policy_sometimes_succeeds(sure_from):
    chosen, sampled = update(climber(sure_from), ladder(), KnownPaths(["reference"]))
    assert given(chosen) == sure_from - 1
    assert {record.status for record in chosen} == {"right", "wrong"}
    assert len(sampled) <= (4 if sure_from > 1 else 0)


def test_a_group_that_no_start_helps_stays_as_it_was():
    chosen, sampled = update(ScriptedPolicy(lambda _: call("climb", rung=-1)), ladder(), KnownPaths(["reference"]))
    assert given(chosen) == 0 and [given(group) for group in sampled] == [4, 6, 7]


@pytest.mark.parametrize(
    "reference",
    [
        json.dumps(rungs(8)),
        [rungs(8)],
        [{"type": "function", "function": each | {"arguments": json.dumps(each["arguments"])}} for each in rungs(8)],
        [
            message
            for each in rungs(8)
            for message in ({"role": "assistant", "tool_calls": [each]}, {"role": "tool", "content": "stale"})
        ],
    ],
)
def test_reference_calls_in_other_layouts(reference):
    chosen, _ = update(climber(4), ladder(reference=reference), KnownPaths(["reference"]))
    assert given(chosen) == 3
    assert chosen[0].trajectory.steps[3].observations[0].content == "The next rung is 3."


@pytest.mark.parametrize(
    ("reference", "said"),
    [("climb it", "must be a list"), ([{"rung": 1}], "needs a name"), ([], "no task has calls in such a column")],
)
def test_a_column_that_holds_no_path_is_refused(reference, said):
    with pytest.raises(UsageError, match=said):
        KnownPaths(["reference"]).check([task_of(ladder(reference=reference))])


def test_reference_calls_end_with_the_answer_if_there_is_one():
    for row, last in (ladder(1), "Done."), (ladder(1, answer="the top"), "the top"):
        task = task_of(row)
        agent = Agent(KnownPaths(["reference"]).script(task), env=Ladder)
        assert agent.run(task.messages, columns=task.columns).messages[-1]["content"] == last


def test_wrong_reference_calls_are_not_followed(caplog):
    with caplog.at_level(logging.WARNING):
        chosen, sampled = update(climber(4), ladder(reference=rungs(8)[::-1]), KnownPaths(["reference"]))
    assert given(chosen) == 0 and not sampled
    assert "reference calls of the task ladder are not right" in caplog.text


def test_a_teachers_path_is_followed_in_its_own_world(tmp_path):
    row = ladder(numbered=True)
    teacher = generate(Agent(climber(0), env=Ladder), [row], tmp_path / "teacher", seed=77)
    chosen, _ = update(climber(4), row, KnownPaths([teacher]), system="Be careful.")
    path, own = next(teacher.records()).trajectory.steps, chosen[0].trajectory.steps
    assert given(chosen) == 3 and own[0].inputs[0]["content"] == "Be careful."
    assert [step.observations for step in own[:4]] == [step.observations for step in path[:4]]
    with pytest.raises(UsageError, match="no right rollout of these tasks"):
        KnownPaths([teacher]).check([task_of(ladder(height=3))])


def test_a_simulated_users_recorded_words_are_kept(tmp_path):
    def user(opening):
        return SimulatedUser(ScriptedPolicy(lambda request: "[END]" if len(request.step.messages()) > 2 else opening))

    row = {"id": "ladder", "height": 2, "persona": "A climber."}
    script = ScriptedPolicy([call("climb", rung=0), call("climb", rung=1), "Done."])
    teacher = generate(Agent(script, env=Ladder, user=user("Up, please.")), [row], tmp_path / "teacher")
    runner = Runner(Agent(script, env=Ladder, user=user("Another opening.")))
    (record,) = run_blocking(play(runner, [Draw(task_of(row), 1, given=next(teacher.records()).trajectory.steps[:2])]))
    assert record.status == "right" and "Up, please." in record.trajectory.messages[0]["content"]


def test_the_last_call_is_given_only_where_an_answer_is_left_to_write():
    in_a_world = Agent(climber(0, height=2), env=Ladder).run("Climb.", columns={"height": 2})
    asked = Agent(ScriptedPolicy([call("calculator", expression="6 * 7"), "42"]), tools=[calculator]).run("6 * 7?")
    assert [len(start) - 1 for start in starts(in_a_world.steps)] == [1] == [len(s) - 1 for s in starts(asked.steps)]


def test_an_earlier_right_rollout_is_a_path():
    paths = KnownPaths()
    assert not update(climber(4), ladder(), paths)[1]
    update(climber(1), ladder(), paths)
    assert given(update(climber(4), ladder(), paths)[0]) == 3


def test_given_steps_carry_no_loss(tmp_path):
    tokenizer = save_family("qwen2_5", tmp_path)
    template = trainers_template(tokenizer, tokenizer.convert_tokens_to_ids(FAMILIES["qwen2_5"].ends), None)
    replies = ['<tool_call>\n{"name": "climb", "arguments": {"rung": 2}}\n</tool_call>', "At the top."]
    task, paths = task_of(ladder(3)), KnownPaths(["reference"])
    runner = Runner(Agent(TemplatedPolicy(ScriptedEngine(tokenizer, tmp_path, replies), template), env=Ladder))
    paths.remember(run_blocking(play(runner, [Draw(task, 0, script=paths.script(task))])))
    (record,) = run_blocking(play(runner, [Draw(task, 0, given=starts(paths.path(task))[1])]))
    row = TokenRow.of(record)
    learned = tokenizer.decode([id for id, kept in zip(row.completion_ids, row.mask, strict=True) if kept])
    assert record.status == "right" and learned.replace("<|im_end|>", "") == "".join(replies)
    assert '"rung": 1' in tokenizer.decode(row.prompt_ids) and "The next rung is 2." in tokenizer.decode(row.prompt_ids)


def test_training_starts_part_way_and_its_run_stays_usable(sums, tmp_path, cli):
    tasks = [ladder(2, id=str(n), question=f"Climb {n}.") for n in range(2)]
    agent = Agent(ScriptedPolicy([]), env=Ladder, max_turn_tokens=1)

    def lucky(task, trajectory, env):
        last = trajectory.turns[-1]
        return float(env.at >= 1 and (last.tokens is None or last.tokens.sampled[0] % 2))

    training = Training(model=sums[1], out=tmp_path / "job", steps=1, batch_size=16)
    online = Online(kl=0, paths=("reference",))
    log = train_grpo(agent, tasks, training, online, rewards=lucky, held_out=tasks).log
    (entry,) = (each for each in log if "grad_norm" in each)
    assert entry["grad_norm"] > 0 and entry["accuracy"] == 0 < entry["reward"] and entry["part_way_groups"] > 0
    assert {each["eval_accuracy"] for each in log if "eval_accuracy" in each} == {0}
    run = Run(tmp_path / "job" / "rollouts")
    found = figures(run)
    assert found["part_way"] == 16 and found["updates"][0]["accuracy"] == 0
    for format in ("grpo", "sft", "sft-turns", "kto", "reward", "messages", "atif"):
        assert export(run, format, tmp_path / f"{format}.jsonl").rows
    assert not any("tool_calls" in row["completion"][0] for row in read_jsonl(tmp_path / "sft-turns.jsonl"))
    assert {sum(row["loss_mask"]) for row in read_jsonl(tmp_path / "grpo.jsonl")} == {1}
    assert "16 started part-way" in " ".join(cli("report", run.folder)[1].split())


def test_the_command_takes_paths_and_its_rollouts_pass_an_audit(sums, tmp_path, cli):
    (tmp_path / "world.py").write_text(inspect.getsource(Ladder))
    (tmp_path / "tasks.json").write_text(json.dumps([ladder(2)]))
    world, out = f"--env={tmp_path}/world.py:Ladder", tmp_path / "job"
    command = ["train", "grpo", tmp_path / "tasks.json", world, "--model", sums[1], "--out", out, "--batch-size=8"]
    command += ["--steps=1", "--max-turn-tokens=2"]
    for updates in (1, 0):
        status, said = cli(*command, "--paths", "reference")
        assert not status and said.count("Update 1 of 1") == updates, said
    assert "paths" in cli(*command)[1]
    assert {record.usage.given_turns for record in Run(out / "rollouts").records()} == {0, 1}
    audit = json.loads(cli("audit", out / "rollouts", "--json")[1])
    assert audit["passed"] and audit["calls_replayed"] == 8


def test_a_harness_cannot_start_part_way():
    with pytest.raises(UsageError, match="cannot start part-way"):
        Rollouts(Agent(ScriptedPolicy([])), harness=lambda question: "", part_way=True)
