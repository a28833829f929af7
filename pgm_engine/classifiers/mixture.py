"""Mixtures: a hidden component over the features, alone or within each class."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from pgm_engine.arrays import Floats, Ints
from pgm_engine.classifiers.base import Seed, TableEstimator, highest, non_negative, seed_of
from pgm_engine.classifiers.features import CodedRows, Features, read_rows
from pgm_engine.classifiers.generative import Generative
from pgm_engine.classifiers.graphical import (
    dataset,
    feature_nodes,
    free_name,
    log_posteriors,
    posteriors,
    pseudo_counts,
    report,
    vector_name,
)
from pgm_engine.classifiers.scaling import Scaling, moments
from pgm_engine.cpds.base import stack
from pgm_engine.cpds.priors import NormalInverseWishart, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.source import Data
from pgm_engine.errors import DataError, whole_number
from pgm_engine.inference.sampling.verbs import sample
from pgm_engine.inference.tables.answers import infer_rows
from pgm_engine.learning.procedure import Settings, fit_coded
from pgm_engine.learning.result import Fit
from pgm_engine.model import Network


class _Mixture(TableEstimator):
    """The options of a mixture, and its fit to some rows."""

    def __init__(
        self,
        n_components: int = 2,
        *,
        covariance_type: str = "full",
        alpha: float = 1.0,
        n_init: int = 4,
        max_iter: int = 1000,
        tol: float = 1e-5,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.alpha = alpha
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def _fit_mixture(self, data: Dataset, component: str, priors: Mapping[str, Prior]) -> Fit:
        count = whole_number(self.n_components, "n_components", 1)
        nodes = feature_nodes(self.features_, [component], self.covariance_type)
        blank = Network({component: {"states": [str(k) for k in range(count)], "hidden": True}, **nodes})
        settings = Settings(
            max_iter=self.max_iter,
            tol=self.tol,
            restarts=whole_number(self.n_init, "n_init", 1) if count > 1 else 1,
            seed=seed_of(self.random_state),
            progress=False,
        )
        tables = pseudo_counts(self.alpha, self.features_.categories.keys() & nodes)
        return fit_coded(blank, data.only(blank.nodes), {**tables, **priors}, settings)


class GaussianMixture(DensityMixin, _Mixture):  # type: ignore[misc]
    """A mixture of Gaussians, for density and clustering, fitted by EM from the best of `n_init` starts.

    `covariance_type` is `"full"` or `"diag"`. Missing cells are summed out. Text columns are independent
    given the component, with `alpha` cases added to each cell. `network_` is the model.

    >>> GaussianMixture(2).fit([[0.0], [1.0], [10.0], [11.0]]).means_.round(2)
    array([[ 0.5],
           [10.5]])
    """

    def fit(self, X: Data, y: ArrayLike | None = None) -> Self:
        rows = read_rows(self, X, reset=True)
        data = dataset(self.features_, rows)
        self._hub = _component_name(self.features_)
        if len(data) < whole_number(self.n_components, "n_components", 1):
            raise DataError(
                f"X has {len(data)} sample(s), which is too few for {self.n_components} components"
            )
        fit = self._fit_mixture(data, self._hub, {})
        self.network_, self._free_parameters = fit.model, fit.free_parameters
        self.weights_ = fit.model.cpds[self._hub].table
        if self.features_.numeric:
            cpd = fit.model.cpds[vector_name(self.features_)]
            self.means_, self.covariances_ = cpd.mean, cpd.covariance if cpd.form == "full" else cpd.variance
        report(self, fit)
        return self

    def predict_proba(self, X: Data) -> Floats:
        """(rows, components) the posterior of each row's component."""
        data = self._data(X)
        return posteriors(self.network_, data, self._hub)

    def predict(self, X: Data) -> Ints:
        """(rows,) the most probable component."""
        return highest(self.predict_proba(X))

    def fit_predict(self, X: Data, y: ArrayLike | None = None) -> Ints:
        return self.fit(X).predict(X)

    def score_samples(self, X: Data) -> Floats:
        """(rows,) the log-density of each row."""
        data = self._data(X)
        return infer_rows(self.network_, data, None, None)[0]

    def score(self, X: Data, y: ArrayLike | None = None) -> float:
        """The mean log-density of the rows."""
        return float(self.score_samples(X).mean())

    def bic(self, X: Data) -> float:
        """-2 log L + k log n. Lower is better."""
        scores = self.score_samples(X)
        return float(-2 * scores.sum() + self._free_parameters * np.log(len(scores)))

    def aic(self, X: Data) -> float:
        """-2 log L + 2 k. Lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self._free_parameters)

    def sample(self, n_samples: int = 1) -> tuple[Any, Ints]:
        """Rows drawn from the mixture, and their components. They are a frame if it was fitted on one."""
        check_is_fitted(self)
        drawn = sample(self.network_, n_samples, seed=seed_of(self.random_state))
        rows = drawn.reindex(columns=list(self.features_.names))
        components = drawn[self._hub].array.codes
        return rows if hasattr(self, "feature_names_in_") else rows.to_numpy(), components

    def _data(self, X: Data) -> Dataset:
        rows = read_rows(self, X, reset=False)
        return dataset(self.features_, rows)


class MixtureClassifier(Generative, _Mixture):
    """Bayes' rule, with a `GaussianMixture` as the density of each class. It takes the same options.

    `alpha` also draws each covariance toward that of its whole class. With `alpha=0`, one component and
    a full covariance this is quadratic discriminant analysis. Rows whose label is missing join in through
    EM. `network_` is the model.

    >>> x, y = [[-9], [-8], [0], [1], [2], [3], [8], [9]], ["out"] * 2 + ["in"] * 4 + ["out"] * 2
    >>> MixtureClassifier(2).fit(x, y).predict([[-8.5], [1.5], [8.5]]).tolist()
    ['out', 'in', 'out']
    """

    def fit(self, X: Data, y: ArrayLike) -> Self:
        examples = self._examples(X, y)
        data = self._training_data(examples, y)
        target, labels = self.target_, data.column(self.target_)
        component = _component_name(self.features_, target)
        members = [np.flatnonzero(labels == k) for k in range(len(self.classes_))]
        overall = Scaling.of(examples.rows).deviation
        spreads = np.array([self._spread(examples.rows.take(rows), overall) for rows in members])
        fits = [
            self._fit_mixture(data.take(rows), component, self._shrinkage(spreads[k]))
            for k, rows in enumerate(members)
        ]
        joined = {target: self._target_node(data)}
        for name, node in fits[0].model.nodes.items():
            cpd = stack([fit.model.cpds[name] for fit in fits], np.stack)
            joined[name] = replace(node, parents=(target, *node.parents), cpd=cpd)
        self._model = Network(joined)
        if labels.min() < 0:
            self._run_em(data, self._shrinkage(spreads[:, None]))
        else:
            report(self, max(fits, key=lambda fit: (not fit.converged, fit.iterations)))
        self.network_ = self._model
        return self

    def predict_proba(self, X: Data) -> Floats:
        """(rows, classes) the posterior of the class, with missing features summed out."""
        data = self._data(X)
        return posteriors(self._model, data, self.target_)

    def predict_log_proba(self, X: Data) -> Floats:
        """(rows, classes) its logarithm, which keeps its digits however small the probability."""
        data = self._data(X)
        return log_posteriors(self._model, data, self.target_)

    def _shrinkage(self, spreads: Floats) -> dict[str, Prior]:
        """The prior that adds cases with the given variances or covariances to each component's.

        Without it a component with few rows, or with tied values, is a spike that overrules all else.
        """
        width = spreads.shape[-1] if self.covariance_type == "full" else 1
        cases = non_negative(self.alpha, "alpha") * width
        if not (cases and self.features_.numeric):
            return {}
        prior = NormalInverseWishart(0, 0, cases + width + 1, cases * spreads, estimate="mean")
        return {vector_name(self.features_): prior}

    def _spread(self, rows: CodedRows, overall: Floats) -> Floats:
        """A class's variances, or its covariance with the correlations shrunk so that it is never singular.

        Where its values all agree, the `overall` deviation stands in.
        """
        mean, variance = moments(rows.numbers)
        deviation = np.where(variance > 0, np.sqrt(variance), overall)
        if self.covariance_type != "full":
            return np.square(deviation)
        scores = Scaling(mean, deviation).standardise(rows)
        correlation = scores.T @ scores / sum(scores.shape)
        np.fill_diagonal(correlation, 1)
        return np.asarray(correlation * np.outer(deviation, deviation))


def _component_name(features: Features, *taken: str) -> str:
    return free_name("component", [*features.names, *taken])
