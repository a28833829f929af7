"""Tables indexed directly by coded rows: counting, scoring and ancestral sampling."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel

_BLOCK = 1024


class Families(NamedTuple):
    """Where rows of `codes` (columns, rows) point in some row-major tables that lie end to end.

    cell(f, n) below is the cell of family f's table that row n picks.
    """

    bounds: Ints
    """(families + 1,) each family's range of `members`, with the child last."""
    starts: Ints
    """(families + 1,) each table's range of cells."""
    members: Ints
    """(members, 3): a column of the codes, its number of states, and how many rows back it is read."""


def families(scopes: Iterable[Sequence[tuple[int, int, int]]]) -> Families:
    """Families, from a list of members for each."""
    scopes = list(scopes)
    return Families(
        np.cumsum([0, *map(len, scopes)]),
        np.cumsum([0, *(math.prod(states for _, states, _ in scope) for scope in scopes)]),
        np.array([member for scope in scopes for member in scope], dtype=np.int64).reshape(-1, 3),
    )


@kernel
def add_counts(tables: Families, codes: Ints, weights: Floats, counts: Floats) -> None:
    """counts[cell(f, n)] += weights[n], for `counts` (cells,) and `weights` (rows,). No code is missing."""
    cells = np.empty(_BLOCK, np.uint64)
    for first in range(0, len(weights), _BLOCK):
        for f in range(len(tables.starts) - 1):
            for n in range(_pick_cells(tables, f, codes, first, cells)):
                counts[cells[n]] += weights[np.uint64(first + n)]


@kernel
def add_scores(tables: Families, codes: Ints, log_tables: Floats, log_p: Floats) -> None:
    """log_p[n] += Σ_f log_tables[cell(f, n)], for `log_p` (rows,). No code may be missing."""
    cells = np.empty(_BLOCK, np.uint64)
    for first in range(0, len(log_p), _BLOCK):
        for f in range(len(tables.starts) - 1):
            for n in range(_pick_cells(tables, f, codes, first, cells)):
                log_p[np.uint64(first + n)] += log_tables[cells[n]]


@kernel
def draw_rows(
    tables: Families,
    cumulative: Floats,
    ending: tuple[int, int],
    initial: Flags,
    uniforms: Floats,
    codes: Ints,
) -> None:
    """Draw each row's children, parents first, by inverting the tables' `cumulative` (cells,) rows.

        codes[child, n] = the least k with uniforms[n, child] < P(child <= k | its parents' codes)

    `uniforms` is (rows, nodes). A row marked in `initial` (rows,) uses the first `nodes` families, and any
    other row the last `nodes`, which may read the row before. A row is also marked if in the row before,
    the column `ending[0]` has the code `ending[1]`; the column may be -1, for none.
    """
    nodes = uniforms.shape[1]
    for n in range(len(uniforms)):
        if ending[0] >= 0 and not initial[n]:
            initial[n] = codes[ending[0], n - 1] == ending[1]
        for node in range(nodes):
            f = node if initial[n] else len(tables.starts) - 1 - nodes + node
            child, row = tables.bounds[f + 1] - 1, 0
            for m in range(tables.bounds[f], child):
                row = row * tables.members[m, 1] + codes[tables.members[m, 0], n - tables.members[m, 2]]
            states = tables.members[child, 1]
            low = first = tables.starts[f] + row * states
            while states > 1:  # a binary search with no branch to mispredict
                half = states >> 1
                low += half * (uniforms[n, node] >= cumulative[low + half - 1])
                states -= half
            codes[tables.members[child, 0], n] = low - first


def _pick_cells(tables: Families, f: int, codes: Ints, first: int, cells: Ints) -> int:
    used = min(_BLOCK, codes.shape[1] - first)
    for n in range(used):
        cells[n] = 0
    for m in range(tables.bounds[f], tables.bounds[f + 1]):
        column, states = np.uint64(tables.members[m, 0]), np.uint64(tables.members[m, 1])
        for n in range(used):
            cells[n] = cells[n] * states + np.uint64(codes[column, np.uint64(first + n)])
    start = np.uint64(tables.starts[f])
    for n in range(used):
        cells[n] += start
    return int(used)
