"""Search over orders of the nodes, after BOSS (Andrews and others, 2023).

Each node takes its best parents from those before it, so moving one node can turn many arcs at once. When
two neighbours in the order change places, only their families can change, and mostly neither does.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.structure.climbing import Graph, count_true
from pgm_engine.kernels.structure.family_memo import Scorer, rescore, toggled


@kernel
def reorder(
    scorer: Scorer, graph: Graph, order: Ints, movers: Ints, tie_breaks: Floats, patience: int
) -> None:
    """Take each of `movers` to its best place in `order`, which is one that the graph's arcs follow.

    `tie_breaks` (nodes,) chooses among places that are as good, which walks through equivalent graphs.
    """
    n, stop = len(order), stop_flag()
    ranks, gains = np.empty(n), np.empty(n)
    for place in range(n):
        ranks[order[place]] = place
    for node in movers:
        if stop[0]:
            return
        home = int(ranks[node])
        gains[:] = -np.inf
        gains[home] = 0.0
        for end in (0, n - 1):
            _slide(scorer, graph, order, ranks, home, end, patience, gains, False)
        best, top = home, 0.0
        for place in range(n):
            top = max(top, gains[place])
        for place in range(n):
            if gains[place] >= top - graph.tolerance:
                preferred = tie_breaks[(place + node) % n] > tie_breaks[(best + node) % n]
                best = place if preferred or gains[best] < top - graph.tolerance else best
        _slide(scorer, graph, order, ranks, home, best, patience, gains, True)
        step = 1 if best > home else -1
        for place in range(home, best, step):
            order[place] = order[place + step]
            ranks[order[place]] = place
        order[best], ranks[node] = node, best


def _slide(
    scorer: Scorer,
    graph: Graph,
    order: Ints,
    ranks: Floats,
    home: int,
    end: int,
    patience: int,
    gains: Floats,
    keep: bool,
) -> None:
    """Fill `gains` for the places that a node passes from `home` to `end`, and change the graph if `keep`.

    It stops at a required arc, and once it has made `patience` changes that leave it behind.
    """
    arcs, scores, free, _, tolerance = graph
    node, step = order[home], 1 if end > home else -1
    parents, row = arcs[node].copy(), scores[node].copy()
    gain, top, behind = 0.0, 0.0, 0
    for place in range(home + step, end + step, step):
        other, ranks[node] = order[place], place + step / 2
        if step > 0:
            linked, drawn = arcs[other, node], free[node, other] and row[other] > row[node] + tolerance
        else:
            linked = parents[other]
            drawn = free[other, node] and scores[other, node] > scores[other, other] + tolerance
        if linked and not (free[other, node] if step > 0 else free[node, other]):
            break
        if linked or drawn:
            theirs = arcs[other] if keep else arcs[other].copy()
            theirs[node] = parents[other] = False
            gain += _grow_shrink(scorer, graph, other, theirs, ranks)[other] - scores[other, other]
            gain -= row[node]
            row = _grow_shrink(scorer, graph, node, parents, ranks).copy()
            gain += row[node]
            if keep:
                rescore(scorer, other, arcs, scores)
            top, behind = max(top, gain), behind + 1 if gain < top - tolerance else 0
            if behind > patience:
                break
        gains[place] = gain
    ranks[node] = home
    for v in range(len(order) if keep else 0):
        arcs[node, v], scores[node, v] = parents[v], row[v]


def _grow_shrink(scorer: Scorer, graph: Graph, child: int, parents: Flags, ranks: Floats) -> Floats:
    """Toggle the parent that gains most, among those of lower rank, until none gains. Returns `toggled`."""
    free, last = graph.free[child], -np.inf
    while True:
        row, room = toggled(scorer, child, parents), count_true(parents) < graph.most_parents
        best, top = child, row[child] + graph.tolerance
        for v in range(len(row)):
            if row[v] > top and free[v] and (parents[v] or (room and ranks[v] < ranks[child])):
                best, top = v, row[v] + graph.tolerance
        if best == child or row[child] <= last:  # rounding can promise a gain that does not come
            return row
        parents[best], last = not parents[best], row[child]
