"""BM25 over a list of texts, and how alike their words are. A saved one is mapped into memory, never rebuilt."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self

import bm25s
import numpy as np
from numpy.typing import NDArray

from workings.tools.retrieval.terms import query_terms, text_terms

Scores = NDArray[np.float32]
Rows = NDArray[np.intp]

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # It turns its own debug messages on.

_KEY_TERMS = 32
_KEY_TERM = np.dtype([("term", np.int32), ("weight", np.float32)])


class Lexical:
    def __init__(self, bm25: bm25s.BM25) -> None:
        self._bm25 = bm25

    @classmethod
    def build(cls, texts: Iterable[str]) -> Self:
        vocabulary: defaultdict[str, int] = defaultdict(count().__next__)
        # A text with no words gets the empty term, which no query has. bm25s cannot index nothing.
        ids = [list(map(vocabulary.__getitem__, text_terms(text) or [""])) for text in texts]
        bm25 = bm25s.BM25(csc_backend="auto")
        bm25.index((ids or [[vocabulary[""]]], dict(vocabulary)), create_empty_token=False, show_progress=False)
        return cls(bm25)

    @classmethod
    def open(cls, folder: Path) -> Self:
        bm25 = bm25s.BM25.load(folder, mmap=True, show_progress=False)
        for name in ("data", "indices", "indptr"):  # Slices of a plain array cost far less than those of a memmap.
            bm25.scores[name] = np.asarray(bm25.scores[name])
        lexical = cls(bm25)
        lexical._key_terms = np.asarray(np.load(folder / "key_terms.npy", mmap_mode="r"))
        return lexical

    def save(self, folder: Path) -> None:
        self._bm25.save(folder, show_progress=False)
        np.save(folder / "key_terms.npy", self._key_terms)

    def scores(self, query: str) -> Scores:
        """A score for each text: 0 where it shares no term with the query."""
        scores: Scores = self._bm25.get_scores_from_ids(self._bm25.get_tokens_ids(query_terms(query)))
        return scores

    def likeness(self, rows: Rows) -> Scores:
        """The cosine between the key terms of each pair of these texts."""
        keys = self._key_terms[rows]
        terms, columns = np.unique(keys["term"].ravel(), return_inverse=True)
        vectors = np.zeros((len(rows), len(terms)), np.float32)
        vectors[np.arange(len(rows))[:, None], columns.reshape(keys.shape)] = keys["weight"]
        return vectors @ vectors.T

    @cached_property
    def _key_terms(self) -> NDArray[Any]:
        """Each text's heaviest terms, as a unit vector. Unused places hold the term -1, with no weight."""
        matrix = self._bm25.scores
        rows, weights = matrix["indices"], matrix["data"]
        terms = np.repeat(np.arange(len(matrix["indptr"]) - 1, dtype=np.int32), np.diff(matrix["indptr"]))
        # Positive floats sort as their bits do, so one key orders by row and then by falling weight.
        order = np.argsort((rows.astype(np.int64) << 32) - weights.view(np.int32), kind="stable")
        sizes = np.bincount(rows, minlength=matrix["num_docs"])
        places = np.arange(_KEY_TERMS)
        used = places < sizes[:, None]
        picked = order[np.where(used, (np.cumsum(sizes) - sizes)[:, None] + places, 0)]
        keys = np.empty(used.shape, _KEY_TERM)
        keys["term"], keys["weight"] = np.where(used, terms[picked], -1), weights[picked] * used
        keys["weight"] /= np.linalg.norm(keys["weight"], axis=1, keepdims=True)
        return keys
