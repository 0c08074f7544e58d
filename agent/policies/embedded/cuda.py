"""Forward passes on a CUDA device: one attention kernel for the whole batch, and decoding replayed from CUDA graphs.

Launching a model's thousand small kernels from Python takes several times longer than running them. A graph launches
them all at once, but only for fixed shapes at fixed addresses. So decoding batches are padded to a few sizes, and all
that describes a batch is one array of integers, copied into the graph's own.
"""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workings.policies.embedded.pooled import Forward
from workings.policies.embedded.scheduler import Batch
from workings.policies.embedded.triton_attention import attend

logger = logging.getLogger(__name__)

_TILE_TOKENS = 16
_FIELDS = 8
"""For each row: token, position, slot and output. For each tile: first row, tokens, path start and path length."""
_PATH_ROOM = 2**22
"""The summed length of paths that a graph can take."""


@dataclass(frozen=True, slots=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    logits: Tensor


class CudaForward(Forward):
    chunk = 4096

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__(model, capacity + 1)
        self._spare_slot = capacity
        """Padding writes here."""
        self._description = torch.empty(_PATH_ROOM, dtype=torch.int32, device=self.device)
        self._graphs: dict[int, _Graph] | None = {}
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]

    def __call__(self, batch: Batch) -> Tensor:
        with torch.cuda.device(self.device):
            decoding = len(batch.tokens) == len(batch.spans)
            if decoding and (logits := self._replay(batch)) is not None:
                return logits
            rows, tile = max(len(batch.tokens), len(batch.outputs)), 1 if decoding else _TILE_TOKENS
            description, tiles = self._describe(batch, rows, tile)
            return self._run(torch.from_numpy(description).to(self.device), rows, len(batch.outputs) or 1, tiles, tile)

    def _replay(self, batch: Batch) -> Tensor | None:
        rows = max(8, 1 << (max(len(batch.tokens), len(batch.outputs)) - 1).bit_length())
        description, _ = self._describe(batch, rows, 1)
        if self._graphs is None or len(description) > _PATH_ROOM:
            return None
        self._description[: len(description)].copy_(torch.from_numpy(description))
        if rows not in self._graphs:
            try:
                self._graphs[rows] = self._capture(rows)
            except RuntimeError as error:
                logger.info("Decoding without CUDA graphs: %s", error)
                self._graphs = None
                return None
        self._graphs[rows].graph.replay()
        return self._graphs[rows].logits[: len(batch.outputs)]

    def _capture(self, rows: int) -> _Graph:
        run = partial(self._run, self._description, rows, rows, rows, 1)
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            run()  # Compiles and allocates, which a capture may not do.
            # A model that reads a value on the host cannot be captured. Raising early keeps CUDA's state sound.
            mode = torch.cuda.get_sync_debug_mode()
            graph.capture_begin(self._memory, capture_error_mode="thread_local")
            try:
                torch.cuda.set_sync_debug_mode("error")
                logits = run()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return _Graph(graph, logits)

    def _describe(self, batch: Batch, rows: int, tile: int) -> tuple[NDArray[np.int32], int]:
        """The fields of `rows` rows followed by every path, and the number of tiles."""
        tiles, start = [], _FIELDS * rows
        for span in batch.spans:
            for done in range(0, span.count, tile):
                count = min(tile, span.count - done)
                tiles.append((span.row + done, count, start, len(span.path) - span.count + done + count))
            start += len(span.path)
        fields = np.zeros((_FIELDS, rows), np.int32)
        fields[2] = self._spare_slot
        fields[:3, : len(batch.tokens)] = batch.tokens, batch.positions, batch.slots
        fields[3, : len(batch.outputs)] = batch.outputs
        fields[4:, : len(tiles)] = np.transpose(tiles)
        return np.concatenate([fields.ravel(), *(span.path for span in batch.spans)]), len(tiles)

    def _run(self, description: Tensor, rows: int, outputs: int, tiles: int, tile: int) -> Tensor:
        fields = description[: _FIELDS * rows].view(_FIELDS, rows)
        inputs = fields[:4].long()
        return self.run(inputs[:3], inputs[3, :outputs], partial(attend, fields[4:, :tiles], description, tile))
