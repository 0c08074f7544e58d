"""The bookkeeping of one search: its token budget, its values and its live branches.

Strategies only choose which branches to grow. Every fork is closed by the time the search ends, and the root is
left as it was. The budget is never passed, and half of it is kept from single steps until there is an answer.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from workings.common.concurrency import together
from workings.errors import ReplayDiverged, UsageError
from workings.loop.branch import Branch
from workings.strategies.base import Outcome, Strategy
from workings.strategies.scorer import AGGREGATIONS, Aggregation, Scorer
from workings.tools.base import Tool
from workings.tools.world import WorldTool
from workings.trace import FINISHED, Step, StopReason, Trajectory, sampled_tokens


def require_repeatable(tools: Mapping[str, Tool]) -> None:
    """Refuse to try several futures with a tool whose calls might have side effects."""
    unsafe = [name for name, tool in tools.items() if not tool.repeatable]
    if of_world := [name for name in unsafe if isinstance(tools[name], WorldTool)]:
        raise UsageError(
            f"Search and labelling repeat calls, and those of {', '.join(of_world)} may change the outside world. "
            "For a workspace, leave out --allow-network. For an object of your own, give its class as the environment."
        )
    if unsafe:
        raise UsageError(
            "Search and labelling repeat calls, and these tools are not marked as safe to repeat: "
            f"{', '.join(unsafe)}. If they have no side effects, mark them with @tool(repeatable=True), or list them "
            "as 'repeatable' in the MCP file."
        )


class Search:
    def __init__(
        self, root: Branch, tokens: int | None, scorer: Scorer | None = None, aggregation: Aggregation = "min"
    ) -> None:
        self.root = root
        self.spent = 0
        self.exhausted = False
        """Whether the token budget has cut sampling short."""
        self._limit = tokens
        self._reserve = (tokens or 0) // 2
        self._answered = False
        self._scorer = scorer
        self._costly = scorer is not None and scorer.costs_tokens
        self._aggregate = AGGREGATIONS[aggregation]
        self._stepwise = False
        self._open: dict[int, Branch] = {}
        self._forks = 0
        self._leaves = {root.step.id: root.step}
        self._values: dict[str, float] = {}
        self._unrated: set[str] = set()
        self._counts: dict[str, int] = {}
        self._rollouts: dict[str, str] = {}
        self._diverged: ReplayDiverged | None = None

    async def __aenter__(self) -> Self:
        require_repeatable(self.root.state.tools)
        self._stepwise = self._scorer is not None and await self._scorer.rates_steps()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drop(list(self._open.values()))

    async def drop(self, branches: Iterable[Branch]) -> None:
        """Abandon branches, which frees their interpreters."""
        await together([branch.close() for branch in branches if self._open.pop(id(branch), None)])

    async def complete(self, parents: Sequence[Branch]) -> list[Step]:
        """The rated leaf of a rollout to the end from each parent. There are fewer if the budget runs out."""
        grown = await self._grow(parents, None)
        self._rollouts |= {child.step.id: parent.step.id for parent, child in grown}
        return [child.step for _, child in grown]

    async def expand(self, parents: Sequence[Branch], width: int) -> list[list[Branch]]:
        """For each parent, the distinct and rated next steps among `width` samples."""
        wanted = [parent for _ in range(width) for parent in parents]
        grown = await self._grow(wanted, 1)
        if self.exhausted and self._reserve:
            # The rest buys an answer from the best path so far, and the search goes on with whatever that leaves.
            self.exhausted, self._reserve = False, 0
            await self.complete([max(parents, key=lambda parent: self.rank(parent.step))])
            if not any(self.value(child.step) for _, child in grown):
                grown += await self._grow(wanted, 1)
        families = [[child for source, child in grown if source is parent] for parent in parents]
        if not self._stepwise:
            # A scorer of whole answers values a step by where a rollout from it ends.
            for leaf in await self.complete([child for _, child in grown if not child.done]):
                self._values[self._rollouts[leaf.id]] = self.value(leaf)
        return families

    def count(self, step: Step) -> int:
        return self._counts.get(step.id, 1)

    def value(self, step: Step) -> float:
        """How good the path to a step looks. One that gave no answer, or that was too dear to rate, is worth 0."""
        if (step.stop_reason and step.stop_reason not in FINISHED) or step.id in self._unrated:
            return 0.0
        values = [self._values[each.id] for each in step.path() if each.id in self._values]
        if not values:
            return 1.0
        return self._aggregate(values) if self._stepwise else values[-1]

    def rank(self, step: Step) -> tuple[float, float, int]:
        """A sort key. Siblings often share their minimum, so the step's own value and its count break ties."""
        return self.value(step), self._values.get(step.id, 0.0), self.count(step)

    def outcome(self, chosen: Step | None = None) -> Outcome:
        """The result, by default with the best answer, or failing that with the best attempt."""
        if self._diverged and not self._answered:  # The model is not to blame for having no answer.
            raise self._diverged
        leaves = dict(self._leaves)
        if chosen is None:
            chosen = max(leaves.values(), key=lambda leaf: (leaf.stop_reason in FINISHED, self.rank(leaf)))
        del leaves[chosen.id]
        if chosen.stop_reason is None:
            chosen = chosen.child("unfinished", stop_reason=StopReason.MAX_TOKENS)
        return Outcome(
            Trajectory(chosen), self.spent, tuple(leaves.values()), True, self._values, self._counts, self._rollouts
        )

    async def _grow(self, parents: Sequence[Branch], steps: int | None) -> list[tuple[Branch, Branch]]:
        """Fork and advance each parent. Under a budget this goes in waves, whose members share what is left."""
        grown: dict[object, tuple[Branch, Branch]] = {}
        started, before = 0, self.spent
        while started < len(parents) and not self.exhausted:
            size, share = len(parents), None
            if (left := self._left(steps)) is not None:
                # The first sample shows what one costs. Then each gets room for twice the mean.
                size = min(len(parents) - started, max(1, left * started // (2 * (self.spent - before) + 1)))
                # A scorer reads as much as was written, but a first answer matters more than its rating.
                share = left // size // (2 if self._costly and (steps or self._answered) else 1)
                if share < 1:
                    self.exhausted = True
                    break
            wave = parents[started : started + size]
            started += len(wave)
            first, self._forks = self._forks, self._forks + len(wave)
            mark = self.spent
            children = await together(self._sample(p, first + i, steps, share) for i, p in enumerate(wave))
            self.exhausted = size == 1 and share is not None and self.spent - mark >= share
            new = []
            for parent, child in zip(wave, children, strict=True):
                if child is None:
                    continue
                key = (id(parent), _content(child.step)) if steps else child.step.id
                _, twin = grown.setdefault(key, (parent, child))
                if twin is child:
                    new.append(child.step)
                    self._leaves.pop(parent.step.id, None)
                    self._leaves[child.step.id] = child.step
                else:
                    self._counts[twin.step.id] = self.count(twin.step) + 1
                    await self.drop([child])
            left = self._left(steps)
            await together(self._rate(step, left and left // len(new)) for step in new)
        return list(grown.values())

    def _left(self, steps: int | None) -> int | None:
        return None if self._limit is None else self._limit - self.spent - (self._reserve if steps else 0)

    async def _sample(self, parent: Branch, key: int, steps: int | None, share: int | None) -> Branch | None:
        """`None` if the parent's state cannot be copied truly. That path then ends, and the others go on."""
        try:
            child = await parent.fork(key)
        except ReplayDiverged as error:
            self._diverged = error
            return None
        self._open[id(child)] = child
        before = child.trajectory.output_tokens
        await child.advance(steps, tokens=share, paragraphs=self._stepwise or steps is not None)
        self.spent += child.trajectory.output_tokens - before
        if child.step.stop_reason in FINISHED:
            self._answered, self._reserve = True, 0
        await child.state.release_world()
        if child.done:
            await self.drop([child])
        return child

    async def _rate(self, step: Step, room: int | None) -> None:
        if self._scorer is None:
            return
        if step.stop_reason and step.stop_reason not in FINISHED:
            self._values[step.id] = 0.0
            return
        if self._stepwise:
            steps = [each for each in step.path() if each.turn and each.id not in self._values]
        else:
            steps = [step] if step.stop_reason else []
        if not steps:
            return
        scorer = self._scorer
        if room is not None and self._costly:
            room -= sampled_tokens(steps if self._stepwise else step.reply())
            if room < 0:
                self._unrated.add(step.id)
                return
            scorer = scorer.writing_at_most(room // len(steps))
        ratings = await scorer.rate(steps)
        self.spent += ratings.tokens
        self._values.update(zip((each.id for each in steps), ratings.values, strict=True))


def _content(step: Step) -> object:
    """What makes two siblings the same. Ids of calls and timings do not."""
    if step.turn is None:
        return step.stop_reason
    calls = [(call.name, call.arguments) for call in step.turn.calls]
    return step.turn.text, step.turn.finish, repr(calls), step.feedback, step.stop_reason


@dataclass(frozen=True, kw_only=True)
class Scored(Strategy):
    """A strategy that grows a tree under a scorer, and answers with the best leaf."""

    scorer: Scorer
    aggregation: Aggregation = "min"
    """How the values of a path's steps become one."""

    @abstractmethod
    async def grow(self, search: Search) -> None: ...

    async def solve(self, root: Branch) -> Outcome:
        async with Search(root, self.tokens, self.scorer, self.aggregation) as search:
            await self.grow(search)
            return search.outcome()

    async def aclose(self) -> None:
        await self.scorer.aclose()
