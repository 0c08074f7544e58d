"""The commands that move files into the sandbox and out of it."""

import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rich.filesize import decimal

from workings.cli.chat.changes import Change, changes
from workings.cli.chat.keyboard import confirm
from workings.cli.chat.pictures import is_picture
from workings.cli.chat.saved import Saved, create
from workings.cli.chat.session import Chat
from workings.cli.chat.view import View, some
from workings.environments.workspace.diff import file_diff
from workings.errors import UsageError

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(slots=True)
class FileCommands:
    chat: Chat
    saved: Saved
    view: View

    async def attach(self, words: str) -> None:
        """Copy files, a folder or a pattern's files into the sandbox."""
        if not words:
            raise UsageError("Name a file, a folder or a pattern: /attach PATH")
        for path in map(Path, paths_in(words)):
            with self.view.working("Attaching"):
                files = await self.chat.attach(path)
            names, size = list(files), decimal(sum(map(len, files.values())))
            if not path.is_file():
                self.view.say(f"Attached {some(names)} ({len(names):,} in all, {size}).")
            else:
                self.view.say(f"Attached {path.name if names == [path.name] else f'{path} as {names[0]}'} ({size}).")
            if not (path.is_dir() or self.chat.sees_pictures) and any(map(is_picture, names)):
                self.view.warn("This model is sent only text, so it can open a picture only with Python.")

    async def diff(self, words: str) -> None:
        """Show what the model changed in the attached files."""
        for change in await self._changes(words):
            for line in file_diff(change.name, change.before, change.after).removesuffix("\n").split("\n"):
                self.view.say(line.removesuffix("\r"), _COLOURS.get(line[:1], ""))

    async def apply(self, words: str) -> None:
        """Write those changes to your own files, after asking."""
        ready = list(filter(self._can_write, await self._changes(words)))
        for change in ready:
            self.view.say(f"{change.verb} {change.path}", "")
        if ready and await confirm(self.view, "Make these changes?"):
            # The person may have edited a file while the question was open.
            for change in filter(self._can_write, ready):
                change.write(self.chat.history.attachments)
                self.view.say(f"{change.verb.capitalize()}d {change.path}.")
        elif ready:
            self.view.say("Nothing was written.")

    async def files(self, _: str) -> None:
        """List the files in Python's working folder."""
        sizes = await self.chat.state.files()
        self.view.say("\n".join(f"{name}  {decimal(size)}" for name, size in sorted(sizes.items())) or "No files.", "")

    async def save(self, words: str) -> None:
        """Copy out a file that Python made, or the chat to a new folder."""
        files = await self.chat.state.files() if words else {}
        paths = [words] if words in files else paths_in(words)
        if paths[2:]:
            raise UsageError("Save one file at a time: /save FILE [TO]")
        if paths and (name := _meant(paths[0], files)):
            await self._copy_out(name, paths[1] if paths[1:] else ".")
        elif paths[1:] or (paths and Path(paths[0]).suffix):
            raise UsageError(f"Python's working folder has no {paths[0]}. /files lists what it has.")
        else:
            self.saved.save(self.chat.history)
            if not self.saved.exists:
                raise UsageError("There is nothing to save yet.")
            if paths:
                self.saved.copy_to(Path(paths[0]))
            where = f"Copied the chat to {paths[0]}" if paths else f"It is saved after each turn in {self.saved.folder}"
            self.view.say_unbroken(where)

    async def _copy_out(self, name: str, to: str) -> None:
        data, target = await self.chat.state.read(name), Path(to)
        if target.is_dir() or to.endswith("/"):
            target /= Path(name).name
        try:
            create(target, data)
        except FileExistsError:
            raise UsageError(f"{target} exists already. Give another name: /save {shlex.quote(name)} NAME") from None
        self.view.say(f"Saved {target} ({decimal(len(data))}).")

    async def _changes(self, words: str) -> list[Change]:
        """All of them, or those in the named files and folders."""
        if not self.chat.history.attachments.paths:
            raise UsageError("Nothing is attached. /attach copies a file or a folder in, and /save copies a file out.")
        wanted = paths_in(words) or ["."]
        found = await changes(self.chat.history.attachments, self.chat.state)
        found = [each for each in found if any(map(PurePosixPath(each.name).is_relative_to, wanted))]
        if not found:
            self.view.say("No changes.")
        return found

    def _can_write(self, change: Change) -> bool:
        if obstacle := change.obstacle():
            way_out = f" /save {shlex.quote(change.name)} NAME keeps the model's version." * (change.after is not None)
            self.view.warn(f"{change.path} is left as it is: {obstacle}.{way_out}")
        return not obstacle


def _meant(path: str, files: Collection[str]) -> str | None:
    """The file that a person means, who may have copied the model's /tmp/plot.png or left out its folder."""
    name = path.removeprefix("./").lstrip("/")
    matches = [name] if name in files else [each for each in files if each.endswith(f"/{path}")]
    if matches[1:]:
        raise UsageError(f"Several files have that name: {some(matches)}. Give the whole path.")
    return next(iter(matches), None)


def paths_in(words: str) -> list[str]:
    """Words as a shell reads them, unless all of them together name a file, as after completion."""
    try:
        names = [words] if os.path.isfile(os.path.expanduser(words)) else shlex.split(words)
    except ValueError as error:
        raise UsageError(f"Cannot read the names in {words!r}: {error}.") from error
    return [os.path.expanduser(name) for name in names]
