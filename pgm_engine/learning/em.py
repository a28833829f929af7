"""The EM loop (Dempster, Laird and Rubin, 1977), for every kind of model and every family.

The E-step asks an engine for expected statistics, and the M-step asks each CPD to refit itself.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD
from pgm_engine.learning.acceleration import Anderson
from pgm_engine.model.parameter_sets import ParameterSet

Expect = Callable[[Mapping[str, CPD]], tuple[float, Mapping[str, Floats]]]
"""An E-step: from the CPDs by key, to the log-likelihood and each CPD's statistics."""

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
    weight_scale: float = 1.0
    """What turns weights into cases. It is above 1 only if they are shares."""
    watch: Callable[[Run], None] = lambda _: None
    """Is called after each update."""
    revivals: Callable[[Point, Mapping[str, CPD]], Iterable[dict[str, CPD]]] = lambda *_: ()
    """From a point and its update, others to try before it counts as converged."""

    @property
    def margin(self) -> float:
        """How near to the optimum's objective counts as converged."""
        return self.tol * min(self.observations, _MOST_OBSERVATIONS / self.weight_scale)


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
    """The E-step, with the statistics of tied CPDs pooled."""
    log_likelihood, by_key = problem.expect({key: cpds[p.key] for p in problem.sets for key in p.cpd_keys})
    if not log_likelihood > -np.inf:  # a square that overflows gives NaN
        return Point(cpds, {}, -np.inf, -np.inf)
    statistics = {
        p.key: sum((by_key[key] for key in p.cpd_keys[1:]), by_key[p.cpd_keys[0]])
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


class Update:
    """The M-step from where a run stands. Each part is worked out when it is first needed."""

    def __init__(self, problem: Problem, run: Run) -> None:
        self.problem, self.point = problem, run.point
        settled = problem.complete and run.updates > 0
        self.keys = [
            k for k in problem.priors if k not in run.held and not (settled and run.point.cpds[k].one_step)
        ]

    @cached_property
    def cpds(self) -> dict[str, CPD]:
        return maximise(self.problem, self.point, self.keys)

    @cached_property
    def step(self) -> Step:
        return _step(self.point, self.cpds, self.keys)


class Step(NamedTuple):
    """An M-step in coordinates."""

    end: Floats
    change: Floats
    weights: Floats
    """The root of the information in each coordinate."""

    @property
    def gain(self) -> float:
        """About what it adds to the objective."""
        return float(np.square(self.weights * self.change).sum())


def advance(problem: Problem, run: Run, goal: int, enough: Callable[[Run], bool] | None = None) -> None:
    """Update a run until it has converged, made `goal` updates or gone far `enough`.

    With `tol=0` the updates are all plain.
    """
    if run.fell or (run.converged and problem.tol) or run.updates >= goal:
        return
    anderson, begun = Anderson(), run.updates
    while True:
        update, after = Update(problem, run), None
        judged = run.updates and not run.held and (problem.tol or problem.complete)
        if judged and _near_optimum(problem, run.trace[begun:], update.step):
            after = _revive(problem, update) if problem.tol and not problem.complete else None
            run.converged = after is None
        if (run.converged and problem.tol) or run.updates >= goal:
            return
        if after is None and problem.tol and run.updates >= _PLAIN_UPDATES - 1:
            after = _extrapolate(problem, update, anderson)
        if (after := after or _ascend(problem, update)) is None:
            run.fell = True
            return
        stalled = after.objective - run.point.objective <= problem.tol * problem.observations
        run.point = after
        run.trace.append(after.objective)
        if run.held and (stalled or run.updates >= HELD_UPDATES):
            run.held, anderson, begun = (), Anderson(), run.updates - 1
        problem.watch(run)
        if enough and enough(run):
            return


def _extrapolate(problem: Problem, update: Update, anderson: Anderson) -> Point | None:
    """A point beyond the plain update, unless it would lower the objective."""
    if (further := anderson.beyond(*update.step)) is None:
        return None
    after = evaluate(problem, _moved(problem, update.cpds, update.keys, further))
    anderson.report(success := after.objective >= update.point.objective)
    return after if success else None


def _ascend(problem: Problem, update: Update) -> Point | None:
    """A plain update, with numerical M-steps shortened if they overshoot. None if it still falls."""
    point, refit = update.point, update.cpds
    rough = [key for key in update.keys if not refit[key].exact_m_step]
    least = point.objective - _rounding(problem, point.objective)
    after = evaluate(problem, refit)
    if after.objective < least and rough:
        # From the old numbers, since a CPD limits a long move, and so could not come all the way back.
        step, unmoved = _step(point, refit, rough), refit | {key: point.cpds[key] for key in rough}
        for share in (1 / 2, 1 / 4, 1 / 16, 1 / 256):
            after = evaluate(problem, _moved(problem, unmoved, rough, share * step.change))
            if after.objective >= least:
                return after
        after = evaluate(problem, unmoved)
        # To stand still where a step promised more than a nat is a fault, and not convergence.
        if after.objective <= point.objective and step.gain > 1:
            # Unless it does no harm, as on a flat likelihood, and what fell was another set's rounding.
            large = {key: refit[key] for key in rough if _step(point, refit, [key]).gain > 1 / len(rough)}
            if (after := evaluate(problem, after.cpds | large)).objective < least:
                return None
    # Values far from 0 add rounding of their own, which is no fault while it is within the tolerance.
    fall = point.objective - after.objective
    if fall <= max(1000 * _rounding(problem, point.objective), problem.margin):
        return after
    # An ill-conditioned covariance loses more. If its rounding explains the fall, the run stays where it is.
    return point if fall <= 1e-15 * np.square(update.step.weights * update.step.end).sum() else None


def _step(point: Point, refit: Mapping[str, CPD], keys: list[str]) -> Step:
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
    return Step(after, change, np.sqrt(information))


def _moved(problem: Problem, cpds: dict[str, CPD], keys: list[str], step: Floats) -> dict[str, CPD]:
    moved, start = dict(cpds), 0
    for key in keys:
        part = step[start : (start := start + cpds[key].coordinates().size)]
        moved[key] = cpds[key].moved(part, problem.priors[key]) if part.any() else cpds[key]
    return moved


def _near_optimum(problem: Problem, trace: list[float], step: Step) -> bool:
    """Whether what is left to gain is within the margin, judged by EM's next `step` or by the `trace`.

    EM's step gains about |step|^2, and leaves that much divided by the share of the information that is
    observed. The share is unknown, but one case in all is the least that means anything. Along a ridge the
    steps never get so short, and there the gains of two stretches are extrapolated (Aitken).
    """
    scale = max(problem.weight_scale * problem.observations, _MOST_OBSERVATIONS)
    if step.gain <= max(problem.margin / scale, 1e-20 * problem.observations):
        return True
    if len(trace) <= 2 * _WINDOW or not problem.tol:
        return False
    earlier, later = np.diff(trace[-1 - 2 * _WINDOW :: _WINDOW])
    if earlier + later <= _rounding(problem, trace[-1]):
        return True
    return bool(
        later < earlier <= problem.margin and later * earlier / (earlier - later) <= problem.margin / 10
    )


def _revive(problem: Problem, update: Update) -> Point | None:
    """A better point, if EM is only resting while some tiny probability grows back."""
    point, refit = update.point, update.cpds
    for least in (1e-3, 1e-5):
        revived = {key: cpd.revived(point.cpds[key], least) for key, cpd in refit.items()}
        if all(revived[key] is cpd for key, cpd in refit.items()):
            break
        if (trial := evaluate(problem, revived)).objective > point.objective + problem.margin * least:
            return trial
    trials = (evaluate(problem, cpds) for cpds in problem.revivals(point, refit))
    return next(
        (trial for trial in trials if trial.objective > point.objective + 1e-3 * problem.margin), None
    )


def _rounding(problem: Problem, objective: float) -> float:
    return 1e-12 * (abs(objective) + problem.observations)
