"""How many hidden states the data supports."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pgm_engine.cpds.regression import COEFFICIENTS, without_covariates
from pgm_engine.cpds.stationary import STATIONARY, StationaryTable
from pgm_engine.data.reader import ExperimentReading
from pgm_engine.data.source import Data
from pgm_engine.display import Displayed
from pgm_engine.errors import PGMError, listing, unknown, whole_number, wrong_kind
from pgm_engine.learning.fit import fit
from pgm_engine.learning.result import Fit
from pgm_engine.model.diagram import chance_network
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node_numbers import INITIAL, INITIAL_SUPPORT, fixed_throughout, options_of
from pgm_engine.options import takes


@dataclass(frozen=True, eq=False)
class StateCounts(Displayed):
    """A fit for each number of states."""

    fits: Mapping[int, Fit]

    @property
    def best(self) -> Fit:
        """The fit with the lowest BIC, among those that are not degenerate."""
        if all(fitted.degenerate for fitted in self.fits.values()):
            nodes = listing(next(iter(self.fits.values())).degenerate)
            raise PGMError(
                f"every fit is degenerate, as a state of {nodes} shrinks onto a few values. Try fewer "
                "states, tie the spread, give it a prior, or use a family that suits tied values"
            )
        return min(self.fits.values(), key=lambda fitted: fitted.bic)

    @property
    def table(self) -> pd.DataFrame:
        columns = ["log_likelihood", "free_parameters", "bic", "aic", "converged", "degenerate"]
        rows = [[getattr(fitted, column) for column in columns] for fitted in self.fits.values()]
        table = pd.DataFrame(rows, pd.Index(list(self.fits), name="states"), columns)
        return table.astype({"degenerate": bool})

    def __repr__(self) -> str:
        table = self.table
        best = (
            "none, as all are degenerate" if table["degenerate"].all() else f"{table['bic'].idxmin()} states"
        )
        return f"{table}\nlowest BIC: {best}"


@takes(ExperimentReading, passed_to=fit)
def compare_states(
    model: Any, data: Data, counts: Iterable[int], node: str | None = None, **options: Any
) -> StateCounts:
    """Fit the model with each number of states for a hidden node, to compare them by BIC.

    The node and its children are learned afresh.

    Args:
        model: A Bayesian or dynamic network.
        data: A table: a frame, a mapping of columns, an array, or the path of a CSV, Parquet or Excel file.
            For a dynamic model it is a sequence, and a list holds several.
        counts: The numbers of states to try.
        node: The hidden node. It may be left out if there is only one.
        **options: Those of `fit`, such as `prior`, `restarts` and the following.

    Returns:
        `StateCounts`, with each count's `Fit` in `fits`, and the `best`.

    Raises:
        ModelError: The model is of another kind.
        PGMError: `node` is not hidden, or is left out though the model has not just one hidden node.
        DataError: The data does not fit the model.
        TooLargeError: The job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> series = pgm.sample(pgm.example("regimes"), 1000, seed=0)["return"].to_numpy()
    >>> len(pgm.compare_states(pgm.blank_hmm(2, "gaussian"), series, [1, 2, 3]).best.model.states["state"])
    2
    """
    if not isinstance(model := chance_network(model), DirectedModel):
        raise wrong_kind("compare_states", "a network or a dynamic one", model.kind)
    hidden = [name for name, spec in model.nodes.items() if spec.hidden and spec.discrete]
    if node is None and len(hidden) != 1:
        raise PGMError(
            f"name the node whose states to count; the hidden ones are {listing(hidden) or 'none'}"
        )
    node = hidden[0] if node is None else node
    if node not in hidden:
        raise PGMError(unknown("hidden node", node, hidden))
    if node in (options.get("likelihood") or ()):
        raise PGMError(f"a likelihood of {node!r} settles how many states it has")
    changes: dict[str, dict[str, Any]] = {}
    for name, spec in model.nodes.items():
        if name == node or (not spec.same_as and any(parent.name == node for parent in spec.parents)):
            keys = [
                *without_covariates(spec.cpd).declared,
                INITIAL,
                INITIAL_SUPPORT,
                "support",
                "fixed",
                COEFFICIENTS,
            ]
            changes[name] = dict.fromkeys(keys) | options_of(spec.cpd)
            if not (spec.discrete or spec.columns):
                changes[name] |= fixed_throughout(without_covariates(spec.cpd))
            if isinstance(spec.cpd, StationaryTable):
                changes[name][INITIAL] = STATIONARY
            elif spec.cpd.first and spec.numeric_parents:  # its first steps are still to be scored
                changes[name][INITIAL] = {}
            if not isinstance(spec.prior, float):
                changes[name]["prior"] = None
    counts = (
        [whole_number(k, "a number of states", 1) for k in counts] if isinstance(counts, Iterable) else []
    )
    if not counts:
        raise PGMError("counts lists the numbers of states to try, such as range(1, 6)")
    fits = {}
    for count in counts:
        changes[node] |= {"states": range(count), "cuts": None, "bounds": None}
        fits[count] = fit(model.with_nodes(changes), data, **options)
    return StateCounts(fits)
