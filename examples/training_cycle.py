"""The whole cycle: sample, keep what verifies, train, and sample again. It needs the `train` extra.

    python examples/training_cycle.py [TASKS] [--model NAME] [--rounds N]

Run it again and it resumes. The eight tasks that it takes by default show the steps, and are too few to show a gain.
"""

import argparse
import os
from pathlib import Path

from workings import Agent
from workings.runs import Choices, export, figures, generate, read_tasks
from workings.tools import python
from workings.training import Training, train_sft

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", nargs="?", default=Path(__file__).with_name("word_problems.jsonl"))
parser.add_argument("--model", default=os.getenv("WORKINGS_MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct"))
parser.add_argument("--out", type=Path, default=Path("out/cycle"))
parser.add_argument("--rounds", type=int, default=1)
options = parser.parse_args()

tasks = list(read_tasks(options.tasks))
held_out, practice = tasks[: len(tasks) // 4], tasks[len(tasks) // 4 :]
model = options.model

for number in range(options.rounds + 1):
    folder = options.out / f"round-{number}"
    with Agent(model, tools=[python()], max_steps=3, max_turn_tokens=160) as agent:
        accuracy = figures(generate(agent, held_out, folder / "held-out", n=4))["accuracy"]
        print(f"{model}: {accuracy:.0%} right on {len(held_out)} held-out tasks")
        if number == options.rounds:
            break
        run = generate(agent, practice, folder / "samples", n=8, seed=number)
    kept = export(run, "sft", folder / "sft.parquet", Choices(unique=True, best=2))
    print(f"Training on {kept.rows} verified trajectories. Left out: {kept.left_out}")
    model = str(train_sft(folder / "sft.parquet", Training(model=model, out=folder / "model", batch_size=4)).folder)
