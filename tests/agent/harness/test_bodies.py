"""Whatever a harness sends, the endpoint reads the request that was meant, or answers with an error that says why."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from support.damage import damaged, or_refused, rearranged
from workings.common.encoding import encode
from workings.harness import completions, responses
from workings.harness.request import Refusal

pytestmark = pytest.mark.usefixtures("capped")

BAD_REQUEST = (Refusal, ValueError, TypeError, RecursionError)
"""What the endpoint answers with status 400."""
ADD = {"name": "add", "description": "Add.", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}
CALL = {"name": "add", "arguments": '{"a": 1}'}


def completion(question="Sum?"):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": question}]},
        {"role": "assistant", "content": "Adding.", "tool_calls": [{"id": "c", "type": "function", "function": CALL}]},
        {"role": "tool", "tool_call_id": "c", "content": "1"},
    ]
    tools = [{"type": "function", "function": ADD}]
    return {"messages": messages, "tools": tools, "max_tokens": 9, "response_format": {"type": "text"}, "stop": [""]}


def response(question="Sum?"):
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": question}]},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": "Adding."},
        {"type": "function_call", "call_id": "c", **CALL},
        {"type": "function_call_output", "call_id": "c", "output": "1"},
    ]
    limits = {"max_output_tokens": 9, "text": {"format": {"type": "text"}}}
    return {"instructions": "Be brief.", "input": items, "tools": [{"type": "function", **ADD}], **limits}


both_apis = pytest.mark.parametrize(("api", "body"), [(completions, completion), (responses, response)])


@both_apis
@settings(max_examples=20)
@given(st.text(), st.data())
def test_both_apis_give_the_same_request_however_it_is_laid_out(api, body, question, data):
    given = data.draw(rearranged(body(question) | {"user": "x"}))
    request = api.read(json.dumps(given, indent=data.draw(st.sampled_from([None, 1]))).encode(), {})
    assert [(each.role, each.content, each.calls) for each in request.messages] == [
        ("system", "Be brief.", ()),
        ("user", question, ()),
        ("assistant", "Adding.", ({"name": "add", "arguments": {"a": 1}},)),
        ("tool", "1", ()),
    ]
    assert ([tool.as_openai()["function"] for tool in request.tools], request.max_tokens) == ([ADD], 9)


@both_apis
@given(data=st.data())
def test_a_damaged_body_is_a_request_that_can_be_stored_or_an_error(api, body, data):
    given = data.draw(damaged(body()))
    with or_refused("(?i)message|tool|input|expected|missing|JSON|range", sound=given == body(), kind=BAD_REQUEST):
        request = api.read(json.dumps(given).encode(), {})
        assert request.messages and all(isinstance(each.content, str) for each in request.messages)
        encode([[each.message for each in request.messages], [tool.as_openai() for tool in request.tools]])


@both_apis
@given(st.integers(1, 400))
@example(1)
def test_a_body_that_is_cut_short_is_never_a_shorter_request(api, body, lost):
    with pytest.raises(BAD_REQUEST, match="truncated"):
        api.read(json.dumps(body()).encode()[:-lost], {})


@both_apis
@pytest.mark.parametrize("place", ['"integer"', r"{\"a\": 1}"], ids=["schema", "arguments"])
def test_deep_nesting_is_refused(api, body, place):
    deep = "[" * 100_000 + "]" * 100_000
    text = json.dumps(body()).replace(place, place.replace("1", deep) if "1" in place else deep)
    with pytest.raises(BAD_REQUEST, match="recursion"):
        api.read(text.encode(), {})
