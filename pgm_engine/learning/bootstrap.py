"""The bootstrap of a fit: refit it to data that is drawn anew, and see how far each number moves."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.chance import generator
from pgm_engine.cpds import CPD
from pgm_engine.cpds.parametrisation import BOUNDARY, FIXED, Notes
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.evidence import read_findings
from pgm_engine.data.labels import Vocabulary
from pgm_engine.errors import ModelError, PGMError, TooLargeError, whole_number
from pgm_engine.inference.sampling.inputs import redrawn
from pgm_engine.inference.sampling.runs import draw_sequences
from pgm_engine.inference.simulation import needs_simulation
from pgm_engine.learning import em
from pgm_engine.learning.backoff import backed_off
from pgm_engine.learning.degeneracy import degenerate
from pgm_engine.learning.labelling import free_to_relabel, hidden_variables, matched
from pgm_engine.learning.progress import counter
from pgm_engine.learning.regressions import uncentred
from pgm_engine.learning.sample import Sample
from pgm_engine.learning.steps import e_step
from pgm_engine.learning.summary import Listing, tails
from pgm_engine.learning.uncertainty import Optimum, numbers
from pgm_engine.model import DynamicNetwork, Model
from pgm_engine.model.parameter_sets import ParameterSet
from pgm_engine.resources import require_memory

FEW_SEQUENCES = 20
"""With fewer, resampling them says too little, so they are simulated."""


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """What `Fit.bootstrap` returns.

    Attributes:
        summary: As `Fit.summary`, with the deviation and the percentiles of the draws.
        draws: (refits, rows of `summary`) each sound refit's numbers. One that it had no data for is NaN.
        parametric: Whether the data was simulated from the fit, and not resampled.
        failed: How many refits were left out because EM could not go on, or the simulation exploded.
        degenerate: How many were left out because a state collapsed.
        unconverged: How many of the draws are from refits that reached `max_iter`.
    """

    summary: pd.DataFrame
    draws: Floats = field(repr=False)
    parametric: bool
    failed: int = 0
    degenerate: int = 0
    unconverged: int = 0

    @property
    def caption(self) -> str:
        """How the refits went, in words."""
        return _caption(len(self.draws), self.parametric, self.failed, self.degenerate, self.unconverged)

    def __repr__(self) -> str:
        return f"{self.summary!r}\n{self.caption}"


class BootstrapInterrupted(KeyboardInterrupt):
    """Ctrl-C during a bootstrap. Its `bootstrap` has the refits so far."""

    def __init__(self, bootstrap: Bootstrap) -> None:
        super().__init__("the refits so far are this exception's .bootstrap")
        self.bootstrap = bootstrap


class Refits:
    """A fit made again, from where it ended, to data that is drawn anew."""

    def __init__(self, optimum: Optimum, resamples: int, seed: int | None) -> None:
        self.optimum, self.source = optimum, optimum.require_source()
        self.resamples, self.rng = whole_number(resamples, "resamples", 2), generator(seed)
        self.kept, self.outcomes = 0, Counter[str]()
        data, self.complete = self.source.data.sample, self.source.data.complete
        if self.source.data.remote:
            raise PGMError(
                "a bootstrap needs its data on this machine, and this fit's is on Dask; compute it "
                "first, or use the fit's summary()"
            )
        units = len(data) if data.bounds is None else len(data.bounds) - 1
        self.weights = weights = np.ones(units) if data.weights is None else data.weights
        self.cases = cases = min(max(round(weights.sum() * optimum.weight_scale), 1), 2**62)
        self.parametric = data.bounds is not None and cases < FEW_SEQUENCES
        if self.parametric and (data.soft or data.intervened):
            what = "likelihoods" if data.soft else "interventions"
            raise PGMError(
                f"{what} cannot be simulated, so a bootstrap needs {FEW_SEQUENCES} sequences or more"
            )
        if self.parametric and data.weights is not None:  # each case is simulated by itself
            copies = np.maximum(np.rint(weights * cases / weights.sum()), 1).astype(int)
            data = replace(
                data.take_sequences(np.repeat(np.arange(units), copies)),
                weights=np.repeat(weights / copies, copies),
            )
        self.data, self._blank = data, [replace(p, given=self.source.blank(p)) for p in optimum.sets.values()]

    @property
    def caption(self) -> str:
        """How the refits went, in words."""
        return _caption(self.kept, self.parametric, **self.outcomes)

    def run(self, record: Callable[[em.Point], None], width: int, keep_degenerate: bool = False) -> None:
        """Hand each sound refit to `record`, which keeps `width` numbers of it."""
        optimum, data, settings, sets = self.optimum, self.data, self.source.settings, self.optimum.sets
        size = data.codes.nbytes + sum(x.nbytes for x in (*data.values.values(), *data.soft.values()))
        needed = 32 * self.resamples * width + 3 * size + 32 * len(data)
        memory_limit = require_memory(needed, settings.memory_limit, f"{self.resamples:,} refits")
        blank = self._blank
        fitted, sample = {key: p.given for key, p in sets.items()}, Sample(blank, data)
        hidden = hidden_variables(
            sample.latent.difference(data.columns, data.soft) & free_to_relabel(optimum.model), blank
        )
        start = {key: p.given if p.fixed else p.given.opened() for key, p in sets.items()}

        def refit() -> None:
            try:
                drawn = self._drawn(memory_limit)
            except ModelError:  # a count that feeds on its own past explodes in some runs
                self.outcomes["failed"] += 1
                if self.outcomes["failed"] == self.resamples:
                    raise
                return
            step = e_step(optimum.model, drawn, settings.engine, memory_limit)
            run = em.Run(em.evaluate(problem := optimum.problem(step), start))
            if possible := run.point.objective > -np.inf:
                em.advance(problem, run, settings.max_iter)
            if run.fell or not possible:
                self.outcomes["failed"] += 1
            elif (
                not keep_degenerate
                and degenerate(problem, run.point, sample).keys() - optimum.degenerate.keys()
            ):
                self.outcomes["degenerate"] += 1
            else:
                cpds = matched(hidden, problem, run.point.cpds, fitted)
                record(run.point if cpds is run.point.cpds else em.evaluate(problem, cpds))
                self.kept += 1
                self.outcomes["unconverged"] += not run.converged

        with counter(settings.progress, self.resamples, "bootstrap") as done:
            for k in range(self.resamples):
                refit()
                done(k + 1)

    def model(self, point: em.Point) -> Model:
        """A refit's model. A row that it had no data for is backed off, or it would seem never to vary."""
        optimum, cpds = self.optimum, dict(point.cpds)
        for p in (p for p in self._blank if not p.fixed):
            cpd, prior = cpds[p.key], optimum.priors[p.key]
            cpds[p.key] = backed_off(p, cpd, point.statistics[p.key], prior, optimum.weight_scale)
        return optimum.model.with_parameters({key: uncentred(cpd) for key, cpd in cpds.items()})

    def _drawn(self, memory_limit: float | None) -> Dataset:
        if self.parametric:
            return simulated(self.optimum.model, self.data, self.rng, memory_limit)
        total = self.weights.sum()
        counts = self.rng.multinomial(self.cases, self.weights / total)
        return replace(self.data, weights=counts * (total / self.cases)).without_weightless()


def _caption(kept: int, parametric: bool, failed: int = 0, degenerate: int = 0, unconverged: int = 0) -> str:
    return (
        f"{kept:,} refits to {'simulated' if parametric else 'resampled'} data, of which "
        f"{unconverged:,} did not converge; {failed:,} more failed and {degenerate:,} degenerated"
    )


def bootstrap(optimum: Optimum, resamples: int, seed: int | None, level: float) -> Bootstrap:
    """As `Fit.bootstrap`."""
    ends, refits, rows = tails(level), Refits(optimum, resamples, seed), Listing(optimum.sets.values())
    frame, notes, draws = rows.frame, _notes(optimum, rows), list[Floats]()

    def result() -> Bootstrap:
        table = np.reshape(draws, (len(draws), len(frame)))
        return Bootstrap(_summary(frame, table, notes, ends), table, refits.parametric, **refits.outcomes)

    try:
        refits.run(lambda point: draws.append(rows.column(partial(_draw, point))), len(frame))
    except KeyboardInterrupt:
        raise BootstrapInterrupted(result()) from None
    return result()


def simulated(model: Model, data: Dataset, rng: np.random.Generator, memory_limit: float | None) -> Dataset:
    """Sequences from the model, with the lengths, the gaps, the inputs and the given steps of `data`."""
    assert data.bounds is not None
    codes, values = data.codes.copy(), {v: own.copy() for v, own in data.values.items() if v in model.nodes}

    def copy(rows: Ints | slice, states: Mapping[str, Ints], drawn: Mapping[str, Floats]) -> None:
        for name, column in data.columns.items():
            codes[column, rows] = np.where(codes[column, rows] == MISSING, MISSING, states[name])
        for name, own in values.items():
            own[rows] = np.where(np.isnan(own[rows]), np.nan, drawn[name])

    if isinstance(model, DynamicNetwork) and model.derived(needs_simulation):
        again = redrawn(model, data, rng, memory_limit)
        copy(slice(None), {name: again.column(name) for name in again.columns}, again.values)
        return replace(data, codes=codes, values=values)
    lengths, nothing = np.diff(data.bounds), read_findings(model.derived(Vocabulary), None, None, None)
    for length in np.unique(lengths[lengths > 0]).tolist():
        starts = data.bounds[:-1][lengths == length]
        states, drawn, _ = draw_sequences(model, length, len(starts), nothing, rng, 0, memory_limit)
        copy((starts[:, None] + np.arange(length)).ravel(), states, drawn)
    return replace(data, codes=codes, values=values)


def _draw(point: em.Point, p: ParameterSet) -> Floats:
    """(k, q) a refit's numbers. An angle is taken on the turn that is nearest to the fit's."""
    cpd: CPD = point.cpds[p.key]
    if p.fixed:
        return numbers(p, cpd)
    reached, parts = cpd.cases(point.statistics[p.key]).reshape(-1, 1) > 0, []
    for new, old in zip(cpd.estimates(p.own), p.given.estimates(p.own), strict=True):
        values = np.unwrap([old.values, new.values], axis=0)[1] if new.domain.periodic else new.values
        parts.append(np.where(reached | (new.parameter in cpd.tied), values, np.nan))
    return np.hstack(parts)


def _notes(optimum: Optimum, rows: Listing) -> Notes:
    """Refits start from the fit, so a number that is not identified would stay put and look precise."""
    try:
        errors = optimum.errors()
    except TooLargeError:
        return rows.column(lambda p: np.full(numbers(p, p.given).shape, FIXED if p.fixed else ""))
    return rows.column(lambda p: errors[p.key].notes)


def _summary(frame: pd.DataFrame, draws: Floats, notes: Notes, ends: Floats) -> pd.DataFrame:
    draws = np.vstack([draws, np.full(len(frame), np.nan)])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of columns with no draws
        deviations, (low, high) = np.nanstd(draws, axis=0, ddof=1), np.nanquantile(draws, ends, axis=0)
    size = np.abs(frame["estimate"].to_numpy())
    moves = high - low > np.where(notes == BOUNDARY, 1e-6 * (1 + size), 1e-14 * size)
    notes = np.where((notes == "") & ~moves, "did not vary", notes)
    deviations, low, high = np.where(moves & np.isin(notes, ["", BOUNDARY]), [deviations, low, high], np.nan)
    return frame.assign(standard_error=deviations, low=low, high=high, note=notes)
