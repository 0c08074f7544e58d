"""The embedded engine beside transformers' own generation, on the same model, device and dtype.

Prompts are seeded random ids and every turn has a set length, so that all sides sample the same number of tokens.
Each side warms up on other prompts first. Logprobs are compared with one float32 forward pass over each episode.
"""

import argparse
import asyncio
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models

from benchmarks.tables import table
from workings.policies.base import Sampling, TokenRequest
from workings.policies.embedded import EmbeddedEngine

SHARED, OWN, SAMPLES, OBSERVATION = 310, 75, 4, 20
CHECKED_EPISODES = 4
SHAPES = {
    "SmolLM2-1.7B": ("llama", 49152, 2048, 8192, 24, 32, 32),
    "Qwen3-8B": ("qwen3", 151936, 4096, 12288, 36, 32, 8),
}


@dataclass(frozen=True)
class Episode:
    prompt: list[int]
    turns: list[int]
    """How many tokens each turn samples."""
    observation: list[int]


Sampled = tuple[list[int], dict[int, float]]
"""An episode's ids, and the logprobs of the sampled ones by position."""


def workload(tasks: int, turns: Callable[[random.Random], list[int]], seed: int) -> list[Episode]:
    draw, lengths = partial(random.Random(seed).choices, range(100, 40000)), random.Random(0)
    shared = draw(k=SHARED)
    prompts = [shared + draw(k=OWN) for _ in range(tasks)]
    return [Episode(prompt, turns(lengths), draw(k=OBSERVATION)) for prompt in prompts for _ in range(SAMPLES)]


def embedded(engine: EmbeddedEngine, episodes: list[Episode]) -> list[Sampled]:
    async def play(seed: int, episode: Episode) -> Sampled:
        ids, logprobs = list(episode.prompt), dict[int, float]()
        for length in episode.turns:
            turn = await engine.generate(TokenRequest(ids, Sampling(max_tokens=length), seed + len(ids), frozenset()))
            logprobs.update(enumerate(turn.logprobs or (), len(ids)))
            ids = [*ids, *turn.ids, *episode.observation]
        return ids, logprobs

    async def play_all() -> list[Sampled]:
        return await asyncio.gather(*(play(index << 16, episode) for index, episode in enumerate(episodes)))

    return asyncio.run(play_all())


def lock_step(generate: Callable[[list[list[int]], Any], list[list[int]]], episodes: list[Episode]) -> None:
    """Each round is one call for the episodes that are still going, and lasts as long as its longest turn."""
    histories = [list(episode.prompt) for episode in episodes]
    for turn in range(max(len(episode.turns) for episode in episodes)):
        going = [pair for pair in zip(histories, episodes, strict=True) if turn < len(pair[1].turns)]
        longest = max(episode.turns[turn] for _, episode in going)
        config = transformers.GenerationConfig(do_sample=True, top_k=0, max_new_tokens=longest, pad_token_id=0)
        for (history, episode), ids in zip(going, generate([history for history, _ in going], config), strict=True):
            assert len(ids) == longest
            history += ids[: episode.turns[turn]] + episode.observation


def padded(model: Any, prompts: list[list[int]], config: Any) -> list[list[int]]:
    width = max(map(len, prompts))
    ids = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    return model.generate(ids.clamp(min=0), config, attention_mask=(ids >= 0).long())[:, width:].tolist()


def continuous(model: Any, prompts: list[list[int]], config: Any) -> list[list[int]]:
    """Each call starts and stops a manager, which is part of its time."""
    config.eos_token_id = -1
    batching = transformers.ContinuousBatchingConfig(max_memory_percent=0.3)
    results = model.generate_batch(prompts, config, batching, persistent_manager=True)
    return [result.generated_tokens for result in results.values()]


@torch.no_grad()
def logprob_errors(model: Any, episodes: list[Sampled]) -> str:
    errors = []
    for ids, logprobs in episodes[:: len(episodes) // CHECKED_EPISODES]:
        expected = model(torch.tensor([ids], device=model.device), use_cache=False).logits[0].log_softmax(-1)
        errors += [abs(expected[at - 1, ids[at]].item() - logprob) for at, logprob in logprobs.items()]
    return f"{sum(errors) / len(errors):.1e} / {max(errors):.1e}"


def load(options: argparse.Namespace) -> tuple[Any, EmbeddedEngine]:
    if options.model in SHAPES:
        kind, *sizes = SHAPES[options.model]
        names = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
        config = transformers.AutoConfig.for_model(kind, **dict(zip(names.split(), sizes, strict=True)))
        with torch.device(options.device):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=options.dtype).eval()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
        engine = EmbeddedEngine(model, tokenizer=tokenizer)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype).to(options.device)
        engine = EmbeddedEngine(options.model, device=options.device, dtype=options.dtype)
    model.generation_config = transformers.GenerationConfig()  # No end token, so that turns have their set length.
    return model, engine


def timed(side: Callable[[list[Episode]], Any], make: Callable[[int], list[Episode]], gpu: bool) -> tuple[float, Any]:
    # On a GPU every batch size has something to compile or capture. On a CPU one short turn touches all the weights.
    other = make(1)
    side(other if gpu else [replace(other[0], prompt=other[0].prompt[:8], turns=[2])])
    episodes, start = make(2), time.perf_counter()
    result = side(episodes)
    return time.perf_counter() - start, result


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = f"a model, or random weights in the shape of {' or '.join(SHAPES)}"
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help=shapes)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"])
    parser.add_argument("--only", choices=["groups", "turns"])
    parser.add_argument("--scale", type=int, default=1, help="multiplies the number of tasks")
    parser.add_argument("--continuous", action="store_true", help="also time transformers' generate_batch")
    options = parser.parse_args()
    options.dtype = options.dtype or ("float32" if options.device == "cpu" else "bfloat16")
    return options


def main() -> None:
    options = arguments()
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    model, engine = load(options)
    gpu = options.device != "cpu"
    works = {
        "groups": partial(workload, 8 * options.scale, lambda _: [64]),
        "turns": partial(workload, 4 * options.scale, lambda r: [r.randint(16, 48) for _ in range(r.randint(2, 4))]),
    }
    works = {name: make for name, make in works.items() if options.only in (None, name)}
    ours = {name: timed(partial(embedded, engine), make, gpu) for name, make in works.items()}
    asyncio.run(engine.aclose())
    peers = {"generate": padded} | ({"generate_batch": continuous} if options.continuous else {})
    theirs = {
        (name, peer): timed(partial(lock_step, partial(call, model)), make, gpu)[0]
        for peer, call in peers.items()
        for name, make in works.items()
    }
    model.destroy_cached_continuous_batching_manager()
    model.set_attn_implementation("sdpa")
    model.float()
    rows = []
    for name, (seconds, episodes) in ours.items():
        tokens = sum(len(logprobs) for _, logprobs in episodes)
        work = f"{name}: {len(episodes)} episodes, {tokens} tokens sampled"
        ratios = [f"{theirs[name, peer]:.2f} s ({theirs[name, peer] / seconds:.1f}×)" for peer in peers]
        rows.append([work, f"{seconds:.2f} s", round(tokens / seconds), *ratios, logprob_errors(model, episodes)])
    where = torch.cuda.get_device_name() if options.device.startswith("cuda") else options.device
    header = ["Work", "Workings", "Tokens/s", *(f"Lock-step `{peer}`" for peer in peers), "Logprob error, mean / max"]
    table(f"Embedded engine: {options.model}, {options.dtype}, {where}", header, rows)


if __name__ == "__main__":
    main()
