"""Continuous batching: requests join and leave between any two steps, and none affects what another samples."""

from functools import partial
from itertools import islice
from typing import Any

import torch

from workings.errors import ContextOverflow, InfrastructureError, UsageError
from workings.policies.base import Generation
from workings.policies.embedded.live import WeightWatcher
from workings.policies.embedded.sampler import sample
from workings.policies.embedded.sequence import ModelRunner, Sequence
from workings.policies.embedded.settings import EngineSettings
from workings.policies.embedded.submission import Submission
from workings.policies.embedded.threads import Threads
from workings.turn import Finish


class ContinuousBatcher:
    def __init__(self, runner: ModelRunner, model: Any, tokenizer: Any, settings: EngineSettings) -> None:
        self.context = runner.context
        self._runner = runner
        self._decode = partial(tokenizer.decode, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        self._vocabulary = model.get_input_embeddings().num_embeddings
        self._watch = WeightWatcher(model) if settings.live else None
        self._max_batch = settings.max_batch
        self._threads = Threads()
        self._sequences: dict[Sequence, None] = {}
        """In order of arrival."""

    @property
    def busy(self) -> bool:
        return bool(self._sequences)

    def add(self, submissions: list[Submission]) -> None:
        for submission in submissions:
            try:
                self._sequences[self._accept(submission)] = None
            except Exception as error:
                submission.reply(error)
        if self._watch and self._watch.changed():
            self.clear_cache()

    @torch.inference_mode()
    def step(self) -> None:
        for sequence in [one for one in self._sequences if one.submission.abandoned]:
            self._retire(sequence)
        if not self._sequences:
            return
        self._threads.adjust()
        ready, logits = self._runner.step(list(islice(self._sequences, self._max_batch)))
        if ready:
            for sequence, token, logprob in zip(ready, *sample(logits, ready), strict=True):
                self._extend(sequence, token, logprob)

    def clear_cache(self) -> None:
        for sequence in self._sequences:
            self._runner.release(sequence)
        self._runner.clear()

    def fail(self, error: Exception) -> None:
        """End every request. A step that broke may have left tokens half computed, so the cache goes too."""
        for sequence in self._sequences:
            sequence.submission.reply(error)
        self._sequences.clear()
        self._threads.restore()
        self._runner.clear()

    def _accept(self, submission: Submission) -> Sequence:
        prompt = submission.request.prompt
        if len(prompt) >= self.context:
            raise ContextOverflow(f"The prompt has {len(prompt)} tokens, and the context holds {self.context}.")
        if not prompt:
            raise UsageError("The prompt is empty.")
        if min(prompt) < 0 or max(prompt) >= self._vocabulary:
            raise UsageError(
                f"The prompt has token ids outside the model's vocabulary of {self._vocabulary}. Use the model's own "
                "tokenizer."
            )
        return Sequence(submission)

    def _extend(self, sequence: Sequence, token: int, logprob: float) -> None:
        if not logprob <= 0:
            self._retire(sequence)
            sequence.submission.reply(
                InfrastructureError("The model's logits are not numbers. Check its weights and dtype.")
            )
            return
        sequence.tokens.append(token)
        sequence.logprobs.append(logprob)
        if sequence.request.on_ids:
            sequence.submission.reply(token)
        if finish := self._finish(sequence):
            self._retire(sequence)
            ids = sequence.tokens[-len(sequence.logprobs) :]
            sequence.submission.reply(Generation(tuple(ids), tuple(sequence.logprobs), finish))

    def _finish(self, sequence: Sequence) -> Finish | None:
        request, sampled = sequence.request, len(sequence.logprobs)
        if sequence.tokens[-1] in request.stop_ids:
            return "stop"
        if request.stop_strings:
            # A token is at least a byte, and a decoder may drop the leading space of the first one that it is given.
            reach = max(len(stop.encode()) for stop in request.stop_strings) + 1
            tail = self._decode(sequence.tokens[-min(reach, sampled) :])
            if any(stop in tail for stop in request.stop_strings):
                return "stop"
        if sampled >= request.sampling.max_tokens:
            return "length"
        return "context" if len(sequence.tokens) >= self.context else None

    def _retire(self, sequence: Sequence) -> None:
        self._runner.release(sequence)
        del self._sequences[sequence]
        if not self._sequences:
            self._threads.restore()
