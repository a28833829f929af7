"""The inner loops of structure search: family scores, and the choice of a move.

Counting is sparse. Each variable's commonest state has code 0 and is never visited: its counts are
what the other states leave.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.jit import kernel

MAX_FAMILY_CELLS = 1 << 20
_NO_COUNT = 1e-13
"""A difference of weights below this share of their total is rounding."""

ADD, REMOVE, REVERSE = range(3)


class Sparse(NamedTuple):
    """Complete, weighted rows."""

    codes: Ints
    """(variables, rows)"""
    weights: Floats
    starts: Ints
    """(variables + 1,) where each variable's states lie among all states."""
    bounds: Ints
    """(rows + 1,) each row's range of `states`."""
    states: Ints
    """The rows' uncommon states, numbered among all states."""


@kernel
def toggle_scores(data: Sparse, child: int, parents: Ints, penalty: float, cases: float, out: Floats) -> None:
    """Fill `out` (variables,) with the family's score when each variable joins or leaves its parents.

    The child's own place gets the score of the family as it is. With counts N[j, k] of q parent
    configurations and r states, a score is -penalty q (r - 1) plus the log-likelihood,

        Σ_jk N[j, k] log(N[j, k] / N[j])

    or if `cases` is above 0, plus the log marginal likelihood under BDeu, with a = cases / (q r):

        Σ_j (log Γ(r a) - log Γ(r a + N[j]) + Σ_k (log Γ(a + N[j, k]) - log Γ(a)))
    """
    starts, cards = data.starts, data.starts[1:] - data.starts[:-1]
    width, size = cards[child], 1
    for parent in parents:
        size *= cards[parent]
    order, ends = _sort_by_configuration(data, parents, size)
    family, counts = np.zeros((size, width)), np.zeros((width, starts[-1]))
    column, child_codes = np.empty(width), data.codes[child]
    for v in range(len(out)):
        out[v] = (
            -penalty * (width - 1) * size * cards[v]
            if size * cards[v] * width <= MAX_FAMILY_CELLS
            else -np.inf
        )
    for j in range(size):
        if ends[j] == ends[j + 1]:
            continue
        for at in range(ends[j], ends[j + 1]):
            row = order[at]
            state, weight = np.uint64(child_codes[row]), data.weights[row]
            family[j, state] += weight
            for m in range(data.bounds[row], data.bounds[row + np.uint32(1)]):
                counts[state, data.states[m]] += weight
        for v in range(len(out)):
            for k in range(width):
                counts[k, starts[v]] = family[j, k]
            for x in range(starts[v + 1] - 1, starts[v] - 1, -1):
                for k in range(width):
                    column[k] = (
                        counts[k, x] if counts[k, x] > _NO_COUNT * family[j, k] * (x == starts[v]) else 0.0
                    )
                    counts[k, starts[v]] -= column[k]
                    counts[k, x] = 0.0
                out[v] += _row_score(column, cases / (size * cards[v] * width))

    out[child] = _merged_score(family, 1, 1, penalty, cases)
    stride = size
    for parent in parents:
        stride //= cards[parent]
        out[parent] = _merged_score(family, cards[parent], stride, penalty, cases)


def _sort_by_configuration(data: Sparse, parents: Ints, size: int) -> tuple[Ints, Ints]:
    """The rows in order of their parents' states, and the bounds (size + 1,) of each configuration's."""
    rows = len(data.weights)
    index, order, ends = np.zeros(rows, np.uint32), np.empty(rows, np.uint32), np.zeros(size + 2, np.uint32)
    for parent in parents:
        codes, card = data.codes[parent], np.uint32(data.starts[parent + 1] - data.starts[parent])
        for row in range(rows):
            index[row] = index[row] * card + np.uint32(codes[row])
    for row in range(rows):
        ends[index[row] + np.uint32(2)] += 1
    for j in range(size):
        ends[j + 2] += ends[j + 1]
    for row in range(rows):
        after = index[row] + np.uint32(1)
        order[ends[after]] = row
        ends[after] += 1
    return order, ends


def _merged_score(family: Floats, card: int, stride: int, penalty: float, cases: float) -> float:
    """The score of counts (configurations, states) once a parent with this card and stride is summed out."""
    size, width = family.shape[0] // card, family.shape[1]
    total, merged = -penalty * (width - 1) * size, np.empty(width)
    for j in range(size):
        first = j // stride * stride * card + j % stride
        for k in range(width):
            merged[k] = 0.0
            for x in range(card):
                merged[k] += family[first + x * stride, k]
        total += _row_score(merged, cases / (size * width))
    return float(total)


def _row_score(counts: Floats, alpha: float) -> float:
    """One row's log marginal likelihood under Dirichlet(alpha), or for an alpha of 0 its log-likelihood."""
    score, total, seen = 0.0, 0.0, 0
    for n in counts:
        if n > 0:
            total, seen = total + n, seen + 1
    if seen <= (alpha == 0):
        return 0.0
    for n in counts:
        if n > 0:
            score += math.lgamma(alpha + n) - math.lgamma(alpha) if alpha else n * math.log(n / total)
    if alpha:
        score += math.lgamma(alpha * len(counts)) - math.lgamma(alpha * len(counts) + total)
    return score


@kernel
def best_move(
    arcs: Flags,
    scores: Floats,
    free: Flags,
    most_parents: int,
    tabu: Flags,
    aspiration: float,
    tolerance: float,
) -> tuple[int, int, int, float]:
    """The best legal move: its kind, child, parent and gain, which is -inf if there is none.

    Matrices are (child, parent). `scores` has a row of `toggle_scores` for each child. Only `free` arcs may
    change, and `tabu` ones only for a gain above `aspiration`. Of gains within `tolerance`, the first wins.
    """
    n = len(arcs)
    above, degrees = _ancestors(arcs), np.zeros(n, np.int64)
    for child in range(n):
        for parent in range(n):
            degrees[child] += arcs[child, parent]
    best = (ADD, 0, 0, -np.inf)
    for child in range(n):
        for parent in range(n):
            if not free[child, parent]:
                continue
            gain = scores[child, parent] - scores[child, child]
            least = aspiration if tabu[child, parent] else -np.inf
            if not arcs[child, parent]:
                if gain > max(best[3] + tolerance, least) and degrees[child] < most_parents:
                    best = best if above[parent, child] else (ADD, child, parent, gain)
                continue
            if gain > max(best[3] + tolerance, least):
                best = (REMOVE, child, parent, gain)
            gain += scores[parent, child] - scores[parent, parent]
            if (
                gain > max(best[3] + tolerance, least)
                and free[parent, child]
                and degrees[parent] < most_parents
            ):
                roundabout = False
                for other in range(n):
                    roundabout |= arcs[child, other] and above[other, parent]
                best = best if roundabout else (REVERSE, child, parent, gain)
    return best


def _ancestors(arcs: Flags) -> Flags:
    """(node, ancestor) by a depth-first walk, which finishes each node after its parents."""
    n = len(arcs)
    above, cursor, path = np.zeros((n, n), np.bool_), np.zeros(n, np.int64), np.empty(n, np.int64)
    for start in range(n):
        depth, path[0] = 0, start
        while depth >= 0:
            node = path[depth]
            while cursor[node] < n and not arcs[node, cursor[node]]:
                cursor[node] += 1
            parent = cursor[node]
            if parent == n:
                depth -= 1
            elif cursor[parent] < n:
                depth += 1
                path[depth] = parent
            else:
                for v in range(n):
                    above[node, v] |= above[parent, v]
                above[node, parent] = True
                cursor[node] += 1
    return above
