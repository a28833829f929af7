"""Verbs that answer for every row of a table."""

from __future__ import annotations

from functools import partial
from typing import Literal, Unpack, cast

import numpy as np
import pandas as pd

from pgm_engine.arrays import Flags, Floats
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.reader import SLAB_CELLS, ExperimentReading, Reader, Reading
from pgm_engine.data.source import Data, is_dask
from pgm_engine.errors import Argument, DataError, ImpossibleEvidenceError, one_of
from pgm_engine.inference.dynamic.choice import require_engine
from pgm_engine.inference.filled import filled_table
from pgm_engine.inference.frames import answer_columns
from pgm_engine.inference.sequences.tables import impute_sequences, predict_sequences
from pgm_engine.inference.sequences.verbs import score_sequences
from pgm_engine.inference.sizes import answer_row, beside_data
from pgm_engine.inference.tables.answers import fill_rows, infer_rows, network_factors
from pgm_engine.inference.zeros import learned_zero_advice
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network
from pgm_engine.options import takes
from pgm_engine.resources import require_memory

Impossible = Literal["raise", "blank"]


@takes(ExperimentReading)
def score(
    model: Model,
    data: Data,
    *,
    engine: str = "auto",
    memory_limit: float | None = None,
    **reading: Unpack[ExperimentReading],
) -> Floats:
    """The log-probability of each row, or of each sequence. Missing values are summed out.

    Args:
        model: A Bayesian network, or a dynamic or hierarchical model.
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
            For a dynamic model it is a sequence, and a list holds several. It may be a Dask frame or bag.
        engine: "hmm", "junction_tree", "kalman", or by default "auto", the cheapest that can answer.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        An array, with -inf for what is impossible. The rows of a Dask collection give a lazy Dask series, and
        its sequences a pandas series under their ids.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.score(pgm.example("sprinkler"), {"rain": ["yes", "no"], "grass": ["wet", None]}).round(3)
    array([-0.781, -0.693])
    """
    require_engine(model := chance_network(model), engine)
    if is_dask(data):
        from pgm_engine.data.partitions import answer_rows, score_whole_sequences

        answer = score_whole_sequences if model.sequential else answer_rows
        verb = partial(score, engine=engine, memory_limit=memory_limit)
        return cast(Floats, answer(verb, model, data, reading))
    if model.sequential:
        return score_sequences(model, data, engine, memory_limit, reading)
    factors = network_factors(model)
    reader = Reader(data, model.nodes, reading)
    memory_limit = _beside_result(model, reader, 8, 0, memory_limit)
    log_p = np.empty(len(reader))
    for rows, coded in reader.slabs(factors.vocabulary):
        log_p[rows] = infer_rows(model, coded, None, memory_limit)[0]
    return log_p


@takes(Reading)
def predict_proba(
    model: Model,
    data: Data,
    target: str,
    *,
    impossible: Impossible = "raise",
    memory_limit: float | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The target's posterior for each row, given the row's other values or all those of its sequence.

    Args:
        model: A Bayesian network, or a dynamic or hierarchical model.
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file;
            or a Dask frame or bag.
        target: The variable to predict. Its own column is not read.
        impossible: For a row or sequence that is ruled out, "raise" an error, or "blank" to leave it as NaN.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A frame of rows by states, or with a continuous target's `mean` and `variance`. The rows of a Dask
        collection give a lazy Dask frame, and its sequences a pandas one.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: A row has probability zero, and `impossible` is "raise".
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.predict_proba(pgm.example("sprinkler"), {"grass": ["wet", "dry"]}, "rain").round(3)
         yes     no
    0  0.708  0.292
    1  0.119  0.881
    """
    if (model := chance_network(model)).sequential:
        return predict_sequences(model, data, target, impossible, memory_limit, **reading)
    factors = network_factors(model)
    if is_dask(data):
        from pgm_engine.data.partitions import answer_rows

        verb = partial(predict_proba, target=target, impossible=impossible, memory_limit=memory_limit)
        return answer_rows(verb, model, data, reading)
    node = model.nodes[factors.vocabulary.names.name(target)]
    reader = Reader(data, model.nodes, reading, spare=node.data_columns)
    if node.role == "input":
        raise DataError(f"the target {node.name!r} is an input, which is given and never modelled")
    columns = answer_columns(node)
    v = factors.index[node.name]
    working = 0 if node.discrete else answer_row(node, factors.starts[v + 1] - factors.starts[v])
    memory_limit = _beside_result(model, reader, 8 * len(columns), working, memory_limit)
    answers = np.empty((len(reader), len(columns)))
    for rows, coded in reader.slabs(factors.vocabulary):
        log_p, posteriors = infer_rows(model, coded, node.name, memory_limit)
        posteriors[_ruled_out(model, log_p, coded, impossible)] = np.nan
        answers[rows] = posteriors
    return pd.DataFrame(answers, index=reader.index, columns=columns, copy=False)


@takes(Reading)
def impute(
    model: Model,
    data: Data,
    *,
    impossible: Impossible = "raise",
    memory_limit: float | None = None,
    **reading: Unpack[Reading],
) -> pd.DataFrame:
    """The table, with each row's missing cells filled with their most probable joint values.

    Variables that have no column are summed out. A continuous cell then takes its mode under the most
    probable states of its parents. A sequence is filled as a whole, and together with its most probable
    hidden states, as to sum those out is intractable.

    Args:
        model: A Bayesian network, or a dynamic or hierarchical model.
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
            Sequences may also be a list of those, or a Dask frame or bag.
        impossible: For a row or sequence that is ruled out, "raise" an error, or "blank" to keep its gaps.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A frame with the table's columns and index.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: A row has probability zero, and `impossible` is "raise".
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.impute(pgm.example("sprinkler"), {"rain": [None, "no"], "grass": ["wet", None]})
      rain grass
    0  yes   wet
    1   no   dry
    """
    if (model := chance_network(model)).sequential:
        return impute_sequences(model, data, impossible, memory_limit, **reading)
    factors = network_factors(model)
    reader = Reader(data, model.nodes, reading)
    if reader.several:
        raise DataError("impute takes one table, not a list of them")
    filled_size = len(reader) * (24 + 16 * len(reader.matches[0]))
    rest = require_memory(filled_size, memory_limit, "the filled table")
    memory_limit = beside_data(model, len(reader), rest, reader.likelihood_bytes)
    (source,), (matched,), coded = reader.sources, reader.matches, reader.code(factors.vocabulary)
    log_p, filled = fill_rows(model, coded, memory_limit)
    possible = ~_ruled_out(model, log_p, coded, impossible)
    numbers = {v: (x, filled.values[v]) for v, x in coded.values.items() if x is not filled.values[v]}
    labels = {
        name: (coded.column(name), np.where(possible, filled.column(name), coded.column(name)))
        if name in coded.gappy and model.nodes[name].role == "chance"
        else (coded.column(name),) * 2
        for name in coded.columns
    }
    return filled_table(model, source, matched, labels | numbers)


def _beside_result(model: Model, reader: Reader, kept: int, working: int, limit: float | None) -> float:
    """The limit beside a result of `kept` bytes a row, and a slab that is coded and takes `working` a row."""
    slab = len(reader) if reader.several else min(len(reader), SLAB_CELLS // (len(reader.matches[0]) + 8) + 1)
    rest = require_memory(len(reader) * kept + slab * working, limit, f"answering for {len(reader):,} rows")
    return beside_data(model, slab, rest, reader.likelihood_bytes)


def _ruled_out(model: Model, log_p: Floats, data: Dataset, impossible: Impossible) -> Flags:
    one_of(impossible, "impossible", ("raise", "blank"))
    ruled_out: Flags = log_p == -np.inf
    if impossible == "raise" and ruled_out.any():
        row = data.take(np.flatnonzero(ruled_out)[:1])
        advice = learned_zero_advice(model, lambda m: infer_rows(m, row, None, None)[0][0] > -np.inf)
        raise ImpossibleEvidenceError(
            f"{row.where(0)}: the model gives this row probability zero{advice}. "
            "To leave such rows blank, pass ",
            Argument("impossible", "blank"),
        )
    return ruled_out
