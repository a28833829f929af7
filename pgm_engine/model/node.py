"""One variable of a model."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.domains import CATEGORY, Domain
from pgm_engine.cpds.regression import Regression
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.display import Displayed
from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd

FIRST = "@0"
"""The suffix that names a node's CPD at step 0, where that differs."""
_LAGGED = re.compile(r"(.+)@t-([1-9][0-9]{0,8})", re.DOTALL)

Role = Literal["chance", "input", "decision", "utility"]
"""A chance node has a distribution. An input is given, and adds nothing to a likelihood. A decision is
chosen in the light of its parents, and a utility says what its parents' states are worth."""


class Parent(str):
    """The node `name`, `lag` steps back. It equals its spelling in a model file, such as `rain@t-1`."""

    __slots__ = ("lag", "name")
    name: str
    lag: int

    def __new__(cls, name: str, lag: int = 0) -> Self:
        parent = super().__new__(cls, f"{name}@t-{lag}" if lag else name)
        parent.name, parent.lag = str(name), lag
        return parent

    @classmethod
    def parse(cls, text: str, dynamic: bool = True) -> Parent:
        """Only in a dynamic model does a suffix mean a lag."""
        match = _LAGGED.fullmatch(text) if dynamic and "@" in text else None
        return cls(match[1], int(match[2])) if match else cls(text)

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return self.name, self.lag


@dataclass(frozen=True, eq=False)
class Node(Displayed):
    """A variable with its parents, its CPD and its settings for learning.

    `states` is empty for a continuous node, and for a discrete one whose states the data will give.
    `columns` names the coordinates of a vector Gaussian.
    """

    name: str
    states: tuple[str, ...] = ()
    parents: tuple[Parent, ...] = ()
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
    role: Role = "chance"
    label: str | None = None
    """What pictures and pages show in the place of its name."""
    position: tuple[float, ...] = ()
    """(x, y) where other tools' editors show it, in pixels, with y running down."""
    cuts: tuple[float, ...] = ()
    """The numbers at which its second and later states begin, in rising order."""
    bounds: tuple[float, ...] = ()
    """Where its first interval begins and its last ends in other tools, if either is finite."""
    numeric_parents: tuple[Parent, ...] = ()
    """Those of its parents that are numbers, and so have coefficients and no axis."""
    initial_steps: int = field(default=1, compare=False, repr=False)
    """In a lowered model, how many steps `cpd.first` serves."""
    axes: tuple[Axis, ...] = field(default=(), compare=False, repr=False)
    """The parents' labels that its numbers were made for."""

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed, which is many times quicker than `dataclasses.replace`."""
        copy = object.__new__(type(self))
        # Python reads attributes from a new dictionary three times as fast as from one that was updated.
        object.__setattr__(copy, "__dict__", {**vars(self), **changes})
        return copy

    @property
    def domain(self) -> Domain:
        """The set of its values."""
        return self.cpd.domain

    @property
    def discrete(self) -> bool:
        return self.cpd.domain is CATEGORY

    @property
    def lagged(self) -> bool:
        """Whether it has a parent in an earlier step."""
        return any(parent.lag for parent in self.parents)

    @property
    def lag(self) -> int:
        """How far back its parents reach. So many steps of a sequence are served by `initial`."""
        return max((parent.lag for parent in self.parents), default=0)

    @property
    def discrete_parents(self) -> tuple[Parent, ...]:
        """Those by which its parameters nest."""
        numeric = self.numeric_parents
        return tuple(parent for parent in self.parents if parent not in numeric) if numeric else self.parents

    @property
    def starts_given(self) -> bool:
        """Whether its first `lag` steps are taken as given, and not scored."""
        return self.cpd.first is None and any(parent.lag for parent in self.numeric_parents)

    @property
    def has_parameters(self) -> bool:
        """Whether it has all the numbers that it needs. An input or a decision needs none."""
        return self.role in ("input", "decision") or self.cpd.complete_at_every_step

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

    @property
    def title(self) -> str:
        """What pictures and pages call it."""
        return self.label or self.name

    @property
    def initial(self) -> CPD | None:
        """The CPD of its first steps, if they have one of their own."""
        return Table(self.cpd.initial) if isinstance(self.cpd, StationaryTable) else self.cpd.first

    def to_frame(self, initial: bool = False) -> pd.DataFrame:
        """Its numbers, as `CPD.to_frame` gives them.

        Args:
            initial: In a dynamic network, give those of the first steps instead.
        """
        cpd = self.initial if initial and self.lagged else self.cpd
        if cpd is None or not cpd.parameters:
            reasons = {"input": "as it is taken as given", "decision": "as it is a decision"}
            why = reasons.get(self.role if cpd else "input", "yet")
            raise ModelError(f"node {self.name!r} has no numbers{' for its first steps' * initial} {why}")
        if isinstance(cpd, Regression):  # with `same_as`, they are named for the other node's parents
            names = [p for p in self.numeric_parents if not (initial and p.lag)]
            cpd = cpd.renamed([Axis(p, a.labels) for p, a in zip(names, cpd.covariates, strict=True)])
        pairs = zip(self.discrete_parents, self.axes, strict=True)
        parents = [axis for parent, axis in pairs if not (initial and parent.lag)]
        return cpd.frame(parents, Axis(self.name, self.states or self.columns))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and all(
            np.array_equal(getattr(self, item.name), getattr(other, item.name))
            for item in fields(self)
            if item.compare
        )


BLANK_NODE = Node("")
"""Readers `replace` its fields, which is several times quicker than making a node."""
