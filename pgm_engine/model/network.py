"""Bayesian networks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from pgm_engine.cpds import CPD
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.regression import without_covariates
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axis, check_size
from pgm_engine.errors import ModelError, listing, unknown
from pgm_engine.model.arcs import parent_axes, topological_order
from pgm_engine.model.base import Model
from pgm_engine.model.cuts import relabelled, with_new_cuts
from pgm_engine.model.node import FIRST, Node
from pgm_engine.model.node_numbers import options_of
from pgm_engine.model.nodes import read_nodes, write_node
from pgm_engine.model.parameter_sets import ParameterSet

if TYPE_CHECKING:
    import networkx as nx

_KINDS = {"states", "cuts", "type", "columns", "input"}
"""The keys on which a child's numbers depend."""
_SUPPORTS = {"table": "support", "initial": "initial_support"}


class DirectedModel(Model):
    """Nodes with parents and CPDs: what a network and a dynamic network have in common."""

    sections = ("nodes",)

    order: tuple[str, ...]
    """The names, with every node after its parents in the same step."""

    def __init__(
        self,
        nodes: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        """Build a model from the `nodes` section of a document, or an empty one to add nodes to."""
        checked, order = read_nodes(Entry(nodes, ("nodes",)), dynamic=self.kind == "dynamic")
        super().__init__(name, description, nodes=MappingProxyType(checked), order=order)

    @classmethod
    def unchecked(
        cls,
        nodes: dict[str, Node],
        order: Iterable[str] | None = None,
        name: str | None = None,
        description: str | None = None,
    ) -> Self:
        """A model of nodes that are known to be valid, and that no document need describe."""
        model = cls.__new__(cls)
        order = topological_order(nodes) if order is None else tuple(order)
        Model.__init__(model, name, description, nodes=MappingProxyType(nodes), order=order)
        return model

    @cached_property
    def parents(self) -> Mapping[str, tuple[str, ...]]:
        """Each node's parents as a file spells them, in the order of its parameters' axes."""
        return MappingProxyType({name: tuple(map(str, node.parents)) for name, node in self.nodes.items()})

    @cached_property
    def cpds(self) -> Mapping[str, Any]:
        """Each node's CPD, whose attributes are its family's parameters, and which has `to_frame`."""
        return MappingProxyType({name: node.cpd.for_node(node) for name, node in self.nodes.items()})

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The arcs, as a frozen DAG. A parent in the step before is a node of its own, `name@t-1`."""
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from((parent, name) for name, parents in self.parents.items() for parent in parents)
        return nx.freeze(graph)

    def with_node(self, name: str, /, **fields: object) -> Self:
        """A copy with a node added, or with some fields of one changed.

        The fields are those of a model file, and `None` removes one.

        >>> coin = Network().with_node("toss", states=["heads", "tails"], table=[0.5, 0.5])
        >>> coin.with_node("toss", table=[0.9, 0.1]).cpds["toss"].table.tolist()
        [0.9, 0.1]
        """
        return self.with_nodes({name: fields})

    def with_nodes(self, changes: Mapping[str, Mapping[str, Any]]) -> Self:
        """As `with_node`, for several nodes whose changes must be made together."""
        if not (isinstance(changes, Mapping) and all(isinstance(x, Mapping) for x in changes.values())):
            raise ModelError(f"with_nodes takes a mapping from names to fields, not {repr(changes)[:60]}")
        reshaped = {name for name, fields in changes.items() if fields.keys() & _KINDS}
        changes = {name: with_new_cuts(self.nodes.get(name), fields) for name, fields in changes.items()}
        specs: dict[str, Any] = dict(self.nodes)
        nodes = specs | {v: relabelled(specs[v], changes[v]) for v in reshaped if v in specs}
        for name, node in self.nodes.items():
            if name in changes or any(p.name in reshaped for p in node.parents):
                # Keyed rows follow their labels when a parent's states are put in another order.
                node = _reordered(node, changes.get(name, {}).get("states"))
                specs[name] = write_node(node, nodes, keyed=bool(reshaped) or isinstance(node.cpd, NoisyMax))
        for name, fields in changes.items():
            old = self.nodes.get(name)
            numbers = (
                {key.partition(" ")[0] for key in old.cpd.parameters} - options_of(old.cpd).keys()
                if old
                else set()
            )
            by_name = old is not None and isinstance(old.cpd, NoisyMax)  # its causes name their parents
            stale = numbers - fields.keys() if "parents" in fields and not by_name else ()
            if old and stale and _as_tuple(fields["parents"]) != old.parents:
                raise ModelError(
                    f"node {name!r}: new parents need a new {listing(stale)}, or None to learn it"
                )
            # The zeros of a table that the user gives are structural, whatever the old one's were.
            supports: dict[str, object] = {_SUPPORTS[key]: None for key in _SUPPORTS if key in fields}
            if by_name and fields.keys() & {"causes", "leak"}:
                marks: Any = specs[name].get("support", {})
                supports["support"] = {key: marks[key] for key in marks if key not in fields} or None
            specs[name] = {**specs.get(name, {}), **supports, **fields}
        return type(self)(specs, name=self.name, description=self.description)

    def without_nodes(self, *names: str) -> Self:
        """A copy without the given nodes, none of which may be a parent of one that stays."""
        for name in names:
            if not isinstance(name, str) or name not in self.nodes:
                raise ModelError(unknown("node", name, self.nodes))
        kept = {name: node for name, node in self.nodes.items() if name not in names}
        for name, node in kept.items():
            if gone := [p for p in node.parents if p.name in names]:
                raise ModelError(f"cannot remove {gone[0]!r}: it is a parent of {name!r}")
        return type(self)(kept, name=self.name, description=self.description)

    def parameter_sets(self) -> list[ParameterSet]:
        """One for each node that is not the same as another, and one more for a step 0 of its own."""
        sets: dict[str, ParameterSet] = {}
        for node in (node for node in self.nodes.values() if node.role == "chance"):
            source = self.nodes[node.same_as or node.name]
            cpds = {"": source.cpd}
            if source.cpd.first:
                cpds = {"": source.cpd.replace(first=None), FIRST: source.cpd.first}
            for suffix, cpd in cpds.items():
                if (key := source.name + suffix) not in sets:
                    parents = (
                        [] if isinstance(cpd, NoisyMax) else parent_axes(source, self.nodes, bool(suffix))
                    )
                    own = Axis(source.name, source.states or source.data_columns)
                    prior = source.prior if not suffix or isinstance(source.prior, float) else None
                    sets[key] = ParameterSet(
                        key, source.name, cpd, parents, own, [], own_prior=prior, is_initial=bool(suffix)
                    )
                    check_size(f"node {source.name!r}", [*sets[key].shape, len(own.labels)])
                sets[key].variables.append(node.name)
                sets[key].cpd_keys.append(node.name + suffix)
                sets[key].fixed |= node.fixed or not cpd.free
        check_size("the model", [sum(math.prod(p.shape) * len(p.own.labels) for p in sets.values())])
        return list(sets.values())

    def with_parameters(self, cpds: Mapping[str, CPD]) -> Self:
        nodes = dict(self.nodes)
        for name, node in self.nodes.items():
            if not node.same_as and node.role == "chance":
                cpd = cpds[name].replace(first=cpds[name + FIRST]) if node.cpd.first else cpds[name]
                nodes[name] = node.replace(cpd=cpd)
        return type(self)(nodes, name=self.name, description=self.description)

    def require_parameters(self) -> None:
        if not self.nodes:
            raise ModelError("the model has no nodes")
        for name, node in self.nodes.items():
            if node.role == "utility" and not node.has_parameters:
                raise ModelError(f"node {name!r} has no 'utility' yet: write it in the model")
            if not node.has_parameters:
                lacking = "no 'initial' for step 0" if node.cpd.complete else "no parameters yet"
                if not node.cpd.complete and without_covariates(node.cpd).complete:
                    lacking = "no 'coefficients' for some numeric parent"
                raise ModelError(
                    f"node {name!r} has {lacking}: write them in the model, or learn them with fit"
                )

    def write_sections(self, keyed: bool) -> dict[str, Any]:
        return {"nodes": {name: write_node(node, self.nodes, keyed) for name, node in self.nodes.items()}}

    def __repr__(self) -> str:
        arcs = sum(len(node.parents) for node in self.nodes.values())
        title = f" {self.name!r}" if self.name else ""
        return (
            f"<{type(self).__name__}{title}: {len(self.nodes)} nodes ({listing(self.nodes, 6)}), {arcs} arcs>"
        )


class Network(DirectedModel):
    """A Bayesian network.

    Args:
        nodes: {name: its fields}, as under `nodes` in a model file. Leave it out to add them by `with_node`.
        name: The model's name.
        description: A note on the model.

    Raises:
        ModelError: The description is malformed. Its `place` says where.
        TooLargeError: A table has too many cells.

    >>> net = (
    ...     Network(name="garden")
    ...     .with_node("rain", states=["yes", "no"], table=[0.2, 0.8])
    ...     .with_node("wet", states=["yes", "no"], parents=["rain"], table={"yes": [0.9, 0.1], "no": [0, 1]})
    ... )
    >>> net.parents["wet"]
    ('rain',)
    """

    kind = "network"


def _as_tuple(parents: Any) -> tuple[object, ...]:
    """A node's `parents`, of which a lone one needs no list."""
    return tuple(parents) if Entry(parents).is_list else (parents,) if parents else ()


def _reordered(node: Node, states: Any) -> Node:
    """If `states` are the node's own in another order, the node with its numbers moved to match."""
    labels = [str(label) for label in states] if Entry(states).is_list else []
    # A noisy node's numbers go by strength, whatever the labels.
    if not labels or sorted(labels) != sorted(node.states) or isinstance(node.cpd, NoisyMax):
        return node
    order = [node.states.index(label) for label in labels]

    def moved(cpd: CPD) -> CPD:
        axis = min((values.ndim for values in cpd.arrays.values()), default=0) - 1
        arrays = {name: values.take(order, axis) for name, values in cpd.arrays.items()}
        return cpd.replace(**arrays, first=cpd.first and moved(cpd.first))

    prior = node.prior if node.prior is None or isinstance(node.prior, float) else node.prior[..., order]
    return node.replace(cpd=moved(node.cpd), prior=prior)
