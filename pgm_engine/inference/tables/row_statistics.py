"""The E-step over independent rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats, configuration_index
from pgm_engine.cpds.base import Continuous, Summary
from pgm_engine.cpds.lookup import Lookup
from pgm_engine.engines.junction.engine import Engine
from pgm_engine.inference.tables.rows import RowGroup
from pgm_engine.kernels.families import add_counts
from pgm_engine.lowering.blocks import BlockLeaf
from pgm_engine.resources import parallel_map

Expectation = tuple[float, dict[int, Any]]
"""A weighted log-likelihood, and expected statistics by node."""

_TABLES = -1
"""Among a task's statistics, the key of the open tables' counts, laid out as in the arena."""


class RowStatistics:
    """What does not depend on the parameters is summed once, and the rest at every update."""

    def __init__(self, rows: RowGroup) -> None:
        self.rows = rows = rows.quicker or rows
        self._slots, self._places = rows.plan.slots(rows.columns, rows.seen, rows.plan.open_leaves)
        self._summarised: dict[int, list[Summary]] | None = None

    def expect(self, cpds: Mapping[int, Any]) -> Expectation:
        rows, plan = self.rows, self.rows.plan
        cpds = {**cpds, **{v: Lookup(cpds[v].table) for v in rows.looked_up}}
        tables = {k: cpds[k].table for k in (*plan.open_tables, *plan.closed_tables)}
        counts, statistics = self._closed_counts, dict[int, Any]()
        log_likelihood = float((counts[counts > 0] * rows.closed_logs(tables)[counts > 0]).sum())
        for k, (start, stop) in zip(plan.closed_tables, pairwise(rows.closed.starts), strict=True):
            statistics[k] = counts[start:stop].reshape(tables[k].shape)
        grouped = self._summaries(cpds)
        for v, parts in grouped.items():
            scores, sums = zip(*(part(cpds[v]) for part in parts), strict=True)
            log_likelihood, statistics[v] = log_likelihood + sum(scores), sum(sums)
        leaves = {v: cpds[v] for v in (*plan.open_leaves, *plan.closed_leaves) if v not in grouped}
        if plan.uncertain or leaves:
            totals, by_task = zip(*rows.run(partial(self._task, rows.engine(tables), leaves)), strict=True)
            statistics |= {key: sum(part[key] for part in by_task) for key in by_task[0]}
            statistics.update(zip(plan.open_tables, plan.layout.unpack(statistics.pop(_TABLES)), strict=True))
            log_likelihood += sum(totals)
        return log_likelihood, statistics

    def _task(self, engine: Engine, leaves: Mapping[int, Any], chunks: Iterator[slice]) -> Expectation:
        rows, places = self.rows, self._places
        width = sum(place.stop - place.start for place in places.values())
        total, counts = 0.0, np.zeros(rows.plan.layout.table_cells)
        sums: dict[int, Any] = dict.fromkeys(leaves, 0)
        for chunk in chunks:
            cases, weights = rows.cases(self._slots, leaves, chunk), self._weights(chunk)
            if rows.plan.uncertain:
                log_p, posteriors = engine.propagate(cases, width, weights, counts)
                total += float((weights * log_p).sum())
            for v, cpd in leaves.items():
                unseen = (len(weights), len(rows.factors.nodes[v].data_columns))
                values = rows.values[v][chunk] if v in rows.values else np.full(unseen, np.nan)
                if v in places:
                    shares = posteriors[:, places[v]]
                else:
                    likelihood = cpd.log_likelihood(values)
                    chosen = np.arange(len(weights)), rows.configurations(v, cases.codes)
                    total += float((weights * likelihood[chosen]).sum())
                    shares = np.zeros(likelihood.shape)
                    shares[chosen] = weights
                sums[v] = sums[v] + cpd.statistics(values, shares)
        return total, sums | {_TABLES: counts}

    @cached_property
    def _closed_counts(self) -> Floats:
        rows = self.rows

        def work(chunks: Iterator[slice]) -> Floats:
            counts = np.zeros(rows.closed.starts[-1])
            if not len(counts):
                return counts
            for chunk in chunks:
                codes = rows.codes(chunk)
                add_counts.sized(codes.size * 4)(rows.closed, codes, self._weights(chunk), counts)
            return counts

        return np.asarray(sum(rows.run(work)))

    def _summaries(self, cpds: Mapping[int, Any]) -> dict[int, list[Summary]]:
        """For the closed leaves whose families have one, a summary of each part of the rows."""
        rows = self.rows

        def sums(v: int, chunk: slice) -> Summary | None:
            parents = (rows.factors.nodes[p] for p in rows.factors.parents[v])
            axes = ((rows.data.column(parent.name)[chunk], len(parent.states)) for parent in parents)
            configurations = configuration_index(chunk.stop - chunk.start, axes)
            cpd: Continuous = cpds[v]
            return cpd.summary(rows.values[v][chunk], configurations, np.array(self._weights(chunk)))

        if self._summarised is None:
            count, self._summarised = len(rows.data), {}
            for v in rows.plan.closed_leaves:
                if v in rows.values and isinstance(cpds[v], Continuous | BlockLeaf):
                    cuts = [0, count // 2, count] if rows.values[v].size > 200_000 else [0, count]
                    parts = parallel_map(partial(sums, v), map(slice, cuts, cuts[1:]))
                    if all(parts):
                        self._summarised[v] = list(filter(None, parts))
        return self._summarised

    def _weights(self, chunk: slice) -> Floats:
        weights = self.rows.data.weights
        return np.ones(chunk.stop - chunk.start) if weights is None else weights[chunk]
