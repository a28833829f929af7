"""A hierarchical HMM as a dynamic network (Murphy and Paskin, 2001).

Each level has a state node, and a finish node that says whether its machine exits after this step. A
level waits while the one below has not finished, moves when that has, and starts afresh once it has
finished itself.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import stack
from pgm_engine.documents.nesting import check_size
from pgm_engine.errors import wrong_kind
from pgm_engine.model.base import Model, require_model
from pgm_engine.model.dynamic import DynamicNetwork
from pgm_engine.model.hierarchical import HierarchicalHMM, Position
from pgm_engine.model.node import Parent
from pgm_engine.model.support import keeping_support

NO, YES = 0, 1


def to_dbn(model: Model) -> DynamicNetwork:
    """The equivalent dynamic network, with nodes `level1`, `finish1`, `level2`, ... and the observations.

    Shared machines are not copied. If the root can exit, `finish1` ends the sequence.

    Args:
        model: A hierarchical model.

    Returns:
        A dynamic network.

    Raises:
        ModelError: The model is of another kind, or lacks parameters.
        TooLargeError: A table has too many cells.
    """
    require_model(model)
    if not isinstance(model, HierarchicalHMM):
        raise wrong_kind("to_dbn", "a hierarchical model", model.kind)
    model.require_parameters()
    return keeping_support(layered_network, model)


def layered_network(model: HierarchicalHMM) -> DynamicNetwork:
    """As `to_dbn`, for an engine, to which all zeros are alike."""
    nodes = layered_outline(model)
    for d, name in enumerate(model.level_labels):
        entry, table, finish = _level_tables(model, d)
        if not d:  # the root has no level above
            entry, table = entry[0], table[..., 0, :]
        if d + 1 == len(model.levels):  # and the last level none below
            table, finish = table[:, YES], finish[:, YES]
        nodes[name] |= {"initial": entry, "table": table}
        nodes[f"finish{d + 1}"]["table"] = finish
    rows = emitter_rows(model, model.levels[-1])
    for name in model.observations:
        every = stack([machine.emissions[name] for machine in model.machines.values() if machine.emitters])
        nodes[name] = nodes[name].replace(cpd=every.take(1, np.array(rows)))
    return DynamicNetwork(nodes, name=model.name, description=model.description)


def layered_outline(model: HierarchicalHMM) -> dict[str, Any]:
    """The nodes of the dynamic network, without their numbers."""
    nodes: dict[str, Any] = {}
    for d, (name, labels) in enumerate(model.level_labels.items(), 1):
        above = [f"level{d - 1}"] if d > 1 else []
        below = [f"finish{d + 1}"] if d < len(model.levels) else []
        before = [Parent(parent, 1) for parent in (name, *below, f"finish{d}")]
        nodes[name] = {"states": labels, "parents": [*before, *above], "hidden": True}
        ends = "yes" if model.finite and d == 1 else None
        nodes[f"finish{d}"] = {
            "states": ["no", "yes"],
            "parents": [name, *below],
            "hidden": True,
            "ends": ends,
        }
    bottom, rows = (Parent(f"level{len(model.levels)}"),), np.zeros(len(model.levels[-1]), dtype=np.int64)
    return nodes | {  # a given parameter, such as `trials`, needs the new parent's axis
        name: node.replace(parents=bottom, cpd=node.cpd.take(0, rows))
        for name, node in model.observations.items()
    }


def emitter_rows(model: HierarchicalHMM, positions: tuple[Position, ...]) -> list[int]:
    """Where some emitting states come among those of all machines."""
    rows = {emitter: row for row, emitter in enumerate(model.emitters)}
    return [rows[Position(name, k)] for name, k, _ in positions]


def _level_tables(model: HierarchicalHMM, d: int) -> tuple[Floats, Floats, Floats]:
    """For a level of n positions under one of m: how it is entered (m, n); its table, by its own position,
    the finish below, its own finish and the position above (n, 2, 2, m, n); and its finish (n, 2, 2).
    """
    level, index = model.levels[d], {position: k for k, position in enumerate(model.levels[d])}
    callers = model.levels[d - 1] if d else (None,)
    n = len(level)
    check_size(f"level {d + 1} of the layered form", [n, 2, 2, len(callers), n])
    entry, following, finish = np.zeros((len(callers), n)), np.eye(n), np.zeros((n, 2, 2))
    for row, caller in zip(entry, callers, strict=True):
        callee = model.machines[caller.machine].calls[caller.state] if caller else model.root
        if callee:
            start = model.machines[callee].start.table
            row[index[Position(callee, 0)] :][: len(start)] = start
        elif caller:
            row[index[caller._replace(carried=True)]] = 1
    finish[:, NO, NO] = finish[:, YES, YES] = 1
    for k, (name, state, carried) in enumerate(level):
        if not carried:
            moves = model.machines[name].moves.table[state]
            stays = moves[:-1].sum()
            finish[k, YES] = stays, moves[-1]
            if stays:
                following[k, k - state : k - state + len(moves) - 1] = moves[:-1] / stays
    table = np.empty((n, 2, 2, len(callers), n))
    table[:, NO, NO], table[:, YES, NO], table[:, :, YES] = np.eye(n)[:, None], following[:, None], entry
    return entry, table, finish
