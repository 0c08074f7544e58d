"""A loopback HTTP server whose replies a test chooses, and small catalogs that point at it."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from workings.apis import Catalog
from workings.apis.toolbench import read_row

KEY = "s3cret/key+value"
KEYS = {"WORKINGS_KEY_127_0_0_1": KEY, "RAPIDAPI_KEY": KEY}


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: str


@dataclass
class Service:
    """`reply` takes a `Seen`, and returns or awaits a response or a JSON value."""

    url: str = ""
    seen: list = field(default_factory=list)
    reply: object = lambda seen: {"ok": True}


@asynccontextmanager
async def serving():
    service = Service()

    async def handle(request):
        service.seen.append(seen := Seen(request.method, request.raw_path, request.headers, await request.text()))
        reply = service.reply(seen)
        reply = await reply if hasattr(reply, "__await__") and not isinstance(reply, web.Response) else reply
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    service.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield service
    finally:
        await runner.cleanup()


def load(folder, document, name="catalog.json"):
    (folder / name).write_text(document if isinstance(document, str) else json.dumps(document), encoding="utf-8")
    return Catalog.load(folder / name, dense=False)


def openapi(paths, url="http://127.0.0.1:9", **rest):
    return {"openapi": "3.0.3", "info": {"title": "Shop"}, "servers": [{"url": url}], "paths": paths, **rest}


def parameter(name, place="query", kind="string", **rest):
    return {"name": name, "in": place, "schema": {"type": kind}, **rest}


def json_body(schema):
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def rapid(url, method="GET", **rest):
    parameters = [{"name": "id", "type": "NUMBER"}, {"name": "q", "type": "STRING"}]
    row = {"tool_name": "Q Tool", "api_name": "From", "category_name": "Data", "optional_parameters": parameters}
    return read_row(row | {"url": url, "method": method} | rest)
