"""Runs our coroutines for synchronous callers: commands, scripts and notebooks."""

import asyncio
import atexit
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from workings.errors import UsageError
from workings.tools.calling import LoopExecutor

T = TypeVar("T")

GRACE_SECONDS = 15
"""How long stopping may take. Only code that blocks the event loop, or ignores its cancellation, needs longer."""


class BackgroundLoop:
    """One loop on a thread of its own, so that connections and sandboxes last from one call to the next."""

    def __init__(self) -> None:
        started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

        async def serve() -> None:
            stop = asyncio.Event()
            asyncio.get_running_loop().set_default_executor(LoopExecutor())
            started.set_result((asyncio.get_running_loop(), stop))
            await stop.wait()

        self.pid = os.getpid()
        self.thread = threading.Thread(target=lambda: asyncio.run(serve()), name="workings-loop", daemon=True)
        self.thread.start()
        self.loop, self._stop = started.result()
        atexit.register(self._close)

    def _close(self) -> None:
        if self.pid == os.getpid():
            self.loop.call_soon_threadsafe(self._stop.set)
            self.thread.join(GRACE_SECONDS)


_lock = threading.Lock()
_background: BackgroundLoop | None = None


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine's result. Ctrl-C cancels it."""
    global _background
    with _lock:
        if _background is None or _background.pid != os.getpid():
            _background = BackgroundLoop()
    if threading.current_thread() is _background.thread:
        coroutine.close()
        raise UsageError(
            "A blocking call inside an async tool would wait for itself forever. Await its async form, such as arun()."
        )
    future = asyncio.run_coroutine_threadsafe(coroutine, _background.loop)
    try:
        return future.result()
    finally:
        future.cancel()


def run_command(coroutine: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run` for a command. Ctrl-C and SIGTERM cancel it, and then end the process even if it will not stop."""
    received: list[int] = []
    deadline = threading.Timer(GRACE_SECONDS, lambda: os._exit(128 + received[0]))
    deadline.daemon = True

    def stop(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            deadline.start()
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    endings = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.getsignal(number) for number in endings if signal.getsignal(number) != signal.SIG_IGN}
    try:
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            loop.set_default_executor(LoopExecutor())
            task = loop.create_task(coroutine)
            for number in before:
                signal.signal(number, stop)
            return loop.run_until_complete(task)
    except asyncio.CancelledError:
        sys.exit(128 + (received[0] if received else signal.SIGTERM))
    finally:
        deadline.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
