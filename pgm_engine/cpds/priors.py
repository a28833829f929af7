"""Conjugate priors. A fit's posteriors are the same objects, so they can be the next fit's priors."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import PGMError, one_of

Estimate = Literal["map", "mean"]


@dataclass(frozen=True, eq=False)
class Prior:
    """A distribution over one CPD's parameters. Its arrays broadcast against the parents' axes."""

    family: ClassVar[str]
    """The type of node that it is for."""

    estimate: Estimate = field(default="map", kw_only=True, repr=False)
    """What `fit` takes from the posterior unless told otherwise: its mode or its mean."""
    labels: tuple[tuple[str, ...], ...] | None = field(default=None, kw_only=True, repr=False)
    """For a fit's posterior, the states along its axes, which the next fit must share."""

    def __post_init__(self) -> None:
        check_estimate(self.estimate)
        self._check()

    def _check(self) -> None:
        """Refuse numbers that describe no such distribution."""

    def _require(self, name: str, positive: bool = True, or_zero: bool = True) -> None:
        try:
            values = np.asarray(getattr(self, name), dtype=np.float64)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if name == "cases" and not isinstance(getattr(self, name), Real):
            raise PGMError(f"{type(self).__name__}: cases must be one number, not {getattr(self, name)!r}")
        if not np.isfinite(values).all():
            raise PGMError(
                f"{type(self).__name__}: {name} must be finite numbers, not {getattr(self, name)!r}"
            )
        if positive and (values < 0 if or_zero else values <= 0).any():
            raise PGMError(
                f"{type(self).__name__}: {name} must be {'zero or more' if or_zero else 'positive'}"
            )


@dataclass(frozen=True, eq=False)
class Dirichlet(Prior):
    """A Dirichlet on each row of a table, with density proportional to the product of p ** (alpha - 1).

    Args:
        alpha: One number, an array shaped as the table, or a mapping from node names to either. In a mapping,
            a node's value may also nest by labels, as its `table` does in a model file.
        estimate: What `fit` takes from the posterior: its mode ("map", the default) or its "mean".
        labels: In a fit's posterior, the states along its axes, which the next fit must share.

    Raises:
        PGMError: A number is out of range.
    """

    family = "table"

    alpha: Any

    def _check(self) -> None:
        if not hasattr(self.alpha, "keys"):
            self._require("alpha", or_zero=not np.isscalar(self.alpha))

    @cached_property
    def is_flat(self) -> bool:
        """Whether its mode is the maximum of the likelihood."""
        return self.estimate == "map" and bool(np.max(self.alpha) <= 1)

    @property
    def mean(self) -> Floats:
        """The expected table."""
        alpha = np.asarray(self.alpha, dtype=np.float64)
        return np.asarray(alpha / alpha.sum(axis=-1, keepdims=True))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper ends of each cell's equal-tailed credible interval, from its Beta marginal."""
        from scipy.special import betaincinv

        alpha = np.asarray(self.alpha, dtype=np.float64)
        rest = np.maximum(alpha.sum(axis=-1, keepdims=True) - alpha, 0)
        certain = (alpha == 0) | (rest == 0)
        low, high = (np.where(certain, self.mean, betaincinv(alpha, rest, tail)) for tail in _tails(level))
        return low, high


@dataclass(frozen=True, eq=False)
class BDeu(Prior):
    """`cases` imaginary cases spread evenly over each table: alpha = cases / cells.

    Args:
        cases: A number above 0.
        estimate: What `fit` takes from the posterior: its "mean" (the default) or its mode ("map").
        labels: In a fit's posterior, the states along its axes, which the next fit must share.

    Raises:
        PGMError: A number is out of range.
    """

    family = "table"

    cases: float = 1.0
    estimate: Estimate = field(default="mean", kw_only=True, repr=False)

    def _check(self) -> None:
        self._require("cases", or_zero=False)


@dataclass(frozen=True, eq=False)
class Expert(Prior):
    """Tables from an expert, each row worth `cases` cases: alpha = cases * table.

    Args:
        cases: A number above 0.
        model: The model with the expert's tables; by default, the one being fitted.
        estimate: What `fit` takes from the posterior: its "mean" (the default) or its mode ("map").
        labels: In a fit's posterior, the states along its axes, which the next fit must share.

    Raises:
        PGMError: A number is out of range.
    """

    family = "table"

    cases: float
    model: Any = None
    estimate: Estimate = field(default="mean", kw_only=True, repr=False)

    def _check(self) -> None:
        self._require("cases", or_zero=False)


@dataclass(frozen=True, eq=False)
class Normal(Prior):
    """A Gaussian prior on a Gaussian's mean.

    Args:
        mean: The prior's centre.
        variance: Its spread, for each column.
        covariance: Or its spread as a matrix.
        known_variance: Whether the node's own variance is kept as given, and not learned by maximum
            likelihood.
        estimate: What `fit` takes from the posterior: its mode ("map", the default) or its "mean".
        labels: In a fit's posterior, the states along its axes, which the next fit must share.

    Raises:
        PGMError: A number is out of range, or there is not just one of `variance` and `covariance`.
    """

    family = "gaussian"

    mean: Any
    variance: Any = None
    covariance: Any = None
    known_variance: bool = False

    def _check(self) -> None:
        if (self.variance is None) == (self.covariance is None):
            raise PGMError("Normal takes either a variance or a covariance")
        self._require("mean", positive=False)
        self._require("covariance" if self.variance is None else "variance", self.covariance is None, False)


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(Prior):
    """Covariance ~ InverseWishart(dof, scale), and mean ~ Normal(mean, covariance / kappa).

    A scalar or diagonal Gaussian has a one-dimensional prior of this kind on each column.

    Args:
        mean: The centre of the prior on the mean.
        kappa: The cases that this centre is worth, 0 or more.
        dof: The degrees of freedom.
        scale: Shaped as the node's own `variance` or `covariance`, or one number for its diagonal.
        estimate: What `fit` takes from the posterior: its mode ("map", the default) or its "mean".
        labels: In a fit's posterior, the states along its axes, which the next fit must share.

    Raises:
        PGMError: A number is out of range.
    """

    family = "gaussian"

    mean: Any
    kappa: Any
    dof: Any
    scale: Any

    def _check(self) -> None:
        self._require("kappa")
        for name in ("mean", "dof", "scale"):
            self._require(name, positive=False)


@dataclass(frozen=True, eq=False)
class MatrixNormalInverseWishart(Prior):
    """The conjugate prior of a Gaussian with numeric parents. For a scalar it is the normal-inverse-gamma.

    Covariance ~ InverseWishart(dof, scale). The q numbers of each column, which are its `mean` and then its
    coefficients in the order of the parents, are normal with its variance times the inverse of `precision`.

    Args:
        mean: The centre of those numbers: one number, or shaped as the node's `mean` and then by q.
        precision: A q by q matrix, which may nest by the discrete parents; or its diagonal; or one number.
        dof: The degrees of freedom.
        scale: Shaped as the node's own `variance` or `covariance`, or one number for its diagonal.
        estimate: What `fit` takes from the posterior: its mode ("map", the default) or its "mean".
        labels: In a fit's posterior, the states along its axes, which the next fit must share.

    Raises:
        PGMError: A number is out of range.
    """

    family = "gaussian"

    mean: Any
    precision: Any
    dof: Any
    scale: Any

    def _check(self) -> None:
        for name in ("mean", "precision", "dof", "scale"):
            self._require(name, positive=False)

    def arrays(self, parents: tuple[int, ...], columns: tuple[int, ...], q: int) -> tuple[Floats, Floats]:
        """The `mean` (*parents, *columns, q) and the `precision` (*parents, q, q)."""
        mean, precision = (np.asarray(x, dtype=np.float64) for x in (self.mean, self.precision))
        if mean.shape[-1:] not in ((), (q,)) or precision.shape[-2:] not in ((), (q,), (q, q)):
            raise PGMError(
                f"its mean and precision are for {q} numbers: the node's mean, then any coefficients"
            )
        precision = precision if precision.ndim > 1 else precision * np.eye(q)
        slack = 1e-9 * np.abs(precision).max()
        if (np.abs(precision - precision.mT) > slack).any() or (np.linalg.eigvalsh(precision) < -slack).any():
            raise PGMError("its precision must be symmetric and positive semi-definite")
        return np.broadcast_to(mean, (*parents, *columns, q)), np.broadcast_to(precision, (*parents, q, q))


@dataclass(frozen=True, eq=False)
class Gamma(Prior):
    """A Gamma prior on a Poisson's rate x, with density proportional to x ** (shape - 1) * exp(-rate * x).

    Args:
        shape: Above 0: one number, or an array shaped as the node's `rate`.
        rate: 0 or more, shaped likewise.
        estimate: What `fit` takes from the posterior: its mode ("map", the default) or its "mean".
        labels: In a fit's posterior, the states along its axes, which the next fit must share.

    Raises:
        PGMError: A number is out of range.
    """

    family = "poisson"

    shape: Any
    rate: Any

    def _check(self) -> None:
        self._require("shape", or_zero=False)
        self._require("rate")

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper ends of the equal-tailed credible interval."""
        from scipy.special import gammaincinv

        with np.errstate(divide="ignore"):
            low, high = (gammaincinv(self.shape, tail) / self.rate for tail in _tails(level))
        return low, high


@dataclass(frozen=True, eq=False)
class NormalCoefficients(Prior):
    """An independent normal prior on each coefficient of a numeric parent, as in ridge regression.

    It may be given beside a prior on the node's other parameters. A table's coefficients are measured
    against those of its first state.

    Args:
        mean: The prior's centre: one number, or a mapping from parents to numbers, in which 0 is the default.
        variance: Its spread, in the coefficient's own units. A parent that a mapping leaves out has no prior.
        estimate: Unused, as `fit` always takes the mode.
        labels: Unused.

    Raises:
        PGMError: A number is out of range.
    """

    family = "coefficients"
    mean: Any = 0.0
    variance: Any = 1.0

    @property
    def parents(self) -> set[str]:
        """Those that it names."""
        return {name for given in (self.mean, self.variance) if hasattr(given, "keys") for name in given}

    def _check(self) -> None:
        for name, given in (("mean", self.mean), ("variance", self.variance)):
            for number in given.values() if hasattr(given, "keys") else [given]:
                if not (
                    isinstance(number, Real) and (-np.inf if name == "mean" else 0) < float(number) < np.inf
                ):
                    wanted = "a finite number" if name == "mean" else "a finite number above 0"
                    raise PGMError(
                        f"NormalCoefficients: {name} is {wanted}, or one for each parent, not {number!r}"
                    )


def check_estimate(estimate: object) -> None:
    one_of(estimate, "estimate", get_args(Estimate))


def _tails(level: float) -> tuple[float, float]:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise PGMError(f"a credible level lies between 0 and 1, not {level!r}")
    return (1 - level) / 2, (1 + level) / 2
