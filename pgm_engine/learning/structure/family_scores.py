"""The scores of families on complete rows, each worked out once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.errors import Argument, PGMError
from pgm_engine.interrupts import interruptible, stable_order
from pgm_engine.kernels.compiling.jit import Kernel
from pgm_engine.kernels.structure.family_memo import Memo, Scorer, find_addresses, score_families
from pgm_engine.kernels.structure.gaussian_scores import Moments, standardise
from pgm_engine.kernels.structure.table_scores import MAX_FAMILY_CELLS, Sparse, count_states
from pgm_engine.learning.structure.family_sums import has_few_rows
from pgm_engine.resources import require_memory

_MEMO_BYTES = 256 << 20
_MEMO_ROWS = 2000
"""For each variable, more families than a search comes back to."""
_ROWS_TO_MERGE = 16
"""The fewest rows, on average, whose moments are worth keeping in place of their values."""
_USUAL_KURTOSIS = 5
"""A Gaussian's is 3. Up to this one, the plain penalty outweighs chance."""


@dataclass(frozen=True)
class CompleteRows:
    """Rows with no gaps. `codes` and `values` each have their variables in the order of `cards`."""

    cards: Sequence[int]
    """(variables,) the numbers of states, with 0 for a measurement."""
    codes: Ints
    """(rows, categories)"""
    values: Floats
    """(rows, measurements)"""
    weights: Floats | None = None
    """(rows,)"""
    intervened: Ints | None = None
    """(rows,) the variable that was set, or -1. Such a row does not count in that variable's own family."""

    def __len__(self) -> int:
        return len(self.codes)


class FamilyScores:
    """Higher is better, and a graph's score is the sum over its families.

    `score` is "bic" (which is -BIC / 2), "aic" (-AIC / 2), "bdeu" with a prior worth `cases`, or
    "likelihood". A measurement's is that of its values in standard units.
    """

    def __init__(self, rows: CompleteRows, score: str, cases: float, memory_limit: float | None) -> None:
        cards, (count, measurements) = np.array(rows.cards), rows.values.shape
        if score == "bdeu" and measurements:
            raise PGMError(
                Argument("score", "bdeu"),
                " is for categories alone. Cut the measurements with ",
                Argument("bins"),
            )
        self._score, self._prior = score, float(cases) if score == "bdeu" else 0.0
        # One family's counts, the rows while they are sorted, their moments, and the search's matrices.
        cells = min(math.prod(card or 1 for card in rows.cards), MAX_FAMILY_CELLS)
        self.bytes = 8 * (2 * cells + int(cards.max() * cards.sum())) + 32 * count + 40 * len(cards) ** 2
        if measurements:
            self.bytes += 32 * min(count * (1 + measurements + int(cards.sum())), MAX_FAMILY_CELLS)
            self.bytes += 40 * count * (1 + measurements)
        needed = self.bytes + count * (64 + 14 * rows.codes.shape[1] + 8 * measurements)
        self.spare = require_memory(needed, memory_limit, f"a search over {count:,} rows")
        """The memory left for the memo, and for searches that run beside this one, of `bytes` each."""

        intervened = np.full(count, -1) if rows.intervened is None else rows.intervened
        merge = interruptible(_sparse, 20 * rows.codes.size)
        self._data, self._numbers = merge(rows.codes, cards, intervened, measurements)
        self._columns = np.empty((1 + measurements, count))
        self._columns[0] = 1
        self._order: Ints | slice = slice(None)
        if measurements:
            standardise.sized(3 * rows.values.size)(
                np.require(rows.values.T, float, ["C", "W"]), self._columns[1:]
            )
        self._variance_costs = np.zeros(1 + measurements)
        if measurements and len(self._data.weights) > 1:
            self._variance_costs[1:] = [_variance_cost(z, rows.weights) for z in self._columns[1:]]
            self._order = stable_order(self._numbers)
            self._columns = self._columns.T.take(self._order, axis=0).T  # each row's values together
        self.numeric, self.varies = cards == 0, cards > 1
        self.varies[self.numeric] = self._columns[1:].any(axis=1)
        self.work = (
            len(self._data.states) + 4 * len(self._data.weights) * (1 + measurements) + 20 * len(cards)
        )
        """Roughly the inner-loop turns that one family takes."""
        self._addresses = np.zeros(2, np.int64)
        self._weigh(np.ones(count) if rows.weights is None else rows.weights, self.spare / 2)

    @property
    def observations(self) -> float:
        return self._scorer.data.cases

    def reweighted(self, weights: Floats, memo_bytes: float) -> FamilyScores:
        """The scores of the same rows under other weights (rows,)."""
        other = copy(self)
        other._weigh(weights, memo_bytes)
        return other

    def of(self, arcs: Flags, children: Ints, scores: Floats) -> None:
        """Fill some children's rows of `scores` with the score as each variable joins or leaves its parents.

        Both matrices are (child, parent). The diagonal has the score of the family as it is.
        """
        self.run(score_families, len(children), children, arcs, scores)

    def run(self, kernel: Kernel[..., None], families: int, *arguments: object) -> None:
        """Call a kernel that takes a `Scorer` first, and will score about so many families."""
        function = kernel.sized(self.work * families)
        if kernel.loaded and not self._addresses.any():
            self._addresses[:] = find_addresses(self._scorer)
        function(self._scorer, *arguments)

    def _weigh(self, weights: Floats, memo_bytes: float) -> None:
        data, cases, n = self._data, float(weights.sum()), len(self.varies)
        merged = np.bincount(self._numbers, weights, len(data.weights)).astype(np.float64)
        data = data._replace(weights=merged, totals=np.zeros(data.starts[-1]), cases=cases)
        if len(data.states):
            count_states.sized(len(data.states))(data)
        penalty = {"bic": max(math.log(cases), 0) / 2, "aic": 1.0}.get(self._score, 0.0)
        # Among so many candidates, chance alone would pay for a parent (the extended BIC of Chen and Chen).
        # In a handful of rows, chance gains are larger still.
        arc_penalty = math.log(n) * (1 + 10 / cases) if penalty and has_few_rows(cases, n) else 0.0
        moments = self._moments(weights[self._order], arc_penalty)
        self._scorer = Scorer(data, moments, penalty, self._prior, _memo(n, memo_bytes), self._addresses)

    def _moments(self, weights: Floats, arc_penalty: float) -> Moments:
        values, width, groups = self._columns.T, len(self._columns), len(self._data.weights)
        empty = np.empty((0, width, width)), np.empty((0, width)), np.empty((0, 0))
        none = Moments(*empty, arc_penalty, self._variance_costs)
        if width == 1:
            return none
        scaled = values if (weights == 1).all() else values * np.sqrt(weights)[:, None]
        square = interruptible(_square, values.size * width / 50)
        if groups == len(values):
            return none._replace(values=values, total=square(scaled))
        ends = np.append(0, np.bincount(self._numbers).cumsum())
        by_row = np.array([square(scaled[start:end]) for start, end in pairwise(ends)])
        return none._replace(by_row=by_row, total=by_row.sum(axis=0))


def _variance_cost(z: Floats, weights: Floats | None) -> float:
    """The further parameters that a group's own variance counts as, in a column (rows,) with heavy tails.

    What such a variance gains by chance grows in step with the kurtosis.
    """
    squares = (z - np.average(z, weights=weights)) ** 2
    second, fourth = (float(np.average(x, weights=weights)) for x in (squares, squares * squares))
    return max(fourth / second**2 - _USUAL_KURTOSIS, 0.0) if second > 1e-100 else 0.0


def _square(values: Floats) -> Floats:
    return values.T @ values


def _memo(variables: int, most_bytes: float) -> Memo:
    capacity = 1 + int(min(min(most_bytes, _MEMO_BYTES) / (8 * variables + 24), _MEMO_ROWS * variables))
    signs = np.random.default_rng(0).integers(1, 1 << 63, (2, variables))
    slots, keys = np.zeros(2 * capacity, np.int32), np.zeros(capacity, np.int64)
    return Memo(signs, slots, keys, np.empty((capacity, variables)), np.zeros(1, np.int64))


def _sparse(codes: Ints, cards: Ints, intervened: Ints, measurements: int) -> tuple[Sparse, Ints]:
    """Rows with no weights yet, and (rows,) which of those each given row is.

    Code 0 becomes each variable's commonest state. Rows with equal categories are merged, unless their
    moments would then be much larger than their values.
    """
    starts, categories = np.append(0, cards.cumsum()), cards.nonzero()[0]
    places = np.where(cards > 0, np.cumsum(cards > 0) - 1, np.cumsum(cards == 0))
    recoded = np.empty(codes.shape[::-1], dtype=np.uint8 if cards.max() <= 256 else np.uint32)
    for v, card in enumerate(cards[categories]):
        ranks = np.argsort(np.argsort(-np.bincount(codes[:, v], minlength=card))).astype(recoded.dtype)
        ranks.take(codes[:, v], out=recoded[v])
    rows, intervened = np.ascontiguousarray(recoded.T), intervened.astype(np.int32)
    keys = np.hstack([rows.view(np.uint8), intervened[:, None].view(np.uint8)]) if rows.size else intervened
    _, first, numbers = np.unique(
        keys.view(f"V{keys.strides[0]}")[:, 0] if rows.size else keys, return_index=True, return_inverse=True
    )
    if measurements and len(first) > max(len(rows) / max(_ROWS_TO_MERGE, measurements / 2), 1):
        first = numbers = np.arange(len(rows))
    lengths = np.count_nonzero(rows[first], axis=1)
    order = np.argsort(lengths, kind="stable")  # runs of one length let the processor predict the loop
    rows = rows[first[order]]
    number = np.uint16 if starts[-1] <= 1 << 16 else np.uint32  # counting is bound by reading these
    data = Sparse(
        np.stack([(rows.T >> 8 * digit).astype(np.uint8) for digit in range(rows.itemsize)], axis=1).copy(),
        places,
        starts,
        np.append(0, lengths[order].cumsum()).astype(np.uint64),
        (rows.astype(number) + starts[categories].astype(number))[rows > 0],
        intervened[first[order]],
        np.zeros(len(rows)),
        np.empty(0),
        0.0,
    )
    return data, np.argsort(order)[numbers]
