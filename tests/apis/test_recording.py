"""Recording calls, and replaying them."""

import asyncio
import json

import pytest

from support.web import KEY, KEYS, rapid
from workings.apis import Caller
from workings.errors import InfrastructureError, UsageError


async def test_a_recording_replays_with_no_host_or_key(service, tmp_path):
    service.reply = lambda seen: {"n": len(service.seen), "text": "a\u2028b"}
    caller, path = Caller(record=tmp_path / "r", environment=KEYS), tmp_path / "r"
    seen = await asyncio.gather(*(caller.call(rapid(service.url), {"id": 1, "q": "x"}) for _ in range(5)))
    assert len(service.seen) == len(set(seen)) == 1
    path.write_bytes(path.read_bytes() + b'{"format":1,"api":"to')
    later = await Caller(record=path).call(rapid(service.url), {"id": 2})
    replay = Caller(replay=path, environment={})
    assert await replay.call(rapid(None), {"q": "x", "id": "1"}) == seen[0]
    assert await replay.call(rapid(None), {"id": 2}) == later
    with pytest.raises(InfrastructureError, match="has no call"):
        await replay.call(rapid(None), {"id": 3})


async def test_recording_never_skips_a_write_or_hides_its_effect(service, tmp_path):
    service.reply = lambda seen: sum(each.method == "POST" for each in service.seen)
    caller = Caller(record=tmp_path / "r")
    read, write = rapid(service.url), rapid(service.url, "POST")
    read.name, write.name = "read", "write"
    assert [(await caller.call(api, {})).content for api in (read, write, write, read)] == ["0", "1", "2", "2"]


def test_another_file_is_not_recorded_into(tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"question": "?"}')
    with pytest.raises(UsageError, match="line 1"):
        Caller(record=tmp_path / "tasks.jsonl")
    assert (tmp_path / "tasks.jsonl").read_text() == '{"question": "?"}'


async def test_an_api_with_no_host_needs_replay_or_virtual(service):
    with pytest.raises(UsageError, match="--replay or --virtual"):
        await Caller().call(rapid(None), {})
    caller = Caller(virtual=service.url, environment={"TOOLBENCH_KEY": KEY})
    service.reply = lambda seen: {"error": "", "response": "{'ok': True}"}
    assert (await caller.call(rapid(None), {"q": "x", "id": 1})).content == '{"ok":true}'
    assert service.seen[0].target == "/virtual"
    assert json.loads(service.seen[0].body) == {
        "category": "Data",
        "tool_name": "q_tool",
        "api_name": "is_from",
        "tool_input": '{"is_id":1,"q":"x"}',
        "strip": "",
        "toolbench_key": KEY,
    }
    service.reply = lambda seen: {"error": "Message error...", "response": "bad id"}
    assert (await caller.call(rapid(None), {})).error
    for failure in ("Unsubscribed error...", "API not working error..."):
        service.reply = lambda seen, failure=failure: {"error": failure, "response": ""}
        with pytest.raises(InfrastructureError):
            await caller.call(rapid(None), {})
