"""Simulated annealing of a contraction tree by local rotations (Kalachev, Panteleev and Yung, 2021).

A scope is a row of 64-bit words, with a bit for each variable. The variables of one word have the same
number of states, so `powers[w, n]` is the cells of any n of them.
"""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.machine import bit_count

Size = TypeVar("Size", float, Floats)


def step_cost(products: Size, cells: Size) -> Size:
    """Rough nanoseconds for both passes over a step, given its multiply-adds and the cells of its result.

    A cell is written, kept and read again, as is its derivative, which costs more outside the cache.
    """
    return 0.15 * products + cells * (2.0 + 6.0 * cells / (cells + 2e6))


@kernel
@borrowing
def anneal(
    children: Ints, scopes: Ints, powers: Floats, costs: Floats, temperatures: Floats, seed: int
) -> float:
    """Sweep the tree once at each temperature, and return its cost in nanoseconds.

    Tensors are numbered with the results first: `children` (steps, 2) has their operands, and `scopes`
    (tensors, words) the variables that each keeps. `costs` (steps,) is filled. At each step a sweep proposes

        (a b) c  →  (a c) b

    which changes only the inner result. It is accepted with probability (old / new)^(1 / temperature), in
    which the costs are those of the two steps alone, so that the cheap parts of the tree improve too.
    """
    steps, state, stop = len(children), np.uint64(seed), stop_flag()
    for s in range(steps):
        products = cells = 1.0
        for w in range(len(powers)):
            products *= powers[w, bit_count(scopes[children[s, 0], w] | scopes[children[s, 1], w])]
            cells *= powers[w, bit_count(scopes[s, w])]
        costs[s] = step_cost(products, cells)
    for temperature in temperatures:
        for outer in range(0 if stop[0] else steps):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)  # Knuth's LCG
            side, turn = np.int64(state >> np.uint64(63)), np.int64(state >> np.uint64(62)) & 1
            side = side if children[outer, side] < steps else 1 - side
            inner, c = children[outer, side], children[outer, 1 - side]
            if inner >= steps:
                continue
            a, b = children[inner, turn], children[inner, 1 - turn]
            first = second = inner_cells = outer_cells = 1.0
            for w in range(len(powers)):
                joined = scopes[a, w] | scopes[c, w]
                kept = joined & (scopes[b, w] | scopes[outer, w])
                first *= powers[w, bit_count(joined)]
                second *= powers[w, bit_count(kept | scopes[b, w])]
                inner_cells *= powers[w, bit_count(kept)]
                outer_cells *= powers[w, bit_count(scopes[outer, w])]
            inner_cost, outer_cost = step_cost(first, inner_cells), step_cost(second, outer_cells)
            ratio = (inner_cost + outer_cost) / (costs[inner] + costs[outer])
            uniform = ((np.int64(state >> np.uint64(32)) & 0xFFFFFF) + 0.5) / 0x1000000
            if ratio <= 1 or math.log(ratio) < -temperature * math.log(uniform):
                children[inner, 1 - turn], children[outer, 1 - side] = c, b
                costs[inner], costs[outer] = inner_cost, outer_cost
                for w in range(len(powers)):
                    scopes[inner, w] = (scopes[a, w] | scopes[c, w]) & (scopes[b, w] | scopes[outer, w])
    total = 0.0
    for cost in costs:
        total += cost
    return total
