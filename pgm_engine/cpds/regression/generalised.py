"""Generalised linear models: any family of numbers, whose first parameter moves with its numeric parents.

The link follows from that parameter's domain. Derivatives are by differences, as in `numerical`.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log
from pgm_engine.cpds.domains import Domain
from pgm_engine.cpds.family import ZERO_INFLATION, Family, mixed
from pgm_engine.cpds.newton import differences, stencil
from pgm_engine.cpds.numerical import stretches
from pgm_engine.cpds.parametrisation import link
from pgm_engine.cpds.regression.base import RegressionPrior
from pgm_engine.cpds.regression.errors import GeneralisedSteps, PointSteps
from pgm_engine.cpds.regression.iterative import Iterative, share_within
from pgm_engine.cpds.regression.numeric import NumericRegression

_RANGE = 650.0
_MOST_LOG_ODDS = 20.0
"""A probability nearer to 1 than this has too few digits left."""


class GeneralisedLinear(NumericRegression, Iterative):
    """The link is the identity, the logarithm for a positive parameter, or the log-odds for a bounded one."""

    base: Family

    @cached_property
    def target(self) -> str:
        return next(name for name in self.base.names if not self.declared[name].given)

    @cached_property
    def _link(self) -> Domain:
        return link(self.declared[self.target].domain)

    @property
    def bounded_link(self) -> bool:
        return self._link.low > -np.inf

    @cached_property
    def _stuck(self) -> Flags:
        """(k, 1) where the parameter is on an end of its range, from which no predictor moves it."""
        values = self.parameters[self.target].reshape(-1, 1)
        return np.asarray((values == self._link.low) | (values == self._link.high))

    @cached_property
    def intercepts(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.where(self._stuck, 0, self._link.to_line(self.parameters[self.target].reshape(-1, 1)))

    def unlinked(self, predictors: Floats, configurations: Ints | slice = slice(None)) -> Floats:
        values = self._link.from_line(predictors)
        if self._stuck.any():
            return np.where(self._stuck[configurations], self.levels().reshape(-1, 1)[configurations], values)
        return values

    def holds(self, predictors: Floats) -> bool:
        low, high = self._range
        return bool(low <= predictors.min() and predictors.max() <= high)

    @property
    def _range(self) -> tuple[float, float]:
        if not self.bounded_link:
            return -np.inf, np.inf
        return -_RANGE, _MOST_LOG_ODDS if self._link.high < np.inf else _RANGE

    # Inference

    def log_likelihood(self, values: Floats) -> Floats:
        out = np.zeros((len(values), len(self.theta)))
        for rows in stretches(*out.shape):
            x, u = values[rows, 0], self.regressors(values[rows, 1:])
            logs = self._log_densities(x, self.theta[:, 0] @ u).T
            out[rows] = np.where(np.isnan(u.sum(axis=0) + x)[:, None], 0, self.base.with_zeros(x, logs))
        return out

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        count = len(self.theta)
        rows = self.given(values[:, 1:].repeat(count, axis=0), np.tile(np.arange(count), len(values)))
        means, variances = (x.reshape(len(values), count, 1) for x in rows.moments(np.empty((1, 1))))
        return means, variances

    def mixture(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        mean, variance = values[:, :1].copy(), np.zeros((len(values), 1))
        if (gaps := np.isnan(mean[:, 0])).any():
            means, variances = (x[..., 0] for x in self.moments(values[gaps]))
            mean[gaps, 0], variance[gaps, 0] = mixed(means, variances, weights[gaps], self.domain.periodic)
        return mean, variance

    def _log_densities(self, x: Floats, predictors: Floats, lines: Floats | None = None) -> Floats:
        """(..., k, cases) at such predictors, and with the `others` at (..., k, any) on their lines."""
        arrays = {}
        if lines is not None:
            arrays = {k: self.declared[k].domain.from_line(lines[..., i]) for i, k in enumerate(self.others)}
        view = self.base.view(arrays)
        vars(view)[self.target] = self.unlinked(predictors)
        return view.checked("log_density", x)

    # Learning

    @cached_property
    def others(self) -> list[str]:
        """The free parameters of the density that the parents do not move."""
        return [name for name in self.base.moving if name != self.target]

    @cached_property
    def _columns(self) -> list[int]:
        """Of the `others`, on the line of `base`."""
        return [self.base.moving.index(name) for name in self.others]

    @cached_property
    def resolution(self) -> Floats:
        free = self.base if self.target in self.base.free else self.base.replace(fixed=None)
        own, line = self.declared[self.target].domain, free.line[:, :1]
        with np.errstate(all="ignore"):
            units = free.units[:, :1] * own.slope(line) / self._link.slope(self.intercepts)
        units = np.where(self._stuck, 1, np.abs(units))
        # They are those at the origin, where a steep slope may give a count far larger than any case has.
        least = 0.1 if self.domain.whole and self.bounded_link else 1e-150
        return np.asarray(np.clip(units, least, 1e6 if self.bounded_link or own.periodic else 1e150))

    def noise(self, rng: np.random.Generator) -> Floats:
        return super().noise(rng) / (np.maximum(self.resolution, 1)[..., None] if self.bounded_link else 1)

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        """(k, any) the Gram matrix, the `zeros`, the squared scores, and `derivatives`."""
        if not (seen := ~np.isnan(values).any(axis=1)).all():
            values, weights = values[seen], weights[seen]
        return np.asarray(
            sum(self._sums(values[rows], weights[rows].T) for rows in stretches(*weights.shape))
        )

    def _sums(self, values: Floats, weights: Floats) -> Floats:
        x, u, count = values[:, 0], self.regressors(values[:, 1:]), len(weights)
        spacing = np.hstack(
            [self._spacing, self.base.spacing[:, self._columns] if self.others else self._spacing[:, :0]]
        )
        offsets = stencil(spacing.shape[1])[:, None] * spacing
        others = self.base.line[:, self._columns] + offsets[..., 1:]
        logs = self._log_densities(x, self.theta[:, 0] @ u + offsets[..., :1], others)
        gram, zeros = (weights[:, None] * u) @ u.T, np.zeros(weights.shape)
        with np.errstate(all="ignore"):
            if self.base.inflated:
                mass = self.base.with_zeros(x, logs[0].T.copy()).T
                share = np.nan_to_num(np.exp(log(self.zero_inflation).reshape(-1, 1) - mass)).clip(0, 1)
                zeros = weights * share * (x == 0)
                weights = (weights - zeros) * (self.domain.whole | (x != 0))
            logs = np.where(weights > 0, logs, 0)
            first, second = differences(logs.reshape(len(logs), -1), spacing.repeat(len(x), axis=0))
            first = first.reshape(count, len(x), spacing.shape[1]).mT
            second = (
                second.reshape(count, len(x), *second.shape[1:]).transpose(0, 2, 3, 1)
                * weights[:, None, None]
            )
            scores = first * weights[:, None]
            gradient = np.hstack([scores[:, 0] @ u.T, scores[:, 1:].sum(axis=2)])
            cross = second[:, 1:, 0] @ u.T
            top = (second[:, 0, :1] * u) @ u.T
            information = np.block([[top, cross.mT], [cross, second[:, 1:, 1:].sum(axis=3)]])
            parts = gram, zeros.sum(axis=1), (scores[:, 0] * first[:, 0]).sum(axis=1), gradient, information
        return np.hstack([part.reshape(count, -1) for part in parts])

    @cached_property
    def _spacing(self) -> Floats:
        """(k, 1) of the differences in the predictor."""
        steps = 1e-3 * (
            np.minimum(self.resolution, 1) if self.bounded_link or self._angular else self.resolution
        )
        return np.asarray(np.maximum(steps, 1e3 * np.spacing(np.abs(self.theta[..., 0]))))

    @property
    def _angular(self) -> bool:
        return self.declared[self.target].domain.periodic

    def zeros(self, statistics: Floats) -> Floats:
        """(k,) the cases that the mass at 0 gave."""
        return statistics[:, (1 + len(self.origin)) ** 2]

    def derivatives(self, statistics: Floats, prior: RegressionPrior) -> tuple[Floats, Floats]:
        gram, count = self.gram(statistics), self.theta.shape[2] + len(self.others)
        size, start = gram.shape[1], gram[0].size + 2
        squares, gradient = statistics[:, start - 1], statistics[:, start : start + count].copy()
        information = statistics[:, start + count :].reshape(-1, count, count).copy()
        # Where a density has a kink, as Laplace's has, its bend shows only in the variance of the score.
        if (kinked := np.abs(information[:, 0, 0]) < 0.01 * squares).any() and not self.domain.whole:
            information[kinked, :size, :size] = (
                gram[kinked] * (squares / gram[:, 0, 0].clip(1e-300))[kinked, None, None]
            )
        if self.target in self.base.moving:  # only the first parameter of a family has a prior
            first, second = self.base.prior_derivatives(prior.base)[..., 0]
            gradient[:, 0], information[:, 0, 0] = gradient[:, 0] + first, information[:, 0, 0] + second
        return gradient, information

    @cached_property
    def live(self) -> Flags:
        return np.asarray(~self.marks(self.fixed) & ~self._stuck[..., None])

    def freedom(self, gradient: Floats) -> tuple[Flags, Flags, Floats]:
        live, tied, reach = super().freedom(gradient)
        if not self.others:
            return live, tied, reach
        base, own = self.base, np.zeros(self.base.line.shape)
        own[:, self._columns] = gradient[:, len(tied) :]
        return (
            np.hstack([live, ~base.stuck(own)[:, self._columns]]),
            np.append(tied, [name in self.tied for name in self.others]),
            np.hstack([reach, base.at_most(3 * base.units, 2)[:, self._columns]]),
        )

    def refit(self, statistics: Floats, prior: RegressionPrior) -> Self:
        cpd = super().refit(statistics * ~self.collapsed(statistics, prior), prior)
        if not self.base.inflated:
            return cpd
        return cpd.replace(base=cpd.base.estimate(ZERO_INFLATION, self.zeros(statistics), statistics[:, 0]))

    def collapsed(self, statistics: Floats, prior: RegressionPrior) -> Flags:
        return self.base.collapsed(statistics, prior.base)

    @property
    def point(self) -> Floats:
        return np.hstack([self.theta[:, 0], self.base.line[:, self._columns]])

    @property
    def scales(self) -> Floats:
        others = (
            self.base.at_most(self.base.units, 1)[:, self._columns] if self.others else self.base.line[:, :0]
        )
        return np.hstack([super().scales, others])

    def at_point(self, point: Floats) -> Self:
        base, size = self.base, self.theta.shape[2]
        changes: dict[str, Any] = {
            name: base.bounded(name, self.declared[name].domain.from_line(line))
            for name, line in zip(self.others, point[:, size:].T, strict=True)
        }
        if self.target in base.free:  # an angle is not wrapped here, as a step must stay a difference
            changes[self.target] = self.unlinked(point[:, :1]).reshape(self.levels().shape)
        return self.with_slopes(base.replace(**changes), point[:, None, 1:size])

    def at_home(self) -> Self:
        cpd = super().at_home()
        if self._angular and self.target in self.free:
            return cpd.replace(**{self.target: cpd.base.bounded(self.target, cpd.levels())})
        return cpd

    def parametrisation(self, statistics: Floats, prior: RegressionPrior, weight_scale: float) -> PointSteps:
        return GeneralisedSteps(self, statistics, prior, weight_scale)

    def room(self, step: Floats) -> Floats:
        return share_within(self.intercepts, step, *self._range)
