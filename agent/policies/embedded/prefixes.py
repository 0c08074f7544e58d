"""Which slot of the pool holds which token: a trie, so that a prefix is stored once however many sequences have it.

A sequence holds every slot on its path. Slots that nobody holds stay in the trie until their room is needed, and go
least recently used first. A path is released from its end, so a slot always goes before its parent.
"""

from array import array
from collections import OrderedDict
from collections.abc import Sequence

_ROOT = -1


class Prefixes:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._children: dict[tuple[int, int], int] = {}
        """From a parent's slot and a token to that token's slot."""
        self._edges: list[tuple[int, int]] = []
        self._holders: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self._capacity - len(self._edges) + len(self._idle)

    def follow(self, path: "array[int]", tokens: Sequence[int], end: int) -> None:
        """Extend `path` along `tokens[:end]` for as long as they are stored."""
        slot: int | None = path[-1] if path else _ROOT
        for index in range(len(path), end):
            if (slot := self._children.get((slot, tokens[index]))) is None:  # type: ignore[arg-type]
                return
            self._holders[slot] += 1
            self._idle.pop(slot, None)
            path.append(slot)

    def grow(self, path: "array[int]", tokens: Sequence[int], end: int) -> None:
        """Extend `path` to cover `tokens[:end]`. The caller has checked `available`, and must fill the new slots."""
        self.follow(path, tokens, end)
        for token in tokens[len(path) : end]:
            edge = (path[-1] if path else _ROOT, token)
            if (slot := len(self._edges)) < self._capacity:
                self._edges.append(edge)
                self._holders.append(1)
            else:
                slot, _ = self._idle.popitem(last=False)
                del self._children[self._edges[slot]]
                self._edges[slot], self._holders[slot] = edge, 1
            self._children[edge] = slot
            path.append(slot)

    def release(self, path: "array[int]") -> None:
        for slot in reversed(path):
            self._holders[slot] -= 1
            if not self._holders[slot]:
                self._idle[slot] = None
        del path[:]
