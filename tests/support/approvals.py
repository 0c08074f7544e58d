"""A user's graph around an agent whose second turn needs approval. As a program, it resumes a saved thread."""

import json
import sys

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from workings import Agent, as_graph, tool
from workings.policies import ScriptedPolicy, call
from workings.tools import python

THREAD = {"configurable": {"thread_id": "1"}}
QUESTION = {"messages": [("user", "Go.")]}


def around(agent, checkpointer=None):
    builder = StateGraph(MessagesState).add_node("agent", as_graph(agent)).add_edge(START, "agent")
    return builder.compile(checkpointer)


def paying_agent(note, first_cell="import random; x = random.random(); x"):
    """Tells `note` of each turn that is sampled and each side effect."""

    def mail() -> None:
        note("mail")

    @tool(approval=True)
    def pay(amount: int) -> None:
        note(f"pay {amount}")

    turns = [
        [call("python", code=first_cell), call("mail")],
        [call("mail"), call("pay", amount=5), call("python", code="x")],
        "Done.",
    ]

    def script(request):
        position = len(request.step.reply())
        note(f"turn {position}")
        return turns[position]

    return Agent(ScriptedPolicy(script), tools=[python("local", preload=()), mail, pay])


if __name__ == "__main__":
    with SqliteSaver.from_conn_string(sys.argv[1]) as saver:
        notes = []
        state = around(paying_agent(notes.append), saver).invoke(Command(resume=True), THREAD)
        print(json.dumps([notes, [message.content for message in state["messages"]]]))
