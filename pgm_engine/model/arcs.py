"""A node's parents: which are allowed, and what they mean for the shape of its numbers."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping

import numpy as np

from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.regression import regress
from pgm_engine.cpds.stationary import StationaryTable, closed_classes
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import MAX_PARENTS, Axis, check_size, refuse_first
from pgm_engine.errors import listing, unknown
from pgm_engine.model.node import Node, Parent

MAX_LAG = 1000
MAX_COVARIATES = 2000


def parent_axes(node: Node, nodes: Mapping[str, Node], first: bool = False) -> list[Axis]:
    """The axes of the node's parameters; with `first`, only those that step 0 has."""
    return [Axis(p, nodes[p.name].states) for p in node.discrete_parents if not (first and p.lag)]


def covariate_axes(node: Node, nodes: Mapping[str, Node], first: bool = False) -> list[Axis]:
    """Its numeric parents with their columns; with `first`, only those that step 0 has."""
    return [Axis(p, nodes[p.name].columns) for p in node.numeric_parents if not (first and p.lag)]


def check_parents(node: Node, nodes: Mapping[str, Node], entry: Entry, dynamic: bool) -> tuple[Parent, ...]:
    """Refuse arcs that cannot be, and return the numeric parents."""
    if dynamic and Parent.parse(node.name).lag:
        entry.refuse("a name cannot end in a lag, such as '@t-1'")
    deciding = node.role in ("decision", "utility")
    if dynamic and deciding:
        entry.refuse(f"a dynamic network cannot have a {node.role} node; unroll it, and add the node there")
    if node.static and not node.discrete and node.role != "input":
        entry.refuse("only a discrete node or an input can be static")
    numeric = []
    for name in node.parents:
        parent = nodes.get(name.name)
        if parent is None and "@t" in name:
            rule = "an arc from an earlier step is written NAME@t-1 or NAME@t-2, and needs 'kind: dynamic'"
            entry.refuse(f"{unknown('parent', name, nodes)}; {rule}")
        if parent is None:
            entry.refuse(unknown("parent", name, nodes))
        if name.lag > MAX_LAG:
            entry.refuse(f"its parent {name!r} lies too far back; the limit is {MAX_LAG:,} steps")
        if parent.static and name.lag:
            entry.refuse(f"{parent.name!r} is static, so name it without '@t-{name.lag}'")
        if node.static and not parent.static:
            entry.refuse(f"a static node can have only static parents, and {name!r} is not one")
        if parent.role == "utility":
            entry.refuse(f"its parent {name!r} is a utility, and a utility can have no children")
        if deciding and not parent.discrete:
            entry.refuse(f"a {node.role}'s parents must be discrete, and {name!r} is a number; give it cuts")
        if not parent.discrete:
            numeric.append(name)
    if isinstance(node.cpd, NoisyMax):
        for name in (*numeric, *(parent for parent in node.parents if parent.lag)):
            fault = "is a number; give it cuts" if name in numeric else "is in an earlier step; use a table"
            entry.refuse(
                f"a {node.cpd.type} node takes discrete parents in its own step, and {name!r} {fault}"
            )
    elif len(node.parents) - len(numeric) > MAX_PARENTS and node.role != "decision":
        check_size(entry.subject, [2] * (len(node.parents) - len(numeric)))
    if numeric and (count := sum(len(nodes[p.name].data_columns) for p in numeric)) > MAX_COVARIATES:
        entry.refuse(f"its numeric parents have {count:,} columns, and the limit is {MAX_COVARIATES:,}")
    return tuple(numeric)


def topological_order(nodes: Mapping[str, Node]) -> tuple[str, ...]:
    """The names, each after its parents in the same step. A cycle raises `graphlib.CycleError`."""
    now = {name: [p.name for p in node.parents if not p.lag] for name, node in nodes.items()}
    return tuple(graphlib.TopologicalSorter(now).static_order())


def with_blank_cpd(node: Node, nodes: Mapping[str, Node], has_initial: bool) -> Node:
    """An outline, with a CPD that suits its numeric parents and its lags and has no numbers yet."""
    base, first = node.cpd, None
    if node.lagged and (has_initial or node.hidden or not any(p.lag for p in node.numeric_parents)):
        first = base if node.discrete else regress(base, covariate_axes(node, nodes, first=True))
    cpd = regress(base, covariate_axes(node, nodes))
    return node.replace(cpd=cpd.replace(first=first) if first else cpd)


def stationary(cpd: CPD, node: Node, axes: list[Axis], entry: Entry, table: Entry | None) -> StationaryTable:
    """The CPD of a node with `initial: stationary`."""
    past, rule = Parent(node.name, 1), "'initial: stationary' is for a chain of states"
    if not node.discrete:
        entry.refuse(f"{rule}, and this is a {cpd.type} node")
    if node.numeric_parents:
        entry.refuse(
            f"{rule} whose moves stay the same, and these change with {listing(node.numeric_parents)}"
        )
    if [parent for parent in node.parents if parent.lag] != [past]:
        entry.refuse(f"{rule} whose one parent in an earlier step is {past!r}")
    assert isinstance(cpd, Table)
    chain = StationaryTable(
        cpd.table, allowed=cpd.allowed, fixed=cpd.fixed, tied=cpd.tied, past=node.parents.index(past)
    )
    if table and chain.complete and not chain.table.all():
        moves = np.moveaxis(chain.support, chain.past, -2)
        several = np.array([closed_classes(a) > 1 for a in moves.reshape(-1, *moves.shape[-2:])])
        if several.any():
            others, fault = (
                [axis for axis in axes if axis.name != past],
                "has parts that never reach each other",
            )
            refuse_first(
                several.reshape(moves.shape[:-2]),
                table._replace(value=None),
                others,
                f"{fault}, so it has more than one stationary distribution",
            )
    return chain
