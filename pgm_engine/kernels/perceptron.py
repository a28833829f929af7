"""Passes of the perceptron, in its primal and its dual form.

Two classes have one score, which is that of class 1 less that of class 0. More classes have one each.
Averaging needs only `lag`, the sum of each update times the number of steps before it: after T steps
the mean of the weights is `theta - lag / T`.
"""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.jit import kernel


@kernel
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
) -> int:
    """Visit the examples in `order`, and return the number of mistakes.

    An example is a row of `dense`, then a row of a CSR matrix, then `bias`. `theta` and `lag` are
    (scores, all those columns), and `steps` examples have been visited before.
    """
    width, scores, mistakes = dense.shape[1], np.empty(len(theta)), 0
    for step in range(len(order)):
        t = np.uint64(order[step])
        first, last = np.uint64(bounds[t]), np.uint64(bounds[t + np.uint64(1)])
        for k in range(len(theta)):
            score = 0.0
            for i in range(width):
                score += theta[k, i] * dense[t, i]
            for at in range(first, last):
                score += theta[k, np.uint64(width + columns[at])] * cells[at]
            scores[k] = score + theta[k, -1] * bias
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
                    theta[k, np.uint64(width + columns[at])] += sign * cells[at]
                    lag[k, np.uint64(width + columns[at])] += late * cells[at]
                theta[k, -1] += sign * bias
                lag[k, -1] += late * bias
    return mistakes


@kernel
def dual_pass(gram: Floats, y: Ints, scores: Floats, updates: Floats) -> None:
    """Visit a block of examples in turn, given their kernel matrix and their (examples, scores) so far.

    `updates`, shaped as `scores`, gets the sign with which each example joins each score.
    """
    for t in range(len(y)):
        rival = _rival(scores[t], y[t])
        for k in range(scores.shape[1] if rival >= 0 else 0):
            updates[t, k] = _sign(k, scores.shape[1], y[t], rival)
            for later in range(t + 1, len(y)):
                scores[later, k] += updates[t, k] * gram[later, t]


def _rival(scores: Floats, label: int) -> int:
    """The best other class if it scores at least as high as the right one, or else -1."""
    if len(scores) == 1:
        return -1 if scores[0] * (2 * label - 1) > 0 else 1 - label
    best = 1 if label == 0 else 0
    for k in range(len(scores)):
        if k != label and scores[k] > scores[best]:
            best = k
    return -1 if scores[label] > scores[best] else best


def _sign(k: int, scores: int, label: int, rival: int) -> float:
    """+1 for the right class's score, -1 for its rival's, and 0 for the others."""
    owner = 1 if scores == 1 else k
    return 1.0 if owner == label else -1.0 if owner == rival else 0.0
