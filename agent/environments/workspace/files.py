"""The files that a task names. A run stores a path with a digest, and refuses a file that no longer matches."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from workings.errors import UsageError
from workings.tools.files import digest_of

FILE_COLUMNS = ("files", "test_files", "solution_files")
MAX_FILES = 10_000
_UNWRITABLE = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")
"""No file's name holds these. The other surrogates stand for bytes that are not UTF-8."""


class File(NamedTuple):
    data: bytes
    executable: bool = False


def pinned(value: object, beside: Path | None, column: str) -> dict[str, Any]:
    """A column as it is stored: each name with its contents, or with the path and digest of its file.

    The column maps names to contents, or lists paths. One that is text may have come from anybody, so it must stay
    inside the folder `beside`. A `Path` is the caller's own.
    """
    if isinstance(value, str | os.PathLike):
        value = [value]
    if isinstance(value, list | tuple):
        pairs = [pair for each in value for pair in _listed(each, beside, column)]
    elif isinstance(value, Mapping):
        pairs = [
            (name, each) for name, each in value.items() if each is not None
        ]  # Parquet fills in other rows' names.
    else:
        raise UsageError(f"{column} must map names to contents, or list paths, but it is {value!r:.60}.")
    found: dict[str, Any] = {}
    for name, source in pairs:
        path = PurePosixPath(str(name))
        if path.is_absolute() or not path.parts or ".." in path.parts or _UNWRITABLE.search(str(name)):
            raise UsageError(f"{column} names {name!r}, which is not a path inside the working folder.")
        if str(path) in found:
            raise UsageError(f"{column} gives two files the name {path}.")
        found[str(path)] = _stored(source, name, column)
    if clash := next((name for name in found for each in PurePosixPath(name).parents if str(each) in found), None):
        raise UsageError(f"{column} puts {clash} inside another of its files.")
    return found


def contents(stored: Mapping[str, Any]) -> dict[str, File]:
    """Read the files that `pinned` gave."""
    return {name: _read(source) for name, source in stored.items()}


def files_under(folder: Path, top: Path) -> Iterator[tuple[str, Path]]:
    """Each file below a folder, with its name from there. A link is followed if it stays inside `top`."""
    count = 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for path in (Path(parent, name) for name in (*folders, *sorted(names))):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(top.resolve()):
                raise UsageError(f"{path} is a link that leads out of {top}.")
            if (count := count + 1) > MAX_FILES:
                raise UsageError(f"{folder} holds more than {MAX_FILES:,} files.")
            if path.is_file():
                yield path.relative_to(folder).as_posix(), path


def read_file(path: Path) -> File:
    try:
        return File(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _listed(given: object, beside: Path | None, column: str) -> Iterator[tuple[str, Path]]:
    """A file keeps its own name, and a folder gives all that it holds."""
    if not isinstance(given, str | os.PathLike) or _UNWRITABLE.search(str(given)):
        raise UsageError(f"{column} lists {given!r:.60}, which is not a path.")
    if beside is None and isinstance(given, str):
        raise UsageError(
            f"{column} lists {given!r:.60}, but there is no task file for it to be relative to. Give a pathlib.Path."
        )
    path = (beside := beside or Path()) / given
    if isinstance(given, str) and not Path(os.path.realpath(path)).is_relative_to(beside.resolve()):
        raise UsageError(f"{column} names {given}, which is outside {beside.resolve()}. Keep it beside the tasks.")
    if os.path.isdir(path):
        yield from files_under(path, beside if isinstance(given, str) else path)
    else:
        yield path.name, path


def _stored(source: object, name: str, column: str) -> object:
    if isinstance(source, os.PathLike):
        if not os.path.isfile(source) or not os.access(source, os.R_OK):
            raise UsageError(f"{column} names {source!s:.200}, which is not a file that can be read.")
        return {"path": os.path.realpath(source), "sha256": digest_of(source)}
    if isinstance(source, str | bytes) or (isinstance(source, Mapping) and set(source) == {"path", "sha256"}):
        return source
    raise UsageError(f"In {column}, the contents of {name} must be text, and not {source!r:.60}.")


def _read(source: Any) -> File:
    if isinstance(source, str | bytes):
        data = source.encode(errors="replace") if isinstance(source, str) else source
        return File(data, data.startswith(b"#!"))
    file = read_file(Path(source["path"])) if os.path.isfile(source["path"]) else None
    if file is None or hashlib.sha256(file.data).hexdigest() != source["sha256"]:
        raise UsageError(
            f"{source['path']} has changed or gone since its task was read. Put the original back, or start a new run."
        )
    return file
