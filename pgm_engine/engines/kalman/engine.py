"""The Kalman engine's answers. `data` comes from `system.series`.

A sequence that contradicts an exact function has a log-likelihood of -inf. Its other answers mean
nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, aligned_zeros
from pgm_engine.engines.kalman.passes import E_STEP, FILTER, NO_MOMENTS, SMOOTHER, Passes
from pgm_engine.engines.kalman.system import System, series, split_steps
from pgm_engine.kernels.kalman import smoother
from pgm_engine.kernels.kalman.filtering import Data, Trace
from pgm_engine.kernels.kalman.smoother import Tally
from pgm_engine.resources import require_memory

_NO_INTS = np.empty(0, dtype=np.int64)
_NO_TALLY = Tally(
    np.zeros((1, 3), dtype=np.int64),
    _NO_INTS,
    _NO_INTS,
    np.empty((0, 0)),
    np.empty(0),
    np.empty((0, 0)),
    np.empty(0),
)


class Estimates(NamedTuple):
    """`log_likelihoods` (sequences,), and `means` and `variances` (rows, states + sensors)."""

    log_likelihoods: Floats
    means: Floats
    variances: Floats


class Family(NamedTuple):
    """Variables whose second moments the E-step adds up, as a node's regression needs them."""

    columns: Sequence[int]
    """Positions in (1, x[t-1], x[t], y[t], u[t], state noise, observation noise)."""
    sensors: Sequence[int] = ()
    """If there are any, only the steps at which one of them is seen count."""


def log_likelihoods(system: System, data: Data, memory_limit: float | None = None) -> Floats:
    """(sequences,), keeping nothing for each step."""
    return _filter(system, data, memory_limit)[0]


def step_log_likelihoods(
    system: System, data: Data, memory_limit: float | None = None, known: Flags | None = None
) -> Floats:
    """(rows,) the log-density of each step's sensors, or of those `known`, given the earlier steps."""
    if known is None or known.all():
        return _filter(system, data, memory_limit, steps=True)[1]
    if not known.any():
        return np.zeros(len(data.y))
    return step_log_likelihoods(*_split(system, data, known, memory_limit))[::2]


def filtered(system: System, data: Data, memory_limit: float | None = None) -> Estimates:
    """Each step given the observations up to its own. A forecast is a step with nothing seen."""
    totals, _, out = _filter(system, data, memory_limit, moments=True)
    return Estimates(totals, *out)


def predicted(
    system: System, data: Data, memory_limit: float | None = None, known: Flags | None = None
) -> Estimates:
    """Each step given the observations before it, and any of its own sensors that are `known` (sensors,)."""
    if known is None or not known.any():
        totals, _, out = _filter(system, data, memory_limit, moments=True, ahead=True)
        return Estimates(totals, *out)
    if known.all():
        return filtered(system, data, memory_limit)
    totals, means, variances = filtered(*_split(system, data, known, memory_limit))
    return Estimates(totals, means[::2], variances[::2])


def _split(
    system: System, data: Data, known: Flags, memory_limit: float | None
) -> tuple[System, Data, float]:
    """The steps split in two, and what that leaves of the limit."""
    size = system.states + system.sensors
    needed = 24 * len(data.y) * (system.sensors + system.inputs + 1)
    needed += 80 * len(system.transition) * size * (size + system.inputs + 1)
    rest = require_memory(needed, memory_limit, "The Kalman filter")
    return *split_steps(system, data, known), rest


def _filter(
    system: System,
    data: Data,
    memory_limit: float | None,
    steps: bool = False,
    moments: bool = False,
    ahead: bool = False,
) -> tuple[Floats, Floats, Floats]:
    passes, rows, columns = Passes(system, data, FILTER), len(data.y), system.states + system.sensors

    def task(start: int, stop: int) -> None:
        belief, trace = passes.belief(), passes.trace(whole=False)
        while start < stop:
            start = passes.stretch(start, stop, belief, trace, each, ahead, out)

    runs = passes.each_run(task, 8 * rows * (steps + 2 * columns * moments), 0, memory_limit)
    each, out = np.empty(rows * steps), np.empty((2, rows * moments, columns))
    list(runs)
    return passes.totals, each, out


def smoothed(system: System, data: Data, memory_limit: float | None = None) -> Estimates:
    """Each step given its whole sequence."""
    passes, shape = Passes(system, data, SMOOTHER), (2, len(data.y), system.states + system.sensors)
    runs = passes.each_run(
        lambda start, stop: _smooth(passes, start, stop, out, _NO_TALLY),
        16 * shape[1] * shape[2],
        0,
        memory_limit,
    )
    out = np.empty(shape)
    list(runs)
    return Estimates(passes.totals, *out)


def _smooth(passes: Passes, start: int, stop: int, out: Floats, tally: Tally) -> None:
    posterior = aligned_zeros(passes.states + 1, passes.wide)
    weighted, joint = aligned_zeros(*passes.shape), aligned_zeros(passes.shape[1], passes.shape[1])

    def back(start: int, stop: int, trace: Trace) -> None:
        run = smoother.backward.sized(passes.work(start, stop))
        run(
            passes.lanes,
            passes.matrices,
            passes.data,
            start,
            stop,
            posterior,
            trace,
            weighted,
            joint,
            out,
            tally,
        )

    passes.there_and_back(start, stop, back)


def expected_moments(
    system: System,
    data: Data,
    families: Sequence[Family],
    centres: Floats,
    weights: Floats | None = None,
    memory_limit: float | None = None,
) -> tuple[Floats, list[Floats]]:
    """The E-step: the log-likelihoods (sequences,), and each family's moments (regimes, columns, columns).

    A regime's are Σ weight E[(v - centre)(v - centre)'] over its steps, where v is the family's columns.
    `centres` is (variables,) or (regimes, variables), laid out as in `Family.columns`, with 0 for the
    constant. `weights` is (sequences,). Regressing a node's noise on its parents gives the change in its
    coefficients, and keeps the digits that regressing the node itself would lose.
    """
    passes, regimes = Passes(system, data, E_STEP), len(system.transition)
    x, wide, state, sensor = passes.x, passes.wide, np.arange(system.states), np.arange(system.sensors)
    known = passes.shape[1] + np.arange(1 + system.inputs)
    parts = known[:1], x + 2 * wide + state, x + state, sensor, known[1:], x + 3 * wide + state
    places = np.concatenate([*parts, x + 4 * wide + sensor])
    columns = np.array([column for family in families for column in family.columns], dtype=np.int64)
    counts = [(len(family.columns), len(family.sensors), len(family.columns) ** 2) for family in families]
    ends = np.cumsum([(0, 0, 0), *counts], axis=0)
    shared = (
        ends,
        places[columns],
        np.array([j for family in families for j in family.sensors], dtype=np.int64),
        np.array(np.broadcast_to(centres, (regimes, len(places)))[:, columns], dtype=np.float64, order="C"),
        np.ones(len(passes.totals)) if weights is None else np.require(weights, np.float64, ["C", "W"]),
    )

    def task(start: int, stop: int) -> Floats:
        tally = Tally(*shared, np.zeros((regimes, ends[-1, 2])), np.empty(len(columns)))
        _smooth(passes, start, stop, NO_MOMENTS, tally)
        return tally.sums

    size = 8 * regimes * int(ends[-1, 2])
    sums = functools.reduce(np.add, passes.each_run(task, 4 * size, size, memory_limit))
    lower = [
        sums[:, start:stop].reshape(regimes, count[0], count[0])
        for start, stop, count in zip(ends[:-1, 2], ends[1:, 2], counts, strict=True)
    ]
    return passes.totals, [part + np.tril(part, -1).transpose(0, 2, 1) for part in lower]


def draws(
    system: System, data: Data, count: int, rng: np.random.Generator, memory_limit: float | None = None
) -> tuple[Floats, Floats]:
    """The log-likelihoods (sequences,), and paths from the posterior (count, rows, states + sensors)."""
    passes, rows, columns = Passes(system, data, SMOOTHER), len(data.y), system.states + system.sensors

    def task(start: int, stop: int) -> None:
        z = np.zeros((count, passes.wide))

        def back(start: int, stop: int, trace: Trace) -> None:
            run = smoother.draw.sized(count * passes.work(start, stop))
            run(passes.lanes, passes.matrices, data, start, stop, z, trace, noise, out)

        passes.there_and_back(start, stop, back)

    kept = 8 * count * rows * (columns + passes.shape[0])
    runs = passes.each_run(task, kept, 8 * count * passes.wide, memory_limit)
    noise, out = rng.standard_normal((count, rows, passes.shape[0])), np.empty((count, rows, columns))
    list(runs)
    return passes.totals, out


class Online:
    """One step at a time. It holds work space, so threads must not share one; beliefs are plain arrays."""

    def __init__(self, system: System) -> None:
        # The sequence has a second row, which is never run, so that the belief outlives the first.
        self._data = series(
            np.zeros((2, system.sensors)), np.zeros((2, system.inputs)), np.zeros(2, int), np.array([0, 2])
        )
        self._passes = Passes(system, self._data, FILTER)
        self._trace = self._passes.trace(whole=False)

    def start(self) -> Floats:
        """The belief before step 0."""
        return self._passes.belief()

    def advance(self, belief: Floats, y: Floats, inputs: Floats, regime: int) -> tuple[Floats, float, Floats]:
        """A new belief, the step's log-likelihood, and its means and variances (2, states + sensors).

        `y` is (sensors,) and `inputs` is (inputs,).
        """
        passes, data = self._passes, self._data
        data.y[0], data.inputs[0], data.regimes[0] = y, inputs, regime
        belief, step, out = belief.copy(), np.empty(1), np.empty((2, 1, passes.states + passes.sensors))
        passes.stretch(0, 1, belief, self._trace, step, False, out)
        return belief, float(step[0]), out[:, 0]
