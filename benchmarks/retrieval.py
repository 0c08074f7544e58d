"""Retrieval quality on public sets, and speed beside bare bm25s.

    python -m benchmarks.retrieval [quality] [speed]

The sets are read from WORKINGS_TEST_DATA. Settings were tuned on even query ids only. The first run embeds about
5,000 texts, and later ones read them from the cache.
"""

import itertools
import json
import math
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import bm25s
import Stemmer

from benchmarks.tables import table
from workings.apis import Catalog
from workings.tools import Index, index_files

Judged = list[tuple[int, str, set[Any]]]
"""Each query's id, text and relevant items."""
Search = Callable[[str, int], Sequence[Hashable]]

MODES = {"Workings, base install": False} | ({"Workings, dense": True} if find_spec("sentence_transformers") else {})
PASSAGES = 100_000
APIS = 50_000


class BareBM25:
    """bm25s as its documentation recommends, with English stop words and stemming."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.stemmer = Stemmer.Stemmer("english")
        self.index = bm25s.BM25()
        self.index.index(self.tokenize(texts), show_progress=False)

    def tokenize(self, texts: Sequence[str]) -> Any:
        return bm25s.tokenize(texts, stopwords="en", stemmer=self.stemmer, show_progress=False)

    def search(self, query: str, k: int) -> Any:
        return self.index.retrieve(self.tokenize([query]), k=k, show_progress=False).documents[0]


def read_rows(path: Path) -> list[Any]:
    with path.open(encoding="utf-8") as file:
        return list(map(json.loads, file))


def cranfield(data: Path) -> tuple[dict[str, str], Judged]:
    def fields(name: str, key: str, value: str) -> dict[str, str]:
        text = (data / "cranfield" / name).read_text(encoding="utf-8")
        pairs = re.findall(rf"<{key}>(.*?)</{key}>.*?<{value}>(.*?)</{value}>", text, re.DOTALL)
        return {id.strip(): " ".join(body.split()) for id, body in pairs}

    judgements = [line.split() for line in (data / "cranfield/cranqrel.trec.txt").read_text().splitlines()]
    queries = [
        (int(id), text, {document for topic, _, document, grade in judgements if topic == id and int(grade) > 0})
        for id, text in fields("cran.qry.xml", "num", "title").items()
    ]
    return fields("cran.all.1400.xml", "docno", "text"), queries


def hotpotqa(data: Path) -> tuple[dict[str, str], Judged]:
    texts = {
        row["title"]: f"{row['title']}\n{''.join(row['sentences'])}"
        for row in read_rows(data / "hotpotqa/corpus.jsonl")
    }
    rows = json.loads((data / "hotpotqa/hotpot_dev_distractor_sample.json").read_bytes())
    return texts, [(n, row["question"], {title for title, _ in row["supporting_facts"]}) for n, row in enumerate(rows)]


def toolbench_queries(data: Path) -> Judged:
    rows = [row for path in sorted(data.glob("toolbench/G*.json")) for row in json.loads(path.read_bytes())]
    return [(row["query_id"], row["query"], set(map(tuple, row["relevant APIs"]))) for row in rows]


def document_searches(texts: dict[str, str]) -> dict[str, Search]:
    ids, bare = list(texts), BareBM25(list(texts.values()))

    def ours(index: Index) -> Search:
        return lambda query, k: [hit.id for hit in index.search(query, k)]

    searches: dict[str, Search] = {"bm25s": lambda query, k: [ids[row] for row in bare.search(query, k)]}
    return searches | {name: ours(Index.build(texts, dense=dense)) for name, dense in MODES.items()}


def api_searches(path: Path) -> dict[str, Search]:
    rows = read_rows(path)
    ids = [(row["tool_name"], row["api_name"]) for row in rows]
    bare = BareBM25([f"{r['category_name']} {r['tool_name']} {r['api_name']} {r['api_description']}" for r in rows])

    def ours(catalog: Catalog) -> Search:
        return lambda query, k: [(hit.tool_name, hit.api_name) for hit in catalog.search(query, k)]

    searches: dict[str, Search] = {"bm25s": lambda query, k: [ids[row] for row in bare.search(query, k)]}
    return searches | {name: ours(Catalog.load(path, dense=dense)) for name, dense in MODES.items()}


def ndcg(found: Sequence[Hashable], relevant: Collection[Hashable], k: int) -> float:
    """With binary gains. An item that is returned twice counts once."""
    gain = sum(1 / math.log2(found.index(item) + 2) for item in relevant if item in found)
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(k, len(relevant))))


def ndcg_table(title: str, searches: dict[str, Search], queries: Judged, k: int) -> None:
    rows = []
    for name, search in searches.items():
        scores = [(id % 2, ndcg(search(text, k), relevant, k)) for id, text, relevant in queries]
        means = (statistics.mean(s for parity, s in scores if parity in part) for part in ({0, 1}, {0}, {1}))
        rows.append([name, *(f"{mean:.3f}" for mean in means)])
    table(f"{title}, NDCG@{k} ({len(queries)} queries)", ["Method", "All", "Even ids (tuned)", "Odd ids"], rows)


def quality(data: Path) -> None:
    texts, queries = cranfield(data)
    ndcg_table("Cranfield", document_searches(texts), queries, 10)
    ndcg_table("ToolBench", api_searches(data / "toolbench/catalog.jsonl"), toolbench_queries(data), 5)
    texts, queries = hotpotqa(data)
    rows = []
    for name, search in document_searches(texts).items():
        found = [(search(text, 10), relevant) for _, text, relevant in queries]
        recalls = (statistics.mean(len(want & set(hits[:k])) / len(want) for hits, want in found) for k in (2, 5, 10))
        rows.append([name, *(f"{recall:.3f}" for recall in recalls)])
    table(f"HotpotQA, supporting-paragraph recall ({len(queries)} questions)", ["Method", "@2", "@5", "@10"], rows)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def query_milliseconds(searches: Sequence[Callable[[str, int], Any]], queries: Sequence[str]) -> list[float]:
    """Medians. The searches take turns, so that noise falls on all alike."""
    times = [[timed(lambda s=search, q=query: s(q, 5))[0] for search in searches] for query in queries * 3]
    return [1000 * statistics.median(column) for column in zip(*times, strict=True)]


def passage_speed(data: Path, folder: Path, size: int) -> list[list[str]]:
    """On passages of four real sentences each, drawn at random."""
    rng = random.Random(0)
    sentences = [sentence for row in read_rows(data / "hotpotqa/corpus.jsonl") for sentence in row["sentences"]]
    texts = [" ".join(rng.sample(sentences, 4))[:1200] for _ in range(size)]
    (folder / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    bare_build, bare = timed(lambda: BareBM25(texts))
    build, _ = timed(lambda: Index.build(dict(enumerate(texts)), dense=False).search("born"))
    index_files(folder / "corpus.jsonl", folder / "index", dense=False)
    opening, index = timed(lambda: Index.open(folder / "index"))
    bare_query, query = query_milliseconds([bare.search, index.search], [text for _, text, _ in hotpotqa(data)[1]])
    return [
        [f"Query, {size:,} passages", f"{query:.2f} ms", f"{bare_query:.2f} ms", f"{query / bare_query:.2f}"],
        [f"Build, {size:,} passages", f"{build:.2f} s", f"{bare_build:.2f} s", f"{build / bare_build:.2f}"],
        [f"Open, {size:,} passages", f"{opening * 1000:.0f} ms", "", ""],
    ]


def catalog_speed(data: Path, folder: Path) -> list[list[str]]:
    """On ToolBench's rows, repeated under new tool names."""
    rows = read_rows(data / "toolbench/catalog.jsonl")
    copies = (row | {"tool_name": f"{row['tool_name']} {copy}"} for copy in itertools.count() for row in rows)
    (folder / "apis.jsonl").write_text("".join(json.dumps(row) + "\n" for row in itertools.islice(copies, APIS)))
    loading, catalog = timed(lambda: Catalog.load(folder / "apis.jsonl", dense=False))
    first, _ = timed(lambda: catalog.search("weather"))
    (query,) = query_milliseconds([catalog.search], [text for _, text, _ in toolbench_queries(data)[:50]])
    return [
        [f"Load {APIS:,} APIs", f"{loading:.1f} s", "", ""],
        ["First search, which builds their index", f"{first:.1f} s", "", ""],
        ["Later searches", f"{query:.1f} ms", "", ""],
    ]


def speed(data: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        rows = [row for size in (1000, PASSAGES) for row in passage_speed(data, Path(name), size)]
        rows += catalog_speed(data, Path(name))
    table("Search by words", ["Work", "Workings", "bm25s", "Ratio of times"], rows)


if __name__ == "__main__":
    if "WORKINGS_TEST_DATA" not in os.environ:
        sys.exit("Set WORKINGS_TEST_DATA to the folder of public data sets.")
    for part in sys.argv[1:] or ["quality", "speed"]:
        {"quality": quality, "speed": speed}[part](Path(os.environ["WORKINGS_TEST_DATA"]))
