"""On the example environment, does a vote that a PRM weighs beat the plain vote at equal tokens?

Rollouts vote for the calls that they made. A scorer reads as many tokens as were sampled, so a weighted vote of 4 costs
what a plain vote of 8 does. Each figure is the mean over all the ways to draw that many of a task's 8 samples.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean

from benchmarks.learning.common import gain, interval, percent, timed
from benchmarks.tables import table
from examples.stockroom import Counter, tasks
from workings import Agent
from workings.common.blocking import run_blocking
from workings.rewards.ballot import ballot
from workings.runs import Choices, Record, Run, export, generate, label
from workings.strategies.models import CheckpointScorer
from workings.training import Training, train_prm
from workings.training.episodes import weakest_step

_SAMPLES, _REQUESTS = 8, 2


def elected(records: Sequence[Record], weight: Callable[[Record], float]) -> float:
    """The chance that the winner is right. A tie is broken by lot."""
    camps: defaultdict[Hashable, list[Record]] = defaultdict(list)
    for record in records:
        if record.trajectory and (vote := ballot(record.trajectory)) is not None:
            camps[vote].append(record)
    totals = [(sum(map(weight, camp)), fmean(each.status == "right" for each in camp)) for camp in camps.values()]
    return fmean(right for total, right in totals if total == max(totals)[0]) if totals else 0.0


def accuracies(run: Run, size: int, weight: Callable[[Record], float] = lambda record: 1.0) -> list[float]:
    return [fmean(elected(drawn, weight) for drawn in combinations(group.records, size)) for group in run.groups()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/vote"))
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--scorer-from", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--train", type=int, default=24, help="tasks that the PRM learns from, with 4 samples each")
    parser.add_argument("--test", type=int, default=24)
    options = parser.parse_args()
    out = options.out
    with Agent(options.model, env=Counter, max_steps=6, max_turn_tokens=64) as agent:
        with timed("sampling and labelling"):
            generate(agent, tasks(options.train, 0, requests=_REQUESTS), out / "samples", n=4)
            label(agent, out / "samples", rollouts=2)
        with timed("sampling the held-out tasks"):
            run = generate(agent, tasks(options.test, 1, requests=_REQUESTS), out / "candidates", n=_SAMPLES)
    with timed("training the PRM"):
        export(Run(out / "samples"), "prm", out / "prm.jsonl", Choices(unique=True))
        training = Training(model=options.scorer_from, out=out / "prm", batch_size=4, epochs=2, learning_rate=3e-4)
        scorer = CheckpointScorer(str(train_prm(out / "prm.jsonl", training).folder))
    with timed("rating"), Agent(options.model) as cutter:
        rated = (
            (each, weakest_step(each.trajectory, scorer, cutter.policy)) for each in run.records() if each.trajectory
        )
        values = {(record.position, record.sample): run_blocking(value) for record, value in rated}
    one, plain = fmean(record.usage.output_tokens for record in run.records()), accuracies(run, _SAMPLES)
    weighted = accuracies(run, _SAMPLES // 2, lambda record: values[record.position, record.sample])
    results = [
        ("One sample", 1, accuracies(run, 1)),
        ("Plain vote of 4", 4, accuracies(run, 4)),
        ("Plain vote of 8", 8, plain),
        ("PRM-weighted vote of 4", 8, weighted),
    ]
    rows = [(name, f"{cost * one:.0f}", percent(*interval(each)), gain(each, plain)) for name, cost, each in results]
    header = ("Method", "Tokens a task", "Accuracy (95% interval)", "Against the plain vote of 8, in points")
    table(f"Votes in the stockroom: {options.test} held-out tasks", header, rows)


if __name__ == "__main__":
    main()
