"""What the person types: messages with history and completion, and answers to requests for approval."""

import asyncio
import io
import signal
import sys
import termios
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from workings.cli.chat.view import View
from workings.cli.terminal import printable
from workings.errors import UsageError
from workings.strategies.settings import STRATEGIES
from workings.tools.base import Tool
from workings.turn import ToolCall


class Keyboard:
    """Reads messages from a terminal, or one a line from a pipe."""

    def __init__(self, commands: Mapping[str, str], history: Path) -> None:
        self._session: PromptSession[str] | None = None
        if sys.stdin.isatty():
            self._session = PromptSession(
                [("bold ansicyan", "› ")],
                prompt_continuation="  ",
                history=FileHistory(history),
                completer=_CommandCompleter(commands),
                key_bindings=_keys,
                multiline=True,
                reserve_space_for_menu=4,
            )
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)

    async def read(self, view: View, draft: str = "") -> str | None:
        """The next message, which is empty after Ctrl-C. `None` at the end of the input."""
        if self._session is None:
            return _piped_line(view)
        try:
            return (await self._session.prompt_async(default=draft, handle_sigint=False)).strip()
        except KeyboardInterrupt:
            if not self._session.default_buffer.text:
                view.say("Ctrl-D or /quit leaves.")
            return ""
        except EOFError:
            return None


def _piped_line(view: View) -> str | None:
    try:
        line = sys.stdin.readline()
    except UnicodeDecodeError:
        raise UsageError("What was piped in is not UTF-8 text. Convert it to UTF-8.") from None
    if not line:
        return None
    view.say(f"› {line.strip()}", "bold")
    return line.strip()


class Approvals:
    """Asks the person about each call that has side effects. With nobody there, the answer is no."""

    def __init__(self, view: View, tools: Mapping[str, Tool]) -> None:
        self._view = view
        self._tools = tools
        self._always: set[tuple[str, str]] = set()

    async def __call__(self, call: ToolCall) -> bool:
        operation, this = self._tools[call.name].operation(call.arguments)
        if (call.name, operation) in self._always or not (sys.stdin.isatty() and self._view.console.is_terminal):
            return (call.name, operation) in self._always
        self._view.show_call(call)
        scope = "" if operation == this else f" for {operation}"
        question = f"{this} has side effects. Run it? [y]es, [n]o, [a]lways{scope}: "
        answer = await _answer(self._view, question)
        if answer in ("a", "always"):
            self._always.add((call.name, operation))
        return answer in ("y", "yes", "a", "always")


async def confirm(view: View, question: str) -> bool:
    """In a pipe, the next line is the answer."""
    if sys.stdin.isatty():
        return await _answer(view, f"{question} [y]es, [n]o: ") in ("y", "yes")
    view.warn(f"{question} [y]es, [n]o:")
    return (_piped_line(view) or "").lower() in ("y", "yes")


async def _answer(view: View, question: str) -> str:
    with view.paused():
        session: PromptSession[str] = PromptSession(output=create_output(view.console.file))  # type: ignore[arg-type]
        # What was typed before the question was shown is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        clear_typeahead(session.input)
        try:
            answer = await session.prompt_async([("bold ansiyellow", printable(question))], handle_sigint=False)
        except EOFError:
            return ""
        except KeyboardInterrupt:
            # The prompt took Ctrl-C as a key. As a signal, it cancels the turn, and this wait with it.
            signal.raise_signal(signal.SIGINT)
            return await asyncio.Future[str]()
    return answer.strip().lower()


@contextmanager
def no_echo() -> Iterator[None]:
    """Keep what is typed ahead for the next prompt, and out of the reply that is being drawn."""
    if not sys.stdin.isatty():
        yield
        return
    before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[3] &= ~termios.ECHO
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


class _CommandCompleter(Completer):
    def __init__(self, commands: Mapping[str, str]) -> None:
        self._commands = commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        name, space, rest = document.text_before_cursor.partition(" ")
        if name.startswith("/") and not space:
            for command, summary in self._commands.items():
                if command.startswith(name):
                    yield Completion(command, -len(name), display_meta=summary)
        elif name == "/think":
            yield from (Completion(each, -len(rest)) for each in STRATEGIES if each.startswith(rest))
        elif name == "/attach":
            yield from PathCompleter(expanduser=True).get_completions(Document(rest), complete_event)


_keys = KeyBindings()


@_keys.add("enter")
def _send(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if buffer.document.is_cursor_at_the_end and buffer.text.endswith("\\"):
        buffer.delete_before_cursor()
        buffer.insert_text("\n")
    else:
        buffer.validate_and_handle()


@_keys.add("escape", "enter")
def _new_line(event: KeyPressEvent) -> None:
    event.current_buffer.insert_text("\n")
