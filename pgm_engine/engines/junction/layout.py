"""Where every tensor lies in the arena, and the program that runs over it. Shapes only."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.engines.junction.loops import choose_loops, scattered
from pgm_engine.engines.junction.schedule import Contraction, Schedule, Scope, schedule
from pgm_engine.errors import TooLargeError
from pgm_engine.graph.moral import join_scopes
from pgm_engine.graph.order import search_order
from pgm_engine.kernels.program import PACKED, STEP, Program, tabulate

_LINE = 8
"""Floats to a cache line."""
_POOLED = 512
"""Derivatives of at least this many cells share their space over time."""
_STEP_COST = 30.0
_SEGMENTS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64)
"""The numbers of segments that are tried."""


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
        lane = len(shapes.cards)
        given = [*shapes.likelihoods, *shapes.tables]
        self.tree = order if isinstance(order, Schedule) else shapes.schedule(order)
        steps = self.tree.steps
        # The last step multiplies by one, to put the result's axes in the order asked for.
        steps = [*steps, Contraction(len(given) + len(steps) - 1, -1, frozenset(shapes.keep))]
        scopes = [*((*scope, lane) for scope in shapes.likelihoods), *shapes.tables, (lane,)]
        self._axes = [[v for v in scope if cards[v] > 1] for scope in scopes]
        self._rows: list[tuple[int, ...]] = []
        self._loops: list[tuple[int, ...]] = []
        self._turns = self._longest_row = 0
        self.cost = 0.0
        """Rough nanoseconds to collect and distribute one block of lanes."""
        self.products = 0
        self.trace_work = 30 * len(cards) + 10 * sum(cards)
        """Rough inner-loop turns to trace one assignment back."""
        for a, b, scope in steps:
            a, b = (t + 1 if t >= len(given) else t if t >= 0 else len(given) for t in (a, b))
            self._add_step(a, b, scope | {lane})
        self.sizes = [math.prod(map(cards.__getitem__, axes)) for axes in self._axes]
        self._place(np.zeros(len(steps), dtype=np.int64))

    def recomputing(self) -> Layout:
        """The same program in less memory, cut into segments that the pass back must each run again.

        Only the messages between segments are kept. The others share one space.
        """
        sizes = np.array(self.sizes[-len(self._rows) :], dtype=np.float64)
        readers = self._readers()

        def cells(segments: Ints) -> float:
            kept = segments[readers] != segments
            return float(sizes[kept].sum() + np.bincount(segments, sizes * ~kept).max())

        shares = (sizes.cumsum() - sizes) / sizes.sum()
        twin = copy(self)
        vars(twin).pop("bytes", None)
        twin._place(min(((shares * count).astype(np.int64) for count in _SEGMENTS), key=cells))
        return twin

    def extents(self) -> Iterator[Extents]:
        sizes = self.sizes
        for out, a, b, outer, middle, row, end, first, last, *_, terms in self._rows:
            batch = math.prod([card for _, card, o, _, j in self._loops[first:last] if o and j])
            turns = middle - outer, terms, row - middle, end - row
            yield Extents(sizes[a], sizes[b], sizes[out], *turns, batch if terms < middle - outer else 1)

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
        axes = np.array(self._loops, dtype=np.int64).reshape(-1, 5)
        offsets = np.zeros((self._turns, 3), dtype=np.uint32)
        tabulate.sized(3 * self._turns)(steps, axes, offsets)
        return Program(steps, axes, offsets, self.lanes, self._inputs, self.tree.summing, *self._scratch)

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
    def _table_axes(self) -> list[list[int]]:
        """For each table, its scope's positions in the order that the arena stores them."""
        stored = self._axes[len(self.shapes.likelihoods) :]
        return [
            [*(k for k, v in enumerate(scope) if v not in axes), *map(scope.index, axes)]
            for scope, axes in zip(self.shapes.tables, stored, strict=False)
        ]

    def _add_step(self, a: int, b: int, kept: frozenset[int]) -> None:
        cards, axes = self._cards, self._axes
        tables = range(len(self.shapes.likelihoods), len(self.shapes.likelihoods) + len(self.shapes.tables))
        if b == tables.stop:
            loops = scattered(cards, axes[a], axes[b], kept)
            result = [v for v in (*self.shapes.keep, len(cards) - 1) if cards[v] > 1]
        else:
            loops = choose_loops(cards, axes[a], axes[b], kept, a in tables)
            if loops.cost > 100:
                swapped = choose_loops(cards, axes[b], axes[a], kept, b in tables)
                if swapped.cost < loops.cost:
                    a, b, loops = b, a, swapped
            nest = [*loops.outer, *loops.middle, *loops.row]
            result = [v for v in nest if v in kept]
            for t in (a, b):
                if t in tables:
                    axes[t] = [v for v in nest if v in axes[t]]
        axes.append(result)

        out_strides, a_strides, b_strides = (self._strides(axes[t]) for t in (-1, a, b))
        turns, bounds, products = [self._turns], [len(self._loops)], 1
        for loop in (loops.outer, loops.middle, loops.row):
            length = 1
            for v in loop:
                self._loops.append((v, cards[v], out_strides(v, 0), a_strides(v, 0), b_strides(v, 0)))
                length *= cards[v]
            products *= length
            turns.append(turns[-1] + length)
            bounds.append(len(self._loops))
        terms = math.prod([cards[v] for v in loops.outer if v not in kept or b == tables.stop])
        self._rows.append((len(axes) - 1, a, b, *turns, *bounds, loops.form, terms))
        self._turns = turns[-1]
        if loops.form == PACKED:
            self._longest_row = max(self._longest_row, length)
        self.cost += loops.cost + _STEP_COST
        self.products += products

    def _strides(self, axes: list[int]) -> Callable[[int, int], int]:
        strides, stride = {}, 1
        for v in reversed(axes):
            strides[v] = stride
            stride *= self._cards[v]
        return strides.get

    def _place(self, segments: Ints) -> None:
        """`segments` (steps,) numbers the segment of each step."""
        sizes = self.sizes
        self.segments: list[int] = [0, *(np.flatnonzero(np.diff(segments)) + 1).tolist(), len(segments)]
        """Where they begin and end among the steps."""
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
        kept = segments[self._readers()] != segments if segments[-1] else segments < 0
        kept[-1] = True
        for t in (np.flatnonzero(kept) + unit + 1).tolist():
            self.addresses[t] = space.extend(sizes[t])
        shared = end = space.end
        for first, last in pairwise(self.segments):
            space.end = shared
            for t in (np.flatnonzero(~kept[first:last]) + first + unit + 1).tolist():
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
