"""Log-densities that keep their digits when counts or concentrations are huge.

The textbook formulas subtract terms of the size x log x. These are in terms of ratios instead.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats


def log_poisson(x: Floats, mean: Floats) -> Floats:
    """log(mean^x exp(-mean) / Γ(x + 1)), for any real x >= 0."""
    from scipy.special import gammaln, xlogy

    with np.errstate(all="ignore"):
        inverse = 1 / (x * x)
        stirling = 0.5 * np.log(2 * np.pi * x) + (1 / 12 - (1 / 360 - inverse / 1260) * inverse) / x
        at_mean = np.where(x > 30, -stirling, xlogy(x, x) - x - gammaln(x + 1))
        ratio = mean / x
        return np.where(x == 0, -mean, at_mean - x * (ratio - 1 - np.log(ratio)))


def log_binomial(successes: Floats, failures: Floats, p: Floats, q: Floats) -> Floats:
    """log(C(successes + failures, successes) p^successes q^failures), where q = 1 - p."""
    n = successes + failures
    return log_poisson(successes, n * p) + log_poisson(failures, n * q) - log_poisson(n, n)


def draw_poisson(rng: np.random.Generator, mean: Floats) -> Floats:
    """NumPy refuses a mean beyond its integers, where a count is the mean to nine digits."""
    return np.where(mean < 1e18, rng.poisson(np.minimum(mean, 1e18)), mean)
