"""Gives episodes writable copies of images. If its manager dies, the next request starts another."""

import asyncio
import logging
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from workings.sandboxes.errors import SandboxError, SetupError, Unavailable, raise_for
from workings.sandboxes.host.connection import WorkerConnection
from workings.sandboxes.host.image_shell import Image, ImageShell
from workings.sandboxes.host.launch import default_total_memory_mb, start_helper
from workings.sandboxes.limits import Limits
from workings.sandboxes.wire import Message

_log = logging.getLogger(__name__)

IMAGE_LIMITS = Limits(seconds=120, memory_mb=2048, processes=512, disk_mb=10_240)
"""The defaults for a copy of an image. `disk_mb` is for each file."""
_VARIABLES = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}


class ImageSandbox:
    """Made by `open_images`."""

    def __init__(self, kind: str, cache: Path, network: bool, total_memory_mb: int | None) -> None:
        self._kind = "docker" if network and kind == "auto" else kind
        self._network = network
        self._config = {"kind": self._kind, "cache": str(cache.absolute())}
        self._total_memory_mb = total_memory_mb
        self._connection: WorkerConnection | None = None
        self._obstacle: str | None = None
        self._connecting = asyncio.Lock()
        self._once: dict[tuple[str, str], asyncio.Future[Message]] = {}
        self._closed = False

    async def image(self, name: str, context: Path | None = None) -> Image:
        """An image that the engine has. If it lacks one of that name, it is built from `context`, or else pulled."""
        connection = await self._connect()
        if ("image", name) not in self._once:
            found = raise_for(await connection.send({"op": "has_image", "name": name}))["found"]
            if not found and ("image", name) not in self._once:
                _log.warning(f"Building the image in {context}." if context else f"Pulling the image {name}.")
        return Image(**await self._request_once("image", name, name=name, context=context and str(context.absolute())))

    def kinds(self, image: Image, user: str | None = None) -> list[str]:
        """The back ends that may run an image, fastest first."""
        # Under bubblewrap there is one user, who is root and owns every file.
        as_root = image.as_root and user in (None, "0")
        if self._kind == "bubblewrap" and not as_root:
            raise SetupError("The task runs as a user who is not root, which needs --sandbox docker.")
        if self._kind != "auto":
            return [self._kind]
        return ["docker"] if self._obstacle or not as_root else ["bubblewrap", "docker"]

    async def shell(
        self,
        image: Image,
        *,
        kind: str | None = None,
        limits: Limits = IMAGE_LIMITS,
        cpus: float | None = None,
        folder: str | None = None,
        variables: Mapping[str, str] | None = None,
        user: str | None = None,
        network: bool = True,
    ) -> ImageShell:
        """A fresh, writable copy of an image, confined from all others. `network` can deny, and never allow."""
        kind, connection = kind or self.kinds(image, user)[0], await self._connect()
        if kind == "bubblewrap":
            await self._request_once("unpack", image.id, image=image.id)
        home = {"HOME": "/root"} if kind == "bubblewrap" else {}
        settings = {
            "image": image.id,
            "environment": {**_VARIABLES, **home, **image.environment, **(variables or {})},
            "limits": vars(limits),
            "cpus": cpus,
            "network": self._network and network,
            "user": user,
        }
        copyable = kind == "bubblewrap" or not image.volumes
        shell = ImageShell(connection, kind, folder or image.workdir, limits, copyable)
        await shell.start(settings)
        return shell

    async def _request_once(self, op: str, key: str, /, **fields: object) -> Message:
        connection = await self._connect()
        if (op, key) not in self._once:
            self._once[op, key] = connection.send({"op": op, **fields})
        reply = await asyncio.shield(self._once[op, key])
        if "broken" in reply:
            self._once.pop((op, key), None)
        return raise_for(reply)

    async def _connect(self) -> WorkerConnection:
        async with self._connecting:
            if self._closed:
                raise SandboxError("The sandbox is closed.")
            if self._connection is None or not self._connection.alive:
                await self._disconnect()
                ours, theirs = socket.socketpair()
                with theirs:
                    process = start_helper("workings.sandboxes.manager.server", theirs, stderr=subprocess.PIPE)
                connection = WorkerConnection(process, ours.dup(), multiplexed=False)
                config = {**self._config, "total_memory_mb": self._total_memory_mb or default_total_memory_mb()}
                async with connection.starting():
                    self._obstacle = (await connection.boot(ours, config))["obstacle"]
                    if self._obstacle and self._kind == "bubblewrap":
                        raise Unavailable(f"The bubblewrap back end cannot be used: {self._obstacle}.")
                self._connection = connection
            return self._connection

    async def _disconnect(self) -> None:
        self._once.clear()
        if self._connection:
            await self._connection.close()


@asynccontextmanager
async def open_images(
    kind: str = "auto", *, cache: Path, network: bool = False, total_memory_mb: int | None = None
) -> AsyncIterator[ImageSandbox]:
    """Start a manager, and remove all that it made on leaving. Both back ends get their images from a Docker engine.

    Args:
        kind: "bubblewrap", "docker", or "auto" for bubblewrap where it can run an image and Docker otherwise.
        cache: A folder on a local disk, for unpacked images and the episodes' files.
        network: Whether commands may reach the network, which needs Docker.
        total_memory_mb: For all episodes under bubblewrap together. By default half of this machine's.
    """
    if kind not in ("auto", "bubblewrap", "docker"):
        raise SetupError(f"A task with an image cannot run in the sandbox {kind!r}. Choose bubblewrap, docker or auto.")
    if network and kind == "bubblewrap":
        raise Unavailable("Only the docker back end can give a workspace the network.")
    sandbox = ImageSandbox(kind, cache, network, total_memory_mb)
    await sandbox._connect()
    try:
        yield sandbox
    finally:
        sandbox._closed = True
        await sandbox._disconnect()
