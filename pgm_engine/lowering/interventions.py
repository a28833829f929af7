"""Rows in which an experiment set some variable, as ordinary rows of another model.

The variable becomes an input, from which its children take its value. A new leaf takes over its parents and
its CPD, and repeats its value except where that was set. There the leaf is missing, and so adds nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import Argument, DataError, ModelError, wrong_kind
from pgm_engine.lowering.rewrites import Rewritten, rewritten
from pgm_engine.model import Model, Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import FIRST


def groups_by_intervention(data: Dataset) -> list[Ints]:
    """An input has no gaps, so the independent rows that set a variable with gaps are a group of their own.

    There are no groups if one model serves all the rows.
    """
    apart = [rows for name, rows in data.intervened.items() if data.gaps(name).any()]
    if not apart or data.bounds is not None:
        return []
    return [np.flatnonzero(rows) for rows in (*apart, ~np.any(apart, axis=0)) if rows.any()]


def without_interventions(model: Model, data: Dataset) -> tuple[Rewritten, Dataset]:
    """The rewrite, whose `outline` keeps the model's numbers, and the data to match."""
    if not isinstance(model, DirectedModel):
        raise wrong_kind("interventions", "a network or a dynamic one", model.kind)
    splits = [Split(name) for name in data.intervened if model.nodes[name].role == "chance"]
    columns, values, soft = dict[str, Ints](), dict(data.values), dict(data.soft)
    for split in splits:
        name, rows = split.name, data.intervened[split.name]
        _require_settable(model.nodes[name], data)
        if name in values:
            values[split.leaf] = np.where(rows[:, None], np.nan, values[name])
        else:
            columns[split.leaf] = np.where(rows, MISSING, data.column(name))
        if name in soft:
            soft[split.leaf] = np.where(rows[:, None], 0.0, soft.pop(name))
    data = replace(data.with_columns(columns), values=values, soft=soft, intervened={})
    return rewritten(model, tuple(splits)), data


def _require_settable(node: Node, data: Dataset) -> None:
    if node.static or node.ends or isinstance(node.cpd, StationaryTable):
        what = "is static" if node.static else "marks the end" if node.ends else "has a stationary start"
        raise ModelError(Argument("interventions"), f" cannot set {node.name!r} at a step, as it {what}")
    if (gaps := data.gaps(node.name)).any():
        where = data.where(int(gaps.argmax()))
        raise DataError(
            f"{where}: {node.name!r} has no value. In sequences, a variable that ",
            Argument("interventions"),
            " sets at some step must have a value at every step",
            where=where,
            column=node.name,
        )


@dataclass(frozen=True)
class Split:
    """The rewrite of a node that is set in some rows, and has a value in all."""

    name: str

    @property
    def leaf(self) -> str:
        """Its name may be shown in a message."""
        return f"{self.name} (where it was not set)"

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        blank = Table() if node.discrete else Gaussian()
        given = Node(node.name, node.states, (), blank, node.columns, role="input")
        return [given, replace(node, name=self.leaf, hidden=False)]

    def lower(self, cpds: dict[str, CPD]) -> None:
        for suffix in ("", FIRST):
            if self.name + suffix in cpds:
                cpds[self.leaf + suffix] = cpds.pop(self.name + suffix)

    def gather(self, statistics: dict[str, Floats], cpds: Mapping[str, CPD]) -> None:
        for suffix in ("", FIRST):
            if self.leaf + suffix in statistics:
                statistics[self.name + suffix] = statistics.pop(self.leaf + suffix)
