"""What the Kalman engine is given: a system, and series of observations."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, aligned_zeros
from pgm_engine.kernels.kalman.filtering import Data
from pgm_engine.kernels.kalman.square_root import Matrices

_ROUNDING = 16 * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class System:
    """x[t] = A x[t-1] + b + B u[t] + F w[t] and y[t] = H x[t] + d + D u[t] + G v[t], for each regime.

    w and v are standard normal, and x[-1] is 0. The noise is given by roots, Q = F F' and R = G G', because
    forming Q would round away a small variance that is added to a vague one. See `square_root`.
    There is at least one state and one sensor.
    """

    transition: Floats
    """A (regimes, states, states)."""
    state_offsets: Floats
    """[b B] (regimes, states, 1 + inputs)."""
    state_noise: Floats
    """F (regimes, states, any)."""
    observation: Floats
    """H (regimes, sensors, states)."""
    sensor_offsets: Floats
    """[d D] (regimes, sensors, 1 + inputs)."""
    sensor_noise: Floats
    """G (regimes, sensors, any)."""
    _packed: dict[int, Matrices] = field(default_factory=dict, init=False, repr=False)

    @property
    def states(self) -> int:
        return int(self.observation.shape[2])

    @property
    def sensors(self) -> int:
        return int(self.observation.shape[1])

    @property
    def inputs(self) -> int:
        return int(self.state_offsets.shape[2] - 1)

    @cached_property
    def growth(self) -> float:
        """The largest spectral radius of A, rounded so that a unit root has 1."""
        return round(float(np.abs(np.linalg.eigvals(self.transition)).max()), 6)

    def packed(self, lanes: int) -> Matrices:
        """The form that kernels read, for vectors of a given length."""
        if lanes not in self._packed:
            roots = [_triangular(self.state_noise), _triangular(self.sensor_noise)]
            self._packed[lanes] = Matrices(
                _transposed(lanes, self.transition),
                _transposed(lanes, self.observation),
                _transposed(lanes, self.sensor_offsets, self.state_offsets),
                _transposed(lanes, roots[0]),
                _transposed(lanes, roots[1]),
                np.array([not root.diagonal(0, 1, 2).all() for root in roots]),
            )
        return self._packed[lanes]


def series(y: Floats, inputs: Floats | None, regimes: Ints, bounds: Ints) -> Data:
    """Sequences end to end, in the one form for which kernels are compiled.

    `y` (rows, sensors) has NaN for gaps, `inputs` is (rows, inputs) and `regimes` is (rows,).
    Sequence s is the rows from bounds[s] to bounds[s + 1].
    """
    return Data(
        np.require(y, np.float64, ["C", "W"]),
        np.empty((len(y), 0)) if inputs is None else np.require(inputs, np.float64, ["C", "W"]),
        np.require(regimes, np.int64, ["C", "W"]),
        np.require(bounds, np.int64, ["C", "W"]),
    )


def split_steps(system: System, data: Data, first: Flags) -> tuple[System, Data]:
    """The same model with two rows for each step. One sees the `first` (sensors,), and the next the others.

    The state stays as it is in between. The two groups of sensors must have independent noise.
    """
    a, b, f = system.transition, system.state_offsets, system.state_noise
    state = [a, np.broadcast_to(np.eye(system.states), a.shape)], [b, 0 * b], [f, 0 * f]
    sensors = ([part, part] for part in (system.observation, system.sensor_offsets, system.sensor_noise))
    y = np.where([first, ~first], data.y[:, None], np.nan).reshape(-1, system.sensors)
    regimes = np.column_stack([data.regimes, data.regimes + len(a)]).ravel()
    halves = series(y, data.inputs.repeat(2, axis=0), regimes, 2 * data.bounds)
    return System(*map(np.concatenate, (*state, *sensors))), halves


def square_root(covariances: Floats) -> Floats:
    """Roots F with F F' equal to positive semi-definite matrices (any, size, size), and of the same rank."""
    rest = np.array(covariances, dtype=np.float64)
    roots, each = np.zeros_like(rest), np.arange(len(rest))
    variances = rest.diagonal(0, 1, 2).copy()
    for k in range(rest.shape[1]):
        # Cholesky's method, taking first the column that the others explain least.
        unexplained = rest.diagonal(0, 1, 2) / np.where(variances > 0, variances, np.inf)
        j = unexplained.argmax(axis=1)
        live = unexplained[each, j] > _ROUNDING * rest.shape[1]
        roots[:, :, k] = column = (
            rest[each, :, j] / np.sqrt(np.where(live, rest[each, j, j], np.inf))[:, None]
        )
        rest -= column[:, :, None] * column[:, None, :]
        rest[each, j, :] = rest[each, :, j] = 0
    return roots


def padded(size: int, lanes: int) -> int:
    """A size, rounded up to whole vectors."""
    return -(-size // lanes) * lanes


def _triangular(roots: Floats) -> Floats:
    """Lower triangular roots of the same covariances. A variable with no noise of its own has a 0 column."""
    regimes, size, sources = roots.shape
    if size == sources and not np.triu(roots, 1).any():
        idle = roots.diagonal(0, 1, 2) == 0
        if not (roots * idle[:, None, :]).any():
            return roots
    rest = np.concatenate([roots, np.zeros((regimes, size, 1))], axis=2)
    lower, each = np.zeros((regimes, size, size)), np.arange(regimes)
    floors = _ROUNDING * size * np.linalg.norm(roots, axis=2)
    for j in range(size):
        # Householder's reflection onto the largest source. LAPACK's would not pivot so, nor find the rank.
        norm = np.linalg.norm(rest[:, j], axis=1)
        live, pivot = norm > floors[:, j], np.abs(rest[:, j]).argmax(axis=1)
        v = rest[:, j] / np.where(live, norm, np.inf)[:, None]
        lower[:, j:, j] = np.einsum("rik,rk->ri", rest[:, j:], v)
        v[each, pivot] += np.sign(v[each, pivot])
        along = np.einsum("rik,rk->ri", rest, v) / np.maximum(np.abs(v[each, pivot]), 1)[:, None]
        rest -= along[:, :, None] * v[:, None, :]
        rest[each[live], :, pivot[live]] = 0
    return lower


def _transposed(lanes: int, *parts: Floats) -> Floats:
    """Each regime's matrices transposed, padded and set side by side."""
    regimes, _, rows = parts[0].shape
    out, at = aligned_zeros(regimes, rows, sum(padded(part.shape[1], lanes) for part in parts)), 0
    for part in parts:
        out[:, :, at : at + part.shape[1]] = part.transpose(0, 2, 1)
        at += padded(part.shape[1], lanes)
    return out
