"""The E-step for each kind of model, over data that is coded once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
import pandas as pd

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import Argument, ImpossibleEvidenceError
from pgm_engine.inference.dynamic.base import add_up, closed, sequence_bounds, sequence_weights
from pgm_engine.inference.dynamic.choice import bound_engine, choose_form, engine_for, require_engine
from pgm_engine.inference.dynamic.kalman import KALMAN
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.sequences.job import first_impossible
from pgm_engine.inference.tables.answers import flagged_values, infer_rows, network_factors
from pgm_engine.inference.tables.row_statistics import RowStatistics
from pgm_engine.inference.tables.rows import row_groups
from pgm_engine.learning.kalman_step import KalmanStep
from pgm_engine.lowering.barren import MarkedCodes, barren_cells, without_barren
from pgm_engine.lowering.block_rows import groups_by_gaps, plain_rows
from pgm_engine.lowering.blocks import exact_mixture
from pgm_engine.lowering.interventions import groups_by_intervention, without_interventions
from pgm_engine.lowering.noisy import for_counts
from pgm_engine.lowering.plain import plain, plain_data
from pgm_engine.lowering.rewrites import Rewritten
from pgm_engine.lowering.two_slice import TwoSlice
from pgm_engine.model import DynamicNetwork, Model, Network
from pgm_engine.resources import require_memory

_PLAN_BYTES = 4000
"""For each node, what a group of rows keeps."""
_OFTEN = 0.25
_MANY = 20_000
"""With fewer rows, a second plan costs more than it saves, and a copy of the rows costs little."""

_Part = tuple[Rewritten, dict[str, int], list[RowStatistics]]
"""The network that some rows are run on, its nodes' numbers, and those rows in groups."""


class EStep(Protocol):
    """Coded data and a plan. Its statistics add up over any split of the rows or sequences."""

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        """The log-likelihood, which may be -inf, and each CPD's expected statistics."""

    def first_impossible(self, model: Any) -> str | None:
        """A message that names the first row that a model with all its parameters rules out."""


def e_step(model: Model, data: Dataset, engine: str, memory_limit: float | None) -> EStep:
    """`data` has no rows of weight 0."""
    require_engine(model, engine)
    if groups := groups_by_intervention(data):
        return _grouped(model, data, groups, engine, memory_limit)
    if data.intervened:
        return ExperimentStep(model, data, engine, memory_limit)
    if engine_for(model, engine, data) == KALMAN:
        return KalmanStep(
            model, data if model.can_end else _without_empty_ends(data), memory_limit, SequenceStep
        )
    if model.sequential:
        return SequenceStep(model, data, engine, memory_limit)
    if groups := groups_by_gaps(model, data):
        return _grouped(model, data, groups, engine, memory_limit)
    return RowStep(model, data, memory_limit)


def _grouped(
    model: Model, data: Dataset, groups: list[Ints], engine: str, memory_limit: float | None
) -> EStep:
    plans = _PLAN_BYTES * len(model.nodes) * len(groups) + 8 * len(data) * len(model.nodes)
    rest = require_memory(plans, memory_limit, f"exact inference on {len(groups):,} groups of rows")
    return GroupedStep([e_step(model, data.take(rows), engine, rest) for rows in groups])


def refuse_start(place: str | None) -> NoReturn:
    raise ImpossibleEvidenceError(
        f"{place or 'the data has probability zero'}. That is under the starting model, whose zeros stay "
        "zero. Correct the data or the model, or pass ",
        Argument("fresh", True),
        " to forget all that is not fixed",
    )


class RowStep:
    """For a network's independent rows."""

    def __init__(self, model: Any, data: Dataset, memory_limit: float | None) -> None:
        network_factors(model)
        if data.gappy or len(data.columns) + len(data.values) < len(model.nodes):
            # Rows are hashed to find repeats, and copied with their barren cells marked.
            size = len(data) * (48 + 6 * len(model.nodes))
            memory_limit = require_memory(size, memory_limit, f"grouping {len(data):,} rows")
        self.data, self.memory_limit = (data := _without_repeats(data, model)), memory_limit
        network, self.simple, blocks, memory_limit = plain_rows(model, data, None, memory_limit)
        self.plain, self.apart, self.room = for_counts(network, self.simple, memory_limit)
        self.model, self.exact = model, exact_mixture(blocks, data.values)
        self._plan()

    def _plan(self) -> None:
        model, data = self.plain.outline, self.simple
        assert isinstance(model, Network)
        parents = {*data.soft, *(parent for node in model.nodes.values() for parent in node.parents)}
        barren = barren_cells(model, data, parents)
        gappy = (
            name
            for name, states in model.states.items()
            if states and (name in data.gappy or name not in data.columns)
        )
        leaves = [name for name in gappy if name not in parents]
        # Rows in which only leaves are barren have a quicker plan.
        if barren and len(data) > _MANY and not (some := np.any(list(barren.values()), axis=0)).all():
            self.parts = [
                self._part(leaves, {}, np.flatnonzero(~some)),
                self._part(leaves, barren, np.flatnonzero(some)),
            ]
        else:
            self.parts = [self._part(leaves, barren, None)]

    def _part(self, leaves: list[str], barren: Mapping[str, Flags], rows: Ints | None) -> _Part:
        """For some of the rows, or with None for all."""
        model, data = self.plain.outline, self.simple
        if rows is None:
            lowered, marked = without_barren(model, data, leaves, barren)
        else:
            flags = {name: own[rows] for name, own in barren.items()}
            lowered, marked = without_barren(model, data.take(rows), leaves, flags)
        factors, groups = network_factors(lowered.outline), []
        for within, group in row_groups(factors, marked, range(len(factors.nodes)), self.room, counts=True):
            groups.append(statistics := RowStatistics(group))
            if len(data) > _MANY and group.data.codes is not data.codes:  # a large table is held only once
                chosen = rows if isinstance(within, slice) else within if rows is None else rows[within]
                statistics.rows.drop_codes(MarkedCodes(model, data, leaves, barren, chosen).read)
        return lowered, factors.index, groups

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        if name := self.exact:  # which of its components are possible depends on the numbers
            values = flagged_values(self.model.with_parameters(cpds), self.data, name, self.memory_limit)
            if not np.array_equal(values, self.simple.values[name], equal_nan=True):
                self.simple = replace(self.simple, values=self.simple.values | {name: values})
                self._plan()
        total, statistics, simple = 0.0, [], self.plain.lower(cpds)
        for lowered, index, groups in self.parts:
            numbered = {index[name]: cpd for name, cpd in lowered.lower(simple).items()}
            for log_likelihood, counts in (rows.expect(numbered) for rows in groups):
                total += log_likelihood
                statistics.append(
                    lowered.gather({name: counts[v] for name, v in index.items() if v in counts}, simple)
                )
        gathered = self.plain.gather(add_up(statistics), cpds)
        for name, causes in self.apart.items():
            log_likelihood, gathered[name] = causes.expect(cpds[name])
            total += log_likelihood
        return total, gathered

    def first_impossible(self, model: Any) -> str | None:
        log_p = infer_rows(model, self.data, None, self.memory_limit)[0]
        if log_p.min(initial=0) == -np.inf:
            return f"{self.data.where(int(log_p.argmin()))}: this row has probability zero"
        return None


class GroupedStep(NamedTuple):
    """For rows that are in groups, each with a lowering of its own."""

    steps: list[EStep]

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        total, statistics = 0.0, dict[str, Floats]()
        for log_likelihood, part in (step.expect(cpds) for step in self.steps):
            total, statistics = total + log_likelihood, add_up([statistics, part])
        return total, statistics

    def first_impossible(self, model: Any) -> str | None:
        return next(filter(None, (step.first_impossible(model) for step in self.steps)), None)


class ExperimentStep:
    """For rows or sequences in which some variables were set."""

    def __init__(self, model: Model, data: Dataset, engine: str, memory_limit: float | None) -> None:
        size = 2 * data.codes.nbytes + 8 * len(data) * len(data.intervened)
        rest = require_memory(size, memory_limit, f"marking the interventions in {len(data):,} rows")
        self.data, (self.lowered, simple) = data, without_interventions(model, data)
        self.step = e_step(self.lowered.outline, simple, engine, rest)

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        log_likelihood, statistics = self.step.expect(self.lowered.lower(cpds))
        return log_likelihood, self.lowered.gather(statistics, cpds)

    def first_impossible(self, model: Model) -> str | None:
        return self.step.first_impossible(without_interventions(model, self.data)[0].outline)


class SequenceStep:
    """For sequences. Tables are tied across steps, so on an HMM this is the E-step of Baum-Welch."""

    def __init__(self, model: Any, data: Dataset, engine: str, memory_limit: float | None) -> None:
        self.data = data = data if model.can_end else _without_empty_ends(data)
        self.plain, load = model.derived(plain), Load.of(sequence_bounds(data), counts=True)
        self.form = choose_form(model, engine, load, memory_limit)
        model, data = self.plain.outline, plain_data(model, closed(model, data), None)
        dynamic = isinstance(model, DynamicNetwork)
        barren = barren_cells(model, data, model.derived(TwoSlice).state) if dynamic else {}
        # Each such node doubles the flat states, which pays only if EM would otherwise crawl.
        barren = {name: flags for name, flags in barren.items() if flags.mean() > _OFTEN}
        self.lowered, self.whole = without_barren(model, data, (), barren)
        if barren:
            self.form = choose_form(self.lowered.outline, engine, load, memory_limit)
        self._engine = self.form.form.name

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        simple = self.plain.lower(cpds)
        log_p, statistics = self.form.bind(self.lowered.lower(simple)).expect(self.whole)
        total = float((log_p * sequence_weights(self.data)).sum())
        return total, self.plain.gather(self.lowered.gather(statistics, simple), cpds)

    def first_impossible(self, model: Any) -> str | None:
        engine = bound_engine(model, self._engine).within(self.form.room)
        place = first_impossible(engine, self.data, engine.score(closed(model, self.data)))
        if place and model.kind == "hierarchical":
            return f"{place} (a machine keeps its arcs even on a fresh start; only its numbers are forgotten)"
        return place


def _without_empty_ends(data: Dataset) -> Dataset:
    """The steps after a sequence's last value are barren. But even a flat likelihood scales the total."""
    bounds, seen = sequence_bounds(data), data.observed_rows()
    if data.soft or not seen.any() or seen[bounds[1:] - 1].all():
        return data
    rows = np.append(-1, np.flatnonzero(seen))
    lasts = rows[rows.searchsorted(bounds[1:]) - 1]
    return data.take_sequences(np.arange(len(lasts)), np.maximum(lasts + 1 - bounds[:-1], 0))


def _without_repeats(data: Dataset, model: Model) -> Dataset:
    """Equal rows as one row with their total weight, when that will save EM work."""
    radices = [len(model.states[name]) + 1 for name in data.columns]
    complete = not data.gappy and len(data.columns) == len(model.nodes)
    if data.values or data.soft or complete or len(data) < 256 or math.prod(radices) >= 2**63:
        return data
    keys = np.zeros(len(data), dtype=np.int64)
    for radix, codes in zip(radices, data.codes, strict=True):
        keys *= radix
        keys += codes
    numbers, distinct = pd.factorize(keys)
    if len(data) > _MANY and len(distinct) > 0.95 * len(data):  # not worth a copy
        return data
    first = np.empty(len(distinct), dtype=np.intp)
    first[numbers[::-1]] = np.arange(len(data))[::-1]
    merged = data.take(first)
    merged.weights = np.bincount(numbers, data.weights).astype(np.float64)
    return merged
