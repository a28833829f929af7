"""Fits whose likelihood is an artefact: a density that has shrunk onto a few values can rise without end."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import Continuous
from pgm_engine.learning.em import Point, Problem
from pgm_engine.learning.sample import Sample

_SPIKE = 0.5
"""A deviation of less than this many gaps puts a density's mass on one value and its two neighbours."""
_RARE = 0.025


def degenerate(problem: Problem, point: Point, sample: Sample) -> dict[str, Flags]:
    """For each set that has any, its degenerate configurations (*parents).

    Any state may have collapsed onto one value. A hidden one, which chooses its own cases, is degenerate
    sooner: as a spike on a value that rounding has tied, or on a mere handful of cases out of many.
    """
    by_key: dict[str, Flags] = {}
    for p in problem.sets:
        cpd = point.cpds[p.key]
        if p.fixed or not isinstance(cpd, Continuous) or cpd.domain.whole:
            continue
        statistics = point.statistics[p.key]
        flags = cpd.collapsed(statistics, problem.priors[p.key]).any(axis=1)
        unguarded = not (cpd.fixed or cpd.tied or cpd.log_prior(problem.priors[p.key]))
        if unguarded and sample.latent_axes(p):
            cases, (location, scale) = (
                problem.weight_scale * cpd.cases(statistics).ravel(),
                cpd.location_and_scale(),
            )
            needed = 1 + cpd.free_parameters(problem.priors[p.key]) / len(cases) / location.shape[1]
            siblings = cases.reshape(p.shape).sum(axis=sample.latent_places(p), keepdims=True)
            rare = (cases.reshape(p.shape) < _RARE * siblings).ravel()
            spikes = [_spikes(*own) for own in zip(sample.ties(p), location.T, scale.T, strict=True)]
            flags |= (cases > 0.5) & (np.any(spikes, axis=0) | (rare & (cases < needed + 0.5)))
        if flags.any():
            by_key[p.key] = np.reshape(flags, p.shape)
    return by_key


def _spikes(ties: Floats, location: Floats, scale: Floats) -> Flags:
    """`ties` (2, any) has the values that repeat, in rising order, and the gap to each one's neighbour."""
    values, gaps = ties
    if not len(values):
        return np.zeros(len(location), dtype=bool)
    nearest = ((values[1:] + values[:-1]) / 2).searchsorted(location)
    return np.asarray((np.abs(values[nearest] - location) <= 2 * scale) & (scale < _SPIKE * gaps[nearest]))
