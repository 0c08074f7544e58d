"""Does training on a model's own verified trajectories raise pass@1 on held-out templates?

The control trains in the same way on as many trajectories, drawn without looking at their rewards. GSM8K is measured
too if WORKINGS_TEST_DATA is set.
"""

import random
from pathlib import Path

from benchmarks.learning.common import Experiment, accuracies, data_file, gain, interval, percent, timed
from benchmarks.learning.problems import problems
from benchmarks.tables import table
from workings.runs import Choices, Run, export, generate
from workings.training import train_sft


def write_rows(run: Run, verified: Path, unfiltered: Path) -> int:
    count = export(run, "sft", verified, Choices(best=3)).rows
    export(run, "sft", unfiltered, Choices(verified=False))
    unfiltered.write_bytes(b"".join(random.Random(0).sample(unfiltered.read_bytes().splitlines(True), count)))
    return count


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

    with experiment.agent() as agent:
        count = write_rows(experiment.samples(agent), out / "verified.jsonl", out / "unfiltered.jsonl")
    measure("start", None)
    for name in ("verified", "unfiltered"):
        with timed(f"training on {count} {name} trajectories"):
            trained = train_sft(out / f"{name}.jsonl", experiment.training(name, batch_size=4))
        measure(name, trained.folder)
    for title, results in (("Held-out templates", held_out), ("GSM8K", public)):
        if results:
            rows = [(name, percent(*interval(each)), gain(each, results["start"])) for name, each in results.items()]
            header = ("Model", "pass@1 at temperature 1 (95% interval)", "Gain in points")
            table(f"{title}: {len(results['start'])} tasks, after {count} trajectories", header, rows)
    print(f"\nVerified less unfiltered: {gain(held_out['verified'], held_out['unfiltered'])} points.")


if __name__ == "__main__":
    main()
