"""A table from a file or a frame as `X` and `y`, with each column settled as numbers or as categories."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pgm_engine.data.columns import code_type, encode, to_floats
from pgm_engine.data.labels import Matcher, as_number
from pgm_engine.data.matching import name_list
from pgm_engine.data.reader import Reader, TableReading
from pgm_engine.data.settling import settle
from pgm_engine.data.source import Data, Source
from pgm_engine.errors import DataError, listing

MANY_LABELS = 20
"""Up to so many different values, a column is never suspected of being an id or a measurement."""


def typed_table(
    data: Data, target: str, categorical: Iterable[str], reading: TableReading
) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the classes of the rows that have a class. Columns with no name are left out."""
    reader = Reader(data, {}, reading)
    if reader.several:
        raise DataError("compare takes one table, not a list of them")
    (source,) = reader.sources
    goal = source.position(target)
    declared, skipped = (
        {source.position(name) for name in name_list(names)} for names in (categorical, reader.skipped)
    )
    names = [str(name).strip() for name in source.names]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"the column {repeated[0]!r} is repeated")
    y = pd.Series(_categories(source, goal, source.held(goal).labels), source.index, name=names[goal])
    classes = y.array.categories
    if len(classes) < 2 or len(classes) > max(MANY_LABELS, len(y) / 4):
        raise DataError(
            f"the target {names[goal]!r} has {len(classes):,} different values ({listing(classes, 3)}); "
            "it needs at least 2 classes, with several rows in each"
        )
    kept = [k for k, name in enumerate(names) if name and k != goal and k not in skipped]
    kept = [k for k in kept if not source.identifies_rows(k)]
    if not kept:
        raise DataError(f"the table has no column to predict {names[goal]!r} from")
    X = pd.DataFrame({names[k]: _typed(source, k, k in declared) for k in kept}, source.index)
    reader.omissions._replace(unused=[]).log()
    return X[y.notna().to_numpy()], y.dropna()


def _typed(source: Source, k: int, declared: bool) -> Any:
    column, name = source.columns[k] if declared else settle(source, k), str(source.names[k]).strip()
    advice = f"Ignore the column, or if it holds categories, name it as categorical: {name!r}"
    if declared or column.dtype.kind not in "fiu":
        labels = source.held(k).labels
        if declared or source.declares(k):
            return _categories(source, k, labels)
        # Numbers with decimal commas, or with a stray word among them, must not pass for categories.
        numbers = [label for label in labels if as_number(label.replace(",", "")) is not None]
        stray = len(labels) - len(numbers)
        measured = len(numbers) > MANY_LABELS or any("." in label or "," in label for label in numbers)
        if stray and not (measured and len(numbers) > stray):
            if len(labels) > max(MANY_LABELS, 0.9 * len(column)):
                raise DataError(f"the column {name!r} looks like an id ({listing(labels, 3)}). {advice}")
            return _categories(source, k, labels)
    try:
        values = to_floats(column, name, source.where, markers=source.markers)
    except DataError as error:
        raise DataError(error, f". {advice}") from None
    if len(values) > MANY_LABELS and (np.diff(values) == 1).all():
        raise DataError(f"the column {name!r} only numbers the rows. {advice}")
    return values


def _categories(source: Source, k: int, labels: list[str]) -> Any:
    labels = sorted(labels)
    codes = np.empty(len(source), code_type(len(labels)))
    encode(source.columns[k], Matcher(labels), str(source.names[k]), source.where, codes, source.markers)
    return pd.Categorical.from_codes(codes, labels)
