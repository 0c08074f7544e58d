"""`workings ask`: one turn of a chat, for the shell."""

import io
import os
import secrets
import select
import sys
import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter
from rich.console import Console

from workings.cli.chat.attachments import numbered
from workings.cli.chat.exchange import Exchange
from workings.cli.chat.opening import ChatHelp, ChatSettings, opened
from workings.cli.chat.saved import create
from workings.cli.chat.session import Chat, History
from workings.cli.chat.view import View, some, why_unanswered
from workings.cli.config import Config, from_environment_and_file
from workings.cli.terminal import print_json, printable
from workings.common.blocking import run_command
from workings.errors import UsageError

MAX_PIPED_MB = 16

ask = App(name="ask", config=from_environment_and_file, help_formatter=ChatHelp())


@ask.default
def answer(
    *question: str,
    attach: Annotated[tuple[Path, ...], Parameter(negative=())] = (),
    save: Path | None = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    seed: int | None = None,
    config: Config = None,
    settings: ChatSettings | None = None,
) -> None:
    """Ask a model one question, and print its answer.

    Text that you pipe in is added after the question, or is the question if you give none. For example:

        git diff | workings ask "Summarise this change." --model openai:gpt-5.5

    If the output goes to a pipe or a file, it holds only the answer. The exit status is 1 if the model gave no answer,
    and 2 after an error.

    Args:
        question: What to ask.
        attach: A file, a folder or a pattern of files to copy into the sandbox. Repeat the flag for more.
        save: Copy the files that the model makes or changes to this folder. Nothing in it is overwritten.
        as_json: Print one JSON object, with the answer, the stop reason, the messages and the token count.
        seed: A seed for sampling, which makes the answer reproducible.
    """
    text = "\n\n".join(filter(None, (" ".join(question).strip(), _piped())))
    if not text.strip():
        raise UsageError('Give a question, as in workings ask "What is 2 ** 100?", or pipe one in.')
    for_a_person = sys.stdout.isatty() and not as_json
    view = View(Console() if for_a_person else Console(stderr=True, quiet=not sys.stderr.isatty()))
    history = History(secrets.randbits(31) if seed is None else seed)
    if save:
        save.mkdir(parents=True, exist_ok=True)  # A bad folder should cost no answer.
    exchange, facts = run_command(_answer(text, attach, save, history, settings or ChatSettings(), view))
    if as_json:
        print_json(_record(exchange) | facts)
    elif not for_a_person and exchange.trajectory.answer is not None:
        print(printable(exchange.trajectory.answer))
    if ending := why_unanswered(exchange):
        if view.console.quiet:
            print(ending, file=sys.stderr)
        sys.exit(1)


async def _answer(
    question: str, files: tuple[Path, ...], save: Path | None, history: History, settings: ChatSettings, view: View
) -> tuple[Exchange, dict[str, Any]]:
    async with opened(settings, view) as parts:
        chat = await parts.chat(history, view)
        for path in files:
            name, *_ = await chat.attach(path)
            if path.is_file() and name != path.name:
                print(printable(f"{path} is attached as {name}."), file=sys.stderr)
        before, started = await chat.state.snapshot(), time.monotonic()
        with view.working("Working"):
            exchange = await chat.ask(question, parts.strategy, view)
        view.summarise(exchange, chat.context)
        seconds = round(time.monotonic() - started, 3)
        made = await chat.state.written_since(before)
        saved = await _keep(chat, made, save) if save else []
        if saved:
            print(printable(f"Saved {some(saved)}."), file=sys.stderr)
        elif made:
            print(printable(f"Python wrote {some(made)}. To keep its files, add --save FOLDER."), file=sys.stderr)
        return exchange, {"seconds": seconds, "files": saved}


async def _keep(chat: Chat, names: list[str], folder: Path) -> list[str]:
    """Copy out what Python made or changed, and return where. A name that is taken gets a number."""
    saved = []
    for name in names:
        free = next(each for each in numbered(folder / name) if not os.path.lexists(each))
        create(free, await chat.state.read(name))
        saved.append(str(free))
    return saved


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], 3)[0]:
        print("Waiting for standard input. If none is coming, add </dev/null.", file=sys.stderr)
    data = sys.stdin.buffer.read((MAX_PIPED_MB << 20) + 1)
    if len(data) > MAX_PIPED_MB << 20:
        raise UsageError(f"More than {MAX_PIPED_MB} MB was piped in. Give it as a file, with --attach.")
    try:
        return io.StringIO(data.decode("utf-8-sig"), newline=None).read().strip("\n")
    except UnicodeDecodeError:
        raise UsageError("What was piped in is not UTF-8 text. Convert it, or give it with --attach.") from None


def _record(exchange: Exchange) -> dict[str, Any]:
    trajectory = exchange.trajectory
    return {
        "answer": trajectory.answer,
        "stop_reason": trajectory.stop_reason,
        "messages": trajectory.messages,
        "tokens": exchange.tokens,
    }
