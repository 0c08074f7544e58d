"""The record of an episode: a tree of immutable steps. Read this module first.

A step knows its parent and holds only what it added, so branches share their prefix and a trajectory is a leaf.
Token ids are kept exactly as they were sent and sampled. Masks are derived from them, never stored.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from typing import Any

from workings.common.seeds import derive_id
from workings.tools.base import Observation, ToolSpec
from workings.tools.world import World
from workings.turn import Message, Tokens, ToolCall, Turn


class StopReason(StrEnum):
    """Why an episode ended. A failure of a server or sandbox is not among them: that is an exception."""

    ANSWER = "answer"
    TOOL_CALLS = "tool_calls"
    """The model called functions that were only declared, so there was nothing to run."""
    DONE = "done"
    """A tool ended the episode."""
    MAX_STEPS = "max_steps"
    MAX_TOKENS = "max_tokens"
    TIMEOUT = "timeout"
    CONTEXT_OVERFLOW = "context_overflow"
    CANCELLED = "cancelled"


FINISHED = (StopReason.ANSWER, StopReason.TOOL_CALLS, StopReason.DONE)
"""The endings that the model's own turn brought about, and no budget."""


@dataclass(frozen=True, slots=True)
class TokenUsage:
    """The sums of some turns' counts, which `Turn` explains."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cost: float | None

    @classmethod
    def of(cls, steps: Iterable["Step"]) -> "TokenUsage":
        """With what it took to make room in the context."""
        paid = (step.turn or (step.recap and step.recap.usage) for step in steps)
        return cls.of_turns([each for each in paid if each])

    @classmethod
    def of_turns(cls, turns: Sequence["Turn | TokenUsage"]) -> "TokenUsage":
        costs = [turn.cost for turn in turns if turn.cost is not None]
        return cls(
            sum(turn.input_tokens for turn in turns),
            sum(turn.output_tokens for turn in turns),
            sum(turn.cached_tokens for turn in turns),
            sum(turn.reasoning_tokens for turn in turns),
            sum(costs) if costs else None,
        )


@dataclass(frozen=True, slots=True)
class Recap:
    """What a context holds in place of the turns that it leaves out."""

    summary: str = ""
    quotes: tuple[str, ...] = ()
    """The user's own words from those turns."""
    length: int = 0
    """How many characters it takes at the start of the first message after the system's."""
    summarised: bool = False
    """Whether its step wrote the summary, and did not only shorten tool results."""
    usage: TokenUsage | None = None
    """What its step spent on the summary, and on a turn that the full context cut off."""


@dataclass(frozen=True, slots=True)
class Origin:
    """What the steps of one tree have in common. A step that starts a new context may bring an origin of its own."""

    tools: tuple[ToolSpec, ...]
    seed: int
    """Seeds the stateful tools, so that their calls can be replayed."""
    group: str
    """Equal for episodes with the same opening messages, which are best served from one prefix cache."""
    world_seed: int | None = None
    """What its world was opened with, if it has one. The rollouts of a group share it."""
    harness: bool = False
    """Whether a user's own agent made the episode. Its tools ran out of our sight, so it cannot be forked."""


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One node of the tree: messages from outside, a turn of the model with its observations, or only an ending."""

    id: str
    parent: "Step | None" = field(repr=False)
    origin: Origin = field(repr=False)
    inputs: tuple[Message, ...] = ()
    """The opening messages at the root, and a user's later ones in a chat."""
    turn: Turn | None = None
    observations: tuple[Observation, ...] = ()
    """One for each of the turn's calls, in order, unless the stop reason is `TOOL_CALLS`."""
    stop_reason: StopReason | None = None
    model_seconds: float = 0.0
    tool_seconds: float = 0.0
    user_reply: Observation | None = None
    """What an environment's user said to a turn with no call. It belongs to the step, as a tool's result does."""
    new_context: bool = False
    """Whether the model reads `inputs` in place of all that came before. The earlier steps remain as history."""
    answer: str | None = None
    """What a harness returned, where that is not the model's last message."""
    recap: Recap | None = None
    """Set where a new context only restates the conversation so far, and at a root that goes on from such a one."""

    @classmethod
    def root(
        cls, messages: Iterable[Message], tools: tuple[ToolSpec, ...] = (), seed: int = 0, world_seed: int | None = None
    ) -> "Step":
        inputs = tuple(messages)
        group = derive_id(repr(inputs))
        return cls(derive_id(group, seed), None, Origin(tools, seed, group, world_seed), inputs)

    def child(self, key: str | int, **fields: Any) -> "Step":
        """A step after this one. `key` tells it from its siblings."""
        return Step(derive_id(self.id, key), self, self.origin, **fields)

    def lineage(self) -> Iterator["Step"]:
        """This step, then its ancestors back to the root."""
        step: Step | None = self
        while step is not None:
            yield step
            step = step.parent

    def path(self) -> list["Step"]:
        """The steps from the root to this one."""
        return list(self.lineage())[::-1]

    def context(self) -> list["Step"]:
        """The end of the path that the model reads: from the root, or from the last step that starts a new context."""
        steps = []
        for step in self.lineage():
            steps.append(step)
            if step.new_context:
                break
        return steps[::-1]

    def recap_in_force(self) -> Recap:
        return self.context()[0].recap or Recap()

    def context_ends(self) -> list["Step"]:
        """The last step of each context on the path in which the model wrote something."""
        ends = [*(step.parent for step in self.path() if step.new_context and step.parent), self]
        return [end for end in ends if any(step.turn for step in end.context())]

    @property
    def paused(self) -> bool:
        """Whether it is a paragraph of a message that the next step goes on with."""
        return self.turn is not None and self.turn.paused

    def paused_steps(self) -> list["Step"]:
        """The paragraphs so far of a message that is paused here, in order. There are none at any other step."""
        return list(takewhile(lambda step: step.paused, self.lineage()))[::-1]

    @property
    def asks(self) -> bool:
        """Whether the caller spoke here. A new context, and all that a harness says, is part of the reply."""
        return bool(self.inputs) and not (self.parent and (self.new_context or self.origin.harness))

    def asked(self) -> "Step":
        """The step at which the caller last spoke. All that an environment's user says is part of one reply."""
        return next(step for step in self.lineage() if step.asks)

    def reply(self) -> list["Step"]:
        """The steps since the caller last spoke, up to this one."""
        return list(takewhile(lambda step: not step.asks, self.lineage()))[::-1]

    def results(self) -> list[tuple[ToolCall, Observation]]:
        """Each of this step's calls with what it gave."""
        return list(zip(self.turn.calls, self.observations, strict=False)) if self.turn else []

    @property
    def feedback(self) -> tuple[Observation, ...]:
        """All that came back to the turn: from its calls, or from the user."""
        return (*self.observations, self.user_reply) if self.user_reply else self.observations

    @property
    def reward(self) -> float | None:
        """What the environment gave this step, if anything."""
        rewards = [each.reward for each in self.feedback if each.reward is not None]
        return sum(rewards) if rewards else None

    def own_messages(self) -> list[Message]:
        """The messages that this step added."""
        if self.turn is None:
            return list(self.inputs)
        results: list[Message] = [
            {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": observation.content}
            | ({"images": list(observation.images)} if observation.images else {})
            for call, observation in self.results()
        ]
        if self.user_reply and (self.user_reply.content or not self.user_reply.done):
            results.append({"role": "user", "content": self.user_reply.content})
        return [self.turn.as_message(), *results]

    def messages(self) -> list[Message]:
        """The conversation that the model reads here, with the paragraphs of one turn as one message."""
        return _messages(self.context())

    def history(self) -> list[Message]:
        """The conversation as it happened, with nothing shortened or summarised."""
        steps = [step for step in self.path() if not (step.recap and step.parent)]
        return _messages(steps[max((at for at, step in enumerate(steps) if step.new_context), default=0) :])


def _messages(steps: Iterable[Step]) -> list[Message]:
    messages: list[Message] = []
    paused = False
    for step in steps:
        if paused and step.turn:
            messages.pop()
        messages += step.own_messages()
        paused = step.paused
    return messages


@dataclass(frozen=True, slots=True)
class Segment:
    """One training sequence. The lists have one length; the mask is 1, and a logprob is real, at sampled ids only."""

    input_ids: list[int]
    loss_mask: list[int]
    logprobs: list[float] | None
    steps: dict[Step, range] = field(default_factory=dict, compare=False, repr=False)
    """Where each step's sampled ids are."""


@dataclass(frozen=True, slots=True)
class Trajectory:
    """The path from the root to a leaf."""

    leaf: Step
    world: World | None = field(default=None, compare=False, kw_only=True)
    """Its environment's state at the leaf, where that is at hand. A stored trajectory has none."""

    def __repr__(self) -> str:
        return f"Trajectory(answer={self.answer!r}, stop_reason='{self.stop_reason}', turns={len(self.turns)})"

    @property
    def env(self) -> Any:
        """The environment's object as the episode left it, if it ran in this process."""
        return self.world.env if self.world else None

    @property
    def steps(self) -> list[Step]:
        return self.leaf.path()

    @property
    def turns(self) -> list[Turn]:
        return [step.turn for step in self.steps if step.turn]

    @property
    def messages(self) -> list[Message]:
        return self.leaf.history()

    @property
    def stop_reason(self) -> StopReason | None:
        return self.leaf.stop_reason

    @property
    def answer(self) -> str | None:
        """The model's last message, without its thinking. `None` unless the model chose to end there."""
        turn = self.leaf.turn
        return turn.content if turn and self.stop_reason is StopReason.ANSWER else self.leaf.answer

    @property
    def calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def output_tokens(self) -> int:
        return sampled_tokens(self.leaf.lineage())

    @property
    def usage(self) -> TokenUsage:
        """Of the reply to the user's last message alone, so that the replies of a conversation add up."""
        return TokenUsage.of(self.leaf.reply())

    @property
    def token_exact(self) -> bool:
        return all(turn.tokens is not None for turn in self.turns)

    def segments(self) -> list[Segment]:
        """The exact sequences that the model saw: one, unless history was rewritten or the context replaced."""
        runs: list[dict[Step, Tokens]] = []
        for step, turn in ((step, step.turn) for step in self.steps if step.turn):
            if turn.tokens is None:
                raise ValueError("This trajectory came from a chat server, so its token ids are not known.")
            if turn.tokens.starts_segment:
                runs.append({})
            runs[-1][step] = turn.tokens
        return [_segment(run) for run in runs]


def sampled_tokens(steps: Iterable[Step]) -> int:
    return sum(step.turn.output_tokens for step in steps if step.turn)


def _segment(run: dict[Step, Tokens]) -> Segment:
    ids: list[int] = []
    mask: list[int] = []
    logprobs: list[float] = []
    places = {}
    for step, tokens in run.items():
        ids += tokens.prompt + tokens.sampled
        places[step] = range(len(ids) - len(tokens.sampled), len(ids))
        mask += [0] * len(tokens.prompt) + [1] * len(tokens.sampled)
        logprobs += (0.0,) * len(tokens.prompt) + (tokens.logprobs or ())
    return Segment(ids, mask, logprobs if len(logprobs) == len(ids) else None, places)
