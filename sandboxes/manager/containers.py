"""The Docker back end: a container for each episode, and a committed image for each snapshot."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import docker
from docker.errors import APIError, NotFound

from workings.sandboxes import wire
from workings.sandboxes.limits import MB
from workings.sandboxes.manager.root import (
    CONTROL,
    OUTPUT,
    READY,
    REPLIES,
    SHARED_MEMORY_BYTES,
    Broken,
    Changes,
    Root,
    RootSettings,
    Snapshot,
    TooDeep,
    held,
)

_LABEL = "workings.workspace"
_ADDED = 1
_MAX_BACKLOG_BYTES = MB


class ContainerRoot(Root):
    def __init__(
        self, client: docker.DockerClient, session: str, settings: RootSettings, base: Snapshot | None
    ) -> None:
        super().__init__(settings, base)
        self._client = client
        self._session = session
        self._container: Any = None
        self._latest: Snapshot | None = None
        self._frames = bytearray()
        self._backlog = {OUTPUT: b"", REPLIES: b""}

    def child(self, settings: RootSettings, base: Snapshot | None) -> Root:
        return ContainerRoot(self._client, self._session, settings, base)

    async def start(self) -> None:
        self._frames.clear()
        self.stream = await asyncio.to_thread(self._start)

    async def stop(self) -> None:
        self._hang_up()
        if self._container:
            await asyncio.to_thread(self._stop)

    async def receive(self, channel: int) -> bytes:
        assert self.stream
        while not self._backlog[channel]:
            if not (data := await asyncio.get_running_loop().sock_recv(self.stream, wire.READ_BYTES)):
                return b""
            self._frames += data
            for is_output, part in wire.take_docker_frames(self._frames):
                key = OUTPUT if is_output else REPLIES
                self._backlog[key] = (self._backlog[key] + part)[-_MAX_BACKLOG_BYTES:]
        data, self._backlog[channel] = self._backlog[channel], b""
        return data

    async def interrupt(self) -> None:
        with _unless_stopped():
            await asyncio.to_thread(self._container.kill, "SIGUSR1")

    async def snapshot(self, *, with_changes: bool) -> Snapshot | None:
        if self._container is None:
            return self.base
        try:  # Nothing is running, so it need not be paused.
            image = await asyncio.to_thread(self._client.api.commit, self._container.id, pause=False)
        except APIError as error:
            if "max depth" in str(error):
                raise TooDeep from error
            raise
        # The engine walks the whole image for this, which takes longer than all the rest. The fork can start meanwhile.
        changes = asyncio.create_task(asyncio.to_thread(self._own_changes)) if with_changes else None
        older, self._latest = self._latest, Snapshot(image["Id"], held(self.base), changes)
        await self.release(older)
        return self._latest

    async def wait_for_snapshot(self) -> None:
        if self._latest and self._latest.changes:
            await asyncio.wait([self._latest.changes])

    async def changes(self) -> Changes:
        found = await asyncio.to_thread(self._own_changes) if self._container else {}
        for snapshot in self.base.chain() if self.base else ():
            found |= await asyncio.shield(snapshot.changes) if snapshot.changes else {}
        return found

    async def remove(self) -> None:
        self._hang_up()
        await self.wait_for_snapshot()
        if self._container:
            with suppress(NotFound):
                await asyncio.to_thread(self._container.remove, force=True, v=True)
        await self.release(self._latest)
        await self.release(self.base)

    def _remove_snapshot(self, name: str) -> None:
        with suppress(NotFound):
            self._client.images.remove(name, noprune=True)

    def _start(self) -> socket.socket:
        restarting = self._container is not None
        if not restarting:
            self._container = self._create()
        attached = self._container.attach_socket(params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        stream = socket.socket(fileno=os.dup(attached.fileno()))
        attached._response.close()
        stream.setblocking(False)
        try:
            self._container.start()
        except APIError as error:
            stream.close()
            if error.status_code == 400:  # The engine's word for a program that is missing or cannot be run.
                raise Broken(error.explanation) from error
            raise
        return stream

    def _create(self) -> Any:
        settings, memory = self.settings, self.settings.limits.memory_mb * MB
        return self._client.containers.create(
            self.base.name if self.base else settings.image,
            entrypoint=["bash", "--norc", "-c", CONTROL, "bash"],
            command=[self.ulimits(), READY],
            environment=settings.environment,
            user=settings.user,
            use_config_proxy=False,  # Proxy addresses may hold passwords.
            labels={_LABEL: self._session},
            hostname="sandbox",
            working_dir="/",
            stdin_open=True,
            log_config={"type": "none"},  # type: ignore[arg-type]
            healthcheck={"test": ["NONE"]},
            network_mode="bridge" if settings.network else "none",
            mem_limit=memory,
            memswap_limit=memory,
            oom_score_adj=1000,  # If the machine runs out, the kernel picks an episode, and not the model's server.
            shm_size=SHARED_MEMORY_BYTES,
            pids_limit=settings.limits.processes + 1,
            nano_cpus=int((settings.cpus or 0) * 1e9),
            cap_drop=["MKNOD", "NET_RAW"],
        )

    def _stop(self) -> None:
        with _unless_stopped():
            self._container.kill()
        self._container.wait()

    def _own_changes(self) -> Changes:
        entries = {entry["Path"]: entry["Kind"] != _ADDED for entry in self._container.diff() or ()}
        folders = {path.rpartition("/")[0] for path in entries}
        return {path: existed for path, existed in entries.items() if path not in folders}

    def _hang_up(self) -> None:
        if self.stream:
            self.stream.close()
            self.stream = None


def remove_all(client: docker.DockerClient, session: str) -> None:
    """Remove the containers and snapshots of a manager that has ended."""
    label: Any = {"label": f"{_LABEL}={session}"}
    for container in client.api.containers(all=True, quiet=True, filters=label):
        with suppress(NotFound):
            client.api.remove_container(container["Id"], force=True, v=True)
    # Only a snapshot with none on top of it is listed, and can be removed.
    while images := client.api.images(quiet=True, filters=label):
        for image in images:
            client.api.remove_image(image, force=True, noprune=True)


@contextmanager
def _unless_stopped() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if error.status_code != 409 and "not running" not in str(error):
            raise
