"""The perceptron in its dual form."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import config_context
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels
from sklearn.utils import gen_batches

from pgm_engine.arrays import Floats, Ints
from pgm_engine.classifiers.base import Seed, non_negative
from pgm_engine.classifiers.perceptron import MistakeDriven, Vectors
from pgm_engine.data.source import Data
from pgm_engine.errors import PGMError, unknown
from pgm_engine.kernels.classifiers.perceptron import dual_pass

_BLOCK = 256
"""Examples whose kernel values against each other are worked out together."""
_CELLS = 1 << 19
"""The most kernel values held at once."""


class KernelPerceptron(MistakeDriven):
    """The score is the sum over j of `alpha_j y_j K(x_j, x)`, and a mistake on example t adds 1 to `alpha_t`.

    `kernel` is one of scikit-learn's, such as `"linear"`, `"poly"` or `"rbf"`, with its `gamma`, `degree`
    and `coef0`; or a function of two matrices, or of two rows. `fit_intercept` adds 1 to the kernel. Only
    the examples that were ever mistaken are kept: `support_`, `support_vectors_`, their `alpha_`, and
    `dual_coef_` (scores, examples). The other options are those of `Perceptron`.

    >>> square, parity = [[0, 0], [0, 1], [1, 0], [1, 1]], ["even", "odd", "odd", "even"]
    >>> KernelPerceptron("poly", degree=2).fit(square, parity).score(square, parity)
    1.0
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        fit_intercept: bool = True,
        standardize: bool | None = None,
        shuffle: bool = True,
        average: bool | None = None,
        max_iter: int | None = 100,
        random_state: Seed = 0,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.shuffle = shuffle
        self.average = average
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Data, y: ArrayLike) -> Self:
        vectors, classes, width = self._training_set(X, y)
        x, count = _matrix(vectors), len(classes)
        self._function, self._bias = self._kernel_function(x), float(bool(self.fit_intercept))
        alpha = np.zeros(count, dtype=np.int64)
        scores, coefficients, lag = np.zeros((3, count, width))

        def one_pass(order: Ints, done: int) -> int:
            mistakes = 0
            for steps in gen_batches(count, _BLOCK):
                block = order[steps]
                examples, updates = x[block], np.zeros((len(block), width))
                dual_pass(self._gram(examples, examples), classes[block], scores[block], updates)
                wrong = np.flatnonzero(updates.any(axis=1))
                if len(wrong):
                    # Every example's score is kept up to date, so a pass costs only as much as its mistakes.
                    scores[:] += self._expansion(x, examples[wrong], updates[wrong])
                    alpha[block[wrong]] += 1
                    coefficients[block] += updates
                    lag[block] += updates * (done + np.arange(steps.start, steps.stop))[:, None]
                    mistakes += len(wrong)
            return mistakes

        share = self._run(count, one_pass)
        coefficients -= share * lag
        self.support_ = np.flatnonzero(alpha)
        self.support_vectors_, self.alpha_ = x[self.support_], alpha[self.support_]
        self.dual_coef_ = coefficients[self.support_].T
        return self

    def _invariant_to_units(self) -> bool:
        """Other kernels, the user's own among them, may need the numbers as they are."""
        return self.kernel in ("rbf", "laplacian") or (
            self.kernel in ("linear", "poly", "polynomial", "sigmoid") and super()._invariant_to_units()
        )

    def _scores(self, x: Vectors) -> Floats:
        return self._expansion(_matrix(x), self.support_vectors_, self.dual_coef_.T)

    def _expansion(self, x: Any, support: Any, coefficients: Floats) -> Floats:
        """(rows of x, scores) the sum over the support of its coefficients times the kernel."""
        batches = gen_batches(x.shape[0], max(_CELLS // support.shape[0], 1))
        return np.vstack([self._gram(x[rows], support) @ coefficients for rows in batches])

    def _gram(self, a: Any, b: Any) -> Floats:
        with config_context(assume_finite=True, skip_parameter_validation=True):
            values = self._function(a, b)
        gram = np.add(
            values.toarray() if sparse.issparse(values) else values, self._bias, order="C", dtype=float
        )
        if not np.isfinite(gram).all():
            raise PGMError(
                "the kernel gave a value that is not finite; scale the features, or lower its degree"
            )
        if gram.shape != (a.shape[0], b.shape[0]):
            raise PGMError(f"for {a.shape[0]} and {b.shape[0]} rows, the kernel gave the shape {gram.shape}")
        return np.asarray(gram)

    def _kernel_function(self, x: Any) -> Any:
        if callable(self.kernel):
            # scikit-learn has both kinds: SVC's take matrices, and KernelRidge's take rows.
            with suppress(ValueError, TypeError, IndexError):
                if all(np.shape(self.kernel(x[:1], x[[0] * n])) == (1, n) for n in (2, 3)):
                    return self.kernel
            return partial(pairwise_kernels, metric=self.kernel)
        if self.kernel not in kernel_metrics():
            raise PGMError(unknown("kernel", self.kernel, kernel_metrics()))
        options = {"degree": non_negative(self.degree, "degree"), "coef0": self.coef0}
        if self.gamma is not None:
            options["gamma"] = non_negative(self.gamma, "gamma")
        return partial(pairwise_kernels, metric=self.kernel, filter_params=True, **options)


def _matrix(x: Vectors) -> Any:
    """One matrix, which is sparse only if nearly all of it is zeros."""
    cells = x.dense.size + x.sparse.shape[0] * x.sparse.shape[1]
    if x.sparse.shape[1] > 200 and x.dense.size + x.sparse.nnz < cells / 20:
        return sparse.hstack([sparse.csr_array(x.dense), x.sparse], format="csr")
    return np.hstack([x.dense, x.sparse.toarray()])
