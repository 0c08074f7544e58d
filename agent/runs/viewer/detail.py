"""One task as the page's script reads it: its rollouts, their trees, their labels and their tokens."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from workings.common.encoding import json_text
from workings.runs.exports.grpo import why_no_rows
from workings.runs.reporting.matching import fingerprint
from workings.runs.store.annotations import StepMarks, annotations_log, standing
from workings.runs.store.labels import StepLabel, labels_log
from workings.runs.store.records import Group, Record
from workings.runs.store.run import Run
from workings.runs.store.tree import all_steps
from workings.runs.viewer.spread import MAX_ROLLOUTS, Spread
from workings.strategies.base import Outcome
from workings.task import Task
from workings.trace import Step
from workings.turn import Tokens, ToolCall

if TYPE_CHECKING:
    from workings.policies.tokenizer import ChatTokenizer

_MAX_TEXT = 50_000
_MAX_GLIMPSE = 160
Sequences = dict[tuple[int, ...], int]
"""A task's rollouts share their prompt, so each run of ids is written once, and named by its number."""


class Details:
    """Describes the tasks of one run. With no tokenizer, tokens are only counted."""

    def __init__(self, run: Run, spread: Spread, tokenizer: "ChatTokenizer | None") -> None:
        self._run, self._spread, self._tokenizer = run, spread, tokenizer
        self._labels, self._annotations = labels_log(run), annotations_log(run)
        self._vocabulary: dict[tuple[int, str], int] = {}

    @property
    def vocabulary(self) -> list[tuple[int, str]]:
        """The id and text of the tokens met so far, which tasks name by their place here."""
        return list(self._vocabulary)

    def task(self, group: Group) -> dict[str, Any]:
        sequences: Sequences = {}
        rollouts = [
            _rollout(record, sequences, self._spread)
            | {
                "untrained": why_no_rows(self._run, record) if self._run.manifest.policy.token_exact else None,
                "labels": list(map(_label, labels.steps)) if (labels := self._labels.latest(record)) else [],
                "marks": [
                    {"step": step.step, "text": step.text[:_MAX_GLIMPSE], "mark": step.mark, "by": made.by}
                    for made in standing(self._annotations, record, StepMarks)
                    for step in made.steps
                ],
            }
            for record in group.records[:MAX_ROLLOUTS]
        ]
        return {
            "position": group.position,
            "id": group.task.id,
            "question": _clip(group.task.question),
            "fingerprint": fingerprint(group.task),
            "expected": next(((name, _clip(text)) for name, text in _expected(group.task) if text), None),
            "update": group.records[0].line.update if group.records else None,
            "samples": len(group.records),
            "rollouts": rollouts,
            "sequences": [self._sequence(ids) for ids in sequences],
        }

    def _sequence(self, ids: Sequence[int]) -> list[int] | int:
        if self._tokenizer is None:
            return len(ids)
        decoder, known = self._tokenizer.decoder(), self._vocabulary
        return [known.setdefault((id, decoder.step(id)), len(known)) for id in ids]


def _expected(task: Task) -> Iterator[tuple[str, str | None]]:
    """What a task may be graded against, each with its name."""
    key = task.key
    yield "Gold", " or ".join(key.gold)
    yield "Expected calls", None if key.calls is None else "\n".join(map(json_text, key.calls)) or "no call"
    yield "Tests", key.tests
    yield "Cases", "\n".join(f"{given!r} → {printed!r}" for given, printed in key.cases)
    yield "Rubric", key.rubric
    yield "Tests", str(task.extra.get("test_command") or "")


def _rollout(record: Record, sequences: Sequences, spread: Spread) -> dict[str, Any]:
    score, outcome = record.score, record.outcome
    steps = all_steps(outcome) if outcome else []
    places = {step.id: place for place, step in enumerate(steps)}
    return {
        "sample": record.sample,
        "status": record.status,
        "reward": record.reward,
        "answer": _clip(score.answer) if score and score.answer is not None else None,
        "reason": _clip(score.reason) if score else "",
        "judged": bool(score and score.model_judged),
        "parts": [(name, part.reward) for name, part in score.parts.items()] if score else [],
        "diff": "".join(each.diff for each in (score, *score.parts.values())) if score else "",
        "usage": record.usage,
        "steps": [_step(step, outcome, places, sequences, spread) for step in steps] if outcome else [],
        "leaf": places[outcome.trajectory.leaf.id] if outcome else None,
    }


def _step(step: Step, outcome: Outcome, places: dict[str, int], sequences: Sequences, spread: Spread) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": step.id,
        "parent": places[step.parent.id] if step.parent else None,
        "inputs": [(message["role"], _clip(str(message.get("content") or ""))) for message in step.inputs],
        "replaces": step.new_context or None,
        "returned": step.answer and _clip(step.answer),
        "stop": step.stop_reason,
        "value": outcome.values.get(step.id),
        "count": outcome.counts.get(step.id),
    }
    if turn := step.turn:
        if step.paused or (step.parent and step.parent.paused):
            # A paragraph's parsed parts are those of the whole message so far.
            fields["content"] = _clip(turn.text)
        else:
            fields |= {"thought": _clip(turn.thought), "content": _clip(turn.content)}
            fields["calls"] = [(call.name, _clip(_arguments(call))) for call in turn.calls]
        fields["results"] = [(call.name, _clip(seen.content), seen.error) for call, seen in step.results()]
        fields["errors"] = list(spread.errors_of(step))
        fields["reply"] = _clip(step.user_reply.content) if step.user_reply else None
        fields["reward"] = step.reward
        fields["sampled"] = turn.output_tokens
        fields["tokens"] = turn.tokens and _tokens(turn.tokens, sequences)
    return {name: value for name, value in fields.items() if value not in (None, "", [])}


def _arguments(call: ToolCall) -> str:
    """A lone text, such as a cell of code, as it is."""
    values = list(call.arguments.values())
    if len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return json_text(call.arguments, indent=2)


def _label(label: StepLabel) -> dict[str, Any]:
    names = ("step", "good", "source", "wins", "trials", "value")
    return {"text": label.text[:_MAX_GLIMPSE], **{name: getattr(label, name) for name in names}}


def _tokens(tokens: Tokens, sequences: Sequences) -> dict[str, Any]:
    return {
        "starts": tokens.starts_segment,
        "prompt": sequences.setdefault(tokens.prompt, len(sequences)),
        "sampled": sequences.setdefault(tokens.sampled, len(sequences)),
        "logprobs": tokens.logprobs and [round(logprob, 2) for logprob in tokens.logprobs],
    }


def _clip(text: str) -> str:
    if len(text) <= _MAX_TEXT:
        return text
    half = _MAX_TEXT // 2
    return f"{text[:half]}\n[{len(text) - _MAX_TEXT:,} characters are left out of this page]\n{text[-half:]}"
