"""One step's program, repeated along sequences, passing a belief over the interface nodes.

The belief from the step before is the program's first input, and the new one is its result. `tables`
(2, cells) holds step 0's tables and those of all later steps. Other arguments are as in `cases`.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.cases import (
    ADDRESS,
    CELLS,
    SOFT,
    add_counts,
    load,
    normalise,
    read_posteriors,
    wanted_tensors,
)
from pgm_engine.kernels.jit import borrowing, kernel
from pgm_engine.kernels.passes import collect, distribute, fill, mark_paths, trace_back
from pgm_engine.kernels.program import Program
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
    v: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    bounds: Ints,
    opens: bool,
    beliefs: Floats,
    history: Floats,
    posteriors: Floats,
    log_p: Floats,
    log_least: float,
    floor: float,
) -> bool:
    """Carry normalised `beliefs` (sequences, cells) forwards, and return whether nothing underflowed.

    `history` (rows, cells) gets the belief that enters each step, and `posteriors` the filtered ones;
    either may be empty. `log_least` is the log of the product of each table's least entry above zero,
    or infinity to let underflow pass. `floor` is added to every cell of each belief.
    """
    root, scale = program.steps[-1], np.empty(1)
    out, d_out, cells = np.int64(root["out"]), root["d_out"], beliefs.shape[1]
    wanted = wanted_tensors(program, slots, False)
    for s in range(len(beliefs)):
        for t in range(bounds[s], bounds[s + 1] if log_p[s] > -np.inf else 0):
            _step(
                semiring,
                program,
                v,
                tables,
                slots,
                codes,
                soft,
                t,
                t - bounds[s],
                opens,
                0,
                beliefs,
                s,
                scale,
            )
            total, small = zero(semiring), False
            for k in range(cells):
                v[out + k] += floor
                total = plus(semiring, total, v[out + k])
                small |= v[out + k] < SAFE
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
                beliefs[s, k] = times(semiring, v[out + k], share)
            if len(semiring) < 2 and len(posteriors):
                fill(v, d_out, cells, share)
                distribute(semiring, program, v, wanted, False)
                read_posteriors(semiring, program, v, slots, posteriors, t, 1)
                normalise(slots, posteriors, t, 1.0)
    return True


@kernel
def backward(
    semiring: Semiring,
    program: Program,
    v: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    bounds: Ints,
    opens: bool,
    beta: Floats,
    history: Floats,
    posteriors: Floats,
    weights: Floats,
    counts: Floats,
) -> None:
    """Redo each step from its `history`, last first, and differentiate it.

    `beta` (sequences, cells) is the likelihood of what follows, up to a factor. Posteriors and `counts`
    (2, cells or 0) are scaled by `weights` (sequences,).
    """
    root, scale = program.steps[-1], np.empty(1)
    out, d_out, belief = np.int64(root["out"]), np.int64(root["d_out"]), slots[0, ADDRESS]
    wanted = wanted_tensors(program, slots, counts.shape[1] > 0)
    wanted[0] = True
    mark_paths(program, wanted)
    for s in range(len(beta)):
        for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            later = _step(
                semiring,
                program,
                v,
                tables,
                slots,
                codes,
                soft,
                t,
                t - bounds[s],
                opens,
                bounds[s + 1] - 1,
                history,
                t,
                scale,
            )
            total = zero(semiring)
            for k in range(beta.shape[1]):
                total = plus(semiring, total, times(semiring, v[out + k], beta[s, k]))
            share = times(semiring, from_probability(semiring, weights[s]), inverse(semiring, total))
            for k in range(beta.shape[1]):
                v[d_out + k] = times(semiring, beta[s, k], share)
            distribute(semiring, program, v, wanted, False)
            read_posteriors(semiring, program, v, slots, posteriors, t, 1)
            normalise(slots, posteriors, t, weights[s])
            add_counts(semiring, program, v, counts[later])
            for k in range(beta.shape[1]):  # where the belief is zero, its derivative is not worked out
                beta[s, k] = (
                    v[belief + program.inputs + k] if v[belief + k] != zero(semiring) else zero(semiring)
                )


@kernel
def retrace(
    semiring: Semiring,
    program: Program,
    v: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    bounds: Ints,
    opens: bool,
    states: Ints,
    history: Floats,
    uniforms: Floats,
    interface: Ints,
    paths: Ints,
) -> None:
    """Redo each step, last first, and choose its variables given the interface chosen for the step after.

    `states` (sequences, draws, variables + 1) carries that choice. `interface` lists the variables whose
    previous values are numbered after the step's own. `paths` is (draws, rows, the step's variables).
    """
    scale = np.empty(1)
    for s in range(len(states)):
        for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
            _step(
                semiring,
                program,
                v,
                tables,
                slots,
                codes,
                soft,
                t,
                t - bounds[s],
                opens,
                bounds[s + 1] - 1,
                history,
                t,
                scale,
            )
            for draw in range(len(paths)):
                state = states[s, draw]
                trace_back(semiring, program, v, state, uniforms[draw, t])
                for variable in range(paths.shape[2]):
                    paths[draw, t, variable] = state[variable]
                for k in range(len(interface)):
                    state[interface[k]] = state[paths.shape[2] + k]


@borrowing
def _step(
    semiring: Semiring,
    program: Program,
    v: Floats,
    tables: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    t: int,
    step: int,
    opens: bool,
    last: int,
    beliefs: Floats,
    row: int,
    scale: Floats,
) -> int:
    """Collect row t, a given step of its stretch, from a row of `beliefs`. Returns which tables it used."""
    later = 0 if opens and step == 0 else 1
    if (
        step <= 1 or t == last
    ):  # only near the ends of a stretch can the tables differ from the last ones used
        for cell in range(tables.shape[1]):
            v[cell] = tables[later, cell]
    load(semiring, 1, v, slots[1:], codes, soft, t, 1, scale)
    address = np.uint64(slots[0, ADDRESS])
    for k in range(beliefs.shape[1]):
        v[address + np.uint64(k)] = beliefs[row, k]
    collect(semiring, program, v)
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
