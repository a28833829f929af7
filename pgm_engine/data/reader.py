"""The `data` argument of every verb: one table or several, of independent rows or of sequences."""

from __future__ import annotations

import logging
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats, Ints
from pgm_engine.data.clock import Clock, set_clock, step_bytes, time_order
from pgm_engine.data.dataset import Dataset, stack
from pgm_engine.data.ids import id_columns, number_sequences
from pgm_engine.data.interventions import read_interventions, with_interventions
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.likelihoods import open_likelihoods
from pgm_engine.data.matching import code_table, match_columns, name_list, read_weights
from pgm_engine.data.order import require_forward, require_unjoined
from pgm_engine.data.settling import settle
from pgm_engine.data.source import Data, Notation, Source, is_row, is_table, open_table, takes_rows
from pgm_engine.data.spacing import Step, is_number
from pgm_engine.data.states import Held, find_states
from pgm_engine.data.times import read_times
from pgm_engine.errors import Argument, DataError, listing, one_of
from pgm_engine.model import Node

SLAB_CELLS = 1 << 23
_log = logging.getLogger(__name__)


class TableReading(Notation, total=False):
    """The options of every verb that reads a table."""

    ignore: Iterable[str]
    """Columns to leave out."""


class RowReading(TableReading, total=False):
    """With those of a verb that has a model."""

    likelihood: Mapping[str, object] | None
    """For some nodes, a table with a likelihood of each state in each row."""
    unseen: Literal["raise", "missing"]
    """What to do with a label that is none of its variable's states."""


class SequenceReading(TableReading, total=False):
    """With those of a table of sequences."""

    sequence: str | Sequence[str] | None
    """The column, or the columns, that tell sequences apart."""
    lengths: Iterable[int] | None
    """Or the lengths of the sequences that lie end to end."""
    time: str | None
    """The column that orders each sequence's rows, and shows which steps they skip."""
    step: float | str | timedelta | np.timedelta64 | pd.offsets.BaseOffset | Step | None
    """The time from one step to the next."""


class Reading(RowReading, SequenceReading, total=False):
    """All those of a verb that runs a model on sequences."""


class ExperimentReading(Reading, total=False):
    """With that of a verb that finds the likelihood of the data."""

    interventions: str | None
    """The column that names the variable that was set in each row."""


class Omissions(NamedTuple):
    """What reading has left out."""

    unused: list[str]
    """The columns that are no variable, and that no option names."""
    blanked: dict[str, int]
    """How many cells each marker of a missing value stood in."""

    @classmethod
    def total(cls, parts: Collection[Omissions]) -> Omissions:
        blanked: Counter[str] = Counter()
        for part in parts:
            blanked.update(part.blanked)
        unused = dict.fromkeys(name for part in parts for name in part.unused)
        return cls(list(unused), dict(blanked.most_common()))

    def log(self) -> None:
        """The shell prints these messages."""
        if self.unused:
            _log.info("columns left unused: %s", listing(self.unused, 100))
        if self.blanked:
            counts = [f"{marker!r} in {n:,} cell{'s' * (n > 1)}" for marker, n in self.blanked.items()]
            _log.info("read as missing: %s", ", ".join(counts[:20] + ["..."] * (len(counts) > 20)))


class Reader:
    """Tables, with their columns matched to a model's nodes.

    With `sequential`, each table is a sequence, or is cut into several by `sequence` or `lengths`.
    The columns in `spare` are neither expected nor read. Skipped steps must fit in `memory_limit`.
    """

    def __init__(
        self,
        data: Data,
        nodes: Mapping[str, Node],
        reading: TableReading | None = None,
        *,
        weights: Any = None,
        sequential: bool = False,
        spare: Collection[str] = (),
        memory_limit: float | None = None,
    ) -> None:
        reading = reading or {}
        self.id_columns = id_columns(reading.get("sequence"))
        sequence, lengths = self.id_columns or None, reading.get("lengths")
        time, step = reading.get("time"), reading.get("step")
        if time is not None and not sequential:
            raise DataError(Argument("time"), " is for dynamic models; a network's rows are independent")
        if time is None and step is not None:
            raise DataError(Argument("step"), " needs ", Argument("time"), ", the column of the rows' times")
        if not isinstance(time, str | None):
            raise DataError(Argument("time"), " is the name of one column, or of the index")
        if not sequential and (sequence is not None or lengths is not None):
            raise DataError(
                "'sequence' and 'lengths' are for dynamic models; a network's rows are independent"
            )
        if sequence is not None and lengths is not None:
            raise DataError("give either 'sequence' or 'lengths', not both")
        one_of(unseen := reading.get("unseen", "raise"), "unseen", ("raise", "missing"))
        self._lenient = unseen == "missing"
        given = reading.get("likelihood")
        self.likelihoods = {} if given is None else open_likelihoods(given, nodes, reading)
        if self.likelihoods and (data is None or (isinstance(data, Mapping) and not data)):
            data = next(iter(self.likelihoods.values())).blank_data()
        batch = sequential and isinstance(data, np.ndarray) and data.ndim == 3 and len(data) > 0
        self.several = batch or _is_list_of_tables(data, nodes)
        self._lengths, self._weights = lengths, weights
        items = list(data) if self.several else [data]
        if self.several and lengths is not None:
            raise DataError("'lengths' cuts one table into sequences, and the data is already a list")
        if self.several and sequence is None and (joined := _joined(items)) is not None:
            self._lengths, items = [len(item) for item in items], [joined]
        self.sources = [open_table(item, nodes, reading) for item in items]
        if len(self.sources) > 1:
            each = "sequence" if sequential and sequence is None else "table"
            for k, source in enumerate(self.sources):
                source.title = source.title or f"{each} {k}, "
        self._starts = [0, *accumulate(map(len, self.sources))]
        self.skipped = name_list(reading.get("ignore"))
        """The columns that options name."""
        self._interventions = reading.get("interventions")
        if not isinstance(self._interventions, str | None):
            raise DataError(Argument("interventions"), " is the name of one column")
        named = (*self.id_columns, time, weights, self._interventions)
        self.skipped += [name for name in named if isinstance(name, str) and name not in nodes]
        self.match(nodes, spare)
        self.order: Ints | None = None
        """The input's row for each coded row that is no skipped step, if the rows had to be moved."""
        self.ids: list[Hashable] | None = None
        """Each sequence's value in the id column, or its tuple of those in several."""
        self.clock: Clock | None = None
        self.bounds = self.row_bounds = self._bounds() if sequential else None
        """(sequences + 1,) among the coded rows; `row_bounds` leaves out the skipped steps."""
        if self.bounds is not None:
            self._check_order(self.bounds, timed=time is not None)
        for likelihood in self.likelihoods.values():
            in_runs = len(self.sources) == 1 and self.order is None
            edges = self.bounds if in_runs and self.bounds is not None else self._starts
            likelihood.check_rows(np.diff(edges).tolist(), self.sources)
        if time is not None:
            self.clock = self._set_clock(time, step, step_bytes(nodes), memory_limit)
            self.bounds = self.clock.bounds

    def match(self, nodes: Mapping[str, Node], spare: Collection[str] = ()) -> None:
        """Find each table's columns for the nodes."""
        owners = {column: node for node in nodes.values() for column in node.data_columns}
        self.matches: list[dict[str, int]] = []
        self._unused: list[list[int]] = []
        for source in self.sources:
            matched = match_columns(source, nodes, self.skipped, spare, alone=not self.likelihoods)
            used = {*matched.values(), *map(source.position, self.skipped)}
            self._unused.append([k for k in range(len(source.names)) if k not in used])
            self.matches.append({name: k for name, k in matched.items() if name not in spare})
            for name, k in self.matches[-1].items():
                settle(source, k, owners[name])

    @property
    def omissions(self) -> Omissions:
        """The count of blanked cells is whole once the rows are coded."""
        parts = [
            Omissions([name for k in unused if (name := str(s.names[k]).strip())], s.markers.blanked)
            for s, unused in zip(self.sources, self._unused, strict=True)
        ]
        return Omissions.total(parts)

    @property
    def names(self) -> list[Any]:
        """The columns of all the tables."""
        return list(dict.fromkeys(name for source in self.sources for name in source.names))

    def has(self, column: str) -> bool:
        return column in self.likelihoods or any(column in matched for matched in self.matches)

    def held(self, name: str) -> list[Held]:
        """The labels in a variable's column, for each table that has one."""
        pairs = zip(self.sources, self.matches, strict=True)
        return [source.held(matched[name]) for source, matched in pairs if name in matched]

    def states(self, *names: str) -> tuple[str, ...]:
        """The labels found in the columns of one variable, or of several that share their states."""
        return find_states([held for name in names for held in self.held(name)], names[0], len(names) == 1)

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
        soft = self._soft()
        for start in range(0, len(source), size):
            rows = slice(start, start + size)
            slab = code_table(
                part := source.stretch(rows), vocabulary, self.matches[0], lenient=self._lenient
            )
            slab.soft = {name: logs[rows] for name, logs in soft.items()}
            yield rows, self._intervened(slab, [part], vocabulary)
        self._log()

    @property
    def likelihood_bytes(self) -> int:
        """What coding the likelihoods takes, with its temporaries."""
        return 26 * len(self) * sum(len(given.node.states) for given in self.likelihoods.values())

    def __len__(self) -> int:
        """The number of coded rows, which counts skipped steps."""
        return self._starts[-1] if self.clock is None else int(self.clock.bounds[-1])

    def code(self, vocabulary: Vocabulary, borrow: bool = False) -> Dataset:
        """All rows, coded. Each sequence's steps lie together, in order.

        `borrow` lets the result share the input's memory, which suits a verb that keeps nothing of it.
        """
        if self.several and self._lengths is not None:
            self.sources[0].named_by = self.where
        parts = [
            code_table(s, vocabulary, matched, borrow, self._lenient)
            for s, matched in zip(self.sources, self.matches, strict=True)
        ]
        data = parts[0] if len(parts) == 1 else stack(parts, self.where)
        data = self._intervened(data, self.sources, vocabulary)
        data.soft = self._soft()
        self._log()
        weights = self._weights
        if isinstance(weights, str):
            weights = np.concatenate(
                [read_weights(settle(s, s.position(weights)), len(s), s.where) for s in self.sources]
            )
        if self.bounds is None:
            if isinstance(weights, pd.Series) and self._is_indexed and not weights.index.equals(self.index):
                raise DataError(
                    "the weights have another index than the data; reindex them, or pass an array"
                )
            data.weights = None if weights is None else read_weights(weights, len(data), self.where)
            return data
        bounds = self.row_bounds
        assert bounds is not None
        if self.order is not None:
            data = data.take(self.order)
        if self.ids is not None:
            data.where = self._where_in_sequence
        if isinstance(self._weights, str):
            steps = weights if self.order is None else weights[self.order]
            weights = np.append(steps, 0)[bounds[:-1]]
            if (differs := steps != np.repeat(weights, np.diff(bounds))).any():
                raise DataError(
                    f"{data.where(int(differs.argmax()))}: all steps of a sequence need the same weight"
                )
        data = self.clock.pad(data) if self.clock else data
        data.bounds = self.bounds
        if weights is not None:
            data.weights = read_weights(weights, len(bounds) - 1, self._sequence_name, "sequence")
        return data

    def in_input_order(self, array: Any) -> Any:
        """An array with one entry for each coded row, rearranged to line up with the input."""
        if self.clock and self.clock.skips:
            array = array[self.clock.places]
        if self.order is None:
            return array
        out = np.empty_like(array)
        out[self.order] = array
        return out

    @property
    def _is_indexed(self) -> bool:
        return not self.several and self.sources[0].given_index is not None

    def _sequence_name(self, number: int) -> str:
        return f"sequence {number if self.ids is None else self.ids[number]!r}"

    def _where_in_sequence(self, row: int) -> str:
        """For a row in its coded order, before any skipped steps are filled in."""
        place = self.where(row if self.order is None else int(self.order[row]))
        if self.ids is None or self.row_bounds is None:
            return place
        return f"{place} of {self._sequence_name(int(self.row_bounds.searchsorted(row, 'right')) - 1)}"

    def _set_clock(self, time: str, step: object, size: int, memory_limit: float | None) -> Clock:
        """Sort each sequence's rows by their times, and find their steps."""
        assert self.row_bounds is not None
        columns = [pd.Series(settle(source, source.position(time))) for source in self.sources]
        column = pd.concat([part for part in columns if len(part)] or columns)
        times = read_times(
            column, time, self.where, self.sources[0].markers, packed_dates=not is_number(step)
        )
        times = times._replace(labels=times.labels.rename(time))
        if self.order is not None:
            times = times.take(self.order)
        if (order := time_order(times, self.row_bounds)) is not None:
            times, self.order = times.take(order), order if self.order is None else self.order[order]
        return set_clock(times, self.row_bounds, step, self._where_in_sequence, size, memory_limit)

    def _intervened(self, data: Dataset, sources: list[Source], vocabulary: Vocabulary) -> Dataset:
        if self._interventions is None:
            return data
        names = list(vocabulary.nodes)
        targets = [read_interventions(source, self._interventions, names) for source in sources]
        return with_interventions(data, np.concatenate(targets), names)

    def _soft(self) -> dict[str, Floats]:
        return {name: likelihood.logs() for name, likelihood in self.likelihoods.items()}

    def _log(self) -> None:
        if _log.isEnabledFor(logging.INFO):
            self.omissions.log()
            if self.clock and self.clock.step:
                _log.info(
                    "a step is %s; skipped steps: %s", self.clock.step, f"{len(self) - self._starts[-1]:,}"
                )

    def _check_order(self, bounds: Ints, timed: bool) -> None:
        """Refuse rows that an unused column or the index shows to be out of order, or wrongly joined."""
        sequences = None
        for source, unused, start in zip(self.sources, self._unused, self._starts, strict=False):
            columns = [(str(source.names[k]), source.columns[k], k in source.levels) for k in unused]
            index = source.given_index
            if index is not None and (index.nlevels > 1 or not index.is_monotonic_increasing):
                unnamed = [level for level, name in enumerate(index.names) if name is None]
                columns += [("", index.get_level_values(level).array, True) for level in unnamed]
            for name, column, is_index in columns:
                if sequences is None:
                    numbers = np.arange(len(bounds) - 1, dtype=np.int32)
                    sequences = self.in_input_order(np.repeat(numbers, np.diff(bounds)))
                own = sequences[start : start + len(source)]
                if not self.id_columns:
                    require_unjoined(name, column, own, source.where)
                if not timed:
                    require_forward(name, column, own, source.where, is_index)

    def _bounds(self) -> Ints:
        rows = self._starts[-1]
        if self.id_columns:
            return self._group()
        if self._lengths is None:
            return np.array(self._starts)
        lengths = np.asarray(self._lengths)
        whole = lengths.dtype.kind in "iu" or (lengths.dtype.kind == "f" and not (lengths % 1).any())
        if lengths.ndim != 1 or not whole or (lengths < 0).any():
            raise DataError("lengths is a list of whole numbers, 0 or more")
        if lengths.sum(dtype=np.float64) != rows:
            raise DataError(
                f"the lengths add up to {lengths.sum(dtype=np.float64):,.0f}, and the data has {rows:,} rows"
            )
        return np.concatenate([[0], np.cumsum(lengths.astype(np.int64))])

    def _group(self) -> Ints:
        """Number the ids in order of first appearance, and bring each one's rows together."""
        numbers, self.ids = number_sequences(self.sources, self.id_columns)
        if (np.diff(numbers) < 0).any():
            self.order = np.argsort(numbers, kind="stable")
        return np.concatenate([[0], np.cumsum(np.bincount(numbers))])


def _is_list_of_tables(data: Data, nodes: Mapping[str, Node]) -> bool:
    if not isinstance(data, list | tuple) or not data or not is_table(data[0]):
        return False
    return not (is_row(data[0]) and takes_rows(nodes))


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
        isinstance(x, pd.DataFrame) and x.columns.equals(first.columns) and x.index.names == first.index.names
        for x in items
    ):
        joined = pd.concat(items)
        # Joining loses the categories that the tables do not share.
        return joined if joined.dtypes.equals(first.dtypes) else None
    return None
