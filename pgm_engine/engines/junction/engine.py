"""The junction-tree engine: a layout, numbers for its tables, and arenas to run in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints, aligned_zeros, log
from pgm_engine.engines.junction.layout import Layout, Placed
from pgm_engine.kernels.junction import cases, derivatives, ranking
from pgm_engine.kernels.semiring import LOG_SUM, MAX_SUM, SAFE, SOUND, SUM_PRODUCT, Semiring, is_linear, one

_IDLE_BYTES = 256 << 20
"""Beyond the first, arenas are kept for reuse only up to this size in all."""
_NO_COUNTS = np.empty(0)


class Cases(NamedTuple):
    """Coded evidence for independent cases, as `kernels.junction.cases` describes it."""

    slots: Ints
    codes: Ints
    """(columns, cases) of int32."""
    soft: Floats
    """(cases, width)"""

    def varying(self, columns: list[int], values: Ints) -> Cases:
        """Copies of a single case, in which the given columns have the codes `values` (columns, copies)."""
        codes = self.codes.repeat(values.shape[1], axis=1)
        codes[columns] = values
        return Cases(self.slots, codes, self.soft.repeat(values.shape[1], axis=0))

    def take(self, rows: Ints | slice) -> Cases:
        return Cases(self.slots, np.ascontiguousarray(self.codes[:, rows]), self.soft[rows])


class Arenas:
    """Work space for one layout. Each running call has an arena to itself, so threads share nothing."""

    def __init__(self, layout: Placed) -> None:
        self.layout = layout
        self._idle: list[tuple[Floats, Floats]] = []

    def take(self, semiring: Semiring, tables: Floats) -> Floats:
        """An arena that holds the packed tables."""
        try:
            arena, held = self._idle.pop()
        except IndexError:
            arena, held = aligned_zeros(self.layout.size), None
        if held is not tables:
            arena[: len(tables)] = tables
            arena[self.layout.unit] = one(semiring)
        return arena

    def give_back(self, arena: Floats, tables: Floats) -> None:
        if len(self._idle) * arena.nbytes < _IDLE_BYTES:
            self._idle.append((arena, tables))

    def release(self) -> None:
        """Free the arenas and the program, which the next run makes anew."""
        self._idle.clear()
        self.layout.release()

    def __reduce__(self) -> tuple[type[Arenas], tuple[Placed]]:
        return Arenas, (self.layout,)


class Engine:
    """Runs a layout on given tables, in plain probabilities, and in logarithms for the cases that need it.

    Plain probabilities are safe only if no partial sum can pass 1. Conditional tables ensure that, and
    other factors come with `log_divisors` that do.
    """

    def __init__(self, arenas: Arenas, tables: Sequence[Floats], log_divisors: Sequence[float] = ()) -> None:
        assert isinstance(arenas.layout, Layout)
        self.arenas, self.layout = arenas, arenas.layout
        self._tables, self._log_divisors = tables, log_divisors
        self._log_divisor = math.fsum(log_divisors)
        self._packed: dict[bool, Floats] = {}

    def _pack(self, semiring: Semiring) -> Floats:
        """The tables as they lie in an arena."""
        linear = is_linear(semiring)
        if linear not in self._packed:
            tables = self._tables
            if linear and self._log_divisors:
                tables = [np.exp(log(table) - d) for table, d in zip(tables, self._log_divisors, strict=True)]
            flat = self.layout.pack(tables)
            self._packed[linear] = flat if linear else log(flat)
        return self._packed[linear]

    def propagate(
        self,
        given: Cases,
        width: int = 0,
        weights: Floats | None = None,
        counts: Floats = _NO_COUNTS,
        semiring: Semiring = SUM_PRODUCT,
    ) -> tuple[Floats, Floats]:
        """log P(evidence) (cases,) and the posteriors that the slots ask for (cases, width).

        Expected counts are added to `counts`, which is laid out as the packed tables. They and the
        posteriors are scaled by `weights` (cases,). An impossible case has -inf and zeros.
        """
        count = len(given.soft)
        log_p, posteriors = np.empty(count), np.zeros((count, width))
        weights = np.ones(count) if weights is None else weights
        tables = self._pack(semiring)
        arena = self.arenas.take(semiring, tables)
        run = cases.propagate.sized(self._work(count))
        lost = run(semiring, self.layout.program, arena, *given, weights, log_p, posteriors, counts, False)
        self.arenas.give_back(arena, tables)
        if self._log_divisor and is_linear(semiring):
            log_p += self._log_divisor
        if lost:
            rows = np.flatnonzero(np.isnan(log_p))
            log_p[rows], posteriors[rows] = self.propagate(
                given.take(rows), width, weights[rows], counts, LOG_SUM
            )
        return log_p, posteriors

    def propagate_parts(
        self, whole: Cases, parts: Cases, width: int, varied: Sequence[int]
    ) -> tuple[Floats, Floats]:
        """As `propagate`, for `parts` that each add findings to one case, in the likelihoods `varied`.

        They ask only about those, and only the steps that depend on those are run for each. A part with
        under 1e-50 of the probability of the `whole` may count as impossible.
        """
        count, program, tables = len(parts.soft), self.layout.program, self._pack(SUM_PRODUCT)
        log_p, posteriors, weights = np.empty(count), np.zeros((count, width)), np.ones(count)
        arena = self.arenas.take(SUM_PRODUCT, tables)
        run = cases.propagate.sized(self._work(count))
        run(SUM_PRODUCT, program, arena, *whole, weights, log_p[:1], posteriors, _NO_COUNTS, False)
        total = arena.item(self.layout.result.start)
        program = program._replace(steps=_steps_above(program.steps, varied))
        run(SUM_PRODUCT, program, arena, *parts, weights, log_p, posteriors, _NO_COUNTS, False)
        self.arenas.give_back(arena, tables)
        log_p += self._log_divisor
        lost = np.flatnonzero(np.isnan(log_p))
        if total > SOUND:
            log_p[lost] = -np.inf
        elif lost.size:
            log_p[lost], posteriors[lost] = self.propagate(parts.take(lost), width, semiring=LOG_SUM)
        return log_p, posteriors

    def maximise(self, given: Cases) -> tuple[Floats, Ints]:
        """Each case's best explanation: its log-probability (cases,) and states (cases, variables)."""
        unused = np.empty((len(given.soft), 1, 0))
        log_p, states = self._assign(MAX_SUM, given, unused)
        return log_p, states[:, 0]

    def k_best(self, given: Cases, k: int) -> tuple[Floats, Ints]:
        """For one case, the n <= `k` best assignments: log-probabilities (n,) and states (n, variables)."""
        layout, tables = self.layout, self._pack(MAX_SUM)
        log_p, states = np.empty(k), np.empty((k, len(layout.shapes.cards)), dtype=np.int32)
        arena = self.arenas.take(MAX_SUM, tables)
        scale = cases.evaluate.sized(self._work(1))(MAX_SUM, layout.program, arena, *given)
        n = ranking.rank.sized(2 * k * layout.trace_work)(layout.program, arena, log_p, states)
        self.arenas.give_back(arena, tables)
        return log_p[:n] + scale, states[:n]

    def draw(self, given: Cases, uniforms: Floats) -> tuple[Floats, Ints]:
        """log P(evidence) (cases,), and states drawn from the posterior, shaped as `uniforms`.

        `uniforms` is (cases, draws, variables).
        """
        log_p, states = self._assign(SUM_PRODUCT, given, uniforms)
        log_p += self._log_divisor
        if (rows := np.flatnonzero(np.isnan(log_p))).size:
            log_p[rows], states[rows] = self._assign(LOG_SUM, given.take(rows), uniforms[rows])
        return log_p, states

    def joint(self, given: Cases) -> tuple[float, Floats]:
        """For one case, log P(evidence) and the flat posterior of the variables that the layout keeps."""
        scale, result = self._evaluate(SUM_PRODUCT, given)
        scale += self._log_divisor
        if result.sum() < SAFE:
            scale, result = self._evaluate(LOG_SUM, given)
            if result.max() == -np.inf:
                return -np.inf, result
            scale, result = scale + result.max(), np.exp(result - result.max())
        total = result.sum()
        result /= total
        return scale + math.log(total), result

    def differentiate(
        self, semiring: Semiring, given: Cases, slot: int, weights: Floats, tables: bool
    ) -> tuple[float, float, Floats]:
        """For one case, f = Σ_k weights[k] P(X = k, evidence), where X is the variable of a slot.

        Returns the log of a common divisor, f, and its derivatives laid out as the inputs: by the
        likelihoods that the slots ask about and, if `tables`, by the tables.
        """
        program, packed = self.layout.program, self._pack(semiring)
        arena, address = self.arenas.take(semiring, packed), int(given.slots[slot, cases.ADDRESS])
        run = derivatives.differentiate.sized(self._work(1))
        scale = run(semiring, program, arena, *given, address, weights, tables)
        total = arena.item(self.layout.result.start)
        gradient = arena[program.inputs : 2 * program.inputs].copy()
        self.arenas.give_back(arena, packed)
        return scale, total, gradient

    def _assign(self, semiring: Semiring, given: Cases, uniforms: Floats) -> tuple[Floats, Ints]:
        count, draws, _ = uniforms.shape
        log_p = np.empty(count)
        states = np.zeros((count, draws, len(self.layout.shapes.cards)), dtype=np.int32)
        tables = self._pack(semiring)
        arena = self.arenas.take(semiring, tables)
        run = cases.assign.sized(self._work(count) + count * draws * self.layout.trace_work)
        run(semiring, self.layout.program, arena, *given, uniforms, log_p, states)
        self.arenas.give_back(arena, tables)
        return log_p, states

    def _evaluate(self, semiring: Semiring, given: Cases) -> tuple[float, Floats]:
        tables = self._pack(semiring)
        arena = self.arenas.take(semiring, tables)
        scale = cases.evaluate.sized(self._work(1))(semiring, self.layout.program, arena, *given)
        result = arena[self.layout.result].copy()
        self.arenas.give_back(arena, tables)
        return scale, result

    def _work(self, count: int) -> int:
        return 6 * self.layout.products * -(-count // self.layout.lanes)


def _steps_above(steps: Ints, inputs: Sequence[int]) -> Ints:
    """The steps on the paths from some inputs to the result, in order."""
    readers = np.full(2 * len(steps) + 1, -1)
    readers[steps["a_id"]] = readers[steps["b_id"]] = np.arange(len(steps))
    above = np.zeros(len(steps), dtype=bool)
    for tensor in inputs:
        while (step := readers.item(tensor)) >= 0 and not above[step]:
            above[step], tensor = True, len(steps) + 1 + step
    return steps[above]
