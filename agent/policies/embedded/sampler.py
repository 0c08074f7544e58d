"""Draws next tokens exactly from each request's distribution, with noise that only its own seed decides.

A draw is a race: the largest probability over exponential noise wins. Unlike a search of cumulative sums, that hardly
ever changes with the rounding that differs from batch to batch. Racing blocks of the vocabulary, then the tokens of the
winning block, needs noise for about twice its square root.
"""

from collections import defaultdict
from collections.abc import Sequence as Many

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from workings.policies.base import Sampling
from workings.policies.embedded.sequence import Sequence

_BLOCK = 256
_LIKELY_NUCLEUS = 1024
"""Most nuclei are smaller than this, which saves sorting the whole vocabulary."""


def sample(logits: Tensor, sequences: Many[Sequence]) -> tuple[list[int], list[float]]:
    """A token and its logprob for each row. The logprob is NaN where the logits are."""
    groups: defaultdict[tuple[float, float, int], list[int]] = defaultdict(list)
    for row, sequence in enumerate(sequences):
        sampling = sequence.request.sampling
        groups[sampling.temperature, sampling.top_p, sampling.top_k].append(row)
    tokens, logprobs = [0] * len(sequences), [0.0] * len(sequences)
    for rows in groups.values():
        members = [sequences[row] for row in rows]
        sampling = members[0].request.sampling
        scores = (logits if len(groups) == 1 else logits[rows]).float()
        probabilities = _distribution(scores, sampling)
        drawn = _race(probabilities, members) if sampling.temperature else scores.argmax(-1, keepdim=True)
        chances = probabilities.gather(-1, drawn).clamp(max=1).log()
        for row, (token,), (logprob,) in zip(rows, drawn.tolist(), chances.tolist(), strict=True):
            tokens[row], logprobs[row] = token, logprob
    return tokens, logprobs


def _distribution(scores: Tensor, sampling: Sampling) -> Tensor:
    if not sampling.temperature:
        return scores.softmax(-1)
    if sampling.temperature != 1:
        scores = (scores - scores.amax(-1, keepdim=True)) / max(sampling.temperature, torch.finfo(scores.dtype).tiny)
    if 0 < sampling.top_k < scores.shape[-1]:
        scores = scores.masked_fill(scores < scores.topk(sampling.top_k).values[:, -1:], -torch.inf)
    probabilities = scores.softmax(-1)
    return _nucleus(probabilities, sampling.top_p) if sampling.top_p < 1 else probabilities


def _nucleus(probabilities: Tensor, top_p: float) -> Tensor:
    best = probabilities.topk(min(_LIKELY_NUCLEUS, probabilities.shape[-1])).values
    if best.sum(-1).min() < top_p:
        best = probabilities.sort(descending=True).values
    last = (best.cumsum(-1)[:, :-1] < top_p).sum(-1, keepdim=True)
    kept = probabilities.masked_fill(probabilities < best.gather(-1, last), 0)
    return kept / kept.sum(-1, keepdim=True)


def _race(probabilities: Tensor, sequences: Many[Sequence]) -> Tensor:
    rows, vocabulary = probabilities.shape
    if short := -vocabulary % _BLOCK:
        probabilities = pad(probabilities, (0, short))
    blocks = probabilities.view(rows, -1, _BLOCK)
    draws = np.stack([one.random.standard_exponential(blocks.shape[1] + _BLOCK) for one in sequences])
    noise = torch.from_numpy(draws.astype(np.float32).clip(min=1e-30)).to(blocks.device)
    block = (blocks.sum(-1) / noise[:, _BLOCK:]).argmax(-1)
    within = (blocks[torch.arange(rows, device=blocks.device), block] / noise[:, :_BLOCK]).argmax(-1)
    return (block * _BLOCK + within)[:, None]
