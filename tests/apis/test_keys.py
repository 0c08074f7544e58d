"""Where keys and cookies go, and where they never do."""

import json
import logging

import httpx
import pytest
from aiohttp import web

from support.web import KEY, KEYS, load, openapi, parameter, rapid, serving
from workings.apis import Caller
from workings.apis.keys import find_keys, key_variables
from workings.errors import InfrastructureError, UsageError


@pytest.mark.parametrize(
    ("scheme", "sent"),
    [
        ({"type": "apiKey", "in": "query", "name": "k"}, "k=s3cret%2Fkey%2Bvalue"),
        ({"type": "apiKey", "in": "header", "name": "K"}, KEY),
        ({"type": "apiKey", "in": "cookie", "name": "k"}, f"k={KEY}"),
        ({"type": "http", "scheme": "bearer"}, f"Bearer {KEY}"),
        ({"type": "http", "scheme": "basic"}, "Basic czNjcmV0L2tleSt2YWx1ZQ=="),
    ],
)
@pytest.mark.parametrize("status", [200, 400, 500])
async def test_a_key_is_sent_and_never_comes_back(service, operation, tmp_path, caplog, scheme, sent, status):
    caplog.set_level(logging.DEBUG)
    service.reply = lambda seen: web.json_response([seen.target, dict(seen.headers)], status=status)
    try:
        shown = await Caller(environment=KEYS, record=tmp_path / "r").call(operation(scheme=scheme), {})
    except InfrastructureError as error:
        shown = error
    assert sent in str(service.seen)
    everything = f"{shown} {caplog.text} {(tmp_path / 'r').read_text()}"
    assert "[key]" in everything and "s3cret" not in everything and "czNjcmV0" not in everything


async def test_a_missing_key_names_its_variable(operation):
    with pytest.raises(UsageError, match="WORKINGS_KEY_127_0_0_1"):
        Caller(environment={}).check([operation(scheme={"type": "oauth2"})])


async def test_the_rapidapi_key_goes_only_to_rapidapi_or_a_chosen_server(service):
    api = rapid("https://q.p.rapidapi.com/quote/{ID}")
    for stranger in ("https://rapidapi.com.invalid", "https://xrapidapi.com", "http://q.p.rapidapi.com"):
        assert not find_keys(api, httpx.URL(stranger), KEYS, chosen=False)
    await Caller(base_url=service.url, environment=KEYS).call(api, {"ID": 3})
    (seen,) = service.seen
    assert (seen.target, seen.headers["X-RapidAPI-Key"], seen.headers["X-RapidAPI-Host"]) == (
        "/quote/3",
        KEY,
        "q.p.rapidapi.com",
    )


async def test_similar_hosts_have_different_variables(operation):
    api = operation(scheme={"type": "oauth2"})
    assert len({key_variables(api, f"https://a{mark}b.invalid")[0] for mark in ".-_"}) == 3


async def test_a_redirect_is_followed_within_its_origin_only(service, operation):
    api = operation(scheme={"type": "apiKey", "in": "header", "name": "K"})
    async with serving() as other:
        hops = {"/v1/items": "/moved", "/moved": f"{other.url}/steal"}
        service.reply = lambda seen: web.Response(status=302, headers={"Location": hops[seen.target]})
        observation = await Caller(environment=KEYS).call(api, {})
    assert observation.error and len(service.seen) == 2 and not other.seen


async def test_cookies_do_not_pass_between_calls(service, operation):
    service.reply = lambda seen: web.json_response({}, headers={"Set-Cookie": "a=b"})
    caller = Caller()
    for _ in range(2):
        await caller.call(operation(), {})
    assert "Cookie" not in service.seen[1].headers


async def test_a_placeholder_key_leaves_the_data_whole(service):
    service.reply = lambda seen: {"count": 1}
    observation = await Caller(environment={"RAPIDAPI_KEY": "1"}).call(rapid(service.url), {})
    assert json.loads(observation.content) == {"count": 1}


async def test_a_call_to_this_machine_goes_through_no_proxy(service, monkeypatch):
    async with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        await Caller(environment=KEYS).call(rapid(service.url), {})
    assert (len(service.seen), proxy.seen) == (1, [])


async def test_each_kind_of_key_has_its_own_variable(service, tmp_path):
    schemes = {"reader": {"type": "apiKey", "in": "header", "name": "K"}, "admin": {"type": "oauth2"}}
    paths = {f"/{name}": {"get": {"security": [{name: []}]}} for name in schemes}
    paths["/undeclared"] = {"get": {"parameters": [parameter("authorization", "header", required=True)]}}
    caller = Caller(environment=KEYS | {"WORKINGS_KEY_127_0_0_1_2": "Bearer admin-token"})
    service.reply = lambda seen: seen.headers.get("K") or "admin-token"
    for api in load(tmp_path, openapi(paths, service.url, components={"securitySchemes": schemes})):
        assert (await caller.call(api, {})).content == "[key]"
    sent = [(seen.headers.get("K"), seen.headers.get("Authorization")) for seen in service.seen]
    assert sent == [(KEY, None), (None, "Bearer admin-token"), (None, "Bearer admin-token")]
