"""Keeps a folder that came from somebody else from running anything.

A run's settings can name Python files, programs to start and servers to call. Each of those is used only if this user
has named it for this folder, now or earlier. What they named is remembered in their data folder, never in the run.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from workings.errors import UsageError

Settings = Mapping[str, Mapping[str, Any]]
"""As a manifest holds them: values by group and name."""

_ADDRESSES = re.compile(r".*_url|retriever|searxng|virtual")
_OTHERS = re.compile(r"mcp|apis|record|engine_args|header|sandbox_image|sandbox_package|allow_network")
_PROSE = re.compile(r"system|user_persona|template_arguments")
_REFERENCE = re.compile(r":(?![\d.]+(=|$))")
"""As in `file.py:name`, `provider:model` or an address, and not as in `length:100` or `cuda:1`."""


def remember(folder: Path, settings: Settings) -> None:
    """Note that this user named these settings for a folder."""
    if fresh := {_mark(*each) for each in _references(settings)} - _remembered(folder):
        with suppress(OSError):  # With no data folder to write to, they are asked for each time.
            _memory(folder).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _memory(folder).open("a") as file:
                file.write("".join(f"{mark}\n" for mark in fresh))


def unnamed(folder: Path, settings: Settings, given: Settings) -> dict[str, Any]:
    """The settings that would run or call something that this user has not `given`, now or earlier."""
    remember(folder, given)
    known = _remembered(folder) | {_mark(*each) for each in _references(given)}
    if folder.resolve().is_relative_to(user_data_path("workings").resolve()):  # Only this user's chats are there.
        known |= {_mark(name, value) for name, value in _references(settings) if _ADDRESSES.fullmatch(name)}
    return {name: value for name, value in _references(settings) if _mark(name, value) not in known}


def require_named(folder: Path, settings: Settings, given: Settings) -> None:
    if found := unnamed(folder, settings, given):
        flags = (f"--{name.replace('_', '-')}={each}" for name, value in found.items() for each in _listed(value))
        raise UsageError(
            f"{folder} names code to run or servers to call, and you have not named them yourself for this run from "
            "the current folder. Nothing was run. If you trust them, pass these flags once, or pass others: "
            f"{shlex.join(flags)}"
        )


def _references(settings: Settings) -> Iterator[tuple[str, Any]]:
    for name, value in (each for group in settings.values() for each in group.items()):
        if value and not _PROSE.fullmatch(name):
            always: object = _ADDRESSES.fullmatch(name) or _OTHERS.fullmatch(name)
            always = always or (name == "env_columns" and settings.get("environment", {}).get("env") == "workspace")
            if always or any(isinstance(each, str) and _REFERENCE.search(each) for each in _listed(value)):
                yield name, value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _mark(name: str, value: Any) -> str:
    """In another working folder, a relative path names another file."""
    anywhere = _ADDRESSES.fullmatch(name) or name.endswith("model")
    return _digest([name, _listed(value), "" if anywhere else os.getcwd()])


def _remembered(folder: Path) -> set[str]:
    try:
        return set(_memory(folder).read_text().split())
    except OSError:
        return set()


def _memory(folder: Path) -> Path:
    return user_data_path("workings") / "named" / _digest(str(folder.resolve()))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
