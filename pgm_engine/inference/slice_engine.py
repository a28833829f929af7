"""A dynamic network on the junction-tree engine: the plan of one step, repeated (Murphy, 2002)."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log
from pgm_engine.data.dataset import Dataset
from pgm_engine.inference.engine import Arenas
from pgm_engine.inference.layout import Layout, Shapes
from pgm_engine.inference.leaf import has_outlier
from pgm_engine.inference.schedule import Scope
from pgm_engine.inference.sequence_engine import (
    Marginals,
    SequenceEngine,
    add_up,
    sequence_bounds,
    sequence_weights,
)
from pgm_engine.inference.spans import Block, OutOfRangeError, Span, block_rows, spans
from pgm_engine.inference.transitions import draw_states, in_ring
from pgm_engine.inference.two_slice import Tables, TwoSlice
from pgm_engine.kernels import slices
from pgm_engine.kernels.cases import CODE, POSTERIOR, SOFT
from pgm_engine.kernels.semiring import LOG_SUM, MAX_SUM, SUM_PRODUCT, Semiring, is_linear, one
from pgm_engine.model import DynamicNetwork
from pgm_engine.resources import parallel_map

T = TypeVar("T")

_NO_ROWS = np.empty((0, 0))
_COUNTED_ROWS = 16
"""Over so few steps, no cell's share of the possible paths can underflow."""


class SlicePlan:
    """The layout of one step. `joints` names further sets of state nodes to observe or to ask about."""

    name = "junction_tree"

    def __init__(
        self, model: DynamicNetwork, joints: Mapping[str, Scope] | None = None, effort: float = 30
    ) -> None:
        self.slice = step = model.derived(TwoSlice)
        self.scopes = {name: (v,) for v, name in enumerate(step.state)} | step.leaves | dict(joints or {})
        shapes = Shapes(
            step.cards, (step.before, *self.scopes.values()), tuple(step.scopes), keep=step.interface
        )
        self.layout = layout = Layout(shapes, shapes.order(effort))  # it runs at every step, so search hard
        self.arenas, self.bytes = Arenas(layout), layout.bytes
        self.belief_cells, *sizes = layout.sizes[: len(shapes.likelihoods)]
        starts = np.cumsum([0, *sizes]).tolist() if sum(sizes) < 2**62 else [0] * (len(sizes) + 1)
        self.places = {name: slice(a, b) for name, a, b in zip(self.scopes, starts, starts[1:], strict=False)}
        """Where each posterior lies in a row of them all."""
        self.width = sum(sizes)
        self.row_cells = self.belief_cells + self.width
        self.cost = 1.35 * layout.cost + 10 * self.width + 150
        """Rough nanoseconds to smooth one step."""

    def bind(self, cpds: Mapping[str, Any], do: Collection[str] = ()) -> SliceEngine:
        return SliceEngine(self, cpds, do)


class SliceEngine(SequenceEngine):
    name = "junction_tree"

    def __init__(self, plan: SlicePlan, cpds: Mapping[str, Any], do: Collection[str] = ()) -> None:
        self.plan, self.leaves = plan, plan.slice.bind_leaves(cpds)
        tables = plan.slice.tables(cpds, do)
        linear = np.stack([plan.layout.pack(part) for part in tables])
        self.tables = {True: linear, False: log(linear)}
        self.log_least = min(sum(math.log(t.min(initial=1, where=t > 0)) for t in part) for part in tables)

    def score(self, data: Dataset) -> Floats:
        return self._each(data, SUM_PRODUCT, lambda run: run.forward())[0]

    def marginals(self, data: Dataset, smooth: bool) -> tuple[Floats, Marginals]:
        out = np.empty((len(data), self.plan.width))
        log_p = self._each(
            data, SUM_PRODUCT, lambda run: run.smooth(out) if smooth else run.forward(filtered=out)
        )[0]
        return log_p, lambda name: out[:, self.plan.places[name]]

    def expect(self, data: Dataset) -> tuple[Floats, dict[str, Floats]]:
        log_p, counts, leaves = self.counts(data)
        return log_p, self.plan.slice.statistics(counts) | leaves

    def counts(self, data: Dataset) -> tuple[Floats, Tables, dict[str, Floats]]:
        """As `expect`, with the counts of the step's tables apart from the leaves' statistics."""
        log_p, parts = self._each(data, SUM_PRODUCT, lambda run: run.smooth(None))
        total = add_up([{"": np.zeros(self.tables[True].shape)}, *filter(None, parts)])
        return log_p, Tables(*map(self.plan.layout.unpack, total.pop(""))), total

    def paths(
        self, data: Dataset, draws: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, dict[str, Ints]]:
        names = self.plan.slice.state
        paths = np.zeros((draws, len(data), len(names)), dtype=np.int32)
        seed = rng and int(rng.integers(2**63))
        log_p = self._each(data, SUM_PRODUCT if rng else MAX_SUM, lambda run: run.retrace(paths, seed))[0]
        return log_p, {name: paths[:, :, v] for v, name in enumerate(names)}

    def advance(self, step: Dataset, log_belief: Floats | None) -> tuple[float, Floats, Marginals]:
        span, out = (
            Span(np.arange(1), [Block(slice(0, 1), np.arange(2), log_belief is None)]),
            np.empty((1, self.plan.width)),
        )

        def job(run: _Run) -> tuple[Floats, Floats]:
            if log_belief is not None:
                run.beliefs[0] = in_ring(run.ring, log_belief)
            return run.forward(filtered=out)[0], log(run.beliefs[0]) if is_linear(run.ring) else run.beliefs[
                0
            ]

        log_p, belief = self._attempt(step, span, SUM_PRODUCT, job)
        return float(log_p[0]), belief, lambda name: out[:, self.plan.places[name]]

    def _each(
        self, data: Dataset, ring: Semiring, job: Callable[[_Run], tuple[Floats, T]]
    ) -> tuple[Floats, list[T]]:
        bounds = sequence_bounds(data)
        log_p = np.zeros(len(bounds) - 1)

        def work(span: Span) -> T:
            log_p[span.sequences], found = self._attempt(data, span, ring, job)
            return found

        return log_p, parallel_map(
            work, spans(bounds, block_rows(len(data), self.plan.cost / 4, self.plan.width + 1))
        )

    def _attempt(self, data: Dataset, span: Span, ring: Semiring, job: Callable[[_Run], T]) -> T:
        arena = self.plan.arenas.take(ring, np.empty(0))
        try:
            return job(_Run(self, ring, arena, data, span))
        except OutOfRangeError:
            return job(_Run(self, LOG_SUM, arena, data, span))
        finally:
            self.plan.arenas.give_back(arena, np.empty(0))


class _Run:
    """One span in one semiring."""

    def __init__(self, engine: SliceEngine, ring: Semiring, arena: Floats, data: Dataset, span: Span) -> None:
        self.engine, self.ring, self.arena, self.data, self.span = engine, ring, arena, data, span
        plan = self.plan = engine.plan
        arena[plan.layout.unit] = one(ring)
        self.first, self.stop = span.blocks[0].rows.start, span.blocks[-1].rows.stop
        self.work = 10 * len(data) * plan.layout.products
        self.beliefs = np.empty((len(span.sequences), plan.belief_cells))
        self.beliefs[:] = in_ring(ring, log(np.arange(plan.belief_cells) == 0))
        self.slots = np.full((len(plan.scopes) + 1, 5), -1)
        self.slots[:, 0], self.slots[:, 1] = (
            plan.layout.addresses[: len(self.slots)],
            plan.layout.sizes[: len(self.slots)],
        )
        self._ruled_out: dict[int, Flags] = {}
        self.softened, start = [], 0
        for slot, (name, place) in zip(self.slots[1:], plan.places.items(), strict=True):
            slot[POSTERIOR] = place.start
            if name not in engine.leaves:
                slot[CODE] = data.columns.get(name, -1)
            if name in data.soft or (name in engine.leaves and engine.leaves[name].has_data(data)):
                self.softened.append(name)
                slot[SOFT], start = start, start + place.stop - place.start

    def forward(self, history: Floats = _NO_ROWS, filtered: Floats = _NO_ROWS) -> tuple[Floats, None]:
        log_p = np.zeros(len(self.beliefs))
        for block in self.span.blocks:
            kept = (self.beliefs, self._rows(history, block), filtered[block.rows])
            if not slices.forward.sized(self.work)(*self._inputs(block), *kept, log_p, self.engine.log_least):
                raise OutOfRangeError
        return log_p, None

    def smooth(self, out: Floats | None) -> tuple[Floats, dict[str, Floats]]:
        """Fill `out` with posteriors; or without it, return statistics, with the tables' counts under ""."""
        history = np.empty((self.stop - self.first, self.plan.belief_cells))
        log_p = self.forward(history)[0]
        if log_p.min() == -np.inf:
            return log_p, {}
        pulls = np.full(self.beliefs.shape, one(self.ring))
        weights = sequence_weights(self.data)[self.span.sequences] if out is None else np.ones(len(pulls))
        statistics = {"": np.zeros((2, self.plan.layout.table_cells if out is None else 0))}
        for block in reversed(self.span.blocks):
            rows = np.empty((block.size, self.plan.width)) if out is None else out[block.rows]
            slices.backward.sized(self.work)(
                *self._inputs(block), pulls, self._rows(history, block), rows, weights, statistics[""]
            )
            for name, leaf in self.engine.leaves.items() if out is None else ():
                statistics = add_up(
                    [statistics, leaf.statistics(self.data, block, rows[:, self.plan.places[name]])]
                )
        return log_p, statistics

    def retrace(self, paths: Ints, seed: int | None) -> tuple[Floats, None]:
        history, step = np.empty((self.stop - self.first, self.plan.belief_cells)), self.plan.slice
        log_p = self.forward(history)[0]
        if log_p.min() == -np.inf:
            return log_p, None
        rng = None if seed is None else np.random.default_rng([seed, self.first])
        states = np.zeros((len(self.beliefs), len(paths), len(step.cards) + 1), dtype=np.int64)
        for draw in range(len(paths)):
            last = draw_states(self.ring, self.beliefs, rng and rng.random(len(self.beliefs)))
            for v in reversed(step.interface):
                last, states[:, draw, v] = np.divmod(last, step.cards[v])
        for block in reversed(self.span.blocks):
            shape = len(paths), block.size
            uniforms = rng.random((*shape, len(step.cards))) if rng else np.empty((*shape, 0))
            found = np.empty((*shape, len(step.state)), dtype=np.int32)
            interface = np.array(step.interface, dtype=np.int64)
            slices.retrace.sized(self.work)(
                *self._inputs(block), states, self._rows(history, block), uniforms, interface, found
            )
            paths[:, block.rows] = found
        return log_p, None

    def _rows(self, history: Floats, block: Block) -> Floats:
        return history[block.rows.start - self.first : block.rows.stop - self.first]

    def _inputs(self, block: Block) -> tuple[Semiring, Any, Floats, Floats, Ints, Ints, Floats, Ints, bool]:
        data, leaves = self.data, self.engine.leaves
        parts = [
            leaves[name].log_likelihood(data, block) if name in leaves else data.soft[name]
            for name in self.softened
        ]
        soft = np.hstack([*parts, np.empty((block.size, 0))])
        codes = data.codes[:, block.rows].astype(np.int32, order="C")
        tables = self.engine.tables[is_linear(self.ring)]
        if self.data.values and not is_linear(self.ring) and has_outlier(soft):
            if block.rows.start not in self._ruled_out:  # on the way forwards, so the beliefs are the block's
                self._ruled_out[block.rows.start] = self._unreachable(block, codes, soft)
            soft[self._ruled_out[block.rows.start]] = -np.inf
        return (
            self.ring,
            self.plan.layout.program,
            self.arena,
            tables,
            self.slots,
            codes,
            np.ascontiguousarray(soft),
            block.bounds,
            block.opens,
        )

    def _unreachable(self, block: Block, codes: Ints, soft: Floats) -> Flags:
        """The cells of `soft` that no path leads to. An outlier must not be measured against those."""

        def flags(logs: Floats) -> Floats:
            return log(np.ascontiguousarray(logs > -np.inf, dtype=np.float64))

        step = LOG_SUM, self.plan.layout.program, self.arena, flags(self.engine.tables[False]), self.slots
        possible, shares = flags(soft), np.zeros((block.size, self.plan.width))
        for belief, start, stop in zip(self.beliefs[:, None], block.bounds, block.bounds[1:], strict=False):
            for first in range(start, stop, _COUNTED_ROWS):
                rows, belief = np.array([first, min(first + _COUNTED_ROWS, stop)]), flags(belief)
                given = codes, possible, rows, block.opens and bool(first == start)
                slices.forward.sized(self.work)(*step, *given, belief, _NO_ROWS, shares, np.zeros(1), 0.0)
        return np.hstack([shares[:, self.plan.places[name]] == 0 for name in self.softened])
