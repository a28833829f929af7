"""The Gaussian CPD: scalar, diagonal or with a full covariance."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import Continuous


@dataclass(frozen=True, eq=False)
class Gaussian(Continuous):
    """N(mean, covariance) for each configuration of the parents."""

    type = "gaussian"
    names = ("mean", "variance", "covariance")

    mean: Floats = None  # type: ignore[assignment]
    variance: Floats = None  # type: ignore[assignment]
    covariance: Floats = None  # type: ignore[assignment]
    form: Literal["scalar", "diagonal", "full"] = "scalar"

    @property
    def complete(self) -> bool:
        return len(self.parameters) == 2
