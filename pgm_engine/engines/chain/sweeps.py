"""The chain kernel's sweeps over one span.

A long sequence is swept from both ends at once, on two threads that cross in the middle. Short ones are
swept backwards and then forwards, all in one call.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.engines.chain.spans import Block, Span
from pgm_engine.engines.chain.transitions import draw_states, in_semiring
from pgm_engine.engines.chain.underflow import Attempt, OutOfRangeError, require_alike
from pgm_engine.kernels.chain.emissions import subtract_maxima
from pgm_engine.kernels.chain.sweeps import (
    FILTERED,
    NOTHING,
    POINTERS,
    PREDICTIONS,
    SMOOTHED,
    Record,
    Steps,
    follow,
    sweep,
    trace,
    work_space,
)
from pgm_engine.kernels.semiring import SOUND, Semiring, is_linear, is_max, one
from pgm_engine.kernels.stack import is_narrow
from pgm_engine.resources import parallel_map

if TYPE_CHECKING:
    from pgm_engine.engines.chain.engine import Chain

NO_ROWS = np.empty((0, 0))
_NONE = np.empty(0)
_NO_INDEX = np.empty(0, dtype=np.int32)
KEPT_CELLS = 1 << 23
"""A span's emissions are worked out twice rather than kept, if they have more cells than this."""

_SCRATCH_CELLS = 1 << 22
_per_thread = threading.local()


def _scratch(rows: int, columns: int) -> Floats:
    """Space that lasts until this thread asks again. New pages would cost more than a small sweep."""
    space: Floats = getattr(_per_thread, "space", _NONE)
    if len(space) < rows * columns:
        space = np.empty(rows * columns)
        if len(space) <= _SCRATCH_CELLS:
            _per_thread.space = space
    return space[: rows * columns].reshape(rows, columns)


class Weights(NamedTuple):
    """A block's emission weights, in some semiring."""

    table: Floats
    """(any, states)"""
    picks: Ints = _NO_INDEX
    """(rows,) of int32: each step's row of the table, with -1 for the last. If empty, they are in order."""
    shifts: Floats | float = 0.0
    """(sequences,) the logarithm of what has been divided out."""


Emissions = Callable[[Semiring, Block], Weights]


def from_logs(semiring: Semiring, block: Block, logs: Floats) -> Weights:
    """A block's weights from its (rows, states) log-weights, which are overwritten."""
    if not is_linear(semiring):
        return Weights(logs)
    shifts = np.zeros(len(block.bounds) - 1)
    subtract_maxima.sized(4 * logs.size)(logs, block.bounds, shifts)
    return Weights(np.exp(logs, out=logs), _NO_INDEX, shifts)


class Run:
    """One attempt at a span. First `left`, which may be empty, is swept forwards and `right` backwards."""

    def __init__(
        self,
        chain: Chain,
        attempt: Attempt,
        emissions: Emissions,
        span: Span,
        job_rows: int = 0,
        kept: dict[tuple[Semiring, int], Weights] | None = None,
    ) -> None:
        self.chain, self.attempt, self.semiring, self.span = chain, attempt, attempt.semiring, span
        self.lanes = chain.transitions.lanes(self.semiring, job_rows)
        self.count = len(span.blocks[0].bounds) - 1
        self.left, self.right = span.blocks[: len(span.blocks) // 2], span.blocks[len(span.blocks) // 2 :]
        self.first, self.stop = span.blocks[0].rows.start, span.blocks[-1].rows.stop
        self.work = 3 * span.blocks[0].size * (chain.transitions.size + 10 * chain.states)
        self._emissions, self._kept = emissions, {} if kept is None else kept

    def weights(self, block: Block, keep: bool) -> Weights:
        weights = self._kept.get((self.semiring, block.rows.start)) or self._emissions(self.semiring, block)
        if keep and (self.stop - self.first) * self.chain.states <= KEPT_CELLS:
            self._kept[self.semiring, block.rows.start] = weights
        return weights

    def total(self, beliefs: Floats) -> Floats:
        """(sequences,) the log of each belief's sum, or of its maximum."""
        by_state = np.ascontiguousarray(beliefs.T)  # NumPy is slow along short rows
        if not is_linear(self.semiring):
            return np.asarray((np.maximum if is_max(self.semiring) else np.logaddexp).reduce(by_state))
        if (totals := by_state.sum(axis=0)).min() < SOUND:
            raise OutOfRangeError
        return np.asarray(np.log(totals))

    def meet(self, mode: int, out: Floats, origin: int = 0) -> tuple[Floats, tuple[Sweep, Sweep, Floats]]:
        """Sweep to the middle: the log-weights, both sweeps, and the belief where `right` begins."""
        ahead, behind = Sweep(self, False, self.chain.log_start), Sweep(self, True, self.chain.log_end)
        self._both(
            lambda: ahead.over(self.left, mode, out, origin),
            lambda: behind.over(self.right, mode, out, origin),
        )
        if self.left:  # the sweeps join in one more step forwards, with the backward belief as its emission
            joined = copy(ahead)
            joined.beliefs, joined.log_scale = ahead.beliefs.copy(), ahead.log_scale.copy()
            joined.step(Weights(behind.beliefs), np.arange(2), NOTHING, NO_ROWS)
            middle, log_scale = joined.beliefs, joined.log_scale + behind.log_scale
        else:
            both = np.multiply if is_linear(self.semiring) else np.add
            middle, log_scale = both(ahead.beliefs, behind.beliefs), behind.log_scale
        return log_scale + self.total(middle), (ahead, behind, middle)

    def filter(self, out: Floats) -> tuple[Floats, None]:
        ahead = Sweep(self, False, self.chain.log_start)
        for block in self.span.blocks:
            probed = out[block.rows].copy() if self.attempt.follows_probe else None
            ahead.over([block], FILTERED, out)
            if probed is not None:
                require_alike(probed, out[block.rows])
        return ahead.log_scale + self.total(ahead.beliefs), None

    def smooth(self, out: Floats, weights: Floats | None) -> tuple[Floats, Floats | None]:
        log_p, (ahead, behind, _) = self.meet(PREDICTIONS, out)
        counts = None
        if weights is not None and not self.attempt.floor:
            counts = self.chain.transitions.blank_counts(self.lanes)
            ahead.counting, behind.counting = ((weights[self.span.sequences], part) for part in counts)

        def back() -> None:
            if self.left:  # the move across the middle is the forward sweep's to count
                last, (start, stop) = self.left[-1], (self.left[-1].rows.start, self.left[-1].rows.stop)
                table, picks, _ = self.weights(last, False)
                counting, behind.counting = behind.counting, (_NONE, _NONE)
                edge = Weights(table, picks[-1:]) if len(picks) else Weights(table[-1:])
                behind.step(edge, np.arange(2), SMOOTHED, out[stop - 1 : stop])
                behind.counting = counting
                behind.step(Weights(table, picks), np.array([0, last.size - 1]), SMOOTHED, out[start:stop])
                behind.over(self.left[:-1], SMOOTHED, out)

        self._both(back, lambda: ahead.over(self.right, SMOOTHED, out))
        return log_p, None if counts is None else self.chain.transitions.add_counts(self.lanes, *counts)

    def retrace(self, uniforms: Floats | None, paths: Ints, routes: Ints) -> tuple[Floats, None]:
        if uniforms is None and is_narrow(self.lanes):
            return self._follow_pointers(paths[0]), None
        predictions = _scratch(self.stop - self.first, self.chain.states)
        log_p, (_, _, middle) = self.meet(PREDICTIONS, predictions, self.first)
        if log_p.min() == -np.inf or self.attempt.floor:
            return log_p, None
        starts = self.right[0].rows.start + self.right[0].bounds[:-1]

        def outward(backward: bool, current: Ints, draw: int) -> None:
            moves = self.chain.transitions.moves(self.semiring, backward, self.lanes)
            chain, space = (self.semiring, self.lanes, moves), work_space(moves, self.chain.states)
            for k, block in enumerate(self.right if backward else self.left[::-1]):
                rows, (table, picks, _) = block.rows, self.weights(block, False)
                steps = Steps(table, picks, block.bounds, fresh=backward and not k)
                before = predictions[rows.start - self.first : rows.stop - self.first]
                chances = _NONE if uniforms is None else uniforms[draw, rows]
                tags = np.zeros(block.size if len(routes) else 0, dtype=np.int32)
                trace.sized(self.work)(
                    *chain, steps, current, before, chances, paths[draw, rows], tags, space
                )
                if len(routes):  # retracing the forward sweep finds the route into the row after
                    routes[rows.start + (not backward) : rows.stop + (not backward)] |= tags

        for draw in range(len(paths)):
            state = draw_states(self.semiring, middle, None if uniforms is None else uniforms[draw, starts])
            self._both(*(partial(outward, backward, state.copy(), draw) for backward in (False, True)))
        return log_p, None

    def _follow_pointers(self, path: Ints) -> Floats:
        """With few states, back-pointers cost less to keep than to work out again."""
        packed = _scratch(self.stop - self.first, 1)  # a byte for each state, of at most eight
        log_p, (ahead, _, middle) = self.meet(POINTERS, packed, self.first)
        state, matrix = middle.argmax(axis=1), self.chain.transitions.matrix

        def outward(backward: bool) -> None:
            assert matrix is not None
            current = state.copy() if backward else (ahead.beliefs + matrix.T[state]).argmax(axis=1)
            for block in self.right if backward else self.left[::-1]:
                pointers = packed[block.rows.start - self.first : block.rows.stop - self.first].view(np.int8)
                follow(pointers, block.bounds, backward, current, path[block.rows])

        self._both(partial(outward, False), partial(outward, True))
        return log_p

    def _both(self, on_left: Callable[[], None], on_right: Callable[[], None]) -> None:
        if self.left:
            parallel_map(lambda job: job(), [on_left, on_right])
        else:
            on_right()


class Sweep:
    """A belief for each sequence of a run, on its way in one direction."""

    def __init__(self, run: Run, backward: bool, log_belief: Floats, fresh: bool = True) -> None:
        self.run, self.backward, self.fresh = run, backward, fresh
        self.beliefs = np.empty((run.count, run.chain.states))
        # Most chains' ends are all ones.
        self.beliefs[:] = (
            in_semiring(run.semiring, log_belief) if np.count_nonzero(log_belief) else one(run.semiring)
        )
        self.log_scale = np.zeros(run.count + 16)[8:-8]  # on cache lines that the other thread never reads
        self.counting = _NONE, _NONE
        """The sequences' weights, and the counts to add to."""

    def over(self, blocks: list[Block], mode: int, out: Floats, origin: int = 0) -> None:
        """Sweep some blocks. `out` has the data's rows from `origin` on."""
        for block in blocks[::-1] if self.backward else blocks:
            rows = out[block.rows.start - origin : block.rows.stop - origin]
            self.step(self.run.weights(block, keep=mode == PREDICTIONS), block.bounds, mode, rows)

    def step(self, weights: Weights, bounds: Ints, mode: int, out: Floats) -> None:
        run = self.run
        moves = run.chain.transitions.moves(run.semiring, self.backward, run.lanes)
        if not run.attempt.strict:
            moves = moves._replace(underflow_bound=0.0, floor=run.attempt.floor)
        steps = Steps(weights.table, weights.picks, bounds, self.fresh)
        record = Record(mode, out, *self.counting)
        space = work_space(moves, run.chain.states)
        if not sweep.sized(run.work)(
            run.semiring, run.lanes, moves, steps, self.beliefs, self.log_scale, record, space
        ):
            raise OutOfRangeError
        self.log_scale += weights.shifts
        self.fresh = False
