"""The Gaussian CPD: scalar, diagonal or with a full covariance.

Inside, means are (configurations, columns) and spreads are (configurations, columns, width), where the
width is the number of columns for a full covariance and 1 for variances.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds.base import Average, Clusters, Continuous, Parameter, Summary, read_parameter
from pgm_engine.cpds.domains import NON_NEGATIVE, POSITIVE, REAL
from pgm_engine.cpds.families.gaussian import estimation
from pgm_engine.cpds.families.gaussian.cholesky import Cholesky
from pgm_engine.cpds.families.gaussian.documents import is_singular, read_spread
from pgm_engine.cpds.families.gaussian.estimation import GaussianPrior, Restrictions, inverse_root
from pgm_engine.cpds.families.gaussian.groups import Groups
from pgm_engine.cpds.floor import variance_floor
from pgm_engine.cpds.parametrisation import Estimates
from pgm_engine.cpds.priors import Normal, Prior
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis
from pgm_engine.errors import PGMError
from pgm_engine.kernels.densities import gaussian_log_density, gaussian_sums, strided


class _Pattern(NamedTuple):
    """Cases that lack the same columns, and the distribution of all columns given the others."""

    rows: Ints | slice
    seen: Flags
    gain: Floats
    """(configurations, columns, seen): what turns the seen deviations into the expected ones."""
    residual: Floats
    """(configurations, columns, columns): the covariance that remains."""


class Gaussian(Continuous):
    """N(mean, covariance) for each configuration of the parents.

    A scalar has `mean` and `variance` of shape (*parents). A vector has `mean` of shape
    (*parents, columns), and either a `variance` of that shape or a `covariance` with one more axis.
    """

    type = "gaussian"
    domain = REAL
    node_keys = ("columns",)

    mean = Parameter(REAL, "The mean: a number, or one for each column.")
    variance = Parameter(POSITIVE, "The variance: a number, or one for each independent column.")
    covariance = Parameter(
        REAL, "A vector's covariance matrix, or `full`, `diagonal` or `spherical` to learn one."
    )
    form: Literal["scalar", "diagonal", "full"] = "scalar"
    spherical: bool = False
    """Whether the columns of a diagonal one share their variance."""
    singular: bool = False
    """Whether some direction has no variance. Only the Gaussian engines can score it, and `fit` keeps it."""

    @property
    def free(self) -> list[str]:
        return [] if self.singular else super().free

    @property
    def names(self) -> tuple[str, ...]:
        return "mean", "covariance" if self.form == "full" else "variance"

    @property
    def means(self) -> Floats:
        return self.mean.reshape(-1, 1 if self.form == "scalar" else self.mean.shape[-1]).copy()

    @property
    def spreads(self) -> Floats:
        return (self.covariance if self.form == "full" else self.variance).reshape(*self.means.shape, -1)

    def with_arrays(self, means: Floats, spreads: Floats) -> Self:
        """A Gaussian of the same shape and form. Its fixed parameters stay as they are."""
        arrays = dict(zip(self.names, (means, spreads), strict=True))
        return self.replace(**{name: arrays[name].reshape(self.parameters[name].shape) for name in self.free})

    def forgotten(self, prior: Prior | None = None) -> Self:
        if isinstance(prior, Normal) and prior.known_variance:
            return self if "mean" in self.fixed else self.replace(mean=None)
        return super().forgotten()

    @classmethod
    def read(
        cls, fields: Mapping[str, Entry], parents: Axes, own: tuple[str, ...], linked: bool = False
    ) -> Self:
        """One that is `linked` to numeric parents or children may have variances of 0."""
        columns = [Axis("column", own)] if own else []
        domains = {"mean": REAL, "variance": NON_NEGATIVE if linked else POSITIVE}
        given = {k: read_parameter(fields[k], domains[k], parents, columns) for k in domains if k in fields}
        form, covariance = read_spread(fields, parents, own, linked)
        singular = linked and covariance is not None and is_singular(covariance)
        if "variance" in given:
            singular = not given["variance"].all()
        if (spherical := form == "spherical") and "variance" in given and np.ptp(given["variance"], -1).any():
            fields["variance"].refuse("the covariance is spherical, so all the columns have one variance")
        form = "diagonal" if spherical else form
        return cls(
            **given, covariance=covariance, form=form, singular=singular or None, spherical=spherical or None
        )

    def write(self, parents: Axes | None) -> dict[str, object]:
        if self.spherical:
            return super().write(parents) | {"covariance": "spherical"}
        unspoken = self.form == "diagonal" and self.variance is None
        return super().write(parents) | ({"covariance": "diagonal"} if unspoken else {})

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

        Centring on the current mean keeps the digits of data that lies far from zero. Under a full
        covariance, the missing part of a partly seen vector adds its conditional moments.
        """
        means, spreads = self.means, self.spreads

        def sums(x: Floats, mean: Floats, weight: Floats, width: int) -> Floats:
            out = np.zeros((*mean.shape, 2 + width))
            gaussian_sums.sized(3 * len(x) * out.size)(strided(x), mean.copy(), strided(weight), out)
            return out

        if spreads.shape[2] == 1 or not np.isnan(values).any():
            return sums(values, means, weights, spreads.shape[2])
        total = np.zeros((*means.shape, 2 + spreads.shape[2]))
        for rows, seen, gain, residual in self._conditionals(values):
            if not seen.any():
                continue
            part = sums(values[rows][:, seen], means[:, seen], weights[rows], int(seen.sum()))
            cases = weights[rows].sum(axis=0)
            total[..., 0] += cases[:, None]
            total[..., 1:2] += gain @ part[..., 1:2]
            total[..., 2:] += gain @ part[..., 2:] @ gain.mT + cases[:, None, None] * residual
        return total

    def summary(self, values: Floats, configurations: Ints, weights: Floats) -> Summary | None:
        groups = Groups.of(self.spreads.shape, values, configurations, weights)
        return None if np.isnan(groups.sums).any() else groups.expect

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
            roots = estimation.square_root(spreads) if self.singular else np.linalg.cholesky(spreads)
            draws = np.column_stack(
                [(roots[configurations, i] * draws).sum(1) for i in range(values.shape[1])]
            )
        return self._conditioned(self.means[configurations] + draws, values, configurations)

    def log_tails(self, x: Floats, configurations: Ints, far: bool = True) -> Floats:
        from scipy.special import log_ndtr

        with np.errstate(over="ignore"):
            z = (x - self.mean.ravel()[configurations]) / np.sqrt(self.variance.ravel()[configurations])
        return np.asarray(log_ndtr([z, -z]))

    def location_and_scale(self) -> tuple[Floats, Floats]:
        return self.means, np.sqrt(estimation.variances(self.spreads))

    def levels(self) -> Floats:
        return self.mean if self.form == "scalar" else self.mean[..., 0]

    def bind(
        self, prior: Prior | None, parents: Axes, own: Axis, values: Callable[[], Floats]
    ) -> GaussianPrior:
        if isinstance(prior, Normal) and prior.known_variance and self.names[1] not in self.parameters:
            raise PGMError("known_variance needs the node to give its variance")
        shape = tuple(len(axis.labels) for axis in parents)
        floor = variance_floor(values(), own.labels)
        bound = estimation.bind(
            prior, shape, self.form, np.full_like(floor, floor.min()) if self.spherical else floor
        )
        return bound.shared(self._restrictions(bound)) if self.tied else bound

    def start(self, clusters: Clusters) -> Self:
        arrays = dict(zip(self.names, (clusters.means, clusters.variances), strict=True))
        for name, values in arrays.items():
            if name in self.tied:
                values = np.broadcast_to(values.reshape(-1, values.shape[-1]).mean(axis=0), values.shape)
            if name == "variance" and self.spherical:
                values = np.broadcast_to(values.mean(axis=-1, keepdims=True), values.shape)
            if name == "covariance":
                values = values[..., None] * np.eye(values.shape[-1])
            arrays[name] = values[..., 0] if self.form == "scalar" else values
        return self.replace(**(arrays | self.parameters))

    def perturbed(self, rng: np.random.Generator) -> Self:
        (means, deviations), spreads = self.location_and_scale(), self.spreads
        shifts = 0.5 * deviations * rng.standard_normal(means.shape) * ("mean" not in self.tied)
        factors = np.exp(0.7 * rng.standard_normal((len(means), 1, 1)) * (self.names[1] not in self.tied))
        return self.with_arrays(means + shifts, spreads * factors)

    def refit(self, statistics: Floats, prior: GaussianPrior) -> Self:
        return self.with_arrays(*self._estimate(statistics, prior)[:2])

    def collapsed(self, statistics: Floats, prior: GaussianPrior) -> Flags:
        return self._estimate(statistics, prior)[2] & (statistics[..., 0] > 0)

    def coordinates(self) -> Floats:
        """The means, and the spreads' Cholesky factors."""
        return np.concatenate([self.means[..., None], self._roots()], axis=2).ravel()

    def information(self, cases: Floats) -> Floats:
        spreads = self.spreads
        precisions = (
            1 / spreads[..., 0] if spreads.shape[2] == 1 else (inverse_root(spreads) ** 2).sum(axis=1)
        )
        return np.repeat(cases.reshape(-1, 1) * precisions, 1 + spreads.shape[2])

    def moved(self, step: Floats, prior: GaussianPrior) -> Self:
        means, roots = self.means, self._roots()
        step, width = step.reshape(*means.shape, -1), roots.shape[2]
        diagonal = slice(None), np.arange(means.shape[1]), np.arange(width)
        # Only an M-step may take a variance below the floor, as only it can tell whether that is real.
        least = np.maximum(0.5 * roots[diagonal], np.minimum(roots[diagonal], np.sqrt(prior.floor)))
        roots = roots + step[..., 1:]
        roots[diagonal] = np.maximum(roots[diagonal], least)
        spreads = roots**2 if width == 1 else roots @ roots.mT
        if width > 1:  # a long step can leave a covariance singular to rounding
            spreads = np.where(estimation.nearly_singular(spreads)[:, None, None], self.spreads, spreads)
        spreads = estimation.across_columns(spreads) if self.spherical else spreads
        return self.with_arrays(means + step[..., 0], self.spreads if prior.known_variance else spreads)

    def log_prior(self, prior: GaussianPrior) -> float:
        return estimation.log_prior(self.means, self.spreads, prior)

    def posterior(self, statistics: Floats, prior: GaussianPrior) -> Prior | None:
        if self.tied or self.fixed or self.spherical:
            return None
        return estimation.posterior(
            self.means, self.spreads, statistics, prior, self.levels().shape, self.form
        )

    def cases(self, statistics: Floats) -> Floats:
        return np.reshape(statistics[..., 0].max(axis=1), self.levels().shape)

    def free_parameters(self, prior: GaussianPrior) -> int:
        (count, columns, width), rules = self.spreads.shape, self._restrictions(prior)
        means = 0 if rules.fixed_mean else 1 if rules.tied_mean else count
        spreads = 0 if rules.fixed_spread else 1 if rules.tied_spread else count
        return int(means * columns + spreads * (1 if self.spherical else columns * (width + 1) // 2))

    def backed_off(self, unreached: Flags, average: Average, given: Self, prior: GaussianPrior) -> Self:
        """A variance that is backed off includes the differences between the means that it pools."""
        means, spreads = self.means, self.spreads
        rest = super().backed_off(unreached, average, given, prior)
        wider = rest.spreads.copy()
        if self.names[1] not in (*given.parameters, *self.tied):
            gaps = means - average(means)[0]
            between = np.maximum(average(gaps**2) - average(gaps) ** 2, 0) * unreached.reshape(-1, 1)
            wider += between[..., None] * (np.eye(wider.shape[2]) if wider.shape[2] > 1 else 1)
        wider = estimation.across_columns(wider) if self.spherical else wider
        centred = prior.kappa.any() or prior.precision is not None
        return self.with_arrays(means if centred else rest.means, spreads if prior.extra.any() else wider)

    def estimates(self, own: Axis) -> list[Estimates]:
        """A covariance lists its diagonal, and then each pair of columns once."""
        if self.form != "full":
            return super().estimates(own)
        names, (rows, columns) = own.labels, np.triu_indices(len(own.labels), 1)
        pairs = tuple(f"{names[i]}, {names[j]}" for i, j in zip(rows, columns, strict=True))
        return [
            Estimates("mean", names, self.means, REAL),
            Estimates(
                "covariance", tuple(f"{x}, {x}" for x in names), estimation.variances(self.spreads), POSITIVE
            ),
            Estimates("covariance", pairs, self.spreads[:, rows, columns], REAL),
        ]

    def parametrisation(self, statistics: Floats, prior: GaussianPrior, weight_scale: float) -> Cholesky:
        return Cholesky(self, statistics, prior, self._restrictions(prior), weight_scale)

    def _restrictions(self, prior: GaussianPrior) -> Restrictions:
        mean, spread = self.names
        known = spread in self.fixed or prior.known_variance
        return Restrictions(mean in self.fixed, known, mean in self.tied, spread in self.tied, self.spherical)

    def _estimate(self, statistics: Floats, prior: GaussianPrior) -> tuple[Floats, Floats, Flags]:
        return estimation.refit(self.means, self.spreads, statistics, prior, self._restrictions(prior))

    def _roots(self) -> Floats:
        spreads = self.spreads
        return np.asarray(np.sqrt(spreads) if spreads.shape[2] == 1 else np.linalg.cholesky(spreads))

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
            own = covariance[:, seen][:, :, seen]
            whitening = np.linalg.pinv(estimation.square_root(own)) if self.singular else inverse_root(own)
            gain = covariance[:, :, seen] @ whitening.mT @ whitening
            gain[:, seen] = np.eye(int(seen.sum()))
            yield _Pattern(
                rows, seen, gain, (covariance - gain @ covariance[:, seen]) * np.outer(~seen, ~seen)
            )


def _patterns(values: Floats) -> Iterator[tuple[Ints | slice, Flags]]:
    """Each pattern of missing columns: its rows, and the columns that are seen."""
    seen = ~np.isnan(values)
    if seen.all():
        yield slice(None), np.ones(values.shape[1], dtype=bool)
        return
    packed = np.packbits(seen, axis=1)
    order = np.lexsort(packed.T)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(packed[order], axis=0).any(axis=1))):
        yield rows, seen[rows[0]]
