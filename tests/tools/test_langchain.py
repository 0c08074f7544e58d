from typing import Annotated

from langchain_core.tools import InjectedToolCallId, Tool, ToolException, tool

from workings import Agent
from workings.policies.scripted import ScriptedPolicy, call
from workings.tools import from_langchain


@tool
def double(n: int, call_id: Annotated[str, InjectedToolCallId]) -> dict:
    """Double a number."""
    return {"result": 2 * n}


@tool
async def refuse() -> str:
    """Always fail."""
    raise ToolException("not today")


refuse.handle_tool_error = True


async def test_langchain_tools_work_as_they_are():
    shout = Tool("shout", str.upper, "Shout.")
    (argument,) = from_langchain(shout).spec.parameters["properties"]
    calls = [call("double", n=4), call("shout", **{argument: "hi"}), call("double", n="x")]
    trajectory = await Agent(ScriptedPolicy([calls, "done"]), tools=[double, shout]).arun("?")
    doubled, shouted, wrong = (message["content"] for message in trajectory.messages if message["role"] == "tool")
    assert (doubled, shouted) == ('{"result": 8}', "HI") and "valid integer" in wrong
    assert list(from_langchain(double).spec.parameters["properties"]) == ["n"]


async def test_an_error_that_the_tool_handles_is_still_an_error():
    observation = await from_langchain(refuse).call({})
    assert (observation.content, observation.error) == ("not today", True)


def test_a_tool_is_repeatable_only_if_it_says_so():
    marked = double.model_copy(update={"metadata": {"repeatable": True}})
    tools = [from_langchain(double), from_langchain(marked), from_langchain(double, repeatable=True)]
    assert [each.repeatable for each in tools] == [False, True, True]
