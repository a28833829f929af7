"""The three arithmetics in which one kernel source runs.

In the kernels' formulas, sums and products stand for the semiring's `plus` and `times`.

A semiring is named by a tuple whose length is part of its Numba type. Each therefore gets its own
machine code, with no test left in the inner loops, and is compiled only when it is first needed.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.kernels.compiling.static import constant

Semiring = tuple[int, ...]

SUM_PRODUCT: Semiring = ()
"""Plain probabilities: the fast path."""
LOG_SUM: Semiring = (0,)
"""The same sums in logarithms, for cases that leave the range of a float."""
MAX_SUM: Semiring = (0, 0)
"""Logarithms, with max in place of the sum: best explanations."""

SAFE = 1e-250
"""Underflow loses at most 1e-308 an operation, so a probability above this is unharmed by it."""
TINY = 1e-300
"""What a sequence engine holds in place of a smaller probability that is not zero."""
SOUND = 1e-200
"""Beside a probability above this, what TINY stands for cannot matter."""


@constant
def is_linear(semiring: Semiring) -> bool:
    return len(semiring) == 0


@constant
def is_max(semiring: Semiring) -> bool:
    return len(semiring) == 2


@constant
def zero(semiring: Semiring) -> float:
    return 0.0 if is_linear(semiring) else -np.inf


@constant
def one(semiring: Semiring) -> float:
    return 1.0 if is_linear(semiring) else 0.0


def times(semiring: Semiring, x: float, y: float) -> float:
    return x * y if is_linear(semiring) else x + y


def inverse(semiring: Semiring, x: float) -> float:
    return 1.0 / x if is_linear(semiring) else -x


def plus(semiring: Semiring, x: float, y: float) -> float:
    if is_linear(semiring):
        return x + y
    high = x if x > y else y
    if is_max(semiring):
        return high
    low = y if x > y else x
    if low <= high - 40.0:  # the smaller term is below the last bit, or both are zero
        return high
    return high + math.log1p(math.exp(low - high))


def to_log(semiring: Semiring, x: float) -> float:
    return np.log(x) if is_linear(semiring) else x


def from_probability(semiring: Semiring, x: float) -> float:
    return x if is_linear(semiring) else np.log(x)


def to_probability(semiring: Semiring, x: float) -> float:
    return x if is_linear(semiring) else math.exp(x)
