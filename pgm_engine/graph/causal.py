"""What data on a causal graph's observed nodes can say about an intervention."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Set
from typing import NamedTuple

import networkx as nx

from pgm_engine.graph.moral import moralize


class Hedge(NamedTuple):
    """What keeps an effect from being identified (Shpitser and Pearl, 2006)."""

    confounded: set[str]
    """Observed nodes, the cause among them, that hidden ones join and no step of Tian's algorithm parts."""
    confounders: set[str]


def find_hedge(dag: nx.DiGraph, cause: str, outcomes: Iterable[str], hidden: Set[str]) -> Hedge | None:
    """None if P(outcomes | do(cause)) is identifiable, by Tian and Pearl's (2002) algorithm.

    That is complete: where it fails, two models agree on all the observed nodes and differ on the effect.
    """
    # The latent projection: each node's nearest observed descendants.
    reach: dict[str, set[str]] = {}
    for v in reversed(list(nx.topological_sort(dag))):
        reach[v] = {w for child in dag[v] for w in (reach[child] if child in hidden else [child])}
    observed = dag.nodes - hidden
    arcs, links = nx.DiGraph(), nx.Graph()
    arcs.add_nodes_from(observed)
    arcs.add_edges_from((v, w) for v in observed for w in reach[v])
    links.add_nodes_from(dag)
    links.add_edges_from((u, w) for u in hidden for w in reach[u])

    def ancestors(nodes: Iterable[str], among: set[str]) -> set[str]:
        return set().union(*nx.bfs_layers(arcs.subgraph(among).reverse(copy=False), list(nodes)))

    def c_component(node: str, among: set[str]) -> set[str]:
        return among.intersection(nx.node_connected_component(links.subgraph(among | hidden), node))

    relevant, whole = ancestors(outcomes, observed - {cause}), c_component(cause, observed)
    pending = relevant & whole
    while pending:
        wanted, known = c_component(node := min(pending), relevant), whole
        while (kept := ancestors(wanted, known)) != wanted:
            if kept == known:
                return Hedge(known, {u for u in hidden if len(reach[u] & known) > 1})
            known = c_component(node, kept)
        pending -= wanted
    return None


def adjustment_set(
    dag: nx.DiGraph, cause: str, outcome: str, hidden: Set[str], given: Collection[str] = ()
) -> set[str] | None:
    """A minimal set that meets the adjustment criterion (Shpitser et al., 2010) with `given`, or None.

    It holds no descendant of a node on a causal path, and blocks all the other paths.
    """
    causal = nx.descendants(dag, cause) & (nx.ancestors(dag, outcome) | {outcome})
    forbidden = {cause, outcome}.union(*nx.bfs_layers(dag, list(causal)))
    back_door = nx.DiGraph(dag)
    back_door.remove_edges_from((cause, child) for child in causal)
    # A minimal separator in the moral graph (Tian, Paz and Pearl, 1998). networkx's takes quadratic time.
    ancestral = set().union(*nx.bfs_layers(back_door.reverse(copy=False), [cause, outcome, *given]))
    moral = moralize(back_door.subgraph(ancestral))
    blocking = ancestral.difference(forbidden, hidden, given)
    for start, other in ((cause, outcome), (outcome, cause)):
        reached = nx.node_connected_component(nx.restricted_view(moral, {*blocking, *given}, ()), start)
        if other in reached:
            return None
        blocking &= nx.node_boundary(moral, reached)
    return blocking
