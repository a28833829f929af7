"""Chow-Liu trees (1968), and tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt, 1997)."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.learning.structure.constraints import Constraints
from pgm_engine.learning.structure.family_scores import FamilyScores

_TIE = 1e-10
"""Above the rounding in a mutual information, and below any that matters."""


def best_tree(likelihoods: FamilyScores, rules: Constraints, target: int | None) -> Flags:
    """The most likely graph (child, parent) in which a node has at most one parent besides the `target`.

    Unless constraints say otherwise, it is one tree whose arcs point away from the first column.
    """
    n = len(rules.required)
    arcs, others = np.zeros((n, n), dtype=bool), [v for v in range(n) if v != target]
    if target is not None:
        arcs[others, target] = True
    if others and rules.most_parents > (target is not None):
        among = np.ix_(others, others)
        likelihoods.of(arcs, np.array(others), scores := np.empty((n, n)))
        scores, usable = scores[among], likelihoods.varies | ~likelihoods.numeric
        information = (scores - scores.diagonal()[:, None]) / likelihoods.observations
        # A last node stands for having no parent.
        weights = np.full((len(others) + 1, len(others) + 1), -2 * _TIE)
        allowed = (rules.allowed & usable & usable[:, None])[among]  # a constant has no slope
        weights[:-1, :-1], weights[0, -1] = np.where(allowed, information, -np.inf), -_TIE
        for child, parent in np.argwhere(rules.required[among]):
            weights[child] = np.where(np.arange(len(weights)) == parent, 0, -np.inf)
        for child, parent in _arborescence(weights):
            if parent < len(others):
                arcs[others[child], others[parent]] = True
    return arcs


def _arborescence(weights: Floats) -> list[tuple[int, int]]:
    """The heaviest (child, parent) arcs that reach all nodes from the last (Edmonds, 1967).

    Constraints make directions matter, so a spanning tree will not do, and networkx needs minutes for a
    few hundred nodes. Each node takes its best arc, and a cycle of those is merged into one node.
    """
    n = len(weights)
    nodes, origins = np.arange(n), np.arange(n * n).reshape(n, n)
    group, done = nodes.copy(), nodes == n - 1
    chosen: dict[int, tuple[int, int]] = {}
    merges = []
    for start in range(n):
        path = [int(group[start])]
        while not done[path[-1]]:
            head = int(weights[path[-1]].argmax())
            chosen[path[-1]] = divmod(int(origins[path[-1], head]), n)
            if head not in path:
                path.append(head)
                continue
            cycle, path = path[path.index(head) :], path[: path.index(head) + 1]
            merges.append((head, group.copy(), {v: chosen.pop(v) for v in cycle}))
            weights[cycle] -= weights[cycle].max(axis=1, keepdims=True)
            for values, sources in ((weights, origins), (weights.T, origins.T)):
                best = np.array(cycle)[values[cycle].argmax(axis=0)]
                values[head], sources[head] = values[best, nodes], sources[best, nodes]
            weights[head, head] = weights[:, cycle[1:]] = -np.inf
            group[np.isin(group, cycle)] = head
        done[path] = True
    for head, before, inner in reversed(merges):
        entering = chosen[head]
        chosen |= inner | {int(before[entering[0]]): entering}
    return list(chosen.values())
