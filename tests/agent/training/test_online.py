import asyncio
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from support import read_jsonl
from support.families import FAMILIES, ScriptedEngine, save_family
from support.server import Server
from support.sums import CALLS, QUESTION
from support.tiny_models import next_logits, tiny_model
from workings import Agent, UsageError
from workings.cli.main import main
from workings.common.blocking import run_blocking
from workings.errors import InfrastructureError
from workings.policies.embedded import EmbeddedEngine
from workings.policies.scripted import ScriptedPolicy
from workings.rewards import Grader
from workings.runs import Choices, Run, export, figures, read_tasks
from workings.runs.exports.samples import NEW_SEGMENT
from workings.runs.runner import Runner
from workings.strategies.scorer import FunctionScorer
from workings.tools import calculator
from workings.training import Online, Rollouts, Training, TreeGRPOTrainer, train_grpo
from workings.training.episodes import Draw, TokenRow, play
from workings.training.folder import Folder
from workings.training.libraries import trl
from workings.training.templates import TemplatedPolicy, trainers_template

TASKS = [{"id": str(n), "question": f"What is {n} + 1?", "answer": n + 1} for n in range(4)]
(SUM,) = read_tasks([{"question": QUESTION, "answer": 42}])
QUIET = {"bf16": False, "save_strategy": "no", "report_to": "none", "use_cpu": True}
pytestmark = pytest.mark.filterwarnings("ignore:You are using `rollout_func`")


def agent(**options):
    return Agent(ScriptedPolicy([]), **options)


def odd_token(task, trajectory):
    return float(trajectory.turns[0].tokens.sampled[0] % 2)


def scripted(family, folder, *replies, rewrite=False):
    tokenizer = save_family(family, folder)
    template = trainers_template(tokenizer, tokenizer.convert_tokens_to_ids(FAMILIES[family].ends), None, rewrite)
    return TemplatedPolicy(ScriptedEngine(tokenizer, folder, replies), template), tokenizer


@pytest.mark.parametrize("full", [False, True])
def test_grpo_raises_held_out_reward(sums, tmp_path, full):
    training = Training(model=sums[1], out=tmp_path, full=full, steps=12, batch_size=32, learning_rate=5e-3)
    held_out = [{"question": f"Say {n}."} for n in range(64)]
    log = train_grpo(agent(max_turn_tokens=1), TASKS, training, Online(), rewards=odd_token, held_out=held_out).log
    first, *_, last = (entry["eval_reward"] for entry in log if "eval_reward" in entry)
    assert last > first + 0.15
    assert [entry["kl"] for entry in log if "kl" in entry][-1] > 0


def test_grpo_trains_on_episodes_that_made_room(sums, tmp_path):
    class Talker:
        def reset(self):
            self._turns = 0

        def get_reply(self, message):
            self._turns += 1
            return f"{self._turns} " + "go on " * 20 if self._turns < 12 else None

    def ends_in_a_new_context(task, trajectory):
        assert len(trajectory.segments()) > 1 and any(step.recap for step in trajectory.steps)
        return odd_token(task, trajectory)

    training = Training(model=sums[1], out=tmp_path, steps=1, batch_size=8)
    talker = agent(env=Talker, context=400, max_steps=12, max_turn_tokens=200)
    log = train_grpo(talker, TASKS, training, Online(), rewards=ends_in_a_new_context).log
    assert any(entry.get("grad_norm") for entry in log)


def test_your_own_trainer_gets_the_logprobs_of_its_current_weights(sums, tmp_path):
    rollouts, errors = Rollouts(agent(max_turn_tokens=4), rewards=odd_token), []

    def checked(prompts, trainer):
        batch = rollouts(prompts, trainer)
        for prompt, ids, logprobs in zip(batch["prompt_ids"], batch["completion_ids"], batch["logprobs"], strict=True):
            expected = (next_logits(trainer.model, prompt, ids) / 0.7).log_softmax(-1)[range(len(ids)), ids]
            errors.append((expected - torch.tensor(logprobs)).abs().max())
        return batch

    settings = {"max_steps": 3, "learning_rate": 0.05, "temperature": 0.7, "bf16": False, "save_strategy": "no"}
    config = trl.GRPOConfig(tmp_path, report_to="none", **settings)
    trl.GRPOTrainer(sums[1], rollouts.reward, config, rollouts.dataset(TASKS), rollout_func=checked).train()
    rollouts.close()
    assert len(errors) == 24 and max(errors) < 1e-3


@pytest.mark.parametrize("family", CALLS)
async def test_an_episode_is_one_sequence_with_tool_output_masked(tmp_path, family):
    last = "So.\n</think>\n\n" * ("</think>" in CALLS[family]) + r"\boxed{42}"
    policy, tokenizer = scripted(family, tmp_path, CALLS[family].format("40 + 2"), last)
    async with Grader() as grader:
        (record,) = await play(Runner(Agent(policy, tools=[calculator]), grader), [Draw(SUM, 0)])
    episode = TokenRow.of(record)
    pairs = list(zip(episode.completion_ids, episode.mask, strict=True))
    sampled, masked = (tokenizer.decode([id for id, mask in pairs if mask == kept]) for kept in (1, 0))
    assert sampled == tokenizer.eos_token.join([CALLS[family].format("40 + 2"), last, ""])
    assert "\n42\n" in masked and record.reward == 1
    assert (
        list(policy.engine.requests[-1].prompt)
        == (episode.prompt_ids + episode.completion_ids)[: len(policy.engine.requests[-1].prompt)]
    )


async def test_a_prm_adds_its_value_for_the_weakest_paragraph(tmp_path):
    policy, _ = scripted("smollm2", tmp_path, "Shaky.\n\nSound.\n\n\\boxed{42}")
    scorer = FunctionScorer(lambda trajectory: 0.2 if "Shaky" in trajectory.leaf.turn.text else 0.9)
    async with Grader() as grader:
        (record,) = await play(Runner(Agent(policy), grader), [Draw(SUM, 0)], scorer, 0.5)
    assert record.reward == pytest.approx(1.1)


def stand_in(model, **args):
    """What `Rollouts` reads of a trainer."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    args = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "seed": 0, "use_vllm": False} | args
    return SimpleNamespace(
        model=AutoModelForCausalLM.from_pretrained(model),
        processing_class=AutoTokenizer.from_pretrained(model),
        args=SimpleNamespace(**args, chat_template_kwargs=None),
        accelerator=SimpleNamespace(unwrap_model=lambda model: model, process_index=0, num_processes=1),
        state=SimpleNamespace(global_step=0),
        tools=[],
    )


def test_a_failure_of_ours_is_no_reward_and_no_loss(sums):
    def flaky(task, trajectory):
        if task.id == "0":
            raise InfrastructureError("the checker is down")
        return 1.0

    rollouts, trainer = Rollouts(agent(max_turn_tokens=2), rewards=flaky), stand_in(sums[1])
    prompts = list(rollouts.dataset(TASKS)["prompt"])
    batch = rollouts(prompts[:2], trainer)
    assert (batch["workings_reward"], batch["env_mask"][0]) == ([None, 1], [0])
    with pytest.raises(InfrastructureError, match=r"every rollout failed.*checker is down"):
        rollouts(prompts[:1], trainer)
    rollouts.close()


async def test_with_a_vllm_server_each_batch_asks_for_the_newest_adapter(sums):
    rollouts = Rollouts(agent())
    prompts = list((await asyncio.to_thread(rollouts.dataset, TASKS))["prompt"])
    cards = [{"id": name, "owned_by": "vllm", "max_model_len": 4096} for name in (sums[1], "trl-policy-v3")]
    async with Server([r"\boxed{1}"], kind="vllm", model=sums[1], pages={"/v1/models": {"data": cards}}) as server:
        trainer = stand_in(sums[1], use_vllm=True, vllm_mode="server", vllm_server_base_url=server.url)
        trainer.vllm_generation = SimpleNamespace(lora_name="trl-policy-v3")
        batch = await asyncio.to_thread(rollouts, prompts[:2], trainer)
    await asyncio.to_thread(rollouts.close)
    assert batch["workings_reward"] == [1, 0]
    assert {ask.body["model"] for ask in server.requests} == {"trl-policy-v3"}


def test_the_command_trains_with_tools_and_a_scorer_and_does_not_repeat_itself(sums, tmp_path, capsys):
    (tmp_path / "tasks.json").write_text(json.dumps(TASKS))
    (tmp_path / "score.py").write_text("def half(trajectory):\n    return 0.5\n")
    flags = ["--steps", "1", "--batch-size", "2", "--samples", "2", "--tools", "calculator", "--max-turn-tokens", "4"]
    command = ["train", "grpo", f"{tmp_path}/tasks.json", f"--model={sums[1]}", f"--out={tmp_path}/out", *flags]
    for update_lines in (1, 0):
        with pytest.raises(SystemExit, match="0"):
            main([*command, f"--scorer={tmp_path}/score.py:half"])
        assert capsys.readouterr().err.count("Update 1 of 1") == update_lines
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "another scorer" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [(TASKS[:1], {}, "takes 4 tasks"), (TASKS, {"batch_size": 12}, "multiple"), (["Hello?"] * 4, {}, "has none")],
)
def test_a_job_that_cannot_learn_is_refused(sums, tmp_path, tasks, options, message):
    with pytest.raises(UsageError, match=message):
        train_grpo(agent(max_turn_tokens=1), tasks, Training(model=sums[1], out=tmp_path, **options))


def test_a_rollout_whose_template_rewrites_history_trains_on_each_segment(sums, tmp_path):
    family = "deepseek_r1_distill"
    policy, tokenizer = scripted(family, tmp_path, CALLS[family].format("2"), "So.\n</think>\n\n42", rewrite=True)
    (record,) = run_blocking(play(Runner(Agent(policy, tools=[calculator])), [Draw(SUM, 0)]))
    row, segments = TokenRow.of(record), record.trajectory.segments()
    assert row.prompt_ids + row.completion_ids == [*segments[0].input_ids, NEW_SEGMENT, *segments[1].input_ids]

    def rollouts(prompts, trainer):
        rows = {"prompt_ids": row.prompt_ids, "completion_ids": row.completion_ids, "env_mask": row.mask}
        return {name: [value] * 2 for name, value in rows.items()} | {"logprobs": None}

    model = tiny_model(vocab_size=len(tokenizer), max_position_embeddings=2048)
    logits = [next_logits(model, each.input_ids[:1], each.input_ids[1:]) for each in segments]
    sampled = torch.cat(
        [own[torch.tensor(each.loss_mask[1:]) == 1] for own, each in zip(logits, segments, strict=True)]
    )
    config = trl.GRPOConfig(tmp_path, max_steps=1, per_device_train_batch_size=2, num_generations=2, **QUIET)
    tasks, given = Rollouts(agent()).dataset(TASKS), {"processing_class": tokenizer, "rollout_func": rollouts}
    trainer = TreeGRPOTrainer(model, lambda **_: [0.0, 1.0], config, tasks, **given)
    trainer.train()
    expected = torch.distributions.Categorical(logits=sampled).entropy().mean().item()
    assert trainer.state.log_history[-1]["entropy"] == pytest.approx(expected, abs=1e-3)


def test_a_flat_group_is_replaced_and_all_groups_are_kept_as_a_run(sums, tmp_path):
    def only_last(task, trajectory):
        return odd_token(task, trajectory) * (task.id == "3")

    training = Training(model=sums[1], out=tmp_path, steps=2, batch_size=8)
    log = train_grpo(agent(max_turn_tokens=1), TASKS, training, Online(replace_flat=3), rewards=only_last).log
    run = Run(tmp_path / "rollouts")
    assert run.manifest.seconds > 0
    drawn = [task.id for task in run.tasks()]
    assert [entry["frac_reward_zero_std"] for entry in log[:2]] == [0, 0] and drawn.count("3") == 2 < len(drawn)
    assert max(entry["flat_groups"] for entry in log[:2]) >= 0.5 and log[0]["tool_errors"] == 0
    assert figures(run)["rollouts"] == 8 * len(drawn)
    curve = [(each["update"], each["accuracy"]) for each in figures(run)["updates"]]
    assert curve == [(entry["step"], pytest.approx(entry["accuracy"])) for entry in log[:2]]


@pytest.fixture
def command(sums, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(sums[1], "model")
    Path("tasks.jsonl").write_text("".join(f"{json.dumps(task)}\n" for task in TASKS))
    Path("reward.py").write_text("def odd(trajectory):\n    return float(trajectory.turns[0].tokens.sampled[0] % 2)\n")
    flags = "--steps 4 --save-every 2 --batch-size 4 --samples 2 --tools calculator --max-turn-tokens 4"
    return ["train", "grpo", "tasks.jsonl", "--model=model", "--reward=reward.py:odd", *flags.split()]


def status(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(arguments))
    return ended.value.code


def stopped(command, monkeypatch):
    """Leaves the folder `out` as after two updates of four."""
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "finishing", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert status(*command, "--out=out") == 130
    return shutil.move("out/checkpoints/checkpoint-4", "whole")


def test_a_stopped_job_notices_an_edited_reward_and_else_resumes_to_the_same_weights(command, monkeypatch, capsys):
    whole, reward = stopped(command, monkeypatch), Path("reward.py").read_text()
    Path("reward.py").write_text(reward.replace("% 2", "% 3"))
    assert status(*command, "--out=out") == 2 and "rewards was" in capsys.readouterr().err
    Path("reward.py").write_text(reward)
    assert status(*command, "--out=out") == 0
    torch.testing.assert_close(*(load_file(f"{each}/adapter_model.safetensors") for each in (whole, "out/adapter")))
    assert status("audit", "out/rollouts") == 0 and status("report", "out/rollouts") == 0
    assert status(*command[:2], "out/rollouts", *command[3:], "--out=other") == 2
    assert "this is a run" in capsys.readouterr().err


def test_a_job_of_the_first_release_resumes(command, monkeypatch, capsys):
    stopped(command, monkeypatch)
    shutil.rmtree("out/rollouts")
    shutil.copy(Path(__file__).parents[2] / "released/format-1/grpo/training.json", "out")
    assert status(*command, "--out=out", "--temperature=0.5") == 2 and "temperature was" in capsys.readouterr().err
    assert status(*command, "--out=out") == 0 and "Update 2 of" not in capsys.readouterr().err


def test_two_processes_make_the_update_that_one_does(command):
    command += ["--steps=1", "--device=cpu", '--trainer={"optim": "sgd"}', "--learning-rate=1", "--pass-tokens=4"]
    command[command.index("--steps") : command.index("--steps") + 2] = []
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launch, "-m", "workings", *command, "--out=two"], check=True)
    assert status(*command, "--out=one") == 0
    one, two = (load_file(f"{each}/adapter/adapter_model.safetensors") for each in ("one", "two"))
    assert any(value.any() for name, value in one.items() if "lora_B" in name)
    torch.testing.assert_close(one, two)
    assert figures(Run("two/rollouts"))["rollouts"] == 4


GAME = """
from workings.tools import Observation

class Game:
    def reset(self, **row):
        self.turns = 0
        return "Speak."

    def get_reply(self, message):
        self.turns += 1
        return Observation("SECRET", reward=len(message.encode()) % 2 * self.turns, done=self.turns == 2)
"""


@pytest.mark.parametrize("advantages", ["outcome", "environment"])
def test_every_turn_of_a_conversation_with_an_environment_is_trained(command, advantages, monkeypatch):
    def watched(self, model, inputs):
        batches.append(inputs)
        return loss(self, model, inputs)

    batches, loss = [], TreeGRPOTrainer._compute_loss
    monkeypatch.setattr(TreeGRPOTrainer, "_compute_loss", watched)
    generate = EmbeddedEngine.generate

    async def ending(engine, request):  # A random model would never end its turn.
        return replace(await generate(engine, request), finish="stop")

    monkeypatch.setattr(EmbeddedEngine, "generate", ending)
    Path("game.py").write_text(GAME)
    Path("rows.jsonl").write_text('{"level": 1}\n')
    flags = f"--env game.py:Game --advantages {advantages} --steps 1 --batch-size 8 --max-turn-tokens 3 --out out"
    assert status("train", "grpo", "rows.jsonl", "--model=model", *flags.split()) == 0
    export(Run("out/rollouts"), "grpo", "exported.jsonl", Choices(advantages="environment"))
    rows, (batch,) = read_jsonl(Path("exported.jsonl")), batches
    mask = (batch["tool_mask"] * batch["completion_mask"]).bool()
    trained = batch["advantages"].view(8, -1).expand_as(mask)[mask].tolist()
    exported = [
        own if advantages == "environment" else row["advantage"]
        for row in rows
        for own, kept in zip(row["advantages"], row["loss_mask"], strict=True)
        if kept
    ]
    assert [len(record.trajectory.turns) for record in Run("out/rollouts").records()] == [2] * 8
    assert sorted(trained) == pytest.approx(sorted(exported), abs=1e-3)
    assert any(len({each for each in row["advantages"] if each}) == 2 for row in rows)
    assert status("audit", "out/rollouts") == 0
