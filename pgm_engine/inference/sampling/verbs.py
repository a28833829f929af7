"""Drawing rows from a network, or sequences from a dynamic model."""

from __future__ import annotations

from typing import Unpack

import numpy as np
import pandas as pd

from pgm_engine.arrays import Ints
from pgm_engine.chance import generator
from pgm_engine.data.columns import code_type
from pgm_engine.data.dataset import blank_rows
from pgm_engine.data.evidence import Findings, Given, read_findings
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader, SequenceReading
from pgm_engine.data.source import Data
from pgm_engine.errors import Argument, DataError, ModelError, PGMError, Verb, whole_number
from pgm_engine.inference.ancestral import Sampler
from pgm_engine.inference.cases.inputs import given_inputs
from pgm_engine.inference.cases.question import Question
from pgm_engine.inference.frames import labelled
from pgm_engine.inference.sampling.gaussians import with_drawn_findings
from pgm_engine.inference.sampling.inputs import filled_frame, read_input_table, sample_steps
from pgm_engine.inference.sampling.runs import draw_sequences
from pgm_engine.inference.simulation import Simulation, needs_simulation, simulation_row
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import DynamicNetwork, Model, Network
from pgm_engine.model.diagram import chance_network
from pgm_engine.options import takes
from pgm_engine.resources import in_waves, memory_budget, require_memory, tasks_within

_CHUNK_CELLS = 1 << 18


@takes(SequenceReading)
def sample(
    model: Model,
    n: int | None = None,
    *,
    inputs: Data = None,
    evidence: Given = None,
    likelihood: Given = None,
    do: Given = None,
    sequences: int | None = None,
    seed: int | None = None,
    memory_limit: float | None = None,
    **reading: Unpack[SequenceReading],
) -> pd.DataFrame:
    """Rows drawn from a network, or steps from a dynamic model.

    Given evidence, a network's rows are drawn exactly from the posterior. For a dynamic model's, use
    `sample_paths`.

    Args:
        model: A Bayesian network, or a dynamic or hierarchical model.
        n: The number of rows or steps. If a model ends its own sequences, leave it out to let it; with `n`,
            the runs are those that last exactly so long. By default there is one for each row of `inputs`.
        inputs: A table with a column for each input, and for each node whose first steps are taken as given.
            A network's inputs may be `evidence` instead.
        evidence: {name: a label, a list of labels ("one of these"), or a continuous node's value}.
        likelihood: {name: a weight for each state}, which is virtual evidence.
        do: {name: the value that an intervention gives it}.
        sequences: The number of sequences, which a first column named `sequence` then tells apart. They
            all share `inputs` that hold one sequence.
        seed: Makes the draws repeatable.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A frame, with discrete columns as categoricals.

    Raises:
        ModelError: The model is of another kind, lacks parameters, or is explosive.
        DataError: A name or a value does not fit the model, or an input is missing.
        ImpossibleEvidenceError: The evidence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> rows = pgm.sample(pgm.example("asia"), 1000, evidence={"either": "no"}, seed=0)
    >>> rows.shape, set(rows["lung"])
    ((1000, 8), {'no'})
    """
    count = 1 if sequences is None else whole_number(sequences, "sequences", 0)
    model = chance_network(model, evidence)
    model.require_labels(memory_limit)
    findings = read_findings(model.derived(Vocabulary), evidence, likelihood, do)
    if reading and inputs is None:
        raise DataError(Argument(next(iter(reading))), " says how to read ", Argument("inputs"))
    reader = None if inputs is None else read_input_table(model, inputs, reading, memory_limit)
    width, rng = model.derived(_row_bytes), generator(seed)
    if n is not None or not model.sequential:
        n = whole_number(len(reader) if n is None and reader is not None else n, "n", 0)
        memory_limit = require_memory(n * count * width, memory_limit, f"a sample of {n * count:,} rows")
    if isinstance(model, Network):
        if sequences is not None:
            raise DataError("'sequences' is for dynamic models; a network's rows are independent")
        if model.derived(needs_simulation):
            return _simulated_rows(model, n or 0, reader, findings, rng, memory_limit)
        return _rows(model, n or 0, findings, rng, memory_limit)
    if not model.sequential:
        raise ModelError("sample takes a Bayesian network or a dynamic model, and this is a Markov network")
    if findings.names:
        raise DataError("to draw a dynamic model's hidden paths given data, use ", Verb("sample_paths"))
    if n is None and reader is None and not model.can_end:
        raise PGMError("this model runs for ever, so say how many steps to draw")
    if findings.do or findings.set_values:
        if not isinstance(model, DynamicNetwork):
            raise DataError("to intervene in a hierarchical model, make it a dynamic network with to_dbn")
        if model.can_end and n:
            raise DataError("this model ends its own sequences, so under an intervention leave n out")
    if isinstance(model, DynamicNetwork) and model.derived(needs_simulation):
        return sample_steps(model, n, sequences, reader, findings, rng, memory_limit)
    codes, values, initial = draw_sequences(model, n, count, findings, rng, width, memory_limit)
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
    codes = _codes(sampler, n, findings, rng)
    values = sampler.leaves(codes, np.ones(n, dtype=bool), rng, findings.values | findings.set_values)
    return labelled(model.nodes, dict(zip(sampler.columns, codes, strict=True)), values, pd.RangeIndex(n))


def _simulated_rows(
    model: Network,
    n: int,
    reader: Reader | None,
    findings: Findings,
    rng: np.random.Generator,
    memory_limit: float | None,
) -> pd.DataFrame:
    """The ancestors of the evidence are drawn from their posterior, and the other nodes forward from them."""
    memory_limit = require_memory(n * simulation_row(model), memory_limit, f"a sample of {n:,} rows")
    data = blank_rows(n) if reader is None else reader.code(model.derived(Vocabulary))
    if len(data) != n:
        raise DataError(f"the inputs have {len(data):,} rows, and n is {n:,}; leave n out")
    if reader is not None and findings.names:
        raise DataError("with evidence, all rows are of one case, so give its inputs as evidence too")
    behind = model.ancestors(findings.names, [*findings.do, *findings.set_values])
    factors, findings = given_inputs(model.derived(Factors), findings, (), memory_limit)
    if findings.names:
        assert isinstance(factors.model, Network)
        sampler = Sampler(factors.model, findings.do, memory_limit)
        codes = _codes(
            sampler, n, findings, rng, [factors.index[v] for v in behind] if factors.noisy else None
        )
        data = data.with_columns({v: codes[row] for v, row in sampler.columns.items() if v in behind})
    data = with_drawn_findings(factors, findings, data, rng)
    index = pd.RangeIndex(n) if reader is None else reader.index
    return filled_frame(model, Simulation(model, data).run(rng), index)


def _codes(
    sampler: Sampler, n: int, findings: Findings, rng: np.random.Generator, about: list[int] | None = None
) -> Ints:
    """(discrete nodes, n) drawn from their posterior. Given some nodes that it is `about`, only they are."""
    model = sampler.model
    chunk, question, width = max(_CHUNK_CELLS // len(model.nodes), 64), None, len(model.nodes)
    row = 20 * width
    if findings.names:
        factors = model.derived(Factors)
        question = Question(factors, findings, about, sampler.spare)
        if question.log_evidence() == -np.inf:
            question.refuse()
        # Every chunk repeats the collect pass, which should stay a small part of its work.
        chunk = max(chunk, min(int(question.plan.layout.cost) // (10 * len(model.nodes)), 16 * chunk))
        width = len(question.plan.shapes.cards)
        row = 32 * width  # the uniforms and the states, and a slice's copies of both
        chunk = int(max(min(chunk, (memory_budget(sampler.spare) - question.plan.bytes) / row), 64))
        variables = [factors.index[name] for name in sampler.columns]

    each = min(chunk, n) * row + (question.plan.bytes if question else 0)
    most = tasks_within(require_memory(each, sampler.spare, f"a sample of {n:,} rows"), each)
    codes = np.empty((len(sampler.columns), n), dtype=code_type(max(map(len, model.states.values()))))

    def draw(task: tuple[int, np.random.Generator]) -> None:
        first, own = task
        part = codes[:, first : first + chunk]
        if question is None:
            part[:] = sampler.draw(np.ones(part.shape[1], dtype=bool), own)
        else:
            uniforms = own.random((1, part.shape[1], width))
            _, (states,) = question.engine.draw(question.cases, uniforms)
            part[:] = question.observed(states).T[variables]

    starts = range(0, n, chunk)
    list(in_waves(draw, list(zip(starts, rng.spawn(len(starts)), strict=True)), most))
    return codes
