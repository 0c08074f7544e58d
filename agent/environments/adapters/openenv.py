"""An OpenEnv server, by its address. Each episode has a WebSocket, and with it a session of its own."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Self

import aiohttp
import httpx
import msgspec

from workings.common.encoding import encode
from workings.errors import InfrastructureError, ToolError, UsageError
from workings.tools.base import Arguments, Observation
from workings.tools.resource import Resource
from workings.tools.web import MAX_REPLY_BYTES, Json, http_url, open_client, route_to, send

FULL_SECONDS = 300
"""How long a full server is waited for while none of our own episodes is using it."""
_THE_MODELS = ("VALIDATION_ERROR", "EXECUTION_ERROR")


@dataclass(slots=True)
class _OpenEnvServer:
    """What the episodes of one event loop share."""

    client: aiohttp.ClientSession
    action_schema: Json
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_used: float = field(default_factory=time.monotonic)


class OpenEnv:
    """Use it as `functools.partial(OpenEnv, address)`. An episode's reward is the sum of its steps' rewards.

    Args:
        address: The server's, such as `http://localhost:8000`.
        seconds: The limit on one reset or step.
    """

    scored_by_steps = limited_sessions = True
    default_max_steps = 100

    def __init__(self, address: str, seconds: float = 120) -> None:
        self._address = str(http_url(address, "an OpenEnv server")).rstrip("/")
        self._seconds = seconds
        self._session = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.aclose()

    async def reset(self, **row: Any) -> str:
        self._server = server = await _server(self._address).get()
        self._uses_mcp = {"tool_name", "arguments"} <= server.action_schema.get("properties", {}).keys()
        if _is_full(reply := await self._start(row)):
            async with server.queue:  # Only the first in line asks again.
                since, pause = time.monotonic(), 0.01
                while _is_full(reply := await self._start(row)):
                    if time.monotonic() - max(since, server.last_used) > FULL_SECONDS:
                        raise UsageError(f"{reply['data']['message']} Start the server with more max_concurrent_envs.")
                    await asyncio.sleep(pause := min(2 * pause, 0.5))
        return _text(_data(reply)["observation"])

    async def get_tools(self) -> list[Json]:
        if self._uses_mcp:
            listed = _data(await self._ask("mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}))["result"]
            return [each | {"parameters": each.get("inputSchema") or each["input_schema"]} for each in listed["tools"]]
        schema = self._server.action_schema
        fields = {name: each for name, each in schema.get("properties", {}).items() if name != "metadata"}
        parameters = {key: schema[key] for key in ("type", "required", "$defs") if key in schema}
        description = schema.get("description") or "Take an action."
        return [{"name": "step", "description": description, "parameters": parameters | {"properties": fields}}]

    async def call_tool(self, name: str, arguments: Arguments) -> Observation:
        action = {"type": "call_tool", "tool_name": name, "arguments": arguments} if self._uses_mcp else arguments
        reply = await self._ask("step", action)
        if reply["type"] == "error" and (error := reply["data"]).get("code") in _THE_MODELS:
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.get("errors", ()))
            raise ToolError("; ".join(faults) or error["message"])
        step = _data(reply)
        text, failed = _tool_result(step["observation"]) if self._uses_mcp else (_text(step["observation"]), False)
        return Observation(text, failed, reward=float(step.get("reward") or 0), done=bool(step.get("done")))

    async def _start(self, row: Json) -> Json:
        await self._session.aclose()
        route = route_to(httpx.URL(f"{self._address}/ws"))
        connecting = self._server.client.ws_connect(
            route["url"], proxy=route["proxy"], ssl=route["ssl"], max_msg_size=MAX_REPLY_BYTES
        )
        try:
            self._socket = await asyncio.wait_for(connecting, self._seconds)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise InfrastructureError(f"Cannot open a session at {self._address} ({type(error).__name__}).") from None
        self._inbox: asyncio.Queue[str | None] = asyncio.Queue()
        self._session.callback(asyncio.create_task(_listen(self._socket, self._inbox)).cancel)
        self._session.push_async_callback(self._socket.close)
        return await self._ask("reset", row)

    async def _ask(self, kind: str, data: Json) -> Json:
        with suppress(ConnectionError):  # A server that has hung up may first have said why.
            await self._socket.send_str(encode({"type": kind, "data": data}).decode())
        try:
            text = await asyncio.wait_for(self._inbox.get(), self._seconds)
            reply: Json = msgspec.json.decode(text or "", type=dict)
        except TimeoutError:
            raise InfrastructureError(f"{self._address} did not answer within {self._seconds:g} seconds.") from None
        except ValueError:
            raise InfrastructureError(f"{self._address} ended the session, or sent what cannot be read.") from None
        if not _is_full(reply):
            self._server.last_used = time.monotonic()
        return reply


async def _listen(socket: aiohttp.ClientWebSocketResponse, inbox: "asyncio.Queue[str | None]") -> None:
    """The server's pings are answered only while the socket is read, and a model may think for minutes."""
    async for message in socket:
        inbox.put_nowait(message.data if message.type is aiohttp.WSMsgType.TEXT else None)
    inbox.put_nowait(None)


@cache
def _server(address: str) -> Resource[_OpenEnvServer]:
    return Resource(partial(_connect, address))


@asynccontextmanager
async def _connect(address: str) -> AsyncIterator[_OpenEnvServer]:
    async with open_client() as client:
        reply = await send(client, httpx.Request("GET", f"{address}/schema"), 60)
        try:
            schema = msgspec.json.decode(reply.text)["action"]
        except (ValueError, LookupError, TypeError):
            failure = InfrastructureError if reply.status >= 500 else UsageError
            raise failure(f"{address} does not answer as an OpenEnv server: /schema gave {reply.status}.") from None
        yield _OpenEnvServer(client, schema)


def _is_full(reply: Json) -> bool:
    return bool(reply["type"] == "error" and reply["data"].get("code") == "CAPACITY_REACHED")


def _data(reply: Json) -> Any:
    if reply["type"] == "error":
        raise InfrastructureError(f"The OpenEnv server failed: {reply['data'].get('message')}")
    return reply["data"]


def _text(observation: Json) -> str:
    """Without `metadata`, which is for the trainer and may give the answer away."""
    shown = {name: value for name, value in observation.items() if name != "metadata" and value is not None}
    if len(shown) == 1 and isinstance(text := next(iter(shown.values())), str):
        return text
    return encode(shown).decode() if shown else ""


def _tool_result(observation: Json) -> tuple[str, bool]:
    result, error = observation.get("result"), observation.get("error")
    if error and error.get("error_type") in ("timeout", "transport_error"):
        raise InfrastructureError(f"The OpenEnv server's tool failed: {error['message']}")
    if error:
        return error["message"], True
    if isinstance(result, dict) and isinstance(result.get("content"), list):
        blocks = (block.get("text", f"[{block['type']}, not shown]") for block in result["content"])
        return "\n".join(blocks), bool(result.get("is_error"))
    return _text({"result": result} if "result" in observation else observation), False
