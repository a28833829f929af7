"""A childless variable with many states, whose table is read at its value as a continuous leaf's density is.

As an indicator in the junction tree, it would cost every row as much as its whole table.
"""

from __future__ import annotations

from collections.abc import Collection

from pgm_engine.lowering.factors import Factors

_MANY_STATES = 32


def worth_looking_up(
    factors: Factors, nodes: Collection[int], observed: Collection[int], certain: Collection[int]
) -> frozenset[int]:
    """Those of the `observed` nodes that have many states, an uncertain parent and no child."""
    wide = {v for v in observed if factors.cards[v] > _MANY_STATES and v in nodes}
    wide = {v for v in wide if any(parent not in certain for parent in factors.parents[v])}
    if wide:
        wide.difference_update(*(factors.parents[v] for v in nodes))
    return frozenset(wide)
