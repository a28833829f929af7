"""Names for array types, and the few array idioms that every layer uses."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[Any]
"""Integers of any width or sign, or records of them."""
Flags = NDArray[np.bool_]

Index = int | np.integer[Any]

MISSING = -1
"""The code of a discrete value that was not observed."""


@np.errstate(divide="ignore")
def log(values: Any) -> Floats:
    """The natural logarithm, with log 0 = -inf and no warning."""
    return np.asarray(np.log(values), dtype=np.float64)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    space = np.zeros(size + 8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(space.data)) // 8 % 8  # NumPy's own ways are slow
    return space[start : start + size].reshape(shape)


def slices(sizes: Iterable[int]) -> list[slice]:
    """Where parts of these sizes lie, end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def sum_by(cells: Ints, weights: Floats, shape: Sequence[int]) -> Floats:
    """An array in which each weight has been added at its flat index in `cells`."""
    total = np.bincount(cells.ravel(), weights.ravel(), math.prod(shape))
    return total.astype(np.float64, copy=False).reshape(shape)


def log_sum(logs: Floats) -> Floats:
    """log Σ exp over the last axis."""
    # NumPy is slow to sum along a short axis that lies fastest in memory.
    terms = np.moveaxis(logs, -1, 0).astype(float, order="C" if logs.shape[-1] <= 16 else "K")
    peaks = np.nan_to_num(terms.max(axis=0, initial=-np.inf), neginf=0)
    terms -= peaks
    return np.asarray(peaks + log(np.exp(terms, out=terms).sum(axis=0)))


def configuration_index(rows: int, axes: Iterable[tuple[Ints | int, int]]) -> Ints:
    """(rows,) the row-major index of some variables' codes, each given with its number of states."""
    index = np.zeros(rows, dtype=np.intp)
    for codes, states in axes:
        index = index * states + codes
    return index


def frozen(values: Any) -> Floats:
    """A read-only, row-major copy."""
    array = np.array(values, dtype=np.float64, order="C")
    array.flags.writeable = False
    return array
