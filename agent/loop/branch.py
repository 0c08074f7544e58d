"""A live position in the step tree: a step, with the tools' state as it was there."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from workings.common.seeds import derive_seed
from workings.environments.replay import OnProblem, replay
from workings.environments.state import EnvironmentState
from workings.errors import UsageError
from workings.events import Listener
from workings.loop.compaction import Compaction
from workings.loop.episode import Approver, Budget, Episode
from workings.policies.base import Policy, Sampling
from workings.tools.base import Session
from workings.tools.world import World
from workings.trace import Step, StopReason, Trajectory, sampled_tokens
from workings.turn import Message

Prompt = str | Iterable[Message]


@dataclass(slots=True)
class Branch:
    """Made by `Agent.start` or `Agent.resume`. Close it, or use `async with`, to free its state."""

    step: Step
    state: EnvironmentState
    seed: int
    """With the id of the step, this seeds the next turn."""
    policy: Policy
    sampling: Sampling
    budget: Budget
    approve: Approver | None = None
    hears_user: bool = True
    """Whether the environment's user, if it has one, answers turns with no call."""
    endings: dict[str, World] | None = None
    """If set, this branch and its forks leave their worlds here when they close at an ending, by the last step's id."""
    compaction: Compaction | None = None
    """Makes room when the context fills. Without it, the episode ends there."""

    @property
    def trajectory(self) -> Trajectory:
        return Trajectory(self.step, world=self.state.world)

    @property
    def done(self) -> bool:
        return self.step.stop_reason is not None

    def ending(self, leaf: Step) -> Trajectory:
        """The path to a leaf, with its world if a branch left that in `endings`."""
        return Trajectory(leaf, world=self.endings.get(leaf.id) if self.endings else None)

    async def advance(
        self,
        steps: int | None = None,
        *,
        tokens: int | None = None,
        paragraphs: bool = False,
        listener: Listener | None = None,
    ) -> Trajectory:
        """Take some steps, or go on to the end. With `paragraphs`, each paragraph of a turn is a step.

        `tokens` narrows the budget for this call. After a cancellation or a failure, the branch stands at its last
        whole step.
        """
        from workings.loop.graph import advance  # LangGraph is slow to import, and many commands never take a step.

        if self.done or steps == 0:
            return self.trajectory
        episode = self.episode(listener)
        if tokens is not None:
            limit = tokens + sampled_tokens(self.step.reply())
            episode.budget = replace(self.budget, tokens=min(limit, self.budget.tokens or limit))
        episode.paragraphs, episode.steps_wanted = paragraphs, steps or float("inf")
        episode.hears_user = self.hears_user and self.state.scenario.replies
        try:
            await advance(episode)
        except asyncio.CancelledError:
            if episode.leaf.stop_reason is None:
                episode.leaf = episode.leaf.child(self.seed, stop_reason=StopReason.CANCELLED)
            raise
        finally:
            self.step = episode.leaf
        return self.trajectory

    def episode(self, listener: Listener | None = None) -> Episode:
        """What `think` and `act` work with, from this step on."""
        model = self.policy, self.sampling, self.budget
        return Episode(self.step, *model, self.state, self.seed, self.approve, listener, compaction=self.compaction)

    def say(self, prompt: Prompt) -> None:
        """Add a user's message, which starts a new budget."""
        messages = as_messages(prompt)
        self.step = self.step.child(repr(messages), inputs=messages)

    async def fork(self, key: str | int, how: Callable[[Session], Awaitable[Session]] | None = None) -> "Branch":
        """An independent branch at this step, whose samples differ from those of any other `key`.

        A fork is speculative, so it has no approver: it never makes a call that changes the outside world.
        `how` stands in for each session's own `fork`.
        """
        return self.moved_to(await (self.state.fork(how) if how else self.state.fork()), key)

    def moved_to(self, state: EnvironmentState, key: str | int) -> "Branch":
        """A fork that has the given state. A branch that is of no more use can hand over its own, and save the copy."""
        return replace(self, state=state, seed=derive_seed(self.seed, self.step.id, key), approve=None)

    async def replay(self, steps: Sequence[Step], on_problem: OnProblem | None = None) -> None:
        """Move along recorded steps, making their stateful calls again and checking what those give."""
        await replay(self.state, steps, on_problem)
        await self.state.release_world()
        self.step = steps[-1] if steps else self.step

    async def close(self) -> None:
        if self.endings is not None and self.done and self.state.world and self.step.id not in self.endings:
            self.endings[self.step.id], self.state.world = self.state.world, None
        await self.state.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def as_messages(prompt: Prompt, *, optional: bool = False) -> tuple[Message, ...]:
    listed = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    messages = tuple(listed) if isinstance(listed, Iterable) else (listed,)
    if not (messages or optional) or not all(isinstance(message, dict) and "role" in message for message in messages):
        raise UsageError("A prompt is a string, or a list of messages that each have a 'role' and a 'content'.")
    return messages
