"""Passes of the perceptron, in its primal and its dual form.

Two classes have one score, which is that of class 1 less that of class 0. More classes have one each.
Averaging needs only `lag`, the sum of each update times the number of steps before it: after T steps
the mean of the weights is `theta - lag / T`.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.machine import prefetch

_AHEAD = 8
"""How many steps early an example is fetched. In a shuffled pass, waiting for memory would cost the most."""


@kernel
@borrowing
def primal_pass(
    dense: Floats,
    bounds: Ints,
    columns: Ints,
    cells: Floats,
    y: Ints,
    order: Ints,
    bias: float,
    steps: int,
    theta: Floats,
    lag: Floats,
    scores: Floats,
) -> int:
    """Visit the examples in `order`, and return the number of mistakes.

        scores = theta x, and on a mistake theta[y] += x and theta[the best other class] -= x

    An example x is a row of `dense`, then a row of a CSR matrix, then `bias`. `theta` and `lag` are
    (scores, all those columns), and `steps` examples have been visited before. Empty `cells` stand for
    ones. `scores` is work space.
    """
    width, mistakes, end = dense.shape[1], 0, np.uint64(theta.shape[1] - 1)
    for step in range(len(order)):
        if step + 2 * _AHEAD < len(order):
            _fetch(dense, bounds, columns, cells, y, order[step + _AHEAD], order[step + 2 * _AHEAD])
        t = np.uint64(order[step])
        first = last = np.uint64(0)
        if len(columns):
            first, last = np.uint64(bounds[t]), np.uint64(bounds[t + np.uint64(1)])
        for k in range(len(theta)):
            score = 0.0
            for i in range(width):
                score += theta[k, i] * dense[t, i]
            for at in range(first, last):
                score += theta[k, np.uint64(width + columns[at])] * (cells[at] if len(cells) else 1.0)
            scores[k] = score + theta[k, end] * bias
        rival = _rival(scores, y[t])
        if rival < 0:
            continue
        mistakes += 1
        for k in range(len(theta)):
            sign = _sign(k, len(theta), y[t], rival)
            if sign != 0:
                late = sign * (steps + step)
                for i in range(width):
                    theta[k, i] += sign * dense[t, i]
                    lag[k, i] += late * dense[t, i]
                for at in range(first, last):
                    column, cell = np.uint64(width + columns[at]), cells[at] if len(cells) else 1.0
                    theta[k, column] += sign * cell
                    lag[k, column] += late * cell
                theta[k, end] += sign * bias
                lag[k, end] += late * bias
    return mistakes


@kernel
def shuffle(order: Ints, uniforms: Floats) -> None:
    """Fisher and Yates's shuffle, in a third of NumPy's time."""
    for n in range(len(order)):
        other = np.uint64(np.int64(uniforms[n] * (n + 1)))
        order[n], order[other] = order[other], order[n]


@kernel
def dual_pass(gram: Floats, y: Ints, scores: Floats, updates: Floats) -> None:
    """Visit a block of examples in turn, given their kernel matrix and their (examples, scores) so far.

    `updates`, shaped as `scores`, gets the sign with which each example joins each score, and
    scores[later, k] += updates[t, k] gram[later, t].
    """
    for t in range(len(y)):
        rival = _rival(scores[t], y[t])
        for k in range(scores.shape[1] if rival >= 0 else 0):
            updates[t, k] = _sign(k, scores.shape[1], y[t], rival)
            for later in range(t + 1, len(y)):
                scores[later, k] += updates[t, k] * gram[later, t]


def _fetch(dense: Floats, bounds: Ints, columns: Ints, cells: Floats, y: Ints, soon: int, later: int) -> None:
    for i in range(0, min(dense.shape[1], 64) + 7, 8):
        prefetch(dense, soon * dense.shape[1] + i)
    prefetch(y, soon)
    if len(columns):
        prefetch(bounds, later)
        for at in (bounds[soon], bounds[soon + 1] - 1):
            prefetch(columns, at)
            prefetch(cells, at if len(cells) else 0)


def _rival(scores: Floats, label: int) -> int:
    """The best other class if it scores at least as high as the right one, or else -1."""
    if len(scores) == 1:
        return -1 if scores[0] * (2 * label - 1) > 0 else 1 - label
    best, highest = 1 if label == 0 else 0, -np.inf
    for k in range(len(scores)):
        higher = (k != label) & (scores[k] > highest)
        best, highest = k if higher else best, scores[k] if higher else highest
    return -1 if scores[label] > highest else best


def _sign(k: int, scores: int, label: int, rival: int) -> float:
    """+1 for the right class's score, -1 for its rival's, and 0 for the others."""
    owner = 1 if scores == 1 else k
    return 1.0 if owner == label else -1.0 if owner == rival else 0.0
