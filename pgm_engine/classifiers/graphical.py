"""What joins an estimator to the engine: a network for its features, and its rows as the engine's data."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pgm_engine.arrays import Floats, Ints
from pgm_engine.classifiers.base import non_negative
from pgm_engine.classifiers.features import Features, Rows
from pgm_engine.cpds.priors import Dirichlet, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import ImpossibleEvidenceError, one_of
from pgm_engine.inference.tables.verbs import infer_rows, network_factors
from pgm_engine.learning.result import Fit
from pgm_engine.model import Network

_FORMS = {"full": "full", "diag": "diagonal"}


def free_name(wanted: Any, taken: Collection[str], default: str = "class") -> str:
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
    features: Features, rows: Rows, labels: Mapping[str, Ints] | None = None, weights: Floats | None = None
) -> Dataset:
    """The rows, for a network of `feature_nodes`. `labels` holds the codes (rows,) of further nodes."""
    labels = labels or {}
    names = [*features.categories, *labels]
    columns = {name: k for k, name in enumerate(names) if features.categories.get(name) != ()}
    values = {vector_name(features): rows.numbers} if features.numeric else {}
    codes = np.vstack([rows.codes, *labels.values()]) if labels else rows.codes
    return Dataset(columns, codes, values, rows.where, weights)


def pseudo_counts(alpha: Any, names: Iterable[str]) -> dict[str, Prior]:
    """The prior that adds `alpha` cases to each cell of the named tables."""
    count = non_negative(alpha, "alpha")
    return dict.fromkeys(names, Dirichlet(count, estimate="mean")) if count else {}


def posteriors(network: Network, data: Dataset, target: str) -> Floats:
    """(rows, states) the target's posterior."""
    factors = network_factors(network)
    log_p, found = infer_rows(factors, data, factors.index[target], None)
    if log_p.min() == -np.inf:
        raise ImpossibleEvidenceError(
            f"{data.where(int(log_p.argmin()))}: this row has probability zero whatever its class. "
            "With alpha above 0, values that training never saw together stay possible"
        )
    return found


def report(estimator: Any, fit: Fit) -> None:
    """Record how EM ended, and warn if it was stopped early."""
    estimator.n_iter_, estimator.converged_ = fit.iterations, fit.converged
    if not fit.converged:
        warnings.warn(
            f"{type(estimator).__name__}: EM did not converge in {fit.iterations} updates; raise max_iter",
            ConvergenceWarning,
            stacklevel=3,
        )
