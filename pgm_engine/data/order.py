"""Signs that a table's rows are not the steps of its sequences, each in order."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.data.columns import Where, factorize
from pgm_engine.data.labels import fold
from pgm_engine.errors import Argument, DataError

_SEQUENCE = re.compile(r"seq(uence)?([ _.-]?(id|no|number))?")
_CLOCK = re.compile(r"t|step|year|date|datum|ds|(date|time)[ _]?(time|stamp|step)")
"""Names of a column that can only rise."""
_TIME = re.compile(r"time|day|week|month|quarter|hour|minute|period")
"""Names of one that, unless it holds dates, may also come round again or be a duration."""
_DATE = re.compile(
    r"\s*(\d{4}[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d|(\d\d?[ -])?[A-Z][a-z]{2,8}[ -][\d, ]*\d{4})"
)
_PARSED_ROWS = 1000
"""Dates in text are slow to parse, so a longer column is judged by about this many of its rows."""


def require_one_spelling(ids: Collection[object]) -> None:
    """Refuse ids that differ only in case, or as 7 and '7.0' do."""
    if not any(isinstance(name, str | tuple) for name in ids):
        return

    def folded(name: object) -> object:
        return (
            tuple(map(folded, name)) if isinstance(name, tuple) else str(name).casefold().removesuffix(".0")
        )

    spellings: dict[object, object] = {}
    for name in ids:
        if (other := spellings.setdefault(folded(name), name)) is not name:
            raise DataError(
                f"the sequence ids {other!r} and {name!r} differ only in case or spelling. If they are one "
                "sequence, spell them alike; if they are two, rename one"
            )


def require_unjoined(name: str, column: Any, sequences: Ints, where: Where) -> None:
    """Refuse an unused column that tells apart rows which have one number in `sequences` (rows,)."""
    if _SEQUENCE.fullmatch(fold(name)):
        cells = pd.Series(column, copy=False)
        cells = cells.astype(str) if cells.dtype == object else cells
        changes = (np.diff(pd.factorize(cells)[0]) != 0) & (np.diff(sequences) == 0)
        if changes.any():
            place = where(int(changes.argmax()) + 1)
            raise DataError(
                f"{place}: the column {name!r} changes here, and yet the rows "
                "would be read as one sequence. Pass ",
                Argument("sequence", name),
                ", or else ",
                Argument("ignore", [name]),
                where=place,
                column=name,
            )


def require_forward(name: str, column: Any, sequences: Ints, where: Where, is_index: bool) -> None:
    """Refuse an unused column of times, or an index of them, that runs backward within a sequence."""
    if len(column) < 2:
        return
    clock, timely = (bool(names.fullmatch(fold(name))) for names in (_CLOCK, _TIME))
    first = column[0]
    written = isinstance(first, str) and bool(_DATE.match(first))
    dated = written or column.dtype.kind == "M" or isinstance(first, date | pd.Period)
    dated |= is_index and column.dtype.kind == "m"
    if not (dated or clock or timely):
        return
    rows = np.argsort(sequences, kind="stable") if (sequences[1:] < sequences[:-1]).any() else None
    if column.dtype.kind not in "Mmiuf" and len(column) > 2 * _PARSED_ROWS:
        starts = np.linspace(0, len(column) - 10, _PARSED_ROWS // 10, dtype=np.intp)
        some = (starts[:, None] + np.arange(10)).ravel()
        rows = some if rows is None else rows[some]
    if rows is not None:
        column, sequences = column[rows], sequences[rows]
    within = sequences[1:] == sequences[:-1]

    def falls(times: Floats) -> Flags:
        """Where the times are at fault. Those of some other event are only if they never rise."""
        down: Flags = (times[1:] < times[:-1]) & within
        if not down.any():
            return down
        must_rise = is_index or clock or timely if dated else clock and not (times % 1 > 0).any()
        # One fall alone may be the end of a month, or midnight.
        never_rise = (dated or down.sum() > 1) and not ((times[1:] > times[:-1]) & within).any()
        return down if must_rise or never_rise else down[:0]

    faults = list(map(falls, _written_times(column) if written else [_times(column, dated)]))
    if faults and all(fault.any() for fault in faults):
        row = int(faults[0].argmax()) + 1
        place, unnamed = where(row if rows is None else int(rows[row])), is_index and not name
        what = "the index" if unnamed else f"the column {name!r}"
        raise DataError(
            f"{place}: time runs backward in {what}, from "
            f"{column[row - 1]} to {column[row]}, and steps are read in row order. Sort the rows, oldest "
            "first, or let ",
            Argument("time", None if unnamed else name),
            f" sort them{' by an index that has a name' * unnamed}, or tell their sequences apart. "
            "If the order is meant, ",
            "drop the index" if unnamed else Argument("ignore", [name]),
            where=place,
            column=None if unnamed else name,
            value=column[row],
        )


def _times(column: Any, dated: bool) -> Any:
    """Values that compare as the times do. One that is missing or no time is neither early nor late."""
    if column.dtype.kind in "Mm":
        return np.asarray(column, f"{column.dtype.kind}8[us]")
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.to_timestamp().to_numpy()
    if dated:
        return pd.to_datetime(np.asarray(column), errors="coerce", utc=True).tz_localize(None).to_numpy()
    if column.dtype.kind in "iuf":
        return np.asarray(column, np.float64)
    numbers, values = factorize(column)
    texts = np.array([str(value).replace(":", "") for value in values], object)  # 09:30 is a time too
    return pd.to_numeric(texts, errors="coerce").astype(np.float64)[numbers]


def _written_times(column: Any) -> list[Any]:
    """Each reading of the dates that fits most of them, as 01/02/2024 has two."""
    texts = np.asarray(column, object)
    first = texts[0].strip()
    if first[:4].isdigit() and pd.Index(texts, object).is_monotonic_increasing:
        return []  # with the year first, the text alone shows that they rise
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        forms = (
            {"ISO8601"}
            if first[:4].isdigit()
            else {guess_datetime_format(first, dayfirst) for dayfirst in (False, True)} - {None}
        )
    readings = [pd.to_datetime(texts, format=form, errors="coerce", utc=True) for form in sorted(forms)]
    fewest = min((times.isna().sum() for times in readings), default=0)
    return [times.tz_localize(None).to_numpy() for times in readings if times.isna().sum() == fewest]
