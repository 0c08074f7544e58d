"""Rollouts scored by the answer key and by a function of your own."""

import os

from workings import Agent, Trajectory
from workings.runs import generate
from workings.tools import calculator


def used_a_tool(trajectory: Trajectory) -> float:
    """A reward may also take `answer`, `gold`, `messages`, `task` or any column of the task."""
    return float(bool(trajectory.calls))


tasks = [{"question": "What is 487 * 36?", "answer": 17532}, {"question": "What is 52840 - 37965?", "answer": 14875}]
agent = Agent(os.getenv("WORKINGS_MODEL"), base_url=os.getenv("WORKINGS_BASE_URL"), tools=[calculator], max_steps=3)
run = generate(agent, tasks, "out/own-reward", n=2, rewards={"auto": 1, used_a_tool: 0.2})

for record in run.records():
    print(record.task.question, "reward", record.reward)
