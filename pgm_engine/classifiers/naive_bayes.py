"""Naive Bayes: a star network, with the class at its centre."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from pgm_engine.arrays import Flags
from pgm_engine.classifiers.generative import Generative
from pgm_engine.classifiers.graphical import feature_nodes, only, pseudo_counts, vector_name
from pgm_engine.cpds import Gaussian
from pgm_engine.cpds.priors import Normal, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.source import Data
from pgm_engine.learning.procedure import Settings, fit_coded
from pgm_engine.learning.result import Fit
from pgm_engine.model import Network


class NaiveBayes(Generative):
    """Features that are independent given the class: tables for text, and Gaussians for numbers.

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

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        examples = self._examples(X, y, sample_weight)
        data, nodes = self._training_data(examples, y)
        blank = Network(nodes | feature_nodes(self.features_, [self.target_], "diag"))
        labels = data.column(self.target_)
        partly = labels.min() < 0
        # A zero would stay zero under EM, though unlabelled rows may speak against it.
        alpha = self.alpha or float(partly)
        labelled = data.take(np.flatnonzero(labels >= 0)) if partly else data
        self._model = self._from_labels(blank, labelled, alpha, examples.rows.complete)
        self.n_iter_, self.converged_ = 1, True
        if partly:
            self._climb(data, self._variance_prior())
        return self

    @property
    def network_(self) -> Network:
        """The model, with a node for each feature."""
        check_is_fitted(self)
        return self._model.derived(_one_node_each)

    def _from_labels(self, blank: Network, data: Dataset, alpha: float, complete: bool) -> Network:
        """Features are independent given the class, so one with gaps is fitted to the rows that have it."""
        vector, nodes = vector_name(self.features_), blank.nodes
        gappy: dict[str, Flags] = {name: data.column(name) >= 0 for name in data.gappy}
        if vector in data.values and not complete and np.isnan(data.values[vector]).any():
            numbers = dict(zip(self.features_.numeric, data.values[vector].T, strict=True))
            gappy |= {name: ~np.isnan(column) for name, column in numbers.items() if np.isnan(column).any()}
            nodes = _one_node_each(blank).nodes
            data = replace(data, values={name: column[:, None] for name, column in numbers.items()})
        fits: dict[str, Fit] = {}
        for names in [*([name] for name in gappy), [name for name in nodes if name not in gappy]]:
            part = Network({name: nodes[name] for name in (self.target_, *names)})
            rows = only(data, part)
            if names[0] in gappy and gappy[names[0]].any():
                rows = rows.take(np.flatnonzero(gappy[names[0]]))
            prior = pseudo_counts(alpha, self.features_.categories.keys() & names)
            fits |= dict.fromkeys(names, fit_coded(part, rows, prior, Settings(progress=False, restarts=1)))
        cpds = {name: fit.model.cpds[name] for name, fit in fits.items()}
        if self.features_.numeric:
            parts = [vector] if vector in fits else self.features_.numeric
            cpds[vector] = self._gaussian({name: fits[name] for name in parts})
        return Network({name: replace(node, cpd=cpds[name]) for name, node in blank.nodes.items()})

    def _gaussian(self, fits: dict[str, Fit]) -> Gaussian:
        """One Gaussian for all numeric features, from the fit of each node that holds some."""
        parts = [(f.model.cpds[v].mean, f.model.cpds[v].variance, f.cases[v]) for v, f in fits.items()]
        mean, variance, cases = map(np.column_stack, zip(*parts, strict=True))
        shares = cases + 1e-100  # a feature may have no values at all
        pooled = (shares * variance).sum(axis=0) / shares.sum(axis=0)
        if self.shared_variance:
            return Gaussian(mean, np.broadcast_to(pooled, mean.shape), form="diagonal")
        # A class whose values all agree would be a spike that overrules every other feature.
        floor = np.concatenate([fit.priors[name].floor for name, fit in fits.items()])
        spike = np.abs(variance - floor) <= 1e-6 * floor
        return Gaussian(mean, np.maximum(variance, spike * pooled / (cases + 1)), form="diagonal")

    def _variance_prior(self) -> dict[str, Prior]:
        """Keeps shared variances as the labelled rows gave them, and leaves the means free."""
        if not (self.shared_variance and self.features_.numeric):
            return {}
        cpd = self._model.cpds[name := vector_name(self.features_)]
        return {name: Normal(cpd.mean, 1e12 * cpd.variance, known_variance=True)}


def _one_node_each(network: Network) -> Network:
    """The network with a diagonal Gaussian, which is quicker to run, as one node for each of its columns."""
    nodes = {name: node for name, node in network.nodes.items() if not node.columns}
    for node in network.nodes.values():
        for k, name in enumerate(node.columns):
            arrays: dict[str, Any] = {what: values[..., k] for what, values in node.cpd.parameters.items()}
            nodes[name] = replace(node, name=name, columns=(), cpd=Gaussian(**arrays))
    return Network(nodes)
