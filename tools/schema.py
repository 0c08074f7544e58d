"""Tools described by a JSON Schema in place of a Python signature."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from workings.tools.base import Arguments, Observation, Tool, ToolSpec
from workings.tools.errors import ToolError, UsageError

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_JSON_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}
_PYTHON_TYPES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
}
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_PATTERN_SECONDS = 0.1


def standard_schema(schema: Any) -> Any:
    """A schema with Python's type names (`dict`, `float`, `tuple`) as JSON's. An unknown one, as `any`, allows all."""
    if isinstance(schema, list):
        return [standard_schema(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    if isinstance(name := schema.get("type"), str):
        result["type"] = _PYTHON_TYPES.get(name.lower(), name.lower())
        if result["type"] not in _JSON_TYPES:
            del result["type"]
    for key in _SCHEMA_MAPS:
        if isinstance(schema.get(key), dict):
            result[key] = {field: standard_schema(each) for field, each in schema[key].items()}
    return result | {key: standard_schema(schema[key]) for key in _SUBSCHEMAS if key in schema}


class SchemaTool(Tool):
    """Checks arguments against a schema, then hands them to `body`. With no body, the function is only declared."""

    def __init__(
        self,
        spec: ToolSpec,
        body: Callable[[Arguments], Awaitable[Observation]] | None = None,
        *,
        repeatable: bool = False,
        approval: bool = False,
    ) -> None:
        self.spec = spec
        self.body = body
        self.repeatable = repeatable or body is None
        self._approval = approval

    @classmethod
    def declare(cls, function: Mapping[str, Any]) -> "SchemaTool":
        """A function with no body, from `{name, description, parameters}` or OpenAI's wrapping of that."""
        function = function.get("function", function)
        parameters = function.get("parameters") or {"type": "object", "properties": {}}
        if not isinstance(function.get("name"), str) or not isinstance(parameters, dict):
            raise UsageError("A function's schema needs a 'name', and its 'parameters' must be an object.")
        return cls(ToolSpec(function["name"], function.get("description") or "", standard_schema(parameters)))

    @cached_property
    def _validator(self) -> "Validator":
        from referencing import Registry

        # With an empty registry, a remote reference is an error and is never fetched.
        return _dialect(str(self.spec.parameters.get("$schema")))(self.spec.parameters, registry=Registry())

    def check(self, arguments: Arguments) -> None:
        """Raise a `ToolError` that lists what is wrong with the arguments."""
        errors = islice((cause for error in self._validator.iter_errors(arguments) for cause in _causes(error)), 5)
        if problems := [f"{'.'.join(map(str, e.absolute_path)) or 'arguments'}: {e.message}" for e in errors]:
            raise ToolError(f"Invalid arguments for {self.name}. {'; '.join(problems)}")

    def needs_approval(self, arguments: Arguments) -> bool:
        return self._approval

    async def call(self, arguments: Arguments) -> Observation:
        self.check(arguments)
        if self.body is None:
            raise ToolError(f"{self.name} is only declared, and cannot be run.")
        return await self.body(arguments)


@cache
def _dialect(name: str) -> "type[Validator]":
    from jsonschema.validators import Draft202012Validator, extend, validator_for

    standard = validator_for({"$schema": name}, Draft202012Validator)
    dialect: type[Validator] = extend(standard, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    return dialect


def _pattern(validator: "Validator", pattern: str, value: Any, schema: Any) -> Iterator["ValidationError"]:
    """Patterns are written for JavaScript, and some backtrack without end. One with no verdict refuses nothing."""
    import regex
    from jsonschema import ValidationError

    with suppress(regex.error, TimeoutError):
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
            yield ValidationError(f"{value!r} does not match {pattern!r}")


def _causes(error: "ValidationError") -> Iterator["ValidationError"]:
    """An optional value is a choice of a schema or null. What is wrong with it is what that schema found."""
    inner = [each for each in error.context or () if each.validator_value != "null"]
    if len({each.relative_schema_path[0] for each in inner if each.relative_schema_path}) == 1:
        for each in inner:
            yield from _causes(each)
    else:
        yield error
