"""The course of one fit: settle the states, bind the priors, make the starts, climb, and report."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from pgm_engine.chance import generator
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.priors import Estimate, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.reader import Reader
from pgm_engine.data.survey import Survey
from pgm_engine.errors import DataError, ModelError, PGMError, listing, whole_number
from pgm_engine.learning import acceleration, em
from pgm_engine.learning.backoff import BackOff
from pgm_engine.learning.degeneracy import degenerate
from pgm_engine.learning.labelling import HiddenVariable, free_to_relabel
from pgm_engine.learning.priors import Priors, bind_priors, choose_priors
from pgm_engine.learning.progress import watcher
from pgm_engine.learning.race import Race, held_sets, twins
from pgm_engine.learning.result import Fit, Interrupted
from pgm_engine.learning.sample import Sample
from pgm_engine.learning.starts import Starts
from pgm_engine.learning.steps import EStep, e_step, refuse_start
from pgm_engine.model import Model
from pgm_engine.model.parameter_sets import ParameterSet
from pgm_engine.resources import require_memory

DEFAULT_STARTS = 16
"""When hidden states have to be found from random numbers."""
_MOST_STARTS = 32
"""While every run ends degenerate, more are made, up to this many."""
_SMALL = 5000
"""With fewer rows times states than this, optima are many and updates cheap, so more moves are tried."""


@dataclass(frozen=True)
class Settings:
    """The options of `fit` that remain once the data is coded."""

    estimate: Estimate | None = None
    max_iter: int = 1000
    tol: float = 1e-7
    restarts: int | None = None
    fresh: bool = False
    engine: str = "auto"
    seed: int | None = 0
    progress: bool | None = None
    memory_limit: float | None = None


@dataclass(frozen=True)
class Summary:
    """What EM needs to know of the data, apart from the E-step."""

    sample: Dataset
    """All of the rows, or enough of them to shape the starts."""
    observations: float
    """The total weight of the rows that have a value."""
    squares: float
    """The total of the squares of those weights."""
    complete: bool

    @property
    def weight_scale(self) -> float:
        """What turns weights into cases: 1 for counts, and for shares what gives Kish's effective number."""
        return max(self.observations / self.squares, 1.0) if self.squares else 1.0


def with_states(model: Any, reader: Reader | Survey) -> Any:
    """Check that every node has a column or is hidden, and give nodes without states those of the data."""
    if model.kind == "markov":
        raise ModelError("fit takes a Bayesian network or a dynamic model, and this is a Markov network")
    absent = [
        c for node in model.nodes.values() if node.observed for c in node.data_columns if not reader.has(c)
    ]
    if absent:
        columns = listing(reader.names, 30)
        raise DataError(
            f"the data has no column for {listing(absent)}; its columns are {columns or 'none'}. "
            "Mark a node that is never observed with 'hidden: true'"
        )
    groups: dict[str, list[str]] = {}
    for node in model.nodes.values():
        if node.lacks_states:
            groups.setdefault(node.same_as or node.name, []).append(node.name)
    for name, members in groups.items():
        if not any(map(reader.has, members)):
            raise ModelError(
                f"node {name!r} is hidden, so the data cannot give its states; list them in the model"
            )
    found = {name: reader.states(*members) for name, members in groups.items()}
    return model.with_nodes({name: {"states": states} for name, states in found.items()}) if found else model


def summarise(model: Model, data: Dataset) -> Summary:
    """`data` has no rows of weight 0, which would shape the starts."""
    seen, weights = data.observed_rows(), data.weights
    complete = (
        not data.gappy
        and len(data.columns) + len(data.values) == len(model.nodes)
        and model.kind != "hierarchical"
        and not any(np.isnan(values).any() for values in data.values.values())
    )
    if weights is None:
        return Summary(data, count := float(np.count_nonzero(seen)), count, complete)
    weights = (weights if data.bounds is None else np.repeat(weights, np.diff(data.bounds)))[seen]
    return Summary(data, float(weights.sum()), float(weights @ weights), complete)


def fit_coded(model: Model, data: Dataset, prior: Priors = None, settings: Settings = Settings()) -> Fit:
    """As `fit`, for a model with all its states and data that is already coded."""
    data, sets = data.without_weightless(), model.parameter_sets()
    _require_memory(sets, 1, False, settings)
    step = e_step(model, data, settings.engine, settings.memory_limit)
    return run_em(model, sets, step, summarise(model, data), prior, settings)


def run_em(
    model: Model, given: list[ParameterSet], step: EStep, data: Summary, prior: Priors, settings: Settings
) -> Fit:
    """Bind the priors, make the starts, climb, and report on the best run."""
    max_iter = whole_number(settings.max_iter, "max_iter", 0)
    if not isinstance(settings.tol, Real) or not settings.tol >= 0:
        raise PGMError(f"tol must be a number, 0 or more, not {settings.tol!r}")
    if not data.observations > 0:
        raise DataError("the data has no values to learn from")
    chosen = choose_priors(given, prior, settings.estimate)
    sets = (
        [replace(p, given=_blank(p, chosen[p.key], p.keeps_arcs)) for p in given] if settings.fresh else given
    )
    sample, rng = Sample(sets, data.sample), generator(settings.seed)
    starts = Starts(sample, lambda p: _blank(p, chosen[p.key], keep_zeros=True))
    count = DEFAULT_STARTS if starts.luck_matters else 1
    count = count if settings.restarts is None else whole_number(settings.restarts, "restarts", 1)
    _require_memory(sets, count, settings.tol > 0 and not data.complete, settings)
    priors = bind_priors(sample, chosen, given)
    problem = em.Problem(sets, priors, step.expect, data.observations, data.complete, settings.tol)
    race = Race(problem, max_iter, lambda point: degenerate(problem, point, sample, data.weight_scale))
    patient = settings.tol > 0 and max_iter > 2 * em.HELD_UPDATES
    unseen = (
        sample.latent.difference(data.sample.columns) & free_to_relabel(model) if sample.latent else set()
    )
    hidden = [HiddenVariable(name, sets) for name in sorted(unseen)]

    def start(attempt: int, perturbed: set[str]) -> em.Point:
        point = em.evaluate(problem, cpds := starts.make(rng, attempt, perturbed))
        if point.objective == -np.inf:
            refuse_start(step.first_impossible(model.with_parameters(cpds)))
        return point

    try:
        first = start(0, set())
        perturbed, stuck = twins(problem, sample, first)
        if perturbed and settings.restarts is None:
            _require_memory(sets, count := DEFAULT_STARTS, True, settings)
        with watcher(settings.progress, max_iter, count) as problem.watch:
            held = held_sets(problem) if patient and count > 1 else []
            race.runs.append(em.Run(start(0, perturbed) if stuck else first, held))
            del first
            race.runs += (em.Run(start(attempt, perturbed), held) for attempt in range(1, count))
            race.climb(race.runs)
            thorough = patient and settings.restarts is None and count > 1
            while thorough and len(race.runs) < _MOST_STARTS and race.degenerate(race.best.point):
                race.runs += [em.Run(start(len(race.runs) + k, perturbed), held) for k in range(count)]
                race.climb(race.runs[-count:])
            for variable in hidden if thorough else ():
                if variable.blank and variable.states > 2:
                    small = len(data.sample) * variable.states < _SMALL
                    race.split_and_merge(variable, min(7 * variable.states - 18, 12) if small else 1, rng)
    except KeyboardInterrupt:
        if race.runs:
            raise Interrupted(_result(model, race, race.best, data)) from None
        raise
    best = race.best
    cpds = best.point.cpds
    for variable in hidden if max_iter else ():  # so that the labels do not depend on the seed
        cpds = variable.sorted(problem, cpds, unseen)
    if cpds is not best.point.cpds and cpds != best.point.cpds:
        best.point = best.point._replace(cpds=cpds, statistics=em.evaluate(problem, cpds).statistics)
    return _result(model, race, best, data)


def _blank(p: ParameterSet, prior: Prior | None, keep_zeros: bool) -> CPD:
    """A set's CPD without the numbers that a fit would learn."""
    cpd = p.given if p.fixed else p.given.forgotten(prior)
    if keep_zeros and isinstance(p.given, Table) and p.given.complete:
        return cpd.replace(allowed=p.given.support)
    return cpd


def _require_memory(sets: list[ParameterSet], starts: int, accelerated: bool, settings: Settings) -> None:
    """Each run holds its numbers and their statistics, and the one that is advancing several copies more."""
    cells = sum(math.prod(p.shape) * (len(p.own.labels) + (0 if p.discrete else 4)) for p in sets)
    copies = 12 + 2 * (starts + 8 * (starts > 1)) + accelerated * (8 + 4 * acceleration.MEMORY)
    advice = "Fewer restarts need less." if starts > 1 else ""
    require_memory(8 * copies * cells, settings.memory_limit, f"learning {cells:,} numbers", advice)


def _result(model: Model, race: Race, best: em.Run, data: Summary) -> Fit:
    problem, point = race.problem, best.point
    cpds, priors, learned = dict(point.cpds), problem.priors, [p for p in problem.sets if not p.fixed]
    cases = {p.key: cpds[p.key].cases(point.statistics[p.key]) for p in learned}
    posterior = {}
    for p in learned:
        cpd, reached = cpds[p.key], cases[p.key] > 0
        if after := cpd.posterior(point.statistics[p.key], priors[p.key]):
            posterior[p.key] = replace(after, labels=p.labels)
        if not reached.all() and best.updates:  # it should not keep the noise of its start
            rows = cpd.parameters[cpd.free[0]].reshape(reached.size, -1)
            average = (
                BackOff(cases[p.key], rows, 1 / data.weight_scale)
                if reached.any()
                else np.ones_like
                if p.discrete
                else np.copy
            )
            cpds[p.key] = cpd.backed_off(~reached, average, p.given, priors[p.key])
    return Fit(
        model=model.with_parameters(cpds),
        log_likelihood=point.log_likelihood,
        trace=np.array(best.trace),
        converged=best.converged,
        free_parameters=sum(cpds[key].free_parameters(prior) for key, prior in priors.items()),
        observations=problem.observations,
        posterior=posterior,
        cases=cases,
        axes={p.key: (*p.parents, p.own) for p in learned},
        priors=priors,
        starts=tuple(run.point.objective for run in race.runs),
        degenerate=tuple(race.degenerate(point)),
        fell=best.fell,
        weight_scale=data.weight_scale,
    )
