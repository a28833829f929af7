"""One step of the square-root Kalman filter, for covariances alone. No observed value enters here.

A step is an *array*. Each row is an independent standard normal, and each column is a variable, less its
mean, as a sum of them. So the covariance is array.T @ array, which reflections of the rows leave alone.

    columns  y[t] | x[t] | z[t-1] | x[t-1] | state noise | observation noise
    rows     z[t] (states) | what x[t] does not depend on | the innovations, the first of them last

x[t] is its filtered mean plus z[t] @ root, where the root is the array's first rows in the columns of x[t].
Each group of columns is padded to whole vectors. A filter keeps two groups, a smoother three, and EM all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import inlined
from pgm_engine.kernels.stack import Width
from pgm_engine.kernels.vectors import cell, copy, line, multiply, reflect, store, zeros

# What a step does with a sensor.
UNSEEN, INFORMATIVE, IMPLIED = range(3)

_CANCELLED = 1e-13
"""A deviation with no noise of its own is 0, if it is this small beside the terms that it is a sum of."""
_NORMAL_PEAK = float(1 / np.sqrt(2 * np.pi))
STEADY = 4e-15
"""A relative change that is only rounding."""


class Matrices(NamedTuple):
    """A system for each regime, transposed, with padded rows."""

    transition: Floats
    """(regimes, states, padded states)."""
    observation: Floats
    """(regimes, states, padded sensors)."""
    offsets: Floats
    """(regimes, 1 + inputs, padded sensors + padded states)."""
    state_noise: Floats
    """(regimes, states, padded states) the upper triangular root of Q."""
    sensor_noise: Floats
    """(regimes, sensors, padded sensors) the upper triangular root of R."""
    exact: Flags
    """(2,) whether Q is singular in any regime, and whether R is."""


@inlined
def sizes(lanes: Width, system: Matrices) -> tuple[int, int, int, int]:
    """The numbers of states and of sensors, and the same padded. One lane is for one of each."""
    if len(lanes) == 1:
        return 1, 1, 1, 1
    (_, n, wide), (_, p, x) = system.state_noise.shape, system.sensor_noise.shape
    return n, p, wide, x


@inlined
def square_norm(array: Floats, top: int, end: int, j: int) -> float:
    """The variance that column j has from some rows."""
    total = 0.0
    for i in range(top, end):
        total += cell(line(array, i), j) ** 2
    return total


@inlined
def _floor(loadings: Floats, noise: Floats, j: int, deviations: Floats) -> float:
    """What rounding may leave of a deviation of 0, in column j of x @ loadings + noise."""
    total = np.sqrt(square_norm(noise, 0, j + 1, j))
    for i in range(len(loadings)):
        total += abs(loadings[i, j]) * cell(deviations, i)
    return float(_CANCELLED * total)


@inlined
def _clear_if_below(array: Floats, top: int, end: int, j: int, floor: float) -> None:
    if square_norm(array, top, end, j) <= floor * floor:
        for i in range(top, end):
            array[i, j] = 0.0


@inlined
def predict(
    lanes: Width, system: Matrices, regime: int, before: Floats, array: Floats, space: Floats
) -> None:
    """Fill an array with x[t] = A x[t-1] + noise, from the array `before`, and make its root triangular."""
    n, p, wide, x = sizes(lanes, system)
    z, width = x + wide, array.shape[1]
    transition, noise, deviations = (
        line(system.transition, regime),
        line(system.state_noise, regime),
        space[1],
    )
    for i in range(2 * n + p):
        for chunk in range(width // len(lanes)):
            store(line(array, i), chunk * len(lanes), zeros(lanes))
    multiply(lanes, before[:n, x : x + n], transition, array[n : 2 * n, x:z])
    for i in range(n):
        copy(lanes, noise[i], 0, array[i], x, wide)
        if width > z:
            array[n + i, z + i] = 1.0
        if width > z + wide:
            copy(lanes, before[i], x, array[n + i], z + wide, wide)
            copy(lanes, noise[i], 0, array[i], z + 2 * wide, wide)
        if system.exact[0]:
            deviations[i] = np.sqrt(square_norm(before, 0, n, x + i))
    for j in range(n):
        floor = 0.0
        if noise[j, j] == 0:
            floor = _floor(transition, noise, j, deviations)
            _clear_if_below(array, 0, 2 * n, x + j, floor)
        reflect(lanes, array, x + j, j, n, n, x + j, floor, space[0])


@inlined
def condition(
    lanes: Width, system: Matrices, regime: int, y: Floats, array: Floats, uses: Ints, space: Floats
) -> tuple[int, float]:
    """Add y[t] = H x[t] + noise to a predicted array, and give each sensor that is seen an innovation.

    `uses` (sensors,) is filled. Returns how many rows stay unknown, and the log of the density's peak.
    """
    n, p, wide, x = sizes(lanes, system)
    observation, noise, deviations = (
        line(system.observation, regime),
        line(system.sensor_noise, regime),
        space[1],
    )
    last = 2 * n + p - 1
    multiply(lanes, array[:n, x : x + n], observation, array[:n, :x])
    for j in range(p):
        copy(lanes, noise[j], 0, array[last - j], 0, x)
        if array.shape[1] > x + 2 * wide:
            copy(lanes, noise[j], 0, array[last - j], x + 4 * wide, x)
    if system.exact[1]:
        for i in range(n):
            deviations[i] = np.sqrt(square_norm(array, 0, n, x + i))
    pivot, log_peak, peak = last, 0.0, 1.0
    for j in range(p):
        uses[j] = UNSEEN
        if np.isnan(y[j]):
            continue
        # The noise of earlier sensors that gave no innovation is still unknown, and this one may share it.
        # So the first turn gathers its noise into the pivot, and the second its share of the state.
        noisy = noise[j, j] != 0
        for turn in range(0 if pivot > last - j else 1, 2):
            top, rows, floor = 0, n, 0.0
            if not turn:
                top, rows = last - j, pivot - last + j if square_norm(noise, 0, j, j) else 1
            if not noisy:
                floor = _floor(observation[: n * turn], noise, j, deviations)
            found = reflect(lanes, array, j, pivot, top, rows, 0, floor, space[0])
            noisy = noisy or (found and not turn)
        uses[j] = INFORMATIVE if found else IMPLIED
        if found:
            peak *= _NORMAL_PEAK / array[pivot, j]
            if not 1e-100 < peak < 1e100:
                log_peak, peak = log_peak + np.log(peak), 1.0
            pivot -= 1
        if found and not noisy:
            for i in range(n):
                _clear_if_below(array, 0, n, x + i, _CANCELLED * deviations[i])
    return pivot + 1, log_peak + np.log(peak)


@inlined
def same_root(lanes: Width, system: Matrices, array: Floats, other: Floats) -> bool:
    """Whether two arrays' roots differ only by rounding."""
    n, p, _, x = sizes(lanes, system)
    for j in range(x, x + n):
        change = 0.0
        for i in range(n):
            change += (cell(array[i], j) - other[i, j]) ** 2
        # A variance that falls toward 0 for ever is steady once it is nothing beside the predicted one.
        size = square_norm(array, 0, n, j) + 1e-6 * square_norm(array, 2 * n, 2 * n + p, j)
        if change > STEADY**2 * size:
            return False
    return True
