"""Where every tensor lies in the arena, and the program that runs over it. Shapes only."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.engines.junction.loops import cheapest_row, nested_loops, scattered_row
from pgm_engine.engines.junction.schedule import Schedule, Scope, schedule
from pgm_engine.errors import TooLargeError
from pgm_engine.graph.moral import join_scopes
from pgm_engine.graph.order import search_order
from pgm_engine.kernels.junction.program import PACKED, STEP, Program, tabulate
from pgm_engine.resources import collector_paused

_LINE = 8
"""Floats to a cache line."""
_POOLED = 512
"""Derivatives of at least this many cells share their space over time."""
_STEP_COST = 30.0
_WORTH_SWAPPING = 100
"""The nanoseconds beyond which a step is also tried with its operands swapped."""
_PARTS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64)
"""Into how many parts a program, and each of its parts in turn, may be cut."""


class Shapes(NamedTuple):
    """A sum of products, over variables numbered from 0."""

    cards: tuple[int, ...]
    likelihoods: tuple[Scope, ...]
    """The inputs that differ from case to case."""
    tables: tuple[Scope, ...]
    """The inputs that all cases share."""
    keep: Scope = ()
    """The variables that are not summed out, in the order of the result's axes."""
    summed: frozenset[int] = frozenset()
    """The variables that are summed out first, even when the rest are maximised. Each needs a likelihood."""

    def order(self, effort: float = 1.0, hint: Sequence[int] = ()) -> list[int]:
        """A good elimination order for the variables with more than one state. It may begin as `hint`."""
        return self.search(effort, hint)[0]

    def search(self, effort: float, hint: Sequence[int], wide: float = math.inf) -> tuple[list[int], float]:
        """That order and its cliques' cells. Beyond `wide` cells it is only a start for annealing."""
        scopes = [[v for v in s if self.cards[v] > 1] for s in (*self.tables, *self.likelihoods, self.keep)]
        graph = join_scopes(sorted({v for scope in scopes for v in scope}), scopes)
        last = graph.keys() - self.summed if self.summed else graph.keys() & self.keep
        cards = {v: self.cards[v] for v in graph}
        return search_order(graph, cards, last, effort, [v for v in hint if v in graph], wide)

    def schedule(self, order: Sequence[int]) -> Schedule:
        return schedule(self.cards, [*self.likelihoods, *self.tables], order, set(self.keep), self.summed)


class Extents(NamedTuple):
    """The cells of a step's tensors, and the turns of its loops."""

    a: int
    b: int
    out: int
    outer: int
    terms: int
    middle: int
    row: int
    batch: int
    """The cells of the outer loop's leading axes, which all three tensors have."""


class Placed:
    """Inputs that lie in one flat array."""

    lanes = 1
    addresses: list[int]
    """Of the likelihoods, and then of the tables."""
    sizes: list[int]
    size: int
    """The length of an arena."""
    unit: slice
    """Where an arena has the tensor of ones."""

    def release(self) -> None:
        """Free what the next run makes anew."""
        vars(self).pop("program", None)

    def slots(self, inputs: Iterable[tuple[int, bool, int]]) -> Ints:
        """The (inputs, 5) table that tells the kernels what each likelihood is made from.

        Each input is its row of the codes, or -1; whether it has soft evidence, which lies end to end in
        this order; and where its posterior starts in a row of the output, or -1 if that is not wanted.
        """
        rows, start = [], 0
        for (code, soft, posterior), address, size in zip(inputs, self.addresses, self.sizes, strict=False):
            cells = size // self.lanes
            rows.append((address, cells, code, start if soft else -1, posterior))
            start += cells if soft else 0
        return np.array(rows, dtype=np.int64).reshape(-1, 5)


class Layout(Placed):
    """A schedule with its loops chosen and its tensors placed.

    The arena holds the tables, the likelihoods and a unit tensor; the derivatives of all those; the
    messages; and the messages' derivatives. The lanes are one more variable, which likelihoods and the
    result have as their last axis. Nothing large is allocated until `program` is asked for.
    """

    def __init__(self, shapes: Shapes, order: Sequence[int] | Schedule, lanes: int = 1) -> None:
        self.shapes, self.lanes = shapes, lanes
        self._cards = cards = (*shapes.cards, lanes)
        lane = (len(shapes.cards),) * (lanes > 1)
        steps, self._summing = order if isinstance(order, Schedule) else shapes.schedule(order)
        scopes = [*(scope + lane for scope in shapes.likelihoods), *shapes.tables, lane]
        self._tables = range(len(shapes.likelihoods), unit := len(scopes) - 1)
        self._axes = [tuple([v for v in scope if cards[v] > 1]) for scope in scopes]
        """Of each tensor, in memory order."""
        self.sizes = [math.prod(map(cards.__getitem__, axes)) for axes in self._axes]
        self._rows: list[tuple[int, ...]] = []
        """Of each step, the fields of `STEP` from `out_id` on."""
        self._loops: list[int] = []
        """The variables of all the loops, end to end."""
        self._turns = self._longest_row = 0
        self.cost = 0.0
        """Rough nanoseconds to collect and distribute one block of lanes."""
        self.products = 0
        self.trace_work = 30 * len(cards) + 10 * sum(cards)
        """Rough inner-loop turns to trace one assignment back."""
        for a, b, kept in steps:  # the schedule's numbers leave out the unit
            self._add_step(a + (a >= unit), b + (b >= unit), kept.union(lane) if lane else kept)
        # The last step multiplies by one, to put the result's axes in the order asked for.
        self._add_step(len(self.sizes) - 1 if steps else max(unit - 1, 0), unit, shapes.keep + lane)
        self._place(np.zeros((1, len(self._rows)), dtype=np.int64))

    def recomputing(self, depth: int = 1) -> Layout:
        """The same program in less memory, cut into parts that the pass back must each run again.

        Only the messages between parts are kept, and the others share one space. Each part is cut in the
        same way, `depth` times in all, and the smallest parts are the segments.
        """
        sizes = np.array(self.sizes[-len(self._rows) :], dtype=np.float64)
        readers, shares = self._readers(), (sizes.cumsum() - sizes) / sizes.sum()

        def cut(count: int) -> Ints:
            segments = np.minimum(shares * count**depth, count**depth - 1).astype(np.int64)
            return np.array([segments // count**level for level in range(depth + 1)])

        def cells(parts: Ints) -> float:
            levels = _levels(parts, readers)
            return sum(np.bincount(row, sizes * (levels == level)).max() for level, row in enumerate(parts))

        twin = copy(self)
        vars(twin).pop("bytes", None)
        twin._place(min((cut(count) for count in _PARTS if count**depth <= 4096), key=cells))
        return twin

    def extents(self) -> Iterator[Extents]:
        sizes, axes = self.sizes, self._axes
        for out, a, b, outer, middle, row, end, first, last, _, _, _, terms in self._rows:
            batch = 1
            if terms < middle - outer:
                shared = set(self._loops[first:last]).intersection(axes[out], axes[b])
                batch = math.prod(map(self._cards.__getitem__, shared))
            yield Extents(
                sizes[a], sizes[b], sizes[out], middle - outer, terms, row - middle, end - row, batch
            )

    def _readers(self) -> Ints:
        """(steps,) the step that reads each one's result."""
        readers = np.full(len(self.sizes), len(self._rows) - 1)
        readers[[row[1:3] for row in self._rows]] = np.arange(len(self._rows))[:, None]
        return readers[-len(self._rows) :]

    @cached_property
    def bytes(self) -> int:
        """One run: its arena, the program, the tables packed in both forms, and copies of the result."""
        return 8 * (self.size + 4 * self.table_cells + 3 * self.sizes[-1]) + self.program_bytes

    @property
    def program_bytes(self) -> int:
        return 12 * self._turns + 3 * STEP.itemsize * len(self._rows) + 40 * len(self._loops)

    @cached_property
    def program(self) -> Program:
        if max(self.sizes) >= 2**32:
            raise TooLargeError(f"one table needs {max(self.sizes):,} cells, and the limit is {2**32:,}")
        rows = np.array(self._rows, dtype=np.uint64)
        placed = [
            np.array(column, dtype=np.uint64)[rows[:, :3]] for column in (self.addresses, self._d, self.sizes)
        ]
        steps = np.hstack([*placed, rows]).view(STEP)[:, 0]
        variables, cards = np.array(self._loops, dtype=np.int64), np.array(self._cards)
        counts = (steps["end_axes"] - steps["outer_axes"]).astype(np.intp)
        tensors = rows[:, :3].astype(np.int64).repeat(counts, axis=0)
        axes = np.column_stack([variables, cards[variables], _strides(cards, self._axes, tensors, variables)])
        offsets = np.zeros((self._turns, 3), dtype=np.uint32)
        tabulate.sized(3 * self._turns)(steps, axes, offsets)
        return Program(steps, axes, offsets, self.lanes, self._inputs, self._summing, *self._scratch)

    def pack(self, tables: Sequence[Floats]) -> Floats:
        """The tables, each with its axes in scope order, as they lie at the start of the arena."""
        flat = [table.transpose(axes).ravel() for table, axes in zip(tables, self._table_axes, strict=True)]
        return np.concatenate([*flat, np.empty(0)])

    def unpack(self, flat: Floats) -> list[Floats]:
        """The inverse of `pack`, as views."""
        return [flat[cells].reshape(shape).transpose(inverse) for cells, shape, inverse in self._stored]

    @cached_property
    def _stored(self) -> list[tuple[slice, list[int], list[int]]]:
        """Each table's cells, its shape in the arena, and the order that puts its axes back."""
        stored, first = [], len(self.shapes.likelihoods)
        for t, (scope, axes) in enumerate(zip(self.shapes.tables, self._table_axes, strict=True), first):
            cells = slice(self.addresses[t], self.addresses[t] + self.sizes[t])
            inverse = sorted(range(len(axes)), key=axes.__getitem__)
            stored.append((cells, [self._cards[scope[k]] for k in axes], inverse))
        return stored

    @cached_property
    @collector_paused()
    def _table_axes(self) -> list[list[int]]:
        """For each table, its scope's positions in the order that the arena stores them."""
        stored = self._axes[len(self.shapes.likelihoods) :]
        return [
            [*(k for k, v in enumerate(scope) if v not in axes), *map(scope.index, axes)]
            for scope, axes in zip(self.shapes.tables, stored, strict=False)
        ]

    def _add_step(self, a: int, b: int, kept: Collection[int]) -> None:
        """The step that multiplies by the unit gives its result the order of `kept`."""
        cards, axes, tables, card = self._cards, self._axes, self._tables, self._cards.__getitem__
        products, is_last = self.sizes[a], b == tables.stop
        for v in axes[b]:
            if v not in axes[a]:
                products *= cards[v]
        if is_last:
            row = scattered_row(products)
        else:
            row = cheapest_row(cards, axes[a], axes[b], kept, products, a in tables)
            if row.cost > _WORTH_SWAPPING:
                swapped = cheapest_row(cards, axes[b], axes[a], kept, products, b in tables)
                if swapped.cost < row.cost:
                    a, b, row = b, a, swapped
        outer, middle, inner = nested_loops(cards, axes[a], axes[b], kept, row)
        nest = outer + middle + inner
        if is_last:
            result = [v for v in kept if cards[v] > 1]
        else:
            result = [v for v in nest if v in kept]
            for t in (a, b):
                if t in tables and len(axes[t]) > 1:
                    axes[t] = tuple([v for v in nest if v in axes[t]])
        axes.append(tuple(result))
        self.sizes.append(math.prod(map(card, result)))

        outer_turns = terms = 1
        for v in outer:
            outer_turns *= cards[v]
            if is_last or v not in kept:
                terms *= cards[v]
        middle_turns = math.prod(map(card, middle)) if middle else 1
        length = products // (outer_turns * middle_turns)
        turn, axis = self._turns, len(self._loops)
        self._turns += outer_turns + middle_turns + length
        self._loops += nest
        turns = turn, turn + outer_turns, self._turns - length, self._turns
        bounds = axis, axis + len(outer), axis + len(outer) + len(middle), axis + len(nest)
        self._rows.append((len(axes) - 1, a, b, *turns, *bounds, row.form, terms))
        if row.form == PACKED:
            self._longest_row = max(self._longest_row, length)
        self.cost += row.cost + _STEP_COST
        self.products += products

    def _place(self, parts: Ints) -> None:
        """`parts` (levels, steps) numbers each step's segment, then ever larger parts, and last the whole."""
        sizes = self.sizes
        self.segments: list[int] = [0, *(np.flatnonzero(np.diff(parts[0])) + 1).tolist(), parts.shape[1]]
        """Where they begin and end among the steps."""
        own = parts[:, self.segments[:-1]]
        ending = np.maximum((own[:, :-1] != own[:, 1:]).sum(axis=0) - 1, 0).tolist()
        self.restarts = [int(own[level].searchsorted(own[level, s])) for s, level in enumerate(ending)]
        """To return to a segment from the next, the first to run: that of the largest part that it ends."""
        self.addresses = [0] * len(sizes)
        """Of every tensor: the likelihoods, the tables, the unit, and then the steps' results."""
        likelihoods, unit = len(self.shapes.likelihoods), len(sizes) - len(self._rows) - 1
        space = _Space()
        for t in range(likelihoods, unit):
            self.addresses[t] = space.extend(sizes[t], aligned=False)
        self.table_cells = space.end
        for t in (*range(likelihoods), unit):
            self.addresses[t] = space.extend(sizes[t])
        self.unit = slice(self.addresses[unit], self.addresses[unit] + self.lanes)
        self._inputs = space.extend(0)
        space.extend(self._inputs)
        self._scratch = space.extend(self._longest_row), space.extend(self._longest_row)
        levels = _levels(parts, self._readers()) if len(parts) > 1 else parts[0]
        for level in reversed(range(len(parts))):  # a level's parts share one space
            steps = np.flatnonzero(levels == level)
            shared = end = space.end
            for part in np.split(steps, np.flatnonzero(np.diff(parts[level, steps])) + 1):
                space.end = shared
                for t in (part + unit + 1).tolist():
                    self.addresses[t] = space.extend(sizes[t])
                end = max(end, space.end)
            space.end = end

        self._d = [address + self._inputs for address in self.addresses]
        self._d[-1] = space.extend(sizes[-1])
        self.result = slice(self.addresses[-1], self.addresses[-1] + sizes[-1])
        for out, a, b, *_ in reversed(self._rows):
            for t in (a, b):
                if t > unit:
                    self._d[t] = space.take(sizes[t]) if sizes[t] >= _POOLED else space.extend(sizes[t])
            if sizes[out] >= _POOLED and out < len(sizes) - 1:
                space.release(self._d[out], sizes[out])
        self.size = space.end


def _strides(cards: Ints, axes: Sequence[Scope], tensors: Ints, variables: Ints) -> Ints:
    """(n, 3) the strides of `tensors` (n, 3) along `variables` (n,), with 0 where a tensor lacks the axis."""
    ranks = np.fromiter(map(len, axes), np.int64)
    held, ends = np.fromiter(chain.from_iterable(axes), np.int64), ranks.cumsum()
    strides = np.ones(len(held), dtype=np.int64)
    for depth in range(1, ranks.max()):  # from each tensor's last axis to its first
        faster = ends[ranks > depth] - depth
        strides[faster - 1] = strides[faster] * cards[held[faster]]
    keys = np.arange(len(axes)).repeat(ranks) * len(cards) + held
    order, wanted = keys.argsort(), tensors * len(cards) + variables[:, None]
    places = order.take(keys[order].searchsorted(wanted), mode="clip")
    return np.where(keys[places] == wanted, strides[places], 0)


def _levels(parts: Ints, readers: Ints) -> Ints:
    """(steps,) the level of the smallest part that has both a step and its reader. The last is kept."""
    levels: Ints = (parts[:, readers] != parts).sum(axis=0)
    levels[-1] = len(parts) - 1
    return levels


class _Space:
    """A first-fit allocator of addresses."""

    def __init__(self) -> None:
        self.end = 0
        self.free: list[tuple[int, int]] = []

    def extend(self, size: int, aligned: bool = True) -> int:
        start = _round_up(self.end) if aligned and not 0 < size < 2 * _LINE else self.end
        self.end = start + size
        return start

    def take(self, size: int) -> int:
        size = _round_up(size)
        for k, (start, stop) in enumerate(self.free):
            if stop - start >= size or stop == self.end:
                self.free[k : k + 1] = [(start + size, stop)] if start + size < stop else []
                self.end = max(self.end, start + size)
                return start
        return self.extend(size)

    def release(self, start: int, size: int) -> None:
        stop = start + _round_up(size)
        low = high = bisect(self.free, (start, stop))
        if low and self.free[low - 1][1] == start:
            low, start = low - 1, self.free[low - 1][0]
        if high < len(self.free) and self.free[high][0] == stop:
            high, stop = high + 1, self.free[high][1]
        self.free[low:high] = [(start, stop)]


def _round_up(size: int) -> int:
    return -(-size // _LINE) * _LINE
