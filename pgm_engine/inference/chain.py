"""The chain engine: forward-backward, Viterbi and path sampling on one flat state.

It knows nothing of models. A long sequence is swept from both ends at once, on two threads that meet in
the middle; short ones are swept in groups, one group to a thread.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, aligned_zeros, log
from pgm_engine.inference.spans import Block, OutOfRangeError, Span, block_rows, spans
from pgm_engine.inference.transitions import Arcs, Transitions, draw_states, in_ring
from pgm_engine.kernels.chain import FILTERED, NOTHING, PREDICTIONS, SMOOTHED, sweep, trace, work_space
from pgm_engine.kernels.emissions import level
from pgm_engine.kernels.semiring import LOG_SUM, MAX_SUM, SOUND, SUM_PRODUCT, Semiring, is_linear, is_max
from pgm_engine.resources import parallel_map

T = TypeVar("T")

_UNROLLED_STATES = 16
_UNROLLED_ROWS = 20_000
"""With this many rows, a kernel compiled for the exact number of states is worth its compilation."""
_KEPT_CELLS = 1 << 23
"""A span's emissions are worked out twice rather than kept, if they have more cells than this."""
_NONE = np.empty(0)
_NO_ROWS = np.empty((0, 0))
_NO_INDEX = np.empty(0, dtype=np.int32)


class Weights(NamedTuple):
    """A block's emission weights, in some semiring."""

    table: Floats
    """(any, states)"""
    index: Ints = _NO_INDEX
    """(rows,) of int32: each step's row of the table, with -1 for the last. If empty, the rows are in order."""
    shifts: Any = 0.0
    """(sequences,) the logarithm of what has been divided out."""


Emissions = Callable[[Semiring, Block], Weights]


def from_logs(ring: Semiring, block: Block, logs: Floats) -> Weights:
    """A block's weights from its (rows, states) log-weights, which are overwritten."""
    if not is_linear(ring):
        return Weights(logs)
    shifts = np.zeros(len(block.bounds) - 1)
    level.sized(4 * logs.size)(logs, block.bounds, shifts)
    return Weights(np.exp(logs, out=logs), _NO_INDEX, shifts)


class Chain:
    """The log-weights of the first state (states,), of the moves, and of ending in each state (states,).

    Weights are at most 1 and need not be normalised. Data is given as `emissions`, or as a (rows, states)
    array of log-weights, and `bounds` (sequences + 1,). Each method first returns the log of each
    sequence's total weight. Where that is -inf, the sequence's other results mean nothing.
    """

    def __init__(self, log_start: Floats, log_moves: Floats | Arcs, log_end: Floats | None = None) -> None:
        self.transitions = Transitions(log_moves)
        self.states = self.transitions.states
        self.log_start, self.log_end = log_start, np.zeros(self.states) if log_end is None else log_end

    def score(self, emissions: Emissions | Floats, bounds: Ints) -> Floats:
        """Keeps nothing for each step."""
        return self._each(emissions, bounds, SUM_PRODUCT, lambda run: run.meet(NOTHING, _NO_ROWS))[0]

    def filter(self, emissions: Emissions | Floats, bounds: Ints) -> tuple[Floats, Floats]:
        """(rows, states) each step's posterior given the steps so far. The weights of ending play no part."""
        out = np.empty((bounds[-1], self.states))
        return self._each(emissions, bounds, SUM_PRODUCT, lambda run: run.filter(out))[0], out

    def smooth(
        self,
        emissions: Emissions | Floats,
        bounds: Ints,
        weights: Floats | None = None,
        out: Floats | None = None,
    ) -> tuple[Floats, Floats, Floats | None]:
        """(rows, states) posteriors. Given `weights` (sequences,), also the moves' weighted expected counts."""
        posteriors = np.empty((bounds[-1], self.states)) if out is None else out
        log_p, counts = self._each(
            emissions, bounds, SUM_PRODUCT, lambda run: run.smooth(posteriors, weights)
        )
        if weights is None:
            return log_p, posteriors, None
        total = sum((part for part in counts if part is not None), np.zeros((2, self.transitions.size)))
        return log_p, posteriors, self.transitions.counts(*total)

    def path(
        self, emissions: Emissions | Floats, bounds: Ints, uniforms: Floats | None = None
    ) -> tuple[Floats, Ints, Ints]:
        """The best path (1, rows) and its weight; or given `uniforms` (draws, rows), paths drawn from the posterior.

        With arcs, last come (rows,) the tags along the best route into each row.
        """
        paths = np.zeros((1 if uniforms is None else len(uniforms), bounds[-1]), dtype=np.int32)
        tagged = self.transitions.arcs is not None and self.transitions.arcs.tags is not None
        routes = np.zeros(bounds[-1] if tagged else 0, dtype=np.int32)
        ring = MAX_SUM if uniforms is None else SUM_PRODUCT
        return (
            self._each(emissions, bounds, ring, lambda run: run.retrace(uniforms, paths, routes))[0],
            paths,
            routes,
        )

    def reachable(self, emissions: Emissions, bounds: Ints, whole: bool, log_belief: Floats | None) -> Flags:
        """(rows, states) whether a path leads there from the start or a belief, and if `whole` to the end."""
        found = np.ones((bounds[-1], self.states), dtype=bool)

        def mark(run: _Run) -> tuple[Floats, None]:
            fresh = log_belief is None
            ahead = _Sweep(run, False, self.log_start if log_belief is None else log_belief, fresh)
            for side in (ahead, _Sweep(run, True, self.log_end))[: 1 + whole]:
                for block in run.span.blocks[:: -1 if side.backward else 1]:
                    weights, before = run.weights(block, False), np.empty((block.size, self.states))
                    side.step(weights, block.bounds, PREDICTIONS, before)
                    found[block.rows] &= before + weights.table > -np.inf
            return ahead.log_scale, None

        self._each(emissions, bounds, MAX_SUM, mark)
        return found

    def advance(self, emissions: Emissions, log_belief: Floats | None) -> tuple[float, Floats]:
        """One more step after a normalised log-belief, or step 0 after None: its log-weight, and the new belief."""
        span = Span(_NO_INDEX, [Block(slice(0, 1), np.arange(2), log_belief is None)])
        for ring in (SUM_PRODUCT, LOG_SUM):
            run = _Run(self, ring, emissions, span, (), 1)
            ahead = _Sweep(
                run, False, self.log_start if log_belief is None else log_belief, log_belief is None
            )
            with suppress(OutOfRangeError):
                ahead.over(span.blocks, NOTHING, _NO_ROWS)
                belief = ahead.beliefs[0]
                # There is no history to go back to, so nothing may be left approximate.
                if not (is_linear(ring) and ((belief > 0) & (belief < SOUND)).any()):
                    total = float(run.total(ahead.beliefs)[0])
                    break
        logs = log(belief) if is_linear(ring) else belief
        return total + float(ahead.log_scale[0]), logs - total if total > -np.inf else logs

    def _each(
        self,
        emissions: Emissions | Floats,
        bounds: Ints,
        ring: Semiring,
        job: Callable[[_Run], tuple[Floats, T]],
    ) -> tuple[Floats, list[T]]:
        rows, log_p = int(bounds[-1]), np.zeros(len(bounds) - 1)
        unrolled = (
            self.transitions.arcs is None and 1 < self.states <= _UNROLLED_STATES and rows >= _UNROLLED_ROWS
        )

        def weights(ring: Semiring, block: Block) -> Weights:
            if callable(emissions):
                return emissions(ring, block)
            return from_logs(ring, block, np.array(emissions[block.rows], dtype=np.float64, order="C"))

        def work(span: Span) -> T:
            try:
                log_p[span.sequences], found = job(
                    _Run(self, ring, weights, span, (0,) * self.states * unrolled, rows)
                )
            except OutOfRangeError:
                log_p[span.sequences], found = job(_Run(self, LOG_SUM, weights, span, (), rows))
            return found

        return log_p, parallel_map(work, spans(bounds, block_rows(rows, self.transitions.cost, self.states)))


class _Run:
    """One span in one semiring. `left` is swept forwards first, and `right` backwards; `left` may be empty."""

    def __init__(
        self,
        chain: Chain,
        ring: Semiring,
        emissions: Emissions,
        span: Span,
        width: tuple[int, ...],
        rows: int,
    ) -> None:
        self.chain, self.ring, self.span, self.width = chain, ring, span, width
        self.count = len(span.blocks[0].bounds) - 1
        self.left, self.right = span.blocks[: len(span.blocks) // 2], span.blocks[len(span.blocks) // 2 :]
        self.first, self.stop = span.blocks[0].rows.start, span.blocks[-1].rows.stop
        self.work = 3 * rows * (chain.transitions.size + 10 * chain.states)
        self._emissions, self._kept = emissions, dict[int, Weights]()

    def weights(self, block: Block, keep: bool) -> Weights:
        found = self._kept.get(block.rows.start) or self._emissions(self.ring, block)
        if keep and (self.stop - self.first) * self.chain.states <= _KEPT_CELLS:
            self._kept[block.rows.start] = found
        return found

    def total(self, beliefs: Floats) -> Floats:
        """(sequences,) the log of each belief's sum, or of its maximum."""
        if is_linear(self.ring):
            if (totals := beliefs.sum(axis=1)).min() < SOUND:
                raise OutOfRangeError
            return np.asarray(np.log(totals))
        return np.asarray(beliefs.max(axis=1) if is_max(self.ring) else np.logaddexp.reduce(beliefs, axis=1))

    def meet(self, mode: int, out: Floats, origin: int = 0) -> tuple[Floats, tuple[_Sweep, _Sweep, Floats]]:
        """Sweep to the middle. Returns the log-weights, both sweeps, and the belief at `right`'s first row."""
        ahead, behind = _Sweep(self, False, self.chain.log_start), _Sweep(self, True, self.chain.log_end)
        self._both(
            lambda: ahead.over(self.left, mode, out, origin),
            lambda: behind.over(self.right, mode, out, origin),
        )
        # The sweeps join in one more step forwards, which has the backward belief as its emission.
        joined = _Sweep(self, False, ahead.beliefs, ahead.fresh, in_logs=False)
        joined.step(Weights(behind.beliefs), np.arange(self.count + 1), NOTHING, _NO_ROWS)
        log_p = ahead.log_scale + behind.log_scale + joined.log_scale + self.total(joined.beliefs)
        return log_p, (ahead, behind, joined.beliefs)

    def filter(self, out: Floats) -> tuple[Floats, None]:
        ahead = _Sweep(self, False, self.chain.log_start)
        ahead.over(self.span.blocks, FILTERED, out)
        return ahead.log_scale + self.total(ahead.beliefs), None

    def smooth(self, out: Floats, weights: Floats | None) -> tuple[Floats, Floats | None]:
        log_p, (ahead, behind, _) = self.meet(PREDICTIONS, out)
        counts = None if weights is None else aligned_zeros(2, self.chain.transitions.size)
        if weights is not None and counts is not None:
            ahead.counting, behind.counting = ((weights[self.span.sequences], part) for part in counts)

        def back() -> None:
            if self.left:  # the move across the middle is the forward sweep's to count
                last, (start, stop) = self.left[-1], (self.left[-1].rows.start, self.left[-1].rows.stop)
                table, index, _ = self.weights(last, False)
                counting, behind.counting = behind.counting, (_NONE, _NONE)
                edge = Weights(table, index[-1:]) if len(index) else Weights(table[-1:])
                behind.step(edge, np.arange(2), SMOOTHED, out[stop - 1 : stop])
                behind.counting = counting
                behind.step(Weights(table, index), np.array([0, last.size - 1]), SMOOTHED, out[start:stop])
                behind.over(self.left[:-1], SMOOTHED, out)

        self._both(back, lambda: ahead.over(self.right, SMOOTHED, out))
        return log_p, counts

    def retrace(self, uniforms: Floats | None, paths: Ints, routes: Ints) -> tuple[Floats, None]:
        predictions = np.empty((self.stop - self.first, self.chain.states))
        log_p, (_, _, middle) = self.meet(PREDICTIONS, predictions, self.first)
        if log_p.min() == -np.inf:
            return log_p, None
        starts = self.right[0].rows.start + self.right[0].bounds[:-1]

        def outward(backward: bool, current: Ints, draw: int) -> None:
            moves = self.chain.transitions.moves(self.ring, backward)
            for k, block in enumerate(self.right if backward else self.left[::-1]):
                rows, (table, index, _) = block.rows, self.weights(block, False)
                found = np.zeros(block.size if len(routes) else 0, dtype=np.int32)
                trace.sized(self.work)(
                    *(
                        self.ring,
                        self.width,
                        moves,
                        table,
                        index,
                        block.bounds,
                        backward,
                        backward and not k,
                        current,
                    ),
                    predictions[rows.start - self.first : rows.stop - self.first],
                    *(_NONE if uniforms is None else uniforms[draw, rows], paths[draw, rows], found),
                    work_space(moves, self.chain.states),
                )
                if len(routes):  # retracing the forward sweep finds the route into the row after
                    routes[rows.start + (not backward) : rows.stop + (not backward)] |= found

        for draw in range(len(paths)):
            state = draw_states(self.ring, middle, None if uniforms is None else uniforms[draw, starts])
            self._both(*(partial(outward, backward, state.copy(), draw) for backward in (False, True)))
        return log_p, None

    def _both(self, on_left: Callable[[], None], on_right: Callable[[], None]) -> None:
        parallel_map(lambda job: job(), [on_left, on_right] if self.left else [on_right])


class _Sweep:
    """A belief for each sequence of a run, on its way in one direction."""

    def __init__(
        self, run: _Run, backward: bool, belief: Floats, fresh: bool = True, in_logs: bool = True
    ) -> None:
        self.run, self.backward, self.fresh = run, backward, fresh
        self.beliefs = np.empty((run.count, run.chain.states))
        self.beliefs[:] = in_ring(run.ring, belief) if in_logs else belief
        self.log_scale = np.zeros(run.count)
        self.counting = _NONE, _NONE
        """The sequences' weights, and the counts to add to."""

    def over(self, blocks: list[Block], mode: int, out: Floats, origin: int = 0) -> None:
        """Sweep some blocks. `out` has the data's rows from `origin` on."""
        for block in blocks[::-1] if self.backward else blocks:
            rows = out[block.rows.start - origin : block.rows.stop - origin]
            self.step(self.run.weights(block, keep=mode == PREDICTIONS), block.bounds, mode, rows)

    def step(self, weights: Weights, bounds: Ints, mode: int, out: Floats) -> None:
        run = self.run
        moves = run.chain.transitions.moves(run.ring, self.backward)
        sound = sweep.sized(run.work)(
            *(run.ring, run.width, moves, weights.table, weights.index, bounds, self.backward, self.fresh),
            *(self.beliefs, self.log_scale, mode, out, *self.counting, work_space(moves, run.chain.states)),
        )
        if not sound:
            raise OutOfRangeError
        self.log_scale += weights.shifts
        self.fresh = False
