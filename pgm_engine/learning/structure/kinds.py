"""What a column holds, judged from its values alone: categories, a measurement, or nothing to learn from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import Gaussian
from pgm_engine.data.columns import factorize
from pgm_engine.data.csv_file import CsvFile
from pgm_engine.data.decimals import marks
from pgm_engine.data.labels import as_text, is_missing
from pgm_engine.data.settling import settle
from pgm_engine.data.source import Source
from pgm_engine.model import Node
from pgm_engine.model.cuts import as_float

Kind = Literal["category", "measurement", "binned", "ignored"]

_FEW_VALUES = 12
"""So many numbers may well be codes, such as those of a rating or of the months."""
_MANY_LABELS = 20
_FEW_ROWS = 8
"""In fewer rows than this, a category may well have a different value in each."""
_GLANCE = 64
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|zip|(zip|post|postal)?code|phone))$|[a-z](Id|ID|Code)$")
_EXACT = 2**53
"""A float would round a longer integer, so that is a code."""
_DIGITS = re.compile(r"\d+")
_PADDED = re.compile(r"0\d+")
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d|\d\d?([-/.])\d\d?\1\d\d")

Column = Sequence[tuple[Source, int]]
"""Its position in each table that has it."""


class Unusable(NamedTuple):
    """Why a column is neither categories nor a measurement."""

    cause: str
    strays: tuple[str, ...] = ()
    """The few words that keep it from being a measurement."""


def plain_measurements(file: CsvFile) -> list[str]:
    """The columns whose first rows show them to be measurements, which parse far quicker as numbers."""
    fractions = (
        [x for x in cells if ("." in x or "," in x) and marks(x)] for cells in file.distinct(_GLANCE)
    )
    return [name for name, own in zip(file.header, fractions, strict=True) if len(own) > _FEW_VALUES]


def guess_kind(name: str, column: Column) -> Kind | Unusable:
    """An empty column is "ignored"."""
    if any(source.declares(k) for source, k in column):
        return _as_labels(name, *_distinct(column), declared=True)
    first = column[0][0].columns[column[0][1]]
    if first.dtype.kind == "f":  # the commonest measurement shows itself at once, and is never sorted
        head = {x for x in np.asarray(first[:_GLANCE], np.float64).tolist() if x % 1 > 0}
        if len(head) > _FEW_VALUES:
            return "measurement"
    for source, k in column:
        _settle(source, k, name)
    values, counts = _distinct(column)
    cells = np.fromiter(map(as_float, values), np.float64, len(values))
    numbers = np.unique(cells[np.isfinite(cells)])
    if np.abs(numbers).max(initial=0) > _EXACT and all(_DIGITS.fullmatch(str(x).strip()) for x in values):
        return _as_labels(name, values, counts)
    words = [values[k] for k in np.flatnonzero(np.isnan(cells)) if not is_missing(values[k])]
    if not _is_measurement(numbers, counts.sum()):
        return _as_labels(name, values, counts)
    padded = any(isinstance(x, str) and _PADDED.fullmatch(x) for x in values)
    whole = not (numbers % 1).any()
    if (whole and (padded or _CODE_NAME.search(name))) or 4 * len(words) > len(values):
        return _as_labels(name, values, counts)
    if words:
        strays = tuple(as_text(word).strip() for word in words)
        return Unusable(f"has {strays[0]!r} among its numbers, at {_place(column, words[0])}", strays)
    # So many whole numbers in so short a range would not all differ by chance.
    dense = np.ptp(numbers) < len(values) * np.clip(len(values) / 30, 1.2, 5)
    if whole and dense and counts.max() == 1 and len(values) >= _FEW_ROWS:
        return Unusable("numbers the rows")
    return "measurement"


def _is_measurement(numbers: Floats, cells: int) -> bool:
    """From the distinct numbers. A short column has few of those, and shows itself by seldom repeating."""
    least = 3 if (numbers % 1).any() else 6
    return len(numbers) > _FEW_VALUES or (len(numbers) >= least and 2 * len(numbers) > cells)


def _as_labels(name: str, values: list[object], counts: Ints, declared: bool = False) -> Kind | Unusable:
    """A column that the user `declared` a categorical is doubted only if it hardly ever repeats."""
    if not values:
        return "ignored"
    texts, cells = list(map(as_text, values[:_GLANCE])), int(counts.sum())
    if not declared and len(values) > _FEW_VALUES and all(map(_DATE.match, texts)):
        return Unusable("holds dates")
    many = not declared and len(values) > max(_MANY_LABELS, cells / 10)
    if many and np.median([len(text.split()) for text in texts]) > 4:
        return Unusable("holds free text")
    unique = len(values) == cells >= _FEW_ROWS or len(values) > max(_MANY_LABELS, 0.9 * cells)
    if unique or (many and _CODE_NAME.search(name)):
        return Unusable(f"has {len(values):,} different values in {cells:,} cells")
    return "category"


def _settle(source: Source, position: int, name: str) -> None:
    """Read "1,200" as a number only among many numbers, as among few it may be a list."""
    if source.columns[position].dtype.kind in "OU":
        texts = list(map(as_text, factorize(source.columns[position])[1][:_GLANCE]))
        numeric = sum(bool(marks(text)) for text in texts) > max(_FEW_VALUES, len(texts) / 2)
        settle(source, position, Node(name, cpd=Gaussian()) if numeric else Node(name))


def _distinct(column: Column) -> tuple[list[object], Ints]:
    """The values that are not missing, and how many cells hold each."""
    counts: dict[object, int] = {}
    for source, k in column:
        numbers, values = factorize(source.columns[k])
        held = np.bincount(numbers.astype(np.intp) % max(len(values), 1), minlength=len(values)).tolist()
        markers, literal = source.markers, source.markers.chosen or source.declares(k)
        for value, count in zip(values, held, strict=True):
            gap = not value.strip() if literal and isinstance(value, str) else is_missing(value)
            if count and not gap and not markers.lists(value):
                key = value if isinstance(value, str | float | int) else as_text(value)
                counts[key] = counts.get(key, 0) + count
    return list(counts), np.array(list(counts.values()), dtype=np.intp)


def _place(column: Column, value: object) -> str:
    """The first row that has a value."""
    rows = ((s, np.flatnonzero(pd.Series(s.columns[k]).map(as_text) == as_text(value))) for s, k in column)
    return next(source.where(int(own[0])) for source, own in rows if len(own))
