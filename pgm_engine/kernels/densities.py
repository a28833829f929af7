"""Log-densities and weighted moments of continuous observations.

Cases are taken a block at a time and transposed to lie along the innermost axis, where loops vectorise.
A matrix of shape (columns, 1) stands for a diagonal one, and only then may values be NaN.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel

BLOCK = 128


class Strided(NamedTuple):
    """A (cases, columns) array in either memory order, so that a frame's columns need no copying."""

    cells: Floats
    cases: int
    columns: int
    case_step: int
    column_step: int


def strided(x: Floats) -> Strided:
    """A view of `x`, or of a copy if it is not a forward slice of a contiguous array."""
    if x.flags.c_contiguous or min(x.strides) <= 0 or not x.flags.aligned:
        cells, steps = np.ascontiguousarray(x).ravel().view(), (x.shape[1], 1)
    elif x.flags.f_contiguous:
        cells, steps = x.T.ravel().view(), (1, len(x))
    else:
        steps = x.strides[0] // 8, x.strides[1] // 8
        span = (len(x) - 1) * steps[0] + (x.shape[1] - 1) * steps[1] + 1
        cells = np.lib.stride_tricks.as_strided(x, (span,), (8,))
    cells.flags.writeable = False  # one signature serves all
    return Strided(cells, len(x), x.shape[1], *steps)


@kernel
def gaussian_log_density(x: Strided, mean: Floats, whitening: Floats, out: Floats) -> None:
    """out[n, k] = log N(x[n]; mean[k], covariance[k]), with missing columns left out.

        out[n, k] = Σ_i (log W[i, i] - log(2π) / 2 - z[i]² / 2), where z = W (x[n] - mean[k])

    `mean` is (k, columns). W = whitening[k] (columns, columns or 1) is the inverse of the covariance's
    lower Cholesky factor.
    """
    columns, full = x.columns, whitening.shape[2] > 1
    block, z, total = np.empty((columns, BLOCK)), np.empty(BLOCK), np.empty(BLOCK)
    constant = np.empty(mean.shape)
    for k in range(len(mean)):
        for i in range(columns):
            constant[k, i] = math.log(whitening[k, i, i if full else 0]) - 0.5 * math.log(2 * math.pi)
    for first in range(0, x.cases, BLOCK):
        used = transpose_block(x, first, block)
        for k in range(len(mean)):
            for n in range(used):
                total[n] = 0.0
            for i in range(columns):
                for n in range(used if full else 0):
                    z[n] = 0.0
                for j in range(i if full else 0):
                    w, centre = whitening[k, i, j], mean[k, j]
                    for n in range(used):
                        z[n] += w * (block[j, n] - centre)
                w, centre, c = whitening[k, i, i if full else 0], mean[k, i], constant[k, i]
                for n in range(used):
                    white = w * (block[i, n] - centre) + (z[n] if full else 0.0)
                    total[n] += 0.0 if np.isnan(block[i, n]) else c - 0.5 * white * white
            for n in range(used):
                out[np.uint64(first + n), k] = total[n]


@kernel
def gaussian_sums(x: Strided, mean: Floats, weights: Strided, sums: Floats) -> None:
    """With z = x[n] - mean[k], sums[k, i] += Σ_n weights[n, k] (1, z[i], z[i] z[0], z[i] z[1], ...).

    `weights` is (cases, k), and `sums` is (k, columns, 2 + columns), or (k, columns, 3) for a diagonal,
    whose only product is z[i]². Missing values add nothing.
    """
    columns, full = x.columns, sums.shape[2] > 3
    block, z, seen = np.empty((columns, BLOCK)), np.empty((columns, BLOCK)), np.empty(BLOCK)
    w = np.empty((len(mean), BLOCK))
    for first in range(0, x.cases, BLOCK):
        used = transpose_block(x, first, block)
        transpose_block(weights, first, w)
        for k in range(len(mean)):
            for i in range(columns):
                centre = mean[k, i]
                for n in range(used):
                    missing = np.isnan(block[i, n])
                    z[i, n], seen[n] = 0.0 if missing else block[i, n] - centre, 0.0 if missing else w[k, n]
                _add_moments(z, seen, used, i, full, sums, k)


@kernel
def group_sums(x: Strided, group: Ints, order: Ints, weights: Floats, centres: Floats, sums: Floats) -> None:
    """As `gaussian_sums`, where case n belongs wholly to group[n], and a NaN spoils its sums.

    Cases are visited in `order`, which should have long runs of one group. Each group is centred on its
    first case, which goes into `centres` (groups, columns).
    """
    columns, full = x.columns, sums.shape[2] > 3
    z, w, cells = np.empty((columns, BLOCK)), np.empty(BLOCK), np.empty(BLOCK, np.uint64)
    first = 0
    while first < len(order):
        k, used = group[order[first]], 0
        while used < min(BLOCK, len(order) - first) and group[order[first + used]] == k:
            w[used], cells[used] = weights[order[first + used]], order[first + used] * x.case_step
            used += 1
        first += used
        for i in range(columns):
            column = np.uint64(i * x.column_step)
            if sums[k, i, 0] == 0:
                centres[k, i] = x.cells[cells[0] + column]
            centre = centres[k, i]
            for n in range(used):
                z[i, n] = x.cells[cells[n] + column] - centre
            _add_moments(z, w, used, i, full, sums, k)


@borrowing
def _add_moments(z: Floats, w: Floats, used: int, i: int, full: bool, sums: Floats, k: int) -> None:
    """Add to sums[k] the weighted sums of 1, z[i] and z[i] * z[j] for j up to i, over a block of cases."""
    cases = total = square = 0.0
    row = np.uint64(i)
    for n in range(used):
        cases += w[n]
        total += w[n] * z[row, n]
        square += w[n] * z[row, n] * z[row, n]
    sums[k, i, 0] += cases
    sums[k, i, 1] += total
    sums[k, i, 2 + (i if full else 0)] += square
    for j in range(i if full else 0):
        product = 0.0
        for n in range(used):
            product += w[n] * z[row, n] * z[j, n]
        sums[k, i, 2 + j] += product
        sums[k, j, 2 + i] += product


@borrowing
def transpose_block(x: Strided, first: int, block: Floats) -> int:
    """Copy the next cases of `x` into the columns of `block`, and return how many there were."""
    used = min(BLOCK, x.cases - first)
    for i in range(x.columns):
        start, step = np.uint64(first * x.case_step + i * x.column_step), np.uint64(x.case_step)
        for n in range(used):
            block[i, n] = x.cells[start + np.uint64(n) * step]
    return used
