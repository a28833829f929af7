"""The k most probable paths through one sequence.

Read from its last step back, any path leaves the best one at a few steps, and in between takes the best
way back. So each path found offers its earlier steps as places to leave it, at a cost known from the
forward pass, and the cheapest offer not yet taken is the next path (Lawler, 1972).
"""

from __future__ import annotations

import heapq
from typing import Any, Unpack

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.data.source import Data
from pgm_engine.engines.chain.spans import Block
from pgm_engine.engines.chain.transitions import Transitions
from pgm_engine.errors import DataError, ModelError, whole_number
from pgm_engine.inference.dynamic.base import closed, sequence_bounds
from pgm_engine.inference.dynamic.flat_engine import FlatEngine
from pgm_engine.inference.dynamic.hierarchy_engines import FlatHierarchyEngine
from pgm_engine.inference.dynamic.kalman_form import needs_kalman
from pgm_engine.inference.dynamic.lowered import LoweredEngine
from pgm_engine.inference.sequences.job import Job, Options
from pgm_engine.inference.sequences.results import Path
from pgm_engine.inference.sizes import path_row
from pgm_engine.kernels.chain.sweeps import PREDICTIONS, Record, Steps, sweep, trace, work_space
from pgm_engine.kernels.semiring import MAX_SUM
from pgm_engine.kernels.stack import WIDE
from pgm_engine.lowering.expansion import PAIR_BYTES
from pgm_engine.model import Model
from pgm_engine.options import takes
from pgm_engine.resources import require_memory

_NONE = np.empty(0)
_NO_INDEX = np.empty(0, dtype=np.int32)


@takes(Options)
def top_paths(model: Model, data: Data, k: int, **options: Unpack[Options]) -> list[Path]:
    """The most probable paths of one sequence. This always runs on the hmm engine.

    Args:
        model: A dynamic or hierarchical model.
        data: One sequence, as a frame, a mapping of columns, an array or a file's path.
        k: The number of paths.

    Returns:
        Up to `k` paths like `viterbi`'s, best first, with none of probability zero.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        DataError: The data does not fit the model.
        ImpossibleEvidenceError: A sequence has probability zero.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> [list(path.states["rain"]) for path in pgm.top_paths(pgm.example("umbrella"), ["yes", "no"], 2)]
    [['yes', 'no'], ['no', 'no']]
    """
    if options.get("engine", "auto") not in ("auto", "hmm"):
        raise ModelError(
            "top_paths runs on the hmm engine; for a larger model, unroll it and use top_explanations"
        )
    options["engine"] = "hmm"
    job, k = Job(model, data, **options), whole_number(k, "k", 1)
    if needs_kalman(model, job.data):
        raise ModelError("unseen Gaussians have no second-best path; use viterbi or sample_paths")
    if len(sequence_bounds(job.data)) != 2:
        raise DataError("top_paths takes one sequence")
    job.sum_out_static_leaves()
    engine, whole = job.engine(7), closed(model, job.data)
    job.check(engine, engine.score(whole))
    shown = {name for name, node in job.model.nodes.items() if node.role != "input"}
    if isinstance(engine, LoweredEngine):
        whole, engine = engine.lower(whole, engine.on_paths), engine.inner
    assert isinstance(engine, FlatEngine)
    ranked: list[tuple[float, Ints]] = [(0.0, _NO_INDEX)]
    if steps := len(whole):
        states = engine.chain.states
        cell = PAIR_BYTES if isinstance(engine, FlatHierarchyEngine) else 40
        rest = require_memory(cell * states**2, engine.room.after, f"top_paths over {states:,} flat states")
        block, matrix = Block(slice(0, steps), np.array([0, steps]), True), engine.log_moves()
        table, index, shifts = engine.emissions(whole)(MAX_SUM, block)
        start, emissions = engine.chain.log_start, table[index] if len(index) else table
        best = _search(start, matrix, engine.chain.log_end, emissions, k, steps * path_row(model), rest)
        ranked = [(log_p + np.sum(shifts), path) for log_p, path in best]
    seen, paths = job.observations, []
    for log_p, path in ranked:
        codes = {name: own for name, own in engine.decode(path[None]).items() if name in shown}
        paths.append(Path(job.states(codes), np.array([log_p]), engine.name, observations=seen))
    return paths


def _search(
    start: Floats,
    matrix: Floats,
    end: Floats,
    emissions: Floats,
    k: int,
    path_bytes: int,
    memory_limit: float,
) -> list[tuple[float, Ints]]:
    (steps, states), before = emissions.shape, np.empty(emissions.shape)
    moves = Transitions(matrix).moves(MAX_SUM, backward=False)
    chain, space = (MAX_SUM, WIDE, moves), work_space(moves, states)
    data, forward = (
        Steps(emissions, _NO_INDEX, np.array([0, steps]), True),
        sweep.sized(3 * steps * states**2),
    )
    forward(*chain, data, np.array([start]), np.zeros(1), Record(PREDICTIONS, before), space)
    best = before + emissions
    last = int((best[-1] + end).argmax())

    # An offer: its negated log-probability, a tie-breaker, the path that it leaves, the step, and the state.
    offers: list[Any] = [
        (-float(best[-1, last] + end[last]), 0, np.zeros(steps, dtype=np.int32), steps - 1, last)
    ]
    ranked: list[tuple[float, Ints]] = []
    while offers and len(ranked) < k:
        require_memory(
            (len(ranked) + 1) * (path_bytes + 8000) + 250 * (len(offers) + min(k, best.size)),
            memory_limit,
            f"keeping {k:,} paths",
        )
        loss, _, path, step, state = heapq.heappop(offers)
        path, earlier = path.copy(), data._replace(bounds=np.array([0, step + 1]))
        trace(*chain, earlier, np.array([state]), before, _NONE, path, _NO_INDEX, space)
        ranked.append((-loss, path))
        free = step if len(ranked) > 1 else steps
        rows = np.arange(free)
        through = best[:free] + np.vstack([matrix.T[path[1 : free + 1]], end])[:free]
        costs = through[rows, path[:free], None] - through
        costs[rows, path[:free]] = np.inf
        wanted = min(k - len(ranked), costs.size)
        if not wanted:
            continue
        for cell in np.argpartition(costs, wanted - 1, axis=None)[:wanted].tolist():
            if costs.flat[cell] < np.inf:
                offer = loss + costs.flat[cell], len(ranked) * best.size + cell, path, *divmod(cell, states)
                heapq.heappush(offers, offer)
    return ranked
