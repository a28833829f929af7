"""Starts for the coefficients on a hidden Gaussian, its *loadings*. At 0 they would be a saddle for EM."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Gaussian
from pgm_engine.cpds.regression.base import key_of
from pgm_engine.cpds.regression.linear import LinearGaussian
from pgm_engine.learning.sample import Sample
from pgm_engine.model.parameter_sets import ParameterSet


class Loadings:
    """The first start takes them from principal components, and later ones are partly random."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.children = sample, dict[str, list[ParameterSet]]()
        self.hidden = {
            name: p
            for p in sample.sets
            if isinstance(p.given, Gaussian | LinearGaussian) and not p.is_initial
            for name in p.variables
            if sample.never_seen(name)
        }
        for p in sample.sets if self.hidden else ():
            for parent in p.given.coefficients if isinstance(p.given, LinearGaussian) else ():
                if parent in self.hidden:
                    self.children.setdefault(parent, []).append(p)

    @property
    def are_blank(self) -> bool:
        """Whether the model leaves any to be found."""
        return any(key_of(name) not in p.given.parameters for name, own in self.children.items() for p in own)

    def started(
        self, cpds: Mapping[str, CPD], given: Mapping[str, CPD], rng: np.random.Generator, attempt: int
    ) -> dict[str, CPD]:
        """A start with loadings, from one that has yet to get them. What is `given` stays."""
        cpds, residuals = dict(cpds), dict[str, Floats]()
        for name, children in self.children.items():
            key, own = key_of(name), self.hidden[name].key
            markers = [p for p in children if key in given[p.key].parameters and self._has_data(p)]
            if markers:
                cpds[own] = self._scaled(cpds[own], given[own], markers[0], given[markers[0].key], key)
            parent = cpds[own]
            assert isinstance(parent, Gaussian | LinearGaussian)
            centre, unit = (x.mean(axis=0) for x in parent.location_and_scale())
            found = self._components(children, len(centre), residuals)
            sign = np.ones(len(centre))
            for p in markers[:1]:
                slopes = given[p.key].parameters[key].reshape(-1, *found[p.key].shape).mean(axis=0)
                sign[(slopes * found[p.key]).sum(axis=0) < 0] = -1
            for p in (p for p in children if key not in given[p.key].parameters):
                cpd = cpds[p.key]
                assert isinstance(cpd, LinearGaussian)
                span, slopes = cpd.spans[key], cpd.slopes.copy()
                noise = rng.standard_normal(slopes[..., span].shape) / np.sqrt(len(centre))
                noise = noise[:1] if key in cpd.tied else noise
                shares = sign * found[p.key] * (attempt % 4 != 3) + (0.4 if attempt else 0.02) * noise
                size = cpd.resolution.mean(axis=0) if key in cpd.tied else cpd.resolution
                slopes[..., span] = shares * size[..., None] / np.where(unit > 0, unit, 1)
                base = cpd.base
                if "mean" not in (*given[p.key].parameters, *cpd.tied):
                    shift = slopes[..., span] @ (centre - cpd.origin[span])
                    base = base.replace(mean=base.mean - shift.reshape(base.mean.shape))
                cpds[p.key] = cpd.with_slopes(base, slopes, [key])
        return cpds

    def _has_data(self, p: ParameterSet) -> bool:
        return p.variables[0] not in self.hidden

    def _scaled(self, cpd: CPD, given: CPD, marker: ParameterSet, known: CPD, key: str) -> CPD:
        """A hidden scalar, in the units that a child's given coefficient sets."""
        assert isinstance(known, LinearGaussian)
        slope, values = known.parameters[key].mean(), self.sample.values(marker)
        if len(marker.own.labels) > 1 or known.origin[known.spans[key]].size > 1 or not slope:
            return cpd
        if "variance" in cpd.parameters.keys() - given.parameters.keys() and np.nanvar(values) > 0:
            cpd = cpd.replace(variance=cpd.parameters["variance"] * np.nanvar(values) / 2 / slope**2)
        if "mean" in known.parameters.keys() - given.parameters.keys():
            centre = (np.nanmean(values) - known.parameters["mean"].mean()) / slope
            cpd = cpd.replace(mean=cpd.parameters["mean"] + centre + known.origin[known.spans[key]].item())
        return cpd

    def _components(
        self, children: list[ParameterSet], count: int, residuals: dict[str, Floats]
    ) -> dict[str, Floats]:
        """(columns, count) each child's correlations with the first principal components of them all.

        `residuals` has the standardised values, less what earlier hidden nodes have explained.
        """
        found = {p.key: np.full((len(p.own.labels), count), 0.5 / np.sqrt(count)) for p in children}
        seen = list(filter(self._has_data, children))
        for p in (p for p in seen if p.key not in residuals):
            values = np.ma.masked_invalid(self.sample.data.values[p.variables[0]])
            residuals[p.key] = ((values - values.mean(axis=0)) / values.std(axis=0)).filled(0)
        if seen:
            table = np.hstack([residuals[p.key] for p in seen])
            scores = np.zeros((len(table), count))
            scores[:, : min(table.shape)] = np.linalg.svd(table, full_matrices=False)[0][:, :count]
            for p in seen:
                products = scores.T @ residuals[p.key]
                found[p.key] = products.T / np.sqrt(len(table))
                residuals[p.key] = residuals[p.key] - scores @ products
        return found
