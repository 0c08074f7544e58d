"""A specification's schemas as small, self-contained JSON Schemas.

Local references are written out, and no other is followed. What is circular, remote, too deep or too large allows
any value, so a schema that was cut never refuses a valid argument. Each part is expanded once for each depth.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from workings.apis.api import brief

Schema = dict[str, Any]

_DEPTHS = (16, 8, 5, 3, 2, 1, 0)
_MAX_NODES = 1000
_CHARS_PER_NODE = 300
_MAX_HOPS = 100
_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_LIMITS = (
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
)


def is_true(value: object) -> bool:
    """Published specifications often quote their booleans."""
    return value is True or value == "true"


class Schemas:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._done: dict[tuple[int, int], tuple[Schema, int]] = {}
        self._open: set[int] = set()

    def follow(self, node: Any) -> dict[str, Any]:
        """What a chain of references ends in: an empty object if it leaves the document, dangles or loops."""
        for _ in range(_MAX_HOPS):
            if not isinstance(node, dict):
                break
            if not isinstance(reference := node.get("$ref"), str):
                return node
            node = self._target(reference)
        return {}

    def expand(self, node: Any) -> Schema:
        for depth in _DEPTHS:
            schema, size = self._expand(node, depth)
            if size <= _MAX_NODES:
                break
        return schema

    def _target(self, reference: str) -> Any:
        node: Any = self._document if reference.startswith("#/") else None
        for part in unquote(reference).split("/")[1:]:
            if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
                node = node[int(part)]
            else:
                node = node.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node

    def _expand(self, node: Any, depth: int) -> tuple[Schema, int]:
        """The schema, and how many nodes it has when it is written out."""
        source = self.follow(node)
        if not source:
            return {}, 1
        if id(source) in self._open:
            return {"type": "object"} if source.get("type") == "object" else {}, 1
        key = id(source), depth
        if key not in self._done:
            self._open.add(id(source))
            schema = dict(_constraints(source))
            size = 1 + len(str(schema)) // _CHARS_PER_NODE
            self._done[key] = schema, size + (self._add_parts(schema, source, depth - 1) if depth else 0)
            self._open.remove(id(source))
        schema, size = self._done[key]
        if node is not source and node.get("description"):
            schema = schema | {"description": brief(node["description"], 200)}
        return schema, size

    def _add_parts(self, schema: Schema, source: Schema, depth: int) -> int:
        sizes = []

        def part(node: Any) -> Schema:
            expanded, size = self._expand(node, depth)
            sizes.append(size)
            return expanded

        if isinstance(fields := source.get("properties"), dict):
            kept = {str(name): each for name, each in fields.items() if not is_true(self.follow(each).get("readOnly"))}
            schema["properties"] = {name: part(each) for name, each in kept.items()}
        if isinstance(required := source.get("required"), list):
            dropped = set(map(str, fields)) - set(kept) if isinstance(fields, dict) else set()
            schema["required"] = [name for name in map(str, required) if name not in dropped]
        for key in ("items", "additionalProperties"):
            if isinstance(source.get(key), dict):
                schema[key] = part(source[key])
        # Choices that were cut overlap, and `oneOf` would then refuse everything.
        if isinstance(choices := source.get("anyOf") or source.get("oneOf"), list) and choices:
            schema["anyOf"] = list(map(part, choices))
        if isinstance(source.get("allOf"), list):
            for base in source["allOf"]:
                _merge(schema, part(base))
        return sum(sizes)


def _merge(schema: Schema, base: Schema) -> None:
    for key, value in base.items():
        if key == "properties":
            schema[key] = value | schema.get(key, {})
        elif key == "required":
            schema[key] = list(dict.fromkeys([*value, *schema.get(key, [])]))
        else:
            schema.setdefault(key, value)


def _constraints(source: Schema) -> Iterator[tuple[str, Any]]:
    """The keywords that hold no schema, in today's JSON Schema."""
    named = source.get("type")
    nullable = [None] if is_true(source.get("nullable")) else []
    if types := [name for name in _TYPES if name in (named if isinstance(named, list) else [named])]:
        types += ["null"] * len(nullable)
        yield "type", types if len(types) > 1 else types[0]
    if source.get("description"):
        yield "description", brief(source["description"], 200)
    if isinstance(values := source.get("enum"), list) and values and named != "array":
        yield "enum", [str(v) if named == "string" and type(v) in (int, float) else v for v in values] + nullable
    for key in ("const", "default", "format"):
        if isinstance(source.get(key), str | int | float):
            yield key, source[key]
    if isinstance(pattern := source.get("pattern"), str):
        with suppress(re.error):  # Patterns are written for JavaScript.
            yield "pattern", re.compile(pattern).pattern
    for key in filter(source.__contains__, _LIMITS):
        with suppress(ValueError):
            limit = float(str(source[key]))
            exclusive = f"exclusive{key.title()}"
            yield exclusive if is_true(source.get(exclusive)) else key, int(limit) if limit.is_integer() else limit
