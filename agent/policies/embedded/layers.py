"""Faster forms of a model's linear and normalising layers, which compute what the plain ones do.

On a CPU, torch's own product rearranges the weights at every call, which costs more than the arithmetic for a few dozen
rows. So weights are rearranged once. Most checkpoints hold 16-bit values: those stay in 16 bits and are widened as they
are read, which halves the memory that a step of float32 decoding must stream.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

_TYPICAL_ROWS = 32


def accelerate(model: nn.Module, *, frozen: bool) -> None:
    """Unless the weights are `frozen`, changes to them are seen."""
    for layer in model.modules():
        if type(layer).__name__.endswith("RMSNorm"):
            _fuse_norm(layer)
    adapted = any(weight.requires_grad for weight in model.parameters())
    for layer in _products(model) if next(model.parameters()).is_cpu else ():
        if frozen:
            _set_forward(layer, partial(_pack_and_run, layer))
        elif adapted and not (layer.weight.requires_grad or layer.weight.is_inference()):
            _set_forward(layer, _PackedCopy(layer))
        else:
            _set_forward(layer, partial(_in_place, layer))


def _fuse_norm(layer: nn.Module) -> None:
    """One operation in place of eight, if the layer proves to be the usual norm. Some families add 1 to the weight."""
    weight, epsilon = getattr(layer, "weight", None), getattr(layer, "variance_epsilon", None)
    if weight is None or epsilon is None or weight.ndim != 1 or len(inspect.signature(layer.forward).parameters) > 1:
        return
    fused = partial(rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon)
    ramp = torch.linspace(-1, 3, len(weight)).to(weight).expand(1, 2, -1)
    if torch.allclose(fused(ramp), layer(ramp), rtol=4 * torch.finfo(weight.dtype).eps):
        _set_forward(layer, fused)


def _set_forward(layer: nn.Module, forward: Callable[[Tensor], Tensor]) -> None:
    vars(layer)["forward"] = forward


def _products(model: nn.Module) -> list[nn.Linear]:
    """The layers that oneDNN can run on this processor."""
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise") or torch.backends.cpu.get_cpu_capability() not in (
        "AVX2",
        "AVX512",
    ):
        return []
    dtypes = {torch.float32, *([torch.bfloat16] if torch.ops.mkldnn._is_mkldnn_bf16_supported() else [])}
    return [layer for layer in model.modules() if type(layer) is nn.Linear and layer.weight.dtype in dtypes]


class _PackedCopy:
    """For a weight that a trainer leaves alone, as under an adapter. If it changes after all, it is packed again."""

    def __init__(self, layer: nn.Linear) -> None:
        self._layer, self._seen = layer, (0, 0)

    def __call__(self, inputs: Tensor) -> Tensor:
        weight, bias = self._layer.weight, self._layer.bias
        if weight.requires_grad:  # It was unfrozen, and a fused optimizer leaves no trace of its steps.
            self._seen = (0, 0)
            return _onednn(weight, bias, inputs)
        if (state := (weight.data_ptr(), weight._version)) != self._seen:
            self._forward, self._seen = _packed(weight.detach(), None), state
        return self._forward(inputs) if bias is None else self._forward(inputs) + bias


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
    weight = layer.weight.detach()
    _set_forward(layer, forward := _packed(weight, layer.bias))
    # Frees the original. Its shape, dtype and device can still be read, and any use of its values shows.
    layer.weight = nn.Parameter(weight.new_full((), torch.nan).expand_as(weight), requires_grad=False)
    return forward(inputs)


def _packed(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    if weight.dtype == torch.float32 and _fits_half(weight):
        return partial(_widening, torch.ops.quantized.linear_prepack_fp16(weight, bias))
    return partial(_onednn, torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS), bias)


def _fits_half(weight: Tensor) -> bool:
    """Whether float16 holds the values. It rounds only bfloat16's below 1e-5, and by no more than 2**-25."""
    if torch.backends.quantized.engine not in ("x86", "fbgemm") or not hasattr(
        torch.ops.quantized, "linear_dynamic_fp16"
    ):
        return False
    return all((rows.half() - rows).abs_().max() <= 2**-25 for rows in torch.split(weight, 256))
