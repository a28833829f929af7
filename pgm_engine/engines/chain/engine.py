"""The chain engine: forward-backward, Viterbi and path sampling on one flat state.

It knows nothing of models. Sequences are cut into spans, which run on threads.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from copy import copy

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log, log_sum
from pgm_engine.engines.chain.spans import Block, Span, block_rows, one_step, spans
from pgm_engine.engines.chain.sweeps import NO_ROWS, Emissions, Run, Sweep, Weights, from_logs
from pgm_engine.engines.chain.transitions import Arcs, Transitions
from pgm_engine.engines.chain.underflow import Attempt, OutOfRangeError, in_range
from pgm_engine.kernels.chain.sweeps import NOTHING, PREDICTIONS
from pgm_engine.kernels.semiring import LOG_SUM, MAX_SUM, SOUND, SUM_PRODUCT, Semiring, is_linear
from pgm_engine.resources import MOST_TASKS, in_waves


class Chain:
    """The log-weights of the first state (states,), of the moves, and of ending in each state (states,).

    Weights are at most 1 and need not be normalised. Data is given as `emissions`, or as a (rows, states)
    array of log-weights, and `bounds` (sequences + 1,). Each method first returns the log of each
    sequence's total weight. Where that is -inf, the sequence's other results mean nothing.
    """

    tasks = MOST_TASKS
    """How many spans may be at work at once."""

    def __init__(self, log_start: Floats, log_moves: Floats | Arcs, log_end: Floats | None = None) -> None:
        self.transitions = Transitions(log_moves)
        self.states = self.transitions.states
        self.log_start, self.log_end = log_start, np.zeros(self.states) if log_end is None else log_end

    def within(self, tasks: int) -> Chain:
        """The same chain, with another bound on its tasks."""
        if tasks == self.tasks:
            return self
        chain = copy(self)
        chain.tasks = tasks
        return chain

    def score(self, emissions: Emissions | Floats, bounds: Ints) -> Floats:
        """Keeps nothing for each step."""
        return self._each(emissions, bounds, SUM_PRODUCT, lambda run: (run.meet(NOTHING, NO_ROWS)[0], None))

    def filter(self, emissions: Emissions | Floats, bounds: Ints) -> tuple[Floats, Floats]:
        """(rows, states) each step's posterior given the steps so far, whatever the weights of ending."""
        out = np.empty((bounds[-1], self.states))
        return self._each(emissions, bounds, SUM_PRODUCT, lambda run: run.filter(out)), out

    def predict(self, emissions: Emissions, bounds: Ints) -> tuple[Floats, Floats]:
        """(rows, states) log P(a step is in each state | the steps before it), which is less if it may end.

        It works in logarithms, as a state that has all but faded may yet explain the next step.
        """
        predicted, filtered = np.zeros((2, bounds[-1], self.states))
        leaving = np.empty((1, self.states))

        def sweep(run: Run) -> tuple[Floats, None]:
            ahead = Sweep(run, False, self.log_start)
            for block in run.span.blocks:
                weights = run.weights(block, False)
                ahead.step(weights, block.bounds, PREDICTIONS, predicted[block.rows])
                table = weights.table[weights.picks] if len(weights.picks) else weights.table
                filtered[block.rows] = predicted[block.rows] + table
            return ahead.log_scale + run.total(ahead.beliefs), None

        log_p = self._each(emissions, bounds, LOG_SUM, sweep)
        if log_p.min(initial=0) > -np.inf:
            # One step backwards gives the weight of all the moves from each state.
            zeros = np.zeros(leaving.shape)
            back = Sweep(Run(self, Attempt(LOG_SUM), emissions, one_step(False)), True, zeros, fresh=False)
            back.step(Weights(zeros), np.arange(2), PREDICTIONS, leaving)
            filtered -= filtered.max(axis=1, keepdims=True)
            lasting = log_sum(filtered + leaving + back.log_scale) - log_sum(filtered)
            predicted += (np.roll(lasting, 1) - log_sum(predicted))[:, None]
            predicted[bounds[:-1][np.diff(bounds) > 0]] = self.log_start
        return log_p, predicted

    def smooth(
        self, emissions: Emissions | Floats, bounds: Ints, weights: Floats | None = None
    ) -> tuple[Floats, Floats, Floats | None]:
        """(rows, states) posteriors, and given `weights` (sequences,) the moves' expected counts."""
        posteriors = np.empty((bounds[-1], self.states))
        total = None if weights is None else np.zeros(self.transitions.size)
        log_p = self._each(emissions, bounds, SUM_PRODUCT, lambda run: run.smooth(posteriors, weights), total)
        return log_p, posteriors, None if total is None else self.transitions.shaped(total)

    def path(
        self, emissions: Emissions | Floats, bounds: Ints, uniforms: Floats | None = None
    ) -> tuple[Floats, Ints, Ints]:
        """The best path (1, rows), or given `uniforms` (draws, rows) paths drawn from the posterior.

        With arcs, last come (rows,) the tags along the best route into each row.
        """
        paths = np.zeros((1 if uniforms is None else len(uniforms), bounds[-1]), dtype=np.int32)
        tagged = self.transitions.arcs is not None and self.transitions.arcs.tags is not None
        routes = np.zeros(bounds[-1] if tagged else 0, dtype=np.int32)
        semiring = MAX_SUM if uniforms is None else SUM_PRODUCT
        log_p = self._each(emissions, bounds, semiring, lambda run: run.retrace(uniforms, paths, routes))
        return log_p, paths, routes

    def reachable(self, emissions: Emissions, bounds: Ints, whole: bool, log_belief: Floats | None) -> Flags:
        """(rows, states) whether a path leads there from the start or a belief, and if `whole` to the end."""
        reached = np.ones((bounds[-1], self.states), dtype=bool)

        def mark(run: Run) -> tuple[Floats, None]:
            fresh = log_belief is None
            ahead = Sweep(run, False, self.log_start if log_belief is None else log_belief, fresh)
            sides = [ahead, Sweep(run, True, self.log_end)] if whole else [ahead]
            for side in sides:
                for block in run.span.blocks[::-1] if side.backward else run.span.blocks:
                    weights, before = run.weights(block, False), np.empty((block.size, self.states))
                    side.step(weights, block.bounds, PREDICTIONS, before)
                    reached[block.rows] &= before + weights.table > -np.inf
            return ahead.log_scale, None

        self._each(emissions, bounds, MAX_SUM, mark)
        return reached

    def advance(self, emissions: Emissions, log_belief: Floats | None) -> tuple[float, Floats]:
        """The step after a normalised log-belief, or after None step 0: its log-weight and its belief."""
        span = one_step(opens=log_belief is None)
        for semiring in (SUM_PRODUCT, LOG_SUM):
            run = Run(self, Attempt(semiring), emissions, span)
            ahead = Sweep(
                run, False, self.log_start if log_belief is None else log_belief, log_belief is None
            )
            with suppress(OutOfRangeError):
                ahead.over(span.blocks, NOTHING, NO_ROWS)
                belief = ahead.beliefs[0]
                # There is no history to go back to, so nothing may be left approximate.
                if not (is_linear(semiring) and ((belief > 0) & (belief < SOUND)).any()):
                    total = float(run.total(ahead.beliefs)[0])
                    break
        logs = log(belief) if is_linear(semiring) else belief
        return total + float(ahead.log_scale[0]), logs - total if total > -np.inf else logs

    def _each(
        self,
        emissions: Emissions | Floats,
        bounds: Ints,
        semiring: Semiring,
        job: Callable[[Run], tuple[Floats, Floats | None]],
        total: Floats | None = None,
    ) -> Floats:
        """Run a job on every span, and add what it counts to `total`."""
        rows, log_p = int(bounds[-1]), np.zeros(len(bounds) - 1)

        def weights(semiring: Semiring, block: Block) -> Weights:
            if callable(emissions):
                return emissions(semiring, block)
            return from_logs(semiring, block, np.array(emissions[block.rows], dtype=np.float64, order="C"))

        def work(span: Span) -> Floats | None:
            kept: dict[tuple[Semiring, int], Weights] = {}

            def run(attempt: Attempt) -> tuple[Floats, Floats | None]:
                if attempt.semiring != semiring:
                    kept.clear()
                return job(Run(self, attempt, weights, span, rows, kept))

            log_p[span.sequences], counts = in_range(semiring, run)
            return counts

        for counts in in_waves(
            work, spans(bounds, block_rows(rows, self.transitions.cost, self.states)), self.tasks
        ):
            if total is not None and counts is not None:
                total += counts
        return log_p
