"""A shell in an interpreter's folder. It needs no image, and Python's cells see the same files."""

import posixpath
import zlib
from collections.abc import Mapping
from typing import Self

from workings.sandboxes.errors import NeedsReplay
from workings.sandboxes.host.interpreter import Interpreter
from workings.sandboxes.host.shell import MAX_READ_BYTES, STATE_FILE, WRAPPER, Shell
from workings.sandboxes.limits import HOME

_GUEST = "__import__('sys').modules['workings.sandboxes.guest.shell']"


class FolderShell(Shell):
    folder = HOME
    _state_path = f"{HOME}/{STATE_FILE}"

    def __init__(self, interpreter: Interpreter, digests: Mapping[str, int]) -> None:
        self.interpreter = interpreter
        self.limits = interpreter.limits
        self._digests = digests

    @classmethod
    async def open(cls, interpreter: Interpreter, files: Mapping[str, bytes]) -> Self:
        """Take over an interpreter, and give it these files to start with."""
        try:
            await interpreter.put_all(files)
        except BaseException:
            await interpreter.close()
            raise
        return cls(interpreter, {_name(name): zlib.crc32(data) for name, data in files.items()})

    async def _run(self, variables: dict[str, str], seconds: float) -> tuple[str, int | None, str | None]:
        result = await self.interpreter.run(f"{_GUEST}.run({WRAPPER!a}, {variables!a})", timeout=seconds)
        if result.error is not None:
            return result.output, None, result.limit or "crash"
        # A process in the background may print after the status, so it is not always last.
        before, found, after = result.output.rpartition("\0status ")
        if not found or not after[:3].isdecimal():
            return result.output, None, "output"
        return before + after[3:], int(after[:3]), None

    async def read(self, path: str) -> bytes:
        data = await self.interpreter.get(_name(path))
        if len(data) > MAX_READ_BYTES:
            raise OSError(f"{path}: it is larger than {MAX_READ_BYTES} bytes")
        return data

    async def write(self, path: str, data: bytes) -> None:
        await self.interpreter.put(_name(path), data)

    async def write_all(self, files: Mapping[str, bytes]) -> None:
        await self.interpreter.put_all({_name(path): data for path, data in files.items()})

    async def fork(self) -> Shell | None:
        try:
            return FolderShell(await self.interpreter.fork(replay=False), self._digests)
        except NeedsReplay:
            return None

    async def copy_for_grading(self) -> Shell:
        return FolderShell(await self.interpreter.copy_files(), self._digests)

    async def changes(self) -> dict[str, bool]:
        now = await self.interpreter.checksums()
        names = [name for name in {*now, *self._digests} if now.get(name) != self._digests.get(name)]
        return {path: name in self._digests for name in names if (path := f"{HOME}/{name}") != self._state_path}

    async def close(self) -> None:
        await self.interpreter.close()


def _name(path: str) -> str:
    """A path as the interpreter takes it. As in its cells, /tmp stands for the subfolder tmp."""
    path = posixpath.normpath(path)
    return path[1:] if path.startswith("/tmp/") else path.removeprefix(f"{HOME}/")
