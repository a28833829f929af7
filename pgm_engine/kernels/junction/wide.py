"""The passes over a large program for one case: in pieces that threads share, and with exponents.

A step's `piece` is one of `pieces` runs of its outer loop. No two write the same cell of `out` or of `d_a`.
Where they would of `d_b`, each adds to its own copy, of `copied` cells, at the start of its `space`.

`ranges` is (tensors, 3), or empty for no exponents. Each message is multiplied by a power of two that keeps
its largest cell near 1. Where a product may have underflowed, TINY is added to every cell, so the result is
an upper bound. By convexity, it is too high by at most TINY times the sum of those cells' derivatives.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.junction.matrices import is_dense_product, multiply_tiles
from pgm_engine.kernels.junction.passes import collect_turn, distribute_turn, fill, mark_paths, trace_back
from pgm_engine.kernels.junction.program import PACKED, SCATTERED, Program
from pgm_engine.kernels.semiring import TINY, Semiring, zero

# The columns of `ranges`: a tensor's least cell that is not zero, its exponent, and whether TINY was added.
LEAST, EXPONENT, RAISED = range(3)
_DRIFT = 40
"""A message is rescaled only once its largest cell is this many powers of two from 1."""

mark_results = kernel(mark_paths)


@kernel
def collect_steps(
    semiring: Semiring, program: Program, arena: Floats, ranges: Floats, piece: int, pieces: int, space: int
) -> None:
    """A piece of each step, in order. Only whole steps are rescaled."""
    at, stop = program.offsets, stop_flag()
    for step in program.steps:
        if len(semiring) == 0 and is_dense_product(at, arena, step):
            multiply_tiles(at, arena, step, piece, pieces, step["d_b"], (False, False))
        else:
            blocks = (step["middle"] - step["outer"]) // step["terms"]
            cells = step["out_size"] // blocks
            for block in _share(blocks, piece, pieces):
                fill(arena, step["out"] + block * cells, cells, zero(semiring))
                first = step["outer"] + block * step["terms"]
                for p in range(first, first + step["terms"]):
                    if stop[0]:
                        return
                    collect_turn(semiring, at, arena, step, p, np.uint64(space))
        if pieces == 1 and len(ranges):
            _rescale(arena, step, ranges)


@kernel
def distribute_steps(
    semiring: Semiring,
    program: Program,
    arena: Floats,
    ranges: Floats,
    piece: int,
    pieces: int,
    space: int,
    copied: int,
    wanted: Flags,
    at_zeros: bool,
) -> float:
    """A piece of each step, backwards. Returns what whole steps add to the bound on the relative error."""
    at, stop, error = program.offsets, stop_flag(), 0.0
    for s in range(len(program.steps) - 1, -1, -1):
        step = program.steps[s]
        if not wanted[step["out_id"]]:
            continue
        if pieces == 1 and len(ranges):
            error += _unscale(arena, step, ranges)
        form, want_a, want_b = step["form"], wanted[step["a_id"]], wanted[step["b_id"]]
        d_b, rows = np.uint64(space) if copied else step["d_b"], np.uint64(space + copied)
        scratch = rows, rows + step["end"] - step["row"]
        if (want_b or form == SCATTERED) and (copied or pieces == 1):
            fill(arena, d_b, step["b_size"], zero(semiring))
        if not (want_a or want_b):
            continue
        if len(semiring) == 0 and is_dense_product(at, arena, step):
            multiply_tiles(at, arena, step, piece, pieces, d_b, (want_a, want_b))
            continue
        turns = step["middle"] - step["outer"]
        cells = step["a_size"] // turns
        for turn in _share(turns, piece, pieces):
            if stop[0]:
                return error
            p = step["outer"] + turn
            if (want_a and form != PACKED) or form == SCATTERED:
                fill(arena, step["d_a"] + at[p, 1], cells, zero(semiring))
            distribute_turn(semiring, at, arena, step, p, d_b, scratch, (want_a, want_b, at_zeros))
    return error


def _share(count: np.uint64, piece: int, pieces: int) -> range:
    return range(
        np.uint64(np.int64(count) * piece // pieces), np.uint64(np.int64(count) * (piece + 1) // pieces)
    )


@kernel
def change_scale(program: Program, arena: Floats, ranges: Floats, forward: bool) -> float:
    """For one step that runs in pieces, what follows them on the way up or precedes them on the way down."""
    if forward:
        _rescale(arena, program.steps[0], ranges)
        return 0.0
    return _unscale(arena, program.steps[0], ranges)


def _rescale(arena: Floats, step: np.void, ranges: Floats) -> None:
    out = arena[step["out"] : step["out"] + step["out_size"]]
    # Positive floats are in the order of their bits, in which form this vectorises. Zero wraps round.
    bits, low, high = out.view(np.uint64), np.uint64(0x7FE << 52), np.uint64(0)
    for k in range(len(bits)):
        low, high = min(low, bits[k] - np.uint64(1)), max(high, bits[k])
    raised = ranges[step["a_id"], LEAST] * ranges[step["b_id"], LEAST] < 1e20 * TINY
    floor = TINY if raised else 0.0
    exponent = -math.frexp(np.uint64(high).view(np.float64) + floor)[1]
    exponent = exponent if abs(exponent) > _DRIFT else 0
    factor = math.ldexp(1.0, exponent)
    if raised or exponent:
        for k in range(len(out)):
            out[k] = (out[k] + floor) * factor
    own = ranges[step["out_id"]]
    own[LEAST] = min((TINY if raised else np.uint64(low).view(np.float64)) * factor, 1.0)
    own[EXPONENT], own[RAISED] = exponent, raised


def _unscale(arena: Floats, step: np.void, ranges: Floats) -> float:
    own, total = ranges[step["out_id"]], 0.0
    if own[EXPONENT] or own[RAISED]:
        d_out = arena[step["d_out"] : step["d_out"] + step["out_size"]]
        factor = math.ldexp(1.0, int(own[EXPONENT]))
        for k in range(len(d_out)):
            d_out[k] *= factor
            total += d_out[k]
    return TINY * total if own[RAISED] else 0.0


@kernel
@borrowing
def trace(semiring: Semiring, program: Program, arena: Floats, states: Ints, uniforms: Floats) -> None:
    """`trace_back` for each row of `states` (draws, variables + 1) and of `uniforms` (draws, variables)."""
    for draw in range(len(states)):
        if not stop_flag()[0]:
            trace_back(semiring, program, arena, states[draw], uniforms[draw])
