"""The search for a wide model's plan: anneal the tree, slice it, and anneal what is left."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pgm_engine.engines.junction.annealing import annealed, scopes_of
from pgm_engine.engines.junction.layout import Layout, Shapes
from pgm_engine.engines.junction.schedule import Schedule
from pgm_engine.engines.junction.slicing import MAX_BYTES, WideLayout, restricted
from pgm_engine.engines.junction.support import Domains
from pgm_engine.kernels.junction.annealing import step_cost
from pgm_engine.resources import DEFAULT_TIME_LIMIT

# Rough nanoseconds, over both passes.
_FRESH_CELL = 8.0
"""What it takes to get memory for a stored cell. Slices share that memory."""
_SLICE_COST, _STEP_COST = 250_000, 200
_SEARCH_SHARE, _LONGEST_SEARCH, _SHORTEST_SEARCH = 0.25, 4e9, 5e6

_MONTH = 2.6e15

_ROOMY = 128 << 20
"""Beyond this many bytes, to recompute messages takes less time than to find memory for them."""
_DEPTHS = (1, 2, 3, 6)
_LEANER, _DEEPER = 0.7, 0.9
"""The share of the memory to which that must bring a plan, and to which a greater depth must bring that."""
_COSTLIEST, _LARGEST = 200, 16
"""How many steps are looked at to choose a variable, and from how many messages it may come."""


class Limits(NamedTuple):
    memory: float = math.inf
    time: float = 1e9 * DEFAULT_TIME_LIMIT
    """In nanoseconds. The search gives up on a job that would take longer."""
    stored: bool = False
    """Whether all of a slice's messages must be there at once."""


def best_tree(shapes: Shapes, order: Sequence[int], time: float, reused: float) -> Schedule:
    """The annealed tree. One that will be used again is worth up to `reused` nanoseconds of search."""
    return annealed(shapes, shapes.schedule(order), _patience(time, reused))


def tree_cost(shapes: Shapes, tree: Schedule) -> float:
    """Rough nanoseconds to collect and distribute."""
    return _Steps(shapes, tree, 1).cost


def tree_order(shapes: Shapes, tree: Schedule) -> list[int]:
    """The elimination order that a tree amounts to, for the variables that it sums out."""
    scopes = scopes_of(shapes, tree)
    return [v for a, b, kept in tree.steps for v in sorted((scopes[a] | scopes[b]) - kept)]


def wide_layout(shapes: Shapes, domains: Domains, tree: Schedule, limits: Limits) -> WideLayout:
    """A plan within the limits, or else the nearest to that. `tree` is for the restricted shapes.

    Where slices that fit would take over a month, it is the smallest plan found that keeps to the time limit.
    """
    inner, sliced, count, shrink = restricted(shapes, domains), list[int](), 1, 1.0
    tight: WideLayout | None = None  # it fits, but with little to spare
    timely: WideLayout | None = None
    while True:
        steps = _Steps(inner, tree, count)
        price = 0 if limits.stored or steps.cost > 10 * limits.time else _FRESH_CELL
        if more := steps.slice(shrink, price):
            if tight and steps.cost > 4 * tight.cost:  # more than annealing wins back
                return tight
            sliced, count = sliced + more, steps.count
            inner, patience = restricted(shapes, domains, sliced), _patience(limits.time, 0, count, 0.4)
            if patience(steps.cost / count) > _SHORTEST_SEARCH:
                tree = annealed(inner, tree, patience)
                steps = _Steps(inner, tree, count)
        layout, cost = Layout(inner, tree), steps.cost
        plan = WideLayout(shapes, domains, sliced, layout, cost, limits.memory)
        if not limits.stored and (layout.bytes > _ROOMY or not plan.suits(limits.memory)):
            for depth in (d for d in _DEPTHS if d == 1 or cost * (1 + d / 3) <= limits.time):
                lean, share = layout.recomputing(depth), _LEANER if plan.inner is layout else _DEEPER
                if lean.size < share * plan.inner.size:
                    plan = WideLayout(shapes, domains, sliced, lean, cost * (1 + depth / 3), limits.memory)
                if plan.inner is layout or plan.suits(limits.memory):
                    break
        if tight and plan.cost > min(2 * tight.cost, limits.time):
            return tight
        if plan.cost <= limits.time:
            timely = plan
        elif timely and timely.bytes > limits.memory and plan.cost > _MONTH:
            return timely
        if plan.bytes <= min(limits.memory, MAX_BYTES):
            tight = tight or plan
        stuck = shrink < 1 and not more
        futile = plan.fixed_bytes > limits.memory or plan.bytes < min(1.2 * plan.fixed_bytes, limits.memory)
        if plan.suits(limits.memory) or plan.cost > limits.time or stuck or futile:
            return plan
        shrink = max(min(plan.room(limits.memory) / plan.bytes, 0.7), 0.01)


def _patience(time: float, reused: float, count: int = 1, share: float = 1.0) -> Callable[[float], float]:
    """How long to search, given the cost of each of `count` slices."""

    def nanoseconds(each: float) -> float:
        cost = count * each
        if cost > time:  # the further beyond the limit, the sooner the refusal
            return share * min(time / 10, _LONGEST_SEARCH / 2) * math.sqrt(math.sqrt(time / cost))
        return share * min(max(_SEARCH_SHARE * cost, min(1.5 * cost, reused)), time / 10, _LONGEST_SEARCH)

    return nanoseconds


class _Steps:
    """The products and the cells of a tree's steps, in each of `count` slices."""

    def __init__(self, shapes: Shapes, tree: Schedule, count: int) -> None:
        self.shapes, self.count = shapes, count
        scopes, card = scopes_of(shapes, tree), shapes.cards.__getitem__
        self.joined = [scopes[a] | scopes[b] for a, b, _ in tree.steps]
        self.kept = scopes[len(scopes) - len(tree.steps) :]
        self.products, self.cells = (
            np.array([math.prod(map(card, scope)) for scope in part], dtype=np.float64)
            for part in (self.joined, self.kept)
        )

    @property
    def cost(self) -> float:
        """Rough nanoseconds for all the slices, on one core."""
        return self.count * (float((step_cost(self.products, self.cells) + _STEP_COST).sum()) + _SLICE_COST)

    def slice(self, shrink: float, price: float) -> list[int]:
        """Slice the variables that add least time for each cell that they save, and return them.

        That goes on until the cells are down to `shrink` of what they were, and for as long as a cell saved
        costs under `price`. A variable of a joint is never sliced, nor one to be summed before a maximum.
        """
        top = np.argsort(-step_cost(self.products, self.cells), kind="stable")[:_COSTLIEST]
        spared = self.shapes.summed.union(self.shapes.keep)
        largest = top[np.argsort(-self.cells[top], kind="stable")[:_LARGEST]]
        variables = sorted(frozenset[int]().union(*(self.kept[s] for s in largest)) - spared)
        column, cards = {v: k for k, v in enumerate(variables)}, np.take(self.shapes.cards, variables)
        # (top, variables) what slicing each would divide the step's products by, and its cells.
        joined, kept = np.ones((2, len(top), len(variables)))
        for divisors, scopes in ((joined, self.joined), (kept, self.kept)):
            pairs = [(row, column[v]) for row, s in enumerate(top) for v in scopes[s] if v in column]
            rows, columns = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
            divisors[rows, columns] = cards[columns]
        chosen, goal = list[int](), shrink * self.cells.sum()
        while (saved := self.cells[top] @ (1 - 1 / kept)).any():
            products, cells, cost = self.products[top, None], self.cells[top, None], self.cost
            quicker = (step_cost(products, cells) - step_cost(products / joined, cells / kept)).sum(axis=0)
            added = cards * (cost - self.count * quicker) - cost
            best = int(np.where(saved > 0, added / np.maximum(saved, 1), np.inf).argmin())
            if self.cells.sum() <= goal and (not price or added[best] > price * saved[best] - cost / 50):
                break
            chosen.append(variables[best])
            self.count *= int(cards[best])
            self.products[top] /= joined[:, best]
            self.cells[top] /= kept[:, best]
            joined[:, best] = kept[:, best] = 1
        return chosen
