"""A catalog as tools. `find_apis` and `call_api` read the same whatever the catalog, so a prompt's prefix is fixed."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Protocol

import msgspec
from pydantic import BeforeValidator

from workings.apis.api import Api, ApiHit
from workings.apis.caller import Caller
from workings.apis.replies import trim
from workings.tools.base import Arguments, Observation, Tool
from workings.tools.errors import ToolError, UsageError
from workings.tools.lookup import Count, LookupTool, Query
from workings.tools.retrieval.batching import QueryBatcher

MAX_PLAIN_TOOLS = 128
_SPEC_CHARS = 6000


class ApiSource(Protocol):
    """What these tools need of a `Catalog`."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Api]: ...
    def api(self, name: str) -> Api: ...
    def search_many(self, queries: Sequence[str], k: int) -> list[list[ApiHit]]: ...
    def digest(self) -> str: ...
    def prepare(self) -> str: ...


def _as_object(value: Any) -> Any:
    """Models often write nested arguments as JSON in a string."""
    return msgspec.json.decode(value or "{}") if isinstance(value, str | None) else value


_Object = Annotated[dict[str, Any], BeforeValidator(_as_object)]


def search_and_call(catalog: ApiSource, caller: Caller) -> list[Tool]:
    batcher = QueryBatcher.threaded(catalog.search_many)

    async def find_apis(query: Query, k: Count = 5) -> str:
        """Find APIs for a need. Each comes with its name and parameters, for call_api.

        Args:
            query: What you need, in plain words.
            k: How many APIs to return.
        """
        return "\n".join(_show(hit.api) for hit in await batcher.search(query, k)) or "No API fits. Try other words."

    async def describe() -> str:
        caller.check(catalog)
        return await asyncio.to_thread(catalog.prepare)

    return [LookupTool(find_apis, describe), _CallApi(catalog, caller)]


class _CallApi(LookupTool):
    def __init__(self, catalog: ApiSource, caller: Caller) -> None:
        async def call_api(name: str, arguments: _Object = {}) -> Observation:  # noqa: B006 - never changed
            """Call an API that find_apis returned.

            Args:
                name: The API's name.
                arguments: A value for each of its parameters that you need.
            """
            return await caller.call(catalog.api(name), arguments)

        super().__init__(call_api, close=caller.aclose)
        self._catalog = catalog
        self._caller = caller

    def needs_approval(self, arguments: Arguments) -> bool:
        name = arguments.get("name", "")
        with suppress(ToolError):  # A call of an unknown API does nothing, and its error tells the model more.
            return not isinstance(name, str) or not self._catalog.api(name).read_only
        return False

    def operation(self, arguments: Arguments) -> tuple[str, str]:
        with suppress(ToolError):  # A call that is malformed is never sent.
            _, given = self._signature.bind(arguments)
            return self._caller.operation(self._catalog.api(given["name"]), given["arguments"])
        return super().operation(arguments)


def _show(api: Api) -> str:
    spec = api.spec()
    shown = {"name": spec.name, "description": spec.description, "parameters": spec.parameters["properties"]}
    shown["required"] = spec.parameters["required"]
    return trim(shown, _SPEC_CHARS)


def plain_tools(catalog: ApiSource, caller: Caller) -> list[Tool]:
    if len(catalog) > MAX_PLAIN_TOOLS:
        raise UsageError(
            f"{len(catalog):,} APIs would fill the prompt. At most {MAX_PLAIN_TOOLS} can be plain tools. Leave out "
            "--plain-apis, so that the model searches the catalog."
        )

    @cache
    def describe() -> str:
        caller.check(catalog)
        return catalog.digest()

    return [_ApiTool(api, caller, describe) for api in catalog]


class _ApiTool(Tool):
    repeatable = True

    def __init__(self, api: Api, caller: Caller, describe: Callable[[], str]) -> None:
        self.spec = api.spec()
        self._api = api
        self._caller = caller
        self._describe = describe

    def needs_approval(self, arguments: Arguments) -> bool:
        return not self._api.read_only

    def operation(self, arguments: Arguments) -> tuple[str, str]:
        return self._caller.operation(self._api, arguments)

    async def call(self, arguments: Arguments) -> Observation:
        return await self._caller.call(self._api, arguments)

    async def prepare(self) -> dict[str, str]:
        return {"apis": self._describe()}

    async def aclose(self) -> None:
        await self._caller.aclose()
