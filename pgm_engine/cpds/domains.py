"""The sets in which a variable's values, or a parameter's, may lie."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.errors import ModelError


@dataclass(frozen=True)
class Domain:
    """A range of numbers, with a smooth map to the real line on which numerical methods work."""

    name: str
    wording: str
    """What a message calls its members."""
    low: float = -math.inf
    high: float = math.inf
    closed: bool = False
    """Whether the finite ends belong to it."""
    whole: bool = False
    periodic: bool = False
    """Whether values that differ by 2 pi are the same."""

    def __post_init__(self) -> None:
        if self.low >= self.high + self.closed or (self.low == -math.inf and self.high < math.inf):
            raise ModelError(f"the domain {self.name!r} needs a finite `low` that is below its `high`")

    def inside(self, x: Floats) -> Floats:
        """With the values that rounding has put on an end that the domain lacks moved off it."""
        if self.closed:
            return x
        low = max(np.nextafter(self.low, math.inf), self.low + 1e-300)
        return np.clip(x, low, np.nextafter(self.high, -math.inf))

    def excludes(self, x: Floats) -> Flags:
        """Which values lie outside. NaN, which stands for a missing value, does not."""
        outside = np.isinf(x)
        if self.low > -math.inf:
            outside |= x < self.low if self.closed else x <= self.low
        if self.high < math.inf:
            outside |= x > self.high if self.closed else x >= self.high
        return outside | (x > np.floor(x)) if self.whole else outside

    def to_line(self, x: Floats) -> Floats:
        """An open end goes to infinity. A closed one goes to a fold, so that an optimum may lie on it."""
        if self.low == -math.inf:
            return x
        if self.high == math.inf or self.whole:
            return np.sqrt(x - self.low) if self.closed else np.log(x - self.low)
        share = (x - self.low) / (self.high - self.low)
        return np.arcsin(np.sqrt(share)) if self.closed else np.log(share) - np.log1p(-share)

    def from_line(self, t: Floats) -> Floats:
        """The inverse of `to_line`."""
        if self.low == -math.inf:
            return t
        if self.high == math.inf or self.whole:
            return self.low + (t * t if self.closed else np.exp(np.clip(t, -690, 690)))
        share = np.sin(t) ** 2 if self.closed else 1 / (1 + np.exp(-np.clip(t, -690, 36)))
        return np.asarray(self.low + (self.high - self.low) * share)

    def slope(self, t: Floats) -> Floats:
        """The derivative of `from_line`."""
        if self.low == -math.inf:
            return np.ones(t.shape)
        if self.high == math.inf or self.whole:
            return 2 * t if self.closed else np.exp(t)
        return (self.high - self.low) * (np.sin(2 * t) if self.closed else 0.25 / np.cosh(t / 2) ** 2)


CATEGORY = Domain("category", "labels")
REAL = Domain("real", "finite numbers")
POSITIVE = Domain("positive", "numbers above 0", low=0)
NON_NEGATIVE = Domain("non-negative", "numbers that are 0 or more", low=0, closed=True)
FRACTION = Domain("fraction", "numbers above 0 and below 1", low=0, high=1)
PROBABILITY = Domain("probability", "numbers from 0 to 1", low=0, high=1, closed=True)
COUNT = Domain("count", "counts, which are whole and not negative", low=0, closed=True, whole=True)
ANGLE = Domain("angle", "angles in radians", periodic=True)
