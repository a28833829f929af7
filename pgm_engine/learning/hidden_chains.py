"""What a fit does for the hidden Gaussians of a dynamic network, whose noise the data shows only in sums."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pgm_engine.cpds import CPD
from pgm_engine.cpds.regression import LinearGaussian, without_covariates
from pgm_engine.cpds.regression.base import RegressionPrior, key_of
from pgm_engine.learning.em import Point, Problem
from pgm_engine.learning.sample import Sample
from pgm_engine.lowering.blocks import is_gaussian
from pgm_engine.lowering.state_space import gaussian_parents
from pgm_engine.model import Model
from pgm_engine.model.node import FIRST

_VAGUE = 100
"""A first step's variance, in mean squares of the data."""
_WIDER = 1000


class HiddenChains:
    """The starts and restrictions of those Gaussians. It does nothing for a model that has none."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self.nodes, self.sample = model.nodes, sample
        self.sets = {key: p for p in sample.sets for key in p.cpd_keys}
        parents = model.derived(gaussian_parents)
        self.children = {
            name: [(v, p) for v, n in self.nodes.items() for p in n.numeric_parents if p.name == name != v]
            for name in self.nodes
            if name in parents and sample.never_seen(name)
        }
        """Of each hidden Gaussian, with the arcs that reach them."""
        near = {
            *self.children,
            *(v for own in self.children.values() for v, _ in own if is_gaussian(self.nodes[v])),
        }
        self.noisy = [p.key for p in sample.sets if near.intersection(p.variables) and not p.fixed]
        """The sets whose noise is never seen."""

    def started(self, cpds: dict[str, CPD], rng: np.random.Generator) -> dict[str, CPD]:
        """A start whose blank variances are in the data's units, and vague at the first step."""
        for name in self.children:
            variance, square = self._scale(name, {name}) or (1.0, 1.0)
            for key, value in (name, variance), (name + FIRST, _VAGUE * square):
                if (p := self.sets.get(key)) and not p.given.complete:
                    base: Any = without_covariates(cpds[p.key])
                    if base.names[1] not in p.given.parameters:
                        unit = np.eye(base.spreads.shape[2]) + 0 * base.spreads
                        cpds[p.key] = _with_spreads(cpds[p.key], value * unit)
                    if self.sample.latent_axes(p):  # it has no data whose clusters could tell those apart
                        cpds[p.key] = cpds[p.key].perturbed(rng)
        for name, arcs in self.children.items():
            own = [(name, p) for p in self.nodes[name].numeric_parents if p.name == name]
            for child, arc in arcs if self._scale(name, {name}) else [*arcs, *own]:
                p = self.sets[child]
                if arc.lag and key_of(arc) not in p.given.parameters:
                    cpds[p.key] = _with_random_slopes(
                        cpds[p.key], key_of(arc), cpds[self.sets[name].key], rng
                    )
        return cpds

    def _scale(self, name: str, visited: set[str]) -> tuple[float, float] | None:
        """A node's variance and mean square, if given coefficients lead from it to some data."""
        if name not in self.children:
            x = np.ma.masked_invalid(self.sample.values(self.sets[name]))
            return (x.var(axis=0).max(), (x**2).mean(axis=0).max()) if x.count() and x.ptp() else None
        for child, arc in self.children[name]:
            slope = np.abs(self.sets[child].given.parameters.get(key_of(arc), 0)).max()
            if slope and child not in visited and (own := self._scale(child, visited | {child})):
                return own[0] / slope**2, own[1] / slope**2
        return None

    def restrict(self, problem: Problem, first: Point) -> None:
        """Change the bound priors, once the `first` E-step has counted the sequences.

        A variance may fall to 0, as the likelihood stays bounded. That of a first step always would, with too
        few sequences, so then it is held. If the node's scale is free, so is its later variance, or the scale
        would grow without end to the same effect.
        """
        if not self.children:
            return
        priors: dict[str, Any] = dict(problem.priors)
        for key in self.noisy:
            priors[key] = _changed(priors[key], floor=1e-12 * _own(priors[key]).floor)
        for name in (name for name in self.children if name + FIRST in self.sets):
            node, early, later = self.nodes[name], self.sets[name + FIRST], self.sets[name]
            if not early.fixed:
                cases = problem.weight_scale * first.cpds[early.key].cases(first.statistics[early.key]).sum()
                if cases > node.lag * (len(node.data_columns) + 0.5) or _own(priors[early.key]).extra.any():
                    continue
                priors[early.key] = _changed(priors[early.key], known_variance=True)
            if self._has_free_scale(name, priors):
                priors[later.key] = _changed(priors[later.key], known_variance=True)
        problem.priors, problem.revivals = priors, self._widened

    def _has_free_scale(self, name: str, priors: Mapping[str, Any]) -> bool:
        """Whether its coefficients and its children's could make up for any other variance."""
        node, own = self.nodes[name], self.sets[name]
        arcs = [
            *self.children[name],
            *((name, p) for p in node.numeric_parents if node.columns or p.name != name),
        ]
        sets = [(self.sets[child], key_of(arc)) for child, arc in arcs]
        if "mean" in own.given.fixed and own.given.parameters["mean"].any():
            return False
        if own.fixed or own.parents or _own(priors[own.key]).extra.any():
            return False
        return not any(p.fixed or key in p.given.fixed or priors[p.key].precision.any() for p, key in sets)

    def _widened(self, point: Point, refit: Mapping[str, Any]) -> Iterator[dict[str, CPD]]:
        """EM's steps shrink with a variance, so one that is tiny and growing would pass for converged."""
        for key in self.noisy:
            old: Any = point.cpds[key]
            if (growing := refit[key].location_and_scale()[1] > old.location_and_scale()[1]).any():
                spreads = getattr(refit[key], "base", refit[key]).spreads
                factors = np.where(growing, _WIDER**0.5, 1)
                other = factors[:, None] if spreads.shape[2] > 1 else factors[..., None]
                yield {**refit, key: _with_spreads(refit[key], spreads * factors[..., None] * other)}


def _with_spreads(cpd: Any, spreads: Any) -> CPD:
    base: Any = without_covariates(cpd)
    changed: CPD = base.with_arrays(base.means, spreads)
    return cpd.replace(base=changed) if isinstance(cpd, LinearGaussian) else changed


def _with_random_slopes(cpd: Any, key: str, parent: Any, rng: np.random.Generator) -> CPD:
    """If a node reaches the data only through slopes of 0, EM stands at a saddle."""
    slopes, span, units = cpd.slopes.copy(), cpd.spans[key], parent.location_and_scale()[1].mean(axis=0)
    noise = rng.normal(0, 0.2, slopes[..., span].shape) + 0.6 * np.eye(slopes.shape[1], len(units))
    noise /= np.where(units > 0, units, 1)
    slopes[..., span] = (noise * cpd.resolution[..., None])[slice(1 if key in cpd.tied else None)]
    changed: CPD = cpd.with_slopes(cpd.base, slopes, [key])
    return changed


def _own(prior: Any) -> Any:
    """The Gaussian's own part of a bound prior."""
    return prior.base if isinstance(prior, RegressionPrior) else prior


def _changed(prior: Any, **fields: Any) -> Any:
    own = _own(prior)._replace(**fields)
    return prior._replace(base=own) if isinstance(prior, RegressionPrior) else own
