import gc
import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from support import read_jsonl
from support.families import FAMILIES, save_family
from support.sums import sum_run
from support.tiny_models import next_logits
from workings import Agent, UsageError
from workings.cli.main import main
from workings.policies.template import ChatTemplate
from workings.policies.tokenizer import ChatTokenizer
from workings.runs import export
from workings.strategies.models import CheckpointScorer
from workings.tools import calculator
from workings.training import Training, train_dpo, train_orm, train_pg, train_prm, train_sft
from workings.training.examples import Chats
from workings.training.folder import Folder
from workings.training.libraries import datasets, transformers, trl


@pytest.fixture
def quick(sums, tmp_path):
    return Training(model=sums[1], out=tmp_path / "out", steps=2, batch_size=2, learning_rate=5e-3)


def losses(trained):
    return [entry["loss"] for entry in trained.log if "loss" in entry]


def exported(run, format, folder):
    export(run, format, folder / "rows.jsonl")
    return read_jsonl(folder / "rows.jsonl")


def test_a_model_that_imitates_a_trajectory_repeats_it_with_the_tool(sums, quick):
    trained = train_sft(sums[0], replace(quick, full=True, steps=80, batch_size=1, learning_rate=2e-2))
    assert (trained.examples, trained.left_out) == (2, {"wrong": 2})
    with Agent(str(trained.folder), tools=[calculator], temperature=0, max_turn_tokens=60) as agent:
        trajectory = agent.run(next(sums[0].tasks()).question)
    assert (trajectory.steps[1].observations[0].content, trajectory.answer) == ("42", "It is 42.")


@pytest.mark.parametrize("options", [{}, {"full": True}, {"dtype": "bfloat16"}])
def test_dpo_comes_to_prefer_the_better_turn(sums, quick, options):
    first, *_, last = losses(train_dpo(sums[0], replace(quick, steps=3, **options)))
    assert first == pytest.approx(0.693, abs=0.01) and last < first - 0.01


@pytest.mark.parametrize("train", [train_orm, train_prm])
@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"full": True}])
async def test_a_trained_scorer_ranks_what_it_was_taught(sums, quick, train, options):
    trained = train(sums[0], replace(quick, steps=30, batch_size=3, micro_batch_size=3, **options))
    scorer = CheckpointScorer(str(trained.folder))
    right, wrong = [(await scorer.rate([r.trajectory.leaf])).values[0] for r in list(sums[0].records())[:2]]
    assert await scorer.rates_steps() == (train is train_prm)
    assert right > wrong + 0.1


def test_a_stopped_job_resumes_to_the_same_weights(sums, quick, tmp_path, monkeypatch):
    quick = replace(quick, steps=4, save_every=2)
    whole = train_sft(sums[0], replace(quick, out=tmp_path / "whole"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "finishing", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        train_sft(sums[0], quick)
    (quick.out / "checkpoints/checkpoint-4/trainer_state.json").write_text('{"cut')
    assert not (quick.out / "config.json").exists()
    with pytest.raises(UsageError, match="another learning_rate"):
        train_sft(sums[0], replace(quick, learning_rate=1.0))
    resumed = train_sft(sums[0], quick)
    torch.testing.assert_close(*(load_file(each.folder / "model.safetensors") for each in (whole, resumed)))
    assert train_sft(sums[0], quick).log == resumed.log and len(losses(resumed)) == 4
    assert (quick.out / "adapter/adapter_config.json").is_file() and not (quick.out / "checkpoints").exists()


def test_the_command_takes_a_file_and_leaves_out_what_is_too_long(sums, tmp_path, capsys):
    export(sums[0], "sft-turns", data := tmp_path / "turns.parquet")
    limit = next(sums[0].records()).trajectory.turns[1].input_tokens
    flags = [f"--model={sums[1]}", f"--out={tmp_path}/out", f"--max-length={limit}", '--trainer={"learning_rate": 0.5}']
    with pytest.raises(SystemExit, match="0"):
        main(["train", "sft", str(data), *flags])
    assert f"Left out 2: longer than {limit:,} tokens.\nTrained on 2 sequences." in capsys.readouterr().out
    assert json.loads((tmp_path / "out/training.json").read_text())["log"][0]["learning_rate"] == 0.5


@pytest.mark.parametrize(
    ("train", "format", "options", "message"),
    [
        (train_sft, "dpo", {}, "line 1 cannot be used as a row of sft: it needs messages"),
        (train_sft, "kto", {}, "labelled bad"),
        (train_prm, "sft", {}, "needs a prompt and completions"),
        (train_dpo, "dpo", {"max_length": 9}, "nothing to train on.*2 longer than 9"),
        (train_sft, "sft", {"trainer": '{"nonsense": 1}'}, "nonsense"),
    ],
)
def test_bad_data_and_settings_are_named(sums, quick, tmp_path, train, format, options, message):
    export(sums[0], format, tmp_path / "rows.jsonl")
    with pytest.raises(UsageError, match=message):
        train(tmp_path / "rows.jsonl", replace(quick, **options))
    assert not quick.out.exists()


def test_a_message_that_the_template_would_skip_is_refused(quick, tmp_path):
    messages = [{"role": "User", "content": "2 + 2?"}, {"role": "assistant", "content": "4"}]
    (tmp_path / "rows.jsonl").write_text(json.dumps({"messages": messages}))
    with pytest.raises(UsageError, match=r"line 1 .* not 'User'"):
        train_sft(tmp_path / "rows.jsonl", quick)


def test_a_folder_of_something_else_is_never_written_to(sums, quick):
    with pytest.raises(UsageError, match="something other than a training job"):
        train_sft(sums[0], replace(quick, out=quick.model))


@pytest.mark.parametrize("family", FAMILIES)
def test_another_model_learns_the_calls_in_its_own_format_and_never_their_output(tmp_path, family):
    row = exported(sum_run(tmp_path, "qwen2_5")[0], "sft", tmp_path)[0]
    del row["input_ids"]
    row["messages"][2]["content"] = f"SECRET {FAMILIES[family].ends[0]}"
    save_family(family, tmp_path / "student")
    template = ChatTemplate(ChatTokenizer.load(str(tmp_path / "student")))
    examples = list(Chats(template).imitation(row))
    taught = [id for example in examples for id in example["labels"] if id != -100]
    assert all(label in (id, -100) for e in examples for id, label in zip(e["input_ids"], e["labels"], strict=True))
    first_end = next(at for at, id in enumerate(taught) if id in template.stop_ids)
    (call,) = template.format.parse(template.tokenizer.decode(taught[:first_end]), [calculator.spec]).calls
    assert call.arguments == {"expression": "6 * 7"}
    assert "SECRET" not in template.tokenizer.decode(taught) and "It is 42." in template.tokenizer.decode(taught)
    assert sum(id in template.stop_ids for id in taught) == 2


@pytest.mark.parametrize("format", ["sft", "sft-turns", "dpo", "kto", "reward"])
def test_trls_own_trainers_take_a_step_on_each_export(sums, tmp_path, format):
    name = {"dpo": "DPO", "kto": "KTO", "reward": "Reward"}.get(format, "SFT")
    export(sums[0], format, tmp_path / "rows.parquet")
    rows = datasets.Dataset.from_parquet(str(tmp_path / "rows.parquet"), cache_dir=tmp_path)
    settings = {"max_steps": 1, "per_device_train_batch_size": 2, "bf16": False, "save_strategy": "no"}
    config = getattr(trl, f"{name}Config")(tmp_path, max_length=None, use_cpu=True, report_to="none", **settings)
    trainer = getattr(trl, f"{name}Trainer")(sums[1], args=config, train_dataset=rows)
    assert trainer.train().training_loss > 0 and len(trainer.train_dataset) == len(rows)
    if name == "SFT":
        labels = next(iter(trainer.get_train_dataloader()))["labels"]
        assert "```output" not in transformers.AutoTokenizer.from_pretrained(sums[1]).decode(labels[labels != -100])


def test_a_trained_model_splits_text_as_its_start_did(sums, quick, tmp_path):
    def read(path):
        return json.loads(path.read_text())

    def edit(name, **changes):
        (start / name).write_text(json.dumps(read(start / name) | changes))

    # Like SmolLM2's, it names a class that has no rule for digits.
    start, digits = shutil.copytree(sums[1], tmp_path / "start"), {"type": "Digits", "individual_digits": True}
    edit("tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    rules = {"type": "Sequence", "pretokenizers": [digits, read(start / "tokenizer.json")["pre_tokenizer"]]}
    edit("tokenizer.json", pre_tokenizer=rules)
    trained = train_sft(sums[0], replace(quick, model=str(start)))
    assert digits in read(trained.folder / "tokenizer.json")["pre_tokenizer"]["pretokenizers"]


def test_the_model_is_freed_when_training_returns(sums, quick):
    def models():
        return sum(type(each).__name__ == "LlamaModel" for each in gc.get_objects())

    gc.collect()
    before = models()
    train_sft(sums[0], quick)
    assert models() == before


def test_tensorboards_logs_outlast_the_checkpoints(sums, quick):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    trained = train_sft(sums[0], replace(quick, track="tensorboard"))
    (events,) = trained.folder.rglob("events.out.*")
    logged = [event.value for event in EventAccumulator(str(events)).Reload().Scalars("train/loss")]
    assert logged == pytest.approx(losses(trained)) and not list(trained.folder.rglob("checkpoint-*"))


def test_whoever_can_read_a_trained_folder_can_read_its_weights(sums, quick):
    folder = train_sft(sums[0], quick).folder
    assert {each.stat().st_mode for each in folder.rglob("*.safetensors")} == {(folder / "config.json").stat().st_mode}


def test_the_count_is_of_what_the_updates_used(sums, quick, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "train",
                "prm",
                str(sums[0].folder),
                "--model",
                sums[1],
                f"--out={quick.out}",
                "--steps=1",
                "--batch-size=2",
            ]
        )
    assert "Trained on 2 of 3 solutions." in capsys.readouterr().out


def test_a_policy_gradient_follows_each_tokens_advantage(sums, quick, tmp_path):
    def logprobs(folder):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        return next_logits(model, ids[:1], ids[1:]).log_softmax(-1)[range(4), ids[1:]]

    def trained(name, **changes):
        (path := tmp_path / f"{name}.jsonl").write_text(f"{json.dumps(row | changes)}\n{json.dumps(flat)}\n")
        return train_pg(path, replace(quick, out=tmp_path / name, steps=1))

    ids = [5, 6, 7, 8, 9]
    before = logprobs(sums[1])
    flat = {"input_ids": ids, "loss_mask": [0, 0, 1, 1, 1], "logprobs": [0, *before.tolist()], "advantage": 0}
    row = flat | {"advantages": [0, 0, 2, None, -1]}
    result = trained("own")
    change = logprobs(result.folder) - before
    assert change[1] > 0 > change[3] and losses(result) == pytest.approx([-0.5], abs=0.01)
    assert result.left_out == {"with no advantage": 1}
    with pytest.raises(UsageError, match="model that sampled them"):
        trained("foreign", logprobs=[0] * 5)
