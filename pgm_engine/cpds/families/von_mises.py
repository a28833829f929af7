"""The von Mises family, for angles."""

from __future__ import annotations

from typing import Self

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import Parameter, ratio
from pgm_engine.cpds.domains import ANGLE, NON_NEGATIVE
from pgm_engine.cpds.exponential import ExponentialFamily


class VonMises(ExponentialFamily):
    """f(x) = exp(concentration cos(x - mean)) / (2 π I₀(concentration))"""

    type = "von_mises"
    domain = ANGLE

    mean = Parameter(ANGLE, "The mean direction, in radians.")
    concentration = Parameter(NON_NEGATIVE, "0 is uniform; a large one is about 1 / variance.")

    def log_density(self, x: Floats) -> Floats:
        from scipy.special import i0e

        kappa = self.concentration
        return np.asarray(-2 * kappa * np.sin((x - self.mean) / 2) ** 2 - np.log(2 * np.pi * i0e(kappa)))

    def sharpness(self) -> Floats:
        return self.concentration

    def features(self, x: Floats) -> list[Floats]:
        # One tangent gives both, in a fraction of the time that a sine and a cosine take.
        half = np.tan(x / 2)
        twice = 2 / (1 + half * half)
        return [twice - 1, half * twice]

    def natural(self) -> list[Floats]:
        from scipy.special import i0e

        kappa = self.concentration
        return [-kappa - np.log(2 * np.pi * i0e(kappa)), kappa * np.cos(self.mean), kappa * np.sin(self.mean)]

    def nearer(self, cases: Floats, features: Floats) -> Self:
        """With the best mean. Facing away from the data, Newton's method would settle on no concentration."""
        resultant, mean, kappa = features @ [1, 1j], self.mean.ravel(), self.concentration.ravel()
        if "mean" in self.free:
            weighted = resultant @ kappa if "mean" in self.tied else resultant
            mean = np.where(weighted != 0, np.angle(weighted), mean)
        if "concentration" in self.free:  # the best is at least twice the mean cosine
            cosines = (resultant * np.exp(-1j * mean)).real
            kappa = np.maximum(kappa, ratio(cosines, cases, kappa, "concentration" in self.tied))
        return self.replace(mean=mean.reshape(self.mean.shape), concentration=kappa.reshape(self.mean.shape))

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.vonmises(self.mean, self.concentration)

    def mean_and_variance(self) -> tuple[Floats, Floats]:
        """The mean direction and the circular variance, 1 - I₁ / I₀, which for a sharp one is a series."""
        from scipy.special import i0e, i1e

        kappa = self.concentration
        inverse = 1 / np.maximum(kappa, 1e5)
        return self.mean, np.where(kappa < 1e5, 1 - i1e(kappa) / i0e(kappa), inverse / 2 + inverse**2 / 8)

    def peak(self) -> Floats:
        return self.mean
