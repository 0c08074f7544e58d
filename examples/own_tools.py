"""Typed functions as tools, with the calls shown as they happen and an answer of your own type."""

import os

from pydantic import BaseModel

from workings import Agent, Event, ToolError, ToolFinished, tool
from workings.tools import calculator

STOCK = {"bolts": 1250, "nuts": 980}


@tool
def in_stock(item: str) -> int:
    """Count the pieces of an item in the warehouse.

    Args:
        item: Its name in the plural, such as "bolts".
    """
    if item not in STOCK:
        raise ToolError(f"We only stock {' and '.join(STOCK)}.")  # The model reads this, and can try again.
    return STOCK[item]


class Order(BaseModel):
    item: str
    pieces: int


def show(event: Event) -> None:
    if isinstance(event, ToolFinished):
        print(event.call.name, event.call.arguments, "->", event.observation.content)


agent = Agent(os.getenv("WORKINGS_MODEL"), base_url=os.getenv("WORKINGS_BASE_URL"), tools=[in_stock, calculator])
result = agent.run("How many nuts must we order to have one for each bolt?", output=Order, listener=show)
print(f"Order {result.output.pieces} {result.output.item}.")
