import json
import re

import pytest
from jsonschema import Draft202012Validator

from support.web import json_body, load, openapi, parameter
from workings.apis import Catalog
from workings.apis.arguments import checked
from workings.errors import UsageError
from workings.tools import ToolError


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def only(folder, schema, **schemas):
    (api,) = load(folder, openapi({"/x": {"post": json_body(schema)}}, components={"schemas": schemas}))
    return api


@pytest.mark.parametrize(
    ("name", "operations"),
    [
        ("openapi/v2.0/petstore-expanded.yaml", 4),
        ("openapi/v2.0/uber.json", 5),
        ("openapi/v3.0/petstore-expanded.yaml", 4),
        ("openapi/v3.0/uspto.json", 3),
        ("openapi/v3.1/tictactoe.yaml", 3),
        ("openapi", 19),
        ("restbench/spotify_oas.json", 40),
        ("restbench/tmdb_oas.json", 54),
        ("restbench", 94),
        ("toolbench/toolenv", 3),
        ("toolbench/catalog.jsonl", 2490),
    ],
)
def test_public_catalogs_load_whole(data, name, operations):
    catalog = Catalog.load(data / name)
    assert len({api.name for api in catalog}) == operations
    for api in list(catalog)[:100]:
        Draft202012Validator.check_schema(api.spec().parameters)


def test_queries_and_their_labels_are_not_a_catalog(data):
    with pytest.raises(UsageError, match="holds no API"):
        Catalog.load(data / "toolbench/G1_tool.json")


def test_a_circular_schema_ends_and_a_shared_one_resolves_twice(tmp_path):
    node = {"type": "object", "properties": {"next": ref("Node"), "home": ref("Place"), "work": ref("Place")}}
    place = {"type": "object", "properties": {"zip": {"type": "integer"}}}
    api = only(tmp_path, ref("Node"), Node=node, Place=place)
    assert api.parameters["home"].schema == api.parameters["work"].schema == place
    assert checked(api, {"next": {"next": {}}})
    with pytest.raises(ToolError, match=r"work\.zip"):
        checked(api, {"work": {"zip": "x"}})


@pytest.mark.parametrize("combine", ["properties", "allOf", "oneOf"])
def test_a_reference_bomb_loads_small(tmp_path, combine):
    def level(n):
        return {combine: dict.fromkeys("abcdefghi", ref(n + 1)) if combine == "properties" else [ref(n + 1)] * 9}

    api = only(tmp_path, ref(0), **{str(n): level(n) for n in range(300)})
    assert len(json.dumps(api.spec().parameters)) < 50_000


@pytest.mark.parametrize("target", ["http://127.0.0.1:9/s.json", "other.json#/A", "#/missing", ref("Loop")["$ref"]])
def test_a_reference_that_leads_nowhere_allows_anything(tmp_path, target):
    assert checked(only(tmp_path, {"$ref": target}, Loop=ref("Loop")), {"body": [1]}) == {"body": [1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases"),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)), "aliases"),
        ("a: &a [*a]", "its own anchor"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
    ],
    ids=["aliases", "merges", "circular", "deep", "code"],
)
def test_hostile_yaml_is_refused(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, f"openapi: 3.0.0\n{text}", "spec.yaml")


def test_yaml_words_and_dates_stay_strings(tmp_path):
    text = "openapi: 3.1.0\npaths: {/x: {get: {parameters: [{name: on, in: query, schema: {enum: [NO, 2024-01-02]}}]}}}"
    (api,) = load(tmp_path, text, "spec.yml")
    assert api.parameters["on"].schema == {"enum": ["NO", "2024-01-02"]}


def test_extensions_are_skipped_and_an_operation_overrides_its_path(tmp_path):
    item = {
        "x-get": {},
        "parameters": [parameter("n"), parameter("m")],
        "get": {"parameters": [parameter("n", kind="integer")]},
    }
    (api,) = load(tmp_path, openapi({"x-note": {"get": {}}, "/x": item}))
    assert {name: each.schema["type"] for name, each in api.parameters.items()} == {"n": "integer", "m": "string"}


def test_older_keywords_keep_their_meaning(tmp_path):
    size = {"type": "number", "minimum": "0", "exclusiveMinimum": True, "nullable": True}
    base = {"required": ["id", "size"], "properties": {"id": {"readOnly": True}, "size": size}}
    api = only(tmp_path, {"allOf": [base, {"properties": {"note": {"type": "string"}}}]})
    assert set(api.parameters) == {"size", "note"}
    assert checked(api, {"size": None, "note": None}) == {"size": None}
    with pytest.raises(ToolError, match="minimum"):
        checked(api, {"size": 0})


def test_names_are_short_unique_and_independent_of_order(tmp_path):
    names = ["a" * 80 + "1", "a" * 80 + "2", "Get-User", "get user", "天气", "新闻", "1st", ""]
    rows = [{"tool_name": "T", "api_name": name} for name in names]
    forward, backward = ({api.api_name: api.name for api in load(tmp_path, each)} for each in (rows, rows[::-1]))
    assert forward == backward
    assert len(set(forward.values())) == len(names)
    assert all(re.fullmatch(r"[a-zA-Z_][\w-]{0,63}", name, re.ASCII) for name in forward.values())


def test_a_row_may_hold_line_separators_and_the_file_a_bom(tmp_path):
    row = json.dumps({"tool_name": "T", "api_name": "a\u2028b\x85c"}, ensure_ascii=False)
    assert [api.api_name for api in load(tmp_path, f"\ufeff{row}\r\n\r\n", "c.jsonl")] == ["a\u2028b\x85c"]


def test_a_sample_key_is_never_shown(tmp_path):
    parameters = [{"name": "api_key", "default": "s3cret"}, {"name": "city", "default": "Oslo"}]
    (api,) = load(tmp_path, [{"tool_name": "T", "api_name": "a", "required_parameters": parameters}])
    assert "Oslo" in str(api.spec()) and "s3cret" not in str(api.spec())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.jsonl", '{"tool_name": "T", "api_name": "a"}\n{"tool_name": "T"', "line 2"),
        ("c.jsonl", '{"tool_name": "T"}', "line 1.*api_name"),
        ("c.json", "[" * 100_000, "nested"),
        ("c.json", json.dumps(openapi({"/x": {"get": {"parameters": [{"name": "a"}]}}})), "GET /x"),
        ("c.json", "", "holds no API"),
    ],
    ids=["torn", "nameless", "deep", "parameter", "empty"],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, text, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        load(tmp_path, text, name)


@pytest.mark.parametrize("owner", [{"allOf": [ref("Person")]}, ref("Person"), {"oneOf": [ref("Person")]}])
def test_nullable_holds_beside_a_reference(tmp_path, owner):
    person = {"type": "object", "properties": {"age": {"type": "integer"}}}
    api = only(tmp_path, {"properties": {"owner": owner | {"nullable": True}, "boss": ref("Person")}}, Person=person)
    assert checked(api, {"owner": None, "boss": None}) == {"owner": None}
    assert checked(api, {"owner": {"age": "3"}}) == {"owner": {"age": 3}}
    with pytest.raises(ToolError, match=r"owner\.age: 'x' is not"):
        checked(api, {"owner": {"age": "x"}})


def test_an_inherited_read_only_member_is_not_required(tmp_path):
    own = {"required": ["id", "size"], "properties": {"size": ref("Size") | {"default": "S"}}}
    api = only(
        tmp_path, {"allOf": [ref("Row"), own]}, Row={"properties": {"id": {"readOnly": True}}}, Size={"enum": ["S"]}
    )
    assert api.spec().parameters["properties"] == {"size": {"enum": ["S"], "default": "S"}}


@pytest.mark.usefixtures("capped")
def test_a_pattern_is_checked_and_cannot_hang(tmp_path):
    patterns = {"name": r"^\p{L}+$", "slow": "^(a|aa)+$", "odd": "("}
    api = only(tmp_path, {"properties": {name: {"pattern": pattern} for name, pattern in patterns.items()}})
    assert checked(api, {"name": "Zoë", "slow": "a" * 90 + "!", "odd": "x"})
    with pytest.raises(ToolError, match="does not match"):
        checked(api, {"name": "R2"})


def test_a_parameter_in_another_file_is_not_lost_silently(tmp_path, caplog):
    load(tmp_path, openapi({"/x": {"get": {"parameters": [{"$ref": "common.yaml#/Page"}]}}}))
    assert "common.yaml#/Page" in caplog.text


def test_an_address_is_not_taken_for_a_path():
    with pytest.raises(UsageError, match="Save the specification"):
        Catalog.load("http://localhost:8000/openapi.json")
