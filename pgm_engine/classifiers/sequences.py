"""What the estimators that label each step of a sequence share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pgm_engine.arrays import Floats, Ints
from pgm_engine.errors import DataError

if TYPE_CHECKING:
    from sklearn.utils import Tags


class Tagger(BaseEstimator):  # type: ignore[misc]
    """`X` is a list of sequences, and `y` has a list of labels for each."""

    classes_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.target_tags.required = False, True
        return tags

    def predict(self, X: Iterable[Iterable[Any]]) -> list[list[Hashable]]:
        """The most probable labels of each sequence as a whole."""
        check_is_fitted(self)
        steps, bounds = flattened(X, "X")
        return _cut(self.classes_[self._best_path(steps, bounds)].tolist() if steps else [], bounds)

    def predict_marginals(self, X: Iterable[Iterable[Any]]) -> list[list[dict[Hashable, float]]]:
        """For each step of each sequence, the probability of each label."""
        check_is_fitted(self)
        steps, bounds = flattened(X, "X")
        classes, rows = self.classes_.tolist(), self._marginals(steps, bounds).tolist() if steps else []
        return _cut([dict(zip(classes, row, strict=True)) for row in rows], bounds)

    def score(self, X: Iterable[Iterable[Any]], y: Iterable[Iterable[Hashable]]) -> float:
        """The share of all steps that get the right label."""
        predicted, bounds = flattened(self.predict(X), "X")
        return float(np.mean([a == b for a, b in zip(predicted, _labels(y, bounds), strict=True)]))

    def _training_set(
        self, X: Iterable[Iterable[Any]], y: Iterable[Iterable[Hashable]]
    ) -> tuple[list[Any], Ints, Ints]:
        """Learn `classes_`. Returns all steps, their positions in `classes_`, and the sequences' bounds."""
        steps, bounds = flattened(X, "X")
        labels = _labels(y, bounds)
        # Labels are taken literally, since "?" or "NA" may be a tag.
        distinct = set(labels)
        if any(label is None or label != label or label == "" for label in distinct):
            row = next(k for k, label in enumerate(labels) if label is None or label != label or label == "")
            raise DataError(f"{place(bounds, row)}: the label is missing")
        if len({isinstance(label, str) for label in distinct}) > 1:
            raise DataError("y mixes text with other values; give all labels one type")
        if len(distinct) < 2:
            raise DataError(f"{type(self).__name__} needs at least 2 classes, and y has {len(distinct)}")
        self.classes_ = np.array(sorted(distinct), dtype=object)
        codes = {label: k for k, label in enumerate(self.classes_)}
        return steps, np.array([codes[label] for label in labels], dtype=np.int32), bounds

    def _best_path(self, steps: list[Any], bounds: Ints) -> Ints:
        raise NotImplementedError

    def _marginals(self, steps: list[Any], bounds: Ints) -> Floats:
        raise NotImplementedError


def flattened(sequences: Any, name: str) -> tuple[list[Any], Ints]:
    """All steps, and (sequences + 1,) the positions at which sequences begin and end."""
    sequences = list(sequences) if hasattr(sequences, "__iter__") else [sequences]
    for sequence in sequences:
        if isinstance(sequence, str | dict) or not hasattr(sequence, "__len__"):
            raise DataError(
                f"{name} is a list of sequences, each a list of steps; found {repr(sequence)[:60]}"
            )
    return list(chain.from_iterable(sequences)), np.cumsum([0, *map(len, sequences)])


def place(bounds: Ints, row: int) -> str:
    sequence = int(bounds.searchsorted(row, "right")) - 1
    return f"sequence {sequence}, step {row - bounds[sequence]}"


def _labels(y: Iterable[Iterable[Hashable]], bounds: Ints) -> list[Any]:
    labels, own = flattened(y, "y")
    if len(own) != len(bounds):
        raise DataError(f"X has {len(bounds) - 1:,} sequences, and y has {len(own) - 1:,}")
    if (own != bounds).any():
        k = int((own != bounds).argmax()) - 1
        raise DataError(
            f"sequence {k} has {bounds[k + 1] - bounds[k]} steps and {own[k + 1] - own[k]} labels"
        )
    return labels


def _cut(items: list[Any], bounds: Ints) -> list[list[Any]]:
    return [items[start:stop] for start, stop in pairwise(bounds.tolist())]
