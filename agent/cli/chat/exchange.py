"""A question with its reply, and the prompt that earlier exchanges make for it.

Each reply is an episode of its own, whose opening messages are the conversation so far. So what is stored with a reply
is exactly what the model saw, and its tokens, figures and rating cover that reply alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from workings.strategies.base import Outcome
from workings.trace import Message, Step, StopReason, Trajectory


@dataclass(slots=True)
class Part:
    """One episode of a reply. There are several only if the context filled up on the way."""

    outcome: Outcome
    failure: str | None = None
    """How a server or sandbox failed, if that is what ended it."""
    saved_as: tuple[int, int] | None = None
    """Its task's position and its sample number in the chat's folder."""


@dataclass(slots=True)
class Exchange:
    question: str
    files: dict[str, bytes] = field(default_factory=dict)
    """Attached just before the question."""
    note: str = ""
    """What the model was told beside the question."""
    first: int = 0
    """The oldest exchange that the model saw."""
    parts: list[Part] = field(default_factory=list)

    @property
    def trajectory(self) -> Trajectory:
        return self.parts[-1].outcome.trajectory

    @property
    def steps(self) -> list[Step]:
        return [step for part in self.parts for step in part.outcome.trajectory.steps[1:]]

    @property
    def tokens(self) -> int:
        return sum(part.outcome.tokens for part in self.parts)

    @property
    def context_used(self) -> int:
        turns = self.trajectory.turns
        return turns[-1].input_tokens + turns[-1].output_tokens if turns else 0

    def reply(self) -> list[Message]:
        """The messages of the model and its tools, without one that the end of the context cut off."""
        messages: list[Message] = []
        for part in self.parts:
            root, *steps = part.outcome.trajectory.steps
            whole = [step for step in steps if step.stop_reason is not StopReason.CONTEXT_OVERFLOW]
            messages += whole[-1].messages()[len(root.inputs) :] if whole else []
        return messages

    def messages(self) -> list[Message]:
        return [
            {"role": "user", "content": f"{self.note}\n\n{self.question}" if self.note else self.question},
            *self.reply(),
        ]


def prompt_for(exchanges: Sequence[Exchange]) -> list[Message]:
    """What the model is shown for the last exchange. Questions that got no reply are left out."""
    *earlier, last = exchanges
    shown = [*(each for each in earlier[last.first :] if each.reply()), last]
    messages = [message for each in shown for message in each.messages()]
    unseen = [name for turn, each in enumerate(earlier) for name in each.files if turn < last.first or not each.reply()]
    notes = ["[Earlier messages were dropped to fit the context.]"] if last.first else []
    notes += [files_note(unseen)] if unseen else []
    messages[0] = messages[0] | {"content": "\n\n".join([*notes, messages[0]["content"]])}
    return messages


def files_note(names: Sequence[str]) -> str:
    return f"[These files are in Python's working folder: {', '.join(names)}]"


def later_half(exchanges: Sequence[Exchange], first: int) -> int:
    """Where to start so that at most half of the text from `first` on is left.

    Dropping much at once lets a server's prefix cache serve the turns that follow.
    """
    sizes = [len(str(each.messages())) if each.reply() else 0 for each in exchanges[first:]]
    total = left = sum(sizes)
    for count, size in enumerate(sizes, 1):
        left -= size
        if total and left <= total / 2:
            return first + count
    return first
