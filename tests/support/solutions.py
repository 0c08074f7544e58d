"""Solutions and their tests, written as one text."""

from textwrap import dedent

import pytest


def cases(text):
    """Blocks of `# name`, a solution, `---` and its tests."""
    blocks = [block.split("\n", 1) for block in dedent(text).split("\n# ")[1:]]
    return pytest.mark.parametrize(("solution", "tests"), [pytest.param(*b.split("---\n"), id=a) for a, b in blocks])
