"""The `chat` command and its loop. Whatever ends a turn, the chat is saved, and only the person ends the chat."""

import asyncio
import secrets
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from cyclopts import App
from rich.console import Console

from workings.cli.chat.commands import SUMMARIES, Commands
from workings.cli.chat.keyboard import Keyboard, no_echo
from workings.cli.chat.opening import ChatHelp, ChatSettings, opened
from workings.cli.chat.saved import Saved, claim_chat, home, latest_folder, new_folder
from workings.cli.chat.session import History, events_of
from workings.cli.chat.view import View
from workings.cli.config import Config, from_environment_and_file
from workings.common.blocking import run_command
from workings.common.flags import Switch
from workings.common.loading import explain
from workings.errors import WorkingsError
from workings.runs.reporting.summary import tools_used
from workings.runs.settings.run import RunSettings
from workings.runs.store.records import Manifest
from workings.runs.store.run import Run

_TURNS_RECALLED = 3

chat = App(name="chat", config=from_environment_and_file, help_formatter=ChatHelp())


@chat.default
def talk(
    folder: Path | None = None,
    /,
    *,
    resume: Switch = False,
    seed: int | None = None,
    config: Config = None,
    settings: ChatSettings | None = None,
) -> None:
    """Chat with a model that can run code and use your tools.

    Name a small model to run it on this machine, name a hosted model, or give the address of your own server:

        workings chat --model ibm-granite/granite-4.0-350m
        workings chat --model openai:gpt-5.5
        workings chat --base-url http://localhost:8000

    In the chat, `/attach` gives the model your files, `/undo` takes back a turn, and `/help` lists the other commands.
    The chat is saved after each turn, and `workings chat --resume` continues it.

    Args:
        folder: Where to save the chat. By default, a new folder in your user data folder.
        resume: Continue the chat in FOLDER, or else the latest chat, with the options that it had.
        seed: A seed for sampling, which makes a new chat reproducible.
    """
    folder, settings = folder or (latest_folder() if resume else new_folder()), settings or ChatSettings()
    view = View(Console())
    history = None if resume else History(secrets.randbits(31) if seed is None else seed)
    with ExitStack() as claim:
        claim.enter_context(claim_chat(folder, resume))
        run_command(_talk(folder, settings.over(Run(folder)) if resume else settings, history, view, claim))


async def _talk(folder: Path, settings: RunSettings, history: History | None, view: View, claim: ExitStack) -> None:
    async with opened(settings, view) as parts:
        saved = Saved(folder, parts.manifest)
        history = history or saved.load()
        _greet(view, parts.manifest, history)
        with view.working("Restoring"):
            session = await parts.chat(history, view)
        await _loop(commands := Commands(session, saved, view, parts, claim))
        if commands.saved.exists:
            view.say_unbroken(f"To continue: workings chat --resume {shlex.quote(str(commands.saved.folder))}")


def _greet(view: View, manifest: Manifest, history: History) -> None:
    tools = tools_used(manifest.tool_facts)
    view.say(f"Workings · {manifest.policy.model} ({manifest.policy.engine})", "bold")
    view.say(f"Tools: {tools}. /help lists the commands.")
    if count := len(history.exchanges):
        view.say(f"Resuming after turn {count}.")
    for exchange in history.exchanges[-_TURNS_RECALLED:]:
        view.say(f"\n› {exchange.question}", "bold")
        for event in events_of(exchange.steps):
            view(event)


async def _loop(commands: Commands) -> None:
    view, keyboard = commands.view, Keyboard(SUMMARIES, home() / "history")
    loop, this = asyncio.get_running_loop(), asyncio.current_task()
    assert this
    if sys.stdin.isatty():
        loop.add_signal_handler(signal.SIGHUP, this.cancel)
    else:  # Reading a pipe blocks the loop.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while not commands.over:
        view.console.line()
        draft, commands.draft = commands.draft, ""
        line = await keyboard.read(view, draft)
        if line is None:
            return
        if line:
            with no_echo():
                await _obey(commands, line)


async def _obey(commands: Commands, line: str) -> None:
    """Run one line as a task of its own, which is what Ctrl-C cancels."""
    view, this = commands.view, asyncio.current_task()
    task = asyncio.create_task(commands.handle(line))
    if sys.stdin.isatty():
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, task.cancel)
    try:
        await task
    except asyncio.CancelledError:
        if this and this.cancelling():
            raise
        view.warn("Cancelled.")
    except (WorkingsError, OSError) as error:
        view.say(f"Error: {error}", "red")
    except Exception as error:  # A fault in a scorer or approver of the user's must not cost the interpreter's state.
        view.say(f"Error: {explain(error)}", "red")
    finally:
        try:
            commands.saved.save(commands.chat.history)
        except (WorkingsError, OSError) as error:
            view.say(f"The chat could not be saved, which is tried again after the next turn. {error}", "red")
