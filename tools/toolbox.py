"""Turns whatever a user lists as tools into tools by name."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeAlias, runtime_checkable

from workings.tools.base import Tool, Toolset
from workings.tools.errors import UsageError
from workings.tools.function import FunctionTool


@runtime_checkable
class LangChainTool(Protocol):
    name: str
    description: str

    async def ainvoke(self, input: Any) -> Any: ...


ToolLike: TypeAlias = "Tool | Toolset | LangChainTool | Callable[..., Any] | Iterable[ToolLike]"


class Toolbox:
    def __init__(self, tools: Iterable[ToolLike]) -> None:
        self._items = list(_flatten(tools))
        self._tools = _by_name(item for item in self._items if isinstance(item, Tool))
        self._complete = len(self._tools) == len(self._items)

    async def tools(self) -> dict[str, Tool]:
        """The tools in the order given. It is the same dictionary every time."""
        if not self._complete:
            found = [[item] if isinstance(item, Tool) else await item.tools() for item in self._items]
            if not self._complete:
                self._tools, self._complete = _by_name(tool for group in found for tool in group), True
        return self._tools

    async def aclose(self) -> None:
        for item in self._items:
            await item.aclose()


def _flatten(items: Iterable[ToolLike]) -> Iterator[Tool | Toolset]:
    for item in items:
        if isinstance(item, Tool | Toolset):
            yield item
        elif isinstance(item, LangChainTool):
            from workings.tools.langchain import from_langchain

            yield from_langchain(item)
        elif getattr(item, "__module__", "").startswith("workings.") and callable(item):
            raise UsageError(f"{getattr(item, '__name__', item)} makes a tool. Call it, as in tools=[python()].")
        elif callable(item):
            yield FunctionTool(item)
        elif isinstance(item, Iterable) and not isinstance(item, str):
            yield from _flatten(item)
        else:
            raise UsageError(f"{item!r} is not a tool. Pass a function, or a tool from workings.tools.")


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise UsageError(f"Two tools are called {tool.name!r}. Rename one, as with @tool(name=...).")
    return named
