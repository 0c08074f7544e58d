"""Which tasks of different runs are the same task.

Ids cannot say: a file with none has its row numbers for ids, so any two such files seem to hold the same tasks.
"""

import unicodedata
from collections.abc import Iterator, Sequence

import msgspec

from workings.common.encoding import encode
from workings.common.seeds import derive_id
from workings.runs.store.run import Run
from workings.sandboxes.guest.grading.tagged import pack
from workings.task import Key, Task


def fingerprint(task: Task) -> str:
    """It follows from what is asked and expected. A system message and spacing are no part of it.

    The other columns count where they are the task: with no key, or no question, an environment or reward reads them.
    """
    said = [(each["role"], _words(each.get("content"))) for each in task.messages if each["role"] != "system"]
    key = task.key
    columns = pack(dict(task.extra)) if key == Key() or not task.question else None
    parts = said, task.functions, key.gold, key.tests, key.cases, key.calls, columns
    return derive_id(msgspec.json.encode(msgspec.json.decode(encode(parts)), order="sorted").decode())


def _words(content: object) -> list[str]:
    return unicodedata.normalize("NFC", str(content)).split()


def begun(run: Run) -> Iterator[tuple[int, Task]]:
    """The tasks that have a rollout, with their positions."""
    return ((position, task) for position, task in enumerate(run.tasks()) if run.rollouts.has(position))


def unshared_tasks(runs: Sequence[Run]) -> list[int]:
    """For each run, how many of its tasks some other run lacks."""
    if len(runs) < 2:
        return [0] * len(runs)
    prints = [[fingerprint(task) for _, task in begun(run)] for run in runs]
    shared = set(prints[0]).intersection(*prints[1:])
    return [sum(each not in shared for each in own) for own in prints]
