"""The `atif` format: one row a rollout, in the Agent Trajectory Interchange Format that Harbor's tools read."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from workings.runs.exports.base import Context, Format, Row, Selection
from workings.runs.store.spans import message_steps, whole_turns
from workings.trace import Step, TokenUsage, Trajectory
from workings.turn import Message

_SOURCES = {"system": "system", "developer": "system", "user": "user"}


def _rows(selection: Selection, context: Context) -> Iterator[Row]:
    agent = {"name": "workings", "version": version("workings"), "model_name": context.run.manifest.policy.model}
    for record in selection.kept.records:
        if (trajectory := record.trajectory) is None:
            context.left_out["never generated"] += 1
            continue
        steps = [{"step_id": number, **step} for number, step in enumerate(_steps(trajectory), 1)]
        totals = {f"total_{name}": count for name, count in _counts(trajectory.steps).items()}
        yield {
            "schema_version": "ATIF-v1.8",
            "session_id": f"{record.task.id}/{record.sample}/{record.stamp}",
            "agent": agent | {"tool_definitions": [tool.as_openai() for tool in trajectory.leaf.origin.tools]},
            "steps": steps,
            "final_metrics": totals | {"total_steps": len(steps)},
            # The format has no field for these, and refuses keys that it does not know.
            "extra": {
                "task_id": record.task.id,
                "sample": record.sample,
                "answer": trajectory.answer,
                "reward": record.reward,
                "status": record.status,
                "stop_reason": record.usage.stop_reason,
            },
        }


def _steps(trajectory: Trajectory) -> Iterator[Row]:
    whole, sequences = set(whole_turns(trajectory.leaf)), {}
    if trajectory.token_exact:
        sequences = {step: segment for segment in trajectory.segments() for step in segment.steps}
    for step in trajectory.steps:
        if step.parent or not (step.origin.harness and whole):  # A harness words the task for the model itself.
            yield from map(_given, step.inputs)
        if step.turn and step in whole:
            pieces, turn = message_steps(step), step.turn
            metrics = _counts(pieces)
            if (segment := sequences.get(step)) and pieces[0] in segment.steps:
                start, end = segment.steps[pieces[0]].start, segment.steps[step].stop
                metrics |= {"prompt_token_ids": segment.input_ids[:start], "prompt_tokens": start}
                metrics |= {"completion_token_ids": segment.input_ids[start:end]}
                metrics |= {"logprobs": segment.logprobs[start:end]} if segment.logprobs else {}
            calls = [{"tool_call_id": c.id, "function_name": c.name, "arguments": c.arguments} for c in turn.calls]
            results = [{"source_call_id": call.id, "content": seen.content} for call, seen in step.results()]
            parts = {
                "reasoning_content": turn.thought,
                "tool_calls": calls,
                "observation": results and {"results": results},
            }
            yield {"source": "agent", "message": turn.content, "metrics": metrics} | {
                k: v for k, v in parts.items() if v
            }
        if step.user_reply and step.user_reply.content:
            yield {"source": "user", "message": step.user_reply.content}


def _given(message: Message) -> Row:
    """A message of the prompt. One that stands for an earlier turn is marked, so that nobody trains on it."""
    role, text = message["role"], str(message.get("content") or "")
    if role in _SOURCES:
        return {"source": _SOURCES[role], "message": text}
    source = "agent" if role == "assistant" else "system"
    return {"source": source, "message": text, "is_copied_context": True, "extra": {"message": message}}


def _counts(steps: list[Step]) -> Row:
    usage = TokenUsage.of(steps)
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return counts | {"cached_tokens": usage.cached_tokens} | ({} if usage.cost is None else {"cost_usd": usage.cost})


ATIF = Format(
    {
        "schema_version": str,
        "session_id": str,
        "agent": dict[str, Any],
        "steps": list[dict[str, Any]],
        "final_metrics": dict[str, Any],
        "extra": dict[str, Any],
    },
    _rows,
)
