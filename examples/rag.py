"""Questions about your own documents, in a conversation that streams."""

import os

from workings import Agent, Conversation, TextDelta
from workings.tools import Index, search_tools

# For a folder of files, run `workings index FOLDER --out INDEX` and use search_tools("INDEX").
index = Index.build(
    {
        "leave": "Staff have 28 days of paid leave a year, and may carry 5 of them over.",
        "travel": "Train tickets are repaid in full. Flights need a manager's consent.",
        "laptops": "Laptops are replaced every four years.",
    }
)
agent = Agent(
    os.getenv("WORKINGS_MODEL"),
    base_url=os.getenv("WORKINGS_BASE_URL"),
    tools=search_tools(index),
    system="Search the handbook before you answer, and cite it.",
)

with Conversation(agent) as chat:
    for question in ("How much paid leave do I get?", "And who pays for my train?"):
        for event in chat.stream(question):
            if isinstance(event, TextDelta) and not event.thinking:
                print(event.text, end="", flush=True)
        print()
