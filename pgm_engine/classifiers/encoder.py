"""Tables as matrices, for scikit-learn's own classifiers."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.validation import check_is_fitted

from pgm_engine.classifiers.base import TableEstimator
from pgm_engine.classifiers.features import read_rows

_MOST_DENSE = 200
"""With more categories than this in all, the matrix is sparse."""


class TableEncoder(TransformerMixin, TableEstimator):  # type: ignore[misc]
    """Standardises the numeric columns, and puts after them one indicator for each category.

    A missing number becomes its column's mean. A missing or unseen category has no indicator set.

    >>> TableEncoder().fit_transform([[1, "red"], [3, "blue"], [None, None]])
    array([[-1.,  0.,  1.],
           [ 1.,  1.,  0.],
           [ 0.,  0.,  0.]])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        numbers = read_rows(self, X, reset=True).numbers
        seen = ~np.isnan(numbers)
        count = np.maximum(seen.sum(axis=0), 1)
        self.mean_ = numbers.sum(axis=0, where=seen) / count
        deviation = np.sqrt(((numbers - self.mean_) ** 2).sum(axis=0, where=seen) / count)
        # A constant column differs from its mean only by rounding.
        self.scale_ = np.where(deviation > 1e-13 * np.abs(self.mean_), deviation, 1.0)
        return self

    def transform(self, X: Any) -> Any:
        rows = read_rows(self, X, reset=False)
        numbers = (rows.numbers - self.mean_) / self.scale_
        numbers[np.isnan(numbers)] = 0
        if not self.features_.categories:
            return numbers
        indicators = self.features_.indicators(rows)
        if indicators.shape[1] > _MOST_DENSE:
            return sparse.hstack([sparse.csr_array(numbers), indicators], format="csr")
        return np.hstack([numbers, indicators.toarray()])

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        return np.array(self.features_.encoded_names(), dtype=object)


def logistic_regression(**options: Any) -> Any:
    """A pipeline of `TableEncoder` and scikit-learn's `LogisticRegression(**options)`."""
    return make_pipeline(TableEncoder(), LogisticRegression(**{"max_iter": 1000, **options}))


def svm(**options: Any) -> Any:
    """A pipeline of `TableEncoder` and scikit-learn's `SVC(**options)`."""
    return make_pipeline(TableEncoder(), SVC(**options))
