"""Beam search over tool calls. Each branch gets its own copy of the Python interpreter."""

import os

from workings import Agent, Trajectory
from workings.strategies import Beam, FunctionScorer
from workings.tools import python


def runs_cleanly(trajectory: Trajectory) -> float:
    """The share of calls that worked. For a model's opinion, use JudgeScorer or CheckpointScorer."""
    results = [result for step in trajectory.steps for result in step.observations]
    return sum(not result.error for result in results) / len(results) if results else 0


search = Beam(scorer=FunctionScorer(runs_cleanly), beams=2, width=4, tokens=4000)
with Agent(
    os.getenv("WORKINGS_MODEL"), base_url=os.getenv("WORKINGS_BASE_URL"), tools=[python()], max_steps=4
) as agent:
    outcome = search.run(agent, "What is the sum of the squares from 1 to 100?", seed=0)

print(outcome.answer)
print(f"{len(outcome.others)} other branches, {outcome.tokens} tokens")
