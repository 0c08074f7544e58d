"""`Caller`: checks a call, then answers it from a recording or a back end.

Only reads are retried or shared between episodes. A failure that is not the model's is raised and never recorded.
"""

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from workings.apis.api import Api
from workings.apis.arguments import build_request, checked
from workings.apis.backends import ApiReply, Backend, HttpBackend, VirtualBackend
from workings.apis.recording import Recording, call_key
from workings.apis.replies import TransientError, dump, trim
from workings.tools.base import Arguments, Observation
from workings.tools.errors import InfrastructureError, ToolError, UsageError
from workings.tools.redaction import hide_secrets
from workings.tools.web import Unreachable

_ATTEMPTS = 3


class Caller:
    """Makes the calls of a catalog's tools. It asks nobody's approval: the agent does that first.

    Args:
        record: A file to add calls to. Reads that it already holds are answered from it.
        replay: A file to answer every call from, with no network and no key.
        virtual: The address of a StableToolBench server, which then gets every call.
        base_url: A server to call in place of those in the catalog.
        rate: Calls a second to one host. By default 5, with no limit on this machine.
        max_chars: How much of a reply the model reads.
        seconds: The limit on one request.
        environment: Where keys are read from.
    """

    def __init__(
        self,
        *,
        record: str | os.PathLike[str] | None = None,
        replay: str | os.PathLike[str] | None = None,
        virtual: str | None = None,
        base_url: str | None = None,
        rate: float | None = None,
        max_chars: int = 4000,
        seconds: float = 60,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        if (replay and (record or virtual or base_url)) or (virtual and base_url):
            raise UsageError(
                "Give only one of --replay, --virtual and --api-base-url. --replay also cannot be used with --record."
            )
        if (rate is not None and not rate > 0) or not seconds > 0 or max_chars < 200:
            raise UsageError("The rate and the time limit must be above 0, and --api-max-chars must be 200 or more.")
        self._backend: Backend | None = None
        if virtual:
            self._backend = VirtualBackend(environment, rate, seconds, virtual)
        elif not replay:
            self._backend = HttpBackend(environment, rate, seconds, base_url)
        path = record or replay
        self._recording = Recording(Path(path), writable=bool(record)) if path else None
        self._max_chars = max_chars
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._written: set[str] = set()

    def check(self, apis: Iterable[Api]) -> None:
        """Raise the first API's `UsageError` if none of them can be called, for want of a host or a key."""
        if self._backend is None:
            return
        first = None
        for api in apis:
            try:
                self._backend.check(api)
            except UsageError as error:
                first = first or error
            else:
                return
        if first:
            raise first

    def operation(self, api: Api, arguments: Arguments) -> tuple[str, str]:
        """The method and address of an API, with its placeholders, and with these arguments in them."""
        with suppress(UsageError, ToolError):
            if isinstance(self._backend, HttpBackend):
                server = self._backend.server(api).copy_with(userinfo=b"")
                sent = build_request(api, server, checked(api, arguments)).url
                return f"{api.method} {str(server).rstrip('/')}{api.path}", f"{api.method} {sent}"
        named = f"{api.method} {api.server}{api.path or ''} ({api.name})"
        return named, named

    async def call(self, api: Api, arguments: Arguments) -> Observation:
        arguments = checked(api, arguments)
        if self._recording is None:
            return await self._ask(api, arguments)
        key = call_key(api.name, arguments)
        # Episodes that make one call at once must all see the answer that is recorded.
        async with self._asking.setdefault(key, asyncio.Lock()):
            if self._backend and not api.read_only:  # A write really happens, and makes its tool's old answers stale.
                self._written.add(api.tool_name)
            observation = None if api.tool_name in self._written else self._recording.get(key)
            if observation is None:
                observation = await self._ask(api, arguments)
                self._recording.add(api.name, arguments, observation)
            return observation

    async def aclose(self) -> None:
        if self._backend:
            await self._backend.aclose()

    async def _ask(self, api: Api, arguments: Arguments) -> Observation:
        if self._backend is None:
            raise InfrastructureError(
                f"The recording has no call of {api.name} with {dump(arguments)[:300]}. Record it with --record."
            )
        retrying = AsyncRetrying(
            retry=retry_if_exception_type((TransientError, Unreachable)),
            stop=stop_after_attempt(_ATTEMPTS if api.read_only else 1),
            wait=wait_random_exponential(0.5, min=0.25),
            reraise=True,
        )
        answer: ApiReply = await retrying(self._backend.ask, api, arguments)
        text = trim(answer.value, self._max_chars)
        return Observation(hide_secrets(text) if answer.error else text, answer.error)
