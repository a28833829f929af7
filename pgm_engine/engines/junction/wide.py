"""The engine of a wide model. It answers as `Engine` does, a case at a time, by combining slices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import add

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log, log_sum
from pgm_engine.engines.junction.blas import one_blas_thread
from pgm_engine.engines.junction.engine import Arenas, Cases
from pgm_engine.engines.junction.folding import fold
from pgm_engine.engines.junction.pieces import Passes
from pgm_engine.engines.junction.slicing import WideLayout
from pgm_engine.kernels.junction import cases, ranking, wide
from pgm_engine.kernels.junction.cases import ADDRESS, CELLS, POSTERIOR
from pgm_engine.kernels.semiring import (
    LOG_SUM,
    MAX_SUM,
    SAFE,
    SUM_PRODUCT,
    TINY,
    Semiring,
    is_linear,
    one,
    zero,
)

_NO_RANGES = np.empty((0, 3))
Weighted = tuple[float, Floats]
"""The logarithm of some slices' sum, and a posterior given those slices."""
Ranked = tuple[Floats, Ints]
"""Log-probabilities (n,), best first, and their states (n, variables)."""


class WideEngine:
    """A case's `likelihoods` are logarithms of at most 0, and lie as in the layout, with a 0 after them."""

    def __init__(self, arenas: Arenas, tables: Sequence[Floats], log_divisors: Sequence[float] = ()) -> None:
        layout = arenas.layout
        assert isinstance(layout, WideLayout)
        self.layout, self.arenas, self._log_divisor = layout, arenas, math.fsum(log_divisors)
        self._tables = self._linear = layout.pack(tables)
        first = len(layout.shapes.likelihoods)
        if log_divisors:
            self._linear = _exp(log(self._tables) - np.repeat(log_divisors, layout.sizes[first:]))
        self._least = _least(self._linear, layout.addresses[first:])
        self._starts = np.array(layout.addresses[:first], dtype=np.intp) - layout.table_cells
        self._unsliced: dict[bool, Floats] = {}

    def propagate(
        self, given: Cases, width: int = 0, semiring: Semiring = SUM_PRODUCT
    ) -> tuple[Floats, Floats]:
        """log P(evidence) (cases,) and the posteriors that the slots ask for (cases, width)."""
        log_p, posteriors = np.empty(len(given.soft)), np.zeros((len(given.soft), width))
        asked = given.slots[given.slots[:, POSTERIOR] >= 0]
        owners = np.repeat(np.arange(len(asked)), asked[:, CELLS])
        within = np.arange(len(owners)) - (asked[:, CELLS].cumsum() - asked[:, CELLS])[owners]
        for case in range(len(log_p)):
            scale, likelihoods = self._likelihoods(given, case)
            job = partial(self._posterior, semiring, likelihoods, self._wanted(given, False))
            log_z, shares = fold(job, _mixed, self.layout)
            log_p[case] = log_z + scale
            if log_z > -np.inf and len(asked):
                shares = shares[asked[owners, ADDRESS] - self.layout.table_cells + within]
                # Each is divided by its own sum, so that rounding cannot take a certainty off 1.
                posteriors[case, asked[owners, POSTERIOR] + within] = (
                    shares / np.bincount(owners, shares)[owners]
                )
        return log_p, posteriors

    def joint(self, given: Cases) -> tuple[float, Floats]:
        """For one case, log P(evidence) and the flat posterior of the variables that the layout keeps."""
        scale, likelihoods = self._likelihoods(given, 0)
        log_z, table = fold(partial(self._posterior, SUM_PRODUCT, likelihoods, None), _mixed, self.layout)
        return log_z + scale, table

    def maximise(self, given: Cases) -> tuple[Floats, Ints]:
        """For one case, the best explanation: its log-probability (1,) and states (1, variables)."""
        log_p, states = self.k_best(given, 1)
        return (log_p, states) if len(log_p) else (np.array([-np.inf]), states)

    def k_best(self, given: Cases, k: int) -> Ranked:
        """For one case, the `k` or fewer best assignments. For more than one, all messages must be stored."""
        scale, likelihoods = self._likelihoods(given, 0)
        log_p, states = fold(partial(self._ranked, likelihoods, k), partial(_best, k), self.layout)
        return log_p + scale, states

    def draw(self, given: Cases, uniforms: Floats) -> tuple[Floats, Ints]:
        """For one case, log P(evidence) (1,) and states drawn with `uniforms` (1, draws, variables).

        A draw first picks its slice, with the number of a sliced variable.
        """
        layout, (scale, likelihoods) = self.layout, self._likelihoods(given, 0)
        states, chosen = np.zeros(uniforms.shape, dtype=np.int32), np.zeros(uniforms.shape[1], dtype=np.intp)
        log_z = np.array(fold(partial(self._log_z, likelihoods), add, layout))
        if layout.sliced and log_z.max() > -np.inf:
            bounds = np.exp(log_z - log_z.max()).cumsum()
            chosen = np.searchsorted(bounds / bounds[-1], uniforms[0, :, layout.sliced[0]], side="right")
        for number in np.unique(chosen).tolist():
            semiring = SUM_PRODUCT if log_z[number] - self._log_divisor >= math.log(SAFE) else LOG_SUM
            with one_blas_thread(), self._loaded(semiring, likelihoods, number) as passes:
                passes.collect()
                states[0, chosen == number] = layout.widen(
                    passes.trace(uniforms[0, chosen == number]), number
                )
        return log_sum(log_z[None]) + scale, states

    def differentiate(
        self, semiring: Semiring, given: Cases, slot: int, weights: Floats, tables: bool
    ) -> tuple[float, float, Floats]:
        """As `Engine.differentiate`. It has no exponents, whose bound does not cover cells that are zero."""
        scale, likelihoods = self._likelihoods(given, 0)
        job = partial(self._gradient, semiring, likelihoods, self._wanted(given, tables), slot, weights)
        plus: Callable[[Floats, Floats], Floats] = np.add if is_linear(semiring) else np.logaddexp
        sums = fold(job, plus, self.layout)
        return scale, float(sums[-1]), sums[:-1]

    def _likelihoods(self, given: Cases, case: int) -> tuple[float, Floats]:
        """The logarithm of what a case's likelihoods have been divided by, and those likelihoods."""
        slots, logs = given.slots.copy(), np.zeros(self.layout.input_cells - self.layout.table_cells + 1)
        slots[:, ADDRESS] = self._starts
        return cases.load_logs.sized(len(logs))(logs, slots, given.codes, given.soft, case), logs

    def _wanted(self, given: Cases, tables: bool) -> Flags:
        """(tensors,) what to differentiate."""
        wanted = np.zeros(len(self.layout.inner.sizes), dtype=bool)
        wanted[: len(self.layout.sizes)] = tables
        wanted[: len(given.slots)] = given.slots[:, POSTERIOR] >= 0
        wide.mark_results.sized(len(wanted))(self.layout.inner.program, wanted)
        return wanted

    @contextmanager
    def _loaded(
        self, semiring: Semiring, likelihoods: Floats, number: int, exponents: bool = False
    ) -> Iterator[Passes]:
        """An arena that holds one slice's inputs."""
        layout, linear, ranges = self.layout, is_linear(semiring), _NO_RANGES
        sources, cells = layout.sources(number), layout.inner.table_cells
        if (tables := self._unsliced.get(linear)) is None:
            tables = self._linear[sources[:cells]] if linear else log(self._tables[sources[:cells]])
            if not layout.sliced:
                self._unsliced[linear] = tables
        likelihoods = _exp(likelihoods) if linear else likelihoods
        if exponents:
            ranges = np.zeros((len(layout.inner.sizes), 3))
            ranges[: len(layout.sizes) + 1, wide.LEAST] = np.concatenate(
                [_least(likelihoods, self._starts), self._least, [1]]
            )
        arena = self.arenas.take(semiring, tables)
        arena[cells : len(sources)] = likelihoods[sources[cells:] - layout.table_cells]
        yield Passes(layout.pieces, semiring, arena, ranges)
        self.arenas.give_back(arena, tables)

    def _posterior(
        self, semiring: Semiring, likelihoods: Floats, wanted: Flags | None, number: int
    ) -> Weighted:
        """One slice's posterior of the `wanted` likelihoods' cells, or with None, of the kept variables.

        It is worked out again in logarithms unless underflow provably changed next to nothing.
        """
        layout, linear = self.layout, is_linear(semiring)
        with self._loaded(semiring, likelihoods, number, linear) as passes, np.errstate(all="ignore"):
            result, (_, exponents, raised) = passes.collect(), passes.ranges.T
            total = float(result.sum() if linear else log_sum(result))
            if total == zero(semiring):
                return -np.inf, np.zeros(1)
            log_z, error = total, 0.0
            if linear:
                log_z = math.log(total) - math.log(2) * exponents.sum() + self._log_divisor
            needed = np.zeros(len(layout.inner.sizes), dtype=bool) if wanted is None else wanted.copy()
            if raised.any():  # the bound on the error takes the messages' derivatives
                needed[len(layout.sizes) + 1 :] = True
            if needed[-1]:
                error = passes.distribute(1 / total if linear else -total, needed)
            if wanted is None:
                shares = result / total if linear else np.exp(result - total)
            else:
                cells, inputs = self._cells(wanted, layout.inner.table_cells), layout.inner.program.inputs
                values, derivatives = passes.arena[cells], passes.arena[cells + inputs]
                shares = np.zeros(len(likelihoods))
                shares[layout.sources(number)[cells] - layout.table_cells] = (
                    values * derivatives if linear else np.exp(values + derivatives)
                )
        if linear and not (error < TINY / SAFE and np.isfinite(shares).all()):
            return self._posterior(LOG_SUM, likelihoods, wanted, number)
        if error:
            shares[shares < 2 * error] = 0  # what was impossible stays so
        return log_z, shares

    def _cells(self, wanted: Flags, start: int = 0) -> Ints:
        """Where the wanted inputs lie in an arena, from `start` on."""
        return start + np.flatnonzero(wanted[self.layout.owners[start:]])

    def _log_z(self, likelihoods: Floats, number: int) -> list[float]:
        return [self._posterior(SUM_PRODUCT, likelihoods, None, number)[0]]

    def _ranked(self, likelihoods: Floats, k: int, number: int) -> Ranked:
        inner = self.layout.inner
        with self._loaded(MAX_SUM, likelihoods, number) as passes:
            log_p, states = passes.collect(), np.empty((k, len(inner.shapes.cards)), dtype=np.int32)
            if (n := int(log_p[0] > -np.inf)) and k == 1:
                states[:] = passes.trace(np.empty((1, 0)))
            elif n:
                log_p = np.empty(k)
                n = ranking.rank.sized(2 * k * inner.trace_work)(inner.program, passes.arena, log_p, states)
        return log_p[:n], self.layout.widen(states[:n], number)

    def _gradient(
        self, semiring: Semiring, likelihoods: Floats, wanted: Flags, slot: int, weights: Floats, number: int
    ) -> Floats:
        """One slice's derivatives, laid out as the inputs, and last its sum."""
        layout, sources, cells = self.layout, self.layout.sources(number), self._cells(wanted)
        sums, own = np.full(layout.input_cells + 1, zero(semiring)), layout.owners == slot
        with self._loaded(semiring, likelihoods, number) as passes:
            times = np.multiply if is_linear(semiring) else np.add
            weighed = passes.arena[: len(own)]
            weighed[own] = times(weighed[own], weights[sources[own] - layout.addresses[slot]])
            sums[-1] = passes.collect()[0]
            passes.distribute(one(semiring), wanted, at_zeros=True)
            sums[sources[cells]] = passes.arena[cells + layout.inner.program.inputs]
        return sums


def _exp(logs: Floats) -> Floats:
    """What would underflow is held at TINY, so that only a true zero is zero."""
    return np.where(logs > -np.inf, np.exp(np.maximum(logs, math.log(TINY))), 0.0)


def _least(flat: Floats, starts: Sequence[int] | Ints) -> Floats:
    """The least cell that is not zero, of each of some tensors that lie end to end."""
    return np.minimum.reduceat(np.where(flat > 0, flat, 1.0), starts) if len(starts) else np.empty(0)


def _mixed(first: Weighted, second: Weighted) -> Weighted:
    if min(first[0], second[0]) == -np.inf:
        return first if second[0] == -np.inf else second
    (low, minor), (high, major) = sorted((first, second), key=lambda part: part[0])
    odds = math.exp(low - high)
    return high + math.log1p(odds), (major + odds * minor) / (1 + odds)


def _best(k: int, first: Ranked, second: Ranked) -> Ranked:
    log_p, states = np.concatenate([first[0], second[0]]), np.concatenate([first[1], second[1]])
    order = np.argsort(-log_p, kind="stable")[:k]
    return log_p[order], states[order]
