"""What every CPD provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from pgm_engine.arrays import Floats, Ints, frozen
from pgm_engine.cpds.priors import Prior


@dataclass(frozen=True, eq=False)
class CPD(ABC):
    """The distribution of one node for each configuration of its discrete parents.

    Parameters are read-only arrays with the parents' axes first, or `None` while still to be learned.
    A *configuration* is a row-major index into those axes.
    """

    type: ClassVar[str]
    """The family's name in a model file."""
    names: ClassVar[tuple[str, ...]]
    """The names that its parameters may have."""

    first: CPD | None = field(default=None, kw_only=True, repr=False)
    """In a dynamic network, the CPD of step 0 for a node that has parents in the step before."""

    def __post_init__(self) -> None:
        for name, values in self.parameters.items():
            object.__setattr__(self, name, frozen(values))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def parameters(self) -> dict[str, Floats]:
        """The parameters that are known, by name."""
        return {name: values for name in self.names if (values := getattr(self, name)) is not None}

    @property
    @abstractmethod
    def complete(self) -> bool:
        """Whether no parameter is left to be learned."""

    @property
    def complete_at_every_step(self) -> bool:
        """Whether it is complete, and so is step 0's if that differs."""
        return self.complete and (self.first is None or self.first.complete)

    @abstractmethod
    def refit(self, statistics: Floats, prior: Any) -> Self:
        """The M-step: the CPD that best explains the statistics, under a prior with full-sized arrays.

        Statistics are one array that adds up over rows, steps, tied nodes and machines. They must have
        been gathered under this CPD. A configuration that neither data nor prior reaches is kept.
        """

    @abstractmethod
    def log_prior(self, prior: Any) -> float:
        """The prior's term in the objective that `refit` maximises, without its constant."""

    @abstractmethod
    def posterior(self, statistics: Floats, prior: Any) -> Prior:
        """The prior, updated by the statistics."""

    @abstractmethod
    def cases(self, statistics: Floats) -> Floats:
        """(*parents) the expected number of cases behind the statistics."""

    @abstractmethod
    def free_parameters(self, prior: Any) -> int:
        """How many numbers a fit is free to choose."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, item.name), getattr(other, item.name)) for item in fields(self)
        )


@dataclass(frozen=True, eq=False)
class Continuous(CPD):
    """A CPD over numbers. Its node is a leaf, and reaches the engines as a likelihood of its parents.

    `values` is always (cases, columns), with NaN where one is missing.
    """

    @abstractmethod
    def log_likelihood(self, values: Floats) -> Floats:
        """(cases, configurations) log-densities, with missing values summed out."""

    @abstractmethod
    def statistics(self, values: Floats, weights: Floats) -> Floats:
        """The expected statistics, given each case's (cases, configurations) posterior weights."""

    @abstractmethod
    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """(cases, configurations, columns) means and variances, given what is seen of the values."""

    @abstractmethod
    def mode(self, values: Floats, configurations: Ints) -> Floats:
        """The values, with each missing one replaced by the most probable for its case's configuration."""

    @abstractmethod
    def sample(self, values: Floats, configurations: Ints, rng: np.random.Generator) -> Floats:
        """The values, with each missing one drawn for its case's configuration."""

    def mixture(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """(cases, columns) means and variances, with the configurations mixed by `weights`."""
        means, variances = self.moments(values)
        mean = np.einsum("nk,nkd->nd", weights, means)
        variance = np.einsum("nk,nkd->nd", weights, variances + (means - mean[:, None]) ** 2)
        seen = ~np.isnan(values)
        return np.where(seen, values, mean), np.where(seen, 0.0, variance)


def stack(cpds: Sequence[CPD], join: Any = np.concatenate) -> Any:
    """CPDs of one family as one, joined along the first axis of their parameters."""
    return replace(
        cpds[0], **{name: join([getattr(cpd, name) for cpd in cpds]) for name in cpds[0].parameters}
    )
