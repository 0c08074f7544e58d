import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import read_jsonl
from support.damage import or_refused
from workings.cli.chat.opening import ChatSettings
from workings.cli.chat.saved import Saved, claim_chat
from workings.errors import UsageError
from workings.runs import Run, export, figures
from workings.runs.settings.agent import AgentSettings
from workings.runs.store.annotations import annotations_log


async def test_a_resumed_chat_has_its_state_and_repeats_no_side_effect(start, server, tmp_path):
    (tmp_path / "n.txt").write_text("20")
    person = await start(tools="python,send", allow_side_effects=True)
    await person("/attach n.txt", "run x = int(open('n.txt').read())", "run x = 0", "/undo", "send out.txt")
    (tmp_path / "n.txt").write_text("22")
    await person("/attach n.txt", "/save copy")
    (tmp_path / "n.txt").unlink()

    resumed = await start("copy", tools="python,send", allow_side_effects=True)
    assert "could not be rebuilt" not in resumed.read()
    assert "It gave: 42" in await resumed("run x + int(open('n.txt').read())")
    assert "It was sent." in server.requests[-1].text and "x = 0" not in server.requests[-1].text
    assert "cannot be taken back" in await resumed("/undo", "/undo")
    assert (tmp_path / "out.txt").read_text() == "sent\n"

    options = ChatSettings(agent=AgentSettings(max_steps=3)).over(Run(resumed.folder))
    assert (options.model.base_url, options.agent.sandbox, options.agent.max_steps) == ((server.url,), "local", 3)
    assert not options.agent.allow_side_effects


async def test_a_replay_that_differs_is_told_to_the_person_and_the_model(start, server):
    await (await start())("run import os; os.urandom(8).hex()", "run x = 7")
    resumed = await start()
    assert "could not be rebuilt exactly" in resumed.read()
    assert "It gave: 7" in await resumed("run x")
    assert "could not be fully restored" in server.requests[-1].text


async def test_a_chat_is_a_run_with_its_verdicts(start, tmp_path):
    person = await start(tools="none")
    with pytest.raises(UsageError, match="no reply"):
        await person("/good")
    await person("say one", "seed", "/bad", "/retry", "/good")
    run = Run(person.folder)
    records = list(run.records())
    verdicts = [annotations_log(run).latest(record) for record in records]
    assert [each and (each.good, each.source) for each in verdicts] == [None, (False, "chat"), (True, "chat")]
    assert export(run, "sft", tmp_path / "sft.jsonl").rows == 1
    export(run, "dpo", tmp_path / "pairs.jsonl")
    [pair] = read_jsonl(tmp_path / "pairs.jsonl")
    assert pair["chosen"][0]["content"] == records[2].trajectory.answer != pair["rejected"][0]["content"]
    export(run, "messages", tmp_path / "rows.jsonl")
    assert [len(row["messages"]) for row in read_jsonl(tmp_path / "rows.jsonl")] == [2, 4, 4]
    assert figures(run)["rollouts"] == 3


async def test_what_a_killed_writer_left_is_dropped(start):
    person = await start(tools="none")
    await person("say é one")
    for name in ("tasks.jsonl", "rollouts.jsonl"):
        with (person.folder / name).open("a") as file:
            file.write('{"id": "torn')
    await (await start(tools="none"))("say two", "/retry")
    assert [record.trajectory.answer for record in Run(person.folder).records()] == ["é one", "two", "two"]


async def test_a_folder_that_cannot_be_resumed_says_why(start, tmp_path):
    person = await start(tools="none")
    await person("say one")
    with pytest.raises(UsageError, match="Resume it with its own model"):
        await start(tools="none", model="another")
    with claim_chat(person.folder, resume=True), pytest.raises(UsageError, match="Another process"):
        claim_chat(person.folder, resume=True).__enter__()
    for folder, resume, message in [
        (person.folder, False, "--resume"),
        (tmp_path, False, "in use"),
        (tmp_path, True, "not a saved chat"),
    ]:
        with pytest.raises(UsageError, match=message), claim_chat(folder, resume):
            pass
    path = person.folder / "chat.json"
    whole = json.loads(path.read_text())
    for change, message in [({"format_version": 3}, "version 3"), ({"attached": {"a": "../run.json"}}, "damaged")]:
        path.write_text(json.dumps(whole | change))
        with pytest.raises(UsageError, match=message):
            await start(tools="none")


async def test_a_chosen_context_is_kept(start):
    await (await start(tools="none", context=200))("say one")
    assert (await start(tools="none")).chat.context == 200


async def test_an_attachment_that_was_changed_is_refused(start, tmp_path):
    (tmp_path / "n.txt").write_text("20")
    person = await start()
    await person("/attach n.txt", "say one")
    next((person.folder / "attachments").iterdir()).write_text("21")
    with pytest.raises(UsageError, match=r"n\.txt is missing or changed"):
        await start()


def places(value):
    """Each container in some JSON, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@pytest.mark.usefixtures("capped")
async def test_any_damage_gives_a_chat_or_one_message(start, tmp_path):
    (tmp_path / "n.txt").write_text("20")
    person = await start()
    await person("/attach n.txt", "run 1", "say two", "/retry")
    manifest = Run(person.folder).manifest
    wholes = {name: (person.folder / name).read_bytes() for name in ("chat.json", "tasks.jsonl", "rollouts.jsonl")}
    values = st.sampled_from([None, True, -1, 0, 1, 2, 10**30, 1.5, "", "a", "0" * 64, [], [[0, 0]], [[9, 9]], {}])

    def load_with(name, data):
        (person.folder / name).write_bytes(data)
        with or_refused(re.escape(str(person.folder)), sound=data == wholes[name]):
            exchanges = Saved(person.folder, manifest).load().exchanges
            assert data != wholes[name] or len(exchanges) == 2
            assert all(each.end.messages()[0]["role"] == "user" for each in exchanges if each.end)
        (person.folder / name).write_bytes(wholes[name])

    load_with("chat.json", wholes["chat.json"])

    @given(st.data())
    def with_a_value_replaced(data):
        chat = json.loads(wholes["chat.json"])
        container, key = data.draw(st.sampled_from(places(chat)))
        container[key] = data.draw(values)
        load_with("chat.json", json.dumps(chat).encode())

    @given(st.sampled_from(list(wholes)), st.floats(0, 1), st.integers(0, 2000), st.binary(max_size=3))
    def with_bytes_replaced(name, share, size, new):
        at = int(share * len(wholes[name]))
        load_with(name, wholes[name][:at] + new + wholes[name][at + size :])

    with_a_value_replaced()
    with_bytes_replaced()
    load_with("chat.json", b'{"a":' + b"[" * 10**6)
