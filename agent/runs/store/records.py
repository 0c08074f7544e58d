"""What a run holds: its manifest, and a record of each rollout."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec

from workings.common.encoding import encode
from workings.common.seeds import derive_id
from workings.errors import UsageError
from workings.policies.base import PolicyInfo
from workings.rewards.base import Score
from workings.runs.store.tree import Tree, flatten, rebuild
from workings.strategies.base import Outcome
from workings.task import Task
from workings.tools.base import ToolSpec
from workings.trace import StopReason, TokenUsage, Trajectory

FORMAT_VERSION = 1

Status = Literal["right", "wrong", "unscored", "ungraded"]
"""Unscored is a failure of ours, and is tried again. Ungraded is a task with no answer key, and is complete."""


@dataclass(frozen=True, slots=True)
class Manifest:
    """What a run was made with. It never holds a key or a password."""

    policy: PolicyInfo
    tools: tuple[ToolSpec, ...] = ()
    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    """What each tool said of itself when it started, such as which sandbox it used, by tool name."""
    strategy: str = "react"
    guided: bool = False
    """Whether the answer key steered the search, which makes the accuracy no measure of the model."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """The sampling, budgets, seed and rewards: with the policy and tools, what a resumed run may not change."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The command's options, from which later commands build the same agent and grader."""
    samples: Annotated[int, msgspec.Meta(ge=1)] = 1
    tasks: Annotated[int, msgspec.Meta(ge=0)] = 0
    all_tasks: bool = False
    """Whether the tasks are the whole of their source, and not its first few."""
    seconds: float = 0.0
    """Wall-clock time spent generating, with that before each resume."""
    grading: int | None = None
    """How often the whole run was scored again, if that was counted. A score from an earlier grading is out of date."""
    format_version: int = FORMAT_VERSION

    @property
    def tool_facts(self) -> dict[str, dict[str, str]]:
        """Each tool by name, with what it said of itself. An environment stands for tools that depend on the task."""
        named = {spec.name: self.facts.get(spec.name, {}) for spec in self.tools}
        named |= {"bash": {}, "edit": {}} if "workspace" in self.facts else {}
        facts = self.facts.get("environment", {})
        return named | ({self.fixed["environment"]: facts} if "tools" in facts else {})

    @property
    def known_settings(self) -> dict[str, Any]:
        """The settings. Of a run that was made from Python, only the rewards are known."""
        rewards = self.fixed.get("rewards", ())
        return self.settings or {"rewards": {"reward": [f"{each['reward']}={each['weight']}" for each in rewards]}}


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Figures of one rollout, kept beside its tree so that a report need not read that."""

    stop_reason: StopReason | None = None
    turns: int = 0
    calls: int = 0
    tool_errors: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    """Sampled on the chosen path."""
    tokens: int = 0
    """Everything spent: all branches, and the scorer."""
    model_seconds: float = 0.0
    tool_seconds: float = 0.0
    reward_seconds: float = 0.0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    """In dollars, where prices are known: all branches, any judge or sub-agent, and earlier attempts that failed."""

    @classmethod
    def of(cls, outcome: Outcome, reward_seconds: float = 0.0) -> "Usage":
        trajectory, steps = outcome.trajectory, outcome.trajectory.steps
        turns, used = [step.turn for step in steps if step.turn], TokenUsage.of(steps)
        return cls(
            trajectory.stop_reason,
            turns=sum(not turn.paused for turn in turns),
            calls=sum(len(turn.calls) for turn in turns),
            tool_errors=sum(observation.error for step in steps for observation in step.observations),
            input_tokens=used.input_tokens,
            output_tokens=sum(turn.output_tokens for turn in turns),
            tokens=outcome.tokens,
            model_seconds=round(sum(step.model_seconds for step in steps), 4),
            tool_seconds=round(sum(step.tool_seconds for step in steps), 4),
            reward_seconds=round(reward_seconds, 4),
            cached_tokens=used.cached_tokens,
            reasoning_tokens=used.reasoning_tokens,
            cost=used.cost,
        )


_NO_TREE = msgspec.Raw(b"null")
_tree = msgspec.json.Decoder(Tree)


class Line(msgspec.Struct, frozen=True):
    """A line of `rollouts.jsonl`. Its tree stays text until someone asks for it."""

    position: int
    task_id: str
    sample: int
    score: Score | None
    usage: Usage = Usage()
    tree: msgspec.Raw = _NO_TREE
    grading: int = 0
    """The manifest's, when the score was given."""
    update: int | None = None
    """In online training, the update that it was sampled for, from 1."""

    @classmethod
    def of(
        cls,
        position: int,
        task: Task,
        sample: int,
        outcome: Outcome,
        score: Score | None,
        *,
        tools: tuple[ToolSpec, ...] | None = None,
        reward_seconds: float = 0.0,
    ) -> "Line":
        """`tools` are the manifest's, which a line need not repeat."""
        tree = msgspec.Raw(encode(flatten(outcome, tools)))
        return cls(position, task.id, sample, score, Usage.of(outcome, reward_seconds), tree)

    @property
    def generated(self) -> bool:
        return self.tree != _NO_TREE


@dataclass(frozen=True)
class Record:
    """One rollout of a run. Once it is generated it never changes: later scores are kept beside it."""

    task: Task
    score: Score | None
    """The newest. `None` if the task has no answer key."""
    line: Line = field(repr=False)
    tools: tuple[ToolSpec, ...] = field(repr=False)

    @property
    def position(self) -> int:
        """The task's place in the run, from 0."""
        return self.line.position

    @property
    def sample(self) -> int:
        return self.line.sample

    @property
    def usage(self) -> Usage:
        return self.line.usage

    @property
    def status(self) -> Status:
        return self.score.verdict if self.score else "ungraded"

    @property
    def reward(self) -> float | None:
        return self.score.reward if self.score else None

    @cached_property
    def stamp(self) -> str:
        """Tells it from another attempt at the same rollout, by its counts and timings."""
        return derive_id(encode(self.usage).decode())

    @cached_property
    def outcome(self) -> Outcome | None:
        """`None` if generating it failed, and then the score's reason says how."""
        try:
            return rebuild(_tree.decode(self.line.tree), self.tools) if self.line.generated else None
        except (ValueError, KeyError, RecursionError) as error:
            raise UsageError(
                f"The steps of the task {self.task.id!r}, sample {self.sample}, are damaged ({error!r}). Delete that "
                "line of rollouts.jsonl, and resume the run to sample it again."
            ) from error

    @property
    def trajectory(self) -> Trajectory | None:
        return self.outcome.trajectory if self.outcome else None


@dataclass(frozen=True)
class LazyRecord(Record):
    """A record whose steps stay on the disk, and are read whenever they are asked for. Its line lacks them."""

    load: Callable[[], Outcome | None] = field(repr=False)

    @classmethod
    def of(cls, record: Record, load: Callable[[], Outcome | None]) -> "LazyRecord":
        line = msgspec.structs.replace(record.line, tree=msgspec.Raw(b"{}") if record.line.generated else _NO_TREE)
        return cls(record.task, record.score, line, record.tools, load)

    @property
    def outcome(self) -> Outcome | None:
        return self.load()


@dataclass(frozen=True, slots=True)
class Group:
    """A task with its rollouts so far, by sample number."""

    position: int
    task: Task
    records: list[Record]
