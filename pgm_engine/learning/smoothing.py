"""The smoothed CPDs of a learned graph, in closed form from each family's counts or moments.

Each is the posterior mean under a weak prior that is made from the data. EM can take those priors over.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, configuration_index, log, slices
from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.cpds.floor import variance_floor
from pgm_engine.cpds.newton import solve_for
from pgm_engine.cpds.priors import Dirichlet, MatrixNormalInverseWishart, Prior
from pgm_engine.cpds.regression.base import key_of
from pgm_engine.cpds.regression.linear import LinearGaussian
from pgm_engine.data.dataset import Dataset
from pgm_engine.documents.nesting import Axis
from pgm_engine.learning.backoff import BackOff
from pgm_engine.resources import require_memory

_EXACT = 1e-12
"""A residual variance below this share of a column's own is rounding."""
_FLOOR = 1e-6
"""The share that stands in for it, if all of a node's groups fit exactly."""
_FAR = 1e4
"""A parent so many deviations from 0 is measured from its mean, so that its regressions keep their digits."""
_SPREAD_CASES = 2
_OWN_SPREAD = 10
"""The degrees of freedom at which a group's own variance counts as much as that of all groups."""
_SLIGHT = 1e-4


class Family(NamedTuple):
    """A variable and its parents, by their columns in the data."""

    child: str
    states: int
    """0 for a measurement."""
    axes: tuple[Axis, ...]
    """The discrete parents."""
    numeric: tuple[str, ...]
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


def estimate(
    families: Mapping[str, Family], data: Dataset, memory_limit: float | None
) -> dict[str, Estimate]:
    """Each family uses the rows that show all of it, and in which its child was not set."""
    cells = sum(math.prod(f.shape) * (f.states or (len(f.numeric) + 2) ** 2) for f in families.values())
    require_memory(80 * cells + 8 * len(data) * (4 + len(data.values)), memory_limit, "fitting the graph")
    rows, estimates = _Rows(data), dict[str, Estimate]()
    by_size: dict[int, dict[str, Family]] = defaultdict(dict)
    for key, family in families.items():
        if family.states:
            estimates[key] = _table(*rows.statistics(family))
        else:
            by_size[len(family.numeric)][key] = family
    for alike in by_size.values():  # solved together, as NumPy's overhead would outweigh the work
        estimates.update(zip(alike, _gaussians(list(alike.values()), rows), strict=True))
    return {key: estimates[key] for key in families}


class _Rows:
    """The data, with its measurements standardised."""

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
                variance = max(variance, float(variance_floor(values, (name,))[0]) / _FLOOR)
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
        return self._sums(family, family.rows * (1.0 if weights is None else weights)), every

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
            return np.vecdot(weighted[:, None], v)[None]
        groups = self._index([axis.name for axis in family.axes], family.shape)
        sums = np.empty((math.prod(family.shape), len(v), len(v)))
        for i, j in combinations_with_replacement(range(len(v)), 2):
            sums[:, i, j] = sums[:, j, i] = np.bincount(groups, weighted[i] * v[j], len(sums))
        return sums

    def _index(self, names: Sequence[str], shape: Sequence[int]) -> Ints:
        """A row with a gap has no weight, so it may go anywhere."""
        index = configuration_index(len(self.data), zip(map(self.data.column, names), shape, strict=True))
        return np.maximum(index, 0) if self.gaps else index


def _table(counts: Floats, every: Floats) -> Estimate:
    """Two more cases for each row: 1.5 as the data suggests given fewer parents, and 0.5 spread evenly."""
    states, cases = counts.shape[-1], counts.sum(axis=-1)
    rows = _frequencies(every).reshape(-1, states)
    suggested = BackOff(every.sum(axis=-1), rows)(rows) if every.any() else rows
    alpha = (1.5 * suggested + 0.5 / states).reshape(counts.shape)
    table, seen = _frequencies(counts + alpha), counts > 0
    return Estimate(
        Table(table),
        cases,
        cases.size * (states - 1),
        float(counts[seen] @ log(table[seen])),
        float(counts[seen] @ log(_frequencies(counts)[seen])),
        lambda smooth: Dirichlet(alpha, estimate="mean") if smooth else Dirichlet(1),
    )


def _frequencies(counts: Floats) -> Floats:
    totals = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, totals, out=np.full(counts.shape, 1 / counts.shape[-1]), where=totals > 0)


class _Belief(NamedTuple):
    """A normal-inverse-gamma prior for each of k groups, on q standardised coefficients."""

    mean: Floats
    """(k, q)"""
    precision: Floats
    """(k, q, q)"""
    scale: Floats
    """(k,) what it adds to the scatter, for `_SPREAD_CASES` more cases."""
    collapsed: Flags
    """(k,) whether the group's own rows fit exactly."""


def _gaussians(families: Sequence[Family], rows: _Rows) -> list[Estimate]:
    """For families with equally many numeric parents. Arrays have the k groups of them all, end to end."""
    own, others = zip(*map(rows.statistics, families), strict=True)
    sums, sizes = np.concatenate(own), [len(part) for part in own]
    owner, cases = np.repeat(np.arange(len(own)), sizes), sums[:, 0, 0]
    mean, precision, scale = _belief(np.concatenate(others), owner, cases)
    through = np.concatenate([np.broadcast_to(np.eye(mean.shape[1]), precision.shape), mean[:, None]], axis=1)
    theta, scatter = _least_squares(sums + through @ precision @ through.mT)
    variance = (scatter + scale) / (cases + _SPREAD_CASES)
    least = _least_squares(sums)[1]
    belief = _Belief(mean, precision, scale, least <= _EXACT * cases)

    # Back to the columns' own units: (1, z - origin) = to_raw @ (1, standardised z).
    centres, units = (
        np.array([[by_name[name] for name in (*f.numeric, f.child)] for f in families])[owner]
        for by_name in (rows.centres, rows.units)
    )
    origins = np.where(np.abs(centres) > _FAR * units, centres, 0)[:, :-1]
    to_raw = np.eye(mean.shape[1]) * np.column_stack([np.ones(len(owner)), units[:, :-1]])[:, None]
    to_raw[:, 1:, 0] = centres[:, :-1] - origins
    raw_theta, raw_mean = np.moveaxis(
        np.linalg.solve(to_raw.mT, np.stack([theta, mean], axis=2)) * units[:, -1:, None], 2, 0
    )
    raw_theta[:, 0] += centres[:, -1]
    raw_mean[:, 0] += centres[:, -1]
    squares = units[:, -1] ** 2
    belief = belief._replace(mean=raw_mean, precision=to_raw @ precision @ to_raw.mT, scale=scale * squares)

    smoothed = -0.5 * (cases * np.log(2 * np.pi * variance * squares) + _scatter(sums, theta) / variance)
    best = np.divide(least, cases, out=variance.copy(), where=~belief.collapsed)
    maximum = np.where(belief.collapsed, smoothed, -0.5 * cases * np.log(2 * np.pi * np.e * best * squares))
    totals = (np.bincount(owner, part).tolist() for part in (smoothed, maximum))
    variance *= squares
    return [
        Estimate(
            _cpd(family, raw_theta[k], variance[k], origins[k.start]),
            cases[k].reshape(family.shape),
            (k.stop - k.start) * sums.shape[1],
            log_likelihood,
            top,
            partial(_prior, belief, k, family.shape),
        )
        for family, k, log_likelihood, top in zip(families, slices(sizes), *totals, strict=True)
    ]


def _belief(sums: Floats, owner: Ints, cases: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, precision and scale of a `_Belief`, for groups that will have so many `cases` (k,).

    Each group leans on the one regression through all of its node's groups: by a whole case if they are
    alike, and by less the further they lie apart. Its variance leans on theirs, and that on the column's.
    """
    q, starts = sums.shape[1] - 1, np.flatnonzero(np.diff(owner, prepend=-1))
    pooled = np.add.reduceat(sums, starts) + _EXACT * np.eye(q + 1)
    pooled /= pooled[:, :1, :1]
    line, about_line = _least_squares(pooled)
    scatter, dof = _least_squares(sums)[1], np.maximum(sums[:, 0, 0] - q, 0)
    total, total_dof = np.bincount(owner, scatter * (dof > 0)), np.bincount(owner, dof)
    within = total / np.maximum(total_dof, _EXACT)
    within = _leaning(np.where(within > _EXACT, within, _FLOOR), total_dof, 1.0, q)
    kappa = (within / np.maximum(about_line, within))[owner]
    own = scatter / np.maximum(dof, _EXACT)
    own = _leaning(np.maximum(own, _EXACT), dof * (own > _EXACT), within[owner], _OWN_SPREAD)
    # Fitting q coefficients takes q cases' scatter, and their errors add to that of a new row.
    scale = own * (_SPREAD_CASES + q + q * (cases + _SPREAD_CASES) / (cases + kappa))
    gram = pooled[:, :q, :q] + 1e-9 * np.diag(np.arange(q) > 0)  # required parents may be collinear
    return line[owner], kappa[:, None, None] * gram[owner], scale


def _leaning(variance: Floats, dof: Floats, other: Floats | float, cases: float) -> Floats:
    """The weighted geometric mean, which lets a well-known variance be far smaller than the other."""
    return np.exp((dof * np.log(variance) + cases * np.log(other)) / (dof + cases))


def _least_squares(sums: Floats) -> tuple[Floats, Floats]:
    """(k, q) the coefficients of the last variable on the others, and (k,) the scatter about them."""
    q = sums.shape[1] - 1
    gram = sums[:, :q, :q] * (1 + _EXACT * np.eye(q))
    theta = solve_for(gram, sums[:, :q, q], np.ones(q, dtype=bool), np.zeros(q, dtype=bool))
    return theta, _scatter(sums, theta)


def _scatter(sums: Floats, theta: Floats) -> Floats:
    residual = np.column_stack([-theta, np.ones(len(theta))])
    return np.maximum(np.einsum("ki,kij,kj->k", residual, sums, residual), 0)


def _cpd(family: Family, theta: Floats, variance: Floats, origin: Floats) -> CPD:
    mean, *slopes = theta.T.reshape(-1, *family.shape)
    base = Gaussian(mean, variance.reshape(family.shape))
    if not slopes:
        return base
    coefficients = dict(zip(map(key_of, family.numeric), slopes, strict=True))
    covariates = tuple([Axis(name, ()) for name in family.numeric])
    return LinearGaussian(base=base, covariates=covariates, origin=origin, **coefficients)


def _prior(belief: _Belief, groups: slice, shape: tuple[int, ...], smooth: bool) -> Prior:
    mean, precision, scale, collapsed = (x[groups].reshape((*shape, *x.shape[1:])) for x in belief)
    share = np.where(collapsed | smooth, 1, _SLIGHT)
    return MatrixNormalInverseWishart(
        mean, share[..., None, None] * precision, 2 + share * _SPREAD_CASES, share * scale, estimate="mean"
    )
