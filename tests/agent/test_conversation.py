import asyncio
import threading

import pytest

from workings import Agent, Conversation, InfrastructureError, TextDelta, ToolStarted, Trajectory
from workings.policies import ScriptedPolicy, call
from workings.tools import Observation, StatefulTool, ToolSpec, calculator, python


def run_the_message(request):
    step = request.step
    return call("python", code=step.inputs[-1]["content"]) if step.inputs else step.observations[0].content.strip()


@pytest.fixture(scope="module")
def coder():
    with Agent(ScriptedPolicy(run_the_message), tools=[python("local", preload=())], max_steps=2) as agent:
        yield agent


def test_state_lasts_across_turns_and_is_not_shared(coder):
    with Conversation(coder) as chat, Conversation(coder) as other:
        then = chat.run("import time; x = time.time_ns(); x").answer
        assert chat.run("x").answer == then
        assert "NameError" in other.run("x").answer
        assert len(chat.trajectory.turns) == 4


def test_state_is_rebuilt_on_another_loop_and_from_history(coder):
    with Conversation(coder) as chat:
        chat.run("x = 1")
        assert asyncio.run(chat.arun("x += 1; x")).answer == "2"
        assert chat.run("x += 1; x").answer == "3"
    with Conversation(coder, chat.trajectory) as later:
        assert later.run("x").answer == "3"


async def test_turns_that_overlap_are_taken_in_order():
    async def echo(request):
        await asyncio.sleep(0)
        return request.step.inputs[0]["content"].upper()

    async with Conversation(Agent(ScriptedPolicy(echo))) as chat:
        await asyncio.gather(chat.arun("a"), chat.arun("b"))
    assert [message["content"] for message in chat.trajectory.messages] == ["a", "A", "b", "B"]


async def test_a_stream_ends_with_the_trajectory():
    agent = Agent(ScriptedPolicy([call("calculator", expression="6*7"), "42"]), tools=[calculator])
    for events in (list(agent.stream("?")), [event async for event in agent.astream("?")]):
        assert isinstance(events[0], ToolStarted) and TextDelta("42") in events
        assert isinstance(events[-1], Trajectory) and events[-1].answer == "42"


async def test_a_stream_raises_a_failure():
    def down(request):
        raise InfrastructureError("The server is down.")

    with pytest.raises(InfrastructureError):
        list(Agent(ScriptedPolicy(down)).stream("?"))
    with pytest.raises(InfrastructureError):
        await anext(Agent(ScriptedPolicy(down)).astream("?"))


@pytest.fixture
def stuck():
    """A conversation whose first turn hangs in a tool, and an event set when that is cancelled."""
    cancelled = threading.Event()

    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    return Conversation(Agent(ScriptedPolicy([call("hang"), "Back."]), tools=[hang])), cancelled


def test_stopping_early_cancels_the_turn_only(stuck):
    chat, cancelled = stuck
    for _ in chat.stream("Go."):
        break
    assert cancelled.is_set() and chat.trajectory.stop_reason == "cancelled"
    assert chat.run("Again.").answer == "Back."


async def test_stopping_early_cancels_an_async_turn(stuck):
    chat, cancelled = stuck
    async for _ in chat.astream("Go."):
        break
    assert (await chat.arun("Again.")).answer == "Back." and cancelled.is_set()


def test_a_forgotten_conversation_frees_its_state():
    closed = threading.Event()

    class Notes(StatefulTool):
        spec = ToolSpec("notes", "", {"type": "object"})

        async def open(self, seed):
            return self

        async def call(self, arguments):
            return Observation("Noted.")

        async def close(self):
            closed.set()

    Conversation(Agent(ScriptedPolicy([call("notes"), "Done."]), tools=[Notes()])).run("Go.")
    assert closed.wait(30)
