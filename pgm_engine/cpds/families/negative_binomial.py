"""The negative binomial family, for counts that vary more than a Poisson's."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import Parameter
from pgm_engine.cpds.domains import COUNT, POSITIVE
from pgm_engine.cpds.family import Family


class NegativeBinomial(Family):
    """A Poisson count whose rate has a gamma distribution. Its variance is mean + mean² / shape."""

    type = "negative_binomial"
    domain = COUNT

    mean = Parameter(POSITIVE, "The mean count.")
    shape = Parameter(POSITIVE, "The variance is mean + mean² / shape.", most=1e9)

    def log_density(self, x: Floats) -> Floats:
        from scipy.special import gammaln

        mean, r = self.mean, self.shape
        # log Γ(x + r) - log Γ(r) - x log r. Near the Poisson limit only Stirling's series keeps its digits.
        stirling = (x + r - 0.5) * np.log1p(x / r) - x - x / (12 * r * (x + r))
        rising = np.where(r > 1000, stirling, gammaln(x + r) - gammaln(r) - x * np.log(r))
        return np.asarray(rising + x * np.log(mean) - (x + r) * np.log1p(mean / r) - gammaln(x + 1))

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.poisson(rng.gamma(self.shape, self.mean / self.shape)).astype(np.float64)

    def mean_and_variance(self) -> tuple[Floats, Floats]:
        return self.mean, self.mean + self.mean**2 / self.shape
