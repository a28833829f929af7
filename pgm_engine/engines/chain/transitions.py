"""A chain's transition weights, prepared for the kernels."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints, aligned_zeros, sum_by
from pgm_engine.chance import cumulative
from pgm_engine.interrupts import stable_order
from pgm_engine.kernels.moves import Moves
from pgm_engine.kernels.semiring import TINY, Semiring, is_linear

_NO_MATRIX = np.empty((0, 0))
_NO_INDEX = np.empty(0, dtype=np.uint32)

# Rough nanoseconds for one step of one sweep.
_STEP = 4.0
_CACHED_CELL = 0.06
_UNCACHED_CELL = 0.15
_ARC = 0.7
_SPARSE_ROW = 2.5


def dense_cost(states: float) -> float:
    return _STEP + 0.6 * states + states**2 * (_CACHED_CELL if states <= 300 else _UNCACHED_CELL)


def sparse_cost(rows: float, arcs: float) -> float:
    return 4 * _STEP + _SPARSE_ROW * rows + _ARC * arcs


def in_semiring(semiring: Semiring, logs: Floats) -> Floats:
    """Log-weights in a semiring. As probabilities, those above zero stay above zero."""
    return np.where(logs > -np.inf, np.maximum(np.exp(logs), TINY), 0.0) if is_linear(semiring) else logs


def draw_states(semiring: Semiring, beliefs: Floats, uniforms: Floats | None) -> Ints:
    """The best state in each row of (sequences, states) weights, or one drawn with a uniform for each."""
    if uniforms is None:
        return np.asarray(beliefs.argmax(axis=1))
    weights = beliefs if is_linear(semiring) else np.exp(beliefs - beliefs.max(axis=1, keepdims=True))
    return np.asarray((cumulative(weights) <= uniforms[:, None]).sum(axis=1))


class Arcs(NamedTuple):
    """Sparse transitions over the vector that `kernels.moves` describes."""

    states: int
    silent: int
    sources: Ints
    targets: Ints
    log_weights: Floats
    tags: Ints | None = None
    longest_route: int = 1


class Transitions:
    """From a (states, states) matrix of log-weights, at most 0, or from arcs.

    A matrix with few possible moves is run as arcs. Counts come back shaped as the log-weights given.
    """

    def __init__(self, given: Floats | Arcs) -> None:
        self.matrix: Floats | None = None if isinstance(given, Arcs) else given
        self.arcs: Arcs | None = given if isinstance(given, Arcs) else None
        self.states = given.states if isinstance(given, Arcs) else len(given)
        self._cells: Ints | None = None
        if self.matrix is not None and self.states > 16:
            possible = self.matrix > -np.inf
            if sparse_cost(self.states, int(possible.sum())) < dense_cost(self.states):
                self._cells = np.flatnonzero(possible)
                sources, targets = np.divmod(self._cells, self.states)
                self.arcs = Arcs(
                    self.states, 0, sources, targets + self.states, self.matrix.ravel()[self._cells]
                )
        arcs = self.arcs
        self.size = len(arcs.sources) if arcs else self.states**2
        """How many counts a sweep keeps."""
        self.cost = sparse_cost(arcs.states + arcs.silent, self.size) if arcs else dense_cost(self.states)
        self._moves: dict[tuple[bool, bool], Moves] = {}
        self._orders: dict[bool, Ints] = {}

    def moves(self, semiring: Semiring, backward: bool) -> Moves:
        key = is_linear(semiring), backward
        if key not in self._moves:
            self._moves[key] = (
                self._sparse(semiring, self.arcs, backward) if self.arcs else self._dense(semiring, backward)
            )
        return self._moves[key]

    def counts(self, forward: Floats, backward: Floats) -> Floats:
        """The total of what sweeps in the two directions counted, each in its own order."""
        shape = self.states, self.states
        if self.arcs is None:
            return forward.reshape(shape) + backward.reshape(shape).T
        total = np.zeros(self.size)
        for direction, order in self._orders.items():
            total[order] += backward if direction else forward
        return total if self._cells is None else sum_by(self._cells, total, shape)

    def _dense(self, semiring: Semiring, backward: bool) -> Moves:
        if backward:
            ahead = self.moves(semiring, False)
            return ahead._replace(dense=ahead.reverse, reverse=ahead.dense)
        assert self.matrix is not None
        matrix, reverse = (aligned_zeros(self.states, self.states) for _ in range(2))
        matrix[:] = in_semiring(semiring, self.matrix)
        reverse[:] = matrix.T
        return Moves(matrix, reverse, _NO_INDEX, _NO_INDEX, np.empty(0), _NO_INDEX, _frail(self.matrix, 1))

    def _sparse(self, semiring: Semiring, arcs: Arcs, backward: bool) -> Moves:
        states, entries = arcs.states, 2 * arcs.states + arcs.silent
        sources, targets = arcs.sources, arcs.targets
        if backward:  # the two sets of states change places, and the silent nodes come in reverse
            mirror = np.r_[entries - states : entries, entries - states - 1 : states - 1 : -1, 0:states]
            sources, targets = mirror[targets], mirror[sources]
        order = self._orders[backward] = stable_order(targets)
        pointers = targets[order].searchsorted(np.arange(states, entries + 1))
        tags = np.zeros(len(order)) if arcs.tags is None else arcs.tags[order]
        return Moves(
            _NO_MATRIX,
            _NO_MATRIX,
            pointers.astype(np.uint32),
            sources[order].astype(np.uint32),
            in_semiring(semiring, arcs.log_weights[order]),
            tags.astype(np.uint32),
            _frail(arcs.log_weights, arcs.longest_route),
        )


def _frail(log_weights: Floats, longest_route: int) -> float:
    least = float(log_weights.min(initial=0, where=log_weights > -np.inf))
    return math.exp(min(math.log(TINY) + 45 - longest_route * least, 700))
