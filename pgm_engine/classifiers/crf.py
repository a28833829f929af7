"""A linear-chain conditional random field, on the chain engine."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from pgm_engine.arrays import Floats, Ints
from pgm_engine.classifiers.attributes import attribute_matrix
from pgm_engine.classifiers.base import non_negative
from pgm_engine.classifiers.sequences import Tagger
from pgm_engine.engines.chain.engine import Chain
from pgm_engine.engines.chain.spans import Block
from pgm_engine.engines.chain.sweeps import Weights, from_logs
from pgm_engine.errors import DataError, whole_number
from pgm_engine.kernels.semiring import Semiring
from pgm_engine.resources import parallel_map, require_memory


class CRF(Tagger):
    """P(labels | steps), proportional to the exponential of the weights of features and of label pairs.

    A step is a dict of features, as in sklearn-crfsuite. Training minimises the negative log-likelihood
    plus `c2` times the sum of the squared weights, by L-BFGS. Only the pairs that training sees get a
    weight, unless `all_possible_states` or `all_possible_transitions`.

    >>> X = [[{"word": word} for word in text.split()] for text in ("they can fish", "a can", "they fish")]
    >>> CRF(c2=0.1).fit(X, [["PRON", "AUX", "VERB"], ["DET", "NOUN"], ["PRON", "VERB"]]).predict(X[:2])
    [['PRON', 'AUX', 'VERB'], ['DET', 'NOUN']]
    """

    def __init__(
        self,
        *,
        c2: float = 1.0,
        max_iter: int = 1000,
        tol: float = 1e-7,
        all_possible_states: bool = False,
        all_possible_transitions: bool = False,
    ) -> None:
        self.c2 = c2
        self.max_iter = max_iter
        self.tol = tol
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions

    def fit(self, X: Iterable[Iterable[Any]], y: Iterable[Iterable[Hashable]]) -> Self:
        options = {
            "maxiter": whole_number(self.max_iter, "max_iter", 1),
            "ftol": non_negative(self.tol, "tol"),
        }
        loss = self._loss(X, y)
        if not loss.size:
            raise DataError("X has no features, and no sequence of more than one step, to learn from")
        # The optimiser's vectors are too short for BLAS threads, which would only spin on the engine's cores.
        with threadpool_limits(1, "blas"):
            optimum = minimize(
                loss, np.zeros(loss.size), jac=True, method="L-BFGS-B", options=options | {"maxcor": 6}
            )
        self.coef_, self.transitions_ = loss.unpack(optimum.x)
        self.loss_, self.n_iter_, self.converged_ = float(optimum.fun), optimum.nit, bool(optimum.success)
        if not self.converged_:
            warnings.warn(
                f"CRF did not converge in {optimum.nit} iterations: {optimum.message}", ConvergenceWarning, 2
            )
        return self

    @property
    def state_features_(self) -> dict[tuple[str, Hashable], float]:
        """The weight of each attribute and label that has one."""
        check_is_fitted(self)
        names = list(self.attributes_)
        return {
            (names[a], self.classes_[k]): float(self.coef_[a, k]) for a, k in np.argwhere(self.coef_).tolist()
        }

    @property
    def transition_features_(self) -> dict[tuple[Hashable, Hashable], float]:
        """The weight of each label and next label that has one."""
        check_is_fitted(self)
        classes, pairs = self.classes_, np.argwhere(self.transitions_).tolist()
        return {(classes[i], classes[j]): float(self.transitions_[i, j]) for i, j in pairs}

    def _loss(self, X: Iterable[Iterable[Any]], y: Iterable[Iterable[Hashable]]) -> Loss:
        steps, labels, bounds = self._training_set(X, y)
        self.attributes_: dict[str, int] = {}
        x = attribute_matrix(steps, bounds, self.attributes_, learn=True)
        free = bool(self.all_possible_states), bool(self.all_possible_transitions)
        return Loss(x, labels, bounds, len(self.classes_), non_negative(self.c2, "c2"), *free)

    def _best_path(self, steps: list[Any], bounds: Ints) -> Ints:
        return np.asarray(_chain(self.transitions_).path(self._scores(steps, bounds), bounds)[1][0])

    def _marginals(self, steps: list[Any], bounds: Ints) -> Floats:
        return _chain(self.transitions_).smooth(self._scores(steps, bounds), bounds)[1]

    def _scores(self, steps: list[Any], bounds: Ints) -> Floats:
        return np.asarray(attribute_matrix(steps, bounds, self.attributes_, learn=False) @ self.coef_)


class Loss:
    """The penalised negative log-likelihood of a vector of weights, and its gradient.

    A weight's derivative is the count of its feature that the model expects, less the count observed.
    """

    def __init__(
        self, x: Any, labels: Ints, bounds: Ints, classes: int, c2: float, all_states: bool, all_moves: bool
    ) -> None:
        require_memory(
            32 * classes * sum(x.shape), None, f"a CRF with {x.shape[1]:,} attributes and {classes} labels"
        )
        self.x, self.bounds, self.classes, self.c2 = x, bounds, classes, c2
        chosen = sparse.csr_array(
            (np.ones(len(labels)), labels, np.arange(len(labels) + 1)), (len(labels), classes)
        )
        moved = np.ones(len(labels) + 1, dtype=bool)
        moved[bounds] = False
        later = np.flatnonzero(moved)
        moves = np.bincount(labels[later - 1] * classes + labels[later], minlength=classes**2)
        self.cells = np.flatnonzero(((abs(x).T @ chosen).toarray() > 0) | all_states)
        self.pairs = np.flatnonzero((moves > 0) | all_moves)
        self.observed = np.concatenate([(x.T @ chosen).toarray().take(self.cells), moves[self.pairs]])
        self.size, self._moves = len(self.observed), len(later)
        self._blocks: dict[int, Any] = {}
        self._halves = [
            (rows, x[rows].T) for rows in (slice(len(labels) // 2), slice(len(labels) // 2, None))
        ]

    def unpack(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weights as (attributes, labels) and (labels, next labels)."""
        coef, transitions = np.zeros((self.x.shape[1], self.classes)), np.zeros((self.classes, self.classes))
        coef.put(self.cells, weights[: len(self.cells)])
        transitions.put(self.pairs, weights[len(self.cells) :])
        return coef, transitions

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        coef, transitions = self.unpack(weights)

        def emissions(semiring: Semiring, block: Block) -> Weights:
            """Worked out on the engine's threads, a block at a time."""
            if block.rows.start not in self._blocks:
                self._blocks[block.rows.start] = self.x[block.rows]
            return from_logs(semiring, block, self._blocks[block.rows.start] @ coef)

        log_z, marginals, moves = _chain(transitions).smooth(
            emissions, self.bounds, np.ones(len(self.bounds) - 1)
        )
        assert moves is not None
        counts = sum(parallel_map(lambda half: (half[1] @ marginals[half[0]]).take(self.cells), self._halves))
        expected = np.concatenate([counts, moves.take(self.pairs)])
        total = log_z.sum() + self._moves * transitions.max()
        value = total - weights @ self.observed + self.c2 * (weights @ weights)
        return float(value), expected - self.observed + 2 * self.c2 * weights


def _chain(transitions: Floats) -> Chain:
    """The engine takes weights of at most 1, so every move is lowered by the largest."""
    return Chain(np.zeros(len(transitions)), transitions - transitions.max())
