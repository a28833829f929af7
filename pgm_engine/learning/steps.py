"""The E-step for each kind of model, over data that is coded once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NoReturn, Protocol

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import ImpossibleEvidenceError
from pgm_engine.inference.dynamic.base import add_up, closed, sequence_bounds, sequence_weights
from pgm_engine.inference.dynamic.choice import choose_form, own_cpds, require_engine
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.sequences.job import first_impossible
from pgm_engine.inference.tables.row_statistics import RowStatistics
from pgm_engine.inference.tables.rows import row_groups
from pgm_engine.inference.tables.verbs import infer_rows, network_factors
from pgm_engine.model import Model


class EStep(Protocol):
    """Coded data and a plan. Its statistics add up over any split of the rows or sequences."""

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        """The log-likelihood, which may be -inf, and each site's expected statistics."""

    def first_impossible(self, model: Any) -> str | None:
        """A message that names the first row that a model with all its parameters rules out."""


def e_step(model: Model, data: Dataset, engine: str, memory_limit: float | None) -> EStep:
    require_engine(model, engine)
    data = data.without_weightless()
    if model.sequential:
        return SequenceStep(model, data, engine, memory_limit)
    return RowStep(model, data, memory_limit)


def refuse_start(place: str | None) -> NoReturn:
    raise ImpossibleEvidenceError(
        f"{place or 'the data has probability zero'}. That is under the starting model, whose zeros stay "
        "zero. Correct the data or the model, or pass fresh=True to forget all that is not fixed"
    )


class RowStep:
    """For a network's independent rows."""

    def __init__(self, model: Model, data: Dataset, memory_limit: float | None) -> None:
        self.factors, self.memory_limit = network_factors(model), memory_limit
        self.data = _without_repeats(data, model)
        groups = row_groups(self.factors, self.data, range(len(model.nodes)), memory_limit, counts=True)
        self.groups = [RowStatistics(rows) for _, rows in groups]

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        index = self.factors.index
        numbered = {v: cpds[name] for name, v in index.items()}
        totals, found = zip(*(rows.expect(numbered) for rows in self.groups), strict=True)
        return sum(totals), add_up({name: part[v] for name, v in index.items()} for part in found)

    def first_impossible(self, model: Any) -> str | None:
        log_p = infer_rows(network_factors(model), self.data, None, self.memory_limit)[0]
        if log_p.min(initial=0) == -np.inf:
            return f"{self.data.where(int(log_p.argmin()))}: this row has probability zero"
        return None


class SequenceStep:
    """For sequences. Tables are tied across steps, so on an HMM this is the E-step of Baum-Welch."""

    def __init__(self, model: Model, data: Dataset, engine: str, memory_limit: float | None) -> None:
        self.data, self.whole = data, closed(model, data)
        self.form = choose_form(model, engine, Load.of(sequence_bounds(data), counts=True), memory_limit)

    def expect(self, cpds: Mapping[str, CPD]) -> tuple[float, Mapping[str, Floats]]:
        log_p, statistics = self.form.bind(cpds).expect(self.whole)
        return float((log_p * sequence_weights(self.data)).sum()), statistics

    def first_impossible(self, model: Any) -> str | None:
        engine = self.form.bind(own_cpds(model))
        place = first_impossible(engine, self.data, engine.score(self.whole))
        if place and model.kind == "hierarchical":
            return f"{place} (a machine keeps its arcs even with fresh=True; only its numbers are forgotten)"
        return place


def _without_repeats(data: Dataset, model: Model) -> Dataset:
    """Equal rows as one row with their total weight, when that will save EM work."""
    radices = [len(model.states[name]) + 1 for name in data.columns]
    complete = not data.gappy and len(data.columns) == len(model.nodes)
    if data.values or complete or len(data) < 256 or math.prod(radices) >= 2**63:
        return data
    keys = np.zeros(len(data), dtype=np.int64)
    for radix, codes in zip(radices, data.codes, strict=True):
        keys *= radix
        keys += codes
    numbers, distinct = pd.factorize(keys)
    first = np.empty(len(distinct), dtype=np.intp)
    first[numbers[::-1]] = np.arange(len(data))[::-1]
    merged = data.take(first)
    merged.weights = np.bincount(numbers, data.weights).astype(np.float64)
    return merged
