"""Naive Bayes: a star network, with the class at its centre."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.utils.validation import check_is_fitted

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.classifiers.base import highest, non_negative
from pgm_engine.classifiers.generative import Generative
from pgm_engine.classifiers.graphical import require_possible, vector_name
from pgm_engine.cpds import Gaussian, Table
from pgm_engine.cpds.families.gaussian.groups import Groups
from pgm_engine.cpds.families.table import NEGLIGIBLE
from pgm_engine.cpds.floor import variance_floor
from pgm_engine.cpds.priors import Dirichlet, Normal, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.source import Data
from pgm_engine.documents.nesting import Axis
from pgm_engine.learning.structure.family_sums import Family, FamilySums
from pgm_engine.model import Network, Node
from pgm_engine.model.node import Parent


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
        data = self._training_data(self._examples(X, y, sample_weight), y)
        labels = data.column(self.target_)
        partly = labels.min() < 0
        # A zero would stay zero under EM, though unlabelled rows may speak against it.
        alpha = non_negative(self.alpha, "alpha") or float(partly)
        labelled = data.take(np.flatnonzero(labels >= 0)) if partly else data
        self._model = self._from_labels(labelled, alpha)
        self.n_iter_, self.converged_ = 1, True
        if partly:
            self._run_em(data, self._variance_prior())
        return self

    @property
    def network_(self) -> Network:
        """The model, with a node for each feature."""
        check_is_fitted(self)
        return self._model.derived(_one_node_each)

    def predict(self, X: Data) -> Any:
        """(rows,) the most probable class."""
        best = highest(self._log_joint(X))
        return self.classes_[best]

    def predict_proba(self, X: Data) -> Floats:
        """(rows, classes) the posterior of the class, with missing features summed out."""
        return np.asarray(softmax(np.asfortranarray(self._log_joint(X)), axis=1))

    def predict_log_proba(self, X: Data) -> Floats:
        """(rows, classes) its logarithm, which keeps its digits however small the probability."""
        return np.asarray(log_softmax(np.asfortranarray(self._log_joint(X)), axis=1))

    def _log_joint(self, X: Data) -> Floats:
        """(rows, classes) log P(class) plus each log P(feature | class), which needs no plan of an engine."""
        data, cpds = self._data(X), self._model.cpds
        joint = np.tile(log(cpds[self.target_].table), (len(data), 1))
        for name, values in data.values.items():
            joint += cpds[name].log_likelihood(values)
        for name in data.columns:  # the code of a missing value picks the zeros at the end
            logs = np.concatenate([log(cpds[name].table.T), np.zeros((1, joint.shape[1]))])
            joint += logs.take(data.column(name), axis=0)
        if joint.min() == -np.inf:
            require_possible(joint.max(axis=1), data.where)
        return joint

    def _from_labels(self, data: Dataset, alpha: float) -> Network:
        """The closed form. Features are independent given the class, so each uses the rows that have it."""
        target, sums = self._target_node(data), FamilySums(replace(data, values={}))
        parents, axes = (Parent(target.name),), (Axis(Parent(target.name), target.states),)
        nodes, prior = [target], Dirichlet(alpha, estimate="mean") if alpha else Dirichlet(1)
        for name, states in self.features_.categories.items():
            if states:
                counts = sums.statistics(Family(name, len(states), axes, ()))[0]
                nodes.append(Node(name, states, parents, _table(counts, prior), axes=axes))
        for name, values in data.values.items():
            weights = np.ones(len(data)) if data.weights is None else data.weights
            cpd = self._gaussian(values, data.column(target.name), weights)
            nodes.append(Node(name, (), parents, cpd, self.features_.numeric, axes=axes))
        return Network.unchecked(by_name := {node.name: node for node in nodes}, by_name)

    def _gaussian(self, values: Floats, classes: Ints, weights: Floats) -> Gaussian:
        """One diagonal Gaussian for all numeric features."""
        with np.errstate(over="ignore", invalid="ignore"):  # the floor refuses values that are too large
            cases, mean, variance = _class_moments(values, classes, weights, len(self.classes_))
            shares = cases / np.maximum(cases.sum(axis=0), NEGLIGIBLE)
            pooled = (shares * variance).sum(axis=0)
        floor = np.zeros(len(pooled))
        if len(flat := np.flatnonzero(~((pooled > 1e-290) & (pooled < np.inf)))):
            names = tuple([self.features_.numeric[k] for k in flat])
            pooled[flat] = floor[flat] = variance_floor(values[:, flat], names)
        # A class whose values all agree would be a spike that overrules every other feature.
        variance = np.maximum(np.where(variance > 0, variance, pooled / (cases + 1)), floor)
        if not cases.all():  # a class that never shows a feature takes the distribution of all rows
            mean = np.where(cases > 0, mean, overall := (shares * mean).sum(axis=0))
            variance = np.where(cases > 0, variance, pooled + (shares * (mean - overall) ** 2).sum(axis=0))
        return Gaussian(
            mean, np.broadcast_to(pooled, mean.shape) if self.shared_variance else variance, form="diagonal"
        )

    def _variance_prior(self) -> dict[str, Prior]:
        """Keeps shared variances as the labelled rows gave them, and leaves the means free."""
        if not (self.shared_variance and self.features_.numeric):
            return {}
        cpd = self._model.cpds[name := vector_name(self.features_)]
        return {name: Normal(cpd.mean, 1e12 * cpd.variance, known_variance=True)}


def _table(counts: Floats, prior: Dirichlet) -> Table:
    """From counts (classes, states). A row that neither data nor prior reaches has the frequencies of all."""
    overall = counts.sum(axis=0, keepdims=True) + NEGLIGIBLE
    start = (overall / overall.sum()).repeat(len(counts), axis=0)
    return Table(start, allowed=np.ones(counts.shape, dtype=bool)).refit(counts, prior)


def _class_moments(
    values: Floats, classes: Ints, weights: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """(classes, columns) the total weight, the mean and the variance of the values that are not NaN."""
    centres, sums = Groups.of((count, values.shape[1], 1), values, classes, weights)
    for k in np.flatnonzero(np.isnan(sums[..., 1]).any(axis=0)):
        seen = ~np.isnan(values[:, k])
        own = Groups.of((count, 1, 1), values[seen, k, None], classes[seen], weights[seen])
        centres[:, k, None], sums[:, k, None] = own
    cases = sums[..., 0]
    shift, square = (sums[..., 1:] / np.maximum(cases, NEGLIGIBLE)[..., None]).transpose(2, 0, 1)
    mean, variance = centres + shift, square - shift**2
    # Values that agree differ from their mean only by rounding.
    return cases, mean, np.where(variance / 1e-28 < mean**2, 0, variance)


def _one_node_each(network: Network) -> Network:
    """The network with a diagonal Gaussian, which is quicker to run, as one node for each of its columns."""
    nodes = {name: node for name, node in network.nodes.items() if not node.columns}
    for node in network.nodes.values():
        for k, name in enumerate(node.columns):
            arrays: dict[str, Any] = {what: values[..., k] for what, values in node.cpd.parameters.items()}
            nodes[name] = replace(node, name=name, columns=(), cpd=Gaussian(**arrays))
    return Network(nodes)
