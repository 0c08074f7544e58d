"""What the tools that search documents and catalogs have in common."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from workings.tools.function import FunctionTool

Query = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]
Count = Annotated[int, Field(ge=1, le=20)]


class Lookup(FunctionTool[..., Any]):
    """A repeatable function over a source that is prepared before a run and closed after it."""

    def __init__(
        self,
        function: Callable[..., Any],
        describe: Callable[[], Awaitable[str]] | None = None,
        close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(function, repeatable=True)
        self._describe = describe
        self._close = close

    async def prepare(self) -> dict[str, str]:
        return {self.name: await self._describe()} if self._describe else {}

    async def aclose(self) -> None:
        if self._close:
            await self._close()
