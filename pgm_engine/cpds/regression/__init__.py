"""CPDs with numeric parents. Each wraps a family's CPD, and moves one of its parameters with the parents."""

from __future__ import annotations

from pgm_engine.arrays import Floats
from pgm_engine.cpds.base import CPD
from pgm_engine.cpds.families.gaussian import Gaussian
from pgm_engine.cpds.families.table import Table
from pgm_engine.cpds.regression.base import COEFFICIENTS, Regression
from pgm_engine.cpds.regression.generalised import GeneralisedLinear
from pgm_engine.cpds.regression.linear import LinearGaussian
from pgm_engine.cpds.regression.softmax import Softmax
from pgm_engine.documents.nesting import Axes

__all__ = ["COEFFICIENTS", "LinearGaussian", "Regression", "Softmax", "regress", "without_covariates"]


def regress(base: CPD, covariates: Axes, **numbers: Floats) -> CPD:
    """`base` with some numeric parents, each given with its columns, and any coefficients and origin."""
    if not covariates:
        return base
    kind = Softmax if isinstance(base, Table) else LinearGaussian if isinstance(base, Gaussian) else None
    return (kind or GeneralisedLinear)(base=base, covariates=tuple(covariates), **numbers)


def without_covariates(cpd: CPD) -> CPD:
    """The family's own CPD, which holds where the numeric parents are at their origin."""
    return cpd.base if isinstance(cpd, Regression) else cpd
