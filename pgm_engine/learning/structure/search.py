"""The search for a graph: hill climbing, and then restarts that also search over orders of the nodes.

A graph is a matrix (child, parent).
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.kernels.structure.climbing import Graph, climb
from pgm_engine.kernels.structure.ordering import reorder
from pgm_engine.learning.structure.constraints import Constraints
from pgm_engine.learning.structure.family_scores import FamilyScores

_REGION = 8
"""The most nodes whose arcs a restart tears out."""
_REVERSALS = 4
_PATIENCE = 3
"""How many linked nodes a node is moved past at a loss, in case it gains further on."""
_IDLE_SWEEPS = 2
_COSTLY, _SELDOM = 1e6, 16
"""Beyond that much work to score a family, only one restart in so many searches over orders."""


def search(
    scores: FamilyScores,
    rules: Constraints,
    start: Flags,
    tabu: int,
    restarts: int,
    rng: np.random.Generator,
    shuffled: bool = False,
) -> Flags:
    """The best graph of `restarts` climbs. Later ones start from the best so far, with a part torn out.

    Of moves that gain the same, a climb takes that of the first column, unless they are `shuffled`.
    """
    climber = _Climber(scores, rules, start, tabu, rng)
    if shuffled:
        rng.shuffle(climber.turns)
    climber.climb()
    if restarts > 1:
        climber.reorder(np.ones(len(start), dtype=bool), _IDLE_SWEEPS)
    best, top = climber.graph.arcs.copy(), climber.score
    for turn in range(1, restarts):
        climber.go_to(_shaken(best, climber.graph.free, rng))
        climber.climb()
        if scores.work < _COSTLY or turn % _SELDOM == 1:
            climber.reorder((climber.graph.arcs != best).any(axis=1), 1)
        if climber.score > top - climber.graph.tolerance:  # an equal graph is a new place to leave from
            best, top = climber.graph.arcs.copy(), max(climber.score, top)
    return best


class _Climber:
    """A graph that is changed in place, with an order of the nodes that its arcs follow."""

    def __init__(
        self, scores: FamilyScores, rules: Constraints, arcs: Flags, tabu: int, rng: np.random.Generator
    ) -> None:
        self.scores, self.rng, n = scores, rng, len(arcs)
        self.tabu = min(tabu, n * n)
        # An arc at a constant column would cost nothing, and mean nothing.
        free = rules.allowed & ~rules.required & scores.varies & scores.varies[:, None]
        free &= scores.numeric[:, None] | ~scores.numeric
        arcs = np.array(arcs & (free | rules.required), order="C")
        scores.of(arcs, np.arange(n), toggled := np.empty((n, n)))
        tolerance = 1e-11 * (1 + float(np.abs(toggled.diagonal()).sum()))
        self.graph = Graph(arcs, toggled, np.ascontiguousarray(free), rules.most_parents, tolerance)
        self.order, self.turns = np.arange(n), np.arange(n)

    @property
    def score(self) -> float:
        return float(self.graph.scores.trace())

    def go_to(self, arcs: Flags) -> None:
        changed = (arcs != self.graph.arcs).any(axis=1).nonzero()[0]
        self.graph.arcs[changed] = arcs[changed]
        self.scores.of(self.graph.arcs, changed, self.graph.scores)

    def climb(self) -> None:
        ancestors = np.empty_like(self.order)
        self.scores.run(climb, 4 * len(ancestors) + self.tabu, self.graph, self.tabu, self.turns, ancestors)
        self.order = ancestors.argsort(kind="stable")

    def reorder(self, movers: Flags, sweeps: int) -> None:
        """Move some nodes to their best places, until that many sweeps in a row gain nothing."""
        idle, n = 0, len(movers)
        while idle < sweeps and movers.any():
            before, arcs = self.score, self.graph.arcs.copy()
            nodes = self.rng.permutation(movers.nonzero()[0])
            self.scores.run(
                reorder, 50 * len(nodes), self.graph, self.order, nodes, self.rng.random(n), _PATIENCE
            )
            idle = 0 if self.score > before + self.graph.tolerance else idle + 1
            movers = movers | (self.graph.arcs != arcs).any(axis=1)


def _shaken(arcs: Flags, free: Flags, rng: np.random.Generator) -> Flags:
    """The graph without the arcs at a few linked nodes, and with others turned where that costs nothing."""
    arcs, linked = arcs.copy(), arcs | arcs.T
    region = np.zeros(len(arcs), dtype=bool)
    region[rng.integers(len(arcs))] = True
    for _ in range(rng.integers(_REGION)):
        if (border := (linked[region].any(axis=0) & ~region).nonzero()[0]).size:
            region[border[rng.integers(len(border))]] = True
    arcs[region] &= ~free[region]
    arcs[:, region] &= ~free[:, region]
    for _ in range(_REVERSALS):
        # An arc is covered if its ends have the same other parents. Turning it gives an equivalent graph.
        children, parents = (arcs & free & free.T).nonzero()
        covered = ((arcs[children] != arcs[parents]).sum(axis=1) == 1).nonzero()[0]
        if covered.size:
            k = covered[rng.integers(len(covered))]
            arcs[children[k], parents[k]], arcs[parents[k], children[k]] = False, True
    return arcs
