"""Learning a family of numbers from its density and its draws alone.

The M-step is one step of Newton's method (Lange's EM gradient algorithm, 1995). Its statistics are the
first two derivatives of the expected log-density, by differences, which add up like any others.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.cpds.base import Continuous, ratio
from pgm_engine.cpds.domains import PROBABILITY
from pgm_engine.cpds.newton import differences, newton_step, stencil
from pgm_engine.cpds.parametrisation import pooled
from pgm_engine.errors import ModelError

_LEAST = 1e-300
"""A learned rate or probability stays this far from 0, which is left to mean a structural zero."""
_FRACTIONS = np.array([1, 1 / 2, 1 / 4, 1 / 16, 1 / 256, 0])
_CELLS = 1 << 15
"""Cases are taken in stretches whose temporaries stay in the cache."""


class Numerical(Continuous):
    """The part of `Family` that works on the *line*: each free parameter, mapped to any real number.

    Arrays on the line are (configurations, p), for the p parameters in `moving`.
    """

    exact_m_step = False

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """The log-density, or log-mass, of each value. The parameters broadcast against `x`."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Floats:
        """One value for each cell of the parameters, which all have one shape."""

    def sums(self, x: Floats, weights: Floats) -> Floats:
        """(configurations, any) what `maximise` needs of the values (cases,) with weights (cases, k)."""
        return self._differences(_expected(self._on_stencil, x, weights))

    def maximise(self, cases: Floats, sums: Floats, prior: Any) -> Self:
        """The M-step, from each configuration's number of cases (k,) and its `sums`."""
        return self.at(self.line + self._step(sums, cases))

    def guess(self, x: Floats, weights: Floats) -> Self:
        """Rough parameters for values (cases,) with weights (cases, k), on a CPD with one parent axis."""
        cases = weights.sum(axis=0)
        mean = x @ weights / cases
        deviation = np.sqrt(((x[:, None] - mean) ** 2 * weights).sum(axis=0) / cases)
        line = self.domain.to_line(x) @ weights / cases
        tries = np.array([mean, deviation, 1 / (np.abs(mean) + _LEAST), line, 0 * mean + 0.5])
        tries = np.vstack([tries, _quartiles(x, weights)])
        options = [self._allowed(name, tries) for name in self.moving]
        if len(options) > 3:  # too many to try in all combinations
            options = [own[[0, 1, 4]] for own in options]
        drawn = dict(zip(self.moving, np.stack(list(product(*options)), axis=1), strict=True))
        heights = _expected(self.view(drawn), x, weights)
        if np.isnan(heights).all():
            raise ModelError(f"log_density of the family {self.type!r} gives NaN for values in its domain")
        best = np.where(np.isnan(heights), -np.inf, heights).argmax(axis=0)
        rough = self.replace(**{name: values[best, np.arange(len(best))] for name, values in drawn.items()})
        return rough.ascend(lambda view: _expected(view, x, weights), cases, rounds=6)

    def _allowed(self, name: str, values: Floats) -> Floats:
        """With a plain value in place of those that are outside a parameter's range, or on its ends."""
        domain, most = self.declared[name].domain, self.declared[name].most
        inside = (domain.low < values) & (values < min(domain.high, most))
        return np.where(inside, values, min(domain.from_line(np.array(0.5)).item(), most))

    @property
    def moving(self) -> list[str]:
        """The free parameters of the density."""
        return self.free

    def view(self, arrays: Mapping[str, Floats]) -> Self:
        """A stand-in for `log_density` and `draw`. Its parameters are (..., configurations, 1)."""
        arrays = {name: values.ravel() for name, values in self.parameters.items()} | dict(arrays)
        view = object.__new__(type(self))
        vars(view).update({name: values[..., None] for name, values in arrays.items()})
        return view

    def view_of(self, configurations: Ints) -> Self:
        """The `view` with a row for each of some configurations."""
        return self.view({name: values.ravel()[configurations] for name, values in self.parameters.items()})

    def checked(self, method: str, argument: Floats | np.random.Generator) -> Floats:
        """On a `view`, what `log_density` or `draw` returns, with a clear error for the usual mistakes."""
        shapes = [array.shape for array in vars(self).values()]
        shape = np.broadcast_shapes(getattr(argument, "shape", ()), *shapes)
        rule = "Its parameters are NumPy arrays, and it must work on them cell by cell"
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(getattr(self, method)(argument), dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{method} of the family {self.type!r} failed: {error}. {rule}") from error
        if result.shape != shape:
            raise ModelError(
                f"{method} of the family {self.type!r} gave the shape {result.shape}, not {shape}. {rule}"
            )
        return result

    @cached_property
    def columns(self) -> Self:
        """The `view` of its own parameters."""
        return self.view({})

    @cached_property
    def line(self) -> Floats:
        columns = [self.declared[name].domain.to_line(self.parameters[name].ravel()) for name in self.moving]
        return np.array(columns).reshape(len(columns), self.levels().size).T

    def at(self, line: Floats) -> Self:
        """The CPD at a point of the line."""
        return self.replace(**{k: self.bounded(k, x) for k, x in self._from_line(line).items()})

    def bounded(self, name: str, values: Floats) -> Floats:
        """New values (configurations,) of a parameter, in its shape and its range, and with its zeros."""
        old, declared = self.parameters[name], self.declared[name]
        domain, values = declared.domain, np.minimum(values.reshape(old.shape), declared.most)
        if domain.closed:
            inside = np.clip(values, domain.low + _LEAST, np.nextafter(domain.high, -np.inf))
            return np.where(self.structural(name), old, inside)
        return np.remainder(values + np.pi, 2 * np.pi) - np.pi if domain.periodic else values

    def structural(self, name: str) -> Flags:
        """Where a rate or a probability is on an end of its range. That rules values out, so it is kept."""
        values, domain = self.parameters[name], self.declared[name].domain
        rules_out = self.domain.whole or domain == PROBABILITY
        return np.asarray(rules_out & ((values == domain.low) | (values == domain.high)))

    def estimate(self, name: str, above: Floats, below: Floats) -> Self:
        """With a parameter set to the ratio of two sums (configurations,), unless it is fixed."""
        if name in self.fixed:
            return self
        values = ratio(above, below, self.parameters[name].ravel(), name in self.tied)
        return self.replace(**{name: self.bounded(name, values)})

    def newton(self, gradient: Floats, information: Floats) -> Floats:
        """A step on the line, given the gradient (k, p) and the information (k, p, p) there."""
        live = ~self.stuck(gradient) & np.isfinite(information).all(axis=2) & np.isfinite(gradient)
        information = np.where(live[:, :, None] & live[:, None, :], information, 0)
        return newton_step(
            np.where(live, gradient, 0), information, self.at_most(3 * self.units, 2), self._tied
        )

    def stuck(self, gradient: Floats) -> Flags:
        """(k, p) where a parameter is at its `most`, and the gradient (k, p) would take it further."""
        at_most = np.array([self.parameters[k].ravel() >= self.declared[k].most for k in self.moving]).T
        return np.asarray(at_most & (pooled(gradient, self._tied) > 0))

    @property
    def _tied(self) -> Flags:
        return np.array([name in self.tied for name in self.moving])

    def ascend(self, objective: Callable[[Self], Floats], cases: Floats, rounds: int) -> Self:
        """Newton's method with a line search, for a function from a `view` to (..., configurations)."""
        cpd = self
        for _ in range(rounds):
            step = cpd._step(cpd._differences(objective(cpd._on_stencil)), cases)
            heights = objective(cpd.view(cpd._from_line(cpd.line + _FRACTIONS[:, None, None] * step)))
            heights = np.where(np.isnan(heights), -np.inf, heights)
            fractions = _FRACTIONS[(heights.sum(axis=1, keepdims=True) if self.tied else heights).argmax(0)]
            near = (np.abs(step) < 0.1 * cpd.at_most(cpd.units, 1)).all()
            cpd = cpd.at(cpd.line + fractions[:, None] * step)
            if near:
                break
        return cpd

    @cached_property
    def draws(self) -> Floats:
        """(configurations, 64) values, always the same ones, which show the density's place and width."""

        def drawn(count: int) -> tuple[Floats, float]:
            view, rng = object.__new__(type(self)), np.random.default_rng(0)
            vars(view).update({name: x.repeat(count, axis=1) for name, x in vars(self.columns).items()})
            return view.checked("draw", rng), rng.random()

        x, following = drawn(64)
        if (x == x[:, :1]).all() and following == drawn(1)[1] != np.random.default_rng(0).random():
            raise ModelError(
                f"draw of the family {self.type!r} uses one random number for all cells. "
                f"Pass the generator a parameter, or `size=self.{next(iter(self.parameters))}.shape`"
            )
        return type(self).domain.inside(x)

    @cached_property
    def units(self) -> Floats:
        """The step on the line that changes a typical log-density by 1, so that no unit of data matters."""
        x, p = self.draws, len(self.moving)
        spread = self.location_and_scale()[1]
        steps = self.at_most(np.where(np.isinf(self._reach) & (spread > 0), 0.01 * spread, 0.01), 0.1)
        for _ in range(20):
            logs = self.view(self._from_line(self.line + stencil(p)[: p + 1, None] * steps)).checked(
                "log_density", x
            )
            with np.errstate(all="ignore"):
                changes = np.nan_to_num(logs[1:] - logs[0], posinf=0, neginf=0)
                units = (steps / np.sqrt((changes**2).mean(axis=2)).T.clip(1e-8, 1e4)).clip(1e-150, 1e150)
            before, steps = steps, np.maximum(self.at_most(0.01 * units, 0.1), self._resolution)
            if (np.abs(np.log10(steps / before)) < 1.5).all():
                break
        return np.asarray(units)

    def at_most(self, steps: Floats, limit: float) -> Floats:
        """Steps on the line, limited for the parameters that have no unit there."""
        return np.minimum(steps, limit * self._reach)

    @cached_property
    def _reach(self) -> Floats:
        """What is a long step: 1 for a logarithm or an angle, more for a large root, none for a location."""
        reach = np.ones(self.line.shape)
        for i, domain in enumerate(self.declared[name].domain for name in self.moving):
            if domain.low == -np.inf and not domain.periodic:
                reach[:, i] = np.inf
            elif domain.closed:
                reach[:, i] = np.maximum(self.line[:, i] / 2, 1)
        return reach

    @cached_property
    def _resolution(self) -> Floats:
        """The shortest step that rounding does not swamp."""
        return np.asarray(16 * np.spacing(np.maximum(np.abs(self.line), np.isfinite(self._reach))))

    @cached_property
    def spacing(self) -> Floats:
        """As rounding will make it, since the differences are divided by it."""
        return (self.line + np.maximum(self.at_most(1e-3 * self.units, 0.02), self._resolution)) - self.line

    @cached_property
    def _on_stencil(self) -> Self:
        return self.view(self._from_line(self.line + stencil(len(self.moving))[:, None] * self.spacing))

    @property
    def _derivatives(self) -> int:
        """How many `_differences` gives for each configuration."""
        return len(self.moving) * (1 + len(self.moving))

    def _differences(self, values: Floats) -> Floats:
        """(configurations, p + p²) the gradient and the information, from values on the stencil."""
        with np.errstate(all="ignore"):
            gradient, information = differences(values, self.spacing)
        return np.hstack([gradient, information.reshape(len(gradient), -1)])

    def _step(self, derivatives: Floats, cases: Floats) -> Floats:
        p = len(self.moving)
        gradient, information = derivatives[:, :p], derivatives[:, p:].reshape(-1, p, p).copy()
        # Where a density has a kink, as Laplace's has, its bend shows only in the expected information.
        expected, diagonal = cases[:, None] / self.units**2, np.arange(p)
        seen = information[:, diagonal, diagonal]
        information[:, diagonal, diagonal] = np.where(np.abs(seen) < 0.01 * expected, expected, seen)
        return self.newton(gradient, information)

    def _from_line(self, line: Floats) -> dict[str, Floats]:
        return {k: self.declared[k].domain.from_line(line[..., i]) for i, k in enumerate(self.moving)}


def stretches(cases: int, configurations: int) -> list[slice]:
    size = max(_CELLS // configurations, 1)
    return [slice(first, first + size) for first in range(0, max(cases, 1), size)]


def _expected(view: Numerical, x: Floats, weights: Floats) -> Floats:
    """(..., configurations) the weighted sum of the log-densities."""
    with np.errstate(all="ignore"):
        return np.asarray(np.where(weights.T > 0, weights.T * view.checked("log_density", x), 0).sum(axis=-1))


def _quartiles(x: Floats, weights: Floats) -> Floats:
    """(2, k) the median and half of the interquartile range, which outliers do not move."""
    columns = np.broadcast_to(x[:, None], weights.shape)
    low, median, high = np.quantile(columns, [0.25, 0.5, 0.75], 0, weights=weights, method="inverted_cdf")
    return np.array([median, (high - low) / 2])
