"""The scores of a measurement's families: one regression for each configuration of its discrete parents.

They come from moments, the weighted sums of z z', where z is 1 and then the standardised measurements.
A family's own moments are those of 1, its numeric parents and, last, the child.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.structure.table_scores import (
    MAX_FAMILY_CELLS,
    NO_COUNT,
    Sparse,
    card_of,
    sort_by_cell,
)

_COLLINEAR = 1e-9
"""The share of a regressor's sum of squares that must be its own."""
_JITTER = 1e-11
"""The variance of a noise that each column is taken to have. An exact sum then has a finite score, and
one that is the same whichever of its terms is the child."""


class Moments(NamedTuple):
    """Either each row of `Sparse` stands for many and has moments, or it is one row and has values."""

    by_row: Floats
    """(rows or 0, 1 + measurements, 1 + measurements)"""
    values: Floats
    """(0 or rows, 1 + measurements)"""
    total: Floats
    """(1 + measurements, 1 + measurements)"""
    arc_penalty: float
    """What each parent costs, beside its parameters."""
    variance_costs: Floats
    """(1 + measurements,) in parameters, the most that a child pays further for each group's own variance."""


@kernel
def standardise(columns: Floats, out: Floats) -> None:
    """Fill `out` with `columns` (columns, rows) at mean 0 and variance 1. A constant column gives zeros."""
    rows = out.shape[1]
    for c in range(len(columns)):
        # Offsets from one of the values, in units of the largest, keep their digits and cannot overflow.
        column, reach, mean, squares = columns[c], 0.0, 0.0, 0.0
        for x in column:
            reach, mean = max(reach, abs(x - column[0])), mean + (x - column[0])
        centre, unit = column[0] + mean / rows, 1 / reach if reach > 1e-300 else 0.0
        for x in column:
            squares += ((x - centre) * unit) ** 2
        unit /= math.sqrt(squares / rows) if squares else 1.0
        for row in range(rows):
            out[c, row] = (column[row] - centre) * unit


@kernel
def gaussian_scores(
    data: Sparse, moments: Moments, child: int, parents: Ints, penalty: float, out: Floats
) -> None:
    """As `table_scores`. A parent may not join if that would leave fewer than two cases to a parameter."""
    starts, width, size = data.starts, len(moments.total), 2
    own = np.zeros(len(parents) + 2, np.int64)
    for parent in parents:
        if not card_of(data, parent):
            own[size - 1], size = data.places[parent], size + 1
    own[size - 1] = data.places[child]
    own, cost = own[:size], penalty * moments.variance_costs[data.places[child]]

    # For each configuration: the cases and the residual sum of squares, with each measurement added to the
    # regressors, and then within each state of each category.
    groups, order, ends = sort_by_cell(data, child, parents, False)
    cases, residuals = np.zeros((width + starts[-1], groups)), np.zeros((width + starts[-1], groups))
    family, by_state = np.zeros((groups, size, size)), np.zeros((starts[-1], size, size))
    cross, total = np.empty((size + 1, width)), 0.0
    for j in range(groups):
        rows = order[ends[j] : ends[j + 1]]
        if len(rows):
            _cross_moments(data, moments, rows, own, len(rows) == len(order), cross)
            for a in range(size):
                for b in range(size):
                    family[j, a, b] = cross[a, own[b]]
            total += family[j, 0, 0]
            cases[:width, j] = family[j, 0, 0]
            _with_each_measurement(cross, own, residuals[:width, j])
            _moments_by_state(data, moments, rows, own, family[j], by_state)
            for x in range(len(by_state)):
                if by_state[x, 0, 0] > NO_COUNT * family[j, 0, 0]:
                    cases[width + x, j] = by_state[x, 0, 0]
                    residuals[width + x, j] = _residual(by_state[x], -1)

    most = min(total / 2, MAX_FAMILY_CELLS * size / len(cases))  # the second bounds the arrays above
    for v in range(len(out)):
        card = starts[v + 1] - starts[v]
        first, regressors = (width + starts[v], size - 1) if card else (data.places[v], size)
        parameters, out[v] = groups * max(card, 1) * (regressors + 1), -np.inf
        if parameters <= most:
            fit = _log_likelihood(cases, residuals, first, first + max(card, 1), regressors, cost)
            out[v] = fit - penalty * parameters - moments.arc_penalty

    stride, place = groups, 0
    for k in range(len(parents) + 1):
        v = parents[k] if k < len(parents) else child
        card, numeric = max(card_of(data, v), 1), v != child and not card_of(data, v)
        stride, place = stride // card, place + numeric
        fit = _merged_likelihood(family, card, stride, place if numeric else -1, cost)
        out[v] = fit - penalty * (groups // card) * (size - numeric) + moments.arc_penalty * (v != child)
    for v in range(len(out)):
        out[v] -= moments.arc_penalty * len(parents)


@borrowing
def _cross_moments(data: Sparse, moments: Moments, rows: Ints, own: Ints, every: bool, out: Floats) -> None:
    """Fill `out` with some rows' moments of each of `own` with all measurements, and last their squares."""
    size, width = len(own), out.shape[1]
    for a in range(size + 1):
        for c in range(width):
            out[a, c] = 0.0
    for row in rows[: 1 if every else len(rows)]:
        if every or len(moments.by_row):
            matrix = moments.total if every else moments.by_row[row]
            for a in range(size):
                for c in range(width):
                    out[a, c] += matrix[own[a], c]
            for c in range(width):
                out[size, c] += matrix[c, c]
        else:
            z, weight = moments.values[row], data.weights[row]
            for a in range(size):
                factor = weight * z[own[a]]
                for c in range(width):
                    out[a, c] += factor * z[c]
            for c in range(width):
                out[size, c] += weight * z[c] * z[c]
    for a in range(1, size):
        out[a, own[a]] += _JITTER * out[0, 0]
    for c in range(1, width):
        out[size, c] += _JITTER * out[0, 0]


def _moments_by_state(
    data: Sparse, moments: Moments, rows: Ints, own: Ints, whole: Floats, out: Floats
) -> None:
    """Fill the upper triangles of `out` (states, size, size), from rows whose moments add up to `whole`."""
    if not len(out):
        return
    size, bounds, states = len(own), data.bounds, data.states
    by_row, values, weights = moments.by_row, moments.values, data.weights
    flat, one = out.reshape(len(out), -1), np.zeros(size * size)
    flat[:] = 0.0
    for row in rows:
        for a in range(size):
            for b in range(a, size):
                one[a * size + b] = (
                    by_row[row, own[a], own[b]]
                    if len(by_row)
                    else weights[row] * values[row, own[a]] * values[row, own[b]]
                )
            one[a * size + a] += _JITTER * one[0] * (a > 0)
        for m in range(bounds[row], bounds[row + np.uint32(1)]):
            for c in range(len(one)):
                flat[states[m], c] += one[c]
    for v in range(len(data.places)):
        first, last = data.starts[v], data.starts[v + 1]
        for c in range(len(one) if last > first else 0):
            flat[first, c] = whole[c // size, c % size]
            for x in range(first + 1, last):
                flat[first, c] -= flat[x, c]


def _with_each_measurement(cross: Floats, own: Ints, out: Floats) -> None:
    """Fill `out` with the child's residual sum of squares as each measurement joins the regressors.

    Gaussian elimination on `cross` leaves of every column what the regressors do not explain.
    """
    child, squares = len(own) - 1, cross[-1].copy()
    for a in range(child):
        pivot = cross[a, own[a]]
        if pivot > _COLLINEAR * cross[-1, own[a]]:
            for c in range(len(out)):
                squares[c] -= cross[a, c] * cross[a, c] / pivot
            for b in range(a + 1, child + 1):
                share = cross[b, own[a]] / pivot
                for c in range(len(out)):
                    cross[b, c] -= share * cross[a, c]
    for c in range(len(out)):
        explained = cross[child, c] ** 2 / squares[c] if squares[c] > _COLLINEAR * cross[-1, c] else 0.0
        out[c] = cross[child, own[child]] - explained


@borrowing
def _residual(moments: Floats, skipped: int) -> float:
    """The child's residual sum of squares without one regressor. It overwrites `moments`."""
    child = len(moments) - 1
    for a in range(1, child):  # the lower triangle is free to hold each regressor's sum of squares
        moments[a, 0] = moments[a, a]
    for a in range(child):
        if a != skipped and moments[a, a] > _COLLINEAR * moments[a, 0]:
            for b in range(a + 1, child + 1):
                share = moments[a, b] / moments[a, a]
                for c in range(b, child + 1):
                    moments[b, c] -= share * moments[a, c]
    return float(moments[child, child])


def _merged_likelihood(family: Floats, card: int, stride: int, skipped: int, cost: float) -> float:
    """The log-likelihood without a discrete parent of this card and stride, or without one regressor."""
    groups, size = len(family) // card, family.shape[1]
    cases, residuals, merged = np.empty((1, groups)), np.empty((1, groups)), np.empty((size, size))
    for j in range(groups):
        first = j // stride * stride * card + j % stride
        for a in range(size):
            for b in range(a, size):
                merged[a, b] = 0.0
                for x in range(card):
                    merged[a, b] += family[first + x * stride, a, b]
        cases[0, j] = merged[0, 0]
        residuals[0, j] = _residual(merged, skipped)
    return _log_likelihood(cases, residuals, 0, 1, size - 1 - (skipped > 0), cost)


@borrowing
def _log_likelihood(
    cases: Floats, residuals: Floats, first: int, last: int, regressors: int, cost: float
) -> float:
    """-Σ n / 2 (log(2π RSS / n) + 1) over the groups in rows `first` to `last` of two arrays.

    A group that is tiny or tied could make that infinite. So its RSS counts as at least the variance pooled
    over all groups, which is what one typical case would add. Each variance after the first has a `cost`,
    unless one for all groups then scores better.
    """
    squares, freedom, total, n, groups = 0.0, 0.0, 0.0, 0.0, 0
    for x in range(first, last):
        for j in range(cases.shape[1]):
            squares, freedom = squares + residuals[x, j], freedom + max(cases[x, j] - regressors, 0.0)
    pooled = squares / max(freedom, 1.0)
    for x in range(first, last):
        for j in range(cases.shape[1]):
            if cases[x, j] > 0:
                variance = max(max(residuals[x, j], pooled) / cases[x, j], _JITTER)
                total -= cases[x, j] / 2 * (math.log(2 * math.pi * variance) + 1)
                n, groups = n + cases[x, j], groups + 1
    if cost > 0 and groups > 1:
        common = -n / 2 * (math.log(2 * math.pi * max(squares / n, _JITTER)) + 1)
        return max(total - cost * (groups - 1), min(common, total))
    return total
