"""Starts the worker inside a boundary: a Docker container, or Linux's own confinement on this machine."""

import asyncio
import functools
import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import files

from workings.sandboxes import grading, wire
from workings.sandboxes.connection import Connection
from workings.sandboxes.errors import SandboxError, SetupError, Unavailable, raise_for
from workings.sandboxes.wire import Message

_log = logging.getLogger(__name__)

# fmt: off
WORKER = (
    "cells", "clock", "errors", "folders", "gate", "guest", "home", "landlock", "limits", "linux", "output",
    "patches", "process", "seccomp", "supervisor", "tmp", "usage", "warden", "wire", "worker", "zygote",
    "grading", *(f"grading.{name}" for name in grading.MODULES),
)
# fmt: on

_PACKAGE_FOLDERS = ("/site-packages", "/dist-packages")

# All that the worker's environment holds, beside an image's own settings. None of it comes from the host's.
_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "USER": "sandbox",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    "MPLBACKEND": "Agg",
    "COLUMNS": "200",  # At 80, pandas hides most columns of a table.
    "MALLOC_ARENA_MAX": "1",  # Each further arena would take 64 MB of the memory limit.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Importing pandas would start a thread for Arrow's allocator, and an interpreter with threads is slow to fork.
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


@dataclass(frozen=True, slots=True)
class Options:
    image: str | None
    packages: tuple[str, ...]
    preload: tuple[str, ...] | None
    runtime: str | None


async def start_docker(options: Options) -> Connection:
    if sys.platform == "win32":
        raise SetupError("The sandbox does not run on Windows itself. Run Workings under WSL 2.")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    control, theirs = socket.socketpair()
    with theirs:
        helper = subprocess.Popen(
            [sys.executable, "-P", "-m", "workings.sandboxes.container"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
        )
    connection = Connection(helper, control, multiplexed=True)
    async with connection.starting():
        request = {"image": options.image, "packages": options.packages, "runtime": options.runtime}
        control.sendall(wire.encode(request | {"arguments": _arguments(), "environment": _ENVIRONMENT}))
        try:
            reply, fds = await asyncio.to_thread(wire.receive, control)
            while "notice" in reply:
                _log.warning(reply["notice"])
                control.sendall(b"\n")
                reply, fds = await asyncio.to_thread(wire.receive, control)
        except (EOFError, OSError):
            raise SandboxError("The process that starts the container ended early.") from None
        connection.container = raise_for(reply)["container"]
        os.set_inheritable(fds[0], False)
        await connection.boot(socket.socket(fileno=fds[0]), _config(options, folder="/tmp", container=True))
    return connection


async def start_local(options: Options) -> Connection:
    if sys.platform != "linux":
        raise Unavailable("The local sandbox needs Linux.")
    _check_installed(options.packages)
    # Packages may lie outside Python's own folders: in the user's home, or in an environment under this one.
    import_paths = [path for path in sys.path if os.path.isabs(path) and path.endswith(_PACKAGE_FOLDERS)]
    config = _config(options, folder=os.path.realpath(tempfile.gettempdir()), container=False)
    ours, theirs = socket.socketpair()
    with theirs:
        worker = subprocess.Popen(
            [sys.executable, *_arguments()],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.PIPE,
            cwd="/",
            env=_ENVIRONMENT | {"PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin"},
            start_new_session=True,
        )
    connection = Connection(worker, ours.dup(), multiplexed=False)
    async with connection.starting():
        await connection.boot(ours, config | {"import_paths": import_paths, "project": os.getcwd()})
    return connection


def _check_installed(packages: tuple[str, ...]) -> None:
    for package in packages:
        from importlib import metadata

        if not list(metadata.distributions(name=re.split(r"[^\w.-]", package)[0])):
            raise SetupError(f"The local sandbox uses this environment's packages. Run: pip install '{package}'")


def _config(options: Options, *, folder: str, container: bool) -> Message:
    sources = {"workings": "", "workings.sandboxes": ""}
    sources |= {f"workings.sandboxes.{name}": _source(name) for name in WORKER}
    return {
        "sources": sources,
        "preload": options.preload,
        "folder": folder,
        "container": container,
        "import_paths": [],
    }


def _arguments() -> list[str]:
    return ["-s", "-c", _source("boot")]


@functools.cache
def _source(name: str) -> str:
    folder, path = files("workings.sandboxes"), name.replace(".", "/")
    file = folder / path / "__init__.py" if (folder / path).is_dir() else folder / f"{path}.py"
    return file.read_text(encoding="utf-8")
