"""Each command's help says what it does, and shows an example that parses."""

import re
import shlex

import pytest

from workings.cli.main import COMMANDS, application

SUMMARIES = {name: summary for commands in COMMANDS.values() for name, summary in commands.items()}
SUBCOMMANDS = [f"train {each}" for each in ("sft", "dpo", "pg", "orm", "prm", "grpo")]
SUBCOMMANDS += [f"apis {each}" for each in ("list", "search", "show", "call")]


@pytest.mark.parametrize("command", [*SUMMARIES, *SUBCOMMANDS])
def test_help_has_the_summary_and_an_example(cli, command):
    status, said = cli(*command.split(), "--help")
    assert status == 0 and SUMMARIES.get(command, "") in said
    examples = re.findall(rf"^(?:.*\|)? *workings ({command}\b.*)", said, re.MULTILINE)
    assert examples
    for words in map(shlex.split, examples):
        application(words).parse_args(words, exit_on_error=False, print_error=False)


def test_chat_leads_with_the_model_and_lists_no_flag_that_it_refuses(cli):
    flags = re.findall(r"^│ (--[\w-]+)", cli("chat", "--help")[1], re.MULTILINE)
    assert {"--resume", "--model", "--base-url", "--tools"} <= set(flags[:8])
    assert not {"--harness", "--user-model", "--reward"} & set(flags)
