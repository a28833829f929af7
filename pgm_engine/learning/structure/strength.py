"""How sure a learned graph's arcs are, by the bootstrap (Friedman, Goldszmidt and Wyner, 1999)."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.reader import ExperimentReading
from pgm_engine.data.source import Data
from pgm_engine.errors import whole_number
from pgm_engine.graph.equivalence import reversible_arcs
from pgm_engine.learning.bootstrap import FEW_SEQUENCES
from pgm_engine.learning.progress import counter
from pgm_engine.learning.structure.problem import StructureProblem
from pgm_engine.learning.structure.search import search
from pgm_engine.learning.structure.verbs import learn_structure
from pgm_engine.options import takes
from pgm_engine.resources import in_waves, require_memory, tasks_within, thread_count

_FEW_GAPS = 0.05
"""If no column lacks more than this share of its cells, all resamples use the same draws of them."""
_CHEAP_SEARCH = 1e6
"""The most work, in scoring every node once, for which every resample has a whole search by default."""
_SHARING = 10
"""Beyond that, one in so many has, and each of the others makes one climb from one of those graphs."""
_MEMO_BYTES = 32 << 20


@takes(ExperimentReading, without=["likelihood"], passed_to=learn_structure)
def arc_strength(
    data: Data,
    resamples: int = 200,
    *,
    restarts: int | None = None,
    seed: int | None = 0,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """How often each link comes back when the graph is learned from resamples of the table.

    It takes the other options of `learn_structure` too, such as `score`, `bins` and `tiers`.

    Args:
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
        resamples: The number of graphs to learn.
        restarts: The climbs for each. By default there are 2, but for a large table most resamples make one,
            from the graph of another.
        seed: Decides the resamples.
        progress: Whether a long job shows a bar; by default, on a terminal.

    Returns:
        A frame with a row for each `parent` and `child`, the strongest first. `strength` is the share of the
        resamples that link the two. `direction` is the share of those that point this way, where an arc
        that neither the data nor the constraints can orient counts half.

    Raises:
        DataError: The table is empty, or has columns of ids, dates or free text.
        ModelError: The constraints on the arcs contradict each other.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> rows = pgm.sample(pgm.example("sprinkler"), 2000, seed=0)
    >>> pgm.arc_strength(rows, 20).set_index(["parent", "child"]).loc["rain", "grass"].round().tolist()
    [1.0, 1.0]
    """
    resamples = whole_number(resamples, "resamples", 1)
    problem = read_problem(data, options | {"seed": seed, "restarts": 2 if restarts is None else restarts})
    n = len(problem.variables)
    require_memory(100 * n * n, problem.settings.memory_limit, f"the strengths of {n:,} variables' arcs")
    fixed, halves = _oriented(problem), np.zeros((n, n))
    with counter(progress, resamples, "bootstrap") as done:
        for k, graph in enumerate(_graphs(problem, resamples, thorough=restarts is not None)):
            arcs = [(a, b) for a, b in np.argwhere(graph.T).tolist()]
            halves += 2 * graph.T
            for a, b in reversible_arcs(arcs, [arc for arc in arcs if fixed[arc]]):
                halves[a, b] -= 1
                halves[b, a] += 1
            done(k + 1)
    return _frame(problem, halves, resamples)


def read_problem(data: Data, options: dict[str, Any]) -> StructureProblem:
    """From some options of `learn_structure`, with its defaults for the rest."""
    call = inspect.signature(learn_structure).bind(data, **options)
    call.apply_defaults()
    return StructureProblem(**call.arguments)


def _graphs(problem: StructureProblem, resamples: int, thorough: bool) -> Iterator[Flags]:
    """Each resample's graph (child, parent). If `thorough`, each has a whole search, however costly."""
    data, draw, generators = problem.data, _resampler(problem.data), problem.rng.spawn(resamples)
    if any(data.gaps(name).mean() > _FEW_GAPS for name in data.variables):
        # Cells that one graph has filled in would vote for that graph in every resample.
        problem.restarts *= 1 if thorough else 4  # each round of structural EM makes a quarter of them
        yield from (problem.reweighted(draw(rng), rng).best_graph() for rng in generators)
        return
    rows, origins = problem.rows()
    scores, shares = problem.scores(rows), 1 / np.bincount(origins)[origins]
    memo_bytes = min(scores.spare / 4, _MEMO_BYTES)
    tasks = min(tasks_within(scores.spare / 4, scores.bytes + memo_bytes), 4 * thread_count())
    costly = not thorough and scores.work * len(problem.variables) > _CHEAP_SEARCH
    searches, starts = math.ceil(resamples / _SHARING) if costly else resamples, list[Ints]()

    def learn(k: int) -> Flags:
        rng, start, climbs = generators[k], problem.start, problem.restarts
        own = scores.reweighted(draw(rng)[origins] * shares, memo_bytes)
        if problem.method != "search":
            return problem.search(own, start, rng)
        if k >= searches:
            start, climbs = np.zeros_like(start), 1
            start.flat[starts[k % searches]] = True
        return search(own, problem.rules, start, problem.tabu, climbs, rng, shuffled=True)

    for graph in in_waves(learn, range(searches), tasks):
        starts.append(np.flatnonzero(graph))
        yield graph
    yield from in_waves(learn, range(searches, resamples), tasks)


def _resampler(data: Dataset) -> Callable[[np.random.Generator], Floats]:
    """Draws the weights (rows,) of a resample of rows, of whole sequences, or if those are few of steps."""
    lengths = np.ones(len(data), int) if data.bounds is None else np.diff(data.bounds)
    weights = np.ones(len(lengths)) if data.weights is None else data.weights
    if data.bounds is not None and len(lengths) < FEW_SEQUENCES:
        weights, lengths = weights.repeat(lengths) * (data.steps() > 0), np.ones(len(data), int)
    total, plain = weights.sum(), (weights == 1).all()
    cases = min(max(round(total), 1), 2**62)

    def draw(rng: np.random.Generator) -> Floats:
        if plain:
            counts = np.bincount(rng.integers(cases, size=cases), minlength=cases)
        else:
            counts = rng.multinomial(cases, weights / total)
        return np.repeat(counts * (total / cases), lengths)

    return draw


def _oriented(problem: StructureProblem) -> Flags:
    """(parent, child) the arcs that could not be turned, for a constraint or an intervention at one end."""
    targets = np.array([v in problem.data.intervened for v in problem.variables])
    if problem.target is not None:
        targets[problem.target] = True
    return np.asarray(problem.rules.required.T | problem.ruled_out | targets | targets[:, None])


def _frame(problem: StructureProblem, halves: Floats, resamples: int) -> pd.DataFrame:
    """`halves` (parent, child) counts 2 for a resample with that arc, and 1 for a reversible one."""
    names, past = (
        np.array(list(map(str, problem.variables)), object),
        np.array([v.lag > 0 for v in problem.variables]),
    )
    links = halves + halves.T
    # A pair that was never linked shares its direction among those that it could have.
    votes = np.where(links > 0, halves, ~problem.ruled_out.T | problem.ruled_out)
    parents, children = (~np.eye(len(names), dtype=bool) & ~(past & past[:, None])).nonzero()
    strength = links[parents, children] / (2 * resamples)
    direction = votes[parents, children] / (votes + votes.T)[parents, children]
    order = np.lexsort((-direction, np.maximum(parents, children), np.minimum(parents, children), -strength))
    columns = {
        "parent": names[parents],
        "child": names[children],
        "strength": strength,
        "direction": direction,
    }
    return pd.DataFrame({name: column[order] for name, column in columns.items()})
