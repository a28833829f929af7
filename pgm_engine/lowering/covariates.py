"""Rewrites that take numeric parents out of the graph. Their values go beside their child's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.cpds.regression import Regression
from pgm_engine.lowering.terms import Given, Response, Tilt
from pgm_engine.model import Node
from pgm_engine.model.node import FIRST, Parent

if TYPE_CHECKING:  # a query on one case loads this file, and must not load pandas
    from pgm_engine.data.dataset import Dataset

_TILT = "\0tilt"


@dataclass(frozen=True)
class NumericInput:
    """It leaves no node behind. Nor does a Gaussian that a block has taken in."""

    name: str

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        return []

    def lower(self, cpds: dict[str, CPD]) -> None:
        pass

    def gather(self, statistics: dict[str, Floats], cpds: Mapping[str, CPD]) -> None:
        pass


@dataclass(frozen=True)
class NumericLeaf:
    """A numeric node keeps its CPD, which reads the covariates after the node's own columns."""

    name: str
    lag: int
    given: tuple[int, ...] | None
    """If its first steps are taken as given, the shape of their configurations."""

    @property
    def leaf(self) -> str:
        """The node that has the covariates."""
        return self.name

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        return [self._leaf(node, node.discrete_parents, len(node.data_columns))]

    def lower(self, cpds: dict[str, Any]) -> None:
        if self.given is not None:
            cpds[self.name + FIRST] = Given(int(np.prod(self.given)))

    def gather(self, statistics: dict[str, Floats], cpds: Mapping[str, CPD]) -> None:
        pass

    def evidence(self, node: Node, data: Dataset, steps: Ints) -> Floats:
        """(rows, any) what the leaf's values have before the covariates."""
        return values_of(node, data)

    def _leaf(self, node: Node, parents: tuple[Parent, ...], own: int) -> Node:
        blank = Gaussian(first=Gaussian() if self.lag else None)
        covariates = len(node.cpd.origin) if isinstance(node.cpd, Regression) else 0
        columns = tuple(map(str, range(own + covariates)))
        return Node(self.leaf, (), parents, blank, columns, initial_steps=max(self.lag, 1))


@dataclass(frozen=True)
class ResponseLeaf(NumericLeaf):
    """A childless table of a dynamic network, which so stays out of the state."""

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        return [self._leaf(node, node.discrete_parents, len(node.states))]

    def lower(self, cpds: dict[str, Any]) -> None:
        self._wrap(cpds, Response)

    def evidence(self, node: Node, data: Dataset, steps: Ints) -> Floats:
        codes = data.column(node.name)[:, None]
        logs = np.where(
            (codes == np.arange(len(node.states))) | (codes < 0), data.soft.get(node.name, 0.0), -np.inf
        )
        if node.starts_given:  # a given step has no distribution to sum over, so a missing one adds nothing
            logs[(steps < self.lag) & (codes[:, 0] < 0)] = np.nan
        return logs

    def _wrap(self, cpds: dict[str, Any], term: type[Response | Tilt]) -> None:
        later = cpds.pop(self.name)
        cpds[self.leaf] = term(later)
        if self.given is not None:
            cpds[self.leaf + FIRST] = term(Table(np.ones((*self.given, later.table.shape[-1]))))
        elif self.lag:
            cpds[self.leaf + FIRST] = term(cpds.pop(self.name + FIRST))


@dataclass(frozen=True)
class TiltLeaf(ResponseLeaf):
    """Any other table becomes a uniform root, and a new leaf holds its probabilities."""

    @property
    def leaf(self) -> str:
        return self.name + _TILT

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        uniform = Table(np.full(len(node.states), 1 / len(node.states)))
        root = replace(node, parents=(), numeric_parents=(), cpd=uniform, fixed=True, initial_steps=1)
        return [root, self._leaf(node, (*node.discrete_parents, Parent(node.name)), 1)]

    def lower(self, cpds: dict[str, Any]) -> None:
        self._wrap(cpds, Tilt)

    def gather(self, statistics: dict[str, Floats], cpds: Mapping[str, CPD]) -> None:
        for suffix in ("", FIRST)[: 1 + bool(self.lag)]:
            statistics[self.name + suffix] = statistics[self.leaf + suffix]

    def evidence(self, node: Node, data: Dataset, steps: Ints) -> Floats:
        """A static node is drawn once, and a given step that is missing adds nothing."""
        idle = (
            steps > 0
            if node.static
            else (steps < self.lag) & node.starts_given & (data.column(node.name) < 0)
        )
        return np.where(idle, np.nan, 0.0)[:, None]


def values_of(node: Node, data: Dataset) -> Floats:
    """(rows, columns) of a numeric node, all missing if it has no column."""
    return data.values.get(node.name, np.broadcast_to(np.nan, (len(data), len(node.data_columns))))


def covariates_of(
    node: Node, nodes: Mapping[str, Node], data: Dataset, steps: Ints, first: bool = False
) -> list[Floats]:
    """(rows, columns) for each numeric parent, with NaN before the start; or for those of `first`."""
    if first and not isinstance(node.cpd.first, Regression):
        return []
    parts = []
    for parent in (parent for parent in node.numeric_parents if not (first and parent.lag)):
        values = values_of(nodes[parent.name], data)
        if parent.lag:
            values = np.roll(values, parent.lag, axis=0)
            values[steps < parent.lag] = np.nan
        parts.append(values)
    return parts
