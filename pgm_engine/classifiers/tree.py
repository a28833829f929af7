"""Decision trees, grown by information gain."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, xlogy
from sklearn.utils.validation import check_is_fitted

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.classifiers import tree_views
from pgm_engine.classifiers.base import ProbabilisticClassifier, code_classes, non_negative
from pgm_engine.classifiers.features import CodedRows, read_rows
from pgm_engine.data.source import Data
from pgm_engine.errors import DataError, PGMError, whole_number
from pgm_engine.interrupts import interruptible
from pgm_engine.kernels.classifiers.splits import Sample, Tally
from pgm_engine.kernels.classifiers.trees import NODE, descend, grow
from pgm_engine.resources import parallel_map

if TYPE_CHECKING:
    import pydot


def entropy(y: ArrayLike) -> float:
    """The entropy of some labels, in bits. Missing ones are left out.

    >>> entropy(["a", "a", "b", "c"])
    1.5
    """
    codes = code_classes(y)[1]
    shares = np.bincount(codes[codes >= 0]) / np.count_nonzero(codes >= 0)
    return float(abs(xlogy(shares, shares).sum()) / np.log(2))


def information_gain(x: Data, y: ArrayLike) -> float:
    """The entropy of the labels `y`, less the size-weighted entropies of the branches of `x`, in bits.

    Text has a branch for each value, and numbers have two, at the best threshold. Where `x` has gaps, the
    gain among the other rows is multiplied by their share of all rows. Rows with no label are left out.

    >>> information_gain(["sun", "sun", "rain", "rain"], ["go", "go", "stay", "stay"])
    1.0
    """
    classes, codes = code_classes(y)
    if np.ndim(x) != 1 or len(x) != len(codes):
        raise DataError(
            f"x must be one column of {len(codes):,} values, as y is, and has shape {np.shape(x)}"
        )
    if len(classes) < 2:
        return 0.0
    column = pd.Series(x)[codes >= 0]
    column = column if pd.api.types.is_numeric_dtype(column.infer_objects()) else column.astype("category")
    stump = DecisionTree(max_depth=1, prune=None).fit(column.to_frame("x"), codes[codes >= 0])
    return float(stump.nodes_["gain"][0])


class DecisionTree(ProbabilisticClassifier):
    """A tree that asks, at each node, the question with the highest information gain.

    A text feature gets one branch for each value, and a numeric one a threshold. Rows with no value join
    the branch that suits them best. If a node met no such rows in training, a row with a missing or unseen
    value goes down all its branches, in proportion to their sizes.

    A value with fewer than `min_samples_leaf` rows at a node counts there as missing. `min_gain` is in bits.
    Pruning replaces a subtree by a leaf unless it has fewer errors at the upper confidence limit `prune`;
    smaller values prune more, and None not at all. `alpha` cases, shared equally among the classes, are
    added to each leaf's probabilities.

    >>> tree = DecisionTree().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
    >>> print(tree.rules())
    if x0 <= 5 then low (2 of 2)
    if x0 > 5 then high (2 of 2)
    """

    nodes_: Ints
    """Records, as `kernels.classifiers.trees` describes them."""
    counts_: Floats
    """(nodes, classes) the weights of the training rows."""

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int = 1,
        min_gain: float = 0.0,
        prune: float | None = 0.25,
        alpha: float = 1.0,
    ) -> None:
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.min_gain = min_gain
        self.prune = prune
        self.alpha = alpha

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if self.prune is not None and not 0 < non_negative(self.prune, "prune") <= 0.5:
            raise PGMError(f"prune is None, or a confidence level above 0 and up to 0.5, not {self.prune!r}")
        self._alpha = non_negative(self.alpha, "alpha")
        rows, classes, given = self._examples(X, y, sample_weight)
        count, width = len(classes), len(self.classes_)
        depth = leaves = count
        if self.max_depth is not None:
            depth = min(whole_number(self.max_depth, "max_depth", 1), count)
        if self.max_leaf_nodes is not None:
            leaves = min(whole_number(self.max_leaf_nodes, "max_leaf_nodes", 2), count)
        least = min(whole_number(self.min_samples_leaf, "min_samples_leaf", 1), count)
        weights = np.ones(count) if given is None else given
        whole = np.arange(count + 1.0 if given is None else 0)
        sample = Sample(
            *_by_feature(rows),
            self._slots(),
            classes.astype(np.int32),
            weights,
            xlogy(whole, whole) / np.log(2),
        )
        order = np.array([*parallel_map(np.argsort, sample.numbers), np.arange(count)], dtype=np.uint32)
        most = max([2, *map(len, self.features_.categories.values())])
        tally = Tally(np.zeros((most, width)), np.zeros(most, np.int64), np.zeros(most, np.int64))
        nodes = np.zeros(2 * leaves, NODE)
        size = interruptible(grow, order.size * width * min(depth, leaves, 500))(
            sample, order, tally, depth, leaves, least, non_negative(self.min_gain, "min_gain"), nodes
        )

        nodes = nodes[:size].copy()
        counts = _class_counts(nodes, classes[order[-1]], weights[order[-1]], width)
        self.nodes_, self.counts_ = (
            (nodes, counts) if self.prune is None else _pruned(nodes, counts, self.prune)
        )
        return self

    def predict_proba(self, X: Data) -> Floats:
        """(rows, classes) the smoothed class frequencies among the training rows of each row's leaf."""
        rows = read_rows(self, X, reset=False)
        out = np.zeros((len(rows.numbers), len(self.classes_)))
        nodes, counts = np.require(self.nodes_, requirements="W"), np.require(self.counts_, requirements="W")
        descend(nodes, self._slots(), *_by_feature(rows), counts, self._alpha, out)
        return out

    def predict_log_proba(self, X: Data) -> Floats:
        return log(self.predict_proba(X))

    @property
    def feature_importances_(self) -> Floats:
        """(features,) each one's share of the information that the tree gains."""
        check_is_fitted(self)
        saved = self.nodes_["gain"] * self.counts_.sum(axis=1) * (self.nodes_["children"] > 0)
        shares = np.bincount(self.nodes_["feature"], saved, self.n_features_in_)
        return np.asarray(shares / (shares.sum() or 1))

    def get_depth(self) -> int:
        """The most questions on the way to a leaf."""
        check_is_fitted(self)
        return int(self.nodes_["depth"].max())

    def get_n_leaves(self) -> int:
        check_is_fitted(self)
        return int(np.count_nonzero(self.nodes_["children"] == 0))

    def rules(self) -> str:
        """A line for each leaf: its conditions, its class, and how many of its rows have that class."""
        check_is_fitted(self)
        return tree_views.rules(self)

    def draw(self, path: str | os.PathLike[str] | None = None, *, max_depth: int | None = None) -> pydot.Dot:
        """A Graphviz picture, also written to `path` as .dot, .svg, .png or .pdf.

        By default it shows as many levels as fit in 150 nodes.
        """
        check_is_fitted(self)
        return tree_views.picture(self, path, max_depth)

    def _slots(self) -> Ints:
        text = np.array([name in self.features_.categories for name in self.features_.names])
        return np.where(text, -np.cumsum(text), np.cumsum(~text) - 1)


def _by_feature(rows: CodedRows) -> tuple[Floats, Ints]:
    return np.require(rows.numbers.T, requirements=["C", "W"]), rows.codes.astype(np.int32)


def _class_counts(nodes: Ints, classes: Ints, weights: Floats, width: int) -> Floats:
    """(nodes, classes) weights, from rows in the order that the nodes' ranges refer to."""
    leaves = np.flatnonzero(nodes["children"] == 0)
    leaves = leaves[np.argsort(nodes["start"][leaves])]
    cells = np.repeat(leaves * width, (nodes["stop"] - nodes["start"])[leaves]) + classes
    counts = np.bincount(cells, weights, len(nodes) * width).reshape(-1, width).astype(np.float64)
    parents = _parents(nodes)
    for level in _levels(nodes)[:0:-1]:
        np.add.at(counts, parents[level], counts[level])
    return counts


def _pruned(nodes: Ints, counts: Floats, confidence: float) -> tuple[Ints, Floats]:
    """Error-based pruning, as in C4.5: a leaf's error rate is taken at its binomial upper limit."""
    weight, right = counts.sum(axis=1), counts.max(axis=1)
    # Most nodes are small and alike, and the inverse is slow. A complex number holds both of its arguments.
    inverse, pairs = pd.factorize(weight - right + 1j * right)
    errors = weight * betaincinv(pairs.real + 1, pairs.imag, 1 - confidence)[inverse]
    below = np.where(nodes["children"] > 0, 0.0, np.inf)
    parents, levels = _parents(nodes), _levels(nodes)
    for level in levels[:0:-1]:
        np.add.at(below, parents[level], np.minimum(errors[level], below[level]))
    nodes["children"][errors <= below] = 0
    kept = np.ones(len(nodes), dtype=bool)
    for level in levels[1:]:
        kept[level] = kept[parents[level]] & (nodes["children"][parents[level]] > 0)
    nodes["first"] = (np.cumsum(kept) - 1)[nodes["first"]]
    return nodes[kept], counts[kept]


def _parents(nodes: Ints) -> Ints:
    inner = np.flatnonzero(nodes["children"])
    inner = inner[np.argsort(nodes["first"][inner])]
    return np.concatenate([[0], np.repeat(inner, nodes["children"][inner])])


def _levels(nodes: Ints) -> list[Ints]:
    return np.split(np.argsort(nodes["depth"], kind="stable"), np.cumsum(np.bincount(nodes["depth"]))[:-1])
