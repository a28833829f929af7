"""The junction-tree engine over a table of independent rows, in chunks and on threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pgm_engine.arrays import Floats, Ints, configuration_index, log
from pgm_engine.cpds.lookup import Lookup
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.junction.engine import Cases, Engine
from pgm_engine.errors import TooLargeError
from pgm_engine.inference.tables.lookup import worth_looking_up
from pgm_engine.inference.tables.row_plan import RowPlan
from pgm_engine.kernels.families import add_scores
from pgm_engine.lowering.factors import Factors
from pgm_engine.resources import memory_budget, parallel_map, require_memory

T = TypeVar("T")

_CHUNK_CELLS = 1 << 18
"""A chunk's codes, likelihoods and posteriors take about this many numbers."""
_TASK_COST = 4e5
"""Rough nanoseconds of work below which handing a task to a thread does not pay."""
_MAX_TASKS = 32
_PLAN_BYTES = 600
"""What a plan's description takes for each of its tensors."""


def row_groups(
    factors: Factors,
    data: Dataset,
    nodes: Collection[int],
    memory_limit: float | None,
    summed: Collection[int] = (),
    counts: bool = False,
) -> list[tuple[Ints | slice, RowGroup]]:
    """The rows in groups, each with a plan of its own: complete rows apart, and others as memory demands.

    With `counts`, each group will keep expected statistics of its own.
    """
    copies = 2 * (data.codes.nbytes + sum(x.nbytes for x in (data.values | data.soft).values()))
    memory_limit = require_memory(copies + 24 * len(data), memory_limit, f"a table of {len(data):,} rows")
    pending: list[Ints | slice] = [slice(None)]
    if data.gappy and len(data) > 500:
        whole = data.codes[[data.columns[name] for name in data.gappy]].min(axis=0) >= 0
        if whole.mean() > 0.3:
            pending = [np.flatnonzero(whole), np.flatnonzero(~whole)]
    groups = []
    while pending:
        rows = pending.pop()
        part = data if isinstance(rows, slice) else data.take(rows)
        try:
            groups.append((rows, RowGroup(factors, part, nodes, memory_limit, summed)))
        except TooLargeError:
            if len(part) < 2 or not part.gappy:
                raise
            # Fewer rows have fewer columns with gaps, and so a narrower graph.
            pending += np.array_split(np.arange(len(data))[rows], min(len(part), 8))
        else:
            plan = groups[-1][1].plan
            kept = _PLAN_BYTES * len(plan.layout.sizes) + 16 * counts * (
                plan.layout.table_cells + plan.other_cells
            )
            if len(groups) > 1:
                memory_limit = require_memory(
                    kept, memory_limit, f"exact inference on {len(groups):,} groups of rows"
                )
    for _, group in groups:
        group.confine(memory_limit)
    return groups


class RowGroup:
    """Rows that share a plan. Nodes go by their numbers in `factors`."""

    def __init__(
        self,
        factors: Factors,
        data: Dataset,
        nodes: Collection[int],
        memory_limit: float | None,
        summed: Collection[int],
        looked_up: frozenset[int] = frozenset(),
    ) -> None:
        self.factors, self.data = factors, data
        self._read: Callable[[slice], Ints] | None = None
        self.columns = {factors.index[name]: column for name, column in data.columns.items()}
        self.values = {factors.index[name]: values for name, values in data.values.items()}
        self.soft = {factors.index[name]: logs for name, logs in data.soft.items()}
        hard = self.columns.keys() - self.soft
        certain = frozenset(hard).difference(factors.index[name] for name in data.gappy)
        nodes, summed, many = frozenset(nodes), frozenset(summed), len(data) > 8
        self.looked_up = looked_up
        wide = frozenset[int]() if looked_up else worth_looking_up(factors, nodes, hard, certain)
        self.quicker = RowGroup(factors, data, nodes, memory_limit, summed, wide) if wide else None
        """The same rows under a plan that only sums, and has no states for the nodes that it looks up."""
        self.values |= {v: data.codes[self.columns[v]].copy() for v in self.looked_up}
        shape = nodes, certain, summed, many, self.looked_up
        plan = factors.compiled(("rows", *shape), lambda: RowPlan(factors, *shape))
        self.plan = plan
        leaves = (*plan.open_leaves, *plan.closed_leaves)
        self._width = len(factors.nodes) + sum(
            math.prod(factors.cards[p] for p in factors.parents[v]) for v in leaves
        )
        self._width += sum(factors.cards[v] for v in self.soft)
        self._shared, self._task = self._bytes()
        self.confine(memory_limit)
        self.seen = [v for v in plan.open_leaves if v in self.values] + sorted(self.soft)
        self.closed = plan.closed_families(self.columns)

    def confine(self, memory_limit: float | None) -> None:
        """Keep to a limit from now on, or refuse."""
        self._limit = memory_budget(memory_limit)
        if self._shared + self._task > self._limit:  # naming a row may mean reading its file again
            job = f"exact inference for {self.data.where(0)}" if len(self.data) else "exact inference"
            require_memory(self._shared + self._task, memory_limit, job)
        if self.quicker:
            self.quicker.confine(memory_limit)

    def codes(self, rows: slice) -> Ints:
        """(columns, rows) as the kernels take them."""
        return self._read(rows) if self._read else self.data.codes[:, rows].astype(np.int32, order="C")

    def drop_codes(self, read: Callable[[slice], Ints]) -> None:
        """For an E-step, get the `codes` from a function. `data` keeps only the closed leaves' parents."""
        nodes = [self.factors.nodes[v] for v in self.plan.closed_leaves]
        kept = {parent.name for node in nodes for parent in node.discrete_parents}
        self._read, self.data = read, replace(self.data.only(kept), where=str)

    def infer(self, tables: Mapping[int, Floats], target: int | None = None) -> tuple[Floats, Floats]:
        """log P(row) (rows,), and the target's posterior (rows, its states or a leaf's parents' ones)."""
        if self.quicker and target not in self.quicker.looked_up:
            return self.quicker.infer(tables, target)
        plan, factors = self.plan, self.factors
        cpds: dict[int, Any] = {v: factors.nodes[v].cpd for v in (*plan.open_leaves, *plan.closed_leaves)}
        cpds |= {v: Lookup(tables[v]) for v in self.looked_up}
        slots, places = plan.slots(self.columns, self.seen, () if target is None else [target])
        width = 0 if target is None else factors.starts[target + 1] - factors.starts[target]
        log_p, posteriors = np.zeros(len(self.data)), np.zeros((len(self.data), width))
        engine, closed = self.engine(tables), self.closed_logs(tables)

        def work(chunks: Iterator[slice]) -> None:
            for rows in chunks:
                cases = self.cases(slots, cpds, rows)
                if plan.uncertain:
                    log_p[rows], chunk_posteriors = engine.propagate(cases, width if places else 0)
                    if places:
                        posteriors[rows] = chunk_posteriors
                add_scores.sized(cases.codes.size * 4)(self.closed, cases.codes, closed, log_p[rows])
                for v in plan.closed_leaves:
                    chosen = np.arange(len(cases.soft)), self.configurations(v, cases.codes)
                    if v in self.values:
                        log_p[rows] += cpds[v].log_likelihood(self.values[v][rows])[chosen]
                    if v == target:
                        posteriors[rows][chosen] = 1

        self.run(work, width)
        return log_p, posteriors

    def explain(self, tables: Mapping[int, Floats]) -> Ints:
        """The codes, with each row's missing ones at their most probable joint values."""
        plan, filled = self.plan, self.data.codes.copy()
        cpds = {v: self.factors.nodes[v].cpd for v in plan.open_leaves}
        slots, engine = plan.slots(self.columns, self.seen, ())[0], self.engine(tables)
        gappy = [v for v in plan.uncertain if v in self.columns]

        def work(chunks: Iterator[slice]) -> None:
            for rows in chunks:
                states = engine.maximise(self.cases(slots, cpds, rows))[1]
                filled[[self.columns[v] for v in gappy], rows] = states[:, gappy].T

        if gappy:
            self.run(work)
        return filled

    def run(self, work: Callable[[Iterator[slice]], T], asked: int = 0) -> list[T]:
        """Share the rows among tasks. The shares ignore the thread count, and so the sums do too.

        `asked` is the cells of a posterior that each row gives.
        """
        count, layout, width = len(self.data), self.plan.layout, self._width
        most = min(_MAX_TASKS, (self._limit - self._shared) / self._task)
        cost = count * (layout.cost / layout.lanes + 4 * width)
        roomy = (256 << 20) // (8 * (layout.table_cells + int(self.closed.starts[-1])) + 1)
        tasks = 2 ** int(math.log2(max(min(cost / _TASK_COST, most, roomy), 1)))
        self.factors.make_room(self.plan, self._shared + tasks * self._task, self._limit)
        share = max(-(-count // (tasks * layout.lanes)), 1) * layout.lanes
        chunk = max(_CHUNK_CELLS // ((width + asked) * layout.lanes), 1) * layout.lanes

        def chunks(start: int) -> Iterator[slice]:
            stop = min(start + share, count)
            return (slice(first, min(first + chunk, stop)) for first in range(start, stop, chunk))

        return parallel_map(lambda start: work(chunks(start)), range(0, max(count, 1), share))

    def _bytes(self) -> tuple[int, int]:
        """What the tasks share, and what each needs: an arena, a chunk, and its sums in an E-step."""
        plan, factors, layout = self.plan, self.factors, self.plan.layout
        cells = layout.table_cells + plan.other_cells
        chunk = min(len(self.data) * self._width, max(_CHUNK_CELLS, self._width * layout.lanes))
        chunk += chunk // self._width * sum(len(factors.nodes[v].data_columns) for v in self.values)
        return layout.bytes - 8 * layout.size + 32 * plan.other_cells, 8 * (layout.size + cells + 4 * chunk)

    def engine(self, tables: Mapping[int, Floats]) -> Engine:
        return Engine(self.plan.arenas, [tables[k] for k in self.plan.open_tables])

    def closed_logs(self, tables: Mapping[int, Floats]) -> Floats:
        return log(np.concatenate([*(tables[k].ravel() for k in self.plan.closed_tables), np.empty(0)]))

    def cases(self, slots: Ints, cpds: Mapping[int, Any], rows: slice) -> Cases:
        parts = [
            self.soft[v][rows] if v in self.soft else cpds[v].log_likelihood(self.values[v][rows])
            for v in self.seen
        ]
        soft = parts[0] if len(parts) == 1 else np.hstack([*parts, np.empty((rows.stop - rows.start, 0))])
        return Cases(slots, self.codes(rows), soft)

    def configurations(self, leaf: int, codes: Ints) -> Ints:
        axes = ((codes[self.columns[p]], self.factors.cards[p]) for p in self.factors.parents[leaf])
        return configuration_index(codes.shape[1], axes)
