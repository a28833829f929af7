"""Learning a network, graph and tables, from a table alone."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.chance import generator
from pgm_engine.cpds.priors import BDeu, Dirichlet, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import TableReading
from pgm_engine.data.source import Data
from pgm_engine.errors import Argument, ModelError, PGMError, TooLargeError, listing, one_of, whole_number
from pgm_engine.learning.backoff import BackOff
from pgm_engine.learning.categories import read_categories
from pgm_engine.learning.constraints import Arcs, Constraints, read_constraints
from pgm_engine.learning.family_scores import CompleteRows, FamilyScores
from pgm_engine.learning.procedure import Settings, fit_coded, summarise
from pgm_engine.learning.result import Fit
from pgm_engine.learning.search import search
from pgm_engine.learning.trees import best_tree
from pgm_engine.model import Network
from pgm_engine.options import takes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


DEFAULT_RESTARTS = 200


@takes(TableReading)
def learn_structure(
    data: Data,
    score: Literal["bic", "bdeu"] = "bic",
    *,
    method: Literal["search", "chow_liu", "tan"] = "search",
    target: str | None = None,
    required: Arcs = (),
    forbidden: Arcs = (),
    max_parents: int | None = None,
    tabu: int = 10,
    restarts: int = DEFAULT_RESTARTS,
    cases: float = 1.0,
    prior: Prior | None = None,
    weights: str | ArrayLike | None = None,
    seed: int | None = 0,
    memory_limit: float | None = None,
    **reading: Unpack[TableReading],
) -> Fit:
    """A network over a table's columns, all taken as categories. Its arcs are not causal claims.

    Missing cells are handled by structural EM.

    Args:
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
        score: What the search climbs: "bic" or "bdeu".
        method: "search" adds, removes and reverses arcs. "chow_liu" finds the most likely tree, and "tan" the
            most likely one in which the `target` is a further parent of all.
        target: The class column, for "tan".
        required: (parent, child) pairs that must be arcs.
        forbidden: (parent, child) pairs that must not be.
        max_parents: The most parents of one node.
        tabu: How many moves a climb goes on for past a peak.
        restarts: The number of climbs in all. `tabu=0, restarts=1` is plain hill climbing.
        cases: The cases that BDeu's prior is worth.
        prior: For the final tables; by default they are smoothed, so that no row is impossible.
        weights: A column's name, or a number for each row.
        seed: Decides the random restarts.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A `Fit` of the network. Its `bic` is the graph's, at maximum likelihood.

    Raises:
        DataError: The table is empty, or a column holds no categories.
        ModelError: The constraints on the arcs contradict each other.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> rows = pgm.sample(pgm.example("sprinkler"), 2000, seed=0)
    >>> sorted(pgm.learn_structure(rows).model.parents["grass"])
    ['rain', 'sprinkler']
    """
    _check_options(score, method, target)
    tabu, restarts = whole_number(tabu, "tabu", 0), whole_number(restarts, "restarts", 1)
    rng, cases = generator(seed), float(BDeu(cases).cases)
    settings = Settings(seed=seed, memory_limit=memory_limit)
    bare, coded, blanked = read_categories(data, weights, reading, memory_limit)
    if coded.weights is not None:  # shares would count as a single case, and switch off the penalty
        coded.weights = coded.weights * summarise(bare, coded).weight_scale
    names, cards = bare.derived(Vocabulary).names, [len(states) for states in bare.states.values()]
    rules = read_constraints(names, cards, required, forbidden, max_parents)
    label = None if target is None else names.exact[names.name(target, "column")]
    if method != "search":
        _check_tree(names.labels, rules, label)

    def build(arcs: Flags) -> Network:
        parents = ([names.labels[p] for p in row.nonzero()[0]] for row in arcs)
        return Network(
            {v: {"states": bare.states[v], "parents": p} for v, p in zip(bare.nodes, parents, strict=True)}
        )

    def improve(rows: Dataset, start: Flags) -> Flags:
        whole = CompleteRows(cards, rows.codes.T, np.empty((len(rows), 0)), rows.weights)
        if method != "search":
            return best_tree(FamilyScores(whole, "likelihood", 0, memory_limit), rules, label)
        return search(FamilyScores(whole, score, cases, memory_limit), rules, start, tabu, restarts, rng)

    def finish(model: Network) -> Fit:
        plain = fit_coded(model, coded, None, settings)
        fitted = fit_coded(plain.model, coded, _smoothing(plain) if prior is None else prior, settings)
        return replace(fitted, blanked=blanked, maximum=plain.log_likelihood)

    if not coded.gappy:
        return finish(build(improve(coded, rules.required)))

    from pgm_engine.learning.structural_em import cheeseman_stutz, structural_em

    def merit(fitted: Fit) -> float:
        if method != "search":
            return fitted.log_likelihood
        return -fitted.bic if score == "bic" else cheeseman_stutz(fitted, cases)

    try:
        model = structural_em(coded, rules.required, build, improve, merit, settings, rng)
    except TooLargeError as error:
        raise TooLargeError(error, " A lower ", Argument("max_parents"), " gives a narrower graph.") from None
    return finish(model)


def _smoothing(plain: Fit) -> dict[str, Prior]:
    """Two more cases for each row: 1.5 as the data suggests given fewer parents, and 0.5 spread evenly."""
    priors: dict[str, Prior] = {}
    for name, cpd in plain.model.cpds.items():
        rows = cpd.table.reshape(-1, cpd.table.shape[-1])
        alpha = 1.5 * BackOff(plain.cases[name], rows)(rows) + 0.5 / rows.shape[1]
        priors[name] = Dirichlet(alpha.reshape(cpd.table.shape), estimate="mean")
    return priors


def _check_options(score: str, method: str, target: str | None) -> None:
    one_of(score, "score", ("bic", "bdeu"))
    one_of(method, "method", ("search", "chow_liu", "tan"))
    if (method == "tan") != (target is not None):
        raise PGMError(
            Argument("method", "tan"),
            " needs a target, which is the class column, and no other method takes one",
        )


def _check_tree(names: tuple[str, ...], rules: Constraints, target: int | None) -> None:
    for v, name in enumerate(names):
        parents = [names[p] for p in rules.required[v].nonzero()[0] if p != target]
        crowded = len(parents) > (v != target)
        parents += [] if target is None or v == target else [names[target]]
        if crowded or len(parents) > rules.most_parents:
            raise ModelError(f"in this kind of tree, {name!r} has no room for the parents {listing(parents)}")
        if target is not None and v != target and not rules.allowed[v, target]:
            raise ModelError(f"the arc {names[target]} -> {name} is forbidden, and naive Bayes needs it")
