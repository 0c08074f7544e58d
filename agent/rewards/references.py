"""Reference policies: models that say how likely they find tokens that another model sampled."""

import asyncio
import threading
from collections.abc import Sequence
from typing import Any

from workings.errors import ContextOverflow, InfrastructureError, UsageError, missing_extra
from workings.rewards.served import RatingServer
from workings.tools.web import Json

_ROWS = 256
"""Logits are made for this many positions at a time, since a long episode's would take gigabytes."""


class LocalReference:
    """A transformers model in this process, loaded on first use. It reads one sequence at a time."""

    def __init__(self, model: str) -> None:
        self._name = model
        self._model: Any = None
        self._lock = threading.Lock()

    async def logprobs(self, ids: Sequence[int], positions: Sequence[int]) -> list[float]:
        return await asyncio.to_thread(self._logprobs, ids, positions)

    def _logprobs(self, ids: Sequence[int], positions: Sequence[int]) -> list[float]:
        try:
            import torch

            from workings.policies.embedded.loading import load_model
        except ImportError as error:
            raise missing_extra("A KL reference in this process", "local") from error
        with self._lock, torch.inference_mode():
            model = self._model = self._model or load_model(self._name).eval()
            if max(ids) >= model.get_input_embeddings().num_embeddings:
                raise UsageError(
                    f"The KL reference {self._name} does not have the policy's tokenizer. Choose a reference model "
                    "that does."
                )
            tokens = torch.tensor(ids, device=model.device)
            logprobs, cache = [0.0], None
            for start in range(0, max(positions), _ROWS):
                end = min(start + _ROWS, max(positions))
                output = model(tokens[None, start:end], cache=cache, use_cache=True)
                cache, table = output.cache, output.logits[0].float().log_softmax(-1)
                logprobs += table.gather(1, tokens[start + 1 : end + 1, None])[:, 0].tolist()
        return [logprobs[index] for index in positions]

    async def aclose(self) -> None:
        self._model = None


class ServedReference:
    """A model on a vLLM server, which gives the logprobs of a prompt."""

    def __init__(self, model: str, base_url: str) -> None:
        self._model = model
        self._server = RatingServer(base_url)

    async def logprobs(self, ids: Sequence[int], positions: Sequence[int]) -> list[float]:
        def read(reply: Json) -> list[float]:
            table = reply["choices"][0].get("prompt_logprobs")
            if table is None:
                raise UsageError("The KL reference's server gives no prompt logprobs. Serve it with vLLM.")
            return [table[index][str(ids[index])]["logprob"] for index in positions]

        body = {"model": self._model, "prompt": list(ids), "max_tokens": 1, "prompt_logprobs": 0}
        try:
            return await self._server.ask("completions", body, read)
        except ContextOverflow as error:
            raise InfrastructureError(f"The episode does not fit the KL reference: {error}") from error

    async def aclose(self) -> None:
        await self._server.aclose()
