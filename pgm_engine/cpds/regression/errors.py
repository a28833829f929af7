"""Regressions' coordinates for standard errors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds.family import ZERO_INFLATION
from pgm_engine.cpds.parametrisation import (
    BOUNDARY,
    FIXED,
    LEAST_INFORMATION,
    STRUCTURAL,
    UNIDENTIFIED,
    Notes,
    Parametrisation,
    pooled,
    steps_for,
)
from pgm_engine.cpds.regression.base import RegressionPrior

if TYPE_CHECKING:
    from pgm_engine.cpds.regression.generalised import GeneralisedLinear
    from pgm_engine.cpds.regression.iterative import Iterative
    from pgm_engine.cpds.regression.linear import LinearGaussian
    from pgm_engine.cpds.regression.softmax import Softmax

REFERENCE, SEPARATED = "reference", "separated"


class LinearSteps(Parametrisation):
    """The Gaussian's own coordinates, and then the slopes."""

    def __init__(
        self, cpd: LinearGaussian, statistics: Floats, prior: RegressionPrior, weight_scale: float
    ) -> None:
        self.cpd, self.prior, (count, own, _) = cpd, prior, cpd.slopes.shape
        statistics = cpd.with_prior(statistics, prior)
        self.base = base = cpd.base.parametrisation(cpd.residual_sums(statistics), prior.base, weight_scale)
        squares, tied = (
            np.einsum("kaa->ka", cpd.gram(statistics))[:, None, 1:],
            np.tile(cpd.marks(cpd.tied)[1:], own),
        )
        information = np.einsum("kii->ki", cpd.precisions)[..., None] * squares + cpd.penalty(prior)[1]
        information = pooled((information * cpd.live[..., 1:]).reshape(count, -1), tied)
        units = (cpd.resolution[..., None] / cpd.units).reshape(count, -1)
        information *= weight_scale * information * units**2 >= LEAST_INFORMATION
        self.information, self.units = (
            np.hstack([base.information, information]),
            np.hstack([base.units, units]),
        )
        self.steps = np.hstack([base.steps, steps_for(units, cpd.slopes.reshape(count, -1))])
        self.tied, self.notes = np.append(base.tied, tied), base.notes

    def at(self, step: Floats) -> LinearGaussian:
        own, slopes = np.hsplit(step, [len(self.base.tied)])
        return self.cpd.with_slopes(
            self.base.at(own), self.cpd.slopes + slopes.reshape(self.cpd.slopes.shape)
        )

    def gradient(self, cpd: LinearGaussian, statistics: Floats) -> Floats:
        size, (centre, penalty) = cpd.theta.shape[2], cpd.penalty(self.prior)
        statistics = cpd.with_prior(statistics, self.prior)
        slopes = cpd.precisions @ statistics[:, size:, 1:size] + penalty * (centre - cpd.slopes)
        return np.hstack(
            [self.base.gradient(cpd.base, cpd.residual_sums(statistics)), slopes.reshape(len(slopes), -1)]
        )


class PointSteps(Parametrisation):
    """Steps from the `point`. A slope that separates the outcomes is held still, and marked."""

    def __init__(
        self, cpd: Iterative, statistics: Floats, prior: RegressionPrior, weight_scale: float
    ) -> None:
        self.cpd, self.prior, size = cpd, prior, cpd.theta[0].size
        gradient, information = self._derivatives(cpd, statistics)
        live, self.tied, _ = cpd.freedom(gradient)
        self.units = np.minimum(
            cpd.scales, np.where(np.arange(len(self.tied)) < size, self._link_units(), np.inf)
        )
        self.steps = 10 * steps_for(self.units, cpd.point)
        information = pooled(np.abs(np.nan_to_num(np.einsum("kaa->ka", information))), self.tied)
        weak = weight_scale * information * self.units**2 < LEAST_INFORMATION
        separated = cpd.separated(statistics, prior)
        # Where no case is left in doubt, the data says nothing of the other numbers either.
        separated |= (separated & cpd.is_steep).any(axis=(1, 2), keepdims=True)
        held = np.zeros(weak.shape, dtype=bool)
        held[:, :size] = np.dstack([(separated & cpd.is_steep).any(axis=2), separated]).reshape(len(weak), -1)
        self.information = information * (live & ~weak & ~held)
        self.empty = weight_scale * cpd.cases(statistics).reshape(-1, 1) < LEAST_INFORMATION
        self.weak, self.separated = weak[:, :size].reshape(cpd.theta.shape), separated
        moved = separated & (cpd.is_steep | (cpd.origin != cpd.home))
        self.unbounded: Flags = np.asarray(moved.any(axis=(1, 2)))[:, None]

    def at(self, step: Floats) -> Iterative:
        return self.cpd.at_point(self.cpd.point + step)

    def gradient(self, cpd: Any, statistics: Floats) -> Floats:
        return self._derivatives(cpd, statistics)[0]

    def _derivatives(self, cpd: Iterative, statistics: Floats) -> tuple[Floats, Floats]:
        return cpd.with_penalty(*cpd.derivatives(statistics, self.prior), cpd.penalty(self.prior))

    def _link_units(self) -> Floats:
        """(n,) a log scale bends over a step of 1, however little a case says of it."""
        cpd, units = self.cpd, np.full(len(self.tied), np.inf)
        if cpd.bounded_link:
            units[: cpd.theta[0].size] = np.tile(1 / np.append(1, cpd.units), cpd.theta.shape[1])
        return units

    def _intercept_notes(self, weak: Flags) -> Notes:
        return np.select([weak & self.empty, self.unbounded, weak], [UNIDENTIFIED, SEPARATED, BOUNDARY], "")


class SoftmaxSteps(PointSteps):
    def __init__(self, cpd: Softmax, statistics: Floats, prior: RegressionPrior, weight_scale: float) -> None:
        super().__init__(cpd, statistics, prior, weight_scale)
        possible, tied = cpd.possible, cpd.marks(cpd.tied)[1:]
        slopes = [~possible[..., None] & ~tied, ~cpd.live[..., 1:] & possible[..., None], self.separated]
        self.notes = cpd.slope_notes(np.select(slopes, [STRUCTURAL, REFERENCE, SEPARATED], ""))
        table = np.where(
            possible.sum(axis=1, keepdims=True) == 1, FIXED, self._intercept_notes(self.weak[..., 0])
        )
        self.notes["table"] = np.where(possible, table, STRUCTURAL)


class GeneralisedSteps(PointSteps):
    """The log-odds of any zero inflation come last."""

    cpd: GeneralisedLinear

    def __init__(
        self, cpd: GeneralisedLinear, statistics: Floats, prior: RegressionPrior, weight_scale: float
    ) -> None:
        super().__init__(cpd, statistics, prior, weight_scale)
        self.notes = cpd.slope_notes(np.where(self.separated, SEPARATED, ""))
        self.notes[cpd.target] = self._intercept_notes(self.weak[..., 0] & cpd.bounded_link)
        self.inflated = ZERO_INFLATION in cpd.free
        if self.inflated:
            share, tied, ones = (
                cpd.zero_inflation.reshape(-1, 1),
                ZERO_INFLATION in cpd.tied,
                np.ones(self.empty.shape),
            )
            information = pooled(statistics[:, :1] * share * (1 - share), tied)
            information *= weight_scale * information >= LEAST_INFORMATION
            self.information, self.tied = (
                np.hstack([self.information, information]),
                np.append(self.tied, tied),
            )
            self.units, self.steps = (
                np.hstack([self.units, ones]),
                np.hstack([self.steps, steps_for(ones, ones)]),
            )
        for name, column in zip(
            [*cpd.others, *[ZERO_INFLATION] * self.inflated],
            self.information.T[cpd.theta.shape[2] :],
            strict=True,
        ):
            held = column[:, None] == 0
            self.notes[name] = np.select([held & self.empty, held], [UNIDENTIFIED, BOUNDARY], "")

    def at(self, step: Floats) -> GeneralisedLinear:
        cpd = self.cpd.at_point(self.cpd.point + step[:, : self.cpd.point.shape[1]])
        if not self.inflated:
            return cpd
        share = cpd.zero_inflation
        raised = share * np.exp(step[:, -1].reshape(share.shape))
        return cpd.replace(zero_inflation=raised / (raised + 1 - share))

    def gradient(self, cpd: GeneralisedLinear, statistics: Floats) -> Floats:
        own = super().gradient(cpd, statistics)
        if not self.inflated:
            return own
        return np.column_stack([own, cpd.zeros(statistics) - statistics[:, 0] * cpd.zero_inflation.ravel()])
