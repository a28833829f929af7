"""`Family`: everything about a distribution over single numbers, from its density and its draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds import quadrature
from pgm_engine.cpds.base import Clusters, Parameter
from pgm_engine.cpds.definition import check_definition
from pgm_engine.cpds.domains import NON_NEGATIVE, POSITIVE, PROBABILITY, Domain
from pgm_engine.cpds.floor import variance_floor
from pgm_engine.cpds.links import Links, derivative_sums
from pgm_engine.cpds.numerical import Numerical, stretches
from pgm_engine.cpds.priors import Prior
from pgm_engine.cpds.tails import log_tails
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis
from pgm_engine.errors import ModelError
from pgm_engine.kernels.chain.emissions import tally

ZERO_INFLATION = "zero_inflation"
_START_CASES = 300


class Family(Numerical):
    """The base of a family of distributions over one number. Defining a subclass registers it.

    A subclass sets `type` (its name in a model file) and `domain` (of its values), declares each parameter
    as a `Parameter`, and defines `log_density` and `draw`. Everything else follows from those. For a closed
    form or for speed it may also define `mean_and_variance`, `peak`, `guess`, `sums` with `maximise`, or
    `cdf(x)` with `sf(x)`, which are P(X <= x) and P(X > x).

    Raises:
        ModelError: A subclass lacks one of those, or its `type` is a built-in family's.

    >>> import pgm_engine as pgm
    >>> class Exponential(pgm.Family):
    ...     type = "exponential"
    ...     domain = pgm.domains.POSITIVE
    ...     rate = pgm.Parameter(pgm.domains.POSITIVE)
    ...
    ...     def log_density(self, x):
    ...         return np.log(self.rate) - self.rate * x
    ...
    ...     def draw(self, rng):
    ...         return rng.exponential(1 / self.rate)
    >>> waits = pgm.Network({"wait": {"type": "exponential"}})
    >>> pgm.fit(waits, [1, 2, 9]).model.cpds["wait"].rate.round(4).item()
    0.25
    """

    zero_inflation = Parameter(PROBABILITY, "The probability of a further mass at 0, or `true` to learn it.")
    inflated = False
    sums_derivatives = False
    """Whether its statistics hold the derivatives of the log-density, in the place of its `sums`."""

    def __init_subclass__(cls) -> None:
        if "type" in vars(cls) or vars(cls).keys() >= {"log_density", "draw"}:
            check_definition(cls, Family)
        super().__init_subclass__()
        if "type" in vars(cls) and not (cls.domain.whole or cls.domain == POSITIVE):
            cls.declared.pop(ZERO_INFLATION, None)

    def __init__(self, *arrays: object, **fields: object) -> None:
        super().__init__(*arrays, **fields)
        if ZERO_INFLATION in self.parameters:
            self._fields["inflated"] = vars(self)["inflated"] = True
        vars(self)["domain"] = NON_NEGATIVE if self.inflated and not self.domain.whole else self.own_domain()

    # What a family may define for itself. In the first two, the parameters are (configurations,).

    def mean_and_variance(self) -> tuple[Floats, Floats]:
        """Of the density, without any zero inflation. By default they are integrated numerically."""
        means, variances = np.transpose([quadrature.mean_and_variance(one) for one in self._each()])
        return means, variances

    def peak(self) -> Floats:
        """The mode of the density, or its median if it rises without end. By default it is searched for."""
        return np.array([quadrature.peak(one) for one in self._each()])

    def own_domain(self) -> Domain:
        """The values that its given parameters allow, if those are fewer than its family's."""
        return self.domain

    def log_densities(self, x: Floats) -> Floats:
        """(cases, configurations) `log_density` of each value (cases,) in each configuration."""
        return self.columns.checked("log_density", x).T

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self.declared if self.inflated or name != ZERO_INFLATION)

    @cached_property
    def moving(self) -> list[str]:
        return [name for name in self.free if name != ZERO_INFLATION]

    @classmethod
    def read(cls, fields: Mapping[str, Entry], parents: Axes, own: tuple[str, ...]) -> Self:
        if ZERO_INFLATION in fields:
            with suppress(ModelError):
                inflated = fields[ZERO_INFLATION].flag()
                fields = {name: entry for name, entry in fields.items() if name != ZERO_INFLATION}
                return super().read(fields, parents, own).replace(inflated=inflated)
        return super().read(fields, parents, own)

    def write(self, parents: Axes | None) -> dict[str, object]:
        blank = self.inflated and self.zero_inflation is None
        return ({ZERO_INFLATION: True} if blank else {}) | super().write(parents)

    # Inference

    def log_likelihood(self, values: Floats) -> Floats:
        x = values[:, 0]
        if tabulated := self._tabulated(x):
            codes, counts = tabulated
            return self._log_likelihood(np.append(counts, np.nan)).take(codes, axis=0)
        return self._log_likelihood(x)

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        shape = len(values), self.levels().size, 1
        mean, variance = (np.broadcast_to(x.reshape(-1, 1), shape) for x in self._moments)
        return mean, variance

    def mixture(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """For angles these are the mean direction and the circular variance."""
        mean, variance = mixed(*self._moments, weights, self.domain.periodic)
        seen = ~np.isnan(values)
        return np.where(seen, values, mean[:, None]), np.where(seen, 0.0, variance[:, None])

    def mode(self, values: Floats, configurations: Ints) -> Floats:
        """Beside a density, a mass at 0 is the mode if it holds more than half."""
        used, places = np.unique(configurations, return_inverse=True)
        cpd = self.take(self.levels().ndim, used)
        peaks = type(self).domain.inside(cpd.replace(zero_inflation=None, inflated=False).peak())
        if self.inflated:
            rival = np.log(0.5)
            if self.domain.whole:
                rival = cpd._log_likelihood(peaks).diagonal()
            peaks = np.where(cpd._log_likelihood(np.zeros(1))[0] > rival, 0, peaks)
        return np.where(np.isnan(values), peaks[places, None], values)

    def sample(self, values: Floats, configurations: Ints, rng: np.random.Generator) -> Floats:
        view = self.view_of(configurations)
        drawn = type(self).domain.inside(view.checked("draw", rng))
        # `draws` catches a `draw` that gives all cases the same value.
        _ = (self if self.levels().size < 100 else self.take(self.levels().ndim, np.arange(1))).draws
        if self.inflated:
            drawn[rng.random(drawn.shape) < view.zero_inflation] = 0
        return np.where(np.isnan(values), drawn, values)

    def log_tails(self, x: Floats, configurations: Ints, far: bool = True) -> Floats:
        return log_tails(self, x, configurations, far)

    def location_and_scale(self) -> tuple[Floats, Floats]:
        """On the line of the domain, from the quartiles of some draws."""
        x, domain = self.draws, type(self).domain
        if domain.periodic:
            centre = np.angle(np.exp(1j * x).mean(axis=1, keepdims=True))
            x = centre + np.angle(np.exp(1j * (x - centre)))
        line = np.sort(domain.to_line(x)).clip(-1e150, 1e150)
        return line[:, 32, None], (line[:, 48, None] - line[:, 16, None]) / 1.35

    def levels(self) -> Floats:
        return self.parameters[next(name for name in self.names if not self.declared[name].given)]

    # Learning

    def bind(self, prior: Prior | None, parents: Axes, own: Axis, values: Callable[[], Floats]) -> Any:
        """With no conjugate prior, all that a fit needs is the floor (1,) that marks a collapse."""
        x, domain = values(), type(self).domain
        return variance_floor(domain.to_line(x[~domain.excludes(x[:, 0])]), own.labels)

    def start(self, clusters: Clusters) -> Self:
        shape, domain = clusters.means.shape[:-1], self.domain
        x = np.sort(clusters.values[~np.isnan(clusters.values)])
        x = x[np.linspace(0, len(x) - 1, min(len(x), _START_CASES)).astype(int)]
        # Configurations that differ only in observed parents start alike, and are worked out once.
        given = {name: np.broadcast_to(values, shape).ravel() for name, values in self.parameters.items()}
        rows = np.column_stack([clusters.means.ravel(), clusters.variances.ravel(), *given.values()])
        rows, places = np.unique(rows, axis=0, return_inverse=True)
        logs = -0.5 * ((domain.to_line(x)[:, None] - rows[:, 0]) ** 2 / rows[:, 1] + np.log(rows[:, 1]))
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        weights = weights / weights.sum(axis=1, keepdims=True) + 0.01 / len(rows)
        zero = (x == 0) & self.inflated
        guessed = {ZERO_INFLATION: (zero @ weights + 0.1) / (weights.sum(axis=0) + 1) / (1 + domain.whole)}
        plain = type(self)(**dict(zip(given, rows.T[2:], strict=True)), fixed=tuple(given))
        if plain.moving:
            kept = ~zero | domain.whole
            if not kept.any():  # nothing was seen, so any values will do
                x = np.arange(2.0) if domain.whole else type(self).domain.from_line(np.array([0.4, 0.6]))
                weights, kept = np.ones((2, len(rows))), np.ones(2, dtype=bool)
            guessed |= (
                plain.replace(zero_inflation=None, inflated=False).guess(x[kept], weights[kept]).parameters
            )
        arrays = {
            name: guessed[name][places.ravel()].reshape(shape) for name in self.names if name not in given
        }
        return self.replace(
            **{k: np.full(shape, np.median(x)) if k in self.tied else x for k, x in arrays.items()}
        )

    def opened(self) -> Self:
        closed = {name: self.parameters[name] for name in self.free if self.declared[name].domain.closed}
        high = {name: self.declared[name].domain.high - 1e-9 for name in closed}
        return self.replace(**{k: self.bounded(k, np.clip(x, 1e-9, high[k])) for k, x in closed.items()})

    def perturbed(self, rng: np.random.Generator) -> Self:
        noise = rng.standard_normal(self.line.shape) * [name not in self.tied for name in self.moving]
        return self.at(self.line + 0.5 * self.at_most(self.units, 1) * noise) if self.moving else self

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        """(configurations, 2 + any): the cases, those among them that the mass at 0 gave, and the `sums`."""
        x = values[:, 0]
        if tabulated := self._tabulated(x):
            (codes, x), shares = tabulated, np.ascontiguousarray(weights)
            weights = np.zeros((len(x) + 1, shares.shape[1]))
            tally.sized(2 * shares.size)(shares, codes, weights)
            weights = weights[:-1]
        elif not (seen := ~np.isnan(x)).all():
            x, weights = x[seen], weights[seen]
        cases, zeros = np.einsum("nk->k", weights), np.zeros(weights.shape[1])
        if self.inflated:
            zero, mass = x == 0, np.exp(self._log_likelihood(np.zeros(1))[0])
            share = np.divide(self.zero_inflation.ravel(), mass, out=zeros.copy(), where=mass > 0).clip(0, 1)
            zeros = share * (zero @ weights)
            if self.domain.whole:
                weights = weights * (1 - zero[:, None] * share)
            else:
                x, weights = x[~zero], weights[~zero]
        sums = partial(derivative_sums, self) if self.sums_derivatives else self.sums
        parts = (sums(x[rows], weights[rows]) for rows in stretches(*weights.shape))
        return np.column_stack([cases, zeros, sum(parts) if self.moving else np.empty((len(cases), 0))])

    def refit(self, statistics: Floats, prior: Any) -> Self:
        cases, zeros, sums = statistics[:, 0], statistics[:, 1], statistics[:, 2:]
        cpd = self
        if self.moving:
            live = ~self._narrow(prior)[:, 0]
            cpd = self.maximise(np.maximum(cases - zeros, 0) * live, sums * live[:, None], prior)
        return cpd.estimate(ZERO_INFLATION, zeros, cases) if self.inflated else cpd

    def collapsed(self, statistics: Floats, prior: Any) -> Flags:
        return self._narrow(prior) & (statistics[:, :1] > 0)

    def cases(self, statistics: Floats) -> Floats:
        return statistics[:, 0].reshape(self.levels().shape)

    def coordinates(self) -> Floats:
        """The line, and then any zero inflation. An angle is a point of the circle, which has no seam."""
        circle = self.line[:, self._angles]
        inflation = PROBABILITY.to_line(self.zero_inflation) if ZERO_INFLATION in self.free else np.empty(0)
        parts = self.line[:, ~self._angles], np.cos(circle), np.sin(circle)
        return np.append(np.hstack(parts), inflation)

    def information(self, cases: Floats) -> Floats:
        own = cases.reshape(-1, 1) / self.at_most(self.units, 1) ** 2 if self.moving else self.line
        parts = own[:, ~self._angles], own[:, self._angles], own[:, self._angles]
        return np.append(np.hstack(parts), 4 * cases if ZERO_INFLATION in self.free else [])

    def moved(self, step: Floats, prior: Any) -> Self:
        cpd, line, angles = self, self.line.copy(), self._angles
        own, rest = np.split(step, [line.size + line[:, angles].size])
        if self.moving:
            plain, cos, sin = np.hsplit(own.reshape(len(line), -1), [(~angles).sum(), len(angles)])
            line[:, ~angles] += np.clip(plain, *np.multiply.outer([-2, 2], self._reach[:, ~angles]))
            line[:, angles] = np.angle(np.exp(1j * line[:, angles]) + cos + 1j * sin)
            cpd = self.at(line)
        if ZERO_INFLATION in self.free:
            inflation = PROBABILITY.from_line(PROBABILITY.to_line(self.zero_inflation.ravel()) + rest)
            cpd = cpd.replace(zero_inflation=self.bounded(ZERO_INFLATION, inflation))
        return cpd

    def free_parameters(self, prior: Any) -> int:
        total = 0
        for name in self.free:
            inside = ~self.structural(name)
            total += int(inside.any() if name in self.tied else inside.sum())
        return total

    def differentiable(self) -> Self:
        return self.replace(sums_derivatives=True)

    def parametrisation(self, statistics: Floats, prior: Any, weight_scale: float) -> Links:
        return Links(self, statistics, prior, weight_scale)

    def prior_derivatives(self, prior: Any) -> Floats:
        """(2, k, p) the first derivatives of `log_prior` on the link scale, and minus the second."""
        return np.zeros((2, *self.line.shape))

    @cached_property
    def _angles(self) -> Flags:
        return np.array([self.declared[name].domain.periodic for name in self.moving], dtype=bool)

    def _narrow(self, floor: Floats) -> Flags:
        """(configurations, 1) where the density has shrunk onto a point, and so is left as it is."""
        if self.domain.whole or not self.moving:
            return np.zeros((self.levels().size, 1), dtype=bool)
        location, width = self._highest
        return np.asarray(width <= 1e-6 * np.sqrt(floor) + 1e-13 * np.abs(location))

    @cached_property
    def _highest(self) -> tuple[Floats, Floats]:
        """(configurations, 1) on the line, where the density is highest among the draws, and 1 over it.

        Quartiles would miss a spike that has heavy tails.
        """
        domain = type(self).domain
        line = domain.to_line(self.draws)
        with np.errstate(all="ignore"):
            logs = self.columns.checked("log_density", self.draws) + np.log(domain.slope(line))
            best = np.nan_to_num(logs, nan=-np.inf).argmax(axis=1, keepdims=True)
            return np.take_along_axis(line, best, 1), np.exp(-np.take_along_axis(logs, best, 1))

    def _tabulated(self, x: Floats) -> tuple[Ints, Floats] | None:
        """Counts repeat, so they are worked out once each: their codes (-1 if missing), and 0, 1, ..."""
        if not self.domain.whole or (most := np.fmax.reduce(x, initial=0)) >= len(x):
            return None
        return np.fmax(x, -1).astype(np.int32), np.arange(most + 1)

    def _log_likelihood(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            logs = np.empty((len(x), self.levels().size))
            for rows in stretches(*logs.shape):
                logs[rows] = self.log_densities(x[rows])
        logs = self.with_zeros(x, logs)
        logs[np.isnan(x)] = 0
        return logs

    def with_zeros(self, x: Floats, logs: Floats) -> Floats:
        """The density's logs (cases, configurations), changed in place to take in any zero inflation."""
        with np.errstate(all="ignore"):
            if np.isnan(logs.sum()):
                logs[np.isnan(logs)] = -np.inf
            if self.inflated:
                zero, inflation = x == 0, self.zero_inflation.ravel()
                logs += np.log1p(-inflation)
                logs[zero] = np.logaddexp(np.log(inflation), logs[zero] if self.domain.whole else -np.inf)
        return logs

    def _each(self) -> list[Self]:
        """A CPD for each configuration."""
        return [self.take(self.levels().ndim, np.array([k])) for k in range(self.levels().size)]

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        plain = self.take(self.levels().ndim, np.arange(self.levels().size))
        with np.errstate(over="ignore", invalid="ignore"):
            mean, variance = plain.replace(zero_inflation=None, inflated=False).mean_and_variance()
            if not self.inflated:
                return mean, variance
            rest = 1 - plain.zero_inflation
            return rest * mean, rest * (variance + plain.zero_inflation * mean**2)


def mixed(means: Floats, variances: Floats, weights: Floats, periodic: bool) -> tuple[Floats, Floats]:
    """(cases,) the moments of mixtures. The parts' moments broadcast against `weights` (cases, parts)."""
    if periodic:
        resultant = (weights * ((1 - variances) * np.exp(1j * means))).sum(axis=1)
        return np.angle(resultant), np.maximum(1 - np.abs(resultant), 0)
    with np.errstate(all="ignore"):  # an impossible configuration's infinite moment is nothing
        mean = np.where(weights > 0, weights * means, 0).sum(axis=1)
        spread = variances + np.nan_to_num(means - mean[:, None], posinf=0, neginf=0) ** 2
        return mean, np.where(weights > 0, weights * spread, 0).sum(axis=1)
