"""Any dynamic model as an HMM with one hidden node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.base import stack
from pgm_engine.documents.nesting import check_size
from pgm_engine.errors import ModelError
from pgm_engine.inference.dynamic.choice import choose_form, require_sequential
from pgm_engine.inference.dynamic.flat_dynamic import FlatDynamic
from pgm_engine.inference.dynamic.hierarchy_engines import FlatHierarchyEngine
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.sizes import parameter_cells
from pgm_engine.lowering.expansion import PAIR_BYTES
from pgm_engine.lowering.past import spelling
from pgm_engine.lowering.plain import plain
from pgm_engine.lowering.two_slice import Tables
from pgm_engine.model import DynamicNetwork, Model, Node
from pgm_engine.model.base import require_model
from pgm_engine.model.hierarchical import STATE
from pgm_engine.model.node import Parent
from pgm_engine.model.support import keeping_support
from pgm_engine.resources import require_memory


def flatten(model: Model, *, memory_limit: float | None = None) -> DynamicNetwork:
    """An equivalent HMM, whose one hidden node is `state`. Data gets the same likelihood from both.

    A dynamic network's flat states are labelled as `wear=high,load=low`, and a hierarchy's by their
    paths. If the model can end, the HMM has a node that ends its sequences.

    Args:
        model: A dynamic or hierarchical model.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A dynamic network.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.flatten(pgm.example("workout")).states["state"][:3]
    ('warm_up/stretch', 'warm_up/jog', 'training/sprint')
    """
    return keeping_support(lambda source: _flatten(source, memory_limit), require_model(model))


def _flatten(model: Model, memory_limit: float | None) -> DynamicNetwork:
    lowering = require_sequential(model).derived(plain)
    for node in model.nodes.values() if model.kind == "dynamic" else ():
        if node.role == "input" or node.numeric_parents or (node.lag > 1 and not node.discrete):
            what = (
                "is an input"
                if node.role == "input"
                else "has a numeric parent"
                if node.numeric_parents
                else "is numeric and has a lag above 1"
            )
            raise ModelError(
                f"node {node.name!r} {what}, which an HMM with one table of moves cannot express"
            )
    source, model = model, lowering.outline
    form: Any = choose_form(model, "hmm", Load(), memory_limit).form
    check_size(f"a flat model of {form.states:,} states", [form.states] * 2)
    own = model.nodes.values()
    copies = (
        2
        if any(node.cpd.first for node in own if model.kind == "dynamic" and node.name in form.slice.leaves)
        else 1
    )
    states, cell = copies * form.states, 48 if model.kind == "dynamic" else PAIR_BYTES
    leaves = sum(parameter_cells(node) for node in own if not node.hidden)
    require_memory(states * (cell * states + 48 * leaves), memory_limit, f"a flat model of {states:,} states")
    source.require_parameters()
    cpds = lowering.lower(source.keyed_cpds)
    nodes = _from_network(form, cpds) if isinstance(form, FlatDynamic) else _from_hierarchy(form.bind(cpds))
    return DynamicNetwork(nodes, name=source.name, description=source.description)


def _from_hierarchy(engine: FlatHierarchyEngine) -> dict[str, Any]:
    model, chain, moves = engine.model, engine.chain, np.exp(engine.log_moves())
    goes_on = moves.sum(axis=1)
    moves[goes_on == 0, 0] = 1  # such a state always ends the sequence, so any row will do
    nodes: dict[str, Any] = {
        STATE: _state(model.states[STATE], np.exp(chain.log_start), moves / moves.sum(axis=1, keepdims=True))
    }
    nodes |= {
        name: _leaf(leaf.node, leaf.cpd.take(1, engine.views[name].codes))
        for name, leaf in engine.leaves.items()
    }
    if model.finite:
        table = np.column_stack([goes_on, np.exp(chain.log_end)])
        nodes["end"] = {"states": ["no", "yes"], "parents": [STATE], "ends": "yes", "table": table}
    return nodes


def _from_network(form: FlatDynamic, cpds: Mapping[str, CPD]) -> dict[str, Any]:
    step, model = form.slice, form.slice.model
    if STATE in model.nodes and not (model.nodes[STATE].hidden and STATE in step.state):
        raise ModelError(
            f"the flat model's hidden node is {STATE!r}, and an observed node already has that name"
        )
    tables = Tables(*(part[: len(step.state)] for part in step.tables(cpds)))
    start, moves = map(np.exp, form.log_weights(tables))
    labels = _flat_labels(form)
    leaves = step.bind_leaves(cpds)
    twice = any(leaf.first for leaf in leaves.values())
    if twice:  # a leaf differs at step 0, so that step gets flat states of its own
        labels, start = [f"first:{label}" for label in labels] + labels, np.append(start, 0 * start)
        moves = np.tile(np.hstack([0 * moves, moves]), (2, 1))
    nodes: dict[str, Any] = {STATE: _state(labels, start, moves)}
    for name, node in model.nodes.items():
        view = form.views[name].codes
        if name in leaves:
            leaf = leaves[name]
            cpd = first = leaf.cpd.take(len(node.parents), view)
            if leaf.first and leaf.initial_index is not None:
                now = sum(not parent.lag for parent in node.parents)
                first = leaf.first.cpd.take(now, leaf.initial_index[view])
            nodes[name] = _leaf(node, stack([first, cpd]) if twice else cpd)
        elif node.ends or not node.hidden:
            # It may be in the data, so it stays as a copy of part of the state.
            nodes[name] = _leaf(node, Table(np.eye(len(node.states))[np.tile(view, 2 if twice else 1)]))
    return nodes


def _flat_labels(form: FlatDynamic) -> list[str]:
    """Such as `wear=high,load=low`, or a lone variable's own labels."""
    names, columns = form.slice.variables, []
    for v in form.variables:
        prefix = f"{spelling(names[v])}=" if len(form.variables) > 1 else ""
        labels = form.slice.model.states[names[v].name]
        columns.append([prefix + labels[code] for code in form.codes[v].tolist()])
    return [",".join(words) for words in zip(*columns, strict=True)] or ["only"]


def _state(labels: Sequence[str], start: Floats, moves: Floats) -> dict[str, Any]:
    return {"states": labels, "parents": [Parent(STATE, 1)], "hidden": True, "initial": start, "table": moves}


def _leaf(node: Node, cpd: Any) -> Node:
    return Node(
        node.name,
        node.states,
        (Parent(STATE),),
        cpd,
        node.columns,
        description=node.description,
        ends=node.ends,
        label=node.label,
        cuts=node.cuts,
    )
