"""The EM loop (Dempster, Laird and Rubin, 1977), for every kind of model and every family.

The E-step asks an engine for expected statistics, and the M-step asks each CPD to refit itself.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD
from pgm_engine.learning.acceleration import Anderson
from pgm_engine.model.parameter_sets import ParameterSet

Expect = Callable[[Mapping[str, CPD]], tuple[float, Mapping[str, Floats]]]
"""An E-step: from a CPD for each site, to the log-likelihood and each site's statistics."""

HELD_UPDATES = 60
_PLAIN_UPDATES = 3
"""The first updates are far from linear, and settle which optimum a start belongs to."""
_WINDOW = 6
_MOST_OBSERVATIONS = 10_000
"""`tol` counts for no more than this many, since a rare column may be all that informs a parameter."""


@dataclass
class Problem:
    """What to learn, and from what."""

    sets: list[ParameterSet]
    priors: Mapping[str, Any]
    """Bound priors, for the sets that are not fixed."""
    expect: Expect
    observations: float
    complete: bool
    """Whether nothing is missing, so that the statistics of a table never change."""
    tol: float
    watch: Callable[[Run], None] = lambda _: None
    """Is called after each update."""

    @property
    def margin(self) -> float:
        """How near to the optimum's objective counts as converged."""
        return self.tol * min(self.observations, _MOST_OBSERVATIONS)


class Point(NamedTuple):
    """Parameters, and what the E-step found under them."""

    cpds: dict[str, CPD]
    statistics: dict[str, Floats]
    log_likelihood: float
    objective: float
    """With the prior's term."""


@dataclass
class Run:
    """EM from one start."""

    point: Point
    held: Collection[str] = ()
    """Sets that are left as they are until the others stall, or for HELD_UPDATES updates."""
    trace: list[float] = field(default_factory=list)
    converged: bool = False
    fell: bool = False
    """Whether it stopped because an update would have lowered the objective, which is a fault."""

    def __post_init__(self) -> None:
        self.trace.append(self.point.objective)

    @property
    def updates(self) -> int:
        return len(self.trace) - 1


def evaluate(problem: Problem, cpds: dict[str, CPD]) -> Point:
    """The E-step, with the statistics of tied sites pooled."""
    log_likelihood, by_site = problem.expect({site: cpds[p.key] for p in problem.sets for site in p.sites})
    if not log_likelihood > -np.inf:  # a square that overflows gives NaN
        return Point(cpds, {}, -np.inf, -np.inf)
    statistics = {
        p.key: sum((by_site[site] for site in p.sites[1:]), by_site[p.sites[0]])
        for p in problem.sets
        if not p.fixed
    }
    log_prior = sum(cpds[key].log_prior(prior) for key, prior in problem.priors.items())
    return Point(cpds, statistics, log_likelihood, log_likelihood + log_prior)


def maximise(problem: Problem, point: Point, keys: Collection[str]) -> dict[str, CPD]:
    """The M-step of some of the sets."""
    return point.cpds | {
        key: point.cpds[key].refit(point.statistics[key], problem.priors[key]) for key in keys
    }


def advance(problem: Problem, run: Run, goal: int) -> None:
    """Update a run until it has converged or has made `goal` updates. With `tol=0` they are all plain."""
    anderson, begun = Anderson(), run.updates
    while (
        not run.fell and not (run.converged and problem.tol) and (run.updates < goal or begun < run.updates)
    ):
        point, judged = run.point, run.updates > 0 and (problem.tol > 0 or problem.complete)
        settled = problem.complete and run.updates > 0
        keys = [k for k in problem.priors if k not in run.held and not (settled and point.cpds[k].one_step)]
        if run.updates >= goal and not judged:
            return
        refit, trial = maximise(problem, point, keys), None
        if judged:
            updated, change, weights = _change(point, refit, keys)
            if not run.held and _near_optimum(problem, run.trace[begun:], weights * change):
                trial = _revive(problem, point, refit) if problem.tol and not problem.complete else None
                run.converged = trial is None
                if run.converged and problem.tol:
                    return
            if run.updates >= goal:
                return
            if trial is None and problem.tol and run.updates >= _PLAIN_UPDATES - 1:
                step = anderson.beyond(updated, change, weights)
                if step is not None:
                    trial = evaluate(problem, _moved(problem, refit, keys, step))
                    anderson.report(trial.objective >= point.objective)
        if trial is None or trial.objective < point.objective:
            trial = _ascend(problem, point, refit, keys)
        if trial is None:
            run.fell = True
            return
        run.point = trial
        run.trace.append(trial.objective)
        stalled = trial.objective - point.objective <= problem.tol * problem.observations
        if run.held and (stalled or run.updates >= HELD_UPDATES):
            run.held, anderson, begun = (), Anderson(), run.updates - 1
        problem.watch(run)


def _ascend(problem: Problem, point: Point, refit: dict[str, CPD], keys: list[str]) -> Point | None:
    """A plain update, with numerical M-steps shortened if they overshoot. None if it still falls."""
    rough = [key for key in keys if not refit[key].exact_m_step]
    least = point.objective - _rounding(problem, point.objective) * (1 if rough else 1000)
    after = evaluate(problem, refit)
    if after.objective < least and rough:
        back = -_change(point, refit, rough)[1]
        for share in (1 / 2, 3 / 4, 15 / 16, 255 / 256):
            if (after := evaluate(problem, _moved(problem, refit, rough, share * back))).objective >= least:
                return after
        after = evaluate(problem, refit | {key: point.cpds[key] for key in rough})
    return after if after.objective >= point.objective - 1000 * _rounding(problem, point.objective) else None


def _change(point: Point, refit: Mapping[str, CPD], keys: list[str]) -> tuple[Floats, Floats, Floats]:
    """The coordinates after an M-step, how it changed them, and the root of the information in each."""
    parts = [
        (
            refit[k].coordinates(),
            point.cpds[k].coordinates(),
            refit[k].information(refit[k].cases(point.statistics[k])),
        )
        for k in keys
    ]
    after, before, information = np.hstack([np.empty((3, 0)), *parts])
    change = after - before
    change[np.abs(change) <= 1e-15 * np.abs(after)] = 0
    return after, change, np.sqrt(information)


def _moved(problem: Problem, cpds: dict[str, CPD], keys: list[str], step: Floats) -> dict[str, CPD]:
    moved, start = dict(cpds), 0
    for key in keys:
        part = step[start : (start := start + cpds[key].coordinates().size)]
        moved[key] = cpds[key].moved(part, problem.priors[key]) if part.any() else cpds[key]
    return moved


def _near_optimum(problem: Problem, trace: list[float], step: Floats) -> bool:
    """Whether what is left to gain is within the margin, judged by EM's next `step` or by the `trace`.

    EM's step gains about |step|^2, and leaves that much divided by the share of the information that is
    observed. The share is unknown, but one case in all is the least that means anything. Along a ridge the
    steps never get so short, and there the gains of two stretches are extrapolated (Aitken).
    """
    scale = max(problem.observations, _MOST_OBSERVATIONS)
    if np.square(step).sum() <= max(problem.margin / scale, 1e-20 * problem.observations):
        return True
    if len(trace) <= 2 * _WINDOW or not problem.tol:
        return False
    earlier, later = np.diff(trace[-1 - 2 * _WINDOW :: _WINDOW])
    if earlier + later <= _rounding(problem, trace[-1]):
        return True
    return bool(
        later < earlier <= problem.margin and later * earlier / (earlier - later) <= problem.margin / 10
    )


def _revive(problem: Problem, point: Point, refit: dict[str, CPD]) -> Point | None:
    """A better point, if EM is only resting while some tiny probability grows back."""
    for least in (1e-3, 1e-5):
        revived = {key: cpd.revived(point.cpds[key], least) for key, cpd in refit.items()}
        if all(revived[key] is cpd for key, cpd in refit.items()):
            break
        if (trial := evaluate(problem, revived)).objective > point.objective + problem.margin * least:
            return trial
    return None


def _rounding(problem: Problem, objective: float) -> float:
    return 1e-12 * (abs(objective) + problem.observations)
