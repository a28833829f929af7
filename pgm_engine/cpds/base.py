"""What every CPD provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, frozen
from pgm_engine.cpds.domains import CATEGORY, Domain
from pgm_engine.cpds.frames import Block, parameter_frame
from pgm_engine.cpds.parametrisation import Estimates, Parametrisation
from pgm_engine.cpds.priors import Prior
from pgm_engine.cpds.registry import register
from pgm_engine.display import Displayed
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis, read_nested, refuse_first, write_nested
from pgm_engine.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd

Average = Callable[[Floats], Floats]
"""From an array (configurations, numbers) to a weighted average of its rows for each configuration."""


@dataclass(frozen=True)
class Parameter:
    """Declares one parameter in a family's class. On a CPD it reads as an array, or None until learned.

    Args:
        domain: The values that it may take, from `pgm.domains`.
        description: What it means, for the schema of model files.
        given: Whether the model must give it, as `fit` never changes it.
        most: The most that `fit` makes it, where the likelihood can rise for ever.
    """

    domain: Domain
    description: str = ""
    given: bool = False
    most: float = math.inf

    def __get__(self, cpd: object, family: type) -> Floats:
        return None  # type: ignore[return-value]


class Clusters(NamedTuple):
    """Where a start should put each configuration, on the line of the node's domain."""

    values: Floats
    """(cases, columns) a sample of the data."""
    means: Floats
    """(*parents, columns)"""
    variances: Floats
    """(*parents, columns)"""


class CPD(ABC, Displayed):
    """The distribution of one node for each configuration of its discrete parents.

    Parameters are read-only arrays with the parents' axes first. A *configuration* is a row-major index
    into those axes. Where a method takes a `prior`, that is what the CPD's own `bind` returned.
    """

    type: ClassVar[str]
    """The family's name in a model file."""
    declared: ClassVar[dict[str, Parameter]] = {}
    node_keys: ClassVar[tuple[str, ...]] = ()
    """The keys, beside its parameters, that only a node of this family has."""
    exact_m_step: ClassVar[bool] = True
    """Whether `refit` is sure not to lower the objective. If not, EM may shorten its step."""
    one_step: ClassVar[bool] = False
    """Whether a single `refit` reaches the optimum for complete data."""

    domain: Domain
    """Of the node's values."""
    first: Self | None = None
    """In a dynamic network, the CPD of step 0 for a node that has parents in the step before."""
    fixed: tuple[str, ...] = ()
    """The parameters that `fit` keeps."""
    tied: tuple[str, ...] = ()
    """The parameters that are the same in every configuration."""
    parameters: dict[str, Floats]
    """Those that are known, by name."""
    node: Any = None
    """On one from `model.cpds`, the node that gives it its labels."""
    _fields: dict[str, Any]
    _is_family: ClassVar[bool] = True
    """Whether its `type` names this very class in a model file."""

    def __init_subclass__(cls) -> None:
        own = {name: item for name, item in vars(cls).items() if isinstance(item, Parameter)}
        cls.declared = own | {name: item for name, item in cls.declared.items() if name not in own}
        if "type" in vars(cls) and cls._is_family:
            register(cls)

    def __init__(self, *arrays: object, **fields: object) -> None:
        """From parameters, in declared order or by name, and from settings such as `tied`."""
        known = {}
        for i, name in enumerate(self.declared):
            if (values := arrays[i] if i < len(arrays) else fields.get(name)) is not None:
                known[name] = fields[name] = frozen(values)
        fields = {name: value for name, value in fields.items() if value is not None}
        object.__setattr__(self, "__dict__", {**fields, "parameters": known, "_fields": fields})

    def replace(self, **changes: object) -> Self:
        """A copy with some parameters or settings changed. None removes one."""
        return type(self)(**(self._fields | changes))

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters that this CPD needs."""
        return tuple(self.declared)

    @property
    def has_settings(self) -> bool:
        """Whether it was given anything but parameters."""
        return len(self._fields) > len(self.parameters)

    @property
    def free(self) -> list[str]:
        """The parameters that `fit` may change."""
        return [name for name in self.names if name not in self.fixed and not self.declared[name].given]

    @cached_property
    def complete(self) -> bool:
        """Whether no parameter is left to be learned."""
        return len(self.parameters) == len(self.names)

    @property
    def complete_at_every_step(self) -> bool:
        """Whether it is complete, and so is step 0's if that differs."""
        return self.complete and (self.first is None or self.first.complete)

    @property
    def arrays(self) -> dict[str, Floats | Flags]:
        """All that is known and has the parents' axes."""
        return dict(self.parameters)

    def forgotten(self, prior: Prior | None = None) -> Self:
        """Without the numbers that `fit` would learn under the prior."""
        return self.replace(**dict.fromkeys(self.free))

    def take(self, parents: int, configurations: Ints) -> Self:
        """The CPD with one parent, whose states stand for some configurations of its `parents` axes."""
        picked = {k: x.reshape(-1, *x.shape[parents:])[configurations] for k, x in self.arrays.items()}
        return self.replace(**picked, first=None)

    # Documents

    @classmethod
    def read(cls, fields: Mapping[str, Entry], parents: Axes, own: tuple[str, ...]) -> Self:
        """The CPD that a node's fields give. `own` is a table's states, or a vector's columns."""
        return cls(
            **{
                k: read_parameter(fields[k], p.domain, parents)
                for k, p in cls.declared.items()
                if k in fields
            }
        )

    def write(self, parents: Axes | None) -> dict[str, object]:
        """The fields that `read` takes: keyed by the parents' labels, or as arrays if `parents` is None."""
        fields: dict[str, object] = {}
        for name, values in self.parameters.items():
            if self.declared[name].given and not np.ptp(values):
                fields[name] = (int if self.declared[name].domain.whole else float)(values.flat[0])
            else:
                fields[name] = values if parents is None else write_nested(values, parents)
        return fields

    # Frames

    def for_node(self, node: object) -> Self:
        """A copy that knows its node. The CPD itself cannot, as nodes and models share it."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), node=node)
        return copy

    def to_frame(self, initial: bool = False) -> pd.DataFrame:
        """Its numbers, with a row for each configuration of the discrete parents.

        Args:
            initial: In a dynamic network, give those of the first steps instead.

        Returns:
            A frame with a column for each state of a table, or for each parameter of another family, and
            then for each coefficient.

        Raises:
            ModelError: It has no numbers yet.
        """
        if self.node is None:
            raise ModelError("this CPD does not know its labels; take it from model.cpds")
        return self.node.to_frame(initial)

    def frame(self, parents: Axes, own: Axis) -> pd.DataFrame:
        """As `to_frame`. `own` has the node's name, and a table's states or a vector's columns."""
        frame = parameter_frame(own.name, parents, self.blocks(len(parents), own))
        return frame.rename_axis(columns=own.name if self.domain is CATEGORY else None)

    def blocks(self, parents: int, own: Axis) -> list[Block]:
        """The frame's columns for each parameter, whose first `parents` axes make the rows."""
        blocks: list[Block] = []
        for name, values in self.parameters.items():
            cells = map(", ".join, product(own.labels, repeat=values.ndim - parents))
            header = [f"{name} {cell}" if cell else name for cell in cells]
            blocks.append((own.labels if name == "table" else header, values))
        return blocks

    # Learning

    @abstractmethod
    def bind(self, prior: Prior | None, parents: Axes, own: Axis, values: Callable[[], Floats]) -> Any:
        """A user's prior, or none, made ready for this node. `values()` is a sample of its data."""

    def opened(self) -> Self:
        """The CPD as a start: moved off any boundary that an earlier fit left it on, as EM could not."""
        return self

    @abstractmethod
    def perturbed(self, rng: np.random.Generator) -> Self:
        """A random neighbour, near enough to describe the same part of the data."""

    @abstractmethod
    def refit(self, statistics: Floats, prior: Any) -> Self:
        """The M-step: a CPD that explains the statistics better, and the best one if it has a closed form.

        Statistics are one array that adds up over rows, steps, tied nodes and machines. They must have
        been gathered under this CPD. A configuration that neither data nor prior reaches is kept.
        """

    @abstractmethod
    def cases(self, statistics: Floats) -> Floats:
        """(*parents) the expected number of cases behind the statistics."""

    @abstractmethod
    def coordinates(self) -> Floats:
        """The parameters as a vector in which any point describes a CPD, for extrapolation."""

    @abstractmethod
    def information(self, cases: Floats) -> Floats:
        """Roughly the Fisher information in each coordinate, if these were complete cases (*parents)."""

    @abstractmethod
    def moved(self, step: Floats, prior: Any) -> Self:
        """The CPD at `coordinates() + step`, or short of that where it would all but leave its domain."""

    def revived(self, before: Self, least: float) -> Self:
        """With tiny probabilities that have grown since `before` raised to `least`, or else itself."""
        return self

    def log_prior(self, prior: Any) -> float:
        """The prior's term in the objective that `refit` raises, without its constant."""
        return 0.0

    def posterior(self, statistics: Floats, prior: Any) -> Prior | None:
        """The prior, updated by the statistics, if the family has a conjugate one."""
        return None

    @abstractmethod
    def free_parameters(self, prior: Any) -> int:
        """How many numbers a fit is free to choose."""

    def backed_off(self, unreached: Flags, average: Average, given: Self, prior: Any) -> Self:
        """With the `unreached` (*parents) configurations set to averages of others, unless `given`."""
        changes = {}
        for name in self.free:
            if name not in self.tied:
                values, domain = self.parameters[name], self.declared[name].domain
                rows = values.reshape(unreached.size, -1)
                if name in given.parameters:
                    rest = given.parameters[name].reshape(rows.shape)
                elif domain.periodic:
                    rest = np.arctan2(average(np.sin(rows)), average(np.cos(rows)))
                else:
                    rest = average(rows)
                changes[name] = np.where(unreached.reshape(-1, 1), rest, rows).reshape(values.shape)
        return self.replace(**changes)

    @abstractmethod
    def levels(self) -> Floats:
        """(*parents) a typical value, by which hidden states are put in order."""

    # Standard errors

    def estimates(self, own: Axis) -> list[Estimates]:
        """Its numbers, as a summary lists them. `own` has a table's states, or a numeric node's columns."""
        rows, parents = self.levels().size, self.levels().ndim
        return [
            Estimates(
                k, own.labels if x.ndim > parents else ("",), x.reshape(rows, -1), self.declared[k].domain
            )
            for k, x in ((name, self.parameters[name]) for name in self.names)
        ]

    def differentiable(self) -> Self:
        """The same distribution, with statistics from which a gradient follows."""
        return self

    @abstractmethod
    def parametrisation(self, statistics: Floats, prior: Any, weight_scale: float) -> Parametrisation:
        """Coordinates about a `differentiable` CPD. `weight_scale` turns weights into cases."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a CPD cannot be changed; derive a copy instead")

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (type(self), self._fields), {"node": self.node} if self.node else None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, CPD)
            and (self.type, self.names, self.first) == (other.type, other.names, other.first)
            and (self.fixed, self.tied) == (other.fixed, other.tied)
            and self.arrays.keys() == (theirs := other.arrays).keys()
            and all(np.array_equal(values, theirs[name]) for name, values in self.arrays.items())
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.parameters.items())})"


class Continuous(CPD):
    """A CPD over numbers. Its node is a leaf, and reaches the engines as a likelihood of its parents.

    `values` is always (cases, columns), with NaN where one is missing.
    """

    @abstractmethod
    def log_likelihood(self, values: Floats) -> Floats:
        """(cases, configurations) log-densities, with missing values summed out."""

    @abstractmethod
    def statistics(self, values: Floats, weights: Floats) -> Floats:
        """The expected statistics, given each case's (cases, configurations) posterior weights.

        A case with no value adds nothing.
        """

    def summary(self, values: Floats, configurations: Ints, weights: Floats) -> Summary | None:
        """For cases whose parents are all known, what gives every E-step without reading them again."""
        return None

    @abstractmethod
    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """(cases, configurations, columns) means and variances, given what is seen of the values."""

    @abstractmethod
    def mode(self, values: Floats, configurations: Ints) -> Floats:
        """The values, with each missing one replaced by the most probable for its case's configuration."""

    @abstractmethod
    def sample(self, values: Floats, configurations: Ints, rng: np.random.Generator) -> Floats:
        """The values, with each missing one drawn for its case's configuration."""

    @abstractmethod
    def start(self, clusters: Clusters) -> Self:
        """A complete CPD from which EM can start. The numbers that it has already are kept."""

    @abstractmethod
    def location_and_scale(self) -> tuple[Floats, Floats]:
        """(configurations, columns) where the bulk of the values lies, and its width as a deviation."""

    @abstractmethod
    def collapsed(self, statistics: Floats, prior: Any) -> Flags:
        """(configurations, columns) where the likelihood has no maximum, as all the values agree."""

    def log_tails(self, x: Floats, configurations: Ints, far: bool = True) -> Floats:
        """(2, cases) log P(X <= x) and log P(X > x) for a scalar. Unless `far`, a tiny one may be -inf."""
        raise NotImplementedError

    def mixture(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """(cases, columns) means and variances, with the configurations mixed by `weights`."""
        return mixed_moments(values, *self.moments(values), weights)


def mixed_moments(values: Floats, means: Floats, variances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """`Continuous.mixture`, from the `moments`."""
    mean = np.einsum("nk,nkd->nd", weights, means)
    variance = np.einsum("nk,nkd->nd", weights, variances + (means - mean[:, None]) ** 2)
    seen = ~np.isnan(values)
    return np.where(seen, values, mean), np.where(seen, 0.0, variance)


Summary = Callable[[Any], tuple[float, Floats]]
"""From a CPD to the weighted log-likelihood of some cases under it, and their statistics."""


def read_parameter(entry: Entry, domain: Domain, parents: Axes, own: Axes = ()) -> Floats:
    """The array (*parents, *own) that an entry describes, whose numbers must lie in the domain."""
    values = read_nested(entry, parents, own)
    if np.count_nonzero(outside := domain.excludes(values)):
        refuse_first(outside, entry, parents, f"takes {domain.wording}, not {values[outside].flat[0]:g}")
    return values


def stack(cpds: Sequence[CPD], join: Callable[[list[Any]], Any] = np.concatenate) -> Any:
    """CPDs of one family as one, joined along the first axis of their arrays."""
    arrays = [cpd.arrays for cpd in cpds]
    return cpds[0].replace(**{name: join([own[name] for own in arrays]) for name in arrays[0]})


def ratio(above: Floats, below: Floats, otherwise: Floats, tied: bool) -> Floats:
    """An estimate from two sums (configurations, ...), which if `tied` are first pooled."""
    if tied:
        above, below = above.sum(axis=0), below.sum(axis=0)
    return np.divide(above, below, out=otherwise.copy(), where=below > 1e-280)


def _rebuild(family: type[CPD], fields: dict[str, object]) -> CPD:
    if family._is_family:
        register(family)  # a worker may have met a user's family only in this pickle
    return family(**fields)
