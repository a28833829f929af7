"""What the classifiers that model P(x, y) with a network of their own share."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from pgm_engine.arrays import Flags, Floats
from pgm_engine.classifiers.base import Examples, ProbabilisticClassifier
from pgm_engine.classifiers.features import read_rows
from pgm_engine.classifiers.graphical import (
    dataset,
    free_name,
    pseudo_counts,
    report,
    vector_name,
)
from pgm_engine.cpds import Table
from pgm_engine.cpds.priors import Prior
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.source import Data
from pgm_engine.learning.procedure import Settings, fit_coded
from pgm_engine.model import Network, Node


class Generative(ProbabilisticClassifier):
    """A network with the class as its root, named `target_`. Rows with no label join in through EM."""

    alpha: float
    max_iter: int
    tol: float
    _model: Network
    _takes_unlabelled = True

    def _data(self, X: Data) -> Dataset:
        rows = read_rows(self, X, reset=False)
        if self._idle.any():
            rows = rows._replace(numbers=np.where(self._idle, np.nan, rows.numbers))
        return dataset(self.features_, rows)

    def _training_data(self, examples: Examples, y: ArrayLike) -> Dataset:
        """The rows as the engine takes them. It also names the class's node."""
        rows, classes, weights = examples
        self.target_ = free_name(
            getattr(y, "name", None), [*self.features_.names, vector_name(self.features_)]
        )
        # A column that never varied says nothing, and another value there would drown the rest in rounding.
        self._idle = ~_varies(rows.numbers[:200])
        if self._idle.any():
            self._idle[self._idle] = ~_varies(rows.numbers[:, self._idle])
        return dataset(self.features_, rows, {self.target_: classes}, weights)

    def _target_node(self, data: Dataset) -> Node:
        """The class's node, with its frequencies among the labelled rows."""
        shifted = data.column(self.target_).astype(np.intp) + 1
        counts = np.bincount(shifted, data.weights, len(self.classes_) + 1)[1:]
        table = Table(counts / counts.sum(), allowed=np.ones(len(counts), dtype=bool))
        return Node(self.target_, tuple([str(label) for label in self.classes_]), cpd=table)

    def _run_em(self, data: Dataset, priors: Mapping[str, Prior]) -> None:
        """Run EM on all rows, from the model so far."""
        tables = pseudo_counts(self.alpha, self.features_.categories.keys() & self._model.nodes)
        settings = Settings(max_iter=self.max_iter, tol=self.tol, restarts=1, progress=False)
        fit = fit_coded(self._model, data, {**tables, **priors}, settings)
        self._model = fit.model
        report(self, fit)


def _varies(numbers: Floats) -> Flags:
    """(columns,) whether a column has two different values."""
    return np.asarray(np.fmax.reduce(numbers) > np.fmin.reduce(numbers))
