"""Files as every machine sees them alike: those under a folder in one order, and each by its digest."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from workings.tools.errors import UsageError


def walk(root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> Iterator[Path]:
    """A file itself, or the files below a folder. Hidden names are passed over, and a linked folder is entered once.

    A folder that cannot be listed is yielded as it is, so that reading it gives the reason.
    """
    if not root.exists():
        raise UsageError(f"{root} does not exist.")
    pending, seen = [root], set()
    while pending:
        path = pending.pop()
        if not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
            yield path
        elif (real := path.resolve()) not in seen and not skip(real):
            seen.add(real)
            pending += sorted((each for each in path.iterdir() if not each.name.startswith(".")), reverse=True)


def digest_of(path: str | os.PathLike[str]) -> str:
    """What an index knows a file by, and what a run looks for in `Tool.file_digests`."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
