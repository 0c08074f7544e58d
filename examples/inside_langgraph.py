"""An agent as a node of your own graph. A call that needs approval interrupts the graph, which you then resume."""

import os

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from workings import Agent, as_graph, tool


@tool(approval=True)
def refund(order: int, amount: float) -> str:
    """Pay a customer back for an order."""
    return f"Refunded {amount:.2f} for order {order}."


def log(state: MessagesState) -> None:
    print("Reply:", state["messages"][-1].content)


agent = Agent(os.getenv("WORKINGS_MODEL"), base_url=os.getenv("WORKINGS_BASE_URL"), tools=[refund])
builder = StateGraph(MessagesState).add_node("support", as_graph(agent)).add_node(log)
graph = builder.add_edge(START, "support").add_edge("support", "log").compile(InMemorySaver())

thread: RunnableConfig = {"configurable": {"thread_id": "ticket-1"}}
graph.invoke({"messages": [HumanMessage("Order 1042 arrived broken. Please refund the 19.99.")]}, thread)
while waiting := graph.get_state(thread).interrupts:
    call = waiting[0].value
    print("Asked about:", call["name"], call["arguments"])
    graph.invoke(Command(resume=call["arguments"]["amount"] <= 50), thread)  # A person could decide, days later.
