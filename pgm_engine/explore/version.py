"""One version of a model, as the page shows it: unrolled, cut down to what can be drawn, and laid out."""

from __future__ import annotations

import secrets
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any

from pgm_engine.drawing.monitors import monitors
from pgm_engine.drawing.request import longest_lag
from pgm_engine.drawing.slices import not_ended
from pgm_engine.errors import DataError, ModelError, TooLargeError, unknown
from pgm_engine.model import DynamicNetwork, MarkovNetwork, Model, Network, Node
from pgm_engine.model.dynamic import unroll
from pgm_engine.model.layered import to_dbn

Json = dict[str, Any]
Static = Network | MarkovNetwork

MOST_STEPS = 50
MOST_NODES = 1500
"""In one picture, if they are asked for."""
_MOST_UNASKED = 400
"""A network with more nodes and arcs than this opens around one node."""
_NEAREST = 16


class Version:
    """Threads share it. All that it keeps follows from the model, so a race costs only repeated work."""

    def __init__(self, model: Model, file_name: str) -> None:
        if model.kind != "hierarchical" and not model.nodes:
            raise ModelError(f"{file_name}: the model has no nodes")
        self.model, self.file_name, self.id = model, file_name, secrets.token_hex(8)
        self.network = lru_cache(4)(self._network)
        self.picture = lru_cache(16)(self._picture)

    @cached_property
    def dynamic(self) -> DynamicNetwork | None:
        if isinstance(self.model, DynamicNetwork):
            return self.model
        return to_dbn(self.model) if self.model.sequential else None

    def steps(self, asked: int | None) -> int:
        """How many steps to unroll, which is 0 for a static model."""
        if not self.dynamic:
            return 0
        if asked and asked > MOST_STEPS:
            raise TooLargeError(f"the page unrolls at most {MOST_STEPS} steps, not {asked:,}")
        usual = max(1 + longest_lag(self.dynamic), min(4, max(2, 11 // len(self.dynamic.nodes))))
        return asked or min(usual, MOST_STEPS)

    def assumed(self, steps: int) -> Json:
        """The evidence that goes without saying."""
        return not_ended(self.dynamic, steps) if self.dynamic else {}

    def _network(self, steps: int) -> Static:
        network = unroll(self.dynamic, steps) if self.dynamic else self.model
        assert isinstance(network, Static)
        return network

    def _picture(self, steps: int, around: str | None, size: int | None) -> Json:
        network = self.network(steps)
        shown, degrees = list(network.nodes), dict(network.graph.degree)
        if around not in network.nodes:  # an address may be older than the model
            large = len(shown) + network.graph.number_of_edges() > _MOST_UNASKED
            around = max(shown, key=lambda name: min(degrees[name], _NEAREST // 2)) if large else None
        if around is not None:
            shown = _nearest(network, around, min(size or _NEAREST, MOST_NODES))
        nameless = self.model.name in (None, "unknown")  # which is what BIF files say
        return {
            "name": self.file_name if nameless else self.model.name,
            "file": self.file_name,
            "description": self.model.description,
            "kind": self.model.kind,
            "steps": steps,
            "around": around,
            "nodes": list(map(_outline, network.nodes.values())),
            "shown": shown,
            "svg": monitors(network, shown, self.dynamic, steps),
        }


def node_of(network: Static, name: str | None) -> Node:
    if name is None:
        raise DataError("target is missing")
    if name not in network.nodes:
        raise DataError(unknown("variable", name, network.nodes))
    return network.nodes[name]


def _nearest(network: Static, centre: str, count: int) -> list[str]:
    """By the number of arcs from the centre, in declared order."""
    import networkx as nx

    reached = (name for _, name in nx.bfs_edges(network.graph.to_undirected(as_view=True), centre))
    kept = set(islice(chain([centre], reached), count))
    return [name for name in network.nodes if name in kept or count >= len(network.nodes)]


def _outline(node: Node) -> Json:
    fields = "name", "title", "description", "role", "discrete", "states", "cuts", "columns"
    return {field: getattr(node, field) for field in fields}
