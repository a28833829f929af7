"""Greedy vertex elimination, with each vertex's fill-in kept up to date as edges come and go."""

from __future__ import annotations

import heapq
import math

import numpy as np

from pgm_engine.arrays import Floats, Index, Ints
from pgm_engine.kernels.jit import kernel
from pgm_engine.kernels.stopping import stop_flag


@kernel
def greedy_order(
    cards: Floats,
    edges: Ints,
    stage: Ints,
    weight: Floats,
    by_size: float,
    bias: Floats,
    ceiling: float,
    order: Ints,
) -> tuple[float, int, float, int]:
    """Eliminate the vertex of least log(fill-in) + by_size * log(clique cells) + bias, until none is left.

    `edges` is (m, 2), and the other arrays are (n,). A missing edge (a, b) counts weight[a] * weight[b]
    towards fill-in. Lower stages go first, and within a stage so do vertices that need no fill-in.
    Fills `order`. Returns the cells of the maximal cliques, or infinity once they pass `ceiling`; how many
    vertices went before the first fill-in, and their cliques' cells; and the work done.
    """
    n = len(cards)
    joined: set[Index] = {np.int64(-1)}  # a * n + b for each edge, with a < b
    latest, links = np.full(n, -1), [(0, 0)][:0]  # adjacency lists, as (neighbour, earlier link)
    gone, covered = np.zeros(n, np.bool_), np.zeros(n, np.bool_)  # covered: inside an earlier clique
    degree, around, fill = np.zeros(n, np.int64), np.zeros(n), np.zeros(n)  # around: the neighbours' weight
    log_card = np.log(cards)
    log_cells = log_card.copy()
    changed = [u for u in range(n)]  # noqa: C416 (Numba compiles this form faster)

    def join(a: int, b: int) -> int:
        few, many = (a, b) if degree[a] < degree[b] else (b, a)
        shared, link = 0.0, latest[few]
        while link >= 0:
            c, link = links[link]
            if not gone[c] and min(c, many) * n + max(c, many) in joined:
                fill[c] -= weight[a] * weight[b]
                shared += weight[c]
                changed.append(c)
        joined.add(min(a, b) * n + max(a, b))
        for end, other in ((a, b), (b, a)):
            fill[end] += weight[other] * (around[end] - shared)
            around[end] += weight[other]
            log_cells[end] += log_card[other]
            degree[end] += 1
            covered[end] = False
            links.append((other, latest[end]))
            latest[end] = len(links) - 1
        return degree[few]  # type: ignore[no-any-return]

    work = n
    for e in range(len(edges)):
        work += join(edges[e, 0], edges[e, 1])
    score, clique = np.full(n, np.inf), np.zeros(n, np.int64)
    heap = [(0, 0.0, 0)][:0]
    cells, simplicial, settled = 0.0, 0, 0.0
    for turn in range(n):
        while changed:
            u = changed.pop()
            now = math.log(fill[u]) + by_size * log_cells[u] + bias[u] if fill[u] > 0.5 else -1e6
            now = np.rint((now + 1e-3 * log_cells[u]) * 1e6)  # rounding noise must not break ties
            if now != score[u] and not gone[u]:
                score[u] = now
                heapq.heappush(heap, (stage[u], now, u))
                work += 4
        while True:
            _, best, v = heapq.heappop(heap)
            if best == score[v] and not gone[v]:
                break

        order[turn], size, count, link = v, cards[v], 0, latest[v]
        while link >= 0:
            u, link = links[link]
            if not gone[u]:
                clique[count], size, count = u, size * cards[u], count + 1
        cells += 0 if covered[v] else size
        if cells > ceiling or stop_flag()[0]:
            return np.inf, simplicial, settled, work
        if fill[v] < 0.5 and simplicial == turn:
            simplicial, settled = simplicial + 1, cells
        for i in range(count if fill[v] > 0.5 else 0):
            for j in range(i):
                if min(clique[i], clique[j]) * n + max(clique[i], clique[j]) not in joined:
                    work += join(clique[i], clique[j])
            work += i
        gone[v] = True
        for u in clique[:count]:
            fill[u] -= weight[v] * ((around[u] - weight[v]) - (around[v] - weight[u]))
            around[u] -= weight[v]
            log_cells[u] -= log_card[v]
            degree[u] -= 1
            covered[u] |= degree[u] == count - 1
            changed.append(u)
    return cells, simplicial, settled, work
