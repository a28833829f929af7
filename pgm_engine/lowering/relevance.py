"""Which cells of a table an answer depends on: those that are seen or asked about, and their ancestors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from pgm_engine.arrays import Flags, Ints
from pgm_engine.cpds.regression import Regression
from pgm_engine.kernels.ancestors import mark_ancestors
from pgm_engine.model import Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import Parent

if TYPE_CHECKING:  # a query on one case loads this file, and must not load pandas
    from pgm_engine.data.dataset import Dataset

Asked = Mapping[str, slice | Ints]
"""The variables that an answer is about, each at some rows."""


def relevant_cells(
    model: DirectedModel, data: Dataset, asked: Asked, cut: Collection[str] = ()
) -> dict[str, Flags]:
    """(rows,) for each node. Those in `cut` are set by an intervention, and have lost their parents."""
    nodes, upwards = model.nodes, model.order[::-1]
    index = {name: v for v, name in enumerate(upwards)}
    marked = np.array([is_seen(data, name) | bool(nodes[name].ends) for name in upwards])
    # An input is not scored, so to see a part of a vector does not call for the rest.
    marked[[index[name] for name, node in nodes.items() if node.role == "input" and node.columns]] = False
    for name, rows in asked.items():
        marked[index[name], rows] = True
    arcs = [
        (index[p.name], index[v], p.lag, max(acts_from(nodes[v], p), p.lag))
        for v in upwards
        # A static node is its own parent in the step before.
        for p in (*nodes[v].parents * (v not in cut), *[Parent(v, 1)] * nodes[v].static)
    ]
    if data.bounds is None:
        for parent, child, *_ in arcs:
            marked[parent] |= marked[child]
    else:
        mark_ancestors.sized(marked.size)(marked, np.array(arcs, dtype=np.int64).reshape(-1, 4), data.bounds)
        for v in (index[name] for name in upwards if nodes[name].static):
            marked[v] = marked[v, np.repeat(data.bounds[:-1], np.diff(data.bounds))]
    return dict(zip(upwards, marked, strict=True))


def acts_from(node: Node, parent: Parent) -> int:
    """The first step at which a node depends on one of its parents."""
    first = node.cpd.first
    numeric = parent in node.numeric_parents and not isinstance(first, Regression)
    return node.lag if parent.lag or numeric or node.starts_given else 0


def is_whole(data: Dataset, name: str) -> bool:
    """Whether a variable has some value in every row."""
    if name in data.values:
        return not np.isnan(data.values[name][:, 0]).any()
    return name in data.columns and name not in data.gappy


def is_seen(data: Dataset, name: str) -> Flags:
    """(rows,) whether there is any evidence on a variable."""
    if name in data.values:
        return np.asarray(~np.isnan(data.values[name]).all(axis=1))
    weighed = name in data.soft and data.weighed_rows(name)
    return np.asarray((data.column(name) >= 0) | weighed)
