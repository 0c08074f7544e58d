"""Strategies by name, with the settings that a command line or a run's record holds."""

from collections.abc import Awaitable, Callable
from dataclasses import fields
from functools import partial
from inspect import isabstract
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from pydantic import BaseModel, ConfigDict, PositiveInt

from workings.common.loading import load
from workings.errors import UsageError
from workings.policies.base import Policy
from workings.strategies.base import Strategy
from workings.strategies.scorer import Aggregation, FunctionScorer, Scorer
from workings.strategies.search import Scored
from workings.strategies.single import ChainOfThought, Direct, LeastToMost, React
from workings.strategies.tree import MCTS, Beam, TreeOfThoughts
from workings.strategies.voting import BestOfN, SelfConsistency
from workings.trace import Trajectory

STRATEGIES: dict[str, type[Strategy]] = {
    "react": React,
    "direct": Direct,
    "cot": ChainOfThought,
    "least-to-most": LeastToMost,
    "self-consistency": SelfConsistency,
    "best-of-n": BestOfN,
    "beam": Beam,
    "tree-of-thoughts": TreeOfThoughts,
    "mcts": MCTS,
}

_STRATEGY_HELP = (
    f"How to answer each question: `{'`, `'.join(STRATEGIES)}`, or your own as `file.py:Class`. "
    "`react` is one attempt with tools."
)

Verify = Callable[[Trajectory], Awaitable[float | None]]


class StrategySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    strategy: Annotated[str, Parameter(help=_STRATEGY_HELP)] = "react"
    scorer: str | None = None
    """What rates the paths of a search: `judge` (the model itself, and the default), a reward model's name or folder,
    `file.py:name`, or `verifier`, which uses the answer key and is only for collecting data."""
    scorer_url: str | None = None
    """The scorer's server. That is vLLM's pooling runner, or any model server for `--scorer judge`."""
    scorer_kind: Literal["steps", "answers"] | None = None
    """Whether a judge, a function or a served scorer rates each step or whole answers."""
    aggregation: Aggregation | None = None
    """How the values of a path's steps are combined. The default is `min`."""
    candidates: PositiveInt | None = None
    """How many answers `self-consistency` and `best-of-n` sample. The default is 16."""
    width: PositiveInt | None = None
    """How many next steps a tree search samples from each state. The default is 3."""
    beams: PositiveInt | None = None
    """How many paths beam search keeps. The default is 2."""
    simulations: PositiveInt | None = None
    """How many selections MCTS makes before it commits to a step. The default is 2."""
    budget: PositiveInt | None = None
    """The most tokens to spend on one question, over all its branches and the scorer."""

    @property
    def guided(self) -> bool:
        """Whether the answer key steers the search, so that its accuracy says nothing about the model."""
        return self.scorer == "verifier"

    def build(self, policy: Policy, verifier: Verify | None = None) -> Strategy:
        """The strategy. It is given `verifier` only if it is `guided`."""
        kind = load(self.strategy) if ":" in self.strategy else STRATEGIES.get(self.strategy)
        if not (isinstance(kind, type) and issubclass(kind, Strategy)) or isabstract(kind):
            raise UsageError(
                f"There is no strategy called {self.strategy!r}. Choose from: {', '.join(STRATEGIES)}, "
                "or give file.py:Class for a subclass of Strategy that has `solve`."
            )
        takes = {field.name for field in fields(kind)}
        options = {}
        for flag, value in self.model_dump(exclude={"strategy"}, exclude_none=True).items():
            name = (
                "scorer" if flag.startswith("scorer") else {"budget": "tokens", "candidates": "samples"}.get(flag, flag)
            )
            if name not in takes:
                raise UsageError(f"--{flag.replace('_', '-')} does not apply to the {self.strategy} strategy.")
            options[name] = value
        if "scorer" in options or issubclass(kind, Scored):
            options["scorer"] = self._scorer(kind, policy, verifier)
        return kind(**options)

    def _scorer(self, kind: type[Strategy], policy: Policy, verifier: Verify | None) -> Scorer:
        from workings.policies.connect import connect
        from workings.strategies.judge import JudgeScorer
        from workings.strategies.models import CheckpointScorer

        steps = self.scorer_kind != "answers"
        if self.guided:
            if verifier is None:
                raise UsageError("--scorer verifier needs tasks with an answer key.")
            return FunctionScorer(partial(_clamped, verifier), steps=False)
        if self.scorer in (None, "judge"):
            steps = self.scorer_kind == "steps" if kind.compares_answers else steps
            return JudgeScorer(connect(base_url=self.scorer_url) if self.scorer_url else policy, steps=steps)
        if self.scorer_url:
            from workings.strategies.pooling import PoolingScorer

            return PoolingScorer(self.scorer, self.scorer_url, steps=steps)
        if Path(self.scorer.rpartition(":")[0]).suffix == ".py":
            loaded = load(self.scorer)
            if not (isinstance(loaded, Scorer) or (callable(loaded) and not isinstance(loaded, type))):
                raise UsageError(f"The scorer {self.scorer} must be a function, or an instance of Scorer.")
            return loaded if isinstance(loaded, Scorer) else FunctionScorer(loaded, steps=steps)
        return CheckpointScorer(self.scorer)


async def _clamped(verifier: Verify, trajectory: Trajectory) -> float | None:
    """Weights and shaping can take a reward outside the range of a scorer's values."""
    reward = await verifier(trajectory)
    return None if reward is None else min(1.0, max(0.0, reward))
