"""A chat's folder: an ordinary run, with a task for each prompt and a rollout for each reply, undone ones included.

`chat.json` says which of them make up the conversation. It is replaced last, so it never names what is not there.
"""

import hashlib
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
from platformdirs import user_data_path

from workings.cli.chat.attachments import Attachments
from workings.cli.chat.exchange import Exchange, Part
from workings.cli.chat.session import History
from workings.common.encoding import encode
from workings.errors import UsageError
from workings.rewards.base import Score
from workings.runs.store.annotations import ReplyVerdict, annotations_log
from workings.runs.store.files import replacing
from workings.runs.store.records import Line, Manifest, Record
from workings.runs.store.run import ROLLOUTS, Run
from workings.runs.store.tree import Tree, flatten, rebuild
from workings.runs.store.trust import remember
from workings.runs.store.writer import RunWriter, claim, task_line
from workings.task import Task

FORMAT_VERSION = 2
CHAT = "chat.json"
ATTACHMENTS = "attachments"

_Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}$")]
_Files = dict[str, _Digest]
"""The digest of each attached file, by name."""


class _Version(msgspec.Struct):
    format_version: int


class _SavedExchange(msgspec.Struct):
    question: str
    files: _Files
    note: str
    parts: Annotated[list[tuple[int, int] | _Digest], msgspec.Meta(min_length=1)]
    """The place of each rollout in this run, or the digest of one that was inherited."""


class _SavedChat(_Version):
    seed: int
    attempts: int
    attached: _Files
    exchanges: list[_SavedExchange]
    context: Annotated[int, msgspec.Meta(gt=0)] | None = None
    clears: list[int] = []
    paths: dict[str, str] = {}
    originals: _Files = {}
    folders: dict[str, str] = {}
    pictures: list[str] = []


def home() -> Path:
    """Where chats and the typing history are kept. Only their owner may read it."""
    folder = user_data_path("workings") / "chats"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def new_folder() -> Path:
    return home() / f"{datetime.now():%Y-%m-%d-%H%M%S}-{os.getpid()}"


def latest_folder() -> Path:
    latest = max(home().glob(f"*/{CHAT}"), key=lambda path: path.stat().st_mtime_ns, default=None)
    if latest is None:
        raise UsageError(f"There is no chat to resume in {home()}. If it is elsewhere, name its folder.")
    return latest.parent


def create(path: Path, data: bytes) -> None:
    """Write a file of the sandbox's on this machine. Raises `FileExistsError` rather than overwrite."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(data)


def _require_unused(folder: Path) -> None:
    if (folder / CHAT).exists():
        raise UsageError(f"{folder} holds a chat already. Continue it with --resume, or name a new folder.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is in use. A chat needs a new or empty folder.")


def claim_chat(folder: Path, resume: bool) -> AbstractContextManager[object]:
    """Be a folder's only writer. One that was made for a chat in which nothing was said is removed."""
    if not resume:
        _require_unused(folder)
    elif not (folder / CHAT).is_file():
        raise UsageError(f"{folder} is not a saved chat: it has no {CHAT}.")
    return claim(folder)


class Saved:
    """Writes a chat to a folder that has been claimed."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder = folder
        self._manifest = manifest
        self._writer: RunWriter | None = None
        self._tasks: dict[str, int] = {}
        self._samples: Counter[int] = Counter()
        self._digests: dict[bytes, str] = {}

    @property
    def exists(self) -> bool:
        return (self.folder / CHAT).exists()

    def load(self) -> History:
        """Read the chat, and go on from where its files end."""
        chat, run = _read(self.folder / CHAT), Run(self.folder)
        was, now = (f"{p.model} ({p.engine}, {p.tool_format})" for p in (run.manifest.policy, self._manifest.policy))
        if was != now:
            raise UsageError(
                f"This chat was with {was}, not {now}. Resume it with its own model, and then use /model to switch."
            )
        self._writer = RunWriter.open(self.folder, self._manifest, run)
        records: dict[tuple[int, int], Record] = {}
        for position, task in enumerate(run.tasks()):
            self._tasks[task.id] = position
            for record in run.group(position, task).records:
                records[position, record.sample] = record
                self._samples[position] = record.sample + 1

        def part(place: tuple[int, int] | str) -> Part:
            if isinstance(place, str):
                (steps,) = self._load_files({"copy of a reply": place}).values()
                try:
                    return Part(rebuild(msgspec.json.decode(steps, type=Tree)), inherited=steps)
                except (ValueError, KeyError, RecursionError) as error:
                    raise UsageError(f"{self.folder} is damaged: {ATTACHMENTS}/{place} is not a reply.") from error
            with suppress(UsageError):  # Its advice, to sample the rollout again, is for a batch.
                if (record := records.get(place)) and record.outcome:
                    return Part(record.outcome, saved_as=place)
            raise UsageError(f"{self.folder} is damaged: {ROLLOUTS} lacks a readable reply that {CHAT} names.")

        exchanges = [
            Exchange(each.question, self._load_files(each.files), each.note, list(map(part, each.parts)))
            for each in chat.exchanges
        ]
        known = Attachments(chat.paths, self._load_files(chat.originals), chat.folders, chat.pictures)
        attached = self._load_files(chat.attached)
        return History(chat.seed, exchanges, attached, chat.attempts, chat.context, known, chat.clears)

    def save(self, history: History) -> None:
        """Write what is new. After a failure, the next call takes up what is left."""
        if not (history.exchanges or self.exists):
            return
        exchanges = [
            _SavedExchange(
                each.question,
                self._save_files(each.files),
                each.note,
                [self._store(p.inherited) if p.inherited else p.saved_as or self._add(turn, p) for p in each.parts],
            )
            for turn, each in enumerate(history.exchanges, 1)
        ]
        self._open()
        attached, known = self._save_files(history.attached), history.attachments
        chat = _SavedChat(
            FORMAT_VERSION,
            history.seed,
            history.attempts,
            attached,
            exchanges,
            history.context,
            history.clears,
            known.paths,
            self._save_files(known.originals),
            known.folders,
            known.pictures,
        )
        with replacing(self.folder / CHAT) as draft:
            draft.write_bytes(encode(chat) + b"\n")

    def inherit(self, history: History) -> None:
        """Save another folder's chat here. Its replies do not become rollouts of this run, whose model may differ."""
        copies = [
            replace(each, parts=[Part(part.outcome, inherited=encode(flatten(part.outcome))) for part in each.parts])
            for each in history.exchanges
        ]
        self.save(replace(history, exchanges=copies))
        history.exchanges = copies

    def copy_to(self, folder: Path) -> None:
        if folder.resolve().is_relative_to(self.folder.resolve()):
            raise UsageError("A copy of the chat cannot go inside the chat's own folder. Name another folder.")
        _require_unused(folder)
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        remember(folder, self._manifest.settings)

    def rate(self, exchange: Exchange, good: bool) -> None:
        """Record a person's verdict on a reply that has been saved."""
        if not exchange.parts[-1].saved_as:
            raise UsageError("That reply belongs to the chat that this one branched from. Rate it there, or /retry.")
        position, sample = exchange.parts[-1].saved_as
        run = Run(self.folder)
        task = next(islice(run.tasks(), position, None))
        record = next(record for record in run.group(position, task).records if record.sample == sample)
        with annotations_log(run).writing() as log:
            log.add(record, ReplyVerdict(source="chat", good=good))

    def _open(self) -> RunWriter:
        self._writer = self._writer or RunWriter.open(self.folder, self._manifest)
        return self._writer

    def _add(self, turn: int, part: Part) -> tuple[int, int]:
        """Replies to the same prompt are samples of one task, so that they can be compared."""
        root = part.outcome.trajectory.steps[0]
        task = Task(f"turn-{turn}-{root.origin.group[:8]}", root.inputs)
        writer = self._open()
        if task.id not in self._tasks:
            writer.add_tasks([task_line(task)])
            self._tasks[task.id] = len(self._tasks)
        position, manifest = self._tasks[task.id], writer.run.manifest
        score = None if part.failure is None else Score.unscored(part.failure)
        line = Line.of(position, task, self._samples[position], part.outcome, score, tools=manifest.tools)
        with writer.appending():
            writer.add_rollout(task, line)
        self._samples[position] += 1
        part.saved_as = position, line.sample
        writer.update(seconds=manifest.seconds + line.usage.model_seconds + line.usage.tool_seconds)
        return part.saved_as

    def _save_files(self, files: Mapping[str, bytes]) -> _Files:
        return {name: self._store(data) for name, data in files.items()}

    def _store(self, data: bytes) -> str:
        """A torn file does no harm: nothing names it yet, and it is written again before anything does."""
        if data not in self._digests:
            digest = hashlib.sha256(data).hexdigest()
            (self.folder / ATTACHMENTS).mkdir(exist_ok=True)
            with (self.folder / ATTACHMENTS / digest).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            self._digests[data] = digest
        return self._digests[data]

    def _load_files(self, digests: _Files) -> dict[str, bytes]:
        files = {}
        for name, digest in digests.items():
            path = self.folder / ATTACHMENTS / digest
            if not path.is_file() or hashlib.sha256(data := path.read_bytes()).hexdigest() != digest:
                raise UsageError(f"{self.folder} is damaged: the attached {name} is missing or changed. It was {path}.")
            files[name], self._digests[data] = data, digest
        return files


def _read(path: Path) -> _SavedChat:
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Version).format_version
        if version in (1, FORMAT_VERSION):
            return msgspec.json.decode(text, type=_SavedChat)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    raise UsageError(
        f"{path} has format version {version}, and this Workings reads up to {FORMAT_VERSION}. Open it with the "
        "release that saved it, or a later one."
    )
