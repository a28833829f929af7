"""The `nodes` section of a document: read, checked and written back."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_engine.arrays import frozen
from pgm_engine.cpds import CPD, Table
from pgm_engine.errors import unknown
from pgm_engine.model.entry import Entry
from pgm_engine.model.nesting import MAX_PARENTS, Axis, check_size, write_nested
from pgm_engine.model.node import PREVIOUS, Node
from pgm_engine.model.parameters import FAMILIES, read_cpd, read_prior, write_cpd
from pgm_engine.model.reuse import check_order, check_shapes

_FLAGS = ("hidden", "static", "fixed")
_OWN_KEYS = {
    "table": ("states", "table", "prior"),
    "gaussian": ("columns", "mean", "variance", "covariance"),
    "poisson": ("rate",),
}
_FAMILY_OF_KEY = {key: family for family, keys in _OWN_KEYS.items() for key in keys}
_KEYS = dict.fromkeys(
    ["type", "parents", *_FAMILY_OF_KEY, "initial", *_FLAGS, "ends", "same_as", "description"]
)
_NUMBER_KEYS = ("table", "initial", "mean", "variance", "covariance", "rate", "prior")


def read_nodes(section: Entry, dynamic: bool) -> tuple[dict[str, Node], tuple[str, ...]]:
    """The nodes in declared order, and their names with same-step parents before children."""
    entries = {name: entry.about(f"node {name!r}") for name, entry in section.mapping(what="node").items()}
    fields = {name: {} if isinstance(e.value, Node) else e.fields(_KEYS) for name, e in entries.items()}
    nodes = {
        name: _reused(e.value, name, e, dynamic)
        if isinstance(e.value, Node)
        else read_outline(name, fields[name], dynamic)
        for name, e in entries.items()
    }

    def at(name: str, key: str) -> Entry:
        return fields[name].get(key, entries[name])

    sources = {
        name: _source(name, nodes, at(name, "same_as")) for name, node in nodes.items() if node.same_as
    }
    for name, source in sources.items():
        nodes[name] = replace(nodes[name], same_as=source, states=nodes[name].states or nodes[source].states)
    owners: dict[str, str] = {}
    for name, node in nodes.items():
        _check_parents(node, nodes, at(name, "parents"), dynamic)
        for column in node.columns:
            if owners.setdefault(column, name) != name or (column != name and column in nodes):
                at(name, "columns").refuse(f"the column {column!r} also belongs to another node")
    if len(enders := [name for name, node in nodes.items() if node.ends]) > 1:
        at(enders[1], "ends").refuse(f"only one node can end a sequence, and {enders[0]!r} already does")
    try:
        now = {name: [p for p in node.parents if p in nodes] for name, node in nodes.items()}
        order = tuple(graphlib.TopologicalSorter(now).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        shown = cycle if len(cycle) < 20 else [*cycle[:15], "...", cycle[-1]]
        at(cycle[0], "parents").refuse(f"the arcs form a cycle: {' -> '.join(shown)}")

    cells = 0
    for name, node in nodes.items():
        if isinstance(entries[name].value, Node):
            nodes[name] = node if node.same_as else _checked_numbers(node, nodes, entries[name])
        elif any(key in fields[name] for key in _NUMBER_KEYS):
            cells += math.prod(_shape(node, nodes))
            check_size(f"with node {name!r}, the model", [cells])
            nodes[name] = _with_numbers(node, nodes, fields[name])
    for name, source in sources.items():
        nodes[name] = _tied(nodes[name], nodes[source], nodes, at(name, "same_as"))
    for name, node in nodes.items():
        if node.fixed and not node.cpd.complete_at_every_step:
            at(name, "fixed").refuse("a fixed node needs all its parameters")
    return nodes, order


def read_outline(name: str, fields: Mapping[str, Entry], dynamic: bool) -> Node:
    """A node without its numbers."""
    family = fields["type"].text() if "type" in fields else "table"
    if family not in FAMILIES:
        fields["type"].refuse(unknown("type", family, FAMILIES))
    for key, entry in fields.items():
        if _FAMILY_OF_KEY.get(key, family) != family:
            entry.refuse(
                f"{key!r} belongs to a node of type {_FAMILY_OF_KEY[key]}, and this has type {family}"
            )
        if key in ("initial", "static", "ends") and not dynamic:
            entry.refuse(f"{key!r} needs 'kind: dynamic' at the top of the model")
        if key in _NUMBER_KEYS and "same_as" in fields:
            entry.refuse(f"a node with 'same_as' shares its parameters, so it cannot give {key!r}")
    settings: dict[str, Any] = {key: fields[key].flag() for key in _FLAGS if key in fields}
    settings |= {key: fields[key].text() for key in ("same_as", "description", "ends") if key in fields}
    for key in ("states", "columns", "parents"):
        if key in fields:
            entry = fields[key]
            lone = key == "parents" and isinstance(entry.value, str) and "," not in entry.value
            settings[key] = (entry.text(),) if lone else entry.names(key[:-1])
            if key != "parents" and not settings[key]:
                entry.refuse(f"{key!r} is empty")
    if "ends" in fields and (settings["ends"] not in settings.get("states", ()) or settings.get("static")):
        fields["ends"].refuse("'ends' names one of the node's listed states, and the node cannot be static")
    cpd = read_cpd(family, {}, (), settings.get("columns", ()))
    if dynamic and any(parent.endswith(PREVIOUS) for parent in settings.get("parents", ())):
        cpd = replace(cpd, first=cpd)
    return Node(name, cpd=cpd, **settings)


def parent_axes(node: Node, nodes: Mapping[str, Node], first: bool = False) -> list[Axis]:
    """The axes of the node's parameters; with `first`, only those that step 0 has."""
    parents = [p for p in node.parents if p in nodes] if first else node.parents
    return [Axis(p, nodes[p if p in nodes else p.removesuffix(PREVIOUS)].states) for p in parents]


def write_node(node: Node, nodes: Mapping[str, Node], keyed: bool = True) -> dict[str, Any]:
    """The node as a document holds it. Parameters stay arrays unless `keyed`."""
    spec: dict[str, Any] = {"description": node.description, "type": None if node.discrete else node.cpd.type}
    spec |= {key: list(getattr(node, key)) for key in ("states", "columns", "parents")}
    spec |= {key: getattr(node, key) for key in (*_FLAGS, "ends", "same_as")}
    spec = {key: value for key, value in spec.items() if value}
    if node.same_as:
        return spec
    axes = parent_axes(node, nodes) if keyed else None
    if node.cpd.first and node.cpd.first.parameters:
        first = write_cpd(node.cpd.first, parent_axes(node, nodes, first=True) if keyed else None)
        spec["initial"] = first["table"] if node.discrete else first
    spec |= write_cpd(node.cpd, axes)
    if node.prior is not None:
        plain = axes is None or isinstance(node.prior, float)
        spec["prior"] = node.prior if plain else write_nested(frozen(node.prior), axes or ())
    return spec


def _check_parents(node: Node, nodes: Mapping[str, Node], entry: Entry, dynamic: bool) -> None:
    if dynamic and node.name.endswith(PREVIOUS):
        entry.refuse(f"a name cannot end in {PREVIOUS!r}")
    if node.static and not node.discrete:
        entry.refuse("only a discrete node can be static")
    if len(node.parents) > MAX_PARENTS:
        check_size(entry.subject, [2] * len(node.parents))
    for name in node.parents:
        parent = nodes.get(name.removesuffix(PREVIOUS) if dynamic else name)
        if parent is None and "@t" in name:
            rule = f"an arc from the step before is written NAME{PREVIOUS}, and needs 'kind: dynamic'"
            entry.refuse(f"{unknown('parent', name, nodes)}; {rule}")
        if parent is None:
            entry.refuse(unknown("parent", name, nodes))
        if not parent.discrete:
            entry.refuse(f"its parent {name!r} is {parent.cpd.type}, and such a node must be a leaf")
        if parent.static and name != parent.name:
            entry.refuse(f"{parent.name!r} is static, so name it without {PREVIOUS!r}")
        if node.static and not parent.static:
            entry.refuse(f"a static node can have only static parents, and {name!r} is not one")


def _shape(node: Node, nodes: Mapping[str, Node], first: bool = False) -> list[int]:
    own = len(node.states or node.columns) or 1
    return [*(len(axis.labels) for axis in parent_axes(node, nodes, first)), own]


def _with_numbers(node: Node, nodes: Mapping[str, Node], fields: Mapping[str, Entry]) -> Node:
    axes, own, family = parent_axes(node, nodes), node.states or node.columns, node.cpd.type
    stateless = [name for name, labels in axes if not labels]
    if node.lacks_states:
        stateless.append(node.name)
    for key, entry in fields.items():
        shapeless = key in ("prior", "covariance") and not (entry.is_list or entry.is_mapping)
        if stateless and key in _NUMBER_KEYS and not shapeless:
            entry.refuse(f"{key!r} needs the states of {stateless[0]!r} to be listed")
    cpd = read_cpd(family, fields, axes, own)
    if node.cpd.first:
        cpd = replace(cpd, first=_read_first(node, nodes, fields.get("initial"), cpd))
    elif "initial" in fields:
        fields["initial"].refuse(
            f"'initial' is for a node with a {PREVIOUS} parent; this one is alike at every step"
        )
    prior = read_prior(fields["prior"], axes, own) if "prior" in fields else None
    prior = prior if prior is None or isinstance(prior, float) else frozen(prior)
    return replace(node, cpd=cpd, prior=prior, axes=tuple(axes))


def _reused(node: Node, name: str, entry: Entry, dynamic: bool) -> Node:
    """A node of another model, under its name in this one."""
    if not dynamic and (node.static or node.ends):
        entry.refuse(f"{'static' if node.static else 'ends'!r} needs a dynamic network")
    return node if node.name == name else replace(node, name=name)


def _checked_numbers(node: Node, nodes: Mapping[str, Node], entry: Entry) -> Node:
    """A node of another model, if its numbers suit the parents that it has in this one."""
    first = node.cpd.first
    # Most nodes are tables that have been checked against these very parents, and with_node must be quick.
    if type(node.cpd) is Table and first is None and node.prior is None:
        known = [(parent, nodes.get(parent, node).states) for parent in node.parents]
        shape = (*[len(labels) for _, labels in known], len(node.states))
        if node.axes == tuple(known) and getattr(node.cpd.table, "shape", None) == shape:
            return node
    axes = tuple(parent_axes(node, nodes))
    check_shapes(node.cpd, axes, node, entry)
    if (first is None) != all(parent in nodes for parent in node.parents):
        entry.refuse(f"a node has parameters for step 0 if, and only if, it has a {PREVIOUS} parent")
    if first:
        check_shapes(first, parent_axes(node, nodes, first=True), node, entry)
    if isinstance(node.prior, np.ndarray) and list(node.prior.shape) != _shape(node, nodes):
        entry.refuse(
            f"its prior has the shape {node.prior.shape}, and this model needs {_shape(node, nodes)}"
        )
    if axes == node.axes or not (node.cpd.parameters or isinstance(node.prior, np.ndarray)):
        return node
    check_order(node.axes, axes, entry)
    return replace(node, axes=axes)


def _read_first(node: Node, nodes: Mapping[str, Node], entry: Entry | None, later: CPD) -> CPD:
    """Step 0's CPD: `initial` is a table, or a mapping of a continuous node's parameters."""
    if entry is None:
        return replace(later, **dict.fromkeys(later.names))
    fields = {"table": entry} if node.discrete else entry.fields(later.names)
    return read_cpd(later.type, fields, parent_axes(node, nodes, first=True), node.states or node.columns)


def _source(name: str, nodes: Mapping[str, Node], entry: Entry) -> str:
    """The node at the end of a chain of `same_as`."""
    seen = {name}
    while (source := nodes[name].same_as) is not None:
        if source not in nodes:
            entry.refuse("'same_as' names an " + unknown("node", source, nodes))
        if source in seen:
            entry.refuse("'same_as' goes round in a circle")
        seen.add(name := source)
    return name


def _tied(node: Node, source: Node, nodes: Mapping[str, Node], entry: Entry) -> Node:
    for first in (False, True):
        mine, theirs = _shape(node, nodes, first), _shape(source, nodes, first)
        if node.cpd.type != source.cpd.type or mine != theirs:
            entry.refuse(
                f"it is a {node.cpd.type} of shape {mine}, so it cannot be the same as "
                f"{source.name!r}, a {source.cpd.type} of shape {theirs}"
            )
    if node.states != source.states and sorted(node.states) == sorted(source.states):
        entry.refuse(f"it lists the states of {source.name!r} in another order")
    return replace(node, cpd=source.cpd)
