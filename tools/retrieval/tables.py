"""The rows of a CSV file as text that stands alone: each cell follows its column's name."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

_SAMPLE_CHARS = 20_000
_NAME_CHARS = 100


def row_texts(text: str) -> Iterator[tuple[int, str]]:
    """Each row that holds anything, with its number in a spreadsheet. Rows above the header are given bare."""
    _, width, delimiter = max((*_shape(text[:_SAMPLE_CHARS], mark), mark) for mark in ",;\t|")
    header: list[str] = []
    for number, row in enumerate(csv.reader(io.StringIO(text), delimiter=delimiter), 1):
        cells = [cell.strip() for cell in row]
        if any(cells):
            pairs = zip_longest(header[: len(cells)], cells)
            # The header is a row like any other, since a file may have none.
            yield number, "\n".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)
        if not header and sum(map(bool, cells)) > width / 2:
            header = [cell[:_NAME_CHARS] for cell in cells]


def _shape(sample: str, delimiter: str) -> tuple[int, int]:
    """How many rows have the commonest width, and that width. `csv.Sniffer` is misled by a title above the header."""
    widths = Counter(len(row) for row in csv.reader(io.StringIO(sample), delimiter=delimiter) if row)
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
