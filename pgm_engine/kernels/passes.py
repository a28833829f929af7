"""The three passes over a program: collect, distribute and trace back. `v` is the arena."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Flags, Floats, Index, Ints
from pgm_engine.kernels.jit import borrowing
from pgm_engine.kernels.program import (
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
from pgm_engine.kernels.semiring import (
    LOG_SUM,
    Semiring,
    inverse,
    is_max,
    plus,
    times,
    to_probability,
    zero,
)
from pgm_engine.kernels.stopping import stop_flag


@borrowing
def collect(semiring: Semiring, program: Program, v: Floats) -> None:
    """Run the steps in order: out[o] += a[i] * b[j]."""
    if len(semiring) == 2:  # is_max, in the form that lets Numba leave the other branch uncompiled
        _contract(LOG_SUM, program, v, program.steps[: program.summing])
        _contract(semiring, program, v, program.steps[program.summing :])
    else:
        _contract(semiring, program, v, program.steps)


@borrowing
def _contract(semiring: Semiring, program: Program, v: Floats, steps: Ints) -> None:
    at, scratch, stop = program.offsets, np.uint64(program.scratch), stop_flag()
    for step in steps:
        form, row, n = step["form"], step["row"], step["end"] - step["row"]
        fill(v, step["out"], step["out_size"], zero(semiring))
        for p in range(step["outer"], step["middle"]):
            if stop[0]:
                return
            i = step["a"] + at[p, 1]
            if form == PACKED:
                i = _pack(v, i, at, row, n, scratch)
            if form <= PACKED and _all_zero(semiring, v, i, n):
                continue
            for q in range(step["middle"], row):
                o, j = step["out"] + at[p, 0] + at[q, 0], step["b"] + at[p, 2] + at[q, 2]
                if form == SCATTERED:
                    for r in range(row, row + n):
                        _add(semiring, v, o + at[r, 0], v[i + at[r, 1]], v[j + at[r, 2]])
                elif form == PAIRED:
                    for m in range(n):
                        _add(semiring, v, o + m, v[i + m], v[j + m])
                elif v[j] != zero(semiring):
                    b = v[j]
                    for m in range(n):
                        _add(semiring, v, o + m, v[i + m], b)


@borrowing
def distribute(semiring: Semiring, program: Program, v: Floats, wanted: Flags, at_zeros: bool) -> None:
    """Run `collect` backwards, differentiated: d_a[i] += d_out[o] * b[j], and d_b likewise.

    The caller sets the derivative of the last result. A cell times its derivative is then its posterior.
    Only the tensors marked in `wanted` (see `mark_paths`) get their derivatives, and unless `at_zeros`,
    only where their value is not zero.
    """
    at, scratch, d_scratch = program.offsets, np.uint64(program.scratch), np.uint64(program.d_scratch)
    stop = stop_flag()
    for s in range(len(program.steps) - 1, -1, -1):
        step = program.steps[s]
        if not wanted[step["out_id"]]:
            continue
        form, row, n = step["form"], step["row"], step["end"] - step["row"]
        want_a, want_b = wanted[step["a_id"]], wanted[step["b_id"]]
        if want_a or form == SCATTERED:
            fill(v, step["d_a"], step["a_size"], zero(semiring))
        if want_b or form == SCATTERED:
            fill(v, step["d_b"], step["b_size"], zero(semiring))
        for p in range(step["outer"], step["middle"]):
            if stop[0]:
                return
            i, di = step["a"] + at[p, 1], step["d_a"] + at[p, 1]
            if form == PACKED:
                di = d_scratch
                fill(v, di, n, zero(semiring))
                if want_b:
                    i = _pack(v, i, at, row, n, scratch)
            if form <= PACKED and want_b and not at_zeros and _all_zero(semiring, v, i, n):
                continue
            for q in range(step["middle"], row):
                do, cell = step["d_out"] + at[p, 0] + at[q, 0], np.uint64(at[p, 2] + at[q, 2])
                j, dj = step["b"] + cell, step["d_b"] + cell
                if form == SCATTERED:
                    for r in range(row, row + n):
                        d_out = v[do + at[r, 0]]
                        _add(semiring, v, di + at[r, 1], d_out, v[j + at[r, 2]])
                        _add(semiring, v, dj + at[r, 2], d_out, v[i + at[r, 1]])
                elif form == PAIRED:
                    if want_a:
                        for m in range(n):
                            _add(semiring, v, di + m, v[do + m], v[j + m])
                    if want_b:
                        for m in range(n):
                            _add(semiring, v, dj + m, v[do + m], v[i + m])
                elif v[j] != zero(semiring) or at_zeros:
                    b = v[j]
                    if want_a:
                        for m in range(n):
                            _add(semiring, v, di + m, v[do + m], b)
                    if want_b:
                        total = v[dj]
                        for m in range(n):
                            total = plus(semiring, total, times(semiring, v[do + m], v[i + m]))
                        v[dj] = total
            if form == PACKED and want_a:
                for m in range(n):
                    v[step["d_a"] + at[p, 1] + at[row + m, 1]] = v[di + m]


def mark_paths(program: Program, wanted: Flags) -> None:
    """Given the inputs marked in `wanted` (tensors,), mark every result that depends on one."""
    for step in program.steps:
        wanted[step["out_id"]] = wanted[step["a_id"]] or wanted[step["b_id"]]


@borrowing
def trace_back(semiring: Semiring, program: Program, v: Floats, state: Ints, uniforms: Floats) -> None:
    """After `collect`, choose the state of every variable that a step summed out.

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
            value = times(semiring, v[i + di], v[j + dj])
            if is_max(semiring):
                if value > best:
                    chosen, best = term, value
            elif value != zero(semiring):
                chosen = term
                remaining -= to_probability(semiring, times(semiring, value, inverse(semiring, v[o])))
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


def fill(v: Floats, start: Index, count: Index, value: float) -> None:
    for m in range(np.uint64(count)):
        v[np.uint64(start) + np.uint64(m)] = value


def _add(semiring: Semiring, v: Floats, address: int, x: float, y: float) -> None:
    v[address] = plus(semiring, v[address], times(semiring, x, y))


def _pack(v: Floats, i: int, at: Ints, row: int, n: int, scratch: np.uint64) -> np.uint64:
    for m in range(n):
        v[scratch + m] = v[i + at[row + m, 1]]
    return scratch


def _all_zero(semiring: Semiring, v: Floats, i: int, n: int) -> bool:
    if v[i] != zero(semiring):
        return False
    live = False
    for m in range(n):
        live |= v[i + m] != zero(semiring)
    return not live
