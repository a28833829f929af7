"""The information gain of splitting some rows on one feature.

With counts c that sum to n, n times the entropy is `n log n - sum of c log c`. That is the *cost* of a
set of rows, and a split's gain is the cost that it saves, for each unit of the rows' weight.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints

TIE = 1e-10
"""Gains closer than this differ only by rounding, and the first one found stands."""


class Sample(NamedTuple):
    """Training rows."""

    numbers: Floats
    """(numeric features, rows)"""
    codes: Ints
    """(categorical features, rows)"""
    slots: Ints
    """(features,) each one's row of `numbers`, or if negative, -1 less its row of `codes`."""
    labels: Ints
    """(rows,) classes."""
    weights: Floats
    terms: Floats
    """c log2 c for every whole c up to the number of rows. Empty unless all weights are 1."""


class Tally(NamedTuple):
    """Work space for counting by category. `counts` and `sizes` are zero between uses."""

    counts: Floats
    """(categories, classes) weights."""
    sizes: Ints
    """(categories,) numbers of rows."""
    held: Ints
    """(categories,) those that some row has, first."""


def best_threshold(sample: Sample, x: Floats, rows: Ints, totals: Floats, least: int) -> tuple[float, float]:
    """The cost saved by the best split `x <= threshold`, or -1 if there is none, and that threshold.

    `rows` are sorted by `x` with NaN last, and `totals` (classes,) are their weights. Each side needs
    `least` rows.
    """
    left, right, known = np.zeros(len(totals)), totals.copy(), len(rows)
    while known and np.isnan(x[rows[known - 1]]):
        known -= 1
        right[sample.labels[rows[known]]] -= sample.weights[rows[known]]
    terms, weight, below = sample.terms, right.sum(), 0.0
    whole = cost(terms, right)
    by_class = term(terms, weight) - whole
    best, at, margin = -1.0, -1, TIE * weight
    for i in range(known - least):
        row = rows[i]
        c, w = np.uint64(sample.labels[row]), sample.weights[row]
        by_class += (term(terms, left[c] + w) - term(terms, left[c])) + (
            term(terms, right[c] - w) - term(terms, right[c])
        )
        left[c] += w
        right[c] -= w
        below += w
        saved = whole - (term(terms, below) + term(terms, weight - below) - by_class)
        if (at < 0 or saved > best + margin) and i + 1 >= least and x[row] < x[rows[i + 1]]:
            best, at = max(saved, 0.0), i
    if at < 0:
        return -1.0, 0.0
    low, high = x[rows[at]], x[rows[at + 1]]
    middle = low / 2 + high / 2
    return best, middle if low <= middle < high else low


def by_category(sample: Sample, x: Ints, rows: Ints, tally: Tally, least: int) -> tuple[float, int]:
    """The cost saved by one branch for each category that has `least` rows, and the number of branches."""
    pooled, apart, branches = np.zeros(tally.counts.shape[1]), 0.0, 0
    for k in range(count_categories(sample, x, rows, tally)):
        category = tally.held[k]
        if tally.sizes[category] >= least:
            apart += cost(sample.terms, tally.counts[category])
            branches += 1
            for c in range(len(pooled)):
                pooled[c] += tally.counts[category, c]
        forget(tally, category)
    return max(cost(sample.terms, pooled) - apart, 0.0), branches


def count_categories(sample: Sample, x: Ints, rows: Ints, tally: Tally) -> int:
    """Tally the rows that have a value, and return the number of categories that they hold."""
    categories = 0
    for row in rows:
        if x[row] >= 0:
            category = np.uint64(x[row])
            if tally.sizes[category] == 0:
                tally.held[categories] = category
                categories += 1
            tally.sizes[category] += 1
            tally.counts[category, np.uint64(sample.labels[row])] += sample.weights[row]
    return categories


def forget(tally: Tally, category: int) -> None:
    tally.sizes[category] = 0
    for c in range(tally.counts.shape[1]):
        tally.counts[category, c] = 0.0


def cost(terms: Floats, counts: Floats) -> float:
    """The total of the counts times their entropy, in bits."""
    total = parts = 0.0
    for count in counts:
        total += count
        parts += term(terms, count)
    return term(terms, total) - parts


def term(terms: Floats, count: float) -> float:
    if len(terms):
        return terms[np.uint64(np.int64(count))]  # type: ignore[no-any-return]
    return count * math.log2(count) if count > 0 else 0.0
