"""The best path, where an engine's own maximum would run over something that should be summed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.data.dataset import Dataset
from pgm_engine.inference.dynamic.base import closed, sequence_bounds
from pgm_engine.inference.dynamic.choice import choose_engine
from pgm_engine.inference.dynamic.flatten import flatten
from pgm_engine.inference.dynamic.hierarchy_engines import FlatHierarchy
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.model import DynamicNetwork, HierarchicalHMM, Model
from pgm_engine.model.hierarchical import STATE
from pgm_engine.resources import require_memory


def flat_with_levels(model: HierarchicalHMM, memory_limit: float | None) -> tuple[DynamicNetwork, float]:
    """The flat model with all the hierarchy's variables, and what it leaves of the limit."""
    flat, views = flatten(model, memory_limit=memory_limit), model.derived(FlatHierarchy).views
    rest = require_memory(24 * len(flat.states[STATE]) ** 2, memory_limit, "a flat model")
    for name in model.level_labels:
        table = np.eye(views[name].size)[views[name].codes]
        flat = flat.with_node(name, states=model.states[name], parents=[STATE], table=table)
    return flat, rest


def best_flat_states(
    model: HierarchicalHMM, data: Dataset, memory_limit: float | None
) -> tuple[Floats, dict[str, Ints]]:
    """On the junction-tree engine, which needs the routes summed into a flat model."""
    (flat, rest), views = flat_with_levels(model, memory_limit), model.derived(FlatHierarchy).views
    engine = choose_engine(flat, "junction_tree", Load.of(sequence_bounds(data), kept=1), rest)
    log_p, codes = engine.paths(closed(flat, data))
    return log_p, {name: views[name].codes[codes[STATE]] for name in (STATE, *model.level_labels)}


def static_leaves(model: Model) -> list[str]:
    """The static nodes that are neither hidden nor a parent. The engines keep these in the state."""
    if not isinstance(model, DynamicNetwork):
        return []
    parents = {parent for node in model.nodes.values() for parent in node.parents}
    return [
        name
        for name, node in model.nodes.items()
        if node.static and node.role == "chance" and not (node.hidden or name in parents)
    ]


def as_ordinary_leaves(model: Model, data: Dataset) -> tuple[Model, Dataset, dict[str, Ints]]:
    """The same question, with each static leaf as an ordinary one that is seen at step 0 or never.

    Last come those leaves' codes (1, rows), each the same all through a sequence.
    """
    assert isinstance(model, DynamicNetwork)
    bounds, codes = np.unique(sequence_bounds(data)), {}
    for name in static_leaves(model):
        seen, column = np.maximum.reduceat(data.column(name), bounds[:-1]), np.full(len(data), MISSING)
        column[bounds[:-1]], codes[name] = seen, np.repeat(seen, np.diff(bounds))[None]
        data = data.with_columns({name: column})
        if name in data.soft:
            logs = np.zeros(data.soft[name].shape)
            logs[bounds[:-1]] = np.add.reduceat(data.soft[name], bounds[:-1])
            data = replace(data, soft=data.soft | {name: logs})
    return model.with_nodes({name: {"static": None} for name in codes}), data, codes
