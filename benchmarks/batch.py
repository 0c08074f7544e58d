"""`workings run` under kills, faults, size and slow tools. The model is simulated; the sandboxes are real.

    python -m benchmarks.batch                    # all four, small
    python -m benchmarks.batch --full             # at the sizes that the documentation quotes
    python -m benchmarks.batch slots --full       # or kills, faults, scale

Every run is the command itself, in a process of its own, against a scripted server in another.
"""

import argparse
import asyncio
import random
import re
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from benchmarks.processes import Cost, command
from benchmarks.tables import table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.batch import contents, lines_written, start, stats, wait_for_lines, write_sums
from support.server import Say, spawn
from workings.runs import Run, figures

SLOTS = 256
TURNS = 4


def undisturbed(folder: Path, job: list[object]) -> Any:
    with spawn("support.batch:solve") as url:
        command(*job, "--base-url", url, "--out", folder / "calm")
    return contents(folder / "calm")


def verdict(out: Path, calm: Any) -> list[object]:
    got, result = contents(out), figures(Run(out))
    same = sum(got.get(key) == rollout for key, rollout in calm.items())
    return [f"{same} of {len(calm)}", len(got.keys() - calm.keys()), result["wrong"], result["unscored"]]


VERDICT = ["Identical to an undisturbed run", "Extra", "Scored 0", "Unscored"]


def kills(folder: Path, full: bool) -> None:
    count, out, chance = 20 if full else 5, folder / "killed", random.Random(0)
    job: list[object] = ["run", write_sums(folder / "sums.jsonl", 40 * count), "-n", 2]
    killed = 0
    with spawn("support.batch:solve", delay=0.1) as url:
        for _ in range(count):
            with start(*job, "--base-url", url, "--out", out, "--concurrency", 16) as process:
                # A quarter of the kills fall while it starts, and the others while it writes.
                if chance.random() < 0.25:
                    time.sleep(chance.uniform(0.3, 2))
                else:
                    wait_for_lines(out, lines_written(out) + 1, process)
                    time.sleep(chance.uniform(0, 1))
                process.kill()
            killed += process.returncode == -9
        command(*job, "--base-url", url, "--out", out)
    doubled = lines_written(out) - len(contents(out))
    row = [killed, doubled, *verdict(out, undisturbed(folder, job))]
    table("kill -9 at random moments", ["Kills", "Written twice", *VERDICT], [row])


def faults(folder: Path, full: bool) -> None:
    import docker

    out = folder / "faulty"
    job: list[object] = ["run", write_sums(folder / "sums.jsonl", 500 if full else 150), "-n", 2, "--sandbox", "docker"]
    with spawn("support.batch:solve", delay=0.05, fault_rate=0.1) as url:
        with start(*job, "--base-url", url, "--out", out, "--request-timeout", 2) as process:
            wait_for_lines(out, 50, process)
            (container,) = docker.from_env().containers.list(filters={"label": f"workings.sandbox={process.pid}"})
            container.kill()
            said = process.stdout.read()
        assert process.returncode == 0, said
        counts = stats(url)
    injected = ", ".join(f"{n} {name.split()[1]}" for name, n in sorted(counts.items()) if name.startswith("fault"))
    row = [
        counts["requests"],
        injected,
        lines_written(out) - len(contents(out)),
        *verdict(out, undisturbed(folder, job)),
    ]
    table("Failing requests and a killed container", ["Requests", "Faults", "Episodes begun again", *VERDICT], [row])


def one_call(ask: Any) -> Any:
    """Every tenth task uses Python, and the others the calculator."""
    if ask.turn:
        return f"\\boxed{{{ask.messages[-1]['content'].strip()}}}"
    total = re.findall(r"What is (.*)[?]", ask.text)[0]
    python = total.endswith("0 + 1")
    return Say(calls=[("python", {"code": f"print({total})"}) if python else ("calculator", {"expression": total})])


def scale(folder: Path, full: bool) -> None:
    sizes = (10_000, 100_000) if full else (500, 5000)
    results: dict[str, list[Cost]] = {}
    with spawn("benchmarks.batch:one_call") as url:
        for size in sizes:
            out = folder / str(size)
            run = ["run", write_sums(folder / "sums.jsonl", size // 4), "-n", 4, "--base-url", url, "--out", out]
            commands: dict[str, list[object]] = {
                "run": run,
                "run again, with nothing left": run,
                "report": ["report", out],
                "export to JSONL": ["export", out, "--out", folder / "rows.jsonl"],
                "export to Parquet": ["export", out, "--out", folder / "rows.parquet"],
            }
            for name, arguments in commands.items():
                results.setdefault(name, []).append(command(*arguments))
            assert figures(Run(out))["right"] == size
    rows = [
        [name, *(f"{a:.1f} → {b:.1f} ({b / a:.2f}×)" for a, b in zip(*pair, strict=True))]
        for name, pair in results.items()
    ]
    table(f"From {sizes[0]:,} rollouts to {sizes[1]:,}", ["Command", "Seconds", "CPU seconds", "Peak MB"], rows)


async def slow_tools(ask: Any) -> Any:
    """A turn takes a second. A call sleeps for a log-normal time: median 0.25 s, sigma 1.2, at most 8 s.

    The counters keep the integral of the busy slots over time, and note it as each episode begins.
    """
    counters = ask.server.stats

    def change(by: int) -> None:
        now = time.monotonic()
        counters["area"] += counters["turns"] * (now - counters["changed"])
        counters["turns"] += by
        counters["changed"] = now

    change(1)
    if ask.turn == 0:
        counters.setdefault("begun", []).append((counters["changed"], counters["area"]))
    await asyncio.sleep(1)
    change(-1)
    total = re.findall(r"What is (.*)[?]", ask.text)[0]
    if ask.turn == TURNS - 1:
        return f"\\boxed{{{ask.messages[-1]['content'].strip()}}}"
    seconds = min(0.25 * random.Random(f"{total} {ask.turn}").lognormvariate(0, 1.2), 8)
    return Say(calls=[("python", {"code": f"import time; time.sleep({seconds}); print({total})"})])


async def lock_step(url: str, episodes: int, batch: int) -> float:
    """Our own agent and sandbox, but each batch takes a turn and its calls together. It scores and stores nothing."""
    from workings import Agent
    from workings.tools import calculator, python

    async with Agent(base_url=url, tools=[interpreter := python(), calculator]) as agent:
        await interpreter.prepare()
        started = time.monotonic()
        for first in range(0, episodes, batch):
            async with AsyncExitStack() as stack:
                numbers = range(first, min(first + batch, episodes))
                branches = [await stack.enter_async_context(await agent.start(f"What is {n} + 1?")) for n in numbers]
                for _ in range(TURNS):
                    await asyncio.gather(*(branch.advance(1) for branch in branches))
                assert all(branch.trajectory.answer for branch in branches)
                await asyncio.gather(*(branch.close() for branch in branches))
        return time.monotonic() - started


def our_slots(folder: Path, episodes: int) -> tuple[float, float]:
    """The run's seconds, and how busy the slots were from the end of the first wave until the last episode began."""
    tasks, out = write_sums(folder / "sums.jsonl", episodes), folder / "slots"
    with spawn("benchmarks.batch:slow_tools", slots=SLOTS) as url:
        command("run", tasks, "--base-url", url, "--out", out, "--concurrency", SLOTS)
        begun = stats(url)["begun"]
    (early, before), (late, after) = begun[SLOTS], begun[-1]
    result = figures(Run(out))
    assert result["right"] == episodes
    return result["seconds"], (after - before) / (late - early) / SLOTS


def slots(folder: Path, full: bool) -> None:
    episodes = 2048 if full else 512
    ours, busy = our_slots(folder, episodes)
    rows = [["workings run", f"{ours:.1f}", f"{busy:.1%}", ""]]
    for batch in (SLOTS, 4 * SLOTS) if full else (SLOTS,):
        with spawn("benchmarks.batch:slow_tools", slots=SLOTS) as url:
            seconds = asyncio.run(lock_step(url, episodes, batch))
        average = episodes * TURNS / SLOTS / seconds
        rows.append([f"lock-step, {batch} a batch", f"{seconds:.1f}", f"{average:.1%}", f"{seconds / ours:.2f}×"])
    title = f"{episodes} episodes on {SLOTS} slots, with 1-second turns and long-tailed tools"
    table(title, ["Loop", "Seconds", "Slots busy in steady state", "Ours is faster by"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (kills, faults, scale, slots)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=list(parts))
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options.full)


if __name__ == "__main__":
    main()
