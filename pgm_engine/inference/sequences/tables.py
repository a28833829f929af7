"""`predict_proba` and `impute` for the rows of sequences."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats, Ints, configuration_index
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reading
from pgm_engine.data.source import Data, is_dask
from pgm_engine.errors import Argument, DataError, ImpossibleEvidenceError, one_of
from pgm_engine.inference.dynamic.base import closed, sequence_bounds
from pgm_engine.inference.dynamic.choice import choose_engine, engine_for
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.filled import filled_table
from pgm_engine.inference.frames import answer_columns
from pgm_engine.inference.sequences.best_path import flat_with_levels
from pgm_engine.inference.sequences.job import Job
from pgm_engine.inference.sizes import answer_row, coded_row, parent_configurations, path_row
from pgm_engine.lowering.covariates import covariates_of
from pgm_engine.lowering.givens import with_static_inputs
from pgm_engine.model import DynamicNetwork, HierarchicalHMM, Model


def predict_sequences(
    model: Model,
    data: Data,
    target: str,
    impossible: str,
    memory_limit: float | None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The target's smoothed posterior, without its own column."""
    node = model.nodes[model.derived(Vocabulary).names.name(target)]
    if node.role == "input":
        raise DataError(f"the target {node.name!r} is an input, which is given and never modelled")
    if node.observed and any(
        parent.name == node.name and parent.lag for n in model.nodes.values() for parent in n.numeric_parents
    ):
        raise DataError(
            f"the target {node.name!r} is a numeric parent of later steps, so its column cannot be left out; "
            "forecast predicts it from its own past",
            column=node.name,
        )
    if is_dask(data):
        verb = partial(predict_sequences, target=target, impossible=impossible, memory_limit=memory_limit)
        return _by_partition(verb, model, data, reading, node.data_columns)
    job = Job(model, data, False, node.data_columns, memory_limit=memory_limit, **reading)
    columns = answer_columns(node)
    working = 0 if node.hidden and node.discrete else answer_row(node, parent_configurations(model, node))
    job.reserve(len(job.data) * (24 * len(columns) + working + model.derived(coded_row)), "the answers")
    part, rows = _possible(job, impossible)
    engine = job.engine(1)
    marginals = engine.marginals(closed(model, part), smooth=True)[1]
    posteriors = np.full((len(job.data), len(columns)), np.nan)
    posteriors[rows] = engine.answer_at(part, marginals, node.name)
    return pd.DataFrame(job.reader.in_input_order(posteriors), job.reader.index, columns, copy=False)


def impute_sequences(
    model: Model, data: Data, impossible: str, memory_limit: float | None, **reading: Unpack[Reading]
) -> pd.DataFrame:
    """The gaps take their values on the best path through them and the hidden states."""
    if is_dask(data):
        verb = partial(impute_sequences, impossible=impossible, memory_limit=memory_limit)
        return _by_partition(verb, model, data, reading, ())
    job = Job(model, data, memory_limit=memory_limit, **reading)
    reader, coded = job.reader, job.data
    job.reserve(len(coded) * (64 + 4 * model.derived(coded_row) + path_row(model)), "the filled table")
    part, rows = _possible(job, impossible)
    filled = _fill(model, part, job.memory_limit)
    cells = {}
    for name, before in ({name: coded.column(name) for name in coded.columns} | coded.values).items():
        after = before.astype(np.result_type(before, np.int32))
        if name in filled:
            after[rows] = filled[name]
        cells[name] = reader.in_input_order(before), reader.in_input_order(after)
    frames, start = [], 0
    for source, matched in zip(reader.sources, reader.matches, strict=True):
        own = slice(start, start := start + len(source))
        frames.append(
            filled_table(model, source, matched, {v: (a[own], b[own]) for v, (a, b) in cells.items()})
        )
    return pd.concat(frames).set_axis(reader.index) if reader.several else frames[0]


def _by_partition(
    verb: Callable[..., pd.DataFrame], model: Model, data: Any, reading: Reading, spare: tuple[str, ...]
) -> pd.DataFrame:
    from pgm_engine.data.partitions import answer_now

    return pd.concat(answer_now(verb, model, data, reading, spare)[0] or [pd.DataFrame()])


def _possible(job: Job, impossible: str) -> tuple[Dataset, slice | Ints]:
    """The sequences that the model allows, and their rows."""
    one_of(impossible, "impossible", ("raise", "blank"))
    engine = job.engine(0)
    log_p = engine.score(closed(job.model, job.data))
    if (possible := log_p > -np.inf).all():
        return job.data, slice(None)
    if impossible == "raise":
        try:
            job.check(engine, log_p)
        except ImpossibleEvidenceError as error:
            advice = ". To leave such sequences blank, pass ", Argument("impossible", "blank")
            raise ImpossibleEvidenceError(error, *advice) from None
    rows = np.flatnonzero(np.repeat(possible, np.diff(sequence_bounds(job.data))))
    return job.data.take_sequences(np.flatnonzero(possible)), rows


def _fill(model: Model, data: Dataset, memory_limit: float | None) -> dict[str, Ints | Floats]:
    """The codes (rows,) or values (rows, columns) of the nodes that have gaps to fill."""
    gappy = [*data.gappy, *(name for name, values in data.values.items() if np.isnan(values).any())]
    if not (gappy := [name for name in gappy if model.nodes[name].role == "chance"]):
        return {}
    if isinstance(model, HierarchicalHMM):
        model, memory_limit = flat_with_levels(model, memory_limit)
    assert isinstance(model, DynamicNetwork)
    kept = model.ancestry([*data.variables, *(name for name, n in model.nodes.items() if n.ends)])
    # An engine sums a leaf out where it is missing, and keeps a hidden node on its paths.
    nodes = {name: replace(n, hidden=n.hidden or name in gappy, same_as=None) for name, n in kept.items()}
    model, data = DynamicNetwork.unchecked(nodes), with_static_inputs(model, data)
    load = Load.of(sequence_bounds(data), 1)
    engine = choose_engine(model, engine_for(model, "auto", data), load, memory_limit)
    engine.require_givens(data, {name: np.flatnonzero(data.gaps(name)) for name in gappy})
    best = {name: path[0] for name, path in engine.paths(closed(model, data))[1].items() if name in nodes}
    data = data.with_columns({name: codes for name, codes in best.items() if nodes[name].discrete})
    data = replace(
        data, values=data.values | {name: x for name, x in best.items() if not nodes[name].discrete}
    )
    return {name: data.column(name) if nodes[name].discrete else _modes(model, name, data) for name in gappy}


def _modes(model: DynamicNetwork, name: str, data: Dataset) -> Floats:
    """A numeric node's values, filled under the states that its parents have in the data."""
    node, values, steps = model.nodes[name], data.values[name].copy(), data.steps()
    gaps = np.isnan(values).any(axis=1)
    cpds: tuple[Any, Any] = node.cpd, node.cpd.first
    for first, cpd in enumerate(cpds):
        if len(rows := np.flatnonzero(gaps & ((steps < node.lag) == first))):
            parents = [parent for parent in node.discrete_parents if not (first and parent.lag)]
            codes = ((data.column(p.name)[rows - p.lag], len(model.states[p.name])) for p in parents)
            covariates = covariates_of(node, model.nodes, data, steps, bool(first))
            given = np.hstack([part[rows] for part in (values, *covariates)])
            values[rows] = cpd.mode(given, configuration_index(len(rows), codes))
    return values
