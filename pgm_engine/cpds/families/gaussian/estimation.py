"""The Gaussian's M-step, under a normal-inverse-Wishart prior or a normal prior on the mean.

Arrays are as inside `Gaussian`: k configurations, d columns, and spreads of width w, which is d or 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds.base import ratio
from pgm_engine.cpds.priors import Estimate, MatrixNormalInverseWishart, Normal, NormalInverseWishart, Prior
from pgm_engine.errors import PGMError

_THIN = 1e-6
"""The floor across a covariance's thinnest direction, as a share of its columns' variances."""


class GaussianPrior(NamedTuple):
    """Either prior, as full-sized arrays. Maximum likelihood is the case in which all weights are zero."""

    floor: Floats
    """(d,) the variance of a state that has collapsed onto one point."""
    mean: Floats
    """(k, d)"""
    kappa: Floats
    """(k, d) how many cases the prior mean is worth."""
    extra: Floats
    """(k, d) how many cases the estimate adds to the count that divides the scatter."""
    scale: Floats
    """(k, d, w) what it adds to the scatter."""
    estimate: Estimate = "map"
    precision: Floats | None = None
    """(k, d, d) of a normal prior on the mean."""
    known_variance: bool = False

    def shared(self, rules: Restrictions) -> GaussianPrior:
        """With the prior of a tied parameter shared out among the configurations, so that it counts once."""
        prior, count = self, len(self.mean)
        if rules.tied_mean:
            precision = None if self.precision is None else self.precision / count
            prior = prior._replace(kappa=self.kappa / count, precision=precision)
        if rules.tied_spread:  # at the mode, each mean's own prior adds one case
            own = (self.kappa > 0) * (self.estimate == "map" and not rules.tied_mean)
            prior = prior._replace(scale=self.scale / count, extra=own + (self.extra - own) / count)
        return prior


class Restrictions(NamedTuple):
    """Which parameters are kept as they are, and which are the same in all configurations."""

    fixed_mean: bool
    fixed_spread: bool
    tied_mean: bool
    tied_spread: bool
    spherical: bool
    """Whether the columns share one variance."""


def bind(prior: Prior | None, parents: tuple[int, ...], form: str, floor: Floats) -> GaussianPrior:
    """A user's prior, broadcast over a node's configurations. Raises ValueError if it does not fit."""
    d = len(floor)
    w, columns = d if form == "full" else 1, () if form == "scalar" else (d,)

    def spread_over(values: object, *own: int) -> Floats:
        array = np.broadcast_to(np.asarray(values, dtype=np.float64), (*parents, *own))
        return array.reshape(-1, *own or (1,))

    def weight(values: object) -> Floats:
        each_column = form == "diagonal" and np.ndim(values) > len(parents)  # type: ignore[arg-type]
        return spread_over(values, d) if each_column else spread_over(values).repeat(d, axis=1)

    if isinstance(prior, MatrixNormalInverseWishart):  # on no numeric parents
        centre, kappa = prior.arrays(parents, columns, 1)
        prior = NormalInverseWishart(
            centre[..., 0], kappa[..., 0, 0], prior.dof, prior.scale, estimate=prior.estimate
        )
    zeros = spread_over(0, *columns)
    flat = GaussianPrior(floor, zeros, zeros, zeros, np.zeros((len(zeros), d, w)))
    if isinstance(prior, NormalInverseWishart):
        if form != "full":
            scale = spread_over(prior.scale, *columns)[..., None]
        else:
            scale = spread_over(prior.scale if np.ndim(prior.scale) > 1 else prior.scale * np.eye(d), d, d)
        if (np.linalg.eigvalsh(as_matrices(scale)) < -1e-9 * np.abs(scale).max()).any():
            raise PGMError("its scale must be positive semi-definite")
        extra = weight(prior.dof) + dof_shift(prior.estimate, w)
        if (extra < 0).any():
            raise PGMError(
                f"for the estimate {prior.estimate!r}, dof must be {-dof_shift(prior.estimate, w)} or more"
            )
        mean = spread_over(prior.mean, *columns)
        return GaussianPrior(floor, mean, weight(prior.kappa), extra, scale, prior.estimate)
    if isinstance(prior, Normal):
        given = prior.covariance
        covariance = (
            spread_over(prior.variance, *columns)[..., None] if given is None else spread_over(given, d, d)
        )
        if (np.linalg.eigvalsh(as_matrices(covariance)) <= 0).any():
            raise PGMError("its covariance must be positive definite")
        mean, precision = spread_over(prior.mean, *columns), _inverse(as_matrices(covariance))
        return flat._replace(mean=mean, precision=precision, known_variance=prior.known_variance)
    return flat


def refit(
    means: Floats, spreads: Floats, statistics: Floats, prior: GaussianPrior, rules: Restrictions
) -> tuple[Floats, Floats, Flags]:
    """The new means and spreads, and (k, d) where the spreads have collapsed."""
    shift, collapsed, old = np.zeros(means.shape), np.zeros(means.shape, dtype=bool), spreads
    # Where the best mean depends on the covariance and the other way round, they are taken in turn.
    coupled = prior.precision is not None or rules.tied_mean
    for _ in range(200 if coupled and not rules.fixed_spread else 1):
        before = shift
        if coupled and not rules.fixed_mean:
            shift = _mean_given_spread(means, spreads, statistics, prior, rules.tied_mean)[0]
        elif not rules.fixed_mean:
            shift = _shift(means, statistics, prior)
        if not rules.fixed_spread:
            scatter, cases = _scatter(means, shift, statistics, prior), statistics[..., 0] + prior.extra
            rounding = 1e-12 * shift**2 + (1e-14 * means) ** 2
            if rules.spherical:
                scatter, cases, rounding = map(across_columns, (scatter, cases, rounding))
            wanted = ratio(scatter, cases[..., None], old, rules.tied_spread)
            rounding = rounding.max(axis=0, keepdims=True) if rules.tied_spread else rounding
            spreads, collapsed = _guarded(wanted, old, prior.floor, rounding)
        if coupled and np.allclose(shift, before, rtol=1e-12, atol=1e-12 * np.sqrt(variances(spreads))):
            break
    return means + shift, spreads, collapsed


def log_prior(means: Floats, spreads: Floats, prior: GaussianPrior) -> float:
    if prior.precision is None and not any(map(np.count_nonzero, (prior.kappa, prior.extra, prior.scale))):
        return 0.0
    gap = means - prior.mean
    if prior.precision is not None:
        return -0.5 * float(np.einsum("ki,kij,kj->", gap, prior.precision, gap))
    scatter = prior.scale + prior.kappa[..., None] * _outer(gap, gap, spreads.shape[2])
    if spreads.shape[2] == 1:
        return -0.5 * float((prior.extra * np.log(spreads[..., 0])).sum() + (scatter / spreads).sum())
    trace = np.einsum("kii->", np.linalg.solve(spreads, scatter))
    return -0.5 * float(prior.extra[:, 0] @ np.linalg.slogdet(spreads)[1] + trace)


def posterior(
    means: Floats,
    spreads: Floats,
    statistics: Floats,
    prior: GaussianPrior,
    parents: tuple[int, ...],
    form: str,
) -> Prior:
    """The updated prior, shaped as the node's parameters."""
    d, w = spreads.shape[1:]
    mean_shape = parents if form == "scalar" else (*parents, d)
    if prior.precision is not None:
        shift, precision = _mean_given_spread(means, spreads, statistics, prior, tied=False)
        covariance = _inverse(precision)
        mean, known = (means + shift).reshape(mean_shape), prior.known_variance
        if form == "scalar":
            return Normal(mean, variance=covariance.reshape(parents), known_variance=known)
        return Normal(mean, covariance=covariance.reshape(*parents, d, d), known_variance=known)

    def after(weight: Floats) -> Floats:
        total = weight + statistics[..., 0]  # columns differ only if some had gaps
        alike = form == "full" or (total == total[:, :1]).all()
        return total[:, 0].reshape(parents) if alike else total.reshape(mean_shape)

    shift = _shift(means, statistics, prior)
    return NormalInverseWishart(
        (means + shift).reshape(mean_shape),
        after(prior.kappa),
        after(prior.extra) - dof_shift(prior.estimate, w),
        _scatter(means, shift, statistics, prior).reshape((*parents, d, d) if form == "full" else mean_shape),
        estimate=prior.estimate,
    )


def dof_shift(estimate: Estimate, width: int) -> int:
    """The joint mode divides the scatter by dof + d + 2, and the posterior mean by dof - d - 1."""
    return width + 2 if estimate == "map" else -width - 1


def scatter_about(statistics: Floats, shift: Floats) -> Floats:
    """The weighted sum of (z - shift)(z - shift)'."""
    cases, total, width = statistics[..., :1], statistics[..., 1], statistics.shape[2] - 2
    cross = _outer(total, shift, width) + _outer(shift, total, width)
    return statistics[..., 2:] - cross + cases * _outer(shift, shift, width)


def across_columns(values: Floats) -> Floats:
    """(k, d, ...) with each column given the average of them all."""
    return np.broadcast_to(values.mean(axis=1, keepdims=True), values.shape)


def variances(spreads: Floats) -> Floats:
    """(k, d)"""
    return spreads[..., 0] if spreads.shape[2] == 1 else np.diagonal(spreads, axis1=1, axis2=2)


def inverse_root(covariance: Floats) -> Floats:
    """The inverse of the lower Cholesky factor, found on correlations so that units do not matter."""
    deviation = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))[:, None, :]
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance / deviation / deviation.mT)) / deviation)


def nearly_singular(covariance: Floats) -> Flags:
    """(k,) whether the correlations leave some direction with too few digits to factorise safely."""
    deviation = np.sqrt(variances(covariance))[..., None]
    return ~(np.linalg.eigvalsh(np.nan_to_num(covariance / deviation / deviation.mT))[:, 0] > 1e-12)


def square_root(covariance: Floats) -> Floats:
    """(k, d, d) an R with R R' = covariance, which may be singular."""
    deviation = np.sqrt(variances(covariance))[..., None]
    unit = np.where(deviation > 0, deviation, 1)
    values, vectors = np.linalg.eigh(covariance / unit / unit.mT)
    return np.asarray(deviation * vectors * np.sqrt(np.where(values > 1e-14, values, 0))[:, None])


def _shift(means: Floats, statistics: Floats, prior: GaussianPrior) -> Floats:
    """From the means to the new ones, with the prior as `kappa` cases at its own mean."""
    total = statistics[..., 1] + prior.kappa * (prior.mean - means)
    return ratio(total, statistics[..., 0] + prior.kappa, np.zeros(means.shape), tied=False)


def _scatter(means: Floats, shift: Floats, statistics: Floats, prior: GaussianPrior) -> Floats:
    """About the shifted means, with what the prior adds."""
    if not np.count_nonzero(prior.kappa):
        return scatter_about(statistics, shift) + prior.scale
    gap = prior.mean - means - shift
    from_prior = prior.kappa[..., None] * _outer(gap, gap, prior.scale.shape[2]) + prior.scale
    return scatter_about(statistics, shift) + from_prior


def _mean_given_spread(
    means: Floats, spreads: Floats, statistics: Floats, prior: GaussianPrior, tied: bool
) -> tuple[Floats, Floats]:
    """The shift to the mean's posterior mean, and its posterior precision.

    A product with an explicit inverse would lose the thin directions of an ill-conditioned covariance.
    """
    whitening = inverse_root(as_matrices(spreads))
    own = whitening.mT @ whitening
    belief = prior.kappa[..., None] * own if prior.precision is None else prior.precision
    precision = belief + statistics[..., :1] * own
    gradient = belief @ (prior.mean - means)[..., None] + whitening.mT @ (whitening @ statistics[..., 1:2])
    if tied:
        precision, gradient = (x.sum(axis=0, keepdims=True) for x in (precision + 1e-30 * own, gradient))
    return np.broadcast_to(np.linalg.solve(precision, gradient)[..., 0], means.shape), precision


def _guarded(wanted: Floats, old: Floats, floor: Floats, rounding: Floats) -> tuple[Floats, Flags]:
    """The spreads to take for those `wanted`, and (k, d) where they have collapsed.

    A variance that falls below the floor first pauses there, until sums about the new mean show what it
    is. If it is more than their `rounding` (k, d) it is real, and is taken. If not, it stays put. Either
    way it lies between the old one and the best, so the objective rises.
    """
    own, rounding = variances(wanted), rounding + 1e-24 * floor
    real = own > rounding
    if wanted.shape[2] == 1 and (real & (own >= floor)).all():
        return wanted, ~real
    taken = _paused(own, variances(old), np.maximum(floor, rounding), real)
    if wanted.shape[2] == 1:
        return taken[..., None], ~real
    # Each configuration has its own units, so that tight and wide columns both keep their digits.
    return _guarded_axes(wanted, old, np.where(taken == own, _THIN * own + rounding, taken), rounding)


def _guarded_axes(wanted: Floats, old: Floats, floor: Floats, rounding: Floats) -> tuple[Floats, Flags]:
    """As `_guarded`, along each principal axis of a covariance. `floor` is (k, d)."""
    wanted, unit = (wanted + wanted.mT) / 2, _outer(np.sqrt(floor), np.sqrt(floor), wanted.shape[2])
    values, vectors = np.linalg.eigh(wanted / unit)
    real = values > 1e-12 * values[:, -1:] + np.einsum("kd,kde->ke", rounding / floor, vectors**2)
    if real.all() and values.min() >= 1:
        return wanted, ~real
    before = 1 / ((inverse_root(old / unit) @ vectors) ** 2).sum(axis=1)
    lift = (vectors * (_paused(values, before, np.ones(1), real) - values)[:, None, :]) @ vectors.mT
    # One that has crept far below the floor is kept bit for bit, as rounding it anew would shake its density.
    # So is one whose scatter is all rounding, which may pass for real in one direction and be singular.
    spreads = wanted + unit * (lift + lift.mT) / 2
    spent = (~real & (before < 0.01)).any(axis=1) | nearly_singular(spreads)
    collapsed = ((vectors**2 > 0.1 / wanted.shape[2]) & ~real[:, None]).any(axis=2)
    return np.where(spent[:, None, None], old, spreads), collapsed


def _paused(wanted: Floats, old: Floats, floor: Floats, real: Flags) -> Floats:
    taken = (wanted >= floor) | (real & (old <= 1.001 * floor))
    return np.where(taken, wanted, np.minimum(old, floor))


def _outer(a: Floats, b: Floats, width: int) -> Floats:
    return (a * b)[..., None] if width == 1 else a[..., None] * b[:, None, :]


def _inverse(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.inv(matrices), dtype=np.float64)


def as_matrices(spreads: Floats) -> Floats:
    return spreads * np.eye(spreads.shape[1]) if spreads.shape[2] == 1 else spreads
