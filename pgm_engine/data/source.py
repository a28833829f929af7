"""Any kind of table that a user may pass, as named columns whose rows can be named in a message."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pgm_engine.data.csv_file import CsvFile
from pgm_engine.data.labels import Matcher
from pgm_engine.errors import DataError, listing
from pgm_engine.model import Node


@dataclass
class Source:
    """Columns of equal length: NumPy or pandas arrays."""

    names: list[Any]
    columns: list[Any]
    given_index: Any = None
    file: CsvFile | None = None
    title: str = ""
    """Which of several tables this is, for messages."""
    packed: set[int] = field(default_factory=set)
    """The columns of plain text that are held as categoricals only to save time."""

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
        columns = [column[rows] for column in self.columns]
        return Source(self.names, columns, named_by=lambda row: self.where(rows.start + row))

    def declares(self, position: int) -> bool:
        """Whether the user listed a column's categories, and so gave their order."""
        return isinstance(self.columns[position], pd.Categorical) and position not in self.packed

    def position(self, name: Any) -> int:
        """Which column an option names."""
        names = Matcher(map(str, self.names))
        return names.exact[names.name(name, "column")]

    def to_frame(self, replaced: Mapping[int, Any]) -> pd.DataFrame:
        """A new frame of the columns, with some replaced."""
        frame = pd.DataFrame({k: replaced.get(k, column) for k, column in enumerate(self.columns)})
        return frame.set_axis(self.names, axis=1).set_axis(self.index)


def is_table(data: Any) -> bool:
    """Whether an item of a list is a table in its own right, and not one row's value."""
    if is_dask(data):
        return True
    if isinstance(data, Mapping):
        return any(np.ndim(column) for column in data.values())
    return is_path(data) or len(getattr(data, "shape", ())) > 0 or isinstance(data, list | tuple | Source)


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_path(data: Any) -> bool:
    return isinstance(data, os.PathLike) or (isinstance(data, str) and "." in data and os.path.isfile(data))


def read_source(data: Any, nodes: Mapping[str, Node] | None = None) -> Source:
    """A frame, a dict of columns, a list of dicts, a file, or an array for a model's one observed node."""
    nodes = nodes or {}
    if isinstance(data, Source):
        return data
    if is_dask(data):
        raise DataError("only fit, score and predict_proba take Dask data, as one frame or bag; compute it")
    if isinstance(data, pd.DataFrame):
        return Source(list(data.columns), [column.array for _, column in data.items()], data.index)
    if isinstance(data, str | os.PathLike):
        return _read_file(Path(data), nodes)
    if type(data).__module__.startswith("polars"):
        frame = data.collect() if hasattr(data, "collect") else data
        if hasattr(frame, "columns"):
            return _read_mapping(frame.to_dict(), nodes)
        return _read_mapping({data.name if data.name in nodes else _array_columns(nodes, 1)[0]: data}, nodes)
    if type(data).__module__.startswith("pyarrow") and hasattr(data, "column_names"):
        return read_source(data.to_pandas())
    if isinstance(data, Mapping):
        return _read_mapping(data, nodes)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return read_source(pd.DataFrame(data, dtype=object))
    if isinstance(data, pd.Series):
        name = data.name if data.name in nodes else _array_columns(nodes, 1)[0]
        return Source([name], [data.array], data.index)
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
    return Source(names, columns if len(array) else [np.empty(0)] * len(names))


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _read_file(path: Path, nodes: Mapping[str, Node]) -> Source:
    if is_parquet(path):
        try:
            source = read_source(pd.read_parquet(path))
        except ImportError:
            raise ImportError("reading Parquet needs pyarrow: pip install 'pgm_engine[parquet]'") from None
        except ValueError as error:
            raise DataError(f"{path}: not a Parquet file: {error}") from None
        source.title = f"{path}, "
        return source
    file = CsvFile(path)
    numbers = Matcher(column for node in nodes.values() if not node.discrete for column in node.data_columns)
    labelled = {name for name, node in nodes.items() if node.discrete}
    source = read_source(file.read(lambda name: name not in labelled and bool(numbers.alike(name))))
    source.file, source.packed = file, set(range(len(source.columns)))
    return source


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
        parts = nodes[name].data_columns if name in nodes and array.ndim == 2 else (name,)
        if array.ndim > 1 and array.shape[1:] != (len(parts),):
            raise DataError(
                f"the column {name!r} has shape {array.shape}; expected values for {listing(parts)}"
            )
        if source.columns and len(array) != len(source):
            raise DataError(
                f"the column {name!r} has {len(array)} values, and {source.names[0]!r} has {len(source)}"
            )
        if type(values).__module__.startswith("polars") and values.dtype.base_type().__name__ != "Enum":
            source.packed.add(len(source.columns))
        source.names += parts
        source.columns += [array] if array.ndim == 1 else list(array.T)
    return source


def _array(values: Any) -> Any:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), None, values.data)  # type: ignore[call-overload]
    if isinstance(values, pd.Series | pd.Index):
        return values.array
    if type(values).__module__.startswith("polars"):
        return _from_polars(values)
    if type(values).__module__.startswith("pyarrow"):
        return values.to_pandas().array
    # A list stays objects, or NumPy would turn a NaN beside text into the text "nan".
    return values if hasattr(values, "dtype") else np.array(list(values), dtype=object)


def _array_columns(nodes: Mapping[str, Node], width: int | None) -> list[str]:
    observed: Sequence[Node] = [node for node in nodes.values() if node.observed]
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


def _from_polars(column: Any) -> Any:
    import polars as pl

    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        listed = column.dtype == pl.Enum
        labels = column.dtype.categories if listed else column.drop_nulls().unique().cast(pl.String).sort()
        codes = column.cast(pl.String).cast(pl.Enum(labels)).to_physical().cast(pl.Int32).fill_null(-1)
        return pd.Categorical.from_codes(codes.to_numpy(), labels.to_list(), validate=False)
    if column.dtype.is_integer() and column.has_nulls():  # as floats, long ids would lose digits
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return column.to_numpy()
