"""A pool of Ray actors. Each makes its own kit, with its own sandbox, and runs the jobs that a local pool would.

Jobs and results travel through Ray, and only the scheduling process writes, so no filesystem is shared. The jobs of
a lost worker fail, and it gets no more until Ray has started it again on a node that lives.
"""

import asyncio
import logging
import os
import site
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from workings.concurrency import together
from workings.errors import InfrastructureError, UsageError, WorkingsError, missing_extra
from workings.rewards.loading import explain
from workings.runs.files import encode
from workings.runs.pool import Job, Kit, Limits, LocalPool
from workings.runs.rollout import describe

T = TypeVar("T")

PRIVATE = "local"
"""The address that asks for a cluster of one node, started for the run."""

_CPUS_PER_WORKER = 4
_WAIT_FOR_WORKER_SECONDS = 60
_CLOSE_SECONDS = _KNOCK_SECONDS = 10


class _Restarted(InfrastructureError):
    """Ray restarts an idle worker without anyone noticing, and the new one has not been opened."""


class _Worker:
    """The actor. It returns errors and does not raise them, so that they arrive as themselves."""

    def __init__(self, make: Callable[[], Kit], limits: Limits, environment: dict[str, str]) -> None:
        os.environ.update(environment)
        self._make, self._limits = make, limits
        self._kit: Kit | None = None
        self._pool: LocalPool | None = None
        self._opened = False
        self._door = asyncio.Lock()

    def _local(self) -> LocalPool:
        if self._pool is None:
            self._kit = self._make()
            self._pool = LocalPool(self._kit, self._limits)
        return self._pool

    async def open(self, breadth: int) -> tuple[int, bytes] | WorkingsError:
        """How many jobs it takes at once, and what it makes them with."""
        try:
            await self._local().open(breadth)
            self._opened = True
            return self._local().capacity, encode(await self._local().start(describe))
        except Exception as error:
            return _portable(error)

    async def run(self, job: Job[T], opened: bool) -> T | WorkingsError:
        if opened and not self._opened:
            return _Restarted("Ray had restarted it.")
        try:
            pool = self._local()
            async with self._door:
                while not pool.has_room():
                    pool.changed.clear()
                    await pool.changed.wait()
                task = pool.start(job)
            return await task
        except Exception as error:
            return _portable(error)

    async def close(self) -> None:
        if self._kit:
            await self._kit.aclose()


def _portable(error: Exception) -> WorkingsError:
    kind = UsageError if isinstance(error, UsageError) else InfrastructureError
    return kind(str(error) if isinstance(error, WorkingsError) else explain(error))


def _not_started(error: Exception) -> InfrastructureError:
    return InfrastructureError(f"A Ray worker did not start. Is Workings installed there? {error}")


async def _result(reference: Any) -> Any:
    result = await reference
    if isinstance(result, WorkingsError):
        raise result
    return result


@dataclass(slots=True, eq=False)
class _Remote:
    actor: Any
    capacity: int = 1
    load: int = 0
    returning: asyncio.Task[None] | None = None
    """While it is lost: the wait for it to be back."""


class ClusterPool:
    unfinished_tokens = 0

    def __init__(self, actors: list[Any]) -> None:
        self.changed = asyncio.Event()
        self._remotes = [_Remote(actor) for actor in actors]
        self._made_with: bytes | None = None
        self._breadth = 1
        self._running = 0

    async def open(self, breadth: int = 1) -> None:
        from ray.exceptions import RayError

        self._breadth = breadth
        try:
            await together(map(self._join, self._remotes))
        except RayError as error:
            raise _not_started(error) from error

    def has_room(self) -> bool:
        return self._running < sum(remote.capacity for remote in self._present())

    def start(self, job: Job[T]) -> asyncio.Task[T]:
        def leave(_: object) -> None:
            self._running -= 1
            self.changed.set()

        self._running += 1
        task = asyncio.create_task(self._run(job))
        task.add_done_callback(leave)
        return task

    async def aclose(self) -> None:
        import ray

        for remote in self._remotes:
            if remote.returning:
                remote.returning.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await asyncio.gather(*(each.actor.close.remote() for each in self._present()), return_exceptions=True)
        for remote in self._remotes:
            ray.kill(remote.actor)

    def _present(self) -> list[_Remote]:
        return [remote for remote in self._remotes if remote.returning is None or remote.returning.done()]

    async def _join(self, remote: _Remote) -> None:
        remote.capacity, made_with = await _result(remote.actor.open.remote(self._breadth))
        self._made_with = self._made_with or made_with
        if made_with != self._made_with:
            raise UsageError(
                "The workers differ in their model, tools or sandbox, so the run could not say which it used. "
                "Set the nodes up alike, or choose with --sandbox."
            )

    async def _run(self, job: Job[T]) -> T:
        # Not every loss is a `RayActorError`: a worker that Ray kills to free memory gives an `OutOfMemoryError`.
        from ray.exceptions import RayError

        if not self._present():
            waits = [remote.returning for remote in self._remotes if remote.returning]
            await asyncio.wait(waits, timeout=_WAIT_FOR_WORKER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        remote = min(self._present(), key=lambda remote: remote.load / remote.capacity, default=None)
        if remote is None:
            raise InfrastructureError("No Ray worker is left.")
        remote.load += 1
        try:
            result: T = await _result(remote.actor.run.remote(job, self._made_with is not None))
            return result
        except (RayError, _Restarted) as error:
            if self._made_with is None:
                raise _not_started(error) from error
            if remote in self._present():
                remote.returning = asyncio.create_task(self._await_return(remote))
            first_line = str(error).partition("\n")[0]
            raise InfrastructureError(f"A Ray worker was lost: {first_line}") from error
        finally:
            remote.load -= 1

    async def _await_return(self, remote: _Remote) -> None:
        from ray.exceptions import RayError

        while True:
            await asyncio.sleep(1)
            with suppress(RayError, WorkingsError):
                await self._join(remote)
                self.changed.set()
                return


@asynccontextmanager
async def open_cluster(
    make: Callable[[], Kit], limits: Limits, address: str, workers: int | None
) -> AsyncIterator[ClusterPool]:
    if workers is not None and workers < 1:
        raise UsageError(f"ray_workers must be 1 or more, not {workers}.")
    environment = {name: value for name, value in os.environ.items() if name.startswith("WORKINGS_")}
    if address == PRIVATE:
        environment["HOME"] = str(Path.home())
    with _connected(address) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # Workers mostly wait, and reserve no CPU, so that those of a lost node always find room on another.
        # They do ask for a little memory: Ray puts an actor that asks for nothing on a random node.
        kind = ray.remote(num_cpus=0, memory=2**20, max_restarts=-1, max_concurrency=1_000_000)(_Worker)
        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in _places(ray.nodes(), workers)]
        environment["WORKINGS_WORKERS"] = str(len(places))  # They share out each API's rate and quota.
        pool = ClusterPool([kind.options(scheduling_strategy=at).remote(make, limits, environment) for at in places])
        try:
            yield pool
        finally:
            await pool.aclose()


def _places(nodes: list[dict[str, Any]], workers: int | None) -> list[str]:
    """A node's id for each worker."""
    cpus = {node["NodeID"]: node["Resources"]["CPU"] for node in nodes if node["Alive"] and "CPU" in node["Resources"]}
    if not cpus:
        raise UsageError("The Ray cluster has no node with a CPU.")
    if workers:
        return list(islice(cycle(cpus), workers))
    return [node for node, count in cpus.items() for _ in range(max(int(count) // _CPUS_PER_WORKER, 1))]


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    with ExitStack() as stack:
        private = stack.enter_context(private_environment()) if address == PRIVATE else {}
        with _environment(private):
            try:
                import ray
            except ImportError as error:
                raise missing_extra("--ray", "ray") from error
            if not ray.is_initialized():
                # Ray would keep a process ready for each CPU, and we use none of them.
                own = {"include_dashboard": False, "_system_config": {"enable_worker_prestart": False}}
                try:
                    _knock(address)
                    ray.init(address, logging_level=logging.ERROR, **own if private else {})
                except (OSError, RuntimeError, ValueError) as error:
                    raise UsageError(f"Cannot use the Ray cluster at {address}: {error}") from error
                stack.callback(ray.shutdown)
        yield ray


def _knock(address: str) -> None:
    """Ray itself goes on trying a wrong address for minutes."""
    head = urlsplit(address if "//" in address else f"//{address}")
    if head.port:
        socket.create_connection((head.hostname, head.port), _KNOCK_SECONDS).close()


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Variables under which Ray, imported and started afresh, listens only on loopback and contacts nothing.

    Even with usage statistics off, Ray's head asks the clouds' metadata services where it is, unless its home folder
    holds a cluster's description. So it gets a home with an empty one, for as long as it runs.
    """
    with tempfile.TemporaryDirectory(prefix="workings-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this makes a node's address the loopback one.
        }


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ.update(before)
