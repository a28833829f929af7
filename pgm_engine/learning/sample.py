"""What a fit knows of the data apart from the E-step: a few thousand rows, spread over all of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds.regression import without_covariates
from pgm_engine.data.dataset import Dataset
from pgm_engine.lowering.covariates import covariates_of
from pgm_engine.lowering.givens import with_static_inputs
from pgm_engine.lowering.relevance import is_seen
from pgm_engine.model import Model
from pgm_engine.model.node import FIRST
from pgm_engine.model.parameter_sets import ParameterSet

PLACE = "\0place"
"""Among a sample's values, how far through its sequence each row lies, from 0 to 1."""
COVARIATES = "\0covariates"
"""After a CPD key, its numeric parents' values, which are gathered before the rows are taken apart."""
_ROWS = 4000
_MOST_SKIPPED = 25
"""Where most steps are empty, a sample is picked from up to so many times the rows."""


def with_covariates(model: Model, data: Dataset) -> Dataset:
    """The data, with the covariates of each CPD that has any among its values."""
    nodes = [node for node in model.nodes.values() if node.numeric_parents]
    if not nodes:
        return data
    data = with_static_inputs(model, data)
    values, steps = dict(data.values), data.steps()
    for node in nodes:
        for suffix in ("", FIRST):
            if parts := covariates_of(node, model.nodes, data, steps, first=bool(suffix)):
                values[node.name + suffix + COVARIATES] = np.hstack(parts)
    return replace(data, values=values)


def rows_of(data: Dataset, rows: Ints) -> Dataset:
    """Some rows, with their places if they come from sequences."""
    taken = data.take(rows)
    if (bounds := getattr(data, "bounds", None)) is not None:
        sequence = bounds.searchsorted(rows, "right") - 1
        taken.values[PLACE] = ((rows + 0.5 - bounds[sequence]) / np.diff(bounds)[sequence])[:, None]
    return taken


def _spread(count: int, most: int) -> Ints:
    """No more than `most` of `count` rows, at no fixed stride, which a periodic series would fall in with."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))


class Sample:
    """`data` is all of the rows, or what stands for them on a cluster."""

    def __init__(self, sets: list[ParameterSet], data: Dataset) -> None:
        self.sets, self.everything, self._ties = sets, data, dict[str, list[Floats]]()
        self.data = data
        if len(data) > _ROWS or data.bounds is not None:
            self.data = rows_of(data, _spread(len(data), _ROWS))
        if len(data) > _ROWS and PLACE in self.data.values and self.steps_between > 1:
            # That sample is mostly of skipped steps, and `steps_between` keeps how many.
            more = rows_of(data, _spread(len(data), int(_ROWS * min(self.steps_between, _MOST_SKIPPED))))
            if (seen := self._has_value(more)).any():
                self.data = more.take(np.flatnonzero(seen))

    @cached_property
    def latent(self) -> set[str]:
        """The parents with states that the data never tells apart, so that only the start can."""
        found, data = set(), self.everything
        parents = {arc.name: states for p in self.sets for arc, states in zip(p.arcs, p.shape, strict=True)}
        parents |= {name: len(labels) for p in self.sets for name, labels in p.causes}
        for name, states in parents.items():
            if name in self.data.soft and np.unique(self.data.soft[name], axis=1).shape[1] == states:
                continue
            if name not in data.columns:
                found.add(name)
            elif name in data.gappy and np.count_nonzero(self.frequencies([name], states)) < states - 1:
                codes = data.codes[data.columns[name]]
                if len(np.unique(codes[codes >= 0])) < states - 1:
                    found.add(name)
        return found

    @cached_property
    def steps_between(self) -> float:
        """About how many steps there are to each row that has a value, if most have none, and otherwise 1."""
        ratio = len(self.data) / max(int(self._has_value(self.data).sum()), 1)
        return ratio if ratio > 2 else 1.0

    def _has_value(self, data: Dataset) -> Flags:
        """(rows,) inputs and covariates do not count, as a static one is known at every step."""
        seen = np.zeros(len(data), dtype=bool)
        for name in filter(data.has, {name for p in self.sets for name in p.variables}):
            seen |= is_seen(data, name)
        return seen

    def never_seen(self, name: str) -> bool:
        """Whether a numeric variable has no value in any row."""
        return name not in self.everything.values or bool(np.isnan(self.everything.values[name]).all())

    def latent_places(self, p: ParameterSet) -> tuple[int, ...]:
        """Which of a set's parents are latent."""
        return tuple(k for k, arc in enumerate(p.arcs) if arc.name in self.latent)

    def latent_axes(self, p: ParameterSet) -> tuple[tuple[str, int], ...]:
        """Their names and sizes."""
        return tuple((p.parents[k].name, p.shape[k]) for k in self.latent_places(p))

    def has_latent_cause(self, p: ParameterSet) -> bool:
        return any(name in self.latent for name, _ in p.causes)

    def frequencies(self, names: Iterable[str], states: int) -> Floats:
        counts = np.zeros(states)
        for name in names:
            if name in self.data.columns:
                counts += np.bincount(self.data.column(name) + 1, minlength=states + 1)[1:]
        return counts

    def values(self, p: ParameterSet) -> Floats:
        """(cases, columns) of a numeric set, from rows that have a value, however rare those are."""
        parts = [np.empty((0, len(p.own.labels)))]
        for name in p.variables:
            if name in self.everything.values:
                values = self.data.values[name]
                if (gaps := np.isnan(values)).any() and gaps.mean(axis=0).max() > 0.9:
                    values = self.everything.values[name]
                parts.append(values)
        return np.vstack(parts)

    def covariates(self, p: ParameterSet) -> Floats:
        """(cases, columns) of a set's numeric parents."""
        return np.vstack([self.data.values[key + COVARIATES] for key in p.cpd_keys])

    def ties(self, p: ParameterSet) -> list[Floats]:
        """For each column (2, any): the values that repeat, on their line, and the gap to a neighbour."""
        if p.key not in self._ties:
            domain, self._ties[p.key] = type(without_covariates(p.given)).domain, []
            for column in self.values(p).T:
                seen = column[~np.isnan(column) & ~domain.excludes(column)]
                values, counts = np.unique(domain.to_line(seen), return_counts=True)
                gaps = np.diff(values, prepend=-np.inf, append=np.inf)
                self._ties[p.key].append(np.array([values, np.minimum(gaps[1:], gaps[:-1])])[:, counts > 1])
        return self._ties[p.key]
