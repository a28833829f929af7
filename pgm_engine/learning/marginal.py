"""The marginal likelihood of complete data: its probability with the parameters integrated out."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from scipy import special, stats

from pgm_engine.arrays import Floats
from pgm_engine.cpds import Gaussian, Table
from pgm_engine.cpds.families.gaussian.estimation import GaussianPrior, bind, dof_shift
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.families.poisson import Poisson
from pgm_engine.cpds.family import ZERO_INFLATION
from pgm_engine.cpds.priors import Normal
from pgm_engine.cpds.regression import Regression
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import ExperimentReading, Reader
from pgm_engine.data.source import Data
from pgm_engine.errors import DataError, PGMError
from pgm_engine.learning.priors import Priors, choose_priors
from pgm_engine.learning.procedure import fit_coded, summarise, with_states
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network
from pgm_engine.model.parameter_sets import ParameterSet
from pgm_engine.options import takes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@takes(ExperimentReading, without=["likelihood"])
def marginal_likelihood(
    model: Model,
    data: Data,
    prior: Priors = None,
    *,
    weights: str | ArrayLike | None = None,
    **reading: Unpack[ExperimentReading],
) -> float:
    """log P(data), averaged over a proper conjugate prior (Cooper and Herskovits, 1992).

    Args:
        model: A Bayesian or dynamic network.
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
            For a dynamic model it is a sequence, and a list holds several. It must be complete.
        prior: A prior such as `Dirichlet(2)`, a list with one for each family, or {node: prior}. By default,
            the nodes' own.
        weights: A column's name, or a number for each row or sequence.

    Returns:
        The natural logarithm.

    Raises:
        DataError: The data does not fit the model, or lacks a node's value in some row.
        PGMError: A parameter has no proper conjugate prior.

    >>> import pgm_engine as pgm
    >>> coin = pgm.Network().with_node("toss", states=["heads", "tails"])
    >>> round(1 / np.exp(pgm.marginal_likelihood(coin, {"toss": ["heads", "tails"]}, pgm.Dirichlet(1))))
    6
    """
    model = chance_network(model)
    for node in model.nodes.values():
        if isinstance(node.cpd, NoisyMax):
            raise PGMError(f"{node.name!r} is a noisy node, which has no conjugate prior; use BIC")
    reader = Reader(data, model.nodes, reading, weights=weights, sequential=model.sequential)
    model = with_states(model, reader)
    coded = reader.code(model.derived(Vocabulary)).without_weightless()
    if not summarise(model, coded).complete:
        raise DataError(
            "the marginal likelihood needs a value for every node in every row; for other data use BIC"
        )
    parameters, priors = model.parameter_sets(), {}
    chosen = choose_priors(parameters, prior, None)
    for key, cpd in ((p.key, p.given) for p in parameters if not p.fixed):
        if isinstance(cpd, Regression | StationaryTable):
            what = "numeric parents" if isinstance(cpd, Regression) else "a stationary start"
            raise PGMError(f"{key!r} has {what}, and so no conjugate prior; use BIC")
        if not isinstance(cpd, Table | Poisson | Gaussian):
            raise PGMError(f"{key!r} is a {cpd.type} node, which has no conjugate prior; use BIC")
        if (given := chosen[key]) is None or (isinstance(given, Normal) and not given.known_variance):
            raise PGMError(f"the marginal likelihood needs a prior on all the parameters of {key!r}")
        # Any parameters x serve, as P(data) = P(data | x) P(x) / P(x | data). These always exist.
        priors[key] = replace(given, estimate="map" if given.family == "gaussian" else "mean")
    fitted = fit_coded(model, coded, priors)
    if lacking := [
        p.key
        for p in parameters
        if not p.fixed and (p.key not in fitted.posterior or p.given.tied or ZERO_INFLATION in p.given.names)
    ]:
        raise PGMError(
            f"{lacking[0]!r} has no conjugate prior, as it is tied, partly fixed or zero-inflated; use BIC"
        )
    total = fitted.log_likelihood + sum(
        _log_ratio(p, fitted.priors[p.key], fitted.posterior[p.key])
        for p in fitted.model.parameter_sets()
        if not p.fixed
    )
    if not np.isfinite(total):
        raise PGMError(
            "the marginal likelihood needs proper priors: kappa, scale and rate above zero, and dof "
            "above zero or, for a covariance, above the number of columns less one"
        )
    return float(total)


def _log_beta(alpha: Floats) -> float:
    """The log of a Dirichlet's normaliser, summed over rows. Cells with an alpha of 0 are left out."""
    return float(special.gammaln(alpha[alpha > 0]).sum() - special.gammaln(alpha.sum(axis=-1)).sum())


def _log_ratio(p: ParameterSet, bound: Any, after: Any) -> float:
    """log P(x) - log P(x | data), at the parameter's fitted value x."""
    cpd = p.given
    if isinstance(cpd, Table):
        log_likelihood = float(special.xlogy(after.alpha - bound.alpha, cpd.table).sum())
        return _log_beta(after.alpha) - _log_beta(bound.alpha) - log_likelihood
    if isinstance(cpd, Poisson):
        with np.errstate(all="ignore"):
            old, new = (stats.gamma.logpdf(cpd.rate, g.shape, scale=1 / g.rate).sum() for g in (bound, after))
        return float(old - new)
    assert isinstance(cpd, Gaussian)
    return _gaussian_density(cpd, bound) - _gaussian_density(cpd, bind(after, p.shape, cpd.form, bound.floor))


def _gaussian_density(cpd: Gaussian, prior: GaussianPrior) -> float:
    total, width = 0.0, cpd.spreads.shape[2]
    for k, (mean, spread) in enumerate(zip(cpd.means, cpd.spreads, strict=True)):
        dof = prior.extra[k, 0] - dof_shift(prior.estimate, width)
        if prior.precision is not None:
            total += _normal(mean - prior.mean[k], np.linalg.inv(prior.precision[k]))
        elif prior.kappa[k, 0] <= 0 or dof <= width - 1 or not _is_definite(prior.scale[k]):
            return np.nan
        elif width == 1:
            total += stats.norm.logpdf(mean, prior.mean[k], np.sqrt(spread[:, 0] / prior.kappa[k, 0])).sum()
            total += stats.invgamma.logpdf(spread, dof / 2, scale=prior.scale[k] / 2).sum()
        else:
            total += _normal(mean - prior.mean[k], spread / prior.kappa[k, 0])
            total += stats.invwishart.logpdf(spread, dof, prior.scale[k])
    return total


def _normal(gap: Floats, covariance: Floats) -> float:
    """By its Cholesky factor, as SciPy otherwise takes columns of very different units for singular."""
    root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
    return float(stats.multivariate_normal.logpdf(gap, cov=root))


def _is_definite(scale: Floats) -> bool:
    return bool((scale > 0).all() if scale.shape[1] == 1 else np.linalg.slogdet(scale)[0] > 0)
