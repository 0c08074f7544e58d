import asyncio
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.tiny_models import byte_tokenizer, logprob_error, save, tiny_model
from workings.errors import ContextOverflow, InfrastructureError, UsageError
from workings.policies.base import Sampling, TokenRequest
from workings.policies.embedded import EmbeddedEngine

PROMPT = list(range(1, 41))
TOLERANCES = [("float32", 1e-3), ("bfloat16", 0.3)]
SLOT_GIB = 2 * 2 * 2 * 16 * 4 / 2**30
"""What the tiny model stores for a token."""


def ask(prompt=PROMPT, tokens=8, seed=0, **sampling):
    return TokenRequest(prompt, Sampling(max_tokens=tokens, **sampling), seed, frozenset())


def engine_of(source, **options):
    return EmbeddedEngine(source, **{"dtype": "float32", "cache_gib": 0.01} | options)


def live_engine(model):
    return EmbeddedEngine(model, tokenizer=byte_tokenizer(), cache_gib=0.01)


def with_lora(model):
    return get_peft_model(model, LoraConfig(target_modules="all-linear", lora_dropout=0.5, init_lora_weights=False))


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save(model, tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def engine(folder):
    return engine_of(folder)


async def test_a_seed_decides_the_sample_whatever_shares_the_batch(engine):
    requests = [ask(PROMPT[: 40 - seed % 3], 20, seed, temperature=1 + seed % 2) for seed in range(8)]
    together = await asyncio.gather(*map(engine.generate, requests))
    assert [(await engine.generate(request)).ids for request in requests] == [one.ids for one in together]
    assert len({one.ids for one in together}) == len(requests)


@pytest.mark.parametrize("limits", [{"cache_gib": 110 * SLOT_GIB}, {"max_batch": 3}])
async def test_tight_limits_change_no_result(engine, folder, model, limits):
    draw = random.Random(0)
    requests = [ask(PROMPT[: draw.randint(1, 8)] + [seed] * 2, 70, seed) for seed in range(6)]
    tight = await asyncio.gather(*map(engine_of(folder, **limits).generate, requests))
    assert [one.ids for one in tight] == [one.ids for one in await asyncio.gather(*map(engine.generate, requests))]
    assert max(logprob_error(model, one.prompt, result) for one, result in zip(requests, tight, strict=True)) < 1e-3


async def test_prompts_longer_than_one_pass_beside_short_ones(tmp_path):
    layers = {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]}
    model = tiny_model("qwen2", max_position_embeddings=2048, sliding_window=300, **layers)
    ids, engine = random.Random(0).choices(range(300), k=1200), engine_of(save(model, tmp_path))
    prompts = [ids[:length] for length in (1200, 1020, 295, 290, 50, 3)]
    results = await asyncio.gather(*(engine.generate(ask(prompt, 12)) for prompt in prompts))
    assert max(logprob_error(model, *pair) for pair in zip(prompts, results, strict=True)) < 1e-3


async def test_stop_ids_and_strings_end_with_the_token_that_completes_them(engine):
    free = await engine.generate(ask(tokens=60))
    assert (free.finish, len(free.ids)) == ("length", 60)
    stopped = await engine.generate(replace(ask(tokens=60), stop_ids=frozenset({free.ids[5]})))
    assert (stopped.finish, stopped.ids) == ("stop", free.ids[: free.ids.index(free.ids[5]) + 1])

    end = next(end for end in range(4, 60) if max(free.ids[end - 2 : end]) < 90)  # Two ASCII characters.
    stop = byte_tokenizer().decode(free.ids[end - 2 : end])
    stopped = await engine.generate(replace(ask(tokens=60), stop_strings=("never sampled", stop)))
    assert (stopped.finish, stopped.ids) == ("stop", free.ids[:end])


async def test_a_stop_string_does_not_start_in_the_prompt(engine):
    samples = await asyncio.gather(*(engine.generate(ask(seed=seed)) for seed in range(20)))
    seed, free = next(pair for pair in enumerate(samples) if pair[1].ids[0] < 90)
    stop = byte_tokenizer().decode([PROMPT[-1], free.ids[0]])
    assert (await engine.generate(replace(ask(seed=seed), stop_strings=(stop,)))).ids == free.ids


async def test_streamed_ids_are_the_result(engine):
    heard = []
    result = await engine.generate(replace(ask(), on_ids=heard.extend))
    assert tuple(heard) == result.ids


async def test_the_end_of_the_context(engine):
    assert (await engine.describe(Sampling())).context == 256
    result = await engine.generate(ask([5] * 253))
    assert (result.finish, len(result.ids)) == ("context", 3)
    with pytest.raises(ContextOverflow):
        await engine.generate(ask([5] * 256))


@pytest.mark.parametrize("prompt", [[], [300], [-1]])
async def test_a_bad_prompt_fails_alone(engine, prompt):
    good, bad = await asyncio.gather(engine.generate(ask()), engine.generate(ask(prompt)), return_exceptions=True)
    assert isinstance(bad, UsageError) and len(good.ids) == 8


async def test_cancelling_frees_the_place_and_closing_fails_the_rest(tmp_path):
    engine = engine_of(save(tiny_model(max_position_embeddings=10**6), tmp_path), max_batch=1, cache_gib=0.5)

    async def endless():
        started = asyncio.Event()
        task = asyncio.create_task(engine.generate(replace(ask(tokens=10**6), on_ids=lambda _: started.set())))
        await started.wait()
        return task

    (await endless()).cancel()
    before = await engine.generate(ask())
    task = await endless()
    await engine.aclose()
    with pytest.raises(InfrastructureError, match="closed"):
        await task
    assert (await engine.generate(ask())).ids == before.ids


def test_several_event_loops(engine):
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: asyncio.run(engine.generate(ask())).ids, range(8)))
    assert len(set(results)) == 1


async def test_a_step_that_breaks_leaves_nothing_half_computed():
    model, faults = tiny_model(), []

    def fail(*_):
        if faults:
            raise faults.pop()

    model.model.layers[1].register_forward_pre_hook(fail)
    engine = live_engine(model)
    await engine.describe(Sampling())
    faults.append(MemoryError("no room"))
    with pytest.raises(InfrastructureError, match="no room"):
        await engine.generate(ask())
    assert logprob_error(model, PROMPT, await engine.generate(ask())) < 1e-3


@pytest.mark.parametrize("temperature", [0, 1])
async def test_broken_weights_are_a_failure_and_not_a_sample(temperature):
    model = tiny_model()
    model.lm_head.weight.data[3] = torch.nan
    with pytest.raises(InfrastructureError, match="not numbers"):
        await live_engine(model).generate(ask(temperature=temperature))


@pytest.mark.parametrize("fused", [False, True])
async def test_a_live_model_trains_between_requests(fused):
    model = with_lora(tiny_model()).train().to("cuda" if torch.cuda.is_available() else "cpu")
    tokens = torch.tensor([PROMPT], device=model.device)
    engine, optimizer = live_engine(model), torch.optim.AdamW(model.parameters(), lr=0.02, fused=fused)
    for _ in range(2):
        result = await engine.generate(ask())
        assert model.training and model.config._attn_implementation == "sdpa"
        assert logprob_error(model.eval(), PROMPT, result) < 1e-3
        model.train()(tokens, labels=tokens).loss.backward()
        optimizer.step()
        assert logprob_error(model.eval(), PROMPT, result) > 1e-2
        model.train()


async def test_frozen_weights_that_change_after_all():
    model = with_lora(tiny_model("qwen2")).eval()
    engine, tokens = live_engine(model), torch.tensor([PROMPT])
    await engine.generate(ask())
    with torch.no_grad():
        model.model.model.layers[0].self_attn.v_proj.base_layer.weight.neg_()
    assert logprob_error(model, PROMPT, await engine.generate(ask())) < 1e-3
    optimizer = torch.optim.AdamW(model.requires_grad_().parameters(), lr=0.02, fused=True)
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    assert logprob_error(model, PROMPT, await engine.generate(ask())) < 1e-3


async def test_clearing_the_cache_after_a_change_that_cannot_be_noticed():
    model = tiny_model()
    engine = live_engine(model)
    await engine.generate(ask())
    model.model.layers[0].self_attn.k_proj.weight.data.neg_()
    engine.clear_cache()
    assert logprob_error(model, PROMPT, await engine.generate(ask())) < 1e-3


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
async def test_an_adapter_folder(folder, tmp_path, dtype, tolerance):
    model = with_lora(AutoModelForCausalLM.from_pretrained(folder)).eval()
    model.save_pretrained(tmp_path)
    assert logprob_error(model, PROMPT, await engine_of(tmp_path, dtype=dtype).generate(ask())) < tolerance


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES)
async def test_a_checkpoint_of_16_bit_weights(tmp_path, dtype, tolerance):
    save(tiny_model("qwen2").bfloat16(), tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert logprob_error(model, PROMPT, await engine_of(tmp_path, dtype=dtype).generate(ask())) < tolerance


async def test_what_cannot_be_loaded_is_named(folder, tmp_path):
    headless = save(tiny_model().model, tmp_path / "headless")
    for engine, message in [
        (engine_of(tmp_path / "absent"), "Cannot load the model .*absent"),
        (engine_of(headless), "no weights for lm_head"),
        (engine_of(folder, device="abacus"), "Cannot use the device 'abacus'"),
        (engine_of(folder, cache_gib=SLOT_GIB), "Raise cache_gib"),
    ]:
        for failure in await asyncio.gather(
            engine.describe(Sampling()), engine.generate(ask()), return_exceptions=True
        ):
            assert isinstance(failure, UsageError) and pytest.RaisesExc(match=message).matches(failure)
    with pytest.raises(UsageError, match="dtype must be"):
        EmbeddedEngine(folder, dtype="int3")


async def test_code_in_a_checkpoint_is_never_run(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UsageError, match="custom code"):
        await engine_of(tmp_path).describe(Sampling())
    assert not (tmp_path / "ran").exists()


def python(code):
    header = "import asyncio, sys, threading\n"
    header += "from workings.policies.base import *\nfrom workings.policies.embedded import *\n"
    return subprocess.run([sys.executable, "-c", header + code], capture_output=True, text=True)


def test_constructing_needs_no_torch_and_using_says_how_to_get_it():
    code = "engine = EmbeddedEngine('any')\nassert 'torch' not in sys.modules\nsys.modules['torch'] = None\n"
    assert "needs the 'local' extra" in python(code + "asyncio.run(engine.describe(Sampling()))").stderr


def test_the_interpreter_exits_quietly_in_the_middle_of_sampling(folder):
    done = python(f"""
engine, started = EmbeddedEngine({str(folder)!r}, cache_gib=0.01), threading.Event()
request = TokenRequest([1], Sampling(), 0, frozenset(), on_ids=lambda ids: started.set())
async def sample():
    await asyncio.gather(*(engine.generate(request) for _ in range(50)), return_exceptions=True)
threading.Thread(target=asyncio.run, args=[sample()], daemon=True).start()
started.wait()
""")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.model
async def test_a_real_model():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer, engine = AutoTokenizer.from_pretrained(name), engine_of(name, cache_gib=0.1)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    results = await asyncio.gather(*(engine.generate(ask(prompt, seed=t, temperature=min(t, 1))) for t in range(3)))
    assert "Paris" in tokenizer.decode(results[0].ids)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert max(logprob_error(model, prompt, result) for result in results) < 1e-3
