import json
import os
import pty
import resource
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support import read_jsonl
from support.batch import command, contents, lines_written, start, wait_for_lines, write_sums
from support.server import spawn
from workings.cli import scale
from workings.runs import Run, figures
from workings.runs.settings.agent import AgentSettings
from workings.runs.settings.model import ModelSettings
from workings.runs.settings.run import RunSettings

OWN_AGENT = """
from workings import Agent, InfrastructureError
from workings.policies.scripted import ScriptedPolicy

def reply(request):
    if "is 1 +" in request.step.inputs[-1]["content"]:
        raise InfrastructureError("no \\x1b[31m[bold]luck")
    return "\\x1b[2J[red]\\\\boxed{1}"

def make():
    return Agent(ScriptedPolicy(reply))
"""


@pytest.fixture(scope="module")
def url():
    with spawn("support.batch:solve", delay=0.01) as url:
        yield url


@pytest.fixture
def job(tmp_path, url):
    tasks = write_sums(tmp_path / "tasks.jsonl", 30)
    return ["run", tasks, "--base-url", url, "--sandbox", "local", "--concurrency", 2]


def test_run_export_and_report(cli, job, tmp_path):
    out = tmp_path / "run"
    status, said = cli(*job, "--out", out, "--limit", 3, "-n", 2)
    assert status == 0 and "sandbox: local" in said and "100.0% (6 of 6 scored)" in said
    assert cli("export", out, "--format", "messages", "--out", tmp_path / "m.jsonl")[0] == 0
    rows = read_jsonl(tmp_path / "m.jsonl")
    assert [(row["task_id"], row["sample"], row["reward"]) for row in rows[:2]] == [("t0", 0, 1), ("t0", 1, 1)]
    result = json.loads(cli("report", out, "--json")[1])
    assert (result["accuracy"], result["tool_call_rate"], result["stop_reasons"]) == (1, 1, {"answer": 6})
    assert len(json.loads(cli("report", out, out, "--json")[1])) == 2
    assert "x = 2 + 1" in cli("report", out, "--task", "t2")[1]
    assert cli("report", out, "--task", "t9") == (2, f"Error: {out} has no rollout of the task 't9'.\n")
    assert RunSettings.from_run(Run(out)) == RunSettings(
        model=ModelSettings(base_url=(job[3],)), agent=AgentSettings(sandbox="local")
    )


def test_flags_win_over_the_environment_and_that_over_the_file(cli, job, tmp_path, monkeypatch):
    config = tmp_path / "run.toml"
    config.write_text(f'\ufeffout = "{tmp_path}/run"\nn = 2\nlimit = 5\ntop_p = 0.5\nmax-steps = 1\ntools = []\n')
    monkeypatch.setenv("WORKINGS_TOP_P", "0.25")
    monkeypatch.setenv("WORKINGS_LIMIT", "3")
    monkeypatch.setenv("WORKINGS_SANDBOX_BASE", "not-an-option")
    assert cli(*job, "--config", config, "--limit", 1)[0] == 0
    manifest = Run(tmp_path / "run").manifest
    assert (manifest.tasks, manifest.samples, manifest.tools) == (1, 2, ())
    assert (manifest.fixed["top_p"], manifest.fixed["max_steps"]) == (0.25, 1)
    config.write_text("temprature = 0\n")
    status, said = cli(*job, "--config", config, "--out", tmp_path / "other")
    assert status and "temprature" in said


def test_a_missed_answer_column_is_pointed_out_before_the_first_rollout(cli, job, tmp_path):
    job[1].write_text('{"question": "What is 1 + 1?", "result": 2}')
    assert "nothing will be graded. See --answer-column" in cli(*job, "--out", tmp_path / "run")[1]


def test_no_secret_is_kept():
    model = ModelSettings(
        base_url=("https://me:SECRET@host/v1?key=SECRET",), engine_args="--api-key SECRET --hf_token=SECRET -q"
    )
    kept = RunSettings(model=model).as_json()["model"]
    assert (kept["base_url"], kept["engine_args"]) == (["https://host/v1"], "-q")


def test_an_own_agent_runs_and_unscored_rollouts_show_in_summary_and_status(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("workings.runs.scheduling.scheduler.PAUSES", (0, 0))
    (tmp_path / "mine.py").write_text(OWN_AGENT)
    job = ["run", write_sums(tmp_path / "t.jsonl", 3), "--out", tmp_path / "run", "--agent", f"{tmp_path}/mine.py:make"]
    status, said = cli(*job)
    assert status == 3 and "50.0% (1 of 2 scored)" in said and "1 × no \\x1b[31m[bold]luck" in said
    shown = cli("report", tmp_path / "run", "--show")[1]
    assert "\\x1b[2J[red]" in shown and "\x1b" not in said + shown
    assert "--temperature cannot apply" in cli(*job, "--temperature", 0)[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tools", "pyton"], "There is no tool 'pyton'"),
        (["--limit", 0], "limit must be 1 or more"),
        (["--concurrency", 0], "concurrency must be 1 or more"),
        (["--mixed-groups", 2], "never mixed"),
        (["--answers", "missing.jsonl"], "There is no file missing.jsonl"),
        (["--ray-workers", 2], "needs --ray"),
        (["--cell-seconds", 0], "seconds must be"),
        (["--split", "test"], "is one file"),
        (["--temprature", 0], "Unknown option"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_folder(cli, job, tmp_path, flags, message):
    status, said = cli(*job[:4], "--out", tmp_path / "run", *flags)
    assert status == 2 and message in said and "Traceback" not in said
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("flag", "form"), [("--base-url", "http://{}/v1"), ("--ray", "{}")])
def test_an_unreachable_server_or_cluster_is_one_message(cli, job, tmp_path, flag, form):
    if flag == "--ray":
        pytest.importorskip("ray")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        status, said = cli(*job[:2], "--out", tmp_path / "run", flag, form.format(address))
    assert status == 2 and address in said and said.count("\n") == 1


def test_commands_load_nothing_heavy_that_they_do_not_use(cli, job, tmp_path):
    out, job = tmp_path / "run", [*job, "--limit", 1, "--out", tmp_path / "run"]
    assert cli(*job)[0] == 0
    (tmp_path / "outputs.jsonl").write_text('{"gold": "1", "response": "1"}')
    heavy = {"langgraph", "langchain_core", "transformers", "torch", "pyarrow", "datasets", "sympy", "ray"}
    readers = heavy | {"pydantic", "httpx", "aiohttp"}
    for words, unused in (
        (["--help"], readers | {"msgspec"}),
        (["audit", "--help"], heavy),
        (["grade", tmp_path / "outputs.jsonl"], readers),
        (["report", out], readers),
        (["export", out, "--format", "sft", "--out", tmp_path / "sft.jsonl"], readers),
        (job, heavy),
    ):
        env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        said = subprocess.run(command(*words), env=env, capture_output=True, text=True, check=True).stderr
        assert not unused & {line.rpartition("|")[2].strip() for line in said.splitlines()}, words


def test_a_missing_extra_is_one_message(cli, job, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    status, said = cli(*job, "--out", tmp_path / "run", "--ray", "local")
    assert status == 2 and "needs the 'ray' extra" in said


def test_a_run_outlasts_a_full_disk_a_kill_and_an_interrupt(cli, job, tmp_path):
    out = tmp_path / "run"
    job = [*job, "-n", 2]

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, resource.RLIM_INFINITY))

    with start(*job, "--out", out, preexec_fn=small_disk, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}) as process:
        said = process.stdout.read()
    assert process.returncode == 2 and "Make room" in said and "Traceback" not in said
    assert figures(Run(out))["right"] == lines_written(out) > 0

    for how, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        with start(*job, "--out", out, start_new_session=True) as process:
            wait_for_lines(out, lines_written(out) + 3, process)
            os.killpg(process.pid, how)
            said = process.stdout.read()
        assert process.returncode == status and "Traceback" not in said
    assert "the same command resumes" in said

    assert cli(*job, "--out", out)[0] == cli(*job, "--out", tmp_path / "calm")[0] == 0
    assert contents(out) == contents(tmp_path / "calm") and lines_written(out) == 60


def test_a_terminal_gets_the_live_display(job, tmp_path):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    shown = b""
    with subprocess.Popen(
        command(*job, "--out", tmp_path / "run", "--limit", 2), stdout=theirs, stderr=theirs, env=env
    ):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert all(word in shown for word in (b"0/2 rollouts", b"ETA", b"tokens/s", b"unscored"))
    assert b"model 0%, tools 0%, rewards 0%" not in shown


async def test_a_worker_without_the_users_folder_gets_copies_of_the_named_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("from beside_mine import make")
    Path("beside_mine.py").write_text(OWN_AGENT)
    Path("private.txt").touch()
    options = RunSettings(agent=AgentSettings(agent="mine.py:make"))
    files = {path: path.read_bytes() for path in scale._named_files(options)}
    runner = scale._build_on_worker(options, tmp_path / "elsewhere", files)
    assert Path.cwd().name == "elsewhere" and {path.name for path in Path().glob("*.*")} == {
        "mine.py",
        "beside_mine.py",
    }
    await runner.aclose()
