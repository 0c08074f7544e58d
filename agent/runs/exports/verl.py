"""verl's Parquet layouts: `verl` for reinforcement learning, and `verl-sft`.

verl does not decode JSON in Parquet, and a struct would give every call and schema the keys of all the others, as
nulls that end up in the prompt. So messages here hold only a role and text.
"""

from collections.abc import Iterable, Iterator
from typing import TypedDict

from workings.errors import UsageError
from workings.policies.formats import FORMATS
from workings.policies.messages import tidy
from workings.runs.exports.base import Context, Format, Row, Selection
from workings.runs.exports.sft import about, spoken
from workings.runs.store.run import Run
from workings.runs.store.tasks import encode_task
from workings.turn import Message


class _ChatMessage(TypedDict):
    role: str
    content: str


class _RewardModel(TypedDict):
    style: str
    ground_truth: str


class _Extra(TypedDict):
    index: int
    task_id: str
    task: str
    """The whole task as JSON, from which our agent loop scores a rollout."""


def _plain(messages: Iterable[Message]) -> list[_ChatMessage]:
    return [_ChatMessage(role=each["role"], content=_with_thought(tidy(each))) for each in messages]


def _with_thought(message: Message) -> str:
    thought = message.get("reasoning_content")
    return f"<think>\n{thought}\n</think>\n\n{message['content']}" if thought else str(message["content"])


def _check_prompts(run: Run) -> None:
    if run.manifest.strategy == "least-to-most":
        raise UsageError(
            "The prompts of a least-to-most run ask for a plan, and verl would score that as the answer. Export a run "
            "of another strategy."
        )


def _prompts(selection: Selection, context: Context) -> Iterator[Row]:
    task, records = selection.group.task, selection.kept.records
    if all(record.status == "ungraded" for record in records):
        context.left_out["ungraded"] += len(records)
        return
    asked = next((record.trajectory.steps[0].inputs for record in records if record.trajectory), task.messages)
    yield {
        "data_source": "workings",
        "prompt": _plain(asked),
        "reward_model": _RewardModel(style="rule", ground_truth=next(iter(task.key.gold), "")),
        "extra_info": _Extra(index=selection.group.position, task_id=task.id, task=encode_task(task).decode()),
    }


def _conversations(selection: Selection, context: Context) -> Iterator[Row]:
    format = FORMATS.get(context.run.manifest.policy.tool_format, FORMATS["hermes"])
    for record, trajectory in spoken(selection, context):
        for end in trajectory.leaf.context_ends():
            yield about(record) | {"messages": _plain(context.presenter.show(end, format).messages)}


_PROMPT = {"data_source": str, "prompt": list[_ChatMessage], "reward_model": _RewardModel, "extra_info": _Extra}

VERL = Format(_PROMPT, _prompts, _check_prompts)
VERL_SFT = Format({"task_id": str, "sample": int, "messages": list[_ChatMessage]}, _conversations, verified=True)
