"""What all regressions share: coefficients, their origin, and their normal prior.

Arrays are for k configurations, m linear predictors in each (a table's states, a vector's columns, or one),
and p columns of numeric parents, or *covariates*.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, frozen
from pgm_engine.cpds.base import CPD, Average, Parameter
from pgm_engine.cpds.domains import REAL
from pgm_engine.cpds.frames import Block
from pgm_engine.cpds.parametrisation import Estimates, Notes
from pgm_engine.cpds.priors import NormalCoefficients, Prior
from pgm_engine.cpds.regression.conjugate import Conjugate
from pgm_engine.documents.nesting import Axes, Axis, write_nested

COEFFICIENTS = "coefficients"
ORIGIN = "origin"
_COEFFICIENT = Parameter(REAL)
_OWN_FIELDS = ("base", "covariates", ORIGIN, "home", "units", "first", "fixed", "tied")
_LASTING = frozenset([*_OWN_FIELDS, "type", "domain", "declared", "spans"])


def key_of(parent: str) -> str:
    """The name of one parent's coefficients among a CPD's parameters."""
    return f"{COEFFICIENTS} {parent}"


class RegressionPrior(NamedTuple):
    """The family's own bound prior, and independent normal ones on the slopes."""

    base: Any
    mean: Floats
    """(p,)"""
    precision: Floats
    """(p,), with 0 for no prior."""
    conjugate: Conjugate | None = None
    """A linear regression's."""


class Regression(CPD):
    """link(parameter) = intercept + slopes @ (z - origin), where `base` holds the intercepts.

    Its parameters are those of `base`, and `coefficients NAME` for each numeric parent.
    """

    _is_family = False
    base: CPD
    covariates: tuple[Axis, ...]
    """The numeric parents. A vector's labels are its columns, and a scalar has none."""
    origin: Floats
    """(p,) the covariates' values at which `base` holds."""
    units: Floats
    """(p,) during a fit, how far each covariate typically lies from its origin."""
    home: Floats | None = None
    """(p,) during a fit, the origin that the model gave, and will have again."""
    spans: dict[str, slice]
    """For each parent's coefficients, its columns among the covariates."""

    def __init__(self, **fields: Any) -> None:
        given = {name: value for name, value in fields.items() if value is not None}
        base, spans, size = fields["base"], {}, 0
        for name, columns in fields["covariates"]:
            spans[key_of(name)] = slice(size, size := size + (len(columns) or 1))
        own = {key: frozen(given[key]) for key in spans if key in given}
        attributes = {
            ORIGIN: np.zeros(size),
            "units": np.ones(size),
            **given,
            "type": base.type,
            "domain": base.domain,
            "declared": base.declared | dict.fromkeys(spans, _COEFFICIENT),
            "parameters": base.parameters | own,
            "spans": spans,
            "_fields": given | own,
        }
        object.__setattr__(self, "__dict__", attributes)

    def __getattr__(self, name: str) -> Any:
        if name != "base" and name in self.base.declared:
            return getattr(self.base, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def replace(self, **changes: Any) -> Self:
        own = {name: x for name, x in changes.items() if name in _OWN_FIELDS or name in self.spans}
        rest = {name: x for name, x in changes.items() if name not in own}
        for key in changes.keys() & {"fixed", "tied"}:
            rest[key] = tuple(name for name in changes[key] or () if name not in self.spans)
        if rest:
            own["base"] = own.get("base", self.base).replace(**rest)
        return type(self)(**(self._fields | own))

    def renamed(self, covariates: Axes) -> Self:
        """The same numbers, for numeric parents of other names."""
        keys = {old: key_of(axis.name) for old, axis in zip(self.spans, covariates, strict=True)}
        fields = {keys.get(name, name): value for name, value in self._fields.items()}
        lists = {key: tuple(keys.get(name, name) for name in getattr(self, key)) for key in ("fixed", "tied")}
        return type(self)(**(fields | lists | {"covariates": tuple(covariates)}))

    @property
    def coefficients(self) -> Mapping[str, Floats | None]:
        """By numeric parent: shaped as the parameter that it moves, and then by a vector's columns."""
        return MappingProxyType(
            {axis.name: self.parameters.get(key_of(axis.name)) for axis in self.covariates}
        )

    @property
    def names(self) -> tuple[str, ...]:
        return *self.base.names, *self.spans

    @property
    def arrays(self) -> dict[str, Floats | Flags]:
        return self.parameters | self.base.arrays

    def write(self, parents: Axes | None) -> dict[str, object]:
        fields = self.base.write(parents)
        if known := {name: x for name, x in self.coefficients.items() if x is not None}:
            fields[COEFFICIENTS] = {
                k: x if parents is None else write_nested(x, parents) for k, x in known.items()
            }
        if self.origin.any():
            parts = zip(self.covariates, self.spans.values(), strict=True)
            fields[ORIGIN] = {
                name: self.origin[span].tolist() if columns else self.origin[span].item()
                for (name, columns), span in parts
            }
        return fields

    def blocks(self, parents: int, own: Axis) -> list[Block]:
        blocks = self.base.blocks(parents, own)
        for (key, span), axis in zip(self.spans.items(), self.covariates, strict=True):
            if (values := self.parameters.get(key)) is not None:
                rows = own.labels if values.ndim > parents + bool(axis.labels) else [""]
                blocks.append(([key_of(label) for label in _labels(axis, rows)], values))
                if self.origin.any():
                    origin = np.broadcast_to(
                        self.origin[span], (*values.shape[:parents], span.stop - span.start)
                    )
                    blocks.append(([f"{ORIGIN} {label}" for label in _labels(axis, [""])], origin))
        return blocks

    # The linear predictor

    @property
    @abstractmethod
    def target(self) -> str:
        """The parameter of `base` that the parents move."""

    @property
    @abstractmethod
    def intercepts(self) -> Floats:
        """(k, m) that parameter, through its link."""

    @abstractmethod
    def unlinked(self, predictors: Floats, configurations: Ints | slice = slice(None)) -> Floats:
        """The inverse of the link, for (any, m) predictors of some configurations."""

    def holds(self, predictors: Floats) -> bool:
        """Whether floats can hold the parameter at (k, m) predictors, and give them back."""
        return True

    @cached_property
    def slopes(self) -> Floats:
        """(k, m, p)"""
        shape = self.intercepts.shape
        return np.concatenate([self.parameters[key].reshape(*shape, -1) for key in self.spans], axis=2)

    @cached_property
    def theta(self) -> Floats:
        """(k, m, 1 + p) the intercepts and the slopes."""
        return np.concatenate([self.intercepts[..., None], self.slopes], axis=2)

    def regressors(self, z: Floats) -> Floats:
        """(1 + p, cases) ones, and then z - origin, from covariates (cases, p)."""
        u = np.ones((1 + z.shape[1], len(z)))
        np.subtract(z.T, self.origin[:, None], out=u[1:])
        return u

    def given(self, z: Floats, configurations: Ints) -> Any:
        """The family's CPD with one axis, for cases that each have a configuration and a z (cases, p)."""
        predictors = np.einsum("nmq,qn->nm", self.theta[configurations], self.regressors(z))
        rows = self.base.take(self.levels().ndim, configurations)
        values = self.unlinked(predictors, configurations).reshape(rows.parameters[self.target].shape)
        return rows.replace(**{self.target: values})

    def at(self, z: Floats) -> CPD:
        """The family's CPD when the covariates are z (p,)."""
        return self._with_intercepts(self.intercepts + self.slopes @ (z - self.origin))

    def with_slopes(self, base: CPD, slopes: Floats, keys: list[str] | None = None) -> Self:
        """With another `base`, and (k, m, p) slopes for some parents: by default, for those not fixed."""
        shape, changes = base.parameters[self.target].shape, {}
        for (key, span), axis in zip(self.spans.items(), self.covariates, strict=True):
            if key not in self.fixed if keys is None else key in keys:
                changes[key] = slopes[..., span].reshape((*shape, -1) if axis.labels else shape)
        # EM makes one of these at every update, and all but its numbers are already worked out.
        cpd, own = object.__new__(type(self)), {key: frozen(x) for key, x in changes.items()}
        vars(cpd).update({name: x for name, x in vars(self).items() if name in _LASTING}, base=base)
        vars(cpd).update(
            parameters=self.parameters | base.parameters | own, _fields=self._fields | own | {"base": base}
        )
        return cpd

    def _with_intercepts(self, predictors: Floats) -> CPD:
        values = self.unlinked(predictors).reshape(self.parameters[self.target].shape)
        return self.base.replace(**{self.target: values})

    def marks(self, names: tuple[str, ...]) -> Flags:
        """(1 + p,) which of a predictor's numbers belong to some of the parameters."""
        if not names:
            return np.zeros(1 + len(self.origin), dtype=bool)
        marks = np.full(1 + len(self.origin), self.target in names)
        for key, span in self.spans.items():
            marks[1:][span] = key in names
        return marks

    # Learning

    def centred(self, z: Floats, anchored: bool) -> Self:
        """The same CPD, measured from the middle of some covariates (cases, p) and in their units.

        The origin stays if the intercepts could not follow it: if they are fixed, tied while the slopes are
        not, or `anchored` by a prior.
        """
        z, cpd = z[~np.isnan(z).any(axis=1)], self
        if not len(z):
            return self
        low, middle, high = np.quantile(z, [0.25, 0.5, 0.75], axis=0)
        units = np.where(high > low, (high - low) / 1.35, np.sqrt(np.square(z - middle).mean(axis=0)))
        tied = self.marks(self.tied)
        if not (anchored or self.target in self.fixed or (tied[0] and not tied.all())):
            cpd = self._from(middle) or self
        return cpd.replace(
            home=self.origin,
            units=np.hypot(np.where(units > 0, units, np.abs(middle) + 1), middle - cpd.origin),
        )

    def settled(self) -> Self:
        """At the end of a fit. Its origin becomes its `home`, if floats cannot hold the intercepts there."""
        if self.home is None or self._from(self.home):
            return self
        return self.replace(home=self.origin)

    def at_home(self) -> Self:
        """The same CPD with its numbers given at `home`, and nothing left of the fit."""
        if self.home is None:
            return self
        base = self.base if np.array_equal(self.home, self.origin) else self.at(self.home)
        return self.replace(base=base, origin=self.home, home=None, units=None)

    def _from(self, origin: Floats) -> Self | None:
        if not self.complete or np.array_equal(origin, self.origin):
            return self.replace(origin=origin)
        predictors = self.intercepts + self.slopes @ (origin - self.origin)
        return (
            self.replace(base=self._with_intercepts(predictors), origin=origin)
            if self.holds(predictors)
            else None
        )

    def bind(self, prior: Prior | None, parents: Axes, own: Axis, values: Callable[[], Floats]) -> Any:
        flat = np.zeros(len(self.origin))
        return RegressionPrior(self.base.bind(prior, parents, own, values), flat, flat)

    def bind_coefficients(self, bound: RegressionPrior, prior: NormalCoefficients) -> RegressionPrior:
        """What `bind` returned, with a prior on the slopes."""

        def by_column(given: float | Mapping[str, float], otherwise: float) -> Floats:
            numbers = given if isinstance(given, Mapping) else dict.fromkeys(self.coefficients, given)
            return np.repeat(
                [float(numbers.get(name, otherwise)) for name in self.coefficients],
                [span.stop - span.start for span in self.spans.values()],
            )

        free = ~self.marks(self.fixed)[1:]
        return bound._replace(
            mean=by_column(prior.mean, 0), precision=free / by_column(prior.variance, np.inf)
        )

    @property
    def contrasts(self) -> Floats:
        """(k, m, p) the slopes as far as the data can tell them, which is what their prior describes."""
        return self.slopes

    @cached_property
    def live(self) -> Flags:
        """(k, m, 1 + p) which numbers of `theta` a fit may choose."""
        return np.broadcast_to(~self.marks(self.fixed), self.theta.shape)

    def penalty(self, prior: RegressionPrior) -> tuple[Floats, Floats]:
        """(k, m, p) the centre and the precision of each slope's prior. A tied slope's counts once in all."""
        share = np.where(self.marks(self.tied)[1:], 1 / len(self.slopes), 1)
        return np.broadcast_to(prior.mean, self.slopes.shape), prior.precision * share * self.live[..., 1:]

    def log_prior(self, prior: RegressionPrior) -> float:
        total = self.base.log_prior(prior.base)
        if self.is_penalised(prior):
            centre, precision = self.penalty(prior)
            total -= 0.5 * float((precision * (self.contrasts - centre) ** 2).sum())
        return total

    def is_penalised(self, prior: RegressionPrior) -> bool:
        return bool(np.count_nonzero(prior.precision))

    @abstractmethod
    def gram(self, statistics: Floats) -> Floats:
        """(k, 1 + p, 1 + p) the weighted sums of the products of the regressors."""

    @property
    @abstractmethod
    def resolution(self) -> Floats:
        """(k, m) roughly the change in a predictor that changes a case's log-likelihood by 1."""

    def separated(self, statistics: Floats, prior: RegressionPrior) -> Flags:
        """(k, m, p) the slopes with whose size the likelihood still rises, so that it has no maximum."""
        return np.zeros(self.slopes.shape, dtype=bool)

    def cases(self, statistics: Floats) -> Floats:
        return self.gram(statistics)[:, 0, 0].reshape(self.levels().shape)

    def levels(self) -> Floats:
        return self.base.levels()

    def forgotten(self, prior: Prior | None = None) -> Self:
        return self.replace(base=self.base.forgotten(prior), **dict.fromkeys(self.spans.keys() - self.fixed))

    def opened(self) -> Self:
        return self.replace(base=self.base.opened())

    def perturbed(self, rng: np.random.Generator) -> Self:
        base = self.base.perturbed(rng) if self.base.free else self.base
        return self.with_slopes(base, self.slopes + 0.2 * self.noise(rng))

    def noise(self, rng: np.random.Generator) -> Floats:
        """(k, m, p) random changes to the slopes that are free and not tied, each of a size that matters."""
        size = np.minimum(self.resolution, 1e150)[..., None] / self.units / np.sqrt(len(self.units))
        return np.where((self.live & ~self.marks(self.tied))[..., 1:], rng.normal(0, size), 0)

    def free_parameters(self, prior: RegressionPrior) -> int:
        live = self.live[..., 1:]
        slopes = np.where(self.marks(self.tied)[1:], live.any(axis=0), live.sum(axis=0)).sum()
        return self.base.free_parameters(prior.base) + int(slopes)

    def backed_off(self, unreached: Flags, average: Average, given: Self, prior: RegressionPrior) -> Self:
        """Slopes that have a prior are already the prior's."""
        rest = super().backed_off(unreached, average, given, prior)
        base = (
            self.base.backed_off(unreached, average, given.base, prior.base) if self.base.free else self.base
        )
        slopes = rest.slopes if np.any(~unreached) or given.complete else 0 * self.slopes
        return self.with_slopes(base, np.where(prior.precision > 0, self.slopes, slopes))

    # Standard errors

    def estimates(self, own: Axis) -> list[Estimates]:
        parts, rows = (
            self.at_home().base.estimates(own),
            own.labels if self.parameters[self.target].ndim > self.levels().ndim else [""],
        )
        for (key, span), axis in zip(self.spans.items(), self.covariates, strict=True):
            values = self.contrasts[..., span].reshape(len(self.slopes), -1)
            parts.append(Estimates(key, _labels(axis, rows), values, REAL))
        return parts

    def slope_notes(self, notes: Notes) -> dict[str, Notes]:
        """From one note for each slope (k, m, p), those of each parent's `Estimates`."""
        return {key: notes[..., span].reshape(len(notes), -1) for key, span in self.spans.items()}

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Regression)
            and super().__eq__(other)
            and np.array_equal(self.origin, other.origin)
        )

    def __repr__(self) -> str:
        origin = f", origin={self.origin!r}" if self.origin.any() else ""
        return f"{type(self).__name__}({self.base!r}, coefficients={dict(self.coefficients)!r}{origin})"


def _labels(covariate: Axis, rows: Sequence[str]) -> tuple[str, ...]:
    """A coefficient's label is its parent's name or column, and then any state or column of its own."""
    name, columns = covariate
    lag = name.removeprefix(getattr(name, "name", name))  # only a model's own parents know their lags
    parents = [column + lag for column in columns] or [str(name)]
    return tuple(f"{parent}: {row}" if row else parent for row in rows for parent in parents)
