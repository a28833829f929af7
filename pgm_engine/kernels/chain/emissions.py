"""Between a chain's flat states and the variables that they stand for.

A *view* (states,) gives a variable's state, or a leaf's parent configuration, in each flat state.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.semiring import TINY


@kernel
def spread(values: Floats, view: Ints, out: Floats) -> None:
    """out[t, s] += values[t, view[s]], from (rows, the variable's states) to (rows, states)."""
    for t in range(len(out)):
        for s in range(len(view)):
            out[t, s] += values[t, np.uint64(view[s])]


@kernel
def project(posteriors: Floats, view: Ints, out: Floats) -> None:
    """out[t, view[s]] += posteriors[t, s], from (rows, states) to (rows, the variable's states)."""
    for t in range(len(out)):
        for s in range(len(view)):
            out[t, np.uint64(view[s])] += posteriors[t, s]


@kernel
def tally(posteriors: Floats, codes: Ints, out: Floats) -> None:
    """out[codes[t], s] += posteriors[t, s]. `out` is (codes + 1, states), with a last row for missing."""
    for t in range(len(codes)):
        row = np.uint64(codes[t] if codes[t] >= 0 else len(out) - 1)
        for s in range(posteriors.shape[1]):
            out[row, s] += posteriors[t, s]


@kernel
def subtract_maxima(logs: Floats, bounds: Ints, shifts: Floats) -> None:
    """logs[t, j] -= max_j logs[t, j], and shifts[s] += the sum of those maxima over sequence s.

    `logs` is (rows, states), and `shifts` (sequences,). A finite result is at least log(TINY).
    """
    least = math.log(TINY)
    for s in range(len(shifts)):
        total = 0.0
        for t in range(np.uint64(bounds[s]), np.uint64(bounds[s + 1])):
            largest = -np.inf
            for j in range(logs.shape[1]):
                largest = logs[t, j] if logs[t, j] > largest else largest
            total += largest
            for j in range(logs.shape[1]):
                lowered = logs[t, j] - largest
                logs[t, j] = -np.inf if logs[t, j] == -np.inf else lowered if lowered > least else least
        shifts[s] += total
