"""The scores of a family's neighbours, kept for when a search comes back to it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel
from pgm_engine.kernels.compiling.separate import by_address
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.structure.gaussian_scores import Moments, gaussian_scores
from pgm_engine.kernels.structure.table_scores import Sparse, card_of, table_scores

_table_scores, _gaussian_scores = by_address(table_scores), by_address(gaussian_scores)


class Memo(NamedTuple):
    """A ring of rows of scores, found by Zobrist hashing."""

    signs: Ints
    """(2, variables) random bits for each as a child and as a parent, which XOR to a family's key."""
    slots: Ints
    """Where the last family with each remainder of its key was put."""
    keys: Ints
    """(capacity,)"""
    rows: Floats
    """(capacity, variables)"""
    filled: Ints
    """(1,) the rows worked out so far."""


class Scorer(NamedTuple):
    """The rows, and a score's `penalty` for each parameter and `prior` number of cases."""

    data: Sparse
    moments: Moments
    penalty: float
    prior: float
    memo: Memo
    addresses: Ints
    """(2,) those of `table_scores` and `gaussian_scores`, which compiled code needs."""


def find_addresses(scorer: Scorer) -> tuple[int, int]:
    """Its `addresses`, with 0 for a kernel that its variables do not need."""
    data, cards = scorer.data, np.diff(scorer.data.starts)
    family = 0, np.empty(0, np.int64), scorer.penalty
    tables = table_scores.address(data, *family, scorer.prior, np.empty(0)) if cards.any() else 0
    gaussians = 0 if cards.all() else gaussian_scores.address(data, scorer.moments, *family, np.empty(0))
    return tables, gaussians


def toggled(scorer: Scorer, child: int, parents: Flags) -> Floats:
    """(variables,) the score as each variable joins or leaves the parents; the child's is as it is.

    The next call may overwrite it.
    """
    signs, slots, keys, rows, filled = scorer.memo
    key, degree = signs[0, child], 0
    for v in range(len(parents)):
        key, degree = key ^ signs[1, v] * parents[v], degree + parents[v]
    slot = int(slots[key % len(slots)])
    if keys[slot] == key:
        return rows[slot, :]
    slot, members = int(filled[0] % len(keys)), np.empty(degree, np.int64)
    slots[key % len(slots)], keys[slot] = slot, key
    filled[0] += 1
    for v in range(len(parents) - 1, -1, -1):
        if parents[v]:
            degree -= 1
            members[degree] = v
    data, moments, penalty, prior, _, addresses = scorer
    if card_of(data, child):
        _table_scores(addresses[0], data, int(child), members, penalty, prior, rows[slot])
    else:
        _gaussian_scores(addresses[1], data, moments, int(child), members, penalty, rows[slot])
    return rows[slot, :]


def rescore(scorer: Scorer, child: int, arcs: Flags, scores: Floats) -> None:
    """Fill one child's row of `scores`. Both matrices are (child, parent)."""
    row = toggled(scorer, child, arcs[child])
    for v in range(len(row)):
        scores[child, v] = row[v]


@kernel
def score_families(scorer: Scorer, children: Ints, arcs: Flags, scores: Floats) -> None:
    """`rescore` for several children."""
    stop = stop_flag()
    for child in children:
        if not stop[0]:
            rescore(scorer, child, arcs, scores)
