"""Labelling and tree search on the simulated policy, with real cells in a real sandbox."""

import argparse
import asyncio
import time
from dataclasses import dataclass
from statistics import mean

from benchmarks.simulator import SEED, Chain, NoisyScorer
from benchmarks.tables import table
from workings import Agent
from workings.common.seeds import derive_seed
from workings.runs.labelling.labeller import Labeller
from workings.sandboxes import open_sandbox
from workings.strategies import MCTS, Beam, BestOfN, React
from workings.tools import StatefulTool, python

DEPTHS = (8, 12, 16)
LABEL_SLIPS = (0.05, 0.1)
SEARCH_SLIP = 0.1
NOISES = (0.1, 0.2, 0.3)


async def over(work, items, at_once=4):
    slots = asyncio.Semaphore(at_once)

    async def one(item):
        async with slots:
            return await work(item)

    return await asyncio.gather(*map(one, items))


async def labelling(tool, tasks):
    """Only wrong trajectories are labelled: bisection labels a right one for nothing."""

    async def one(chain):
        agent = Agent(chain.policy(), tools=[tool], max_steps=chain.depth + 1)
        for attempt in range(1000):
            outcome = await React().arun(agent, chain.question, seed=derive_seed(SEED, chain.number, attempt))
            if (truth := chain.first_error(outcome.trajectory)) is not None:
                break
        figures = []
        for method in ("full", "bisect"):
            labeller = Labeller(agent, [outcome], chain.is_right, method=method)
            found = (await labeller.label(outcome.trajectory)).first_error if await labeller.solvable() else None
            figures += [found == truth, labeller.tokens]
        return figures

    rows = []
    for depth in DEPTHS:
        for slip in LABEL_SLIPS:
            results = await over(one, [Chain(number, depth, slip) for number in range(tasks)])
            full, full_tokens, fast, fast_tokens = map(mean, zip(*results, strict=True))
            share = f"{fast_tokens / full_tokens:.2f}"
            rows.append(
                [depth, slip, f"{full:.0%}", f"{fast:.0%}", f"{full_tokens:,.0f}", f"{fast_tokens:,.0f}", share]
            )
    header = ["Steps", "Slip", "Brute force finds it", "Bisection finds it", "Its tokens", "Bisection's", "Share"]
    table(f"The first bad step, 8 rollouts a probe, {tasks} wrong trajectories a row (simulated)", header, rows)


async def searching(tool, tasks):
    async def one(chain, noise):
        agent = Agent(chain.policy(), tools=[tool], max_steps=chain.depth + 1)
        figures = []
        for kind in (BestOfN, Beam, MCTS):
            strategy = kind(scorer=NoisyScorer(chain, noise))
            outcome = await strategy.arun(agent, chain.question, seed=derive_seed(SEED, chain.number))
            figures += [await chain.is_right(outcome.trajectory), outcome.tokens]
        return figures

    rows = []
    for depth in DEPTHS:
        for noise in NOISES:
            chains = [Chain(number, depth, SEARCH_SLIP) for number in range(tasks)]
            results = await over(lambda chain, noise=noise: one(chain, noise), chains)
            best, cost, beam, beam_cost, mcts, mcts_cost = map(mean, zip(*results, strict=True))
            shares = [f"{beam:.0%}", f"{beam_cost / cost:.2f}", f"{mcts:.0%}", f"{mcts_cost / cost:.2f}"]
            rows.append([depth, noise, f"{best:.0%}", f"{cost:,.0f}", *shares])
    header = ["Steps", "Noise", "Best-of-16", "Its tokens", "Beam", "Share of tokens", "MCTS", "Share of tokens"]
    table(f"Accuracy under a noisy scorer, {tasks} tasks a row (simulated)", header, rows)


class Replayed(StatefulTool):
    """A tool that branches as a framework without fork has to: a new interpreter, and every cell again."""

    repeatable = True

    def __init__(self, tool):
        self.spec, self._tool = tool.spec, tool

    async def open(self, seed):
        return _Replaying(self._tool, seed, [], await self._tool.open(seed))


@dataclass
class _Replaying:
    tool: StatefulTool
    seed: int
    calls: list
    session: object = None

    async def call(self, arguments):
        if self.session is None:
            self.session = await self.tool.open(self.seed)
            for earlier in self.calls:
                await self.session.call(earlier)
        self.calls.append(arguments)
        return await self.session.call(arguments)

    async def fork(self):
        return _Replaying(self.tool, self.seed, list(self.calls))

    async def close(self):
        if self.session:
            await self.session.close()


async def forking(tool):
    chain = Chain(0, 8, SEARCH_SLIP, setup="import time; time.sleep(1)")
    await Agent(chain.policy(), tools=[tool], max_steps=1).arun(chain.question)  # Neither side pays for start-up.
    rows = []
    for kind in (Beam, MCTS):
        seconds, trees = [], []
        for each in (tool, Replayed(tool)):
            agent = Agent(chain.policy(), tools=[each], max_steps=chain.depth + 1)
            started = time.perf_counter()
            outcome = await kind(scorer=NoisyScorer(chain, 0.2)).arun(agent, chain.question, seed=SEED)
            seconds.append(time.perf_counter() - started)
            trees.append([leaf.messages() for leaf in (outcome.trajectory.leaf, *outcome.others)])
        fork, replay = seconds
        rows.append([kind.__name__, f"{fork:.2f} s", f"{replay:.2f} s", f"{replay / fork:.1f}×", trees[0] == trees[1]])
    header = ["Search", "By fork", "By replay", "Ratio", "Identical trees"]
    table("Eight steps after a set-up cell that sleeps for a second (simulated)", header, rows)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["labels", "search", "fork"])
    parser.add_argument("--tasks", type=int, default=40)
    options = parser.parse_args()
    async with open_sandbox(preload=()) as sandbox:
        tool = python(sandbox)
        if "labels" in options.parts:
            await labelling(tool, options.tasks)
        if "search" in options.parts:
            await searching(tool, options.tasks)
        if "fork" in options.parts:
            await forking(tool)


if __name__ == "__main__":
    asyncio.run(main())
