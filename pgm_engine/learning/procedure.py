"""The course of one fit: settle the states, bind the priors, make the starts, climb, and report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.chance import generator
from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.cpds.priors import Estimate, Normal, Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.reader import Reader
from pgm_engine.data.survey import Survey
from pgm_engine.errors import DataError, ModelError, PGMError, listing, whole_number
from pgm_engine.learning import em
from pgm_engine.learning.kinds import parameters_of, with_parameters
from pgm_engine.learning.labelling import free_to_relabel, sort_states
from pgm_engine.learning.parameters import Parameter
from pgm_engine.learning.priors import bind, choose_priors
from pgm_engine.learning.progress import watcher
from pgm_engine.learning.reach import without_echoes
from pgm_engine.learning.result import Fit, Interrupted
from pgm_engine.learning.starts import Starts
from pgm_engine.learning.steps import EStep, e_step, refuse_start
from pgm_engine.model import Model
from pgm_engine.model.base import require_model
from pgm_engine.model.nesting import Axis
from pgm_engine.model.node import FIRST

DEFAULT_STARTS = 16
"""When hidden states have to be found from random numbers."""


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
    complete: bool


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
    data = data.without_weightless()  # or they would shape the starts and the floors
    seen, weights = data.observed_rows(), data.weights
    if weights is not None and data.bounds is not None:
        weights = np.repeat(weights, np.diff(data.bounds))
    complete = (
        not data.gappy
        and len(data.columns) + len(data.values) == len(model.nodes)
        and model.kind != "hierarchical"
        and not any(np.isnan(values).any() for values in data.values.values())
    )
    return Summary(data, float(np.count_nonzero(seen) if weights is None else weights[seen].sum()), complete)


def fit_coded(model: Model, data: Dataset, prior: Any = None, settings: Settings = Settings()) -> Fit:
    """As `fit`, for a model with all its states and data that is already coded."""
    parameters = parameters_of(model)
    return run_em(
        model,
        parameters,
        e_step(model, data, settings.engine, settings.memory_limit),
        summarise(model, data),
        prior,
        settings,
    )


def run_em(
    model: Model, given: list[Parameter], step: EStep, data: Summary, prior: Any, settings: Settings
) -> Fit:
    """Bind the priors, make the starts, climb, and report on the best run."""
    max_iter = whole_number(settings.max_iter, "max_iter", 0)
    if not isinstance(settings.tol, Real) or not settings.tol >= 0:
        raise PGMError(f"tol must be a number, 0 or more, not {settings.tol!r}")
    if not data.observations > 0:
        raise DataError("the data has no values to learn from")
    chosen = choose_priors(given, prior, settings.estimate)
    parameters = [_forgotten(p, chosen[p.key]) for p in given] if settings.fresh else given
    starts, rng = Starts(parameters, data.sample), generator(settings.seed)
    priors, expert = {}, _expert(given)
    for p in parameters:
        if not p.fixed:
            floor = starts.floor(p) if isinstance(p.given, Gaussian) else None
            priors[p.key] = bind(p, chosen[p.key], floor, expert)
    problem = em.Problem(parameters, priors, step.expect, data.observations, data.complete)
    count = DEFAULT_STARTS if starts.luck_matters and not data.complete else 1
    count = count if settings.restarts is None else whole_number(settings.restarts, "restarts", 1)

    # One sequence's step 0 would settle on a state for good before the states have found their meanings.
    patient = count > 1 and settings.tol > 0 and max_iter > 2 * em.HELD_UPDATES
    held = tuple(p.key for p in parameters if patient and p.key == p.owner + FIRST and not p.given.complete)

    runs: list[em.Point] = []
    try:
        with watcher(settings.progress, max_iter, count) as watch:
            for attempt in range(count):
                cpds = starts.make(rng, attempt, priors)
                runs.append(em.evaluate(problem, cpds)._replace(held=held))
                if runs[-1].log_likelihood == -np.inf:
                    refuse_start(step.first_impossible(with_parameters(model, cpds)))
            em.climb(problem, runs, max_iter, settings.tol, watch)
    except KeyboardInterrupt:
        if runs:
            raise Interrupted(_result(model, problem, runs)) from None
        raise
    if not data.complete and max_iter:
        k = em.best_run(problem, runs)
        unseen = starts.latent.difference(data.sample.columns) & free_to_relabel(model)
        runs[k] = _in_order(problem, runs[k], unseen)
        if runs[k].converged:
            runs[k] = without_echoes(problem, runs[k], data.sample)
    return _result(model, problem, runs)


def _in_order(problem: em.Problem, run: em.Point, unseen: set[str]) -> em.Point:
    """With the hidden states relabelled, so that they do not depend on the seed."""
    cpds = sort_states(problem.parameters, problem.priors, run.cpds, unseen)
    if cpds == run.cpds:
        return run
    return run._replace(cpds=cpds, statistics=em.evaluate(problem, cpds).statistics)


def _forgotten(p: Parameter, prior: Prior | None) -> Parameter:
    """For a fresh start. A variance that the prior takes as known is kept."""
    if isinstance(prior, Normal) and prior.known_variance and isinstance(p.given, Gaussian):
        return p.forgotten(["mean"])
    return p.forgotten(p.given.names)


def _expert(own: list[Parameter]) -> Callable[[Model | None, Parameter], Floats]:
    """Finds a parameter's table in an expert's model, or for None among `own`. Each model is listed once."""
    listed: dict[int, dict[str, Parameter]] = {}

    def table(expert: Model | None, p: Parameter) -> Floats:
        if id(expert) not in listed:
            listed[id(expert)] = {
                q.key: q for q in (own if expert is None else parameters_of(require_model(expert)))
            }
        theirs = listed[id(expert)].get(p.key)
        if theirs is None or not isinstance(theirs.given, Table) or not theirs.given.complete:
            raise PGMError("the expert's model has no table for it")
        if (theirs.parents, theirs.own) != (p.parents, p.own):
            raise PGMError("the expert's table has other parents or states, or has them in another order")
        return theirs.given.table

    return table


def _result(model: Model, problem: em.Problem, runs: list[em.Point]) -> Fit:
    best = runs[em.best_run(problem, runs)]
    cpds: dict[str, CPD] = dict(best.cpds)
    learned = [p for p in problem.parameters if not p.fixed]
    cases = {p.key: cpds[p.key].cases(best.statistics[p.key]) for p in learned}
    for p in learned:
        cpd, prior = cpds[p.key], problem.priors[p.key]
        if isinstance(cpd, Table) and not cases[p.key].all():
            # A row that nothing reached should not keep the noise of its start.
            plain = Table(p.support / p.support.sum(axis=-1, keepdims=True))
            rest = (p.given if p.given.complete else plain).refit(np.zeros(cpd.table.shape), prior)
            assert isinstance(rest, Table)
            cpds[p.key] = Table(np.where(cases[p.key][..., None] > 0, cpd.table, rest.table))
    axes = {p.key: (*p.parents, Axis(p.owner, p.own)) for p in learned}
    posterior = {key: best.cpds[key].posterior(best.statistics[key], problem.priors[key]) for key in axes}
    return Fit(
        model=with_parameters(model, cpds),
        log_likelihood=best.log_likelihood,
        trace=np.array(best.trace),
        converged=best.converged,
        free_parameters=sum(cpds[key].free_parameters(prior) for key, prior in problem.priors.items()),
        observations=problem.observations,
        posterior={p.key: replace(posterior[p.key], labels=p.labels) for p in learned},
        cases=cases,
        axes=axes,
        priors=problem.priors,
        starts=tuple(run.trace[-1] for run in runs),
    )
