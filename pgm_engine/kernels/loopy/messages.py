"""Sum-product message passing on a factor graph that may have loops.

Messages are logarithms, and -inf among them is never an underflow: it proves that a state is impossible.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.semiring import LOG_SUM, SUM_PRODUCT, Semiring, one, plus, times, zero

_LEAST_PLAIN = -650.0
"""A product whose logarithm is above this does not underflow."""
_LEAST = -1e200
"""Loops can double a logarithm again and again. It stops here, so that no sum of them reaches -inf."""


class FactorGraph(NamedTuple):
    """An edge joins a factor to one variable of its scope. Factors' edges and tables lie end to end."""

    edges: Ints
    """(factors + 1,) each factor's range of edges."""
    cells: Ints
    """(factors + 1,) each factor's range of `logs` and `tables`."""
    variables: Ints
    """(edges,) where the states of each edge's variable start among the beliefs."""
    entries: Ints
    """(edges + 1,) each edge's range of the messages."""
    logs: Floats
    """(cells,) row-major tables, whose largest entries are 0."""
    tables: Floats
    """(cells,) exp(logs)."""
    least: Floats
    """(factors,) the least finite entry of each one's `logs`."""
    power: float
    """To which the tables have been raised. It is 1, except in fractional belief propagation."""


@kernel
def pass_messages(
    graph: FactorGraph, order: Ints, most: int, damping: float, tol: float, messages: Floats, beliefs: Floats
) -> tuple[int, bool, float]:
    """Sweep until the `messages` from factors to variables settle, or `most` times.

        message[f, v](x)^power ∝ Σ table[f] Π_{u ≠ v} beliefs[u] / message[f, u]^power, where v = x
        beliefs[v] = Π_f message[f, v]

    Sweeps go against `order` (factors,) and along it in turn. The first two are not damped, so on a tree in
    breadth-first order they are exact. Returns the number of sweeps, whether they converged, and the Bethe
    estimate of log Z less the variables' own terms, which is -inf if Z is proved to be 0.
    """
    cavities, fresh, stop = np.empty(len(messages)), np.empty(len(messages)), stop_flag()
    scratch = np.empty((2, np.max(graph.cells[1:] - graph.cells[:-1])))
    sweeps, converged = 0, False
    while sweeps < most and not converged and not stop[0]:
        residual = 0.0
        for k in range(len(order)):
            f = order[k if sweeps % 2 else len(order) - 1 - k]
            if _compute(graph, f, messages, beliefs, cavities, fresh, scratch) == -np.inf:
                return sweeps, True, -np.inf
            change = _accept(graph, f, damping * (sweeps > 1 or graph.power > 1), fresh, messages, beliefs)
            residual = max(residual, change)
        beliefs[:] = 0  # added up afresh, so that rounding cannot gather
        for e in range(len(graph.variables)):
            for x in range(graph.entries[e + 1] - graph.entries[e]):
                beliefs[graph.variables[e] + x] += messages[graph.entries[e] + x]
        sweeps += 1
        converged = sweeps > 2 and residual < tol
    log_z = 0.0
    for f in order:
        log_z += _compute(graph, f, messages, beliefs, cavities, fresh, scratch)
    return sweeps, converged, log_z


@borrowing
def _compute(
    graph: FactorGraph,
    f: int,
    messages: Floats,
    beliefs: Floats,
    cavities: Floats,
    fresh: Floats,
    scratch: Floats,
) -> float:
    """Write a factor's new messages to `fresh`, and return log Σ table Π cavities.

    A cavity is a variable's belief without this factor's message.
    """
    scale, least = 0.0, graph.least[f]
    for e in range(graph.edges[f], graph.edges[f + 1]):
        shift, high, low = graph.variables[e] - graph.entries[e], -np.inf, np.inf
        for i in range(graph.entries[e], graph.entries[e + 1]):
            cavities[i] = -np.inf
            if beliefs[shift + i] > -np.inf:
                cavities[i] = beliefs[shift + i] - graph.power * messages[i]
                high, low = max(high, cavities[i]), min(low, cavities[i])
        if high == -np.inf:
            return -np.inf
        for i in range(graph.entries[e], graph.entries[e + 1]):
            cavities[i] -= high
        scale, least = scale + high, least + (low - high)
    if least < _LEAST_PLAIN:
        return scale + _contract(LOG_SUM, graph, f, graph.logs, cavities, fresh, scratch)
    first, last = graph.entries[graph.edges[f]], graph.entries[graph.edges[f + 1]]
    for i in range(first, last):
        cavities[i] = math.exp(cavities[i])
    total = _contract(SUM_PRODUCT, graph, f, graph.tables, cavities, fresh, scratch)
    for i in range(first, last):
        fresh[i] = np.log(fresh[i])
    return float(scale + np.log(total))


@borrowing
def _contract(
    semiring: Semiring,
    graph: FactorGraph,
    f: int,
    tables: Floats,
    cavities: Floats,
    fresh: Floats,
    scratch: Floats,
) -> float:
    """All of a factor's messages in time linear in its cells. With k for an axis and p for those before it:

    before[k](p) = Π_{j < k} cavity[j](p[j])
    after[k](p, x) = Σ_y after[k + 1](p, x, y) cavity[k + 1](y), and the last is the table
    fresh[k](x) = Σ_p before[k](p) after[k](p, x)
    """
    before, after = scratch[0], tables[graph.cells[f] :]
    before[0], start, rows = one(semiring), 0, 1
    for e in range(graph.edges[f], graph.edges[f + 1] - 1):
        cavity = cavities[graph.entries[e] : graph.entries[e + 1]]
        for p in range(rows):
            longer = before[start + rows + p * len(cavity) :]
            for x in range(len(cavity)):
                longer[x] = times(semiring, before[start + p], cavity[x])
        start, rows = start + rows, rows * len(cavity)
    for e in range(graph.edges[f + 1] - 1, graph.edges[f] - 1, -1):
        cavity = cavities[graph.entries[e] : graph.entries[e + 1]]
        message = fresh[graph.entries[e] :]
        for x in range(len(cavity)):
            message[x] = zero(semiring)
        for p in range(rows):
            row, weight, total = after[p * len(cavity) :], before[start + p], zero(semiring)
            for x in range(len(cavity)):
                message[x] = plus(semiring, message[x], times(semiring, weight, row[x]))
                total = plus(semiring, total, times(semiring, cavity[x], row[x]))
            scratch[1, p] = total
        if e > graph.edges[f]:
            rows //= graph.entries[e] - graph.entries[e - 1]
            start, after = start - rows, scratch[1]
    return float(scratch[1, 0])


@borrowing
def _accept(
    graph: FactorGraph, f: int, damping: float, fresh: Floats, messages: Floats, beliefs: Floats
) -> float:
    """message = (1 - damping) fresh + damping message, but zeros stay. Returns the largest relative change.

    A fall counts in proportion to its state's belief, as that may tend to 0. A rise always counts in full.
    """
    residual = 0.0
    for e in range(graph.edges[f], graph.edges[f + 1]):
        shift, peak, best = graph.variables[e] - graph.entries[e], -np.inf, -np.inf
        for i in range(graph.entries[e], graph.entries[e + 1]):
            if beliefs[shift + i] > -np.inf:
                peak, best = max(peak, fresh[i]), max(best, beliefs[shift + i])
        for i in range(graph.entries[e], graph.entries[e + 1]):
            old, belief = messages[i], beliefs[shift + i]
            if belief == -np.inf:
                continue
            if fresh[i] == -np.inf:
                messages[i], beliefs[shift + i], residual = -np.inf, -np.inf, 1.0
                continue
            new = max((fresh[i] - peak) / graph.power, _LEAST)
            change = abs(new - old) + 1e-13 * old  # less what rounding explains
            if change > residual:
                residual = max(residual, change if new > old else min(change, 1.0) * math.exp(belief - best))
            if damping and new > old:
                new += math.log(1 - damping + damping * math.exp(old - new))
            elif damping and new < old:
                new = old + math.log(damping + (1 - damping) * math.exp(new - old))
            messages[i], beliefs[shift + i] = new, belief + (new - old)
    return residual
