"""A problem to solve, with its answer key kept apart from what the agent may see."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from workings.turn import Message


@lru_cache(1024)
def canonical(name: object) -> str:
    """A column's name without its letter case and spacing: `Task ID` is `task_id`."""
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


class Columns(dict[str, Any]):
    """Cells under their own names. A canonical name, as a function's parameter would spell it, finds one too."""

    def __missing__(self, name: str) -> Any:
        for own, value in self.items():
            if canonical(own) == name:
                return value
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or any(canonical(own) == name for own in self)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


@dataclass(frozen=True, slots=True)
class Key:
    """What a verifier needs. It never reaches a prompt, a tool or an interpreter that the policy uses."""

    gold: tuple[str, ...] = ()
    """The reference answer. With several, any one of them is right."""
    tests: str | None = None
    """Python source: `assert` statements, or a HumanEval `check` function."""
    entry_point: str | None = None
    """The function that `check` is given."""
    setup: str = ""
    """The task's own source that the tests may use: imports, helpers, HumanEval's prompt."""
    cases: tuple[tuple[str, str], ...] = ()
    """Pairs of standard input and expected standard output."""
    calls: tuple[dict[str, Any], ...] | None = None
    """Expected calls, each `{function: {parameter: [allowed values]}}`. Empty means "call nothing"."""
    rubric: str | None = None
    numbers: tuple[str, ...] = ()
    """For Countdown: what an expression must use to reach the reference."""


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    messages: tuple[Message, ...]
    key: Key = Key()
    choices: tuple[str, ...] = ()
    """The options of a multiple-choice question, lettered from A. The messages already show them."""
    functions: tuple[dict[str, Any], ...] = ()
    """Schemas of functions with no bodies. They stand in for the agent's tools, and the first turn is the answer."""
    verifier: str | None = None
    """Names the verifier, where it should not follow from the key."""
    extra: dict[str, Any] = field(default_factory=dict)
    """The row's other columns as they were given, for a user's own reward. For an environment, all its columns."""
    answer_form: str = ""
    """How the prompt itself asks for the answer to be marked, as `<answer>%s</answer>`. We then add no instruction."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "extra", Columns(self.extra))

    @property
    def columns(self) -> dict[str, Any]:
        """A fresh copy of those columns, for `reset(**task.columns)`, so that no rollout sees another's changes."""
        return copy.deepcopy(dict(self.extra))

    @property
    def question(self) -> str:
        return question_in(self.messages)


def question_in(messages: Sequence[Message]) -> str:
    """The last thing that the user said."""
    return next((str(message.get("content", "")) for message in reversed(messages) if message["role"] == "user"), "")
