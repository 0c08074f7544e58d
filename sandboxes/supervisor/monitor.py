"""One interpreter, from the supervisor's side: its process, its folder and its limits.

The whole group is stopped between requests, so only interpreters with a request in hand need watching.
"""

import asyncio
import os
import shutil
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from workings.sandboxes.errors import SandboxError
from workings.sandboxes.kernel.landlock import Landlock
from workings.sandboxes.kernel.users import acting_as
from workings.sandboxes.limits import HOME, MB, Limits
from workings.sandboxes.supervisor import folders, usage
from workings.sandboxes.supervisor.folders import Family
from workings.sandboxes.supervisor.job import GuestJob
from workings.sandboxes.supervisor.output import OutputPipe
from workings.sandboxes.supervisor.process import Process, Zygote
from workings.sandboxes.wire import Message

_HOUSEKEEPING_SECONDS = 60
"""For our own requests, such as copying a folder. A cell may have left a hook that never returns."""
_MAX_REFUSALS = 200


class ProcessKilled(SandboxError):
    """The process was killed from outside, through no fault of its code."""


@dataclass
class SharedState:
    """What all monitors have in common."""

    zygote: Zygote
    landlock: Landlock | None
    supervised: bool = False
    """Whether `may_spawn` is asked before each process starts."""
    by_group: dict[int, "InterpreterMonitor"] = field(default_factory=dict)
    jobs: dict["InterpreterMonitor", "GuestJob"] = field(default_factory=dict)
    oom_kills: int = field(default_factory=usage.oom_kills)
    """A recent count."""


class InterpreterMonitor:
    def __init__(self, shared: SharedState, family: Family, limits: Limits, seed: int) -> None:
        self.family = family
        self.limits = limits
        self.seed = seed
        self.folder = family.add()
        self.partner: InterpreterMonitor | None = None
        self.turn = asyncio.Lock()
        """Held through each request."""
        self.interrupted = False
        self.closed = False
        self.memory = 0
        """Its share of the machine's, in bytes, when it was last measured."""
        self._shared = shared
        self._has_spawned = False
        self._live: tuple[Process, OutputPipe] | None = None

    @property
    def pid(self) -> int | None:
        return self._live[0].pid if self._live and self._live[0].connected else None

    @property
    def busy(self) -> bool:
        return self in self._shared.jobs

    async def start(self, peer: socket.socket | None = None) -> tuple[Process, OutputPipe]:
        """Confine a fresh process to the folder."""
        process = await self._shared.zygote.take()
        landlock = self._shared.landlock
        rules = [landlock.ruleset(self.family.folder)] if landlock else []
        request = {"op": "begin", "uid": self.family.uid, "seed": self.seed, "landlock": bool(rules)}
        try:
            reply = await self._install(process, request, [*rules, peer.fileno()] if peer else rules)
        finally:
            for fd in rules:
                os.close(fd)
        if self._live is None or "failed" in reply:
            raise SandboxError(f"an interpreter could not be confined ({reply.get('failed')})")
        return self._live

    async def run(self, code: str, seconds: float) -> Message:
        reply, job = await self._ask({"op": "run", "code": code}, seconds)
        limit = job.stopped_for or self._left_over_limit(job.process)
        if limit:
            self._clean_up(job)
        text, cut = job.output.take(stopped=limit is not None)
        result = {"output": text.replace(self.folder, HOME), "cut": cut, "stopped_for": limit}
        if reply is None or not job.process.connected:
            return result | await self._explain_exit(job)
        error, hit = reply.get("error", reply.get("failed")), reply.get("limit")
        if error and shutil.disk_usage(self.family.folder).free < MB:
            raise SandboxError("the disk that all episodes share is full")
        return result | {
            "error": None if error is None else str(error).replace(self.folder, HOME),
            "limit": "processes" if job.refusals else hit if hit in ("memory", "disk") else None,
        }

    async def housekeep(self, request: Message) -> Message:
        """Have the interpreter move a file or describe itself. It does so inside its confinement."""
        reply, _ = await self._ask(request, _HOUSEKEEPING_SECONDS)
        if request["op"] == "put" and not self._fits():
            for name in (request["name"], *request.get("more", ())):
                await self._ask({"op": "delete", "name": name}, _HOUSEKEEPING_SECONDS)
            return {"failed": f"it would pass the disk limit of {self.limits.disk_mb} MB"}
        if reply is None:
            return {"failed": "the interpreter ended"}
        # Any other key could pass for a word of the supervisor's own.
        return {key: reply[key] for key in ("failed", "data", "sizes", "digests") if key in reply}

    async def fork(self, child: "InterpreterMonitor") -> bool:
        """Make `child` a copy of this interpreter. False if a copy of the process would not be a true one."""
        process, _ = await self._awake()
        if not self._alone(process):
            await self._ask({"op": "pause"}, self.limits.seconds)  # A thread that was joined may be about to end.
            if not self._alone(process):
                return False
        ours, theirs = socket.socketpair()
        with theirs:
            reply, _ = await self._ask({"op": "fork"}, self.limits.seconds, [theirs.fileno()])
        if (copy := process.adopt(reply, ours)) is None:
            return False
        # If the folder's real name has got into the state, it now leads nowhere, and so not from one side to the other.
        self.folder = self.family.rename(self.folder)
        return "failed" not in await child._install(copy, {"op": "diverge"})

    async def copy_files(self, child: "InterpreterMonitor") -> Message:
        """Kill what this interpreter has started, and give a fresh one a copy of its folder."""
        if self._live and self.pid:
            self._live[0].kill_offspring()
        return await child.housekeep({"op": "copy", "source": self.folder})

    def close(self) -> None:
        self.closed = True
        self.evict(None)

    def evict(self, reason: str | None) -> None:
        """Kill its processes. With a reason, a request in hand fails as the sandbox's fault."""
        self.family.changed = True
        if self.busy:
            self._shared.jobs[self].evicted = reason
        if self._live:
            self._live[0].hang_up()

    async def remove(self) -> None:
        """Once its last request has ended and its processes are dead, remove what is left."""
        async with self.turn:
            await self._release()
            self.family.discard(self.folder)
            self.partner = None

    def may_spawn(self) -> bool:
        job = self._shared.jobs.get(self)
        if job is None or job.stopped_for:
            return False
        if job.forking:
            job.forking = False
            return True
        allowed = usage.measure(job.process.members()).tasks < self.limits.processes
        job.refusals += not allowed
        self._has_spawned |= allowed
        return allowed

    def look(self, job: GuestJob, pids: Sequence[int]) -> None:
        """Measure a running request, and note the first limit that it has passed."""
        used, limits = usage.measure(pids), self.limits
        job.clock.look(used)
        if job.stopped_for:
            return
        with acting_as(self.family.uid):
            # The kernel holds each process to the memory limit. This holds their sum to it.
            if len(pids) > 1 and used.resident > limits.memory_mb * MB < usage.proportional_bytes(pids):
                job.stop("memory")
            elif used.tasks > limits.processes + 1 or job.refusals > _MAX_REFUSALS:
                job.stop("processes")
            elif job.output.flooded:
                job.stop("output")
            elif not self._fits(pids):
                job.stop("disk")
            elif self.interrupted:
                job.stop("interrupt")

    def _clean_up(self, job: GuestJob) -> None:
        """After a cell was stopped: leave nothing of it running, and the folder within its limit."""
        process = job.process
        process.kill_offspring()
        with suppress(OSError), acting_as(self.family.uid):
            folders.prune(self.folder, self.limits.disk_mb * MB)
        if usage.measure([process.pid]).tasks > 1 or not self._fits([process.pid]):
            job.killed = True
            process.hang_up()

    def _left_over_limit(self, process: Process) -> str | None:
        """The limit that a cell passed too quickly to be seen, if any."""
        if not self._shared.supervised and usage.measure(process.members()).tasks > self.limits.processes:
            return "processes"
        return None if self._fits() else "disk"

    def _alone(self, process: Process) -> bool:
        """Whether it has no other thread or process, and no memory that a fork would share."""
        with acting_as(self.family.uid):
            # Finding a group's members reads the whole process table.
            members = process.members() if self._has_spawned or not self._shared.supervised else [process.pid]
            return usage.measure(members).tasks == 1 and not usage.shares_memory(process.pid)

    def _fits(self, pids: Sequence[int] = ()) -> bool:
        with acting_as(self.family.uid):
            return folders.fits(self.folder, self.limits.disk_mb * MB - usage.deleted_bytes(pids))

    async def _explain_exit(self, job: GuestJob) -> Message:
        status = await job.process.exited
        await self._release()
        ours = job.killed or job.process.garbled
        if status == -signal.SIGKILL and not ours and usage.oom_kills() > job.oom_kills:
            raise SandboxError("the machine ran out of memory")
        return {"ending": await job.process.ending()}

    async def _awake(self) -> tuple[Process, OutputPipe]:
        """The process, or a new one in the same folder if a cell has ended the last."""
        if self._live is None:
            return await self.start()
        process = self._live[0]
        if process.connected:
            process.read()
        if not process.connected and not process.garbled and await process.exited == -signal.SIGKILL:
            raise ProcessKilled("the interpreter was killed")
        return self._live

    async def _install(self, process: Process, request: Message, fds: Sequence[int] = ()) -> Message:
        with acting_as(self.family.uid):  # So that /dev/stdout can be opened.
            output = OutputPipe(self.limits.output_bytes)
        self._live = process, output
        self._shared.by_group[process.pid] = self
        request = request | {"folder": self.folder, "limits": vars(self.limits)}
        try:
            reply, _ = await self._ask(request, _HOUSEKEEPING_SECONDS, [output.write_end, *fds])
        finally:
            os.close(output.write_end)
        if reply is None or "failed" in reply:
            await self._release()
        return {"failed": "it ended"} if reply is None else reply

    async def _ask(self, request: Message, seconds: float, fds: Sequence[int] = ()) -> tuple[Message | None, GuestJob]:
        process, output = await self._awake()
        if self.closed:
            process.hang_up()
        job = self._shared.jobs[self] = GuestJob(
            process, output, seconds, self._shared.oom_kills, request["op"] == "fork"
        )
        try:
            reply = await process.ask(request, fds)
        finally:
            process.signal(signal.SIGSTOP)
            del self._shared.jobs[self]
            self.family.changed = True
        if job.evicted:
            raise SandboxError(job.evicted)
        return reply, job

    async def _release(self) -> None:
        if self._live:
            (process, output), self._live = self._live, None
            process.hang_up()
            output.close()
            del self._shared.by_group[process.pid]
            await process.exited
