"""Drawing rows from a network, or sequences from a dynamic model."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pgm_engine.chance import generator
from pgm_engine.data.columns import code_type
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.data.labels import Vocabulary
from pgm_engine.errors import DataError, ModelError, Verb, whole_number
from pgm_engine.inference.ancestral import Sampler
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.frames import labelled
from pgm_engine.inference.sampling.runs import draw_sequences
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model, Network
from pgm_engine.model.base import require_model
from pgm_engine.resources import in_waves, require_memory, tasks_within

_CHUNK_CELLS = 1 << 18


def sample(
    model: Model,
    n: int | None = None,
    *,
    evidence: Given = None,
    likelihood: Given = None,
    do: Given = None,
    sequences: int | None = None,
    seed: int | None = None,
    memory_limit: float | None = None,
) -> pd.DataFrame:
    """Rows drawn from a network, or steps from a dynamic model.

    Given evidence, a network's rows are drawn exactly from the posterior. For a dynamic model's, use
    `sample_paths`.

    Args:
        model: A Bayesian network, or a dynamic or hierarchical model.
        n: The number of rows or steps. If a model ends its own sequences, leave it out to let it; with `n`,
            the runs are those that last exactly so long.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        sequences: The number of sequences, which a first column named `sequence` then tells apart.
        seed: Makes the draws repeatable.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A frame, with discrete columns as categoricals.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: A name or a value does not fit the model.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> rows = pgm.sample(pgm.example("asia"), 1000, evidence={"either": "no"}, seed=0)
    >>> rows.shape, set(rows["lung"])
    ((1000, 8), {'no'})
    """
    count = 1 if sequences is None else whole_number(sequences, "sequences", 0)
    require_model(model).require_labels(memory_limit)
    findings = read_findings(model.derived(Vocabulary), evidence, likelihood, do)
    width = model.derived(_row_bytes)
    if n is not None or not model.sequential:
        n = whole_number(n, "n", 0)
        memory_limit = require_memory(n * count * width, memory_limit, f"a sample of {n * count:,} rows")
    if isinstance(model, Network):
        if sequences is not None:
            raise DataError("'sequences' is for dynamic models; a network's rows are independent")
        return _rows(model, n or 0, findings, generator(seed), memory_limit)
    if not model.sequential:
        raise ModelError("sample takes a Bayesian network or a dynamic model, and this is a Markov network")
    if findings.names:
        raise DataError("to draw a dynamic model's hidden paths given data, use ", Verb("sample_paths"))
    codes, values, initial = draw_sequences(model, n, count, findings, generator(seed), width, memory_limit)
    frame = labelled(model.nodes, codes, values)
    if sequences is not None:
        frame.insert(0, "sequence", np.cumsum(initial) - 1, allow_duplicates=True)
    return frame


def _row_bytes(model: Model) -> int:
    """The result, and the temporaries of the one leaf that is drawn at a time."""
    columns = [len(node.data_columns) for node in model.nodes.values() if not node.discrete]
    discrete = (len(model.nodes) - len(columns)) * (6 if model.sequential else 2)
    return (48 if model.sequential else 2) + discrete + 16 * sum(columns) + 64 * max(columns, default=0)


def _rows(
    model: Network, n: int, findings: Findings, rng: np.random.Generator, memory_limit: float | None
) -> pd.DataFrame:
    sampler = Sampler(model, findings.do, memory_limit)
    chunk, question = max(_CHUNK_CELLS // len(model.nodes), 64), None
    if findings.names:
        factors = model.derived(Factors)
        question = Question(factors, findings, None, sampler.spare)
        if question.log_evidence() == -np.inf:
            question.refuse()
        # Every chunk repeats the collect pass, which should stay a small part of its work.
        chunk = max(chunk, min(int(question.plan.layout.cost) // (10 * len(model.nodes)), 16 * chunk))
        variables = [factors.index[name] for name in sampler.columns]

    each = 20 * min(chunk, n) * len(model.nodes) + (question.plan.bytes if question else 0)
    most = tasks_within(require_memory(each, sampler.spare, f"a sample of {n:,} rows"), each)
    codes = np.empty((len(sampler.columns), n), dtype=code_type(max(map(len, model.states.values()))))

    def draw(task: tuple[int, np.random.Generator]) -> None:
        first, own = task
        part = codes[:, first : first + chunk]
        if question is None:
            part[:] = sampler.draw(np.ones(part.shape[1], dtype=bool), own)
        else:
            uniforms = own.random((1, part.shape[1], len(model.nodes)))
            _, (states,) = question.engine.draw(question.cases, uniforms)
            # A sliced variable comes back as state 0.
            part[:] = np.maximum(states.T, question.codes)[variables]

    starts = range(0, n, chunk)
    list(in_waves(draw, list(zip(starts, rng.spawn(len(starts)), strict=True)), most))
    values = sampler.leaves(codes, np.ones(n, dtype=bool), rng, findings.values | findings.set_values)
    return labelled(model.nodes, dict(zip(sampler.columns, codes, strict=True)), values, pd.RangeIndex(n))
