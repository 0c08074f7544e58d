"""The maths verifier beside math-verify, on public answers with known labels.

Each side runs in a new interpreter and takes one row at a time. Its time includes its imports, and for Workings the
start of its checker process. ProcessBench and HardVerify are split by problem. Most rules were written from half A
alone and a few after reading half B's errors, so neither half is unseen data.
"""

import asyncio
import json
import multiprocessing
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.tables import table


class Row(NamedTuple):
    id: str
    gold: str
    response: str
    right: bool
    part: str = "all"


def _lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _part(number: int) -> str:
    return "half A" if number % 2 else "half B"


def processbench(data: Path) -> Iterator[Row]:
    files = (data / "processbench").glob("*.json")
    solutions = {row["id"]: row for path in files for row in json.loads(path.read_bytes())}
    for row in _lines(data / "processbench/gold_answers.jsonl"):
        solution = solutions[row["id"]]
        part = _part(zlib.crc32(solution["problem"].encode()))
        yield Row(row["id"], row["gold"], "\n\n".join(solution["steps"]), row["final_answer_correct"], part)


def hardverify(data: Path) -> Iterator[Row]:
    for row in json.loads((data / "hardverify_math/HardVerify-Math.json").read_bytes()):
        for column, right in (("fn_output", True), ("tn_output", False)):
            yield Row(str(row["id"]), row["ground_truth"], rf"\boxed{{{row[column]}}}", right, _part(row["id"]))


def gsm8k(data: Path) -> Iterator[Row]:
    for number, row in enumerate(_lines(data / "gsm8k/example_model_solutions.jsonl")):
        gold = row["ground_truth"].rpartition("A:")[2].strip()
        for output in row.values():
            if isinstance(output, dict):
                yield Row(str(number), gold, output["solution"], output["is_correct"])


def qwen(data: Path) -> Iterator[Row]:
    for row in _lines(data / "qwen_math_outputs/math_cot_100.jsonl"):
        for response, right in zip(row["code"], row["score"], strict=True):
            yield Row(str(row["idx"]), row["answer"], response, right)


def math500(data: Path) -> Iterator[Row]:
    """Each solution against its own answer, and against those of the two rows before it."""
    rows = _lines(data / "math500/test.jsonl")
    for number, row in enumerate(rows):
        for gold in (rows[number - back]["answer"] for back in range(3)):
            yield Row(row["unique_id"], gold, row["solution"], gold == row["answer"])


def workings(rows: list[Row]) -> list[bool]:
    from workings.errors import UsageError
    from workings.rewards.maths import MathVerifier
    from workings.task import Key, Task
    from workings.trace import Step, StopReason, Trajectory, Turn

    verifier, root = MathVerifier(), Step.root([])

    async def accepts(row: Row) -> bool:
        leaf = root.child(0, turn=Turn(row.response, row.response), stop_reason=StopReason.ANSWER)
        try:
            return (await verifier.score(Task(row.id, (), Key((row.gold,))), Trajectory(leaf))).reward == 1
        except UsageError:  # A reference that is refused counts as a rejection.
            return False

    async def score_all() -> list[bool]:
        try:
            return [await accepts(row) for row in rows]
        finally:
            await verifier.aclose()

    return asyncio.run(score_all())


def math_verify(rows: list[Row]) -> list[bool]:
    from math_verify import parse, verify

    # It reads a reference as LaTeX only between delimiters.
    return [
        verify(parse(row.gold if "$" in row.gold.replace(r"\$", "") else f"${row.gold}$"), parse(row.response))
        for row in rows
    ]


def _timed(side: Callable[[list[Row]], list[bool]], rows: list[Row]) -> tuple[list[bool], float]:
    started = time.perf_counter()
    return side(rows), time.perf_counter() - started


def _errors(rows: list[Row], accepted: list[bool], part: str) -> str:
    wrong = [row for row, said in zip(rows, accepted, strict=True) if said != row.right and part in ("all", row.part)]
    return f"{sum(not row.right for row in wrong)} / {sum(row.right for row in wrong)}"


def main() -> None:
    data = Path(os.environ["WORKINGS_TEST_DATA"])
    errors, speeds = [], []
    for source in (processbench, hardverify, gsm8k, qwen, math500):
        name, rows, results = source.__name__, list(source(data)), []
        for side in (workings, math_verify):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results.append(process.submit(_timed, side, rows).result())
        for part in sorted({"all", *(row.part for row in rows)}):
            count = sum(part in ("all", row.part) for row in rows)
            errors.append([name, part, count, *(_errors(rows, accepted, part) for accepted, _ in results)])
        ours, theirs = (len(rows) / seconds for _, seconds in results)
        speeds.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}×"])
        if "--rows" in sys.argv:
            for row, said in zip(rows, results[0][0], strict=True):
                if said != row.right:
                    print(name, row.id, "accepted" if said else "rejected", repr(row.gold), repr(row.response[-150:]))
    table(
        "Maths answers wrongly accepted / wrongly rejected", ["Set", "Part", "Rows", "Workings", "math-verify"], errors
    )
    table("Maths rows a second, start-up included", ["Set", "Workings", "math-verify", "Ratio"], speeds)


if __name__ == "__main__":
    main()
