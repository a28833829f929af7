"""The perceptron, and the passes over the examples that its kernel form shares."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from pgm_engine.arrays import Floats, Ints
from pgm_engine.classifiers.base import Classifier, Seed, highest, seed_of
from pgm_engine.classifiers.features import CodedRows, Features, read_rows
from pgm_engine.classifiers.scaling import Scaling
from pgm_engine.data.source import Data
from pgm_engine.errors import DataError, whole_number
from pgm_engine.interrupts import interruptible
from pgm_engine.kernels.classifiers.perceptron import primal_pass, shuffle

if TYPE_CHECKING:
    from sklearn.utils import Tags


_VISITS = 1_000_000
"""By default, passes stop at this many examples in all, though there are at least 10 and at most 1000."""


class Vectors(NamedTuple):
    """Examples as vectors: the columns of an array, and then those of a CSR array."""

    dense: Floats
    sparse: Any


class MistakeDriven(Classifier):
    """A classifier that passes over the examples, and changes only when it makes a mistake."""

    fit_intercept: bool
    standardize: bool | None
    shuffle: bool
    average: bool | None
    max_iter: int | None
    random_state: Seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def decision_function(self, X: Data) -> Floats:
        """(rows,) the score of `classes_[1]` for two classes, and otherwise (rows, classes)."""
        scores = self._scores(self._vectors(X, reset=False))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Data) -> Any:
        """(rows,) the class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else highest(scores)]

    def _scores(self, x: Vectors) -> Floats:
        raise NotImplementedError

    def _vectors(self, X: Data, reset: bool) -> Vectors:
        if sparse.issparse(X):
            if reset:
                self.features_ = Features(tuple(f"x{k}" for k in range(X.shape[-1])), {})
                self._scaling, self._standardised = (
                    Scaling(np.zeros(X.shape[-1]), np.ones(X.shape[-1])),
                    False,
                )
            check_is_fitted(self)
            if self.features_.categories:
                raise DataError("X is a sparse matrix, and the estimator was fitted on text columns")
            X = sparse.csr_array(validate_data(self, X, reset=reset, accept_sparse="csr", dtype=np.float64))
            X.check_format()
            if not self._standardised:
                return Vectors(np.empty((X.shape[0], 0)), X)
            rows = CodedRows(np.empty((0, X.shape[0]), np.int8), X.toarray(), str, complete=True)
        else:
            rows = read_rows(self, X, reset)
            if reset:
                self._scaling = Scaling.of(rows)
                self._standardised = (
                    self._invariant_to_units() if self.standardize is None else bool(self.standardize)
                )
        numbers = self._scaling.standardise(rows) if self._standardised else self._scaling.fill(rows)
        return Vectors(numbers, self.features_.indicators(rows))

    def _invariant_to_units(self) -> bool:
        """Whether the model stays the same kind when a column's origin and unit change."""
        return bool(self.fit_intercept)

    def _training_set(self, X: Data, y: ArrayLike) -> tuple[Vectors, Ints, int]:
        """The examples, their classes, and the number of scores."""
        x = self._vectors(X, reset=True)
        classes = self._classes(y, len(x.dense), "row {}".format).astype(np.int32)
        return x, classes, 1 if len(self.classes_) == 2 else len(self.classes_)

    def _run(self, count: int, one_pass: Callable[[Ints, int], int]) -> float:
        """Call `one_pass(order, steps so far)` until it reports no mistakes.

        Returns the share of `lag` to take from the weights, which is 0 unless they are to be averaged.
        """
        passes = int(np.clip(_VISITS // count, 10, 1000))
        passes = passes if self.max_iter is None else whole_number(self.max_iter, "max_iter", 1)
        order, rng = np.arange(count), np.random.default_rng(seed_of(self.random_state))
        mistakes: list[int] = []
        while len(mistakes) < passes and mistakes[-1:] != [0]:
            if self.shuffle:
                shuffle(order, rng.random(count))
            mistakes.append(one_pass(order, count * len(mistakes)))
        self.mistakes_, self.n_iter_, self.converged_ = np.array(mistakes), len(mistakes), not mistakes[-1]
        if not self.converged_:
            warnings.warn(
                f"{type(self).__name__} did not converge: pass {passes} still made {mistakes[-1]:,} "
                "mistakes. Raise max_iter, unless the classes overlap",
                ConvergenceWarning,
                stacklevel=3,
            )
        averaged = not self.converged_ if self.average is None else self.average
        return 1 / (count * len(mistakes)) if averaged else 0.0


class Perceptron(MistakeDriven):
    """Starting from zero, add `y x` to the weights whenever the sign of `x . theta` is not `y`.

    It stops after a pass with no mistake, or warns after `max_iter` passes. With more than two classes a
    mistake adds `x` to the right class's weights and takes it from those of the best other class.
    `average` predicts with the mean of the weights over all steps, by default unless it converged.
    `standardize` trains on standard scores, by default if there is an intercept. A missing number is its
    column's mean. `coef_` has the numeric columns first, in their own units, and then each category.

    >>> Perceptron(standardize=False, shuffle=False).fit([[2, 1], [-1, -1]], ["yes", "no"]).coef_
    array([[2., 1.]])
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        standardize: bool | None = None,
        shuffle: bool = True,
        average: bool | None = None,
        max_iter: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.shuffle = shuffle
        self.average = average
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Data, y: ArrayLike) -> Self:
        x, classes, scores = self._training_set(X, y)
        theta, lag = np.zeros((2, scores, x.dense.shape[1] + x.sparse.shape[1] + 1))
        arrays = (
            np.require(x.dense, requirements=["C", "W"]),
            x.sparse.indptr.astype(np.int64),
            np.require(x.sparse.indices, np.int32, ["C", "W"]),
            np.require(x.sparse.data, requirements=["C", "W"]) if (x.sparse.data != 1).any() else np.empty(0),
            classes,
        )
        bias, space = float(bool(self.fit_intercept)), np.empty(scores)
        visit = interruptible(primal_pass, scores * (x.dense.size + x.sparse.nnz))
        share = self._run(
            len(classes), lambda order, done: visit(*arrays, order, bias, done, theta, lag, space)
        )
        theta -= share * lag
        self.coef_, self.intercept_ = theta[:, :-1].copy(), theta[:, -1].copy()
        if self._standardised:  # in the columns' own units, the weights need no standard scores
            numeric = self.coef_[:, : x.dense.shape[1]]
            numeric /= self._scaling.deviation
            self.intercept_ -= numeric @ self._scaling.mean
            self._standardised = False
        return self

    def _scores(self, x: Vectors) -> Floats:
        cut = x.dense.shape[1]
        scores = x.dense @ self.coef_[:, :cut].T + self.intercept_
        return np.asarray(scores + x.sparse @ self.coef_[:, cut:].T if x.sparse.nnz else scores)
