"""A model that can run Python in a sandbox."""

import os

from workings import Agent
from workings.tools import python

agent = Agent(os.getenv("WORKINGS_MODEL"), base_url=os.getenv("WORKINGS_BASE_URL"), tools=[python()], temperature=0)
print(agent.run("A warehouse holds 487 crates, and each crate holds 36 jars. How many jars are there?").answer)
