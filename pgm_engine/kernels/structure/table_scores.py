"""The scores of a category's families, and the rows as structure search holds them.

Counting is sparse. Each variable's commonest state has code 0 and is never visited: its counts are
what the other states leave. The same goes for the rows in which a whole family has its commonest states.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.machine import prefetch

MAX_FAMILY_CELLS = 1 << 20
NO_COUNT = 1e-13
"""A difference of weights below this share of their total is rounding."""
_CACHED_ROWS, _AHEAD = 20_000, 8
"""In a table with more rows, counting fetches each one so many turns ahead."""
_N_LOG_N = np.arange(2048) * np.log(np.arange(2048).clip(1))


class Sparse(NamedTuple):
    """The categories of complete, weighted rows. A measurement has no states here."""

    codes: Ints
    """(categories, digits, rows) in base 256, the lowest digit first."""
    places: Ints
    """(variables,) a category's row of `codes`, or a measurement's place in the moments."""
    starts: Ints
    """(variables + 1,) where each variable's states lie among all states."""
    bounds: Ints
    """(rows + 1,) each row's range of `states`."""
    states: Ints
    """The rows' uncommon states, numbered among all states."""
    intervened: Ints
    """(rows,) the variable that was set, or -1."""
    weights: Floats
    """(rows,)"""
    totals: Floats
    """(states,) the weight of each uncommon state."""
    cases: float
    """The total weight."""


@kernel
def count_states(data: Sparse) -> None:
    """Fill `data.totals`, which are zeros."""
    _count(data, np.arange(len(data.weights)).astype(np.uint32), data.totals, np.empty(0))


@kernel
def table_scores(data: Sparse, child: int, parents: Ints, penalty: float, prior: float, out: Floats) -> None:
    """Fill `out` (variables,) with the family's score when each variable joins or leaves its parents.

    The child's own place gets the score of the family as it is. With counts N[j, k] of q parent
    configurations and r states, a score is -penalty q (r - 1) plus the log-likelihood,

        Σ_jk N[j, k] log(N[j, k] / N[j])

    or if `prior` is above 0, plus the log marginal likelihood under BDeu, with a = prior / (q r):

        Σ_j (log Γ(r a) - log Γ(r a + N[j]) + Σ_k (log Γ(a + N[j, k]) - log Γ(a)))
    """
    starts, width = data.starts, card_of(data, child)
    size, order, ends = sort_by_cell(data, child, parents, True)
    size //= width
    # These are by the state x of a further parent: one cell's counts, their sums over k, the score, and a.
    counts, sums, terms, alphas = np.zeros((4, starts[-1]))
    for v in range(len(out)):
        for x in range(starts[v], starts[v + 1]):
            alphas[x] = prior / (size * (starts[v + 1] - starts[v]) * width)

    family, rest, left = np.zeros((size, width)), data.totals.copy(), data.cases
    left -= _count(data, order[ends[size * width] :], counts, rest)
    for j in range(size - 1, -1, -1):
        if j and ends[j * width] == ends[(j + 1) * width]:
            continue
        for k in range(width - 1, -1, -1):
            cell = j * width + k
            if cell and ends[cell] == ends[cell + 1]:
                continue
            for x in range(len(counts)):
                counts[x] = rest[x] if cell == 0 and rest[x] > NO_COUNT * data.cases else 0.0
            if cell:
                family[j, k] = _count(data, order[ends[cell] : ends[cell + 1]], counts, rest)
                left -= family[j, k]
            else:
                family[j, k] = left if left > NO_COUNT * data.cases else 0.0
            _count_commonest(starts, family[j, k], counts)
            for x in range(len(counts)):
                sums[x] += counts[x]
                terms[x] += _term(counts[x], alphas[x])
        for x in range(len(counts)):
            terms[x] -= _term(sums[x], width * alphas[x])
            sums[x] = 0.0

    for v in range(len(out)):
        cells = size * (starts[v + 1] - starts[v])
        out[v] = -penalty * (width - 1) * cells if 0 < cells * width <= MAX_FAMILY_CELLS else -np.inf
        for x in range(starts[v], starts[v + 1]):
            out[v] += terms[x]
    out[child] = _merged_score(family, 1, 1, penalty, prior)
    stride = size
    for parent in parents:
        stride //= card_of(data, parent)
        out[parent] = _merged_score(family, card_of(data, parent), stride, penalty, prior)


def card_of(data: Sparse, v: int) -> int:
    """A variable's number of states, which for a measurement is 0."""
    return int(data.starts[v + 1] - data.starts[v])


def sort_by_cell(data: Sparse, child: int, parents: Ints, skip_first: bool) -> tuple[int, Ints, Ints]:
    """The number of joint states of a family's categories, its rows in their order, and each one's bounds.

    The rows in which the child was set come last, from `bounds[cells]`. Rows of no weight are left out.
    """
    rows, cells = len(data.weights), 1
    index, weights, intervened = np.zeros(rows, np.uint32), data.weights, data.intervened
    for k in range(len(parents) + 1):
        v = parents[k] if k < len(parents) else child
        if card_of(data, v):
            codes, card = data.codes[data.places[v]], np.uint32(card_of(data, v))
            cells *= card_of(data, v)
            for row in range(rows):
                index[row] = index[row] * card + np.uint32(codes[0, row])
            for digit in range(1, len(codes)):
                for row in range(rows):
                    index[row] += np.uint32(codes[digit, row]) << np.uint32(8 * digit)
    for row in range(rows):
        index[row] = np.uint32(cells) if intervened[row] == child else index[row]
    kept, count, least = np.empty(rows, np.uint32), np.uint64(0), np.uint32(skip_first)
    for row in range(rows):  # with no branch, as the processor could not predict one
        kept[count] = row
        count += np.uint64((index[row] >= least) & (weights[row] > 0))
    order, ends = np.empty(count, np.uint32), np.zeros(cells + 3, np.uint32)
    for row in kept[:count]:
        ends[index[row] + np.uint32(2)] += 1
    for j in range(cells + 1):
        ends[j + 2] += ends[j + 1]
    for row in kept[:count]:
        after = index[row] + np.uint32(1)
        order[ends[after]] = row
        ends[after] += 1
    return cells, order, ends


@borrowing
def _count(data: Sparse, rows: Ints, counts: Floats, rest: Floats) -> float:
    """Add some rows' uncommon states to empty `counts`, take them from `rest`, and return their weight."""
    total, weights, bounds, states = 0.0, data.weights, data.bounds, data.states
    ahead = len(rows) - 2 * _AHEAD if len(weights) > _CACHED_ROWS else 0
    for k in range(len(rows)):
        if k < ahead:  # a cell's rows lie far apart, and waiting for them takes longer than the sums
            soon, later = rows[k + _AHEAD], rows[k + 2 * _AHEAD]
            prefetch(weights, later)
            prefetch(bounds, later)
            prefetch(states, bounds[soon])
            prefetch(states, bounds[soon + 1])
        row = rows[k]
        weight = weights[row]
        total += weight
        for m in range(bounds[row], bounds[row + np.uint32(1)]):
            counts[states[m]] += weight
    for x in range(len(rest) if len(rows) else 0):
        rest[x] -= counts[x]
    return total


@borrowing
def _count_commonest(starts: Ints, total: float, counts: Floats) -> None:
    """Give each variable's first state what its others leave of the total."""
    for v in range(len(starts) - 1):
        left = total
        for x in range(starts[v] + 1, starts[v + 1]):
            left -= counts[x]
        if starts[v] < starts[v + 1]:
            counts[starts[v]] = left if left > NO_COUNT * total else 0.0


def _merged_score(family: Floats, card: int, stride: int, penalty: float, prior: float) -> float:
    """The score of counts (configurations, states) once a parent with this card and stride is summed out."""
    size, width = family.shape[0] // card, family.shape[1]
    score = -penalty * (width - 1) * size
    for j in range(size):
        first, total = j // stride * stride * card + j % stride, 0.0
        for k in range(width):
            merged = 0.0
            for x in range(card):
                merged += family[first + x * stride, k]
            score, total = score + _term(merged, prior / (size * width)), total + merged
        score -= _term(total, prior / size)
    return float(score)


def _term(n: float, alpha: float) -> float:
    """log Γ(alpha + n) - log Γ(alpha), or for an alpha of 0, n log n."""
    if alpha:
        return math.lgamma(alpha + n) - math.lgamma(alpha) if n else 0.0
    return float(_N_LOG_N[np.uint64(n)]) if n < len(_N_LOG_N) and n == np.floor(n) else n * math.log(n)
