"""A model's opinion as a scorer. It writes no more than a search's budget leaves it."""

from collections.abc import Sequence
from copy import copy
from typing import Self

from workings.common.concurrency import together
from workings.errors import ContextOverflow
from workings.policies.base import Policy
from workings.rewards.judging import Judge
from workings.strategies.scorer import Ratings, Scorer
from workings.strategies.transcript import question_text, step_text, step_texts
from workings.trace import Step, sampled_tokens

UNDECIDED = 0.5

_STEP = "Rate the LAST STEP of an unfinished solution. It fully meets the standard if it is correct and makes progress."
_ANSWER = "Rate a solution. It fully meets the standard if its final answer to the question is correct."


class JudgeScorer(Scorer):
    """Asks a model, often the policy itself, for `max_tokens` at most. With no readable verdict, a step gets a half."""

    def __init__(self, policy: Policy, *, steps: bool = True, max_tokens: int = 1024) -> None:
        self._judge = Judge(policy)
        self._steps = steps
        self._max_tokens = max_tokens

    async def rates_steps(self) -> bool:
        return self._steps

    def writing_at_most(self, tokens: int) -> Self:
        brief = copy(self)
        brief._max_tokens = min(tokens, self._max_tokens)
        return brief

    async def rate(self, steps: Sequence[Step]) -> Ratings:
        values, written = zip(*await together(self._rule(step) for step in steps), strict=True)
        return Ratings(values, sum(written) + sampled_tokens(steps if self._steps else steps[-1].reply()))

    async def _rule(self, step: Step) -> tuple[float, int]:
        texts, sections = step_texts(step), {"QUESTION": question_text(step)}
        if self._steps:
            sections |= {"EARLIER STEPS": "\n\n".join(texts[:-1]), "LAST STEP": step_text(step)}
        else:
            sections |= {"SOLUTION": "\n\n".join(texts)}
        try:
            judgement = await self._judge.rate(_STEP if self._steps else _ANSWER, sections, self._max_tokens)
        except ContextOverflow:
            return UNDECIDED, 0
        return UNDECIDED if judgement.value is None else judgement.value, judgement.tokens
