"""The Poisson CPD, for counts."""

from __future__ import annotations

from dataclasses import dataclass

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import Continuous


@dataclass(frozen=True, eq=False)
class Poisson(Continuous):
    """Poisson(rate), with `rate` of shape (*parents)."""

    type = "poisson"
    names = ("rate",)

    rate: Floats = None  # type: ignore[assignment]

    @property
    def complete(self) -> bool:
        return self.rate is not None
