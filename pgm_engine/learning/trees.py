"""Chow-Liu trees (1968), and tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt, 1997)."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.learning.constraints import Constraints
from pgm_engine.learning.family_scores import FamilyScores


def best_tree(likelihoods: FamilyScores, rules: Constraints, target: int | None) -> Flags:
    """The most likely graph (child, parent) in which a node has one parent, besides the `target`."""
    n = len(rules.required)
    arcs, others = np.zeros((n, n), dtype=bool), [v for v in range(n) if v != target]
    if target is not None:
        arcs[others, target] = True
    if others and rules.most_parents > (target is not None):
        among = np.ix_(others, others)
        scores = np.array(likelihoods.of(arcs, others))[:, others]
        information = (scores - scores.diagonal()[:, None]) / likelihoods.observations
        required, allowed = rules.required[among], rules.allowed[among] & np.isfinite(information)
        free = not required.any() and allowed.sum() == len(others) * (len(others) - 1)
        arcs[among] = _spanning_tree(information) if free else _branching(information, required, allowed)
    return arcs


def _spanning_tree(weights: Floats) -> Flags:
    """Prim's algorithm, with arcs that point away from the first node."""
    n = len(weights)
    arcs, outside = np.zeros((n, n), dtype=bool), np.arange(n) > 0
    nearest, best = np.zeros(n, dtype=np.intp), weights[:, 0].copy()
    for _ in range(n - 1):
        child = np.where(outside, best, -np.inf).argmax()
        arcs[child, nearest[child]], outside[child] = True, False
        closer = weights[:, child] > best
        nearest[closer], best[closer] = child, weights[closer, child]
    return arcs


def _branching(weights: Floats, required: Flags, allowed: Flags) -> Flags:
    """Edmonds' algorithm, for when constraints make directions matter. It may leave several trees."""
    import networkx as nx

    bonus = 1 + len(weights) * weights[allowed].max(initial=0)
    graph, arcs = nx.DiGraph(), np.zeros_like(required)
    for child, parent in np.argwhere(allowed | required).tolist():
        graph.add_edge(parent, child, weight=weights[child, parent] + bonus * required[child, parent])
    for parent, child in nx.maximum_branching(graph).edges:
        arcs[child, parent] = True
    return arcs
