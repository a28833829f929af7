"""`fit`, which learns a model's parameters from data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from pgm_engine.cpds.priors import Estimate, Prior
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader, Reading
from pgm_engine.data.source import is_dask
from pgm_engine.inference.sizes import beside_data
from pgm_engine.learning.procedure import (
    Settings,
    fit_coded,
    with_states,
)
from pgm_engine.learning.result import Fit
from pgm_engine.model import Model
from pgm_engine.model.base import require_model
from pgm_engine.options import takes


@takes(Reading)
def fit(
    model: Model,
    data: Any,
    prior: Prior | Iterable[Prior] | Mapping[str, Prior] | None = None,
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
    **reading: Unpack[Reading],
) -> Fit:
    """Learn a model's parameters by EM, using every row however incomplete.

    With no `prior` this is maximum likelihood. With one, `estimate` is the posterior's mode (`"map"`) or
    its `"mean"`. EM stops when an update gains less than `tol` for each observation, or after `max_iter`
    updates. It starts from the model's own numbers, whose zeros stay zero, unless `fresh`. `restarts` is
    the number of starts in all. `weights` is a column's name, or a number for each row or sequence.
    `data` may be a Dask frame or bag, whose partitions stay on their workers. `ignore`, `missing`,
    `decimal`, `sequence` and `lengths` say how to read it.

    >>> import pgm_engine as pgm
    >>> coin = pgm.Network().with_node("toss", states=["heads", "tails"])
    >>> pgm.fit(coin, {"toss": ["heads"] * 3}, prior=pgm.Dirichlet(2)).model.cpds["toss"].table
    array([0.8, 0.2])
    """
    settings = Settings(estimate, max_iter, tol, restarts, fresh, engine, seed, progress, memory_limit)
    if is_dask(data):
        from pgm_engine.learning.cluster import fit_partitions

        return fit_partitions(require_model(model), data, prior, settings, reading, weights)
    require_model(model).require_labels(memory_limit)
    reader = Reader(data, require_model(model).nodes, reading, weights=weights, sequential=model.sequential)
    model = with_states(model, reader)
    settings = replace(settings, memory_limit=beside_data(model, len(reader), memory_limit))
    found = fit_coded(model, reader.code(model.derived(Vocabulary)), prior, settings)
    return replace(found, blanked=reader.omissions.blanked)
