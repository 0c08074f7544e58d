"""Whatever the architecture, logprobs are those of one plain forward pass. These run on a GPU where there is one."""

import asyncio
import random

import pytest

from support.tiny_models import logprob_error, save, tiny_model
from workings.policies.base import Sampling, TokenRequest
from workings.policies.embedded import EmbeddedEngine

MIXED = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
POOLED = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {"use_sliding_window": True, **MIXED},
    "qwen3": {},
    "mistral": {"sliding_window": 40},
    "gemma3_text": MIXED,
    "gpt2": {},
    "gpt_neox": {},
    "phi3": {},
    "qwen3_moe": EXPERTS,
    "qwen2_moe": {"use_sliding_window": True, "shared_expert_intermediate_size": 32, **MIXED, **EXPERTS},
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "head_dim": 8,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
    },
}
ONE_AT_A_TIME = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], "linear_num_value_heads": 16},
    "mamba": {},
    "bloom": {},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, **MIXED},
}


async def two_turns(engine, prompt, seed):
    first = await engine.generate(TokenRequest(prompt, Sampling(max_tokens=3 + seed), seed, frozenset()))
    longer = [*prompt, *first.ids, *range(seed + 1)]
    second = await engine.generate(TokenRequest(longer, Sampling(max_tokens=4), seed, frozenset()))
    return [(prompt, first), (longer, second)]


@pytest.mark.parametrize("kind", POOLED | ONE_AT_A_TIME)
async def test_logprobs_agree_with_a_forward_pass(kind, tmp_path, caplog):
    caplog.set_level("INFO", "workings")
    model = tiny_model(kind, **(POOLED | ONE_AT_A_TIME)[kind])
    engine = EmbeddedEngine(save(model, tmp_path), dtype="float32", cache_gib=0.01)
    ids = random.Random(0).choices(range(1, 300), k=70)
    prompts = [ids[:35], ids[:35], ids[:36], ids[:34] + ids[50:], ids[60:], ids[:1]][: 6 if kind in POOLED else 2]
    episodes = await asyncio.gather(*(two_turns(engine, prompt, seed) for seed, prompt in enumerate(prompts)))
    assert max(logprob_error(model, *turn) for episode in episodes for turn in episode) < 1e-3
    assert ("cannot run" in caplog.text) == ("one request at a time" in caplog.text) == (kind in ONE_AT_A_TIME)
