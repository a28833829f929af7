"""Seeds, and weights made ready to draw from."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import PGMError


def cumulative(weights: Floats) -> Floats:
    """Running shares along the last axis. Each row ends at exactly 1, so every uniform falls in it."""
    sums = np.cumsum(weights, axis=-1, dtype=np.float64)
    return sums / sums[..., -1:]


def generator(seed: Any) -> np.random.Generator:
    """The generator for a verb's `seed` argument."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise PGMError(f"seed must be a whole number, 0 or more, not {seed!r}") from None
