"""A chain's transition weights, prepared for the kernels."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints, aligned_zeros, sum_by
from pgm_engine.chance import cumulative
from pgm_engine.interrupts import stable_order
from pgm_engine.kernels.chain.moves import Moves
from pgm_engine.kernels.semiring import LOG_SUM, TINY, Semiring, is_linear, zero
from pgm_engine.kernels.stack import WIDE, Width

_NO_MATRIX = np.empty((0, 0, 0))
_NO_INDEX = np.empty(0, dtype=np.uint32)

_NARROW_STATES = 8
_NARROW_ROWS = 20_000
"""With this many rows, a kernel that holds a few states in one vector is worth its compilation."""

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
    """Sparse transitions over the vector that `kernels.chain.moves` describes."""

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
        """How many moves it has."""
        self.cost = sparse_cost(arcs.states + arcs.silent, self.size) if arcs else dense_cost(self.states)
        self._moves: dict[tuple[bool, int, bool], Moves] = {}
        self._orders: dict[bool, Ints] = {}

    def lanes(self, semiring: Semiring, rows: int = 0) -> Width:
        """The vectors for a job of some rows."""
        if semiring == LOG_SUM:
            return (0,)
        narrow = not self.arcs and 1 < self.states <= _NARROW_STATES and rows >= _NARROW_ROWS
        return (0,) * self.states if narrow else WIDE

    def moves(self, semiring: Semiring, backward: bool, lanes: Width = WIDE) -> Moves:
        kind = is_linear(semiring), 0 if self.arcs else len(lanes)
        if (key := (*kind, backward)) not in self._moves:
            made = (
                [self._sparse(semiring, self.arcs, backward)] if self.arcs else self._dense(semiring, lanes)
            )
            self._moves.update({(*kind, moves.backward): moves for moves in made})
        return self._moves[key]

    def blank_counts(self, lanes: Width) -> Floats:
        """(2, any) for a sweep in each direction to add to, laid out as its moves are."""
        size = self.size if self.arcs else _padded(self.states, lanes) ** 2
        return aligned_zeros(2, size // 8 * 8 + 24)[:, :size]  # two threads must not share a cache line

    def add_counts(self, lanes: Width, forward: Floats, backward: Floats) -> Floats:
        """(size,) the total of what the two sweeps counted."""
        if self.arcs is None:
            side = _padded(self.states, lanes)
            square = (
                backward.reshape(-1, side, len(lanes)).swapaxes(1, 2).copy().reshape(side, -1, len(lanes))
            )
            square += forward.reshape(-1, side, len(lanes)).swapaxes(0, 1)
            return square.reshape(side, side)[: self.states, : self.states].ravel()
        total = np.zeros(self.size)
        for direction, order in list(self._orders.items()):
            total[order] += backward if direction else forward
        return total

    def shaped(self, counts: Floats) -> Floats:
        """Counts (size,), shaped as the log-weights given."""
        if self.matrix is None:
            return counts
        shape = self.matrix.shape
        return counts.reshape(shape) if self._cells is None else sum_by(self._cells, counts, shape)

    def _dense(self, semiring: Semiring, lanes: Width) -> tuple[Moves, Moves]:
        """Forwards and backwards."""
        assert self.matrix is not None
        side = _padded(self.states, lanes)
        matrix = np.full((side, side), zero(semiring))
        matrix[: self.states, : self.states] = in_semiring(semiring, self.matrix)
        panels = aligned_zeros(2, side // len(lanes), side, len(lanes))
        for k, square in enumerate((matrix, matrix.T)):
            panels[k] = square.reshape(side, -1, len(lanes)).swapaxes(0, 1)
        no_arcs, bound = (_NO_INDEX, _NO_INDEX, np.empty(0), _NO_INDEX), _underflow_bound(self.matrix, 1)
        return Moves(panels[0], panels[1], *no_arcs, False, bound), Moves(
            panels[1], panels[0], *no_arcs, True, bound
        )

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
            backward,
            _underflow_bound(arcs.log_weights, arcs.longest_route),
        )


def _padded(states: int, lanes: Width) -> int:
    return -(-states // len(lanes)) * len(lanes)


def _underflow_bound(log_weights: Floats, longest_route: int) -> float:
    least = float(log_weights.min(initial=0, where=log_weights > -np.inf))
    return math.exp(min(math.log(TINY) + 45 - longest_route * least, 700))
