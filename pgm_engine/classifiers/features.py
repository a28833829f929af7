"""The `X` of an estimator: which columns are categories and which are numbers, and their coded rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from pgm_engine.arrays import Floats, Ints
from pgm_engine.classifiers.typed_table import MANY_LABELS
from pgm_engine.data.columns import Where, code_type, encode, map_columns, to_floats
from pgm_engine.data.labels import Lenient, as_number, is_missing
from pgm_engine.data.source import Data, Source, read_source
from pgm_engine.errors import DataError, listing


class CodedRows(NamedTuple):
    """A table's features, as codes of categories and as numbers."""

    codes: Ints
    """(categorical features, rows)"""
    numbers: Floats
    """(rows, numeric features), in either memory order, and perhaps the user's own array."""
    where: Where
    complete: bool = False
    """Whether the numbers are already known to have no NaN."""

    def take(self, rows: Ints) -> CodedRows:
        return CodedRows(
            self.codes.take(rows, axis=1), self.numbers[rows], lambda row: self.where(int(rows[row]))
        )


@dataclass(frozen=True)
class Features:
    """The columns that an estimator was fitted on."""

    names: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    """The labels of each categorical feature. A feature that had no value at all is one with no labels."""

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.categories)

    @classmethod
    def of(cls, source: Source, rows: Ints | slice = slice(None)) -> Features:
        """The features, with the categories that occur in `rows`."""
        names = tuple(
            name if isinstance(name, str) and name else f"x{k}" for k, name in enumerate(source.names)
        )
        if len(set(names)) < len(names):
            raise DataError(f"the column {next(n for n in names if names.count(n) > 1)!r} is repeated")
        text = {name: k for k, name in enumerate(names) if not holds_numbers(source.columns[k], name)}
        kept = replace(source, columns=[column[rows] for column in source.columns]) if text else source
        labels = map_columns(lambda name: categories_of(kept, text[name], name), list(text), len(source))
        return cls(names, dict(zip(text, labels, strict=True)))

    def code(self, source: Source, array: Any = None) -> CodedRows:
        """`array`, if given, holds the same cells as `source`, and is used as it is if it can be."""
        columns, text = dict(zip(self.names, source.columns, strict=True)), list(self.categories)
        most = max(map(len, self.categories.values()), default=0)
        codes = np.empty((len(text), len(source)), dtype=code_type(most))

        def code(k: int) -> None:
            encode(columns[text[k]], Lenient(self.categories[text[k]]), text[k], source.where, codes[k])

        map_columns(code, range(len(text)), len(source))
        if array is not None and not text:
            cells = array.ravel("K")
            halves = cells[: array.size // 2], cells[array.size // 2 :]
            complete = all(map_columns(lambda half: np.isfinite(half).all(), halves, len(array)))
            if complete or not np.isinf(array).any():
                return CodedRows(codes, array, source.where, complete)
        numbers = np.empty((len(self.numeric), len(source)))
        for k, name in enumerate(self.numeric):
            numbers[k] = to_floats(columns[name], name, source.where)
        return CodedRows(codes, numbers.T, source.where)

    def indicators(self, rows: CodedRows) -> Any:
        """A sparse (rows, categories of all features) array of ones. A missing value has none."""
        starts = np.cumsum([0, *map(len, self.categories.values())], dtype=np.int32)
        seen = rows.codes.T >= 0
        columns = (rows.codes.T + starts[:-1])[seen]
        bounds = np.concatenate([[0], np.cumsum(seen.sum(axis=1))])
        bounds = bounds.astype(np.int32 if len(columns) < 2**31 else np.int64)
        return sparse.csr_array((np.ones(len(columns)), columns, bounds), shape=(len(seen), starts[-1]))


def read_rows(estimator: BaseEstimator, X: Data, reset: bool) -> CodedRows:
    """Check `X` as scikit-learn does, and code it. With `reset`, first learn `estimator.features_`."""
    source, array = read_table(estimator, X, reset)
    if reset:
        estimator.features_ = Features.of(source)
    rows: CodedRows = estimator.features_.code(source, array)
    return rows


def read_table(estimator: BaseEstimator, X: Data, reset: bool) -> tuple[Source, Any]:
    """The columns of `X`, and `X` as one array if it holds only floats."""
    if not reset:
        check_is_fitted(estimator)
    # Neither a frame nor a matrix of numbers needs this check, which takes longer than a small fit.
    ready = hasattr(X, "columns") or (type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiu")
    if not ready or 0 in X.shape:
        mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
        X = check_array(X, dtype=object if mixed else None, ensure_all_finite=False, estimator=estimator)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if isinstance(X, np.ndarray):
        array = np.asarray(X, dtype=np.float64) if X.dtype.kind in "fiu" else None
        return Source(list(range(X.shape[1])), list(X.T)), array
    if isinstance(X, pd.DataFrame) and set(X.dtypes) == {np.dtype(np.float64)}:
        array = X.to_numpy()
        return Source(X.columns.tolist(), list(array.T), X.index), array
    return read_source(X), None


def holds_numbers(column: Any, name: str) -> bool:
    """Whether a column is continuous: it holds numbers, as opposed to text or truth values."""
    if column.dtype.kind in "Mmc":
        raise DataError(f"the column {name!r} has type {column.dtype}; turn it into real numbers or text")
    if column.dtype.kind in "fiu":
        return True
    if not pd.api.types.is_object_dtype(column.dtype):
        return False
    values = (value for value in np.asarray(column) if not is_missing(value))
    first = next(values, "")
    return _is_number(first) and all(map(_is_number, values))


def categories_of(source: Source, position: int, name: str) -> tuple[str, ...]:
    """The labels in a column's rows. Text that looks like a measurement or an id is refused."""
    column, labels = source.columns[position], source.held(position).labels
    if isinstance(column, pd.Categorical):
        return tuple(labels)
    numbers = [label for label in labels if as_number(label) is not None]
    measured = sum("." in label for label in numbers) > MANY_LABELS
    if measured or len(labels) > max(MANY_LABELS, 0.9 * len(column)):
        advice = "a measurement, convert it with pandas.to_numeric" if numbers else "an id, leave it out"
        raise DataError(
            f"the text column {name!r} has {len(labels):,} different values ({listing(labels, 3)}). "
            f"If it is {advice}; if these are categories, give it the type 'category'"
        )
    return tuple(sorted(labels, key=Decimal) if len(numbers) == len(labels) else sorted(labels))


def _is_number(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, bool | np.bool_ | str)
