"""A place where an agent runs shell commands and edits files. It is a folder, or a copy of an image."""

import shlex
import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from workings.sandboxes.limits import MB, Limits
from workings.sandboxes.result import name_limit

MAX_COMMAND_BYTES = 120_000
"""Linux passes a program no string of more than 128 kB."""
MAX_READ_BYTES = 8 * MB
STATE_FILE = ".shell-state"

# Each command has a bash of its own. Its folder and exported variables pass to the next in a file, so a fork has them.
# That file is written over and ends in `return`, since a file system flushes one that is first emptied.
# It is all one line, so that bash's messages number the command's own lines.
_ENTER = (
    '_command=$WORKINGS_COMMAND _state=$WORKINGS_STATE; cd -- "$WORKINGS_FOLDER"; unset ${!WORKINGS_@}; '
    'if [[ -f $_state ]]; then unset $(compgen -e); . "$_state"; fi 2>/dev/null; '
    "_save() { export -p; export -pf; "
    """printf 'cd %q\\nOLDPWD=%q\\nreturn\\n' "$PWD" "${OLDPWD-}"; }; """
    """[[ $_state ]] && trap '{ set +x; _save 1<>"$_state"; } 2>/dev/null' EXIT; """
)
WRAPPER = f'{_ENTER}eval "$_command"'


@dataclass(frozen=True, slots=True)
class CommandResult:
    output: str
    """Standard output and error, as they came."""
    status: int | None
    """None if the command did not run to its end."""
    note: str | None = None
    """Why not, or which limit it met."""

    @property
    def text(self) -> str:
        """What the model reads."""
        status = f"[exit status {self.status}]" if self.status else None
        return "\n".join(filter(None, (self.output.rstrip("\n"), status, self.note)))


class Shell(ABC):
    """It takes calls one at a time, in order. Close it, or use `async with`."""

    folder: str
    """The working folder, as commands see it."""
    limits: Limits
    _state_path: str

    async def run(
        self, command: str, *, timeout: float | None = None, variables: Mapping[str, str] | None = None
    ) -> CommandResult:
        """Run a command in bash. The current folder and exported variables carry over from the last.

        With `variables`, it has those added to the sandbox's own, and nothing carries over to it or from it.
        """
        command = command.encode(errors="replace").decode()
        if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            why = f"it is longer than {MAX_COMMAND_BYTES} bytes" if "\0" not in command else "it has a null character"
            return CommandResult("", None, f"The command was not run: {why}.")
        state = self._state_path if variables is None else ""
        given = {"WORKINGS_COMMAND": command, "WORKINGS_STATE": state, "WORKINGS_FOLDER": self.folder}
        seconds = timeout or self.limits.seconds
        output, status, stopped_for = await self._run({**(variables or {}), **given}, seconds)
        return CommandResult(output, status, _note(status, stopped_for, self.limits, seconds))

    @abstractmethod
    async def _run(self, variables: dict[str, str], seconds: float) -> tuple[str, int | None, str | None]:
        """Run `WRAPPER`. Returns the output, and the exit status or else what it was stopped for."""

    @abstractmethod
    async def read(self, path: str) -> bytes:
        """A file, by an absolute path or one from the working folder. Raises `OSError`."""

    @abstractmethod
    async def write(self, path: str, data: bytes) -> None:
        """Write a file, and make the folders above it. Raises `OSError`."""

    @abstractmethod
    async def fork(self) -> "Shell | None":
        """An independent copy, or None where a copy would be wrong, as when a background process is running."""

    @abstractmethod
    async def copy_for_grading(self) -> "Shell":
        """Kill every process, and return a copy of the files alone. What is put there never shows here."""

    @abstractmethod
    async def changes(self) -> dict[str, bool]:
        """Each file that has been written or deleted, and whether it was there at the start."""

    @abstractmethod
    async def close(self) -> None:
        """Kill its processes and remove its files. Its forks live on."""

    async def write_all(self, files: Mapping[str, bytes]) -> None:
        for path, data in files.items():
            await self.write(path, data)

    async def make_executable(self, paths: list[str]) -> None:
        await self.run_on("chmod +x", paths)

    async def run_on(self, program: str, paths: list[str]) -> None:
        """Give a program these paths, as many at a time as a command can hold."""
        longest = max((len(shlex.quote(path).encode(errors="replace")) for path in paths), default=0)
        batch = max(1, MAX_COMMAND_BYTES // 2 // (longest + 1))
        for start in range(0, len(paths), batch):
            await self.run(f"{program} -- {shlex.join(paths[start : start + batch])}", variables={})

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _note(status: int | None, stopped_for: str | None, limits: Limits, seconds: float) -> str | None:
    if stopped_for == "interrupt":
        return "The command was interrupted."
    if stopped_for == "crash":
        return "The shell crashed. Its processes are gone, and its files are kept."
    if stopped_for == "broken":
        return "The command was not run: bash can no longer start here."
    if stopped_for:
        return f"The command was stopped at {name_limit(stopped_for, limits, seconds)}."
    if status == 128 + signal.SIGKILL:
        return f"It was killed, as happens at {name_limit('memory', limits, seconds)}."
    return None
