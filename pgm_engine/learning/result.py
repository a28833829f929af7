"""What `fit` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import Gaussian
from pgm_engine.cpds.priors import Dirichlet, Prior
from pgm_engine.cpds.regression import without_covariates
from pgm_engine.display import Displayed
from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import DataError, listing, unknown
from pgm_engine.learning.summary import betas, summary, tails
from pgm_engine.learning.uncertainty import Optimum
from pgm_engine.model.node import FIRST

if TYPE_CHECKING:
    from pgm_engine.learning.bootstrap import Bootstrap


class Configurations(Sequence[dict[str, str]]):
    """A list of the parents' labels in some rows. Each is made when it is read, as there may be millions."""

    def __init__(self, parents: Sequence[Axis], marked: Flags) -> None:
        self._parents, self._shape, self._rows = parents, marked.shape, np.flatnonzero(marked)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self[i] for i in range(len(self))[k]]
        codes = np.unravel_index(self._rows[k], self._shape)
        return {name: labels[code] for (name, labels), code in zip(self._parents, codes, strict=True)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and list(other) == list(self)

    def __repr__(self) -> str:
        return f"[{listing(self, 20)}]"


@dataclass(frozen=True, eq=False)
class Fit(Displayed):
    """A fitted model, and how it was reached.

    Mappings are keyed by node name; `name@0` is a dynamic node's step 0.

    Attributes:
        model: The model, with the learned parameters.
        log_likelihood: Of the data under `model`.
        trace: (iterations + 1,) the log-likelihood plus the prior's term, along the best start.
        converged: Whether EM met its tolerance.
        free_parameters: The number that `bic` and `aic` count.
        observations: The rows or steps that have a value, weighted.
        posterior: Each learned parameter's prior, updated by its statistics. It can be the next fit's prior.
        cases: (*parents) the expected number of cases behind each row of each parameter.
        starts: The objective that each start had reached when it ended or was dropped.
        blanked: How many cells each marker of a missing value stood in.
        degenerate: The nodes with a state that has shrunk onto a few values.
        fell: Whether EM stopped short because an update would have lowered the objective.
        separated: The nodes whose numeric parents separate their outcomes, so that the likelihood has no
            maximum.
    """

    model: Any
    log_likelihood: float
    trace: Floats
    converged: bool
    free_parameters: int
    observations: float
    posterior: Mapping[str, Prior]
    cases: Mapping[str, Floats]
    axes: Mapping[str, tuple[Axis, ...]]
    """The names and labels of each parameter's axes: its parents, and then its own."""
    priors: Mapping[str, Any] = field(repr=False)
    """The priors, with full-sized arrays."""
    optimum: Optimum = field(repr=False)
    """What the standard errors are made from. It holds the coded data, which a pickle leaves out."""
    starts: tuple[float, ...] = ()
    blanked: Mapping[str, int] = field(default_factory=dict)
    degenerate: tuple[str, ...] = ()
    fell: bool = False
    separated: tuple[str, ...] = ()
    weight_scale: float = field(default=1.0, repr=False)
    """What turns the weights into cases. It is above 1 only if they are shares."""
    maximum: float | None = field(default=None, repr=False)
    """The maximum of the log-likelihood, if `bic` and `aic` are to use it in place of the model's."""

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    @property
    def bic(self) -> float:
        """-2 log L + k log n. Lower is better, and a degenerate fit's is infinite."""
        return self._penalised(math.log(self.weight_scale * self.observations))

    @property
    def aic(self) -> float:
        """-2 log L + 2 k. Lower is better, and a degenerate fit's is infinite."""
        return self._penalised(2)

    @cached_property
    def unreached(self) -> dict[str, Configurations]:
        """For each node with rows that no data reached, the parents' labels of those rows."""
        cases = {key: n for key, n in self.cases.items() if not n.all()}
        # A table of one state has nothing to learn.
        certain = {p.key for p in self.model.parameter_sets() if p.discrete and len(p.own.labels) == 1}
        return {k: Configurations(self.axes[k][:-1], n <= 0) for k, n in cases.items() if k not in certain}

    @property
    def kept(self) -> list[str]:
        """The Gaussians whose other variances were not learned, only because some variance is 0."""
        kept = []
        for name, node in self.model.nodes.items():
            for key, cpd in (name, node.cpd), (name + FIRST, node.cpd.first):
                base = cpd and without_covariates(cpd)
                if isinstance(base, Gaussian) and base.singular and base.spreads.any():
                    kept += [] if node.fixed or base.names[1] in base.fixed else [key]
        return kept

    @property
    def remarks(self) -> list[str]:
        """What a reader should know before trusting the numbers."""
        rows, cells = sum(map(len, self.unreached.values())), sum(self.blanked.values())
        kept = self.kept
        remarks = {
            "stopped as the objective fell": self.fell,
            f"DEGENERATE: a state of {listing(self.degenerate, 3)} has collapsed": self.degenerate,
            f"SEPARATED: no data limits the coefficients of {listing(self.separated, 3)}": self.separated,
            f"NOT LEARNED: a variance of 0 keeps all the numbers of {listing(kept, 3)}": kept,
            f"no data reached {rows:,} row{'s' * (rows > 1)} of {listing(self.unreached, 3)}": rows,
            f"{listing(self.blanked, 3)} blanked {cells:,} cell{'s' * (cells > 1)}": cells,
        }
        return [remark for remark, applies in remarks.items() if applies]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each number of the model, with its standard error and interval from the observed information.

        Args:
            level: The share of such intervals that should hold the true number.

        Returns:
            A frame with a row for each number. `node`, `parameter`, `given` (the parents' states) and `label`
            (a state or a column) say which it is, and then come `estimate`, `standard_error`, `low`, `high`
            and `note`. A number that is fixed, on a boundary, not identified or degenerate has NaN for its
            error, and the note says so.

        Raises:
            TooLargeError: Unseen values couple more than 2,000 free parameters.
            PGMError: The errors need the data, and the fit has been pickled without them.

        >>> import pgm_engine as pgm
        >>> coin = pgm.Network().with_node("toss", states=["heads", "tails"])
        >>> pgm.fit(coin, ["heads"] * 80 + ["tails"] * 20).summary()["standard_error"].round(3).tolist()
        [0.04, 0.04]
        """
        return self._cautioned(summary(self.optimum, level))

    def bootstrap(self, resamples: int = 200, seed: int | None = 0, level: float = 0.95) -> Bootstrap:
        """Percentile intervals from refits, with their hidden states matched to this fit's.

        Rows or whole sequences are resampled. Fewer than 20 sequences are simulated from the model instead.

        Args:
            resamples: The number of refits.
            seed: Decides the draws.
            level: The share of the refits that each interval holds.

        Returns:
            A `Bootstrap`, with a `summary` shaped as this fit's, the `draws`, and counts of the refits that
            `failed`, were `degenerate` or were `unconverged`.

        Raises:
            PGMError: The data is on Dask, or the fit has been pickled.
            KeyboardInterrupt: Ctrl-C stopped it. The exception's `bootstrap` has the refits so far.
        """
        from pgm_engine.learning.bootstrap import bootstrap

        found = bootstrap(self.optimum, resamples, seed, level)
        return replace(found, summary=self._cautioned(found.summary))

    def intervals(self, name: str, level: float = 0.95) -> pd.DataFrame:
        """A table's posterior, as a Beta for each cell: exact, or matched to the observed information.

        Args:
            name: A learned table's node.
            level: The posterior probability of each interval.

        Returns:
            A frame with each cell's `alpha`, `mean`, and credible interval from `low` to `high`.
        """
        from scipy.special import betaincinv

        tables = {key: prior for key, prior in self.posterior.items() if isinstance(prior, Dirichlet)}
        if name not in tables:
            raise DataError(unknown("learned table", name, tables))
        ends, axes = tails(level), self.axes[name]
        alpha, rest = (x.ravel() for x in betas(self.optimum, name, tables[name]))
        mean, certain = alpha / (alpha + rest), (alpha == 0) | (rest == 0)
        low, high = (np.where(certain, mean, betaincinv(alpha, rest, tail)) for tail in ends)
        index = pd.MultiIndex.from_product([axis.labels for axis in axes], names=[axis.name for axis in axes])
        return pd.DataFrame({"alpha": alpha, "mean": mean, "low": low, "high": high}, index=index)

    def _cautioned(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.converged:
            return frame
        return frame.assign(note=(frame["note"] + "; not converged").str.removeprefix("; "))

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "NOT converged"
        scores = f"log-likelihood {self.log_likelihood:,.3f}, BIC {self.bic:,.3f}"
        return f"<Fit: {'; '.join([f'{scores}, {ending} after {self.iterations} updates', *self.remarks])}>"

    def _penalised(self, each: float) -> float:
        log_likelihood = self.log_likelihood if self.maximum is None else self.maximum
        score = -2 * self.weight_scale * log_likelihood + each * self.free_parameters
        return math.inf if self.degenerate else score


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `fit`.

    Attributes:
        fit: The best `Fit` so far. At a prompt it is `sys.last_value.fit`.
    """

    def __init__(self, fit: Fit) -> None:
        super().__init__("the best fit so far is this exception's .fit; at a prompt, sys.last_value.fit")
        self.fit = fit
