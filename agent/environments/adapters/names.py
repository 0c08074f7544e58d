"""The adapters and their tasks, by the names that commands take. A new one needs an entry in `ADAPTERS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from workings.environments import adapters  # Each loads on first use.
from workings.errors import UsageError


@dataclass(frozen=True, slots=True)
class Adapter:
    factory: Callable[[str], Callable[..., Any]]
    """Gives what makes an instance, from the command's choice of sandbox."""
    tasks: Callable[[str], list[dict[str, Any]]]
    """Gives the rows of `name:CHOICE`, from the choice."""
    choice: str
    """What the help calls that choice."""


ADAPTERS = {
    "bfcl": Adapter(lambda _: adapters.BFCL, lambda category: adapters.bfcl_tasks(category), "CATEGORY"),
    "reasoning-gym": Adapter(
        lambda sandbox: adapters.ReasoningGym if sandbox == "auto" else partial(adapters.ReasoningGym, sandbox),
        lambda generators: adapters.reasoning_gym_tasks(generators.split(",")),
        "GENERATOR",
    ),
}


def adapter_named(name: str, sandbox: str) -> Callable[..., Any] | None:
    """For `--env`, which also takes the address of an OpenEnv server."""
    if name in ADAPTERS:
        return ADAPTERS[name].factory(sandbox)
    return partial(adapters.OpenEnv, name) if name.lower().startswith(("http://", "https://")) else None


def tasks_named(source: str, with_environment: bool) -> list[dict[str, Any]] | None:
    """The rows of a source such as `bfcl:base`."""
    name, colon, choice = source.partition(":")
    if not colon or name not in ADAPTERS or os.path.exists(source):
        return None
    if not with_environment:
        raise UsageError(f"The tasks of {source} need their environment. Add --env {name}.")
    return ADAPTERS[name].tasks(choice)
