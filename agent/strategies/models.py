"""Scorers that are models: a judge, or a transformers checkpoint."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from workings.concurrency import together
from workings.errors import ContextOverflow, UsageError, missing_extra
from workings.policies.base import Policy, Sampling
from workings.rewards.judging import Judge
from workings.strategies.scorer import Ratings, Scorer
from workings.strategies.transcript import as_exchange, encode_steps, question_text, step_text, step_texts
from workings.trace import Step, sampled_tokens

UNDECIDED = 0.5

_STEP = "Rate the LAST STEP of an unfinished solution. It fully meets the standard if it is correct and makes progress."
_ANSWER = "Rate a solution. It fully meets the standard if its final answer to the question is correct."


class JudgeScorer(Scorer):
    """Asks a model, often the policy itself. A step with no readable verdict is valued at one half."""

    def __init__(self, policy: Policy, *, steps: bool = True, max_tokens: int = 1024) -> None:
        self._judge = Judge(policy, Sampling(temperature=0, max_tokens=max_tokens))
        self._steps = steps

    async def rates_steps(self) -> bool:
        return self._steps

    async def rate(self, steps: Sequence[Step]) -> Ratings:
        values, written = zip(*await together(self._rule(step) for step in steps), strict=True)
        return Ratings(values, sum(written) + sampled_tokens(steps if self._steps else steps[-1].reply()))

    async def _rule(self, step: Step) -> tuple[float, int]:
        texts = step_texts(step)
        if self._steps:
            work = {"EARLIER STEPS": "\n\n".join(texts[:-1]), "LAST STEP": step_text(step)}
        else:
            work = {"SOLUTION": "\n\n".join(texts)}
        try:
            ruling = await self._judge.rule(_STEP if self._steps else _ANSWER, {"QUESTION": question_text(step)} | work)
        except ContextOverflow:
            return UNDECIDED, 0
        return UNDECIDED if ruling.value is None else ruling.value, ruling.tokens


class CheckpointScorer(Scorer):
    """A token classifier (a PRM) or a sequence classifier (an ORM), run in this process.

    With two classes the second is "good"; with one, its logit goes through a sigmoid. Of a path that is longer than
    the model's context, the end is read.
    """

    def __init__(self, model: str) -> None:
        self._name = model
        self._thread = ThreadPoolExecutor(1, "workings-scorer")

    async def rates_steps(self) -> bool:
        return await asyncio.wrap_future(self._thread.submit(lambda: self._loaded[2]))

    async def rate(self, steps: Sequence[Step]) -> Ratings:
        return await asyncio.wrap_future(self._thread.submit(self._rate, steps))

    @cached_property
    def _loaded(self) -> tuple[Any, Any, bool]:
        try:
            import torch
        except ImportError:
            raise missing_extra("A checkpoint as a scorer", "local") from None
        import transformers

        try:
            config = transformers.AutoConfig.from_pretrained(self._name, trust_remote_code=False)
            architecture = (config.architectures or ["model"])[0]
            if not architecture.endswith(("ForTokenClassification", "ForSequenceClassification")):
                raise ValueError(f"it is a {architecture}, and a scorer is a token or a sequence classifier")
            stepwise = architecture.endswith("ForTokenClassification")
            kind = "AutoModelForTokenClassification" if stepwise else "AutoModelForSequenceClassification"
            device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
            load = getattr(transformers, kind).from_pretrained
            model = load(self._name, dtype=dtype, trust_remote_code=False, use_kernels=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot load the scorer {self._name}: {str(error).splitlines()[0]}") from error
        return tokenizer, model.to(device).eval(), stepwise

    def _rate(self, steps: Sequence[Step]) -> Ratings:
        tokenizer, model, stepwise = self._loaded
        question, texts = question_text(steps[-1]), step_texts(steps[-1])
        window = min(getattr(model.config, "max_position_embeddings", 2**20), tokenizer.model_max_length)
        if not stepwise:
            if tokenizer.chat_template:
                ids = tokenizer.apply_chat_template(as_exchange(question, texts), return_dict=False)
            else:
                ids = encode_steps(tokenizer, question, texts)[0]
            return Ratings([self._forward(ids[-window:])], sampled_tokens(steps[-1].reply()))
        ids, positions = encode_steps(tokenizer, question, texts)
        asked = positions[-len(steps) :]
        first = self._forward(ids[:window]) if asked[0] < window else []
        values = [first[at] if at < window else self._forward(ids[at + 1 - window : at + 1])[-1] for at in asked]
        return Ratings(values, sampled_tokens(steps))

    def _forward(self, ids: list[int]) -> Any:
        """The probability of "good": a list by position from a PRM, and one number from an ORM."""
        import torch

        model = self._loaded[1]
        with torch.inference_mode():
            logits = model(input_ids=torch.tensor([ids], device=model.device)).logits[0].float()
        return (logits.sigmoid() if logits.shape[-1] == 1 else logits.softmax(-1))[..., -1].tolist()
