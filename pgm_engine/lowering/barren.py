"""Leaving barren cells out of the E-step.

A missing cell with no observed descendant is *barren*. Its expected counts would only repeat its table's
own numbers back to it, which slows EM to a crawl and overstates what the data says. So a childless node
gets one more state, which stands for a missing value and has probability 1. Any other node gets an input
parent that says whether it is barren, and the counts under that parent's second state are dropped.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from pgm_engine.arrays import MISSING, Flags, Floats, Ints
from pgm_engine.cpds import CPD, Table
from pgm_engine.data.columns import code_type
from pgm_engine.data.dataset import Dataset
from pgm_engine.lowering.relevance import is_whole, relevant_cells
from pgm_engine.lowering.rewrites import Rewritten, rewritten
from pgm_engine.model import Model, Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import FIRST, Parent

_BARREN = "\0barren"


def barren_cells(model: DirectedModel, data: Dataset, among: Collection[str]) -> dict[str, Flags]:
    """(rows,) for each of some nodes that is barren in any row."""
    nodes, upwards = model.nodes, model.order[::-1]
    always = {name for name, node in nodes.items() if node.ends or is_whole(data, name)}
    for name in upwards:
        always.update(parent for parent in nodes[name].parents if name in always and not parent.lag)
    # A fixed node's counts are never used.
    doubtful = [name for name in upwards if name in among and name not in always and not nodes[name].fixed]
    if not doubtful:
        return {}
    needed = relevant_cells(model, data, dict.fromkeys(always, slice(None)))
    return {name: ~needed[name] for name in doubtful if not needed[name].all()}


def without_barren(
    model: Model, data: Dataset, leaves: Collection[str], barren: Mapping[str, Flags]
) -> tuple[Rewritten, Dataset]:
    """For an E-step without the missing cells of the `leaves`, and the `barren` ones of other nodes."""
    lowered = rewritten(model, (*map(MissingState, leaves), *map(BarrenFlag, barren)))
    if not (leaves or barren):
        return lowered, data
    marked = MarkedCodes(model, data, leaves, barren)
    kind = np.result_type(data.codes, *{code_type(len(model.states[name])) for name in leaves})
    return lowered, replace(data, columns=marked.columns, codes=marked.read(slice(0, len(data)), kind))


class MarkedCodes:
    """The codes that `without_barren` gives, of some `rows` (None for all), made as they are read."""

    def __init__(
        self,
        model: Model,
        data: Dataset,
        leaves: Collection[str],
        barren: Mapping[str, Flags],
        rows: Ints | None = None,
    ) -> None:
        added = [*(name for name in leaves if name not in data.columns), *(name + _BARREN for name in barren)]
        self.columns = data.columns | {name: row for row, name in enumerate(added, len(data.codes))}
        self._codes, self._width = data.codes, len(data.codes) + len(added)
        self._rows = None if rows is None else rows.astype(np.min_scalar_type(len(data)))
        self._flags = np.array([np.packbits(own if rows is None else own[rows]) for own in barren.values()])
        self._leaves = np.array([self.columns[name] for name in leaves], dtype=np.intp)
        self._shifts = np.array([len(model.states[name]) - MISSING for name in leaves]).reshape(-1, 1)

    def read(self, chunk: slice, kind: DTypeLike = np.int32) -> Ints:
        """(columns, rows of the chunk)"""
        given, flagged = len(self._codes), self._width - len(self._flags)
        codes = np.empty((self._width, count := chunk.stop - chunk.start), dtype=kind)
        codes[:given] = (
            self._codes[:, chunk] if self._rows is None else self._codes.take(self._rows[chunk], 1)
        )
        codes[given:flagged] = MISSING
        leaves = codes[self._leaves]
        leaves += (leaves == MISSING) * self._shifts.astype(kind)
        codes[self._leaves] = leaves
        if len(self._flags):
            bits = np.unpackbits(self._flags[:, chunk.start // 8 : chunk.stop // 8 + 1], axis=1)
            codes[flagged:] = bits[:, chunk.start % 8 :][:, :count]
        return codes


@dataclass(frozen=True)
class MissingState:
    """The rewrite of a childless node."""

    name: str

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        return [replace(node, states=(*node.states, _BARREN), cpd=Table(), prior=None)]

    def lower(self, cpds: dict[str, CPD]) -> None:
        table = cpds[self.name].parameters["table"]
        cpds[self.name] = Table(np.concatenate([table, np.ones((*table.shape[:-1], 1))], axis=-1))

    def gather(self, statistics: dict[str, Floats], cpds: Mapping[str, CPD]) -> None:
        statistics[self.name] = statistics[self.name][..., :-1]


@dataclass(frozen=True)
class BarrenFlag:
    """The rewrite of any other."""

    name: str

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        flag = Node(self.name + _BARREN, ("no", "yes"), static=node.static, role="input")
        blank = Table(first=node.cpd.first and Table())
        return [replace(node, parents=(Parent(flag.name), *node.parents), cpd=blank, prior=None), flag]

    def lower(self, cpds: dict[str, CPD]) -> None:
        for key in cpds.keys() & {self.name, self.name + FIRST}:
            cpds[key] = Table([cpds[key].parameters["table"]] * 2)

    def gather(self, statistics: dict[str, Floats], cpds: Mapping[str, CPD]) -> None:
        for key in statistics.keys() & {self.name, self.name + FIRST}:
            statistics[key] = statistics[key][0]
