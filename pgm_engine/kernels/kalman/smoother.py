"""The passes back over the trace that the Kalman filter left of the rows from `start` to `stop`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, inlined, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.kalman.filtering import (
    UNKNOWN,
    Data,
    Trace,
    diagonal,
    report,
    report_seen,
    sequence_of,
)
from pgm_engine.kernels.kalman.square_root import (
    STEADY,
    Matrices,
    sizes,
)
from pgm_engine.kernels.stack import Width
from pgm_engine.kernels.vectors import cell, combine, copy, line, load, multiply, store


class Tally(NamedTuple):
    """Where the E-step adds up. Family f has columns[ends[f, 0] : ends[f + 1, 0]], and so for the others."""

    ends: Ints
    """(families + 1, 3) for `columns`, `sensors` and a row of `sums`."""
    columns: Ints
    """An array's columns. The constant and the inputs are numbered after them."""
    sensors: Ints
    centres: Floats
    """(regimes, len(columns))."""
    weights: Floats
    """(sequences,)."""
    sums: Floats
    """(regimes, cells)."""
    values: Floats
    """(len(columns),) work space."""


@kernel
@borrowing
def backward(
    lanes: Width,
    system: Matrices,
    data: Data,
    start: int,
    stop: int,
    posterior: Floats,
    trace: Trace,
    weighted: Floats,
    joint: Floats,
    out: Floats,
    tally: Tally,
) -> None:
    """Smooth. Later data bear on a step only through z[t], whose posterior has mean m and covariance C.

        E[columns] = filtered mean + m @ array[:states]
        Cov[columns] = array.T @ diag(C, I, 0) @ array

    Among the columns is z[t-1]. Nothing is inverted, and no variance is subtracted.
    `posterior` (states + 1, padded states) carries C and m. `out` is as in `forward`, or if it is empty the
    tally grows. `weighted`, shaped as an array, and `joint` (columns, columns) are work space.
    """
    n, p, wide, x = sizes(lanes, system)
    z, width = x + wide, trace.means.shape[1]
    mean, variances = posterior[n], trace.space[2]
    s, halt, later, steady = len(data.bounds) - 1, stop_flag(), 0, False
    for t in range(stop - 1, start - 1, -1):
        if halt[0]:
            return
        if t < data.bounds[s]:
            s = sequence_of(data.bounds, t)
        if t + 1 == data.bounds[s + 1]:
            steady = False
            for i in range(n + 1):
                for j in range(n):
                    posterior[i, j] = 1.0 if i == j else 0.0
        now, row = trace.path[t - start], line(trace.means, t - start)
        array, unknown = line(trace.arrays, now), trace.links[now, UNKNOWN]
        for chunk in range(width // len(lanes)):
            at = chunk * len(lanes)
            store(row, at, load(lanes, row, at) + combine(lanes, mean, array, 0, n, at))
        copy(lanes, row, z, mean, 0, wide)

        if now != later or not steady:
            multiply(lanes, posterior[:n, :n], array, weighted[:n])
            first = z if out.size else 0
            for i in range(n, unknown):
                copy(lanes, array[i], first, weighted[i], first, width - first)
            if out.size:
                diagonal(lanes, array, weighted, n, z, variances)
                for i in range(2 * n, unknown):
                    for j in range(p):
                        variances[j] += cell(array[i], j) ** 2
            last = z + n if out.size else width
            multiply(lanes, array[:unknown, first:last].T, weighted[:, first:], joint[first:, first:])
            steady = now == later and _same_covariance(n, joint[z:, z:], posterior)
            for i in range(n):
                copy(lanes, joint[z + i], z, posterior[i], 0, wide)
        later = now

        if out.size:
            report(n, p, x, row, line(out[0], t))
            report(n, p, x, variances, line(out[1], t))
            report_seen(n, p, line(data.y, t), line(out[0], t), line(out[1], t))
        elif tally.weights[s]:
            _count(
                tally, tally.weights[s], data.regimes[t], line(data.y, t), line(data.inputs, t), row, joint
            )


@inlined
def _same_covariance(n: int, new: Floats, old: Floats) -> bool:
    for i in range(n):
        for j in range(i + 1):
            if (new[i, j] - old[i, j]) ** 2 > STEADY**2 * new[i, i] * new[j, j]:
                return False
    return True


def _count(
    tally: Tally, weight: float, regime: int, y: Floats, u: Floats, mean: Floats, joint: Floats
) -> None:
    """Add one step's second moments to the lower triangle of each family's sums."""
    ends, columns, sensors, centres, _, sums, values = tally
    width = len(mean)
    for f in range(len(ends) - 1):
        counted = ends[f, 1] == ends[f + 1, 1]
        for k in range(ends[f, 1], ends[f + 1, 1]):
            counted |= not np.isnan(y[sensors[k]])
        if not counted:
            continue
        first, size = ends[f, 0], ends[f + 1, 0] - ends[f, 0]
        own = columns[first:]
        for a in range(size):
            i, cells = own[a], sums[regime, ends[f, 2] + a * size :]
            value = mean[i] if i < width else 1.0 if i == width else u[i - width - 1]
            values[a] = value - centres[regime, first + a]
            for b in range(a + 1):
                covariance = joint[i, own[b]] if max(i, own[b]) < width else 0.0
                cells[b] += weight * (values[a] * values[b] + covariance)


@kernel
@borrowing
def draw(
    lanes: Width,
    system: Matrices,
    data: Data,
    start: int,
    stop: int,
    z: Floats,
    trace: Trace,
    noise: Floats,
    out: Floats,
) -> None:
    """Draw paths backward into `out` (draws, rows, states + sensors), by drawing each array's unknown rows.

    `noise` (draws, rows, 2 states + sensors) is standard normal. `z` (draws, padded states) carries z[t].
    """
    n, p, wide, x = sizes(lanes, system)
    row, halt = trace.space[2], stop_flag()
    for t in range(stop - 1, start - 1, -1):
        if halt[0]:
            return
        now, ends = trace.path[t - start], t + 1 == data.bounds[sequence_of(data.bounds, t) + 1]
        array, unknown = line(trace.arrays, now), trace.links[now, UNKNOWN]
        for d in range(len(out)):
            normals = noise[d, t]
            for i in range(0 if ends else n):
                normals[i] = z[d, i]
            for chunk in range(array.shape[1] // len(lanes)):
                at = chunk * len(lanes)
                mean = load(lanes, line(trace.means, t - start), at)
                store(row, at, mean + combine(lanes, normals, array, 0, unknown, at))
            copy(lanes, row, x + wide, z[d], 0, wide)
            report(n, p, x, row, out[d, t])
            report_seen(n, p, line(data.y, t), out[d, t], row)
