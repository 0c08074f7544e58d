"""The runner for models that cannot be pooled: one sequence at a time, on the model's own cache."""

import inspect
from collections.abc import Sequence as Many
from typing import Any

import torch
from torch import Tensor

from workings.policies.embedded.sequence import Sequence


class PlainRunner:
    def __init__(self, model: Any, context: int) -> None:
        self.context = context
        self._model = model
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = next(
            (name for name in ("cache", "cache_params", "past_key_values") if name in parameters), ""
        )
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self.clear()

    def step(self, sequences: Many[Sequence]) -> tuple[list[Sequence], Tensor]:
        oldest = sequences[0]
        cache = self._caches.get(oldest)
        tokens = torch.tensor([oldest.tokens if cache is None else oldest.tokens[-1:]], device=self._model.device)
        options = self._options if cache is None else self._options | {self._cache_name: cache}
        result = self._model(tokens, use_cache=True, **options)
        self._caches[oldest] = getattr(result, self._cache_name, None)
        return [oldest], result.logits[:, -1]

    def release(self, sequence: Sequence) -> None:
        self._caches.pop(sequence, None)

    def clear(self) -> None:
        self._caches: dict[Sequence, Any] = {}
