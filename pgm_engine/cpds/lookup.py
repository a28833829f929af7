"""A table that is read at an observed code, as a continuous CPD is read at a value."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.kernels.emissions import tally


class Lookup:
    """A table (*parents, states) with the methods of `Continuous`. Its values are codes (cases,)."""

    def __init__(self, table: Floats) -> None:
        self.table, self._rows = table, table.reshape(-1, table.shape[-1])

    @cached_property
    def logs(self) -> Floats:
        """(states + 1, configurations). The last row, which MISSING picks, is for a missing value."""
        return log(np.vstack([self._rows.T, np.ones(len(self._rows))]))

    def log_likelihood(self, codes: Ints) -> Floats:
        return self.logs.take(codes, axis=0)

    def statistics(self, codes: Ints, weights: Floats) -> Floats:
        counts = np.zeros((self.table.shape[-1] + 1, len(self._rows)))
        tally.sized(2 * weights.size)(np.ascontiguousarray(weights), codes.astype(np.int32), counts)
        return np.reshape(counts[:-1].T, self.table.shape)
