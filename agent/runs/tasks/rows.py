"""Streams the rows of a file or data set, each with the place that a message should name."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from workings.errors import UsageError

Rows = Iterator[tuple[str, Any]]
IsHeader = Callable[[list[str]], bool]

MAX_CELL_CHARS = 100_000_000
_TITLE_LINES = 50
_CHUNK = 1 << 16
_START, _AFTER = re.compile(r"\S"), re.compile(r"\s*([,\]])")
_TOO_MUCH = "a value is nested too deeply, or too long a number."
_WRAPPERS = ("data", "tasks", "rows", "examples", "questions", "items")
_KINDS = ".jsonl, .json, .csv, .tsv or .parquet"
_HUB_NAME = re.compile(r"\w[\w-]*(/\w[\w.-]*)?")
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
_ACCOUNTANTS_MINUS = re.compile(r"\(\d+(\.\d+)?\)|[\d.]+-")


class LocalNumber(str):
    """A cell that is one number to a spreadsheet and another to a mathematician: `(5)`, or `3,5` between semicolons."""


def read_rows(source: str | Path, is_header: IsHeader, split: str | None = None, subset: str | None = None) -> Rows:
    """`is_header` tells a table's header from a title above it."""
    path = Path(source).expanduser()
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    readers: dict[str, Callable[[Path], Rows]] = {
        **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
        **dict.fromkeys((".csv", ".tsv"), lambda path: _table(path, is_header)),
        ".parquet": _parquet,
    }
    if path.is_dir() or (not path.exists() and kind not in readers and _HUB_NAME.fullmatch(str(source))):
        yield from _data_set(str(path), split, subset)
    elif not path.exists():
        raise UsageError(f"There is no file {source}.")
    elif kind not in readers:
        raise UsageError(f"Cannot tell how to read {source}. Save it as {_KINDS}.")
    elif split or subset:
        raise UsageError(f"--split and --subset are for a Hugging Face data set, and {source} is one file.")
    else:
        try:
            yield from readers[kind](path)
        except UnicodeDecodeError as error:
            raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from error
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UsageError(f"{source} is not a whole gzip file: {error}") from error


def numbered(rows: Iterable[Any], unit: str) -> Rows:
    return ((f"{unit} {number}", row) for number, row in enumerate(rows, 1))


def _open(path: Path) -> IO[str]:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig")


def _json(path: Path) -> Rows:
    """Suffixes lie (BFCL's `.json` files are JSON Lines), so the first character decides."""
    with _open(path) as file:
        opening = file.read(4096).lstrip()
    if opening.startswith("["):
        return _json_array(path)
    return _json_object(path) if re.match(r"\{\s*\n", opening) else _json_lines(path)


def _json_lines(path: Path) -> Rows:
    with _open(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield from _unwrap(f"{path}, line {number}", _parse(line.rstrip(), path, number))


def _json_object(path: Path) -> Rows:
    with _open(path) as file:
        return _unwrap(str(path), _parse(file.read(), path, 1))


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise UsageError(f"{path}, {place}: this is not valid JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path}, line {first_line}: {_TOO_MUCH}") from error


def _unwrap(place: str, value: Any) -> Rows:
    """The rows of `{"data": [{...}, ...]}`, or else the value as one row."""
    if isinstance(value, dict) and not any(
        isinstance(value.get(key), str) for key in ("question", "prompt", "problem")
    ):
        for rows in (value[key] for key in _WRAPPERS if key in value):
            if isinstance(rows, list) and rows and isinstance(rows[0], dict):
                return numbered(rows, f"{place}, item")
    return iter([(place, value)])


def _json_array(path: Path) -> Rows:
    """Item by item, each parsed as a line would be. An item counts as whole once what follows it has been read."""
    decode = json.JSONDecoder().raw_decode
    with _open(path) as file:
        text, at, number, separator = file.read(_CHUNK).lstrip(), 1, 1, ","
        if text[at:].strip() == "]":
            return
        while separator == ",":
            after, problem = None, "Expecting ',' or ']'"
            try:
                row, end = decode(text, start.start() if (start := _START.search(text, at)) else at)
                after = _AFTER.match(text, end)
            except json.JSONDecodeError as error:
                problem = error.msg
            except (RecursionError, ValueError) as error:
                raise UsageError(f"{path}, item {number}: {_TOO_MUCH}") from error
            if after:
                yield f"{path}, item {number}", row
                at, number, separator = after.end(), number + 1, after[1]
            elif more := file.read(max(len(text) - at, _CHUNK)):
                text, at = text[at:] + more, 0
            else:
                raise UsageError(f"{path}, item {number}: this is not valid JSON ({problem}).")
        if (text[at:] + file.read(_CHUNK)).strip():
            raise UsageError(f"{path} goes on after its array. In JSON Lines, each line must be an object.")


def _table(path: Path, is_header: IsHeader) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
    delimiter, titles = _find_header(path, is_header)
    with _open(path) as file:
        reader = csv.reader(islice(file, titles, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        header: list[str] = []
        while True:
            place = f"{path}, line {titles + reader.line_num + 1}"
            try:
                cells = [cell.strip() for cell in next(reader)]
            except StopIteration:
                return
            except csv.Error as error:
                raise UsageError(f"{place}: a quoted cell is not closed properly, or is too long ({error}).") from error
            if any(cells) and not header:
                header = cells
            elif any(cells) and cells != header:
                yield place, _cells(header, cells, delimiter, place)


def _find_header(path: Path, is_header: IsHeader) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header. With no known header, the widest line is taken."""
    with _open(path) as file:
        lines = [line.rstrip("\n") for line in islice(file, _TITLE_LINES)]
    delimiters = "\t,;|" if ".tsv" in path.name.lower() else ",;\t|"
    splits = [
        (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), delimiter, number)
        for number, line in enumerate(lines)
        for delimiter in delimiters
    ]

    def merit(split: tuple[list[str], str, int]) -> tuple[bool, bool, int, int]:
        named = sum(bool(cell.strip()) for cell in split[0])
        return is_header(split[0]), named > 1, -split[2], named

    return max(splits, key=merit)[1:] if splits else (",", 0)


def _cells(header: list[str], cells: list[str], delimiter: str, place: str) -> dict[str, str]:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise UsageError(f"{place}: the header has two columns of one name: {', '.join(named)}.")
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        raise UsageError(
            f"{place}: the row has {len(cells)} cells and the header has {len(header)}. "
            f"A cell that holds {delimiter!r} needs double quotes around it."
        )
    return {name: _cell(text, delimiter) for name, text in zip(header, cells, strict=False) if name}


def _cell(text: str, delimiter: str) -> str:
    local = _ACCOUNTANTS_MINUS.fullmatch(text) or (delimiter == ";" and _DECIMAL_COMMA.fullmatch(text))
    return LocalNumber(text) if local else text


def _parquet(path: Path) -> Rows:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(256, use_threads=False)
            yield from numbered((row for batch in batches for row in batch.to_pylist()), f"{path}, row")
    except pyarrow.ArrowException as error:
        raise UsageError(f"Cannot read {path} as Parquet: {error}") from error


def _data_set(name: str, split: str | None, subset: str | None) -> Rows:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        saved = any(Path(name, marker).exists() for marker in ("state.json", "dataset_dict.json"))
        data = datasets.load_from_disk(name) if saved else datasets.load_dataset(name, subset, streaming=True)
        if isinstance(data, dict):
            split = split or (next(iter(data)) if len(data) == 1 else None)
            if split not in data:
                raise UsageError(f"Choose a split of {name} with --split. It has: {', '.join(map(str, data))}.")
            data = data[split]
        yield from numbered(data, f"{name}, row")
    except UsageError:
        raise
    except Exception as error:  # The library and its hub client raise many unrelated kinds.
        what = f"Cannot read the folder {name}" if Path(name).is_dir() else f"{name} is no file, and cannot be loaded"
        hint = " Name one with --subset." if "Config name is missing" in str(error) else ""
        raise UsageError(f"{what} as a Hugging Face data set: {str(error).split('Example of')[0]}{hint}") from error
