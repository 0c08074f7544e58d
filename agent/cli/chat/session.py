"""A conversation that can be rewound. It knows nothing of the terminal.

However a turn ends, by cancellation or failure too, its exchange is left well formed, so the chat can be saved.
"""

import asyncio
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from pathlib import Path, PurePosixPath

from workings.agents.agent import Agent
from workings.cli.chat.attachments import Attachments, files_named, numbered
from workings.cli.chat.exchange import Exchange, Part
from workings.cli.chat.pictures import MAX_PICTURES, data_url, is_picture
from workings.cli.chat.state import ChatState
from workings.common.encoding import encodable
from workings.common.seeds import derive_seed
from workings.environments.replay import STATE_NOTE
from workings.environments.state import EnvironmentState
from workings.errors import UsageError
from workings.events import Event, Listener, StepFinished, TextDelta, ToolFinished, ToolStarted
from workings.loop.branch import Branch
from workings.policies.base import fitted
from workings.policies.messages import text_of
from workings.strategies.base import Outcome, Strategy
from workings.strategies.single import React
from workings.tools.retrieval.citations import unretrieved
from workings.trace import Step, StopReason, Trajectory
from workings.turn import Message, with_text

_NAMES_TOLD = 50


@dataclass(slots=True)
class History:
    """All of a chat that is saved."""

    seed: int
    exchanges: list[Exchange] = field(default_factory=list)
    attached: dict[str, bytes] = field(default_factory=dict)
    """Files that came after the last exchange."""
    attempts: int = 0
    """Episodes so far, undone ones too, so that each has a seed of its own."""
    context: int | None = None
    """Tokens to stay within, if the person has chosen that."""
    attachments: Attachments = field(default_factory=Attachments)
    clears: list[int] = field(default_factory=list)
    """How many exchanges there were at each `/clear`."""


@dataclass(slots=True)
class Chat:
    agent: Agent
    history: History
    state: ChatState
    context: int | None
    warn: Callable[[str], None]
    sees_pictures: bool = False
    _state_in_doubt: bool = False

    async def restore(self) -> None:
        """Rebuild the state of a history that was loaded."""
        self._offer_tools()
        self._report(await self.state.rewind(self.history.exchanges, self.history.attached))

    async def attach(self, given: Path) -> dict[str, bytes]:
        """Copy a file, a folder or a pattern's files into the sandbox, and return them by their names there.

        A file replaces only an earlier copy of itself. In a folder, one that has not changed here keeps its edits.
        """
        folder, paths = files_named(given)
        most = (await self.state.interpreter()).limits.disk_mb
        if sum(path.stat().st_size for path in paths) > most << 20:
            raise UsageError(f"Cannot attach {given}: the sandbox holds at most {most} MB.")
        contents = {path: path.read_bytes() for path in paths}
        known = self.history.attachments
        placed = replace(known, folders=dict(known.folders))
        place = placed.place(folder) if folder else PurePosixPath()
        names = {path: name for name, path in known.paths.items()}
        taken, there, files = set(known.paths), await self.state.checksums(), {}
        for path, data in contents.items():
            wanted = Path(encodable(str(place / (path.relative_to(folder) if folder else given.name))))
            # An equal file of unknown origin may be left from an /attach that was cancelled.
            free = (each for each in map(str, numbered(wanted)) if there.get(each) in (None, zlib.crc32(data)))
            name = names.get(str(path)) or next(each for each in free if each not in taken)
            taken.add(name)
            files[name], names[str(path)] = data, name
        fresh = {name: data for name, data in files.items() if not folder or known.originals.get(name) != data}
        await self.state.put(fresh)
        self.history.attached |= fresh
        known.folders, known.paths = placed.folders, {name: path for path, name in names.items()}
        known.originals |= fresh
        known.pictures += [] if given.is_dir() else [name for name in files if is_picture(name)]
        return files

    async def undo(self, turns: int = 1) -> list[Exchange]:
        """Take back the last exchanges, with what they did to the tools' state. Attached files stay."""
        history = self.history
        if turns > (count := len(history.exchanges)):
            raise UsageError(f"There {'is no turn' if not count else f'are not {turns} turns'} to take back.")
        earlier, undone = history.exchanges[:-turns], history.exchanges[-turns:]
        attached = {name: data for each in undone for name, data in each.files.items()} | history.attached
        problems = await self.state.rewind(earlier, attached)
        self._state_in_doubt = STATE_NOTE in undone[0].note
        self._report(problems)
        history.exchanges, history.attached = earlier, attached
        history.clears = [turn for turn in history.clears if turn <= len(earlier)]
        return undone

    async def ask(self, question: str, strategy: Strategy, listener: Listener) -> Exchange:
        history = self.history
        await self.state.checkpoint(len(history.exchanges))
        self._offer_tools()
        remembered = history.exchanges[max(history.clears, default=0) :]
        end = next((each.end for each in reversed(remembered) if each.end), None)
        notes = [self.state.opening] if self.state.opening and not end else []
        notes += self._files_note(end)
        notes += [STATE_NOTE] if self._state_in_doubt else []
        exchange = Exchange(encodable(question), history.attached, "\n".join(notes))
        message: Message = {"role": "user", "content": "\n\n".join(filter(None, (exchange.note, exchange.question)))}
        # Pictures that came with a question that had no reply have not been seen either.
        unanswered = takewhile(lambda each: not each.end, reversed(remembered))
        unseen = {name: data for each in unanswered for name, data in each.files.items()} | history.attached
        if urls := self._pictures(unseen):
            message["images"] = urls
        root = await self._root(end, message, strategy, listener)
        history.exchanges.append(exchange)
        history.attached, self._state_in_doubt = {}, False
        await self._reply(exchange, root, strategy, listener)
        return exchange

    def unretrieved_citations(self) -> list[str]:
        """The passages that the last answer cites, and no turn was shown."""
        exchanges = self.history.exchanges
        if all(tool.name != "search" for tool in exchanges[-1].trajectory.leaf.origin.tools):
            return []
        given = (message for each in exchanges for step in each.steps for message in step.own_messages())
        return unretrieved(exchanges[-1].trajectory.answer or "", [*exchanges[-1].trajectory.messages, *given])

    def _offer_tools(self) -> None:
        self.state.offer(bool(self.history.attachments.folders), self.sees_pictures)

    def _files_note(self, end: Step | None) -> list[str]:
        """An earlier mention of a file may have had no reply, or have been cleared or summarised away."""
        told = "".join(map(text_of, end.messages())) if end else ""
        earlier = (name for each in self.history.exchanges for name in islice(each.files, _NAMES_TOLD))
        names = list(dict.fromkeys([*self.history.attached, *(name for name in earlier if name not in told)]))
        more = f", and {len(names) - _NAMES_TOLD} more" if names[_NAMES_TOLD:] else ""
        return [f"[These files are in the working folder: {', '.join(names[:_NAMES_TOLD])}{more}]"] if names else []

    def _pictures(self, files: dict[str, bytes]) -> list[str]:
        names = [name for name in files if name in self.history.attachments.pictures] if self.sees_pictures else []
        urls = {name: data_url(files[name]) for name in names[:MAX_PICTURES]}
        if left := [name for name in names if not urls.get(name)]:
            self.warn(f"The model is shown {MAX_PICTURES} readable pictures at most. Only as a file: {', '.join(left)}")
        return list(filter(None, urls.values()))

    async def _root(self, end: Step | None, message: Message, strategy: Strategy, listener: Listener) -> Branch:
        """A new episode that opens with the conversation up to `end`, and then the message."""
        self.history.attempts += 1
        agent, live, seed = self.agent, self.state.live, derive_seed(self.history.seed, self.history.attempts)
        state = live if strategy.uses_tools or live.scenario.environment else EnvironmentState({}, seed)
        inputs = with_text([message], strategy.hint_for(False))
        root = agent.converse(agent.begin(state, inputs, seed))
        if end:
            # Room is made before the episode, so that the candidates of a search share one summary.
            step, sampling = end.child(seed, inputs=inputs), await fitted(root.sampling, root.policy)
            if root.compaction and (roomier := await root.compaction.make_room(step, root.policy, sampling, seed)):
                listener(StepFinished(step := roomier))
            recap, said = step.recap_in_force(), [each for each in step.messages() if each["role"] != "system"]
            if not self.sees_pictures:
                said = [{key: value for key, value in each.items() if key != "images"} for each in said]
            opening = agent.begin(state, said, seed).step
            root.step = replace(opening, recap=replace(recap, summarised=False, usage=None) if recap.length else None)
        return root

    async def _reply(self, exchange: Exchange, root: Branch, strategy: Strategy, listener: Listener) -> None:
        try:
            outcome = await _solve(root, strategy, listener)
        except (Exception, asyncio.CancelledError) as error:
            leaf = root.step if root.done else root.step.child("stopped", stop_reason=StopReason.CANCELLED)
            failure = str(error) if isinstance(error, Exception) else None
            exchange.parts.append(Part(Outcome(Trajectory(leaf), root.trajectory.output_tokens), failure))
            raise
        exchange.parts.append(Part(outcome))
        steps = outcome.trajectory.steps[1:]
        if not isinstance(strategy, React):
            for event in events_of(steps):
                listener(event)
        if outcome.searched:
            problems = ["The calls of the chosen answer were not all made again."]
            try:
                problems = await self.state.follow(steps)
            finally:
                self._report(problems)

    def _report(self, problems: list[str]) -> None:
        self._state_in_doubt |= bool(problems)
        if problems:
            more = f" ({len(problems) - 3} more)" if problems[3:] else ""
            self.warn(
                f"The state could not be rebuilt exactly, so variables may differ. {' '.join(problems[:3])}{more}"
            )


async def _solve(root: Branch, strategy: Strategy, listener: Listener) -> Outcome:
    """Only a single path can be shown as it is written."""
    if not isinstance(strategy, React):
        return await strategy.solve(root)
    trajectory = await root.advance(tokens=strategy.tokens, listener=listener)
    return Outcome(trajectory, trajectory.output_tokens)


def events_of(steps: Sequence[Step]) -> Iterator[Event]:
    """What a listener would have heard of these steps."""
    for step in steps:
        if step.turn and not step.paused:
            yield TextDelta(step.turn.thought, thinking=True)
            yield TextDelta(step.turn.content)
        for call, observation in step.results():
            yield ToolStarted(call)
            yield ToolFinished(call, observation)
        yield StepFinished(step)


def gist(text: str) -> str:
    words = " ".join(text[:200].split())
    return words if len(words) <= 40 else f"{words[:39]}…"
