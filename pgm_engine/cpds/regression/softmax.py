"""Multinomial logistic regression: a table whose rows tilt with its numeric parents."""

from __future__ import annotations

from functools import cached_property
from typing import Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds.families.table import Table, pseudo_counts
from pgm_engine.cpds.regression.base import RegressionPrior
from pgm_engine.cpds.regression.errors import PointSteps, SoftmaxSteps
from pgm_engine.cpds.regression.iterative import Iterative, share_within
from pgm_engine.kernels.densities import strided
from pgm_engine.kernels.regression import softmax_logs, softmax_sums

_RANGE = 650.0
"""The most that the logarithms of a row's cells differ."""


class Softmax(Iterative):
    """P(state i | z) ∝ table[i] exp(slopes[i] @ (z - origin)). The table's zeros stay zero.

    Only the differences between a row's slopes matter, so a fit gives its first possible state none.
    """

    base: Table
    target = "table"
    concave = True

    @property
    def initial(self) -> Floats:
        """The table of step 0 in a dynamic network, or None if the node is taken as given there."""
        return self.first and self.first.table  # type: ignore[return-value]

    @cached_property
    def possible(self) -> Flags:
        """(k, m)"""
        return self.table.reshape(-1, self.table.shape[-1]) > 0  # type: ignore[no-any-return]

    @cached_property
    def intercepts(self) -> Floats:
        """They are 0 for the states that are not `possible`."""
        return np.log(np.where(self.possible, self.table.reshape(self.possible.shape), 1))

    def unlinked(self, predictors: Floats, configurations: Ints | slice = slice(None)) -> Floats:
        possible = self.possible[configurations]
        logs = np.where(possible, predictors, -np.inf)
        weights = possible * np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -700))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def holds(self, predictors: Floats) -> bool:
        return bool(self._below_peak(predictors).min() > -_RANGE)

    def log_probabilities(self, values: Floats, shift: float = 0.0) -> Floats:
        """(cases, k, m) plus a `shift`. The covariates end each case of `values`, and a NaN in it gives 0."""
        out = np.empty((len(values), *self.possible.shape))
        softmax_logs.sized(10 * len(values) * self.theta.size)(
            strided(values), self.origin, self._logits, shift, out
        )
        return out

    def sums(self, values: Floats, weights: Floats) -> Floats:
        """The statistics, from each cell's weights (cases, k, m): the Gram matrix and `derivatives`.

        With n a configuration's weight and P its probabilities, a case adds (weights - n P) ⊗ u to the
        gradient, and n (diag P - P P') ⊗ u u' to the information.
        """
        count, own, size = self.theta.shape
        gram, gradient, curvature = (
            np.zeros((count, size, size)),
            np.zeros(self.theta.shape),
            np.zeros((count, own, own, size, size)),
        )
        softmax_sums.sized(len(values) * (curvature.size + 10 * gradient.size))(
            strided(values),
            self.origin,
            self._logits,
            np.ascontiguousarray(weights),
            gram,
            gradient,
            curvature,
        )
        # A diagonal block is minus the sum of the others in its row, which keeps its digits when P is near 1.
        curvature += curvature.swapaxes(1, 2)
        curvature.reshape(count, own * own, size, size)[:, :: own + 1] = -curvature.sum(axis=2)
        return np.concatenate(
            [part.reshape(count, -1) for part in (gram, gradient, -curvature.swapaxes(2, 3))], axis=1
        )

    def derivatives(self, statistics: Floats, prior: RegressionPrior) -> tuple[Floats, Floats]:
        """A Dirichlet's pseudo-counts are cases at the origin."""
        if not prior.base.is_flat:
            added = pseudo_counts(prior.base).reshape(1, *self.possible.shape)
            statistics = statistics + self.sums(
                self.origin[None], added / (len(self.possible) if self.base.tied else 1)
            )
        size, start = self.theta[0].size, self.theta.shape[2] ** 2
        return statistics[:, start : start + size].copy(), statistics[:, start + size :].reshape(
            -1, size, size
        ).copy()

    @cached_property
    def live(self) -> Flags:
        states = np.arange(self.possible.shape[1])[:, None]
        peaks = self.table.reshape(self.possible.shape).argmax(axis=1, keepdims=True)
        held = np.concatenate([peaks, self._references], axis=1)[:, None] == states
        return np.asarray(self.possible[..., None] & ~(held | self.marks(self.fixed) if self.fixed else held))

    @cached_property
    def contrasts(self) -> Floats:
        rows, columns = np.arange(len(self.slopes))[:, None], np.arange(len(self.origin))
        contrasts = self.slopes - self.slopes[rows, self._references, columns][:, None]
        possible = self.possible[..., None]
        return np.where(possible | self.marks(self.tied)[1:] if self.tied else possible, contrasts, 0)

    def settled(self) -> Self:
        return super(Softmax, self.with_slopes(self.base, self.contrasts + 0.0)).settled()

    @property
    def resolution(self) -> Floats:
        rows = self.table.reshape(self.possible.shape)
        return np.asarray((rows * (1 - rows) + 1e-12) ** -0.5)

    def noise(self, rng: np.random.Generator) -> Floats:
        return super().noise(rng) / self.resolution[..., None]

    @property
    def point(self) -> Floats:
        return self.theta.reshape(len(self.theta), -1)

    def at_point(self, point: Floats) -> Self:
        theta, base = point.reshape(self.theta.shape), self.base
        if base.free:
            base = base.replace(
                table=self.unlinked(theta[..., 0]).reshape(self.table.shape), allowed=base.support
            )
        cpd = self.with_slopes(base, theta[..., 1:])
        vars(cpd).update(possible=self.possible, _references=self._references)  # which no step changes
        return cpd

    def parametrisation(self, statistics: Floats, prior: RegressionPrior, weight_scale: float) -> PointSteps:
        return SoftmaxSteps(self, statistics, prior, weight_scale)

    def room(self, step: Floats) -> Floats:
        if 2 * np.abs(step).max() - self.intercepts.min() < _RANGE:
            return np.ones(len(step))
        peaks = np.take_along_axis(step, self._below_peak(self.intercepts).argmax(axis=1, keepdims=True), 1)
        return share_within(
            self._below_peak(self.intercepts), (step - peaks) * self.possible, -_RANGE, _RANGE
        )

    @cached_property
    def _references(self) -> Ints:
        """(k, p) the state against which each slope is measured: the first possible, in any row if tied."""
        shared = self.possible.any(axis=0).argmax()
        return np.where(self.marks(self.tied)[1:], shared, self.possible.argmax(axis=1, keepdims=True))

    def _below_peak(self, predictors: Floats) -> Floats:
        peaks = np.where(self.possible, predictors, -np.inf).max(axis=1, keepdims=True)
        return np.where(self.possible, predictors - peaks, -1.0)

    @cached_property
    def _logits(self) -> Floats:
        """`theta`, with -inf as the intercept of a state that is not possible."""
        if self.possible.all():
            return self.theta
        theta = self.theta.copy()
        theta[~self.possible, 0] = -np.inf
        return theta
