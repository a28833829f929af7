"""`sample` for a model with inputs, numeric parents or long lags: what is given, and the rest drawn on it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.evidence import Findings
from pgm_engine.data.ids import id_index
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader, SequenceReading
from pgm_engine.data.source import Data
from pgm_engine.errors import Argument, DataError
from pgm_engine.inference.dynamic.base import sequence_bounds
from pgm_engine.inference.frames import labelled
from pgm_engine.inference.sampling.runs import lasting_paths
from pgm_engine.inference.simulation import Simulation, lacks_parent, simulation_row
from pgm_engine.lowering.covariates import values_of
from pgm_engine.lowering.givens import given_nodes, with_static_inputs
from pgm_engine.model import DynamicNetwork, Model
from pgm_engine.resources import require_memory


def read_input_table(
    model: Model, inputs: Data, reading: SequenceReading, memory_limit: float | None
) -> Reader:
    """The table's columns for the inputs, and for the nodes whose first steps are given."""
    nodes = {n.name: n for n in model.derived(given_nodes) if n.role == "input" or n.starts_given}
    if not nodes:
        raise DataError("the model takes nothing as given, so leave out ", Argument("inputs"))
    return Reader(inputs, nodes, reading, sequential=model.sequential, memory_limit=memory_limit)


def only_givens(model: Model, data: Dataset) -> Dataset:
    """With every cell blanked that the model would draw."""
    data, steps = with_static_inputs(model, data), data.steps()
    codes, values = dict[str, Ints](), dict[str, Floats]()
    for node in (node for node in model.derived(given_nodes) if data.has(node.name)):
        given = (steps < node.lag * node.starts_given) | (node.role == "input")
        if node.discrete:
            codes[node.name] = np.where(given, data.column(node.name), MISSING)
        else:
            values[node.name] = np.where(given[:, None], data.values[node.name], np.nan)
    return Dataset({}, data.codes[:0], values, data.where, bounds=data.bounds).with_columns(codes)


def sample_steps(
    model: DynamicNetwork,
    steps: int | None,
    sequences: int | None,
    reader: Reader | None,
    findings: Findings,
    rng: np.random.Generator,
    memory_limit: float | None,
) -> pd.DataFrame:
    """As `sample`, for a dynamic network."""
    given = Dataset({}, np.empty((0, 0), np.int32), {}, str, bounds=np.zeros(2, dtype=np.intp))
    given = only_givens(model, reader.code(model.derived(Vocabulary))) if reader is not None else given
    own = np.diff(sequence_bounds(given))
    if sequences is not None and len(own) not in (1, sequences):
        raise DataError(f"the inputs have {len(own):,} sequences, so leave out ", Argument("sequences"))
    numbers = np.arange(len(own) if sequences is None else sequences) % max(len(own), 1)
    # Inputs that change set the length. First steps and static inputs leave it open.
    timed = any(node.role == "input" and not node.static for node in model.nodes.values())

    def resized(data: Dataset, numbers: Ints, lengths: Ints) -> Dataset:
        rows = int(lengths.sum())
        require_memory(rows * simulation_row(model), memory_limit, f"drawing {rows:,} steps")
        data = with_static_inputs(model, data.take_sequences(numbers, lengths))
        return data.with_constants(findings.do, findings.set_values)

    lengths = own[numbers] if steps is None else np.full(len(numbers), steps)
    data = resized(given, numbers, lengths)
    if model.can_end and steps:
        data = data.with_columns(_lasting(model, data, rng, memory_limit))
    data = Simulation(model, data).run(rng)
    while model.can_end and steps is None:
        ends, every = _ends(model, data), np.arange(len(numbers))
        if ends.all() or (timed and reader is not None):
            data = resized(data, every, np.where(ends, ends, lengths))
            break
        lengths = np.where(ends, ends, 2 * lengths + 8)
        data = Simulation(model, resized(data, every, lengths)).run(rng)
    frame, lengths = filled_frame(model, data), np.diff(sequence_bounds(data))
    whole = reader is not None and np.array_equal(lengths, own)
    if whole and reader is not None and reader.clock:
        times = reader.clock.at(np.arange(len(data)))
        frame.insert(0, times.name, times, allow_duplicates=True)
    if sequences is not None or len(own) != 1 or (reader is not None and reader.ids):
        named = reader if reader is not None and reader.ids and len(numbers) == len(own) else None
        ids = id_index(named.ids or (), named.id_columns) if named else pd.RangeIndex(len(numbers))
        for level, name in reversed(list(enumerate(ids.names))):
            frame.insert(0, name or "sequence", ids.get_level_values(level).repeat(lengths), True)
    if whole and reader is not None and not reader.several:
        return frame.take(reader.in_input_order(np.arange(len(data)))).set_axis(reader.index)
    return frame


def redrawn(model: DynamicNetwork, data: Dataset, rng: np.random.Generator, limit: float | None) -> Dataset:
    """New sequences with the lengths and the given values of some that the model can score."""
    data, steps = only_givens(model, data), data.steps()
    for node in (node for node in model.derived(given_nodes) if node.role == "input" or node.starts_given):
        # Nothing that was seen depends on a given value that is missing, so any will do in its place.
        given = (steps < node.lag) | (node.role == "input")
        if node.discrete:
            codes = data.column(node.name)
            data = data.with_columns({node.name: np.where(given, codes.clip(0), codes)})
        else:
            x = values_of(node, data)
            data.values[node.name] = np.where(
                given[:, None] & np.isnan(x), np.nan_to_num(np.fmin.reduce(x)), x
            )
    if model.can_end:
        data = data.with_columns(_lasting(model, data, rng, limit))
    return Simulation(model, data).run(rng)


def filled_frame(model: Model, data: Dataset, index: pd.Index | None = None) -> pd.DataFrame:
    return labelled(model.nodes, {name: data.column(name) for name in data.columns}, data.values, index)


def _ends(model: Model, data: Dataset) -> Ints:
    """(sequences,) how many steps each lasts, or 0 if it has not ended."""
    node, bounds = model.ending, sequence_bounds(data)
    assert node and node.ends
    rows = np.append(np.flatnonzero(data.column(node.name) == node.states.index(node.ends)), len(data))
    first = rows[rows.searchsorted(bounds[:-1])]
    return np.where(first < bounds[1:], first + 1 - bounds[:-1], 0)


def _lasting(
    model: Model, data: Dataset, rng: np.random.Generator, memory_limit: float | None
) -> Mapping[str, Ints]:
    """The hidden codes of runs that end at their last step."""
    try:
        paths = lasting_paths(model, data, 1, rng, memory_limit)
    except DataError as error:
        if not lacks_parent(model, error):
            raise
        raise DataError(
            f"this model's moves depend on {error.column!r}, so a run's length cannot be set; leave n out"
        ) from None
    return {name: codes[0] for name, codes in paths.items()}
