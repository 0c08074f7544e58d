"""Each kind of environment with the strategies, `audit`, `grade`, `label`, `export`, a killed run and Ray.

A few pairs run by default. With `WORKINGS_TEST_CROSSING=all`, every pair does.
"""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from support import ROOT, kinds
from support.batch import contents, lines_written, start, wait_for_lines
from support.cluster import two_nodes
from support.families import save_family
from support.server import spawn
from support.workspaces import needs_bubblewrap
from workings.runs import Run, export
from workings.runs.store.labels import labels_log
from workings.strategies.settings import STRATEGIES

ALL = os.environ.get("WORKINGS_TEST_CROSSING") == "all"
QUICK = [
    ("Copied", "least-to-most"),
    ("Replayed", "mcts"),
    ("Async", "self-consistency"),
    ("Replying", "beam"),
    ("Stepwise", "tree-of-thoughts"),
    ("sandboxed", "beam"),
    ("user", "best-of-n"),
    ("files-user", "react"),
    ("bfcl", "mcts"),
    ("openenv", "beam"),
    ("harness", "react"),
    ("harness", "beam"),
]
MARKS = {"bubblewrap": [pytest.mark.docker, needs_bubblewrap], "docker": [pytest.mark.docker]}


def cases(pairs):
    return [pytest.param(*pair, marks=MARKS.get(pair[0], ())) for pair in pairs]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    save_family("qwen2_5", folder := tmp_path_factory.mktemp("model"))
    with spawn("support.kinds:play", kind="vllm", model=str(folder)) as url:
        yield url


@pytest.fixture(scope="module")
def openenv():
    """It has one session, as such a server has by default."""
    words = [sys.executable, ROOT / "tests/support/openenv_server.py", "counter", "1", "60"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        yield process.stdout.readline().strip()
        process.kill()


@pytest.fixture(scope="module")
def nodes():
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture
def run_command(kind, url, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("workings.environments.adapters.openenv.FULL_SECONDS", 30)
    server = request.getfixturevalue("openenv") if kind == "openenv" else None
    return ["run", *kinds.write_kind(kind, url, server), "--base-url", url]


def succeeds(cli, *arguments):
    status, said = cli(*arguments)
    assert not status, said
    return said


def true_records(folder, samples):
    """Each rollout is there once, with the verdict that it deserves, and no branch saw another's calls."""
    records = list(Run(folder).records())
    assert len(records) == len(kinds.TARGETS) * samples == lines_written(Path(folder))
    for record in records:
        assert record.status == ("wrong" if kinds.slipped(record.trajectory.steps) else "right"), record.score
        assert all(map(kinds.sees_only_its_own_calls, (record.trajectory.leaf, *record.outcome.others)))
    return records


def check_labels(folder):
    log = labels_log(run := Run(folder))
    for record in run.records():
        labels = log.latest(record)
        if not kinds.slipped(record.trajectory.leaf.asked().path()):  # Else it was lost in a simpler question.
            assert not labels.skipped and labels.first_error == kinds.first_slip(record.trajectory)


@pytest.mark.parametrize(("kind", "strategy"), cases(product(kinds.KINDS, STRATEGIES) if ALL else QUICK))
def test_a_run_is_true_and_can_be_audited_graded_labelled_and_exported(cli, run_command, kind, strategy):
    samples = 1 if strategy in ("self-consistency", *kinds.SCORED) else 2
    command = [*run_command, "--out", "out", "-n", samples, *kinds.strategy_flags(strategy)]
    if kind == "harness" and strategy != "react":
        status, said = cli(*command)
        assert status == 2 and "cannot be forked" in said and not lines_written(Path("out"))
        return
    succeeds(cli, *command)
    records = true_records("out", samples)

    audit = json.loads(succeeds(cli, "audit", "out", "--json"))
    assert "Rewards that changed: 0." in succeeds(cli, "grade", "out")
    if kind == "harness":
        status, said = cli("label", "out")
        assert status == 2 and "cannot be forked" in said
    else:
        assert not audit["unchecked"] and audit["calls_replayed"] >= sum(record.usage.calls for record in records)
        succeeds(cli, "label", "out")
        check_labels("out")
        assert export(Run("out"), "prm", "prm.jsonl").rows

    searched = records[0].outcome.searched
    for format in ("messages", "atif", *([] if searched else ["grpo"])):
        assert export(Run("out"), format, f"{format}.jsonl").rows == len(records)
    rows = map(json.loads, Path("messages.jsonl").read_text().splitlines())
    assert [row["reward"] for row in rows] == [record.reward for record in records]

    succeeds(cli, *command)
    assert lines_written(Path("out")) == len(records)


@pytest.mark.skipif(not ALL, reason="WORKINGS_TEST_CROSSING is not 'all'")
@pytest.mark.parametrize("kind", cases([kind] for kind in kinds.KINDS))
def test_a_killed_run_that_is_resumed_on_ray_has_the_rollouts_of_an_unbroken_one(cli, run_command, nodes, kind):
    command, out = [*run_command, "-n", 4, "--out"], Path("out")
    with start(*command, out, "--max-episodes", 1) as process:
        wait_for_lines(out, 1, process)
        process.kill()
    assert lines_written(out) < 8
    for words in ([*command, out], *([] if kind == "harness" else [["label", out]])):
        with start(*words, "--ray", nodes.address, "--ray-workers", 1, env=nodes.env) as process:
            said = process.stdout.read()
        assert process.returncode == 0, said
    true_records(out, 4)
    if kind != "harness":
        check_labels(out)
    succeeds(cli, *command, "unbroken")
    assert contents(out) == contents("unbroken")
