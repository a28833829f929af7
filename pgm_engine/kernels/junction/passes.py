"""The three passes over a program: collect, distribute and trace back."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats, Index, Ints
from pgm_engine.kernels.compiling.jit import borrowing, inlined
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.junction.program import (
    A_STRIDE,
    B_STRIDE,
    CARD,
    OUT_STRIDE,
    PACKED,
    PAIRED,
    SCATTERED,
    VARIABLE,
    Program,
)
from pgm_engine.kernels.semiring import LOG_SUM, Semiring, inverse, is_max, plus, times, to_probability, zero


@borrowing
def collect(semiring: Semiring, program: Program, arena: Floats) -> None:
    """The upward pass, which runs the steps in order: out[o] = Σ a[i] b[j]."""
    if len(semiring) == 2:  # is_max, in the form that lets Numba leave the other branch uncompiled
        _contract(LOG_SUM, program, arena, program.steps[: program.summing])
        _contract(semiring, program, arena, program.steps[program.summing :])
    else:
        _contract(semiring, program, arena, program.steps)


@borrowing
def _contract(semiring: Semiring, program: Program, arena: Floats, steps: Ints) -> None:
    at, scratch, stop = program.offsets, np.uint64(program.scratch), stop_flag()
    for step in steps:
        fill(arena, step["out"], step["out_size"], zero(semiring))
        for p in range(step["outer"], step["middle"]):
            if stop[0]:
                return
            collect_turn(semiring, at, arena, step, p, scratch)


@inlined
def collect_turn(
    semiring: Semiring, at: Ints, arena: Floats, step: np.void, p: Index, scratch: Index
) -> None:
    """out[o] += a[i] b[j], for turn `p` of a step's outer loop."""
    form, row, n = step["form"], step["row"], step["end"] - step["row"]
    i = step["a"] + at[p, 1]
    if form == PACKED:
        i = _pack(arena, i, at, row, n, scratch)
    if form <= PACKED and _all_zero(semiring, arena, i, n):
        return
    for q in range(step["middle"], row):
        o, j = step["out"] + at[p, 0] + at[q, 0], step["b"] + at[p, 2] + at[q, 2]
        if form == SCATTERED:
            for r in range(row, row + n):
                _add(semiring, arena, o + at[r, 0], arena[i + at[r, 1]], arena[j + at[r, 2]])
        elif form == PAIRED:
            for m in range(n):
                _add(semiring, arena, o + m, arena[i + m], arena[j + m])
        elif arena[j] != zero(semiring):
            b = arena[j]
            for m in range(n):
                _add(semiring, arena, o + m, arena[i + m], b)


@borrowing
def distribute(semiring: Semiring, program: Program, arena: Floats, wanted: Flags, at_zeros: bool) -> None:
    """The downward pass, which is `collect` differentiated: d_a[i] = Σ d_out[o] b[j], and d_b likewise.

    The caller sets the derivative of the last result. A cell times its derivative is then its posterior.
    Only the tensors marked in `wanted` (see `mark_paths`) get their derivatives, and unless `at_zeros`,
    only where their value is not zero.
    """
    at, stop = program.offsets, stop_flag()
    scratch = np.uint64(program.scratch), np.uint64(program.d_scratch)
    for s in range(len(program.steps) - 1, -1, -1):
        step = program.steps[s]
        if not wanted[step["out_id"]]:
            continue
        form, want_a, want_b = step["form"], wanted[step["a_id"]], wanted[step["b_id"]]
        if (want_a and form != PACKED) or form == SCATTERED:
            fill(arena, step["d_a"], step["a_size"], zero(semiring))
        if want_b or form == SCATTERED:
            fill(arena, step["d_b"], step["b_size"], zero(semiring))
        for p in range(step["outer"], step["middle"]):
            if stop[0]:
                return
            distribute_turn(semiring, at, arena, step, p, step["d_b"], scratch, (want_a, want_b, at_zeros))


@inlined
def distribute_turn(
    semiring: Semiring,
    at: Ints,
    arena: Floats,
    step: np.void,
    p: Index,
    d_b: Index,
    scratch: tuple[Index, Index],
    wants: tuple[bool, bool, bool],
) -> None:
    """d_a[i] += d_out[o] b[j] and d_b[j] += d_out[o] a[i], for turn `p`. PACKED overwrites its row of d_a."""
    form, row, n = step["form"], step["row"], step["end"] - step["row"]
    want_a, want_b, at_zeros = wants
    i, di = step["a"] + at[p, 1], step["d_a"] + at[p, 1]
    if form == PACKED:
        di = scratch[1]
        fill(arena, di, n, zero(semiring))
        if want_b:
            i = _pack(arena, i, at, row, n, scratch[0])
    idle = form <= PACKED and want_b and not at_zeros and _all_zero(semiring, arena, i, n)
    for q in range(row if idle else step["middle"], row):
        do, cell = step["d_out"] + at[p, 0] + at[q, 0], np.uint64(at[p, 2] + at[q, 2])
        j, dj = step["b"] + cell, d_b + cell
        if form == SCATTERED:
            for r in range(row, row + n):
                d_out = arena[do + at[r, 0]]
                _add(semiring, arena, di + at[r, 1], d_out, arena[j + at[r, 2]])
                _add(semiring, arena, dj + at[r, 2], d_out, arena[i + at[r, 1]])
        elif form == PAIRED:
            if want_a:
                for m in range(n):
                    _add(semiring, arena, di + m, arena[do + m], arena[j + m])
            if want_b:
                for m in range(n):
                    _add(semiring, arena, dj + m, arena[do + m], arena[i + m])
        elif arena[j] != zero(semiring) or at_zeros:
            b = arena[j]
            if want_a:
                for m in range(n):
                    _add(semiring, arena, di + m, arena[do + m], b)
            if want_b:
                total: float = arena[dj]  # type: ignore[assignment]
                for m in range(n):
                    total = plus(semiring, total, times(semiring, arena[do + m], arena[i + m]))
                arena[dj] = total
    if form == PACKED and want_a:
        for m in range(n):
            arena[step["d_a"] + at[p, 1] + at[row + m, 1]] = arena[di + m]


def mark_paths(program: Program, wanted: Flags) -> None:
    """Given the inputs marked in `wanted` (tensors,), mark every result that depends on one."""
    for step in program.steps:
        wanted[step["out_id"]] = wanted[step["a_id"]] or wanted[step["b_id"]]


@borrowing
def trace_back(semiring: Semiring, program: Program, arena: Floats, state: Ints, uniforms: Floats) -> None:
    """After `collect`, choose the state of every variable that a step summed out.

        P(summed variables | kept ones) = a[i] b[j] / out[o]

    `state` (variables + 1,) comes with the states of the variables that were kept, and the lane last.
    Under MAX_SUM the choice is the best one. Otherwise it is drawn from the posterior, with one of
    `uniforms` (variables,) for each step that sums.
    """
    axes = program.axes
    for s in range(len(program.steps) - 1, program.summing - 1, -1):
        step = program.steps[s]
        first, end = np.int64(step["outer_axes"]), np.int64(step["end_axes"])
        o, i, j = np.int64(step["out"]), np.int64(step["a"]), np.int64(step["b"])
        terms, summed = 1, 0
        for x in range(first, end):
            if axes[x, OUT_STRIDE]:
                k = state[axes[x, VARIABLE]]
                o, i, j = o + k * axes[x, OUT_STRIDE], i + k * axes[x, A_STRIDE], j + k * axes[x, B_STRIDE]
            else:
                terms, summed = terms * axes[x, CARD], axes[x, VARIABLE]
        if terms == 1:
            continue
        chosen, best, remaining = 0, zero(semiring), 0.0 if is_max(semiring) else uniforms[summed]
        for term in range(terms):
            di, dj = decode_term(axes, first, end, term, state)
            value = times(semiring, arena[i + di], arena[j + dj])
            if is_max(semiring):
                if value > best:
                    chosen, best = term, value
            elif value != zero(semiring):
                chosen = term
                remaining -= to_probability(semiring, times(semiring, value, inverse(semiring, arena[o])))
                if remaining < 0:
                    break
        decode_term(axes, first, end, chosen, state)


def decode_term(axes: Ints, first: Index, end: Index, term: int, state: Ints) -> tuple[int, int]:
    """Set the summed variables to those of one term, and return its offsets in `a` and `b`."""
    i = j = 0
    for x in range(first, end):
        if not axes[x, OUT_STRIDE]:
            term, k = (0, term) if term < axes[x, CARD] else (term // axes[x, CARD], term % axes[x, CARD])
            state[axes[x, VARIABLE]] = k
            i, j = i + k * axes[x, A_STRIDE], j + k * axes[x, B_STRIDE]
    return i, j


def fill(arena: Floats, start: Index, count: Index, value: float) -> None:
    for m in range(np.uint64(count)):
        arena[np.uint64(start) + np.uint64(m)] = value


def _add(semiring: Semiring, arena: Floats, address: Index, x: float, y: float) -> None:
    arena[address] = plus(semiring, arena[address], times(semiring, x, y))


def _pack(arena: Floats, i: int, at: Ints, row: int, n: int, scratch: Index) -> Index:
    for m in range(n):
        arena[scratch + m] = arena[i + at[row + m, 1]]
    return scratch


def _all_zero(semiring: Semiring, arena: Floats, i: int, n: int) -> bool:
    if arena[i] != zero(semiring):
        return False
    live = False
    for m in range(n):
        live |= arena[i + m] != zero(semiring)
    return not live
