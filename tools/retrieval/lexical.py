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

from workings.tools.retrieval.terms import query_terms, split_words, stems

Scores = NDArray[np.float32]
Rows = NDArray[np.intp]

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # It turns its own debug messages on.

_KEY_TERMS = 32
_KEY_TERM = np.dtype([("term", np.int32), ("weight", np.float32)])


class Bm25Index:
    def __init__(self, bm25: bm25s.BM25, distinct: bool = False) -> None:
        self._bm25 = bm25
        self._distinct = distinct

    @classmethod
    def build(cls, texts: Iterable[str], *, distinct: bool = False) -> Self:
        """With `distinct`, a term that a query repeats counts once."""
        words: defaultdict[str, int] = defaultdict(count().__next__)
        ids: list[int] = []
        lengths = []
        for text in texts:
            # A text with no words gets the empty one, which no query has, so that every text has a key term.
            ids.extend(map(words.__getitem__, found := split_words(text) or [""]))
            lengths.append(len(found))
        terms: defaultdict[str, int] = defaultdict(count().__next__)
        term_of = np.array([terms[term] for term in stems(list(words))], np.int64)
        bm25 = bm25s.BM25()
        bm25.vocab_dict, bm25.nonoccurrence_array = dict(terms) or {"": 0}, None
        bm25.scores = _matrix(bm25, term_of[np.fromiter(ids, np.int32, len(ids))], np.array(lengths, np.int64))
        return cls(bm25, distinct)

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
        found = self._bm25.get_tokens_ids(query_terms(query))
        terms = sorted(set(found)) if self._distinct else found
        matrix = self._bm25.scores
        scores, starts = np.zeros(matrix["num_docs"], np.float32), matrix["indptr"].item
        # As `get_scores_from_ids`, whose one pass for each term is most of a query on a small index.
        if parts := [slice(starts(term), starts(term + 1)) for term in terms]:
            rows, weights = (np.concatenate([matrix[name][part] for part in parts]) for name in ("indices", "data"))
            np.add.at(scores, rows, weights)
        return scores

    def likeness(self, rows: Rows) -> Scores:
        """The cosine between the key terms of each pair of these texts, with 0 for a text and itself."""
        keys = self._key_terms.take(rows, axis=0)
        terms = keys["term"].astype(np.intp)
        # Each term is renamed to one of its places among the keys. The last entry of the table is for the term -1.
        table = np.empty(len(self._bm25.vocab_dict) + 1, np.int32)
        table[terms] = np.arange(terms.size, dtype=np.int32).reshape(terms.shape)
        names = table[terms].astype(np.intp)
        # Only a term that two texts share matters. Each of those gets a column, and the rest go to column 0.
        shared = np.bincount(names.ravel()) > 1
        columns = shared.cumsum()
        vectors = np.zeros((len(rows), columns[-1] + 1), np.float32)
        vectors[np.arange(len(rows))[:, None], (columns * shared)[names]] = keys["weight"]
        vectors[:, 0] = 0
        # Row by row: one product of matrices would wake BLAS's threads, which can take longer than the whole query.
        cosines: Scores = (vectors[:, None] @ vectors.T)[:, 0]
        np.fill_diagonal(cosines, 0)
        return cosines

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


def _matrix(bm25: bm25s.BM25, terms: NDArray[np.int64], lengths: NDArray[np.int64]) -> dict[str, Any]:
    """The weights that `bm25.index` would give, for all texts at once in place of a loop over them."""
    size = len(lengths)
    cells, counts = np.unique(terms << 32 | np.repeat(np.arange(size), lengths), return_counts=True)
    columns, rows = cells >> 32, cells.astype(np.int32)
    spread = np.bincount(columns, minlength=len(bm25.vocab_dict))
    rarity = np.log1p((size - spread + 0.5) / (spread + 0.5))
    damping = bm25.k1 * (1 - bm25.b + bm25.b * lengths * size / max(len(terms), 1))
    weights = (rarity[columns] * counts / (counts + damping[rows])).astype(np.float32)
    return {"data": weights, "indices": rows, "indptr": np.append(0, spread.cumsum()), "num_docs": size}
