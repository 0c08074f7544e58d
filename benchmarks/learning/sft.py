"""Does training on a model's own verified trajectories raise pass@1 on held-out templates?

Each round samples new training problems with the latest model, and trains it on those that verify. The control goes
through the same rounds with as many of its own trajectories, drawn without looking at their rewards. GSM8K is measured
too if WORKINGS_TEST_DATA is set.
"""

import random
from pathlib import Path

from benchmarks.learning.common import TASKS, Experiment, accuracies, data_file, gain, interval, percent, timed
from benchmarks.learning.problems import problems
from benchmarks.tables import table
from workings.runs import Choices, Run, export, generate
from workings.training import train_sft

_ROUNDS = 3


def sample(experiment: Experiment, model: Path | None, name: str, number: int, n: int) -> Run:
    with experiment.agent(model) as agent:
        if model is None:
            return experiment.samples(agent)
        count = experiment.scaled(TASKS)
        with timed(f"sampling for {name}"):
            tasks = problems("train", (number + 1) * count)[-count:]
            return generate(agent, tasks, experiment.out / f"samples-{name}", n=n)


def train(experiment: Experiment, model: Path | None, rows: Path) -> Path:
    with timed(f"training {rows.stem} on {len(rows.read_bytes().splitlines())} trajectories"):
        return train_sft(rows, experiment.training(rows.stem, model, batch_size=4)).folder


def on_verified(experiment: Experiment) -> tuple[Path | None, list[int]]:
    """The last model, and how many trajectories each round kept."""
    model, counts = None, []
    for number in range(_ROUNDS):
        rows = experiment.out / f"verified-{number}.jsonl"
        counts.append(export(sample(experiment, model, rows.stem, number, 8), "sft", rows, Choices(best=3)).rows)
        model = train(experiment, model, rows)
    return model, counts


def on_unfiltered(experiment: Experiment, counts: list[int]) -> Path | None:
    model = None
    for number, count in enumerate(counts):
        rows = experiment.out / f"unfiltered-{number}.jsonl"
        export(sample(experiment, model, rows.stem, number, 4), "sft", rows, Choices(verified=False))
        rows.write_bytes(b"".join(random.Random(0).sample(rows.read_bytes().splitlines(True), count)))
        model = train(experiment, model, rows)
    return model


def main() -> None:
    experiment = Experiment(__doc__, learning_rate=5e-4)
    out, gsm8k = experiment.out, data_file("gsm8k/test.jsonl")
    held_out: dict[str, list[float]] = {}
    public: dict[str, list[float]] = {}

    def measure(name: str, model: Path | None) -> None:
        with timed(f"measuring {name}"), experiment.agent(model) as agent:
            tasks = problems("held-out", experiment.scaled(96))
            held_out[name] = accuracies(generate(agent, tasks, out / f"held-out-{name}", n=2))
            if gsm8k and name != "unfiltered":
                public[name] = accuracies(generate(agent, gsm8k, out / f"gsm8k-{name}", limit=experiment.scaled(100)))

    measure("start", None)
    verified, counts = on_verified(experiment)
    measure("verified", verified)
    measure("unfiltered", on_unfiltered(experiment, counts))
    for title, results in (("Held-out templates", held_out), ("GSM8K", public)):
        if results:
            rows = [(name, percent(*interval(each)), gain(each, results["start"])) for name, each in results.items()]
            header = ("Model", "pass@1 at temperature 1 (95% interval)", "Gain in points")
            table(f"{title}: {len(results['start'])} tasks, after {sum(counts)} trajectories", header, rows)
    print(f"\nVerified less unfiltered: {gain(held_out['verified'], held_out['unfiltered'])} points.")


if __name__ == "__main__":
    main()
