"""The docs are checked: Python blocks run, `workings` commands parse, and relative links lead somewhere.

Each block runs on its own, in an empty folder with copies of examples/ and docs/. Whatever model or address it names,
it reaches a scripted server that answers 42. One that loads weights itself has to name a model small enough to run.
"""

import re
import runpy
import shlex
import shutil
from itertools import takewhile
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote

import pytest

import workings.agents.agent
import workings.policies
from support.server import Server
from workings.cli.main import application
from workings.common.blocking import run_blocking
from workings.policies import connect

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)(`{3,})(\w*)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)


def blocks(*languages):
    """Each block as its page, the number of lines before it, and its text."""
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for match in FENCED.finditer(text):
            if match[3] in languages:
                yield page, text.count("\n", 0, match.start(4)), dedent(match[4])


def python_blocks():
    for page, line, code in blocks("python"):
        marks = [pytest.mark.model] if "from_pretrained" in code else []
        yield pytest.param(code, id=f"{page.name}:{line}", marks=marks)


def commands():
    for page, line, script in blocks("sh", "bash"):
        for command in re.findall(r"(?:^|[\s/])workings( .*)", script.replace("\\\n", " ")):
            words = shlex.shlex(command, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            yield pytest.param(list(takewhile(lambda word: word[:1] not in "|&;<>", words)), id=f"{page.name}:{line}")


@pytest.fixture(scope="module")
def url():
    server = run_blocking(Server([r"\boxed{42}"]).__aenter__())
    yield server.url
    run_blocking(server.stop())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("examples", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("code", list(python_blocks()))
def test_python_runs(code, url, folder, monkeypatch):
    for module in (workings.agents.agent, workings.policies):
        monkeypatch.setattr(module, "connect", lambda *_, **__: connect(base_url=url))
    (folder / "block.py").write_text(re.sub(r"https?://[^\s\"']+", url, code), encoding="utf-8")
    runpy.run_path("block.py", run_name="__main__")


@pytest.mark.parametrize("words", list(commands()))
def test_commands_parse(words):
    application(words).parse_args(words, exit_on_error=False, print_error=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text(encoding="utf-8")))
    for link in re.findall(r'(?:\]\(|(?:src|href)=")(?!\w+:)([^\s)"]+)', prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link
