"""Naive Bayes: a star network, with the class at its centre."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pgm_engine.classifiers.generative import Generative
from pgm_engine.classifiers.graphical import feature_nodes, pseudo_counts, vector_name
from pgm_engine.cpds import Gaussian
from pgm_engine.cpds.priors import Normal, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.learning.fit import Settings, fit_coded
from pgm_engine.model import Network


class NaiveBayes(Generative):
    """Features that are independent given the class: a table for each text column, a Gaussian for each number.

    `alpha` cases are added to each cell of the features' tables. Missing features are summed out, and rows
    whose label is missing join in through EM, for up to `max_iter` updates. `shared_variance` gives each
    numeric feature one variance for all classes, which makes the boundary linear. `network_` is the model.

    >>> model = NaiveBayes().fit([["sun"], ["sun"], ["rain"]], ["go", "go", "stay"])
    >>> model.predict_proba([["sun"], [None]]).round(3)
    array([[0.818, 0.182],
           [0.667, 0.333]])
    """

    def __init__(
        self, alpha: float = 1.0, *, shared_variance: bool = False, max_iter: int = 1000, tol: float = 1e-7
    ) -> None:
        self.alpha = alpha
        self.shared_variance = shared_variance
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data, nodes = self._training_data(X, y, sample_weight)
        blank = Network(nodes | feature_nodes(self.features_, [self.target_], "diag"))
        labels = data.codes[data.columns[self.target_]]
        partly = labels.min() < 0
        # A zero would stay zero under EM, though unlabelled rows may speak against it.
        alpha = self.alpha or float(partly)
        self._model = self._from_labels(
            blank, data.take(np.flatnonzero(labels >= 0)) if partly else data, alpha
        )
        self.n_iter_, self.converged_ = 1, True
        if partly:
            self._climb(data, self._variance_prior())
        return self

    @property
    def network_(self) -> Network:
        """The model, with a node for each feature."""
        check_is_fitted(self)
        return self._model.derived(_one_node_each)

    def _from_labels(self, blank: Network, data: Dataset, alpha: float) -> Network:
        """Given the class the features are independent, so one with gaps is fitted to the rows that have it."""
        target, vector = self.target_, vector_name(self.features_)
        gappy: dict[str, Any] = {name: data.codes[data.columns[name]] >= 0 for name in data.gappy}
        if vector in data.values and np.isnan(data.values[vector]).any():
            numbers = dict(zip(self.features_.numeric, data.values[vector].T, strict=True))
            gappy |= {name: ~np.isnan(column) for name, column in numbers.items()}
            blank = _one_node_each(blank)
            data = replace(data, values={name: column[:, None] for name, column in numbers.items()})
        gappy = {name: seen for name, seen in gappy.items() if not seen.all()}
        cpds: dict[str, Any] = {}
        cases = {}
        for names in [*([name] for name in gappy), [name for name in blank.nodes if name not in gappy]]:
            part = Network({name: blank.nodes[name] for name in (target, *names)})
            rows = _only(data, part)
            if names[0] in gappy and gappy[names[0]].any():
                rows = rows.take(np.flatnonzero(gappy[names[0]]))
            prior = pseudo_counts(alpha, self.features_.categories.keys() & names)
            fit = fit_coded(part, rows, prior, Settings(progress=False, restarts=1))
            cpds |= fit.model.cpds
            cases |= fit.cases
        if self.features_.numeric:
            parts = [vector] if vector in cpds else self.features_.numeric
            mean, variance = (
                np.column_stack([getattr(cpds[name], what) for name in parts])
                for what in ("mean", "variance")
            )
            if self.shared_variance:
                weights = np.column_stack([cases[name] for name in parts])
                variance = np.broadcast_to((weights * variance).sum(0) / weights.sum(0), mean.shape)
            cpds[vector] = Gaussian(mean, variance, form="diagonal")
        whole = Network({target: blank.nodes[target]} | feature_nodes(self.features_, [target], "diag"))
        return Network({name: replace(node, cpd=cpds[name]) for name, node in whole.nodes.items()})

    def _variance_prior(self) -> dict[str, Prior]:
        """Keeps shared variances as the labelled rows gave them, and leaves the means free."""
        if not (self.shared_variance and self.features_.numeric):
            return {}
        cpd = self._model.cpds[name := vector_name(self.features_)]
        return {name: Normal(cpd.mean, 1e12 * cpd.variance, known_variance=True)}


def _only(data: Dataset, network: Network) -> Dataset:
    """The columns that a network has nodes for."""
    names = [name for name in data.columns if name in network.nodes]
    return replace(
        data,
        columns={name: k for k, name in enumerate(names)},
        codes=data.codes[[data.columns[name] for name in names]],
        values={name: values for name, values in data.values.items() if name in network.nodes},
    )


def _one_node_each(network: Network) -> Network:
    """The network with a diagonal Gaussian, which is quicker to run, as one node for each of its columns."""
    nodes = {name: node for name, node in network.nodes.items() if not node.columns}
    for node in network.nodes.values():
        for k, name in enumerate(node.columns):
            cpd = Gaussian(**{what: values[..., k] for what, values in node.cpd.parameters.items()})  # type: ignore[arg-type]
            nodes[name] = replace(node, name=name, columns=(), cpd=cpd)
    return Network(nodes)
