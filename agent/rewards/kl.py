"""A penalty for drifting from a reference policy, computed on the very tokens that were sampled."""

import math
from collections.abc import Sequence
from typing import Protocol

from workings.errors import UsageError
from workings.rewards.base import BaseVerifier, Score
from workings.rewards.references import LocalReference, ServedReference
from workings.rewards.shaping import penalty
from workings.task import Task
from workings.trace import Trajectory


class Reference(Protocol):
    async def logprobs(self, ids: Sequence[int], positions: Sequence[int]) -> Sequence[float]:
        """The logprob of the id at each position, given all the ids before it."""

    async def aclose(self) -> None: ...


class KLPenalty(BaseVerifier):
    """Minus the sum, over sampled tokens, of log p(policy) - log p(reference): an unbiased estimate of their KL.

    Args:
        reference: `MODEL` to run it in this process, `MODEL@URL` for a vLLM server, or a `Reference`. It must have
            the policy's tokenizer.
    """

    def __init__(self, reference: str | Reference) -> None:
        if isinstance(reference, str):
            model, at, url = reference.partition("@http")
            if not model:
                raise UsageError("The KL penalty needs a reference model: write kl:MODEL or kl:MODEL@URL.")
            reference = ServedReference(model, f"http{url}") if at else LocalReference(model)
        self._reference = reference

    async def score(self, task: Task, trajectory: Trajectory) -> Score:
        if not trajectory.token_exact:
            raise UsageError("The KL penalty needs sampled token ids: use the embedded engine, vLLM or SGLang.")
        gaps: list[float] = []
        for segment in trajectory.segments():
            if segment.logprobs is None:
                return Score.unscored("the server did not give a logprob for every sampled token")
            if positions := [index for index, sampled in enumerate(segment.loss_mask) if sampled]:
                theirs = await self._reference.logprobs(segment.input_ids, positions)
                gaps += [segment.logprobs[index] - other for index, other in zip(positions, theirs, strict=True)]
        return penalty(math.fsum(gaps), f"the KL estimate is {math.fsum(gaps):.4g} nats over {len(gaps)} tokens")

    async def aclose(self) -> None:
        await self._reference.aclose()
