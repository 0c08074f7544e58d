"""The `workings` command: a table of subcommands, each imported only when it is run."""

import io
import sys

from cyclopts import App, Group

from workings.errors import WorkingsError

COMMANDS = {
    "Talk to a model": {
        "chat": "Chat with a model that can run code and use your tools.",
        "ask": "Ask a model one question, and print its answer.",
    },
    "Run tasks and train": {
        "check": "Check a file of tasks before you run it, without loading a model.",
        "run": "Have a model attempt a set of tasks, and score each attempt.",
        "export": "Write a run as training data.",
        "train": "Train a model or a reward model.",
    },
    "Examine a run": {
        "report": "Show a run's accuracy, other statistics and rollouts.",
        "compare": "Test whether one run did better than another.",
        "grade": "Score model outputs that you already have, or score a run again.",
        "audit": "Check a run's record, and flag rewards that look unearned.",
        "label": "Label each step of a run's rollouts as good or bad.",
        "annotate": "Label a run yourself, with one keystroke for each decision.",
    },
    "Set up": {
        "index": "Index documents, so that an agent can search them.",
        "apis": "Explore a catalog of web APIs, and try its calls.",
        "doctor": "Check that this machine is set up, and say how to fix what is not.",
    },
}
_HELP = """Run AI agents that use tools, score them, and train the models behind them.

`workings COMMAND --help` explains a command. To try one with a small model on this machine:

    workings chat --model ibm-granite/granite-4.0-350m
"""


def application(words: list[str]) -> App:
    """The parser for a command line. A summary would replace a command's own help, so the one being run gets none."""
    app = App(name="workings", help=_HELP, group_commands=Group("Options", sort_key=len(COMMANDS)))
    for order, (heading, commands) in enumerate(COMMANDS.items()):
        group = Group(heading, sort_key=order)
        for place, (name, summary) in enumerate(commands.items()):
            shown = None if words[:1] == [name] else summary
            app.command(f"workings.cli.{name}:{name}", name=name, help=shown, group=group, sort_key=place)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run a command. What a user can fix is one message and status 2, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if arguments is None else arguments
    try:
        application(words)(words)
    except BrokenPipeError:
        sys.stdout = sys.stderr  # Python flushes standard output again on the way out.
        sys.exit(141)
    except (WorkingsError, OSError) as error:
        from workings.cli.terminal import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
