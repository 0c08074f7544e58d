"""`Grader`: picks each task's verifier, and adds up weighted rewards while keeping every part.

A sum is known only when all its parts are, so one unscored part leaves the rollout unscored.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from workings import sandboxes
from workings.common.concurrency import together
from workings.common.loading import explain, load, source_of
from workings.common.seeds import derive_id
from workings.errors import InfrastructureError, UsageError
from workings.policies.base import Policy
from workings.rewards.base import Score, Verifier
from workings.rewards.environment import FinalStateVerifier, step_rewards
from workings.rewards.function import FunctionVerifier
from workings.rewards.judge import settle
from workings.rewards.registry import VERIFIERS, VerifierInputs, verifier_for
from workings.task import Task
from workings.tools.calling import call_function
from workings.tools.redaction import hide_secrets
from workings.tools.resource import Resource
from workings.trace import StopReason, Trajectory

if TYPE_CHECKING:
    from workings.sandboxes import Sandbox

Reward = str | Verifier | Callable[..., Any]
"""`auto`, a verifier's name, `name:argument`, `file.py:name`, a function or a verifier. Text may end in `=WEIGHT`."""
Rewards = Reward | Iterable[Reward | tuple[Reward, float]] | Mapping[Reward, float]

AUTO = "auto"
REWARD_SECONDS = 120


@dataclass(frozen=True, slots=True)
class _Term:
    name: str
    verifier: Verifier | None
    """`None` stands for each task's own."""
    weight: float = 1.0
    shaping: bool = False
    spec: str = ""
    digest: str = ""
    """Of the file that the spec names, so that an edited reward is another reward."""


class Grader:
    """Scores trajectories. The reward is the weighted sum, and the verdict is that of the first reward listed.

    Args:
        rewards: By default `auto`, the verifier that follows from each task. Shaping alone is added to that.
        sandbox: Where code and checkers run. Without one, the grader opens its own when it first needs it.
        judge: The model that applies rubrics. It stays the caller's to close.
        seconds: The time that a reward of your own gets for one rollout, which is then unscored. By default 120.
        judge_undecided: Ask the judge about the answers that the rules can neither accept nor rule out.
    """

    def __init__(
        self,
        rewards: Rewards = (),
        *,
        sandbox: "Resource[Sandbox] | None" = None,
        judge: Policy | None = None,
        seconds: float | None = None,
        judge_undecided: bool = False,
    ) -> None:
        if judge_undecided and judge is None:
            raise UsageError("--judge-undecided needs a judge: give --judge-model, or judge= in Python.")
        self._referee = judge if judge_undecided else None
        if seconds is not None and not seconds > 0:
            raise UsageError(f"The time limit of a reward must be above 0, not {seconds}.")
        self._seconds = seconds or REWARD_SECONDS
        self._own_sandbox = grading_sandbox()
        self._inputs = VerifierInputs(sandbox or self._own_sandbox, judge)
        self._built_in: dict[str, Verifier] = {}
        terms = sorted((self._term(*each) for each in _weighted(rewards)), key=lambda term: term.shaping)
        if not terms or terms[0].shaping:
            terms.insert(0, _Term(AUTO, None, spec=AUTO))
        self._terms = terms

    @property
    def uses_auto(self) -> bool:
        """Whether each task's own verifier is among the rewards."""
        return any(term.spec == AUTO for term in self._terms)

    def describe(self) -> list[dict[str, Any]]:
        """The rewards and their weights, as JSON for a run's record."""
        return [
            {"reward": term.spec, "weight": term.weight}
            | ({"file_digest": term.digest} if term.digest else {})
            | ({"judge_undecided": True} if self._referee else {})
            for term in self._terms
        ]

    def instruction(self, task: Task) -> str:
        """What to tell the model about the form of its answer."""
        said = (verifier.instruction(task) for _, verifier in self._parts(task).values())
        return "\n".join(dict.fromkeys(filter(None, said)))

    async def check(self, task: Task) -> None:
        """Raise `UsageError` if the task cannot be scored as asked. A task with no key passes: it is ungraded."""
        for _, verifier in self._parts(task).values():
            await verifier.check(task)

    async def prove(self, task: Task) -> None:
        """As `check`, and then each verifier tries the key on replies whose verdict is known."""
        for _, verifier in self._parts(task).values():
            await verifier.check(task)
            if prove := getattr(verifier, "prove", None):
                await prove(task)

    async def score(self, task: Task, trajectory: Trajectory) -> Score | None:
        """The score, or `None` if the task is ungraded."""
        parts = self._parts(task)
        if not parts:
            return None
        if trajectory.stop_reason is StopReason.CANCELLED:
            return Score.unscored("the episode was cancelled")
        if "steps" not in parts and self.uses_auto and step_rewards(trajectory):
            parts["steps"] = 1.0, self._task_verifier("steps")
        scores = await together(
            _score(name, each, task, trajectory, self._seconds) for name, (_, each) in parts.items()
        )
        if self._referee:
            scores = [await settle(self._referee, task, trajectory, score) for score in scores]
        weights = [weight for weight, _ in parts.values()]
        return scores[0] if weights == [1] else _combined(dict(zip(parts, scores, strict=True)), weights)

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._own_sandbox.aclose)
            for verifier in [*self._built_in.values(), *(term.verifier for term in self._terms if term.verifier)]:
                stack.push_async_callback(verifier.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _term(self, reward: Reward, weight: float | None) -> _Term:
        if weight is not None and not (isinstance(weight, int | float) and math.isfinite(weight)):
            raise UsageError(f"The weight of the reward {reward} must be a finite number, not {weight!r}.")
        term = self._named(reward) if isinstance(reward, str) else _own(reward)
        return term if weight is None else replace(term, weight=float(weight))

    def _named(self, spec: str) -> _Term:
        name, colon, argument = spec.partition(":")
        if spec == AUTO:
            return _Term(AUTO, None, spec=AUTO)
        if entry := VERIFIERS.get(name):
            if colon and not entry.argument:
                raise UsageError(f"The reward {name} takes nothing after a colon. For a weight, write {name}=0.5.")
            verifier = entry.make(replace(self._inputs, argument=argument))
            digest = file_digest(argument) if "FILE" in entry.argument else ""
            return _Term(name, verifier, entry.weight, entry.shaping, spec, digest)
        if not colon:
            raise UsageError(f"There is no reward {spec!r}. Give file.py:name or one of: auto, {', '.join(VERIFIERS)}.")
        source, _, name = spec.rpartition(":")
        return replace(_own(load(spec), name), spec=spec, digest=file_digest(source))

    def _parts(self, task: Task) -> dict[str, tuple[float, Verifier]]:
        """Each reward's weight and verifier under a name of its own, or nothing for an ungraded task."""
        parts: dict[str, tuple[float, Verifier]] = {}
        for term in self._terms:
            name = term.name if term.verifier else verifier_for(task)
            if name is None:
                return {}
            verifier = term.verifier or self._task_verifier(name)
            parts[f"{name}#{len(parts) + 1}" if name in parts else name] = term.weight, verifier
        return parts

    def _task_verifier(self, name: str) -> Verifier:
        # Only built-in names count here: a row of a downloaded data set must not be able to load code.
        if name not in self._built_in:
            known = [each for each, entry in VERIFIERS.items() if not entry.shaping]
            if name not in known:
                raise UsageError(f"There is no verifier {name!r}. A task can name: {', '.join(known)}.")
            self._built_in.setdefault(name, VERIFIERS[name].make(self._inputs))
        return self._built_in[name]


def file_of_reward(reward: str) -> str:
    """The file that a reward's text names, if any."""
    spec = str(_split_weight(reward)[0])
    name, _, argument = spec.partition(":")
    return source_of(spec) if name not in VERIFIERS else argument if "FILE" in VERIFIERS[name].argument else ""


def file_digest(source: str) -> str:
    path = Path(source).expanduser()
    return derive_id(repr(path.read_bytes().splitlines())) if path.is_file() else ""


def _weighted(rewards: Rewards) -> Iterable[tuple[Reward, float | None]]:
    if isinstance(rewards, Mapping):
        return rewards.items()
    listed = [rewards] if isinstance(rewards, str) or not isinstance(rewards, Iterable) else rewards
    return [each if isinstance(each, tuple) else _split_weight(each) for each in listed]


def _split_weight(reward: Reward) -> tuple[Reward, float | None]:
    if not isinstance(reward, str) or "=" not in reward:
        return reward, None
    spec, _, weight = reward.rpartition("=")
    try:
        return spec.strip(), float(weight)
    except ValueError:
        if ":" in weight or "/" in weight:  # The sign is part of a path.
            return reward, None
        raise UsageError(f"In the reward {reward!r}, the weight after '=' is not a number.") from None


def _own(reward: object, name: str | None = None) -> _Term:
    name = name or getattr(reward, "__name__", type(reward).__name__)
    if isinstance(reward, type) and issubclass(reward, Verifier):
        reward = reward()
    if isinstance(reward, Verifier):
        return _Term(name, reward, spec=f"<{name}>")
    if not callable(reward):
        raise UsageError(f"The reward {name} is a {type(reward).__name__}, and not a function or a verifier.")
    return _Term(name, FunctionVerifier(reward, name), spec=f"<{name}>")


async def _score(name: str, verifier: Verifier, task: Task, trajectory: Trajectory, seconds: float) -> Score:
    # Built-in verifiers have limits of their own, which leave out the wait for a sandbox or a judge.
    timed = trajectory.world is not None and trajectory.world.times_its_reward
    users_code = isinstance(verifier, FunctionVerifier) or (isinstance(verifier, FinalStateVerifier) and not timed)
    built_in = type(verifier).__module__.startswith("workings.") and not users_code
    clock = asyncio.timeout(None if built_in or math.isinf(seconds) else seconds)
    try:
        async with clock:
            scoring = verifier.score(task, trajectory) if built_in else call_function(verifier.score, task, trajectory)
            score: Score = await scoring
        if score.verdict == "unscored" or score.reward is None:
            return replace(score, verdict="unscored", reward=None, reason=hide_secrets(score.reason))
        return score if math.isfinite(score.reward) else Score.unscored(f"{name} gave {score.reward}", score.answer)
    except UsageError:
        raise
    except InfrastructureError as error:
        return Score.unscored(str(error))
    except Exception as error:
        if clock.expired():
            return Score.unscored(f"{name} took more than {seconds:g} seconds. See --reward-seconds.")
        return Score.unscored(f"{name} raised {explain(error)}")


def _combined(parts: dict[str, Score], weights: list[float]) -> Score:
    first = next(iter(parts.values()))
    whole = replace(first, parts=parts, diff="", model_judged=any(part.model_judged for part in parts.values()))
    rewards = [part.reward for part in parts.values() if part.reward is not None]
    if len(rewards) < len(parts):
        reason = "; ".join(f"{name}: {part.reason}" for name, part in parts.items() if part.reward is None)
        return replace(whole, verdict="unscored", reward=None, reason=reason)
    return replace(whole, reward=math.fsum(weight * reward for weight, reward in zip(weights, rewards, strict=True)))


def grading_sandbox(kind: str | None = None, image: str | None = None) -> "Resource[Sandbox]":
    """A sandbox for grading alone. It preloads nothing, which halves the cost of a fresh interpreter."""
    return Resource(lambda: sandboxes.open_sandbox(kind or "auto", image=image, preload=()))
