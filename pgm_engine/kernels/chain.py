"""The chain kernel: forward, backward and Viterbi are all one sweep, in either direction of time.

A sweep carries a belief u. At each step it forms the prediction m = u A, and then u = m * e, where e is
the step's row of `emissions`: row index[t], or row t if `index` is empty. The posterior of a step is the
product of its two predictions, one from each side, and e.

Probabilities are rescaled only when they drift. One that would underflow is held at TINY instead, which
is harmless while every state's prediction is far larger. When that is not so the sweep gives up;
`inference.chain.underflow` says what follows.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, aligned_zeros
from pgm_engine.kernels.jit import borrowing, kernel, short_vectors
from pgm_engine.kernels.moves import Moves, advance, count_moves, follow_arcs
from pgm_engine.kernels.semiring import (
    SOUND,
    SUM_PRODUCT,
    TINY,
    Semiring,
    from_probability,
    inverse,
    is_linear,
    is_max,
    plus,
    times,
    to_log,
    to_probability,
    zero,
)
from pgm_engine.kernels.stack import Width, argmax, local
from pgm_engine.kernels.stopping import stop_flag

# What a sweep leaves in `out`.
NOTHING = 0
PREDICTIONS = 1
FILTERED = 2
SMOOTHED = 3
"""Needs the other direction's PREDICTIONS to be there already."""

_TURNS = 8


def work_space(moves: Moves, states: int) -> Floats:
    """Three vectors, each long enough for x or for all the arcs into one of its entries."""
    return aligned_zeros(3, (states + len(moves.pointers)) // 4 * 8 + 24)


@kernel
@borrowing
@short_vectors
def sweep(
    semiring: Semiring,
    width: Width,
    moves: Moves,
    emissions: Floats,
    index: Ints,
    bounds: Ints,
    backward: bool,
    fresh: bool,
    beliefs: Floats,
    log_scale: Floats,
    mode: int,
    out: Floats,
    weights: Floats,
    counts: Floats,
    space: Floats,
) -> bool:
    """Carry `beliefs` (sequences, states) over the rows between `bounds`, and return whether that was sound.

    If `fresh`, a belief is the first step's prediction. `log_scale` (sequences,) grows by what has been
    divided out. `out` is (rows, states). With SMOOTHED, each move's expected count times `weights`
    (sequences,) is added to `counts`, unless that is empty. `space` comes from `work_space`.
    """
    states = len(width) if len(width) else beliefs.shape[1]
    size_of_x = states + max(len(moves.pointers) - 1, states)
    x, dx = space[0, :size_of_x], space[1]
    u, m, w = local(width, x[:states]), local(width, x[size_of_x - states :]), local(width, space[2, :states])
    least, stop = max(TINY, moves.floor), stop_flag()
    for s in range(len(beliefs)):
        for j in range(states):
            u[j] = m[j] = beliefs[s, j]
        for n in range(bounds[s + 1] - bounds[s]):
            if not len(width) and stop[0]:
                return False
            t = np.uint64(bounds[s + 1] - 1 - n if backward else bounds[s] + n)
            row = (index[t] if index[t] >= 0 else len(emissions) - 1) if len(index) else np.int64(t)
            e = np.uint64(row)
            moved, size = n > 0 or not fresh, 1.0
            if moved:
                advance(semiring, width, moves, u, m, x)
            if is_linear(semiring) and moves.floor:
                for j in range(states):
                    m[j] += moves.floor
            if not is_max(semiring):
                size = _size(semiring, m)
                if (
                    is_linear(semiring)
                    and _has_small(m, -1.0, SOUND)
                    and (size == 0 or _has_small(u, 0.0, moves.frail))
                ):
                    return False

            if mode == SMOOTHED and not is_max(semiring):
                total = zero(semiring)
                for j in range(states):
                    w[j] = times(semiring, emissions[e, j], out[t, j])
                    total = plus(semiring, total, times(semiring, m[j], w[j]))
                if is_linear(semiring) and total < SOUND:
                    return False
                share = inverse(semiring, total)
                for j in range(states):
                    w[j] = times(semiring, w[j], share)
                    out[t, j] = _posterior(semiring, m[j], w[j])
                if moved and len(counts):
                    weight = from_probability(semiring, weights[s])
                    for j in range(states):
                        w[j] = times(semiring, w[j], weight)
                    count_moves(semiring, width, moves, u, w, x, dx, counts)

            if _has_drifted(semiring, size):
                log_scale[s] += to_log(semiring, size)
                for j in range(states):
                    m[j] = times(semiring, m[j], inverse(semiring, size))
            for j in range(states):
                emission = emissions[e, j]
                u[j] = times(semiring, m[j], emission)
                if is_linear(semiring):
                    u[j] += least if (m[j] > 0) & (emission > 0) else 0.0
            if mode == PREDICTIONS:
                for j in range(states):
                    out[t, j] = m[j]
            elif mode == FILTERED and not is_max(semiring):
                total = zero(semiring)
                for j in range(states):
                    total = plus(semiring, total, u[j])
                if is_linear(semiring) and total < SOUND:
                    return False
                for j in range(states):
                    out[t, j] = _posterior(semiring, u[j], inverse(semiring, total))
        for j in range(states):
            beliefs[s, j] = u[j]
    return True


@kernel
@borrowing
@short_vectors
def trace(
    semiring: Semiring,
    width: Width,
    moves: Moves,
    emissions: Floats,
    index: Ints,
    bounds: Ints,
    backward: bool,
    fresh: bool,
    current: Ints,
    predictions: Floats,
    uniforms: Floats,
    path: Ints,
    routes: Ints,
    space: Floats,
) -> None:
    """Retrace a sweep that left `predictions`, choosing each step's state given the one chosen before.

    `current` (sequences,) is that state, or if `fresh` is the state of the first row to be visited. Under
    MAX_SUM the choice is the best; otherwise it is drawn, with `uniforms` (rows,). `path` (rows,) gets the
    states, and `routes` (rows,), unless it is empty, the tags of the arcs from a row to the one before it.
    """
    states = len(width) if len(width) else predictions.shape[1]
    x = space[0]
    u = local(width, x[:states])
    # Each choice waits for the one before it, so a few sequences take turns and fill each other's waits.
    for first in range(0, len(current), _TURNS):
        stop, longest = min(first + _TURNS, len(current)), 0
        for s in range(first, stop):
            longest = max(longest, bounds[s + 1] - bounds[s])
        for n in range(longest):
            for s in range(np.uint64(first), np.uint64(stop)):
                start, end = bounds[s], bounds[s + np.uint64(1)]
                if n >= end - start:
                    continue
                t = np.uint64(start + n if backward else end - 1 - n)
                state = path[t - np.uint64(1) if backward else t + np.uint64(1)] if n else current[s]
                if n > 0 or not fresh:
                    row = (index[t] if index[t] >= 0 else len(emissions) - 1) if len(index) else np.int64(t)
                    for i in range(states):
                        u[i] = times(semiring, predictions[t, i], emissions[np.uint64(row), i])
                    uniform = 0.0 if is_max(semiring) else uniforms[t]
                    if len(width) or len(moves.dense):
                        for i in range(states):
                            u[i] = times(semiring, u[i], moves.reverse[np.uint64(state), i])
                        unrolled = is_max(semiring) and len(width) > 0
                        state = argmax(width, u) if unrolled else choose(semiring, u, uniform)[0]
                    else:
                        state, tags = _retrace_arcs(semiring, moves, x, space[1], states, state, uniform)
                        if len(routes):
                            routes[t] = tags
                path[t] = state
                if n == end - start - 1:
                    current[s] = state


@kernel
@borrowing
def walk(leaving: Moves, start: Floats, state: int, uniforms: Floats, path: Ints, opening: Flags) -> None:
    """Draw a run of a chain of arcs, from the backward sweep's moves, which list the arcs out of each entry.

    The run goes on from `state`. At a row marked in `opening` a new one begins from `start` (states,), as
    it does, marking the row, where no arc takes the probability. `uniforms` is (rows, longest route + 1).
    """
    states = len(start)
    silent = len(leaving.pointers) - 1 - states
    for t in range(len(path)):
        entry, turn = states + silent + state if state >= 0 and not opening[t] else -1, 0
        while entry >= states:
            remaining, row, entry, turn = uniforms[t, turn], entry - states, -1, turn + 1
            for arc in range(leaving.pointers[row], leaving.pointers[row + 1]):
                remaining -= leaving.weights[arc]
                if remaining < 1e-11 and leaving.weights[arc] > 0:  # a row's sum may fall short by rounding
                    entry = np.int64(leaving.sources[arc])  # type: ignore[assignment]
                    break
        opening[t] = entry < 0
        state = path[t] = entry if entry >= 0 else choose(SUM_PRODUCT, start, uniforms[t, -1])[0]


def choose(semiring: Semiring, weights: Floats, uniform: float) -> tuple[int, float]:
    """The index of the largest weight, or one drawn in proportion; and a fresh uniform from the rest."""
    chosen, best = 0, weights[0]
    for i in range(1, len(weights)):
        if is_max(semiring):
            chosen = i if weights[i] > best else chosen
        best = plus(semiring, best, weights[i])
    if is_max(semiring):
        return chosen, 0.0
    share = 1.0
    for i in range(len(weights)):
        if weights[i] != zero(semiring):
            chosen, share = i, to_probability(semiring, times(semiring, weights[i], inverse(semiring, best)))
            if uniform < share:
                return chosen, uniform / share
            uniform -= share
    return chosen, 0.5


def _retrace_arcs(
    semiring: Semiring, moves: Moves, x: Floats, spare: Floats, states: int, state: int, uniform: float
) -> tuple[int, int]:
    silent = len(moves.pointers) - 1 - states
    follow_arcs(semiring, moves, x, states, silent)
    entry, tags = states + silent + state, 0
    while entry >= states:
        first, end = np.int64(moves.pointers[entry - states]), np.int64(moves.pointers[entry - states + 1])
        terms = spare[: end - first]
        for k in range(end - first):
            terms[k] = times(semiring, x[moves.sources[first + k]], moves.weights[first + k])
        k, uniform = choose(semiring, terms, uniform)
        entry, tags = np.int64(moves.sources[first + k]), tags + moves.tags[first + k]  # type: ignore[assignment]
    return entry, tags


def _posterior(semiring: Semiring, x: float, y: float) -> float:
    p = to_probability(semiring, times(semiring, x, y))
    return 1.0 if p > 1.0 else p  # rounding may overshoot


def _size(semiring: Semiring, m: Floats) -> float:
    size = zero(semiring)
    for j in range(len(m)):
        size = size + m[j] if is_linear(semiring) else max(size, m[j])
    return size


def _has_small(values: Floats, above: float, below: float) -> bool:
    found = False
    for j in range(len(values)):
        found |= (values[j] > above) & (values[j] < below)
    return found


def _has_drifted(semiring: Semiring, size: float) -> bool:
    return not 1e-40 < size < 1e10 if is_linear(semiring) else 50 < abs(size) < np.inf
