"""The layout of a wide model, on its possible states and cut into slices.

A slice is one joint state of a few variables. With those fixed, the messages that had them are smaller, and
the slices' sums add up to the whole. Every slice runs the same program, on its own cells of the inputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.engines.junction.layout import Layout, Placed, Shapes
from pgm_engine.engines.junction.pieces import MOST_PIECES, Pieces
from pgm_engine.engines.junction.support import Domains

_WAVE_BYTES = 256 << 20
"""Slices run side by side only as far as they fit in this."""
MAX_BYTES = 8 << 32
"""No message of a plan within this has more cells than the kernels can count."""


class WideLayout(Placed):
    """The inputs as the model has them, end to end with the tables first, and the `inner` layout of a slice.

    `cost` is the rough nanoseconds for all the slices on one core, and `memory` the limit.
    """

    def __init__(
        self,
        shapes: Shapes,
        domains: Domains,
        sliced: Sequence[int],
        inner: Layout,
        cost: float,
        memory: float,
    ) -> None:
        self.shapes, self.domains, self.sliced = shapes, domains, sliced
        self.inner, self.cost = inner, cost
        self._scopes = (*shapes.likelihoods, *shapes.tables)
        self.sizes = [math.prod(map(shapes.cards.__getitem__, scope)) for scope in self._scopes]
        first = len(shapes.likelihoods)
        *starts, self.input_cells = accumulate([*self.sizes[first:], *self.sizes[:first]], initial=0)
        self.addresses = [*starts[len(shapes.tables) :], *starts[: len(shapes.tables)]]
        self.table_cells = sum(self.sizes[first:])
        self._states = {v: range(shapes.cards[v]) for v in sliced} | dict(domains)
        self.count = math.prod(len(self._states[v]) for v in sliced)
        """The number of slices."""

        # The inputs are held in several forms. A running slice also has its own, and a result to hand in.
        shared = 40 * self.input_cells + inner.program_bytes
        own = 40 * self.input_cells + 40 * inner.sizes[-1] + 32 * len(inner.sizes)
        room = min(self.room(memory) - shared, _WAVE_BYTES)
        self.wave = int(max(min(self.count, MOST_PIECES, room // (16 * inner.size + own)), 1))
        """How many slices may run at once."""
        self.pieces = Pieces(inner, MOST_PIECES // self.wave)
        self.size, self.unit = self.pieces.size, inner.unit
        self.bytes = shared + self.wave * (8 * self.size + self.pieces.tile_bytes + own)
        self.fixed_bytes = 96 * self.input_cells + 56 * inner.sizes[-1] + 450 * len(inner.sizes)
        """About the part of those that no slicing lessens."""

    @staticmethod
    def room(memory: float) -> float:
        """A quarter of a limit is left for what a verb needs beside its plan."""
        return min(0.75 * memory, MAX_BYTES)

    def suits(self, memory: float) -> bool:
        return self.bytes <= self.room(memory)

    def pack(self, tables: Sequence[Floats]) -> Floats:
        return np.concatenate([*(table.ravel() for table in tables), np.empty(0)])

    def unpack(self, flat: Floats) -> list[Floats]:
        return [self._part(flat, t) for t in range(len(self.shapes.likelihoods), len(self.sizes))]

    def _part(self, flat: Floats, t: int) -> Floats:
        shape = [self.shapes.cards[v] for v in self._scopes[t]]
        return flat[self.addresses[t] : self.addresses[t] + self.sizes[t]].reshape(shape)

    def states(self, number: int) -> list[int]:
        """The state of each sliced variable in one slice."""
        states = []
        for v in self.sliced:
            number, k = divmod(number, len(self._states[v]))
            states.append(self._states[v][k])
        return states

    def widen(self, states: Ints, number: int) -> Ints:
        """A slice's `states` (n, variables), numbered as the model numbers them."""
        for v, possible in self.domains:
            states[:, v] = np.take(possible, states[:, v])
        states[:, list(self.sliced)] = self.states(number)
        return states

    def sources(self, number: int) -> Ints:
        """For each cell of a slice's inputs, its place among the model's. Others point just past those."""
        first, strides = self._sources
        return first + (strides @ self.states(number))[self.owners] if self.sliced else first

    @cached_property
    def owners(self) -> Ints:
        """For each of those cells, its input. The others have the number of the unit, which follows those."""
        owners = np.full(self.inner.unit.stop, len(self.sizes), dtype=np.int32)
        for t, address, size in zip(
            range(len(self.sizes)), self.inner.addresses, self.inner.sizes, strict=False
        ):
            owners[address : address + size] = t
        return owners

    @cached_property
    def _sources(self) -> tuple[Ints, Ints]:
        """Those places with every sliced variable at 0, and its (inputs + 1, sliced) strides."""
        inner, places = self.inner, np.arange(self.input_cells, dtype=np.float64)
        strides, parts = np.zeros((len(self.sizes) + 1, len(self.sliced)), dtype=np.intp), []
        for t, scope in enumerate(self._scopes):
            part = whole = self._part(places, t)
            for axis, v in enumerate(scope):
                if v in self.sliced:
                    strides[t, self.sliced.index(v)] = math.prod(whole.shape[axis + 1 :])
                    part = part.take([0], axis)
                elif v in self._states:
                    part = part.take(self._states[v], axis)
            parts.append(part)
        first = np.full(inner.unit.stop, self.input_cells)
        first[: inner.table_cells] = inner.pack(parts[len(self.shapes.likelihoods) :])
        for address, part in zip(inner.addresses, parts[: len(self.shapes.likelihoods)], strict=False):
            first[address : address + part.size] = part.ravel()
        return first, strides

    def release(self) -> None:
        self.inner.release()
        vars(self).pop("_sources", None)
        vars(self).pop("owners", None)
        vars(self.pieces).pop("runs", None)


def restricted(shapes: Shapes, domains: Domains, sliced: Sequence[int] = ()) -> Shapes:
    """The shapes of one slice."""
    cards = {v: len(states) for v, states in domains} | dict.fromkeys(sliced, 1)
    return shapes._replace(cards=tuple(cards.get(v, card) for v, card in enumerate(shapes.cards)))
