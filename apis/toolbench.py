"""ToolBench's descriptions of RapidAPI tools: a file for each tool, or a row for each API."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from workings.apis.api import PLACEHOLDER, RAPIDAPI, Api, Location, Parameter, brief, by_argument

_TYPES = {name.upper(): name for name in ("string", "number", "integer", "boolean", "array", "object")}
_ADDRESS = re.compile(r"(https?://[^/?#]+)?([^#]*)")
_SECRET = re.compile(r"key$|token|secret|passw|authoriz", re.IGNORECASE)
_QUERY_IN_CODE = re.compile(r"^querystring = (.*)", re.MULTILINE)
_NOT_NAME = re.compile(r"[^a-z0-9^\u4e00-\u9fa5]+")
_KEYWORDS = frozenset(["from", "class", "return", "false", "true", "id", "and"])


def read_tool(tool: dict[str, Any], folder: str) -> Iterator[Api]:
    """The APIs of a tool file. Its folder names the category."""
    shared = {
        "tool_name": tool.get("tool_name") or tool.get("name"),
        "category_name": tool.get("category_name") or folder,
        "tool_description": tool.get("tool_description"),
        "host": tool.get("host"),
    }
    return (read_row(shared | entry) for entry in tool["api_list"])


def read_row(row: dict[str, Any]) -> Api:
    tool_name, api_name = row.get("tool_name"), row.get("api_name", row.get("name"))
    if tool_name is None or api_name is None:
        raise ValueError("an API needs a tool_name and an api_name")
    method = str(row.get("method") or "GET").strip().upper()
    server, path = "", None
    if row.get("url") and (address := _ADDRESS.match(row["url"].strip())):
        server, path = address[1] or (f"https://{row['host']}" if row.get("host") else ""), address[2]
    code = str(row.get("code") or "")
    return Api(
        tool_name=str(tool_name),
        api_name=str(api_name),
        category=str(row.get("category_name") or ""),
        description=brief(row.get("api_description") or row.get("description")),
        method=method,
        server=server,
        path=path,
        parameters=by_argument(_parameters(row, method, path or "", code), path or "", ()),
        tool_description=brief(row.get("tool_description")),
        media_type="application/x-www-form-urlencoded" if "x-www-form-urlencoded" in code else "application/json",
        credentials=(RAPIDAPI,),
    )


def _parameters(row: dict[str, Any], method: str, path: str, code: str) -> Iterator[Parameter]:
    """These files do not say where a parameter goes. The address and the sample code show it."""
    holes = {hole.lower(): hole for hole in PLACEHOLDER.findall(path)}
    in_query = "".join(_QUERY_IN_CODE.findall(code))
    has_body = method in ("POST", "PUT", "PATCH")
    sample = row.get("body") if has_body and isinstance(row.get("body"), dict | list) else None
    seen = set()
    for required, group in ((True, "required_parameters"), (False, "optional_parameters")):
        for entry in row.get(group) or ():
            name = str(entry["name"])
            location: Location = "field" if has_body and not sample and f'"{name}"' not in in_query else "query"
            if name.lower() in holes:
                name, location = holes[name.lower()], "path"
            if name not in seen and not name.lower().startswith("x-rapidapi-"):
                seen.add(name)
                yield Parameter(name, location, required, _schema(name, entry))
    if sample:
        yield Parameter("body", "body", False, {"description": f"For example: {brief(sample, 300)}"})


def _schema(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    kind = str(entry.get("type") or "")
    schema: dict[str, Any] = {"type": _TYPES.get(kind.upper(), "string")}
    if description := brief(f"{entry.get('description') or ''} {kind if '(' in kind else ''}", 200):
        schema["description"] = description
    # A "default" here is the publisher's sample value, and is sometimes a real key.
    if (sample := entry.get("default")) not in (None, "") and not _SECRET.search(name):
        schema["examples"] = [sample if isinstance(sample, int | float) else brief(sample, 100)]
    return schema


@lru_cache(maxsize=4096)
def standard_name(name: str) -> str:
    """A name as ToolBench spells it in code."""
    name = _NOT_NAME.sub("_", name.lower()).strip("_")
    return f"get_{name}" if name[:1].isdigit() else name


def identifier(name: str) -> str:
    """The same for an API or parameter, where some words are reserved."""
    name = standard_name(name)
    return f"is_{name}" if name in _KEYWORDS else name
