"""Start-up, and every job through the command line and through Python, on an input and on one ten times as large.

The model is simulated, and the sandboxes are real. A command's time includes starting Python and importing. A call's
does not, but it opens its own sandbox, checker and connections.
"""

import asyncio
import json
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

import yaml

from benchmarks.processes import command, program
from benchmarks.tables import table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.server import Say, spawn
from workings import Agent
from workings.apis import Catalog
from workings.rewards import Grader
from workings.runs import Run, export, figures, generate, grade_file, label, write_page
from workings.runs.audit import audit_run
from workings.tools import index_files, python

SIZE = 200
"""Rollouts, documents and APIs in the small input. It has five times as many answers."""
_WORDS = ["".join(random.Random(rank).choices("etaoinshrdlucmp", k=3 + rank % 7)) for rank in range(20_000)]

Job = tuple[list[object], Callable[[], object]]


def start_up() -> None:
    cases = {
        "`import langgraph.graph`": lambda: program("import langgraph.graph"),
        "`import workings`": lambda: program("import workings"),
        "`workings --help`": lambda: command("--help"),
        "`workings run --help`": lambda: command("run", "--help"),
        "`from workings import Agent`": lambda: program("from workings import Agent"),
    }
    rounds = [[case().seconds for case in cases.values()] for _ in range(7)]
    times = [statistics.median(each) for each in zip(*rounds, strict=True)]
    rows = [(name, f"{1000 * each:.0f} ms", f"{each / times[0]:.2f}") for name, each in zip(cases, times, strict=True)]
    table("Start-up, with Python's own", ("Program", "Time", "Share of the first"), rows)


def solve(ask: Any) -> Any:
    """Two cells that share state, then an answer. A fifth of the cells slip."""
    a, b, c = map(int, re.findall(r"\d+", ask.text)[:3])
    slip = int(random.Random(f"{ask.body.get('seed')} {ask.turn}").random() < 0.2)
    if ask.turn < 2:
        return Say(calls=[("python", {"code": (f"x = {a} * {b + slip}", f"print(x + {c + slip})")[ask.turn]})])
    return f"There are \\boxed{{{ask.messages[-1]['content'].strip()}}}."


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def prose(chance: random.Random, words: int) -> str:
    return " ".join(_WORDS[int(len(_WORDS) ** chance.random()) - 1] for _ in range(words)) + "."


def batch_jobs(folder: Path, size: int, url: str) -> dict[str, Job]:
    numbers = [random.Random(n).sample(range(100, 9999), 3) for n in range(size // 4)]
    rows = [{"question": f"{a} boxes of {b}, and {c} more. How many?", "answer": a * b + c} for a, b, c in numbers]
    tasks, first, second = write_rows(folder / "tasks.jsonl", rows), folder / "by-command", folder / "by-call"

    def with_agent(work: Callable[[Agent], object]) -> Callable[[], None]:
        def job() -> None:
            with Agent(base_url=url, tools=[python()]) as agent:
                work(agent)

        return job

    async def audit() -> None:
        async with aclosing(python()) as tool:
            assert (await audit_run(Run(second), [tool])).passed

    def exporting(format: str, name: str) -> Job:
        out = folder / name
        return ["export", first, "--format", format, "--out", out], lambda: export(Run(second), format, out)

    run: Job = (
        ["run", tasks, "-n", 4, "--tools", "python", "--base-url", url, "--out", first],
        with_agent(lambda agent: generate(agent, tasks, second, n=4)),
    )
    page = folder / "page.html"
    return {
        f"run {SIZE} rollouts of two cells": run,
        "resume them, with nothing left": run,
        "label them": (["label", first], with_agent(lambda agent: label(agent, second))),
        "audit them, with replay": (["audit", first], lambda: asyncio.run(audit())),
        "export `messages` as JSONL": exporting("messages", "rows.jsonl"),
        "export `prm` as Parquet": exporting("prm", "rows.parquet"),
        "report": (["report", first], lambda: figures(Run(second))),
        "report as a page": (["report", first, "--html", page], lambda: write_page([Run(second)], page)),
    }


def grading(folder: Path, size: int) -> Job:
    """Whole numbers, fractions and surds, which are respelled, and wrong one time in three."""
    chance, rows, right = random.Random(size), [], 0
    for number in range(5 * size):
        a, b = chance.randint(2, 9999), chance.randint(2, 99)
        given = a + (chance.random() < 1 / 3)
        right += given == a
        spellings = [
            (f"{a * 1000}", f"It costs ${given * 1000:,}."),
            (f"\\frac{{{a}}}{{{b}}}", f"So it is \\boxed{{{2 * given}/{2 * b}}}."),
            (f"{2 * a}\\sqrt{{{b}}}", f"The answer is $\\boxed{{{given}\\sqrt{{{4 * b}}}}}$."),
        ]
        gold, response = spellings[(number % 10 > 5) + (number % 10 > 8)]
        rows.append({"gold": gold, "response": response})

    path = write_rows(folder / "answers.jsonl", rows)

    async def grade() -> None:
        async with Grader() as grader:
            assert sum([each.score.reward async for each in grade_file(path, grader)]) == right

    return ["grade", path], lambda: asyncio.run(grade())


def indexing(folder: Path, size: int) -> Job:
    chance, notes = random.Random(size), folder / "notes"
    notes.mkdir()
    for number in range(size):
        sections = (f"## {prose(chance, 4)}\n\n{prose(chance, 150)}\n\n" for _ in range(6))
        (notes / f"{number}.md").write_text("".join(sections))
    arguments: list[object] = ["index", notes, "--out", folder / "first-index", "--no-dense"]
    return arguments, lambda: index_files(notes, folder / "second-index", dense=False)


def catalog(path: Path, size: int, dump: Callable[[Any], str]) -> Job:
    chance, paths, schemas = random.Random(size), {}, {}
    for number in range(size):
        fields = {word: {"type": "string", "description": prose(chance, 8)} for word in chance.sample(_WORDS, 6)}
        schemas[f"Item{number}"] = {"type": "object", "properties": fields}
        body = {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/Item{number}"}}}}
        key = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
        operation = {"summary": prose(chance, 12), "parameters": [key], "requestBody": body}
        paths[f"/items{number}/{{id}}"] = {"put": operation}
    about = {"openapi": "3.1.0", "info": {"title": "Shop"}, "servers": [{"url": "https://shop.example"}]}
    path.write_text(dump(about | {"paths": paths, "components": {"schemas": schemas}}))
    return ["apis", "search", path, _WORDS[9], "--no-dense"], lambda: Catalog.load(path, dense=False).search(_WORDS[9])


def times(size: int, url: str) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder, results = Path(name), {}
        jobs = batch_jobs(folder, size, url) | {
            f"grade {5 * SIZE:,} answers": grading(folder, size),
            f"index {SIZE} files of 900 words": indexing(folder, size),
            f"load and search {SIZE} APIs in JSON": catalog(folder / "shop.json", size, json.dumps),
            "the same in YAML": catalog(folder / "shop.yaml", size, yaml.safe_dump),
        }
        for job, (arguments, call) in jobs.items():
            started = time.monotonic()
            call()
            called = time.monotonic() - started
            results[job] = command(*arguments).seconds, called
        return results


def main() -> None:
    start_up()
    with spawn("benchmarks.commands:solve") as url:
        _, small, large = (times(size, url) for size in (16, SIZE, 10 * SIZE))  # The first only imports.
    rows = [(job, *(f"{each[job][way]:.2f}" for way in (0, 1) for each in (small, large))) for job in small]
    table("Seconds for each job", ("Job", "Command", "10× the input", "Python", "10× the input"), rows)


if __name__ == "__main__":
    main()
