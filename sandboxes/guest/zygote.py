"""Prepares the process that every interpreter is a copy of, so that no episode pays for imports or for its filter."""

import gc
import importlib
import os
import resource
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from workings.sandboxes import wire
from workings.sandboxes.errors import SetupError, Unavailable
from workings.sandboxes.guest import cells, grading, home, procfs, shell, tmp
from workings.sandboxes.guest.server import Guest
from workings.sandboxes.kernel import linux, seccomp
from workings.sandboxes.limits import HOME
from workings.sandboxes.wire import Message

_DEFAULT_PRELOAD = ("numpy", "sympy")
_STANDARD = ("collections", "datetime", "decimal", "fractions", "functools", "itertools", "math", "re", "statistics")
_MAX_TASKS_UNSUPERVISED = 2048

# sympy imports much of itself, and works out facts about a symbol, only when it first needs to. Python specialises
# a function's bytecode only after several calls.
_SYMPY_WARM_UP = """
import sympy
x, y = sympy.symbols("x y")
for k in range(1, 13):
    str(sympy.solve(sympy.expand((k * x - 3) * (x + k)), x))
sympy.solve(3 * x**2 + x - 7, x), sympy.solve([sympy.Eq(x + 2 * y, 1), x - y], [x, y])
str(sympy.simplify((x**2 - 1) / (x - 1) + sympy.sin(x) ** 2)), sympy.integrate(x * sympy.exp(x), x), sympy.N(sympy.pi)
"""


def main(channel: socket.socket, root: str, config: Message) -> NoReturn:
    """Tell the supervisor whether all is well, and then fork on request."""
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    os.close(null)
    fork_sibling = linux.sibling_forker()
    tmp.install()
    procfs.install()
    try:
        _preload(config["preload"])
        listeners = _filter(config["container"])
    except SetupError as error:
        channel.sendall(wire.encode(error.as_reply()))
        os._exit(1)
    wire.send_some(channel, wire.encode({}), listeners)
    for listener in listeners:
        os.close(listener)
    os.environ.update(HOME=HOME, PWD=HOME, TMPDIR=HOME)
    shell.remember_environment()
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None
    tmp.begin([root, sys.executable, *sys.path])
    sys.path.insert(0, HOME)
    sys.argv[:] = [""]
    sys.dont_write_bytecode = True
    home.disguise()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (home.MAX_FDS, home.MAX_FDS))
    guest = Guest(channel, fork_sibling)
    gc.collect()
    _filling = _fill_gaps()
    gc.freeze()  # A collection writes to every object that it visits, and so would unshare its page.
    linux.use_huge_pages()
    guest.serve()


def _preload(names: list[str] | None) -> None:
    for name in grading.MODULES:
        importlib.import_module(f"{grading.__name__}.{name}")
    importlib.import_module("workings.sandboxes.guest.hosting")
    for name in (*_STANDARD, *(_DEFAULT_PRELOAD if names is None else names)):
        try:
            importlib.import_module(name)
        except Exception as error:
            if names is not None:
                raise SetupError(f"The module {name} cannot be preloaded in the sandbox: {error}") from error
    if "sympy" in sys.modules:
        cells.Notebook().run(_SYMPY_WARM_UP)


def _fill_gaps() -> list[bytes]:
    """Objects that take up the free places in the heap, so that a fork's new ones share a few fresh pages."""
    return [bytes(size) for size in range(1, 480, 16) for _ in range(6000 if size < 160 else 300)]


def _filter(own_users: bool) -> list[int]:
    """Install the filter, and return the descriptor that the supervisor listens on, if the kernel can give one."""
    with suppress(OSError):
        return [seccomp.install(supervised=True)]
    try:
        if own_users:  # These keep episodes apart without a listener, as under gVisor.
            seccomp.install(supervised=False)
            resource.setrlimit(resource.RLIMIT_NPROC, (_MAX_TASKS_UNSUPERVISED,) * 2)
            return []
    except OSError as error:
        raise SetupError(f"The container's runtime does not allow a seccomp filter ({error.strerror}).") from error
    raise Unavailable("This system does not allow a seccomp filter with a listener.")
