"""Conditional probability distributions: one file for each family."""

from pgm_engine.cpds.base import CPD, Continuous
from pgm_engine.cpds.gaussian import Gaussian
from pgm_engine.cpds.poisson import Poisson
from pgm_engine.cpds.table import Table

__all__ = ["CPD", "Continuous", "Gaussian", "Poisson", "Table"]
