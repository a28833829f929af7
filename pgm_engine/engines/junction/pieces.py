"""One slice's passes, with each large step cut into pieces for the threads.

The cuts follow from the shapes alone, and the pieces' sums are added in order, so the number of threads
changes no bit of a result.
"""

from __future__ import annotations

import math
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.engines.junction.layout import Extents, Layout
from pgm_engine.kernels.junction import wide
from pgm_engine.kernels.junction.matrices import TILE
from pgm_engine.kernels.junction.program import Program
from pgm_engine.kernels.semiring import LOG_SUM, Semiring, is_linear, is_max, zero
from pgm_engine.resources import parallel_map

_PIECE = 1 << 20
"""The least products that are worth a thread's waking."""
MOST_PIECES = 32


class Cut(NamedTuple):
    """How some steps are shared out."""

    pieces: int
    products: int
    copied: int
    """The cells of b's derivative, if each piece must add to a copy of its own."""
    space: int
    """The cells that a piece has to itself, for that copy and for two rows."""


class Run(NamedTuple):
    """Small steps that one call makes, or one large step."""

    program: Program
    cut: Cut
    summing: bool


def _cut(step: Extents, most: int) -> Cut:
    products, tiles = step.outer * step.middle * step.row, step.outer // step.terms * -(-step.row // TILE)
    pieces, copied = max(min(products // _PIECE, tiles, most), 1), 0
    if pieces > 1:
        apart = max(n for n in range(1, pieces + 1) if step.batch % n == 0)
        copies = max(step.a // 4, step.out // 4, products // 256) // step.b
        if 2 * apart > min(pieces, copies):
            pieces = apart
        else:
            pieces, copied = 2 ** int(math.log2(min(pieces, copies))), step.b
    return Cut(pieces, products, copied, -(-(copied + 2 * step.row) // 8) * 8)


class Pieces:
    """How a layout's steps are cut, each in `most` pieces or fewer. The pieces' spaces follow its arena."""

    def __init__(self, layout: Layout, most: int) -> None:
        self.layout, self.start = layout, -(-layout.size // 8) * 8
        steps, tiles = list(layout.extents()), 0
        self._cuts = [_cut(step, most) for step in steps]
        for step, cut in zip(steps, self._cuts, strict=True):
            height, depth, width = min(step.middle, TILE), min(step.terms, TILE), min(step.row, TILE)
            tiles = max(tiles, cut.pieces * (height * depth + depth * width + height * width))
        self.size = self.start + max(cut.pieces * cut.space for cut in self._cuts)
        """The arena's length."""
        self.tile_bytes = 8 * tiles

    @cached_property
    def runs(self) -> list[list[Run]]:
        """For each of the layout's segments."""
        program, cuts, segments = self.layout.program, self._cuts, []
        bounds = {program.summing, *(s + k for s, cut in enumerate(cuts) if cut.pieces > 1 for k in (0, 1))}
        for begin, end in pairwise(self.layout.segments):
            runs = []
            for first, last in pairwise([begin, *sorted(s for s in bounds if begin < s < end), end]):
                cut = cuts[first]._replace(products=sum(cut.products for cut in cuts[first:last]))
                runs.append(
                    Run(program._replace(steps=program.steps[first:last]), cut, first < program.summing)
                )
            segments.append(runs)
        return segments


class Passes:
    """The passes over an arena whose inputs are loaded. `ranges` is as in `kernels.junction.wide`."""

    def __init__(self, pieces: Pieces, semiring: Semiring, arena: Floats, ranges: Floats) -> None:
        self.layout, self.semiring, self.arena, self.ranges = pieces.layout, semiring, arena, ranges
        self._segments, self._start, self._held = pieces.runs, pieces.start, -1

    def collect(self) -> Floats:
        """The last result, which is still multiplied by two to the sum of the exponents."""
        for segment in range(len(self._segments)):
            self._hold(segment)
        return self.arena[self.layout.result].copy()

    def distribute(self, seed: float, wanted: Flags, at_zeros: bool = False) -> float:
        """From `seed`, the last result's derivative, to those that are `wanted` (tensors,).

        Returns a bound on what underflow has changed in that result times `seed`.
        """
        root, error = self.layout.program.steps[-1], 0.0
        self.arena[root["d_out"] : root["d_out"] + root["out_size"]] = seed
        for segment in reversed(range(len(self._segments))):
            self._hold(segment)
            for run in reversed(self._segments[segment]):
                if run.cut.pieces == 1:
                    error += self._distribute(run, wanted, at_zeros, 0)
                elif wanted[run.program.steps[0]["out_id"]]:
                    error += self._distribute_pieces(run, wanted, at_zeros)
        return error

    def trace(self, uniforms: Floats) -> Ints:
        """(draws, variables) states that are drawn with `uniforms` of that shape, or are the best."""
        layout, program = self.layout, self.layout.program
        states = np.zeros((len(uniforms), len(layout.shapes.cards) + 1), dtype=np.int64)
        for segment, (first, last) in reversed(list(enumerate(pairwise(layout.segments)))):
            if last > program.summing:
                self._hold(segment)
                part = program._replace(steps=program.steps[max(first, program.summing) : last], summing=0)
                run = wide.trace.sized(len(uniforms) * layout.trace_work + layout.products)
                run(self.semiring, part, self.arena, states, uniforms)
        return states[:, :-1]

    def _hold(self, segment: int) -> None:
        """Make the messages of a segment next to the one in the arena, or leave that one's."""
        first = self.layout.restarts[segment] if segment < self._held else self._held + 1
        for run in chain.from_iterable(self._segments[first : segment + 1]):
            parallel_map(partial(self._collect, run), range(run.cut.pieces))
            if run.cut.pieces > 1 and len(self.ranges):
                wide.change_scale(run.program, self.arena, self.ranges, True)
        self._held = segment

    def _collect(self, run: Run, piece: int) -> None:
        semiring, cut = LOG_SUM if run.summing and is_max(self.semiring) else self.semiring, run.cut
        call, share = wide.collect_steps.sized(2 * cut.products / cut.pieces), self._share(cut, piece)
        call(semiring, run.program, self.arena, self.ranges, *share)

    def _distribute(self, run: Run, wanted: Flags, at_zeros: bool, piece: int) -> float:
        call, share = (
            wide.distribute_steps.sized(4 * run.cut.products / run.cut.pieces),
            self._share(run.cut, piece),
        )
        return call(
            self.semiring, run.program, self.arena, self.ranges, *share, run.cut.copied, wanted, at_zeros
        )

    def _distribute_pieces(self, run: Run, wanted: Flags, at_zeros: bool) -> float:
        arena, cut, step = self.arena, run.cut, run.program.steps[0]
        error = wide.change_scale(run.program, arena, self.ranges, False) if len(self.ranges) else 0.0
        d_b = arena[step["d_b"] : step["d_b"] + step["b_size"]]
        d_b[:] = zero(self.semiring)
        parallel_map(partial(self._distribute, run, wanted, at_zeros), range(cut.pieces))
        if cut.copied and wanted[step["b_id"]]:
            copies = arena[self._start : self._start + cut.pieces * cut.space].reshape(cut.pieces, -1)
            with np.errstate(all="ignore"):
                (np.add if is_linear(self.semiring) else np.logaddexp).reduce(copies[:, : len(d_b)], out=d_b)
        return error

    def _share(self, cut: Cut, piece: int) -> tuple[int, int, int]:
        return piece, cut.pieces, self._start + piece * cut.space
