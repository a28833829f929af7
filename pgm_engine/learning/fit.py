"""`fit`, which learns a model's parameters from data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

from pgm_engine.cpds.priors import Estimate
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import ExperimentReading, Reader, Reading
from pgm_engine.data.source import is_dask
from pgm_engine.inference.sizes import beside_data
from pgm_engine.learning.priors import Priors
from pgm_engine.learning.procedure import Settings, fit_coded, with_states
from pgm_engine.learning.result import Fit, Interrupted
from pgm_engine.model import Model
from pgm_engine.model.diagram import chance_network, with_chance_nodes
from pgm_engine.options import takes


@takes(ExperimentReading)
def fit(
    model: Model,
    data: Any,
    prior: Priors = None,
    *,
    estimate: Estimate | None = None,
    max_iter: int = 1000,
    tol: float = 1e-7,
    restarts: int | None = None,
    fresh: bool = False,
    weights: Any = None,
    engine: str = "auto",
    seed: int | None = 0,
    progress: bool | None = None,
    memory_limit: float | None = None,
    **reading: Unpack[ExperimentReading],
) -> Fit:
    """Learn a model's parameters by EM, using every row however incomplete.

    Args:
        model: A Bayesian network, or a dynamic or hierarchical model. EM starts from its numbers, and its
            structural zeros stay zero.
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
            For a dynamic model it is a sequence, and a list holds several. A Dask frame or bag stays on its
            workers.
        prior: A prior such as `Dirichlet(2)`, a list with one for each family, or {node: prior}. With none
            here or in the model, this is maximum likelihood.
        estimate: The posterior's mode ("map") or its "mean"; by default, the prior's own choice.
        max_iter: The most updates from one start.
        tol: How near the optimum counts as converged, for each observation. With 0, EM makes plain updates.
        restarts: The number of starts in all; by default, several if hidden states must be found from random
            numbers.
        fresh: Whether to forget the model's numbers, except those that are fixed.
        weights: A column's name, or a number for each row or sequence.
        engine: "hmm", "junction_tree", "kalman", or by default "auto", the cheapest that can answer.
        seed: Decides the random starts.
        progress: Whether a long fit shows a bar; by default, on a terminal.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A `Fit`, whose `model` has the learned parameters.

    Raises:
        ModelError: The model cannot be learned, as when a hidden node lists no states.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: The starting model gives a row or a sequence probability zero.
        TooLargeError: The job does not fit in `memory_limit`.
        Interrupted: Ctrl-C stopped EM. The best fit so far is its `fit`.

    >>> import pgm_engine as pgm
    >>> coin = pgm.Network().with_node("toss", states=["heads", "tails"])
    >>> pgm.fit(coin, {"toss": ["heads"] * 3}, prior=pgm.Dirichlet(2)).model.cpds["toss"].table
    array([0.8, 0.2])
    """
    settings = Settings(estimate, max_iter, tol, restarts, fresh, engine, seed, progress, memory_limit)
    try:
        found = _fit(chance_network(model), data, prior, settings, reading, weights)
    except Interrupted as stop:
        stop.fit = replace(stop.fit, model=with_chance_nodes(model, stop.fit.model))
        raise
    return replace(found, model=with_chance_nodes(model, found.model))


def _fit(model: Model, data: Any, prior: Priors, settings: Settings, reading: Reading, weights: Any) -> Fit:
    memory_limit = settings.memory_limit
    if is_dask(data):
        from pgm_engine.learning.cluster import fit_partitions

        return fit_partitions(model, data, prior, settings, reading, weights)
    model.require_labels(memory_limit)
    reader = Reader(
        data, model.nodes, reading, weights=weights, sequential=model.sequential, memory_limit=memory_limit
    )
    model = with_states(model, reader)
    rest = beside_data(model, len(reader), memory_limit, reader.likelihood_bytes)
    settings = replace(settings, memory_limit=rest)
    found = fit_coded(model, reader.code(model.derived(Vocabulary)), prior, settings)
    return replace(found, blanked=reader.omissions.blanked)
