"""The table CPD: a categorical distribution in each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.chance import cumulative
from pgm_engine.cpds.base import CPD
from pgm_engine.cpds.priors import Dirichlet
from pgm_engine.kernels.families import draw_rows, families

NEGLIGIBLE = float(np.finfo(float).tiny)
"""The alpha of a cell that gets nothing from the prior, and yet is not a structural zero."""


@dataclass(frozen=True, eq=False)
class Table(CPD):
    """P(state | parents), with `table` of shape (*parents, states)."""

    type = "table"
    names = ("table",)

    table: Floats = None  # type: ignore[assignment]

    @property
    def complete(self) -> bool:
        return self.table is not None

    @property
    def initial(self) -> Floats:
        """The table of step 0 in a dynamic network, of shape (*same-step parents, states)."""
        return self.first.table if isinstance(self.first, Table) else self.table

    def sample(self, configurations: Ints, rng: np.random.Generator) -> Ints:
        """A state for each of some configurations."""
        shares = cumulative(self.table).reshape(-1, self.table.shape[-1])
        codes = np.stack([configurations, configurations]).astype(np.int32)
        scope = families([[(0, len(shares), 0), (1, shares.shape[1], 0)]])
        every, uniforms = np.ones(len(configurations), dtype=bool), rng.random((len(configurations), 1))
        draw_rows.sized(10 * len(every))(scope, shares.ravel(), (-1, 0), every, uniforms, codes)
        return np.asarray(codes[1])

    def refit(self, statistics: Floats, prior: Dirichlet) -> Self:
        """The statistics are expected counts, shaped as the table."""
        counts = statistics + _pseudo_counts(prior)
        totals = counts.sum(axis=-1, keepdims=True)
        return type(self)(np.divide(counts, totals, out=self.table.copy(), where=totals > 0))

    def log_prior(self, prior: Dirichlet) -> float:
        added = _pseudo_counts(prior)
        return float(added[added > 0] @ log(self.table[added > 0])) if added.any() else 0.0

    def posterior(self, statistics: Floats, prior: Dirichlet) -> Dirichlet:
        return Dirichlet(prior.alpha + statistics, estimate=prior.estimate)

    def cases(self, statistics: Floats) -> Floats:
        return np.asarray(statistics.sum(axis=-1))

    def free_parameters(self, prior: Dirichlet) -> int:
        return int(np.maximum(np.count_nonzero(prior.alpha, axis=-1) - 1, 0).sum())


def _pseudo_counts(prior: Dirichlet) -> Floats:
    """What the estimate adds to the counts. An alpha of 0 marks a structural zero, which gets nothing."""
    alpha: Floats = prior.alpha
    return alpha * (alpha > NEGLIGIBLE) if prior.estimate == "mean" else np.maximum(alpha - 1, 0)
