"""One attempt at one request to one server. A response is read as JSON objects: one, or a stream of them."""

import re
import resource
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
import httpx
import orjson
from httpx_aiohttp import AiohttpTransport

from workings.policies.servers.address import Address
from workings.policies.servers.failures import Garbled, Transient, Unreachable, embedded_status, failure

Json = dict[str, Any]

MAX_RESPONSE_BYTES = 2**28
# Shorter than the 5 s after which uvicorn, and so vLLM, closes an idle connection under us.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=4.0)


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """None are ever sent, and looking for them is the dearest thing that httpx does with a response."""


class _Client(httpx.AsyncClient):
    cookies: Any = _NoCookies()


class Connection:
    """An httpx client over aiohttp, whose pool takes constant time at any size. Redirects are not followed."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._urls: dict[str, httpx.URL] = {}
        headers = {"host": self._url("models").netloc.decode(), "content-type": "application/json"}
        headers |= {"user-agent": "workings"} | ({"authorization": f"Bearer {address.key}"} if address.key else {})
        self._headers = httpx.Headers(headers)
        # Loading the certificates takes a noticeable time, and plain HTTP has no use for them.
        transport = AiohttpTransport(verify=address.api.startswith("https"), limits=_LIMITS, proxy=self._proxy())
        self._client = _Client(transport=transport)
        _allow_many_sockets()

    async def send(self, route: str, body: bytes | None, take: Callable[[Json], None], connect: float = 15) -> bool:
        """POST a body, or GET without one, and hand over each object that comes back.

        `connect` is the seconds allowed for connecting. Returns whether the response itself vouches that it is whole:
        a single object, or a stream with `[DONE]`.
        """
        method, stream = "GET" if body is None else "POST", httpx.ByteStream(body or b"")
        timeout = {"timeout": {"connect": connect}}
        request = httpx.Request(method, self._url(route), headers=self._headers, stream=stream, extensions=timeout)
        request.read()
        try:
            response = await self._client.send(request, stream=True)
            try:
                return await self._read(response, take)
            finally:
                await response.aclose()
                del response.stream  # It refers back to the response, which would leave both to the collector.
        except (httpx.RequestError, aiohttp.ClientError) as error:
            cause = self.address.redact(" ".join(str(error).split())) or type(error).__name__
            if isinstance(error.__cause__, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                cause = re.sub(r"Cannot connect to host .*? ssl:.*?\[(.*)\]", r"\1", cause)
                raise Unreachable(f"Cannot reach the server at {self.address.api}: {cause}") from None
            raise Transient(f"The server at {self.address.api} broke off its response: {cause}") from None
        except RecursionError:  # From quoting, in a message, JSON that orjson could still read.
            raise Garbled(f"The server at {self.address.api} sent JSON that is nested too deeply.") from None

    async def _read(self, response: httpx.Response, take: Callable[[Json], None]) -> bool:
        kind = response.headers.get("content-type", "")
        by_line = response.is_success and ("event-stream" in kind or "ndjson" in kind)
        pending, size, whole = bytearray(), 0, False
        async for chunk in response.aiter_bytes():
            if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                raise Transient(f"The server at {self.address.api} sent over {MAX_RESPONSE_BYTES >> 20} MiB.")
            pending += chunk
            by_line = by_line or (response.is_success and pending.startswith(b"data:"))  # Not every stream is labelled.
            if by_line and b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    whole |= self._line(line, take)
        if by_line:
            return self._line(pending, take) or whole
        if not response.is_success:
            content: Any = pending[:4096].decode(errors="replace")
            with suppress(orjson.JSONDecodeError):
                content = orjson.loads(pending)
            raise failure(self.address, response.status_code, content, response.headers)
        take(self._object(pending))
        return True

    def _line(self, line: bytearray, take: Callable[[Json], None]) -> bool:
        """Take a line of server-sent events or JSON Lines, and say whether it marks the end."""
        data = line.removeprefix(b"data:").strip()
        if data.startswith(b"{"):
            take(self._object(data))
        return data == b"[DONE]"

    def _object(self, data: bytearray) -> Json:
        try:
            value = orjson.loads(data)
        except orjson.JSONDecodeError:
            value = None
        if not isinstance(value, dict):
            start = self.address.redact(data.decode(errors="replace"))[:80]
            raise Garbled(f"The server at {self.address.api} sent something other than a JSON object: {start!r}")
        if status := embedded_status(value):
            raise failure(self.address, status, value, {})
        return value

    def _url(self, route: str) -> httpx.URL:
        if route not in self._urls:
            self._urls[route] = httpx.URL(self.address.url(route))
        return self._urls[route]

    def _proxy(self) -> httpx.Proxy | None:
        url = self._url("models")
        if self.address.loopback or urllib.request.proxy_bypass(url.host):
            return None
        proxy = urllib.request.getproxies().get(url.scheme)
        return httpx.Proxy(proxy if "://" in proxy else f"http://{proxy}") if proxy else None

    async def aclose(self) -> None:
        await self._client.aclose()


def _allow_many_sockets() -> None:
    """Each request in flight holds a socket, and the usual soft limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**16 if hard == resource.RLIM_INFINITY else min(hard, 2**16)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
