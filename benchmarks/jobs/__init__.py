"""The jobs that `benchmarks.commands` times, with the inputs that are generated for them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Job(NamedTuple):
    """The same work in two ways. Each leaves its results in a place of its own. Some jobs have only one way."""

    arguments: list[object] | None
    call: Callable[[], object] | None


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
