"""A catalog or recording is refused with a message, or else all that it holds can be used."""

import json
from contextlib import suppress

import httpx
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from support.damage import damaged, or_refused
from support.web import json_body, load, openapi, parameter
from workings.apis import Caller
from workings.apis.arguments import build_request, checked
from workings.apis.keys import sign
from workings.apis.recording import Recording, call_key
from workings.errors import UsageError
from workings.tools import Observation, ToolError

pytestmark = pytest.mark.usefixtures("capped")
sharing_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

PET = {"$ref": "#/components/schemas/Pet"}
FIELDS = {
    "age": {"type": "integer", "minimum": 0, "nullable": True, "default": 1},
    "kind": {"anyOf": [{"enum": ["x"]}, {"type": "string", "pattern": "x", "maxLength": 3}]},
    "young": {"type": "array", "items": PET},
}
OPERATION = {"parameters": [parameter("id", "path"), parameter("q", style="form"), parameter("h", "header")]}
OPENAPI = openapi(
    {"/pets/{id}": {"put": OPERATION | json_body({"allOf": [PET]}) | {"tags": ["t"], "summary": "s"}}},
    servers=[{"url": "http://{host}/v1", "variables": {"host": {"default": "h"}}}],
    security=[{"key": []}],
    components={
        "schemas": {"Pet": {"properties": FIELDS, "required": ["age"]}},
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "K"}},
    },
)
FORM = {"consumes": ["multipart/form-data"], "parameters": [{"name": "a", "in": "formData", "collectionFormat": "csv"}]}
SWAGGER = {"swagger": "2.0", "host": "h", "basePath": "/v", "schemes": ["http"], "paths": {"/f": {"post": FORM}}}
ENDPOINT = {"name": "a", "url": "https://h/{id}", "method": "POST", "code": "", "body": {"a": 1}, "description": "d"}
ENDPOINT["required_parameters"] = [{"name": "id", "type": "NUMBER", "default": 1, "description": "d"}]
TOOLBENCH = {"tool_name": "T", "host": "h", "api_list": [ENDPOINT]}


@pytest.mark.parametrize(
    ("document", "name"), [(OPENAPI, "c.json"), (OPENAPI, "c.yaml"), (SWAGGER, "c.json"), (TOOLBENCH, "c.json")]
)
@sharing_a_folder
@given(data=st.data())
def test_a_damaged_catalog(tmp_path, document, name, data):
    given = data.draw(damaged(document))
    with or_refused(name, sound=given == document):
        catalog = load(tmp_path, json.dumps(given), name)
        assert given != document or len(catalog) == 1
        for api in catalog:
            json.dumps(api.spec().as_openai(), allow_nan=False, ensure_ascii=False).encode()
            with or_refused("WORKINGS_KEY|RAPIDAPI_KEY|no host"):
                Caller(base_url="http://127.0.0.1:9", environment={}).check([api])
            for value in (1, "x", [{}], {"age": None}):
                with suppress(ToolError):
                    arguments = checked(api, {k: value for k, p in api.parameters.items() if p.required or k in "ahq"})
                    request = build_request(api, httpx.URL("http://h"), arguments)
                    sign(request, dict.fromkeys(api.credentials, "key"))
                    assert request.url.host == "h"


@sharing_a_folder
@given(st.lists(st.sampled_from([*"&*[]{}:,-?|\n\t\0'", " ", "a", "<<: ", "!!set ", "!!int ", "!!timestamp "])))
@example(["{", "}"])
def test_any_yaml(tmp_path, pieces):
    with or_refused("c.yaml", sound=pieces == ["{", "}"]):
        assert len(load(tmp_path, "openapi: 3.0.0\npaths:\n /x:\n  get: " + "".join(pieces), "c.yaml"))


VALUES = st.recursive(st.none() | st.integers() | st.floats(-9e300, 9e300) | st.text(), st.lists, max_leaves=4)


@sharing_a_folder
@given(st.dictionaries(st.text(), VALUES, max_size=3), st.text(), st.integers(0, 300))
def test_a_recording_that_is_cut_anywhere_loses_only_its_last_call(tmp_path, arguments, content, cut):
    (path := tmp_path / "r").write_bytes(b"")
    recording = Recording(path, writable=True)
    recording.add("kept", arguments, Observation(content))
    whole = path.stat().st_size
    recording.add("torn", arguments, Observation(content))
    path.write_bytes(path.read_bytes()[: max(path.stat().st_size - cut, whole)])
    Recording(path, writable=True).add("later", arguments, Observation(content))
    replay = Recording(path, writable=False)
    assert {replay.get(call_key(api, arguments)) for api in ("kept", "later")} == {Observation(content)}
    assert replay.get(call_key("torn", arguments)) in (None, Observation(content))


def test_an_edited_recording_is_read_whole_or_refused(tmp_path):
    lines = [f'{{"format":1,"api":"{api}","arguments":{{}},"content":"","error":false}}' for api in "ab"]
    (path := tmp_path / "r").write_text("\r".join(lines))
    assert Recording(path, writable=False).get(call_key("b", {}))
    path.write_text("\n".join(lines)[:-1] + ",}")
    with pytest.raises(UsageError, match="line 2"):
        Recording(path, writable=False)
