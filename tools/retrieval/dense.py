"""Embeddings and reranking, by sentence-transformers. A model loads on first use, and a text is embedded once."""

import hashlib
import logging
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workings.tools.cache import cache_path
from workings.tools.errors import UsageError, missing_extra

Vectors = NDArray[np.float32]

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_BATCH = 256
_lock = threading.RLock()  # Models load once, and their tokenizers cannot be shared between threads.
_log = logging.getLogger(__name__)


def choose_model(dense: bool | str | None) -> str | None:
    """The model to embed with. `None` asks for the default if it can be had, and a name or `True` insists."""
    if dense is None:
        return DEFAULT_MODEL if find_spec("sentence_transformers") and usable(DEFAULT_MODEL) else None
    return DEFAULT_MODEL if dense is True else dense or None


@cache
def usable(model: str) -> bool:
    """Whether a model loads. If not, the reason is logged once."""
    try:
        _load("SentenceTransformer", model)
    except UsageError as error:
        _log.warning("Searching by words alone. %s", error)
        return False
    return True


def understands(model: str, query: str) -> bool:
    """The default model knows the Latin script only. Its vectors for any other are noise, and would bury matches."""
    return model != DEFAULT_MODEL or 2 * sum(c.isalpha() and c > "\u024f" for c in query) < sum(map(str.isalnum, query))


def embed_queries(model: str, queries: Sequence[str]) -> Vectors:
    return _encode(model, "encode_query", queries)


def embed_texts(model: str, texts: Sequence[str], progress: Callable[[int], None] | None = None) -> Vectors:
    """Unit vectors, from the cache where it has them. `progress` is told how many are done."""
    keys = [hashlib.sha256(f"{model}\0{text}".encode(errors="replace")).digest()[:16] for text in texts]
    with closing(_open_cache()) as store:
        select = "SELECT key, vector FROM vectors WHERE key = ?"
        found = dict(row for key in keys for row in store.execute(select, (key,)))
        # Texts of like length share a batch, so that little of it is padding.
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        waiting = sorted(missing, key=lambda key: len(missing[key]))
        for start in range(0, len(waiting), _BATCH):
            batch = waiting[start : start + _BATCH]
            vectors = _encode(model, "encode_document", [missing[key] for key in batch])
            made = dict(zip(batch, map(np.ndarray.tobytes, vectors), strict=True))
            found |= made
            with suppress(sqlite3.OperationalError), store:  # A full or busy cache costs only time.
                store.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", made.items())
            if progress:
                progress(len(texts) - len(waiting) + start + len(batch))
    return np.frombuffer(b"".join(found[key] for key in keys), np.float32).reshape(len(keys), -1)


def cross_scores(model: str, pairs: Sequence[tuple[str, str]]) -> list[float]:
    """How well each text answers its query, by a model that reads the two together."""
    with _lock:
        scores = _load("CrossEncoder", model).predict([tuple(map(_valid, p)) for p in pairs], show_progress_bar=False)
    return [float(score) for score in scores]


def _encode(model: str, method: str, texts: Sequence[str]) -> Vectors:
    with _lock:
        encode = getattr(_load("SentenceTransformer", model), method)
        vectors = encode(list(map(_valid, texts)), normalize_embeddings=True, show_progress_bar=False)
    return np.asarray(vectors, np.float32)


def _valid(text: str) -> str:
    """Without lone surrogates, which tokenizers refuse, and no longer than any model reads."""
    return text[:32_000].encode(errors="replace").decode()


def _open_cache() -> sqlite3.Connection:
    path = cache_path("vectors-1.sqlite")
    create = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        return sqlite3.connect(path, timeout=30).execute(create).connection
    except (OSError, sqlite3.Error) as error:
        _log.warning("Embeddings will not be kept, since %s cannot be used: %s", path, error)
        return sqlite3.connect(":memory:").execute(create).connection


_models: dict[tuple[str, str], Any] = {}


def _load(kind: str, model: str) -> Any:
    with _lock:
        if (kind, model) not in _models:
            try:
                import sentence_transformers
                from transformers.utils.logging import disable_progress_bar
            except ImportError as error:
                raise missing_extra("Search by meaning", "dense") from error
            disable_progress_bar()
            load = partial(getattr(sentence_transformers, kind), model_kwargs={"use_kernels": False})
            _models[kind, model] = _fetch(load, model)
        return _models[kind, model]


def _fetch(load: Callable[..., Any], model: str) -> Any:
    with suppress(Exception):  # A copy on disk needs no network.
        return load(model, local_files_only=True)
    try:
        return load(model)
    except Exception as error:
        raise UsageError(f"The model {model} cannot be loaded: {error}") from error
