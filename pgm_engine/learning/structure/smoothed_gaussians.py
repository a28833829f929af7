"""A learned graph's Gaussian CPDs, under a weak conjugate prior that is made from the data.

A *group* is one configuration of a node's discrete parents. Arrays are for k groups, each with q
coefficients: the mean, and a slope for each numeric parent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, slices
from pgm_engine.cpds import CPD, Gaussian
from pgm_engine.cpds.newton import solve_for
from pgm_engine.cpds.priors import MatrixNormalInverseWishart, Prior
from pgm_engine.cpds.regression.base import key_of
from pgm_engine.cpds.regression.linear import LinearGaussian
from pgm_engine.documents.nesting import Axis
from pgm_engine.learning.structure.family_sums import FLOOR, Estimate, Family, FamilySums, has_few_rows

_EXACT = 1e-12
"""A residual variance below this share of a column's own is rounding."""
_FAR = 1e4
"""A parent so many deviations from 0 is measured from its mean, so that its regressions keep their digits."""
_SPREAD_CASES = 2
_OWN_SPREAD = 10
"""The degrees of freedom at which a group's own variance counts as much as that of all groups."""
_MOST_WIDENING = 10
_SLIGHT = 1e-4
"""The share of the prior that keeps EM from a variance of 0, and leaves the likelihood at its maximum."""


class _Belief(NamedTuple):
    """A normal-inverse-gamma prior for each group."""

    mean: Floats
    """(k, q)"""
    precision: Floats
    """(k, q, q)"""
    scale: Floats
    """(k,) what it adds to the scatter, for `_SPREAD_CASES` more cases."""
    collapsed: Flags
    """(k,) whether the group's own rows fit exactly."""


def smoothed_gaussians(families: Sequence[Family], rows: FamilySums) -> list[Estimate]:
    """For families with equally many numeric parents, whose groups are put end to end and solved together."""
    own, every = zip(*map(rows.statistics, families), strict=True)
    sums, sizes = np.concatenate(own), [len(part) for part in own]
    owner, cases = np.repeat(np.arange(len(own)), sizes), sums[:, 0, 0]
    mean, precision, scale = _belief(np.concatenate(every), owner, cases, rows)
    # The prior's imaginary cases lie on its own line.
    on_line = np.concatenate([np.broadcast_to(np.eye(mean.shape[1]), precision.shape), mean[:, None]], axis=1)
    theta, scatter = _least_squares(sums + on_line @ precision @ on_line.mT)
    variance = (scatter + scale) / (cases + _SPREAD_CASES)
    least = _least_squares(sums)[1]
    collapsed = least <= _EXACT * cases

    units = _Units(families, owner, rows)
    smoothed = -0.5 * (cases * np.log(2 * np.pi * variance * units.square) + _scatter(sums, theta) / variance)
    best = np.divide(least, cases, out=variance.copy(), where=~collapsed) * units.square
    maximum = np.where(collapsed, smoothed, -0.5 * cases * np.log(2 * np.pi * np.e * best))
    totals = (np.bincount(owner, part).tolist() for part in (smoothed, maximum))
    theta, variance = units.coefficients(theta), variance * units.square
    belief = _Belief(units.coefficients(mean), units.gram(precision), scale * units.square, collapsed)
    return [
        Estimate(
            _cpd(family, theta[k], variance[k], units.origins[k.start]),
            cases[k].reshape(family.shape),
            (k.stop - k.start) * sums.shape[1],
            log_likelihood,
            top,
            partial(_prior, belief, k, family.shape),
        )
        for family, k, log_likelihood, top in zip(families, slices(sizes), *totals, strict=True)
    ]


class _Units:
    """The way back from standardised numbers to the columns' own. `owner` (k,) has each group's family."""

    def __init__(self, families: Sequence[Family], owner: Ints, rows: FamilySums) -> None:
        centres, units = (
            np.array([[by_name[name] for name in (f.child, *f.numeric)] for f in families])[owner]
            for by_name in (rows.centres, rows.units)
        )
        self.centre, self.unit, self.square = centres[:, 0], units[:, 0], units[:, 0] ** 2
        self.origins = np.where(np.abs(centres) > _FAR * units, centres, 0)[:, 1:]
        self.shifts, self.parent_units = centres[:, 1:] - self.origins, units[:, 1:]

    def coefficients(self, theta: Floats) -> Floats:
        """(k, q) the mean at the origin, and the slopes."""
        slopes = theta[:, 1:] * self.unit[:, None] / self.parent_units
        return np.column_stack(
            [self.centre + self.unit * theta[:, 0] - (slopes * self.shifts).sum(axis=1), slopes]
        )

    def gram(self, gram: Floats) -> Floats:
        """(k, q, q) of 1 and z - origin."""
        change = np.eye(gram.shape[1]) * np.column_stack([np.ones(len(gram)), self.parent_units])[:, None]
        change[:, 1:, 0] = self.shifts
        return np.asarray(change @ gram @ change.mT)


def _belief(sums: Floats, owner: Ints, cases: Floats, rows: FamilySums) -> tuple[Floats, Floats, Floats]:
    """The mean, precision and scale of a standardised `_Belief`, for groups with so many `cases` (k,).

    Each group leans on the one regression through all of its node's groups: by a whole case if they are
    alike, and by less the further they lie apart. Its variance leans on theirs, and that on the column's.
    """
    q, starts = sums.shape[1] - 1, np.flatnonzero(np.diff(owner, prepend=-1))
    pooled = np.add.reduceat(sums, starts) + _EXACT * np.eye(q + 1)
    pooled /= pooled[:, :1, :1]
    line, about_line = _least_squares(pooled)
    scatter, dof = _least_squares(sums)[1], np.maximum(sums[:, 0, 0] - q, 0)
    total, total_dof = np.add.reduceat(scatter * (dof > 0), starts), np.add.reduceat(dof, starts)
    within = total / np.maximum(total_dof, _EXACT)
    # A parent picked from many columns fits as well by chance as 2 log(columns) others would.
    chance = 1 + (q - 1) * max(2 * math.log(len(rows.standard)), 1)
    within = _leaning(np.where(within > _EXACT, within, FLOOR), total_dof, 1.0, chance)
    own = scatter / np.maximum(dof, _EXACT)
    own = _leaning(np.maximum(own, _EXACT), dof * (own > _EXACT), within[owner], _OWN_SPREAD)
    # Few rows also miss the rare ones that break a regression. So each numeric parent adds some cases
    # with the column's whole variance, though a nearly exact relation stays tight.
    few = has_few_rows(np.add.reduceat(sums[:, 0, 0], starts), len(rows.data.variables))
    extra = _SPREAD_CASES * (q - 1) * few[owner]
    own += np.minimum(extra / np.maximum(sums[:, 0, 0] + extra, 1), _MOST_WIDENING * own)
    kappa = own / np.maximum(about_line[owner], own)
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
    return np.asarray(np.einsum("ki,kij,kj->k", residual, sums, residual)).clip(min=0)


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
    share = np.where(collapsed, 1, 1 if smooth else _SLIGHT)
    return MatrixNormalInverseWishart(
        mean, share[..., None, None] * precision, 2 + share * _SPREAD_CASES, share * scale, estimate="mean"
    )
