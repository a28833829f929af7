"""The values that stand for a missing one in a table, and how many cells they have blanked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.data.labels import Matcher, as_number, as_text, is_missing
from pgm_engine.errors import Argument, DataError

Missing = str | float | Collection[str | float] | None
FOR_ALL_COLUMNS = " lists values that mean missing in every column. For one column, empty those cells first"


class Markers:
    """Those that `missing=` lists are never values. The usual ones, such as NA, may be a state's label."""

    def __init__(self, missing: Missing = None, decimal: str | None = None, nan: str = "") -> None:
        if isinstance(missing, Mapping):
            raise DataError(Argument("missing"), FOR_ALL_COLUMNS)
        self.chosen = missing is not None
        """Whether the user gave a list, so that the usual markers can become states."""
        several = isinstance(missing, Iterable) and not isinstance(missing, str | bytes)
        texts = list(map(as_text, missing if several else [missing] * self.chosen))  # type: ignore[arg-type]
        self._listed = Matcher(texts + [text.replace(",", ".") for text in texts if decimal == ","])
        self._nan = nan  # the marker that a file's parser has already turned into NaN
        self._counts: list[tuple[str, int]] = []  # columns are coded on threads, which can safely append

    def lists(self, value: object) -> bool:
        return self.chosen and bool(self._listed.candidates(value))

    def blanks(self, value: object) -> bool:
        """Whether a value is missing in a column of numbers."""
        return is_missing(value) or self.lists(value)

    def among(self, numbers: Floats) -> Flags:
        """Which numbers are listed, as -999 may be. They may have been stored in single precision."""
        listed = [float(number) for text in self._listed.labels if (number := as_number(text)) is not None]
        with np.errstate(over="ignore"):
            return np.isin(numbers, [*listed, *np.array(listed, np.float32)])

    def count(self, numbers: Ints, values: Sequence[object], blanked: Iterable[int]) -> None:
        """Note the rows of the `blanked` places in `values`, which `numbers` (rows,) index."""
        if names := {k: name for k in blanked if (name := self._name(values[k]))}:
            cells = np.bincount(numbers[numbers >= 0].astype(np.intp, copy=False), minlength=len(values))
            self._counts += [(name, int(cells[k])) for k, name in names.items()]

    def count_nans(self, column: ArrayLike) -> None:
        if self._nan:
            self._counts.append((self._nan, int(np.count_nonzero(pd.isna(column)))))

    @property
    def blanked(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for name, cells in self._counts:
            total[name] += cells
        return +total

    def _name(self, value: object) -> str:
        if self.lists(value):
            return self._listed.labels[self._listed.candidates(value)[0]].strip()
        return as_text(value).strip() if isinstance(value, str | bytes) or not is_missing(value) else ""
