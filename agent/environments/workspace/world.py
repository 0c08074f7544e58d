"""One episode's workspace."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workings.environments.workspace.diff import workspace_diff
from workings.environments.workspace.plans import WorkspacePlan
from workings.environments.workspace.proof import Proof, ending, run_tests, trial
from workings.environments.workspace.tampering import test_edits
from workings.environments.workspace.tools import WorkspaceTools
from workings.errors import InfrastructureError, UsageError
from workings.sandboxes import FolderShell, SandboxError, Shell
from workings.tools.base import Arguments, Observation
from workings.tools.calling import call_function
from workings.tools.function import Signature, observe
from workings.tools.interpreter import PythonSession, sandbox_errors
from workings.tools.world import FinalReward, World, WorldTool

_BLANK: Any = WorkspaceTools.__new__(WorkspaceTools)
SIGNATURES = {name: Signature(getattr(_BLANK, name)) for name in ("bash", "edit")}

_NAMES_SHOWN = 50
_TIMING = re.compile(
    r" *(?:\b\d+m)?\b\d+(?:\.\d+)? ?(?:[mµun]?s|secs?|seconds?|milliseconds?)\b|\b\d+m\d+\.\d+s"  # 0.03s, 12 ms, 0m0.1s
    r"|(?:\b\d{4}-\d\d-\d\d[T ]|\b[A-Z][a-z]{2} +\d\d? +|\b)\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?"  # a clock, with its day
    r"|\b(?:duration_ms|Time):? [\d.]+|\bpytest-\d+\b|\btmp\.?\w{8,10}\b"  # and the names of temporary folders
)
_RULE = re.compile(r"={3,}")
"""pytest pads its last line to a width, which therefore changes with the timing in it."""


def without_timings(observation: Observation) -> Observation:
    return replace(observation, content=_RULE.sub("===", _TIMING.sub("…", observation.content)))


class WorkspaceWorld(World):
    times_its_reward = True
    opening_is_prompt = False

    def __init__(
        self,
        plan: WorkspacePlan,
        proof: Proof,
        session: WorkspaceTools,
        tools: Sequence[WorldTool],
        testing: asyncio.Semaphore,
    ) -> None:
        self._testing = testing
        self.tools = tools
        self.shell = session.shell
        self._plan, self._proof, self._session = plan, proof, session
        if isinstance(self.shell, FolderShell) and (names := sorted(plan.files)):
            more = f", and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            self.opening = f"These files are in the working folder: {', '.join(names[:_NAMES_SHOWN])}{more}."

    async def call(self, name: str, arguments: Arguments) -> Observation:
        if name == "python" and isinstance(self.shell, FolderShell):
            return await PythonSession(self.shell.interpreter).call(arguments)
        _, given = SIGNATURES[name].bind(arguments)
        with sandbox_errors():
            return observe(await getattr(self._session, name)(**given))

    async def fork(self) -> World | None:
        with sandbox_errors():
            shell = await self.shell.fork()
        if shell is None:
            return None
        session = WorkspaceTools(shell, self._session.command_seconds, self._session.seconds_left)
        return WorkspaceWorld(self._plan, self._proof, session, self.tools, self._testing)

    async def reward(self, answer: str) -> FinalReward:
        if not self._plan.has_tests:
            raise UsageError("The task has no test_command, so its workspace gives no reward.")
        if self._proof.problem:
            raise InfrastructureError(f"The task gives no true reward: {self._proof.problem}")
        async with self._testing:
            return await self._grade(self._plan)

    async def _grade(self, plan: WorkspacePlan) -> FinalReward:
        with sandbox_errors():
            run, edits, diff = await run_tests(plan, self.shell), tuple[str, ...](), ""
            with suppress(OSError):
                changes = await self.shell.changes()
                edits = await test_edits(self.shell, changes, plan.files)
                with suppress(SandboxError, InfrastructureError):  # The reward stands without it.
                    diff = await workspace_diff(self.shell, changes, plan.files, lambda: plan.open(self._proof.kind, 0))
            if run.reward is not None:
                return FinalReward(
                    run.reward, f"the tests gave {run.reward:g}: {ending(run.output)}".removesuffix(": "), edits, diff
                )
            # If the same tests give a reward without the agent's changes, then those are the cause.
            if (await trial(plan, self._proof.kind, solved=plan.has_solution)).reward is None:
                raise InfrastructureError(f"The tests gave no reward: {ending(run.output)}")
        reason = f"what the agent left kept the tests from giving a reward: {ending(run.output)}"
        return FinalReward(0.0, reason, edits, diff)

    async def inspect(self, function: Callable[[Any], Any]) -> Any:
        with sandbox_errors():
            copy = await self.shell.copy_for_grading()
        async with copy:
            return await call_function(function, FinalWorkspace(copy))

    def comparable(self, observation: Observation) -> Observation:
        return without_timings(observation)

    async def aclose(self) -> None:
        await self.shell.close()


class FinalWorkspace:
    """A reward function's `env`: a copy of the files that the agent left. An async function awaits its calls."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._loop = asyncio.get_running_loop()

    def run(self, command: str, timeout: float | None = None) -> Any:
        """A `CommandResult`, with `output` and `status`."""
        return self._wait(self._shell.run(command, timeout=timeout, variables={}))

    def read(self, path: str) -> Any:
        """A file's text, or `None` if the agent left no such file."""

        async def text() -> str | None:
            with suppress(OSError):
                return (await self._shell.read(path)).decode(errors="replace")
            return None

        return self._wait(text())

    def write(self, path: str, data: str | bytes) -> Any:
        return self._wait(self._shell.write(path, data.encode() if isinstance(data, str) else data))

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:
                return work
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
