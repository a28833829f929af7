"""The moral graph, in which every family is a clique."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from typing import TYPE_CHECKING, TypeVar

from pgm_engine.errors import PGMError

if TYPE_CHECKING:
    import networkx as nx

V = TypeVar("V", bound=Hashable)

Adjacency = Mapping[V, Iterable[V]]
"""Each vertex's neighbours. A `networkx.Graph` serves as one."""


def join_scopes(vertices: Iterable[V], scopes: Iterable[Iterable[V]]) -> dict[V, dict[V, None]]:
    """The adjacency that makes each scope a clique, with neighbours in a repeatable order."""
    adjacency: dict[V, dict[V, None]] = {v: {} for v in vertices}
    for scope in scopes:
        for a, b in combinations(scope, 2):
            adjacency[a][b] = adjacency[b][a] = None
    return adjacency


def require_graph(graph: object, directed: bool) -> None:
    """Refuse anything but a networkx graph of the right kind."""
    if not hasattr(graph, "is_directed"):
        raise PGMError(f"this takes a networkx graph, such as a model's .graph, not a {type(graph).__name__}")
    if graph.is_directed() != directed:
        wanted = "a directed graph" if directed else "an undirected graph; moralize the DAG first"
        raise PGMError(f"this takes {wanted}")


def moralize(dag: nx.DiGraph) -> nx.Graph:
    """Marry each node's parents and drop the arrows (Lauritzen and Spiegelhalter, 1988).

    >>> import networkx as nx
    >>> moralize(nx.DiGraph([("a", "c"), ("b", "c")])).has_edge("a", "b")
    True
    """
    import networkx as nx

    require_graph(dag, directed=True)
    return nx.from_dict_of_lists(join_scopes(dag, ([*dag.predecessors(v), v] for v in dag)))
