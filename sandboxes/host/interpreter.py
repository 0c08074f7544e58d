"""A confined Python interpreter, from the host's side.

It remembers what was done to it. So if its process is gone, or cannot be copied truly, it is rebuilt by doing the same
again, and `Diverged` is raised unless that gives the same results.
"""

import asyncio
import base64
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Self

from workings.sandboxes.errors import Diverged, NeedsReplay, SandboxError, SetupError, raise_for
from workings.sandboxes.host.connection import WorkerConnection
from workings.sandboxes.limits import CHUNK_BYTES, MB, Limits
from workings.sandboxes.result import STATE_LOST, Result, contrast, read_result
from workings.sandboxes.wire import Message

MAX_CODE_CHARS = 32 * MB

_keys = itertools.count()

_Files = dict[str, bytes]


@dataclass(frozen=True, slots=True)
class _Cell:
    code: str
    seconds: float
    result: Result | None
    """None if it was interrupted, at a point that no replay could find again."""


@dataclass(frozen=True, slots=True)
class _Handle:
    """Where an interpreter's process lives."""

    connection: WorkerConnection
    key: int

    def send(self, op: str, **fields: object) -> "asyncio.Future[Message]":
        return self.connection.send({"op": op, "key": self.key, **fields})


class Interpreter:
    """Made by `Sandbox.interpreter`. It takes calls one at a time, in order. Close it, or use `async with`."""

    def __init__(self, connect: Callable[[], Awaitable[WorkerConnection]], seed: int, limits: Limits) -> None:
        self.seed = seed
        self.limits = limits
        self._connect = connect
        self._handle: _Handle | None = None
        self._history: list[_Cell | _Files] = []
        self._turn = asyncio.Lock()
        self._rebuildable = True
        self._closed = False
        self._interrupted: tuple[str, float, asyncio.Future[Message]] | None = None
        self._loss_untold = False

    async def run(self, code: str, *, timeout: float | None = None) -> Result:
        """Run a cell. Cancelling the call stops the cell, and keeps the variables if the cell lets it."""
        seconds = self.limits.seconds if timeout is None else timeout
        if not 0 < seconds < math.inf:
            raise SetupError(f"A cell's timeout must be a number of seconds above 0, not {timeout!r}.")
        if len(code) > MAX_CODE_CHARS:
            return Result("", f"The cell was not run: it is longer than {MAX_CODE_CHARS} characters.")
        async with self._turn:
            result = read_result(await self._request("run", code=code, seconds=seconds), self.limits, seconds)
            self._history.append(_Cell(code, seconds, result))
            if self._loss_untold:
                self._loss_untold = False
                return replace(result, output=f"[{STATE_LOST}]\n{result.output}")
            return result

    async def fork(self, *, replay: bool = True) -> "Interpreter":
        """An independent interpreter with the same variables and files. Without `replay`, it is quick or it raises."""
        if not self._rebuildable:
            raise SetupError("One of a pair of interpreters, or a copy of files, cannot be forked.")
        child = Interpreter(self._connect, self.seed, self.limits)
        async with self._turn:
            try:
                reply = await self._request("fork", child)
                child._history, child._loss_untold = self._history.copy(), self._loss_untold
                if not reply["forked"]:
                    if not replay:
                        raise NeedsReplay("The interpreter could be forked only by running its cells again.")
                    child._abandon()
                    await child._ready()
            except BaseException:
                child._abandon()
                raise
        return child

    async def copy_files(self) -> "Interpreter":
        """Kill its subprocesses, and return a fresh interpreter with a copy of its files. That cannot be replayed."""
        child = Interpreter(self._connect, self.seed, self.limits)
        child._rebuildable = False
        async with self._turn:
            try:
                _or_os_error(await self._request("copy", child), "the working folder")
            except BaseException:
                child._abandon()
                raise
        return child

    async def checksums(self) -> dict[str, int]:
        """The CRC-32 of each file in the working folder."""
        async with self._turn:
            found = _or_os_error(await self._request("digests"), "the working folder").get("digests")
        return found if isinstance(found, dict) else {}

    async def put(self, name: str, data: bytes | str) -> None:
        """Write a file in the working folder. Raises `OSError` if it cannot be written or does not fit."""
        await self.put_all({name: data.encode() if isinstance(data, str) else bytes(data)})

    async def put_all(self, files: Mapping[str, bytes]) -> None:
        """As `put` for each. The folder is measured after every request, so small files travel together."""
        for name, data in files.items():
            if len(data) > self.limits.disk_mb * MB:
                raise OSError(f"{name}: it would pass the disk limit of {self.limits.disk_mb} MB")
        for batch in _batches({_relative(name): data for name, data in files.items()}):
            async with self._turn:
                await _write(batch, self._request)
                self._history.append(batch)

    async def get(self, name: str) -> bytes:
        """Read a file of the working folder. Raises `OSError` if it cannot be read."""
        data = bytearray()
        async with self._turn:
            while len(data) <= self.limits.disk_mb * MB:
                reply = _or_os_error(await self._request("get", name=_relative(name), offset=len(data)), name)
                try:
                    data += (chunk := base64.b64decode(reply["data"]))
                except (KeyError, TypeError, ValueError):
                    break
                if len(chunk) < CHUNK_BYTES:
                    return bytes(data)
        raise OSError(f"{name}: the interpreter did not send a file")

    async def files(self) -> dict[str, int]:
        """The size of each file in the working folder that is not hidden. No name leads out of the folder."""
        async with self._turn:
            reply = _or_os_error(await self._request("list"), "the working folder")
        try:
            return {_relative(name): size for name, size in reply["sizes"].items() if "/." not in f"/{name}"}
        except (AttributeError, KeyError):
            raise OSError("the interpreter did not send a list of files") from None

    async def close(self) -> None:
        """Kill its processes and remove its files. Its forks live on."""
        self._closed = True
        self._history = []
        if closing := self._abandon():
            await closing

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _request(self, op: str, child: "Interpreter | None" = None, /, **fields: object) -> Message:
        """Send a request to the process, which is rebuilt first if it has gone."""
        await self._finish_interrupted()
        for _ in range(2):
            handle = await self._ready()
            if child:
                child._handle = _Handle(handle.connection, next(_keys))
                fields["child"] = child._handle.key
            pending = handle.send(op, **fields)
            try:
                reply = await asyncio.shield(pending)
            except asyncio.CancelledError:
                if op == "run":
                    handle.send("interrupt")
                    self._interrupted = str(fields["code"]), float(str(fields["seconds"])), pending
                raise
            if "gone" in reply or "broken" in reply:
                self._abandon()
                if child:
                    child._abandon()
            if self._closed or "gone" not in reply:
                break
        return self._check(reply)

    def _check(self, reply: Message) -> Message:
        if self._closed or "gone" in reply:
            raise SandboxError("The interpreter is closed." if self._closed else "The interpreter was killed.")
        return raise_for(reply)

    async def _finish_interrupted(self) -> None:
        if self._interrupted:
            code, seconds, pending = self._interrupted
            reply = await asyncio.shield(pending)
            self._interrupted = None
            if "output" in reply:
                result = read_result(reply, self.limits, seconds)
                self._history.append(_Cell(code, seconds, None if reply["stopped_for"] == "interrupt" else result))
                self._loss_untold |= result.state_lost
            else:
                self._abandon()

    async def _ready(self) -> _Handle:
        self._check({})
        if self._handle and self._handle.connection.alive:
            return self._handle
        if not self._rebuildable:
            raise SandboxError("The sandbox has stopped, and this interpreter cannot be rebuilt.")
        try:
            [handle] = await start(self)
            await self._replay(handle)
        except BaseException:
            self._abandon()
            raise
        return handle

    async def _replay(self, handle: _Handle) -> None:
        async def request(op: str, **fields: object) -> Message:
            return self._check(await handle.send(op, **fields))

        for event in self._history:
            if isinstance(event, dict):
                try:
                    await _write(event, request)
                except OSError as error:
                    raise Diverged(f"Replaying the interpreter could not write {error}") from error
            elif event.result is None:
                raise Diverged("The interpreter cannot be replayed, since one of its cells was interrupted.")
            else:
                reply = await request("run", code=event.code, seconds=event.seconds)
                now, before = read_result(reply, self.limits, event.seconds).text, event.result.text
                if now != before:
                    raise Diverged(f"Replaying a cell {contrast(now, before)}.")

    def _abandon(self) -> "asyncio.Future[Message] | None":
        """Let the process go, if there is one."""
        handle, self._handle = self._handle, None
        return handle.send("close") if handle else None


async def start(*interpreters: Interpreter) -> list[_Handle]:
    """Give an interpreter a fresh process, or two interpreters processes that are joined by a socket."""
    first = interpreters[0]
    connection = await first._connect()
    handles = [_Handle(connection, next(_keys)) for _ in interpreters]
    for interpreter, handle in zip(interpreters, handles, strict=True):
        interpreter._handle, interpreter._rebuildable = handle, len(interpreters) == 1
    request = {
        "op": "open",
        "keys": [handle.key for handle in handles],
        "seed": first.seed,
        "limits": vars(first.limits),
    }
    try:
        first._check(await connection.send(request))
    except BaseException:
        for interpreter in interpreters:
            interpreter._abandon()
        raise
    return handles


def _batches(files: _Files) -> Iterator[_Files]:
    """As many as fit in one chunk, or else a larger file by itself."""
    batch: _Files = {}
    room = CHUNK_BYTES
    for name, data in files.items():
        if batch and len(name) + len(data) > room:
            yield batch
            batch, room = {}, CHUNK_BYTES
        batch[name] = data
        room -= len(name) + len(data)
    if batch:
        yield batch


async def _write(batch: _Files, request: Callable[..., Awaitable[Message]]) -> None:
    (name, data), *others = batch.items()
    more = {other: base64.b64encode(contents).decode() for other, contents in others}
    for offset in range(0, len(data) or 1, CHUNK_BYTES):
        chunk = base64.b64encode(data[offset : offset + CHUNK_BYTES]).decode()
        reply = await request("put", name=name, offset=offset, data=chunk, more=more)
        _or_os_error(reply, f"{name} and others" if more else name)


def _or_os_error(reply: Message, name: str) -> Message:
    if "failed" in reply:
        raise OSError(f"{name}: {reply['failed']}")
    return reply


def _relative(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or "\0" in name:
        raise OSError(f"{name!r} is not the name of a file inside the working folder")
    return str(path)
