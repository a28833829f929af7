"""Markov equivalence: which arcs of a DAG could point the other way with no change to its independences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import combinations
from typing import TYPE_CHECKING, TypeVar

from pgm_engine.errors import PGMError
from pgm_engine.graph.moral import require_graph

if TYPE_CHECKING:
    import networkx as nx

V = TypeVar("V", bound=Hashable)


def cpdag(dag: nx.DiGraph, fixed: Iterable[tuple[Hashable, Hashable]] = ()) -> nx.DiGraph:
    """A DAG's equivalence class, in which a reversible arc has both directions (Meek, 1995).

    Args:
        dag: A networkx graph, such as a model's `graph`.
        fixed: Arcs whose direction is known, as from time or an experiment. They may orient others.

    Raises:
        PGMError: The graph has a cycle, or lacks one of the `fixed` arcs.

    >>> import networkx as nx
    >>> sorted(cpdag(nx.DiGraph(["ab", "bd", "cd"])).edges)
    [('a', 'b'), ('b', 'a'), ('b', 'd'), ('c', 'd')]
    """
    import networkx as nx

    require_graph(dag, directed=True)
    if not nx.is_directed_acyclic_graph(dag):
        cycle = [str(arc[0]) for arc in nx.find_cycle(dag)]
        raise PGMError(f"this takes a DAG, and the graph has the cycle {' -> '.join([*cycle, cycle[0]])}")
    known = list(fixed)
    for arc in known:
        if not (isinstance(arc, tuple | list) and len(arc) == 2 and dag.has_edge(*arc)):
            raise PGMError(f"fixed lists (parent, child) arcs of the graph, and {arc!r} is not one")
    arcs = [(parent, child) for child in nx.topological_sort(dag) for parent in dag.predecessors(child)]
    pattern = nx.DiGraph()
    pattern.add_nodes_from(dag)
    pattern.add_edges_from([*arcs, *((b, a) for a, b in reversible_arcs(arcs, known))])
    return pattern


def structural_hamming_distance(a: nx.DiGraph, b: nx.DiGraph, classes: bool = True) -> int:
    """The number of pairs of nodes that two graphs link differently (Tsamardinos, Brown and Aliferis, 2006).

    Args:
        a: A DAG, or a graph such as `cpdag` returns.
        b: Another, on the same nodes.
        classes: Whether a DAG stands for its equivalence class, so that equivalent ones are 0 apart.

    Raises:
        PGMError: A node is in only one of the graphs.

    >>> import networkx as nx
    >>> chain, fork, collider = nx.DiGraph(["ab", "bc"]), nx.DiGraph(["ba", "bc"]), nx.DiGraph(["ab", "cb"])
    >>> structural_hamming_distance(chain, fork), structural_hamming_distance(chain, collider)
    (0, 2)
    """

    def arcs(graph: nx.DiGraph) -> set[tuple[Hashable, Hashable]]:
        require_graph(graph, directed=True)
        directed = not any(graph.has_edge(v, u) for u, v in graph.edges())
        return set((cpdag(graph) if classes and directed else graph).edges())

    different = arcs(a) ^ arcs(b)
    if strays := [v for v in (*a, *b) if v not in a or v not in b]:
        raise PGMError(f"the two graphs must have the same nodes, and only one has {strays[0]!r}")
    return len(set(map(frozenset, different)))


def reversible_arcs(arcs: list[tuple[V, V]], fixed: Iterable[tuple[V, V]]) -> list[tuple[V, V]]:
    """Those of a DAG's (parent, child) arcs that no collider, `fixed` arc or rule of Meek's orients."""
    parents, linked, directed = (defaultdict[V, set[V]](set) for _ in range(3))  # the last has parents too
    for a, b in arcs:
        parents[b].add(a)
        linked[a].add(b)
        linked[b].add(a)
    for a, b in fixed:
        directed[b].add(a)
    for a, b in arcs:
        if parents[b] - linked[a] - {a}:
            directed[b].add(a)

    def compelled(a: V, b: V) -> bool:
        """Whether b -> a would force a new collider or a cycle."""
        shared = directed[b] & linked[a] - directed[a]
        return bool(
            directed[a] - linked[b]
            or any(a in directed[c] for c in directed[b])
            or any(d not in linked[c] for c, d in combinations(shared, 2))
            or any(directed[d] & linked[a] - linked[b] for d in directed[b])
        )

    while True:
        undecided = [(a, b) for a, b in arcs if a not in directed[b]]
        for a, b in undecided:
            if compelled(a, b):
                directed[b].add(a)
        if not any(a in directed[b] for a, b in undecided):
            return undecided
        arcs = undecided
