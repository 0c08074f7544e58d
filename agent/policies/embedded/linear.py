"""Faster linear layers on a CPU, which compute what the plain ones do.

torch's own product rearranges the weights at every call, which costs more than the arithmetic for a few dozen rows.
So weights are rearranged once. Most checkpoints hold 16-bit values: those stay in 16 bits and are widened as they are
read, which halves the memory that a step of float32 decoding must stream.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 32


def accelerate(model: nn.Module, *, frozen: bool) -> None:
    """Unless the weights are `frozen`, they are read in place, so that changes to them are seen."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    dtypes = {torch.float32, *([torch.bfloat16] if torch.ops.mkldnn._is_mkldnn_bf16_supported() else [])}
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.weight.dtype in dtypes:
            setattr(layer, "forward", partial(_pack_and_run if frozen else _in_place, layer))  # noqa: B010


def _in_place(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _onednn(layer.weight, layer.bias, inputs)


def _onednn(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
    return output


def _widening(packed: Any, inputs: Tensor) -> Tensor:
    output: Tensor = torch.ops.quantized.linear_dynamic_fp16.default(inputs, packed)
    return output


def _pack_and_run(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Packing waits for the first call, as some models never call a layer and read its weight themselves."""
    weight, bias = layer.weight.detach(), layer.bias
    forward: Callable[[Tensor], Tensor]
    if weight.dtype == torch.float32 and _fits_half(weight):
        forward = partial(_widening, torch.ops.quantized.linear_prepack_fp16(weight, bias))
    else:
        forward = partial(_onednn, torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS), bias)
    setattr(layer, "forward", forward)  # noqa: B010
    # Frees the original. Its shape, dtype and device can still be read, and any use of its values shows.
    layer.weight = nn.Parameter(weight.new_full((), torch.nan).expand_as(weight), requires_grad=False)
    return forward(inputs)


def _fits_half(weight: Tensor) -> bool:
    """Whether float16 holds the values. It rounds only bfloat16's below 1e-5, and by no more than 2**-25."""
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return False
    return all((rows.half() - rows).abs_().max() <= 2**-25 for rows in weight.split(256))
