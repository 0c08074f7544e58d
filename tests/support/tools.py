"""A stateful tool that needs no sandbox, and counts its open sessions."""

import itertools

from workings.tools import Observation, StatefulTool, ToolSpec


class Tally(StatefulTool):
    """`add(n)` gives the running total. A `flaky` one never gives the same text twice."""

    repeatable = True
    spec = ToolSpec("add", "Add to the total.", {"type": "object", "properties": {"n": {"type": "integer"}}})

    def __init__(self, flaky=False):
        self.live = self.peak = self.calls = 0
        self.noise = itertools.count() if flaky else itertools.repeat("")

    async def open(self, seed):
        return _Total(self, 0)


class _Total:
    def __init__(self, tool, total):
        self.tool, self.total = tool, total
        tool.live += 1
        tool.peak = max(tool.peak, tool.live)

    async def call(self, arguments):
        self.tool.calls += 1
        self.total += arguments["n"]
        return Observation(f"{self.total}{next(self.tool.noise)}")

    async def fork(self):
        return _Total(self.tool, self.total)

    async def close(self):
        self.tool.live -= 1
