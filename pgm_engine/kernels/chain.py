"""The chain kernel: forward, backward and Viterbi are all one sweep, in either direction of time.

A[i, j] is the probability of a move from state i to state j, and B[t, j] is the likelihood of step t's
data in state j. B[t] is row index[t] of `emissions` (any, states), with -1 for the last; or row t, if
`index` (rows,) is empty. Sequence s is the rows from bounds[s] to bounds[s + 1].

Probabilities are rescaled only when they drift. One that would underflow is held at TINY instead, which
is harmless while every state's prediction is far larger. When that is not so the sweep gives up;
`engines.chain.underflow` says what follows.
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
"""predicted[t], up to a factor."""
FILTERED = 2
"""alpha[t], normalised."""
SMOOTHED = 3
"""gamma[t] ∝ alpha[t] beta[t]. The other direction's PREDICTIONS must be there already, as beta."""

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
    """The forward recursion, or under MAX_SUM Viterbi's. Returns whether underflow did no harm.

        predicted[t, j] = Σ_i alpha[t-1, i] A[i, j]
        alpha[t, j] ∝ B[t, j] predicted[t, j]

    If `backward`, time runs the other way and `moves` holds A transposed, so that predicted[t] is the
    backward message beta[t], and alpha[t] is B[t] beta[t].

    `beliefs` (sequences, states) brings the alpha before the first row, or if `fresh` that row's prediction,
    and takes the last alpha. `log_scale` (sequences,) grows by the log of what has been divided out.
    `mode` says what `out` (rows, states) gets. With SMOOTHED, `counts` (moves,), unless it is empty, grows by
    weights[s] xi[t], where xi[t, i, j] ∝ alpha[t-1, i] A[i, j] B[t, j] beta[t, j] sums to 1.
    `space` comes from `work_space`.
    """
    states = len(width) if len(width) else beliefs.shape[1]
    size_of_x = states + max(len(moves.pointers) - 1, states)
    x, dx = space[0, :size_of_x], space[1]
    alpha, predicted = local(width, x[:states]), local(width, x[size_of_x - states :])
    beta = local(width, space[2, :states])  # the other direction's message, with this step's emission
    least, stop = max(TINY, moves.floor), stop_flag()
    for s in range(len(beliefs)):
        for j in range(states):
            alpha[j] = predicted[j] = beliefs[s, j]
        for n in range(bounds[s + 1] - bounds[s]):
            if not len(width) and stop[0]:
                return False
            t = np.uint64(bounds[s + 1] - 1 - n if backward else bounds[s] + n)
            pick = (index[t] if index[t] >= 0 else len(emissions) - 1) if len(index) else np.int64(t)
            row = np.uint64(pick)
            moved, size = n > 0 or not fresh, 1.0
            if moved:
                advance(semiring, width, moves, alpha, predicted, x)
            if is_linear(semiring) and moves.floor:
                for j in range(states):
                    predicted[j] += moves.floor
            if not is_max(semiring):
                size = _size(semiring, predicted)
                if (
                    is_linear(semiring)
                    and _has_small(predicted, -1.0, SOUND)
                    and (size == 0 or _has_small(alpha, 0.0, moves.underflow_bound))
                ):
                    return False

            if mode == SMOOTHED and not is_max(semiring):
                total = zero(semiring)
                for j in range(states):
                    beta[j] = times(semiring, emissions[row, j], out[t, j])
                    total = plus(semiring, total, times(semiring, predicted[j], beta[j]))
                if is_linear(semiring) and total < SOUND:
                    return False
                share = inverse(semiring, total)
                for j in range(states):
                    beta[j] = times(semiring, beta[j], share)
                    out[t, j] = _posterior(semiring, predicted[j], beta[j])
                if moved and len(counts):
                    weight = from_probability(semiring, weights[s])
                    for j in range(states):
                        beta[j] = times(semiring, beta[j], weight)
                    count_moves(semiring, width, moves, alpha, beta, x, dx, counts)

            if _has_drifted(semiring, size):
                log_scale[s] += to_log(semiring, size)
                for j in range(states):
                    predicted[j] = times(semiring, predicted[j], inverse(semiring, size))
            for j in range(states):
                emission = emissions[row, j]
                alpha[j] = times(semiring, predicted[j], emission)
                if is_linear(semiring):
                    alpha[j] += least if (predicted[j] > 0) & (emission > 0) else 0.0
            if mode == PREDICTIONS:
                for j in range(states):
                    out[t, j] = predicted[j]
            elif mode == FILTERED and not is_max(semiring):
                total = zero(semiring)
                for j in range(states):
                    total = plus(semiring, total, alpha[j])
                if is_linear(semiring) and total < SOUND:
                    return False
                for j in range(states):
                    out[t, j] = _posterior(semiring, alpha[j], inverse(semiring, total))
        for j in range(states):
            beliefs[s, j] = alpha[j]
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
    """Retrace a sweep, against its direction: Viterbi's trace back, or backward sampling.

        P(path[t] = i | path[t+1] = j) ∝ predictions[t, i] B[t, i] A[i, j]

    Under MAX_SUM the choice is the best; otherwise it is drawn, with `uniforms` (rows,). `predictions` is
    (rows, states). `current` (sequences,) is the state chosen before, or if `fresh` is the state of the
    first row to be visited, and takes the last choice. `path` (rows,) gets the states, and `routes` (rows,),
    unless it is empty, the tags of the arcs between a row and the one visited before it.
    """
    states = len(width) if len(width) else predictions.shape[1]
    x = space[0]
    alpha = local(width, x[:states])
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
                        alpha[i] = times(semiring, predictions[t, i], emissions[np.uint64(row), i])
                    uniform = 0.0 if is_max(semiring) else uniforms[t]
                    if len(width) or len(moves.dense):
                        for i in range(states):
                            alpha[i] = times(semiring, alpha[i], moves.reverse[np.uint64(state), i])
                        unrolled = is_max(semiring) and len(width) > 0
                        state = argmax(width, alpha) if unrolled else choose(semiring, alpha, uniform)[0]
                    else:
                        state, tags = _retrace_arcs(semiring, moves, x, space[1], states, state, uniform)
                        if len(routes):
                            routes[t] = tags
                path[t] = state
                if n == end - start - 1:
                    current[s] = state


@kernel
@borrowing
def walk(leaving: Moves, start: Floats, state: int, uniforms: Floats, path: Ints, initial: Flags) -> None:
    """Draw a run of a chain of arcs: P(path[t] = j | path[t-1] = i) = A[i, j].

    `leaving` is the backward sweep's moves, which list the arcs out of each entry. The run goes on from
    `state`. At a row marked in `initial` (rows,) a new one begins from `start` (states,), as it does,
    marking the row, where no arc takes the probability. `uniforms` is (rows, longest route + 1).
    """
    states = len(start)
    silent = len(leaving.pointers) - 1 - states
    for t in range(len(path)):
        entry, turn = states + silent + state if state >= 0 and not initial[t] else -1, 0
        while entry >= states:
            remaining, row, entry, turn = uniforms[t, turn], entry - states, -1, turn + 1
            for arc in range(leaving.pointers[row], leaving.pointers[row + 1]):
                remaining -= leaving.weights[arc]
                if remaining < 1e-11 and leaving.weights[arc] > 0:  # a row's sum may fall short by rounding
                    entry = np.int64(leaving.sources[arc])  # type: ignore[assignment]
                    break
        initial[t] = entry < 0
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


def _size(semiring: Semiring, message: Floats) -> float:
    size = zero(semiring)
    for j in range(len(message)):
        size = size + message[j] if is_linear(semiring) else max(size, message[j])
    return size


def _has_small(values: Floats, above: float, below: float) -> bool:
    small = False
    for j in range(len(values)):
        small |= (values[j] > above) & (values[j] < below)
    return small


def _has_drifted(semiring: Semiring, size: float) -> bool:
    return not 1e-40 < size < 1e10 if is_linear(semiring) else 50 < abs(size) < np.inf
