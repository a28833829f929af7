"""Any kind of table that a user may pass, as named columns whose rows can be named in a message."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import numpy as np
import pandas as pd

from pgm_engine.data.columns import held_labels
from pgm_engine.data.csv_file import CsvFile
from pgm_engine.data.foreign import arrow_frame, from_arrow, from_polars, made_by, objects
from pgm_engine.data.labels import Matcher, as_text, is_missing, plain_label
from pgm_engine.data.markers import Markers, Missing
from pgm_engine.data.states import Held
from pgm_engine.errors import DataError, listing, needing, one_of
from pgm_engine.model import Node

Data: TypeAlias = Any
"""Any table-like input: a frame, a mapping of columns, an array, a list of rows or a file's path."""


class Notation(TypedDict, total=False):
    """How a table's cells are written."""

    missing: Missing
    """The values that mark a missing one."""
    decimal: str | None
    """"." or ",", for numbers that are written as text."""


@dataclass
class Source:
    """Columns of equal length: NumPy or pandas arrays."""

    names: list[Any]
    columns: list[Any]
    given_index: pd.Index | None = None
    file: CsvFile | None = None
    title: str = ""
    """Which of several tables this is, for messages."""
    packed: set[int] = field(default_factory=set)
    """The columns of plain text that are held as categoricals only to save time."""
    levels: dict[int, int] = field(default_factory=dict)
    """For each column that is a named level of the index, that level."""
    bare: bool = False
    """Whether it came as a sequence of values, with no name."""
    verbatim: bool = False
    """Whether a file's cells are to come back as they were typed."""
    arrow: Any = None
    """The Arrow table that it was made from."""
    markers: Markers = field(default_factory=Markers)
    decimal: str | None = None
    """The decimal mark that the user gave."""
    settled: set[int] = field(default_factory=set)
    """The columns whose numbers are now known to have decimal points."""

    named_by: Callable[[int], str] | None = None
    """Names the rows of a table that was cut from another, or joined from several."""

    def __len__(self) -> int:
        if self.columns:
            return len(self.columns[0])
        return 0 if self.given_index is None else len(self.given_index)

    @cached_property
    def index(self) -> pd.Index:
        return pd.RangeIndex(len(self)) if self.given_index is None else self.given_index

    def where(self, row: int) -> str:
        """A row as the user would look it up: by its line in a file, or by its label in the index."""
        if self.named_by:
            return self.named_by(row)
        if self.file:
            return f"{self.file.path}:{self.file.line(row)} (row {row})"
        label = self.index[row]
        return f"{self.title}row {label.item() if isinstance(label, np.generic) else label!r}"

    @property
    def place(self) -> str:
        """What a message about the whole table starts with."""
        return f"{self.file.path}: " if self.file else self.title

    def stretch(self, rows: slice) -> Source:
        """Some consecutive rows, which keep their names in messages."""
        part = Source(self.names, [column[rows] for column in self.columns], bare=self.bare)
        part.markers, part.named_by = self.markers, lambda row: self.where(rows.start + row)
        return part

    def declares(self, position: int) -> bool:
        """Whether the user listed a column's categories, and so gave their order."""
        return isinstance(self.columns[position], pd.Categorical) and position not in self.packed

    def identifies_rows(self, position: int) -> bool:
        """Whether a column is part of the index, and has a different value in each row."""
        return position in self.levels and self.index.get_level_values(self.levels[position]).is_unique

    def held(self, position: int) -> Held:
        """A column's labels. NA and the like count if it is bare or declared, or if others are listed."""
        column, declared = self.columns[position], self.declares(position)

        def is_gap(value: object) -> bool:
            if self.markers.lists(value):
                return True
            if isinstance(value, str | bytes) and (declared or self.bare):
                return as_text(value) in ("", "nan")  # NumPy makes this text of a NaN among text
            if isinstance(value, str | bytes) and self.markers.chosen:
                return not value.strip()
            return is_missing(value)

        listed = [plain_label(x) for x in column.categories.tolist() if not is_gap(x)] if declared else None
        return Held(held_labels(column, is_gap), len(column), listed, self.bare)

    def position(self, name: object) -> int:
        """Which column an option names."""
        names = Matcher(map(str, self.names))
        return names.exact[names.name(name, "column")]

    def to_frame(self, replaced: Mapping[int, Any]) -> pd.DataFrame:
        """A new frame of the columns, with some replaced."""
        columns, index = dict(enumerate(self.columns)) | dict(replaced), self.index
        if self.levels.keys() & replaced.keys():
            new = {level: columns[k] for k, level in self.levels.items()}
            levels = [new.get(level, index.get_level_values(level)) for level in range(index.nlevels)]
            index = pd.MultiIndex.from_arrays(levels, names=index.names)
            index = index if len(levels) > 1 else index.get_level_values(0)

        def whole(k: int) -> Any:
            cells = columns[k]
            if k in self.packed and isinstance(cells, pd.Categorical) and not self.file:
                return cells.astype(cells.categories.dtype)
            if type(cells) is pd.arrays.NumpyExtensionArray and cells.dtype.kind == "O":
                return pd.Series(cells, dtype=object)  # or pandas would choose a type of its own
            return cells

        frame = pd.DataFrame({k: whole(k) for k in columns if k not in self.levels}, pd.RangeIndex(len(self)))
        return frame.set_axis([self.names[k] for k in frame], axis=1).set_axis(index)


def open_table(data: Any, nodes: Mapping[str, Node], notation: Notation, verbatim: bool = False) -> Source:
    """As `read_source`, but it may be a file, and the named levels of its index are columns too."""
    if isinstance(data, Source):
        return data
    missing, decimal = notation.get("missing"), notation.get("decimal")
    if decimal is not None:
        one_of(decimal, "decimal", (".", ","))
    markers = Markers(missing, decimal)
    if not isinstance(data, str | os.PathLike):
        source = read_source(data, nodes)
    elif is_parquet(Path(data)):
        source = _read_parquet(Path(data))
    else:
        file = CsvFile(Path(data), nodes, missing, decimal)
        source, markers = read_source(file.read(verbatim)), file.markers
        source.file, source.packed = file, set(range(len(source.columns)))
        if verbatim:
            file.restore_spaces(source.columns)
    source.markers, source.decimal, source.verbatim = markers, decimal, verbatim
    for level, name in enumerate(() if source.given_index is None else source.given_index.names):
        if name is not None and name not in source.names:
            source.levels[len(source.names)] = level
            source.columns.append(source.index.get_level_values(level).array)
            source.names.append(name)
    source.names = [as_text(name) if isinstance(name, bytes) else name for name in source.names]
    return source


def is_table(data: Any) -> bool:
    """Whether an item of a list is a table in its own right, and not one row's value."""
    if is_dask(data):
        return True
    if isinstance(data, Mapping):
        return bool(data) and all(map(_is_column, data.values()))
    return is_path(data) or len(getattr(data, "shape", ())) > 0 or isinstance(data, list | tuple | Source)


def is_row(data: Any) -> bool:
    """Whether it is a list or an array of single values, which may be one row of a table."""
    return isinstance(data, list | tuple | np.ndarray) and len(data) > 0 and not is_table(data[0])


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_path(data: Any) -> bool:
    return isinstance(data, os.PathLike) or (isinstance(data, str) and "." in data and os.path.isfile(data))


def read_source(data: Any, nodes: Mapping[str, Node] | None = None) -> Source:
    """A frame, a dict of columns, a list of dicts, or an array for a model's one observed node."""
    nodes = nodes or {}
    if is_dask(data):
        raise DataError("only fit, score and predict_proba take Dask data, as one frame or bag; compute it")
    if isinstance(data, pd.DataFrame):
        return Source(list(data.columns), [column.array for _, column in data.items()], data.index)
    if made_by("polars", data):
        frame = data.collect() if hasattr(data, "collect") else data
        if hasattr(frame, "columns"):
            return _read_mapping(frame.to_dict(), nodes)
        name = data.name if data.name in nodes else _array_columns(nodes, 1)[0]
        return replace(_read_mapping({name: data}, nodes), bare=not data.name)
    if made_by("pyarrow", data) and hasattr(data, "column_names"):
        return replace(read_source(arrow_frame(data)), arrow=data)
    if isinstance(data, Mapping):
        return _read_mapping(data, nodes)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return read_source(pd.DataFrame(data, dtype=object))
    if isinstance(data, pd.Series):
        name = data.name if data.name in nodes else _array_columns(nodes, 1)[0]
        return Source([name], [data.array], data.index, bare=data.name is None)
    if not isinstance(data, np.ndarray | list | tuple | range | pd.api.extensions.ExtensionArray):
        raise DataError(
            f"data is a frame, a dict of columns, an array or a file's path, not {type(data).__name__}"
        )
    array = _array(data)
    if getattr(array.dtype, "names", None):
        return _read_mapping({name: array[name] for name in array.dtype.names}, nodes)
    if array.ndim not in (1, 2):
        raise DataError(f"an array has one row for each case or step, and this one has shape {array.shape}")
    columns = [array] if array.ndim == 1 else list(array.T)
    names = _array_columns(nodes, len(columns) if len(array) else None)
    return Source(names, columns if len(array) else [np.empty(0)] * len(names), bare=len(names) == 1)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def takes_rows(nodes: Mapping[str, Node]) -> bool:
    """Whether a list of lists of values is one table's rows, and not several tables."""
    observed = [node for node in nodes.values() if node.observed]
    return bool(observed[0].columns) if len(observed) == 1 else _numbered(observed)


def _numbered(observed: Sequence[Node]) -> bool:
    """Whether the nodes, if there are any, have the names that an array's columns get: x0, x1 and so on."""
    return all(re.fullmatch(r"x\d+", node.name) for node in observed)


def _is_column(values: object) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping)


def _read_parquet(path: Path) -> Source:
    with needing("pyarrow", "parquet", "reading Parquet"):
        from pyarrow.parquet import read_table
    path.stat()  # Arrow's own error for a missing file gives no cause
    try:
        return replace(read_source(read_table(path)), title=f"{path}, ")
    except ValueError as error:
        raise DataError(f"{path}: not a Parquet file: {error}") from None


def _read_mapping(data: Mapping[Any, Any], nodes: Mapping[str, Node]) -> Source:
    source = Source([], [])
    for name, values in data.items():
        if isinstance(values, str | Set) or not hasattr(values, "__len__"):
            raise DataError(f"the column {name!r} must be a list or an array, not {values!r}")
        if isinstance(values, Mapping):  # from row label to value, as `DataFrame.to_dict` gives
            values = pd.Series(values, dtype=object)
        if isinstance(values, pd.Series):
            if source.given_index is not None and not source.given_index.equals(values.index):
                raise DataError(f"the column {name!r} has another index than those before it; pass one frame")
            source.given_index = values.index
        array = _array(values)
        if array.ndim > 1 and nodes and name not in nodes and array.shape[1:] != (1,):
            array = objects(array.tolist())
        parts = nodes[name].data_columns if name in nodes and array.ndim == 2 else (name,)
        if array.ndim > 1 and array.shape[1:] != (len(parts),):
            raise DataError(
                f"the column {name!r} has shape {array.shape}; expected values for {listing(parts)}"
            )
        if source.columns and len(array) != len(source):
            raise DataError(
                f"the column {name!r} has {len(array)} values, and {source.names[0]!r} has {len(source)}"
            )
        if made_by("polars", values) and str(values.dtype) == "String":
            source.packed.add(len(source.columns))
        source.names += parts
        source.columns += [array] if array.ndim == 1 else list(array.T)
    return source


def _array(values: Any) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), None, values.data)  # type: ignore[call-overload]
    if isinstance(values, pd.Series | pd.Index):
        return values.array
    if made_by("polars", values):
        return from_polars(values)
    if made_by("pyarrow", values):
        return from_arrow(values)
    # A list stays objects, or NumPy would turn a NaN beside text into the text "nan".
    return values if hasattr(values, "dtype") else np.array(list(values), dtype=object)


def _array_columns(nodes: Mapping[str, Node], width: int | None) -> list[str]:
    observed: Sequence[Node] = [node for node in nodes.values() if node.observed]
    if len(observed) != 1 and _numbered(observed) and (width != 1 or not nodes):
        return [f"x{k}" for k in range(width or 0)]
    if len(observed) != 1:
        names = listing(node.name for node in observed) or "none"
        raise DataError(
            f"an array suits a model with one node that is not hidden, and this has {names}; name the columns"
        )
    if width not in (None, len(observed[0].data_columns)):
        raise DataError(
            f"the array has {width} columns, and the model takes {listing(observed[0].data_columns)}. "
            "For several sequences, pass a list of arrays"
        )
    return list(observed[0].data_columns)
