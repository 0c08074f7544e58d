# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
"""Causal attention that reads keys and values from their slots in the pool, for prompts and decoding alike.

One program handles a tile, which is a few consecutive tokens of one sequence, for all the query heads that share a key
head. It walks the sequence's path in blocks and keeps a running softmax, so no score outlives its block.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_NO_WINDOW = 2**30


def attend(
    tiles: Tensor,
    paths: Tensor,
    tile: int,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float,
    window: int | None,
) -> Tensor:
    """Each column of `tiles` is a first row, up to `tile` tokens, and the start and length of its path in `paths`."""
    query = query.contiguous()
    tokens, heads, key_width = query.shape
    key_heads, capacity, value_width = values.shape
    output = query.new_zeros(tokens, heads, value_width)  # Padding belongs to no tile.
    group = heads // key_heads
    sizes = heads, group, key_width, value_width
    rows, key_lanes, value_lanes = (max(16, triton.next_power_of_2(n)) for n in (tile * group, key_width, value_width))
    block = 32 if query.dtype == torch.float32 or key_lanes > 128 else 64
    _kernel[tiles.shape[1], key_heads](
        *(query, keys, values, output, tiles, tiles.stride(0), paths, capacity, scale, window or _NO_WINDOW),
        *(*sizes, rows, key_lanes, value_lanes, block),
        num_warps=4 if rows <= 64 else 8,
    )
    return output


@triton.jit(do_not_specialize=["stride", "capacity", "window"], do_not_specialize_on_alignment=["tiles"])
def _kernel(
    query,
    keys,
    values,
    output,
    tiles,
    stride,
    paths,
    capacity,
    scale,
    window,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    KEY_LANES: tl.constexpr,
    VALUE_LANES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    tile, key_head = tiles + tl.program_id(0), tl.program_id(1)
    first, count = tl.load(tile), tl.load(tile + stride)
    path, length = paths + tl.load(tile + 2 * stride), tl.load(tile + 3 * stride)
    token = tl.arange(0, ROWS) // GROUP
    row = ((first + token) * HEADS + key_head * GROUP + tl.arange(0, ROWS) % GROUP)[:, None]
    real = (token < count)[:, None]
    position = (length - count + token)[:, None]
    key_lane, value_lane = tl.arange(0, KEY_LANES)[None, :], tl.arange(0, VALUE_LANES)[None, :]
    asking = tl.load(query + row * KEY_WIDTH + key_lane, real & (key_lane < KEY_WIDTH), 0.0)

    peak = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    mixed = tl.zeros([ROWS, VALUE_LANES], tl.float32)
    for start in range(tl.maximum(0, length - count - window + 1), length, BLOCK):
        index = start + tl.arange(0, BLOCK)
        stored = (index < length)[:, None]
        slot = (key_head.to(tl.int64) * capacity + tl.load(path + index, index < length, 0))[:, None]
        key = tl.load(keys + slot * KEY_WIDTH + key_lane, stored & (key_lane < KEY_WIDTH), 0.0)
        value = tl.load(values + slot * VALUE_WIDTH + value_lane, stored & (value_lane < VALUE_WIDTH), 0.0)
        behind = position - index[None, :]
        scores = tl.dot(asking, tl.trans(key), input_precision="ieee") * scale
        scores = tl.where((behind >= 0) & (behind < window), scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        mixed = mixed * fade[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        peak = new_peak
    result = (mixed / total[:, None]).to(output.dtype.element_ty)
    tl.store(output + row * VALUE_WIDTH + value_lane, result, real & (value_lane < VALUE_WIDTH))
