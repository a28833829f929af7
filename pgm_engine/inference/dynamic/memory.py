"""The memory that a job on sequences needs, from its form's shapes and its data's lengths."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pgm_engine.arrays import Ints
from pgm_engine.engines.chain.spans import most_block_rows
from pgm_engine.engines.chain.sweeps import KEPT_CELLS
from pgm_engine.inference.sizes import parameter_cells
from pgm_engine.model import Node

LOOKUP_CELLS = 1 << 24
BATCH_CELLS = 1 << 22
"""A flat E-step holds about this many posteriors at a time, or those of one sequence if that is more."""


class Load(NamedTuple):
    """The size of a job's data, and what the job keeps of it."""

    steps: int = 1
    sequences: int = 1
    longest: int = 1
    kept: int = 0
    """How many rows of messages it keeps for each step."""
    counts: bool = False
    """Whether it is an E-step."""

    @classmethod
    def of(cls, bounds: Ints, kept: int = 0, counts: bool = False, ahead: int = 0) -> Load:
        """For sequences that each go on `ahead` steps past their data."""
        steps, sequences = int(bounds[-1]), len(bounds) - 1
        longest = steps if sequences < 2 else int((bounds[1:] - bounds[:-1]).max())
        return cls(steps + ahead * sequences, sequences, longest + ahead, kept, counts)


class Footprint(NamedTuple):
    """A form's sizes. Cells are floats."""

    bytes: int
    """The numbers as the engine holds them, and what it takes to prepare them."""
    width: int
    """The cells of a step's likelihoods, and of its posteriors."""
    belief: int
    """The cells of the message from one step to the next."""
    counts: int
    """The cells of the expected statistics."""
    columns: int
    """Of the data."""
    arena: int = 0
    """The bytes of a junction tree's work space. The chain has none."""
    lowered: int = 0
    """The cells of a step's data once it has been lowered, if that makes a copy."""

    def with_leaves(self, leaves: Iterable[tuple[Node, int]]) -> Footprint:
        """Add the leaves, each with its parents' number of configurations."""
        size, counts, columns = self.bytes, self.counts, self.columns
        for node, configurations in leaves:
            cells = parameter_cells(node)
            lookup = cells * self.width if node.discrete and not self.arena else 0
            size += 32 * cells * configurations + 16 * min(lookup, LOOKUP_CELLS)
            counts, columns = counts + cells * configurations, columns + len(node.data_columns)
        return self._replace(bytes=size, counts=counts, columns=columns)

    def needs(self, load: Load) -> tuple[int, int]:
        """The bytes that a job holds throughout, and those of each of its tasks at work."""
        width, belief, flat = self.width, self.belief, not self.arena
        block = min(load.steps, most_block_rows(width))
        task = (
            self.arena + 8 * block * (4 * width + 2 * self.columns) + 40 * min(load.sequences, block) * belief
        )
        held = (
            self.bytes
            + 40 * load.sequences
            + 8 * load.steps * self.lowered
            + 9 * load.kept * load.steps * (width if flat else width + belief)
        )
        if flat and (load.kept or load.counts) and load.longest > block:
            task += 8 * min(load.longest * width, KEPT_CELLS)
        if load.counts:
            held, task = held + 32 * self.counts, task + 24 * self.counts
            if flat:
                task += 8 * self.counts  # the sweeps' counts are taken out of their panels
                held += min(load.steps, max(load.longest, BATCH_CELLS // width)) * (9 * width + 48)
            else:
                task += 9 * max(load.longest, block) * belief
        return held, task


class Room(NamedTuple):
    """What a job's limit leaves it."""

    tasks: int
    """How many may be at work at once."""
    spare: float | None
    """The bytes beside those tasks, for a rare need."""
    after: float | None
    """The bytes once they have finished."""
