"""What a DAG says about conditional independence."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from pgm_engine.errors import DataError, unknown
from pgm_engine.graph.moral import require_graph

if TYPE_CHECKING:
    import networkx as nx


def d_separated(dag: nx.DiGraph, a: object, b: object, given: object = ()) -> bool:
    """Whether `given` blocks every path between `a` and `b` (Pearl, 1988). Each is a node or several.

    >>> import networkx as nx
    >>> collider = nx.DiGraph([("a", "c"), ("b", "c")])
    >>> d_separated(collider, "a", "b"), d_separated(collider, "a", "b", given="c")
    (True, False)
    """
    import networkx as nx

    known = _nodes(dag, given)
    left, right = _nodes(dag, a) - known, _nodes(dag, b) - known
    return not left & right and bool(nx.is_d_separator(dag, left, right, known))


def markov_blanket(dag: nx.DiGraph, node: Hashable) -> set[Hashable]:
    """A node's parents, its children and their other parents, which shield it from all the rest.

    >>> import networkx as nx
    >>> sorted(markov_blanket(nx.DiGraph([("a", "c"), ("b", "c"), ("c", "d")]), "a"))
    ['b', 'c']
    """
    _nodes(dag, [node])
    children = set(dag.successors(node))
    return {parent for v in (node, *children) for parent in dag.predecessors(v)} - {node} | children


def _nodes(dag: nx.DiGraph, names: Any) -> set[Any]:
    require_graph(dag, directed=True)
    several = isinstance(names, Iterable) and not isinstance(names, str) and names not in dag
    members = set(names) if several else {names}
    for name in members:
        if name not in dag:
            raise DataError(unknown("node", name, map(str, dag)))
    return members
