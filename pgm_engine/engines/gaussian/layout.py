"""A Gaussian network's junction tree, as the arrays that kernels read. It depends on shapes alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.graph.moral import Adjacency, join_scopes
from pgm_engine.graph.sparse_order import sparse_order
from pgm_engine.graph.triangulation import elimination_steps
from pgm_engine.kernels.gaussian.equations import COLUMN, CONFIGURATIONS, COVARIANCE, INPUTS, STATISTIC, WIDTH
from pgm_engine.kernels.gaussian.fronts import SQUARE, Tree
from pgm_engine.resources import memory_budget, require_memory

JOB = "Exact inference on the Gaussian nodes"
_PART = "Part of exact inference on the Gaussian nodes"
_MOST_LANES = 64
_LANE_CELLS = 1 << 18
"""Columns times lanes stay below this, so that a large network's lanes take little memory."""


class Shape(NamedTuple):
    """One node."""

    width: int
    parents: Sequence[int] = ()
    """Earlier nodes. Their columns, in this order, are the p columns of its coefficients."""
    configurations: int = 1
    """How many sets of numbers it has: 0 for a given node, which is always seen and has no parents."""


@dataclass
class _Clique:
    members: list[int]
    """Nodes in the order of elimination, of which the first `own` are in no clique nearer the root."""
    own: int = 0
    heir: int | None = None
    """The first of the others."""


class _Triangulation(NamedTuple):
    turn: dict[int, int]
    """Each node's position in the order of elimination."""
    cliques: list[_Clique]
    """The maximal ones, with children before parents."""
    cells: int
    """The sum of their squared widths."""


class Layout:
    """The plan for a network, whose columns are those of its nodes in order.

    Attributes:
        starts: (nodes + 1,) each node's first column, and then the number of `columns`.
        widest: The columns of the largest clique or family.
        reversals: The most arcs on one path whose parent is eliminated before the child.
        work: About the most inner-loop turns for one case and component.
        bytes: The memory for the plan, one set of numbers and one running task, without cases or answers.
        task_bytes: The memory for each further task.
    """

    def __init__(self, shapes: Sequence[Shape], memory_limit: float | None = None) -> None:
        limit = memory_budget(memory_limit)
        widths = [shape.width for shape in shapes]
        d, k = np.array(widths, np.int64), np.array([shape.configurations for shape in shapes], np.int64)
        p = np.array([sum(widths[u] for u in shape.parents) for shape in shapes], np.int64)
        require_memory(8 * float(k @ (1.0 + p + d) ** 2), limit, _PART)
        nodes = _table([d, p, k], [d, p + d, p, k * d, k * d * p, k * d * d, k * (1 + p + d) ** 2])
        self.starts, self.columns = nodes[:, COLUMN], sum(widths)

        scopes = {
            v: [v, *{u: None for u in shape.parents if shapes[u].configurations}]
            for v, shape in enumerate(shapes)
            if shape.configurations
        }
        require_memory(
            50 * sum(len(scope) ** 2 for scope in scopes.values()), limit, _PART
        )  # the moral graph
        turn, cliques, _ = _triangulate(scopes, widths, limit)
        depth: dict[int, int] = {}
        for v, scope in scopes.items():
            depth[v] = max((depth[u] + (turn[u] < turn[v]) for u in scope[1:]), default=0)
        self.reversals = max(depth.values(), default=0)
        owner = {v: t for t, clique in enumerate(cliques) for v in clique.members[: clique.own]}
        parent = np.array([-1 if c.heir is None else owner[c.heir] for c in cliques], np.int64)
        own = np.array([sum(widths[v] for v in c.members[: c.own]) for c in cliques], np.int64)
        size = np.array([sum(widths[v] for v in c.members) for c in cliques], np.int64)
        home = np.full(len(shapes), -1)
        home[list(scopes)] = [owner[min(scope, key=turn.__getitem__)] for scope in scopes.values()]
        homed = np.argsort(home, kind="stable")[len(shapes) - len(scopes) :]

        members = self._columns_of([c.members for c in cliques])
        holder = np.repeat(np.arange(len(cliques)), size)
        rank = np.full(self.columns, self.columns)
        rank[self._columns_of([list(turn)])] = np.arange(d[k > 0].sum())
        keys = holder * self.columns + rank[members]

        def entries(clique: Ints, columns: Ints) -> Ints:
            entry = np.searchsorted(keys, clique * self.columns + rank[columns])
            return np.column_stack([columns, np.where(rank[columns] < self.columns, entry, -1)])

        family = self._columns_of([[*shape.parents, v] for v, shape in enumerate(shapes)])
        self.tree = Tree(
            nodes,
            entries(np.repeat(home, p + d), family),
            _table([parent, own], [size, np.bincount(home[homed], minlength=len(size)), size * (size + 1)]),
            entries(parent[holder], members),
            homed,
        )
        self.widest = int(max(size.max(initial=0), (p + d).max(initial=0)))
        self.lanes = max(1, min(_MOST_LANES, _LANE_CELLS // max(self.columns, 1)))
        self.statistics = int(nodes[-1, STATISTIC])
        self.work = float((size**2.0 * (own + 2)).sum() + ((p + d) ** 2).sum() + 30 * self.columns + 1)
        lane_cells = self.lanes * (4 * self.columns + self.widest)
        cells = self.tree.cliques[-1, SQUARE] + 4 * len(members) + lane_cells + 5 * self.columns
        self.task_bytes = 8 * int(cells + self.statistics)
        numbers = 8 * int(nodes[-1, COVARIANCE] + 3 * self.statistics)
        self.bytes = self.task_bytes + numbers + sum(array.nbytes for array in self.tree)
        require_memory(self.bytes, limit, JOB)

    def _columns_of(self, groups: list[list[int]]) -> Ints:
        """The columns of all these nodes, end to end."""
        nodes = np.fromiter(chain.from_iterable(groups), np.int64)
        widths = self.starts[nodes + 1] - self.starts[nodes]
        shifts: Ints = np.repeat(self.starts[nodes + 1] - widths.cumsum(), widths)
        return shifts + np.arange(len(shifts))

    def statistics_of(self, statistics: Floats, node: int) -> Floats:
        """(k, 1 + p + d, 1 + p + d) one node's part of the packed statistics, as a view."""
        fields, following = self.tree.nodes[node : node + 2]
        side = 1 + fields[INPUTS] + fields[WIDTH]
        return statistics[fields[STATISTIC] : following[STATISTIC]].reshape(
            fields[CONFIGURATIONS], side, side
        )


def _triangulate(scopes: dict[int, list[int]], widths: list[int], limit: float) -> _Triangulation:
    """Children go before their parents where that costs little.

    That order never runs a regression backwards, which along a path that shrinks or grows without noise
    or evidence would magnify rounding at each step.
    """
    graph = join_scopes(scopes, scopes.values())
    leaves: dict[int, None] = {}  # joined only to their parents by their turn, so they need no fill-in
    for v in reversed(scopes):
        if all(u in leaves for u in graph[v].keys() - scopes[v]):
            leaves[v] = None
    core = {v: [u for u in graph[v] if u not in leaves] for v in graph if v not in leaves}
    sparse = _eliminate(graph, [*leaves, *sparse_order(core)], widths, limit / 8)
    require_memory(8 * sparse.cells, limit, _PART)
    if not core:
        return sparse
    ceiling = min(2 * sparse.cells, limit / 32)
    backwards = _eliminate(graph, [*leaves, *reversed(core)], widths, ceiling)
    return backwards if backwards.cells <= ceiling else sparse


def _eliminate(graph: Adjacency[int], order: list[int], widths: list[int], ceiling: float) -> _Triangulation:
    """It is left unfinished once its cells pass `ceiling`."""
    turn, cells = {v: i for i, v in enumerate(order)}, 0
    by_last_own: dict[int, _Clique] = {}
    for v, later, heir, inside in elimination_steps(graph, turn):
        if inside is None:
            clique = _Clique([v, *sorted(later, key=turn.__getitem__)])
            cells += sum(widths[u] for u in clique.members) ** 2
            if cells > ceiling:
                break
        else:
            clique = by_last_own.pop(inside)
        clique.own, clique.heir, by_last_own[v] = clique.own + 1, heir, clique
    return _Triangulation(turn, list(by_last_own.values()), cells)


def _table(fields: list[Ints], sizes: list[Ints]) -> Ints:
    """(items + 1, ·) the fields, then where each item starts in arrays that give it these sizes."""
    starts = [np.append(0, size.cumsum()) for size in sizes]
    return np.column_stack([*(np.append(field, 0) for field in fields), *starts])
