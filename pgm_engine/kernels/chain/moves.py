"""One step of a Markov chain: a dense matrix, or a list of arcs that may pass through silent nodes.

A matrix is padded with the semiring's zero and cut into panels, each one vector wide, so that a step reads
it in order.

Arcs join the entries of a vector x: the states before the step, the silent nodes, and the states after
it. Every arc leads to a later entry. With silent nodes, a hierarchy costs its own arcs at each step,
however many pairs of states its routes connect.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.chain.semiring_vectors import add, nothing, probabilities, product, scale
from pgm_engine.kernels.compiling.jit import borrowing, inlined
from pgm_engine.kernels.compiling.static import only_if
from pgm_engine.kernels.machine import exp_below_one
from pgm_engine.kernels.semiring import Semiring, is_max, plus, times, to_probability, zero
from pgm_engine.kernels.stack import Width, is_narrow, square
from pgm_engine.kernels.vectors import cell, line, load, store


class Moves(NamedTuple):
    """In one direction of time, and in one semiring."""

    dense: Floats
    """(panels, padded states, lanes) A, from row to column, or empty if there are arcs instead."""
    reverse: Floats
    """Its transpose."""
    pointers: Ints
    """(silent + states + 1,) the range of arcs into each entry of x after the first states."""
    sources: Ints
    """(arcs,) entries of x."""
    weights: Floats
    """(arcs,)"""
    tags: Ints
    """(arcs,) numbers that are summed along a route, to tell routes apart."""
    backward: bool
    """Whether they run against time, with A transposed."""
    underflow_bound: float
    """A probability below this may be lost in the step."""
    floor: float = 0.0
    """What a probe adds to every probability, to see whether such losses matter."""


@inlined
def length(bounds: Ints, s: int) -> int:
    """The steps of sequence s."""
    return int(bounds[np.uint64(s + 1)] - bounds[np.uint64(s)])


@inlined
def advance(
    semiring: Semiring,
    lanes: Width,
    moves: Moves,
    starts: range,
    before: Floats,
    after: Floats,
    bounds: Ints,
    n: int,
) -> None:
    """after[k, j] = Σ_i before[k, i] A[i, j], for each sequence k of `bounds` that has a step n.

    `starts` says where each vector of a row begins.
    """
    for turn in starts:  # a panel comes into the cache once for all the sequences
        # Every other step takes them in reverse, to start with those that are still there.
        j = moves.dense.shape[1] - len(lanes) - turn if n & 1 and not is_narrow(lanes) else turn
        panel = line(moves.dense, j // len(lanes))
        for k in range(1 if is_narrow(lanes) else len(bounds) - 1):
            if len(lanes) == 1:
                after[k, j] = _log_product(semiring, lanes, line(before, k), panel)
            elif is_narrow(lanes) or n < length(bounds, k):
                total = nothing(semiring, lanes)
                for i in starts:
                    total = add(semiring, total, product(semiring, lanes, line(before, k), panel, i))
                store(line(after, k), j, total)


@only_if(lambda _, lanes: len(lanes) == 1)
@borrowing
def _log_product(semiring: Semiring, lanes: Width, logs: Floats, column: Floats) -> float:
    """log Σ_i exp(logs[i] + column[i, 0]), with one logarithm for all the terms."""
    largest, total = -np.inf, 0.0
    for i in range(len(column)):
        term = logs[i] + column[i, 0]
        largest = term if term > largest else largest
    for i in range(len(column)):
        total += exp_below_one(logs[i] + column[i, 0] - largest)
    return largest + math.log(total) if largest > -np.inf else largest


@only_if(lambda semiring, _: not is_max(semiring))
@inlined
def count_moves(
    semiring: Semiring,
    lanes: Width,
    moves: Moves,
    states: int,
    before: Floats,
    after: Floats,
    rows: int,
    counts: Floats,
) -> None:
    """counts[i, j] += A[i, j] Σ_k before[k, i] after[k, j], over the first `rows` of their `len(lanes)` rows.

    `counts` is the flat form of `moves.dense`.
    """
    block, states = square(lanes), len(lanes) if is_narrow(lanes) else states
    for j in range(0, states, len(lanes)):
        for k in range(len(lanes)):
            store(line(block, k), 0, load(lanes, line(after, k), j) if k < rows else nothing(semiring, lanes))
        panel = line(moves.dense, j // len(lanes))
        for i in range(states):
            pairs = product(semiring, lanes, before[:, i], block, 0)
            shares = probabilities(semiring, scale(semiring, load(lanes, line(panel, i), 0), pairs))
            at = j * len(panel) + i * len(lanes)
            store(counts, at, load(lanes, counts, at) + shares)


@only_if(lambda _, lanes: not is_narrow(lanes))
@borrowing
def follow_arcs(semiring: Semiring, lanes: Width, moves: Moves, x: Floats, states: int, count: int) -> None:
    """x[k] = Σ x[source] weight over the arcs into k, for the `count` entries after the first states."""
    for row in range(count):
        total = zero(semiring)
        for arc in range(moves.pointers[row], moves.pointers[row + 1]):
            total = plus(semiring, total, times(semiring, x[moves.sources[arc]], cell(moves.weights, arc)))
        x[np.uint64(states + row)] = total


@only_if(lambda semiring, lanes: not is_max(semiring) and not is_narrow(lanes))
@borrowing
def count_arcs(
    semiring: Semiring, lanes: Width, moves: Moves, states: int, x: Floats, dx: Floats, counts: Floats
) -> None:
    """Add x[i] A[i, j] dx[j] to the count of every arc on the way from state i to state j.

    `counts` is (arcs,). Past the states, `dx` is work space for each entry's beta.
    """
    rows = len(moves.pointers) - 1
    for k in range(states, states + rows):
        dx[k] = zero(semiring) if k < rows else dx[k - rows]
    for row in range(rows - 1, -1, -1):
        d = dx[states + row]
        for arc in range(moves.pointers[row], moves.pointers[row + 1]):
            source, flow = moves.sources[arc], times(semiring, moves.weights[arc], d)
            counts[arc] += to_probability(semiring, times(semiring, x[source], flow))
            if source >= states:
                dx[source] = plus(semiring, dx[source], flow)
