"""The course of one fit: settle the states, bind the priors, make the starts, climb, and report."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from pgm_engine.arrays import Flags
from pgm_engine.chance import generator
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.priors import Estimate, Prior
from pgm_engine.cpds.regression import Regression, without_covariates
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.reader import Reader
from pgm_engine.data.survey import Survey
from pgm_engine.errors import Argument, DataError, ModelError, PGMError, listing, whole_number
from pgm_engine.inference.sizes import parameter_cells
from pgm_engine.inference.zeros import learned_zero_advice
from pgm_engine.learning import acceleration, em
from pgm_engine.learning.backoff import backed_off
from pgm_engine.learning.degeneracy import degenerate
from pgm_engine.learning.hidden_chains import HiddenChains
from pgm_engine.learning.labelling import HiddenVariable, free_to_relabel, hidden_variables
from pgm_engine.learning.priors import Priors, bind_priors, choose_priors
from pgm_engine.learning.progress import watcher
from pgm_engine.learning.race import MOVES, Race, held_sets, twins
from pgm_engine.learning.regressions import (
    centred,
    require_independent,
    separated,
    uncentred,
    unseen_gaussians,
)
from pgm_engine.learning.result import Fit, Interrupted
from pgm_engine.learning.sample import Sample, with_covariates
from pgm_engine.learning.starts import KINDS, Starts
from pgm_engine.learning.steps import EStep, e_step, refuse_start
from pgm_engine.learning.uncertainty import Optimum, Source
from pgm_engine.lowering.givens import given_nodes, scored_rows
from pgm_engine.model import Model
from pgm_engine.model.parameter_sets import ParameterSet
from pgm_engine.resources import require_memory

DEFAULT_STARTS = 16
"""When hidden states have to be found from random numbers."""
_MOST_STARTS = 32
"""If every run ends degenerate, more are made, up to this many."""
_SMALL = 5000
"""With fewer rows, optima are many and updates cheap, so more moves are tried."""
_SHORT = 300
"""With fewer rows, even two states often have a better optimum that few starts lead to."""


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

    def check(self) -> None:
        whole_number(self.max_iter, Argument("max_iter"), 0)
        if not isinstance(self.tol, Real) or not self.tol >= 0:
            raise PGMError(f"tol must be a number, 0 or more, not {self.tol!r}")

    @property
    def patient(self) -> bool:
        """Whether runs may go on to their optima, so that a search among those makes sense."""
        return self.tol > 0 and self.max_iter > 2 * em.HELD_UPDATES


@dataclass(frozen=True)
class DataSummary:
    """What EM needs to know of the data, apart from the E-step."""

    sample: Dataset
    """All of the rows, or enough of them to shape the starts."""
    observations: float
    """The total weight of the rows that have a value."""
    squares: float
    """The total of the squares of those weights."""
    complete: bool
    remote: bool = False
    """Whether the rows are on a cluster."""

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


def summarise(model: Model, data: Dataset) -> DataSummary:
    """`data` has no rows of weight 0, which would shape the starts."""
    seen, weights = scored_rows(model, data), data.weights
    complete = (
        not (data.gappy or data.soft)
        and len(data.columns) + len(data.values) == len(model.nodes)
        and model.kind != "hierarchical"
        and not any(isinstance(node.cpd, NoisyMax) for node in model.nodes.values())
        and not any(np.isnan(values).any() for values in data.values.values())
    )
    data = with_covariates(model, data)
    if weights is None:
        return DataSummary(data, count := float(np.count_nonzero(seen)), count, complete)
    weights = (weights if data.bounds is None else np.repeat(weights, np.diff(data.bounds)))[seen]
    return DataSummary(data, float(weights.sum()), float(weights @ weights), complete)


def fit_coded(model: Model, data: Dataset, prior: Priors = None, settings: Settings = Settings()) -> Fit:
    """As `fit`, for a model with all its states and data that is already coded."""
    data = data.without_weightless()
    return run_em(
        model, partial(e_step, model, data, settings.engine), summarise(model, data), prior, settings
    )


def run_em(
    model: Model, plan: Callable[[float], EStep], data: DataSummary, prior: Priors, settings: Settings
) -> Fit:
    """Bind the priors, make the starts, climb, and report. `plan` makes an E-step within a memory limit."""
    settings.check()
    if not data.observations > 0:
        raise DataError("the data has no values to learn from")
    search = Search(model, plan, data, prior, settings)
    try:
        search.climb()
    except KeyboardInterrupt:
        if search.race.runs:
            raise Interrupted(_result(search, search.race.best)) from None
        raise
    return _result(search, search.best_in_order())


class Search:
    """The starts of one fit, and their race."""

    def __init__(
        self,
        model: Model,
        plan: Callable[[float], EStep],
        data: DataSummary,
        prior: Priors,
        settings: Settings,
    ) -> None:
        self.model, self.plan, self.data, self.settings = model, plan, data, settings
        sets = list(given := model.parameter_sets())
        self._beside_runs(given, 1)
        chosen = choose_priors(given, prior, settings.estimate)
        if settings.fresh:
            sets = [replace(p, given=_blank(p, chosen[p.key], p.keeps_arcs)) for p in given]
        self.sample = sample = Sample(sets, data.sample)
        sets[:] = [centred(p, sample, chosen[p.key]) for p in sets]
        self.source = Source(data, plan, settings, lambda p: _blank(p, chosen[p.key], keep_zeros=True))
        self.starts = Starts(sample, self.source.blank)
        self.chains = HiddenChains(model, sample)
        self.rng = generator(settings.seed)
        self.count = DEFAULT_STARTS if self.starts.luck_matters else 1
        if settings.restarts is not None:
            self.count = whole_number(settings.restarts, "restarts", 1)
        self.step = plan(self._beside_runs(sets, self.count))
        priors = bind_priors(sample, chosen, given)
        self.problem = em.Problem(
            sets, priors, self.step.expect, data.observations, data.complete, settings.tol, data.weight_scale
        )
        self.race = Race(self.problem, settings.max_iter, partial(degenerate, self.problem, sample=sample))
        unseen = sample.latent.difference(data.sample.columns, sample.data.soft)
        self.unseen = unseen and unseen & free_to_relabel(model)
        self.hidden = hidden_variables(self.unseen, sets)

    def climb(self) -> None:
        """Race the starts. By default, go on to more if all collapse, and to moves from the best."""
        settings, problem, race = self.settings, self.problem, self.race
        first = self._start(0, set())
        require_independent(problem, first)
        self.chains.restrict(problem, first)
        perturbed, stuck = twins(problem, self.sample, first)
        if perturbed and settings.restarts is None and self.count == 1:
            self.count = DEFAULT_STARTS
            self.step = self.plan(self._beside_runs(problem.sets, self.count))
            problem.expect = self.step.expect
        held = held_sets(problem) if settings.patient and self.count > 1 else []

        def start(attempt: int) -> em.Run:
            return em.Run(self._start(attempt, perturbed), held)

        def race_up_to(total: int, since: int) -> None:
            race.runs += map(start, range(len(race.runs), total))
            race.climb([run for run in race.runs[since:] if not run.converged])
            race.climb([race.best])

        with watcher(settings.progress, settings.max_iter, self.count) as problem.watch:
            race.runs.append(em.Run(self._start(0, perturbed) if stuck else first, held))
            del first
            if self._is_simple and race.unanimous(start, KINDS):
                race.climb([race.best])
            else:
                race_up_to(self.count, since=len(race.runs) - 1)
            if not self._thorough(self.count):
                return
            if race.degenerate(race.best.point):
                race_up_to(_MOST_STARTS, since=self.count)
            for variable in self.hidden:
                self._shake(variable)

    def best_in_order(self) -> em.Run:
        """The best run, with its hidden states sorted so that their labels do not depend on the seed."""
        best = self.race.best
        cpds = best.point.cpds
        for variable in self.hidden if self.settings.max_iter else ():
            cpds = variable.sorted(self.problem, cpds, self.unseen)
        if cpds is not best.point.cpds and cpds != best.point.cpds:
            best.point = best.point._replace(cpds=cpds, statistics=em.evaluate(self.problem, cpds).statistics)
        return best

    def _shake(self, variable: HiddenVariable) -> None:
        """Try the moves that suit a variable: more of them on small data, and where the starts disagree."""
        rows, states, rng, race = len(self.data.sample), variable.states, self.rng, self.race

        def move(best: em.Point, flags: Mapping[str, Flags], idle: int) -> dict[str, CPD]:
            if variable.transitions and not flags and idle % 3 == 1:
                cpds = variable.rewired(best.cpds, rng)
            else:
                cpds = variable.split_and_merged(best.cpds, flags, rng)
            # As in a start, a state must last through the steps that the data skips.
            steps = self.sample.steps_between
            return variable.slowed(cpds, 3 * steps) if steps > 1 else cpds

        if states > 2 and variable.name in self.starts.left_to_right:
            if variable.blank_children and not race.agreed:
                race.shake(lambda best, *_: variable.shifted(best, rng), 3 if rows < _SMALL else 1)
        elif not variable.blank:
            return
        elif states > 2 and rows * states < _SMALL:
            race.shake(move, min(3 * states - 6, 12))
        elif states > 2 and not race.agreed:
            race.shake(move, 1)
        elif (states > 2 and rows < _SMALL) or (self._is_simple and rows < _SHORT):
            race.shake(lambda best, *_: variable.perturbed(best.cpds, rng), 1)

    @property
    def _is_simple(self) -> bool:
        """Whether all that is hidden is one of two states, so that there may well be just one optimum."""
        states = [variable.states for variable in self.hidden]
        return self._thorough(self.count) and len(self.sample.latent) == 1 and states == [2]

    def _thorough(self, starts: int) -> bool:
        return self.settings.patient and self.settings.restarts is None and starts > 1

    def _start(self, attempt: int, perturbed: set[str]) -> em.Point:
        cpds = self.chains.started(self.starts.make(self.rng, attempt, perturbed), self.rng)
        point = em.evaluate(self.problem, cpds)
        if point.objective == -np.inf:
            model, rules_out = self.model.with_parameters(cpds), self.step.first_impossible
            place = rules_out(model)
            refuse_start(place and place + learned_zero_advice(model, lambda opened: not rules_out(opened)))
        return point

    def _beside_runs(self, sets: list[ParameterSet], starts: int) -> float:
        """What is left of the memory limit for the E-step, or a refusal.

        Each run holds its numbers and their statistics, and the one that is advancing several copies more.
        """
        cells = sum(math.prod(p.shape) * self._row_cells(p) for p in sets)
        advice = "Fewer restarts need less." if starts > 1 else ""
        if self._thorough(starts):
            starts = MOVES + (starts if all(p.discrete for p in sets) else _MOST_STARTS)
        accelerated = self.settings.tol > 0 and not self.data.complete
        copies = 12 + 2 * starts + accelerated * (8 + 4 * acceleration.MEMORY)
        return require_memory(
            8 * copies * cells, self.settings.memory_limit, f"learning {cells:,} numbers", advice
        )

    def _row_cells(self, p: ParameterSet) -> int:
        if p.discrete and not isinstance(p.given, Regression):
            return len(p.own.labels) * (1 + sum(len(labels) for _, labels in p.causes))
        return parameter_cells(self.model.nodes[p.variables[0]]) + 2


def _blank(p: ParameterSet, prior: Prior | None, keep_zeros: bool) -> CPD:
    """A set's CPD without the numbers that a fit would learn."""
    cpd = p.given if p.fixed else p.given.forgotten(prior)
    if keep_zeros and isinstance(table := without_covariates(p.given), Table | NoisyMax) and table.complete:
        return cpd.replace(allowed=table.support)
    return cpd


def _result(search: Search, best: em.Run) -> Fit:
    race, problem, point = search.race, search.problem, best.point
    cpds, priors, learned = dict(point.cpds), problem.priors, [p for p in problem.sets if not p.fixed]
    cases = {p.key: cpds[p.key].cases(point.statistics[p.key]) for p in learned}
    posterior = {}
    for p in learned:
        statistics = point.statistics[p.key]
        if after := cpds[p.key].posterior(statistics, priors[p.key]):
            posterior[p.key] = replace(after, labels=p.labels)
        if best.updates:  # it should not keep the noise of its start
            cpds[p.key] = backed_off(p, cpds[p.key], statistics, priors[p.key], problem.weight_scale)
    cpds = {key: cpd.settled() if isinstance(cpd, Regression) else cpd for key, cpd in cpds.items()}
    model = search.model.with_parameters({key: uncentred(cpd) for key, cpd in cpds.items()})
    collapsed, data = race.degenerate(point), search.data.sample
    # A numeric parent is seen wherever it matters, unless it and its child are Gaussian.
    unseen = unseen_gaussians(model, data, sampled=search.data.remote and not search.data.complete)
    givens = {n.name for n in model.derived(given_nodes) if n.role == "input" or not n.discrete}
    whole = (frozenset(data.columns) - data.gappy | givens) - unseen
    return Fit(
        model=model,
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
        degenerate=tuple(collapsed),
        fell=best.fell,
        separated=separated(problem, point) if best.converged else (),
        weight_scale=problem.weight_scale,
        optimum=Optimum(
            model,
            cpds,
            point.statistics,
            priors,
            collapsed,
            problem.weight_scale,
            whole,
            frozenset(search.sample.data.soft),
            search.source,
        ),
    )
