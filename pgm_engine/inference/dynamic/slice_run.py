"""The junction-tree kernels' passes over one span of sequences."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, log
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.chain.spans import Block, Span
from pgm_engine.engines.chain.transitions import draw_states, in_semiring
from pgm_engine.engines.chain.underflow import Attempt, OutOfRangeError, require_alike
from pgm_engine.inference.dynamic.base import add_up, sequence_weights
from pgm_engine.kernels.junction import slices
from pgm_engine.kernels.semiring import LOG_SUM, Semiring, is_linear, one
from pgm_engine.lowering.leaf import has_outlier
from pgm_engine.resources import require_memory

if TYPE_CHECKING:
    from pgm_engine.inference.dynamic.slice_engine import SliceEngine

TABLES = ""
"""Among statistics, the key of the (2, cells) counts of step 0's tables and of the later steps'."""
_NO_ROWS = np.empty((0, 0))


class SliceRun:
    """One attempt at a span."""

    def __init__(
        self, engine: SliceEngine, attempt: Attempt, arena: Floats, data: Dataset, span: Span
    ) -> None:
        self.engine, self.attempt, self.arena, self.data, self.span = engine, attempt, arena, data, span
        semiring = self.semiring = attempt.semiring
        plan = self.plan = engine.plan
        arena[plan.layout.unit] = one(semiring)
        self.first, self.stop = span.blocks[0].rows.start, span.blocks[-1].rows.stop
        self.work = 10 * span.blocks[0].size * plan.layout.products
        self.beliefs = np.empty((len(span.sequences), plan.belief_cells))
        self.beliefs[:] = in_semiring(semiring, log(np.arange(plan.belief_cells) == 0))
        self.softened, inputs = [], [(-1, False, -1)]  # the first input is the belief
        for name, place in plan.places.items():
            leaf = name in engine.leaves
            if soft := name in data.soft or (leaf and data.has(name)):
                self.softened.append(name)
            inputs.append((-1 if leaf else data.columns.get(name, -1), soft, place.start))
        self.slots = plan.layout.slots(inputs)

    def forward(self, history: Floats = _NO_ROWS, filtered: Floats = _NO_ROWS) -> tuple[Floats, None]:
        log_p, self._outset = np.zeros(len(self.beliefs)), (self.beliefs.copy(), filtered is _NO_ROWS)
        for block in self.span.blocks:
            kept = (self.beliefs, self._rows(history, block), filtered[block.rows])
            probed = filtered[block.rows].copy() if self.attempt.follows_probe else None
            guard = self.engine.log_least if self.attempt.strict else np.inf, self.attempt.floor
            if not slices.forward.sized(self.work)(*self._inputs(block), *kept, log_p, *guard):
                raise OutOfRangeError
            if probed is not None:
                require_alike(probed, filtered[block.rows])
        return log_p, None

    def smooth(self, out: Floats | None) -> tuple[Floats, dict[str, Floats]]:
        """Fill `out` with posteriors; or without it, return statistics."""
        history = np.empty((self.stop - self.first, self.plan.belief_cells))
        log_p = self.forward(history)[0]
        if log_p.min() == -np.inf or self.attempt.floor:
            return log_p, {}
        beta = np.full(self.beliefs.shape, one(self.semiring))
        weights = sequence_weights(self.data)[self.span.sequences] if out is None else np.ones(len(beta))
        statistics = {TABLES: np.zeros((2, self.plan.layout.table_cells if out is None else 0))}
        for block in reversed(self.span.blocks):
            rows = np.empty((block.size, self.plan.width)) if out is None else out[block.rows]
            slices.backward.sized(self.work)(
                *self._inputs(block), beta, self._rows(history, block), rows, weights, statistics[TABLES]
            )
            if out is None:
                for name, leaf in self.engine.leaves.items():
                    counts = leaf.statistics(self.data, block, rows[:, self.plan.places[name]])
                    statistics = add_up([statistics, counts])
        return log_p, statistics

    def retrace(self, paths: Ints, seed: int | None) -> tuple[Floats, None]:
        history, step = np.empty((self.stop - self.first, self.plan.belief_cells)), self.plan.slice
        log_p = self.forward(history)[0]
        if log_p.min() == -np.inf or self.attempt.floor:
            return log_p, None
        rng = None if seed is None else np.random.default_rng([seed, self.first])
        states = np.zeros((len(self.beliefs), len(paths), len(step.cards) + 1), dtype=np.int64)
        for draw in range(len(paths)):
            last = draw_states(self.semiring, self.beliefs, rng.random(len(self.beliefs)) if rng else None)
            for v in reversed(step.interface):
                last, states[:, draw, v] = np.divmod(last, step.cards[v])
        for block in reversed(self.span.blocks):
            shape = len(paths), block.size
            uniforms = rng.random((*shape, len(step.cards))) if rng else np.empty((*shape, 0))
            traced = np.empty((*shape, len(step.state)), dtype=np.int32)
            interface = np.array(step.interface, dtype=np.int64)
            slices.retrace.sized(self.work + 10 * traced.size * max(step.cards, default=1))(
                *self._inputs(block), states, self._rows(history, block), uniforms, interface, traced
            )
            paths[:, block.rows] = traced
        return log_p, None

    def _rows(self, history: Any, block: Block) -> Any:
        return history[block.rows.start - self.first : block.rows.stop - self.first]

    def _inputs(self, block: Block) -> tuple[Semiring, Any, Floats, Floats, Ints, Ints, Floats, Ints, bool]:
        codes, soft = self._evidence(block)
        if self.data.values and not is_linear(self.semiring) and has_outlier(soft):
            # An outlier keeps its digits only if it is measured against cells that some path goes through.
            soft[self._rows(self._ruled_out, block)] = -np.inf
        step = (
            self.semiring,
            self.plan.layout.program,
            self.arena,
            self.engine.tables[is_linear(self.semiring)],
        )
        return *step, self.slots, codes, soft, block.bounds, block.opens

    def _evidence(self, block: Block) -> tuple[Ints, Floats]:
        data, leaves = self.data, self.engine.leaves
        parts = [
            leaves[name].log_likelihood(data, block) if name in leaves else data.soft[name][block.rows]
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
        needed = (self.stop - self.first) * (len(cells) + (8 * plan.belief_cells + 500) // size)
        require_memory(
            needed * min(self.engine.room.tasks, len(sequence_weights(self.data))),
            self.engine.room.spare,
            "weighing an extreme outlier",
        )
        ruled_out = np.empty((self.stop - self.first, len(cells)), dtype=bool)

        def count(block: Block, belief: Floats, beta: Floats | None = None) -> Floats:
            (codes, soft), belief = self._evidence(block), _flags(belief)
            given = *step, codes, _flags(soft), block.bounds, block.opens
            history, shares = np.empty((block.size, belief.size)), np.zeros((block.size, plan.width))
            log_p = np.zeros(1)
            slices.forward.sized(self.work)(*given, belief, history, shares, log_p, 0.0, 0.0)
            if beta is not None and log_p[0] > -np.inf:
                slices.backward.sized(self.work)(*given, beta, history, shares, np.ones(1), np.empty((2, 0)))
            self._rows(ruled_out, block)[:] = shares[:, cells] == 0
            return belief

        for belief, start, stop in zip(beliefs[:, None], edges, edges[1:], strict=False):
            cuts, opens = [*range(start, stop, size), stop], self.span.blocks[0].opens
            blocks = [
                Block(slice(a, b), np.array([0, b - a]), opens and a == start) for a, b in pairwise(cuts)
            ]
            entering, beta = [belief], np.zeros(belief.shape)
            for block in blocks:
                entering.append(count(block, entering[-1]))
            if whole:
                for block, before in reversed(list(zip(blocks, entering, strict=False))):
                    beta = _flags(beta)
                    count(block, before, beta)
        return ruled_out


def _flags(logs: Floats) -> Floats:
    """The logarithm of 1 wherever something is possible."""
    return np.ascontiguousarray(np.where(logs > -np.inf, 0.0, -np.inf))
