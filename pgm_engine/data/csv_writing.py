"""Writing CSV that spreadsheets can safely open, and that is read back as it was meant."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pandas as pd

from pgm_engine.data.foreign import objects
from pgm_engine.data.labels import as_text, guarded, is_missing

_CHUNK_CELLS = 100_000


def write_csv(
    frame: pd.DataFrame, target: IO[str], separator: str = ",", escape: Callable[[str], str] = str
) -> None:
    """Write a frame without its index, so that no text in it can run as a formula.

    `DataFrame.to_csv` takes twice as long, which is most of a command's time on a long table.
    """
    # Bare, an outer space would be read back as padding, and a semicolon or a tab as the separator.
    needs_quotes = re.compile(f'^ | $|[";\t\r\n{separator}]').search
    blank = '""' if frame.shape[1] == 1 else ""  # some readers skip an empty line

    def cell(value: object) -> str:
        if isinstance(value, str | bytes):
            text = guarded(escape(as_text(value)))
        else:
            text = "" if is_missing(value) else str(value)
        return '"' + text.replace('"', '""') + '"' if needs_quotes(text) else text or blank

    def prepared(column: pd.Series) -> Any:
        """(rows,) plain numbers, or else the cells' texts."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return objects([*map(cell, column.cat.categories), blank])[column.array.codes]
        if column.dtype in (np.float64, np.int64):
            return column.to_numpy()
        if column.dtype.kind not in "OSU":  # pandas spells dates, and numbers of other types
            column = column.astype(str).where(column.notna(), "")
            return objects(text or blank for text in column.tolist())
        return objects(map(cell, column.tolist()))

    def texts(cells: Any) -> list[str]:
        if cells.dtype == object:
            return list(cells)
        return [repr(x) if x == x else blank for x in cells.tolist()]

    columns, size = [prepared(x) for _, x in frame.items()], 1 + _CHUNK_CELLS // (frame.shape[1] + 1)
    target.write(separator.join(map(cell, frame.columns)) + "\n")
    for start in range(0, len(frame), size):
        rows = zip(*(texts(column[start : start + size]) for column in columns), strict=True)
        target.write("\n".join(map(separator.join, rows)) + "\n")
