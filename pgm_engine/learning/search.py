"""Hill climbing over DAGs, with tabu moves and restarts. A graph is a matrix (child, parent)."""

from __future__ import annotations

from collections import deque

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.kernels.structure import REVERSE, best_move
from pgm_engine.learning.constraints import Constraints
from pgm_engine.learning.family_scores import FamilyScores

_REGION = 8
"""The most nodes whose arcs a restart tears out."""
_TURNS = 4


def search(
    scores: FamilyScores, rules: Constraints, start: Flags, tabu: int, restarts: int, rng: np.random.Generator
) -> Flags:
    """The best graph of `restarts` climbs. Later ones start from the best so far, with a part torn out."""
    climber = _Climber(scores, rules, start)
    best, top = climber.climb(tabu)
    for _ in range(restarts - 1):
        climber.go_to(_shaken(best, rules, rng))
        arcs, score = climber.climb(tabu)
        if score > top - climber.tolerance:  # an equal graph is a new place to leave from
            best, top = arcs, max(score, top)
    return best


class _Climber:
    """A graph, and the scores of all its neighbours."""

    def __init__(self, scores: FamilyScores, rules: Constraints, arcs: Flags) -> None:
        self.scores, self.rules, self.arcs = scores, rules, arcs.copy()
        # An arc at a constant column would cost nothing, and mean nothing.
        varies = np.array(scores.cards) > 1
        self.free = rules.allowed & ~rules.required & varies & varies[:, None]
        self.toggled = np.array(scores.of(arcs, range(len(arcs))))
        self.tolerance = 1e-11 * (1 + abs(float(self.toggled.trace())))
        """Equivalent graphs differ by rounding, which must not decide between them."""

    def go_to(self, arcs: Flags) -> None:
        changed = (arcs != self.arcs).any(axis=1).nonzero()[0].tolist()
        self.arcs = arcs
        self._rescore(changed)

    def climb(self, tabu: int) -> tuple[Flags, float]:
        """The best graph met, and its score.

        From a peak it makes up to `tabu` more moves, which may not touch the last `tabu` pairs of nodes.
        """
        arcs, tolerance = self.arcs, self.tolerance
        banned, recent = np.zeros_like(arcs), deque[tuple[int, int]]()
        best, top, behind, stalled = arcs.copy(), float(self.toggled.trace()), 0.0, 0
        while True:
            kind, child, parent, gain = best_move(
                arcs, self.toggled, self.free, self.rules.most_parents, banned, behind + tolerance, tolerance
            )
            stalled = 0 if gain > behind + tolerance else stalled + 1
            if stalled > tabu or gain == -np.inf:
                return best, top
            arcs[child, parent] ^= True
            arcs[parent, child] = kind == REVERSE
            self._rescore([child, parent] if kind == REVERSE else [child])
            behind -= gain
            if not stalled:
                best, top, behind = arcs.copy(), top - behind, 0.0
            recent.append((child, parent))
            banned[child, parent] = banned[parent, child] = True
            if len(recent) > tabu:
                child, parent = recent.popleft()
                banned[child, parent] = banned[parent, child] = False

    def _rescore(self, children: list[int]) -> None:
        for child, row in zip(children, self.scores.of(self.arcs, children), strict=True):
            self.toggled[child] = row


def _shaken(arcs: Flags, rules: Constraints, rng: np.random.Generator) -> Flags:
    """The graph without the arcs at a few linked nodes, and with others turned where that costs nothing."""
    arcs, linked = arcs.copy(), arcs | arcs.T
    region = np.zeros(len(arcs), dtype=bool)
    region[rng.integers(len(arcs))] = True
    for _ in range(rng.integers(_REGION)):
        if (border := (linked[region].any(axis=0) & ~region).nonzero()[0]).size:
            region[border[rng.integers(len(border))]] = True
    arcs[region] &= rules.required[region]
    arcs[:, region] &= rules.required[:, region]
    for _ in range(_TURNS):
        # An arc is covered if its ends have the same other parents. Turning it gives an equivalent graph.
        children, parents = (arcs & ~rules.required & rules.allowed.T).nonzero()
        covered = ((arcs[children] != arcs[parents]).sum(axis=1) == 1).nonzero()[0]
        if covered.size:
            k = covered[rng.integers(len(covered))]
            arcs[children[k], parents[k]], arcs[parents[k], children[k]] = False, True
    return arcs
