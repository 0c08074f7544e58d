"""YAML as OpenAPI means it: JSON's values only, so `no`, `12:30` and dates stay strings. Bombs are refused unbuilt."""

import re
from typing import Any, ClassVar

import yaml

_MAX_DEPTH = 200
_MAX_ALIASED_NODES = 2_000_000
_CHARS_PER_NODE = 50


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[str, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _tag, _pattern, _first in (
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9][0-9]*)", "-+0123456789"),
    ("float", r"[-+]?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)", "-+.0123456789"),
    ("merge", r"<<", "<"),
):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list(_first))


def load_yaml(text: str) -> Any:
    """The document, or a `ValueError`."""
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _check_size(text: str) -> None:
    """Count what the aliases stand for, from the stream of events, which takes no recursion."""
    sizes: dict[str | None, int] = {}
    enclosing: list[tuple[str | None, int]] = []
    nodes = aliased = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = enclosing.pop()
            sizes[anchor] = nodes - start
        elif isinstance(event, yaml.ScalarEvent):
            weight = len(event.value) // _CHARS_PER_NODE
            sizes[event.anchor] = 1 + weight
            nodes += weight
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in enclosing):
                raise ValueError(f"the alias *{event.anchor} is inside its own anchor; use $ref for that")
            nodes += sizes.get(event.anchor, 1)
            aliased += sizes.get(event.anchor, 1)
        nodes += 1
        if len(enclosing) > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if aliased > _MAX_ALIASED_NODES:
            raise ValueError(f"its aliases stand for more than {_MAX_ALIASED_NODES:,} values")
