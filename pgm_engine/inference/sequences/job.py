"""What the verbs on sequences share: their options, their coded data, and the check that it is possible."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Unpack

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats, Ints
from pgm_engine.data.columns import code_type
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader, Reading
from pgm_engine.data.source import Data
from pgm_engine.errors import ImpossibleEvidenceError
from pgm_engine.inference.dynamic.base import Marginals, SequenceEngine, closed, sequence_bounds
from pgm_engine.inference.dynamic.choice import choose_engine, engine_for, require_sequential
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.frames import labelled
from pgm_engine.inference.sequences.best_path import as_ordinary_leaves, static_leaves
from pgm_engine.inference.sequences.results import Observations
from pgm_engine.inference.sizes import answer_row, beside_data, parent_configurations
from pgm_engine.inference.zeros import learned_zero_advice
from pgm_engine.model import Model
from pgm_engine.resources import require_memory


class Options(Reading, total=False):
    """What every verb on sequences takes."""

    engine: str
    """"auto", "hmm", "junction_tree" or "kalman"."""
    memory_limit: float | None


class Job:
    """Data, read and coded for a model, and the engine to run it on."""

    def __init__(
        self,
        model: Model,
        data: Data,
        borrow: bool = False,
        spare: tuple[str, ...] = (),
        /,
        *,
        engine: str = "auto",
        memory_limit: float | None = None,
        **reading: Unpack[Reading],
    ) -> None:
        require_sequential(model).require_parameters()
        model.require_labels(memory_limit)
        self.model, self._engine, self.memory_limit = model, engine, memory_limit
        self.reader = Reader(
            data, model.nodes, reading, sequential=True, spare=spare, memory_limit=memory_limit
        )
        self.memory_limit = beside_data(model, len(self.reader), memory_limit, self.reader.likelihood_bytes)
        self.data = self.reader.code(model.derived(Vocabulary), borrow)
        self._known: dict[str, Ints] = {}

    def reserve(self, needed: float, job: str, advice: str = "") -> None:
        """Set some bytes of the limit aside, or refuse."""
        self.memory_limit = require_memory(needed, self.memory_limit, job, advice)

    def engine(self, kept: int, ahead: int = 0) -> SequenceEngine:
        """The engine for a job that keeps `kept` rows of messages for each step, and `ahead` more steps."""
        load = Load.of(sequence_bounds(self.data), kept, ahead=ahead)
        engine = engine_for(self.model, self._engine, self.data, ahead > 0)
        return choose_engine(self.model, engine, load, self.memory_limit)

    @property
    def observations(self) -> Observations:
        columns = {name: self.data.codes[row] for name, row in self.data.columns.items()} | self.data.values
        clock, bounds = self.reader.clock, self.reader.row_bounds
        assert bounds is not None
        if clock and clock.skips:
            columns = {name: column[clock.places] for name, column in columns.items()}
        return Observations(self.model, columns, bounds, self.reader.order, clock)

    def check(self, engine: SequenceEngine, log_p: Floats) -> None:
        if place := first_impossible(engine, self.data, log_p):
            sequence = closed(self.model, self.data.take_sequences(np.array([log_p.argmin()])))

            def is_possible(model: Model) -> bool:
                return bool(choose_engine(model, engine.name, Load(), None).score(sequence)[0] > -np.inf)

            raise ImpossibleEvidenceError(place + learned_zero_advice(self.model, is_possible))

    def sum_out_static_leaves(self) -> None:
        """Prepare for a best path, which leaves the missing ones missing."""
        if self.model.derived(static_leaves):
            engine = self.engine(1)
            self.check(engine, engine.score(closed(self.model, self.data)))
            self.model, self.data, self._known = as_ordinary_leaves(self.model, self.data)

    def states(self, codes: dict[str, Ints], index: pd.Index | None = None, draws: int = 1) -> pd.DataFrame:
        """Labels for hidden codes (draws, rows), beside the discrete leaves as they were seen.

        Hidden Gaussians have values (draws, rows, columns) in place of codes.
        """
        seen = {
            name: self.data.column(name)[None] for name, node in self.model.nodes.items() if node.discrete
        }
        shape = draws, len(self.data)
        columns = {
            name: self.reader.in_input_order(np.broadcast_to(column, shape).T)
            .T.astype(code_type(len(self.model.nodes[name].states)), order="C")
            .ravel()
            for name, column in (seen | self._known | codes).items()
            if column.ndim < 3
        }
        values = {
            name: self.reader.in_input_order(x.swapaxes(0, 1)).swapaxes(0, 1).reshape(-1, x.shape[2])
            for name, x in codes.items()
            if x.ndim == 3
        }
        return labelled(self.model.nodes, columns, values, self.reader.index if index is None else index)


def possible_marginals(
    engine: SequenceEngine, data: Dataset, smooth: bool
) -> tuple[Floats, Marginals | None]:
    """The posteriors of impossible data are dropped, as finding the fault needs their memory."""
    log_p, marginals = engine.marginals(data, smooth)
    return log_p, marginals if log_p.min(initial=0) > -np.inf else None


def metered(
    model: Model, engine: SequenceEngine, rows: int, answer: Callable[[str], Floats]
) -> Callable[[str], Floats]:
    """`answer`, with each frame counted against what is left of the limit when it is first read."""
    rest = engine.room.after

    def counted(name: str) -> Floats:
        nonlocal rest
        node, job = model.nodes[name], f"the frame of {name!r}"
        kept = 8 * (len(node.states) or 2 * len(node.data_columns))
        working = answer_row(node, parent_configurations(model, node)) if name in engine.leaves else 2 * kept
        require_memory(rows * working, rest, job)
        rest = require_memory(rows * kept, rest, job)
        return answer(name)

    return counted


def first_impossible(engine: SequenceEngine, data: Dataset, log_p: Floats) -> str | None:
    """A message that names the first step at which the first impossible sequence becomes so, if one does."""
    if log_p.min(initial=0) > -np.inf:
        return None
    number = np.array([np.argmin(log_p)])
    start, stop = sequence_bounds(data)[number[0] : number[0] + 2].tolist()

    def ruled_out(step: int) -> bool:
        so_far = data.take_sequences(number, np.array([step + 1]))
        return bool(engine.marginals(so_far, smooth=False)[0][0] == -np.inf)

    step = bisect_left(range(stop - start), True, key=ruled_out)
    if step == stop - start:
        return f"{data.where(stop - 1)}: the sequence stops at step {step - 1}, where the model cannot end"
    fault = f"step {step} of the sequence has probability zero, given the steps before it"
    return f"{data.where(start + step)}: {fault}"
