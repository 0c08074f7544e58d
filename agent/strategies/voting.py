"""Strategies that sample whole answers and pick one: by vote, or by a scorer."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from workings.branch import Branch
from workings.rewards.claims import NoAnswer, claims
from workings.rewards.code.solution import python_blocks
from workings.rewards.code.syntax import try_parse, unparse
from workings.rewards.maths import MathVerifier, extract_answer
from workings.strategies.base import Outcome, Strategy
from workings.strategies.scorer import Aggregation, Scorer
from workings.strategies.search import Scored, Search
from workings.trace import Step, StopReason, Trajectory

_PROGRAM = re.compile(r"^(?:async def|def|class) |\binput\(|\bstdin\b", re.M)

Ballot = str | tuple[str, ...]
"""A final answer, which its equivalents vote with. Calls and programs are a tuple, and must be the same."""


def ballot(trajectory: Trajectory) -> Ballot | None:
    """What a trajectory votes for: the calls that it ended on, its program, or its final answer."""
    if trajectory.stop_reason is StopReason.TOOL_CALLS:
        return tuple(sorted(repr((call.name, sorted(call.arguments.items()))) for call in trajectory.calls))
    message = trajectory.answer
    return message and (_program(message) or extract_answer(message) or message.strip())


def _program(message: str) -> tuple[str, ...]:
    """The code of a message that states no other answer, without comments or layout."""
    blocks = [block for block in python_blocks(message) if _PROGRAM.search(block)]
    with suppress(NoAnswer):
        if blocks and claims(message):
            return ()
    return tuple(unparse(tree.body) if (tree := try_parse(block)) else block for block in blocks)


@dataclass(frozen=True, kw_only=True)
class SelfConsistency(Strategy):
    """The commonest of equivalent answers. It samples no more once the rest could not change the winner."""

    samples: int = 16
    scorer: Scorer | None = None
    """If given, a vote weighs its trajectory's value."""
    aggregation: Aggregation = "min"
    _maths: MathVerifier = field(default_factory=MathVerifier, init=False, repr=False, compare=False)

    async def solve(self, root: Branch) -> Outcome:
        camps: dict[Ballot, list[Step]] = {}
        async with Search(root, self.tokens, self.scorer, self.aggregation) as search:

            def weight(camp: list[Step]) -> float:
                return sum(map(search.value, camp))

            left, lead = self.samples, 0.0
            while lead <= left and left and not search.exhausted:
                # No vote weighs more than 1, so this is the fewest samples that could settle it.
                wave = min(left, int((left - lead) // 2) + 1)
                left -= wave
                for leaf in await search.complete([root] * wave):
                    if answer := ballot(Trajectory(leaf)):
                        camps.setdefault(await self._camp(answer, list(camps)), []).append(leaf)
                first, second, *_ = [*sorted(map(weight, camps.values()), reverse=True), 0.0, 0.0]
                lead = first - second
            return search.outcome(max(max(camps.values(), key=weight), key=search.rank) if camps else None)

    async def _camp(self, answer: Ballot, known: list[Ballot]) -> Ballot:
        if isinstance(answer, str) and answer not in known:
            for other in known:
                if isinstance(other, str) and await self._maths.equivalent(other, answer):
                    return other
        return answer

    async def aclose(self) -> None:
        await self._maths.aclose()
        if self.scorer:
            await self.scorer.aclose()


@dataclass(frozen=True, kw_only=True)
class BestOfN(Scored):
    """The answer that the scorer likes best."""

    samples: int = 16

    async def grow(self, search: Search) -> None:
        await search.complete([search.root] * self.samples)
