"""A chain's stationary distribution."""

from __future__ import annotations

from pgm_engine.arrays import Floats
from pgm_engine.kernels.compiling.jit import kernel


@kernel
def reduce_states(moves: Floats, out: Floats) -> None:
    """out[c] A = out[c] for each chain's A = moves[c] (states, states), which is overwritten.

    State reduction (Grassmann, Taksar and Heyman, 1985) never subtracts, so rare states keep their digits.
    Every move is given a tiny chance, so that a chain with several closed classes has an answer too.
    """
    for c in range(len(moves)):
        a, pi = moves[c], out[c]
        for i in range(len(a)):
            for j in range(len(a)):
                a[i, j] += 1e-280
        for n in range(len(a) - 1, 0, -1):
            leaving = 0.0
            for j in range(n):
                leaving += a[n, j]
            for i in range(n):
                a[i, n] /= leaving
                for j in range(n):
                    a[i, j] += a[i, n] * a[n, j]
        pi[0] = 1.0
        for n in range(1, len(a)):
            weight = 0.0
            for i in range(n):
                weight += pi[i] * a[i, n]
            pi[n] = weight
            for i in range(n + 1):
                pi[i] /= 1 + weight
        for i in range(len(a)):
            pi[i] = pi[i] if pi[i] > 1e-200 else 0.0
