"""Ships the `inside` package to a sandbox, so that grading works in any image and needs nothing installed there.

Compiling it would take longer than most tests do. So one fresh interpreter, of the image's own Python, compiles it
once, and each cell carries the bytecode.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Any

from workings.errors import InfrastructureError
from workings.sandboxes import Limits, Result, Sandbox
from workings.tools.interpreter import sandbox_errors
from workings.tools.resource import Resource

_PACKAGE = "workings.rewards.inside"
_LINKED = ("modules", "values", "proxies", "codec", "link")
_NEEDS = {"tester": _LINKED, "solver": _LINKED, "script": ("modules",), "checker": ("modules",)}
"""For each module with a `run` function, those that it imports, in order."""

_COMPILE = """
import base64, json, marshal
codes = {{name: marshal.dumps(compile(source, name, "exec", optimize=2)) for name, source in {sources!r}.items()}}
print(json.dumps({{name: base64.b64encode(code).decode() for name, code in codes.items()}}))
"""
_LOAD = """
import binascii, marshal, sys
for name, code in {codes!r}:
    module = sys.modules[name] = type(sys)(name)
    exec(marshal.loads(binascii.a2b_base64(code)), vars(module))
module.run"""

Cell = Callable[..., str]
"""`cell(module, *names, **arguments)` is code that calls the module's `run` with those globals and plain values."""


class Harness:
    def __init__(self, sandbox: Resource[Sandbox]) -> None:
        self._sandbox = sandbox
        self._prepared = Resource(partial(_prepare, sandbox))

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[tuple[Sandbox, Cell]]:
        """Wait for a place. Inside, a failure of the sandbox raises `InfrastructureError`."""
        with sandbox_errors():
            places, cell = await self._prepared.get()
            async with places:
                yield await self._sandbox.get(), cell

    async def aclose(self) -> None:
        await self._prepared.aclose()


@asynccontextmanager
async def _prepare(sandbox: Resource[Sandbox]) -> AsyncIterator[tuple[asyncio.Semaphore, Cell]]:
    sources = {name: (files(_PACKAGE) / f"{name}.py").read_text(encoding="utf-8") for name in (*_LINKED, *_NEEDS)}
    async with await (await sandbox.get()).interpreter(limits=Limits(output_bytes=2**20)) as interpreter:
        result = await interpreter.run(_COMPILE.format(sources=sources))
    if result.error:
        raise InfrastructureError(f"The sandbox could not compile the grading harness: {result.error}")
    codes = json.loads(result.output)
    loaders = {
        entry: _LOAD.format(codes=[(f"{_PACKAGE}.{name}", codes[name]) for name in (*needs, entry)])
        for entry, needs in _NEEDS.items()
    }

    def cell(module: str, /, *names: str, **arguments: object) -> str:
        return f"{loaders[module]}({', '.join([*names, f'**{arguments!a}'])})"

    # The cores bound the rate anyway. This bounds the memory, and leaves places for solutions that only sleep.
    yield asyncio.Semaphore(4 * (os.cpu_count() or 1)), cell


def stopped(result: Result, seconds: float) -> str | None:
    """How a cell ran into a limit or died, if it did."""
    if result.error is None or not (result.limit or result.state_lost):
        return None
    if result.limit == "time":
        return f"ran past the time limit of {seconds:g} s"
    return f"ran past the limit on {result.limit}" if result.limit else "crashed"


def report(result: Result) -> Any:
    """The line of JSON that a trusted module wrote."""
    if result.error is not None:
        raise InfrastructureError(f"The grading harness failed: {result.error[-500:]}")
    return json.loads(result.output.partition("\n")[0])
