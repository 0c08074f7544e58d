"""A model's Markdown, with nothing of its text lost and nothing in it acting on the terminal."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from rich.markdown import Markdown

from workings.cli.terminal import printable

# Markdown would show 2*3*4 as 234, and take the backslashes out of LaTeX.
_MATHS = re.compile(r"(?<=[A-Za-z0-9)\]])\*{1,2}(?=[A-Za-z0-9(\[])|\\[\\()\[\]{},;!]")


def _maths(state: StateInline, silent: bool) -> bool:
    match = _MATHS.match(state.src, state.pos, state.posMax)
    if match:
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return bool(match)


# Entities can spell control characters, and rich shows neither HTML nor an image's or a reference's address.
_parser = MarkdownIt(options_update={"html": False}).enable("table").disable(["entity", "image", "reference"])
_parser.inline.ruler.before("escape", "maths", _maths)


def markdown(text: str) -> Markdown:
    """Links show their address, and lines break where the model broke them."""
    view = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    view.parsed = _parser.parse(printable(text))
    for token in (child for block in view.parsed for child in block.children or ()):
        token.content = printable(token.content)  # The text of an autolink has had its %-escapes decoded.
        if token.type == "softbreak":
            token.type = "hardbreak"
    return view


def split_finished(text: str) -> tuple[str, str]:
    """The blocks that no further text can change, and the rest."""
    lines = text.split("\n")
    blocks = _parser.parse("\n".join(lines[:-1]).replace("\r", " "))
    start = max((token.map[0] for token in blocks if token.level == 0 and token.map), default=0)
    return "\n".join(lines[:start]), "\n".join(lines[start:])
