"""Reads a user's class: which methods are tools, which are the runtime's to call, and whether they are well formed."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from pydantic import BaseModel

from workings.environments.columns import ResetParameters
from workings.errors import UsageError
from workings.tools.base import Observation
from workings.tools.function import FunctionTool, Signature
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
    reset: ResetParameters
    copyable: bool
    step_rewards: bool
    scored_by_steps: bool
    unlisted_tools: bool
    default_max_steps: int | None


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
        ResetParameters.of(name, getattr(cls, "reset", cls), hooks.get("reset", inspect.Signature())),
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
