"""Any Bayesian network as a classifier of one of its variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from pgm_engine.arrays import Floats
from pgm_engine.classifiers.base import ProbabilisticClassifier, Seed, non_negative, sample_weights, seed_of
from pgm_engine.classifiers.features import Features, read_table
from pgm_engine.classifiers.graphical import free_name, log_posteriors, posteriors, pseudo_counts, report
from pgm_engine.cpds.priors import Dirichlet
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.matching import code_table
from pgm_engine.data.reader import Reader, RowReading
from pgm_engine.data.source import Data, Source
from pgm_engine.errors import DataError, ImpossibleEvidenceError, ModelError, PGMError, listing
from pgm_engine.learning.fit import fit
from pgm_engine.learning.result import Fit
from pgm_engine.learning.structure.kinds import Kind
from pgm_engine.learning.structure.raw_table import Bins
from pgm_engine.learning.structure.verbs import learn_structure
from pgm_engine.model import Network
from pgm_engine.model.diagram import chance_network

_SEARCHES = ("search", "ban", "tan")


class NetworkClassifier(ProbabilisticClassifier):
    """Fits a network to `X` and `y`, and predicts its `target` by exact inference.

    Cells and labels may be missing. `network_` is the fitted model.

    Args:
        network: A network, or how to learn one: "search" finds any graph, "ban" one in which the class is a
            parent of every feature, and "tan" one in which the features also form a tree. A given network's
            numbers are the start of EM, its zeros stay zero, and its `fixed` nodes are kept. Columns match
            its nodes by name; those of an array are the nodes that are not hidden, in order.
        target: The node of the classes. In a learned network it has by default the name of `y`.
        alpha: The cases added to each cell of a table that has no prior of its own. By default it is 1 in a
            given network, and a learned one is smoothed as `pgm.learn_structure` does it.
        bins: How a learned network cuts the numeric columns, as in `pgm.learn_structure`. With None
            they are Gaussian.
        structure: Further options of `pgm.learn_structure`, such as {"max_parents": 2}.
        max_iter: The most updates of EM in a given network.
        tol: How near the optimum counts as converged there.
        n_init: The number of starts there.
        random_state: Decides the random starts.

    >>> import pgm_engine as pgm
    >>> cases = pgm.sample(pgm.example("asia"), 2000, seed=0)
    >>> X, y = cases.drop(columns="lung"), cases["lung"]
    >>> NetworkClassifier(pgm.example("asia"), "lung").fit(X, y).score(X, y) > 0.99
    True
    >>> NetworkClassifier("search").fit(X, y).score(X, y) > 0.99
    True
    """

    _takes_unlabelled = True

    def __init__(
        self,
        network: Network | Literal["search", "ban", "tan"] = "search",
        target: str | None = None,
        *,
        alpha: float | None = None,
        bins: Bins = "auto",
        structure: Mapping[str, Any] | None = None,
        max_iter: int = 1000,
        tol: float = 1e-7,
        n_init: int | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.network = network
        self.target = target
        self.alpha = alpha
        self.bins = bins
        self.structure = structure
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if not isinstance(self.network, Network) and self.network not in _SEARCHES:
            raise ModelError(
                f"network must be a Bayesian network, {listing(_SEARCHES)}, not {repr(self.network)[:60]}"
            )
        source = read_table(self, X, reset=True)[0]
        weights = None if sample_weight is None else sample_weights(sample_weight, len(source), source.where)
        labels = pd.Categorical.from_codes(self._classes(y, len(source), source.where), self.classes_)
        if isinstance(self.network, Network):
            fitted = self._fit_given(self.network, source, labels, weights)
        else:
            fitted = self._learn(source, labels, weights, getattr(y, "name", None))
        self.network_ = fitted.model
        states = fitted.model.derived(Vocabulary).states[self.target_]
        self._states = [states.code(label, self.target_) for label in self.classes_]
        if len(set(self._states)) < len(self._states) or min(self._states) < 0:
            raise DataError(
                f"the classes {listing(self.classes_.tolist())} must each be a different state of "
                f"{self.target_!r}: {listing(states.labels)}"
            )
        report(self, fitted)
        self.n_iter_: int = max(self.n_iter_, 1)  # scikit-learn counts a closed form as one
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
        source = replace(read_table(self, X, reset=False)[0], names=self._columns)
        reader = Reader(source, self.network_.nodes, RowReading(ignore=self._ignored), spare=[self.target_])
        return code_table(source, self.network_.derived(Vocabulary), reader.matches[0], lenient=True)

    def _fit_given(self, given: Network, source: Source, labels: ArrayLike, weights: Floats | None) -> Fit:
        if self.structure:
            raise PGMError("structure is for a network that is learned, and this one is given")
        if self.target is None:
            raise PGMError("a network that is given needs a target, which is the node of the classes")
        network = chance_network(given, self.target)
        nodes = network.nodes
        self.target_ = network.derived(Vocabulary).names.name(self.target)
        if not nodes[self.target_].discrete:
            raise ModelError(f"the target {self.target_!r} is continuous, and a class must be discrete")
        if nodes[self.target_].role == "input":
            raise ModelError(f"the target {self.target_!r} is an input, which is given and never modelled")
        shown = [node for node in nodes.values() if not node.hidden and node.name != self.target_]
        wanted = [column for node in shown for column in node.data_columns]
        self._columns, self._ignored = list(getattr(self, "feature_names_in_", wanted)), list[str]()
        if len(self._columns) != len(source.names):
            raise DataError(f"X has {len(source.names)} columns, and the network takes {listing(wanted)}")
        tables = [node for node in nodes.values() if node.discrete and node.role == "chance"]
        free = [node.name for node in tables if node.prior is None and not node.same_as]
        return fit(
            network,
            self._with_target(source, labels),
            pseudo_counts(1 if self.alpha is None else self.alpha, free),
            max_iter=self.max_iter,
            tol=self.tol,
            restarts=self.n_init,
            weights=weights,
            seed=seed_of(self.random_state),
            progress=False,
        )

    def _learn(self, source: Source, labels: ArrayLike, weights: Floats | None, title: object) -> Fit:
        counted = np.arange(len(source)) if weights is None else np.flatnonzero(weights)
        features = Features.of(source, counted)
        self._columns, self.target_ = list(features.names), self.target or free_name(title, features.names)
        options: dict[str, Any] = {"seed": seed_of(self.random_state), "bins": self.bins, "weights": weights}
        if self.alpha is not None:
            options["prior"] = Dirichlet(non_negative(self.alpha, "alpha") + 1)
        options |= self.structure or {}
        kinds = _kinds(features, features.code(source).numbers[counted], options["bins"])
        kinds |= options.get("kinds") or {}
        options["kinds"] = kinds | {self.target_: "category"}
        if self.network == "tan":
            options |= {"method": "tan", "target": self.target_}
        elif self.network == "ban":
            star = [(self.target_, name) for name, kind in kinds.items() if kind != "ignored"]
            options["required"] = [*star, *options.get("required", ())]
        fitted = learn_structure(self._with_target(source, labels), **options)
        self._ignored = [name for name, kind in fitted.kinds.items() if kind == "ignored"]
        return fitted

    def _with_target(self, source: Source, labels: ArrayLike) -> Source:
        if self.target_ in self._columns:
            raise DataError(f"X has a column for the target {self.target_!r}; pass that only as y")
        return replace(source, names=[*self._columns, self.target_], columns=[*source.columns, labels])


def _kinds(features: Features, numbers: Floats, bins: Bins) -> dict[str, Kind]:
    """By the columns' types, as a guess from a few rows' values would differ from fold to fold."""
    kinds: dict[str, Kind] = {v: "category" if own else "ignored" for v, own in features.categories.items()}
    for name, column in zip(features.numeric, numbers.T, strict=True):
        distinct = len(np.unique(column[~np.isnan(column)]))
        if isinstance(bins, Mapping) and name in bins:
            kinds[name] = "binned"
        elif distinct <= 2:  # an indicator, on which a Gaussian would collapse
            kinds[name] = "category" if distinct else "ignored"
        else:
            kinds[name] = "measurement" if isinstance(bins, Mapping | None) else "binned"
    return kinds
