"""A training job's folder. It holds a loadable model only once the job is finished, and is never shared by two jobs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from workings.common.encoding import encode
from workings.errors import UsageError
from workings.runs.store.files import replacing
from workings.tools.locks import exclusive

FORMAT_VERSION = 1
RECORD = "training.json"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self._record = path / RECORD
        self._job: dict[str, Any] = {}
        if path.exists() and not self._record.exists() and (path.is_file() or any(path.glob("[!.]*"))):
            raise UsageError(f"{path} holds something other than a training job. Give another --out.")

    @contextmanager
    def claim(self, job: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
        """Hold the folder for a job, which must be the one that began there. Gives its record, unless it is new."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._job = msgspec.json.decode(encode(job))
        with exclusive(self.path):
            before = self._read()
            if before.get("log") is None and not self.last_checkpoint():
                self._write(None)  # Nothing was learned here yet, so a mended command may start afresh.
                yield None
                return
            # A setting that only one of them has came with a later release.
            if changed := [name for name, value in self._job.items() if before["job"].get(name, value) != value]:
                raise UsageError(
                    f"{self.path} was trained with another {', '.join(changed)}. "
                    "Repeat that command to resume it, or give another --out."
                )
            self._job = before["job"]
            yield before

    def last_checkpoint(self) -> str | None:
        """A trainer writes its state last, so a checkpoint whose state cannot be read was cut short."""
        states = self.checkpoints.glob("checkpoint-*/trainer_state.json")
        for state in sorted(states, key=lambda state: -int(state.parent.name.rpartition("-")[2])):
            try:
                msgspec.json.decode(state.read_bytes())
            except ValueError:
                continue
            return str(state.parent)
        return None

    @contextmanager
    def finishing(self, log: list[dict[str, Any]]) -> Iterator[Path]:
        """Gives a place to save the model in. Its configuration, without which nothing loads it, is moved in last."""
        draft = self.checkpoints / "final"
        shutil.rmtree(draft, ignore_errors=True)
        yield draft
        for weights in draft.rglob("*.safetensors"):  # They are written for their owner alone, whatever the umask.
            shutil.copymode(draft / "config.json", weights)
        for part in sorted(draft.iterdir(), key=lambda part: part.name == "config.json"):
            shutil.rmtree(self.path / part.name, ignore_errors=True)
            part.replace(self.path / part.name)
        self._write(log)
        # What else the trainer wrote there, such as TensorBoard's logs, stays.
        for finished in (draft, *self.checkpoints.glob("checkpoint-*")):
            shutil.rmtree(finished)
        (self.checkpoints / "README.md").unlink(missing_ok=True)
        if not any(self.checkpoints.iterdir()):
            self.checkpoints.rmdir()

    def _read(self) -> dict[str, Any]:
        if not self._record.exists():
            return {"job": {}}
        try:
            record = dict(msgspec.json.decode(self._record.read_text(encoding="utf-8-sig")))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{self._record} is damaged: {error}") from error
        if record.get("format_version") != FORMAT_VERSION:
            raise UsageError(f"{self._record} is not of format version {FORMAT_VERSION}, which this Workings reads.")
        return record

    def _write(self, log: list[dict[str, Any]] | None) -> None:
        with replacing(self._record) as draft:
            draft.write_bytes(encode({"format_version": FORMAT_VERSION, "job": self._job, "log": log}) + b"\n")
