"""Quantile residuals (Dunn and Smyth, 1996), which are standard normal if the model is right."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import Continuous
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader
from pgm_engine.data.source import Data
from pgm_engine.errors import DataError, ImpossibleEvidenceError
from pgm_engine.inference.dynamic.choice import require_engine
from pgm_engine.inference.predictive import WORK_BYTES, mixtures
from pgm_engine.inference.sequences.job import Job, Options
from pgm_engine.inference.sequences.results import Observations, Residuals
from pgm_engine.inference.sizes import beside_data
from pgm_engine.inference.tables.answers import infer_rows, network_factors, parent_posteriors
from pgm_engine.model import HierarchicalHMM, Model, Node
from pgm_engine.model.diagram import chance_network
from pgm_engine.options import takes

_Predictions = Iterator[tuple[Node, Continuous, Ints, Floats]]
"""For each node: its CPD, the rows in which it is seen, and its discrete parents' weights there."""


@takes(Options)
def residuals(model: Model, data: Data, **options: Unpack[Options]) -> Residuals:
    """How far each number lies from what the model expected, as a standard normal quantile.

    That is the quantile of P(the value or less), given the earlier steps and what is seen of the node's
    ancestors within its own step. In a network it is given the row's values of all but the node's
    descendants. A count, or a zero inflation's 0, takes the middle of its jump, and angles are measured
    from -pi.

    Args:
        model: A Bayesian network, or a dynamic or hierarchical model.
        data: A table or a sequence, as a frame, a mapping of columns, an array or a file's path.

    Returns:
        A frame with a column for each scalar numeric node in the data, which `plot` draws. A value that is
        missing or taken as given has NaN, as does an angle of exactly pi.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model, or has no such node.
        ImpossibleEvidenceError: A row or a sequence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> height = pgm.Network({"height": {"type": "gaussian", "mean": 170, "variance": 100}})
    >>> pgm.residuals(height, [150, 175])
       height
    0    -2.0
    1     0.5
    """
    if (model := chance_network(model)).sequential:
        job = Job(model, data, **options)
        reader, coded, predictions = job.reader, job.data, _of_steps(job)
    else:
        network_factors(model)
        require_engine(model, options.pop("engine", "auto"))
        limit = options.pop("memory_limit", None)
        reader = Reader(data, model.nodes, options)
        limit = beside_data(model, len(reader), limit, reader.likelihood_bytes + _bytes(model, len(reader)))
        coded = reader.code(model.derived(Vocabulary))
        predictions = _of_rows(model, coded, limit)
    columns = {}
    for node, cpd, rows, weights in predictions:
        column = np.full(len(coded), np.nan)
        if weights.ndim == 3:  # a value that was certain has no residual
            uncertain = (weights[..., 0] * weights[..., -1] > 0).any(axis=1)
            rows, weights = rows[uncertain], weights[uncertain]
        for places, _, mixture in mixtures(model, node, cpd, coded, rows, weights):
            column[rows[places]] = mixture.residuals(coded.values[node.name][rows[places], 0])
        columns[node.name] = reader.in_input_order(column)
    frame = Residuals(columns, reader.index)
    bounds = np.empty(0, dtype=np.intp) if reader.row_bounds is None else reader.row_bounds
    frame.layout = Observations(model, {}, bounds, reader.order, reader.clock)
    return frame


def _bytes(model: Model, rows: int) -> int:
    return rows * (64 + 24 * len(model.nodes)) + min(WORK_BYTES, 50_000 * rows)


def _seen(model: Model, data: Dataset) -> list[tuple[Node, Ints]]:
    """The nodes that have residuals, and the rows in which they are seen."""
    nodes = [n for v, n in model.nodes.items() if v in data.values and n.role == "chance" and not n.columns]
    if not nodes:
        raise DataError("residuals are of scalar numeric nodes, and the data has a column for none")
    return [(node, np.flatnonzero(~np.isnan(data.values[node.name][:, 0]))) for node in nodes]


def _of_steps(job: Job) -> _Predictions:
    model, data = job.model, job.data
    seen = _seen(model, data)
    job.reserve(_bytes(model, len(data)), "the residuals")
    engine = job.engine(6)
    log_p, predict = engine.predictions(data)
    job.check(engine, log_p)
    for node, rows in seen:
        weights = predict(_ancestors_in_step(model, node.name))[1](node.name)
        cpd = engine.leaves.get(node.name, node).cpd
        assert isinstance(cpd, Continuous)
        yield node, cpd, rows, weights[rows]


def _ancestors_in_step(model: Model, name: str) -> set[str]:
    if isinstance(model, HierarchicalHMM):  # its nodes list no parents
        return model.nodes.keys() - model.observations.keys()
    return model.ancestors([name], lags=False) - {name}


def _of_rows(model: Model, data: Dataset, memory_limit: float | None) -> _Predictions:
    seen, log_p = _seen(model, data), infer_rows(model, data, None, memory_limit)[0]
    if log_p.min(initial=0) == -np.inf:
        raise ImpossibleEvidenceError(
            f"{data.where(int(log_p.argmin()))}: the model gives this row probability zero"
        )
    above = {name: model.ancestors([name]) for name in data.variables}
    for node, rows in seen:
        others = data.only([name for name in above if node.name not in above[name]]).take(rows)
        assert isinstance(node.cpd, Continuous)
        yield node, node.cpd, rows, parent_posteriors(model, others, node.name, memory_limit)
