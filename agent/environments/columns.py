"""A task's columns as the arguments of an environment's `reset`."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Self, Union, cast, get_args, get_origin

from pydantic import TypeAdapter

from workings.environments.base import Row
from workings.errors import UsageError
from workings.task import canonical
from workings.tools.function import type_hints
from workings.tools.tables.cells import structure


@dataclass(frozen=True, slots=True)
class ResetParameters:
    owner: str
    named: Mapping[str, inspect.Parameter]
    takes_all: bool
    types: Mapping[str, type]
    """Of the parameters that are annotated as a number, a bool, a list or a dictionary, alone or with `None`."""

    @classmethod
    def of(cls, owner: str, reset: Callable[..., Any], signature: inspect.Signature) -> Self:
        parameters = signature.parameters.values()
        named = {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        types = {name: kind for name, each in named.items() if (kind := _type_of(reset, each))}
        return cls(owner, named, any(each.kind is each.VAR_KEYWORD for each in parameters), types)

    def arguments(self, row: Row, seed: int) -> dict[str, Any]:
        """The columns that `reset` takes. A row's own `seed` comes before the group's."""
        unfilled = {canonical(name): name for name in self.named.keys() - set(row)}
        given = {"seed": seed} | {unfilled.pop(canonical(name), name): value for name, value in row.items()}
        required = [name for name, each in self.named.items() if each.default is each.empty]
        if missing := [name for name in required if name not in given]:
            raise UsageError(
                f"{self.owner}.reset takes {', '.join(map(repr, missing))}, and the task has no such column. "
                f"Its columns are: {', '.join(map(str, row)) or 'none'}. For one episode or a chat, give them as "
                "columns={...} or --env-columns."
            )
        for name in self.types:
            if isinstance(text := given.get(name), str):  # As every cell of a CSV file is.
                if text.strip() or name in required:
                    given[name] = self._converted(name, text)
                else:
                    del given[name]
        wanted = (name for name in given if name in self.named or (self.takes_all and isinstance(name, str)))
        return {name: given[name] for name in wanted}

    def _converted(self, name: str, text: str) -> Any:
        kind = self.types[name]
        try:
            return TypeAdapter(kind).validate_python(structure(text))
        except ValueError:
            raise UsageError(f"{self.owner}.reset takes {name}: {kind.__name__}, not {text!r:.100}.") from None


def _type_of(reset: Callable[..., Any], parameter: inspect.Parameter) -> type | None:
    with suppress(NameError, TypeError):
        hint = type_hints(reset, [parameter]).get(parameter.name)
        options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        kinds = [get_origin(each) or each for each in options if each is not NoneType]
        if len(kinds) == 1 and kinds[0] in (int, float, bool, list, dict):
            return cast(type, kinds[0])
    return None
