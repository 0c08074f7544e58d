"""Notices a class whose rollouts share state, such as a database in a module's global, before it gives false rewards.

A global that a tool uses may be harmless, as a table of prices or a registry of sessions is. So the proof is a witness:
a world in which no call is made, and whose reward must therefore stay as it was.
"""

import dis
import inspect
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from workings.environments.shape import functions_of
from workings.errors import InfrastructureError, UsageError
from workings.tools.world import World

_PROOFS = 16
"""After this many right rollouts that left their witness alone, the class is believed."""

Check = Callable[[], Awaitable[None]]


class IsolationGuard:
    def __init__(self, cls: type) -> None:
        self._name = cls.__name__
        self._shared = {} if cls.__module__.startswith("workings.") else dict(_shared_names(cls))
        self._at_first = self._contents()
        self._proofs = 0

    @property
    def in_doubt(self) -> bool:
        return bool(self._shared) and self._proofs < _PROOFS

    @asynccontextmanager
    async def witness(self, opening: Callable[[], Awaitable[World]]) -> AsyncIterator[Check]:
        """Open it before a task's first rollout, and check it after each that is right."""
        async with aclosing(await opening()) as world:
            before = await _reward(world)

            async def check() -> None:
                if (now := await _reward(world)) == before or now != await _reward(world):
                    self._proofs += 1
                elif changed := [name for name, was in self._contents().items() if was != self._at_first[name]]:
                    raise UsageError(
                        f"The rollouts of {self._name} share their state. A rollout that made no call went from a "
                        f"reward of {before} to {now} when the others changed {', '.join(changed)}. Keep the state in "
                        "the object, or pass --env-sandbox, where each rollout has its own globals. Then start the "
                        "run again in a new folder."
                    )

            yield check

    def _contents(self) -> dict[str, str]:
        values = {name: names.get(name) for name, names in self._shared.items()}
        return {
            name: repr(each.total_changes if isinstance(each, sqlite3.Connection) else getattr(each, "__dict__", each))
            for name, each in values.items()
        }


async def _reward(world: World) -> object:
    with suppress(InfrastructureError):
        return await world.reward("")
    return None


def _shared_names(cls: type) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The globals and class attributes that its methods could change, each with the namespace that holds it."""
    methods = [each for each in functions_of(cls) if each.__name__ not in ("reset", "__init__")]
    named = [method.__globals__.get(name) for method in methods for name in method.__code__.co_names]
    for function in (*methods, *filter(inspect.isfunction, named)):
        for instruction in dis.get_instructions(function):
            name = instruction.argval
            for names in (function.__globals__, *map(vars, cls.__mro__)) if isinstance(name, str) else ():
                value = names.get(name)
                mutable = isinstance(value, dict | list | set | sqlite3.Connection)
                is_users = type(value).__module__ == cls.__module__
                if mutable or is_users or (instruction.opname == "STORE_GLOBAL" and names is function.__globals__):
                    yield name, names
