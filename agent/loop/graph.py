"""The ReAct loop: one LangGraph graph that serves the library, chat, batch, search and labels."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Final, TypedDict

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command

from workings.errors import UsageError
from workings.loop.episode import Episode, act, hear, think
from workings.loop.gc_headroom import headroom
from workings.policies.base import Request
from workings.trace import Step, StopReason

_INTERRUPTED = "A tool called interrupt(), and nothing can resume it. Run the agent through as_graph()."
_SILENT: Final = "custom"
"""Nothing writes to this stream, so choosing it spares the cost of streaming the state."""
_sharing = ContextVar("sharing", default=False)


class State(TypedDict):
    step: Step
    """The leaf, which is always a whole step."""


async def react(state: State, runtime: Runtime[Episode]) -> Command[Any]:
    """Think, then act or hear the user.

    A callback handler, such as a tracer, sees one step of the graph for each step of the tree. With none, the steps
    follow one another in here, since going round the graph for each would be a fifth of an episode's CPU.
    """
    episode = runtime.context
    await _take_steps(episode, just_one=_watched())
    return Command(update={"step": episode.leaf}, goto=() if _over(episode) else "react")


async def _take_steps(episode: Episode, *, just_one: bool = False) -> None:
    while True:
        step = await think(episode, episode.leaf)
        if step.turn and step.turn.calls and step.stop_reason is None:
            await act(episode, step)
        elif step.stop_reason is StopReason.ANSWER and episode.hears_user:
            await hear(episode, step)
        else:
            episode.record(step)
        if just_one or _over(episode):
            return
        await asyncio.sleep(0)  # A model and tools that never wait must not keep other episodes from their turn.


def _over(episode: Episode) -> bool:
    return episode.leaf.stop_reason is not None or episode.steps_wanted <= 0


def _watched() -> bool:
    return bool(getattr(get_config().get("callbacks"), "handlers", None))


builder = StateGraph(State, context_schema=Episode)
builder.add_node(react, destinations=("react",))
builder.add_edge(START, "react")
# Steps are kept by our callers, so a surrounding graph's checkpointer is not inherited.
graph = builder.compile(name="react", checkpointer=False)


async def advance(episode: Episode) -> Step:
    """Run the graph from the episode's leaf. The budget ends it, so LangGraph's own limit is put out of reach."""
    if episode.spans:
        first = Request(episode.leaf, episode.sampling, episode.seed)
        return await episode.spans.episode(first, episode.policy, lambda: _invoke(episode))
    return await _invoke(episode)


async def _invoke(episode: Episode) -> Step:
    with headroom:
        if _sharing.get():
            await _take_steps(episode)
        else:
            await graph.ainvoke(
                {"step": episode.leaf}, {"recursion_limit": 2**31}, context=episode, stream_mode=_SILENT
            )
    if not _over(episode):
        raise UsageError(_INTERRUPTED)
    return episode.leaf


class _Work(TypedDict):
    work: Callable[[], Awaitable[None]]


async def rollouts(state: _Work) -> None:
    token = _sharing.set(not _watched())
    try:
        await state["work"]()
    except GraphInterrupt:
        raise UsageError(_INTERRUPTED) from None
    finally:
        _sharing.reset(token)


_shared = StateGraph(_Work).add_node(rollouts).add_edge(START, "rollouts").compile(name="rollouts", checkpointer=False)


async def in_one_invocation(work: Callable[[], Awaitable[None]]) -> None:
    """Do work that advances many short branches. Entering a graph costs more than a step, so they share one entry.

    A callback handler still sees each of them as a graph of its own.
    """
    await _shared.ainvoke({"work": work}, stream_mode=_SILENT)
