"""The Gaussian CPD: scalar, diagonal or with a full covariance.

Inside, means are (configurations, columns) and spreads are (configurations, columns, width), where the
width is the number of columns for a full covariance and 1 for variances.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds import gaussian_fit
from pgm_engine.cpds.base import Continuous
from pgm_engine.cpds.gaussian_fit import GaussianPrior
from pgm_engine.cpds.priors import Prior
from pgm_engine.kernels.densities import gaussian_log_density, gaussian_sums, strided


class _Pattern(NamedTuple):
    """Cases that lack the same columns, and the distribution of all columns given the others."""

    rows: Any
    seen: Flags
    gain: Floats
    """(configurations, columns, seen): what turns the seen deviations into the expected ones."""
    residual: Floats
    """(configurations, columns, columns): the covariance that remains."""


@dataclass(frozen=True, eq=False)
class Gaussian(Continuous):
    """N(mean, covariance) for each configuration of the parents.

    A scalar has `mean` and `variance` of shape (*parents). A vector has `mean` of shape
    (*parents, columns), and either a `variance` of that shape or a `covariance` with one more axis.
    """

    type = "gaussian"
    names = ("mean", "variance", "covariance")

    mean: Floats = None  # type: ignore[assignment]
    variance: Floats = None  # type: ignore[assignment]
    covariance: Floats = None  # type: ignore[assignment]
    form: Literal["scalar", "diagonal", "full"] = "scalar"

    @property
    def complete(self) -> bool:
        return len(self.parameters) == 2

    @property
    def means(self) -> Floats:
        return self.mean.reshape(-1, 1 if self.form == "scalar" else self.mean.shape[-1]).copy()

    @property
    def spreads(self) -> Floats:
        return (self.covariance if self.form == "full" else self.variance).reshape(*self.means.shape, -1)

    def with_arrays(self, means: Floats, spreads: Floats) -> Self:
        """A Gaussian of the same shape and form."""
        mean = means.reshape(self.mean.shape)
        if self.form == "full":
            return type(self)(mean, covariance=spreads.reshape(*mean.shape, -1), form=self.form)
        return type(self)(mean, spreads.reshape(mean.shape), form=self.form)

    def log_likelihood(self, values: Floats) -> Floats:
        means, spreads = self.means, self.spreads

        def density(x: Floats, mean: Floats, whitening: Floats) -> Floats:
            out = np.empty((len(x), len(mean)))
            mean, whitening = np.ascontiguousarray(mean), np.ascontiguousarray(whitening)
            gaussian_log_density.sized(10 * len(x) * whitening.size)(strided(x), mean, whitening, out)
            return out

        if spreads.shape[2] == 1:
            return density(values, means, spreads**-0.5)
        out = np.zeros((len(values), len(means)))
        for rows, seen in _patterns(values):
            if seen.any():
                whitening = inverse_root(spreads[:, seen][:, :, seen])
                if isinstance(rows, slice):
                    return density(values, means, whitening)
                out[rows] = density(values[rows][:, seen], means[:, seen], whitening)
        return out

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        """(configurations, columns, 2 + width): the sums of 1, z and z z', where z = x - mean.

        Centring on the current mean keeps the digits of data that lies far from zero.
        """
        means, spreads = self.means, self.spreads

        def sums(x: Floats, mean: Floats, weight: Floats, width: int) -> Floats:
            out = np.zeros((*mean.shape, 2 + width))
            gaussian_sums.sized(3 * len(x) * out.size)(strided(x), mean.copy(), strided(weight), out)
            return out

        if not np.isnan(values).any():
            return sums(values, means, weights, spreads.shape[2])
        if spreads.shape[2] == 1:
            total = sums(values, means, weights, 1)
            unseen = weights.T @ np.isnan(values)
            total[..., 0] += unseen
            total[..., 2] += unseen * spreads[..., 0]
            return total
        total = np.zeros((*means.shape, 2 + spreads.shape[2]))
        for rows, seen, gain, residual in self._conditionals(values):
            part = sums(values[rows][:, seen], means[:, seen], weights[rows], int(seen.sum()))
            cases = weights[rows].sum(axis=0)
            total[..., 0] += cases[:, None]
            total[..., 1:2] += gain @ part[..., 1:2]
            total[..., 2:] += gain @ part[..., 2:] @ gain.mT + cases[:, None, None] * residual
        return total

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        means, spreads = self.means, self.spreads
        mean = np.broadcast_to(means, (len(values), *means.shape))
        if spreads.shape[2] == 1:
            return mean, np.broadcast_to(spreads[..., 0], mean.shape)
        mean, variance = mean.copy(), np.empty(mean.shape)
        for rows, seen, gain, residual in self._conditionals(values):
            mean[rows] += np.einsum("kds,nks->nkd", gain, values[rows][:, None, seen] - means[:, seen])
            variance[rows] = np.diagonal(residual, axis1=1, axis2=2)
        return mean, variance

    def mode(self, values: Floats, configurations: Ints) -> Floats:
        return self._conditioned(self.means[configurations], values, configurations)

    def sample(self, values: Floats, configurations: Ints, rng: np.random.Generator) -> Floats:
        spreads, draws = self.spreads, rng.standard_normal(values.shape)
        if spreads.shape[2] == 1:
            draws *= np.sqrt(spreads[..., 0])[configurations]
        else:
            roots = np.linalg.cholesky(spreads)
            draws = np.column_stack(
                [(roots[configurations, i] * draws).sum(1) for i in range(values.shape[1])]
            )
        return self._conditioned(self.means[configurations] + draws, values, configurations)

    def refit(self, statistics: Floats, prior: GaussianPrior) -> Self:
        return self.with_arrays(*gaussian_fit.refit(self.means, self.spreads, statistics, prior))

    def log_prior(self, prior: GaussianPrior) -> float:
        return gaussian_fit.log_prior(self.means, self.spreads, prior)

    def posterior(self, statistics: Floats, prior: GaussianPrior) -> Prior:
        parents = self.cases(statistics).shape
        return gaussian_fit.posterior(self.means, self.spreads, statistics, prior, parents, self.form)

    def cases(self, statistics: Floats) -> Floats:
        return statistics[:, 0, 0].reshape(self.mean.shape if self.form == "scalar" else self.mean.shape[:-1])

    def free_parameters(self, prior: GaussianPrior) -> int:
        count, columns, width = self.spreads.shape
        return int(count * (columns + (0 if prior.known_variance else columns * (width + 1) // 2)))

    def _conditioned(self, guess: Floats, values: Floats, configurations: Ints) -> Floats:
        """Move a draw, or the mean, to one that agrees with the seen values (Matheron's rule)."""
        if self.spreads.shape[2] > 1:
            for rows, seen, gain, _ in self._conditionals(values):
                gap = values[rows][:, seen] - guess[rows][:, seen]
                for i in np.flatnonzero(~seen):
                    guess[rows, i] += (gain[configurations[rows], i] * gap).sum(axis=1)
        return np.where(np.isnan(values), guess, values)

    def _conditionals(self, values: Floats) -> Iterator[_Pattern]:
        covariance = self.spreads
        for rows, seen in _patterns(values):
            whitening = inverse_root(covariance[:, seen][:, :, seen])
            gain = covariance[:, :, seen] @ whitening.mT @ whitening
            gain[:, seen] = np.eye(int(seen.sum()))
            yield _Pattern(
                rows, seen, gain, (covariance - gain @ covariance[:, seen]) * np.outer(~seen, ~seen)
            )


def inverse_root(covariance: Floats) -> Floats:
    """The inverse of the lower Cholesky factor, found on correlations so that units do not matter."""
    deviation = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))[:, None, :]
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance / deviation / deviation.mT)) / deviation)


def _patterns(values: Floats) -> Iterator[tuple[Any, Flags]]:
    """Each pattern of missing columns: its rows, and the columns that are seen."""
    seen = ~np.isnan(values)
    if seen.all():
        yield slice(None), np.ones(values.shape[1], dtype=bool)
        return
    packed = np.packbits(seen, axis=1)
    order = np.lexsort(packed.T)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(packed[order], axis=0).any(axis=1))):
        yield rows, seen[rows[0]]
