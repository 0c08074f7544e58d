"""A swap in the stockroom takes two look-ups and two moves, and the starting model cannot do it. What teaches it?

The recipes are plain GRPO, and SFT on reference paths followed by GRPO. Each may use the same processor time, with
loading and SFT counted. The time for held-out tasks is not counted.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.learning.common import accuracies, interval, percent
from benchmarks.tables import table
from examples.stockroom import Stockroom, tasks
from workings import Agent
from workings.policies.base import Policy
from workings.policies.scripted import ScriptedPolicy, call
from workings.runs import generate
from workings.training import Online, Trained, Training, train_grpo, train_sft
from workings.training.libraries import transformers

RECIPES = ("plain", "sft")
TRAINING_TASKS, SFT_TASKS, HELD_OUT_TASKS, HELD_OUT_SEED = 512, 64, 64, 1000
BATCH, SAMPLES, LEARNING_RATE = 16, 8, 1e-4
KINDS = ("swap",)
SOLVED, SOLVED_UPDATES = 0.95, 3


class _Deadline(transformers.TrainerCallback):
    """Stops before the update that would pass it, or sooner if there is next to nothing left to learn."""

    def __init__(self, at: float) -> None:
        self._at = at

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began = time.process_time()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        recent = [entry["accuracy"] for entry in state.log_history if "accuracy" in entry][-SOLVED_UPDATES:]
        solved = sum(recent) >= SOLVED * SOLVED_UPDATES
        control.should_training_stop |= solved or 2 * time.process_time() - self._began > self._at


def agent(model: str | Path | Policy) -> Agent:
    return Agent(str(model) if isinstance(model, Path) else model, env=Stockroom, max_steps=5, max_turn_tokens=64)


def demonstrations(rows: list[dict[str, Any]], file: Path) -> Path:
    """Each task's reference calls, played in the environment, as a row for SFT."""
    lines = []
    for row in rows:
        script = [*(call(each["name"], **each["arguments"]) for each in row["reference"][0]), "Done."]
        trajectory = agent(ScriptedPolicy(script)).run(row["prompt"], columns=row)
        tools = [spec.as_openai() for spec in trajectory.leaf.origin.tools]
        lines.append(json.dumps({"messages": trajectory.messages, "tools": tools}))
    file.write_text("\n".join(lines))
    return file


def train(recipe: str, seed: int, options: argparse.Namespace) -> Trained:
    deadline, out = _Deadline(time.process_time() + 60 * options.minutes), options.out / f"{recipe}-{seed}"
    rows, model = tasks(TRAINING_TASKS, seed, KINDS), options.model
    out.mkdir(parents=True, exist_ok=True)
    if recipe == "sft":
        data = demonstrations(rows[:SFT_TASKS], out / "paths.jsonl")
        model = str(train_sft(data, Training(model=model, out=out / "sft", seed=seed)).folder)
    training = Training(model=model, out=out / "grpo", batch_size=BATCH, seed=seed, learning_rate=LEARNING_RATE)
    online = Online(samples=SAMPLES, kl=0)
    return train_grpo(agent(model), rows, training, online, callbacks=[deadline])


def held_out(model: str | Path, out: Path) -> list[float]:
    with agent(model) as scored:
        return accuracies(generate(scored, tasks(HELD_OUT_TASKS, HELD_OUT_SEED, KINDS), out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/hard-tasks"))
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--minutes", type=float, default=30, help="of processor time for each recipe and seed")
    parser.add_argument("--recipes", nargs="*", choices=RECIPES, default=RECIPES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    before = held_out(options.model, options.out / "start")
    results = [("none", "", "", "", percent(*interval(before)))]
    for recipe, seed in product(options.recipes, options.seeds):
        started = time.process_time()
        trained = train(recipe, seed, options)
        minutes = f"{(time.process_time() - started) / 60:.0f}"
        after = held_out(trained.folder, trained.folder.parent / "held-out")
        results.append((recipe, seed, minutes, trained.log[-1]["step"], percent(*interval(after))))
        print(*results[-1], flush=True)
    header = ("Recipe", "Seed", "Minutes", "GRPO updates", "Right (95% interval)")
    table(
        f"{HELD_OUT_TASKS} held-out tasks, after at most {options.minutes:g} minutes of processor time", header, results
    )


if __name__ == "__main__":
    main()
