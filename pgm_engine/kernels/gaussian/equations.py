"""A Gaussian network's regressions, as independent equations.

A node's residual is r = x - mean - coefficients (parents - origin). A lower-triangular W turns it into one
equation for each of its columns: (W r)_i is standard normal, or is 0 if the equation is *exact*.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel

# The columns of `nodes`: its widths d and p; its k configurations, or 0 if it is given; and where it starts
# among the columns, in `family`, and in each packed array. A last row holds the totals.
WIDTH, INPUTS, CONFIGURATIONS, COLUMN, FAMILY, ORIGIN, MEAN, COEFFICIENT, COVARIANCE, STATISTIC = range(10)

CANCELLED = 1e-11
"""A coefficient of an exact equation that is this small beside its terms is a rounded 0."""
_ROUNDING = 2e-15


class Equations(NamedTuple):
    """Every node's numbers, packed in the order of the nodes."""

    means: Floats
    """(k, d) for each node."""
    coefficients: Floats
    """(k, d, p)"""
    origins: Floats
    """(p,)"""
    whitening: Floats
    """(k, d, d) W."""
    slopes: Floats
    """(k, d, p) W coefficients."""
    log_deviations: Floats
    """(k, d) of each column given those before it, or -inf if its equation is exact."""


@kernel
def whiten(nodes: Ints, covariances: Floats, equations: Equations, cholesky: Floats) -> None:
    """Fill the last three arrays of `equations`, which start as zeros. `cholesky` (d, d) is work space."""
    for node in range(len(nodes) - 1):
        d, p = nodes[node, WIDTH], nodes[node, INPUTS]
        for k in range(nodes[node, CONFIGURATIONS]):
            square, block = nodes[node, COVARIANCE] + k * d * d, nodes[node, COEFFICIENT] + k * d * p
            covariance, whitening = covariances[square:], equations.whitening[square:]
            for i in range(d):
                deviation = _whiten_row(covariance, d, i, cholesky, whitening)
                equations.log_deviations[nodes[node, MEAN] + k * d + i] = np.log(deviation)
                for c in range(p):
                    total, size = 0.0, 0.0
                    for j in range(i + 1):
                        term = whitening[i * d + j] * equations.coefficients[block + j * p + c]
                        total, size = total + term, size + abs(term)
                    if deviation > 0 or abs(total) > CANCELLED * size:
                        equations.slopes[block + i * p + c] = total


def _whiten_row(covariance: Floats, d: int, i: int, cholesky: Floats, whitening: Floats) -> float:
    """Row i of the Cholesky factor and of W. Returns the diagonal entry of the former."""
    row, variance = whitening[i * d :], covariance[i * d + i]
    row[i] = 1.0
    for j in range(i):
        shared = covariance[i * d + j]
        for m in range(j):
            shared -= cholesky[i, m] * cholesky[j, m]
        cholesky[i, j] = shared / cholesky[j, j] if cholesky[j, j] > 0 else 0.0
        variance -= cholesky[i, j] * cholesky[i, j]
        for m in range(j + 1):
            row[m] -= cholesky[i, j] * whitening[j * d + m]
    size = 0.0
    for j in range(i + 1):
        size += abs(row[j]) * math.sqrt(abs(covariance[j * d + j]))
    deviation = math.sqrt(variance) if variance > _ROUNDING * size * size else 0.0
    for j in range(i + 1):
        if deviation > 0:
            row[j] /= deviation
        elif j < i and abs(row[j]) * math.sqrt(abs(covariance[j * d + j])) < CANCELLED * size:
            row[j] = 0.0
    cholesky[i, i] = deviation
    return deviation
