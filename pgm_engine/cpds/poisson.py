"""The Poisson CPD, for counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.cpds.base import Continuous
from pgm_engine.cpds.priors import Gamma
from pgm_engine.kernels.densities import poisson_log_mass


@dataclass(frozen=True, eq=False)
class Poisson(Continuous):
    """Poisson(rate), with `rate` of shape (*parents)."""

    type = "poisson"
    names = ("rate",)

    rate: Floats = None  # type: ignore[assignment]

    @property
    def complete(self) -> bool:
        return self.rate is not None

    def log_likelihood(self, values: Floats) -> Floats:
        out = np.empty((len(values), self.rate.size))
        poisson_log_mass.sized(5 * out.size)(np.ascontiguousarray(values[:, 0]), self.rate.flatten(), out)
        return out

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        """(configurations, 2): the number of cases, and the sum of their counts."""
        missing = np.isnan(values[:, 0])
        cases, total, unseen = (
            np.stack([np.ones(len(values)), np.nan_to_num(values[:, 0]), missing]) @ weights
        )
        return np.column_stack([cases, total + unseen * self.rate.ravel()])

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        rates = np.broadcast_to(self.rate.reshape(1, -1, 1), (len(values), self.rate.size, 1))
        return rates, rates

    def mode(self, values: Floats, configurations: Ints) -> Floats:
        return np.where(np.isnan(values), np.floor(self.rate.ravel()[configurations, None]), values)

    def sample(self, values: Floats, configurations: Ints, rng: np.random.Generator) -> Floats:
        return np.where(np.isnan(values), rng.poisson(self.rate.ravel()[configurations, None]), values)

    def refit(self, statistics: Floats, prior: Gamma) -> Self:
        after = self.posterior(statistics, prior)
        added = prior.shape - (prior.estimate == "map")  # first, or it would round a rare state's total away
        total = np.maximum(added + statistics[:, 1].reshape(self.rate.shape), 0)
        return type(self)(np.divide(total, after.rate, out=self.rate.copy(), where=after.rate > 0))

    def log_prior(self, prior: Gamma) -> float:
        added = np.asarray(prior.shape - (prior.estimate == "map"))
        return float(added[added > 0] @ log(self.rate[added > 0]) - (prior.rate * self.rate).sum())

    def posterior(self, statistics: Floats, prior: Gamma) -> Gamma:
        total = statistics[:, 1].reshape(self.rate.shape)
        return Gamma(prior.shape + total, prior.rate + self.cases(statistics), estimate=prior.estimate)

    def cases(self, statistics: Floats) -> Floats:
        return statistics[:, 0].reshape(self.rate.shape)

    def free_parameters(self, prior: Gamma) -> int:
        return self.rate.size
