"""Finds the APIs in files. A file that cannot be parsed stops the load, so a catalog is never silently partial."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from workings.apis.api import Api
from workings.apis.openapi import Specification
from workings.apis.toolbench import read_row, read_tool
from workings.tools.errors import UsageError
from workings.tools.files import walk

_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")
_KINDS = "an OpenAPI or Swagger specification, a ToolBench tool file, or rows with tool_name and api_name"
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, RecursionError)


def read_apis(roots: Sequence[Path]) -> list[Api]:
    """In a folder, files of other kinds are passed over: tasks and queries often lie beside a catalog."""
    apis: list[Api] = []
    for root in roots:
        if root.parts[:1] in (("http:",), ("https:",)):
            raise UsageError(
                "A catalog is a file or a folder, not an address. Save the specification, as with curl -o openapi.json "
                "URL. If it names no server, give one with --api-base-url."
            )
        before = len(apis)
        for path in walk(root):
            if path == root or path.suffix.lower() in _SUFFIXES or path.is_dir():
                apis += _read_file(path)
        if len(apis) == before:
            raise UsageError(f"{root} holds no API. A catalog is {_KINDS}.")
    return apis


def _read_file(path: Path) -> list[Api]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".jsonl":
            return list(_read_lines(text, path))
        if text.lstrip().startswith(("{", "[")) and path.suffix.lower() not in (".yaml", ".yml"):
            return _read_document(_from_json(text), path)
        from workings.apis.yaml12 import load_yaml

        return _read_document(load_yaml(text), path)
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, *_MALFORMED) as error:
        raise UsageError(f"{path} cannot be loaded: {_cause(error)}") from error


def _from_json(text: str) -> Any:
    value = json.loads(text, parse_constant=str)
    # Scraped descriptions can end in half of an emoji, which no prompt can hold.
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace")) if "\\ud" in text else value


def _read_lines(text: str, path: Path) -> Iterator[Api]:
    first = True
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                row = _from_json(line)
                if first and not _is_entry(row):
                    return
                first = False
                yield from _read_entry(row, path)
            except _MALFORMED as error:
                cause = f"not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else _cause(error)
                raise ValueError(f"line {number}: {cause}") from error


def _read_document(document: Any, path: Path) -> list[Api]:
    if isinstance(document, dict) and document.keys() & {"openapi", "swagger"}:
        return list(Specification(document, path.stem).apis())
    entries = document if isinstance(document, list) else [document]
    if not entries or not _is_entry(entries[0]):
        return []
    return [api for entry in entries for api in _read_entry(entry, path)]


def _is_entry(entry: Any) -> bool:
    """ToolBench's queries also have an `api_list`, which holds their labels. They have no name."""
    return isinstance(entry, dict) and (
        "tool_name" in entry or "api_name" in entry or {"name", "api_list"} <= entry.keys()
    )


def _read_entry(entry: dict[str, Any], path: Path) -> list[Api]:
    return list(read_tool(entry, path.absolute().parent.name)) if "api_list" in entry else [read_row(entry)]


def _cause(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return (
        str(error)
        if isinstance(error, ValueError | OSError)
        else f"a field is missing or of the wrong kind ({error!r})"
    )
