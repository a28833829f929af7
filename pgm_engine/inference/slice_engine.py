"""A dynamic network on the junction-tree engine: the plan of one step, repeated (Murphy, 2002)."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from itertools import pairwise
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
        seed = int(rng.integers(2**63)) if rng else None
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
        self.softened, start = [], 0
        for slot, (name, place) in zip(self.slots[1:], plan.places.items(), strict=True):
            slot[POSTERIOR] = place.start
            if name not in engine.leaves:
                slot[CODE] = data.columns.get(name, -1)
            if name in data.soft or (name in engine.leaves and engine.leaves[name].has_data(data)):
                self.softened.append(name)
                slot[SOFT], start = start, start + place.stop - place.start

    def forward(self, history: Floats = _NO_ROWS, filtered: Floats = _NO_ROWS) -> tuple[Floats, None]:
        log_p, self._outset = np.zeros(len(self.beliefs)), (self.beliefs.copy(), filtered is _NO_ROWS)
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
            last = draw_states(self.ring, self.beliefs, rng.random(len(self.beliefs)) if rng else None)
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

    def _rows(self, history: Any, block: Block) -> Any:
        return history[block.rows.start - self.first : block.rows.stop - self.first]

    def _inputs(self, block: Block) -> tuple[Semiring, Any, Floats, Floats, Ints, Ints, Floats, Ints, bool]:
        codes, soft = self._evidence(block)
        if self.data.values and not is_linear(self.ring) and has_outlier(soft):
            # An outlier keeps its digits only if it is measured against cells that some path goes through.
            soft[self._rows(self._ruled_out, block)] = -np.inf
        step = self.ring, self.plan.layout.program, self.arena, self.engine.tables[is_linear(self.ring)]
        return *step, self.slots, codes, soft, block.bounds, block.opens

    def _evidence(self, block: Block) -> tuple[Ints, Floats]:
        data, leaves = self.data, self.engine.leaves
        parts = [
            leaves[name].log_likelihood(data, block) if name in leaves else data.soft[name]
            for name in self.softened
        ]
        soft = np.ascontiguousarray(np.hstack([*parts, np.empty((block.size, 0))]))
        return data.codes[:, block.rows].astype(np.int32, order="C"), soft

    @cached_property
    def _ruled_out(self) -> Flags:
        """(rows, cells of `soft`) found by counting paths, in stretches too short to underflow."""
        plan, (beliefs, whole) = self.plan, self._outset
        size = int(600 / math.log(2 * math.prod(plan.slice.cards))) + 1
        step = LOG_SUM, plan.layout.program, self.arena, _flags(self.engine.tables[False]), self.slots
        edges = [*(self.first + self.span.blocks[0].bounds[:-1]).tolist(), self.stop]
        cells = np.r_[tuple(plan.places[name] for name in self.softened)]
        found = np.empty((self.stop - self.first, len(cells)), dtype=bool)

        def count(block: Block, belief: Floats, pulls: Floats | None = None) -> Floats:
            (codes, soft), belief = self._evidence(block), _flags(belief)
            given = *step, codes, _flags(soft), block.bounds, block.opens
            history, shares = np.empty((block.size, belief.size)), np.zeros((block.size, plan.width))
            log_p = np.zeros(1)
            slices.forward.sized(self.work)(*given, belief, history, shares, log_p, 0.0)
            if pulls is not None and log_p[0] > -np.inf:
                slices.backward.sized(self.work)(*given, pulls, history, shares, np.ones(1), np.empty((2, 0)))
            self._rows(found, block)[:] = shares[:, cells] == 0
            return belief

        for belief, start, stop in zip(beliefs[:, None], edges, edges[1:], strict=False):
            cuts, opens = [*range(start, stop, size), stop], self.span.blocks[0].opens
            blocks = [
                Block(slice(a, b), np.array([0, b - a]), opens and a == start) for a, b in pairwise(cuts)
            ]
            entering, pulls = [belief], np.zeros(belief.shape)
            for block in blocks:
                entering.append(count(block, entering[-1]))
            for block, before in reversed(list(zip(blocks, entering, strict=False))) if whole else ():
                count(block, before, pulls := _flags(pulls))
        return found


def _flags(logs: Floats) -> Floats:
    """The logarithm of 1 wherever something is possible."""
    return np.ascontiguousarray(np.where(logs > -np.inf, 0.0, -np.inf))
