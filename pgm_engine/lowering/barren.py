"""Leaving barren cells out of the E-step.

A missing cell with no observed descendant is *barren*. Its expected counts would only repeat its table's
own numbers back to it, which slows EM to a crawl and overstates what the data says. So a childless node
gets one more state, which stands for a missing value and has probability 1. Any other node gets an observed
parent that says whether it is barren, and the counts under that parent's second state are dropped.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.data.columns import code_type
from pgm_engine.data.dataset import Dataset
from pgm_engine.kernels.ancestors import mark_ancestors
from pgm_engine.model import Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import FIRST, PREVIOUS

_BARREN = "\0barren"
_EITHER = Table([1, 1])


def barren_cells(model: DirectedModel, data: Dataset, among: Collection[str]) -> dict[str, Flags]:
    """(rows,) for each of some nodes that is barren in any row."""
    nodes, upwards = model.nodes, model.order[::-1]
    always = {name for name, node in nodes.items() if node.ends or _is_whole(data, name)}
    for name in upwards:
        always.update(nodes[name].parents if name in always else ())
    doubtful = [name for name in upwards if name in among and name not in always]
    if not doubtful:
        return {}
    index = {name: v for v, name in enumerate(upwards)}
    needed = np.array([_seen(data, name) | (name in always) for name in upwards])
    # A static node is its own parent in the step before.
    parents = {name: (*nodes[name].parents, *[name + PREVIOUS] * nodes[name].static) for name in upwards}
    arcs = [(index[p.removesuffix(PREVIOUS)], index[v], p not in index) for v in upwards for p in parents[v]]
    if data.bounds is None:
        for parent, child, _ in arcs:
            needed[parent] |= needed[child]
    else:
        mark_ancestors.sized(needed.size)(needed, np.array(arcs, dtype=np.int64), data.bounds)
        for v in (index[name] for name in doubtful if nodes[name].static):
            needed[v] = needed[v, np.repeat(data.bounds[:-1], np.diff(data.bounds))]
    return {name: ~needed[index[name]] for name in doubtful if not needed[index[name]].all()}


class WithoutBarren:
    """A model and data whose E-step leaves out the `barren` cells, and the missing ones of the `leaves`."""

    def __init__(
        self, model: DirectedModel, data: Dataset, leaves: Collection[str], barren: Mapping[str, Flags]
    ) -> None:
        self.model, self.data, self._leaves, self._flagged = model, data, tuple(leaves), tuple(barren)
        self._sites = [site for name in barren for site in (name, name + FIRST)]
        if leaves or barren:
            self.model = model.derived(_lowerings)(self._leaves, self._flagged)
            columns = {name: data.column(name) for name in (*data.columns, *leaves)}
            for name in leaves:
                codes, states = columns[name], len(model.states[name])
                columns[name] = np.where(codes < 0, code_type(states)(states), codes)
            columns |= {name + _BARREN: flags.view(np.int8) for name, flags in barren.items()}
            rows = {name: row for row, name in enumerate(columns)}
            self.data = replace(data, columns=rows, codes=np.stack(list(columns.values())))

    def lower(self, cpds: Mapping[str, Any]) -> dict[str, CPD]:
        """The new model's CPDs, by site, from the old one's."""
        lowered = {**cpds, **{name + _BARREN: _EITHER for name in self._flagged}}
        for name in self._leaves:
            table = cpds[name].table
            lowered[name] = Table(np.concatenate([table, np.ones((*table.shape[:-1], 1))], axis=-1))
        for site in filter(cpds.__contains__, self._sites):
            lowered[site] = Table([cpds[site].table] * 2)
        return lowered

    def gather(self, statistics: Mapping[str, Floats]) -> dict[str, Floats]:
        """The old model's statistics, from the new one's."""
        gathered = {site: counts for site, counts in statistics.items() if not site.endswith(_BARREN)}
        gathered |= {name: statistics[name][..., :-1] for name in self._leaves}
        return gathered | {site: statistics[site][0] for site in self._sites if site in statistics}


def _is_whole(data: Dataset, name: str) -> bool:
    if name in data.values:
        return not np.isnan(data.values[name][:, 0]).any()
    return name in data.columns and name not in data.gappy


def _seen(data: Dataset, name: str) -> Flags:
    if name in data.values:
        return np.asarray(~np.isnan(data.values[name]).all(axis=1))
    return data.column(name) >= 0


def _lowerings(model: DirectedModel) -> Any:
    """A model keeps a few, as each has plans of its own."""
    return lru_cache(maxsize=4)(partial(_lowered, model))


def _lowered(model: DirectedModel, leaves: tuple[str, ...], flagged: tuple[str, ...]) -> DirectedModel:
    nodes = {name: replace(node, same_as=None, fixed=False) for name, node in model.nodes.items()}
    for name in (*leaves, *flagged):
        node = replace(nodes[name], cpd=Table(first=nodes[name].cpd.first and Table()), prior=None)
        if name in leaves:
            nodes[name] = replace(node, states=(*node.states, _BARREN))
        else:
            nodes[name] = replace(node, parents=(name + _BARREN, *node.parents))
            nodes[name + _BARREN] = Node(name + _BARREN, ("no", "yes"), static=node.static)
    return type(model)(nodes)
