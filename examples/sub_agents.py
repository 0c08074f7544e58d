"""An agent that hands part of its work to another. They share one model, which is loaded once."""

import os

from workings import Agent, as_tool
from workings.policies import connect
from workings.tools import calculator

model = connect(os.getenv("WORKINGS_MODEL"), base_url=os.getenv("WORKINGS_BASE_URL"))
accountant = Agent(model, tools=[calculator], system="Use the calculator, and reply with the result.", max_steps=4)

with Agent(model, tools=[as_tool(accountant, "accountant", "Works out sums of money exactly.")]) as planner:
    print(planner.run("Write a one-line budget for 37 guests at 48.50 a head. Ask the accountant.").answer)
