"""HTTP for tools: no cookie passes between episodes, no redirect is followed unseen, and no reply is unbounded."""

import asyncio
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from workings.tools.errors import InfrastructureError, UsageError
from workings.tools.hosts import UNPROXIED

MAX_REPLY_BYTES = 8 * 2**20


class Unreachable(InfrastructureError):
    """No whole reply came. The request may or may not have been acted on."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: httpx.Headers
    text: str
    cut: bool
    """Whether the body went on past `MAX_REPLY_BYTES`."""


def open_client() -> httpx.AsyncClient:
    # httpx's own pool slows down sharply with hundreds of requests in flight.
    from httpx_aiohttp import HttpxAiohttpClient

    return HttpxAiohttpClient(
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        limits=httpx.Limits(max_connections=None),
        mounts=UNPROXIED,
        timeout=None,
    )


def http_url(address: str, what: str) -> httpx.URL:
    """An address that a user gave."""
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError(f"The address of {what} must start with http:// or https://, and name a host.")
    return url


async def send(client: httpx.AsyncClient, request: httpx.Request, seconds: float) -> Reply:
    """One request, with a limit on the whole exchange. Errors name the host only, since an address may hold a key."""
    host = request.url.netloc.decode()
    request.headers.update({"Accept-Encoding": "gzip", "User-Agent": "workings"})
    try:
        async with asyncio.timeout(seconds):
            response = await client.send(request, stream=True)
            try:
                return await _read(response, host)
            finally:
                await response.aclose()
    except TimeoutError:
        raise Unreachable(f"{host} did not answer within {seconds:g} seconds.") from None
    except InfrastructureError:
        raise
    except Exception as error:  # Not all of aiohttp's errors are turned into httpx's.
        raise Unreachable(f"The request to {host} failed ({type(error).__name__}).") from None


async def _read(response: httpx.Response, host: str) -> Reply:
    # One layer of gzip grows a chunk a thousandfold at most. Other encodings have no such bound.
    if response.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip", "deflate"):
        raise InfrastructureError(f"{host} answered in an encoding that was not asked for.")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            break
    text = body[:MAX_REPLY_BYTES].decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    return Reply(response.status_code, response.headers, text, len(body) > MAX_REPLY_BYTES)
