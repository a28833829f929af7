"""Sums and maxima over tensors whose cells are pairs: a probability p, and the utility u expected with it.

    product  (p, u) (q, v) = (p q, u + v)
    sum      (p, u) + (q, v) = (p + q, (p u + q v) / (p + q))

Only p follows the semiring, so a utility may have either sign and any size.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.semiring import SAFE, Semiring, is_linear, one, plus, times, zero

PROBABILITY, UTILITY = range(2)
"""The columns of the arena."""
OUT, A, B, CELLS, TERMS, FIRST_AXIS, END_AXIS, MAXIMISE = range(8)
"""The columns of `steps`: three addresses, the result's cells and each one's terms, and bounds in `axes`."""
CARD, A_STRIDE, B_STRIDE = range(3)
"""The columns of `axes`. A step has its result's axes first, and then those that it eliminates."""


@kernel
def evaluate(semiring: Semiring, steps: Ints, axes: Ints, arena: Floats) -> bool:
    """out[o] = Σ a[i] b[j] for each step, or (1, the greatest utility) for one that maximises.

    The arena (cells, 2) starts with the inputs. Returns False if a plain probability left its range.
    """
    state, stop = np.zeros(len(axes), dtype=np.int64), stop_flag()
    for s in range(len(steps)):
        i, j, maximise = steps[s, A], steps[s, B], steps[s, MAXIMISE]
        for o in range(steps[s, OUT], steps[s, OUT] + steps[s, CELLS]):
            if stop[0]:
                return True
            p, u = zero(semiring), 0.0
            for _ in range(steps[s, TERMS]):
                if arena[i, PROBABILITY] != zero(semiring) and arena[j, PROBABILITY] != zero(semiring):
                    q = times(semiring, arena[i, PROBABILITY], arena[j, PROBABILITY])
                    v = arena[i, UTILITY] + arena[j, UTILITY]
                    if is_linear(semiring) and q < SAFE:
                        return False
                    if p == zero(semiring):
                        p, u = q, v
                    elif maximise:
                        u = max(u, v)
                    else:
                        total = plus(semiring, p, q)
                        if u != v:  # so that rounding breaks no tie between options
                            u = _share(semiring, p, total) * u + _share(semiring, q, total) * v
                        p = total
                for x in range(steps[s, END_AXIS] - 1, steps[s, FIRST_AXIS] - 1, -1):
                    move = 1 if state[x] + 1 < axes[x, CARD] else -state[x]
                    state[x] += move
                    i, j = i + move * axes[x, A_STRIDE], j + move * axes[x, B_STRIDE]
                    if move > 0:
                        break
            arena[o, PROBABILITY], arena[o, UTILITY] = one(semiring) if maximise else p, u
    return True


def _share(semiring: Semiring, part: float, total: float) -> float:
    return part / total if is_linear(semiring) else math.exp(part - total)
