"""What a file says of one node, and the node that this makes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NoReturn

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import Table
from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import ModelError
from pgm_engine.formats.settings import restored
from pgm_engine.formats.source import Source
from pgm_engine.model import Node
from pgm_engine.model.cuts import misplaced_label
from pgm_engine.model.node import BLANK_NODE

Kind = Literal["chance", "decision", "utility"]


@dataclass(slots=True)
class Variable:
    source: Source
    at: int
    name: str
    states: tuple[str, ...]
    kind: Kind
    label: str
    description: str
    position: tuple[float, ...]
    levels: Sequence[float]
    static: bool
    settings: dict[str, Any] = field(default_factory=dict)
    parents: Sequence[str] = ()
    numbers: Floats | dict[str, Any] | None = None
    """A table, or the fields that a document would have. It is None until the node is defined."""
    initial: Floats | None = None
    """Beside a table, that of step 0."""

    def refuse(self, fault: str | ModelError) -> NoReturn:
        self.source.refuse(self.at, fault)

    def restore(self, settings: dict[str, Any]) -> None:
        """Take back the texts and cuts that the format could not hold, and keep the other settings."""
        self.name = restored(settings, "name", self.name)
        self.label = restored(settings, "label", self.label)
        self.description = restored(settings, "description", self.description)
        originals = settings.pop("original_states", {})
        self.states = tuple([originals.get(state, state) for state in self.states])
        self.levels, self.settings = settings.pop("levels", self.levels), settings

    def node(self, axes: tuple[Axis, ...]) -> Node | dict[str, Any]:
        """A `Node`, which is quicker, or its fields in a document. `axes` has one for each parent."""
        fields: dict[str, Any] = {
            "states": self.states,
            "parents": tuple([axis.name for axis in axes]),
            "label": self.label if self.label and self.label != self.name else None,
            "description": self.description or None,
            "position": self.position,
            "static": self.static,
        }
        rising = len(self.levels) == len(self.states) + 1 > 2 and all(a < b for a, b in pairwise(self.levels))
        if rising and misplaced_label(self.states, self.levels[1:-1]) is None:
            low, *cuts, high = map(float, self.levels)
            bounded = math.isfinite(low) or math.isfinite(high)
            fields |= {"cuts": tuple(cuts), "bounds": (low, high) if bounded else ()}
        if isinstance(self.numbers, np.ndarray):
            cpd = Table(self.numbers, first=None if self.initial is None else Table(self.initial))
            return BLANK_NODE.replace(name=self.name, cpd=cpd, axes=axes, **fields)
        fields["type"] = self.kind if self.kind != "chance" else None if self.states else "gaussian"
        return {key: value for key, value in fields.items() if value} | (self.numbers or {})

    def changes(self) -> dict[str, Any]:
        """Its settings for learning, and None for numbers that only filled a place and still do."""
        changes = {key: value for key, value in self.settings.items() if key not in ("blank", "recalled")}
        blank, numbers = self.settings.get("blank", ()), self.numbers
        if isinstance(numbers, np.ndarray):
            first = numbers if self.initial is None else self.initial
            for part, key, table in ("later", "table", numbers), ("first", "initial", first):
                if part in blank and np.ptp(table) < 1e-6:
                    changes[key] = None
        elif blank and numbers and not np.any(numbers.get("utility", 1)):
            changes["utility"] = None
        return changes
