"""A dynamic network on the junction-tree engine: the plan of one step, repeated (Murphy, 2002)."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.chain.spans import Block, Span, block_rows, most_block_rows, one_step, spans
from pgm_engine.engines.chain.transitions import in_semiring
from pgm_engine.engines.chain.underflow import OutOfRangeError, in_range
from pgm_engine.engines.junction.engine import Arenas
from pgm_engine.engines.junction.layout import Layout, Shapes
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.inference.dynamic.base import (
    Marginals,
    Predict,
    SequenceEngine,
    add_up,
    sequence_bounds,
)
from pgm_engine.inference.dynamic.memory import Footprint
from pgm_engine.inference.dynamic.slice_run import TABLES, SliceRun
from pgm_engine.kernels.semiring import LOG_SUM, MAX_SUM, SUM_PRODUCT, Semiring, is_linear
from pgm_engine.lowering.two_slice import Tables, TwoSlice
from pgm_engine.model import DynamicNetwork
from pgm_engine.resources import in_waves

T = TypeVar("T")


class SlicePlan:
    """The layout of one step. `joints` names further sets of state nodes to observe or to ask about."""

    name = "junction_tree"
    learns = True

    def __init__(
        self, model: DynamicNetwork, joints: Mapping[str, Scope] | None = None, effort: float = 30
    ) -> None:
        self.slice = step = model.derived(TwoSlice)
        self.scopes = {name: (v,) for v, name in enumerate(step.state)} | step.leaves | dict(joints or {})
        shapes = Shapes(
            step.cards, (step.before, *self.scopes.values()), tuple(step.scopes), keep=step.interface
        )
        self.layout = layout = Layout(shapes, shapes.order(effort))  # it runs at every step, so search hard
        self.arenas = Arenas(layout)
        self.belief_cells, *sizes = layout.sizes[: len(shapes.likelihoods)]
        starts = np.cumsum([0, *sizes]).tolist() if sum(sizes) < 2**62 else [0] * (len(sizes) + 1)
        self.places = {name: slice(a, b) for name, a, b in zip(self.scopes, starts, starts[1:], strict=False)}
        """Where each posterior lies in a row of them all."""
        self.width = sum(sizes)
        arena, tables = 8 * layout.size, layout.table_cells
        own = Footprint(
            layout.bytes - arena + 16 * tables,
            self.width,
            self.belief_cells,
            2 * tables,
            len(step.state),
            arena,
        )
        self.footprint = own.with_leaves(
            (model.nodes[name], math.prod(step.shape(scope))) for name, scope in step.leaves.items()
        )
        self.cost = 1.35 * layout.cost + 10 * self.width + 150
        """Rough nanoseconds to smooth one step."""

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> SliceEngine:
        return SliceEngine(self, cpds, do)


class SliceEngine(SequenceEngine):
    name = "junction_tree"

    def __init__(self, plan: SlicePlan, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> None:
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

    def predictions(self, data: Dataset) -> tuple[Floats, Predict]:
        """In logarithms, as a state that has all but faded may yet explain the next step."""
        before, out = np.empty((len(data), self.plan.belief_cells)), np.empty((len(data), self.plan.width))
        log_p = self._each(data, LOG_SUM, lambda run: run.forward(before[run.first : run.stop], out))[0]
        initial, size = data.steps() == 0, most_block_rows(self.plan.width + self.plan.belief_cells)

        def again(evidence: Dataset, rows: Ints, opens: bool) -> tuple[Floats, Floats]:
            """Each row is a sequence of its own, which goes on from the belief before it."""
            bounds, posteriors = np.arange(len(rows) + 1), np.empty((len(rows), self.plan.width))

            def job(run: SliceRun) -> tuple[Floats, Floats]:
                run.beliefs[:] = before[rows]
                return run.forward(filtered=posteriors)[0], posteriors

            span = Span(bounds[:-1], [Block(slice(0, len(rows)), bounds, opens)])
            return self._run(replace(evidence.take(rows), bounds=bounds), span, LOG_SUM, job)

        def predict(known: Collection[str] | None) -> tuple[Floats, Marginals]:
            evidence = data if known is None else data.only(known)
            totals, posteriors = np.empty(len(data)), np.empty(out.shape)
            for opens in (True, False):
                every = np.flatnonzero(initial == opens)
                for rows in (every[start : start + size] for start in range(0, len(every), size)):
                    totals[rows], posteriors[rows] = again(evidence, rows, opens)
            return totals, lambda name: posteriors[:, self.plan.places[name]]

        return log_p, predict

    def expect(self, data: Dataset) -> tuple[Floats, dict[str, Floats]]:
        log_p, parts = self._each(data, SUM_PRODUCT, lambda run: run.smooth(None))
        total = add_up([{TABLES: np.zeros(self.tables[True].shape)}, parts])
        counts = Tables(*map(self.plan.layout.unpack, total.pop(TABLES)))
        return log_p, self.plan.slice.statistics(counts) | total

    def paths(
        self, data: Dataset, draws: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, dict[str, Ints]]:
        names = self.plan.slice.state
        paths = np.zeros((draws, len(data), len(names)), dtype=np.int32)
        seed = int(rng.integers(2**63)) if rng else None
        log_p = self._each(data, SUM_PRODUCT if rng else MAX_SUM, lambda run: run.retrace(paths, seed))[0]
        return log_p, {name: paths[:, :, v] for v, name in enumerate(names)}

    def advance(self, step: Dataset, log_belief: Floats | None) -> tuple[float, Floats, Marginals]:
        span = one_step(opens=log_belief is None)
        out = np.empty((1, self.plan.width))

        def job(run: SliceRun) -> tuple[Floats, Floats]:
            if not run.attempt.strict:  # there is no history to go back to if a loss matters later
                raise OutOfRangeError
            if log_belief is not None:
                run.beliefs[0] = in_semiring(run.semiring, log_belief)
            log_p = run.forward(filtered=out)[0]
            return log_p, log(run.beliefs[0]) if is_linear(run.semiring) else run.beliefs[0]

        log_p, belief = self._run(step, span, SUM_PRODUCT, job)
        return float(log_p[0]), belief, lambda name: out[:, self.plan.places[name]]

    def _each(
        self,
        data: Dataset,
        semiring: Semiring,
        job: Callable[[SliceRun], tuple[Floats, dict[str, Floats] | None]],
    ) -> tuple[Floats, dict[str, Floats]]:
        """Run a job on every span, and add up its statistics."""
        bounds = sequence_bounds(data)
        log_p = np.zeros(len(bounds) - 1)

        def work(span: Span) -> dict[str, Floats]:
            log_p[span.sequences], outcome = self._run(data, span, semiring, job)
            return outcome or {}

        pieces = spans(bounds, block_rows(len(data), self.plan.cost / 4, self.plan.width + 1))
        return log_p, add_up(in_waves(work, pieces, self.room.tasks))

    def _run(
        self, data: Dataset, span: Span, semiring: Semiring, job: Callable[[SliceRun], tuple[Floats, T]]
    ) -> tuple[Floats, T]:
        arena = self.plan.arenas.take(semiring, np.empty(0))
        outcome = in_range(semiring, lambda attempt: job(SliceRun(self, attempt, arena, data, span)))
        self.plan.arenas.give_back(arena, np.empty(0))
        return outcome
