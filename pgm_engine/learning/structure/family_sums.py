"""The counts or the moments of a graph's families, and what is estimated from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, configuration_index
from pgm_engine.cpds import CPD
from pgm_engine.cpds.floor import variance_floor
from pgm_engine.cpds.priors import Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.documents.nesting import Axis
from pgm_engine.model.node import Parent

FLOOR = 1e-6
"""The share of a column's variance that stands in for none."""


def has_few_rows(cases: Floats | float, columns: int) -> Flags:
    """Whether a table is so short for its width that the best of the candidate parents may fit by chance."""
    return np.asarray(cases < 3 * columns)


class Family(NamedTuple):
    """A variable and its parents, by their columns in the data."""

    child: str
    states: int
    """0 for a measurement."""
    axes: tuple[Axis, ...]
    """The discrete parents."""
    numeric: tuple[Parent, ...]
    rows: Flags | None = None
    """Those that it describes, if not all. The others still shape its prior."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)


class Estimate(NamedTuple):
    """One family's."""

    cpd: CPD
    cases: Floats
    """(*parents)"""
    free_parameters: int
    log_likelihood: float
    maximum: float
    """At maximum likelihood. A Gaussian group that fits exactly has none, and counts as smoothed."""
    prior: Callable[[bool], Prior]
    """That of `cpd`, or if not asked to smooth, that of the `maximum`."""


class FamilySums:
    """Sums over the data, with its measurements standardised."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.gaps = data, {name: data.gaps(name) for name in data.gappy}
        self.centres, self.units, self.standard = dict[str, float](), dict[str, float](), dict[str, Floats]()
        for name, values in data.values.items():
            x = seen = values[:, 0]
            with np.errstate(all="ignore"):
                if math.isnan(total := x.sum()):
                    self.gaps[name] = np.isnan(x)
                    total = (seen := x[~self.gaps[name]]).sum()
                centre = float(total / max(len(seen), 1))
                z = x - centre if seen is x else np.where(self.gaps[name], 0, x - centre)
                variance = float(z @ z) / max(len(seen), 1)
            if not 1e-28 * centre * centre < variance < 1e280:  # a constant, or too large for its squares
                variance = max(variance, float(variance_floor(values, (name,))[0]) / FLOOR)
            self.centres[name], self.units[name] = centre, math.sqrt(variance)
            self.standard[name] = np.multiply(z, 1 / self.units[name], out=z)

    def statistics(self, family: Family) -> tuple[Floats, Floats]:
        """Of its own rows, and of all that shape its prior."""
        data, weights = self.data, self.data.weights
        members = (family.child, *family.numeric, *(axis.name for axis in family.axes))
        unused = [self.gaps[name] for name in members if name in self.gaps]
        unused += [data.intervened[family.child]] if family.child in data.intervened else []
        if unused:
            weights = np.where(np.any(unused, axis=0), 0.0, 1.0 if weights is None else weights)
        every = self._sums(family, weights)
        if family.rows is None:
            return every, every
        return self._sums(family, np.where(family.rows, 1.0 if weights is None else weights, 0.0)), every

    def _sums(self, family: Family, weights: Floats | None) -> Floats:
        """Counts (*parents, states), or (k, 2 + p, 2 + p) the sums of v v', where v is 1, z and x."""
        if family.states:
            shape = (*family.shape, family.states)
            cells = self._index([*(axis.name for axis in family.axes), family.child], shape)
            return np.bincount(cells, weights, math.prod(shape)).reshape(shape).astype(np.float64)
        v = np.empty((2 + len(family.numeric), len(self.data)))
        v[0] = 1
        for row, name in enumerate((*family.numeric, family.child), 1):
            v[row] = self.standard[name]
        weighted = v if weights is None else v * weights
        if not family.axes:
            return np.asarray(np.vecdot(weighted[:, None], v))[None]
        groups = self._index([axis.name for axis in family.axes], family.shape)
        sums = np.empty((math.prod(family.shape), len(v), len(v)))
        for i, j in combinations_with_replacement(range(len(v)), 2):
            sums[:, i, j] = sums[:, j, i] = np.bincount(groups, weighted[i] * v[j], len(sums))
        return sums

    def _index(self, names: Sequence[str], shape: Sequence[int]) -> Ints:
        """A row with a gap has no weight, so it may go anywhere."""
        index = configuration_index(len(self.data), zip(map(self.data.column, names), shape, strict=True))
        return np.maximum(index, 0) if self.gaps else index
