"""Running a program on independent cases, a block of lanes at a time.

Evidence comes as `codes` (columns, cases), with MISSING for an unseen value, and as `soft`
(cases, width) log-likelihoods. `slots` (likelihood inputs, 5) says what each input is made from.

Tables and scaled likelihoods are at most 1, and so is every message and derivative. Underflow can
therefore cost P(evidence) only about 1e-308 an operation: no message needs rescaling, and one look
at the total tells whether the case must be done again in logarithms.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.jit import borrowing, kernel
from pgm_engine.kernels.machine import exp_below_one
from pgm_engine.kernels.passes import collect, distribute, fill, mark_paths, trace_back
from pgm_engine.kernels.program import Program
from pgm_engine.kernels.semiring import (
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
    v: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    weights: Floats,
    log_p: Floats,
    posteriors: Floats,
    counts: Floats,
    at_zeros: bool,
) -> int:
    """Fill `log_p` (cases,) and `posteriors` (cases, width), and add to the tables' expected `counts`.

    Posteriors and counts are scaled by `weights` (cases,), and either may be empty. A case that is out
    of the semiring's range gets NaN in `log_p` and adds nothing; the number of those is returned.
    """
    lanes, root = program.lanes, program.steps[-1]
    wanted = wanted_tensors(program, slots, len(counts) > 0)
    scale = np.empty(lanes)
    lost = 0
    for first in range(0, len(log_p), lanes):
        used = min(lanes, len(log_p) - first)
        load(semiring, lanes, v, slots, codes, soft, first, used, scale)
        collect(semiring, program, v)
        fill(v, root["d_out"], lanes, zero(semiring))
        for lane in range(used):
            total = v[np.int64(root["out"]) + lane]
            log_p[first + lane] = _log_total(semiring, total, scale[lane])
            if np.isnan(log_p[first + lane]):
                lost += 1
            elif total != zero(semiring):
                weight = from_probability(semiring, weights[first + lane])
                v[np.int64(root["d_out"]) + lane] = times(semiring, weight, inverse(semiring, total))
        if wanted[-1]:
            distribute(semiring, program, v, wanted, at_zeros)
            read_posteriors(semiring, program, v, slots, posteriors, first, used)
            add_counts(semiring, program, v, counts)
            for case in range(first, first + used if not len(counts) else 0):
                normalise(slots, posteriors, case, weights[case])
    return lost


@kernel
def assign(
    semiring: Semiring,
    program: Program,
    v: Floats,
    slots: Ints,
    codes: Ints,
    soft: Floats,
    uniforms: Floats,
    log_p: Floats,
    states: Ints,
) -> int:
    """Fill `states` (cases, draws, variables) with best explanations, or with draws from the posterior.

    `uniforms` is shaped as `states`. The rest is as for `propagate`.
    """
    lanes, root = program.lanes, program.steps[-1]
    scale, state = np.empty(lanes), np.zeros(states.shape[2] + 1, np.int64)
    lost = 0
    for first in range(0, len(log_p), lanes):
        used = min(lanes, len(log_p) - first)
        load(semiring, lanes, v, slots, codes, soft, first, used, scale)
        collect(semiring, program, v)
        for lane in range(used):
            case = first + lane
            log_p[case] = _log_total(semiring, v[np.int64(root["out"]) + lane], scale[lane])
            lost += np.isnan(log_p[case])
            state[-1] = lane
            for draw in range(states.shape[1] if log_p[case] > -np.inf else 0):
                trace_back(semiring, program, v, state, uniforms[case, draw])
                for variable in range(states.shape[2]):
                    states[case, draw, variable] = state[variable]
    return lost


@kernel
def evaluate(
    semiring: Semiring, program: Program, v: Floats, slots: Ints, codes: Ints, soft: Floats
) -> float:
    """Leave one case's result in the arena, and return the logarithm of what it has been divided by."""
    scale = np.empty(program.lanes)
    load(semiring, program.lanes, v, slots, codes, soft, 0, len(soft), scale)
    collect(semiring, program, v)
    return float(scale[0])


def wanted_tensors(program: Program, slots: Ints, tables: bool) -> Flags:
    """(tensors,) what to differentiate. Inputs are numbered: likelihoods, then tables, then the unit."""
    wanted = np.zeros(2 * len(program.steps) + 1, np.bool_)
    for k in range(len(program.steps)):
        wanted[k] = slots[k, POSTERIOR] >= 0 if k < len(slots) else tables
    mark_paths(program, wanted)
    return wanted


@borrowing
def load(
    semiring: Semiring,
    lanes: int,
    v: Floats,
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
            _load_soft(semiring, lanes, v, address, cells, soft, first, used, start, scale)
        elif slots[k, CODE] < 0:
            fill(v, address, cells * lanes, one(semiring))
        elif used < lanes:
            fill(v, address, cells * lanes, zero(semiring))
        if slots[k, CODE] >= 0:
            column, case = np.uint64(slots[k, CODE]), np.uint64(first)
            for cell in range(cells):
                lane_0 = np.uint64(address + cell * lanes)
                for lane in range(np.uint64(used)):
                    code, at = codes[column, case + np.uint64(lane)], lane_0 + np.uint64(lane)
                    kept = v[at] if start >= 0 else one(semiring)
                    v[at] = kept if (code == cell) | (code < 0) else zero(semiring)


def _load_soft(
    semiring: Semiring,
    lanes: int,
    v: Floats,
    address: int,
    cells: int,
    soft: Floats,
    first: int,
    used: int,
    start: int,
    scale: Floats,
) -> None:
    """The logarithms are laid out first, so that their exponentials can be taken in one vectorised loop."""
    fill(v, address, cells * lanes if used < lanes else 0, 0.0)
    for lane in range(used):
        case, largest = np.uint64(first + lane), -np.inf
        for cell in range(cells):
            value = soft[case, np.uint64(start + cell)]
            largest = value if value > largest else largest
        scale[lane] += largest
        for cell in range(cells):
            excess = soft[case, np.uint64(start + cell)] - largest if largest > -np.inf else -np.inf
            v[np.uint64(address + cell * lanes + lane)] = excess
    for at in range(np.uint64(cells * lanes if is_linear(semiring) else 0)):
        v[np.uint64(address) + np.uint64(at)] = exp_below_one(v[np.uint64(address) + np.uint64(at)])


@borrowing
def read_posteriors(
    semiring: Semiring, program: Program, v: Floats, slots: Ints, posteriors: Floats, first: int, used: int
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
                        v[np.uint64(lane_0 + lane)],
                        v[np.uint64(lane_0 + lane + program.inputs)],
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
def add_counts(semiring: Semiring, program: Program, v: Floats, counts: Floats) -> None:
    """Add each table cell's value times its derivative. The tables come first in the arena."""
    for at in range(np.uint64(len(counts))):
        counts[at] += to_probability(
            semiring, times(semiring, v[at], v[np.uint64(at) + np.uint64(program.inputs)])
        )


def _log_total(semiring: Semiring, total: float, scale: float) -> float:
    return np.nan if is_linear(semiring) and total < SAFE else to_log(semiring, total) + scale
