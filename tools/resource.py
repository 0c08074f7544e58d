"""Connections, sandboxes and servers that open on first use and close with their event loop."""

import asyncio
import weakref
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

# The loop keeps only weak references to tasks.
_holders: set[asyncio.Task[None]] = set()


@dataclass(slots=True)
class _Held(Generic[T]):
    ready: asyncio.Future[T]
    release: asyncio.Event
    task: asyncio.Task[None]


class Resource(Generic[T]):
    """An async context manager, entered once for each event loop that asks for its value.

    A task of its own holds the context open, so it is left in the task that entered it. That happens at `aclose()`,
    when `asyncio.run` ends, or when the resource is garbage. An opening that failed is tried again by the next `get()`.
    """

    def __init__(self, open: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open = open
        self._held: dict[asyncio.AbstractEventLoop, _Held[T]] = {}
        weakref.finalize(self, _release_all, self._held).atexit = False

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        held = self._held.get(loop)
        if held is None or held.task.done():
            ready: asyncio.Future[T] = loop.create_future()
            release = asyncio.Event()
            task = loop.create_task(_hold(self._open(), ready, release))
            _holders.add(task)
            task.add_done_callback(_holders.discard)
            for closed in [other for other in self._held if other.is_closed()]:
                del self._held[closed]
            held = self._held[loop] = _Held(ready, release, task)
        return held.ready.result() if held.ready.done() else await asyncio.shield(held.ready)

    async def aclose(self) -> None:
        """Close what the running loop opened. A later `get()` opens it again."""
        if held := self._held.pop(asyncio.get_running_loop(), None):
            held.release.set()
            if not held.ready.done():
                held.task.cancel()
            await asyncio.wait([held.task])


async def _hold(context: AbstractAsyncContextManager[T], ready: asyncio.Future[T], release: asyncio.Event) -> None:
    try:
        async with context as value:
            ready.set_result(value)
            await release.wait()
    except Exception as error:
        if ready.done():
            raise
        ready.set_exception(error)
    finally:
        ready.cancel()


def _release_all(held: dict[asyncio.AbstractEventLoop, _Held[T]]) -> None:
    for loop, one in held.items():
        with suppress(RuntimeError):  # The loop is closed, and took the holder with it.
            loop.call_soon_threadsafe(one.release.set)
