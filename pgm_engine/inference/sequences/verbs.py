"""The verbs on sequences, for dynamic networks and hierarchical HMMs alike."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar, Unpack

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats
from pgm_engine.chance import generator
from pgm_engine.data.reader import Reading
from pgm_engine.data.source import Data
from pgm_engine.errors import whole_number
from pgm_engine.inference.dynamic.base import closed
from pgm_engine.inference.dynamic.hierarchy_engines import summed_pairs
from pgm_engine.inference.sequences.best_path import best_flat_states
from pgm_engine.inference.sequences.indexes import multi_index
from pgm_engine.inference.sequences.job import Job, Options, metered, possible_marginals
from pgm_engine.inference.sequences.results import Beliefs, Filtered, Path
from pgm_engine.inference.sizes import path_row
from pgm_engine.lowering.expansion import PAIR_BYTES
from pgm_engine.lowering.interventions import without_interventions
from pgm_engine.model import HierarchicalHMM, Model
from pgm_engine.options import takes

B = TypeVar("B", bound=Beliefs)


@takes(Options)
def filter(model: Model, data: Data, **options: Unpack[Options]) -> Filtered:
    """Each step's posteriors, given the data up to that step.

    Args:
        model: A dynamic or hierarchical model.
        data: A sequence, as a frame, a mapping of columns, an array or a file's path. Several are a list of
            those, or one table with `sequence` or `lengths`.

    Returns:
        `Beliefs`, which map each variable to a frame of steps by states, or of its mean and variance.
        They also have `step_log_likelihoods`.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: A sequence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.filter(pgm.example("umbrella"), {"umbrella": ["yes", "yes"]})["rain"].round(3)
         yes     no
    0  0.818  0.182
    1  0.883  0.117
    """
    job = Job(model, data, **options)

    def by_step() -> Floats:
        return np.asarray(job.reader.in_input_order(job.engine(6).predictions(job.data)[1](None)[0]))

    return _beliefs(job, partial(Filtered, by_step), smooth=False)


@takes(Options)
def smooth(model: Model, data: Data, **options: Unpack[Options]) -> Beliefs:
    """Each step's posteriors, given its whole sequence (the forward-backward algorithm).

    Args:
        model: A dynamic or hierarchical model.
        data: A sequence, as a frame, a mapping of columns, an array or a file's path. Several are a list of
            those, or one table with `sequence` or `lengths`.

    Returns:
        `Beliefs`, which map each variable to a frame of steps by states, or of its mean and variance.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: A sequence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.smooth(pgm.example("umbrella"), {"umbrella": ["yes", "yes"]})["rain"].round(3)
         yes     no
    0  0.883  0.117
    1  0.883  0.117
    """
    return _beliefs(Job(model, data, **options), Beliefs, smooth=True)


@takes(Options)
def viterbi(model: Model, data: Data, **options: Unpack[Options]) -> Path:
    """The most probable sequence of states (Viterbi, 1967).

    A missing value of a childless node that is not `hidden` is summed out, and stays missing.

    Args:
        model: A dynamic or hierarchical model.
        data: A sequence, as a frame, a mapping of columns, an array or a file's path. Several are a list of
            those, or one table with `sequence` or `lengths`.

    Returns:
        A `Path`, with a frame of `states`, and each sequence's `log_probabilities` together with its data.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: A sequence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.viterbi(pgm.example("umbrella"), {"umbrella": ["yes", None, "yes", "no"]}).states
      rain umbrella
    0  yes      yes
    1  yes      NaN
    2  yes      yes
    3   no       no
    """
    if isinstance(model, HierarchicalHMM) and options.get("engine", "auto") == "auto":
        options["engine"] = "hmm"  # the other engine would need the whole flat table
    job = Job(model, data, **options)
    job.sum_out_static_leaves()
    job.reserve(len(job.data) * path_row(model), "the path")
    if isinstance(model, HierarchicalHMM):
        job.reserve(
            PAIR_BYTES * model.derived(summed_pairs),
            "summing over routes for viterbi",
            "parse does not need that.",
        )
    engine = job.engine(1)
    if isinstance(model, HierarchicalHMM) and engine.name != "hmm":
        log_p, codes = best_flat_states(model, job.data, engine.room.after)
    else:
        log_p, codes = engine.paths(closed(model, job.data))
    job.check(engine, log_p)
    return Path(job.states(codes), log_p, engine.name, observations=job.observations)


@takes(Options)
def sample_paths(
    model: Model, data: Data, n: int = 1, *, seed: int | None = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Paths drawn exactly from the posterior.

    Args:
        model: A dynamic or hierarchical model.
        data: A sequence, as a frame, a mapping of columns, an array or a file's path. Several are a list of
            those, or one table with `sequence` or `lengths`.
        n: The number of paths for each sequence.
        seed: Makes the draws repeatable.

    Returns:
        Frames like `viterbi`'s states, in one frame under an outer index `draw`.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: A sequence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.sample_paths(pgm.example("umbrella"), {"umbrella": ["yes", "no", "yes"]}, 100, seed=0).shape
    (300, 2)
    """
    job, n = Job(model, data, **options), whole_number(n, "n", 1)
    job.reserve(n * len(job.data) * (64 + path_row(model, drawn=True)), f"drawing {n:,} paths")
    engine = job.engine(1)
    log_p, codes = engine.paths(closed(model, job.data), n, generator(seed))
    job.check(engine, log_p)
    rows = len(job.reader.index)
    steps = job.reader.index.take(np.tile(np.arange(rows), n))
    levels = [np.repeat(np.arange(n), rows), *map(steps.get_level_values, range(steps.nlevels))]
    return job.states(codes, multi_index(levels, ["draw", *steps.names]), n)


def score_sequences(
    model: Model, data: Data, engine: str, memory_limit: float | None, reading: Reading
) -> Floats:
    job = Job(model, data, True, engine=engine, memory_limit=memory_limit, **reading)
    if job.data.intervened:
        lowered, job.data = without_interventions(model, job.data)
        job.model = lowered.outline
    return job.engine(0).score(closed(job.model, job.data))


def _beliefs(job: Job, make: Callable[..., B], smooth: bool) -> B:
    data, engine = job.data, job.engine(1)
    log_p, marginals = possible_marginals(engine, closed(job.model, data) if smooth else data, smooth)
    job.check(engine, log_p)

    def answer(name: str) -> Floats:
        assert marginals is not None
        return np.asarray(job.reader.in_input_order(engine.answer_at(data, marginals, name)))

    frames = metered(job.model, engine, len(data), answer)
    return make(job.model, frames, job.reader.index, log_p, engine.name, job.observations)
