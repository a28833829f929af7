"""Triangulation by vertex elimination."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pgm_engine.errors import PGMError, listing
from pgm_engine.graph.moral import Adjacency, V, require_graph

if TYPE_CHECKING:
    import networkx as nx


def eliminate(graph: Adjacency[V], order: Iterable[V]) -> list[frozenset[V]]:
    """The maximal cliques that arise when the vertices are eliminated in order."""
    order = list(order)
    turn = {v: i for i, v in enumerate(order)}
    if len(turn) < len(order) or turn.keys() != set(graph):
        odd = [v for i, v in enumerate(order) if v not in graph or turn[v] != i]
        odd += [v for v in graph if v not in turn]
        raise PGMError(f"an order must list each node of the graph once; check {listing(odd)}")
    later = {v: {u for u in graph[v] if turn[u] > turn[v]} for v in order}
    largest_received = dict.fromkeys(order, 0)
    cliques = []
    for v in order:
        neighbours = later.pop(v)
        if largest_received[v] <= len(neighbours):
            cliques.append(frozenset([v, *neighbours]))
        if neighbours:
            # Joining them to the first of them to go is enough: it passes the rest on in its turn.
            heir = min(neighbours, key=turn.__getitem__)
            largest_received[heir] = max(largest_received[heir], len(neighbours))
            later[heir] |= neighbours - {heir}
    return cliques


def triangulate(graph: nx.Graph, order: Iterable[V]) -> tuple[nx.Graph, list[frozenset[V]]]:
    """The chordal graph that an elimination order gives, and its maximal cliques.

    Each node in turn has its remaining neighbours joined to each other, and forms a clique with them
    (Rose, Tarjan and Lueker, 1976). `graph` is not changed.

    >>> import networkx as nx
    >>> chordal, cliques = triangulate(nx.cycle_graph(4), [0, 1, 2, 3])
    >>> [sorted(clique) for clique in cliques]
    [[0, 1, 3], [1, 2, 3]]
    """
    import networkx as nx

    require_graph(graph, directed=False)
    order = list(order)
    cliques = eliminate(graph, order)
    turn = {v: i for i, v in enumerate(order)}
    chordal = nx.Graph(graph)
    for clique in cliques:
        members = sorted(clique, key=turn.__getitem__)
        chordal.add_edges_from((a, b) for i, b in enumerate(members) for a in members[:i])
    return chordal, cliques


def is_chordal(graph: nx.Graph) -> bool:
    """Whether every cycle of four or more nodes has a chord.

    >>> import networkx as nx
    >>> is_chordal(nx.cycle_graph(4)), is_chordal(nx.complete_graph(4))
    (False, True)
    """
    import networkx as nx

    require_graph(graph, directed=False)
    return bool(nx.is_chordal(graph))
