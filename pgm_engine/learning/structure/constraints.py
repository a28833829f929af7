"""What a learned graph must have, and may have."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from pgm_engine.arrays import Flags, Ints
from pgm_engine.data.labels import Matcher
from pgm_engine.documents.nesting import MAX_PARENTS
from pgm_engine.errors import Argument, ModelError, TooLargeError, listing, whole_number
from pgm_engine.kernels.structure.table_scores import MAX_FAMILY_CELLS
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import Parent

if TYPE_CHECKING:
    import networkx as nx

Arcs = Iterable[tuple[str, str]]
Tiers = Iterable[str | Iterable[str]]
Graph: TypeAlias = "DirectedModel | nx.DiGraph | Arcs"


class Constraints(NamedTuple):
    """Matrices are (child, parent)."""

    required: Flags
    allowed: Flags
    most_parents: int


class Knowledge(NamedTuple):
    """What the user says of the arcs, which is read before the variables have their states.

    Matrices are (child, parent).
    """

    variables: Sequence[Parent]
    required: Flags
    forbidden: Flags
    backward: Flags
    """The arcs that would point to an earlier tier, or to the step before."""

    @classmethod
    def read(
        cls, variables: Sequence[Parent], required: Arcs, forbidden: Arcs, tiers: Tiers | None
    ) -> Knowledge:
        """Tiers order the variables within a step."""
        names, lags = Matcher(variables), np.array([v.lag for v in variables])
        ranks = _ranks(Matcher(v for v in variables if not v.lag), len(variables), tiers)
        backward = (ranks[:, None] >= 0) & (ranks[:, None] < ranks) | (lags[:, None] > 0)
        needed, banned = _matrix(names, required, "required"), _matrix(names, forbidden, "forbidden")
        return cls(variables, needed, banned, backward)

    def causes_of(self, children: Flags) -> Flags:
        """(variables,) those that must be parents of some `children`, or can be linked to them only so."""
        earlier = self.backward.T & ~self.forbidden & [not v.lag for v in self.variables]
        return np.asarray((self.required | earlier)[children].any(axis=0))

    def constraints(self, cards: Sequence[int], max_parents: int | None) -> Constraints:
        """`cards` has 0 for a measurement. Constraints that contradict each other are refused."""
        labels, needed, most = self.variables, self.required, MAX_PARENTS
        if max_parents is not None:
            most = min(whole_number(max_parents, Argument("max_parents"), 0), MAX_PARENTS)
        discrete = np.array(cards) > 0
        barred = {
            "is both required and forbidden": self.forbidden,
            "is required, and points to an earlier tier or step": self.backward,
            "is required, and a measurement cannot be a category's parent unless it is binned": (
                discrete[:, None] & ~discrete
            ),
        }
        allowed = ~np.eye(len(labels), dtype=bool)
        for fault, arcs in barred.items():
            allowed &= ~arcs
            if (needed & arcs).any():
                child, parent = np.argwhere(needed & arcs)[0]
                raise ModelError(f"the arc {labels[parent]} -> {labels[child]} {fault}")
        _check_graph(labels, cards, needed, most, "required")
        return Constraints(needed, allowed, most)

    def start(self, graph: Graph | None, cards: Sequence[int], rules: Constraints) -> Flags:
        """The required arcs, and those of `graph` that the constraints allow."""
        if graph is None:
            return rules.required
        graph = graph.graph if isinstance(graph, DirectedModel) else graph
        given = _matrix(Matcher(self.variables), getattr(graph, "edges", graph), "start")
        arcs = rules.required | (given & rules.allowed & ~rules.required.T)
        _check_graph(self.variables, cards, arcs, rules.most_parents, "starting")
        return arcs


def check_tree(names: Sequence[str], rules: Constraints, target: int | None) -> None:
    """Refuse constraints that no tree, or no tree around a `target`, can meet."""
    for v, name in enumerate(names):
        parents = [names[p] for p in rules.required[v].nonzero()[0] if p != target]
        crowded = len(parents) > (v != target)
        parents += [] if target is None or v == target else [names[target]]
        if crowded or len(parents) > rules.most_parents:
            raise ModelError(f"in this kind of tree, {name!r} has no room for the parents {listing(parents)}")
        if target is not None and v != target and not rules.allowed[v, target]:
            raise ModelError(f"the arc {names[target]} -> {name} is forbidden, and naive Bayes needs it")


def _check_graph(labels: Sequence[str], cards: Sequence[int], arcs: Flags, most: int, what: str) -> None:
    parents = {v: arcs[v].nonzero()[0].tolist() for v in np.flatnonzero(arcs.any(axis=1)).tolist()}
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        raise ModelError(
            f"the {what} arcs form a cycle: {' -> '.join(labels[v] for v in error.args[1])}"
        ) from None
    for child, given in parents.items():
        name = labels[child]
        if len(given) > most:
            verb = "is required to have" if what == "required" else "starts with"
            raise ModelError(
                f"{name!r} {verb} the parents {listing(labels[p] for p in given)}, and may have only {most}"
            )
        if (cells := math.prod(cards[v] or 1 for v in (*given, child))) > MAX_FAMILY_CELLS:
            raise TooLargeError(
                f"the {what} parents give {name!r} {cells:,} cells, and the limit is {MAX_FAMILY_CELLS:,}"
            )


def _ranks(names: Matcher, count: int, tiers: Tiers | None) -> Ints:
    """(count,) each variable's tier, or -1 for one that is in none and so is free."""
    ranks = np.full(count, -1)
    if isinstance(tiers, str | Mapping | Set) or not isinstance(tiers, Iterable | None):
        raise ModelError(f"tiers is a list of lists of columns, the earliest first, not {tiers!r}")
    for rank, tier in enumerate(() if tiers is None else tiers):
        for name in tier if isinstance(tier, Iterable) and not isinstance(tier, str) else [tier]:
            v = names.exact[names.name(name, "column")]
            if ranks[v] not in (-1, rank):
                raise ModelError(f"{names.labels[v]!r} is in two tiers")
            ranks[v] = rank
    return ranks


def _matrix(names: Matcher, arcs: Arcs, what: str) -> Flags:
    matrix = np.zeros((len(names.labels), len(names.labels)), dtype=bool)
    if arcs is None:
        return matrix
    for arc in arcs if isinstance(arcs, Iterable) else [arcs]:
        if not isinstance(arc, tuple | list) or len(arc) != 2:
            raise ModelError(f"{what} is a list of (parent, child) pairs, and {arc!r} is not one")
        parent, child = (names.exact[names.name(name, "column")] for name in arc)
        matrix[child, parent] = True
    return matrix
