"""Start-up, and every job through the command line and through Python, on an input and on one ten times as large.

    python -m benchmarks.commands [start-up] [questions] [environments] [workspaces] [searches] [files] [--size 200]

The model is simulated, and the sandboxes are real. A command's time includes starting Python and importing. A call's
does not, but it opens its own sandbox, checker and connections.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.jobs import Job
from benchmarks.jobs.files import file_jobs
from benchmarks.jobs.runs import environment_jobs, question_jobs, search_jobs, workspace_jobs
from benchmarks.processes import command, program
from benchmarks.tables import table
from workings.tools.cache import cache_path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.server import spawn

WARM_UP_SIZE = 40
PARTS = ("start-up", "questions", "environments", "workspaces", "searches", "files")

Jobs = Callable[[Path, int], dict[str, Job]]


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


@contextmanager
def own_cache() -> Iterator[None]:
    """An empty cache, but for the images that are unpacked already."""
    (images := cache_path("workspaces")).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, WORKINGS_CACHE=folder):
        cache_path("workspaces").symlink_to(images)
        yield


def seconds(work: Callable[[], object] | None) -> str:
    if work is None:
        return ""
    shutil.rmtree(cache_path("proofs"), ignore_errors=True)  # So that each run of workspace tasks pays for them.
    started = time.monotonic()
    work()
    return f"{time.monotonic() - started:.2f}"


def times(jobs: Jobs, size: int, *, commands: bool = True) -> dict[str, tuple[str, str]]:
    """Each job's seconds by command and from Python."""
    with tempfile.TemporaryDirectory() as folder:
        return {
            name: (seconds(partial(command, *arguments) if arguments and commands else None), seconds(call))
            for name, (arguments, call) in jobs(Path(folder), size).items()
        }


def main(parts: list[str], size: int) -> None:
    if "start-up" in parts:
        start_up()
    rows = []
    with spawn("benchmarks.jobs.model:reply") as url, own_cache():
        kinds: dict[str, Jobs] = {
            "questions": partial(question_jobs, url=url),
            "environments": partial(environment_jobs, url=url),
            "workspaces": partial(workspace_jobs, url=url),
            "searches": search_jobs,
            "files": file_jobs,
        }
        for jobs in (jobs for part, jobs in kinds.items() if part in parts):
            times(jobs, WARM_UP_SIZE, commands=False)  # It imports, and unpacks the image.
            usual, large = times(jobs, size), times(jobs, 10 * size).values()
            rows += [(name, a, c, b, d) for (name, (a, b)), (c, d) in zip(usual.items(), large, strict=True)]
    table("Seconds for each job", ("Job", "Command", "10× the input", "Python", "10× the input"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--size", type=int, default=200, help="rollouts of questions in the usual input")
    options = parser.parse_args()
    main(options.parts, options.size)
