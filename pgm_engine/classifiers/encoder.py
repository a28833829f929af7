"""Tables as matrices, for scikit-learn's own classifiers."""

from __future__ import annotations

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import log_softmax
from sklearn import linear_model
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC

from pgm_engine.arrays import Floats
from pgm_engine.classifiers.base import TableEstimator
from pgm_engine.classifiers.features import read_rows
from pgm_engine.classifiers.scaling import Scaling
from pgm_engine.data.source import Data
from pgm_engine.errors import PGMError
from pgm_engine.resources import require_memory

_MOST_DENSE = 200


class TableEncoder(TransformerMixin, TableEstimator):  # type: ignore[misc]
    """Standardises the numeric columns, and puts after them one indicator for each category.

    A missing number becomes its column's mean. A missing or unseen category has no indicator set. The
    result is an array, or with `sparse_output` a CSR array; `"auto"` picks that beyond 200 categories.

    >>> TableEncoder().fit_transform([[1, "red"], [3, "blue"], [None, None]])
    array([[-1.,  0.,  1.],
           [ 1.,  1.,  0.],
           [ 0.,  0.,  0.]])
    """

    def __init__(self, *, sparse_output: bool | Literal["auto"] = False) -> None:
        self.sparse_output = sparse_output

    def fit(self, X: Data, y: ArrayLike | None = None) -> Self:
        if self.sparse_output not in (True, False, "auto"):
            raise PGMError(f"sparse_output is True, False or 'auto', not {self.sparse_output!r}")
        self.mean_, self.scale_ = Scaling.of(read_rows(self, X, reset=True))
        return self

    def transform(self, X: Data) -> Any:
        rows = read_rows(self, X, reset=False)
        numbers, indicators = (
            Scaling(self.mean_, self.scale_).standardise(rows),
            self.features_.indicators(rows),
        )
        count, width = indicators.shape
        if width > _MOST_DENSE if self.sparse_output == "auto" else self.sparse_output:
            return sparse.hstack([sparse.csr_array(numbers), indicators], format="csr")
        job = f"a dense matrix of {count:,} rows by {width:,} categories"
        require_memory(16 * count * width, None, job, "Use TableEncoder(sparse_output=True).")
        return np.hstack([numbers, indicators.toarray()]) if width else numbers

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The output's columns. `input_features` names the input's, and must agree with any seen in `fit`."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        given = dict(zip(self.features_.names, names, strict=True))
        pairs = (f"{given[v]}={label}" for v, labels in self.features_.categories.items() for label in labels)
        return np.array([*(given[v] for v in self.features_.numeric), *pairs], dtype=object)


class LogisticRegression(linear_model.LogisticRegression):  # type: ignore[misc]
    """scikit-learn's, with log-probabilities that do not underflow."""

    def predict_log_proba(self, X: Data) -> Floats:
        scores = self.decision_function(X)
        scores = np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
        return np.asarray(log_softmax(scores, axis=1))


def logistic_regression(**options: object) -> Pipeline:
    """A pipeline of `TableEncoder` and scikit-learn's `LogisticRegression(**options)`."""
    return _encoded(LogisticRegression(**{"max_iter": 1000, **options}))


def svm(**options: object) -> Pipeline:
    """A pipeline of `TableEncoder` and scikit-learn's `SVC(**options)`."""
    return _encoded(SVC(**options))


def _encoded(estimator: BaseEstimator) -> Pipeline:
    return make_pipeline(TableEncoder(sparse_output="auto"), estimator)
