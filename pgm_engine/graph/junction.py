"""The junction tree of a set of cliques."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pgm_engine.errors import PGMError
from pgm_engine.graph.moral import V

if TYPE_CHECKING:
    import networkx as nx


def junction_tree(cliques: Iterable[Iterable[V]]) -> nx.Graph:
    """A forest of the cliques in which those that hold any one variable are connected.

    Nodes are frozensets, and each edge has a `separator`. It is built by maximum cardinality search
    (Tarjan and Yannakakis, 1984), which never looks at all pairs of cliques.

    >>> tree = junction_tree([{"a", "b"}, {"b", "c"}])
    >>> [separator for _, _, separator in tree.edges(data="separator")]
    [frozenset({'b'})]
    """
    import networkx as nx

    nodes = list(dict.fromkeys(map(frozenset, cliques)))
    holders = defaultdict(list)
    for i, clique in enumerate(nodes):
        for v in clique:
            holders[v].append(i)
    tree = nx.Graph()
    reached = [0] * len(nodes)  # how many of a clique's variables the tree holds so far
    parent: list[frozenset[V]] = [frozenset()] * len(nodes)
    heap = [(0, i) for i in range(len(nodes))]
    while heap:
        _, i = heapq.heappop(heap)
        if nodes[i] in tree:
            continue
        tree.add_node(nodes[i])
        if separator := nodes[i] & parent[i]:
            tree.add_edge(parent[i], nodes[i], separator=separator)
        if len(separator) < reached[i]:
            raise PGMError("these cliques have no junction tree; triangulate the graph first")
        for v in nodes[i] - separator:
            for j in holders[v]:
                reached[j] += 1
                parent[j] = nodes[i]
                heapq.heappush(heap, (-reached[j], j))
    return tree
