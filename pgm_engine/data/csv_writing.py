"""Writing CSV that spreadsheets can safely open, and that is read back as it was meant."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pandas as pd

from pgm_engine.data.foreign import objects
from pgm_engine.data.labels import as_text, guarded, is_missing

_CHUNK_CELLS = 100_000
_NEEDS_QUOTES = re.compile(r"^ | $|[;\t\r]")
"""What would be read back as padding or as a separator, and yet the csv module leaves bare."""


def write_csv(
    frame: pd.DataFrame, target: IO[str], separator: str = ",", escape: Callable[[str], str] = str
) -> None:
    """Write a frame without its index, so that no text in it can run as a formula."""
    quoting: Any = csv.QUOTE_MINIMAL

    def safe(value: object) -> object:
        nonlocal quoting
        if not isinstance(value, str | bytes):
            return None if is_missing(value) else value
        text = escape(as_text(value))
        if _NEEDS_QUOTES.search(text):
            quoting = csv.QUOTE_NONNUMERIC
        return guarded(text)

    def prepared(column: pd.Series) -> Any:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return objects([*map(safe, column.cat.categories), None])[column.array.codes]
        if column.dtype in (np.float64, np.int64):
            return column.to_numpy()
        if column.dtype.kind in "OSU":
            return objects(map(safe, column.tolist()))
        return column.astype(str).where(column.notna(), "").to_numpy(object)  # dates, and other numbers

    def listed(cells: Any) -> Any:
        if cells.dtype == float and (gaps := np.isnan(cells)).any():
            cells = cells.astype(object)
            cells[gaps] = None
        return cells.tolist()

    header, columns = list(map(safe, frame.columns)), [prepared(column) for _, column in frame.items()]
    # `DataFrame.to_csv` calls the same writer, but takes half as long again to hand it the cells.
    writer = csv.writer(target, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerow(header)
    for start in range(0, len(frame), size := 1 + _CHUNK_CELLS // (len(columns) + 1)):
        writer.writerows(zip(*(listed(column[start : start + size]) for column in columns), strict=True))
