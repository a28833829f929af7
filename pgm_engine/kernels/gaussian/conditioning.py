"""Running a Gaussian network on independent cases.

Cases with the same gaps and configurations are lanes of one factorisation; see `kernels.gaussian.fronts`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing, kernel
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.gaussian.equations import (
    COEFFICIENT,
    COLUMN,
    CONFIGURATIONS,
    COVARIANCE,
    FAMILY,
    INPUTS,
    MEAN,
    ORIGIN,
    STATISTIC,
    WIDTH,
    Equations,
)
from pgm_engine.kernels.gaussian.fronts import (
    HOMED,
    SQUARE,
    Fronts,
    Tree,
    add_covariance,
    add_multiple,
    arrange,
    dot,
    factorise,
    find_variances,
    substitute,
)

DONE, NOT_GIVEN, OUT_OF_RANGE = range(3)

_AGREEMENT = 1e-12
"""Evidence satisfies an exact equation if it misses by no more than this share of the terms."""
_FAR = 1e4
"""A right-hand side of more deviations than this loses digits that a second solve wins back."""
_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


class Job(NamedTuple):
    """The arguments and results of `condition`. One that is not needed is empty."""

    values: Floats
    """(cases, columns)"""
    configurations: Ints
    """(cases, nodes)"""
    components: Ints
    """(components, nodes)"""
    intervened: Flags
    """(nodes,)"""
    weights: Floats
    """(cases, components)"""
    order: Ints
    """(cases,) with like ones side by side."""
    noise: Floats
    """(cases, columns) standard normal draws, which turn `means` into posterior draws."""
    targets: Ints
    log_p: Floats
    implied: Ints
    """(cases, components) how many values an exact equation predicted."""
    means: Floats
    variances: Floats
    """(cases, columns) of the mixture, from zeros."""
    covariances: Floats
    """(cases, targets, targets) from zeros, in a job of one component."""
    statistics: Floats
    """Packed (k, 1 + p + d, 1 + p + d), added to."""


class _Lanes(NamedTuple):
    """Work space for the cases that run side by side."""

    cases: Ints
    weights: Floats
    log_p: Floats
    """(lanes,)"""
    totals: Floats
    """(cases,) the weight of the components mixed so far."""
    values: Floats
    shift: Floats
    """(columns, lanes) the seen values and the means so far, and the means' latest change."""
    u: Floats
    """(1 + p + d, lanes) one node's (1, parents - origin, residual)."""
    variances: Floats
    unknown: Flags
    needed: Flags
    """(columns,)"""
    included: Flags
    chosen: Ints
    """(nodes,) whether its equations count, and its configuration, or -1 if they do not."""


@kernel
def condition(tree: Tree, equations: Equations, job: Job, most_lanes: int, widest: int) -> int:
    """Fill the job's results, and return DONE or a reason. No front or family has over `widest` columns."""
    # Each further level of calls would have LLVM optimise everything below it once more.
    fronts, work = _allocate(tree, job, most_lanes, widest)
    cases, last = len(job.values), 0
    while last < cases:
        first, last = last, _end_of_run(job, last, min(cases, last + most_lanes))
        if not _find_unknowns(tree, job, work, job.order[first]):
            return NOT_GIVEN
        arrange(tree, fronts, work.unknown)
        for component in range(len(job.components)):
            if stop_flag()[0]:
                return DONE
            lanes = _load(job, work, first, last, component)
            if lanes == 0:
                continue
            for refining in range(2):
                far = _set_right_sides(tree, equations, fronts, work, lanes)
                log_determinant = factorise(tree, equations, fronts, work.chosen, lanes)
                if not math.isfinite(log_determinant):
                    return OUT_OF_RANGE
                if refining or not far:
                    break
                substitute(tree, fronts, work.shift, work.values, lanes)
            implied = _score(tree, equations, fronts, work, -log_determinant, lanes)
            _record(job, work, component, implied, lanes)
            if len(job.noise):
                _add_noise(job, fronts, work, lanes)
            for lane in range(lanes if len(job.targets) else 0):
                add_covariance(tree, fronts, job.targets, work.shift, job.covariances[work.cases[lane]])
            if len(job.means) or len(job.statistics):
                substitute(tree, fronts, work.shift, work.values, lanes)
            if len(job.variances) or len(job.statistics):
                find_variances(tree, fronts, work.variances)
            if len(job.means):
                _mix(job, work, lanes)
            if len(job.statistics):
                _add_statistics(tree, equations, fronts, work, job.statistics, lanes)
    return DONE


def _allocate(tree: Tree, job: Job, lanes: int, widest: int) -> tuple[Fronts, _Lanes]:
    cases, columns = job.values.shape
    nodes, cliques, members = len(tree.nodes), len(tree.cliques), len(tree.members)
    front, member = np.empty((2, cliques), np.int64), np.empty((4, members), np.int64)
    flags, sides = np.empty((5, columns), np.bool_), np.zeros((3 * columns + widest + 3, lanes))
    fronts = Fronts(
        front[0],
        front[1],
        member[0],
        member[1],
        member[2],
        member[3],
        np.empty(tree.cliques[-1, SQUARE]),
        np.empty(widest + 1),
        flags[0],
        flags[1],
        sides[:columns],
        sides[columns : 2 * columns],
    )
    work = _Lanes(
        np.empty(lanes, np.int64),
        sides[-1],
        sides[-2],
        np.zeros(cases),
        sides[2 * columns : 3 * columns],
        np.empty((columns, max(lanes, len(job.targets)))),
        sides[3 * columns : -2],
        np.empty(columns),
        flags[2],
        flags[3],
        flags[4],
        np.empty(nodes, np.int64),
    )
    return fronts, work


@borrowing
def _end_of_run(job: Job, first: int, end: int) -> int:
    """The next position in `order` with other gaps or configurations, or `end`."""
    for last in range(first + 1, end):
        a, b, differences = job.order[first], job.order[last], 0
        for column in range(job.values.shape[1]):
            differences += math.isnan(job.values[a, column]) != math.isnan(job.values[b, column])
        for node in range(job.configurations.shape[1]):
            differences += job.configurations[a, node] != job.configurations[b, node]
        if differences:
            return last
    return end


@borrowing
def _find_unknowns(tree: Tree, job: Job, work: _Lanes, case: int) -> bool:
    """Leave out barren nodes unless their moments are wanted. False if a given value is missing."""
    nodes = tree.nodes
    for column in range(len(work.needed)):
        work.unknown[column] = math.isnan(job.values[case, column])
        work.needed[column] = len(job.means) > 0 or not work.unknown[column]
    for node in range(len(nodes) - 2, -1, -1):
        given = nodes[node, CONFIGURATIONS] == 0 or (len(job.intervened) > 0 and job.intervened[node])
        needed = False
        for column in range(nodes[node, COLUMN], nodes[node + 1, COLUMN]):
            needed |= work.needed[column]
            if given and work.unknown[column]:
                return False
        work.included[node] = needed and not given
        if not needed:
            for column in range(nodes[node, COLUMN], nodes[node + 1, COLUMN]):
                work.unknown[column] = False
        elif not given:
            for j in range(nodes[node, INPUTS]):
                work.needed[tree.family[nodes[node, FAMILY] + j, 0]] = True
    return True


@borrowing
def _load(job: Job, work: _Lanes, first: int, last: int, component: int) -> int:
    """Give a lane to each of these cases that allows the component, and return their number."""
    lanes = 0
    for case in job.order[first:last]:
        weight = job.weights[case, component] if len(job.weights) else 1.0
        job.log_p[case, component] = -np.inf
        if weight > 0:
            work.cases[lanes], work.weights[lanes] = case, weight
            for column in range(len(work.values)):
                value = job.values[case, column]
                work.values[column, lanes] = 0.0 if math.isnan(value) else value
            lanes += 1
    for node in range(len(work.chosen) - 1 if lanes else 0):
        k = job.components[component, node] if job.components.shape[1] else 0
        k += job.configurations[work.cases[0], node] if job.configurations.shape[1] else 0
        work.chosen[node] = k if work.included[node] else -1
    return lanes


def _find_residuals(tree: Tree, equations: Equations, work: _Lanes, node: int, lanes: int) -> None:
    """Fill `u` from `values`, but for its first row."""
    nodes, u, values = tree.nodes, work.u, work.values
    d, p, k = nodes[node, WIDTH], nodes[node, INPUTS], work.chosen[node]
    for j in range(p):
        column, origin = tree.family[nodes[node, FAMILY] + j, 0], equations.origins[nodes[node, ORIGIN] + j]
        for lane in range(lanes):
            u[1 + j, lane] = values[column, lane] - origin
    for i in range(d):
        column, mean = nodes[node, COLUMN] + i, equations.means[nodes[node, MEAN] + k * d + i]
        for lane in range(lanes):
            u[1 + p + i, lane] = values[column, lane] - mean
        for j in range(p):
            coefficient = equations.coefficients[nodes[node, COEFFICIENT] + (k * d + i) * p + j]
            add_multiple(u[1 + p + i], -coefficient, u[1 + j], lanes)


@borrowing
def _set_right_sides(tree: Tree, equations: Equations, fronts: Fronts, work: _Lanes, lanes: int) -> bool:
    """Set them to -W r at `values`, and return whether a solve from there should be refined."""
    nodes, far = tree.nodes, False
    for node in range(len(nodes) - 1):
        d, p, k = nodes[node, WIDTH], nodes[node, INPUTS], work.chosen[node]
        if k < 0:
            continue
        _find_residuals(tree, equations, work, node, lanes)
        for i in range(d):
            equation, whitening = nodes[node, COLUMN] + i, nodes[node, COVARIANCE] + (k * d + i) * d
            exact = equations.log_deviations[nodes[node, MEAN] + k * d + i] == -np.inf
            fronts.exact[equation], fronts.solved[equation], rhs = exact, False, fronts.rhs[equation]
            for lane in range(lanes):
                rhs[lane] = -equations.whitening[whitening + i] * work.u[1 + p + i, lane]
            for j in range(i):
                if equations.whitening[whitening + j] != 0:
                    add_multiple(rhs, -equations.whitening[whitening + j], work.u[1 + p + j], lanes)
            for lane in range(lanes):
                far |= exact | (abs(rhs[lane]) > _FAR)
            for lane in range(lanes if exact else 0):
                fronts.scale[equation, lane] = _size_of_terms(tree, equations, work, node, i, lane)
    return far


def _size_of_terms(tree: Tree, equations: Equations, work: _Lanes, node: int, i: int, lane: int) -> float:
    """The sum of the magnitudes in the node's equation i, to which its rounding is proportional."""
    fields, size = tree.nodes[node], 0.0
    d, p, first = fields[WIDTH], fields[INPUTS], work.chosen[node] * fields[WIDTH]
    for m in range(i + 1):
        terms = abs(work.values[fields[COLUMN] + m, lane]) + abs(equations.means[fields[MEAN] + first + m])
        for j in range(p):
            parent = abs(work.values[tree.family[fields[FAMILY] + j, 0], lane])
            coefficient = equations.coefficients[fields[COEFFICIENT] + (first + m) * p + j]
            terms += abs(coefficient) * (parent + abs(equations.origins[fields[ORIGIN] + j]))
        size += abs(equations.whitening[fields[COVARIANCE] + (first + i) * d + m]) * terms
    return size


@borrowing
def _score(
    tree: Tree, equations: Equations, fronts: Fronts, work: _Lanes, constant: float, lanes: int
) -> int:
    """Find each lane's `log_p` from the prediction errors, and return how many of those are exact."""
    nodes, implied = tree.nodes, 0
    for lane in range(lanes):
        work.log_p[lane] = 0.0
    for node in range(len(nodes) - 1):
        d, k = nodes[node, WIDTH], work.chosen[node]
        for i in range(d if k >= 0 else 0):
            equation = nodes[node, COLUMN] + i
            error = fronts.rhs[equation]
            if not fronts.exact[equation]:
                constant -= equations.log_deviations[nodes[node, MEAN] + k * d + i]
                if not fronts.solved[equation]:
                    constant -= _LOG_ROOT_TAU
                    for lane in range(lanes):
                        work.log_p[lane] -= 0.5 * error[lane] * error[lane]
            elif not fronts.solved[equation]:
                implied += 1
                for lane in range(lanes):
                    if abs(error[lane]) > _AGREEMENT * fronts.scale[equation, lane]:
                        work.log_p[lane] = -np.inf
    for lane in range(lanes):
        work.log_p[lane] += constant
    return implied


@borrowing
def _record(job: Job, work: _Lanes, component: int, implied: int, lanes: int) -> None:
    for lane in range(lanes):
        job.log_p[work.cases[lane], component] = work.log_p[lane]
        if len(job.implied):
            job.implied[work.cases[lane], component] = implied
        if work.log_p[lane] == -np.inf:
            work.weights[lane] = 0.0


@borrowing
def _add_noise(job: Job, fronts: Fronts, work: _Lanes, lanes: int) -> None:
    for equation in range(len(fronts.rhs)):
        for lane in range(0 if fronts.exact[equation] else lanes):
            fronts.rhs[equation, lane] += job.noise[work.cases[lane], equation]


@borrowing
def _mix(job: Job, work: _Lanes, lanes: int) -> None:
    """Take one more component into each case's running mean and variance (West, 1979)."""
    for lane in range(lanes):
        case = work.cases[lane]
        if work.weights[lane] == 0:
            continue
        before = work.totals[case]
        work.totals[case] += work.weights[lane]
        old, new = before / work.totals[case], work.weights[lane] / work.totals[case]
        for column in range(len(work.values)):
            gap = work.values[column, lane] - job.means[case, column]
            job.means[case, column] += new * gap
            if len(job.variances) and work.unknown[column]:
                kept = old * job.variances[case, column]
                job.variances[case, column] = kept + new * (work.variances[column] + old * gap * gap)


@borrowing
def _add_statistics(
    tree: Tree, equations: Equations, fronts: Fronts, work: _Lanes, statistics: Floats, lanes: int
) -> None:
    """Add each node's weighted E[u u'] = E[u] E[u]' + Σ_g u(g) u(g)', over the rows g of its front's G."""
    nodes, u, row, total = tree.nodes, work.u, fronts.row, 0.0
    weighted = work.log_p  # which has been recorded
    for lane in range(lanes):
        u[0, lane], total = 1.0, total + work.weights[lane]
    for t in range(len(tree.cliques) - 1):
        for node in tree.homed[tree.cliques[t, HOMED] : tree.cliques[t + 1, HOMED]]:
            d, p, k = nodes[node, WIDTH], nodes[node, INPUTS], work.chosen[node]
            if k < 0:
                continue
            side = 1 + p + d
            sums = statistics[nodes[node, STATISTIC] + k * side * side :]
            _find_residuals(tree, equations, work, node, lanes)
            for a in range(side):
                for lane in range(lanes):
                    weighted[lane] = work.weights[lane] * u[a, lane]
                for b in range(a + 1):
                    product = dot(weighted, u[b], lanes)
                    sums[a * side + b] += product
                    sums[b * side + a] += product if b < a else 0.0
            for g in range(fronts.size[t]):
                source = tree.cliques[t, SQUARE] + (g + 1) * fronts.size[t]
                for j in range(p + d):
                    member = tree.family[nodes[node, FAMILY] + j, 1]
                    place = fronts.place[member] if member >= 0 else -1
                    row[j] = fronts.squares[source + place] if 0 <= place <= g else 0.0
                for i in range(d):
                    coefficients = equations.coefficients[nodes[node, COEFFICIENT] + (k * d + i) * p :]
                    row[p + i] -= dot(coefficients, row, p)
                for a in range(p + d):
                    add_multiple(sums[(1 + a) * side + 1 :], total * row[a], row, p + d)
