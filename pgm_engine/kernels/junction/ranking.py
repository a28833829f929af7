"""The k best assignments, from the messages of one MAX_SUM collect pass.

An assignment is a choice of one term at each step, from the root down. The assignments not yet listed are
split as Lawler (1972) splits them: by a listed one that they follow down to some step, where they take a
later term in order of value. The best of such a set takes the very next term there and the best terms below,
so its value is known from the messages alone, and each further assignment costs one trace back.
"""

from __future__ import annotations

import heapq

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.junction.passes import decode_term
from pgm_engine.kernels.junction.program import A_STRIDE, B_STRIDE, CARD, OUT_STRIDE, VARIABLE, Program


@kernel
def rank(program: Program, arena: Floats, log_p: Floats, states: Ints) -> int:
    """Fill `states` (k, variables) with the x of largest P(x, e), best first, and return how many exist.

    `log_p` (k,) gets log P(x, e), less the log of the divisor that `cases.evaluate` returned.
    """
    k, steps = len(log_p), len(program.steps)
    # For each listed assignment and step: the next term there, and what taking it would cost.
    next_terms, losses = np.empty((k, steps), np.int64), np.empty((k, steps))
    state = np.zeros(states.shape[1] + 1, np.int64)
    heap = [(-arena[program.steps[-1]["out"]], -1, steps - 1)]
    for n in range(k):
        cost, parent, fork = heapq.heappop(heap)
        if cost == np.inf or stop_flag()[0]:
            return n
        log_p[n], term = -cost, -1
        if parent >= 0:
            for variable in range(states.shape[1]):
                state[variable] = states[parent, variable]
            term, losses[parent, fork] = next_terms[parent, fork], np.inf
        for s in range(steps - 1, -1, -1):
            losses[n, s] = np.inf
            if program.summing <= s <= fork:
                next_terms[n, s], losses[n, s] = _choose(program, arena, s, term if s == fork else -1, state)
        for variable in range(states.shape[1]):
            states[n, variable] = state[variable]
        for listed in (n, parent):
            if listed >= 0:
                cheapest = 0
                for s in range(steps):
                    if losses[listed, s] < losses[listed, cheapest]:
                        cheapest = s
                heapq.heappush(heap, (losses[listed, cheapest] - log_p[listed], listed, cheapest))
    return k


def _choose(program: Program, arena: Floats, s: int, term: int, state: Ints) -> tuple[int, float]:
    """Take a term of step `s`, or the best if -1. Return the next in order, and how much less it is worth."""
    step, axes = program.steps[s], program.axes
    first, end = np.int64(step["outer_axes"]), np.int64(step["end_axes"])
    i, j, terms = np.int64(step["a"]), np.int64(step["b"]), 1
    for x in range(first, end):
        if axes[x, OUT_STRIDE]:
            i += state[axes[x, VARIABLE]] * axes[x, A_STRIDE]
            j += state[axes[x, VARIABLE]] * axes[x, B_STRIDE]
        else:
            terms *= axes[x, CARD]
    if terms == 1:
        return -1, np.inf
    seeking, taken = term < 0, -np.inf
    if not seeking:
        di, dj = decode_term(axes, first, end, term, state)
        taken = arena[i + di] + arena[j + dj]
    following, best = -1, -np.inf
    for other in range(terms):
        di, dj = decode_term(axes, first, end, other, state)
        value = arena[i + di] + arena[j + dj]
        if seeking and value > taken:
            following, best, term, taken = term, taken, other, value
        elif value > best and (value < taken or (value == taken and other > term)):
            following, best = other, value
    decode_term(axes, first, end, term, state)
    return following, taken - best
