"""The chain kernel: forward, backward and Viterbi are all one sweep, in either direction of time.

A[i, j] is the probability of a move from state i to state j, and B[t, j] is the likelihood of step t's
data in state j. A step's messages lie along the processor's vectors, padded with the semiring's zero.

Probabilities are rescaled only when they drift. One that would underflow is held at TINY instead, which
is harmless while every state's prediction is far larger. When that is not so the sweep gives up;
`engines.chain.underflow` says what follows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, aligned_zeros
from pgm_engine.kernels.chain.moves import (
    Moves,
    advance,
    count_arcs,
    count_moves,
    follow_arcs,
    length,
)
from pgm_engine.kernels.chain.semiring_vectors import (
    NOWHERE,
    add,
    first_between,
    fold,
    if_greater,
    load_part,
    nothing,
    probabilities,
    scale,
    store_bytes,
    store_part,
)
from pgm_engine.kernels.compiling.jit import borrowing, inlined, kernel
from pgm_engine.kernels.compiling.static import only_if
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.semiring import (
    MAX_SUM,
    SOUND,
    SUM_PRODUCT,
    TINY,
    Semiring,
    inverse,
    is_linear,
    is_max,
    plus,
    times,
    to_log,
    to_probability,
    zero,
)
from pgm_engine.kernels.stack import Width, is_narrow, local
from pgm_engine.kernels.vectors import cell, line, load, store, zeros

# What a sweep leaves in `out`.
NOTHING = 0
PREDICTIONS = 1
"""predicted[t], up to a factor."""
FILTERED = 2
"""alpha[t], normalised."""
SMOOTHED = 3
"""gamma[t] ∝ alpha[t] beta[t]. The other direction's PREDICTIONS must be there already, as beta."""
POINTERS = 4
"""Viterbi's back-pointers, as bytes: the best state before each. Only with narrow vectors."""

_NONE = np.empty(0)
_LEAST_POSITIVE = 5e-324
_TURNS = 8


class Steps(NamedTuple):
    """The rows of data that one call takes."""

    emissions: Floats
    """(any, states)"""
    picks: Ints
    """(rows,) B[t] is row picks[t] of `emissions`, with -1 for the last; or row t, if this is empty."""
    bounds: Ints
    """(sequences + 1,) sequence s is the rows from bounds[s] to bounds[s + 1]."""
    fresh: bool
    """Whether no move leads to the first row that the call visits."""


class Record(NamedTuple):
    """What a sweep keeps of each step."""

    mode: int
    out: Floats
    """(rows, states)"""
    weights: Floats = _NONE
    """(sequences,)"""
    counts: Floats = _NONE
    """With SMOOTHED, unless it is empty, it grows by weights[s] xi[t]. It is laid out as the moves are."""


def work_space(moves: Moves, states: int) -> Floats:
    """Five tables of messages. With arcs each has one row, long enough for x or the arcs into an entry."""
    if len(moves.dense):  # the extra cells keep the rows from competing for a place in the cache
        return aligned_zeros(5, moves.dense.shape[2], moves.dense.shape[1] // 8 * 8 + 8)
    return aligned_zeros(5, 1, (states + len(moves.pointers)) // 4 * 8 + 24)


@kernel
@borrowing
def sweep(
    semiring: Semiring,
    lanes: Width,
    moves: Moves,
    steps: Steps,
    beliefs: Floats,
    log_scale: Floats,
    record: Record,
    space: Floats,
) -> bool:
    """The forward recursion, or under MAX_SUM Viterbi's. Returns whether underflow did no harm.

        predicted[t, j] = Σ_i alpha[t-1, i] A[i, j]
        alpha[t, j] ∝ B[t, j] predicted[t, j]
        xi[t, i, j] ∝ alpha[t-1, i] A[i, j] B[t, j] beta[t, j]

    With backward `moves`, predicted[t] is the backward message beta[t], and alpha[t] is B[t] beta[t].

    `beliefs` (sequences, states) brings the alpha before the first row, or if fresh that row's prediction,
    and takes the last alpha. `log_scale` (sequences,) grows by the log of what has been divided out.
    `space` comes from `work_space`.
    """
    states, bounds, stop = beliefs.shape[1], steps.bounds, stop_flag()
    starts = range(0, 1 if is_narrow(lanes) else states, len(lanes))
    has_arcs = not is_narrow(lanes) and not len(moves.dense)
    alphas, predictions = local(lanes, line(space, 0)), local(lanes, line(space, 1))
    gamma = line(local(lanes, line(space, 2)), 0)
    # The two sides of xi are kept for a few steps, which are then counted in one matrix product.
    befores, afters, waiting = line(space, 3), line(space, 4), 0
    for first in range(0, len(beliefs), len(alphas)):  # several sequences take each step together
        last = first + 1 if is_narrow(lanes) else min(first + len(alphas), len(beliefs))
        for s in range(first, last):
            for j in starts:
                belief = load_part(semiring, lanes, line(beliefs, s), j, states)
                store(line(alphas, s - first), j, belief)
                store(line(predictions, s - first), j, belief)
        for n in range(_longest(bounds, first, last)):
            if not is_narrow(lanes) and stop[0]:
                return False
            moved = n > 0 or not steps.fresh
            if moved and has_arcs:  # there is one sequence, and its alpha is the start of x
                x, rows = line(alphas, 0), len(moves.pointers) - 1
                follow_arcs(semiring, lanes, moves, x, states, rows)
                for j in starts:
                    store(line(predictions, 0), j, load_part(semiring, lanes, x, rows + j, rows + states))
            elif moved:
                advance(semiring, lanes, moves, starts, alphas, predictions, bounds[first : last + 1], n)
                if is_max(semiring) and is_narrow(lanes) and record.mode == POINTERS:
                    pointers = line(record.out, _row(bounds, first, n, moves.backward))
                    _point_back(semiring, lanes, moves, line(alphas, 0), pointers)

            for k in range(last - first):
                if not is_narrow(lanes) and n >= length(bounds, first + k):
                    continue
                alpha, predicted = line(alphas, k), line(predictions, k)
                t = _row(bounds, first + k, n, moves.backward)
                emission = line(steps.emissions, _pick(steps, t))
                if is_linear(semiring) and moves.floor:
                    for j in starts:
                        store(predicted, j, moves.floor + load(lanes, predicted, j))
                size = 0.0 if is_max(semiring) else _total(semiring, lanes, starts, predicted)
                if is_linear(semiring) and _find(lanes, starts, predicted, 0.0, SOUND) < states:
                    at_risk = _find(lanes, starts, alpha, _LEAST_POSITIVE, moves.underflow_bound) < states
                    if at_risk or size == 0:
                        return False

                if record.mode == SMOOTHED and not is_max(semiring):
                    after, out = line(afters, waiting), line(record.out, t)
                    for j in starts:
                        beta = load_part(semiring, lanes, out, j, states)
                        rest = scale(semiring, load_part(semiring, lanes, emission, j, states), beta)
                        store(after, j, rest)
                        store(gamma, j, scale(semiring, load(lanes, predicted, j), rest))
                    total = _normalise(semiring, lanes, starts, gamma, out)
                    if is_linear(semiring) and total < SOUND:
                        return False
                    if moved and len(record.counts):
                        weight = record.weights[first + k]
                        share = weight / total if is_linear(semiring) else np.log(weight) - total
                        for j in starts:
                            store(line(befores, waiting), j, load(lanes, alpha, j))
                            store(after, j, scale(semiring, share, load(lanes, after, j)))
                        if has_arcs:
                            count_arcs(semiring, lanes, moves, states, alpha, after, record.counts)
                        else:
                            waiting += 1
                        if waiting == len(lanes):
                            count_moves(
                                semiring, lanes, moves, states, befores, afters, waiting, record.counts
                            )
                            waiting = 0

                if _has_drifted(semiring, size):
                    log_scale[first + k] += to_log(semiring, size)
                    factor = inverse(semiring, size)
                    for j in starts:
                        store(predicted, j, scale(semiring, factor, load(lanes, predicted, j)))
                for j in starts:
                    prior = load(lanes, predicted, j)
                    likelihood = load_part(semiring, lanes, emission, j, states)
                    joint = scale(semiring, prior, likelihood)
                    if is_linear(semiring):
                        held = if_greater(likelihood, 0.0, moves.floor or TINY, 0.0)
                        joint = if_greater(prior, 0.0, joint + held, 0.0)
                    store(alpha, j, joint)
                    if record.mode == PREDICTIONS:
                        store_part(line(record.out, t), j, prior)
                if record.mode == FILTERED and not is_max(semiring):
                    total = _normalise(semiring, lanes, starts, alpha, line(record.out, t))
                    if is_linear(semiring) and total < SOUND:
                        return False
        for s in range(first, last):
            for j in starts:
                store_part(line(beliefs, s), j, load(lanes, line(alphas, s - first), j))
    if waiting:
        count_moves(semiring, lanes, moves, states, befores, afters, waiting, record.counts)
    return True


@kernel
@borrowing
def trace(
    semiring: Semiring,
    lanes: Width,
    moves: Moves,
    steps: Steps,
    current: Ints,
    predictions: Floats,
    uniforms: Floats,
    path: Ints,
    routes: Ints,
    space: Floats,
) -> None:
    """Retrace a sweep, against its direction: Viterbi's trace back, or backward sampling.

        P(path[t] = i | path[t+1] = j) ∝ predictions[t, i] B[t, i] A[i, j]

    Under MAX_SUM the choice is the first of the best; otherwise it is drawn, with `uniforms` (rows,).
    `predictions` is (rows, states). `current` (sequences,) is the state chosen before, or if fresh is the
    state of the first row to be visited, and takes the last choice. `path` (rows,) gets the states, and
    `routes` (rows,), unless it is empty, the tags of the arcs between a row and the one visited before it.
    """
    states, bounds = predictions.shape[1], steps.bounds
    starts, terms = range(0, 1 if is_narrow(lanes) else states, len(lanes)), line(line(space, 0), 0)
    # Each choice waits for the one before it, so a few sequences take turns and fill each other's waits.
    for first in range(0, len(current), _TURNS):
        last = min(first + _TURNS, len(current))
        for n in range(_longest(bounds, first, last)):
            for s in range(first, last):
                if n >= length(bounds, s):
                    continue
                t, state = _row(bounds, s, n, not moves.backward), current[np.uint64(s)]
                if n > 0 or not steps.fresh:
                    emission, largest = line(steps.emissions, _pick(steps, t)), nothing(MAX_SUM, lanes)
                    for j in starts:
                        prior = load_part(semiring, lanes, line(predictions, t), j, states)
                        term = scale(semiring, prior, load_part(semiring, lanes, emission, j, states))
                        if len(moves.dense):
                            into = line(line(moves.reverse, j // len(lanes)), state)
                            term = scale(semiring, term, load(lanes, into, 0))
                        store(terms, j, term)
                        largest = add(MAX_SUM, largest, term)
                    uniform = 0.0 if is_max(semiring) else uniforms[t]
                    if not len(moves.dense):
                        spare = line(line(space, 1), 0)
                        state, tags = _retrace_arcs(
                            semiring, lanes, moves, terms, spare, states, state, uniform
                        )
                        if len(routes):
                            routes[t] = tags
                    elif is_max(semiring):
                        best = fold(MAX_SUM, largest)
                        state = min(_find(lanes, starts, terms, best, np.inf), states - 1)
                    else:
                        state = choose(semiring, terms[:states], uniform)[0]
                path[np.uint64(t)] = current[np.uint64(s)] = state


@kernel
@borrowing
def follow(pointers: Ints, bounds: Ints, backward: bool, current: Ints, path: Ints) -> None:
    """Retrace a sweep that left POINTERS (rows, states or more): path[t-1] = pointers[t, path[t]].

    `current` (sequences,) is the state of the first row visited, and takes that of the row past the last.
    That means nothing if the sweep began there.
    """
    for s in range(len(current)):
        state = current[s]
        for n in range(length(bounds, s)):
            t = np.uint64(_row(bounds, s, n, not backward))
            path[t], state = state, pointers[t, np.uint64(state)]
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
        best = plus(semiring, best, cell(weights, i))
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
    semiring: Semiring,
    lanes: Width,
    moves: Moves,
    x: Floats,
    spare: Floats,
    states: int,
    state: int,
    uniform: float,
) -> tuple[int, int]:
    silent = len(moves.pointers) - 1 - states
    follow_arcs(semiring, lanes, moves, x, states, silent)
    entry, tags = states + silent + state, 0
    while entry >= states:
        first, end = np.int64(moves.pointers[entry - states]), np.int64(moves.pointers[entry - states + 1])
        terms = spare[: end - first]
        for k in range(end - first):
            terms[k] = times(semiring, x[moves.sources[first + k]], cell(moves.weights, int(first + k)))
        k, uniform = choose(semiring, terms, uniform)
        entry, tags = np.int64(moves.sources[first + k]), tags + moves.tags[first + k]  # type: ignore[assignment]
    return entry, tags


@only_if(lambda semiring, lanes: is_max(semiring) and is_narrow(lanes))
@inlined
def _point_back(semiring: Semiring, lanes: Width, moves: Moves, alpha: Floats, pointers: Floats) -> None:
    """Byte j of `pointers` is the first i with the largest alpha[i] A[i, j]."""
    best, sources = nothing(semiring, lanes), zeros(lanes)
    for i in range(len(lanes)):
        term = scale(semiring, alpha[i], load(lanes, line(line(moves.dense, 0), i), 0))
        best, sources = add(semiring, best, term), if_greater(term, best, float(i), sources)
    store_bytes(pointers, sources)


@inlined
def _longest(bounds: Ints, first: int, last: int) -> int:
    longest = 0
    for s in range(first, last):
        longest = max(longest, length(bounds, s))
    return longest


@inlined
def _row(bounds: Ints, s: int, n: int, backward: bool) -> int:
    """The row of sequence s that is n steps from its start, or from its end."""
    return int(bounds[np.uint64(s + 1)] - 1 - n if backward else bounds[np.uint64(s)] + n)


@inlined
def _pick(steps: Steps, t: int) -> int:
    row = steps.picks[np.uint64(t)] if len(steps.picks) else t
    return row if row >= 0 else len(steps.emissions) - 1


@inlined
def _total(semiring: Semiring, lanes: Width, starts: range, message: Floats) -> float:
    total = nothing(semiring, lanes)
    for j in starts:
        total = add(semiring, total, load(lanes, message, j))
    return fold(semiring, total)


@inlined
def _find(lanes: Width, starts: range, message: Floats, low: float, high: float) -> int:
    """The first place with low <= value <= high. If no state has one, it is past them all."""
    place = NOWHERE
    for j in starts:
        place = min(place, j + first_between(load(lanes, message, j), low, high))
    return place


@only_if(lambda semiring, _: not is_max(semiring))
@inlined
def _normalise(semiring: Semiring, lanes: Width, starts: range, message: Floats, out: Floats) -> float:
    """out = message / total, as probabilities. Returns the total."""
    total = _total(semiring, lanes, starts, message)
    for j in starts:
        p = probabilities(semiring, scale(semiring, inverse(semiring, total), load(lanes, message, j)))
        store_part(out, j, if_greater(p, 1.0, 1.0, p))  # rounding may overshoot
    return total


def _has_drifted(semiring: Semiring, size: float) -> bool:
    return not 1e-40 < size < 1e10 if is_linear(semiring) else 50 < abs(size) < np.inf
