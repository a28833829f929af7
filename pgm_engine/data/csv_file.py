"""Reading CSV files as people save them."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from gzip import BadGzipFile
from itertools import chain, islice
from lzma import LZMAError
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from pgm_engine.arrays import Flags, Ints
from pgm_engine.data.decimals import marks
from pgm_engine.data.foreign import objects
from pgm_engine.data.header import HEAD_ROWS, extent, find_header
from pgm_engine.data.labels import Matcher, fold, guarded, is_missing
from pgm_engine.data.markers import Markers, Missing
from pgm_engine.documents.text import decode
from pgm_engine.errors import DataError, needing
from pgm_engine.model import Node

_PREAMBLE = re.compile(r"(sep=.\n)?([ \t,;]*\n)*")
"""Excel's hint, and empty rows above the header."""
_FIRST_ROWS = 6
"""These tell the parser what to expect."""
_EXACT = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}
"""Older parsers may miss the last digit, and so put a number on the wrong side of a cut."""
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?")


class CsvFile:
    """A file with a header row, and commas, semicolons or tabs between the cells; or a workbook's sheet."""

    def __init__(self, path: Path, nodes: Mapping[str, Node], missing: Missing, decimal: str | None) -> None:
        self.path = path
        text = _sheet_text(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _file_text(path)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        skipped = preamble.end() if (preamble := _PREAMBLE.match(text)) else 0
        self._lines_above = text.count("\n", 0, skipped)
        text = text[skipped:].rstrip(" \n\x1a")
        if not text.strip(" \t,;"):
            raise DataError(f"{path}: the file is empty")
        head = _head(text)
        columns = {fold(column): node for node in nodes.values() for column in node.data_columns}
        self.separator, row = find_header(
            head, lambda s: [cells for _, cells in islice(self._records(head, s), HEAD_ROWS)], set(columns)
        )
        *titles, (line, header) = islice(self._records(head, self.separator), row + 1)
        self._titles = [cells for _, cells in titles if extent(cells)]
        self._text = text.split("\n", line - 1 - self._lines_above)[-1]
        self._lines_above = line - 1
        if len(header) > 1:
            self._text = _without_empty_end(self._text, self.separator)
        self.header = list(map(_unguarded, header))
        self._nodes = [nodes.get(name) or columns.get(fold(name)) for name in self.header]
        self._numbers = [k for k, node in enumerate(self._nodes) if node and (node.cuts or not node.discrete)]
        self._cut = [k for k, node in enumerate(self._nodes) if node and node.cuts]
        self._kept: Ints | None = None  # the rows that are data, if some are not

        first = self.distinct(_FIRST_ROWS)
        unusual = {";": ".", "\t": ","}.get(self.separator)
        shown = _shown_mark(first) if unusual and unusual in head else None
        self.decimal = decimal or shown or (None if self.separator == ";" else ".")
        """The decimal mark, as far as the option or the first rows tell."""
        # The parser takes one marker for NaN, so that it can be counted. Any other leaves a column as text.
        self._nan = self._usual_marker(first, Markers(missing)) if self._numbers else ""
        self.markers = Markers(missing, self.decimal or ",", self._nan)

    def read(self, verbatim: bool = False) -> pd.DataFrame:
        """The cells, as typed. Unless `verbatim`, a column that takes numbers is parsed, if it can be."""
        width, numbers = len(self.header), [] if verbatim else self._numbers
        try:
            frame = self._parse(numbers, None)
        except (ValueError, pd.errors.ParserWarning):
            self._check_widths()  # if it passes, rows are too long only by empty cells
            try:
                frame = self._parse(numbers, range(width))
            except ValueError as error:
                raise DataError(f"{self.path}: not a table: {error}") from None
        # pandas pads a short row, though a cell may have been dropped anywhere in it.
        even = '"' not in self._text and self._text.count(self.separator) == (len(frame) + 1) * (width - 1)
        if not even and (frame[width - 1].isna() | frame[width - 1].isin([""])).any():
            self._check_widths()
        columns = {k: cells.array if k in numbers else _as_typed(cells.array) for k, cells in frame.items()}
        for k in (k for k in self._cut if k in numbers and frame[k].dtype.kind == "O" and "'" in self._text):
            columns[k] = objects(_unguarded(x) if isinstance(x, str) else x for x in frame[k].tolist())
        frame = pd.DataFrame(columns, copy=False)
        if (repeats := self._repeats(frame, columns[0])) is not None:
            self._kept = np.flatnonzero(~repeats)
            frame = frame.take(self._kept).reset_index(drop=True)
            for k in frame.select_dtypes("category"):
                frame[k] = frame[k].cat.remove_unused_categories()
        self._refuse_totals(frame)
        return frame.set_axis(self.header, axis=1)

    def restore_spaces(self, columns: list[Any]) -> None:
        """Put the leading spaces back in the `columns` that are no variable's, unless they are padding."""
        text, spaced = self._text, self.separator + " "
        others = [k for k, node in enumerate(self._nodes) if node is None]
        if not others or (spaced not in text and "\n " not in text):
            return
        if spaced in text[: text.find("\n")] or re.search(f'[\n{self.separator}] +"', text):
            return  # the header or a quoted cell is padded too
        frame = self._parse([], range(len(self.header)), padded=False)
        for k in others:
            columns[k] = _as_typed(frame[k].array)[slice(None) if self._kept is None else self._kept]

    def line(self, row: int) -> int:
        """The line on which a row of the table starts."""
        row = row if self._kept is None else int(self._kept[row])
        return next(islice(self._rows(), row + 1, None), (0,))[0]

    def mark_of(self, signs: str) -> str | None:
        """The decimal mark of numbers such as 1.200, which have these `signs`, if the file settles it."""
        if self.separator == ",":  # commas in other columns may well be lists
            return "." if signs == "." or self._shown_anywhere == "." else None
        usual = "," if self.separator == ";" else "."
        return self._shown_anywhere or (usual if signs == usual else None)

    @cached_property
    def _shown_anywhere(self) -> str | None:
        return _shown_mark(self.distinct(None))

    def _usual_marker(self, first: list[dict[str, None]], markers: Markers) -> str:
        cells = (cell for k in self._numbers for cell in first[k])
        gaps = (cell for cell in cells if markers.blanks(cell) and not marks(cell) and cell == cell.strip())
        text, start = self._text, self._text.find("\n")
        later = (m for m in ("NA", "?") if m[0] in text and text.find(m, start) > 0)  # one letter is quicker
        return next(chain(gaps, later), "")

    def distinct(self, most: int | None) -> list[dict[str, None]]:
        """The different cells of each column, in the first rows or in all."""
        text = _head(self._text) if most else self._text
        header, *rows = (cells for _, cells in islice(self._records(text, self.separator), most))
        rows = [cells for cells in rows if len(cells) >= len(header) and cells != header]
        return [dict.fromkeys([cells[k] for cells in rows]) for k in range(len(header))]

    def _parse(self, numbers: list[int], kept: range | None, padded: bool = True) -> pd.DataFrame:
        """With `kept`, cells beyond those columns are dropped. Without, they are an error."""
        width = len(self.header)
        # A last row of "?" stops pandas from reading categories such as 007 or TRUE as 7 or True.
        last = self.separator.join("0e0" if k in numbers else "?" for k in range(width))
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return pd.read_csv(
                io.BytesIO(f"{self._text}\n{last}".encode()),
                sep=self.separator,
                decimal=self.decimal or ",",
                header=0,
                names=range(width),
                usecols=kept,
                index_col=False,
                dtype={k: "category" for k in range(width) if k not in numbers},
                keep_default_na=False,
                na_values={k: [self._nan] for k in numbers},
                skip_blank_lines=width > 1,
                skipinitialspace=padded,
                # Joining its chunks costs more than parsing a small file.
                low_memory=len(self._text) > 20_000_000,
                **_EXACT if self._cut else {},
            ).iloc[:-1]

    def _repeats(self, frame: pd.DataFrame, first: Any) -> Flags | None:
        """The rows that repeat the header or a title, as joined files and printed pages have them."""
        starts = first.categories.tolist() if isinstance(first, pd.Categorical) else first
        if first.dtype.kind == "f" or self.header[0] not in starts:
            return None

        def equal(cells: list[str]) -> Flags:
            pairs = zip(frame, cells + [""] * len(self.header), strict=False)
            same = [frame[k].isin([cell] if cell else ["", np.nan]) for k, cell in pairs]
            return np.asarray(np.logical_and.reduce(same))

        def is_value(name: str, node: Node | None) -> bool:
            if node and not node.lacks_states:
                return bool(Matcher(node.states).candidates(name))
            if len(self.header) == 1 and len(name) > 1:
                raise DataError(
                    f"{self.path}:{self.line(int(repeats.argmax()))}: {name!r} may be a value or the header "
                    "again. Delete the row, or list the states in the model"
                )
            return len(self.header) == 1 or bool(frame[~repeats].isin([name]).any(axis=None))

        repeats = equal(self.header)
        if not repeats.any() or all(map(is_value, self.header, self._nodes)):
            return None
        return np.asarray(np.logical_or.reduce([repeats, *map(equal, self._titles)]))

    def _refuse_totals(self, frame: pd.DataFrame) -> None:
        last = self._text[self._text.rfind("\n") + 1 :].split(self.separator)
        words = [(k, text) for k, cell in enumerate(last) if (text := cell.strip('" ')) and not marks(text)]
        if len(words) != 1 or len(frame) < 3 or not any(marks(cell.strip('"')) for cell in last):
            return
        k, word = words[0]
        if k not in frame or ((node := self._nodes[k]) and Matcher(node.states).alike(word)):
            return
        if _TOTAL.fullmatch(fold(word)) and frame[k].isin([word]).sum() == 1:
            raise DataError(
                f"{self.path}:{self.line(len(frame) - 1)}: the last row, {word!r}, looks like totals and "
                "not like a case. Delete it, or if it is a case, move it up"
            )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in self._records(self._text, self.separator):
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
                advice = "Notes above the header, or decimal commas, would do that"
            elif width > max(len(cells), 1) and cells not in self._titles:
                advice = "Leave a missing value as an empty cell"
            else:
                continue
            raise DataError(
                f"{self.path}:{line}: this row has {len(cells)} cells, and the header has {width}. {advice}"
            )


def _file_text(path: Path) -> str:
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            content = opened.handle.read()
    except (EOFError, BadGzipFile, BadZipFile, LZMAError, zlib.error):
        raise DataError(f"{path}: the compressed file is damaged or cut short") from None
    text = decode(content)
    if "\0" in text:
        raise DataError(
            f"{path}: the file is not text in UTF-8, UTF-16 or Windows-1252, or it holds a NUL character; "
            "save it as CSV in UTF-8"
        )
    return text


def _sheet_text(path: Path) -> str:
    """A workbook's first sheet as CSV, whose lines are the sheet's rows."""
    try:
        with needing("openpyxl", "excel", "reading a workbook"):
            sheet = pd.read_excel(path, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"{path}: not an Excel workbook: {error}") from None
    return str(sheet.to_csv(header=False, index=False, lineterminator="\n"))


def _head(text: str) -> str:
    return text[: text.find("\n", 50_000) + 1 or None]


def _shown_mark(columns: Iterable[Iterable[str]]) -> str | None:
    """The decimal mark that the columns of numbers show, if they show just one."""
    shown: set[str] = set()
    for column in columns:
        allowed = {marks(cell) for cell in column if not is_missing(cell)}
        if "" not in allowed:
            shown |= allowed - {".,"}
    return shown.pop() if len(shown) == 1 else None


def _without_empty_end(text: str, separator: str) -> str:
    """Without the rows of bare separators that a spreadsheet saves below a table."""
    end = text.find("\n", len(text.rstrip(separator + ' \t"\n')))
    return text[:end] if end > 0 and not text.count('"', end) % 2 else text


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
