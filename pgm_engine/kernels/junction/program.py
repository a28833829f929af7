"""A program: a list of two-operand contractions over one flat array, the *arena*.

Each step computes `out[o] = sum of a[i] * b[j]` in three nested loops. The outer loop runs over axes
of `a`, the middle one over axes that only `b` has, and the inner one along a *row*. Each loop has a
table of (o, i, j) offsets, which add up to the cell's position in each tensor.

Addresses and offsets are unsigned, because Numba's test for negative indices stops loops from
vectorising.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Ints
from pgm_engine.kernels.compiling.jit import kernel

# The forms of the inner loop.
SCALED = 0
"""`b` is constant along the row, which is contiguous in `out` and `a`."""
PACKED = 1
"""As SCALED, once the row of `a` has been gathered into scratch space."""
PAIRED = 2
"""The row is contiguous in all three tensors."""
SCATTERED = 3
"""Anything else."""

STEP = np.dtype(
    [
        (name, np.uint64)
        for name in (
            *("out", "a", "b"),  # addresses of the values
            *("d_out", "d_a", "d_b"),  # addresses of the derivatives
            *("out_size", "a_size", "b_size"),
            *("out_id", "a_id", "b_id"),  # tensor numbers: the inputs, then one for each step
            *("outer", "middle", "row", "end"),  # bounds of the loops' offset tables
            *("outer_axes", "middle_axes", "row_axes", "end_axes"),  # bounds of the loops' axes
            "form",
            "terms",  # how many turns of the outer loop in a row add to the same block of `out`
        )
    ],
    align=True,
)

# The columns of `Program.axes`. A tensor that lacks an axis has stride 0 along it.
VARIABLE, CARD, OUT_STRIDE, A_STRIDE, B_STRIDE = range(5)


class Program(NamedTuple):
    """Plain arrays, which hold no probabilities."""

    steps: Ints
    """(steps,) of STEP, operands before results."""
    axes: Ints
    """(axes, 5), each loop's slowest axis first."""
    offsets: Ints
    """(turns, 3), for `out`, `a` and `b`."""
    lanes: int
    """How many cases run side by side, along the innermost axis."""
    inputs: int
    """The inputs fill the arena up to this address, and their derivatives lie this far beyond them."""
    summing: int
    """How many steps at the start sum even under MAX_SUM, for marginal MAP."""
    scratch: int
    d_scratch: int


@kernel
def tabulate(steps: Ints, axes: Ints, offsets: Ints) -> None:
    """offsets[turn] = Σ_axis (its state at that turn) (its strides), for each loop. They start as zeros."""
    for step in steps:
        _tabulate_loop(
            axes[step["outer_axes"] : step["middle_axes"]], offsets[step["outer"] : step["middle"]]
        )
        _tabulate_loop(axes[step["middle_axes"] : step["row_axes"]], offsets[step["middle"] : step["row"]])
        _tabulate_loop(axes[step["row_axes"] : step["end_axes"]], offsets[step["row"] : step["end"]])


def _tabulate_loop(axes: Ints, table: Ints) -> None:
    done = 1
    for x in range(len(axes) - 1, -1, -1):
        for turn in range(done, done * axes[x, CARD]):
            for tensor in range(3):
                table[turn, tensor] = table[turn - done, tensor] + axes[x, OUT_STRIDE + tensor]
        done *= axes[x, CARD]
