"""The search for an elimination order with small cliques."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.errors import PGMError, TooLargeError, listing
from pgm_engine.graph.moral import Adjacency, V, require_graph
from pgm_engine.kernels.junction.elimination import greedy_order

MAX_CELLS = 1e60
"""The search gives up beyond this, as triangulating such a graph is itself a long job."""

# Effort is counted in the kernel's units of work (some tens of nanoseconds), so that results repeat.
_WORK_PER_CELL = 4.0
_MAX_WORK = 1.2e6
_HEAVY_WORK_PER_CELL = 0.08
_MAX_HEAVY_WORK = 2e7

# Whether fill-in is weighed by state counts, and how much the size of the clique counts beside it.
_HEURISTICS = ((True, 0.0), (False, 0.0), (True, 1.0), (False, 10.0))


def elimination_order(
    graph: Adjacency[V],
    cards: Mapping[V, int] | None = None,
    last: Iterable[V] = (),
    effort: float = 1.0,
    hint: Sequence[V] = (),
) -> list[V]:
    """An order whose maximal cliques have few table cells in all. The same input gives the same order.

    `cards` gives each node's number of states (2 by default), and the nodes in `last` come after all
    others. The search starts from min-fill, weighted min-fill and min-weight (Kjærulff, 1990), then
    nudges the nodes' priorities at random and keeps what helps. It tries harder, the larger the best
    triangulation so far; `effort` scales that. An order that begins as `hint` is the one to beat.

    >>> import networkx as nx
    >>> elimination_order(nx.star_graph(3), last=[1])
    [2, 3, 0, 1]
    """
    return search_order(graph, cards, last, effort, hint)[0]


def search_order(
    graph: Adjacency[V],
    cards: Mapping[V, int] | None,
    last: Iterable[V],
    effort: float,
    hint: Sequence[V],
    wide: float = np.inf,
) -> tuple[list[V], float]:
    """That order and its cliques' cells. If the first few runs all pass `wide` cells, no more are made."""
    if not isinstance(graph, Mapping):
        require_graph(graph, directed=False)
    nodes, last = list(graph), list(last)
    index = {v: i for i, v in enumerate(nodes)}
    for name, listed in (("last", last), ("hint", hint)):
        if absent := [v for v in listed if v not in index]:
            raise PGMError(f"{name} names {listing(absent)}, which the graph does not have")
    if cards is not None and (absent := [v for v in nodes if v not in cards]):
        raise PGMError(f"cards gives no number of states for {listing(absent)}")
    pairs = [(i, j) for i, v in enumerate(nodes) for u in graph[v] if (j := index[u]) < i]
    edges = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    sizes = np.array([2 if cards is None else cards[v] for v in nodes], dtype=np.float64)
    stage = np.zeros(len(nodes), dtype=np.int64)
    stage[[index[v] for v in last]] = 1

    search = _Search(sizes, edges, stage)
    simplicial, settled = search.attempt(_HEURISTICS[0], np.zeros(len(nodes)))
    # Eliminating a vertex that needs no fill-in is never a mistake, so only the core is searched.
    head, tail = search.order[:simplicial], search.order[simplicial:]
    first = search.cells
    if simplicial < len(nodes):
        core = np.setdiff1d(np.arange(len(nodes)), head, assume_unique=True)
        inside = np.full(len(nodes), -1)
        inside[core] = np.arange(len(core))
        kept = inside[edges]
        search = _Search(sizes[core], kept[(kept >= 0).all(axis=1)], stage[core])
        if hint:
            turns = np.full(len(nodes), len(hint))
            turns[[index[v] for v in hint]] = np.arange(len(hint))
            search.follow(turns[core])
        # Where neither the hint nor min-fill ends below the ceiling, other runs would only delay the refusal.
        if not (hint and min(first, search.cells) > MAX_CELLS):
            tail = core[search.improve(effort, wide)]
    if search.cells > MAX_CELLS:
        raise TooLargeError(f"exact inference needs more than {MAX_CELLS:.0e} table cells")
    return [nodes[i] for i in [*head.tolist(), *tail.tolist()]], search.cells + settled * bool(len(tail))


class _Search:
    """The best order found so far for one graph."""

    def __init__(self, cards: Floats, edges: Ints, stage: Ints) -> None:
        self.cards, self.edges, self.stage = cards, edges, stage
        self.cells, self.work = np.inf, 0
        self.order: Ints = np.arange(0)
        self.heuristic, self.bias = _HEURISTICS[0], np.zeros(len(cards))

    def attempt(self, heuristic: tuple[bool, float], bias: Floats) -> tuple[int, float]:
        """Make one greedy run. Return the count and the cells of its first vertices, with no fill-in."""
        weighted, by_size = heuristic
        weight = self.cards if weighted else np.ones(len(self.cards))
        order = np.zeros(len(self.cards), dtype=np.int64)
        cells, simplicial, settled, work = greedy_order(
            self.cards, self.edges, self.stage, weight, by_size, bias, min(self.cells, MAX_CELLS), order
        )
        self.work += work + 500
        if cells <= self.cells:
            self.order, self.cells, self.heuristic, self.bias = order, cells, heuristic, bias
        return simplicial, settled

    def follow(self, turns: Ints) -> None:
        """Make one run in which, within a stage, vertices with lower `turns` go first."""
        stage, self.stage = self.stage, self.stage * (turns.max() + 1) + turns
        self.attempt(_HEURISTICS[0], np.zeros(len(turns)))
        self.stage = stage

    def budget(self, effort: float) -> float:
        if self.cells > 1e14:  # no search brings this within any memory
            return 0
        light = min(_WORK_PER_CELL * effort * self.cells, _MAX_WORK * max(effort, 1))
        return max(light, min(_HEAVY_WORK_PER_CELL * effort * self.cells, _MAX_HEAVY_WORK * max(effort, 1)))

    def improve(self, effort: float, wide: float) -> Ints:
        n, rng = len(self.cards), random.Random(0)

        def noise() -> Floats:
            return np.frombuffer(rng.randbytes(2 * n), dtype="<i2").astype(np.float64) / 32768

        for heuristic in _HEURISTICS:
            self.attempt(heuristic, np.zeros(n))
        if self.cells > wide:
            return self.order
        while self.work < self.budget(effort) / 3:
            self.attempt(rng.choice(_HEURISTICS), noise() * rng.choice((0.05, 0.3, 1.0)))
        while self.work < self.budget(effort):
            nudged = np.abs(noise()) < rng.choice((0.03, 0.1, 0.3))
            self.attempt(self.heuristic, np.where(nudged, noise() * rng.choice((0.5, 1.0, 2.0)), self.bias))
        return self.order
