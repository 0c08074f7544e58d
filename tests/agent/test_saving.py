import json
from dataclasses import fields

import pytest
from hypothesis import given

from support.damage import damaged, or_refused
from workings import Agent, Conversation, TextDelta, UsageError
from workings.agents import saving
from workings.loop.stored import Node
from workings.policies import ScriptedPolicy, call
from workings.tools import calculator, python
from workings.trace import Step


def run_the_message(request):
    step = request.step
    if step.inputs:
        return call("python", code=step.inputs[-1]["content"].partition("\n")[0])
    return step.observations[0].content.strip()


def test_a_loaded_conversation_has_its_state_even_if_a_call_differs():
    with Agent(ScriptedPolicy(run_the_message), tools=[python("local", preload=())]) as agent:
        with Conversation(agent) as chat:
            chat.run("x = 20; import os; os.urandom(8)")
            data = chat.dump()
        assert data == json.loads(json.dumps(data)) and data["format_version"] == 1
        with Conversation.load(agent, json.dumps(data)) as later:
            assert later.dump() == data
            assert later.run("x + 1").answer == "21"
            assert "could not be fully restored" in later.trajectory.messages[-4]["content"]


def test_a_loaded_conversation_gets_the_tools_of_today_and_repeats_no_call():
    class Till:
        paid = 0

        def pay(self) -> None:
            """Pay."""
            self.paid += 1

    till, policy = Till(), ScriptedPolicy([call("pay"), "Paid.", call("calculator", expression="6*7"), "42", "Bye."])
    chat = Conversation(Agent(policy), env=till)
    chat.run("Pay.")
    chat = Conversation.load(Agent(policy, tools=[calculator]), chat.dump())
    assert chat.run("6*7?").messages[-2]["content"] == "42"
    last = Conversation.load(Agent(policy), chat.dump(), env=till).run("Bye.")
    assert [tool.name for tool in last.leaf.origin.tools] == ["pay"] and till.paid == 1 and len(last.messages) == 10


def test_what_is_not_a_conversation_is_refused():
    agent = Agent(ScriptedPolicy(["Hello."]))
    chat = Conversation.load(agent, Conversation(agent).dump())
    chat.run("Hello.")
    data = chat.dump()
    for bad in (None, [1], "{", "[" * 10**5, {}, data | {"roots": {}}, data | {"steps": data["steps"][1:]}):
        with pytest.raises(UsageError, match="damaged"):
            Conversation.load(agent, bad)
    with pytest.raises(UsageError, match="version 2"):
        Conversation.load(agent, {"format_version": 2})


async def test_a_stream_can_end_with_a_typed_answer():
    agent = Agent(ScriptedPolicy(["many", "[1, 2]"]))
    for source in (lambda: agent, lambda: Conversation(agent)):
        events = [event async for event in source().astream("?", output=list[int])]
        assert TextDelta("many") in events and events[-1].output == [1, 2]
        assert list(source().stream("?", output=list[int]))[-1].output == [1, 2]


@pytest.mark.usefixtures("capped")
def test_a_damaged_conversation_has_whole_messages_or_is_refused():
    agent = Agent(ScriptedPolicy([call("calculator", expression="6*7"), "42"]), tools=[calculator])
    messages = (chat := Conversation(agent)).run("6*7?").messages
    saved = chat.dump()

    @given(damaged(saved))
    def load(data):
        sound = repr(data) == repr(saved)
        with or_refused("damaged|format version", sound=sound):
            loaded = saving.load(data)
            assert loaded is None or all("role" in each for each in loaded.messages)
            assert not sound or loaded.messages == messages

    load()


def test_every_field_of_a_step_is_stored():
    assert {"origin", *Node.__struct_fields__} == {field.name for field in fields(Step)}
