"""The EM loop (Dempster, Laird and Rubin, 1977), for every kind of model.

The E-step asks an engine for expected statistics, and the M-step asks each CPD to refit itself.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Gaussian
from pgm_engine.cpds.gaussian_fit import collapsed
from pgm_engine.learning.parameters import Parameter

Expect = Callable[[Mapping[str, CPD]], tuple[float, Mapping[str, Floats]]]
"""An E-step: from a CPD for each site, to the log-likelihood and each site's statistics."""

_ROUNDS = (20, 60, 180)
"""After this many updates, the worse half of the starts is dropped."""
HELD_UPDATES = 180


@dataclass
class Problem:
    """What to learn, and from what."""

    parameters: list[Parameter]
    priors: Mapping[str, Any]
    """Bound priors, for the parameters that are not fixed."""
    expect: Expect
    observations: float
    complete: bool
    """Whether nothing is missing, so that one update reaches the optimum."""


class Point(NamedTuple):
    """Parameters, and what the E-step found under them."""

    cpds: dict[str, CPD]
    statistics: dict[str, Floats]
    log_likelihood: float
    trace: tuple[float, ...]
    converged: bool = False
    held: tuple[str, ...] = ()
    """Parameters that are left as they are until the others stall, or for HELD_UPDATES updates."""

    @property
    def updates(self) -> int:
        return len(self.trace) - 1


def evaluate(problem: Problem, cpds: dict[str, CPD], trace: tuple[float, ...] = ()) -> Point:
    """The E-step, with the statistics of tied sites pooled."""
    log_likelihood, found = problem.expect(
        {site: cpds[p.key] for p in problem.parameters for site in p.sites}
    )
    if not log_likelihood > -np.inf:  # a square that overflows gives NaN
        return Point(cpds, {}, -np.inf, (*trace, -np.inf))
    statistics = {
        p.key: sum((found[site] for site in p.sites[1:]), found[p.sites[0]])
        for p in problem.parameters
        if not p.fixed
    }
    objective = log_likelihood + sum(cpds[key].log_prior(prior) for key, prior in problem.priors.items())
    return Point(cpds, statistics, log_likelihood, (*trace, objective))


def update(problem: Problem, point: Point, tol: float) -> Point:
    """One M-step, and the E-step that measures it."""
    cpds = _maximise(problem, point) | {key: point.cpds[key] for key in point.held}
    after = evaluate(problem, cpds, point.trace)
    if problem.complete:  # only a Gaussian's centring can have cost digits
        again = _maximise(problem, after, Gaussian)
        settled = all(
            _alike(cpd, after.cpds[key]) for key, cpd in again.items() if cpd is not after.cpds[key]
        )
        if settled:
            return after._replace(converged=True)
    stalled = tol > 0 and after.trace[-1] - after.trace[-2] <= tol * problem.observations
    if point.held:
        return after if stalled or after.updates >= HELD_UPDATES else after._replace(held=point.held)
    return after._replace(converged=stalled)


def climb(
    problem: Problem, runs: list[Point], max_iter: int, tol: float, watch: Callable[[Point], None]
) -> None:
    """Advance the runs in place, giving up on the poorer ones as they fall behind."""
    alive = list(range(len(runs)))
    for goal in (*(updates for updates in _ROUNDS if updates < max_iter), max_iter):
        for k in alive:
            while runs[k].updates < goal and not (runs[k].converged and tol > 0):
                runs[k] = update(problem, runs[k], tol)
                watch(runs[k])
        alive = sorted(alive, key=lambda k: merit(problem, runs[k]), reverse=True)[: max(len(alive) // 2, 2)]
    # A run that was dropped leads only if the others have since collapsed, and it must then be finished.
    while runs[k := best_run(problem, runs)].updates < max_iter and not runs[k].converged:
        runs[k] = update(problem, runs[k], tol)
        watch(runs[k])


def best_run(problem: Problem, runs: list[Point]) -> int:
    return max(range(len(runs)), key=lambda k: merit(problem, runs[k]))


def merit(problem: Problem, point: Point) -> tuple[bool, float]:
    """Runs rank by their objective, except that a Gaussian shrunk onto a point is no real optimum."""
    gaussians = [
        (cpd, problem.priors[key])
        for key, cpd in point.cpds.items()
        if isinstance(cpd, Gaussian) and key in problem.priors
    ]
    return not any(collapsed(cpd.spreads, prior.floor) for cpd, prior in gaussians), point.trace[-1]


def _maximise(problem: Problem, point: Point, family: type[CPD] = CPD) -> dict[str, CPD]:
    return point.cpds | {
        key: point.cpds[key].refit(point.statistics[key], prior)
        for key, prior in problem.priors.items()
        if isinstance(point.cpds[key], family)
    }


def _alike(a: Any, b: Any) -> bool:
    return bool(
        np.abs(a.spreads - b.spreads).max() <= 1e-10 * np.abs(a.spreads).max()
        and np.allclose(a.spreads, b.spreads, 1e-6, 0)
    )
