"""The `nodes` section of a document: read, checked and written back."""

from __future__ import annotations

import functools
import graphlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm_engine.arrays import frozen
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.domains import CATEGORY
from pgm_engine.cpds.families.noisy_max import NoisyMax, absent_first
from pgm_engine.cpds.families.table import read_alpha
from pgm_engine.cpds.registry import families, find_family
from pgm_engine.cpds.regression import Regression, without_covariates
from pgm_engine.cpds.regression.base import ORIGIN
from pgm_engine.cpds.stationary import STATIONARY, StationaryTable
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis, check_size, write_nested
from pgm_engine.errors import listing, unknown
from pgm_engine.model.arcs import (
    check_parents,
    covariate_axes,
    parent_axes,
    stationary,
    topological_order,
    with_blank_cpd,
)
from pgm_engine.model.coefficients import KEYS as COEFFICIENT_KEYS
from pgm_engine.model.cuts import read_bounds, read_cuts
from pgm_engine.model.decisions import BLANKS, check_fields, role_in
from pgm_engine.model.node import BLANK_NODE, Node, Parent
from pgm_engine.model.node_numbers import INITIAL, INITIAL_SUPPORT, Signature, read_cpd, write_cpd
from pgm_engine.model.reuse import check_order, check_shapes
from pgm_engine.resources import collector_paused

_FLAGS = ("hidden", "static", "fixed")
_INITIAL_KEYS = (INITIAL, INITIAL_SUPPORT)
_NOTES = ("description", "label", "position", "bounds")
_SETTINGS = frozenset(
    ["type", "states", "cuts", "columns", "parents", *_FLAGS, "input", "ends", "same_as", *_NOTES]
)
"""The keys that need no other node to be understood."""
_COMMON_KEYS = (
    *("type", "parents", INITIAL, *COEFFICIENT_KEYS, *_FLAGS),
    *("input", "tied", "ends", "same_as", "cuts", *_NOTES),
)
_INPUT_KEYS = ("input", "type", "states", "columns", "static", "cuts", *_NOTES)


@collector_paused()
def read_nodes(section: Entry, dynamic: bool) -> tuple[dict[str, Node], tuple[str, ...]]:
    """The nodes in declared order, and their names with same-step parents before children."""
    entries = {name: entry.about(f"node {name!r}") for name, entry in section.mapping(what="node").items()}
    fields = {name: {} if isinstance(e.value, Node) else node_fields(e) for name, e in entries.items()}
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
        labelled = nodes[name if nodes[name].states else source]
        nodes[name] = nodes[name].replace(same_as=source, states=labelled.states, cuts=labelled.cuts)
    owners: dict[str, str] = {}
    for name, node in nodes.items():
        numeric = check_parents(node, nodes, at(name, "parents"), dynamic)
        if isinstance(entries[name].value, Node):
            if numeric != node.numeric_parents:
                entries[name].refuse(
                    f"its numbers are not for its numeric parents here: {listing(numeric) or 'none'}"
                )
        elif numeric or (dynamic and node.lagged):
            keys = fields[node.same_as or name].keys()
            nodes[name] = with_blank_cpd(
                node.replace(numeric_parents=numeric), nodes, bool(keys & _INITIAL_KEYS)
            )
        for column in node.columns:
            if owners.setdefault(column, name) != name or (column != name and column in nodes):
                at(name, "columns").refuse(f"the column {column!r} also belongs to another node")
    if len(enders := [name for name, node in nodes.items() if node.ends]) > 1:
        at(enders[1], "ends").refuse(f"only one node can end a sequence, and {enders[0]!r} already does")
    try:
        order = topological_order(nodes)
    except graphlib.CycleError as error:
        cycle = error.args[1]
        shown = cycle if len(cycle) < 20 else [*cycle[:15], "...", cycle[-1]]
        at(cycle[0], "parents").refuse(f"the arcs form a cycle: {' -> '.join(shown)}")

    cells = 0
    linked = {v for name, node in nodes.items() for p in node.numeric_parents for v in (name, p.name)}
    for name, node in nodes.items():
        if isinstance(entries[name].value, Node):
            if name not in linked and getattr(node.cpd, "singular", False):
                entries[name].refuse("its variance of 0 needs it to have a numeric parent or child")
            nodes[name] = node if node.same_as else _checked_numbers(node, nodes, entries[name])
        elif isinstance(node.cpd, NoisyMax) and not node.same_as:
            _check_effect(node, fields[name], entries[name])
            nodes[name] = _with_numbers(node, nodes, fields[name], False)
        elif _number_keys(fields[name]):
            cells += math.prod(_shape(node, nodes))
            check_size(f"with node {name!r}, the model", [cells])
            nodes[name] = _with_numbers(node, nodes, fields[name], name in linked)
    for name, source in sources.items():
        nodes[name] = _same_as(nodes[name], nodes[source], nodes, at(name, "same_as"))
    for name, node in nodes.items():
        if node.fixed and not node.cpd.complete_at_every_step:
            at(name, "fixed").refuse("a fixed node needs all its parameters")
    return nodes, order


def family_of(entry: Entry | None) -> type[CPD]:
    """The family that a node's `type` names."""
    family = find_family(entry.text() if entry else "table")
    if family is None:
        assert entry is not None
        advice = "A family of your own is known once its class has been defined or imported"
        entry.refuse(f"{unknown('type', entry.text(), sorted([*families(), *BLANKS]))}. {advice}")
    return family


def node_fields(entry: Entry, common: tuple[str, ...] = _COMMON_KEYS) -> dict[str, Entry]:
    """A node's fields, which must be among the `common` ones and its family's."""
    fields = {key: item for key, item in entry.mapping().items() if item.value is not None}
    if role := role_in(fields):
        if "parents" not in common:
            fields["type"].refuse(f"only a Bayesian network can have a {role} node")
        check_fields(role, fields, entry)
        return fields
    if "input" in fields and "input" in common and fields["input"].flag():
        return _input_fields(fields)
    family = family_of(fields.get("type"))
    if issubclass(family, NoisyMax) and "parents" not in common:
        fields["type"].refuse(f"only a network's node can have the type {family.type}")
    for key in entry.value or ():
        if key not in common and key not in family.declared and key not in family.node_keys:
            owners = [
                name for name, other in families().items() if key in (*other.declared, *other.node_keys)
            ]
            owners += [key] * (key == "utility")
            if not owners:
                entry.child(key, None).refuse(
                    unknown("key", key, (*family.declared, *family.node_keys, *common))
                )
            if key in fields:
                kinds = " or ".join(sorted(owners))
                fields[key].refuse(
                    f"{key!r} belongs to a node of type {kinds}, and this has type {family.type}"
                )
    for name, declared in family.declared.items():
        if declared.given and name not in fields and "same_as" not in fields:
            entry.refuse(f"a {family.type} node needs {name!r}, which fit does not learn")
    return fields


def _input_fields(fields: dict[str, Entry]) -> dict[str, Entry]:
    """An input is a category if it has states or the type `table`. A numeric one is read as a Gaussian is."""
    for key, entry in fields.items():
        if key not in _INPUT_KEYS:
            entry.refuse(f"an input is given and never modelled, so it has no {key!r}")
    if "type" in fields and fields["type"].text() != "table":
        fields["type"].refuse(
            "an input needs no 'type', except 'table' for categories whose states the data gives"
        )
    if fields.keys() & {"states", "type", "cuts"}:
        if "columns" in fields:
            fields["columns"].refuse("an input has either states or columns of numbers")
        return fields
    return fields | {"type": fields["input"]._replace(value="gaussian")}


def read_outline(name: str, fields: Mapping[str, Entry], dynamic: bool) -> Node:
    """A node without its numbers."""
    for key in () if dynamic else (INITIAL, INITIAL_SUPPORT, "static", "ends"):
        if key in fields:
            fields[key].refuse(f"{key!r} needs 'kind: dynamic' at the top of the model")
    for key in _number_keys(fields) if "same_as" in fields else ():
        fields[key].refuse(f"a node with 'same_as' shares its parameters, so it cannot give {key!r}")
    flags = (key for key in _FLAGS if key in fields and not (key == "fixed" and fields[key].is_list))
    settings: dict[str, Any] = {key: fields[key].flag() for key in flags}
    settings |= {
        key: fields[key].text() for key in ("same_as", "description", "label", "ends") if key in fields
    }
    if "position" in fields:
        settings["position"] = tuple([item.number() for item in fields["position"].items()])
        if len(settings["position"]) != 2:
            fields["position"].refuse("a position is two numbers, x and y")
    for key in ("states", "columns", "parents"):
        if key in fields:
            entry = fields[key]
            lone = key == "parents" and isinstance(entry.value, str) and "," not in entry.value
            settings[key] = (entry.text(),) if lone else entry.names(key[:-1])
            if key != "parents" and not settings[key]:
                entry.refuse(f"{key!r} is empty")
    if "cuts" in fields:
        settings["cuts"], settings["states"] = read_cuts(fields["cuts"], settings.get("states", ()))
    if "bounds" in fields:
        settings["bounds"] = read_bounds(fields["bounds"], settings.get("cuts", ()))
    if "ends" in fields and (settings["ends"] not in settings.get("states", ()) or settings.get("static")):
        fields["ends"].refuse("'ends' names one of the node's listed states, and the node cannot be static")
    if role := role_in(fields):
        settings["role"] = role
    cpd = BLANKS[role] if role else _blank(family_of(fields.get("type")), settings.get("columns", ()))
    if "cuts" in fields and cpd.domain is not CATEGORY:
        fields["cuts"].refuse(f"cuts part numbers into states, and a {cpd.type} node has none")
    settings["parents"] = tuple([Parent.parse(text, dynamic) for text in settings.get("parents", ())])
    if "input" in fields and fields["input"].flag():
        settings["role"] = "input"
    return BLANK_NODE.replace(name=name, cpd=cpd, **settings)


@functools.lru_cache
def _blank(family: type[CPD], columns: tuple[str, ...]) -> CPD:
    return family.read({}, (), columns)


def write_node(node: Node, nodes: Mapping[str, Node], keyed: bool = True) -> dict[str, Any]:
    """The node as a document holds it. Parameters stay arrays unless `keyed`."""
    spec: dict[str, Any] = {"label": node.label, "description": node.description}
    spec["type"] = None if node.cpd.type == "table" else node.cpd.type
    if node.role == "decision":
        spec["type"] = node.role
    if node.role == "input":
        spec |= {"input": True, "type": "table" if node.lacks_states else None}
    spec |= {
        "states": list(node.states),
        "cuts": list(node.cuts),
        "bounds": [x if math.isfinite(x) else str(x) for x in node.bounds],
        "columns": list(node.columns),
        "parents": list(map(str, node.parents)),
        "position": list(node.position),
    }
    spec |= {key: getattr(node, key) for key in (*_FLAGS, "ends", "same_as")}
    spec = {key: value for key, value in spec.items() if value}
    if node.same_as or node.role == "input":
        return spec
    axes = parent_axes(node, nodes) if keyed else None
    spec |= write_cpd(node.cpd, axes, parent_axes(node, nodes, first=True) if keyed else None)
    if node.cpd.first and not node.hidden and any(parent.lag for parent in node.numeric_parents):
        spec.setdefault(INITIAL, {})  # or its first steps would be taken as given
    if node.prior is not None:
        plain = axes is None or isinstance(node.prior, float)
        spec["prior"] = node.prior if plain else write_nested(frozen(node.prior), axes or ())
    return spec


def _shape(node: Node, nodes: Mapping[str, Node], first: bool = False) -> list[int]:
    own = len(node.states or node.columns) or 1
    return [*(len(axis.labels) for axis in parent_axes(node, nodes, first)), own]


def _number_keys(fields: Mapping[str, Entry]) -> list[str]:
    return [
        key for key, entry in fields.items() if key not in _SETTINGS or (key == "fixed" and entry.is_list)
    ]


def _check_effect(node: Node, fields: Mapping[str, Entry], entry: Entry) -> None:
    if len(node.states) < 2 or (node.cpd.type == "noisy_or" and len(node.states) > 2):
        count = "two states" if node.cpd.type == "noisy_or" else "two states or more"
        fields.get("states", entry).refuse(f"a {node.cpd.type} node lists {count}, the strongest first")
    if node.cpd.type == "noisy_or" and absent_first(node.states):
        fields["states"].refuse(
            f"the causes of a noisy_or node produce its first state, so list {node.states[1]!r} first. If "
            f"they do produce {node.states[0]!r}, use the type noisy_max, with a row for each cause"
        )
    if "tied" in fields:
        fields["tied"].refuse(f"a {node.cpd.type} node has numbers for each cause, so nothing can be tied")
    if "prior" in fields and (fields["prior"].is_list or fields["prior"].is_mapping):
        fields["prior"].refuse(f"the prior of a {node.cpd.type} node is one number")


def _with_numbers(node: Node, nodes: Mapping[str, Node], fields: Mapping[str, Entry], linked: bool) -> Node:
    axes, own, declared = parent_axes(node, nodes), node.states or node.columns, node.cpd.declared
    stateless = [name for name, labels in axes if not labels] + [node.name] * node.lacks_states
    is_stationary = (
        INITIAL in fields and isinstance(fields[INITIAL].value, str) and fields[INITIAL].value == STATIONARY
    )
    for key in set(_number_keys(fields)) - {"fixed", "tied", ORIGIN} if stateless else ():
        entry = fields[key]
        if key == INITIAL and (is_stationary or (entry.is_mapping and not entry.value)):
            continue
        shapeless = key == "prior" or (key in declared and declared[key].given)
        # A word, such as `diagonal` or `true`, has no shape either.
        if (
            entry.is_list
            or entry.is_mapping
            or not (shapeless or (key in declared and entry.text().isalpha()))
        ):
            entry.refuse(f"{key!r} needs the states of {stateless[0]!r} to be listed")
    for key in () if node.cpd.first else _INITIAL_KEYS:
        if key in fields:
            fields[key].refuse(f"{key!r} is for a node with a @t-1 parent; this one is alike at every step")
    axes, early = _labelled(axes), None
    later = Signature(axes, covariate_axes(node, nodes), linked)
    if node.cpd.first and not is_stationary:
        first = _labelled(parent_axes(node, nodes, first=True))
        early = Signature(first, covariate_axes(node, nodes, first=True), linked)
    cpd = read_cpd(type(without_covariates(node.cpd)), fields, own, later, early)
    if is_stationary:
        cpd = stationary(cpd, node, axes, fields[INITIAL], fields.get("table"))
    prior = read_alpha(fields["prior"], axes, Axis("state", own)) if "prior" in fields else None
    prior = prior if prior is None or isinstance(prior, float) else frozen(prior)
    return node.replace(cpd=cpd, prior=prior, axes=tuple(axes))


def _labelled(axes: Axes) -> list[Axis]:
    """One label stands in for those that the data will give."""
    return [axis if axis.labels else Axis(axis.name, ("",)) for axis in axes]


def _reused(node: Node, name: str, entry: Entry, dynamic: bool) -> Node:
    """A node of another model, under its name in this one."""
    if not dynamic and (node.static or node.ends):
        entry.refuse(f"{'static' if node.static else 'ends'!r} needs a dynamic network")
    if all(type(p) is Parent and (dynamic or not p.lag) for p in node.parents):
        return node if node.name == name else node.replace(name=name)
    return node.replace(name=name, parents=tuple(Parent.parse(p, dynamic) for p in node.parents))


def _checked_numbers(node: Node, nodes: Mapping[str, Node], entry: Entry) -> Node:
    """A node of another model, if its numbers suit the parents that it has in this one."""
    first = node.cpd.first
    # Most nodes are tables that have been checked against these very parents, and with_node must be quick.
    if type(node.cpd) is Table and first is None and node.role == "chance" and node.prior is None:
        known = [nodes.get(parent, node).states for parent in node.parents]
        shape = (*map(len, known), len(node.states))
        if (
            node.axes == tuple(zip(node.parents, known, strict=True))
            and getattr(node.cpd.table, "shape", None) == shape
        ):
            return node
    axes = tuple(parent_axes(node, nodes))
    if isinstance(node.cpd, NoisyMax):
        axes = tuple(_labelled(axes))
        if [*node.cpd.sizes, len(node.cpd.states)] != [
            *(len(labels) for _, labels in axes),
            len(node.states),
        ]:
            entry.refuse("its causes are for other parents or states than it has here")
        check_order(node.axes, axes, entry)
        return node.replace(cpd=node.cpd.replace(parents=axes, states=node.states), axes=axes)
    check_shapes(node.cpd, axes, node, entry)
    if isinstance(node.cpd, Regression) and node.cpd.covariates != tuple(covariate_axes(node, nodes)):
        entry.refuse("its coefficients are for other parents or columns than it has here")
    if (first is None) == node.lagged and not (node.starts_given or isinstance(node.cpd, StationaryTable)):
        entry.refuse("a node has parameters for step 0 if, and only if, it has a @t-1 parent")
    if first:
        check_shapes(first, parent_axes(node, nodes, first=True), node, entry)
    if isinstance(node.prior, np.ndarray) and list(node.prior.shape) != _shape(node, nodes):
        entry.refuse(
            f"its prior has the shape {node.prior.shape}, and this model needs {_shape(node, nodes)}"
        )
    if axes == node.axes or not (node.cpd.parameters or isinstance(node.prior, np.ndarray)):
        return node
    check_order(node.axes, axes, entry)
    return node.replace(axes=axes)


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


def _same_as(node: Node, source: Node, nodes: Mapping[str, Node], entry: Entry) -> Node:
    """The node with the CPD of its `source`, if that suits it."""
    for first in (False, True):
        mine, theirs = _shape(node, nodes, first), _shape(source, nodes, first)
        if node.cpd.type != source.cpd.type or mine != theirs:
            entry.refuse(
                f"it is a {node.cpd.type} of shape {mine}, so it cannot be the same as "
                f"{source.name!r}, a {source.cpd.type} of shape {theirs}"
            )
    covariates = [
        [(len(nodes[p.name].columns), p.lag > 0) for p in n.numeric_parents] for n in (node, source)
    ]
    if covariates[0] != covariates[1] or source.role != "chance":
        entry.refuse(
            f"it cannot be the same as {source.name!r}, which is an input or a decision, or has other "
            "numeric parents"
        )
    if isinstance(source.cpd, StationaryTable) and node.parents[source.cpd.past] != Parent(node.name, 1):
        entry.refuse(f"{source.name!r} starts from its stationary distribution, and this is no such chain")
    if node.states != source.states and sorted(node.states) == sorted(source.states):
        entry.refuse(f"it lists the states of {source.name!r} in another order")
    return node.replace(cpd=source.cpd, axes=tuple(parent_axes(node, nodes)))
