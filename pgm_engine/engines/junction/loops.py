"""The choice of loops for one contraction, which also fixes the order of its result's axes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from pgm_engine.kernels.program import PACKED, PAIRED, SCALED, SCATTERED

_TINY = 48
"""Up to this many products, no inner loop is long enough to vectorise."""
_ROW = 256
"""A row takes in axes until it is this long, which keeps it in the first-level cache."""

# Rough nanoseconds for both passes.
_SCATTERED_PRODUCT = 2.0
_VECTOR_PRODUCT = 0.3
_ROW_START = 9.0
_PACKED_CELL = 1.2


class Loops(NamedTuple):
    """The axes of the three loops, slowest first."""

    cost: float
    form: int
    outer: list[int]
    middle: list[int]
    row: list[int]


def choose_loops(
    cards: Sequence[int], a: Sequence[int], b: Sequence[int], kept: Collection[int], a_is_free: bool
) -> Loops:
    """The cheapest loops that run along `a`, given both operands' axes in memory order.

    If `a_is_free`, its axes will be stored in whatever order the loops want.
    """

    def size(axes: Iterable[int]) -> int:
        return math.prod(map(cards.__getitem__, axes))

    def tail(axes: Sequence[int], fits: Collection[int]) -> list[int]:
        """The last few axes, as far back as they fit and the row needs."""
        count, length = 0, 1
        while count < len(axes) and length < _ROW and axes[-1 - count] in fits:
            count, length = count + 1, length * cards[axes[-1 - count]]
        return list(axes[len(axes) - count :])

    middle = [v for v in b if v not in a]
    cells = size(a)
    products = cells * size(middle)
    if products <= _TINY:
        return scattered(cards, a, b, kept)
    own = [v for v in a if v in kept and v not in b]
    gathered = tail(own, own)
    options = [(SCALED, gathered)] if a_is_free else [(SCALED, tail(a, own)), (PACKED, gathered)]
    if not a_is_free:
        options.append(
            (PAIRED, tail(a, [u for u, v in zip(a[::-1], b[::-1], strict=False) if u == v and u in kept]))
        )
    best, form, row = products * _SCATTERED_PRODUCT, SCATTERED, list(a)
    for candidate, axes in options:
        cost = (
            products * (_VECTOR_PRODUCT + _ROW_START / size(axes))
            + (candidate == PACKED) * cells * _PACKED_CELL
        )
        if candidate == PAIRED and (len(axes) > len(b) or axes != list(b[len(b) - len(axes) :])):
            continue
        if cost < best:
            best, form, row = cost, candidate, axes
    if form == SCATTERED:
        return scattered(cards, a, b, kept)
    # Summed axes run fastest, so that the block of the result being built stays in the cache. Those that
    # all three tensors have run slowest, so that threads can split the step along them.
    outer = sorted((v for v in a if v not in row), key=lambda v: (v not in kept, v in own))
    return Loops(best, form, outer, middle, row)


def scattered(cards: Sequence[int], a: Sequence[int], b: Sequence[int], kept: Collection[int]) -> Loops:
    """The loops that suit any operands: the row is simply the last few axes."""
    middle = [v for v in b if v not in a]
    outer, row, length = list(a), list[int](), 1
    for axes in (outer, middle):
        while axes and length < _ROW:
            row.insert(0, axes.pop())
            length *= cards[row[0]]
    products = length * math.prod(cards[v] for v in (*outer, *middle))
    outer.sort(key=lambda v: (v not in kept, v in kept and v not in b))
    return Loops(products * _SCATTERED_PRODUCT, SCATTERED, outer, middle, row)
