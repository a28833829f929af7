"""The `time` option: the step on which each row falls, and the time of each step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pgm_engine.arrays import MISSING, Flags, Floats, Ints
from pgm_engine.data.columns import Where
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.spacing import Gaps, Step, least_step, read_step
from pgm_engine.data.times import Times
from pgm_engine.errors import Argument, DataError, Part, TooLargeError
from pgm_engine.model import Node
from pgm_engine.resources import memory_budget, require_memory


@dataclass(frozen=True, eq=False)
class Clock:
    """Rows in order of sequence and then of time. Steps count through all sequences, skipped ones too."""

    labels: pd.Index
    """(rows,) their times."""
    places: Ints
    """(rows,) their steps."""
    bounds: Ints
    """(sequences + 1,) the steps at which sequences begin and end."""
    step: Step | None
    """None if it was not given, and no sequence has two rows."""
    gaps: Gaps | None
    """What a default step was found from."""

    @property
    def skips(self) -> bool:
        return bool(self.bounds[-1] > len(self.places))

    def at(self, steps: Ints, ahead: Ints | int = 0) -> pd.Index:
        """The times of some steps, or of those that lie so far `ahead` of them."""
        rows = self.places.searchsorted(steps, "right") - 1
        labels, counts, days = self.labels.take(rows), steps - self.places[rows] + ahead, None
        if not counts.any():
            return labels
        if self.step is None:
            if isinstance(labels, pd.PeriodIndex):
                return labels + counts
            raise DataError(
                "no sequence has two times, so the length of a step is unknown; give ", Argument("step")
            )
        if self.step.scale == "months":
            # A month's last day may stand for a later one, which the row before can show.
            dates = self.labels.to_timestamp() if isinstance(labels, pd.PeriodIndex) else self.labels
            own, before = dates.take(rows), dates.take(rows - ~np.isin(self.places[rows], self.bounds))
            days = np.where(own.is_month_end, np.maximum(own.day, before.day), own.day)
            days[own.is_month_end & before.is_month_end] = 31
        try:
            return self.step.after(labels, counts, days).rename(labels.name)
        except (OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):
            raise DataError(
                f"{counts.max():,} steps of {self.step} lead past the last date that pandas has"
            ) from None

    def pad(self, data: Dataset) -> Dataset:
        """The rows of `data`, with an empty one for each skipped step."""
        if not self.skips:
            return data
        places = self.places
        skipped = np.ones(self.bounds[-1], dtype=bool)
        skipped[places] = False
        padded = data.take(np.cumsum(~skipped) - 1)
        padded.codes[:, skipped] = MISSING
        for arrays, blank in ((padded.values, np.nan), (padded.soft, 0.0), (padded.intervened, False)):
            for array in arrays.values():
                array[skipped] = blank
        name = data.where

        def where(step: int) -> str:
            row = int(places.searchsorted(step))
            if places[row] == step:
                return name(row)
            return f"a skipped step between {name(row - 1)} and {name(row)}"

        return replace(padded, where=where)


def time_order(times: Times, bounds: Ints) -> Ints | None:
    """(rows,) what sorts each sequence by time, or None if all are sorted."""
    later = _later_rows(bounds)
    if not (times.values[later] < times.values[later - 1]).any():
        return None
    return np.lexsort((times.values, np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))))


def set_clock(
    times: Times,
    bounds: Ints,
    given: object,
    where: Where,
    step_bytes: int,
    memory_limit: float | None = None,
) -> Clock:
    """Put sorted rows on their nearest steps, whose length may be `given`. One takes `step_bytes`."""
    later, values, labels = _later_rows(bounds), times.values, times.labels

    def refuse(clashes: Flags, fault: str, *advice: Part) -> None:
        if clashes.any():
            row = int(later[clashes.argmax()])
            raise DataError(
                f"{where(row)}: two rows fall in one step, as the time here, {labels[row]}, {fault} "
                f"{where(row - 1)}. ",
                *advice,
                where=where(row),
                column=labels.name,
                value=labels[row],
            )

    same = values[later] <= values[later - 1]
    if values.dtype == np.float64:
        same |= values[later] - values[later - 1] <= 2 * abs(np.spacing(values[later]))
    advice = "Drop or merge one of them, or if they are of different sequences, tell those apart with "
    refuse(same, "is also that of", advice, Argument("sequence"))
    gaps = Gaps.of(times, later) if given is None else None
    step = least_step([gaps]) if gaps else read_step(given, times) if len(values) else None
    moves = np.ones(len(values))
    if step and len(later):
        moves[later] = _moves(step, times, bounds, later)
        refuse(moves[later] < 1, f"is within a step ({step}) of that of", "Give a shorter ", Argument("step"))
    # In floats, since the count may be too large for an integer.
    if (skipped := min(moves.sum() - len(moves), 1e30)) * step_bytes > memory_budget(memory_limit):
        row, least = int(moves.argmax()), int(later[moves[later].argmin()])
        why = f", the least gap, which ends at {where(least)}" if step and step.inferred else ""
        try:
            require_memory(skipped * step_bytes, memory_limit, f"Filling in {skipped:,.0f} skipped steps")
        except TooLargeError as error:
            raise TooLargeError(
                f"{where(row)}: the time leaps from {labels[row - 1]} to {labels[row]}, "
                f"and a step is {step}{why}. ",
                error,
                " Check these times, or give a longer ",
                Argument("step"),
            ) from None
    ends = np.concatenate([[0], np.cumsum(moves.astype(np.int64))])
    return Clock(labels, ends[1:] - 1, ends[bounds], step, gaps)


def step_bytes(nodes: Mapping[str, Node]) -> int:
    """About what a verb takes for each step: its codes, its messages and a posterior."""
    return 32 + sum(8 * (len(node.states) or 2 * len(node.data_columns)) for node in nodes.values())


def _later_rows(bounds: Ints) -> Ints:
    """The rows that are not the first of a sequence."""
    return np.delete(np.arange(bounds[-1] + 1), bounds)


def _moves(step: Step, times: Times, bounds: Ints, later: Ints) -> Floats:
    """How many steps each of the `later` rows lies after the row before."""
    origins = np.repeat(bounds[:-1], np.diff(bounds))
    with np.errstate(over="ignore"):
        counts = step.count(times, origins).clip(max=1e30)
    nearest = np.floor(counts + 0.5 + 1e-9)  # halves go one way, whatever their last bit
    moves: Floats = nearest[later] - nearest[later - 1]
    if not step.inferred:
        return moves
    # An inferred step is inexact. Where all gaps are near whole steps, each is rounded, so no error adds up.
    gaps = counts[later] - counts[later - 1]
    uneven = np.zeros(len(origins), dtype=bool)
    uneven[origins[later[abs(gaps - gaps.round()) > 0.1 + gaps / 1000]]] = True
    return np.where(uneven[origins[later]], moves, gaps.round()).clip(min=1)
