"""A user's plain class, or their own live object, as an environment."""

import asyncio
import copy
import inspect
import random
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from workings.common.loading import explain
from workings.environments.base import Environment, Row
from workings.environments.isolation import IsolationGuard
from workings.environments.seeding import drawing_from, redirect_random
from workings.environments.shape import Shape, shape_of
from workings.errors import InfrastructureError, UsageError
from workings.tools.base import Arguments, Observation
from workings.tools.calling import CallThread
from workings.tools.function import FunctionTool, observe
from workings.tools.schema import SchemaTool
from workings.tools.world import World, WorldTool

_CLOSE_SECONDS = 30
METHOD_SECONDS = 600.0
"""For `reset` and `get_reply`, so that one that hangs costs a rollout and not the run."""
_WRONG_THREAD = ("SQLite objects created in a thread", "signal only works in main thread")


def as_environment(env: object, *, live: bool = False) -> Environment:
    """From a class, or a function that makes an instance. With `live`, an instance will do too."""
    if isinstance(env, Environment):
        return env
    if isinstance(env, type | partial) or inspect.isroutine(env):
        return ClassEnvironment(env)
    if not live:
        raise UsageError(
            f"env is a {type(env).__name__} object, which all episodes would share. Give its class, or give the object "
            "to one episode, as in agent.run(prompt, env=obj)."
        )
    return LiveEnvironment(env)


class ShapedEnvironment(Environment):
    """An environment that does what the shape of a class says."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.name, self.copyable, self.step_rewards = shape.name, shape.copyable, shape.step_rewards
        self.unlisted_tools, self.default_max_steps = shape.unlisted_tools, shape.default_max_steps
        self.scored_by_steps = shape.scored_by_steps
        self.tools = [method.tool for method in shape.methods.values()]
        self.replies, self.has_reward, self.more_tools = (
            hook in shape.hooks for hook in ("get_reply", "get_reward", "get_tools")
        )

    def check(self, row: Row) -> None:
        self.shape.reset.arguments(row, 0)


class ClassEnvironment(ShapedEnvironment):
    def __init__(self, factory: Callable[..., Any]) -> None:
        super().__init__(shape_of(cls := class_made_by(factory)))
        self._factory = factory
        redirect_random(cls)
        self.limited_sessions = getattr(cls, "limited_sessions", False) and not self.copyable
        self.guard = IsolationGuard(cls) if self.has_reward and not self.limited_sessions else None

    async def prepare(self) -> dict[str, str]:
        return {"tools": "set by each task"} if self.more_tools else {}

    async def open(self, row: Row, seed: int) -> World:
        # The columns are copied, so that a class may keep them and change them.
        arguments = copy.deepcopy(self.shape.reset.arguments(row, seed))
        world = ObjectWorld(self.shape, generator=random.Random(seed))
        try:
            async with world.unscored("reset", None if self.limited_sessions else METHOD_SECONDS):
                await world.make(self._factory)
                await world.begin(await world.invoke("reset", **arguments))
        except BaseException:
            await world.aclose()
            raise
        return world


class LiveEnvironment(ShapedEnvironment):
    """An object that the user has set up, and goes on holding. It is never reset, replayed or closed."""

    replayable = False

    def __init__(self, env: object) -> None:
        cls: type = type(env)
        super().__init__(shape_of(cls, live=True))
        self._env = env

    def check(self, row: Row) -> None:
        pass

    async def open(self, row: Row, seed: int) -> World:
        world = ObjectWorld(self.shape, self._env)
        await world.begin(None)
        return world


def class_made_by(factory: Callable[..., Any]) -> type:
    """A function is called once to find out."""
    inner = factory.func if isinstance(factory, partial) else factory
    name = getattr(inner, "__name__", "The environment")
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise UsageError(
            f"{name} must be callable with no arguments ({error}). A task's values go to reset, and fixed ones can be "
            "bound with functools.partial."
        ) from None
    except ValueError:  # A built-in type has no signature. Its shape says what is wrong with it.
        pass
    try:
        return inner if isinstance(inner, type) else type(factory())
    except Exception as error:
        raise UsageError(f"Cannot make the environment {name}: {explain(error)}") from error


class ShapedWorld(World):
    """Turns requests into calls of an object's methods, wherever that object is."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.tools = [method.tool for method in shape.methods.values()]

    @abstractmethod
    async def invoke(self, attribute: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a method, and raise what it raises."""

    async def begin(self, opening: object) -> None:
        """Take what `reset` returned."""
        if not isinstance(opening, str | None):
            raise UsageError(f"{self.shape.name}.reset must return text or None, not a {type(opening).__name__}.")
        self.opening = opening or ""
        if "get_tools" in self.shape.hooks:
            declared = map(SchemaTool.declare, await self.invoke("get_tools"))
            self.tools = [*self.tools, *(WorldTool(tool.spec) for tool in declared)]

    async def call(self, name: str, arguments: Arguments) -> Observation:
        # The recorded arguments must stay as the model wrote them, whatever a tool does to its own.
        if any(isinstance(value, dict | list) for value in arguments.values()):
            arguments = copy.deepcopy(arguments)
        if (method := self.shape.methods.get(name)) is None:
            return observe(await self.invoke("call_tool", name, arguments))
        args, kwargs = method.signature.bind(arguments)
        return observe(await self.invoke(method.attribute, *args, **kwargs))

    async def reply(self, message: str) -> Observation:
        async with self.unscored("get_reply", METHOD_SECONDS):
            said = await self.invoke("get_reply", message)
        if not isinstance(said, str | Observation | None):
            raise UsageError(f"{self.shape.name}.get_reply must return text or None, not a {type(said).__name__}.")
        return Observation("", done=True) if said is None else replace(observe(said), error=False)

    async def reward(self, answer: str) -> object:
        if "get_reward" not in self.shape.hooks:
            raise UsageError(f"{self.shape.name} has no get_reward.")
        wanted = "answer" in self.shape.hooks["get_reward"].parameters
        async with self.unscored("get_reward"):
            return await self.invoke("get_reward", **{"answer": answer} if wanted else {})

    @asynccontextmanager
    async def unscored(self, method: str, seconds: float | None = None) -> AsyncIterator[None]:
        """An exception in here is no mistake of the model's."""
        try:
            async with asyncio.timeout(seconds) as clock:
                yield
        except (UsageError, InfrastructureError):
            raise
        except (Exception, SystemExit) as error:
            what = f"took more than {seconds:g} seconds" if clock.expired() else f"raised {explain(error)}"
            raise InfrastructureError(f"{self.shape.name}.{method} {what}") from error


class ObjectWorld(ShapedWorld):
    """An object in this process. Its sync methods all run on one thread, as an SQLite connection needs."""

    def __init__(self, shape: Shape, env: Any = None, generator: random.Random | None = None) -> None:
        super().__init__(shape)
        self.env = env
        self._generator = generator
        self._thread = CallThread.borrow()
        self._exit: Callable[..., Any] | None = None

    async def make(self, factory: Callable[[], Any]) -> None:
        """An instance that is a context manager is entered now, and left when this world closes."""
        has_code = not isinstance(factory, type) or factory.__init__ is not object.__init__  # type: ignore[misc]
        with drawing_from(self._generator):
            self.env = await self._thread.call(factory) if has_code else factory()
        for enter, leave in (("__aenter__", "__aexit__"), ("__enter__", "__exit__")):
            if hasattr(self.env, leave) and not self._exit:
                await self._thread.call(getattr(self.env, enter))
                self._exit = getattr(self.env, leave)

    async def invoke(self, attribute: str, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(self.env, attribute)
        if isinstance(method, FunctionTool):
            method = partial(method.function, self.env)
        try:
            with drawing_from(self._generator):
                return await self._thread.call(method, *args, **kwargs)
        except Exception as error:
            if not str(error).startswith(_WRONG_THREAD):
                raise
            raise InfrastructureError(
                f"{self.shape.name}.{attribute} ran on a thread that it cannot use: {error} Give sqlite3.connect "
                "check_same_thread=False, or use --env-sandbox, where all methods run on the main thread."
            ) from error

    async def inspect(self, function: Callable[[Any], Any]) -> Any:
        return await self._thread.call(function, self.env)

    async def fork(self) -> Self | None:
        if not self.shape.copyable:
            return None
        twin = type(self)(self.shape, generator=copy.copy(self._generator))
        twin.opening, twin.tools = self.opening, self.tools
        try:
            twin.env = await twin._thread.call(copy.deepcopy, self.env)
        except Exception as error:
            raise UsageError(
                f"{self.shape.name} says that it is copyable, and cannot be copied: {error}. Remove `copyable`."
            ) from error
        return twin

    async def aclose(self) -> None:
        leave, self._exit = self._exit, None
        if leave:
            with suppress(Exception):  # The episode is scored by now, and must not be lost to its clean-up.
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self._thread.call(leave, None, None, None)
        thread, self._thread = self._thread, CallThread()
        thread.give_back()
