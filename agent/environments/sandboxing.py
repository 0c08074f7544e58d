"""A user's class, hosted in a sandbox's interpreter. A fork there copies the whole process, module globals included."""

import base64
import pickle
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import msgspec

from workings.environments.base import Environment, Row
from workings.environments.objects import ShapedEnvironment, ShapedWorld, class_made_by
from workings.environments.shape import Shape, shape_of
from workings.errors import InfrastructureError, ToolError, UsageError
from workings.sandboxes import Interpreter, Limits
from workings.sandboxes.guest.grading.tagged import unpack
from workings.tools.base import Arguments, Observation
from workings.tools.calling import call_function
from workings.tools.interpreter import python, sandbox_errors
from workings.tools.resource import Resource
from workings.tools.world import World

LIMITS = Limits(seconds=60, output_bytes=4 << 20)
_GUEST = "__import__('sys').modules['workings.sandboxes.guest.hosting']"


def sandboxed(
    env: Callable[..., Any], sandbox: str = "auto", *, limits: Limits = LIMITS, **options: Any
) -> Environment:
    """An environment whose class runs in a sandbox, for `Agent(env=...)`.

    Args:
        env: A class, or a `functools.partial` of one, from a Python file or from a package that the sandbox has.
        sandbox: With `options`, as `workings.tools.python` takes them.
        limits: Their `seconds` are for one call of a method.
    """
    return _SandboxedEnvironment(env, sandbox, limits, options)


class _SandboxedEnvironment(ShapedEnvironment):
    def __init__(self, factory: Callable[..., Any], sandbox: str, limits: Limits, options: dict[str, Any]) -> None:
        cls = class_made_by(factory)
        super().__init__(shape_of(cls))
        self.copyable = True
        module = sys.modules[cls.__module__]
        if module.__name__ == "__main__" or "<locals>" in cls.__qualname__ or not getattr(module, "__file__", None):
            raise UsageError(f"To run in a sandbox, {self.name} must be at the top level of a Python file of its own.")
        try:
            self._factory = pickle.dumps(factory, 4)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(f"{self.name} cannot be sent to a sandbox: {error}. Give the class itself.") from error
        self._module, files = _sources(module)
        options.setdefault("preload", ())
        self._python = python(sandbox, limits=limits, files=files, **options)
        self._loaded = Resource(self._load)

    async def prepare(self) -> dict[str, str]:
        await self._loaded.get()
        return await self._python.prepare()

    async def open(self, row: Row, seed: int) -> World:
        world = await (await self._loaded.get()).fork()
        try:
            async with world.unscored("reset"):
                await world.begin(await world.send("start", self._factory, self.shape.reset.arguments(row, seed), seed))
        except BaseException:
            await world.aclose()
            raise
        return world

    async def aclose(self) -> None:
        await self._loaded.aclose()
        await self._python.aclose()

    @asynccontextmanager
    async def _load(self) -> AsyncIterator["_SandboxedWorld"]:
        """An interpreter that has imported the class, which every world is a fork of."""
        async with aclosing(_SandboxedWorld(self.shape, (await self._python.open(0)).interpreter)) as blank:
            try:
                await blank.send("load", *self._module)
            except ToolError as error:
                raise UsageError(f"{self.name} cannot be imported in the sandbox: {error}") from error
            yield blank


class _GuestReport(msgspec.Struct):
    """What the guest says of a call. The model's text has run there, so it is read as plain data and no more."""

    value: Any = None
    observation: Observation | None = None
    error: str | None = None
    unscored: bool = False


class _StateLost(ToolError):
    """A call ran into a limit that cost the interpreter its variables."""


class _SandboxedWorld(ShapedWorld):
    def __init__(self, shape: Shape, interpreter: Interpreter) -> None:
        super().__init__(shape)
        self._interpreter = interpreter
        self._destroyed = False

    async def send(self, function: str, *arguments: object) -> Any:
        """Call a function of the guest. An exception there, or a limit, raises `ToolError`."""
        with sandbox_errors():
            result = await self._interpreter.run(f"{_GUEST}.run({function!r}, {_pickled(arguments)!r})")
        if result.error is not None:
            raise (_StateLost if result.state_lost else ToolError)(result.error[-1000:])
        try:
            outcome = msgspec.json.decode(result.output.rstrip().rpartition("\n")[2], type=_GuestReport)
            value = outcome.observation or unpack(outcome.value)
        except (ValueError, RecursionError) as error:
            raise ToolError("The result is too large or too deep to be read.") from error
        if outcome.error is not None:
            raise (InfrastructureError if outcome.unscored else ToolError)(outcome.error)
        return value

    async def invoke(self, attribute: str, /, *args: Any, **kwargs: Any) -> Any:
        return await self.send("invoke", attribute, args, kwargs)

    async def call(self, name: str, arguments: Arguments) -> Observation:
        try:
            return await super().call(name, arguments)
        except _StateLost as error:
            self._destroyed = True
            return Observation(str(error), error=True, done=True)

    async def reward(self, answer: str) -> object:
        return (0, "one of the model's calls destroyed the world") if self._destroyed else await super().reward(answer)

    async def inspect(self, function: Callable[[Any], Any]) -> Any:
        return await call_function(function, SimpleNamespace(**await self.send("attributes")))

    async def fork(self) -> "_SandboxedWorld":
        with sandbox_errors():
            twin = _SandboxedWorld(self.shape, await self._interpreter.fork())
        twin.opening, twin.tools, twin._destroyed = self.opening, self.tools, self._destroyed
        return twin

    async def aclose(self) -> None:
        await self._interpreter.close()


def _sources(module: ModuleType) -> tuple[tuple[str, str | None], dict[str, Path]]:
    """How the guest finds a module, and the files that it needs: a lone file with those beside it, or a package."""
    path = Path(str(module.__file__))
    if not module.__package__:
        return (module.__name__, path.name), {each.name: each for each in path.parent.glob("*.py")}
    top = path.parents[module.__package__.count(".")]
    files = () if top.parent.name in ("site-packages", "dist-packages") else top.rglob("*.py")
    return (module.__name__, None), {str(each.relative_to(top.parent)): each for each in files}


def _pickled(value: object) -> str:
    """Only ever from here to the sandbox, never back."""
    try:
        return base64.b64encode(pickle.dumps(value, 4)).decode()
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(f"A value cannot be sent to the environment's sandbox: {error}") from error
