"""Arrow's and polars' columns as NumPy or pandas arrays, with nothing rounded or shifted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


def made_by(library: str, value: object) -> bool:
    """Whether a value is a library's own, found without importing that."""
    return type(value).__module__.startswith(library)


def objects(cells: Iterable[object]) -> Any:
    """One object for each cell, even if the cells are lists of one length."""
    return np.fromiter(cells, dtype=object)


def arrow_frame(table: Any) -> pd.DataFrame:
    frame = table.to_pandas()
    for k, name in enumerate(map(str, frame.columns)):
        if table.column_names.count(name) == 1 and _would_round(table[name]):
            frame.isetitem(k, from_arrow(table[name]))
    return frame


def from_arrow(column: Any) -> Any:
    if not _would_round(column):
        return column.to_pandas().array
    if column.type.num_fields:
        return column.to_pandas(integer_object_nulls=True).array
    return pd.arrays.IntegerArray(np.array(column.fill_null(0)), np.array(column.is_null()))


def with_columns(table: Any, columns: dict[str, Any]) -> Any:
    """An Arrow table with some columns replaced, each in its old type if that can hold it."""
    import pyarrow as pa

    for name in columns.keys() & table.column_names:
        k, cells = table.column_names.index(name), pa.array(columns[name], from_pandas=True)
        try:
            table = table.set_column(k, table.field(k), cells.cast(table.field(k).type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            table = table.set_column(k, name, cells)
    return table


def from_polars(column: Any) -> Any:
    import polars as pl

    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        listed = column.dtype == pl.Enum
        labels = column.dtype.categories if listed else column.drop_nulls().unique().cast(pl.String).sort()
        codes = column.cast(pl.String).cast(pl.Enum(labels)).to_physical().cast(pl.Int32).fill_null(-1)
        return pd.Categorical.from_codes(codes.to_numpy(), labels.to_list(), validate=False)
    if column.dtype in (pl.Struct, pl.List) or str(column.dtype).endswith("Int128"):
        return objects(column.to_list())
    if column.dtype.is_integer() and column.has_nulls():  # as floats, long ids would lose digits
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(zone).array
    return column.to_numpy()


def _would_round(column: Any) -> bool:
    """Arrow gives pandas floats for integers with gaps, also inside lists and structs."""
    kind = str(column.type)
    return bool(column.type.num_fields or (column.null_count and kind.startswith(("int", "uint"))))
