"""What the two back ends share: a writable root with a control shell in it, and snapshots that forks start from."""

import asyncio
import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib.resources import files

from workings.sandboxes.limits import MB, Limits

CONTROL = files("workings.sandboxes.guest").joinpath("control.sh").read_text(encoding="utf-8")
READY = "control-shell-is-ready"
OUTPUT, REPLIES = 1, 3
"""The channels: one that all the episode's processes print to, and one for the manager's own scripts."""
SHARED_MEMORY_BYTES = 64 * MB

Changes = dict[str, bool]
"""Each file that differs from the image, and whether the image has a file of that name."""


class Broken(Exception):
    """The root's files no longer let a shell start."""


class TooDeep(Exception):
    """No more layers can be stacked."""


@dataclass(frozen=True)
class RootSettings:
    image: str
    """The engine's id for it."""
    environment: dict[str, str]
    limits: Limits
    cpus: float | None
    network: bool
    user: str | None


@dataclass(eq=False)
class Snapshot:
    """A read-only layer. It is removed when no root and no other snapshot stands on it."""

    name: str
    parent: "Snapshot | None"
    changes: "asyncio.Task[Changes] | None" = None
    users: int = 1

    def chain(self) -> list["Snapshot"]:
        """This snapshot and those under it, from the top."""
        chain = [self]
        while parent := chain[-1].parent:
            chain.append(parent)
        return chain


def held(snapshot: Snapshot | None) -> Snapshot | None:
    if snapshot:
        snapshot.users += 1
    return snapshot


class Root(ABC):
    def __init__(self, settings: RootSettings, base: Snapshot | None) -> None:
        self.settings = settings
        self.base = held(base)
        self.stream: socket.socket | None = None
        """The control shell's input, while it runs."""
        self.evicted: str | None = None
        """Why a process was killed through no fault of its own."""

    @abstractmethod
    async def start(self) -> None:
        """Start the control shell on the files as they are."""

    @abstractmethod
    async def stop(self) -> None:
        """Kill every process, and keep the files."""

    @abstractmethod
    async def receive(self, channel: int) -> bytes:
        """The next bytes on a channel, or none if the control shell has ended."""

    @abstractmethod
    async def interrupt(self) -> None:
        """Send the control shell SIGUSR1."""

    @abstractmethod
    async def snapshot(self, *, with_changes: bool) -> Snapshot | None:
        """The files as they are now, held until the next snapshot. Without `with_changes`, its list may be empty."""

    @abstractmethod
    async def changes(self) -> Changes: ...

    @abstractmethod
    async def remove(self) -> None: ...

    @abstractmethod
    def child(self, settings: RootSettings, base: Snapshot | None) -> "Root": ...

    @abstractmethod
    def _remove_snapshot(self, name: str) -> None: ...

    async def wait_for_snapshot(self) -> None:  # noqa: B027 - only one back end needs it
        """Wait until the files may change again."""

    def looks_idle(self) -> bool:
        """Whether it can be seen from outside that only the control shell runs, and that shared memory is empty."""
        return False

    def started(self) -> None:  # noqa: B027 - only one back end needs it
        """The control shell has given its first answer."""

    def watch(self, running: bool) -> None:  # noqa: B027 - Docker holds the limits itself
        """A script starts or ends."""

    def ulimits(self) -> str:
        return f"-c 0 -f {self.settings.limits.disk_mb * 1024}"

    async def release(self, snapshot: Snapshot | None) -> None:
        while snapshot:
            snapshot.users -= 1
            if snapshot.users:
                return
            await asyncio.to_thread(self._remove_snapshot, snapshot.name)
            snapshot = snapshot.parent
