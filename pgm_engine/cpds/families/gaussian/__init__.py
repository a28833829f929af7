"""The Gaussian family: scalar, diagonal or with a full covariance."""

from pgm_engine.cpds.families.gaussian.cpd import Gaussian

__all__ = ["Gaussian"]
