"""Exponential families, whose log-density is a sum of products: of the value's features, and of numbers."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds.family import Family


class ExponentialFamily(Family):
    """log f(x) = natural[0] + natural[1] * features(x)[0] + natural[2] * features(x)[1] + ...

    The features' sums are sufficient statistics, so the M-step runs to its optimum without the data.
    """

    @abstractmethod
    def features(self, x: Floats) -> list[Floats]:
        """Each is shaped as `x`."""

    @abstractmethod
    def natural(self) -> list[Floats]:
        """The constant term, and then each feature's coefficient."""

    def log_density(self, x: Floats) -> Floats:
        constant, *coefficients = self.natural()
        return sum((a * t for a, t in zip(coefficients, self.features(x), strict=True)), constant)

    def log_densities(self, x: Floats) -> Floats:
        return np.array([np.ones(len(x)), *self.features(x)]).T @ self._coefficients

    def sums(self, x: Floats, weights: Floats) -> Floats:
        return (np.array(self.features(x)) @ weights).T

    def maximise(self, cases: Floats, sums: Floats, prior: object) -> Self:
        def expected(view: Self) -> Floats:
            return np.asarray(
                sum(a[..., 0] * t for a, t in zip(view.natural(), [cases, *sums.T], strict=True))
            )

        return self.ascend(expected, cases, rounds=30)

    def collapsed(self, statistics: Floats, prior: Floats) -> Flags:
        """Its sums lose their digits before it shrinks to a point, so a parameter's `most` marks that."""
        reached = [self.parameters[name].ravel() >= self.declared[name].most for name in self.moving]
        return np.asarray(
            np.any([np.zeros(len(statistics)), *reached], axis=0)[:, None] & (statistics[:, :1] > 0)
        )

    @cached_property
    def _coefficients(self) -> Floats:
        """(1 + features, configurations)"""
        return np.array(np.broadcast_arrays(*self.natural())).reshape(-1, self.levels().size)
