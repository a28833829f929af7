"""Where the table in a CSV file begins, and what separates its cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pgm_engine.data.decimals import marks
from pgm_engine.data.labels import fold

SEPARATORS = ("\t", ";", ",")
"""In order of preference, as commas often stand inside the cells that the others separate."""
HEAD_ROWS = 30
"""How many rows are looked at to find the header."""


class Header(NamedTuple):
    separator: str
    row: int


def find_header(head: str, split: Callable[[str], list[list[str]]], names: set[str]) -> Header:
    """`split` gives the rows of `head` under a separator, and `names` are the model's columns, folded."""

    def candidate(separator: str) -> tuple[tuple[int, bool, int], Header]:
        rows = split(separator)

        def known(row: int) -> int:
            return len(names.intersection(map(fold, rows[row])))

        row = _below_titles(rows)
        if names and not known(row):
            row = max([row, *range(len(rows))], key=known)
        width = len(rows[row])
        even = sum(len(cells) == width for cells in rows[row:])
        return (known(row), width > 1, even), Header(separator, row)

    # A tab that does not occur leaves one column, whose commas may be decimal.
    tried = [s for s in SEPARATORS if s in head or (s == "\t" and "," not in head.partition("\n")[0])]
    return max(map(candidate, tried), key=lambda pair: pair[0])[1]


def extent(cells: list[str]) -> int:
    """How many cells a row has, without the empty ones at its end."""
    size = len(cells)
    while size and not cells[size - 1].strip():
        size -= 1
    return size


def _below_titles(rows: list[list[str]]) -> int:
    """The first row below titles of one cell, and below any narrower block that an empty row sets apart."""
    extents = list(map(extent, rows))
    filled = [size for size in extents if size]
    usual = sorted(filled[len(filled) // 2 :] or [0])[len(filled) // 4]
    start = next((k for k, size in enumerate(extents) if size > 1 or size >= usual > 0), 0)
    for k in range(start + 1, len(rows)):
        if not extents[k - 1] and max(extents[:k]) < extents[k] >= usual:
            start = k
    if all(marks(cell) for cell in rows[start] if cell):  # one column with decimal commas looks like this
        return next((k for k, size in enumerate(extents) if size), 0)
    return start
