"""The `vllm` here is a script with a child process, in front of the scripted server."""

import json
import os
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from workings import Agent
from workings.errors import UsageError
from workings.policies import connect

FAKE = """
import asyncio, json, os, subprocess, sys
from support.server import Say, Server

if "--crash" in sys.argv:
    sys.exit("ValueError: No available memory for the cache blocks.\\nRuntimeError: Engine core failed.")
child = subprocess.Popen(["sleep", "300"])
quiet = os.environ["VLLM_NO_USAGE_STATS"]
with open(os.environ["FAKE_RECORD"], "w") as file:
    json.dump({"argv": sys.argv[1:], "pids": [os.getpid(), child.pid], "quiet": quiet}, file)

async def main():
    port = int(sys.argv[sys.argv.index("--port") + 1])
    async with Server([Say(ids=[40])], kind="vllm", model=sys.argv[2], port=port, key=os.environ["VLLM_API_KEY"]):
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
def record(tmp_path, monkeypatch):
    program = tmp_path / "vllm"
    program.write_text(f"#!{sys.executable}\nimport sys; sys.path[:] = {sys.path!r}\n{FAKE}")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FAKE_RECORD", str(tmp_path / "record.json"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: json.loads((tmp_path / "record.json").read_text())


def all_end(pids):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(alive, pids))


async def test_vllm_is_started_on_loopback_with_our_flags_then_the_users_and_stopped(record, qwen):
    async with Agent(connect(qwen, engine="vllm", engine_args=["--max-model-len", "99"])) as agent:
        assert (await agent.arun("Hi")).token_exact
    flags = " ".join(record()["argv"])
    assert flags.startswith(f"serve {qwen} --host 127.0.0.1 ") and flags.endswith(" --max-model-len 99")
    assert "--logprobs-mode processed_logprobs" in flags and record()["quiet"] == "1"
    assert all_end(record()["pids"])


def test_vllm_ends_when_we_are_killed(record):
    code = (
        "import asyncio\nfrom workings.policies.servers.launcher import serve_vllm\n"
        "async def main():\n async with serve_vllm('m'): print('ready', flush=True); await asyncio.sleep(300)\n"
        "asyncio.run(main())"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.kill()
    assert all_end(record()["pids"])


async def test_a_failed_start_gives_its_cause(record):
    with pytest.raises(UsageError, match="did not start: ValueError: No available memory"):
        await Agent(connect("m", engine="vllm", engine_args=["--crash"])).arun("Hi")


async def test_the_address_cannot_be_overridden(record):
    with pytest.raises(UsageError, match="sets --port itself"):
        await Agent(connect("m", engine="vllm", engine_args=["--port=1"])).arun("Hi")


async def test_without_vllm_the_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(UsageError, match="'vllm' extra"):
        await Agent(connect("m", engine="vllm")).arun("Hi")
