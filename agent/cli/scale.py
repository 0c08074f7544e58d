"""The options that say how much runs at once, and where."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from workings.common.flags import flags
from workings.errors import UsageError
from workings.runs.generation.batch import open_pool
from workings.runs.runner import Runner
from workings.runs.scheduling.pool import Concurrency, Pool
from workings.runs.settings.run import RunSettings

MAX_SENT_BYTES = 64 << 20


@flags("Concurrency")
@dataclass(frozen=True, kw_only=True)
class Scale(Concurrency):
    ray: Annotated[list[str] | None, Parameter(consume_multiple=(0, 1))] = None
    """Run on a Ray cluster. Give its address, or `auto` for the one that this machine belongs to. With no value, this
    uses RAY_ADDRESS, or else starts a cluster on this machine."""
    ray_workers: int | None = None
    """How many Ray workers to start. By default, one for every four CPUs, and at least one on each node."""

    def pool(self, settings: RunSettings) -> AbstractAsyncContextManager[Pool]:
        limits = Concurrency(concurrency=self.concurrency, max_episodes=self.max_episodes)
        if self.ray is None:
            if self.ray_workers is not None:
                raise UsageError("--ray-workers needs --ray.")
            return open_pool(settings.build, limits)
        if settings.sources.record:
            raise UsageError(
                "--record cannot be used with --ray, because each worker would write its own file. Record without Ray."
            )
        address = self.ray[0] if self.ray else os.environ.get("RAY_ADDRESS") or "local"
        files = {path: path.read_bytes() for path in _named_files(settings)}
        return open_pool(partial(_build_on_worker, settings, Path.cwd(), files), limits, address, self.ray_workers)


def _named_files(settings: RunSettings) -> Iterator[Path]:
    """The files that are named by a relative path, with the modules beside those that are Python."""
    for path in settings.files():
        if not path.is_absolute() and path.stat().st_size <= MAX_SENT_BYTES:
            yield from filter(Path.is_file, path.parent.glob("*.py")) if path.suffix == ".py" else [path]


def _build_on_worker(settings: RunSettings, folder: Path, files: dict[Path, bytes]) -> Runner:
    """Work in the user's folder if this node has it, and otherwise among copies of the files that were named."""
    if folder.is_dir() and all((folder / p).is_file() and (folder / p).read_bytes() == files[p] for p in files):
        os.chdir(folder)
        return settings.build()
    copies = tempfile.TemporaryDirectory(prefix="workings-")
    folder = Path(copies.name, *folder.parts[1:])
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    runner = settings.build()
    runner.resources.callback(copies.cleanup)
    return runner
