"""Reference policies: models that say how likely they find tokens that another model sampled."""

import asyncio
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

from workings.errors import ContextOverflow, InfrastructureError, UsageError, missing_extra
from workings.policies.embedded.engine import Settings
from workings.policies.servers.address import Address
from workings.policies.servers.connection import Connection, Json
from workings.policies.servers.replicas import Replicas
from workings.tools.resource import Resource

_ROWS = 256
"""Logits are made for this many positions at a time, since a long episode's would take gigabytes."""


class LocalReference:
    """A transformers model in this process, loaded on first use. It reads one sequence at a time."""

    def __init__(self, model: str) -> None:
        self._settings = Settings(model, None, None, None, None, 1)
        self._model: Any = None
        self._lock = threading.Lock()

    async def logprobs(self, ids: Sequence[int], positions: Sequence[int]) -> list[float]:
        return await asyncio.to_thread(self._logprobs, ids, positions)

    def _logprobs(self, ids: Sequence[int], positions: Sequence[int]) -> list[float]:
        try:
            import torch

            from workings.policies.embedded.loading import read_checkpoint
        except ImportError as error:
            raise missing_extra("A KL reference in this process", "local") from error
        with self._lock, torch.inference_mode():
            model = self._model = self._model or read_checkpoint(self._settings)[0].eval()
            if max(ids) >= model.get_input_embeddings().num_embeddings:
                raise UsageError(f"The KL reference {self._settings.name} does not have the policy's tokenizer.")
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
        self._server = Resource(partial(_connect, Address.parse(base_url)))

    async def logprobs(self, ids: Sequence[int], positions: Sequence[int]) -> list[float]:
        body = {"model": self._model, "prompt": list(ids), "max_tokens": 1, "prompt_logprobs": 0}
        try:
            reply = await (await self._server.get()).ask("completions", body, lambda: _PromptLogprobs(ids, positions))
        except ContextOverflow as error:
            raise InfrastructureError(f"The episode does not fit the KL reference: {error}") from error
        return reply.values

    async def aclose(self) -> None:
        await self._server.aclose()


@asynccontextmanager
async def _connect(address: Address) -> AsyncIterator[Replicas]:
    async with aclosing(Connection(address)) as connection:
        yield Replicas([connection], timeout=None, retries=4)


class _PromptLogprobs:
    def __init__(self, ids: Sequence[int], positions: Sequence[int]) -> None:
        self.values: list[float] = []
        self._ids, self._positions = ids, positions

    def take(self, chunk: Json) -> None:
        table = chunk["choices"][0].get("prompt_logprobs")
        if table is None:
            raise UsageError("The KL reference's server gives no prompt logprobs. Serve it with vLLM.")
        self.values = [table[index][str(self._ids[index])]["logprob"] for index in self._positions]

    def tell(self) -> None:
        pass

    def close(self, whole: bool) -> int:
        return 1
