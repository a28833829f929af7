"""Exponential families, whose log-density is a sum of products: of the value's features, and of numbers."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.family import Family

_SHARP = 1e4


class ExponentialFamily(Family):
    """log f(x) = natural[0] + natural[1] * features(x)[0] + natural[2] * features(x)[1] + ...

    That is one matrix product, and the features' sums are sufficient statistics, so the M-step runs to its
    optimum without the data. But the terms of a sharp density cancel, so there `log_density` takes over.
    """

    @abstractmethod
    def features(self, x: Floats) -> list[Floats]:
        """Each is shaped as `x`."""

    @abstractmethod
    def natural(self) -> list[Floats]:
        """The constant term, and then each feature's coefficient."""

    @abstractmethod
    def sharpness(self) -> Floats:
        """Roughly the size of the terms that cancel."""

    def log_densities(self, x: Floats) -> Floats:
        if self._sharp:
            return super().log_densities(x)
        return np.array([np.ones(len(x)), *self.features(x)]).T @ self._coefficients

    def sums(self, x: Floats, weights: Floats) -> Floats:
        """The general sums if any density is sharp, and then the features'."""
        general = super().sums(x, weights) if self._sharp else np.zeros((weights.shape[1], self._derivatives))
        return np.hstack([general, (np.array(self.features(x)) @ weights).T])

    def maximise(self, cases: Floats, sums: Floats, prior: object) -> Self:
        general, features = np.hsplit(sums, [self._derivatives])
        if self._sharp:
            return super().maximise(cases, general, prior)

        def expected(view: Self) -> Floats:
            total = sum(a[..., 0] * t for a, t in zip(view.natural(), [cases, *features.T], strict=True))
            return np.where(view.sharpness()[..., 0] < 100 * _SHARP, total, np.nan)

        return self.nearer(cases, features).ascend(expected, cases, rounds=30)

    def nearer(self, cases: Floats, features: Floats) -> Self:
        """Where Newton's method starts, given the features' sums: a CPD that explains them no worse."""
        return self

    @cached_property
    def _sharp(self) -> bool:
        return bool(self.sharpness().max() > _SHARP)

    @cached_property
    def _coefficients(self) -> Floats:
        """(1 + features, configurations)"""
        return np.array(np.broadcast_arrays(*self.natural())).reshape(-1, self.levels().size)
