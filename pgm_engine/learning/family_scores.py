"""The scores of families on complete rows, each worked out once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.data.dataset import Dataset
from pgm_engine.interrupts import interruptible
from pgm_engine.kernels.structure import MAX_FAMILY_CELLS, Sparse, toggle_scores
from pgm_engine.resources import in_waves, require_memory, tasks_within

_CACHE_BYTES = 256 << 20
_THREAD_WORK = 100_000
"""Cells to count below which a second thread does not pay."""


class FamilyScores:
    """Higher is better, and a graph's score is the sum over its families.

    `score` is "bic" (which is -BIC / 2), "bdeu" with a prior worth `cases`, or "likelihood".
    """

    def __init__(
        self, rows: Dataset, cards: Sequence[int], score: str, cases: float, memory_limit: float | None
    ) -> None:
        # A task counts one family. The rest is the rows while they are sorted, and the search's matrices.
        task = 8 * (min(math.prod(cards), MAX_FAMILY_CELLS) + max(cards) * sum(cards)) + 16 * len(rows)
        needed = task + len(rows) * (64 + 14 * len(cards)) + 64 * len(cards) ** 2
        spare = require_memory(needed, memory_limit, f"a search over {len(rows):,} rows") / 2
        self._cache_bytes, self._tasks = min(spare, _CACHE_BYTES), tasks_within(spare, task)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        self.cards, self.observations = cards, float(weights.sum())
        self._data = interruptible(_sparse, 20 * rows.codes.size)(rows.codes, weights, cards)
        self._penalty = max(math.log(self.observations), 0) / 2 if score == "bic" else 0.0
        self._cases = float(cases) if score == "bdeu" else 0.0
        self._known: dict[tuple[int, bytes], Floats] = {}
        self._work = len(self._data.states) + 4 * len(self._data.weights)

    def toggled(self, child: int, parents: Flags) -> Floats:
        """(variables,) the score as each variable joins or leaves the parents; the child's is as it is."""
        members = parents.nonzero()[0]
        key = child, members.tobytes()
        row = self._known.get(key)
        if row is None:
            if len(self._known) * (8 * len(parents) + 300) > self._cache_bytes:
                self._known.clear()
            row = np.empty(len(parents))
            interruptible(toggle_scores, 4 * self._work)(
                self._data, child, members, self._penalty, self._cases, row
            )
            self._known[key] = row
        return row

    def of(self, arcs: Flags, children: Iterable[int]) -> list[Floats]:
        """`toggled` for several children of a graph (child, parent)."""
        children = list(children)
        new = [v for v in children if (v, arcs[v].nonzero()[0].tobytes()) not in self._known]
        if (len(new) - 1) * self._work > _THREAD_WORK:
            list(in_waves(lambda v: self.toggled(v, arcs[v]), new, self._tasks))
        return [self.toggled(v, arcs[v]) for v in children]


def _sparse(codes: Ints, weights: Floats, cards: Sequence[int]) -> Sparse:
    """Recode so that 0 is each variable's commonest state, and merge equal rows."""
    recoded = np.empty(codes.shape, dtype=np.uint8 if max(cards) <= 256 else np.uint32)
    for v, card in enumerate(cards):
        places = np.argsort(np.argsort(-np.bincount(codes[v], minlength=card))).astype(recoded.dtype)
        places.take(codes[v], out=recoded[v])
    rows = np.ascontiguousarray(recoded.T)
    _, first, numbers = np.unique(
        rows.view(f"V{rows.strides[0]}")[:, 0], return_index=True, return_inverse=True
    )
    lengths = np.count_nonzero(rows[first], axis=1)
    order = np.argsort(lengths, kind="stable")  # runs of one length let the processor predict the loop
    rows, starts = rows[first[order]], np.cumsum([0, *cards])
    return Sparse(
        np.ascontiguousarray(rows.T),
        np.bincount(numbers, weights).astype(np.float64)[order],
        starts,
        np.append(0, lengths[order].cumsum()).astype(np.uint64),
        (rows + starts[:-1].astype(np.uint32))[rows > 0],
    )
