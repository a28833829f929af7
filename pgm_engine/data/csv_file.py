"""CSV files as people save them, and as spreadsheets can safely open them."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from gzip import BadGzipFile
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
from pandas.io.common import get_handle

from pgm_engine.data.labels import guarded
from pgm_engine.errors import DataError

_SEPARATORS = (",", ";", "\t")
_PREAMBLE = re.compile(r"(sep=.\n)?([ \t,;]*\n)*")
"""Excel's hint, and empty rows above the header."""
_NEEDS_QUOTES = re.compile(r"^ | $|[;\t\r]")
"""What would be read back as padding or as a separator, and yet the csv module leaves bare."""


class CsvFile:
    """A file with a header row, and commas, semicolons or tabs between the cells."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with get_handle(path, "rb", compression="infer", is_text=False) as opened:
                text = opened.handle.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise DataError(
                f"{path}:{line}: the file is not UTF-8 text; save it as CSV in that encoding"
            ) from None
        except (EOFError, BadGzipFile, BadZipFile, LZMAError, zlib.error):
            raise DataError(f"{path}: the compressed file is damaged or cut short") from None
        if "\0" in text:
            raise DataError(f"{path}: the file is not UTF-8 text; save it as CSV in that encoding")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        skipped = preamble.end() if (preamble := _PREAMBLE.match(text)) else 0
        self._lines_above = text.count("\n", 0, skipped)
        self._text = text[skipped:].rstrip(" \n\x1a")
        if not self._text.strip():
            raise DataError(f"{path}: the file is empty")
        head = self._text[: self._text.find("\n", 50_000) + 1 or None]
        self._separator = max(_SEPARATORS, key=lambda s: len(next(self._records(head, s))[1]))
        self.header = [_unguarded(name) for name in next(self._records(head, self._separator))[1]]

    def read(self, is_number: Callable[[str], bool]) -> pd.DataFrame:
        """The cells, as typed, except in the columns that `is_number` picks and that hold only numbers."""
        width = len(self.header)
        numbers = [k for k, name in enumerate(self.header) if is_number(name)]
        try:
            frame = self._parse(numbers, None)
        except (ValueError, pd.errors.ParserWarning):
            self._check_widths()  # if it passes, rows are too long only by empty cells
            try:
                frame = self._parse(numbers, range(width))
            except ValueError as error:
                raise DataError(f"{self.path}: not a table: {error}") from None
        # pandas pads a short row, though a cell may have been dropped anywhere in it.
        even = '"' not in self._text and self._text.count(self._separator) == (len(frame) + 1) * (width - 1)
        if not even and (frame[width - 1].isna() | frame[width - 1].isin([""])).any():
            self._check_widths()
        columns = {k: cells if k in numbers else _as_typed(cells.array) for k, cells in frame.items()}
        return pd.DataFrame(columns, copy=False).set_axis(self.header, axis=1)

    def line(self, row: int) -> int:
        """The line on which a row of the table starts."""
        return next(islice(self._rows(), row + 1, None), (0,))[0]

    def _parse(self, numbers: list[int], kept: range | None) -> pd.DataFrame:
        """With `kept`, cells beyond those columns are dropped. Without, they are an error."""
        width = len(self.header)
        # A last row of "?" stops pandas from reading categories such as 007 or TRUE as 7 or True.
        text = self._text + "\n" + self._separator.join("?" * width)
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self._separator,
                header=0,
                names=range(width),
                usecols=kept,
                index_col=False,
                dtype={k: "category" for k in range(width) if k not in numbers},
                keep_default_na=False,
                na_values={k: ["", "?", "NA"] for k in numbers},
                skip_blank_lines=width > 1,
                skipinitialspace=True,
                low_memory=len(text) > 20_000_000,  # joining its chunks costs more than parsing a small file
            ).iloc[:-1]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in self._records(self._text, self._separator):
            if len(self.header) == 1 or len(cells) > 1 or "".join(cells).strip():
                yield line, cells

    def _records(self, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader, done = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 0
        try:
            for cells in reader:
                yield self._lines_above + done + 1, cells
                done = reader.line_num
        except csv.Error:
            raise DataError(
                f"{self.path}:{self._lines_above + done + 1}: a quotation mark is never closed"
            ) from None

    def _check_widths(self) -> None:
        width = len(self.header)
        for line, cells in self._rows():
            if "".join(cells[width:]).strip():
                advice = "A title above the header, or decimal commas, would do that"
            elif width > max(len(cells), 1):
                advice = "Leave a missing value as an empty cell"
            else:
                continue
            raise DataError(
                f"{self.path}:{line}: this row has {len(cells)} cells, and the header has {width}. {advice}"
            )


def write_csv(frame: pd.DataFrame, target: Any, separator: str = ",") -> None:
    """Write a frame without its index, so that no text in it can run as a formula."""
    quoting: Any = csv.QUOTE_MINIMAL

    def safe(value: Any) -> Any:
        nonlocal quoting
        if not isinstance(value, str):
            return value
        if _NEEDS_QUOTES.search(value):
            quoting = csv.QUOTE_NONNUMERIC
        return guarded(value)

    columns = {
        k: c if pd.api.types.is_numeric_dtype(c) else c.map(safe) for k, (_, c) in enumerate(frame.items())
    }
    header = [safe(name) for name in frame.columns]
    pd.DataFrame(columns).to_csv(
        target, sep=separator, header=header, index=False, lineterminator="\n", quoting=quoting
    )


def _as_typed(cells: pd.Categorical) -> Any:
    """Without the label of the added last row, or the apostrophes that `write_csv` puts before formulas."""
    labels, codes = cells.categories.tolist(), cells.codes
    added = labels.index("?")
    if not (codes == added).any():  # as `remove_categories`, which takes longer than parsing a column
        del labels[added]
        cells = pd.Categorical.from_codes(codes - (codes > added), labels, validate=False)
    guards = any(label.startswith("'") for label in labels)
    return cells.map(_unguarded, na_action="ignore") if guards else cells


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text
