"""Derivatives of P(evidence) by the inputs, which unlike posteriors mean something at zeros too."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.junction.cases import load, wanted_tensors
from pgm_engine.kernels.junction.passes import collect, distribute
from pgm_engine.kernels.junction.program import Program
from pgm_engine.kernels.semiring import Semiring, one, times


@kernel
def differentiate(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    address: int,
    weights: Floats,
    tables: bool,
) -> float:
    """For one case, f = Σ_k weights[k] P(X = k, e), where X is the variable of the likelihood at `address`.

    `weights` is (X's states,). The arena is left with f, with its derivatives by the asked likelihoods as
    they lie there and, if `tables`, with ∂f/∂θ. Returned is the logarithm of what all have been divided by.
    """
    scale = np.empty(1)
    load(semiring, program.lanes, arena, slots, codes, soft, 0, len(soft), scale)
    for cell in range(len(weights)):
        arena[address + cell] = times(semiring, arena[address + cell], weights[cell])
    collect(semiring, program, arena)
    arena[program.steps[-1]["d_out"]] = one(semiring)
    distribute(semiring, program, arena, wanted_tensors(program, slots, tables), True)
    return float(scale[0])


@kernel
def covary(bounds: Ints, entries: Floats, free: Floats, slopes: Floats) -> None:
    """From derivatives by `free` entries, the `slopes` when the rest of a row keeps its sum at 1.

        slopes[i] = free[i] - Σ_{j≠i} entries[j] free[j] / Σ_{j≠i} entries[j]

    The rest moves in proportion, or equally where it is all 0. `bounds` (rows + 1,) cuts the other arrays,
    which are (entries,).
    """
    for row in range(len(bounds) - 1):
        first, end = np.uint64(bounds[row]), np.uint64(bounds[row + 1])
        # The largest entry stays out of the sums: taking it away again could cancel all their digits.
        top, mass, moment, plain = first, 0.0, 0.0, 0.0
        for i in range(first, end):
            top = i if entries[i] > entries[top] else top  # type: ignore[assignment]
        for i in range(first, end):
            if i != top:
                mass, moment, plain = mass + entries[i], moment + entries[i] * free[i], plain + free[i]
        for i in range(first, end):
            rest = moment - entries[i] * free[i] + entries[top] * free[top]
            slopes[i] = free[i] - rest / (mass - entries[i] + entries[top]) if i != top else 0.0
        if end - first > 1:
            slopes[top] = free[top] - (moment / mass if mass > 0 else plain / (np.int64(end - first) - 1))
