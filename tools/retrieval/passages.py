"""Passages, and how a document is cut into them. No word is lost in the cutting."""

from collections.abc import Iterator
from dataclasses import dataclass

PASSAGE_CHARS = 1200
"""About as much as a small embedding model reads."""

_BREAKS = (("\n#",), ("\n\n",), (". ", ".\n", "? ", "! ", "。", "！", "？"), ("\n",), (" ", "，"))


@dataclass(frozen=True, slots=True)
class Passage:
    id: str
    text: str
    source: str
    """Where a reader can find it: a file and page, a title or an address."""
    continues: bool = False
    """Whether the next passage of the index is from the same document."""


@dataclass(frozen=True, slots=True)
class Hit:
    id: str
    text: str
    score: float
    source: str


def chunks(text: str) -> Iterator[str]:
    """Pieces of at most `PASSAGE_CHARS`, each ending at the strongest break in its second half."""
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARS
        if end < len(text):
            # Near the end the cut moves back, so that the last piece is no scrap.
            end = min(end, len(text) - PASSAGE_CHARS // 6)
            places = (max(text.rfind(mark, start + PASSAGE_CHARS // 2, end) for mark in marks) for marks in _BREAKS)
            end = next((place + 1 for place in places if place >= 0), end)
        if piece := text[start:end].strip():
            yield piece
        start = end
