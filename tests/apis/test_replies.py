"""Which replies the model reads, and which are failures of the service."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from support.web import KEYS, rapid
from workings.apis import Caller
from workings.apis.replies import trim
from workings.errors import InfrastructureError


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (403, {"message": "You are not subscribed to this API."}),
        (403, {"detail": "Not authenticated"}),
        (403, {"error": {"message": "Daily quota exceeded for this project."}}),
        (429, {}),
        (500, "oops"),
        (200, {"message": "You are not subscribed to this API."}),
        (200, {"error": "", "response": "{'message': 'Too many requests'}"}),
        (200, {"success": True, "error": {"code": 403, "message": "No."}}),
        (200, {"statusCode": 429, "body": "Slow down"}),
    ],
)
async def test_a_refusal_is_not_the_models_fault_and_is_not_recorded(service, operation, tmp_path, status, body):
    service.reply = lambda seen: web.json_response(body, status=status)
    with pytest.raises(InfrastructureError):
        await Caller(record=tmp_path / "r").call(operation(method="post"), {})
    assert len(service.seen) == 1
    assert not (tmp_path / "r").read_text()


@pytest.mark.parametrize(
    "body",
    [
        {"title": "Not subscribed", "code": 403},
        {"error": "no city called too many requests"},
        {"count": 429},
        {"id": 7, "body": "Unauthorized charge on my card"},
        {"sha": "9f2c", "message": "Retry on HTTP 429"},
        {"ID": 7, "status": 403, "message": "GET /admin"},
    ],
)
async def test_data_or_an_echo_is_no_refusal(service, operation, body):
    service.reply = lambda seen: body
    assert json.loads((await Caller().call(operation(), {"q": "Too many requests"})).content) == body


async def test_a_rejected_argument_is_an_observation(service, operation):
    service.reply = lambda seen: web.json_response({"why": "no such item"}, status=404)
    observation = await Caller().call(operation(), {})
    assert observation.error and json.loads(observation.content) == {"status": 404, "error": {"why": "no such item"}}


async def test_a_403_about_one_resource_is_an_observation(service, operation):
    bodies = {"private": {"message": "Unauthorized: order 7 is another user's."}, "bare": {"message": "Forbidden"}}
    service.reply = lambda seen: web.json_response(bodies[q], status=403) if (q := seen.target[12:]) else {}
    caller, api = Caller(environment=KEYS), operation(scheme={"type": "oauth2"})
    observation = await caller.call(api, {"q": "private"})
    assert observation.error and "another user's" in observation.content
    with pytest.raises(InfrastructureError):  # So far, the key itself may be wrong.
        await caller.call(api, {"q": "bare"})
    await caller.call(api, {})
    assert (await caller.call(api, {"q": "bare"})).error


async def test_a_refusal_with_an_id_is_still_one(service, operation):
    service.reply = lambda seen: {"id": 1, "error": {"message": "Invalid API key"}}
    with pytest.raises(InfrastructureError, match="refused"):
        await Caller().call(operation(), {})


async def test_a_huge_reply_is_read_in_part_and_stays_json(service, operation):
    body = gzip.compress(b'{"rows":[' + (b'{"text":"' + b"x" * 10_000 + b'"},') * 2000 + b"1]}", 1)
    service.reply = lambda seen: web.Response(body=body, headers={"Content-Encoding": "gzip"})
    content = (await Caller().call(operation(), {})).content
    assert len(content) <= 4000 and json.loads(content)["start"]["rows"][0]["text"].startswith("xxx")


async def test_a_silent_server_is_an_infrastructure_error(service, operation):
    service.reply = lambda seen: asyncio.sleep(30)
    with pytest.raises(InfrastructureError, match="did not answer"):
        await Caller(seconds=0.05).call(operation(method="post"), {})


JSON = st.recursive(
    st.none() | st.integers() | st.text().map(lambda text: text * 30),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner),
    max_leaves=30,
)


@pytest.mark.usefixtures("capped")
@given(st.lists(JSON, max_size=4), st.integers(200, 2000))
def test_trimmed_json_is_json_within_the_limit(value, limit):
    text = trim(value, limit)
    assert len(text) <= limit
    assert json.loads(text) == value or "more" in text


async def test_rapidapis_own_404_is_not_the_models_fault(service):
    service.reply = lambda seen: web.json_response({}, status=404, headers={"X-RapidAPI-Proxy-Response": "true"})
    with pytest.raises(InfrastructureError, match="404"):
        await Caller().call(rapid(service.url), {})
