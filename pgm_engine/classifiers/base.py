"""What the estimators share: their tags, their labels and weights, and checks on their options."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.classifiers.features import CodedRows, Features, read_rows, read_table
from pgm_engine.data.columns import Where, code_type, factorize
from pgm_engine.data.labels import is_missing
from pgm_engine.data.matching import read_weights
from pgm_engine.data.source import Data
from pgm_engine.errors import DataError, PGMError
from pgm_engine.kernels.machine import first_largest

if TYPE_CHECKING:
    from sklearn.utils import Tags


Seed = int | np.random.RandomState | None
"""A `random_state`, as scikit-learn takes it."""


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator that takes text columns and missing cells."""

    features_: Features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class Examples(NamedTuple):
    """Coded rows with their classes (rows,), and weights above zero (rows,) if they have any."""

    rows: CodedRows
    classes: Ints
    weights: Floats | None


class Classifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """A classifier for tables."""

    classes_: Any
    _takes_unlabelled = False

    def _examples(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Examples:
        if sample_weight is None:
            rows = read_rows(self, X, reset=True)
            return Examples(rows, self._classes(y, len(rows.numbers), rows.where), None)
        source, array = read_table(self, X, reset=True)
        weights = sample_weights(sample_weight, len(source), source.where)
        self.features_ = Features.of(source, kept := np.flatnonzero(weights))
        classes = self._classes(y, len(source), source.where)
        return Examples(self.features_.code(source, array).take(kept), classes[kept], weights[kept])

    def _classes(self, y: ArrayLike, count: int, where: Where) -> Ints:
        """Learn `classes_`, and return each row's position in it."""
        name = type(self).__name__
        if y is None:
            raise DataError(f"{name} requires y to be passed, but the target y is None")
        self.classes_, codes = code_classes(y)
        if len(codes) != count:
            raise DataError(f"X and y have inconsistent numbers of samples: {count:,} and {len(codes):,}")
        if not self._takes_unlabelled and codes.min() == MISSING:
            raise DataError(f"{where(int(codes.argmin()))}: y is missing (NaN), and {name} needs every label")
        if len(self.classes_) < 2:
            held = f"only one class, {self.classes_.tolist()[0]!r}" if len(self.classes_) else "no labels"
            raise DataError(f"{name} needs at least 2 classes, and y has {held}")
        return codes


class ProbabilisticClassifier(Classifier):
    """A classifier that picks the most probable class."""

    def predict_proba(self, X: Data) -> Floats:
        raise NotImplementedError

    def predict(self, X: Data) -> Any:
        """(rows,) the most probable class."""
        best = highest(self.predict_proba(X))
        return self.classes_[best]


def highest(scores: Floats) -> Ints:
    """(rows,) `argmax` along each row, which NumPy is slow at when rows are short."""
    best = np.empty(len(scores), np.intp)
    first_largest.sized(scores.size)(np.ascontiguousarray(scores), best)
    return best


def code_classes(y: Any) -> tuple[Any, Ints]:
    """The sorted classes, and each row's position among them: MISSING for NaN, None, `?` and empty text."""
    if isinstance(y, pd.Series) and y.dtype.kind != "c":
        column = y.array
    else:
        listed = isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U"
        column = np.array(y, dtype=object) if listed else y
        column = column if listed and column.ndim == 1 else column_or_1d(column, warn=True)
    numbers, values = factorize(column)
    numbers = numbers.astype(np.intp, copy=False)
    held = np.zeros(len(values), dtype=bool)
    held[numbers] = True
    # "NA" may well be a class, such as North America.
    labelled = [
        k
        for k in np.flatnonzero(held).tolist()
        if (values[k].strip() not in ("", "?") if isinstance(values[k], str) else not is_missing(values[k]))
    ]
    labels = [values[k] for k in labelled]
    if len({isinstance(label, str) for label in labels}) > 1:
        raise DataError("y mixes text with other values; give all labels one type")
    classes, positions = np.unique(labels, return_inverse=True)
    if classes.dtype.kind == "U":
        classes = classes.astype(y.dtype if isinstance(y, np.ndarray) else object)
    elif len(classes) and classes.dtype.kind not in "iub":
        with np.errstate(invalid="ignore"):
            check_classification_targets(np.repeat(classes, 2))  # twice, or it warns that all labels differ
    table = np.full(len(values), MISSING, dtype=code_type(len(classes)))
    table[labelled] = positions
    return classes, table.take(numbers)


def sample_weights(given: ArrayLike, count: int, where: Where) -> Floats:
    """(count,) weights as numbers of cases: 0 or more, and not all 0.

    Weights that average less than 1 are shares, and are scaled up to the number of rows that have one.
    Otherwise smoothing and pruning would take a whole table for a single case.
    """
    weights = read_weights(np.asarray(given), count, where)
    if not weights.any():
        raise DataError("every sample weight is zero")
    return weights / min(float(weights[weights > 0].mean()), 1)


def non_negative(value: float, name: str) -> float:
    """An option that must be a finite number, 0 or more."""
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise PGMError(f"{name} must be a number, 0 or more, not {value!r}")
    return float(value)


def seed_of(random_state: Seed) -> int:
    """A seed for the engine, from anything that scikit-learn takes as a `random_state`."""
    return int(check_random_state(random_state).randint(2**31 - 1))
