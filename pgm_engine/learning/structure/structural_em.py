"""Structural EM (Friedman, 1997): search for a graph on rows that the last model has completed.

A family that the search tries need not lie in any clique, so its expected statistics are estimated, from
exact draws of each row's missing cells.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds.priors import BDeu, Dirichlet
from pgm_engine.data.dataset import Dataset
from pgm_engine.learning.procedure import Settings, fit_coded
from pgm_engine.learning.result import Fit
from pgm_engine.learning.structure.completion import completed
from pgm_engine.learning.structure.graph_fit import GraphFit
from pgm_engine.model import Network

_MAX_ROUNDS = 30
_PATIENCE = 3
"""Rounds without a better graph, after which the search ends."""


def structural_em(
    data: Dataset,
    arcs: Flags,
    build: Callable[[Flags, Dataset], GraphFit],
    improve: Callable[[Dataset, Flags], Flags],
    merit: Callable[[Fit], float],
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Flags, Network]:
    """The graph of highest `merit` on the observed cells, and its network with numbers near their optimum.

    `build` fits a graph in closed form, and `improve` searches from a graph on complete rows.
    """
    rough = replace(settings, max_iter=20, tol=1e-4, restarts=1, progress=False)

    def fit(arcs: Flags, rows: Dataset) -> Fit:
        start = build(arcs, rows)
        # The prior keeps zeros out of the tables, as EM could never leave one.
        tables = {name: BDeu() for name, states in start.model.states.items() if states}
        return fit_coded(start.model, data, start.priors(smooth=True) | tables, rough)

    fitted = fit(arcs, data)
    best, top, idle = (arcs, fitted.model), -np.inf, 0
    for _ in range(_MAX_ROUNDS):
        rows = completed(fitted.model, data, rng, settings.memory_limit)[0]
        assert rows.weights is not None
        # Draws from a model overstate the case for its own arcs, so a stalled search tries with less.
        before, arcs = arcs, improve(replace(rows, weights=0.4**idle * rows.weights), arcs)
        fitted = fit(arcs, rows)
        better = merit(fitted) > top
        if better:
            best, top = (arcs, fitted.model), merit(fitted)
        idle = 0 if better and ((arcs | arcs.T) != (before | before.T)).any() else idle + 1
        if idle >= _PATIENCE:
            break
    return best


def cheeseman_stutz(fitted: Fit, cases: float) -> float:
    """An estimate of incomplete data's log marginal likelihood under BDeu, from expected counts."""
    from scipy.special import gammaln, xlogy

    total = fitted.log_likelihood
    for name, cpd in fitted.model.cpds.items():
        posterior = fitted.posterior[name]
        assert isinstance(posterior, Dirichlet)
        counts: Floats = np.maximum(posterior.alpha - fitted.priors[name].alpha, 0)
        cell, row = cases / counts.size, cases / counts.size * counts.shape[-1]
        total += (gammaln(cell + counts) - gammaln(cell) - xlogy(counts, cpd.table)).sum()
        total += (gammaln(row) - gammaln(row + counts.sum(axis=-1))).sum()
    return float(total)
