"""Markov networks: a product of non-negative factors, normalised as a whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, frozen
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import MAX_PARENTS, Axis, check_size, read_nested
from pgm_engine.errors import unknown
from pgm_engine.model.base import Model
from pgm_engine.model.node import Node
from pgm_engine.model.nodes import read_outline, write_node

if TYPE_CHECKING:
    import networkx as nx


class Factor(NamedTuple):
    """A table with one axis for each variable of its scope."""

    scope: tuple[str, ...]
    table: Floats


class MarkovNetwork(Model):
    """Discrete variables, and factors over them.

    Args:
        nodes: {name: {"states": labels}}. A variable may also have `cuts` and a `label`.
        factors: Each a mapping with a `scope` of names, and a `table` of weights with an axis for each.
        name: The model's name.
        description: A note on the model.

    Raises:
        ModelError: The description is malformed. Its `place` says where.
        TooLargeError: A table has too many cells.

    >>> pair = MarkovNetwork(
    ...     {"a": {"states": ["0", "1"]}, "b": {"states": ["0", "1"]}},
    ...     [{"scope": ["a", "b"], "table": [[3, 1], [1, 3]]}],
    ... )
    >>> list(pair.graph.edges)
    [('a', 'b')]
    """

    kind = "markov"
    sections = ("nodes", "factors")

    factors: tuple[Factor, ...]

    def __init__(
        self,
        nodes: Mapping[str, Any] | None = None,
        factors: Sequence[Mapping[str, Any]] = (),
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        variables = {}
        for key, entry in Entry(nodes, ("nodes",)).mapping(what="node").items():
            entry = entry.about(f"node {key!r}")
            variables[key] = read_outline(key, entry.fields(["states", "cuts", "label"]), dynamic=False)
            if not variables[key].states:
                entry.refuse("'states' is missing")
        checked, cells = [], 0
        for i, entry in enumerate(Entry(factors, ("factors",)).items()):
            checked.append(_read_factor(entry.about(f"factor {i}"), variables))
            check_size("the model", [cells := cells + checked[-1].table.size])
        super().__init__(name, description, nodes=MappingProxyType(variables), factors=tuple(checked))

    @cached_property
    def graph(self) -> nx.Graph:
        """A frozen graph that joins the variables which share a factor."""
        import networkx as nx

        graph = nx.Graph()
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from(pair for factor in self.factors for pair in combinations(factor.scope, 2))
        return nx.freeze(graph)

    def write_sections(self, keyed: bool) -> dict[str, Any]:
        return {
            "nodes": {name: write_node(node, {}, keyed=False) for name, node in self.nodes.items()},
            "factors": [
                {"scope": list(scope), "table": t.tolist() if keyed else t} for scope, t in self.factors
            ],
        }

    def __repr__(self) -> str:
        title = f" {self.name!r}" if self.name else ""
        return f"<MarkovNetwork{title}: {len(self.nodes)} variables, {len(self.factors)} factors>"


def _read_factor(entry: Entry, nodes: Mapping[str, Node]) -> Factor:
    fields = entry.fields(["scope", "table"])
    if len(fields) < 2:
        entry.refuse("a factor needs a 'scope' and a 'table'")
    scope = fields["scope"].names("variable")
    for name in scope:
        if name not in nodes:
            fields["scope"].refuse(unknown("variable", name, nodes))
    if len(scope) > MAX_PARENTS:
        check_size(entry.subject, [2] * len(scope))
    table = read_nested(fields["table"], [Axis(name, nodes[name].states) for name in scope])
    if np.count_nonzero(table < 0):
        fields["table"].refuse("'table' has a negative entry")
    return Factor(scope, frozen(table))
