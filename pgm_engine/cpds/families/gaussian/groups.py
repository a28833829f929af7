"""A Gaussian's E-step when all its parents and values are known, which reads the cases only once."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds.families.gaussian.estimation import inverse_root, scatter_about
from pgm_engine.kernels.densities import group_sums, strided

if TYPE_CHECKING:
    from pgm_engine.cpds.families.gaussian.cpd import Gaussian

_CACHED_CELLS = 1 << 16
"""Cases are sorted by configuration only in stretches that stay in the cache."""


class Groups(NamedTuple):
    """The statistics of each configuration's cases, centred on one of those cases."""

    centres: Floats
    """(configurations, columns)"""
    sums: Floats
    """Shaped as `Gaussian.statistics`."""

    @classmethod
    def of(cls, shape: tuple[int, ...], values: Floats, configurations: Ints, weights: Floats) -> Groups:
        """For a Gaussian whose spreads have that `shape`. A missing value leaves NaN in the sums."""
        count, columns, width = shape
        groups = cls(np.zeros((count, columns)), np.zeros((count, columns, 2 + width)))
        keys, step = configurations.astype(np.min_scalar_type(count)), max(_CACHED_CELLS // columns, 1)
        order = np.arange(len(keys))
        for first in range(0, len(keys), step):
            order[first : first + step] = first + keys[first : first + step].argsort(kind="stable")
        group_sums.sized(3 * values.size * width)(strided(values), configurations, order, weights, *groups)
        return groups

    def expect(self, cpd: Gaussian) -> tuple[float, Floats]:
        """The weighted log-likelihood under `cpd`, and the statistics centred on its means."""
        spreads, shift, statistics = cpd.spreads, cpd.means - self.centres, self.sums.copy()
        cases = statistics[..., 0]
        statistics[..., 1] -= cases * shift
        statistics[..., 2:] = scatter = scatter_about(self.sums, shift)
        if spreads.shape[2] == 1:
            log_variances, squares = np.log(spreads[..., 0]), (scatter / spreads).sum()
        else:
            whitening = inverse_root(spreads)
            log_variances = -2 * np.log(np.diagonal(whitening, axis1=1, axis2=2))
            squares = (whitening @ scatter * whitening).sum()
        return -0.5 * float((cases * (log_variances + np.log(2 * np.pi))).sum() + squares), statistics
