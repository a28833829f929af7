"""One column, as integer codes or floats. Each distinct value is matched once, however many rows hold it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.cpds.domains import REAL, Domain
from pgm_engine.data.labels import Lenient, Matcher, as_text, is_missing, plain_label, to_number
from pgm_engine.data.markers import Markers
from pgm_engine.errors import Argument, DataError, unknown
from pgm_engine.kernels.compiling.jit import is_one_off
from pgm_engine.kernels.distinct import MAX_DISTINCT, number_distinct
from pgm_engine.model.cuts import as_float
from pgm_engine.resources import parallel_map

Where = Callable[[int], str]

T = TypeVar("T")
R = TypeVar("R")

_FEW_ROWS = 200
_THREADED_ROWS = 20_000
_NO_BITS = np.frombuffer(b"", np.uint8)


def code_type(states: int) -> type[np.signedinteger[Any]]:
    return np.int8 if states < 127 else np.int16 if states < 32767 else np.int32


def factorize(column: Any) -> tuple[Ints, Sequence[Any]]:
    """Numbers (rows,) that index a list of values. A value may be listed twice, or be in no row."""
    if isinstance(column, pd.Categorical):
        return column.codes, [*column.categories.tolist(), None]
    quick = len(column) > _FEW_ROWS and not is_one_off()
    if (
        quick
        and hasattr(column, "__arrow_array__")
        and (factorized := _factorize_text(column.__arrow_array__()))
    ):
        return factorized
    if isinstance(column, np.ndarray | pd.arrays.NumpyExtensionArray):
        column = np.asarray(column)
        if column.dtype.kind in "iu" and column.dtype.isnative:
            highest = int(column.view(f"u{column.itemsize}").max(initial=0))  # a negative one now looks large
            if highest < min(len(column), 1000, 2 ** (8 * column.itemsize - 1)):
                return column, range(highest + 1)
        if len(column) <= _FEW_ROWS:
            return np.arange(len(column)), list(column) if column.dtype == np.float32 else column.tolist()
        if quick and column.dtype.kind in "OUSiufb":
            # Objects are compared by address, which equal labels nearly always share.
            offsets = np.arange(len(column) + 1) * column.itemsize
            if numbered := _number(np.frombuffer(column.tobytes(), np.uint8), offsets, _NO_BITS):
                return numbered[0], list(column[numbered[1][:, 0]])
    try:
        numbers, values = pd.factorize(column)
    except TypeError:  # a cell holds a list or the like, which is then refused as any unknown value is
        return np.arange(len(column)), list(column)
    return numbers, [*values, None]


def encode(
    column: Any,
    states: Matcher,
    name: str,
    where: Where,
    out: Ints,
    markers: Markers | None = None,
    bare: bool = False,
) -> None:
    """Write a discrete variable's codes into `out` (rows,).

    In a `bare` sequence for states that are single characters, no character is a usual marker.
    """
    markers = markers or Markers()
    if not states.cuts:
        _encode_labels(column, states, name, where, out, markers, bare)
        return
    out[:] = _intervals(column, states.cuts, markers)
    markers.count_nans(column)
    if len(rest := np.flatnonzero(out == MISSING)):
        codes = out[rest]
        _encode_labels(column[rest], states, name, lambda row: where(int(rest[row])), codes, markers, False)
        out[rest] = codes


def _intervals(column: Any, cuts: Sequence[float], markers: Markers) -> Ints:
    """(rows,) the interval that each cell's number falls into, or MISSING for any other cell."""
    if isinstance(column, pd.Categorical):
        codes: Ints = np.append(_intervals(column.categories.array, cuts, markers), MISSING)[column.codes]
        return codes
    edges = np.array(cuts)
    if column.dtype.kind in "fiu":
        numbers = pd.Series(column, copy=False).to_numpy(np.float64, na_value=np.nan)
        if column.dtype.kind == "f":  # in single precision, 0.7 is below 0.7
            with np.errstate(over="ignore"):
                edges = edges.astype(f"f{column.dtype.itemsize}").astype(np.float64)
    else:
        places, values = factorize(column)
        numbers = np.fromiter(map(as_float, values), np.float64, len(values))[places]
    codes = edges.searchsorted(numbers, "right")
    codes[np.isnan(numbers) | (markers.chosen and markers.among(numbers))] = MISSING
    return np.asarray(codes)


def _encode_labels(
    column: Any, states: Matcher, name: str, where: Where, out: Ints, markers: Markers, bare: bool
) -> None:
    numbers, values = factorize(column)
    codes, errors = [], {}
    exact = {} if markers.chosen else states.exact
    symbols = bare and not isinstance(states, Lenient) and all(len(label) == 1 for label in states.labels)

    def code(value: object) -> int:
        if markers.lists(value):
            return MISSING
        state = states.code(value, name)
        if symbols and state == MISSING and len(as_text(value)) == 1:
            fault = unknown("state", as_text(value), states.labels)
            raise DataError(
                f"{name!r} has an {fault}. If it marks a gap, pass ",
                Argument("missing", [as_text(value)]),
                value=value,
            )
        return state

    for k, value in enumerate(values):
        try:
            label = str(value) if type(value) is int else value
            codes.append(exact[label] if label in exact else code(value))
        except (DataError, TypeError) as error:
            codes.append(MISSING - 1)
            errors[k] = (
                error
                if isinstance(error, DataError)
                else DataError(f"{name!r} takes labels, not {value!r}", value=value)
            )
    if isinstance(values, range) and codes == list(values):
        out[:] = numbers
    else:
        np.array(codes, dtype=out.dtype).take(numbers, out=out, mode="wrap")
    if errors and (wrong := out < MISSING).any():
        row = int(wrong.argmax())
        raise DataError(
            f"{where(row)}: ", errors[int(numbers[row]) % len(values)], where=where(row), column=name
        )
    markers.count(numbers, values, [k for k, state in enumerate(codes) if state == MISSING])


def to_floats(
    column: Any, name: str, where: Where, domain: Domain = REAL, markers: Markers | None = None
) -> Floats:
    """(rows,) with NaN for a missing value. A value outside the domain is refused."""
    numbers, markers = None, markers or Markers()
    if column.dtype.kind not in "Mmc":
        with suppress(TypeError, ValueError, OverflowError):
            numbers = np.asarray(column, dtype=np.float64)
    if numbers is None:
        places, values = factorize(column)
        table = np.full(len(values), np.inf)
        for k, value in enumerate(values):
            with suppress(DataError):
                table[k] = np.nan if markers.lists(value) else to_number(value, name)
        numbers = table[places]
    if markers.chosen:
        numbers = np.where(markers.among(numbers), np.nan, numbers)
    wrong = domain.excludes(numbers)
    if wrong.any():
        row = int(wrong.argmax())
        try:
            to_number(column[row], name, domain)
        except DataError as error:
            raise DataError(f"{where(row)}: ", error, where=where(row)) from None
    markers.count_nans(column)
    if (markers.chosen or column.dtype.kind not in "fiub") and (gaps := np.isnan(numbers)).any():
        places, values = factorize(column[gaps])
        markers.count(places, values, range(len(values)))
    return numbers


def held_labels(column: Any, is_gap: Callable[[Any], bool] = is_missing) -> list[str]:
    """The labels in a column's rows."""
    numbers, values = factorize(column)
    held = np.zeros(len(values), dtype=bool)
    held[numbers] = True
    present = (values[k] for k in np.flatnonzero(held).tolist())
    return list(dict.fromkeys(plain_label(value) for value in present if not is_gap(value)))


def _factorize_text(array: Any) -> tuple[Ints, list[str]] | None:
    """For Arrow text, without making a Python string of each cell."""
    offset_type = {"large_string": np.int64, "string": np.int32}.get(str(array.type))
    if offset_type is None:
        return None
    if hasattr(array, "chunks"):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    valid, offsets, data = array.buffers()
    offsets = np.frombuffer(
        offsets, offset_type, len(array) + 1, array.offset * np.dtype(offset_type).itemsize
    )
    bits = _NO_BITS
    if array.null_count:
        bits = np.frombuffer(array.is_valid().buffers()[1] if array.offset else valid, np.uint8)
    data = np.frombuffer(data, np.uint8)
    numbered = _number(data, offsets.astype(np.int64, copy=False), bits)
    if numbered is None:
        return None
    return numbered[0], [
        data[start : start + size].tobytes().decode() for _, start, size in numbered[1].tolist()
    ]


def _number(data: Ints, offsets: Ints, valid: Ints) -> tuple[Ints, Ints] | None:
    if len(data) < 16:
        return None
    words = np.ndarray(len(data) - 7, dtype="<u8", buffer=data, strides=(1,))
    numbers, distinct = np.empty(len(offsets) - 1, np.intp), np.empty((MAX_DISTINCT, 3), np.int64)
    for array in (words, offsets, valid):
        array.flags.writeable = False  # one signature, and so one compilation, serves all
    count = number_distinct(words, offsets, valid, numbers, distinct)
    return None if count < 0 else (numbers, distinct[:count])


def map_columns(function: Callable[[T], R], columns: Iterable[T], rows: int) -> list[R]:
    """`function` of each column, on threads if there are enough rows for that to pay."""
    return parallel_map(function, columns) if rows > _THREADED_ROWS else [function(item) for item in columns]
