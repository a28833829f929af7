"""The exact means and variances of a switching autoregression's future.

It is a Markov jump linear system (Costa, Fragoso and Marques, 2005). With s the flat state, and x the
numbers that later steps depend on, x[t] = a[s[t]] + B[s[t]] x[t-1] + noise. The chain does not depend on x,
so the mean and covariance of x[t] given s[t] follow from those of x[t-1] given s[t-1].
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from pgm_engine.arrays import Floats, Ints, configuration_index
from pgm_engine.cpds import Gaussian
from pgm_engine.cpds.base import mixed_moments
from pgm_engine.cpds.regression import without_covariates
from pgm_engine.errors import ModelError
from pgm_engine.inference.sequences.future import Future
from pgm_engine.inference.simulation import Term
from pgm_engine.lowering.covariates import values_of
from pgm_engine.model import DynamicNetwork, Model, Node
from pgm_engine.resources import require_memory


def linear_system(model: Model, names: Collection[str]) -> list[Node] | None:
    """Some nodes and their numeric ancestors, parents first, if all are Gaussians or inputs."""
    assert isinstance(model, DynamicNetwork)
    found = set(names)
    for name in (pending := list(found)):
        node = model.nodes[name]
        if node.role != "input" and not isinstance(without_covariates(node.cpd), Gaussian):
            return None
        pending += (new := {parent.name for parent in node.numeric_parents} - found)
        found |= new
    return [model.nodes[name] for name in model.order if name in found]


def linear_moments(future: Future, nodes: list[Node]) -> dict[str, Floats]:
    """For each node of a `linear_system`, (new rows, 2 * columns) its means and then its variances."""
    (flat, posteriors), data = future.filtered, future.data
    moves = np.exp(flat.log_moves())
    places, size = _places(nodes)
    count, states = len(future.lengths), len(moves)
    needed = 8 * count * (states * size * (4 * size + 3 * states) + 2 * future.steps * size)
    require_memory(needed, future.memory_limit, "the moments of the forecast")
    mean, covariance = np.zeros((count, states, size)), np.zeros((count, states, size, size))
    older = np.arange(size)
    for node in nodes:
        own, values = places[node.name], values_of(node, data)
        older[own[1:]] = own[:-1]
        for lag, columns in enumerate(own):  # what is missing here is not needed
            rows = (future.rows[:, 0] - 1 - lag).clip(0)
            mean[..., columns] = np.nan_to_num(values[rows])[:, None]
    terms = [
        _Step(term, places, flat.views[n.name].codes, future.model)
        for n in nodes
        if n.role == "chance"
        for term in Term.each(n)
    ]
    out = {node.name: np.empty((count, future.steps, 2 * len(node.data_columns))) for node in nodes}
    with np.errstate(over="ignore", invalid="ignore"):
        for ahead, rows in enumerate(future.rows.T):
            if ahead:  # the data has fixed x in the step before the first
                mean, covariance = _mixed(posteriors[rows - 1, None] * moves.T, mean, covariance)
            mean, covariance = mean[..., older], covariance[..., older, :][..., older]
            for node in (node for node in nodes if node.role == "input"):
                mean[..., places[node.name][0]] = np.nan_to_num(values_of(node, data)[rows])[:, None]
            for step in terms:
                if (served := step.term.serves(future.lengths + ahead)).any():
                    mean[served], covariance[served] = step.apply(mean[served], covariance[served])
            for name, own in places.items():
                parts = mean[..., own[0]], covariance[..., own[0], own[0]]
                out[name][:, ahead] = np.hstack(mixed_moments(np.array(np.nan), *parts, posteriors[rows]))
            if not np.isfinite(covariance).all():
                raise ModelError(f"the model is explosive: its variance overflows {ahead + 1:,} steps ahead")
    return {name: moments.reshape(future.rows.size, -1) for name, moments in out.items()}


class _Step:
    """One node's equation in each flat state."""

    def __init__(self, term: Term, places: dict[str, Ints], configurations: Ints, model: Model) -> None:
        parents, (theta, self.origin, noise) = term.node.discrete_parents, term.linear_form()
        sizes = {p: len(model.states[p.name]) for p in parents}
        if len(term.parents) < len(parents):
            codes = dict(zip(parents, np.unravel_index(configurations, list(sizes.values())), strict=True))
            configurations = configuration_index(
                len(configurations), ((codes[p], sizes[p]) for p in term.parents)
            )
        self.term, self.theta, self.noise = term, theta[configurations], noise[configurations]
        self.own = places[term.node.name][0]
        self.read = np.array([k for p in term.covariates for k in places[p.name][p.lag]], dtype=np.intp)

    def apply(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        own, read, slopes = self.own, self.read, self.theta[..., 1:]
        mean[..., own] = self.theta[..., 0] + (slopes @ (mean[..., read] - self.origin)[..., None])[..., 0]
        cross = slopes @ covariance[..., read, :]
        cross[..., own] = cross[..., read] @ slopes.mT + self.noise
        covariance[..., own, :], covariance[..., own] = cross, cross.mT
        return mean, covariance


def _places(nodes: list[Node]) -> tuple[dict[str, Ints], int]:
    """(lags + 1, columns) where each node's present and past lie in x, and the size of x."""
    places, size = {}, 0
    for node in nodes:
        lags = max((p.lag for n in nodes for p in n.numeric_parents if p.name == node.name), default=0)
        places[node.name] = size + np.arange((lags + 1) * len(node.data_columns)).reshape(lags + 1, -1)
        size += places[node.name].size
    return places, size


def _mixed(joint: Floats, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The moments given the new state, from those given the old one and weights (sequences, new, old)."""
    back = joint / np.maximum(joint.sum(axis=2, keepdims=True), 1e-300)
    mixed = back @ mean
    gaps = mean[:, None] - mixed[:, :, None]
    within = (back @ covariance.reshape(*mean.shape[:2], -1)).reshape(covariance.shape)
    return mixed, within + (back[..., None] * gaps).mT @ gaps
