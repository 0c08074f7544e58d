"""Reads a user's class: which methods are tools, which are the runtime's to call, and whether they are well formed."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, get_origin

from pydantic import BaseModel, TypeAdapter

from workings.environments.base import Row
from workings.errors import UsageError
from workings.tools.base import Observation
from workings.tools.function import FunctionTool, Signature, type_hints
from workings.tools.world import WorldTool

_HOOKS = {
    "get_reply": ("get_reply(self, message)", 1),
    "get_reward": ("get_reward(self), or get_reward(self, answer)", 0),
    "get_tools": ("get_tools(self)", 0),
    "call_tool": ("call_tool(self, name, arguments)", 2),
}
"""Beside `reset`, the public methods that are no tools: how each is written, and how many arguments it gets."""


@dataclass(frozen=True, slots=True)
class Method:
    attribute: str
    signature: Signature
    tool: WorldTool


@dataclass(frozen=True, slots=True)
class Shape:
    name: str
    methods: Mapping[str, Method]
    """By the name that the model calls."""
    hooks: Mapping[str, inspect.Signature]
    """Those of `reset` and `_HOOKS` that it has, without `self`."""
    column_types: Mapping[str, type]
    """The parameters of `reset` that are annotated as a number, a bool, a list or a dictionary."""
    copyable: bool
    step_rewards: bool
    scored_by_steps: bool
    unlisted_tools: bool
    default_max_steps: int | None

    def reset_arguments(self, row: Row, seed: int) -> dict[str, Any]:
        """The columns that `reset` takes. A row's own `seed` comes before the group's."""
        parameters, given = self.hooks["reset"].parameters, {"seed": seed, **row}
        named = {name: each for name, each in parameters.items() if each.kind is not each.VAR_POSITIONAL}
        required = (
            name for name, each in named.items() if each.default is each.empty and each.kind != each.VAR_KEYWORD
        )
        if missing := [name for name in required if name not in given]:
            raise UsageError(
                f"{self.name}.reset takes {', '.join(map(repr, missing))}, and the task has no such column. "
                f"Its columns are: {', '.join(map(str, row)) or 'none'}. For one episode or a chat, give them as "
                "columns={...} or --env-columns."
            )
        for name, kind in self.column_types.items():
            if isinstance(text := given.get(name), str):  # As every cell of a CSV file is.
                adapter: TypeAdapter[Any] = TypeAdapter(kind)
                try:
                    given[name] = adapter.validate_json(text) if kind in (list, dict) else adapter.validate_python(text)
                except ValueError:
                    raise UsageError(f"{self.name}.reset takes {name}: {kind.__name__}, not {text!r:.100}.") from None
        takes_all = any(each.kind is each.VAR_KEYWORD for each in named.values())
        return {name: value for name, value in given.items() if name in named or (takes_all and isinstance(name, str))}


@lru_cache(maxsize=256)
def shape_of(cls: type, live: bool = False) -> Shape:
    """A `live` object's calls may change the outside world, so they are repeated only on a copy."""
    name, copyable = cls.__name__, getattr(cls, "copyable", False)
    if not isinstance(copyable, bool):
        raise UsageError(f"{name}.copyable must be True or False, not {copyable!r}.")
    methods, hooks = {}, {}
    for attribute, member in inspect.getmembers_static(cls):
        marked = member if isinstance(member, FunctionTool) else None
        function = _as_called(marked.function if marked else member)
        if function is None or attribute.startswith("_") or member is vars(BaseModel).get(attribute):
            continue
        if attribute == "reset" or attribute in _HOOKS:
            hooks[attribute] = _hook(name, attribute, function)
            continue
        try:
            words = (marked.name, marked.spec.description) if marked else (attribute, None)
            signature = Signature(function, *words)
        except (UsageError, TypeError) as error:
            raise UsageError(
                f"Each public method of {name} is a tool, and {attribute} cannot be one. If it is not meant as a tool, "
                f"start its name with an underscore. {error}"
            ) from error
        tool = WorldTool(signature.spec, copyable or not live, bool(marked and marked.approval))
        methods[tool.name] = Method(attribute, signature, tool)
    if "reset" not in hooks and not live:
        raise UsageError(f"{name} has no reset method. An environment needs reset(self, **row), which starts a task.")
    if ("get_tools" in hooks) != ("call_tool" in hooks):
        raise UsageError(f"{name} needs both get_tools and call_tool, or neither.")
    if not methods and not hooks.keys() - {"reset"} and live:
        raise UsageError(f"The {name} that was given as env has no public method, so it gives the model nothing.")
    unlisted = "call_tool" in hooks and getattr(cls, "unlisted_tools", False)
    steps = getattr(cls, "default_max_steps", None)
    return Shape(
        name,
        methods,
        hooks,
        {} if live else _column_types(cls.reset, hooks["reset"]),  # type: ignore[attr-defined]
        copyable,
        _mentions_observation(cls),
        getattr(cls, "scored_by_steps", _ends_with_a_reward(cls)),
        unlisted,
        steps,
    )


def _as_called(member: object) -> Callable[..., Any] | None:
    """A method with a stand-in for `self`. Properties, class methods and plain attributes are no tools."""
    if isinstance(member, staticmethod):
        return member.__func__
    return partial(member, None) if inspect.isfunction(member) else None


def _hook(owner: str, name: str, function: Callable[..., Any]) -> inspect.Signature:
    usage, count = _HOOKS.get(name, ("reset(self, **row)", None))
    try:
        signature = inspect.signature(function)
        if count is not None:
            signature.bind(*[None] * count, **{"answer": ""} if "answer" in signature.parameters and not count else {})
    except (TypeError, ValueError):
        raise UsageError(f"{owner}.{name} has the wrong parameters. Write it as {usage}.") from None
    return signature


def _column_types(reset: Callable[..., Any], signature: inspect.Signature) -> dict[str, type]:
    kinds = {}
    for name, parameter in signature.parameters.items():
        with suppress(NameError, TypeError):
            hint = type_hints(reset, [parameter]).get(name)
            if (kind := get_origin(hint) or hint) in (int, float, bool, list, dict):
                kinds[name] = kind
    return kinds


def _mentions_observation(cls: type) -> bool:
    """Only an `Observation` carries a step's reward, so a class whose code never names that type gives none."""
    modules = (vars(sys.modules[base.__module__]) for base in cls.__mro__ if base.__module__ in sys.modules)
    return any(value is Observation for names in modules for value in names.values()) or any(
        Observation.__name__ in (*code.co_names, *code.co_freevars) for code in _codes(cls)
    )


def _ends_with_a_reward(cls: type) -> bool:
    """Whether a method passes both `reward=` and `done=`, as a game does. Its episodes then have no answer to check."""
    constants = (each for code in _codes(cls) for each in code.co_consts)
    return any(isinstance(keywords, tuple) and "reward" in keywords and "done" in keywords for keywords in constants)


def _codes(cls: type) -> Iterator[CodeType]:
    """Of a class's methods, under any decorators, and of the functions that those name."""
    for method in functions_of(cls):
        named = (method.__globals__.get(name) for name in method.__code__.co_names)
        yield from (each.__code__ for each in (method, *named) if inspect.isfunction(each))


def functions_of(cls: type) -> list[FunctionType]:
    """A class's methods as they were written, without `@tool` or other decorators."""
    members = (each.function if isinstance(each, FunctionTool) else each for _, each in inspect.getmembers(cls))
    return [inner for each in members if inspect.isfunction(each) and inspect.isfunction(inner := inspect.unwrap(each))]
