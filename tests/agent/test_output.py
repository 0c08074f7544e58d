import pytest
from pydantic import BaseModel

from support.server import Server
from workings import Agent, Conversation, NoOutput, UsageError
from workings.policies import ScriptedPolicy, call
from workings.tools import calculator


class City(BaseModel):
    name: str
    people: int


GOOD = '{"name": "Oslo", "people": 7}'
BAD = '{"name": "Oslo", "people": "many"}'


@pytest.mark.parametrize("text", [GOOD, f"See [1]:\n```json\n{GOOD}\n```\nUse {{it}}.", f"It is {GOOD}, see [1]."])
def test_json_is_found_in_its_wrapping(text):
    assert Agent(ScriptedPolicy([text])).run("Which?", output=City).output == City(name="Oslo", people=7)


@pytest.mark.parametrize(("kind", "text", "value"), [(list[int], "So [1, 2].", [1, 2]), (bool, "false", False)])
def test_other_types(kind, text, value):
    assert Agent(ScriptedPolicy([text])).run("Which?", output=kind).output == value


async def test_an_invalid_answer_goes_back_to_the_model():
    async with Server(["Oslo", BAD, GOOD]) as server:
        result = await Agent(base_url=server.url).arun("Which?", output=City)
    asked = [request.messages[-1]["content"] for request in server.requests]
    assert '"people"' in asked[0] and "Invalid JSON" in asked[1] and "people: Input should be" in asked[2]
    assert result.output.people == 7 and result.answer == GOOD


@pytest.mark.parametrize(("budget", "turns"), [({"max_steps": 3}, 3), ({"max_tokens": 6}, 2)])
def test_attempts_share_one_budget(budget, turns):
    agent = Agent(ScriptedPolicy([call("calculator", expression="1"), *[BAD] * 9]), tools=[calculator], **budget)
    result = agent.run("Which?", output=City)
    assert (len(result.turns), result.answer, result.stop_reason) == (turns, None, next(iter(budget)))
    with pytest.raises(NoOutput, match="people"):
        _ = result.output


def test_a_conversation_gets_its_whole_budget_back():
    with Conversation(Agent(ScriptedPolicy([BAD, GOOD, BAD, GOOD]), max_steps=2)) as chat:
        assert [chat.run("Which?", output=City).output.name for _ in range(2)] == ["Oslo", "Oslo"]


def test_a_type_with_no_json_form_is_refused():
    with pytest.raises(UsageError, match="no JSON form"):
        Agent(ScriptedPolicy([])).run("Which?", output=Agent)
