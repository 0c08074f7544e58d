"""A plan says, for one task, how its workspace starts, how it is solved and how it is tested."""

import math
import posixpath
import shlex
import statistics
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from workings.environments.workspace.files import File, files_under, read_file
from workings.environments.workspace.harbor import HarborTask, variables
from workings.sandboxes import CommandResult, FolderShell, ImageSandbox, Interpreter, SetupError, Shell
from workings.sandboxes.host.image_sandbox import IMAGE_LIMITS
from workings.sandboxes.host.image_shell import Image

_TEST_SECONDS = 600
_SOLUTION_SECONDS = 3600
_REWARDS = "/logs/verifier"


class TestRun(NamedTuple):
    reward: float | None
    """None if the tests gave none."""
    output: str


class WorkspacePlan(ABC):
    identity: object
    """Plain data that differs whenever the task, or what it runs in, does."""
    kinds: list[str]
    """The back ends that may run it, best first."""
    files: Mapping[str, File]
    """Put in the working folder at the start."""
    has_tests: bool
    has_solution: bool
    agent_seconds: float = math.inf
    """For all of an episode's commands together."""

    @abstractmethod
    async def open(self, kind: str, seed: int, *, solving: bool = False) -> Shell: ...

    @abstractmethod
    async def solve(self, shell: Shell) -> None: ...

    @abstractmethod
    async def test(self, copy: Shell) -> TestRun:
        """Run the tests in a copy that the agent will never see. `OSError` means that they could not be put there."""


class FolderPlan(WorkspacePlan):
    """A row with `files`."""

    def __init__(
        self,
        new_interpreter: Callable[[int], Awaitable[Interpreter]],
        files: Mapping[str, File],
        tests: Mapping[str, File],
        solution: Mapping[str, File],
        command: str | None,
        seconds: float,
    ) -> None:
        self.files, self.has_tests, self.has_solution = files, bool(command), bool(solution)
        self._new_interpreter = new_interpreter
        self._tests, self._solution, self._command, self._seconds = tests, solution, command or "", seconds

    async def open(self, kind: str, seed: int, *, solving: bool = False) -> Shell:
        data = {name: file.data for name, file in self.files.items()}
        shell = await FolderShell.open(await self._new_interpreter(seed), data)
        return await _prepared(
            shell, shell.make_executable([name for name, file in self.files.items() if file.executable])
        )

    async def solve(self, shell: Shell) -> None:
        await _put(shell, self._solution, "")

    async def test(self, copy: Shell) -> TestRun:
        await copy.run_on("rm -rf", list(self._tests))  # The agent may have left a link or a folder of such a name.
        await _put(copy, self._tests, "")
        result = await copy.run(self._command, timeout=self._seconds, variables={})
        return TestRun(float(result.status == 0), result.text)


class HarborPlan(WorkspacePlan):
    has_tests = True

    def __init__(self, task: HarborTask, sandbox: ImageSandbox, image: Image) -> None:
        self._task, self._sandbox, self._image = task, sandbox, image
        self.kinds = sandbox.kinds(image, task.user)
        self.has_solution = (task.folder / "solution/solve.sh").is_file()
        if image.volumes and not self.has_solution:  # Only a solution could show that no work is done in one.
            self.kinds = [kind for kind in self.kinds if kind != "docker"]
            if not self.kinds:
                raise SetupError("Its image declares a VOLUME, which Docker cannot copy for the tests.")
        self.agent_seconds = task.config.agent.timeout_sec or math.inf
        # With an image that is only named, the folder `environment` holds the working folder's files.
        self.files = {} if (task.folder / "environment/Dockerfile").exists() else self._read("environment")
        self._tests = _as_saved_on_linux(self._read("tests"))

    async def open(self, kind: str, seed: int, *, solving: bool = False) -> Shell:
        machine = self._task.config.environment
        shell = await self._sandbox.shell(
            self._image,
            kind=kind,
            limits=replace(
                IMAGE_LIMITS,
                memory_mb=machine.memory_mb or IMAGE_LIMITS.memory_mb,
                disk_mb=machine.storage_mb or IMAGE_LIMITS.disk_mb,
            ),
            cpus=machine.cpus,
            folder=machine.workdir,
            variables=variables(machine.env),
            user="0" if solving else self._task.user,
            network=self._task.wants_network,
        )

        async def furnish() -> None:
            await shell.run(
                f"mkdir -p {_REWARDS} /logs/agent /logs/artifacts {shlex.quote(shell.folder)}", variables={}
            )
            await _put(shell, self.files, "")

        return await _prepared(shell, furnish())

    async def solve(self, shell: Shell) -> None:
        await _put(shell, _as_saved_on_linux(self._read("solution")), "/solution")
        given, seconds = variables(self._task.config.solution.env), min(self.agent_seconds, _SOLUTION_SECONDS)
        await shell.run("chmod +x /solution/solve.sh; /solution/solve.sh", timeout=seconds, variables=given)

    async def test(self, copy: Shell) -> TestRun:
        # The tests in between are bash's own, so they hold even if the agent has replaced `rm`.
        clear = f"rm -rf /tests {_REWARDS}; [[ ! -e /tests && ! -e {_REWARDS} ]] && mkdir -p {_REWARDS}"
        if (cleared := await copy.run(clear, variables={})).status != 0:
            return TestRun(None, cleared.text)
        await _put(copy, self._tests, "/tests")
        verifier = self._task.config.verifier
        result = await copy.run(
            "chmod +x /tests/test.sh; /tests/test.sh",
            timeout=verifier.timeout_sec or _TEST_SECONDS,
            variables=variables(verifier.env),
        )
        return TestRun(await _reward(copy, result), result.text)

    def _read(self, part: str) -> dict[str, File]:
        return {name: read_file(path) for name, path in files_under(self._task.folder / part, self._task.folder)}


def _as_saved_on_linux(files: Mapping[str, File]) -> dict[str, File]:
    """A checkout on Windows gives scripts line endings that bash cannot run."""
    return {
        name: file._replace(data=file.data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n"))
        if name.endswith(".sh")
        else file
        for name, file in files.items()
    }


async def _reward(copy: Shell, result: CommandResult) -> float | None:
    """Of several named rewards, the one called `reward`, or else their mean."""
    if result.status is None:  # What tests wrote before they were stopped is no verdict.
        return None
    with suppress(OSError, ValueError, RecursionError):
        try:
            data = await copy.read(f"{_REWARDS}/reward.json")
        except OSError:
            reward = float(await copy.read(f"{_REWARDS}/reward.txt"))
        else:
            named = msgspec.json.decode(data, type=dict[str, float | bool])
            reward = float(named["reward"]) if "reward" in named else statistics.fmean(named.values())
        return reward if math.isfinite(reward) else None
    return None


async def _put(shell: Shell, files: Mapping[str, File], folder: str) -> None:
    await shell.write_all({posixpath.join(folder, name): file.data for name, file in files.items()})
    await shell.make_executable([posixpath.join(folder, name) for name, file in files.items() if file.executable])


async def _prepared(shell: Shell, work: Awaitable[None]) -> Shell:
    try:
        await work
    except BaseException:
        await shell.close()
        raise
    return shell
