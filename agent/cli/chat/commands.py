"""What each line of input does. A command's docstring is its help."""

import os
import re
import shlex
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from pathlib import Path

from rich.table import Table

from workings.cli.chat.attachments import numbered
from workings.cli.chat.exchange import Exchange
from workings.cli.chat.file_commands import FileCommands
from workings.cli.chat.opening import Opened
from workings.cli.chat.saved import Saved, claim_chat
from workings.cli.chat.session import gist
from workings.cli.chat.view import some
from workings.cli.terminal import plain
from workings.errors import UsageError
from workings.strategies.settings import STRATEGIES, StrategySettings

_COMMAND = re.compile(r"(/[A-Za-z?]+)(?:\s+(.*))?", re.DOTALL)
# A first word is a strategy if it is known, or if at most a number follows it. Otherwise it starts the question.
_THINK = re.compile(rf"((?:{'|'.join(STRATEGIES)})\s+|[a-z][\w-]*\s*(?=\d*$))?(\d+(?:\s+|$))?(.*)", re.DOTALL)
_MOST_THINKING = 256
_KEYS = "Enter sends. Alt-Enter, or \\ and Enter, starts a new line. Tab completes. Ctrl-C cancels. Ctrl-D leaves."


@dataclass(slots=True)
class Commands(FileCommands):
    parts: Opened
    claim: ExitStack = field(default_factory=ExitStack)
    """Holds the lock on the chat's folder."""
    draft: str = ""
    """What the next prompt starts with."""
    over: bool = False
    _next: StrategySettings | None = None

    async def handle(self, line: str) -> None:
        """Run a command, or ask the model. A path such as /etc/hosts is no command."""
        match = _COMMAND.fullmatch(line)
        if match is None:
            await self._ask(line)
        elif match[1].lower() in COMMANDS:
            await COMMANDS[match[1].lower()][1](self, match[2] or "")
        else:
            raise UsageError(f"There is no command {match[1]}. /help lists them.")

    async def undo(self, words: str) -> None:
        """Take back the last turn, or the last N, with their variables and files."""
        if not re.fullmatch(r"([1-9]\d{0,8})?", words):
            raise UsageError("Give a number of turns, as in /undo 3.")
        first, *later = await self._take_back(int(words or 1))
        self.draft = first.question
        self.view.say(f"Took back {f'{len(later) + 1} turns, from ' if later else ''}“{gist(self.draft)}”.")

    async def retry(self, _: str) -> None:
        """Take back the last turn, and ask it again."""
        await self._ask((await self._take_back(1))[0].question)

    async def clear(self, _: str) -> None:
        """Start a new conversation. Variables and files stay."""
        self.chat.history.clears.append(len(self.chat.history.exchanges))
        self.view.say("The model has forgotten the conversation. Variables and files are kept.")

    async def branch(self, words: str) -> None:
        """Continue in a new folder, and leave this chat as it is."""
        if not self.saved.exists:
            raise UsageError("There is nothing to branch from yet. Send a message first.")
        self._move(self.parts, Path(os.path.expanduser(words)) if words else None)

    async def model(self, words: str) -> None:
        """Show the model's name, or switch to another model."""
        if (names := words.split())[2:]:
            raise UsageError("Write /model NAME, or /model NAME URL if the model is on another server.")
        if names:
            with self.view.working("Starting"):
                old, new = self.parts, await self.parts.with_model(*names)
            if self.saved.exists:
                self._move(new, None)
            else:
                self.saved = Saved(self.saved.folder, new.manifest)
            self.parts = new
            await new.seat(self.chat)
            await old.runner.agent.policy.aclose()
        self.view.say(f"The model is {self.parts.manifest.policy.model} ({self.parts.manifest.policy.engine}).")

    async def think(self, words: str) -> None:
        """Answer this question, or the next, by a vote or a search."""
        match = _THINK.fullmatch(words)
        assert match
        name, size = (match[1] or "self-consistency").strip(), int(match[2]) if match[2] else None
        self._next = self._settings(name, size)
        if match[3]:
            await self._ask(match[3])
        else:
            self.view.say(f"The next question, or /retry, uses {name}.")

    async def good(self, _: str) -> None:
        """Record that the last reply was good, as training data."""
        self._rate(True)

    async def bad(self, _: str) -> None:
        """Record that it was bad. /retry and /good then make a preference pair."""
        self._rate(False)

    async def tools(self, _: str) -> None:
        """List the model's tools."""
        tools = self.chat.state.live.tools
        self._table(
            {name: tool.spec.description.partition("\n")[0] for name, tool in tools.items()} or {"No tools.": ""}
        )

    async def help(self, _: str) -> None:
        """List the commands and keys."""
        self._table({f"{name} {COMMANDS[name][0]}": summary for name, summary in SUMMARIES.items()})
        self.view.say(_KEYS)

    async def quit(self, _: str) -> None:
        """Leave. The chat is saved."""
        self.over = True

    async def _ask(self, question: str) -> None:
        settings, self._next = self._next, None
        strategy = settings.build(self.chat.agent.policy) if settings else self.parts.strategy
        try:
            with self.view.working(f"Thinking by {settings.strategy}" if settings else "Working"):
                before = await self.chat.state.snapshot()
                exchange = await self.chat.ask(question, strategy, self.view)
        finally:
            if settings:
                await strategy.aclose()
        if ids := self.chat.unretrieved_citations():
            self.view.warn(f"The answer cites {some(ids)}, which the model never retrieved.")
        self.view.summarise(exchange, self.chat.context)
        if made := await self.chat.state.written_since(before):
            theirs = any(map(self.chat.history.attachments.home_of, made))
            how = (
                "/diff shows that, and /apply keeps it." if theirs else f"To keep a file: /save {shlex.quote(made[0])}"
            )
            self.view.say(f"The model wrote {some(made)}. {how}", "cyan")

    def _move(self, parts: Opened, folder: Path | None) -> None:
        old = self.saved
        old.save(self.chat.history)
        folder = folder or next(each for each in numbered(old.folder.resolve()) if not os.path.lexists(each))
        if folder.resolve().is_relative_to(old.folder.resolve()):
            raise UsageError("A branch cannot go inside the chat's own folder. Name another folder.")
        with ExitStack() as claimed:
            claimed.enter_context(claim_chat(folder, resume=False))
            (new := Saved(folder, parts.manifest)).inherit(self.chat.history)
            self.saved = new
            self.claim.close()
            self.claim.push(claimed.pop_all())
        self.view.say_unbroken(f"This chat continues in {folder}")
        self.view.say_unbroken(f"To go back: workings chat --resume {shlex.quote(str(old.folder))}")

    async def _take_back(self, turns: int) -> list[Exchange]:
        with self.view.working("Rewinding"):
            undone = await self.chat.undo(turns)
        tools = self.chat.state.live.tools
        results = [result for each in undone for step in each.steps for result in step.results()]
        made = [call for call, observation in results if observation.ran and call.name in tools]
        lasting = {c.name for c in made if not tools[c.name].repeatable or tools[c.name].needs_approval(c.arguments)}
        if lasting:
            self.view.warn(f"What {', '.join(sorted(lasting))} did outside the chat cannot be taken back.")
        return undone

    def _settings(self, name: str, size: int | None) -> StrategySettings:
        """`size` is the number of answers, or of next steps in a tree. The scorer is the command line's."""
        if name not in STRATEGIES:
            raise UsageError(f"There is no strategy called {name!r}. Choose from: {', '.join(STRATEGIES)}.")
        takes = {each.name for each in fields(STRATEGIES[name])}
        flag = "candidates" if "samples" in takes else "width" if "width" in takes else None
        if size is not None and not (flag and 1 <= size <= _MOST_THINKING):
            raise UsageError(f"N must be from 1 to {_MOST_THINKING}." if flag else f"{name} takes no number.")
        kept = {"budget"} | ({"scorer", "scorer_url", "scorer_kind", "aggregation"} if "scorer" in takes else set())
        chosen = {"strategy": name} | ({flag: size} if flag else {})
        return StrategySettings.model_validate(self.parts.settings.strategy.model_dump(include=kept) | chosen)

    def _rate(self, good: bool) -> None:
        history = self.chat.history
        if not history.exchanges or not history.exchanges[-1].end:
            raise UsageError("There is no reply to rate.")
        self.saved.save(history)
        self.saved.rate(history.exchanges[-1], good)
        self.view.say(f"Recorded as {'good' if good else 'bad'}.")

    def _table(self, rows: dict[str, str]) -> None:
        table = Table.grid(padding=(0, 2))
        for name, summary in rows.items():
            table.add_row(plain(name, "cyan"), plain(summary))
        self.view.console.print(table)


COMMANDS: dict[str, tuple[str, Callable[[Commands, str], Awaitable[None]]]] = {
    "/undo": ("[N]", Commands.undo),
    "/retry": ("", Commands.retry),
    "/think": ("[STRATEGY] [N] [QUESTION]", Commands.think),
    "/clear": ("", Commands.clear),
    "/branch": ("[FOLDER]", Commands.branch),
    "/model": ("[NAME [URL]]", Commands.model),
    "/attach": ("PATH...", Commands.attach),
    "/diff": ("[PATH...]", Commands.diff),
    "/apply": ("[PATH...]", Commands.apply),
    "/files": ("", Commands.files),
    "/save": ("[FILE [TO] | FOLDER]", Commands.save),
    "/good": ("", Commands.good),
    "/bad": ("", Commands.bad),
    "/tools": ("", Commands.tools),
    "/help": ("", Commands.help),
    "/quit": ("", Commands.quit),
}
SUMMARIES = {name: command.__doc__ or "" for name, (_, command) in COMMANDS.items()}
COMMANDS["/exit"] = COMMANDS["/quit"]
