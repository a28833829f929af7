"""Drawing variables in turn, each from a product of tables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.families import Families

LEAST_WEIGHT = 1e-150
"""What is held in place of a smaller weight that is not zero. Its square does not underflow."""


class Conditionals(NamedTuple):
    """For the variable k, given those before it in row n of the codes:

    q[k](x) ∝ max(Π_f weights[cell(f, n)] normalised over x, tails[k] / states), but 0 where the product is
    """

    tables: Families
    weights: Floats
    """(cells,) at most 1, and either 0 or at least `LEAST_WEIGHT`."""
    bounds: Ints
    """(variables + 1,) each variable's range of the families f."""
    tails: Floats
    """(variables,)"""


@kernel
def draw_products(conditionals: Conditionals, uniforms: Floats, codes: Ints, log_q: Floats) -> None:
    """Draw the `codes` (columns, rows) by `uniforms` (variables, rows), or keep them if there are none.

    log_q[n] += Σ_k log q[k](its code). A variable with no state left gets code 0, and makes that -inf.
    """
    tables, weights, bounds, tails = conditionals
    members, chances = tables.members, np.ones(len(log_q))
    for k in range(len(tails)):
        child, states, _ = members[tables.bounds[bounds[k] + 1] - 1]
        q = np.empty(states)
        for n in range(len(log_q)):
            total = 1.0
            for f in range(bounds[k], bounds[k + 1]):
                row = 0
                for m in range(tables.bounds[f], tables.bounds[f + 1] - 1):
                    row = row * members[m, 1] + codes[members[m, 0], n]
                first, so_far, total = tables.starts[f] + row * states, total, 0.0
                for x in range(states):
                    share = 1.0 if f == bounds[k] else q[x] and max(q[x] / so_far, LEAST_WEIGHT)
                    q[x] = share * weights[first + x]
                    total += q[x]
            if tails[k]:
                floor, total = total * tails[k] / states, 0.0
                for x in range(states):
                    q[x] = q[x] and max(q[x], floor)
                    total += q[x]
            if len(uniforms):
                point, below, picked = uniforms[k, n] * total, 0.0, 0
                for x in range(states):
                    picked = x if (below <= point) & (q[x] > 0) else picked
                    below += q[x]
                codes[child, n] = picked
            chances[n] *= total and q[codes[child, n]] / total
            if chances[n] < LEAST_WEIGHT:
                log_q[n], chances[n] = log_q[n] + np.log(chances[n]), 1.0
    log_q += np.log(chances)
