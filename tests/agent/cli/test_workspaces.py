import json
import subprocess
from pathlib import Path

import pytest

from support.batch import command
from support.server import spawn
from workings.runs import Run


@pytest.fixture(scope="module")
def url():
    with spawn("support.workspaces:serve") as url:
        yield url


def test_every_command_takes_a_run_of_workspaces(url, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {"question": "python: open('out', 'w').write(open('in').read())", "test_command": "cmp in out"},
        {"question": "bash: echo wrong > out", "test_command": "cmp in out"},
        {"question": "bash: true", "test_command": "true"},
    ]
    Path("tasks.jsonl").write_text("".join(json.dumps(row | {"files": {"in": "x"}}) + "\n" for row in rows))
    status, said = cli("check", "tasks.jsonl", "--sandbox", "local")
    assert status == 2 and "line 3: its tests pass with no work done" in said and "tools: bash, edit" in said
    assert cli("run", "tasks.jsonl", "-o", "run", "--base-url", url, "--sandbox", "local", "--max-set-aside", 1)[0] == 0
    assert [record.reward for record in Run("run").records()] == [1, 0]
    assert "bash, edit" in cli("report", "run")[1]
    assert "Rewards that changed: 0" in cli("grade", "run")[1]
    status, said = cli("audit", "run", "--json")
    assert (status, json.loads(said)["calls_replayed"]) == (0, 2)


def test_undo_takes_back_an_edit(url, tmp_path):
    (tmp_path / "log").write_text("start")
    flags = ["--base-url", url, "--sandbox", "local", "--env", "workspace", "--env-columns", '{"files": ["log"]}']
    lines = "bash: printf +a >> log\nbash: printf +b >> log\n/undo\nbash: cat log; echo .\n"
    done = subprocess.run(command("chat", "chat", *flags), input=lines, text=True, capture_output=True, cwd=tmp_path)
    assert "start+a." in done.stdout, done.stderr
    assert (tmp_path / "log").read_text() == "start"
