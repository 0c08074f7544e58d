import asyncio
import json
from types import SimpleNamespace

import pytest
import torch

from support.families import FAMILIES, ScriptedEngine, save_family
from support.server import Server
from support.sums import CALLS, QUESTION
from support.tiny_models import next_logits
from workings import Agent, UsageError
from workings.cli.main import main
from workings.errors import InfrastructureError
from workings.policies.base import Sampling
from workings.policies.scripted import ScriptedPolicy
from workings.rewards import Grader
from workings.runs import read_tasks
from workings.strategies.scorer import FunctionScorer
from workings.tools import calculator
from workings.training import Online, Rollouts, Training, train_grpo
from workings.training.appending import AppendingPolicy, AppendingTemplate
from workings.training.episodes import Environment
from workings.training.libraries import trl

TASKS = [{"id": str(n), "question": f"What is {n} + 1?", "answer": n + 1} for n in range(4)]
(SUM,) = read_tasks([{"question": QUESTION, "answer": 42}])
pytestmark = pytest.mark.filterwarnings("ignore:You are using `rollout_func`")


def agent(**options):
    return Agent(ScriptedPolicy([]), **options)


def odd_token(task, trajectory):
    return float(trajectory.turns[0].tokens.sampled[0] % 2)


def scripted(family, folder, *replies):
    tokenizer = save_family(family, folder)
    template = AppendingTemplate.of(tokenizer, tokenizer.convert_tokens_to_ids(FAMILIES[family].ends), None)
    return AppendingPolicy(ScriptedEngine(tokenizer, folder, replies), template), tokenizer


@pytest.mark.parametrize("full", [False, True])
def test_grpo_raises_held_out_reward(sums, tmp_path, full):
    training = Training(
        model=sums[1], out=tmp_path, full=full, steps=12, batch_size=32, micro_batch_size=32, learning_rate=5e-3
    )
    held_out = [{"question": f"Say {n}."} for n in range(64)]
    log = train_grpo(agent(max_turn_tokens=1), TASKS, training, Online(), rewards=odd_token, held_out=held_out).log
    first, *_, last = (entry["eval_reward"] for entry in log if "eval_reward" in entry)
    assert last > first + 0.15
    assert [entry["kl"] for entry in log if "kl" in entry][-1] > 0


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
        episode = await Environment(agent(tools=[calculator]), grader).play(SUM, policy, Sampling(), 0)
    pairs = list(zip(episode.completion_ids, episode.mask, strict=True))
    sampled, masked = (tokenizer.decode([id for id, mask in pairs if mask == kept]) for kept in (1, 0))
    assert sampled == tokenizer.eos_token.join([CALLS[family].format("40 + 2"), last, ""])
    assert "\n42\n" in masked and episode.reward == 1
    assert (
        list(policy.engine.requests[-1].prompt)
        == (episode.prompt_ids + episode.completion_ids)[: len(policy.engine.requests[-1].prompt)]
    )


async def test_a_prm_adds_its_value_for_the_weakest_paragraph(tmp_path):
    policy, _ = scripted("smollm2", tmp_path, "Shaky.\n\nSound.\n\n\\boxed{42}")
    scorer = FunctionScorer(lambda trajectory: 0.2 if "Shaky" in trajectory.leaf.turn.text else 0.9)
    async with Grader() as grader:
        episode = await Environment(agent(), grader, scorer).play(SUM, policy, Sampling(), 0)
    assert episode.reward == pytest.approx(1.1)


def stand_in(model, **args):
    """What `Rollouts` reads of a trainer."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return SimpleNamespace(
        model=AutoModelForCausalLM.from_pretrained(model),
        processing_class=AutoTokenizer.from_pretrained(model),
        args=SimpleNamespace(**{"temperature": 1.0, "top_p": 1.0, "top_k": 0, "seed": 0, "use_vllm": False} | args),
        accelerator=SimpleNamespace(unwrap_model=lambda model: model, process_index=0),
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
