"""The Gaussian's M-step, under a normal-inverse-Wishart prior or a normal prior on the mean.

Arrays are as inside `Gaussian`: k configurations, d columns, and spreads of width w, which is d or 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.priors import Estimate, Normal, NormalInverseWishart, Prior
from pgm_engine.errors import PGMError


class GaussianPrior(NamedTuple):
    """Either prior, as full-sized arrays. Maximum likelihood is the case in which all weights are zero."""

    floor: Floats
    """(d,) the least variance, which keeps a state from collapsing onto one point."""
    mean: Floats
    """(k, d)"""
    kappa: Floats
    """(k,) how many cases the prior mean is worth."""
    extra: Floats
    """(k,) how many cases the estimate adds to the count that divides the scatter."""
    scale: Floats
    """(k, d, w) what it adds to the scatter."""
    estimate: Estimate = "map"
    precision: Floats | None = None
    """(k, d, d) of a normal prior on the mean."""
    known_variance: bool = False


def bind(prior: Prior | None, parents: tuple[int, ...], form: str, floor: Floats) -> GaussianPrior:
    """A user's prior, broadcast over a node's configurations. Raises ValueError if it does not fit."""
    d = len(floor)
    w, columns = d if form == "full" else 1, () if form == "scalar" else (d,)

    def spread_over(values: object, *own: int) -> Floats:
        return np.broadcast_to(np.asarray(values, dtype=np.float64), (*parents, *own)).reshape(
            -1, *own or (1,)
        )

    zeros = spread_over(0)[:, 0]
    flat = GaussianPrior(floor, spread_over(0, *columns), zeros, zeros, np.zeros((len(zeros), d, w)))
    if isinstance(prior, NormalInverseWishart):
        if form != "full":
            scale = spread_over(prior.scale, *columns)[..., None]
        else:
            scale = spread_over(prior.scale if np.ndim(prior.scale) > 1 else prior.scale * np.eye(d), d, d)
        if (np.linalg.eigvalsh(_square(scale)) < -1e-9 * np.abs(scale).max()).any():
            raise PGMError("its scale must be positive semi-definite")
        extra = spread_over(prior.dof)[:, 0] + dof_shift(prior.estimate, w)
        if (extra < 0).any():
            raise PGMError(
                f"for the estimate {prior.estimate!r}, dof must be {-dof_shift(prior.estimate, w)} or more"
            )
        mean, kappa = spread_over(prior.mean, *columns), spread_over(prior.kappa)[:, 0]
        return GaussianPrior(floor, mean, kappa, extra, scale, prior.estimate)
    if isinstance(prior, Normal):
        given = prior.covariance
        covariance = (
            spread_over(prior.variance, *columns)[..., None] if given is None else spread_over(given, d, d)
        )
        if (np.linalg.eigvalsh(_square(covariance)) <= 0).any():
            raise PGMError("its covariance must be positive definite")
        mean, precision = spread_over(prior.mean, *columns), _inverse(_square(covariance))
        return flat._replace(mean=mean, precision=precision, known_variance=prior.known_variance)
    return flat


def refit(means: Floats, spreads: Floats, statistics: Floats, prior: GaussianPrior) -> tuple[Floats, Floats]:
    """The new means and spreads."""
    cases = statistics[:, 0, 0]
    if prior.precision is None:
        shift, scatter = _pooled(means, statistics, prior)
        return means + shift, _spreads(scatter, cases + prior.extra, spreads, prior.floor)
    # The best mean depends on the covariance and the other way round, so take them in turn.
    shift = np.zeros(means.shape)
    for _ in range(1 if prior.known_variance else 200):
        before, (shift, _) = shift, _mean_given_spread(means, spreads, statistics, prior, prior.precision)
        if not prior.known_variance:
            spreads = _spreads(scatter_about(statistics, shift), cases, spreads, prior.floor)
        if np.allclose(shift, before, rtol=1e-12, atol=0):
            break
    return means + shift, spreads


def log_prior(means: Floats, spreads: Floats, prior: GaussianPrior) -> float:
    gap = means - prior.mean
    if prior.precision is not None:
        return -0.5 * float(np.einsum("ki,kij,kj->", gap, prior.precision, gap))
    if not (prior.kappa.any() or prior.extra.any() or prior.scale.any()):
        return 0.0
    scatter = _square(prior.scale + prior.kappa[:, None, None] * _outer(gap, gap, spreads.shape[2]))
    trace = np.einsum("kii->", np.linalg.solve(_square(spreads), scatter))
    return -0.5 * float(prior.extra @ np.linalg.slogdet(_square(spreads))[1] + trace)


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
        shift, covariance = _mean_given_spread(means, spreads, statistics, prior, prior.precision)
        mean, known = (means + shift).reshape(mean_shape), prior.known_variance
        if form == "scalar":
            return Normal(mean, variance=covariance.reshape(parents), known_variance=known)
        return Normal(mean, covariance=covariance.reshape(*parents, d, d), known_variance=known)
    shift, scatter = _pooled(means, statistics, prior)
    cases = statistics[:, 0, 0]
    return NormalInverseWishart(
        (means + shift).reshape(mean_shape),
        (prior.kappa + cases).reshape(parents),
        (prior.extra + cases - dof_shift(prior.estimate, w)).reshape(parents),
        scatter.reshape((*parents, d, d) if form == "full" else mean_shape),
        estimate=prior.estimate,
    )


def collapsed(spreads: Floats, floor: Floats) -> bool:
    """Whether the floor holds up some variance."""
    if spreads.shape[2] == 1:
        return bool((spreads[..., 0] <= floor * 1.001).any())
    return bool((np.linalg.eigvalsh(spreads / np.sqrt(np.outer(floor, floor))) <= 1.001).any())


def dof_shift(estimate: Estimate, width: int) -> int:
    """The joint mode divides the scatter by dof + d + 2, and the posterior mean by dof - d - 1."""
    return width + 2 if estimate == "map" else -width - 1


def _pooled(means: Floats, statistics: Floats, prior: GaussianPrior) -> tuple[Floats, Floats]:
    """The mean's shift and the scatter about it, with the prior as `kappa` cases at its own mean."""
    cases, kappa = statistics[..., 0], prior.kappa[:, None]
    gap = prior.mean - means
    weight = cases + kappa
    shift = np.divide(statistics[..., 1] + kappa * gap, weight, out=np.zeros(means.shape), where=weight > 0)
    from_prior = kappa[..., None] * _outer(gap - shift, gap - shift, prior.scale.shape[2])
    return shift, scatter_about(statistics, shift) + from_prior + prior.scale


def _mean_given_spread(
    means: Floats, spreads: Floats, statistics: Floats, prior: GaussianPrior, precision: Floats
) -> tuple[Floats, Floats]:
    """The shift to the mean's posterior mean, and its posterior covariance."""
    own = _inverse(_square(spreads))
    covariance = _inverse(precision + statistics[:, :1, :1] * own)
    pull = precision @ (prior.mean - means)[..., None] + own @ statistics[..., 1:2]
    return (covariance @ pull)[..., 0], covariance


def scatter_about(statistics: Floats, shift: Floats) -> Floats:
    """The weighted sum of (z - shift)(z - shift)'."""
    cases, total, width = statistics[..., :1], statistics[..., 1], statistics.shape[2] - 2
    cross = _outer(total, shift, width) + _outer(shift, total, width)
    return statistics[..., 2:] - cross + cases * _outer(shift, shift, width)


def _spreads(scatter: Floats, cases: Floats, old: Floats, floor: Floats) -> Floats:
    """scatter / cases, raised to the floor in any direction in which it falls short."""
    count = cases[:, None, None]
    spreads = np.divide(scatter, count, out=old.copy(), where=count > 1e-280)
    if spreads.shape[2] == 1:
        return np.maximum(spreads, floor[:, None])
    spreads = (spreads + spreads.mT) / 2
    # In a very broad state the floor is also kept within reach of a float's digits.
    least = np.sqrt(np.maximum(floor, 1e-11 * np.diagonal(spreads, axis1=1, axis2=2)))
    unit = _outer(least, least, len(floor))
    values, vectors = np.linalg.eigh(spreads / unit)
    lift = (vectors * np.maximum(1 - values, 0)[:, None, :]) @ vectors.mT
    return np.asarray(spreads + unit * (lift + lift.mT) / 2)


def _outer(a: Floats, b: Floats, width: int) -> Floats:
    return (a * b)[..., None] if width == 1 else a[..., None] * b[:, None, :]


def _inverse(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.inv(matrices), dtype=np.float64)


def _square(spreads: Floats) -> Floats:
    return spreads * np.eye(spreads.shape[1]) if spreads.shape[2] == 1 else spreads
