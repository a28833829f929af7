"""Likelihoods and sums of regressions on numeric parents.

A case is a row (x, z) of `values`: the node's own columns, and then its parents'. Its regressors are
u = (1, z - origin), and theta[k, i] @ u is the linear predictor of column or state i in configuration k.
"""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.densities import BLOCK, Strided, transpose_block


@kernel
def linear_log_density(values: Strided, origin: Floats, theta: Floats, variance: Floats, out: Floats) -> None:
    """out[n, k] = Σ_i log N(x[n, i]; theta[k, i] @ u[n], variance[k, i]), without the terms that are NaN."""
    block, residual, total = np.empty((values.columns, BLOCK)), np.empty(BLOCK), np.empty(BLOCK)
    for first in range(0, values.cases, BLOCK):
        used = _load(values, first, origin, block)
        for k in range(len(theta)):
            for n in range(used):
                total[n] = 0.0
            for i in range(theta.shape[1]):
                _residuals(block, used, theta[k], i, residual)
                constant, half = -0.5 * math.log(2 * math.pi * variance[k, i]), 0.5 / variance[k, i]
                for n in range(used):
                    total[n] += 0.0 if np.isnan(residual[n]) else constant - half * residual[n] * residual[n]
            for n in range(used):
                out[np.uint64(first + n), k] = total[n]


@kernel
def linear_sums(values: Strided, origin: Floats, theta: Floats, weights: Strided, sums: Floats) -> None:
    """sums[k] += Σ_n weights[n, k] v v', where v = (u[n], x[n] - theta[k] @ u[n]). NaN cases add 0."""
    own, size = theta.shape[1], sums.shape[1]
    block, w, v = np.empty((values.columns, BLOCK)), np.empty((len(theta), BLOCK)), np.empty((size, BLOCK))
    whole, weighted = np.empty(BLOCK), np.empty(BLOCK)
    for first in range(0, values.cases, BLOCK):
        used = _load(values, first, origin, block)
        transpose_block(weights, first, w)
        _regressors(block, used, v[: size - own], whole)
        for k in range(len(theta)):
            for i in range(own):
                _residuals(block, used, theta[k], i, v[size - own + i])
            for n in range(used):
                weighted[n] = whole[n] * w[k, n]
            _add_products(v, weighted, used, sums[k])


@kernel
def softmax_logs(values: Strided, origin: Floats, theta: Floats, shift: float, out: Floats) -> None:
    """out[n, k, i] = shift + log P[i], where P ∝ exp(theta[k] @ u[n]). A case with a NaN gets 0."""
    count, states, size = theta.shape
    block, u, whole = np.empty((values.columns, BLOCK)), np.empty((size, BLOCK)), np.empty(BLOCK)
    logs, shares, totals = np.empty((states, BLOCK)), np.empty((states, BLOCK)), np.empty(BLOCK)
    for first in range(0, values.cases, BLOCK):
        used = _load(values, first, origin, block)
        _regressors(block, used, u, whole)
        for k in range(count):
            _unnormalised(theta[k], u, used, logs, shares, totals)
            for n in range(used):
                constant = shift - math.log(totals[n])
                for i in range(states):
                    out[np.uint64(first + n), k, i] = logs[i, n] + constant if whole[n] else 0.0


@kernel
def softmax_sums(
    values: Strided,
    origin: Floats,
    theta: Floats,
    weights: Floats,
    gram: Floats,
    gradient: Floats,
    curvature: Floats,
) -> None:
    """Given each cell's weights (cases, k, m), with N their sum over a row and P its probabilities:

        gram[k] += N u u'
        gradient[k, i] += (weights[i] - N P[i]) u
        curvature[k, i, j] += N P[i] P[j] u u', for j below i

    The sums are over the cases that have no NaN.
    """
    count, states, size = theta.shape
    block, u, whole = np.empty((values.columns, BLOCK)), np.empty((size, BLOCK)), np.empty(BLOCK)
    logs, shares, totals = np.empty((states, BLOCK)), np.empty((states, BLOCK)), np.empty(BLOCK)
    cases, w = np.empty(BLOCK), np.empty(BLOCK)
    for first in range(0, values.cases, BLOCK):
        used = _load(values, first, origin, block)
        _regressors(block, used, u, whole)
        for k in range(count):
            _unnormalised(theta[k], u, used, logs, shares, totals)
            for n in range(used):
                cases[n] = 0.0
                for i in range(states):
                    shares[i, n] /= totals[n]
                    cases[n] += weights[np.uint64(first + n), k, i] if whole[n] else 0.0
            _add_products(u, cases, used, gram[k])
            for i in range(states):
                for n in range(used):
                    w[n] = weights[np.uint64(first + n), k, i] - cases[n] * shares[i, n] if whole[n] else 0.0
                for a in range(size):
                    total = 0.0
                    for n in range(used):
                        total += w[n] * u[a, n]
                    gradient[k, i, a] += total
                for j in range(i):
                    for n in range(used):
                        w[n] = cases[n] * shares[i, n] * shares[j, n]
                    _add_products(u, w, used, curvature[k, i, j])


@borrowing
def _unnormalised(theta: Floats, u: Floats, used: int, logs: Floats, shares: Floats, totals: Floats) -> None:
    """`logs` gets the predictors less their maximum, `shares` their exponentials, and `totals` their sum."""
    for i in range(len(theta)):
        for n in range(used):
            logs[i, n] = theta[i, 0]
        for a in range(1, len(u)):
            for n in range(used):
                logs[i, n] += theta[i, a] * u[a, n]
    for n in range(used):
        peak, totals[n] = -np.inf, 0.0
        for i in range(len(theta)):
            peak = max(peak, logs[i, n])
        for i in range(len(theta)):
            logs[i, n] -= peak
            shares[i, n] = math.exp(logs[i, n]) if logs[i, n] < 0 else 1.0
            totals[n] += shares[i, n]


@borrowing
def _add_products(v: Floats, w: Floats, used: int, sums: Floats) -> None:
    """sums += Σ_n w[n] v[:, n] v[:, n]'"""
    for a in range(len(v)):
        for b in range(a + 1):
            product = 0.0
            for n in range(used):
                product += w[n] * v[a, n] * v[b, n]
            sums[a, b] += product
            sums[b, a] = sums[a, b]


@borrowing
def _regressors(block: Floats, used: int, u: Floats, whole: Floats) -> None:
    """Fill u from a loaded block. `whole` gets 1 for a case with no NaN, and the others are set to 0."""
    for n in range(used):
        whole[n] = u[0, n] = 1.0
    for j in range(len(block)):
        for n in range(used):
            whole[n] = 0.0 if np.isnan(block[j, n]) else whole[n]
    for j in range(len(block)):
        for n in range(used):
            block[j, n] = block[j, n] if whole[n] else 0.0
    for a in range(1, len(u)):
        for n in range(used):
            u[a, n] = block[len(block) - len(u) + a, n]


@borrowing
def _load(values: Strided, first: int, origin: Floats, block: Floats) -> int:
    """As `transpose_block`, with the origin taken off the parents."""
    used, own = transpose_block(values, first, block), values.columns - len(origin)
    for j in range(len(origin)):
        for n in range(used):
            block[own + j, n] -= origin[j]
    return used


@borrowing
def _residuals(block: Floats, used: int, theta: Floats, i: int, out: Floats) -> None:
    own, intercept = len(theta), theta[i, 0]
    for n in range(used):
        out[n] = block[i, n] - intercept
    for j in range(1, theta.shape[1]):
        slope = theta[i, j]
        for n in range(used):
            out[n] -= slope * block[own + j - 1, n]
