"""One step's program, repeated along sequences, passing a belief over the interface nodes.

The belief from the step before is the program's first input, and the new one is its result. `tables`
(2, cells) holds step 0's tables and those of all later steps. Sequence s is the rows from bounds[s] to
bounds[s + 1], and its first row is a step 0 if `initial`. Other arguments are as in `cases`.

Below, ψ[t, i, j] = P(interface j and the data at step t | interface i at step t-1), which the program
applies without ever forming it.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.junction.cases import (
    ADDRESS,
    CELLS,
    SOFT,
    add_counts,
    load,
    normalise,
    read_posteriors,
    wanted_tensors,
)
from pgm_engine.kernels.junction.passes import collect, distribute, fill, mark_paths, trace_back
from pgm_engine.kernels.junction.program import Program
from pgm_engine.kernels.semiring import (
    SAFE,
    SOUND,
    Semiring,
    from_probability,
    inverse,
    is_linear,
    plus,
    times,
    to_log,
    zero,
)


@kernel
def forward(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    bounds: Ints,
    initial: bool,
    beliefs: Floats,
    history: Floats,
    posteriors: Floats,
    log_p: Floats,
    log_least: float,
    floor: float,
) -> bool:
    """alpha[t, j] = Σ_i alpha[t-1, i] ψ[t, i, j] / c[t], which sums to 1. Returns whether nothing was lost.

    `beliefs` (sequences, cells) carries alpha, and `log_p` (sequences,) grows by Σ_t log c[t].
    `history` (rows, cells) gets alpha[t-1], and `posteriors` (rows, width) the filtered ones;
    either may be empty. `log_least` is the log of the product of each table's least entry above zero,
    or infinity to let underflow pass. `floor` is added to every cell of each belief.
    """
    root, scale = program.steps[-1], np.empty(1)
    out, d_out, cells = np.int64(root["out"]), root["d_out"], beliefs.shape[1]
    wanted = wanted_tensors(program, slots, False)
    for s in range(len(beliefs)):
        for t in range(bounds[s], bounds[s + 1] if log_p[s] > -np.inf else 0):
            n = t - bounds[s]
            _step(semiring, program, arena, tables, slots, codes, soft, t, n, initial, 0, beliefs, s, scale)
            total, small = zero(semiring), False
            for k in range(cells):
                arena[out + k] += floor
                total = plus(semiring, total, arena[out + k])
                small |= arena[out + k] < SAFE
            if log_least == np.inf and total < SOUND:
                return False
            if (
                is_linear(semiring)
                and small
                and log_least + _log_least(slots, soft, t, beliefs, s) < math.log(SAFE)
            ):
                return False
            log_p[s] += to_log(semiring, total) + scale[0]
            if total == zero(semiring):
                break
            share = inverse(semiring, total)
            for k in range(cells if len(history) else 0):
                history[t, k] = beliefs[s, k]
            for k in range(cells):
                beliefs[s, k] = times(semiring, arena[out + k], share)
            if len(semiring) < 2 and len(posteriors):
                fill(arena, d_out, cells, share)
                distribute(semiring, program, arena, wanted, False)
                read_posteriors(semiring, program, arena, slots, posteriors, t, 1)
                normalise(slots, posteriors, t, 1.0)
    return True


@kernel
def backward(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    bounds: Ints,
    initial: bool,
    beta: Floats,
    history: Floats,
    posteriors: Floats,
    weights: Floats,
    counts: Floats,
) -> None:
    """beta[t-1, i] ∝ Σ_j ψ[t, i, j] beta[t, j], by redoing each step from its `history` and differentiating.

    `beta` (sequences, cells) carries beta[t, i] ∝ P(the data after step t | interface i). The smoothed
    `posteriors` (rows, width) and `counts` (2, table cells or 0) are scaled by `weights` (sequences,).
    """
    root, scale = program.steps[-1], np.empty(1)
    out, d_out, belief = np.int64(root["out"]), np.int64(root["d_out"]), slots[0, ADDRESS]
    wanted = wanted_tensors(program, slots, counts.shape[1] > 0)
    wanted[0] = True
    mark_paths(program, wanted)
    for s in range(len(beta)):
        for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            n, last = t - bounds[s], bounds[s + 1] - 1
            later = _step(
                semiring, program, arena, tables, slots, codes, soft, t, n, initial, last, history, t, scale
            )
            total = zero(semiring)
            for k in range(beta.shape[1]):
                total = plus(semiring, total, times(semiring, arena[out + k], beta[s, k]))
            share = times(semiring, from_probability(semiring, weights[s]), inverse(semiring, total))
            for k in range(beta.shape[1]):
                arena[d_out + k] = times(semiring, beta[s, k], share)
            distribute(semiring, program, arena, wanted, False)
            read_posteriors(semiring, program, arena, slots, posteriors, t, 1)
            normalise(slots, posteriors, t, weights[s])
            add_counts(semiring, program, arena, counts[later])
            for k in range(beta.shape[1]):  # where the belief is zero, its derivative is not worked out
                beta[s, k] = (
                    arena[belief + program.inputs + k]
                    if arena[belief + k] != zero(semiring)
                    else zero(semiring)
                )


@kernel
def retrace(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    bounds: Ints,
    initial: bool,
    states: Ints,
    history: Floats,
    uniforms: Floats,
    interface: Ints,
    paths: Ints,
) -> None:
    """Redo each step, last first, and choose its variables given the interface chosen for the step after.

        P(interface i at t-1 | interface j at t) ∝ history[t, i] ψ[t, i, j]

    `states` (sequences, draws, variables + 1) carries that choice. `interface` lists the variables whose
    previous values are numbered after the step's own. `paths` is (draws, rows, the step's variables).
    """
    scale = np.empty(1)
    for s in range(len(states)):
        for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            n, last = t - bounds[s], bounds[s + 1] - 1
            _step(
                semiring, program, arena, tables, slots, codes, soft, t, n, initial, last, history, t, scale
            )
            for draw in range(len(paths)):
                state = states[s, draw]
                trace_back(semiring, program, arena, state, uniforms[draw, t])
                for variable in range(paths.shape[2]):
                    paths[draw, t, variable] = state[variable]
                for k in range(len(interface)):
                    state[interface[k]] = state[paths.shape[2] + k]


@borrowing
def _step(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    t: int,
    n: int,
    initial: bool,
    last: int,
    beliefs: Floats,
    row: int,
    scale: Floats,
) -> int:
    """Collect row t, step n of its stretch, from a row of `beliefs`. Returns which tables it used."""
    later = 0 if initial and n == 0 else 1
    if n <= 1 or t == last:  # only near the ends of a stretch can the tables differ from the last used
        for cell in range(tables.shape[1]):
            arena[cell] = tables[later, cell]
    load(semiring, 1, arena, slots[1:], codes, soft, t, 1, scale)
    address = np.uint64(slots[0, ADDRESS])
    for k in range(beliefs.shape[1]):
        arena[address + np.uint64(k)] = beliefs[row, k]
    collect(semiring, program, arena)
    return later


@borrowing
def _log_least(slots: Ints, soft: Floats, t: int, beliefs: Floats, s: int) -> float:
    """A floor on the log of any product, above zero, of one cell from the belief and each likelihood."""
    least = 1.0
    for k in range(beliefs.shape[1]):
        least = beliefs[s, k] if 0 < beliefs[s, k] < least else least
    total = math.log(least)
    for k in range(len(slots)):
        low, high = np.inf, -np.inf
        for cell in range(slots[k, SOFT], slots[k, SOFT] + slots[k, CELLS] if slots[k, SOFT] >= 0 else -1):
            if soft[t, cell] > -np.inf:
                low, high = min(low, soft[t, cell]), max(high, soft[t, cell])
        total += min(low - high, 0.0)
    return total
