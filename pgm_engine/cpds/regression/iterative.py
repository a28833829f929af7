"""Regressions whose M-step has no closed form, and is one step of Newton's method."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds.newton import newton_step, solve_for
from pgm_engine.cpds.regression.base import Regression, RegressionPrior

_STEEP = 20.0
_STEEP_DEVIATION = 1000.0
"""Where the covariates separate the outcomes, the likelihood has no maximum. So the part of a slope beyond
_STEEP log-odds for each typical change in its covariate has a normal prior of this deviation."""


class Iterative(Regression):
    """Works on the *point* (k, n): each configuration's `theta`, flattened, and then any other parameters."""

    exact_m_step = False
    concave = False
    """Whether its expected log-likelihood is sure to be."""

    @property
    @abstractmethod
    def point(self) -> Floats: ...

    @abstractmethod
    def at_point(self, point: Floats) -> Self: ...

    @abstractmethod
    def derivatives(self, statistics: Floats, prior: RegressionPrior) -> tuple[Floats, Floats]:
        """The gradient (k, n) and the information (k, n, n) at the point, with the prior of `base`."""

    @abstractmethod
    def room(self, step: Floats) -> Floats:
        """(k,) the share of a step (k, m) in the intercepts after which floats can still hold them."""

    @property
    def bounded_link(self) -> bool:
        """Whether a predictor is a logarithm, and so has no unit."""
        return True

    def gram(self, statistics: Floats) -> Floats:
        """Each row of the statistics starts with it."""
        size = 1 + len(self.origin)
        return statistics[:, : size**2].reshape(-1, size, size)

    def freedom(self, gradient: Floats) -> tuple[Flags, Flags, Floats]:
        """Which coordinates may move (k, n), which are tied (n,), and the longest step of each (k, n)."""
        count, own, size = self.theta.shape
        least = 2.0 if self.bounded_link else 3 * self.resolution[..., None]
        # Slopes may double in a step, as a sharp boundary needs steep ones.
        reach = np.empty((count, own, size))
        reach[:] = np.maximum(least, self._steepness.max(axis=(1, 2), keepdims=True))
        reach[..., 1:] /= self.units
        tied = np.tile(self.marks(self.tied), own) if self.tied else np.zeros(own * size, dtype=bool)
        return self.live.reshape(count, -1), tied, reach.reshape(count, -1)

    def refit(self, statistics: Floats, prior: RegressionPrior) -> Self:
        gradient, information = self.derivatives(statistics, prior)
        if self.is_penalised(prior):
            self.with_penalty(gradient, information, self.penalty(prior))
        (live, tied, reach), size = self.freedom(gradient), self.theta.shape[2]
        intercepts = slice(0, self.theta[0].size, size)

        def step_of(live: Flags) -> tuple[Floats, Floats]:
            both = live[:, :, None] & live[:, None, :]
            step = newton_step(
                np.where(live, gradient, 0), np.where(both, information, 0), reach, tied, self.concave
            )
            room = self.room(step[:, intercepts])[:, None]
            return step, np.broadcast_to(room.min(), room.shape) if np.count_nonzero(tied) else room

        live = live & np.isfinite(information.sum(axis=2) + gradient)
        step, room = step_of(live)
        if room.min() < 0.01:  # such intercepts stay, so that the rest can move
            live[:, intercepts] &= room >= 0.01
            step, room = step_of(live)
        return self.at_point(self.point + room * step)

    def with_penalty(
        self, gradient: Floats, information: Floats, penalty: tuple[Floats, Floats]
    ) -> tuple[Floats, Floats]:
        """The derivatives, with those of the slopes' prior added."""
        centre, precision = penalty
        if precision.any():
            cells = np.arange(self.theta[0].size).reshape(self.theta.shape[1:])[:, 1:].ravel()
            gradient[:, cells] += (precision * (centre - self.contrasts)).reshape(len(gradient), -1)
            information[:, cells, cells] += precision.reshape(len(gradient), -1)
        return gradient, information

    def is_penalised(self, prior: RegressionPrior) -> bool:
        return super().is_penalised(prior) or bool(np.count_nonzero(self.is_steep))

    def penalty(self, prior: RegressionPrior) -> tuple[Floats, Floats]:
        steep = self.is_steep & (prior.precision == 0)
        if not steep.any():
            return super().penalty(prior)
        weak = np.where(prior.precision > 0, prior.precision, (self.units / _STEEP_DEVIATION) ** 2)
        centre, precision = super().penalty(prior._replace(precision=weak))
        return (
            np.where(steep, np.sign(self.contrasts) * _STEEP / self.units, centre),
            precision * (steep | (prior.precision > 0)),
        )

    def separated(self, statistics: Floats, prior: RegressionPrior) -> Flags:
        """At a maximum Newton's next step is nothing. Here it stays long, however little it gains."""
        if not self.bounded_link:
            return super().separated(statistics, prior)
        gradient, information = self.with_penalty(
            *self.derivatives(statistics, prior), super().penalty(prior)
        )
        live, tied, _ = self.freedom(gradient)
        information = information * (1 + 1e-9 * np.eye(len(tied)))
        step = solve_for(information, gradient, live, tied)[:, : self.theta[0].size].reshape(self.theta.shape)
        slopes = self.contrasts * self.units
        outward = step[..., 1:] * self.units * np.sign(slopes)
        squares = np.einsum("kaa->ka", self.gram(statistics))[:, None] + 1e-300
        rising = (np.abs(self.contrasts) * np.sqrt(squares[..., 1:]) > 1) & (
            outward > np.maximum(0.005 * np.abs(slopes), 0.02)
        )
        # Or the step has rounded to nothing, as the cases that a slope acts on are all beyond doubt.
        doubt = np.einsum("kaa->ka", information)[:, : self.theta[0].size].reshape(self.theta.shape) / squares
        certain = (doubt[..., 1:] < 1e-7 * doubt[..., :1]) & (squares[..., 1:] > 1e-200) & self.live[..., 1:]
        return np.asarray(rising | certain)

    def coordinates(self) -> Floats:
        return self.point.ravel()

    def information(self, cases: Floats) -> Floats:
        return np.asarray((cases.reshape(-1, 1) / self.scales**2).ravel())

    @property
    def scales(self) -> Floats:
        """(k, n) the `resolution` of each coordinate."""
        return np.asarray(self.resolution[..., None] / np.append(1, self.units)).reshape(len(self.theta), -1)

    def moved(self, step: Floats, prior: RegressionPrior) -> Self:
        step = step.reshape(self.point.shape)
        room = self.room(step[:, : self.theta[0].size : self.theta.shape[2]])
        return self.at_point(self.point + room.min() * step)

    @property
    def is_steep(self) -> Flags:
        """(k, m, p)"""
        return self._steepness > (_STEEP if self.bounded_link else np.inf)

    @cached_property
    def _steepness(self) -> Floats:
        """(k, m, p) what a typical change in each covariate adds to a predictor."""
        return np.asarray(np.abs(self.contrasts) * self.units)


def share_within(values: Floats, step: Floats, low: float, high: float) -> Floats:
    """(k,) how much of a step (k, m) keeps each value from passing an end, or from going further past."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        shares = np.where(step > 0, (high - values) / step, np.where(step < 0, (low - values) / step, 1))
    return np.asarray(shares.min(axis=1).clip(0, 1))
