"""Runs scripts through a root's control shell. Nothing that comes back is believed or waited on without a limit."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workings.sandboxes.errors import SandboxError, SetupError
from workings.sandboxes.limits import MAX_OUTPUT_BYTES
from workings.sandboxes.manager.root import OUTPUT, READY, REPLIES, Broken, Root, TooDeep
from workings.sandboxes.supervisor.output import CappedOutput
from workings.sandboxes.wire import Message

_INTERRUPTS = 10
"""How often the control shell is asked to kill a command, before it is killed itself."""
_OWN_SECONDS = 60
_MAX_SLOWDOWN = 4
_STATUS_DIGITS = 3
# Its own process and the control shell are the only two, and no shared memory holds files.
_IS_IDLE = b"shopt -s nullglob dotglob; found=(/proc/[0-9]* /dev/shm/*); (( ${#found[@]} == 2 ))"


class Controller:
    def __init__(self, root: Root) -> None:
        self.root = root
        self.turn = asyncio.Lock()
        """Held through each request."""
        self._stopping: asyncio.Future[str] | None = None
        self._unread = {OUTPUT: b"", REPLIES: b""}
        self._started = False
        self._used = False
        """Whether a script has run since the last snapshot that a fork can use."""
        self._snapshot = root.base

    async def run(self, script: bytes, channel: int, seconds: float, max_bytes: int) -> Message:
        """The output, and the exit status or else what the script was stopped for."""
        output, self._used = CappedOutput(max_bytes), True
        stopping = self._stopping = asyncio.get_running_loop().create_future()
        await self.root.wait_for_snapshot()
        try:
            await self._start()
        except Broken as error:
            if not self.root.base and not self._started:
                raise SetupError(f"bash could not start in the image, and a workspace needs it. {error}") from error
            return {"output": "", "status": None, "stopped_for": "broken", "cut": False}
        self.root.watch(running=True)
        try:
            status, stopped_for = await self._supervise(script, channel, seconds * _slowdown(), output, stopping)
        finally:
            self.root.watch(running=False)
        if self.root.evicted:
            raise SandboxError(self.root.evicted)
        data, cut = output.take(stopped=stopped_for is not None)
        return {"output": data.decode("latin-1"), "status": status, "stopped_for": stopped_for, "cut": cut}

    def stop(self, reason: str) -> None:
        if self._stopping and not self._stopping.done():
            self._stopping.set_result(reason)

    async def fork(self, *, for_grading: bool) -> "Controller | None":
        """A root with the same files, or None if that would not be a true copy.

        For grading, the episode's processes are killed first, and the copy's user is root.
        """
        if self._used:
            if for_grading and self.root.stream:
                await self.root.stop()
            elif self.root.stream and not await self._is_idle():
                return None
            try:
                self._snapshot = await self.root.snapshot(with_changes=not for_grading)
                self._used = for_grading
            except TooDeep:
                if for_grading:
                    raise SandboxError("its files have been forked too many times over to be copied") from None
                return None
        settings = replace(self.root.settings, user="0") if for_grading else self.root.settings
        return Controller(self.root.child(settings, self._snapshot))

    async def _is_idle(self) -> bool:
        for pause in (0, 0.05):  # A process that was killed takes a moment to go.
            await asyncio.sleep(pause)
            if self.root.looks_idle() or (await self.run(_IS_IDLE, REPLIES, _OWN_SECONDS, 100))["status"] == 0:
                return True
        return False

    async def _start(self) -> None:
        if self.root.stream:
            return
        self._unread = {OUTPUT: b"", REPLIES: b""}
        output = CappedOutput(1000)
        try:
            await self.root.start()
        except OSError:
            await self.root.stop()
            raise
        with suppress(TimeoutError):
            async with asyncio.timeout(_OWN_SECONDS):
                if await self._read_until(READY.encode(), REPLIES, output) is not None:
                    self._started = True
                    self.root.started()
                    return
        await self.root.stop()
        raise Broken(output.take(stopped=False)[0].decode(errors="replace").strip())

    async def _supervise(
        self, script: bytes, channel: int, seconds: float, output: CappedOutput, stopping: "asyncio.Future[str]"
    ) -> tuple[int | None, str | None]:
        timer = asyncio.get_running_loop().call_later(seconds, self.stop, "time")
        exchange = asyncio.create_task(self._exchange(script, channel, output))
        try:
            either: list[asyncio.Future[Any]] = [exchange, stopping]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            reason = stopping.result() if stopping.done() else None
            for _ in range(_INTERRUPTS):  # One that comes before the script has started is lost.
                if not exchange.done():
                    await self.root.interrupt()
                    await asyncio.wait([exchange], timeout=_slowdown() / 2)
        finally:
            timer.cancel()
            exchange.cancel()
        await asyncio.wait([exchange])
        status = None if exchange.cancelled() else exchange.result()
        if status is None:
            await self.root.stop()
            return None, reason or "crash"
        return None if reason else status, reason

    async def _exchange(self, script: bytes, channel: int, output: CappedOutput) -> int | None:
        mark = os.urandom(16).hex().encode()
        assert self.root.stream
        with suppress(ConnectionError):
            request = b"%s %d %d\n%s" % (mark, channel, len(script), script)
            await asyncio.get_running_loop().sock_sendall(self.root.stream, request)
        return await self._read_until(mark, channel, output)

    async def _read_until(self, mark: bytes, channel: int, output: CappedOutput) -> int | None:
        """The exit status that follows the mark, or None if the control shell has ended."""
        data = self._unread[channel]
        while True:
            before, found, after = data.partition(mark)
            if len(after) >= _STATUS_DIGITS:
                output.add(before)
                status, self._unread[channel] = after[:_STATUS_DIGITS], after[_STATUS_DIGITS:]
                return int(status) if status.isdigit() else None
            if not found:  # The end may be the start of the mark.
                output.add(data[: -len(mark)])
                data = data[-len(mark) :]
            if output.total > MAX_OUTPUT_BYTES:
                self.stop("output")
            await asyncio.sleep(0)  # A flood is always ready to be read, and would keep the timers from their turn.
            try:
                more = await self.root.receive(channel)
            except ConnectionError:
                more = b""
            if not more:
                output.add(data)
                return None
            data += more


def _slowdown() -> float:
    """How much longer work takes because the machine is overloaded. Time limits are stretched by it."""
    return min(_MAX_SLOWDOWN, max(1.0, os.getloadavg()[0] / (os.cpu_count() or 1)))
