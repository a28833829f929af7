"""Structural EM (Friedman, 1997): search for a graph on rows that the last model has completed.

A family that the search tries need not lie in any clique, so its expected counts are estimated, from
exact draws of each row's missing cells.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import gammaln, xlogy

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds.priors import BDeu, Dirichlet
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.junction.engine import Cases
from pgm_engine.inference.tables.rows import row_groups
from pgm_engine.learning.procedure import Settings, fit_coded
from pgm_engine.learning.result import Fit
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Network
from pgm_engine.resources import require_memory

_MAX_ROUNDS = 30
_PATIENCE = 3
"""Rounds without a better graph, after which the search ends."""
_COMPLETED_ROWS = 50_000
"""Small tables have each row completed many times, to make about this many."""
_DRAWS = (2, 50)
_CHUNK_CELLS = 1 << 20


def structural_em(
    data: Dataset,
    arcs: Flags,
    build: Callable[[Flags], Network],
    improve: Callable[[Dataset, Flags], Flags],
    merit: Callable[[Fit], float],
    settings: Settings,
    rng: np.random.Generator,
) -> Network:
    """The network of highest `merit` on the observed cells, with tables that are near their optimum.

    `build` makes a graph's bare network, and `improve` searches from a graph on complete rows.
    """
    rough = replace(settings, max_iter=20, tol=1e-4, restarts=1, progress=False)
    # The prior keeps zeros out of the tables, as EM could never leave one.
    fitted = fit_coded(build(arcs), data, BDeu(), rough)
    best: Network = fitted.model
    top, idle = -np.inf, 0
    for _ in range(_MAX_ROUNDS):
        rows = completed(fitted.model, data, rng, settings.memory_limit)
        assert rows.weights is not None
        # Draws from a model overstate the case for its own arcs, so a stalled search tries with less.
        before, arcs = arcs, improve(replace(rows, weights=0.4**idle * rows.weights), arcs)
        fitted = fit_coded(fit_coded(build(arcs), rows, BDeu(), rough).model, data, BDeu(), rough)
        better = merit(fitted) > top
        if better:
            best, top = fitted.model, merit(fitted)
        idle = 0 if better and ((arcs | arcs.T) != (before | before.T)).any() else idle + 1
        if idle >= _PATIENCE:
            break
    return best


def completed(model: Network, data: Dataset, rng: np.random.Generator, memory_limit: float | None) -> Dataset:
    """Whole rows as they are, and each other as several draws from its posterior that share its weight."""
    factors, gaps = model.derived(Factors), data.codes.min(axis=0) < 0
    weights = np.ones(len(data)) if data.weights is None else data.weights
    draws = int(np.clip(_COMPLETED_ROWS // gaps.sum(), *_DRAWS))
    needed = 3 * draws * data.codes.nbytes + 16 * min(draws * data.codes.size * 4, _CHUNK_CELLS)
    memory_limit = require_memory(needed, memory_limit, "completing the rows")
    gappy = data.take(gaps.nonzero()[0])
    filled = gappy.codes[:, :, None].repeat(draws, axis=2)
    for rows, group in row_groups(factors, gappy, range(len(factors.nodes)), memory_limit):
        plan, places = group.plan, np.arange(len(gappy))[rows]
        engine = group.engine(factors.tables)
        slots, width = plan.slots(group.columns, (), ())[0], len(plan.layout.shapes.cards)
        chunk = max(_CHUNK_CELLS // (draws * width), 1)
        for first in range(0, len(places), chunk):
            codes = group.data.codes[:, first : first + chunk].astype(np.int32, order="C")
            case = Cases(slots, codes, np.empty((codes.shape[1], 0)))
            states = engine.draw(case, rng.random((codes.shape[1], draws, width)))[1]
            for v in plan.uncertain:
                filled[group.columns[v], places[first : first + chunk]] = states[:, :, v]
    codes = np.hstack([data.codes[:, ~gaps], filled.reshape(len(filled), -1)])
    shares = np.concatenate([weights[~gaps], weights[gaps].repeat(draws) / draws])
    return Dataset(data.columns, codes, {}, lambda _: "a completed row", shares)


def cheeseman_stutz(fitted: Fit, cases: float) -> float:
    """An estimate of incomplete data's log marginal likelihood under BDeu, from expected counts."""
    total = fitted.log_likelihood
    for name, cpd in fitted.model.cpds.items():
        posterior = fitted.posterior[name]
        assert isinstance(posterior, Dirichlet)
        counts: Floats = np.maximum(posterior.alpha - fitted.priors[name].alpha, 0)
        cell, row = cases / counts.size, cases / counts.size * counts.shape[-1]
        total += (gammaln(cell + counts) - gammaln(cell) - xlogy(counts, cpd.table)).sum()
        total += (gammaln(row) - gammaln(row + counts.sum(axis=-1))).sum()
    return float(total)
