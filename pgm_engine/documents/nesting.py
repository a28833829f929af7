"""Parameters as documents nest them: by parent labels or as plain lists, first parent outermost."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.documents.entry import Entry
from pgm_engine.errors import TooLargeError, listing

ROW_TOLERANCE = 1e-3
"""A row whose sum is this close to 1 is normalised."""
MAX_TABLE_CELLS = 2**28
MAX_PARENTS = 30
"""More would not fit the cell limit even if all were binary."""


class Axis(NamedTuple):
    """One axis of a parameter: the variable that indexes it, and its labels."""

    name: str
    labels: tuple[str, ...]


Axes = Sequence[Axis]


def check_size(subject: str, shape: Sequence[int]) -> None:
    """Refuse a table that is too large to hold, before it is allocated."""
    cells = math.prod(shape)
    if cells > MAX_TABLE_CELLS:
        size = f"{cells:,}" if cells < 1e15 else f"about 1e{round(math.log10(cells))}"
        raise TooLargeError(f"{subject} needs {size} table cells, and the limit is {MAX_TABLE_CELLS:,}")


def read_nested(entry: Entry, parents: Axes, own: Axes = ()) -> Floats:
    """The array of shape (*parents, *own) that an entry describes. It may be a read-only view."""
    shape = tuple([len(axis.labels) for axis in (*parents, *own)])
    check_size(entry.subject, shape)
    entry = entry.by_label()
    array = _as_block(entry, shape, len(own))
    if array is None:
        array = np.zeros(shape)
        _fill(array, entry, parents, own)
    return array


def read_rows(entry: Entry, parents: Axes, own: Axis) -> Floats:
    """As `read_nested`, for rows that must be distributions."""
    table = read_nested(entry, parents, [own])
    sums = table.sum(axis=-1, keepdims=True)
    errors = np.abs(sums - 1)
    if table.min() < 0:
        refuse_first(table < 0, entry, parents, "has a negative probability")
    if errors.max() <= 1e-12:
        return table
    wrong = errors[..., 0] > ROW_TOLERANCE + 1e-12
    if wrong.any():
        refuse_first(wrong, entry, parents, f"sums to {sums[wrong].flat[0]:.6g}, not 1")
    return table / np.where(errors <= 1e-12, 1, sums)


def refuse_first(wrong: Flags, entry: Entry, parents: Axes, fault: str) -> NoReturn:
    """Refuse the first parent configuration that `wrong` (*parents, ...) marks, at its own place."""
    index = np.argwhere(np.atleast_1d(wrong))[0].tolist()
    subject = repr(entry.place[-1])
    if parents:
        subject += " for " + ", ".join(
            f"{a.name}={a.labels[i]}" for a, i in zip(parents, index, strict=False)
        )
    for axis, i in zip(parents, index, strict=False):
        if entry.is_mapping:
            rows = entry.mapping()
            entry = rows.get(axis.labels[i]) or rows.get("else") or entry
        elif entry.is_list and len(entry.value) == len(axis.labels):
            entry = entry.items()[i]
    entry.refuse(f"{subject} {fault}")


def write_nested(array: Floats, parents: Axes) -> Any:
    """An array as plain lists, under mappings keyed by the parents' labels."""

    def keyed(values: Any, depth: int) -> Any:
        if depth == len(parents):
            return values
        return {label: keyed(v, depth + 1) for label, v in zip(parents[depth].labels, values, strict=True)}

    return keyed(array.tolist(), 0)


def _as_block(entry: Entry, shape: tuple[int, ...], own: int) -> Floats | None:
    """The quick way, for regular lists of plain numbers that cover the first few parents."""
    if entry.is_mapping or entry.value is None:
        return None
    if type(entry.value) is list and entry.value and hasattr(entry.value[0], "iloc"):
        return None
    try:
        array = np.asarray(entry.value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    given, parents = array.ndim - own, len(shape) - own
    fits = 0 <= given <= parents and array.shape == shape[:given] + shape[parents:]
    if not fits or np.count_nonzero(np.isfinite(array)) < array.size:
        return None
    if given == parents:
        return array
    return np.broadcast_to(np.expand_dims(array, tuple(range(given, parents))), shape)


def _fill(array: Floats, entry: Entry, parents: Axes, own: Axes) -> None:
    entry = entry.by_label()
    block = _as_block(entry, array.shape, len(own))
    if block is not None:
        array[...] = block
    elif parents and _depth(entry, len(own) + 1) > len(own):
        for i, row in enumerate(_by_parent(entry, parents[0])):
            _fill(array[i, ...], row, parents[1:], own)
    elif parents:  # given early, so it holds for all later parents
        array[...] = read_nested(entry, (), own)
    elif _depth(entry, len(own) + 1) > len(own):
        entry.refuse("expected a number, and found a further level. Is a parent missing from 'parents'?")
    elif not own:
        array[...] = entry.number()
    elif entry.is_mapping:
        position = {label: i for i, label in enumerate(own[0].labels)}
        for label, item in entry.mapping(position, f"{own[0].name}").items():
            _fill(array[position[label], ...], item, (), own[1:])
    elif entry.is_list:
        for i, item in enumerate(_one_each(entry, own[0], f"{own[0].name}s")):
            _fill(array[i, ...], item, (), own[1:])
    else:
        entry.refuse(f"expected a list with one number for each of {listing(own[0].labels)}")


def _depth(entry: Entry, most: int) -> int:
    """How many levels of lists and mappings lead to the first number, counting up to `most`."""
    depth, value = 0, entry.value
    while depth < most and (isinstance(value, Mapping) or Entry(value).is_list):
        value = Entry(value).by_label().value
        depth, value = depth + 1, next(iter(value.values() if isinstance(value, Mapping) else value), None)
    return depth


def _by_parent(entry: Entry, parent: Axis) -> list[Entry]:
    if not entry.is_mapping:
        return _one_each(entry, parent, f"states of its parent {parent.name!r}")
    rows = entry.mapping(dict.fromkeys([*parent.labels, "else"]), f"state of {parent.name!r}:")
    if "else" in rows and "else" not in parent.labels:
        return [rows.get(label, rows["else"]) for label in parent.labels]
    if missing := [label for label in parent.labels if label not in rows]:
        entry.refuse(f"no row is given for {parent.name} = {listing(missing)}")
    return [rows[label] for label in parent.labels]


def _one_each(entry: Entry, axis: Axis, what: str) -> list[Entry]:
    items = entry.items()
    if len(items) != len(axis.labels):
        given = "1 entry is" if len(items) == 1 else f"{len(items)} entries are"
        spaced = any(isinstance(item.value, str) and " " in item.value for item in items)
        advice = ". Put commas between the numbers" * spaced
        entry.refuse(f"{given} given for the {len(axis.labels)} {what}: {listing(axis.labels)}{advice}")
    return items
