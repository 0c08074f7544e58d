"""`workings index`: documents in, a folder for `--index` out."""

from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from workings.cli.terminal import plain


def index(*paths: Path, out: Path, dense: bool | None = None, model: str | None = None) -> None:
    """Index documents, so that an agent can search them.

    Give the index to `chat`, `ask` or `run` with `--index`. If you run the command again, it updates only what has
    changed. For example:

        workings index docs --out out/index
        workings chat --index out/index

    Args:
        paths: Files and folders of text, web pages, PDF, Office files, tables, notebooks, source code and JSON.
        out: The folder to save the index in.
        dense: Whether to add embeddings. By default, a new index has them if the `dense` extra is installed.
        model: The sentence-transformers model that makes the embeddings, such as a multilingual one.
    """
    from workings.tools import index_files

    errors = Console(stderr=True, soft_wrap=True)
    columns = ("{task.description:<9}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    stages: dict[str, TaskID] = {}
    with Progress(*columns, console=errors) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        update = index_files(paths, out, dense=dense if dense is False else model or dense, progress=show)
    for problem in update.problems:
        errors.print(plain(f"Not indexed: {problem}", "yellow"))
    files = f"{update.read:,} read, {update.unchanged:,} unchanged, {update.removed:,} removed"
    method = f"BM25 and {update.model}" if update.model else "BM25"
    Console(soft_wrap=True).print(plain(f"{out} holds {update.passages:,} passages ({method}). Files: {files}."))
