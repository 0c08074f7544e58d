"""Jobs that read files and need no model."""

import asyncio
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from benchmarks.jobs import Job, write_rows
from workings.apis import Catalog
from workings.rewards import Grader
from workings.runs import grade_file
from workings.tools import index_files

_WORDS = ["".join(random.Random(rank).choices("etaoinshrdlucmp", k=3 + rank % 7)) for rank in range(20_000)]


def file_jobs(folder: Path, size: int) -> dict[str, Job]:
    answers, right = write_answers(folder / "answers.jsonl", size)
    return {
        f"check {5 * size:,} maths tasks": checking(folder, answers),
        f"grade {5 * size:,} answers": grading(answers, right),
        f"index {size} files of 900 words": indexing(folder, size),
        f"load and search {size} APIs in JSON": catalog(folder / "shop.json", size, json.dumps),
        "the same in YAML": catalog(folder / "shop.yaml", size, yaml.safe_dump),
    }


def prose(chance: random.Random, words: int) -> str:
    return " ".join(_WORDS[int(len(_WORDS) ** chance.random()) - 1] for _ in range(words)) + "."


def write_answers(path: Path, size: int) -> tuple[Path, int]:
    """Whole numbers, fractions and surds, respelled, and wrong one time in three. It counts the right ones."""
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
    return write_rows(path, rows), right


def checking(folder: Path, answers: Path) -> Job:
    golds = [json.loads(line)["gold"] for line in answers.read_text().splitlines()]
    rows = [{"question": f"What is value number {number}?", "answer": gold} for number, gold in enumerate(golds)]
    return Job(["check", write_rows(folder / "tasks.jsonl", rows)], None)


def grading(path: Path, right: int) -> Job:
    async def grade() -> None:
        async with Grader() as grader:
            assert sum([each.score.reward async for each in grade_file(path, grader)]) == right

    return Job(["grade", path], lambda: asyncio.run(grade()))


def indexing(folder: Path, size: int) -> Job:
    chance, notes = random.Random(size), folder / "notes"
    notes.mkdir()
    for number in range(size):
        sections = (f"## {prose(chance, 4)}\n\n{prose(chance, 150)}\n\n" for _ in range(6))
        (notes / f"{number}.md").write_text("".join(sections))
    arguments: list[object] = ["index", notes, "--out", folder / "first-index", "--no-dense"]
    return Job(arguments, lambda: index_files(notes, folder / "second-index", dense=False))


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
    arguments: list[object] = ["apis", "search", path, _WORDS[9], "--no-dense"]
    return Job(arguments, lambda: Catalog.load(path, dense=False).search(_WORDS[9]))
