import asyncio
import os
import uuid
import zlib

import pytest

from support.sandboxes import value
from workings.sandboxes import Limits, Result, SandboxError, SetupError

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_state_persists_and_the_last_expression_is_shown(python):
    assert await python.run("x = 20") == Result("")
    assert await python.run("print('é'); x + 1") == Result("é\n21\n")
    assert await python.run("_ * 2") == Result("42\n")
    assert await python.run("x;") == await python.run("None") == await python.run("") == Result("")


async def test_output_of_python_c_and_subprocesses_comes_in_order(python):
    result = await python.run(
        "import ctypes, os, subprocess, sys\n"
        "print('python'); print('error', file=sys.stderr); ctypes.CDLL(None).puts(b'c')\n"
        "subprocess.run('echo shell | cat; echo late > /dev/stderr', shell=True); os.write(1, b'\\xff');"
    )
    assert result == Result("python\nerror\nc\nshell\nlate\n\ufffd")


async def test_a_traceback_shows_only_the_users_frames(python):
    await python.run("import json\ndef parse(text):\n    return json.loads(text)")
    result = await python.run("print('before')\nparse('{')")
    assert result.output == "before\n"
    frames = [line.strip() for line in result.error.splitlines() if line.startswith("  File")]
    assert frames == ['File "<cell 2>", line 2, in <module>', 'File "<cell 1>", line 3, in parse']
    assert "return json.loads(text)" in result.error
    assert "JSONDecodeError" in result.error


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("print('no')\ndef f(:", "SyntaxError"),
        ("print('no')\nreturn 1", "SyntaxError"),
        ("x = '\0'", "null bytes"),
        ("x = '\ud800'", "UnicodeEncodeError"),
        ("input()", "EOFError"),
        ("import sys; sys.exit(0)", "SystemExit: 0"),
        ("exit()", "SystemExit"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ValueError('x' * 10**7)", "[traceback cut]"),
        ("class E(Exception):\n    def __str__(self): raise SystemExit\nraise E", "E"),
    ],
)
async def test_a_failed_cell_keeps_the_state_and_shows_no_earlier_output(python, code, error):
    await python.run("kept = 1; print('earlier')")
    result = await python.run(code)
    assert (result.output, result.state_lost) == ("", False)
    assert error in result.error
    assert await value(python, "kept") == 1


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("os._exit(0)", "exited with status 0"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os.closerange(3, 1024)", "restarted"),
        ("os.execvp('sleep', ['sleep', '100'])", "restarted"),
    ],
)
async def test_a_crash_loses_the_variables_and_keeps_the_files(python, code, error):
    await python.run("import os; x = 1; open('kept', 'w').write('yes')")
    result = await python.run(f"print('last words')\n{code}")
    assert (result.output, result.state_lost) == ("last words\n", True)
    assert error in result.error
    assert await value(python, "'x' in globals(), open('kept').read()") == (False, "yes")


async def test_a_cell_that_breaks_builtins_still_answers(python):
    await python.run("import builtins, json, sys; builtins.len = builtins.compile = json.dumps = None")
    await python.run("sys.stdout.close()")
    assert await value(python, "1 + 1") == 2


async def test_a_forked_child_does_not_answer_for_its_parent(python):
    assert await python.run("import os\nif os.fork():\n    print(os.wait()[1])") == Result("0\n")
    assert await value(python, "2") == 2


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import asyncio\nawait asyncio.sleep(0, 'awaited')", "awaited"),
        ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))).__name__, __name__", ("A", "__main__")),
        ("open('mine.py', 'w').write('v = 5')\nimport mine\nmine.v", 5),
        ("import multiprocessing as m\ndef f(x): return -x\nwith m.Pool(2) as p: r = p.map(f, [1, 2])\nr", [-1, -2]),
        ("import multiprocessing as m\nm.Value('i', 3).value", 3),
        ("import concurrent.futures as c\nc.ThreadPoolExecutor(8).submit(abs, -1).result()", 1),
        ("import subprocess as s, sys\ns.check_output([sys.executable, '-c', 'import numpy; print(1)'])", b"1\n"),
        ("import subprocess as s\np = s.Popen(['sleep', '99']); p.terminate(); p.wait()", -15),
        ("import os\n{os.system('true | true | true | true > /dev/null') for _ in range(30)}", {0}),
        ("import sqlite3\nsqlite3.connect('a.db').execute('create table t (x)').fetchall()", []),
        ("import tempfile\nwith tempfile.TemporaryDirectory() as d: n = open(d + '/f', 'w').write('ab')\nn", 2),
        ("import os\nold = os.getcwd(); os.mkdir('a'); os.chdir('a'); os.chdir(old); os.listdir()", ["a"]),
        (
            "import os, shutil, subprocess as s\nopen('a', 'w').write('#!/bin/sh\\necho hi')\n"
            "os.chmod('a', 0o755); os.utime('a', (5, 5)); shutil.copy2('a', os.path.abspath('b'))\n"
            "s.check_output('./b'), os.path.getmtime('b')",
            (b"hi\n", 5),
        ),
    ],
)
async def test_ordinary_programs_work(python, code, expected):
    assert await value(python, code) == expected


async def test_a_seed_repeats_every_common_source_of_chance(sandbox):
    code = (
        "import random, tempfile, numpy as np, sympy\n"
        "[random.random(), np.random.rand(), np.random.default_rng().random(), sympy.randprime(2, 10**9), "
        "tempfile.mkdtemp(), hash('a'), list(set('abcdefgh'))]"
    )
    drawn = []
    for seed in (2**62 + 7, 2**62 + 7, 8):
        async with await sandbox.interpreter(seed) as python:
            drawn.append(await value(python, code))
    assert drawn[0] == drawn[1]
    assert all(a != b for a, b in zip(drawn[0][:5], drawn[2][:5], strict=True))


async def test_files_go_in_and_come_out(python):
    large = bytes(range(256)) * 10_000
    await python.put("data/large.bin", large)
    await python.put("é.txt", "text")
    await python.run("open('empty', 'w'); open('.hidden', 'w'); open('copy', 'w').write(open('é.txt').read())")
    assert await python.files() == {"copy": 4, "data/large.bin": len(large), "empty": 0, "é.txt": 4}
    assert [await python.get(name) for name in ("data/large.bin", "copy", "empty")] == [large, b"text", b""]


async def test_many_files_go_in_together_and_again_in_a_replay(python):
    files = {f"folder{n % 3}/{n}": bytes([n]) * (20_000 * (n % 4) if n != 50 else 2_500_000) for n in range(100)}
    await python.put_all(files)
    await python.run("import mmap; shared = mmap.mmap(-1, 1)")  # A fork would share it, so this forces a replay.
    async with await python.fork() as fork:
        for each in (python, fork):
            assert await each.checksums() == {name: zlib.crc32(data) for name, data in files.items()}


@pytest.mark.parametrize("name", ["missing", "pipe", "folder", "../x", "/x", ""])
async def test_only_a_file_in_the_folder_can_be_fetched(python, name):
    await python.run("import os; os.mkfifo('pipe'); os.mkdir('folder')")
    with pytest.raises(OSError):
        await python.get(name)


async def test_a_large_cell_runs(python):
    assert await value(python, f"len('{'x' * 12_000_000}')") == 12_000_000


async def test_calls_at_once_run_in_order(python):
    await asyncio.gather(python.run("a = []"), *(python.run(f"a.append({n})") for n in range(20)))
    assert await value(python, "a") == list(range(20))


async def test_cancelling_stops_the_cell_and_keeps_the_state(sandbox):
    python, other = await sandbox.pair(limits=Limits(seconds=200))
    async with python, other:
        cell = asyncio.create_task(python.run("x = 1; peer.send(b'!')\nwhile True: pass"))
        await other.run("peer.recv(1)")
        cell.cancel()
        await asyncio.wait([cell])
        assert await value(python, "x") == 1


async def test_closing_ends_a_running_cell(python):
    cell = asyncio.create_task(python.run("while True: pass", timeout=200))
    await asyncio.sleep(0.05)
    await python.close()
    for call in (cell, python.run("1"), python.fork()):
        with pytest.raises(SandboxError, match="closed"):
            await call


async def test_a_pair_talks_and_sees_its_partner_die(sandbox):
    left, right = await sandbox.pair()
    async with left, right:
        heard, _ = await asyncio.gather(
            value(left, "peer.makefile('rb').read()"), right.run("import os; peer.send(b'bye'); os._exit(1)")
        )
        assert heard == b"bye"
        with pytest.raises(SetupError):
            await left.fork()


async def test_a_cell_may_be_indented_as_a_whole(python):
    assert await python.run("\n    def f():\n        return 2\n    f()") == Result("2\n")
    assert await python.run("  # A note.\nif f():\n  print(1)") == Result("1\n")


async def test_a_refused_path_says_where_to_write(python):
    for code in ("open('/var/tmp/workings-test.txt', 'w')", "open('/mnt/data/workings-test.csv')"):
        assert "Use a relative path" in (await python.run(code)).error
    for code in ("open('missing.txt')", "open('/tmp/missing.txt')"):
        assert "Use a relative path" not in (await python.run(code)).error


async def test_tmp_is_the_interpreters_own(sandbox, python):
    top = f"/tmp/{uuid.uuid4()}"
    await value(python, f"import glob, os, pathlib, shutil, sqlite3, subprocess, numpy; top = {top!r}")
    assert await value(python, "os.path.realpath('.'); os.path.isdir('/tmp'), os.listdir()") == (True, [])
    writes = """
        os.makedirs(f'{top}/gone'); shutil.rmtree(f'{top}/gone'); pathlib.Path(top, 'a b').write_text('1')
        shutil.copy2(f'{top}/a b', f'{top}/copy'); numpy.save(f'{top}/array', [1])
        db = sqlite3.connect(f'{top}/db'); db.execute('create table t (x)'); db.close()
        os.system(f'echo 2 >{top}/shell'); subprocess.run(['cp', f'{top}/shell', 'moved'], cwd=top, check=True)
        sorted(map(os.path.basename, glob.glob(f'{top}/*')))
    """
    names = ["a b", "array.npy", "copy", "db", "moved", "shell"]
    assert await value(python, writes) == names
    assert list(await python.files()) == [f"{top[1:]}/{name}" for name in names]
    async with await python.fork() as fork, await sandbox.interpreter() as stranger:
        await value(fork, "open(f'{top}/copy', 'w').write('fork')")
        assert await value(python, "open(f'{top}/copy').read()") == "1"
        assert await value(stranger, "import os; os.listdir('/tmp')") == []
    assert not os.path.exists(top)


@pytest.mark.parametrize("name", ["tmp/a", "a/tmp/b", "a (1)/tmp"])
async def test_only_the_tmp_at_the_root_is_redirected(python, name):
    await value(python, f"import os; os.makedirs({name!r}); open({name!r} + '/f', 'w').close()")
    assert await python.files() == {f"{name}/f": 0}


async def test_a_plot_that_is_shown_is_saved(python):
    if (await python.run("import matplotlib.pyplot as plt")).error:
        pytest.skip("this sandbox has no matplotlib")
    for number in (1, 2):
        assert await python.run("plt.plot([1]); plt.show()") == Result(
            f"[The figure was saved as figure-{number}.png.]\n"
        )
    assert (await python.get("figure-2.png")).startswith(b"\x89PNG")
