"""How a model's arguments become a request."""

from urllib.parse import unquote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.web import json_body, load, parameter, rapid
from workings.apis import Caller
from workings.apis.arguments import build_request
from workings.tools import ToolError


async def test_parameters_go_under_their_own_names_and_in_their_own_places(service, operation):
    parameters = [
        parameter("id", "path"),
        parameter("id"),
        parameter("from"),
        parameter("page-size", kind="integer"),
        parameter("tag", kind="array"),
        parameter("csv", kind="array", explode=False),
        parameter("f", kind="object", style="deepObject"),
        parameter("X-Trace", "header"),
        parameter("Host", "header"),
    ]
    api = operation({"parameters": parameters}, "/items/{id}")
    arguments = {"id": "a/b?c#d", "id_query": 7, "from": "é &", "page-size": "5", "tag": [1, True], "csv": ["a", "b"]}
    await Caller().call(api, arguments | {"f": {"k": 1}, "X-Trace": "t"})
    query = "id=7&from=%C3%A9%20%26&page-size=5&tag=1&tag=true&csv=a%2Cb&f%5Bk%5D=1"
    assert service.seen[0].target == f"/v1/items/a%2Fb%3Fc%23d?{query}"
    assert service.seen[0].headers["X-Trace"] == "t"
    for wrong in ({"page-size": "many"}, {"Host": "x"}, {"X-Trace": "a\r\nB: c"}, {"id": ".."}, {"id": ""}):
        with pytest.raises(ToolError):
            await Caller().call(api, {"id": "1"} | wrong)
    assert len(service.seen) == 1


@pytest.mark.usefixtures("capped")
@given(st.text(st.sampled_from("./\\?#%@:;2eEf a{}é"), max_size=8))
def test_a_path_argument_is_one_segment_or_refused(text):
    try:
        url = build_request(rapid("http://h/a/{q}/b"), httpx.URL("http://h"), {"q": text}).url
    except ToolError:
        assert not text or "." in unquote(text)
    else:
        assert url.host == "h"
        assert list(map(unquote, url.raw_path.decode().split("/"))) == ["", "a", text, "b"]


async def test_bodies(service, operation, tmp_path):
    fields = {"type": "object", "properties": {"name": {"type": "string"}}}
    await Caller().call(operation(json_body(fields), method="post"), {"name": "é"})
    await Caller().call(operation(json_body({"type": "array"}), method="put"), {"body": [1]})
    form = {"post": {"parameters": [{"name": "a", "in": "formData", "type": "array"}]}}
    (api,) = load(tmp_path, {"swagger": "2.0", "basePath": "/v2", "paths": {"/f": form}})
    await Caller(base_url=service.url).call(api, {"a": ["x", "y"]})
    await Caller().call(rapid(f"{service.url}/r", "POST", code='querystring = {"id": "1"}'), {"id": 1, "q": "z"})
    assert [(seen.target, seen.body) for seen in service.seen] == [
        ("/v1/items", '{"name": "é"}'),
        ("/v1/items", "[1]"),
        ("/v2/f", "a=x%2Cy"),
        ("/r?id=1", '{"q": "z"}'),
    ]


def form(media_type, encoding, **more):
    shipping = {"type": "object", "properties": {"name": {"type": "string"}, "lines": {"type": "array"}}}
    schema = {"type": "object", "properties": {"name": {"type": "string"}, "shipping": shipping}, **more}
    return {
        "requestBody": {
            "content": {media_type: {"schema": schema, "encoding": {"shipping": encoding} if encoding else {}}}
        }
    }


@pytest.mark.parametrize(
    ("encoding", "shipping", "sent"),
    [
        ({"style": "deepObject", "explode": True}, {"name": "Bob"}, "shipping[name]=Bob"),
        ({"style": "deepObject"}, {"lines": [{"n": 1}]}, "shipping[lines][0][n]=1"),
        ({"explode": False}, {"name": "Bob"}, "shipping=name,Bob"),
        ({"style": "form"}, {"lines": []}, "lines=[]"),
        ({"contentType": "application/json"}, {"name": "Bob"}, 'shipping={"name":"Bob"}'),
        (None, {"name": "Bob"}, 'shipping={"name":+"Bob"}'),
    ],
)
@pytest.mark.parametrize("whole", [False, True])
async def test_a_form_follows_its_encoding(service, operation, encoding, shipping, sent, whole):
    more = {"additionalProperties": {"type": "string"}} if whole else {}
    api = operation(form("application/x-www-form-urlencoded", encoding, **more), method="post")
    body = {"name": "Ann", "shipping": shipping}
    await Caller().call(api, {"body": body} if whole else body)
    assert unquote(service.seen[0].body) == f"name=Ann&{sent}"


async def test_an_object_in_a_multipart_form_is_one_part(service, operation):
    await Caller().call(operation(form("multipart/form-data", None), method="post"), {"shipping": {"name": "Bob"}})
    assert 'name="shipping"\r\nContent-Type: application/json\r\n\r\n{"name": "Bob"}' in service.seen[0].body


@pytest.mark.parametrize(
    ("schema", "given", "query"),
    [
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "5", "q=5"),
        ({"type": "boolean", "nullable": True}, "true", "q=true"),
        ({"type": ["string", "null"]}, 5, "q=5"),
        ({"enum": [1, 2]}, "2", "q=2"),
        ({"type": "array", "items": {"type": "integer"}}, ["1", 2], "q=1&q=2"),
        ({"type": "array", "items": {"type": "string"}}, "7", "q=7"),
        ({"type": "array"}, '["cut', None),
        ({"type": ["integer", "null"]}, "null", None),
        ({"type": "number"}, "NaN", None),
    ],
)
async def test_an_argument_that_can_mean_only_one_thing_is_taken(service, operation, schema, given, query):
    call = Caller().call(operation({"parameters": [{"name": "q", "in": "query", "schema": schema}]}), {"q": given})
    if query is None:
        with pytest.raises(ToolError):
            await call
    else:
        await call
        assert service.seen[0].target == f"/v1/items?{query}"


async def test_a_json_parameter_is_json_and_a_form_has_no_null(service, operation):
    where = {"name": "where", "in": "query", "content": {"application/json": {"schema": {"type": "array"}}}}
    form = {"application/x-www-form-urlencoded": {"schema": {"properties": {"a": {}, "b": {}}}}}
    api = operation({"parameters": [where], "requestBody": {"content": form}}, method="post")
    await Caller().call(api, {"where": [1, "x"], "a": 1, "b": None})
    assert (unquote(service.seen[0].target), service.seen[0].body) == ('/v1/items?where=[1,"x"]', "a=1")
