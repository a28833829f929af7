"""Rewriting a model node by node into one that the engines can run, or can run better.

A rewrite replaces one node by some others, which may include helper variables. It says how their tables
follow from the node's CPD, and how the CPD's statistics follow from their counts.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Protocol

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.model import Model, Node
from pgm_engine.model.network import DirectedModel


class Rewrite(Hashable, Protocol):
    """Of the node `name`. It depends on no numbers, so a model's plans outlast its updates."""

    @property
    def name(self) -> str: ...

    def nodes(self, node: Node) -> list[Node]:
        """Those that take its place, without their numbers."""

    def lower(self, cpds: dict[str, CPD]) -> None:
        """Replace its CPDs, by key, with those of the new nodes."""

    def gather(self, statistics: dict[str, Floats]) -> None:
        """Replace the new nodes' statistics, by key, with its own."""


class Lowered:
    """A rewritten model, and its data with some `columns` of codes (rows,) added or replaced."""

    def __init__(
        self,
        model: Model,
        data: Dataset,
        rewrites: tuple[Rewrite, ...] = (),
        columns: Mapping[str, Ints] = {},
    ) -> None:
        self.model, self.data, self._rewrites = model, data, rewrites
        if rewrites:
            self.model = model.derived(_rewriter)(rewrites)
            every = {name: data.column(name) for name in data.columns} | dict(columns)
            rows = {name: row for row, name in enumerate(every)}
            self.data = replace(data, columns=rows, codes=np.stack(list(every.values())))

    def lower(self, cpds: Mapping[str, CPD]) -> dict[str, CPD]:
        """The new model's CPDs, by key, from the old one's."""
        lowered = dict(cpds)
        for rewrite in self._rewrites:
            rewrite.lower(lowered)
        return lowered

    def gather(self, statistics: Mapping[str, Floats]) -> dict[str, Floats]:
        """The old model's statistics, from the new one's. Impossible data has none."""
        gathered = dict(statistics)
        for rewrite in reversed(self._rewrites) if gathered else ():
            rewrite.gather(gathered)
        return gathered


def _rewriter(model: DirectedModel) -> Callable[[tuple[Rewrite, ...]], Model]:
    """A model keeps a few rewritten ones, as each has plans of its own."""
    return lru_cache(maxsize=4)(partial(_rewritten, model))


def _rewritten(model: DirectedModel, rewrites: tuple[Rewrite, ...]) -> Model:
    nodes = {name: replace(node, same_as=None, fixed=False) for name, node in model.nodes.items()}
    for rewrite in rewrites:
        nodes |= {node.name: node for node in rewrite.nodes(nodes[rewrite.name])}
    return type(model)(nodes)
