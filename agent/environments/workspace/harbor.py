"""Harbor's format for a task: a folder with an instruction, an image, tests and a solution."""

import hashlib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from workings.errors import UsageError
from workings.tools.files import digest_of, read_file

COLUMN = "harbor_task"
"""Holds the folder's path and digest in a task's row."""

_CANARY = re.compile(
    r"\A(?:\s*+(?:(?=.*canary)<!--.*-->|(?=.*(?:-canary|canary (?:guid|string)))#.*) *+$)*", re.I | re.M
)
"""A heading such as "# Deploy a canary release" is not one."""
_FROM_THE_HOST = re.compile(r"\$\{(\w+)(?::-(.*))?\}", re.DOTALL)
_SIZE = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*([KMG])i?B?\s*", re.IGNORECASE)
_PARTS = ("instruction.md", "task.toml", "environment", "tests", "solution")
_ROOT = (None, 0, "0", "root")

_Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
_Size = Annotated[int, msgspec.Meta(gt=0, le=10**9)]


class _Phase(msgspec.Struct):
    timeout_sec: _Seconds | None = None
    user: str | int | None = None
    env: dict[str, str] = {}
    network_mode: str | None = None
    environment_mode: str | None = None
    environment: Any = None
    collect: Any = None


class _Machine(msgspec.Struct):
    docker_image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    cpus: Annotated[float, msgspec.Meta(ge=0.01, le=1e6)] | None = None
    memory_mb: _Size | None = None
    storage_mb: _Size | None = None
    memory: str | None = None
    storage: str | None = None
    network_mode: str = "public"
    allow_internet: bool = True
    os: str = "linux"
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: Any = None
    healthcheck: Any = None
    skills_dir: Any = None


class TaskConfig(msgspec.Struct):
    """What we read of `task.toml`."""

    agent: _Phase = msgspec.field(default_factory=_Phase)
    verifier: _Phase = msgspec.field(default_factory=_Phase)
    solution: _Phase = msgspec.field(default_factory=_Phase)
    environment: _Machine = msgspec.field(default_factory=_Machine)
    metadata: dict[str, Any] = {}
    steps: Any = None


@dataclass(frozen=True)
class HarborTask:
    folder: Path
    config: TaskConfig

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "task.toml"
        try:
            config = msgspec.convert(tomllib.loads(read_file(path)), TaskConfig, strict=False)
            machine = config.environment
            machine.memory_mb = machine.memory_mb or _megabytes(machine.memory)
            machine.storage_mb = machine.storage_mb or _megabytes(machine.storage)
        except (ValueError, OSError, RecursionError) as error:
            raise UsageError(f"{path} cannot be read: {error}") from error
        return cls(folder, config)

    @classmethod
    def named_in(cls, row: Mapping[str, Any]) -> Self:
        try:
            folder, digest = Path(row[COLUMN]["folder"]), row[COLUMN]["digest"]
        except (KeyError, TypeError):
            raise UsageError(
                f"The column {COLUMN} is reserved for tasks that are read from a Harbor folder. Rename yours."
            ) from None
        if not folder.is_absolute() or not (folder / "task.toml").is_file() or digest_of_parts(folder) != digest:
            raise UsageError(
                f"{folder} has changed or gone since its task was read. Put the original back, or start a new run."
            )
        return cls.read(folder)

    def row(self) -> dict[str, Any]:
        """Its columns. The metadata is there for a user's own rewards."""
        stored = {"folder": str(self.folder.resolve()), "digest": digest_of_parts(self.folder)}
        return {"metadata": msgspec.to_builtins(self.config.metadata), COLUMN: stored}

    def instruction(self) -> str:
        """Without the lines that mark a benchmark's files, which no model is meant to read."""
        path = self.folder / "instruction.md"
        if not path.is_file() or not (text := _CANARY.sub("", read_file(path)).strip()):
            raise UsageError(f"{path} is missing or empty.")
        return text

    @property
    def user(self) -> str | None:
        """Whom the agent runs as, in place of the image's own user."""
        user = self.config.agent.user
        return None if user is None else "0" if user in _ROOT else str(user)

    @property
    def wants_network(self) -> bool:
        machine = self.config.environment
        modes = (machine.network_mode, self.config.agent.network_mode, self.config.verifier.network_mode)
        return machine.allow_internet and all(mode in (None, "public") for mode in modes)

    def unsupported(self) -> list[str]:
        """What it needs that we do not have."""
        config, machine, verifier = self.config, self.config.environment, self.config.verifier
        given = [value for part in (machine, verifier, config.solution) for value in part.env.values()]
        needed = [found[1] for value in given if (found := _FROM_THE_HOST.fullmatch(value)) and found[2] is None]
        features = {
            "a compose file": any(self.folder.glob("environment/*compose.y*ml")),
            "GPUs": machine.gpus,
            "a TPU": machine.tpu,
            f"the system {machine.os}": machine.os.lower() != "linux",
            "several steps": config.steps,
            "MCP servers": machine.mcp_servers,
            "a health check": machine.healthcheck,
            "skills": machine.skills_dir,
            "a separate environment for its tests": verifier.environment or verifier.environment_mode == "separate",
            "commands that collect artifacts": verifier.collect,
            "tests that do not run as root": verifier.user not in _ROOT,
            f"the host's variable {', '.join(needed)}": needed,
        }
        return [name for name, present in features.items() if present]


def variables(given: Mapping[str, str]) -> dict[str, str]:
    """`${NAME:-default}` is always its default, since nothing of the host's environment goes to a task."""
    return {
        name: found[2] or "" if (found := _FROM_THE_HOST.fullmatch(value)) else value for name, value in given.items()
    }


def task_folders(source: object) -> list[Path]:
    """The Harbor tasks that a path is or holds, if it is a path."""
    if not isinstance(source, str | os.PathLike):
        return []
    top = Path(source)
    if top.name == "task.toml" and top.is_file():
        return [top.parent]
    return list(_search(top, 3)) if os.path.isdir(top) else []


def digest_of_parts(folder: Path, parts: tuple[str, ...] = _PARTS) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for part in parts for path in (folder / part, *(folder / part).rglob("*"))):
        if "__pycache__" not in path.parts and (path.is_symlink() or path.is_file()):
            try:
                held = os.readlink(path) if path.is_symlink() else (digest_of(path), path.stat().st_mode & 0o100)
            except OSError as error:
                raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
            digest.update(ascii((path.relative_to(folder).as_posix(), held)).encode())
    return digest.hexdigest()


def _search(folder: Path, depth: int) -> Iterator[Path]:
    if os.path.isfile(folder / "task.toml") or (
        os.path.isfile(folder / "instruction.md") and (folder / "tests").is_dir()
    ):
        yield folder
    elif depth and os.access(folder, os.R_OK):
        for child in sorted(folder.iterdir()):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
                yield from _search(child, depth - 1)


def _megabytes(size: str | None) -> int | None:
    """Older tasks write a size as "2G"."""
    if size is None:
        return None
    if not (found := _SIZE.fullmatch(size)):
        raise ValueError(f"{size!r} is not a size such as '2G'")
    return max(1, int(float(found[1]) * {"K": 1 / 1024, "M": 1, "G": 1024}[found[2].upper()]))
