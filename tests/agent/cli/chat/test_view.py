import io

import pytest
from rich.console import Console

from workings.cli.chat.markdown import markdown
from workings.cli.chat.view import View
from workings.events import TextDelta

ANSWER = "Intro\n\n1. one\n\n   too\n\n2. two\n\n```python\na = 1\n\nb = 2\n```\n\n| a | b |\n|-|-|\n| 1 | 2 |\n\nEnd\n"


def lines(console):
    return [line.rstrip() for line in console.file.getvalue().splitlines() if line.strip()]


def rendered(text):
    console = Console(file=io.StringIO(), width=100)
    console.print(markdown(text))
    return lines(console)


@pytest.mark.parametrize(
    "text",
    ["2*3*4 and 2**3**2", r"\[ \{1\} \]", "List<int> <b>", "[red]x[/red] :smile:", "&#13;&#x202e;", "[a]: http://b"],
)
def test_markdown_loses_no_text(text):
    assert rendered(text) == [text]


def test_markdown_is_formatted_and_links_hide_nothing():
    assert rendered("**a** *b*\n[c](http://d)") == ["a b", "c (http://d)"]
    assert "\x1b" not in "".join(rendered("<http://a/%1b[2J> [b](http://c/\x1b[2J)"))


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_streaming_commits_finished_blocks_and_shows_what_the_whole_would(size):
    view = View(Console(file=io.StringIO(), width=100))
    with view.working("Working"):
        for start in range(0, len(ANSWER), size):
            view(TextDelta(ANSWER[start : start + size]))
        early = lines(view.console)
    assert early == rendered(ANSWER)[:-1]
    assert lines(view.console) == rendered(ANSWER)


def test_the_unfinished_block_fits_the_screen():
    view = View(Console(file=io.StringIO(), width=40, height=10))
    view(TextDelta("```\n" + "".join(f"line {number}\n" for number in range(500))))
    view.console.print(view)
    assert len(lines(view.console)) <= 10 and "line 499" in lines(view.console)
