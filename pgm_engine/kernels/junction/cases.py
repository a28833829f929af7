"""Running a program on independent cases, a block of lanes at a time.

Evidence comes as `codes` (columns, cases), with MISSING for an unseen value, and as `soft`
(cases, width) log-likelihoods. `slots` (likelihood inputs, 5) says what each input is made from. With
λ_k for a case's likelihood inputs and θ_f for the tables, P(e) = Σ_x Π_f θ_f(x) Π_k λ_k(x).

Tables and scaled likelihoods are at most 1, and so is every message and derivative. Underflow can
therefore cost P(evidence) only about 1e-308 an operation: no message needs rescaling, and one look
at the total tells whether the case must be done again in logarithms.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.junction.passes import collect, distribute, fill, mark_paths, trace_back
from pgm_engine.kernels.junction.program import Program
from pgm_engine.kernels.machine import exp_below_one
from pgm_engine.kernels.semiring import (
    LOG_SUM,
    SAFE,
    Semiring,
    from_probability,
    inverse,
    is_linear,
    one,
    times,
    to_log,
    to_probability,
    zero,
)

# The columns of `slots`: an input's address and cells; then, or -1 for none, its row of `codes`,
# its start in a row of `soft`, and the start of its posterior in a row of the output.
ADDRESS, CELLS, CODE, SOFT, POSTERIOR = range(5)


@kernel
def propagate(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    weights: Floats,
    log_p: Floats,
    posteriors: Floats,
    counts: Floats,
    at_zeros: bool,
) -> int:
    """Sum-product, as the derivatives of P(e). For each case n, with w = `weights[n]`:

        log_p[n] = log P(e)
        posteriors[n, cell of λ] = w λ (∂P(e) / ∂λ) / P(e)
        counts[cell of θ] += w θ (∂P(e) / ∂θ) / P(e)

    `posteriors` is (cases, width) and `counts` (table cells,), and either may be empty. A case that is out
    of the semiring's range gets NaN in `log_p` and adds nothing; the number of those is returned.
    """
    lanes, root = program.lanes, program.steps[-1]
    wanted = wanted_tensors(program, slots, len(counts) > 0)
    scale = np.empty(lanes)
    lost = 0
    for first in range(0, len(log_p), lanes):
        used = min(lanes, len(log_p) - first)
        load(semiring, lanes, arena, slots, codes, soft, first, used, scale)
        collect(semiring, program, arena)
        fill(arena, root["d_out"], lanes, zero(semiring))
        for lane in range(used):
            total = arena[np.int64(root["out"]) + lane]
            log_p[first + lane] = _log_total(semiring, total, scale[lane])
            if np.isnan(log_p[first + lane]):
                lost += 1
            elif total != zero(semiring):
                weight = from_probability(semiring, weights[first + lane])
                arena[np.int64(root["d_out"]) + lane] = times(semiring, weight, inverse(semiring, total))
        if wanted[-1]:
            distribute(semiring, program, arena, wanted, at_zeros)
            read_posteriors(semiring, program, arena, slots, posteriors, first, used)
            add_counts(semiring, program, arena, counts)
            for case in range(first, first + used if not len(counts) else 0):
                normalise(slots, posteriors, case, weights[case])
    return lost


@kernel
def assign(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    uniforms: Floats,
    log_p: Floats,
    states: Ints,
) -> int:
    """Fill `states` (cases, draws, variables) with draws x ~ P(x | e), or under MAX_SUM argmax_x P(x, e).

    Under MAX_SUM, `log_p` (cases,) gets that maximum's log. Otherwise `uniforms` is shaped as `states`.
    The rest is as for `propagate`.
    """
    lanes, root = program.lanes, program.steps[-1]
    scale, state = np.empty(lanes), np.zeros(states.shape[2] + 1, np.int64)
    lost = 0
    for first in range(0, len(log_p), lanes):
        used = min(lanes, len(log_p) - first)
        load(semiring, lanes, arena, slots, codes, soft, first, used, scale)
        collect(semiring, program, arena)
        for lane in range(used):
            case = first + lane
            log_p[case] = _log_total(semiring, arena[np.int64(root["out"]) + lane], scale[lane])
            lost += np.isnan(log_p[case])
            state[-1] = lane
            for draw in range(states.shape[1] if log_p[case] > -np.inf else 0):
                trace_back(semiring, program, arena, state, uniforms[case, draw])
                for variable in range(states.shape[2]):
                    states[case, draw, variable] = state[variable]
    return lost


@kernel
def evaluate(
    semiring: Semiring, program: Program, arena: Floats, slots: Ints, codes: Ints, soft: Floats
) -> float:
    """For one case, leave P(kept variables, e) / c in the arena as the last result, and return log c."""
    scale = np.empty(program.lanes)
    load(semiring, program.lanes, arena, slots, codes, soft, 0, len(soft), scale)
    collect(semiring, program, arena)
    return float(scale[0])


@kernel
def load_logs(logs: Floats, slots: Ints, codes: Ints, soft: Floats, case: int) -> float:
    """`load` one case's log-likelihoods, and return the logarithm of their divisor."""
    scale = np.empty(1)
    load(LOG_SUM, 1, logs, slots, codes, soft, case, 1, scale)
    return float(scale[0])


def wanted_tensors(program: Program, slots: Ints, tables: bool) -> Flags:
    """(tensors,) what to differentiate. Inputs are numbered: likelihoods, then tables, then the unit."""
    wanted = np.empty(np.int64(program.steps[-1]["out_id"]) + 1, np.bool_)
    for k in range(len(wanted)):
        wanted[k] = slots[k, POSTERIOR] >= 0 if k < len(slots) else tables and k < len(wanted) // 2
    mark_paths(program, wanted)
    return wanted


@borrowing
def load(
    semiring: Semiring,
    lanes: int,
    arena: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    first: int,
    used: int,
    scale: Floats,
) -> None:
    """Write the likelihoods of `used` cases, each divided by its largest entry.

    `scale` (lanes,) gets the logarithm of the product of those divisors. Idle lanes are written too:
    a table's derivative sums over all lanes, and 0 times the -inf of an earlier run is NaN.
    """
    fill(scale, 0, lanes, 0.0)
    for k in range(len(slots)):
        address, cells, start = slots[k, ADDRESS], slots[k, CELLS], slots[k, SOFT]
        if start >= 0:
            _load_soft(semiring, lanes, arena, address, cells, soft, first, used, start, scale)
        elif slots[k, CODE] < 0:
            fill(arena, address, cells * lanes, one(semiring))
        elif used < lanes:
            fill(arena, address, cells * lanes, zero(semiring))
        if slots[k, CODE] >= 0:
            column, case = np.uint64(slots[k, CODE]), np.uint64(first)
            for cell in range(cells):
                lane_0 = np.uint64(address + cell * lanes)
                for lane in range(np.uint64(used)):
                    code, at = codes[column, case + np.uint64(lane)], lane_0 + np.uint64(lane)
                    kept = arena[at] if start >= 0 else one(semiring)
                    arena[at] = kept if (code == cell) | (code < 0) else zero(semiring)


def _load_soft(
    semiring: Semiring,
    lanes: int,
    arena: Floats,
    address: int,
    cells: int,
    soft: Floats,
    first: int,
    used: int,
    start: int,
    scale: Floats,
) -> None:
    """The logarithms are laid out first, so that their exponentials can be taken in one vectorised loop."""
    fill(arena, address, cells * lanes if used < lanes else 0, 0.0)
    for lane in range(used):
        case, largest = np.uint64(first + lane), -np.inf
        for cell in range(cells):
            value = soft[case, np.uint64(start + cell)]
            largest = value if value > largest else largest
        scale[lane] += largest
        for cell in range(cells):
            excess = soft[case, np.uint64(start + cell)] - largest if largest > -np.inf else -np.inf
            arena[np.uint64(address + cell * lanes + lane)] = excess
    for at in range(np.uint64(cells * lanes if is_linear(semiring) else 0)):
        arena[np.uint64(address) + np.uint64(at)] = exp_below_one(arena[np.uint64(address) + np.uint64(at)])


@borrowing
def read_posteriors(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    slots: Ints,
    posteriors: Floats,
    first: int,
    used: int,
) -> None:
    """Copy out each likelihood input's value times its derivative."""
    for k in range(len(slots)):
        if slots[k, POSTERIOR] >= 0:
            for cell in range(slots[k, CELLS]):
                lane_0, column = (
                    slots[k, ADDRESS] + cell * program.lanes,
                    np.uint64(slots[k, POSTERIOR] + cell),
                )
                for lane in range(used):
                    value, derivative = (
                        arena[np.uint64(lane_0 + lane)],
                        arena[np.uint64(lane_0 + lane + program.inputs)],
                    )
                    posteriors[np.uint64(first + lane), column] = to_probability(
                        semiring, times(semiring, value, derivative)
                    )


@borrowing
def normalise(slots: Ints, posteriors: Floats, case: int, weight: float) -> None:
    """Rescale a case's posteriors to sum to `weight`, so that rounding cannot take a certainty off 1."""
    row = np.uint64(case)
    for k in range(len(slots)):
        if slots[k, POSTERIOR] >= 0:
            start, total = np.uint64(slots[k, POSTERIOR]), 0.0
            for cell in range(start, start + np.uint64(slots[k, CELLS])):
                total += posteriors[row, cell]
            for cell in range(start, start + np.uint64(slots[k, CELLS] if total > 0 else 0)):
                posteriors[row, cell] = posteriors[row, cell] / total
                posteriors[row, cell] *= weight


@borrowing
def add_counts(semiring: Semiring, program: Program, arena: Floats, counts: Floats) -> None:
    """Add each table cell's value times its derivative. The tables come first in the arena."""
    for at in range(np.uint64(len(counts))):
        counts[at] += to_probability(
            semiring, times(semiring, arena[at], arena[np.uint64(at) + np.uint64(program.inputs)])
        )


def _log_total(semiring: Semiring, total: float, scale: float) -> float:
    return np.nan if is_linear(semiring) and total < SAFE else to_log(semiring, total) + scale
