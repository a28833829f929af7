"""Greedy vertex elimination, with each vertex's fill-in kept up to date as edges come and go.

It keeps to plain arrays, as Numba takes seconds to compile a set, a list and a heap.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag

_VERTEX = np.dtype(
    [
        *((name, np.float64) for name in ("weight", "log_card", "log_cells", "fill", "score")),
        ("around", np.float64),  # its neighbours' weight
        *((name, np.int64) for name in ("stage", "degree")),
        ("latest", np.int64),  # the first link of its adjacency list, or 0
        ("covered", np.bool_),  # whether its clique lies inside an earlier one
        ("changed", np.bool_),  # whether its score is out of date
        ("gone", np.bool_),
    ],
    align=True,
)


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
    n, size = len(cards), len(cards) + len(edges)
    room = 1 << (8 * len(edges) + 1024).bit_length()
    while True:
        vertices = np.zeros(n, _VERTEX)
        vertices["weight"], vertices["stage"], vertices["score"] = weight, stage, np.inf
        vertices["log_card"] = vertices["log_cells"] = np.log(cards)
        tables = np.empty((room, 2), np.int64), np.zeros(room, np.int64), np.full(2 * n, -1)
        run = _eliminate.sized(30 * size + size**2 // 50)  # fill-in grows with the graph
        found = run(cards, edges, by_size, bias, ceiling, order, vertices, *tables, np.zeros(n + 1, np.int64))
        if not math.isnan(found[0]):
            return found
        room *= 4


@kernel
@borrowing
def _eliminate(
    cards: Floats,
    edges: Ints,
    by_size: float,
    bias: Floats,
    ceiling: float,
    order: Ints,
    vertices: Ints,
    links: Ints,
    joined: Ints,
    winners: Ints,
    changed: Ints,
) -> tuple[float, int, float, int]:
    """`greedy_order`, but the cells are NaN if the fill-in outgrows `links`.

    `links` (room, 2) has the adjacency lists, as (neighbour, next link), and `joined` (room,) is a hash table
    of the edges. `winners` (2n,) is a tournament tree, and `changed` (n + 1,) a stack with its height last.
    """
    n, stop = len(cards), stop_flag()
    work, free = n, 1
    for u in range(n):
        _mark(vertices, changed, u)
    for e in range(len(edges)):
        work += _join(vertices, links, joined, changed, edges[e, 0], edges[e, 1], free)
        free += 2
    cells, simplicial, settled = 0.0, 0, 0.0
    for turn in range(n):
        for k in range(changed[n]):
            work += 4 * _rescore(vertices, winners, changed[k], by_size, bias[changed[k]])
        changed[n] = 0
        order[turn] = winners[1]
        v = vertices[order[turn]]
        size, link = cards[order[turn]], v["latest"]
        while link:
            if not vertices[links[link, 0]]["gone"]:
                size *= cards[links[link, 0]]
                _mark(vertices, changed, links[link, 0])
            link = links[link, 1]
        count = changed[n]  # the clique is now the bottom of the stack
        cells += 0 if v["covered"] else size
        if cells > ceiling or stop[0]:
            return np.inf, simplicial, settled, work
        if v["fill"] < 0.5 and simplicial == turn:
            simplicial, settled = simplicial + 1, cells
        for i in range(count if v["fill"] > 0.5 else 0):
            if free + 2 * i > len(links):
                return np.nan, simplicial, settled, work
            for j in range(i):
                if not joined[_slot(joined, changed[i], changed[j])]:
                    work += _join(vertices, links, joined, changed, changed[i], changed[j], free)
                    free += 2
            work += i
        v["gone"] = True
        _replay(vertices, winners, order[turn], -1)
        for i in range(count):
            _detach(vertices[changed[i]], v, count)
    return cells, simplicial, settled, work


def _join(vertices: Ints, links: Ints, joined: Ints, changed: Ints, a: int, b: int, free: int) -> int:
    """Add an edge, in links `free` and `free + 1`. Returns the work done."""
    few, many = (a, b) if vertices[a]["degree"] < vertices[b]["degree"] else (b, a)
    shared, link = 0.0, vertices[few]["latest"]
    while link:
        c, link = links[link, 0], links[link, 1]
        if not vertices[c]["gone"] and joined[_slot(joined, c, many)]:
            vertices[c]["fill"] -= vertices[a]["weight"] * vertices[b]["weight"]
            shared += vertices[c]["weight"]
            _mark(vertices, changed, c)
    joined[_slot(joined, a, b)] = _key(a, b)
    for end, other, link in ((a, b, free), (b, a, free + 1)):
        u, v = vertices[end], vertices[other]
        u["fill"] += v["weight"] * (u["around"] - shared)
        u["around"] += v["weight"]
        u["log_cells"] += v["log_card"]
        u["degree"] += 1
        u["covered"] = False
        links[link, 0], links[link, 1], u["latest"] = other, u["latest"], link
    return vertices[few]["degree"]  # type: ignore[no-any-return]


def _detach(u: np.void, v: np.void, count: int) -> None:
    """Take `v`, whose `count` neighbours are all joined, from the neighbours of `u`."""
    u["fill"] -= v["weight"] * ((u["around"] - v["weight"]) - (v["around"] - u["weight"]))
    u["around"] -= v["weight"]
    u["log_cells"] -= v["log_card"]
    u["degree"] -= 1
    u["covered"] |= u["degree"] == count - 1


def _mark(vertices: Ints, changed: Ints, u: int) -> None:
    if not vertices[u]["changed"]:
        vertices[u]["changed"] = True
        changed[changed[-1]] = u
        changed[-1] += 1


def _rescore(vertices: Ints, winners: Ints, at: int, by_size: float, bias: float) -> bool:
    """Bring a vertex's score up to date, and say whether it moved."""
    u = vertices[at]
    u["changed"] = False
    score = math.log(u["fill"]) + by_size * u["log_cells"] + bias if u["fill"] > 0.5 else -1e6
    score = np.rint((score + 1e-3 * u["log_cells"]) * 1e6)  # rounding noise must not break ties
    if u["gone"] or score == u["score"]:
        return False
    u["score"] = score
    _replay(vertices, winners, at, at)
    return True


def _replay(vertices: Ints, winners: Ints, u: int, best: int) -> None:
    """Put `best`, which is `u` or -1 for nobody, at the leaf of `u`, and replay the matches above it."""
    node = len(vertices) + u
    winners[node] = best
    while node > 1:
        rival, node = winners[node ^ 1], node >> 1
        if best < 0 or (rival >= 0 and _precedes(vertices[rival], vertices[best], rival < best)):
            best = rival
        if winners[node] == best != u:
            break
        winners[node] = best


def _precedes(u: np.void, v: np.void, in_a_tie: bool) -> bool:
    if u["stage"] != v["stage"]:
        return u["stage"] < v["stage"]  # type: ignore[no-any-return]
    return in_a_tie if u["score"] == v["score"] else u["score"] < v["score"]


def _key(a: int, b: int) -> int:
    return (a << 32) + b if a > b else (b << 32) + a


def _slot(joined: Ints, a: int, b: int) -> int:
    """Where the table has an edge, or else the empty slot for it, by linear probing."""
    key, mask = _key(a, b), len(joined) - 1
    slot = (key * 6364136223846793005 >> 32) & mask
    while joined[slot] and joined[slot] != key:
        slot = (slot + 1) & mask
    return slot
