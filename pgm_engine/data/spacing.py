"""The length of a step: as `step=` gives it, or as the gaps between times show it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from pgm_engine.arrays import Floats, Ints
from pgm_engine.data.times import Times
from pgm_engine.errors import Argument, DataError

Scale = Literal["number", "elapsed", "wall", "months", "calendar"]
"""What a step counts: plain numbers; microseconds that pass, or that the local clock shows, which differ
across daylight saving; months; or the dates of a pandas frequency such as business days."""

_MICROSECOND = np.timedelta64(1, "us")
_DAY = 86_400e6
_MONTH = 365.2425 / 12 * _DAY
"""The Gregorian mean, from which the calendar never strays by more than a few days."""
_MONTHS_IN = {"Month": 1, "Quarter": 3, "HalfYear": 6, "Year": 12}
_JITTER = 1.2
"""Gaps up to this many times the least may be one step, measured with some error."""


@dataclass(frozen=True)
class Step:
    """`size` units of a `scale`."""

    scale: Scale
    size: float
    frequency: Any = None
    """The pandas offset that was given, if its steps are of unequal length."""
    inferred: bool = False

    def __str__(self) -> str:
        if self.frequency is not None:
            return repr(self.frequency.freqstr)
        if self.scale in ("elapsed", "wall"):
            return str(timedelta(microseconds=self.size)).removesuffix(", 0:00:00")
        return f"{self.size:g}" + f" month{'s' * (self.size > 1)}" * (self.scale == "months")

    def count(self, times: Times, origins: Ints) -> Floats:
        """(rows,) how many steps each time lies after that of its row in `origins`."""
        if self.scale != "calendar":
            return _between(times, self.scale, origins, slice(None)) / self.size
        unit, wall = self.frequency.base, pd.DatetimeIndex(times.wall)
        dates = pd.date_range(wall.min() - unit, wall.max() + unit, freq=unit).as_unit(wall.unit)
        places = np.interp(wall.asi8, dates.asi8, np.arange(len(dates))).round()
        return np.asarray((places - places[origins]) / self.size)

    def after(self, labels: pd.Index, counts: Ints, days: Ints | None) -> pd.Index:
        """The times `counts` steps after `labels`. Those of months fall on these `days`, if they can."""
        amounts = counts * self.size
        if self.scale == "number":
            if labels.dtype.kind in "iu" and self.size % 1 == 0:
                return pd.Index(np.asarray(labels, np.int64) + counts * int(self.size))
            later = (np.asarray(labels) + amounts).round(9 - math.floor(math.log10(self.size)))
            return pd.Index(np.where(counts, later, labels))
        if isinstance(labels, pd.PeriodIndex):
            return self.after(labels.to_timestamp(), counts, days).to_period(labels.freq)
        if self.scale == "elapsed":
            return labels + _duration(amounts)
        wall = labels.tz_localize(None)
        if self.frequency is not None:
            wall = pd.DatetimeIndex(
                [t + k * self.frequency for t, k in zip(wall, counts.tolist(), strict=True)]
            )
        elif self.scale == "wall":
            wall += _duration(amounts)
        else:
            assert days is not None
            months = wall.to_numpy().astype("M8[M]") + amounts.astype("m8[M]")
            last = (months + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
            dates = np.minimum(months.astype("M8[D]") + (days - 1).astype("m8[D]"), last)
            wall = dates + (wall - wall.normalize())
        later = wall.tz_localize(labels.tz, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")
        return later.where(counts > 0, labels)


class Gaps(NamedTuple):
    """What the default step depends on. A Dask partition sends this in place of its times."""

    counts: dict[Scale, tuple[Floats, Ints]]
    """On each scale that the times have, the distinct gaps, and how often each occurs."""
    monthly: bool
    """Whether each date has the same day of the month as the one before, as far as short months allow."""

    @classmethod
    def of(cls, times: Times, later: Ints) -> Gaps:
        """Between the rows in `later` and the row before each."""
        scales: list[Scale] = ["elapsed" if times.values.dtype.kind in "Mm" else "number"]
        scales += [] if times.wall is None else ["wall"]
        counts = {s: np.unique(_between(times, s, later - 1, later), return_counts=True) for s in scales}
        if not len(later) or times.wall is None or counts["wall"][0][0] < 28 * _DAY:
            return cls(counts if len(later) else {}, False)
        a, b = pd.DatetimeIndex(times.wall[later - 1]), pd.DatetimeIndex(times.wall[later])
        same = (a.day == b.day) | np.where(a.day < b.day, a.is_month_end, b.is_month_end)
        return cls(counts, bool(same.all()))


def least_step(parts: Sequence[Gaps]) -> Step | None:
    """The least gap, on the scale on which the times are most regular. None if there is no gap."""
    if not (parts := [part for part in parts if part.counts]):
        return None
    if any(part.counts.keys() != parts[0].counts.keys() for part in parts):
        raise DataError("the times are of one kind in some partitions, such as dates, and not in others")
    gaps = {s: np.concatenate([part.counts[s][0] for part in parts]) for s in parts[0].counts}
    scale = next(iter(gaps))
    if "wall" in gaps:
        wall, months = gaps["wall"], gaps["wall"] / _MONTH
        even = {s: own.min() > 0 and not (own % own.min()).any() for s, own in gaps.items()}
        roughly = months.min() > 0.5 and abs(months - months.round()).max() < 0.2  # as last working days are
        if all(part.monthly for part in parts) or (roughly and not any(even.values())):
            return Step("months", round(months.min()), inferred=True)
        if (wall.min() > 0 and not (wall % _DAY).any()) or (even["wall"] and not even["elapsed"]):
            scale = "wall"
    own, counts = gaps[scale], np.concatenate([part.counts[scale][1] for part in parts])
    size = float(own.min())
    near = own <= _JITTER * size
    if scale != "wall" and 2 * counts[near].sum() > counts.sum():  # the least alone would drift
        size = float(np.average(own[near], weights=counts[near]))
        size = size if (own[near] % 1).any() else round(size)
    return Step(scale, size if size % 1 == 0 else float(f"{size:.12g}"), inferred=True)


def is_number(step: object) -> bool:
    """Whether a value of `step=` is a plain number, which in the shell is text."""
    if isinstance(step, Step):
        return step.scale == "number"
    if isinstance(step, str):
        return bool(pd.notna(pd.to_numeric(step, errors="coerce")))
    return isinstance(step, Real) and not isinstance(step, bool | np.timedelta64)


def read_step(step: Any, times: Times) -> Step:
    """The value of `step=`, which must suit the kind of times."""
    if isinstance(step, Step):
        return step
    found, wanted = None, "a number above 0, as the times are numbers"
    if times.values.dtype.kind not in "Mm":
        found = Step("number", float(step)) if is_number(step) else None
    elif times.wall is None:
        wanted = "a length of time such as '5min', as the times are durations"
        found = _dated_step(step)
        found = Step("elapsed", found.size) if found and found.scale in ("elapsed", "wall") else None
    else:
        wanted = "a length of time or a pandas frequency, such as '7D', 'MS' or 'B', as the times are dates"
        found = _dated_step(step)
    if found is None or not 0 < found.size < math.inf:
        raise DataError(Argument("step"), f" must be {wanted}, and not {step!r}")
    return found


def _dated_step(step: Any) -> Step | None:
    offset = None if is_number(step) else _offset(step)
    if offset is None:
        return None
    if isinstance(offset, pd.offsets.Day | pd.offsets.Week):
        return Step("wall", offset.n * _DAY * (7 if isinstance(offset, pd.offsets.Week) else 1))
    if isinstance(offset, pd.offsets.Tick):
        days = offset.nanos % (1000 * _DAY) == 0 and not isinstance(step, str)
        return Step("wall" if days else "elapsed", offset.nanos / 1000)
    if type(offset) is pd.DateOffset:
        if not offset.kwds or not offset.kwds.keys() <= {"years", "months"}:
            return _dated_step(pd.Timestamp(0) + offset - pd.Timestamp(0))
        return Step("months", offset.n * (12 * offset.kwds.get("years", 0) + offset.kwds.get("months", 0)))
    kind = type(offset).__name__
    if months := _MONTHS_IN.get(kind.removesuffix("Begin").removesuffix("End")):
        return Step("months", offset.n * months)
    return Step("calendar", offset.n, offset)


def _offset(step: Any) -> Any:
    """pandas spells a frequency in three ways: 'MS', '2 hours' and a period's 'M'."""
    for read in (to_offset, lambda x: to_offset(pd.Timedelta(x)), lambda x: pd.PeriodDtype(x).freq):
        with suppress(ValueError, TypeError, OverflowError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return read(step)
    return None


def _between(times: Times, scale: Scale, earlier: Ints, later: Ints | slice) -> Floats:
    values = times.wall if scale in ("wall", "months") else times.values
    if scale == "number":
        return np.asarray(values[later] - values[earlier], np.float64)
    whole = values.astype(f"{values.dtype.kind}8[us]", copy=False)  # 292 years of nanoseconds overflow
    parts = [whole] if whole is values else [whole, values - whole]
    gaps = sum((part[later] - part[earlier]) / _MICROSECOND for part in parts)
    return np.asarray(gaps / (_MONTH if scale == "months" else 1))


def _duration(microseconds: Floats) -> Any:
    """Nanoseconds span only a few centuries, so they are used only where they are needed."""
    return (
        (microseconds * 1000).round().astype("m8[ns]")
        if (microseconds % 1).any()
        else microseconds.astype("m8[us]")
    )
