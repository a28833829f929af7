"""The choice of loops for one contraction, which also fixes the order of its result's axes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pgm_engine.kernels.junction.program import PACKED, PAIRED, SCALED, SCATTERED

_TINY = 48
"""Up to this many products, no inner loop is long enough to vectorise."""
_ROW = 256
"""A row takes in axes until it is this long, which keeps it in the first-level cache."""

# Rough nanoseconds for both passes.
_SCATTERED_PRODUCT = 2.0
_VECTOR_PRODUCT = 0.3
_ROW_START = 9.0
_PACKED_CELL = 1.2


class Row(NamedTuple):
    """The inner loop, with the cost of the whole contraction if it has that loop."""

    cost: float
    form: int
    axes: Sequence[int] = ()
    """Slowest first. A scattered row leaves them to `nested_loops`."""


def scattered_row(products: int) -> Row:
    """The row that suits any operands."""
    return Row(products * _SCATTERED_PRODUCT, SCATTERED)


def cheapest_row(
    cards: Sequence[int],
    a: Sequence[int],
    b: Sequence[int],
    kept: Collection[int],
    products: int,
    a_is_free: bool,
) -> Row:
    """Of the rows that run along `a`, given both operands' axes in memory order.

    If `a_is_free`, its axes will be stored in whatever order the loops want.
    """
    best = scattered_row(products)
    if products <= _TINY:
        return best
    own = [v for v in a if v in kept and v not in b]
    options = [(SCALED, own, own)]
    if not a_is_free:
        paired = [u for u, v in zip(a[::-1], b[::-1], strict=False) if u == v and u in kept]
        options = [(SCALED, list(a), own), (PACKED, own, own), (PAIRED, list(a), paired)]
    for form, axes, fitting in options:
        # The row has the last few axes, as far back as they fit and it needs.
        first, length = len(axes), 1
        while first and length < _ROW and axes[first - 1] in fitting:
            first -= 1
            length *= cards[axes[first]]
        cost = products * (_VECTOR_PRODUCT + _ROW_START / length)
        if form == PACKED and cost < best.cost:
            cost += math.prod(map(cards.__getitem__, a)) * _PACKED_CELL
        if cost < best.cost:
            best = Row(cost, form, axes[first:])
    return best


def nested_loops(
    cards: Sequence[int], a: Sequence[int], b: Sequence[int], kept: Collection[int], row: Row
) -> tuple[list[int], list[int], list[int]]:
    """The axes of the outer, the middle and the inner loop, each with its slowest first."""
    middle, inner = [v for v in b if v not in a], list(row.axes)
    if row.form != SCATTERED:
        outer = [v for v in a if v not in inner]
    elif row.cost <= _ROW * _SCATTERED_PRODUCT:  # most steps, whose products all fit in one row
        return [], [], [*middle, *a]
    else:
        outer, length = list(a), 1
        for axes in (outer, middle):
            while axes and length < _ROW:
                inner.insert(0, axes.pop())
                length *= cards[inner[0]]
    # Summed axes run fastest, so that the block of the result being built stays in the cache. Those that
    # all three tensors have run slowest, so that threads can split the step along them.
    outer.sort(key=lambda v: 2 if v not in kept else v not in b)
    return outer, middle, inner
