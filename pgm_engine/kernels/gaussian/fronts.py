"""Conditioning a Gaussian network by multifrontal QR (Liu, 1986), with exact equations allowed.

Seen values move to the right-hand side of each equation. A clique's *front* is the upper triangle R into
which Givens rotations merge its equations. The rows for the clique's own columns stay, as their distribution
given the separator; the others go on to the parent. An equation left with no unknown is a prediction error.
Each has the number of the column that it came from, and a right-hand side for each lane.

On the way back, G'G is a front's posterior covariance. G is a lower triangle, stored one row below R in the
same (size + 1, size) square. No variance is ever a difference, so a vague prior costs no accuracy.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.kernels.compiling.jit import borrowing
from pgm_engine.kernels.compiling.stopping import stop_flag
from pgm_engine.kernels.gaussian.equations import (
    CANCELLED,
    COEFFICIENT,
    COLUMN,
    COVARIANCE,
    FAMILY,
    INPUTS,
    WIDTH,
    Equations,
)

# The columns of `cliques`: its parent, or -1; how many of its members it eliminates; and where it starts in
# `members`, `homed` and `squares`. Children come before parents, and a last row holds the totals.
PARENT, OWN, MEMBER, HOMED, SQUARE = range(5)

_TINY = 1e-290
"""A rotation by smaller numbers would not be orthogonal."""


class Tree(NamedTuple):
    """A network's structure, and its junction tree."""

    nodes: Ints
    """See `kernels.gaussian.equations`."""
    family: Ints
    """(·, 2) each node's parents' columns, then its own: the column, and its entry in `members`."""
    cliques: Ints
    members: Ints
    """(·, 2) each clique's columns in the order of elimination: the column, and its entry in the parent."""
    homed: Ints
    """The nodes whose equations each clique takes."""


class Fronts(NamedTuple):
    """Work space for one pattern of gaps. A front has only the unknown members of its clique."""

    size: Ints
    own: Ints
    """(cliques,) each front's columns, and how many of them it eliminates."""
    place: Ints
    """(members,) each one's position in its front, or -1."""
    column: Ints
    above: Ints
    pivot: Ints
    """(members,) by position in the front: the column, its position in the parent, and its equation or -1."""
    squares: Floats
    row: Floats
    """The coefficients of the equation on its way into a front."""
    exact: Flags
    solved: Flags
    """(columns,) whether an equation has no noise, and whether it has gone to solve for an unknown."""
    rhs: Floats
    scale: Floats
    """(columns, lanes) right-hand sides, and for an exact equation the size of the terms in that sum."""


@borrowing
def arrange(tree: Tree, fronts: Fronts, unknown: Flags) -> None:
    """Give each front its columns."""
    cliques, members = tree.cliques, tree.members
    for t in range(len(cliques) - 2, -1, -1):
        start, size, own = cliques[t, MEMBER], 0, 0
        for m in range(start, cliques[t + 1, MEMBER]):
            fronts.place[m] = -1
            if unknown[members[m, 0]]:
                fronts.place[m], fronts.column[start + size] = size, members[m, 0]
                if m < start + cliques[t, OWN]:
                    own += 1
                else:
                    fronts.above[start + size] = fronts.place[members[m, 1]]
                size += 1
        fronts.size[t], fronts.own[t] = size, own


@borrowing
def factorise(tree: Tree, equations: Equations, fronts: Fronts, chosen: Ints, lanes: int) -> float:
    """The pass towards the roots, with the nodes whose `chosen` configuration is not -1.

    Returns log |det R|, or NaN if underflow has left an unknown with no equation, or after Ctrl-C.
    """
    nodes, cliques, row = tree.nodes, tree.cliques, fronts.row
    for m in range(len(fronts.pivot)):
        fronts.pivot[m] = -1
    log_determinant, stop = 0.0, stop_flag()
    for t in range(len(cliques) - 1):
        start, size, parent = cliques[t, MEMBER], fronts.size[t], cliques[t, PARENT]
        if size == 0 or stop[0]:
            continue
        for node in tree.homed[cliques[t, HOMED] : cliques[t + 1, HOMED]]:
            d, p, k = nodes[node, WIDTH], nodes[node, INPUTS], chosen[node]
            for i in range(d if k >= 0 else 0):
                slopes = nodes[node, COEFFICIENT] + (k * d + i) * p
                whitening = nodes[node, COVARIANCE] + (k * d + i) * d - p
                _clear(row, size)
                for j in range(p + i + 1):
                    member = tree.family[nodes[node, FAMILY] + j, 1]
                    if member >= 0 and fronts.place[member] >= 0:
                        value = -equations.slopes[slopes + j] if j < p else equations.whitening[whitening + j]
                        row[fronts.place[member]] += value
                _merge(fronts, cliques[t, SQUARE], start, size, nodes[node, COLUMN] + i, lanes)
        for i in range(size):
            equation, at = fronts.pivot[start + i], cliques[t, SQUARE] + i * size
            if i < fronts.own[t]:
                if equation < 0:
                    return np.nan
                fronts.solved[equation] = True
                log_determinant += math.log(abs(fronts.squares[at + i]))
            elif equation >= 0:
                wide = fronts.size[parent]
                _clear(row, wide)
                for j in range(i, size):
                    row[fronts.above[start + j]] = fronts.squares[at + j]
                _merge(fronts, cliques[parent, SQUARE], cliques[parent, MEMBER], wide, equation, lanes)
    return np.nan if stop[0] else log_determinant


def _merge(fronts: Fronts, square: int, start: int, size: int, equation: int, lanes: int) -> None:
    """Eliminate the unknowns from `row`, until it fills an empty row of the front or has none left."""
    exact, rhs = fronts.exact, fronts.rhs
    for i in range(size):
        if abs(fronts.row[i]) < _TINY:
            continue
        held = fronts.pivot[start + i]
        pivot, row = fronts.squares[square + i * size + i : square + (i + 1) * size], fronts.row[i:size]
        # Of two exact equations the earlier stays, so that it is the later value which counts as implied.
        if held < 0 or (exact[equation] and (equation < held or not exact[held])):
            for j in range(len(row)):
                pivot[j], row[j] = row[j], pivot[j]
            fronts.pivot[start + i], held, equation = equation, equation, held
            if equation < 0:
                return
        if exact[held]:
            ratio = row[0] / pivot[0]
            for j in range(len(row)):
                rest = row[j] - ratio * pivot[j]
                row[j] = 0.0 if exact[equation] and abs(rest) < CANCELLED * abs(row[j]) else rest
            for lane in range(lanes):
                rhs[equation, lane] -= ratio * rhs[held, lane]
                fronts.scale[equation, lane] += abs(ratio) * fronts.scale[held, lane]
        else:
            cos, sin = _givens(pivot[0], row[0])
            _rotate(pivot, row, len(row), cos, sin)
            _rotate(rhs[held], rhs[equation], lanes, cos, sin)


@borrowing
def substitute(tree: Tree, fronts: Fronts, shift: Floats, values: Floats, lanes: int) -> None:
    """Solve R shift = rhs from the roots outwards, and add that to `values` (columns, lanes)."""
    for t in range(len(tree.cliques) - 2, -1, -1):
        start, size = tree.cliques[t, MEMBER], fronts.size[t]
        for i in range(fronts.own[t] - 1, -1, -1):
            at, column = tree.cliques[t, SQUARE] + i * size, fronts.column[start + i]
            rhs = fronts.rhs[fronts.pivot[start + i]]
            for j in range(i + 1, size):
                add_multiple(rhs, -fronts.squares[at + j], shift[fronts.column[start + j]], lanes)
            for lane in range(lanes):
                shift[column, lane] = rhs[lane] / fronts.squares[at + i]
                values[column, lane] += shift[column, lane]


@borrowing
def find_variances(tree: Tree, fronts: Fronts, variances: Floats) -> None:
    """Find each front's G, and the unknowns' `variances` (columns,)."""
    cliques, squares, row, stop = tree.cliques, fronts.squares, fronts.row, stop_flag()
    for t in range(len(cliques) - 2, -1, -1):
        if stop[0]:
            return
        start, square, size, own = cliques[t, MEMBER], cliques[t, SQUARE], fronts.size[t], fronts.own[t]
        if own < size:  # the separator's columns of the parent's G, made triangular again
            for g in range(own, size):
                _clear(squares[square + (g + 1) * size :], g + 1)
            wide, last = fronts.size[cliques[t, PARENT]], own
            for g in range(fronts.above[start + own], wide):
                while last < size and fronts.above[start + last] <= g:
                    last += 1
                source = cliques[cliques[t, PARENT], SQUARE] + (g + 1) * wide
                for j in range(own, last):
                    row[j] = squares[source + fronts.above[start + j]]
                for j in range(last - 1, own - 1, -1):
                    if abs(row[j]) >= _TINY:
                        pivot = squares[square + (j + 1) * size + own :]
                        cos, sin = _givens(pivot[j - own], row[j])
                        _rotate(pivot, row[own:], j - own + 1, cos, sin)
        for i in range(own - 1, -1, -1):
            at, variance = square + i * size + i, 0.0
            inverse = 1 / squares[at]
            for g in range(i, size):
                entry = square + (g + 1) * size + i
                noise = 1.0 if g == i and not fronts.exact[fronts.pivot[start + i]] else 0.0
                squares[entry] = (noise - dot(squares[at + 1 :], squares[entry + 1 :], g - i)) * inverse
                variance += squares[entry] * squares[entry]
            variances[fronts.column[start + i]] = variance


@borrowing
def add_covariance(tree: Tree, fronts: Fronts, targets: Ints, shift: Floats, covariance: Floats) -> None:
    """Add the covariance (targets, targets) of any columns: Y'Y, where R'Y picks them, less exact rows."""
    count = len(targets)
    for column in range(len(shift)):
        for a in range(count):
            shift[column, a] = 1.0 if targets[a] == column else 0.0
    for t in range(len(tree.cliques) - 1):
        start, size = tree.cliques[t, MEMBER], fronts.size[t]
        for i in range(fronts.own[t]):
            at, y = tree.cliques[t, SQUARE] + i * size, shift[fronts.column[start + i]]
            for a in range(count):
                y[a] /= fronts.squares[at + i]
            for j in range(i + 1, size):
                add_multiple(shift[fronts.column[start + j]], -fronts.squares[at + j], y, count)
            for a in range(0 if fronts.exact[fronts.pivot[start + i]] else count):
                add_multiple(covariance[a], y[a], y, count)


def _givens(a: float, b: float) -> tuple[float, float]:
    """The cosine and sine of the rotation that turns b into 0."""
    length = math.sqrt(a * a + b * b)
    if not 1e-150 < length < 1e150:
        length = math.hypot(a, b)
    return a / length, b / length


def _rotate(x: Floats, y: Floats, count: int, cos: float, sin: float) -> None:
    for j in range(count):
        x[j], y[j] = cos * x[j] + sin * y[j], cos * y[j] - sin * x[j]


def _clear(x: Floats, count: int) -> None:
    for j in range(count):
        x[j] = 0.0


def add_multiple(y: Floats, a: float, x: Floats, count: int) -> None:
    for j in range(count):
        y[j] += a * x[j]


def dot(x: Floats, y: Floats, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += x[j] * y[j]
    return total
