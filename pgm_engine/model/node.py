"""One variable of a model."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.domains import CATEGORY, Domain
from pgm_engine.documents.nesting import Axis

PREVIOUS = "@t-1"
"""The suffix of a parent that lies in the step before."""
FIRST = "@0"
"""The suffix that names a node's CPD at step 0, where that differs."""


@dataclass(frozen=True, eq=False)
class Node:
    """A variable with its parents, its CPD and its settings for learning.

    `states` is empty for a continuous node, and for a discrete one whose states the data will give.
    `columns` names the coordinates of a vector Gaussian.
    """

    name: str
    states: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    cpd: CPD = field(default_factory=Table)
    columns: tuple[str, ...] = ()
    hidden: bool = False
    static: bool = False
    fixed: bool = False
    same_as: str | None = None
    prior: float | Floats | None = None
    description: str | None = None
    ends: str | None = None
    """In a dynamic network, the state that this node has at a sequence's last step and at no other."""
    axes: tuple[Axis, ...] = field(default=(), compare=False, repr=False)
    """The parents' labels that its numbers were made for."""

    @property
    def domain(self) -> Domain:
        """The set of its values."""
        return self.cpd.domain

    @property
    def discrete(self) -> bool:
        return self.cpd.domain is CATEGORY

    @property
    def lacks_states(self) -> bool:
        """Whether it is discrete, and its states are left for the data to give."""
        return self.discrete and not self.states

    @property
    def observed(self) -> bool:
        """Whether data is expected to have its values."""
        return not self.hidden and self.ends is None

    @property
    def data_columns(self) -> tuple[str, ...]:
        """The columns of a table that hold this node's values."""
        return self.columns or (self.name,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and all(
            np.array_equal(getattr(self, item.name), getattr(other, item.name))
            for item in fields(self)
            if item.compare
        )
