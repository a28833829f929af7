"""Which cells of a table have an observed descendant."""

from __future__ import annotations

from pgm_engine.arrays import Flags, Ints
from pgm_engine.kernels.compiling.jit import kernel


@kernel
def mark_ancestors(marked: Flags, arcs: Ints, bounds: Ints) -> None:
    """marked[parent, t - lag] |= marked[child, t] within each sequence, from its last step to its first.

    `marked` is (nodes, rows). `arcs` (any, 4) has a parent, a child, a lag and the first step at which the
    arc acts, with children's arcs first.
    """
    for s in range(len(bounds) - 1):
        for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            for k in range(len(arcs)):
                if t - arcs[k, 3] >= bounds[s]:
                    marked[arcs[k, 0], t - arcs[k, 2]] |= marked[arcs[k, 1], t]
