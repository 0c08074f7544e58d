"""The settings that give an agent documents, APIs and MCP servers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from workings.common.flags import flags, group
from workings.errors import UsageError
from workings.tools.base import Tool, Toolset

if TYPE_CHECKING:
    from workings.apis import Caller

_FLAGS = Parameter.combine(flags("Search, APIs and MCP"), Parameter(negative=()))
_CALLS = group("API calls")


@_FLAGS
@dataclass(frozen=True, kw_only=True)
class ApiCallSettings:
    record: Annotated[str | None, _CALLS] = None
    """Record API calls in this file. A read that is already in the file is answered from it."""
    replay: Annotated[str | None, _CALLS] = None
    """Answer API calls only from this recording, with no network and no API key."""
    virtual: Annotated[str | None, _CALLS] = None
    """Send API calls to this StableToolBench server."""
    api_base_url: Annotated[str | None, _CALLS] = None
    """Send API calls to this server, instead of those that the catalog names."""
    api_rate: Annotated[float | None, _CALLS] = None
    """The most API calls a second to one host. The default is 5, or no limit for a server on this machine."""
    api_max_chars: Annotated[int, _CALLS] = 4000
    """How many characters of an API's reply the model reads."""

    def caller(self) -> "Caller":
        from workings.apis import Caller

        return Caller(
            record=self.record,
            replay=self.replay,
            virtual=self.virtual,
            base_url=self.api_base_url,
            rate=self.api_rate,
            max_chars=self.api_max_chars,
        )


@_FLAGS
@dataclass(frozen=True, kw_only=True)
class Sources(ApiCallSettings):
    index: str | None = None
    """Let the model search the documents in this index, which `workings index` made."""
    rerank: bool = False
    """Re-rank the best results from the index with a cross-encoder, which is slower."""
    retriever: str | None = None
    """Let the model search with the retrieval server at this address."""
    searxng: str | None = None
    """Let the model search the web with the SearXNG server at this address."""
    apis: Annotated[tuple[str, ...], Parameter(consume_multiple=False)] = ()
    """Let the model find and call the APIs in this OpenAPI or ToolBench file or folder. Repeat the flag for more."""
    plain_apis: bool = False
    """Make each API a tool of its own, instead of having the model search for it. This suits a small catalog."""
    mcp: str | None = None
    """Give the model the tools of the MCP servers in this `mcpServers` file."""

    def tools(self) -> list[Tool | Toolset]:
        tools: list[Tool | Toolset] = [*self._search_tools(), *self._api_tools()]
        if self.mcp:
            from workings.tools import McpServers

            tools.append(McpServers(self.mcp))
        return tools

    def _search_tools(self) -> list[Tool]:
        import workings.tools as tools

        if sum(map(bool, (self.index, self.retriever, self.searxng))) > 1:
            raise UsageError("Give only one of --index, --retriever and --searxng.")
        if self.rerank and not self.index:
            raise UsageError("--rerank needs --index.")
        if self.index:
            return tools.search_tools(tools.Index.open(self.index, rerank=self.rerank))
        if self.retriever:
            return tools.search_tools(tools.RemoteRetriever(self.retriever))
        return tools.search_tools(tools.SearXNG(self.searxng)) if self.searxng else []

    def _api_tools(self) -> list[Tool]:
        if not self.apis:
            if self.record or self.replay or self.virtual or self.api_base_url or self.plain_apis:
                raise UsageError("--record, --replay, --virtual, --api-base-url and --plain-apis need --apis.")
            return []
        from workings.apis import Catalog

        return Catalog.load(*self.apis).tools(self.caller(), plain=self.plain_apis)
