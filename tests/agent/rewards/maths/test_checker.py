"""The processes that do algebra: their limits, their failures and their end."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.answers import scored
from workings.rewards.maths import MathVerifier

EASY = "x^2 - 1", r"\boxed{(x-1)(x+1)}"
ENDLESS = "x", r"\boxed{x + 9^{9^{9^{9}}}}"

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def checkers(parent):
    """The checker processes below a process, each before its child."""
    children = [int(pid) for path in Path(f"/proc/{parent}/task").glob("*/children") for pid in read(path).split()]
    ours = [pid for pid in children if "maths.worker" in read(Path(f"/proc/{pid}/cmdline"))]
    return [pid for child in ours for pid in (child, *checkers(child))]


def read(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def wait_until_gone(pids):
    deadline = time.monotonic() + 60
    while any(read(Path(f"/proc/{pid}/cmdline")) for pid in pids):
        assert time.monotonic() < deadline
        time.sleep(0.05)


async def test_a_stuck_check_is_wrong_and_those_queued_behind_it_are_not():
    verifier = MathVerifier(time_limit=1, processes=1)
    scores = await asyncio.gather(*(scored(verifier, *row) for row in (ENDLESS, EASY, ENDLESS, EASY)))
    await verifier.aclose()
    assert [score.reward for score in scores] == [0, 1, 0, 1]
    assert "too slow" in scores[0].reason


def test_scores_are_the_same_from_any_thread_and_loop():
    verifier = MathVerifier(time_limit=1, processes=1)
    with ThreadPoolExecutor(4) as threads:
        scores = list(threads.map(lambda row: asyncio.run(scored(verifier, *row)), [EASY, ENDLESS, EASY, EASY]))
    asyncio.run(verifier.aclose())
    assert [score.reward for score in scores] == [1, 0, 1, 1]


@linux
async def test_processes_start_late_are_limited_and_are_replaced():
    others = set(checkers(os.getpid()))
    verifier = MathVerifier(time_limit=1, processes=1)
    assert (await scored(verifier, "81", r"\boxed{9^{9^{9^9}}}")).reward == 0
    assert set(checkers(os.getpid())) <= others

    await scored(verifier, *EASY)
    _, child = (pid for pid in checkers(os.getpid()) if pid not in others)
    assert str(1 << 30) in read(Path(f"/proc/{child}/limits"))

    # A process that gets no processor, as on a loaded machine, uses none of its time.
    os.kill(child, signal.SIGSTOP)
    asyncio.get_running_loop().call_later(1.5, os.kill, child, signal.SIGCONT)
    assert (await scored(verifier, *EASY)).reward == 1

    os.kill(child, signal.SIGKILL)
    assert (await scored(verifier, *EASY)).reward == 1
    await verifier.aclose()
    assert set(checkers(os.getpid())) <= others


async def test_a_checker_that_cannot_start_leaves_the_answer_unscored(tmp_path, monkeypatch):
    (tmp_path / "sympy.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    score = await scored(MathVerifier(), *EASY)
    assert (score.verdict, score.reward) == ("unscored", None)
    assert "a broken installation" in score.reason


@linux
def test_a_script_with_no_main_guard_works_and_leaves_nothing_when_killed(tmp_path):
    (tmp_path / "sympy.py").write_text("raise ImportError")
    (tmp_path / "script.py").write_text(
        "import asyncio\n"
        "from workings import Step, Trajectory, Turn\n"
        "from workings.rewards.maths import MathVerifier\n"
        "from workings.task import Key, Task\n"
        "from workings.trace import StopReason\n"
        "verifier, task = MathVerifier(time_limit=600), Task('t', (), Key(('2x',)))\n"
        "for said in ('x + x', 'x + 9^{9^{9^{9}}}'):\n"
        "    leaf = Step.root([]).child(0, turn=Turn(said, said), stop_reason=StopReason.ANSWER)\n"
        "    print(asyncio.run(verifier.score(task, Trajectory(leaf))).reward == 1, flush=True)\n"
    )
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, stdout=subprocess.PIPE) as script:
        first = script.stdout.readline()
        time.sleep(0.3)
        pids = checkers(script.pid)
        script.kill()
    assert (first, len(pids)) == (b"True\n", 2)
    wait_until_gone(pids)


def test_the_checker_cannot_evaluate_text_as_python(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    script = f"import sympy; from workings.rewards.maths import algebra; algebra.prepare(); sympy.sympify({code!r})"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Invalid literal for Fraction" in result.stderr
    assert not (tmp_path / "ran").exists()
