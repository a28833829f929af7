"""Learning a network, graph and numbers, from a table alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

from pgm_engine.data.reader import ExperimentReading
from pgm_engine.data.source import Data
from pgm_engine.learning.priors import Priors
from pgm_engine.learning.structure.constraints import Arcs, Graph, Tiers
from pgm_engine.learning.structure.graph_fit import StructureFit
from pgm_engine.learning.structure.kinds import Kind
from pgm_engine.learning.structure.problem import Method, Score, StructureProblem
from pgm_engine.learning.structure.raw_table import Bins
from pgm_engine.options import takes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@takes(ExperimentReading, without=["likelihood"])
def learn_structure(
    data: Data,
    score: Score = "bic",
    *,
    method: Method = "search",
    target: str | None = None,
    kinds: Mapping[str, Kind] | None = None,
    bins: Bins = None,
    required: Arcs = (),
    forbidden: Arcs = (),
    tiers: Tiers | None = None,
    start: Graph | None = None,
    max_parents: int | None = None,
    tabu: int = 10,
    restarts: int = 200,
    cases: float = 1.0,
    prior: Priors = None,
    weights: str | ArrayLike | None = None,
    seed: int | None = 0,
    memory_limit: float | None = None,
    **reading: Unpack[ExperimentReading],
) -> StructureFit:
    """A network over a table's columns. Its arcs are not causal claims.

    A numeric column with many values is a measurement, and becomes a Gaussian node. Any other is a category.
    Missing cells are handled by structural EM. With `sequence`, `lengths` or `time`, the network is dynamic.

    Args:
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
        score: What the search climbs: "bic", "aic", or for categories alone "bdeu".
        method: "search" adds, removes and reverses arcs. "chow_liu" finds the most likely tree, and "tan" the
            most likely one in which the `target` is a further parent of all.
        target: The class column, for "tan".
        kinds: {column: "category", "measurement", "binned" or "ignored"}, for those not to be guessed.
        bins: Cuts the measurements into so many bins of equal size, or with "auto" into those that keep the
            dependence between columns. A mapping gives either, or the cuts themselves, for some columns.
        required: (parent, child) pairs that must be arcs. A parent in the step before is `name@t-1`.
        forbidden: (parent, child) pairs that must not be.
        tiers: Lists of columns, the earliest first. No arc points to an earlier tier.
        start: The graph from which the search sets out: a model, a networkx graph, or (parent, child) pairs.
        max_parents: The most parents of one node.
        tabu: How many moves a climb goes on for past a peak.
        restarts: The number of climbs in all. `tabu=0, restarts=1` is plain hill climbing.
        cases: The cases that BDeu's prior is worth.
        prior: For the final CPDs, as in `fit`; by default they are smoothed, so that no row is impossible.
        weights: A column's name, or a number for each row or sequence.
        seed: Decides the random restarts.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A `StructureFit`, which is a `Fit` with the columns' `kinds`. Its `bic` is the graph's, at maximum
        likelihood.

    Raises:
        DataError: The table is empty, or has columns of ids, dates or free text. One message names them all.
        ModelError: The constraints on the arcs contradict each other.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> rows = pgm.sample(pgm.example("sprinkler"), 2000, seed=0)
    >>> sorted(pgm.learn_structure(rows).model.parents["grass"])
    ['rain', 'sprinkler']
    """
    problem = StructureProblem(**locals())
    return problem.fit(problem.best_graph())
