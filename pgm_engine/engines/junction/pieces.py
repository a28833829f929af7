"""One slice's passes, with each large step cut into pieces for the threads.

The cuts follow from the shapes alone, and the pieces' sums are added in order, so the number of threads
changes no bit of a result.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.engines.junction.layout import Layout
from pgm_engine.kernels import wide
from pgm_engine.kernels.matrices import TILE
from pgm_engine.kernels.program import PACKED, Program
from pgm_engine.kernels.semiring import LOG_SUM, Semiring, is_linear, is_max
from pgm_engine.resources import parallel_map

_PIECE = 1 << 20
"""The least products that are worth a thread's waking."""
MOST_PIECES = 32


class Run(NamedTuple):
    """Small steps that one call makes, or one large step."""

    program: Program
    pieces: int
    work: float
    """Rough inner-loop turns of a piece."""
    spaces: range
    """Where each piece has its own part of the arena."""
    summing: bool


class Pieces:
    """How a layout's steps are cut, each in `most` pieces or fewer. The pieces' spaces follow the layout's arena."""

    def __init__(self, layout: Layout, most: int) -> None:
        self.layout, self._start = layout, -(-layout.size // 8) * 8
        self._cuts: list[tuple[int, int, int]] = []
        tiles = 0
        for a, b, out, outer, terms, middle, row in layout.extents():
            products, units = outer * middle * row, outer // terms * -(-row // TILE)
            room = max(2 * max(a, out), _PIECE) // b  # each piece has a copy of b's derivative
            pieces = 2 ** int(math.log2(max(min(products // _PIECE, units, room, most), 1)))
            self._cuts.append((pieces, products, -(-(b * (pieces > 1) + 2 * row) // 8) * 8))
            height, depth, width = min(middle, TILE), min(terms, TILE), min(row, TILE)
            tiles = max(tiles, pieces * (height * depth + depth * width + height * width))
        self.size = self._start + max(pieces * space for pieces, _, space in self._cuts)
        """The arena's length."""
        self.bytes = 8 * (self.size - layout.size + tiles)

    @cached_property
    def runs(self) -> list[list[Run]]:
        """For each of the layout's segments."""
        program, cuts, segments = self.layout.program, self._cuts, []
        bounds = {program.summing, *(s + k for s, cut in enumerate(cuts) if cut[0] > 1 for k in (0, 1))}
        for begin, end in pairwise(self.layout.segments):
            runs = []
            for first, last in pairwise([begin, *sorted(s for s in bounds if begin < s < end), end]):
                pieces, _, space = cuts[first]
                work = 4 * sum(cut[1] for cut in cuts[first:last]) / pieces
                spaces = range(self._start, self._start + pieces * space, space)
                part = program._replace(steps=program.steps[first:last])
                runs.append(Run(part, pieces, work, spaces, first < program.summing))
            segments.append(runs)
        return segments


class Passes:
    """The passes over an arena whose inputs are loaded. `ranges` is as `kernels.wide` describes it."""

    def __init__(self, pieces: Pieces, semiring: Semiring, arena: Floats, ranges: Floats) -> None:
        self.layout, self.semiring, self.arena, self.ranges = pieces.layout, semiring, arena, ranges
        self._segments, self._held = pieces.runs, -1

    def collect(self) -> Floats:
        """The last result, which is still multiplied by two to the sum of the exponents."""
        for segment in range(len(self._segments)):
            self._hold(segment)
        return self.arena[self.layout.result].copy()

    def distribute(self, seed: float, wanted: Flags, at_zeros: bool = False) -> float:
        """From `seed`, the last result's derivative, to those that are `wanted` (tensors,).

        Returns a bound on what underflow has changed in that result times `seed`.
        """
        arena, ranges, root, error = self.arena, self.ranges, self.layout.program.steps[-1], 0.0
        arena[root["d_out"] : root["d_out"] + root["out_size"]] = seed
        for segment in reversed(range(len(self._segments))):
            self._hold(segment)
            for run in reversed(self._segments[segment]):
                if run.pieces == 1:
                    error += self._distribute(run, wanted, at_zeros, 0)
                elif wanted[(step := run.program.steps[0])["out_id"]]:
                    error += wide.change_scale(run.program, arena, ranges, False) if len(ranges) else 0
                    parallel_map(partial(self._distribute, run, wanted, at_zeros), range(run.pieces))
                    if wanted[step["b_id"]]:
                        shares = arena[run.spaces.start : run.spaces.stop].reshape(run.pieces, -1)
                        add = np.add if is_linear(self.semiring) else np.logaddexp
                        d_b = arena[step["d_b"] : step["d_b"] + step["b_size"]]
                        with np.errstate(all="ignore"):
                            add.reduce(shares[:, : len(d_b)], out=d_b)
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
        """Make a segment's messages, unless they are the ones in the arena."""
        for run in self._segments[segment] if segment != self._held else ():
            parallel_map(partial(self._collect, run), range(run.pieces))
            if run.pieces > 1 and len(self.ranges):
                wide.change_scale(run.program, self.arena, self.ranges, True)
        self._held = segment

    def _collect(self, run: Run, piece: int) -> None:
        semiring = LOG_SUM if run.summing and is_max(self.semiring) else self.semiring
        call = wide.collect_steps.sized(run.work)
        call(semiring, run.program, self.arena, self.ranges, piece, run.pieces, run.spaces[piece])

    def _distribute(self, run: Run, wanted: Flags, at_zeros: bool, piece: int) -> float:
        call, share = wide.distribute_steps.sized(run.work), (piece, run.pieces, run.spaces[piece])
        return call(self.semiring, run.program, self.arena, self.ranges, *share, wanted, at_zeros)


_blas_lock, _blas_limit, _blas_users = threading.Lock(), ExitStack(), 0


@functools.cache
def _blas() -> Any:
    import scipy.linalg.cython_blas  # noqa: F401 (the library that Numba calls must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's own threads would cut sums by their number. The setting is shared, so the last out restores it."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_blas().limit(limits=1))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
