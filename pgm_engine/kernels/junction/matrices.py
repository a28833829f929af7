"""A step as matrix products, which BLAS does.

Take the turns of the outer loop that add to one block of `out`. With `p` for those, `q` for the middle loop
and `r` for the row, that block is out[q, r] = Σ_p b[q, p] a[p, r]. The matrices are gathered through the
loops' offset tables, a tile at a time, so no tensor is ever transposed as a whole.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats, Index, Ints
from pgm_engine.kernels.compiling.jit import borrowing
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.junction.program import PACKED, SCALED

TILE = 256
"""The most rows or columns of a tile."""
OUT, A, B = range(3)
_SAMPLES = 32


@borrowing
def is_dense_product(at: Ints, arena: Floats, step: np.void) -> bool:
    """Whether BLAS beats the plain loops, which skip the zeros of `b` and the empty rows of `a`."""
    terms, columns = step["terms"], step["row"] - step["middle"]
    if step["form"] > PACKED or terms * columns < 4 * (terms + columns) or step["out_size"] * terms < 20_000:
        return False
    if at[step["row"] - np.uint64(1), OUT] != (columns - 1) * (step["end"] - step["row"]):
        return False  # the middle loop sums
    turns, live_rows, live_cells = step["middle"] - step["outer"], 0, 0
    for k in range(_SAMPLES):
        spread = np.uint64(k * 2654435761)  # a prime, so that no pattern of strides is followed
        live_cells += arena[step["b"] + spread % step["b_size"]] != 0
        start = step["a"] + at[step["outer"] + spread % turns, A]
        for r in range(step["row"], step["end"]):
            if arena[start + at[r, A]] != 0:
                live_rows += 1
                break
    return 5 * live_rows * live_cells > 2 * _SAMPLES**2


def multiply_tiles(
    at: Ints, arena: Floats, step: np.void, piece: int, pieces: int, d_b: Index, wants: tuple[bool, bool]
) -> None:
    """One of `pieces` shares of out = b a. If `wants` either, then of d_a = bᵀ d_out and d_b += d_out aᵀ.

    The shares are runs of tiles along the row, so no two write the same cell of `out` or of `d_a`.
    """
    outer, middle, row = _int(step["outer"]), _int(step["middle"]), _int(step["row"])
    end, terms, stop = _int(step["end"]), _int(step["terms"]), stop_flag()
    height, depth, width = min(row - middle, TILE), min(terms, TILE), min(end - row, TILE)
    a_space, b_space, out_space = np.empty(depth * width), np.empty(height * depth), np.empty(height * width)
    across, packed = -((row - end) // TILE), step["form"] != SCALED
    count = (middle - outer) // terms * across
    for unit in range(count * piece // pieces, count * (piece + 1) // pieces):
        first, r = outer + unit // across * terms, row + unit % across * TILE
        rs = at[r : min(r + TILE, end)]
        for p in range(first, first + terms, TILE):
            ps = at[p : min(p + TILE, first + terms)]
            for q in range(middle, row, TILE):
                if stop[0]:
                    return
                qs = at[q : min(q + TILE, row)]
                a, b, out = _tile(a_space, ps, rs), _tile(b_space, qs, ps), _tile(out_space, qs, rs)
                if not (wants[0] or wants[1]):
                    if q == middle:
                        _gather(arena, step["a"], ps, rs, A, packed, a)
                    _gather(arena, step["b"], qs, ps, B, True, b)
                    np.dot(b, a, out)
                    _scatter(arena, step["out"] + at[p, OUT], qs, rs, OUT, False, out, p > first)
                    continue
                _gather(arena, step["d_out"] + at[p, OUT], qs, rs, OUT, False, out)
                if wants[1]:
                    _gather(arena, step["a"], ps, rs, A, packed, a)
                    np.dot(out, a.T, b)
                    _scatter(arena, d_b, qs, ps, B, True, b, True)
                if wants[0]:
                    _gather(arena, step["b"], qs, ps, B, True, b)
                    np.dot(b.T, out, a)
                    _scatter(arena, step["d_a"], ps, rs, A, packed, a, q > middle)


def _int(unsigned: np.uint64) -> int:
    return np.int64(unsigned)  # type: ignore[return-value]


def _tile(space: Floats, rows: Ints, columns: Ints) -> Floats:
    return space[: len(rows) * len(columns)].reshape(len(rows), len(columns))


@borrowing
def _gather(
    arena: Floats, address: Index, rows: Ints, columns: Ints, tensor: int, apart: bool, tile: Floats
) -> None:
    """Unless the columns lie `apart`, each row is contiguous."""
    width, band = np.uint64(len(columns)), _band(rows, columns, tensor)
    for first in range(np.uint64(0), width, band):
        for i in range(len(rows)):
            start = address + rows[i, tensor]
            if apart:
                for j in range(first, min(first + band, width)):
                    tile[i, j] = arena[start + columns[j, tensor]]
            else:
                start += columns[0, tensor]
                for j in range(first, min(first + band, width)):
                    tile[i, j] = arena[start + j]


@borrowing
def _scatter(
    arena: Floats,
    address: Index,
    rows: Ints,
    columns: Ints,
    tensor: int,
    apart: bool,
    tile: Floats,
    add: bool,
) -> None:
    """The inverse of `_gather`, which may `add` to what is there."""
    width, band = np.uint64(len(columns)), _band(rows, columns, tensor)
    for first in range(np.uint64(0), width, band):
        for i in range(len(rows)):
            start = address + rows[i, tensor]
            if apart:
                for j in range(first, min(first + band, width)):
                    cell = start + columns[j, tensor]
                    arena[cell] = arena[cell] + tile[i, j] if add else tile[i, j]
            else:
                start += columns[0, tensor]
                for j in range(first, min(first + band, width)):
                    arena[start + j] = arena[start + j] + tile[i, j] if add else tile[i, j]


def _band(rows: Ints, columns: Ints, tensor: int) -> np.uint64:
    """How many columns to copy at a time: few if rows share cache lines, so that those are still there."""
    near = len(rows) > 1 and np.uint32(rows[1, tensor] - rows[0, tensor]) < 8
    return np.uint64(8 if near else len(columns))
