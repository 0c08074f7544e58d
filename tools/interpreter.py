"""The `python` tool: each episode gets a confined interpreter, which forks when the episode branches."""

import hashlib
import os
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path

from workings.sandboxes.errors import Diverged, SandboxError, SetupError
from workings.sandboxes.host.interpreter import Interpreter
from workings.sandboxes.host.sandbox import Sandbox, open_sandbox
from workings.sandboxes.limits import Limits
from workings.tools.base import Arguments, Observation, StatefulTool, ToolSpec
from workings.tools.errors import InfrastructureError, ReplayDiverged, ToolError, UsageError
from workings.tools.resource import Resource

Files = Mapping[str, bytes | str | os.PathLike[str]] | Iterable[str | os.PathLike[str]]

_DESCRIPTION = (
    "Run Python code, and see what it prints and the value of its last expression. "
    "Variables and files are kept between calls. There is no network."
)
_PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The code to run."}},
    "required": ["code"],
}
_NO_OUTPUT = "The code ran and printed nothing. Use print() to see a value."


@contextmanager
def sandbox_errors() -> Iterator[None]:
    """Turn a sandbox's errors into ours, so that none is taken for a mistake of the model's."""
    try:
        yield
    except SetupError as error:
        raise UsageError(str(error)) from error
    except Diverged as error:
        raise ReplayDiverged(str(error)) from error
    except (SandboxError, OSError) as error:
        raise InfrastructureError(str(error)) from error


class PythonSession:
    """One branch's interpreter."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter

    async def call(self, arguments: Arguments) -> Observation:
        code = arguments.get("code")
        if not isinstance(code, str) or len(arguments) > 1:
            raise ToolError("Invalid arguments for python. It takes one argument, code, which is a string.")
        with sandbox_errors():
            result = await self.interpreter.run(code)
        return Observation(result.text or _NO_OUTPUT, error=result.error is not None)

    async def fork(self, *, replay: bool = True) -> "PythonSession":
        with sandbox_errors():
            return PythonSession(await self.interpreter.fork(replay=replay))

    async def close(self) -> None:
        await self.interpreter.close()


class PythonTool(StatefulTool):
    """Made by `python()`."""

    repeatable = True

    def __init__(self, sandbox: Resource[Sandbox], limits: Limits | None, files: dict[str, bytes], owned: bool) -> None:
        self.sandbox = sandbox
        self.limits = limits
        self.files = files
        self._owned = owned
        self.file_digests = {hashlib.sha256(data).hexdigest() for data in files.values()}
        listed = f" These files are in the working folder: {', '.join(files)}." if files else ""
        self.spec = ToolSpec("python", _DESCRIPTION + listed, _PARAMETERS)

    async def prepare(self) -> dict[str, str]:
        if self.files:
            await (await self.open(0)).close()
        with sandbox_errors():
            return {"sandbox": (await self.sandbox.get()).kind}

    async def open(self, seed: int) -> PythonSession:
        with sandbox_errors():
            interpreter = await (await self.sandbox.get()).interpreter(seed, self.limits)
            try:
                await interpreter.put_all(self.files)
            except BaseException as error:
                await interpreter.close()
                if isinstance(error, OSError):
                    raise UsageError(f"A file cannot be put in the sandbox. {error}") from error
                raise
        return PythonSession(interpreter)

    async def aclose(self) -> None:
        if self._owned:
            await self.sandbox.aclose()


def python(
    sandbox: str | Sandbox | Resource[Sandbox] = "auto",
    *,
    image: str | None = None,
    limits: Limits | None = None,
    packages: Iterable[str] = (),
    preload: Iterable[str] | None = None,
    runtime: str | None = None,
    total_memory_mb: int | None = None,
    files: Files = (),
) -> PythonTool:
    """A tool that runs Python in a sandbox, with state kept across an episode's calls.

    `sandbox` is a kind to open on first use, with the options that `open_sandbox` takes. Or it is one that you hold,
    and close. `files` are put in each episode's folder: paths, or a mapping from names to contents or `Path`s.
    """

    @asynccontextmanager
    async def opened(kind: str) -> AsyncIterator[Sandbox]:
        with sandbox_errors():
            async with open_sandbox(
                kind, image=image, packages=packages, preload=preload, runtime=runtime, total_memory_mb=total_memory_mb
            ) as box:
                yield box

    if isinstance(sandbox, str):
        return PythonTool(Resource(lambda: opened(sandbox)), limits, _read(files), owned=True)
    if image or packages or runtime or total_memory_mb or preload is not None:
        raise UsageError("Only limits and files can be set for a sandbox that you pass in.")
    if isinstance(sandbox, Resource):
        return PythonTool(sandbox, limits, _read(files), owned=False)
    return PythonTool(Resource(lambda: nullcontext(sandbox)), limits, _read(files), owned=True)


def _read(files: Files) -> dict[str, bytes]:
    if not isinstance(files, Mapping):
        paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(path) for path in files]
        files = {path.name: path for path in paths}
        if len(files) < len(paths):
            raise UsageError("Two files for the sandbox have the same name. Pass a mapping that gives each its own.")
    try:
        return {name: _contents(source) for name, source in files.items()}
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _contents(source: bytes | str | os.PathLike[str]) -> bytes:
    if isinstance(source, os.PathLike):
        return Path(source).read_bytes()
    return source.encode() if isinstance(source, str) else source
