"""Any Bayesian network as a classifier of one of its variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from pgm_engine.arrays import Floats
from pgm_engine.classifiers.base import ProbabilisticClassifier, Seed, sample_weights, seed_of
from pgm_engine.classifiers.features import read_table
from pgm_engine.classifiers.graphical import log_posteriors, posteriors, pseudo_counts, report
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader, RowReading
from pgm_engine.data.source import Data, Source
from pgm_engine.errors import DataError, ImpossibleEvidenceError, ModelError, listing
from pgm_engine.learning.fit import fit
from pgm_engine.model import Network, Node
from pgm_engine.model.diagram import chance_network


class NetworkClassifier(ProbabilisticClassifier):
    """Fits a network's parameters to `X` and `y`, and predicts its `target` by exact inference.

    Columns are matched to nodes by name, as `pgm.fit` matches them; those of an array are the nodes that
    are not hidden, in order. `alpha` cases are added to each cell of a table that has no prior of its own.
    The network's numbers are the start of EM, its zeros stay zero, and its `fixed` nodes are kept. Cells
    and labels may be missing. `network_` is the fitted model.

    >>> import pgm_engine as pgm
    >>> cases = pgm.sample(pgm.example("asia"), 2000, seed=0)
    >>> X, y = cases.drop(columns="lung"), cases["lung"]
    >>> NetworkClassifier(pgm.example("asia"), "lung").fit(X, y).score(X, y) > 0.99
    True
    """

    _takes_unlabelled = True

    def __init__(
        self,
        network: Network,
        target: str,
        *,
        alpha: float = 1.0,
        max_iter: int = 1000,
        tol: float = 1e-7,
        n_init: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.network = network
        self.target = target
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if not isinstance(self.network, Network):
            raise ModelError(f"network must be a Bayesian network, not {repr(self.network)[:60]}")
        network = chance_network(self.network, self.target)
        nodes = network.nodes
        self.target_ = network.derived(Vocabulary).names.name(self.target)
        if not nodes[self.target_].discrete:
            raise ModelError(f"the target {self.target_!r} is continuous, and a class must be discrete")
        if nodes[self.target_].role == "input":
            raise ModelError(f"the target {self.target_!r} is an input, which is given and never modelled")
        source = self._source(X, nodes, reset=True)
        codes = self._classes(y, len(source), source.where)
        labels = pd.Categorical.from_codes(codes, self.classes_)
        table = replace(source, names=[*source.names, self.target_], columns=[*source.columns, labels])
        tables = [node for node in nodes.values() if node.discrete and node.role == "chance"]
        free = [node.name for node in tables if node.prior is None and not node.same_as]
        if sample_weight is not None:
            sample_weight = sample_weights(sample_weight, len(source), source.where)
        fitted = fit(
            network,
            table,
            pseudo_counts(self.alpha, free),
            max_iter=self.max_iter,
            tol=self.tol,
            restarts=self.n_init,
            weights=sample_weight,
            seed=seed_of(self.random_state),
            progress=False,
        )
        self.network_ = fitted.model
        states = fitted.model.derived(Vocabulary).states[self.target_]
        self._states = [states.code(label, self.target_) for label in self.classes_]
        if len(set(self._states)) < len(self._states) or min(self._states) < 0:
            raise DataError(
                f"the classes {listing(self.classes_.tolist())} must each be a different state of "
                f"{self.target_!r}: {listing(states.labels)}"
            )
        report(self, fitted)
        return self

    def predict_proba(self, X: Data) -> Floats:
        """(rows, classes) the target's posterior, among the classes that `y` had."""
        data = self._data(X)
        if len(self._states) < len(self.network_.states[self.target_]):
            return np.exp(self._log_posteriors(data))
        return posteriors(self.network_, data, self.target_)[:, self._states]

    def predict_log_proba(self, X: Data) -> Floats:
        """(rows, classes) its logarithm, which keeps its digits however small the probability."""
        return self._log_posteriors(self._data(X))

    def _log_posteriors(self, data: Dataset) -> Floats:
        logs = log_posteriors(self.network_, data, self.target_)[:, self._states]
        if (best := logs.max(axis=1)).min() == -np.inf:
            raise ImpossibleEvidenceError(
                f"{data.where(int(best.argmin()))}: the model rules out every class that y had"
            )
        return np.asarray(log_softmax(logs, axis=1))

    def _data(self, X: Data) -> Dataset:
        source = self._source(X, self.network.nodes, reset=False)
        reader = Reader(source, self.network_.nodes, RowReading(unseen="missing"), spare=[self.target_])
        return reader.code(self.network_.derived(Vocabulary))

    def _source(self, X: Data, nodes: Mapping[str, Node], reset: bool) -> Source:
        source = read_table(self, X, reset)[0]
        if reset:
            shown = [node for node in nodes.values() if not node.hidden and node.name != self.target_]
            wanted = [column for node in shown for column in node.data_columns]
            self._columns = list(getattr(self, "feature_names_in_", wanted))
            if len(self._columns) != len(source.names):
                raise DataError(f"X has {len(source.names)} columns, and the network takes {listing(wanted)}")
            if self.target_ in self._columns:
                raise DataError(f"X has a column for the target {self.target_!r}; pass that only as y")
        return replace(source, names=self._columns)
