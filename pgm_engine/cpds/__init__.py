"""Conditional probability distributions. `families` has one file for each kind."""

from pgm_engine.cpds.base import CPD, Continuous
from pgm_engine.cpds.families.gaussian import Gaussian
from pgm_engine.cpds.families.table import Table

__all__ = ["CPD", "Continuous", "Gaussian", "Table"]
