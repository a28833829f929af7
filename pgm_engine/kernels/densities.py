"""Log-densities and weighted moments of continuous observations.

Cases are taken a block at a time and turned to lie along the innermost axis, where loops vectorise.
A matrix of shape (columns, 1) stands for a diagonal one, and only then may values be NaN.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.kernels.jit import kernel

_BLOCK = 128


@kernel
def gaussian_log_density(x: Floats, mean: Floats, whitening: Floats, out: Floats) -> None:
    """out[n, k] = log N(x[n]; mean[k], covariance[k]), with missing columns left out.

    `whitening` (k, columns, columns or 1) is the inverse of the covariance's lower Cholesky factor.
    """
    columns, full = x.shape[1], whitening.shape[2] > 1
    block, z, total = np.empty((columns, _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    constant = np.empty(mean.shape)
    for k in range(len(mean)):
        for i in range(columns):
            constant[k, i] = math.log(whitening[k, i, i if full else 0]) - 0.5 * math.log(2 * math.pi)
    for first in range(0, len(x), _BLOCK):
        used = _turn(x, first, block)
        for k in range(len(mean)):
            for n in range(used):
                total[n] = 0.0
            for i in range(columns):
                for n in range(used):
                    z[n] = 0.0
                for j in range(0 if full else i, i + 1):
                    w, centre, row = whitening[k, i, j if full else 0], mean[k, j], np.uint64(j)
                    for n in range(used):
                        z[n] += w * (block[row, n] - centre)
                c = constant[k, i]
                for n in range(used):
                    total[n] += 0.0 if np.isnan(block[i, n]) else c - 0.5 * z[n] * z[n]
            for n in range(used):
                out[np.uint64(first + n), k] = total[n]


@kernel
def gaussian_sums(x: Floats, mean: Floats, weights: Floats, sums: Floats) -> None:
    """With z = x[n] - mean[k], add to sums[k, i] the weighted sums of 1, z[i] and z[i] * z[j].

    `weights` is (cases, k), and `sums` is (k, columns, 2 + columns or 1). Missing values add nothing.
    """
    columns, full = x.shape[1], sums.shape[2] > 3
    block, z, weighted = np.empty((columns, _BLOCK)), np.empty((columns, _BLOCK)), np.empty(_BLOCK)
    w = np.empty((len(mean), _BLOCK))
    for first in range(0, len(x), _BLOCK):
        used = _turn(x, first, block)
        _turn(weights, first, w)
        for k in range(len(mean)):
            for i in range(columns):
                cases, total, centre = 0.0, 0.0, mean[k, i]
                for n in range(used):
                    missing = np.isnan(block[i, n])
                    z[i, n] = 0.0 if missing else block[i, n] - centre
                    weighted[n] = w[k, n] * z[i, n]
                    cases += 0.0 if missing else w[k, n]
                    total += weighted[n]
                sums[k, i, 0] += cases
                sums[k, i, 1] += total
                for j in range(0 if full else i, i + 1):
                    product, row = 0.0, np.uint64(j)
                    for n in range(used):
                        product += weighted[n] * z[row, n]
                    sums[k, i, 2 + (j if full else 0)] += product
                    if j < i:
                        sums[k, j, 2 + i] += product


@kernel
def poisson_log_mass(x: Floats, rate: Floats, out: Floats) -> None:
    """out[n, k] = x[n] log rate[k] - rate[k] - log x[n]!, or 0 where x[n] is NaN."""
    log_rate = np.log(rate)
    for n in range(len(x)):
        log_factorial = math.lgamma(x[n] + 1) if x[n] > 1 else 0.0
        for k in range(len(rate)):
            power = x[n] * log_rate[k] if x[n] > 0 else 0.0
            out[n, k] = 0.0 if np.isnan(x[n]) else power - rate[k] - log_factorial


def _turn(x: Floats, first: int, block: Floats) -> int:
    """Copy the next cases of `x` into the columns of `block`, and return how many there were."""
    used = min(_BLOCK, len(x) - first)
    for n in range(used):
        for i in range(x.shape[1]):
            block[i, n] = x[np.uint64(first + n), i]
    return used
