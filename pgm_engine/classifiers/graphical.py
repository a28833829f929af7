"""What joins an estimator to the engine: a network for its features, and its rows as the engine's data."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.classifiers.base import non_negative
from pgm_engine.classifiers.features import CodedRows, Features
from pgm_engine.cpds.priors import Dirichlet, Prior
from pgm_engine.data.columns import Where, code_type
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import ImpossibleEvidenceError, one_of
from pgm_engine.inference.tables.answers import infer_rows
from pgm_engine.kernels.semiring import SAFE
from pgm_engine.learning.result import Fit
from pgm_engine.model import Network

_FORMS = {"full": "full", "diag": "diagonal"}
_UNDERFLOW = 1e-295 / SAFE
"""The engine's P(row) is above SAFE, so only a posterior below this can have lost digits to underflow."""


def free_name(wanted: object, taken: Collection[str], default: str = "class") -> str:
    """A name for a node that no feature has."""
    name = wanted if isinstance(wanted, str) and wanted else default
    while name in taken:
        name += "_"
    return name


def vector_name(features: Features) -> str:
    """The name of the node that holds all numeric features."""
    return free_name("(numbers)", features.names)


def feature_nodes(features: Features, parents: Sequence[str], covariance_type: str) -> dict[str, Any]:
    """Blank children of `parents`: a table for each text feature, and one Gaussian for the numeric ones."""
    one_of(covariance_type, "covariance_type", list(_FORMS))
    nodes: dict[str, Any] = {
        name: {"states": labels, "parents": parents} for name, labels in features.categories.items() if labels
    }
    if features.numeric:
        nodes[vector_name(features)] = {
            "type": "gaussian",
            "columns": features.numeric,
            "parents": parents,
            "covariance": _FORMS[covariance_type],
        }
    return nodes


def dataset(
    features: Features,
    rows: CodedRows,
    labels: Mapping[str, Ints] | None = None,
    weights: Floats | None = None,
) -> Dataset:
    """The rows, for a network of `feature_nodes`. `labels` holds the codes (rows,) of further nodes."""
    labels = labels or {}
    held = {name: k for k, (name, states) in enumerate(features.categories.items()) if states}
    codes = rows.codes if len(held) == len(rows.codes) else rows.codes[list(held.values())]
    codes = np.vstack([codes, *labels.values()]) if labels else codes
    values = {vector_name(features): rows.numbers} if features.numeric else {}
    return Dataset({name: k for k, name in enumerate([*held, *labels])}, codes, values, rows.where, weights)


def pseudo_counts(alpha: float, names: Iterable[str]) -> dict[str, Prior]:
    """The prior that adds `alpha` cases to each cell of the named tables."""
    count = non_negative(alpha, "alpha")
    return dict.fromkeys(names, Dirichlet(count, estimate="mean")) if count else {}


def posteriors(network: Network, data: Dataset, target: str) -> Floats:
    """(rows, states) the target's posterior."""
    return _infer(network, data, target)[1]


def log_posteriors(network: Network, data: Dataset, target: str) -> Floats:
    """(rows, states) the logarithm of the target's posterior, which is -inf only for an impossible state."""
    log_evidence, posteriors = _infer(network, data, target)
    logs = log(posteriors)
    for state, column in enumerate(posteriors.T):
        if len(rows := np.flatnonzero(column < _UNDERFLOW)):
            given = data.take(rows).with_columns({target: np.full(len(rows), state, code_type(state))})
            logs[rows, state] = infer_rows(network, given, None, None)[0] - log_evidence[rows]
    return logs


def _infer(network: Network, data: Dataset, target: str) -> tuple[Floats, Floats]:
    log_p, posteriors = infer_rows(network, data, target, None)
    require_possible(log_p, data.where)
    return log_p, posteriors


def require_possible(log_p: Floats, where: Where) -> None:
    """Refuse the first row whose log-probability (rows,) is -inf."""
    if log_p.min() == -np.inf:
        raise ImpossibleEvidenceError(
            f"{where(int(log_p.argmin()))}: this row has probability zero whatever its class. "
            "With alpha above 0, values that training never saw together stay possible"
        )


def report(estimator: BaseEstimator, fit: Fit) -> None:
    """Record how EM ended, and warn if it was stopped early."""
    estimator.n_iter_, estimator.converged_ = fit.iterations, fit.converged
    if not fit.converged:
        warnings.warn(
            f"{type(estimator).__name__}: EM did not converge in {fit.iterations} updates; raise max_iter",
            ConvergenceWarning,
            stacklevel=3,
        )
