"""Hill climbing over DAGs, with tabu moves. Matrices are (child, parent)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.structure.family_memo import Scorer, rescore


class Graph(NamedTuple):
    """A DAG, the scores of all its neighbours, and the rules for changing it."""

    arcs: Flags
    scores: Floats
    """Each child's row of `toggled`."""
    free: Flags
    """The arcs that may come and go."""
    most_parents: int
    tolerance: float
    """Equivalent graphs differ by rounding, which must not decide between them."""


@kernel
def climb(scorer: Scorer, graph: Graph, tabu: int, turns: Ints, ancestors: Ints) -> None:
    """Add, remove or reverse the arc that gains most, and end at the best graph met.

    From a peak it makes up to `tabu` more moves, which may not touch the last `tabu` pairs of nodes.
    Of equal moves it takes the one whose child is first in `turns`. `ancestors` (nodes,)
    gets the number that each node has.
    """
    arcs, n, stop = graph.arcs, len(graph.arcs), stop_flag()
    above, stale = np.zeros((n, n), np.bool_), np.ones(n, np.bool_)
    banned, bounds = np.zeros((n, n), np.int32), np.empty(n)
    undo = np.empty((tabu, 3), np.int64)
    _trace_ancestors(arcs, stale, above)
    for v in range(n):
        bounds[v] = _most_gain(graph, v)
    behind, stalled, step = 0.0, 0, 0
    while not stop[0]:
        step += 1
        aspiration = behind + graph.tolerance
        child, parent, reverse, gain = _best_move(graph, turns, above, bounds, banned, step, aspiration)
        if gain == -np.inf or (gain <= aspiration and stalled == tabu):
            break
        behind -= _move(scorer, graph, child, parent, reverse, above, bounds)
        if behind < -graph.tolerance:
            behind, stalled = 0.0, 0
        elif stalled < tabu:
            undo[stalled, 0], undo[stalled, 1], undo[stalled, 2] = child, parent, reverse
            stalled += 1
        else:  # the gain that was promised was rounding
            break
        banned[child, parent] = banned[parent, child] = step + tabu
    for k in range(stalled - 1, -1, -1):
        child, parent, reverse = undo[k, undo[k, 2]], undo[k, 1 - undo[k, 2]], undo[k, 2] > 0
        _move(scorer, graph, child, parent, reverse, above, bounds)
    for v in range(n):
        ancestors[v] = count_true(above[v])


def _move(
    scorer: Scorer, graph: Graph, child: int, parent: int, reverse: bool, above: Flags, bounds: Floats
) -> float:
    """Toggle or reverse an arc, bring `above` and `bounds` up to date, and return the gain."""
    arcs, scores, n = graph.arcs, graph.scores, len(graph.arcs)
    before = scores[child, child] + scores[parent, parent]
    arcs[child, parent], arcs[parent, child] = not arcs[child, parent], reverse
    for k in range(1 + reverse):
        rescore(scorer, parent if k else child, arcs, scores)
    top, stale = parent if reverse else child, np.empty(n, np.bool_)
    for v in range(n):
        stale[v] = v == top or above[v, top]
        if v in (child, parent) or arcs[v, child] or (reverse and arcs[v, parent]):
            bounds[v] = _most_gain(graph, v)
    _trace_ancestors(arcs, stale, above)
    return float(scores[child, child] + scores[parent, parent] - before)


@borrowing
def _most_gain(graph: Graph, child: int) -> float:
    """The most that a move at one of a child's parents could gain, if cycles were allowed."""
    arcs, scores, most = graph.arcs, graph.scores, -np.inf
    for parent in range(len(arcs)):
        gain = scores[child, parent] - scores[child, child]
        if arcs[child, parent]:
            gain += max(scores[parent, child] - scores[parent, parent], 0.0)
        if gain > most and graph.free[child, parent] and not arcs[parent, child]:
            most = gain
    return most


@borrowing
def _best_move(
    graph: Graph, turns: Ints, above: Flags, bounds: Floats, banned: Ints, step: int, aspiration: float
) -> tuple[int, int, bool, float]:
    """The best legal move: its child, its parent, whether it reverses, and its gain, or else -inf.

    An arc that is `banned` up to this step changes only for a gain above `aspiration`. Of gains within the
    tolerance, the first wins.
    """
    arcs, scores, free, most_parents, tolerance = graph
    best = (0, 0, False, -np.inf)
    for child in turns:
        if bounds[child] <= best[3] + tolerance:
            continue
        room = count_true(arcs[child]) < most_parents
        for parent in range(len(arcs)):
            gain = scores[child, parent] - scores[child, child]
            if not (arcs[child, parent] or gain > best[3] + tolerance) or not free[child, parent]:
                continue
            least = aspiration if banned[child, parent] >= step else -np.inf
            legal = arcs[child, parent] or (room and not above[parent, child])
            if legal and gain > max(best[3] + tolerance, least):
                best = (child, parent, False, gain)
            if not (arcs[child, parent] and free[parent, child]):
                continue
            gain += scores[parent, child] - scores[parent, parent]
            if gain > max(best[3] + tolerance, least) and count_true(arcs[parent]) < most_parents:
                roundabout = False
                for other in range(len(arcs)):
                    roundabout |= arcs[child, other] and above[other, parent]
                best = best if roundabout else (child, parent, True, gain)
    return best


@borrowing
def count_true(flags: Flags) -> int:
    """As `count_nonzero`, which takes longer to compile."""
    total = 0
    for k in range(len(flags)):
        total += int(flags[k])
    return total


def _trace_ancestors(arcs: Flags, stale: Flags, above: Flags) -> None:
    """Renew the `stale` rows of `above` (node, ancestor), by a depth-first walk that does parents first."""
    n = len(arcs)
    cursor, path = np.zeros(n, np.int64), np.empty(n, np.int64)
    for start in range(n):
        depth, path[0] = 0 if stale[start] else -1, start
        while depth >= 0:
            node = path[depth]
            own, row, parent = arcs[node], above[node], cursor[node]
            if stale[node]:
                row[:], stale[node] = False, False
            while parent < n and not own[parent]:
                parent += 1
            cursor[node] = parent
            if parent == n:
                depth -= 1
            elif stale[parent]:
                depth += 1
                path[depth] = parent
            else:
                inherited = above[parent]
                for v in range(n):
                    row[v] |= inherited[v]
                row[parent] = True
                cursor[node] += 1
