"""What a sandboxed cell costs, beside `docker exec`, `docker run`, llm-sandbox and a Jupyter kernel.

    python -m benchmarks.sandbox [--episodes 20000]

The peers need the `docker` command, and `pip install 'llm-sandbox[docker]' jupyter_client ipykernel`. One that is
missing is left out. All that use Docker run the same image. Each figure is a mean over calls made one after another,
in rounds that take turns with the peers', so no pool or burst can hide a cost. Every output is checked.
"""

import argparse
import asyncio
import importlib.util
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import docker
import psutil

from benchmarks.tables import table
from workings.sandboxes import Interpreter, Sandbox, open_sandbox

Runner = Callable[[str], Awaitable[str]]
Work = Callable[[int], tuple[str, str]]
"""The code for the nth call, and what it must print."""

ROUNDS = 3
LIVE = 512


def small(n: int) -> tuple[str, str]:
    return f"print({n} * 7)", str(n * 7)


def solve(n: int) -> tuple[str, str]:
    code = f"import sympy\nx = sympy.Symbol('x')\nprint(sympy.solve(x**2 - {n + 3} * x + {n + 2}, x))"
    return code, f"[1, {n + 2}]"


def fresh(sandbox: Sandbox) -> Runner:
    async def run(code: str) -> str:
        async with await sandbox.interpreter() as python:
            return (await python.run(code)).output

    return run


def live(python: Interpreter) -> Runner:
    async def run(code: str) -> str:
        return (await python.run(code)).output

    return run


def forked(python: Interpreter) -> Runner:
    async def run(code: str) -> str:
        async with await python.fork() as fork:
            return (await fork.run(code)).output

    return run


def command(*words: str) -> Runner:
    async def run(code: str) -> str:
        process = await asyncio.create_subprocess_exec(*words, "python3", "-c", code, stdout=asyncio.subprocess.PIPE)
        return (await process.communicate())[0].decode()

    return run


@asynccontextmanager
async def docker_exec(image: str) -> AsyncIterator[Runner]:
    container = docker.from_env().containers.run(image, ["sleep", "1800"], detach=True, network_mode="none")
    try:
        yield command("docker", "exec", str(container.id))
    finally:
        container.remove(force=True)


@asynccontextmanager
async def llm_sandbox(image: str) -> AsyncIterator[Runner]:
    from llm_sandbox import SandboxSession

    options = {"keep_template": True, "skip_environment_setup": True, "runtime_configs": {"network_mode": "none"}}
    with SandboxSession(lang="python", image=image, **options) as session:

        async def run(code: str) -> str:
            return str(session.run(code).stdout)

        yield run


@asynccontextmanager
async def jupyter() -> AsyncIterator[Runner]:
    from jupyter_client.manager import start_new_async_kernel

    manager, client = await start_new_async_kernel()

    async def run(code: str) -> str:
        parts: list[str] = []
        await client.execute_interactive(code, output_hook=lambda sent: parts.append(sent["content"].get("text", "")))
        return "".join(parts)

    try:
        yield run
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)


async def race(title: str, work: Work, runners: dict[str, tuple[Runner | None, int]]) -> list[list[str]]:
    """Rows for runners that each make so many calls a round. The first is ours, and the others are compared with it."""
    seconds: defaultdict[str, float] = defaultdict(float)
    numbers = itertools.count()

    async def call(runner: Runner) -> None:
        code, expected = work(next(numbers))
        if (output := (await runner(code)).strip()) != expected:
            raise RuntimeError(f"{title}: expected {expected!r}, got {output!r}")

    present = {name: (runner, calls) for name, (runner, calls) in runners.items() if runner}
    for runner, _ in present.values():
        await call(runner)
    for _, (name, (runner, calls)) in itertools.product(range(ROUNDS), present.items()):
        start = time.perf_counter()
        for _ in range(calls):
            await call(runner)
        seconds[name] += (time.perf_counter() - start) / (calls * ROUNDS)
    ours = next(iter(seconds.values()))
    return [
        [title, name, str(present[name][1] * ROUNDS), f"{each * 1000:.2f}", f"{each / ours:.1f}×"]
        for name, each in seconds.items()
    ]


async def speed(sandbox: Sandbox, image: str) -> None:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        local = fresh(await enter(open_sandbox("local")))
        execute = await enter(docker_exec(image))
        llm = await enter(llm_sandbox(image)) if importlib.util.find_spec("llm_sandbox") else None
        kernel = await enter(jupyter()) if importlib.util.find_spec("ipykernel") else None
        container = command("docker", "run", "--rm", "--network=none", image)
        python, heavy = await enter(await sandbox.interpreter()), await enter(await sandbox.interpreter())
        await heavy.run("held = [str(n).encode().ljust(1000) for n in range(100_000)]")

        rows = []
        for title, work, calls in (
            ("New interpreter, small cell, close", small, 200),
            ("The same, sympy solve", solve, 70),
        ):
            ours = {"Workings, docker": (fresh(sandbox), calls), "Workings, local": (local, calls)}
            peers = {"docker exec": (execute, 5), "llm-sandbox": (llm, 2), "docker run": (container, 1)}
            rows += await race(title, work, ours | peers)
        rows += await race("Next cell", small, {"Workings, docker": (live(python), 500), "Jupyter": (kernel, 100)})
        runners = {"Workings, docker": (forked(heavy), 100), "docker exec": (execute, 10)}
        rows += await race("Fork with 100 MB, small cell, close", small, runners)
    table("Sandbox: time per call", ["Work", "Runner", "Calls", "ms", "Time against ours"], rows)


async def footprint(sandbox: Sandbox, first: psutil.Process, episodes: int) -> None:
    async def row(moment: str, interpreters: int = 0) -> list[str]:
        await asyncio.sleep(0.5)
        processes = [first, *first.children(recursive=True)]
        megabytes = sum(process.memory_full_info().pss for process in processes) / 2**20
        each = f"{megabytes / interpreters:.2f}" if interpreters else ""
        files = sum(process.num_fds() for process in processes)
        host = psutil.Process().memory_info().rss / 2**20
        return [moment, str(len(processes)), str(files), f"{megabytes:.1f}", each, f"{host:.1f}"]

    async def run_episodes(count: int) -> None:
        for n in range(count):
            await fresh(sandbox)(small(n)[0])

    rows = []
    for name, work, count in (("a small cell", small, LIVE), ("a sympy solve", solve, LIVE // 4)):
        pythons = await asyncio.gather(*(sandbox.interpreter() for _ in range(count)))
        await asyncio.gather(*(python.run(work(n)[0]) for n, python in enumerate(pythons)))
        rows.append(await row(f"{count} live, each after {name}", count))
        await asyncio.gather(*(python.close() for python in pythons))
    for part in range(1, 5):
        await asyncio.gather(*(run_episodes(episodes // 16) for _ in range(4)))
        rows.append(await row(f"after {episodes // 16 * 4 * part} more episodes"))
    header = ["When", "Processes", "Open files", "Container PSS, MB", "MB each", "Host RSS, MB"]
    table("Sandbox: memory", header, rows)


async def main(episodes: int) -> None:
    async with open_sandbox("docker") as sandbox:
        details = docker.from_env().containers.get(str(sandbox.container)).attrs
        await speed(sandbox, details["Config"]["Image"])
        if episodes:
            await footprint(sandbox, psutil.Process(details["State"]["Pid"]), episodes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--episodes", type=int, default=20_000, help="to watch memory over (as root); 0 skips it")
    asyncio.run(main(parser.parse_args().episodes))
