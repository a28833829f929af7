"""The marginal likelihood of complete data: its probability with the parameters integrated out."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special, stats

from pgm_engine.arrays import Floats
from pgm_engine.cpds import Gaussian, Poisson, Table
from pgm_engine.cpds.gaussian_fit import GaussianPrior, bind
from pgm_engine.cpds.priors import Normal, NormalInverseWishart, Prior
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader
from pgm_engine.errors import DataError, PGMError
from pgm_engine.learning.fit import Settings, fit_coded, summarise, with_states
from pgm_engine.learning.kinds import parameters_of
from pgm_engine.learning.priors import choose_priors
from pgm_engine.model import Model
from pgm_engine.model.base import require_model


def marginal_likelihood(model: Model, data: Any, prior: Any = None, **options: Any) -> float:
    """log P(data), averaged over a proper conjugate prior (Cooper and Herskovits, 1992).

    The data must be complete. `options` are `weights`, `ignore`, `sequence` and `lengths`, as for `fit`.

    >>> import pgm_engine as pgm
    >>> coin = pgm.Network().with_node("toss", states=["heads", "tails"])
    >>> round(1 / np.exp(pgm.marginal_likelihood(coin, {"toss": ["heads", "tails"]}, pgm.Dirichlet(1))))
    6
    """
    reader = Reader(data, require_model(model).nodes, sequential=model.sequential, **options)
    model = with_states(model, reader)
    coded = reader.code(model.derived(Vocabulary))
    if not summarise(model, coded).complete:
        raise DataError(
            "the marginal likelihood needs a value for every node in every row; for other data use BIC"
        )
    # Any parameters serve, as P(data) = P(data | x) P(x) / P(x | data). The mean is never on a boundary.
    found = fit_coded(model, coded, prior, Settings(estimate="mean"))
    fitted = {p.key: p for p in parameters_of(found.model)}
    total = found.log_likelihood
    for key, before in choose_priors(parameters_of(model), prior, "mean").items():
        if key in found.posterior:
            p, after = fitted[key], found.posterior[key]
            if before is None or (isinstance(before, Normal) and not before.known_variance):
                raise PGMError(f"the marginal likelihood needs a prior on all the parameters of {key!r}")
            total += _log_ratio(p.given, p.shape, found.priors[key], before, after)
    if not np.isfinite(total):
        raise PGMError(
            "the marginal likelihood needs proper priors: kappa, scale and rate must be above zero"
        )
    return float(total)


def log_beta(alpha: Floats) -> float:
    """The log of a Dirichlet's normaliser, summed over rows. Cells with an alpha of 0 are left out."""
    return float(special.gammaln(alpha[alpha > 0]).sum() - special.gammaln(alpha.sum(axis=-1)).sum())


def _log_ratio(cpd: Any, shape: tuple[int, ...], bound: Any, before: Prior, after: Any) -> float:
    """log P(x) - log P(x | data), at the CPD's own parameters x."""
    if isinstance(cpd, Table):
        return (
            log_beta(after.alpha)
            - log_beta(bound.alpha)
            - special.xlogy(after.alpha - bound.alpha, cpd.table).sum()
        )  # type: ignore[no-any-return]
    if isinstance(cpd, Poisson):
        with np.errstate(all="ignore"):
            old, new = (stats.gamma.logpdf(cpd.rate, g.shape, scale=1 / g.rate).sum() for g in (bound, after))
        return float(old - new)
    assert isinstance(before, Normal | NormalInverseWishart)
    return _gaussian_density(cpd, bound) - _gaussian_density(cpd, bind(after, shape, cpd.form, bound.floor))


def _gaussian_density(cpd: Gaussian, prior: GaussianPrior) -> float:
    total, width = 0.0, cpd.spreads.shape[2]
    for k, (mean, spread) in enumerate(zip(cpd.means, cpd.spreads, strict=True)):
        if prior.precision is not None:
            total += stats.multivariate_normal.logpdf(mean, prior.mean[k], np.linalg.inv(prior.precision[k]))
        elif prior.kappa[k] <= 0 or not prior.scale[k].any():
            return -np.inf
        elif width == 1:
            total += stats.norm.logpdf(mean, prior.mean[k], np.sqrt(spread[:, 0] / prior.kappa[k])).sum()
            total += stats.invgamma.logpdf(spread, prior.extra[k] / 2 + 1, scale=prior.scale[k] / 2).sum()
        else:
            total += stats.multivariate_normal.logpdf(mean, prior.mean[k], spread / prior.kappa[k])
            total += stats.invwishart.logpdf(spread, prior.extra[k] + width + 1, prior.scale[k])
    return total
