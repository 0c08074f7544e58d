"""The bubblewrap back end: each episode's root is an overlay, and a fork stacks one more layer."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from workings.sandboxes import wire
from workings.sandboxes.kernel import seccomp
from workings.sandboxes.manager.memory import MemoryWatch
from workings.sandboxes.manager.mounts import Mounts
from workings.sandboxes.manager.root import (
    CONTROL,
    OUTPUT,
    READY,
    REPLIES,
    SHARED_MEMORY_BYTES,
    Changes,
    Root,
    RootSettings,
    Snapshot,
    TooDeep,
)
from workings.sandboxes.supervisor import folders

_MAX_LAYERS = 450
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID")
# fmt: off
_CONFINEMENT = (
    "--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--hostname", "sandbox", "--as-pid-1",
    "--die-with-parent", "--new-session", "--cap-drop", "ALL",
    *(word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")),
    "--proc", "/proc", "--dev", "/dev", "--size", str(SHARED_MEMORY_BYTES), "--tmpfs", "/dev/shm",
    "--remount-ro", "/dev", "--chdir", "/",
)
# fmt: on
_FILTER = seccomp.for_workspaces()


class Bubblewrap:
    """What all of a manager's overlays share."""

    def __init__(self, folder: Path, total_memory_mb: int) -> None:
        self.mounts = Mounts(folder)
        self.memory = MemoryWatch(total_memory_mb)
        self._program = shutil.which("bwrap") or "bwrap"
        self.top_layer = self.mounts.new_folder()
        """What Docker adds to an image when it starts a container."""
        for name in ("dev", "etc", "proc"):
            os.mkdir(f"{self.top_layer}/{name}")
        Path(self.top_layer, "etc/hosts").write_text("127.0.0.1 localhost sandbox\n::1 ip6-localhost\n")
        for path in Path(self.top_layer).rglob("*"):
            os.chown(path, self.mounts.owner, self.mounts.owner)

    def spawn(self, arguments: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        if owner := self.mounts.owner:
            options |= {"user": owner, "group": owner, "extra_groups": []}
        return subprocess.Popen([self._program, *arguments], env={}, cwd="/", **options)


def obstacle(folder: Path) -> str | None:
    """Why bubblewrap cannot be used here, if it cannot. It is tried in a child, which leaves this process as it was."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    read_end, write_end = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            (trial := folder / "trial").mkdir()
            mounts = (backend := Bubblewrap(trial, 0)).mounts
            mounts.mount([backend.top_layer], mounts.new_folder(), mounts.new_folder())
            if backend.spawn(["--ro-bind", "/", "/", *_CONFINEMENT, "/bin/true"], stderr=write_end).wait():
                os.write(write_end, b" (it takes version 0.7 or later)")
        except Exception as error:
            os.write(write_end, f"user namespaces or overlays are not allowed here ({error})".encode())
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end) as said:
        reason = " ".join(said.read().split())
    os.waitpid(pid, 0)
    return reason or None


class OverlayRoot(Root):
    def __init__(self, backend: Bubblewrap, image: list[str], settings: RootSettings, base: Snapshot | None) -> None:
        super().__init__(settings, base)
        self._backend = backend
        self._image = image
        self._upper: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._shell: int | None = None
        self._running = ExitStack()
        """What lasts as long as the control shell."""
        self._removals: list[asyncio.Future[None]] = []

    def child(self, settings: RootSettings, base: Snapshot | None) -> Root:
        return OverlayRoot(self._backend, self._image, settings, base)

    def ulimits(self) -> str:
        return f"{super().ulimits()} -u {self.settings.limits.processes + 1}"

    async def start(self) -> None:
        mounts, running = self._backend.mounts, self._running
        self._upper = self._upper or mounts.new_folder()
        running.callback(self._discard, work := mounts.new_folder())
        root = mounts.mount([*self._own_layers(), self._backend.top_layer, *self._image], self._upper, work)
        self._staged = running.enter_context(ExitStack())
        self._staged.callback(mounts.unmount, root)
        theirs = ExitStack()
        self.stream, inner = socket.socketpair()
        self.stream.setblocking(False)
        running.enter_context(self.stream)
        theirs.enter_context(inner)
        # Pipes that its user owns, since a command could not open /dev/stderr on a socket.
        pipes = [os.pipe() for _ in range(3)]
        for read_end, write_end in pipes:
            running.callback(os.close, read_end)
            theirs.callback(os.close, write_end)
            os.set_blocking(read_end, False)
            os.fchown(write_end, mounts.owner, mounts.owner)
        (output, printed), (replies, errors), (self._info, info) = pipes
        self._channels = {OUTPUT: output, REPLIES: replies}
        theirs.callback(os.close, program := os.memfd_create("filter"))
        os.pwrite(program, _FILTER, 0)
        variables = [word for pair in self.settings.environment.items() for word in ("--setenv", *pair)]
        arguments = ["--bind", root, "/", *_CONFINEMENT, "--seccomp", str(program), "--info-fd", str(info), *variables]
        with theirs:
            self._process = self._backend.spawn(
                [*arguments, "--", "bash", "--norc", "-c", CONTROL, "bash", self.ulimits(), READY],
                stdin=inner,
                stdout=printed,
                stderr=errors,
                pass_fds=(info, program),
            )

    def started(self) -> None:
        self._staged.close()  # bubblewrap has its own mount now, and is slower to start for each one that we keep.
        self._pid = json.loads(os.read(self._info, wire.READ_BYTES))["child-pid"]
        self._shell = os.pidfd_open(self._pid)
        self._running.callback(os.close, self._shell)
        self._running.callback(self._backend.memory.forget, self)

    def looks_idle(self) -> bool:
        with suppress(OSError):
            processes, shared = (os.listdir(f"/proc/{self._pid}/root/{name}") for name in ("proc", "dev/shm"))
            return list(filter(str.isdigit, processes)) == ["1"] and not shared
        return False

    def watch(self, running: bool) -> None:
        if self.stream:
            self._backend.memory.watch(self, self._pid, running)

    async def stop(self) -> None:
        if self._process:
            if self._shell is None:
                self._process.kill()
            self._signal(signal.SIGKILL)  # The kernel then kills all that it has started.
            await _exit_of(self._process)
        self.stream = self._process = self._shell = None
        self._running.close()

    async def receive(self, channel: int) -> bytes:
        while True:
            await _readable(self._channels[channel])
            with suppress(BlockingIOError):  # A command can open the pipe too, and take what was there.
                return os.read(self._channels[channel], wire.READ_BYTES)

    async def interrupt(self) -> None:
        self._signal(signal.SIGUSR1)

    async def snapshot(self, *, with_changes: bool) -> Snapshot | None:
        if self._upper:
            if len(self._own_layers()) + len(self._image) >= _MAX_LAYERS + (self.stream is None):
                raise TooDeep
            await self.stop()  # It starts again, on a new layer, when it is next used.
            self.base, self._upper = Snapshot(self._upper, self.base), None
        return self.base

    async def changes(self) -> Changes:
        layers = [*filter(None, [self._upper]), *self._own_layers()]

        def find() -> Changes:
            paths = {path for layer in layers for path in _files(layer)}
            return {path: any(os.path.lexists(layer + path) for layer in self._image) for path in paths}

        return await asyncio.to_thread(find)

    async def remove(self) -> None:
        await self.stop()
        if self._upper:
            self._discard(self._upper)
        await asyncio.gather(*self._removals, self.release(self.base))

    def _discard(self, folder: str) -> None:
        """Removing a folder can wait for the disk, which would hold up a fork and every other workspace."""
        self._removals.append(asyncio.get_running_loop().run_in_executor(None, folders.remove, folder))

    def _remove_snapshot(self, name: str) -> None:
        folders.remove(name)

    def _own_layers(self) -> list[str]:
        return [snapshot.name for snapshot in self.base.chain()] if self.base else []

    def _signal(self, number: int) -> None:
        if self._shell is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._shell, number)


async def _readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


async def _exit_of(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        fd = os.pidfd_open(process.pid)
        try:
            await _readable(fd)
        finally:
            os.close(fd)
        process.wait()


def _files(layer: str) -> Iterator[str]:
    """All but the folders of a layer. A deleted file is there too, as a device."""
    pending = [""]
    while pending:
        folder = pending.pop()
        with suppress(OSError), os.scandir(layer + folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{folder}/{entry.name}")
                else:
                    yield f"{folder}/{entry.name}"
