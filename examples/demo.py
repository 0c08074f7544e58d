"""What `make demo` runs: an episode starts in an environment and is forked, and each fork gets a reward."""

import asyncio
import os

from rich.console import Console
from stockroom import SYSTEM, Stockroom

from workings import Agent
from workings.rewards import advantages

MODEL = os.getenv("WORKINGS_MODEL", "ibm-granite/granite-4.0-350m")
FORKS = 6
FIRST, SECOND = "Please send me 3 hooks.", "Thanks. Now put the nails where the hooks are, in bin B2."
TASK = {
    "stock": [{"item": "hooks", "count": 12, "bin": "B2"}, {"item": "nails", "count": 40, "bin": "C1"}],
    "goal": ["3 hooks shipped", "nails to B2"],
}

console = Console(markup=False, highlight=False)


def explain(title, text):
    console.print(f"\n{title}", style="bold")
    console.print(text, end="\n\n")


def show(who, text, style=""):
    console.print(f"  {who:<9} {' '.join(str(text).split())}", style=style, no_wrap=True, overflow="ellipsis")


def show_reply(trajectory):
    """Print what the model did since the customer last spoke."""
    for step in trajectory.leaf.reply():
        for call, result in step.results():
            arguments = ", ".join(f"{name}={value!r}" for name, value in call.arguments.items())
            show("calls", f"{call.name}({arguments}) -> {result.content}", "cyan")
    show("says", trajectory.answer or f"(nothing, as it stopped at {trajectory.stop_reason})", "cyan")
    show("ledger", trajectory.env.ledger)


async def finish(trunk, number):
    """Copy the episode, let the model go on in the copy, and give its trajectory and reward."""
    async with await trunk.fork(number) as fork:
        trajectory = await fork.advance()
        return trajectory, trajectory.env.get_reward()


async def main():
    agent = Agent(
        MODEL, base_url=os.getenv("WORKINGS_BASE_URL"), env=Stockroom, system=SYSTEM, max_steps=3, max_turn_tokens=60
    )
    explain(
        "1. An environment",
        "The class Stockroom, in examples/stockroom.py, keeps a ledger of changes. Its methods are the model's tools. "
        "The reward is 1 if the ledger ends up equal to the goal, which the model never sees.",
    )
    for spec in await agent.specs():
        show("tool", f"{spec.name}: {spec.description}")
    show("goal", TASK["goal"])

    explain("2. An episode begins", f"{MODEL} gets the customer's first request.")
    async with agent, await agent.start(FIRST, columns=TASK, seed=0) as trunk:
        show("customer", FIRST)
        show_reply(await trunk.advance())
        trunk.say(SECOND)
        show("customer", SECOND)

        explain(
            "3. Forks",
            f"Before the model replies, the episode is forked {FORKS} times. Each fork has the conversation so far and "
            "its own copy of the stockroom, and samples its own reply.",
        )
        endings = await asyncio.gather(*(finish(trunk, number) for number in range(FORKS)))
        for number, (trajectory, reward) in enumerate(endings, 1):
            console.print(f"  Fork {number}", style="bold")
            show_reply(trajectory)
            show("reward", f"{reward:g}", "green" if reward else "red")
        console.print(f"\nNo fork changed the original, whose ledger is still {trunk.trajectory.env.ledger}.")

    rewards = [reward for _, reward in endings]
    explain(
        "4. From rewards to training",
        "GRPO moves the model towards the replies that scored above the others, which have a positive advantage. "
        "If all the rewards are equal, there is nothing to learn from this task.",
    )
    show("reward", " | ".join(f"{each:.2f}" for each in rewards))
    show("advantage", " | ".join(f"{each:+.2f}" for each in advantages(rewards)))
    console.print("\nTo write an environment and train on it, see docs/environments.md.")


asyncio.run(main())
