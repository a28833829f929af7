"""The rules of a hierarchical document that no single machine can check."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from pgm_engine.cpds import Gaussian
from pgm_engine.documents.entry import Entry
from pgm_engine.model.machine import Machine
from pgm_engine.model.node import Node
from pgm_engine.model.node_numbers import has_numbers, listed_parameters
from pgm_engine.model.nodes import node_fields, read_nodes

MAX_DEPTH = 100
_VARIABLES = r"state|end|(level|finish)\d+"


def read_observations(section: Entry) -> dict[str, Node]:
    specs, lists = {}, {}
    for name, entry in section.mapping(what="observation").items():
        entry = entry.about(f"observation {name!r}")
        if re.fullmatch(f"{_VARIABLES}|start|next", name):
            entry.refuse("that name is taken by one of the model's own variables or parameters")
        if isinstance(entry.value, Node) and entry.value.parents:
            entry.refuse("an observation has no parents, and its numbers go under each state's 'emit'")
        if isinstance(entry.value, Node) and entry.value.role == "input":
            entry.refuse("a hierarchy has no inputs; make a dynamic network with to_dbn, and add it there")
        if isinstance(entry.value, Node) and entry.value.role != "chance":
            entry.refuse(f"only a Bayesian network can have a {entry.value.role} node")
        specs[name] = entry.value
        if not isinstance(entry.value, Node):
            for key in sorted(entry.mapping().keys() & {"parents", "input", "coefficients", "origin"}):
                entry.child(key, None).refuse(
                    f"a hierarchy's observation has no {key!r}. For inputs or numeric parents, make a "
                    "dynamic network with to_dbn, and add them with with_node"
                )
            fields = node_fields(
                entry, ("type", "cuts", "bounds", "label", "description", "position", "tied", "fixed")
            )
            for key in fields.keys() & {"prior", "support", "initial_support"}:
                fields[key].refuse(f"an observation has no {key!r}")
            specs[name] = {key: item.value for key, item in fields.items() if key != "fixed"}
            lists[name] = fields
    nodes = read_nodes(section._replace(value=specs), dynamic=False)[0]
    for name, node in nodes.items():
        if has_numbers(node.cpd):
            entry = section.child(name, None).about(f"observation {name!r}")
            entry.child(next(iter(node.cpd.parameters)), None).refuse("numbers go under each state's 'emit'")
        if "fixed" in lists.get(name, ()):
            if not lists[name]["fixed"].is_list:
                lists[name]["fixed"].refuse("here 'fixed' lists parameters; 'fixed: true' is for a machine")
            fixed = listed_parameters(lists[name], "fixed", node.cpd.names)
            nodes[name] = node.replace(cpd=node.cpd.replace(fixed=fixed))
    for name, node in nodes.items():
        if taken := [column for column in node.columns if re.fullmatch(_VARIABLES, column)]:
            section.child(name, None).refuse(f"the column name {taken[0]!r} is one of the model's own")
    if not nodes:
        section.refuse("a hierarchical model needs 'observations'")
    return nodes


def check_calls(machines: Mapping[str, Machine], entries: Mapping[str, Entry]) -> tuple[str, ...]:
    """The machines, each after all those that it calls."""
    calls = {name: list(filter(None, machine.calls)) for name, machine in machines.items()}
    try:
        order = tuple(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        state = machines[cycle[0]].states[machines[cycle[0]].calls.index(cycle[1])]
        call = entries[cycle[0]].child("states", None).child(state, None).child("call", None)
        call.refuse(f"its state {state!r} starts a recursion: {' calls '.join(cycle[:20])}")
    called, depths = {callee for callees in calls.values() for callee in callees}, dict[str, int]()
    for name in order:
        depths[name] = 1 + max((depths[callee] for callee in calls[name]), default=0)
        if depths[name] > MAX_DEPTH:
            entries[name].refuse(f"calls nest more than {MAX_DEPTH} levels deep")
        if (name in called or machines[name].may_move[:, -1].any()) and not machines[name].can_exit():
            why = "is called" if name in called else "has an 'exit'"
            entries[name].refuse(
                f"it {why}, but can never exit: no state with an 'exit' can be reached from its start"
            )
    return order


def check_ties(node: Node, machines: Mapping[str, Machine], entries: Mapping[str, Entry]) -> None:
    """A tied parameter is one number for the emitting states of all machines."""
    cpds = {key: m.emissions[node.name] for key, m in machines.items() if m.emitters and node.cpd.tied}
    for key, cpd in cpds.items():
        first = next(iter(cpds.values())).parameters
        if machines[key].fixed or cpd.parameters.keys() != first.keys():
            entries[key].refuse(
                f"{node.name!r} has tied parameters, so no machine that emits it can be fixed, and all must "
                "give it the same kind of numbers"
            )
        for name in first.keys() & cpd.tied:
            if not np.allclose(cpd.parameters[name], first[name][0], 1e-9, 0):
                entries[key].refuse(f"{name!r} of {node.name!r} is tied, so every state must give the same")


def with_common_form(node: Node, machines: dict[str, Machine], entries: Mapping[str, Entry]) -> Node:
    """A vector is diagonal in every machine or full in every one. Those that leave it out follow the rest."""
    cpds = {
        key: cpd for key, m in machines.items() if isinstance(cpd := m.emissions.get(node.name), Gaussian)
    }
    form = next((cpd.form for cpd in cpds.values() if cpd.complete), None)
    if form is None:
        return node
    for key, cpd in cpds.items():
        if cpd.complete and cpd.form != form:
            entries[key].refuse(
                f"{node.name!r} has a 'variance' in one machine and a 'covariance' in another"
            )
        if not cpd.complete:
            emissions = {**machines[key].emissions, node.name: cpd.replace(form=form)}
            machines[key] = replace(machines[key], emissions=MappingProxyType(emissions))
    return node.replace(cpd=node.cpd.replace(form=form))
