"""A simulated task: add 1 in each of `DEPTH` steps. A slip adds more, and nothing mends it."""

import random

from support.tools import Tally
from workings import Agent, Turn
from workings.policies import ScriptedPolicy, call

DEPTH = 6
QUESTION = "Count to six."
STEP_TOKENS = 10


def script(slip, slips_at=None):
    def reply(request):
        index = len(request.step.reply())
        if index == DEPTH:
            text = f"\\boxed{{{request.step.observations[0].content}}}"
        else:
            draw = random.Random(request.seed)
            n = draw.randint(2, 3) if index == slips_at or draw.random() < slip else 1
            text = f"add {n}"
        if request.sampling.max_tokens < STEP_TOKENS:
            return Turn(text[:2], text[:2], finish="length", output_tokens=request.sampling.max_tokens)
        return Turn(text, text, calls=() if index == DEPTH else (call("add", n=n),), output_tokens=STEP_TOKENS)

    return reply


def counter(slip, slips_at=None, tally=None):
    tally = tally or Tally()
    return Agent(ScriptedPolicy(script(slip, slips_at)), tools=[tally]), tally


def step_is_good(trajectory):
    return float(trajectory.turns[-1].text not in ("add 2", "add 3"))


async def is_right(trajectory):
    return trajectory.answer == f"\\boxed{{{DEPTH}}}"
