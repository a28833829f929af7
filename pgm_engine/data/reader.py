"""The `data` argument of every verb: one table or several, of independent rows or of sequences."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from pgm_engine.arrays import Ints
from pgm_engine.data.columns import factorize, find_states
from pgm_engine.data.dataset import Dataset, stack
from pgm_engine.data.labels import Vocabulary, is_missing
from pgm_engine.data.matching import code_table, match_columns, name_list, read_weights
from pgm_engine.data.source import Source, is_table, read_source
from pgm_engine.errors import DataError
from pgm_engine.model import Node

SLAB_CELLS = 1 << 23


class Reader:
    """Tables, with their columns matched to a model's nodes.

    With `sequential`, each table is a sequence, or is cut into several by `sequence` or `lengths`.
    """

    def __init__(
        self,
        data: Any,
        nodes: Mapping[str, Node],
        *,
        ignore: Any = (),
        weights: Any = None,
        sequential: bool = False,
        sequence: Any = None,
        lengths: Any = None,
        spare: Collection[str] = (),
    ) -> None:
        if not sequential and (sequence is not None or lengths is not None):
            raise DataError(
                "'sequence' and 'lengths' are for dynamic models; a network's rows are independent"
            )
        if sequence is not None and lengths is not None:
            raise DataError("give either 'sequence' or 'lengths', not both")
        self.several = _is_list_of_tables(data, nodes)
        self._sequence, self._lengths, self._weights = sequence, lengths, weights
        items = list(data) if self.several else [data]
        if self.several and lengths is not None:
            raise DataError("'lengths' cuts one table into sequences, and the data is already a list")
        if self.several and sequence is None and (joined := _joined(items)) is not None:
            self._lengths, items = [len(item) for item in items], [joined]
        self.sources = [read_source(item, nodes) for item in items]
        if len(self.sources) > 1:
            each = "sequence" if sequential and sequence is None else "table"
            for k, source in enumerate(self.sources):
                source.title = source.title or f"{each} {k}, "
        self._starts = [0, *accumulate(map(len, self.sources))]
        skipped = name_list(ignore)
        skipped += [name for name in (sequence, weights) if isinstance(name, str) and name not in nodes]
        self.matches = [match_columns(source, nodes, skipped, spare) for source in self.sources]
        self.order: Ints | None = None
        """The input's row for each coded row, if sequences had to be brought together."""
        self.ids: list[Any] | None = None
        """Each sequence's value in the id column."""
        self.bounds = self._bounds() if sequential else None

    @property
    def names(self) -> list[Any]:
        """The columns of all the tables."""
        return list(dict.fromkeys(name for source in self.sources for name in source.names))

    def has(self, column: str) -> bool:
        return any(column in matched for matched in self.matches)

    def states(self, *names: str) -> tuple[str, ...]:
        """The labels found in the columns of one variable, or of several that share their states."""
        pairs = zip(self.sources, self.matches, strict=True)
        places = [(source, matched[name]) for source, matched in pairs for name in names if name in matched]
        declared = len(names) == 1 and all(source.declares(k) for source, k in places)
        return find_states([source.columns[k] for source, k in places], names[0], declared)

    @cached_property
    def index(self) -> pd.Index:
        """What results are indexed by: the input's own index, under the position in a list of tables."""
        if not self.several:
            return self.sources[0].index
        lengths = np.diff(self._starts) if self._lengths is None else np.asarray(self._lengths)
        outer = np.repeat(np.arange(len(lengths)), lengths)
        if any(source.given_index is not None for source in self.sources):
            inner = (
                self.sources[0].index.append([source.index for source in self.sources[1:]]).to_flat_index()
            )
            return pd.MultiIndex.from_arrays([outer, inner], names=["sequence", inner.name or "step"])
        steps = np.arange(len(outer)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        levels = [pd.RangeIndex(len(lengths)), pd.RangeIndex(lengths.max())]
        return pd.MultiIndex(levels, [outer, steps], names=["sequence", "step"], verify_integrity=False)

    def where(self, row: int) -> str:
        k = bisect(self._starts, row) - 1
        if self.several and self._lengths is not None:
            sequence, step = self.index[row]
            return f"sequence {sequence}, row {step}"
        return self.sources[k].where(row - self._starts[k])

    def slabs(self, vocabulary: Vocabulary) -> Iterator[tuple[slice, Dataset]]:
        """Independent rows, coded a stretch at a time, so that a long table is never held twice."""
        source, size = self.sources[0], max(SLAB_CELLS // (len(self.matches[0]) + 8), 1)
        if self.several or len(source) <= size:
            yield slice(None), self.code(vocabulary)
            return
        for start in range(0, len(source), size):
            rows = slice(start, start + size)
            yield rows, code_table(source.stretch(rows), vocabulary, self.matches[0])

    def __len__(self) -> int:
        return self._starts[-1]

    def code(self, vocabulary: Vocabulary, borrow: bool = False) -> Dataset:
        """All rows, coded. Each sequence's steps lie together, in order.

        `borrow` lets the result share the input's memory, which suits a verb that keeps nothing of it.
        """
        if self.several and self._lengths is not None:
            self.sources[0].named_by = self.where
        parts = [
            code_table(s, vocabulary, matched, borrow)
            for s, matched in zip(self.sources, self.matches, strict=True)
        ]
        data = parts[0] if len(parts) == 1 else stack(parts, self.where)
        weights = self._weights
        if isinstance(weights, str):
            weights = np.concatenate(
                [read_weights(column, len(column), s.where) for s, column in self._column(weights)]
            )
        if self.bounds is None:
            if isinstance(weights, pd.Series) and self._is_indexed and not weights.index.equals(self.index):
                raise DataError(
                    "the weights have another index than the data; reindex them, or pass an array"
                )
            data.weights = None if weights is None else read_weights(weights, len(data), self.where)
            return data
        bounds = self.bounds
        if self.order is not None:
            data = data.take(self.order)
        data.bounds = bounds
        if isinstance(self._weights, str):
            steps = weights if self.order is None else weights[self.order]
            weights = np.append(steps, 0)[bounds[:-1]]
            if (differs := steps != np.repeat(weights, np.diff(bounds))).any():
                raise DataError(
                    f"{data.where(int(differs.argmax()))}: all steps of a sequence need the same weight"
                )
        if weights is not None:
            data.weights = read_weights(weights, len(bounds) - 1, lambda k: f"sequence {k}", "sequence")
        return data

    def in_input_order(self, array: Any) -> Any:
        """An array with one entry for each coded row, rearranged to line up with the input."""
        if self.order is None:
            return array
        out = np.empty_like(array)
        out[self.order] = array
        return out

    @property
    def _is_indexed(self) -> bool:
        return not self.several and self.sources[0].given_index is not None

    def _column(self, name: Any) -> list[tuple[Source, Any]]:
        return [(source, source.columns[source.position(name)]) for source in self.sources]

    def _bounds(self) -> Ints:
        rows = self._starts[-1]
        if self._sequence is not None:
            return self._group()
        if self._lengths is None:
            return np.array(self._starts)
        lengths = np.asarray(self._lengths)
        if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or (lengths < 0).any() or (lengths % 1).any():
            raise DataError("lengths is a list of whole numbers, 0 or more")
        if lengths.sum(dtype=np.float64) != rows:
            raise DataError(
                f"the lengths add up to {lengths.sum(dtype=np.float64):,.0f}, and the data has {rows:,} rows"
            )
        return np.concatenate([[0], np.cumsum(lengths.astype(np.int64))])

    def _group(self) -> Ints:
        """Number the ids in order of first appearance, and bring each one's rows together."""
        known: dict[Any, int] = {}
        parts = []
        for source, column in self._column(self._sequence):
            numbers, values = factorize(column)
            keys = [value.strip() if isinstance(value, str) else value for value in values]
            # "NA" may be someone's id, so only an empty cell is missing here.
            blank = [key == "" if isinstance(key, str) else is_missing(key) for key in keys]
            table = [
                -1 if gap else known.setdefault(key, len(known)) for key, gap in zip(keys, blank, strict=True)
            ]
            parts.append(np.array(table, dtype=np.int64)[numbers])
            if (parts[-1] < 0).any():
                raise DataError(
                    f"{source.where(int(parts[-1].argmin()))}: the column {self._sequence!r} is empty"
                )
        numbers, seen = pd.factorize(np.concatenate(parts))
        everyone = list(known)
        self.ids = [everyone[k] for k in seen]
        if (np.diff(numbers) < 0).any():
            self.order = np.argsort(numbers, kind="stable")
        return np.concatenate([[0], np.cumsum(np.bincount(numbers))])


def _is_list_of_tables(data: Any, nodes: Mapping[str, Node]) -> bool:
    if not isinstance(data, list | tuple) or not data or not is_table(data[0]):
        return False
    # For a vector, a list of lists of numbers is one table's rows.
    observed = [node for node in nodes.values() if node.observed]
    vector = len(observed) == 1 and bool(observed[0].columns)
    first = data[0]
    return not (
        vector and isinstance(first, list | tuple | np.ndarray) and len(first) and not is_table(first[0])
    )


def _joined(items: list[Any]) -> Any:
    """Many tables of one kind as one, which is far quicker to code than each on its own."""
    first = items[0]
    if type(first) is np.ndarray:
        kind, row = first.dtype.kind, first.shape[1:]
        if all(
            type(x) is np.ndarray and x.ndim and (x.dtype.kind, x.shape[1:]) == (kind, row) for x in items
        ):
            return np.concatenate(items)
    elif all(isinstance(x, list | tuple) for x in items):
        return [row for item in items for row in item]
    elif len(items) > 20 and all(
        isinstance(x, pd.DataFrame) and x.columns.equals(first.columns) for x in items
    ):
        return pd.concat(items)
    return None
