"""Drawing tables and Gaussians that depend on their own past, one step after another."""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import kernel

TERM = np.dtype(
    [
        (name, np.int64)
        for name in ("column", "size", "begin", "end", "parents", "covariates", "stop", "theta", "root")
    ]
)
"""A CPD that serves the steps from `begin` to `end`, with `size` states or columns. Its members are those
from `parents` to `covariates`, which are discrete, and on to `stop`. A table's `root` is -1."""


@kernel
def draw_steps(
    terms: Ints, members: Ints, numbers: Floats, steps: Ints, open_rows: Flags, noise: Floats, cells: Floats
) -> None:
    """Fill the NaN among the `open_rows` of `cells` (rows, columns), which holds codes and numbers alike.

        eta = theta[k] @ (1, z - origin), for the discrete parents' configuration k and the covariates z
        a Gaussian = eta + root[k] @ noise
        a table's code = the least i with noise < Σ_{j <= i} exp(eta[j]) / Σ_j exp(eta[j])

    `members` (any, 3) has a column, a lag and a number of states. `numbers` has an origin for each member,
    and then each term's theta (k, size, 1 + p) and root (k, size, size). `noise` is shaped as `cells`.
    """
    eta = np.empty(terms["size"].max())
    for t in range(len(cells)):
        for term in terms:
            column, size = term["column"], term["size"]
            if not (open_rows[t] and term["begin"] <= steps[t] < term["end"] and np.isnan(cells[t, column])):
                continue
            k = 0
            for m in range(term["parents"], term["covariates"]):
                k = k * members[m, 2] + int(cells[t - members[m, 1], members[m, 0]])
            at, peak = term["theta"] + k * size * (1 + term["stop"] - term["covariates"]), -np.inf
            for i in range(size):
                eta[i] = numbers[at]
                for m in range(term["covariates"], term["stop"]):
                    at += 1
                    eta[i] += numbers[at] * (cells[t - members[m, 1], members[m, 0]] - numbers[m])
                at, peak = at + 1, max(peak, eta[i])
            if term["root"] >= 0:
                for i in range(size):
                    for j in range(i + 1):
                        eta[i] += numbers[term["root"] + (k * size + i) * size + j] * noise[t, column + j]
                    cells[t, column + i] = eta[i]
                continue
            total, code = 0.0, 0
            for i in range(size):
                total += math.exp(eta[i] - peak)
                eta[i] = total
            while code < size - 1 and noise[t, column] * total >= eta[code]:
                code += 1
            cells[t, column] = code
