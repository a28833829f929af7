"""A childless variable with many states, whose table is read at its value as a continuous leaf's density is.

As an indicator in the junction tree, it would cost every row as much as its whole table.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.inference.factors import Factors
from pgm_engine.kernels.emissions import tally

_MANY_STATES = 32


def worth_looking_up(
    factors: Factors, nodes: Collection[int], observed: Collection[int], certain: Collection[int]
) -> frozenset[int]:
    """Those of the `observed` nodes that have many states, an uncertain parent and no child."""
    wide = {v for v in observed if factors.cards[v] > _MANY_STATES and v in nodes}
    wide = {v for v in wide if any(parent not in certain for parent in factors.parents[v])}
    if wide:
        wide.difference_update(*(factors.parents[v] for v in nodes))
    return frozenset(wide)


class Lookup:
    """A table (*parents, states) with the methods of `Continuous`. Its values are codes (cases,)."""

    def __init__(self, table: Floats) -> None:
        self.table, self._rows = table, table.reshape(-1, table.shape[-1])
        self._logs = log(np.vstack([self._rows.T, np.ones(len(self._rows))]))  # MISSING picks the last

    def log_likelihood(self, codes: Ints) -> Floats:
        return self._logs.take(codes, axis=0)

    def statistics(self, codes: Ints, weights: Floats) -> Floats:
        counts = np.zeros(self._logs.shape)
        tally.sized(weights.size)(np.ascontiguousarray(weights), codes.astype(np.int32), counts)
        return np.reshape(counts[:-1].T + counts[-1][:, None] * self._rows, self.table.shape)
