"""What `fit` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats
from pgm_engine.cpds.priors import Dirichlet, Prior
from pgm_engine.errors import DataError, unknown
from pgm_engine.model.base import Displayed
from pgm_engine.model.nesting import Axis


@dataclass(frozen=True, eq=False)
class Fit(Displayed):
    """A fitted model, and how it was reached.

    Mappings are keyed by node name; `name@0` is a dynamic node's step 0.
    """

    model: Any
    log_likelihood: float
    """Of the data under `model`."""
    trace: Floats
    """(iterations + 1,) the log-likelihood plus the prior's term, after each update of the best start."""
    converged: bool
    free_parameters: int
    observations: float
    """The rows or steps that have a value, weighted."""
    posterior: Mapping[str, Prior]
    """Each learned parameter's prior, updated by its expected statistics. It can be the next fit's prior."""
    cases: Mapping[str, Floats]
    """(*parents) the expected number of cases behind each row."""
    axes: Mapping[str, tuple[Axis, ...]]
    """The names and labels of each parameter's axes: its parents, and then its own."""
    priors: Mapping[str, Any] = field(repr=False)
    """The priors, with full-sized arrays."""
    starts: tuple[float, ...] = ()
    """The objective that each start had reached when it ended or was dropped."""
    blanked: Mapping[str, int] = field(default_factory=dict)
    """How many cells each marker of a missing value, such as `NA`, stood in."""

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    @property
    def bic(self) -> float:
        """-2 log L + k log n. Lower is better."""
        return -2 * self.log_likelihood + self.free_parameters * math.log(self.observations)

    @property
    def aic(self) -> float:
        """-2 log L + 2 k. Lower is better."""
        return -2 * self.log_likelihood + 2 * self.free_parameters

    @cached_property
    def unreached(self) -> dict[str, list[dict[str, str]]]:
        """For each node with rows that no data reached, the parents' labels of those rows."""
        return {
            key: [
                {name: labels[i] for (name, labels), i in zip(self.axes[key], row, strict=False)}
                for row in rows
            ]
            for key, cases in self.cases.items()
            if (rows := np.argwhere(cases <= 0).tolist())
        }

    def intervals(self, name: str, level: float = 0.95) -> pd.DataFrame:
        """A table's posterior: each cell's `alpha`, `mean`, and credible interval from `low` to `high`."""
        tables = {key: prior for key, prior in self.posterior.items() if isinstance(prior, Dirichlet)}
        if name not in tables:
            raise DataError(unknown("learned table", name, tables))
        dirichlet, axes = tables[name], self.axes[name]
        columns = zip(
            ("alpha", "mean", "low", "high"),
            (dirichlet.alpha, dirichlet.mean, *dirichlet.interval(level)),
            strict=True,
        )
        index = pd.MultiIndex.from_product([axis.labels for axis in axes], names=[axis.name for axis in axes])
        return pd.DataFrame({column: values.ravel() for column, values in columns}, index=index)

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "NOT converged"
        scores = f"log-likelihood {self.log_likelihood:,.3f}, BIC {self.bic:,.3f}"
        return f"<Fit: {scores}, {ending} after {self.iterations} updates>"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `fit`. The best fit so far is in `.fit`; at a prompt, in `sys.last_value.fit`."""

    def __init__(self, fit: Fit) -> None:
        super().__init__("the best fit so far is this exception's .fit; at a prompt, sys.last_value.fit")
        self.fit = fit
