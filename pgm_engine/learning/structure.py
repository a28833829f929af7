"""Learning a network, graph and tables, from a table alone."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.cpds.priors import BDeu, Prior
from pgm_engine.data.dataset import Dataset, match_columns
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader
from pgm_engine.errors import DataError, ModelError, PGMError, TooLargeError, listing, whole_number
from pgm_engine.inference.sampling import generator
from pgm_engine.learning.constraints import Arcs, Constraints, read_constraints
from pgm_engine.learning.family_scores import FamilyScores
from pgm_engine.learning.fit import Settings, fit_coded
from pgm_engine.learning.result import Fit
from pgm_engine.learning.search import search
from pgm_engine.learning.trees import best_tree
from pgm_engine.model import Network, Node

MAX_COLUMNS = 2000
DEFAULT_RESTARTS = 200
_FEW_ROWS = 8
"""In fewer rows than this, a category may well have a different value in each."""


def learn_structure(
    data: Any,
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
    weights: Any = None,
    ignore: Iterable[str] = (),
    seed: int | None = 0,
    memory_limit: float | None = None,
) -> Fit:
    """A network over a table's columns, all taken as categories. Its arcs are not causal claims.

    `"search"` climbs the `score` by adding, removing and reversing arcs. It makes `restarts` climbs in all,
    each going on for `tabu` moves past a peak; `tabu=0, restarts=1` is plain hill climbing. BDeu's prior is
    worth `cases` cases. `"chow_liu"` finds the most likely tree, and `"tan"` the most likely one in which the
    `target` is a further parent of all. `required` and `forbidden` list (parent, child) pairs. Missing cells
    are handled by structural EM. The tables are then fitted as by `fit`, with the given `prior`.

    >>> import pgm_engine as pgm
    >>> rows = pgm.sample(pgm.example("sprinkler"), 2000, seed=0)
    >>> sorted(pgm.learn_structure(rows).model.parents["grass"])
    ['rain', 'sprinkler']
    """
    _check_options(score, method, target)
    tabu, restarts = whole_number(tabu, "tabu", 0), whole_number(restarts, "restarts", 1)
    rng, cases, settings = (
        generator(seed),
        float(BDeu(cases).cases),
        Settings(seed=seed, memory_limit=memory_limit),
    )
    bare, coded = _read(data, weights, ignore)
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
        if method != "search":
            return best_tree(FamilyScores(rows, cards, "likelihood", 0), rules, label)
        return search(FamilyScores(rows, cards, score, cases), rules, start, tabu, restarts, rng)

    if not coded.gappy:
        return fit_coded(build(improve(coded, rules.required)), coded, prior, settings)

    from pgm_engine.learning.structural_em import cheeseman_stutz, structural_em

    def merit(found: Fit) -> float:
        if method != "search":
            return found.log_likelihood
        return -found.bic if score == "bic" else cheeseman_stutz(found, cases)

    try:
        model = structural_em(coded, rules.required, build, improve, merit, settings, rng)
    except TooLargeError as error:
        raise TooLargeError(f"{error} A lower max_parents gives a narrower graph.") from None
    return fit_coded(model, coded, prior, settings)


def _check_options(score: str, method: str, target: str | None) -> None:
    if score not in ("bic", "bdeu"):
        raise PGMError(f"score is 'bic' or 'bdeu', not {score!r}")
    if method not in ("search", "chow_liu", "tan"):
        raise PGMError(f"method is 'search', 'chow_liu' or 'tan', not {method!r}")
    if (method == "tan") != (target is not None):
        raise PGMError(
            "method='tan' needs a target, which is the class column, and no other method takes one"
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


def _read(data: Any, weights: Any, ignore: Any) -> tuple[Network, Dataset]:
    """A network with a node for each column and no arcs, and the rows that have weight."""
    reader = Reader(data, {}, ignore=ignore, weights=weights)
    skipped = [ignore] if isinstance(ignore, str) else list(ignore or ())
    skipped += [weights] if isinstance(weights, str) else []
    first = reader.sources[0]
    left_out = {first.position(name) for name in skipped}
    # A column with no name is the row index that pandas and R write.
    names = [text for k, name in enumerate(first.names) if k not in left_out and (text := str(name).strip())]
    if not names or not any(map(len, reader.sources)):
        raise DataError("the data has no values to learn from")
    if len(names) > MAX_COLUMNS:
        raise TooLargeError(
            f"the data has {len(names):,} columns, and structure search takes {MAX_COLUMNS:,}"
        )
    reader.matches = [
        match_columns(source, {v: Node(v) for v in names}, skipped) for source in reader.sources
    ]
    bare = Network({name: {"states": _states(reader, name)} for name in names})
    coded = reader.code(bare.derived(Vocabulary))
    for name, row in coded.columns.items():
        if len(bare.states[name]) == np.count_nonzero(coded.codes[row] >= 0) >= _FEW_ROWS:
            raise _not_categories(name, f"the column {name!r} has a different value in each row")
    used = coded.observed_rows() & (True if coded.weights is None else coded.weights > 0)
    if not used.any():
        raise DataError("the data has no values to learn from: every weight is 0")
    return bare, coded if used.all() else coded.take(used.nonzero()[0])


def _states(reader: Reader, name: str) -> tuple[str, ...]:
    try:
        return reader.states(name)
    except DataError as error:  # its advice is about a model file, and here there is none
        raise _not_categories(name, re.split(r"\. If it is |, so it cannot ", str(error))[0]) from None


def _not_categories(name: str, cause: str) -> DataError:
    return DataError(
        f"{cause}, and structure search takes columns of categories. Cut a measurement into a few bins, "
        f"or leave the column out: ignore=[{name!r}]"
    )
