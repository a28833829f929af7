"""Numeric columns on one scale, so that their units do not matter."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.classifiers.features import CodedRows


class Scaling(NamedTuple):
    """Each column's mean and standard deviation. A column that never varies has a deviation of 1."""

    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, rows: CodedRows) -> Scaling:
        mean, variance = moments(rows.numbers)
        return cls(mean, np.sqrt(np.where(variance > 0, variance, 1)))

    def standardise(self, rows: CodedRows) -> Floats:
        """(rows, columns) standard scores, with 0 for a missing number."""
        scores: Floats = np.subtract(rows.numbers, self.mean, order="C")
        scores *= 1 / self.deviation
        if not rows.complete:
            scores[np.isnan(scores)] = 0
        return scores

    def fill(self, rows: CodedRows) -> Floats:
        """(rows, columns) the numbers, with the mean for a missing one."""
        if rows.complete or not (gaps := np.isnan(rows.numbers)).any():
            return rows.numbers
        return np.where(gaps, self.mean, rows.numbers)


def moments(numbers: Floats) -> tuple[Floats, Floats]:
    """(columns,) the means and variances of the values that are not NaN, or 0 where there are none."""
    count, total = np.full(numbers.shape[1], len(numbers)), np.einsum("ij->j", numbers)
    gaps = np.isnan(numbers) if np.isnan(total).any() else None
    if gaps is not None:
        count, total = np.maximum(count - gaps.sum(axis=0), 1), numbers.sum(axis=0, where=~gaps)
    deviations = numbers - (mean := total / count)
    if gaps is not None:
        deviations[gaps] = 0
    variance = np.einsum("ij,ij->j", deviations, deviations) / count
    # A constant column differs from its mean only by rounding.
    return mean, variance * (np.sqrt(variance) > 1e-13 * np.abs(mean))
