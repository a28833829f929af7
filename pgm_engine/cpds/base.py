"""What every CPD provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from pgm_engine.arrays import Floats, frozen


@dataclass(frozen=True, eq=False)
class CPD(ABC):
    """The distribution of one node for each configuration of its discrete parents.

    Parameters are read-only arrays with the parents' axes first, or `None` while still to be learned.
    A *configuration* is a row-major index into those axes.
    """

    type: ClassVar[str]
    """The family's name in a model file."""
    names: ClassVar[tuple[str, ...]]
    """The names that its parameters may have."""

    first: CPD | None = field(default=None, kw_only=True, repr=False)
    """In a dynamic network, the CPD of step 0 for a node that has parents in the step before."""

    def __post_init__(self) -> None:
        for name, values in self.parameters.items():
            object.__setattr__(self, name, frozen(values))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def parameters(self) -> dict[str, Floats]:
        """The parameters that are known, by name."""
        return {name: values for name in self.names if (values := getattr(self, name)) is not None}

    @property
    @abstractmethod
    def complete(self) -> bool:
        """Whether no parameter is left to be learned."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, item.name), getattr(other, item.name)) for item in fields(self)
        )


@dataclass(frozen=True, eq=False)
class Continuous(CPD):
    """A CPD over numbers. Its node is a leaf, and reaches the engines as a likelihood of its parents."""
