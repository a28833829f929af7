"""The Kalman filter's pass over time. `square_root` says what a step's array is.

An array depends only on the root before it, the regime and the gaps. So the filter looks among the arrays
that have followed its root before it makes another. A root that has stopped changing follows itself.
Sequence s is the rows from bounds[s] to bounds[s + 1]. A pass covers the rows from `start` to `stop`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, inlined, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.kalman.square_root import (
    IMPLIED,
    INFORMATIVE,
    UNSEEN,
    Matrices,
    condition,
    predict,
    same_root,
    sizes,
    square_norm,
)
from pgm_engine.kernels.stack import Width
from pgm_engine.kernels.vectors import cell, combine, copy, line, load, store, zeros

# An array's links: its regime, its unknown rows, the array whose root stands for its own, the latest array to
# follow its root, and the one that followed the same root before it did. Its sensors' uses come after.
_REGIME, UNKNOWN, _ROOT, _CHILD, _SIBLING, LINKS = range(6)
_MOST_SIBLINGS = 16
_CONTRADICTION = 1e-11
"""How far an implied value may be from what was seen, beside the numbers that it was computed from."""


class Data(NamedTuple):
    """y (rows, sensors), inputs (rows, inputs), regimes (rows,) and bounds (sequences + 1,)."""

    y: Floats
    inputs: Floats
    regimes: Ints
    bounds: Ints


class Trace(NamedTuple):
    """What the filter leaves of a stretch of rows. If `path` has one row, only the last step is kept."""

    arrays: Floats
    """(capacity, 2 states + sensors, columns). The first holds a root of 0, and the second the start's."""
    links: Ints
    """(capacity, LINKS + sensors)."""
    log_peaks: Floats
    """(capacity,)."""
    path: Ints
    """(steps,) each step's array."""
    means: Floats
    """(steps, columns) each step's filtered mean of every column."""
    space: Floats
    """(3, columns) work space."""


@inlined
def _find(links: Ints, root: int, regime: int, y: Floats, sensors: int) -> int:
    """An array that followed this root under the same regime and gaps, or 0."""
    found = links[root, _CHILD]
    for _ in range(_MOST_SIBLINGS):
        if not found:
            break
        same = links[found, _REGIME] == regime
        for j in range(sensors):
            same &= (links[found, LINKS + j] == UNSEEN) == np.isnan(cell(y, j))
        if same:
            return int(found)
        found = links[found, _SIBLING]
    return 0


@inlined
def report(n: int, p: int, x: int, columns: Floats, out: Floats) -> None:
    """Copy the columns of the states and then of the sensors, without their padding."""
    for i in range(n):
        out[i] = cell(columns, x + i)
    for j in range(p):
        out[n + j] = cell(columns, j)


@inlined
def report_seen(n: int, p: int, y: Floats, mean: Floats, variance: Floats) -> None:
    """Make the report of each sensor that was seen exact."""
    for j in range(p):
        missing = np.isnan(cell(y, j))
        mean[n + j], variance[n + j] = mean[n + j] if missing else y[j], variance[n + j] if missing else 0.0


@inlined
def diagonal(lanes: Width, left: Floats, right: Floats, rows: int, columns: int, out: Floats) -> None:
    """The diagonal of left[:rows, :columns].T @ right[:rows, :columns]."""
    for chunk in range(columns // len(lanes)):
        at, total = chunk * len(lanes), zeros(lanes)
        for i in range(rows):
            total = total + load(lanes, line(left, i), at) * load(lanes, line(right, i), at)
        store(out, at, total)


@inlined
def _predict_means(lanes: Width, system: Matrices, regime: int, u: Floats, mean: Floats, row: Floats) -> None:
    """Fill `row` (columns,) with a step's predicted means, from the last filtered mean of the state."""
    n, _, wide, x = sizes(lanes, system)
    offsets = line(system.offsets, regime)
    for chunk in range(wide // len(lanes)):
        at = chunk * len(lanes)
        offset = load(lanes, offsets[0], x + at) + combine(lanes, u, offsets, 1, len(u), x + at)
        store(row, x + at, offset + combine(lanes, mean, line(system.transition, regime), 0, n, at))
    for chunk in range(x // len(lanes)):
        at = chunk * len(lanes)
        offset = load(lanes, offsets[0], at) + combine(lanes, u, offsets, 1, len(u), at)
        store(row, at, offset + combine(lanes, row[x:], line(system.observation, regime), 0, n, at))
    for chunk in range((x + wide) // len(lanes), len(row) // len(lanes)):
        store(row, chunk * len(lanes), zeros(lanes))
    if len(row) > x + 2 * wide:
        copy(lanes, mean, 0, row, x + 2 * wide, wide)


@inlined
def _condition_means(
    lanes: Width,
    system: Matrices,
    link: Ints,
    array: Floats,
    y: Floats,
    u: Floats,
    row: Floats,
    largest: Floats,
) -> float:
    """Turn predicted means into filtered ones, sensor by sensor. Returns the log-density, less its peak's."""
    n, p, _, x = sizes(lanes, system)
    exponent, pivot = 0.0, 2 * n + p - 1
    for j in range(p):
        for i in range(n if system.exact[1] else 0):
            largest[i] = max(largest[i], abs(cell(row, x + i)))
        if link[LINKS + j] == INFORMATIVE:
            innovation = (y[j] - row[j]) * (1 / array[pivot, j])
            exponent -= 0.5 * innovation * innovation
            for chunk in range(len(row) // len(lanes)):
                at = chunk * len(lanes)
                store(row, at, load(lanes, row, at) + innovation * load(lanes, line(array, pivot), at))
            pivot -= 1
        elif link[LINKS + j] == IMPLIED:
            observation, offsets = system.observation[link[_REGIME]], system.offsets[link[_REGIME]]
            size = abs(y[j]) + abs(offsets[0, j]) + np.sqrt(square_norm(array, pivot + 1, 2 * n + p, j))
            for i in range(n):
                size += abs(observation[i, j]) * cell(largest, i)
            for i in range(len(u)):
                size += abs(offsets[1 + i, j] * cell(u, i))
            if abs(y[j] - row[j]) > _CONTRADICTION * size:
                exponent = -np.inf
    return exponent


@kernel
@borrowing
def forward(
    lanes: Width,
    system: Matrices,
    data: Data,
    start: int,
    stop: int,
    belief: Floats,
    trace: Trace,
    totals: Floats,
    steps: Floats,
    predicted: bool,
    out: Floats,
) -> int:
    """Filter until `stop`, or until the trace has no room for an array. Returns the first row not done.

    `belief` (states + 3, padded states) is carried through. Its rows are the root, the mean, the largest
    number behind each mean, and the log-likelihood so far. `totals` (sequences,) gets that at each end.
    Unless they are empty, `steps` (rows,) gets each row's, and `out` (2, rows, states + sensors) the means
    and variances, `predicted` or filtered.
    """
    n, p, wide, x = sizes(lanes, system)
    arrays, links, log_peaks, path, means, space = trace
    mean, largest, total = belief[n], belief[n + 1], belief[n + 2, 0]
    for i in range(n):
        for chunk in range(wide // len(lanes)):
            store(arrays[0, i], x + chunk * len(lanes), zeros(lanes))
        copy(lanes, belief[i], 0, arrays[1, i], x, wide)
    links[0, _CHILD] = links[1, _CHILD] = 0
    root, steady, made, reported = 1, 0, 2, 0
    t, s, halt = start, sequence_of(data.bounds, start), stop_flag()
    while t < stop and not halt[0]:
        y, regime = line(data.y, t), data.regimes[t]
        now = _find(links, root, regime, y, p)
        if not now:
            if made == len(arrays):
                break
            now, made = made, made + 1
            array, link = line(arrays, now), links[now]
            predict(lanes, system, regime, line(arrays, root), array, space)
            link[UNKNOWN], log_peaks[now] = condition(lanes, system, regime, y, array, link[LINKS:], space)
            link[_REGIME], link[_ROOT], link[_CHILD], link[_SIBLING] = regime, now, 0, links[root, _CHILD]
            links[root, _CHILD] = now
            for known in (steady, root):
                if same_root(lanes, system, array, line(arrays, known)):
                    link[_ROOT] = steady = known
                    break
        array, root, k = line(arrays, now), links[now, _ROOT], min(t - start, len(path) - 1)
        path[k], row = now, line(means, k)

        u = line(data.inputs, t)
        _predict_means(lanes, system, regime, u, mean, row)
        if out.size and predicted:
            report(n, p, x, row, line(out[0], t))
        if system.exact[1]:
            _carry(line(system.transition, regime), largest, space[0])
        link = line(links, now)
        log_density = log_peaks[now] + _condition_means(lanes, system, link, array, y, u, row, largest)
        copy(lanes, row, x, mean, 0, wide)
        total += log_density

        if len(steps):
            steps[t] = log_density
        if out.size:
            if now != reported:
                diagonal(lanes, array, array, 2 * n + p if predicted else link[UNKNOWN], x + wide, space[2])
            reported = now
            report(n, p, x, space[2], line(out[1], t))
            if not predicted:
                report(n, p, x, row, line(out[0], t))
                report_seen(n, p, y, line(out[0], t), line(out[1], t))
        t += 1
        if t == data.bounds[s + 1]:
            totals[s], total, root, s = total, 0.0, 0, sequence_of(data.bounds, t)
            for i in range(n):
                mean[i] = largest[i] = 0.0
    for i in range(n):
        copy(lanes, arrays[root, i], x, belief[i], 0, wide)
    belief[n + 2, 0] = total
    return t


@inlined
def _carry(transition: Floats, largest: Floats, space: Floats) -> None:
    """Pass on the sizes that bound the means' rounding, as the transition passes on the means."""
    n = len(transition)
    for j in range(n):
        space[j] = 0.0
    for i in range(n):
        for j in range(n):
            space[j] = max(space[j], min(abs(transition[i, j]), 1.0) * largest[i])
    for j in range(n):
        largest[j] = space[j]


@inlined
def sequence_of(bounds: Ints, t: int) -> int:
    """The last s with bounds[s] <= t."""
    low, high = 0, len(bounds)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if bounds[middle] <= t else (low, middle)
    return low
