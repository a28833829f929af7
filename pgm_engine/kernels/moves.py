"""One step of a Markov chain: a dense matrix, or a list of arcs that may pass through silent nodes.

Arcs join the entries of a vector x: the states before the step, the silent nodes, and the states after
it. Every arc leads to a later entry. With silent nodes, a hierarchy costs its own arcs at each step,
however many pairs of states its routes connect.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.semiring import Semiring, plus, times, to_probability, zero
from pgm_engine.kernels.stack import Width


class Moves(NamedTuple):
    """In one direction of time, and in one semiring."""

    dense: Floats
    """(states, states) from row to column, or empty if there are arcs instead."""
    reverse: Floats
    """Its transpose."""
    pointers: Ints
    """(silent + states + 1,) the range of arcs into each entry of x after the first states."""
    sources: Ints
    weights: Floats
    tags: Ints
    """(arcs,) numbers that are summed along a route, to tell routes apart."""
    frail: float
    """A probability below this may be lost in the step."""
    floor: float = 0.0
    """What a probe adds to every probability, to see whether such losses matter."""


def advance(semiring: Semiring, width: Width, moves: Moves, before: Floats, after: Floats, x: Floats) -> None:
    """after[j] = the sum over i of before[i] * P(i to j). With arcs, those two are the ends of x."""
    states, a = len(before), moves.dense
    if not len(width) and not len(a):
        follow_arcs(semiring, moves, x, states, len(moves.pointers) - 1)
        return
    for j in range(states):
        after[j] = zero(semiring)
    for block in range(states // 4):  # four rows a turn, so that `after` is read and written less often
        i = 4 * block
        b0, b1, b2, b3 = before[i], before[i + 1], before[i + 2], before[i + 3]
        for j in range(states):
            upper = plus(
                semiring,
                times(semiring, b0, _at(a, states, i, j)),
                times(semiring, b1, _at(a, states, i + 1, j)),
            )
            lower = plus(
                semiring,
                times(semiring, b2, _at(a, states, i + 2, j)),
                times(semiring, b3, _at(a, states, i + 3, j)),
            )
            after[j] = plus(semiring, after[j], plus(semiring, upper, lower))
    for i in range(states - states % 4, states):
        b0 = before[np.uint64(i)]
        for j in range(states):
            after[j] = plus(semiring, after[j], times(semiring, b0, _at(a, states, i, j)))


def follow_arcs(semiring: Semiring, moves: Moves, x: Floats, states: int, count: int) -> None:
    """Work out the first `count` entries of x after the states before the step."""
    for row in range(count):
        total = zero(semiring)
        for arc in range(moves.pointers[row], moves.pointers[row + 1]):
            total = plus(semiring, total, times(semiring, x[moves.sources[arc]], moves.weights[arc]))
        x[np.uint64(states + row)] = total


def count_moves(
    semiring: Semiring,
    width: Width,
    moves: Moves,
    before: Floats,
    beta: Floats,
    x: Floats,
    dx: Floats,
    counts: Floats,
) -> None:
    """Add before[i] * P(i to j) * beta[j] to the count of every arc on the way from i to j."""
    states, a = len(before), moves.dense
    if len(width) or len(a):
        for i in range(states):
            b, cell = before[i], np.uint64(i * states)
            for j in range(states):
                share = times(semiring, times(semiring, b, _at(a, states, i, j)), beta[j])
                counts[cell + np.uint64(j)] += to_probability(semiring, share)
        return
    silent_end = len(x) - states
    for k in range(states, len(x)):
        dx[k] = zero(semiring) if k < silent_end else beta[k - silent_end]
    for row in range(len(moves.pointers) - 2, -1, -1):
        d = dx[states + row]
        for arc in range(moves.pointers[row], moves.pointers[row + 1]):
            source, flow = moves.sources[arc], times(semiring, moves.weights[arc], d)
            counts[arc] += to_probability(semiring, times(semiring, x[source], flow))
            if source >= states:
                dx[source] = plus(semiring, dx[source], flow)


def _at(matrix: Floats, states: int, i: int, j: int) -> float:
    """Indexed through `states`, which the compiler may know where it does not know the matrix's shape."""
    return matrix.flat[np.uint64(i * states + j)]
