"""Rows or sequences as the engines take them: integer codes and floats."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from pgm_engine.arrays import MISSING, Flags, Floats, Ints

if TYPE_CHECKING:  # it loads pandas, which a query does without
    from pgm_engine.data.columns import Where


@dataclass
class Dataset:
    """Coded rows. A variable that has no column is in neither `columns` nor `values`."""

    columns: dict[str, int]
    """Each discrete variable's row of `codes`, which may have other rows too."""
    codes: Ints
    """(variables, rows), in the narrowest type that holds them."""
    values: dict[str, Floats]
    """(rows, columns) for each continuous variable."""
    where: Where = field(repr=False)
    """Names a row in a message."""
    weights: Floats | None = None
    """(rows,), or for sequences one weight for each."""
    bounds: Ints | None = None
    """(sequences + 1,) the rows at which sequences begin and end."""
    soft: dict[str, Floats] = field(default_factory=dict)
    """(rows, states) virtual evidence, in logarithms. A row of zeros says nothing."""
    intervened: dict[str, Flags] = field(default_factory=dict)
    """(rows,) where an experiment set a variable, for each one that it ever set."""

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    @cached_property
    def gappy(self) -> frozenset[str]:
        """The discrete variables with a missing cell."""
        lowest = self.codes.min(axis=1, initial=0).tolist()
        return frozenset(name for name, column in self.columns.items() if lowest[column] == MISSING)

    def gaps(self, name: str) -> Flags:
        """(rows,) whether a variable lacks its value, or any part of it."""
        missing = np.isnan(self.values[name]).any(axis=1) if name in self.values else self.column(name) < 0
        return np.asarray(missing)

    def observed_rows(self) -> Flags:
        """(rows,) whether a row has any value at all."""
        if len(self.gappy) < len(self.columns):
            return np.ones(len(self), dtype=bool)
        seen: Flags = self.codes.max(axis=0, initial=MISSING) > MISSING
        for values in self.values.values():
            for column in values.T:
                seen |= ~np.isnan(column)
        for name in self.soft:
            seen |= self.weighed_rows(name)
        return seen

    def weighed_rows(self, name: str) -> Flags:
        """(rows,) whether virtual evidence favours some of a variable's states over others."""
        return np.asarray(self.soft[name].max(axis=1) > self.soft[name].min(axis=1))

    def take(self, rows: Ints) -> Dataset:
        """Some of the rows, which keep their names in messages."""
        return Dataset(
            self.columns,
            self.codes.take(rows, axis=1),
            {name: values[rows] for name, values in self.values.items()},
            lambda row: self.where(int(rows[row])),
            None if self.weights is None or self.bounds is not None else self.weights[rows],
            soft={name: logs[rows] for name, logs in self.soft.items()},
            intervened={name: own for name, flags in self.intervened.items() if (own := flags[rows]).any()},
        )

    def take_sequences(self, numbers: Ints, lengths: Ints | None = None) -> Dataset:
        """Some of the sequences, each cut short, or extended with empty steps, to its entry in `lengths`."""
        assert self.bounds is not None
        starts, own = self.bounds[numbers], np.diff(self.bounds)[numbers]
        lengths = own if lengths is None else lengths
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        steps = np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)
        real = steps < np.repeat(own, lengths)
        rows = (np.repeat(starts, lengths) + steps)[real]
        part = self.take(rows)
        if not real.all():
            codes = np.full((len(self.codes), len(real)), MISSING, dtype=self.codes.dtype)
            codes[:, real] = part.codes

            def padded(arrays: dict[str, Floats], blank: float) -> dict[str, Floats]:
                longer = {name: np.full((len(real), own.shape[1]), blank) for name, own in arrays.items()}
                for name, own in arrays.items():
                    longer[name][real] = own
                return longer

            values, soft = padded(part.values, np.nan), padded(part.soft, 0.0)
            part = Dataset(self.columns, codes, values, lambda row: f"step {steps[row]}", soft=soft)
        return replace(part, bounds=bounds, weights=None if self.weights is None else self.weights[numbers])

    def without_weightless(self) -> Dataset:
        """Without the rows or sequences whose weight is 0."""
        if self.weights is None or self.weights.all():
            return self
        return (self.take if self.bounds is None else self.take_sequences)(np.flatnonzero(self.weights))

    @property
    def variables(self) -> list[str]:
        """Those that have a column or virtual evidence."""
        return list({**self.columns, **self.values, **self.soft})

    def has(self, name: str) -> bool:
        """Whether a variable has a column or virtual evidence."""
        return name in self.columns or name in self.values or name in self.soft

    def column(self, name: str) -> Ints:
        """(rows,) a discrete variable's codes, all missing if it has no column."""
        if name in self.columns:
            return np.asarray(self.codes[self.columns[name]])
        return np.broadcast_to(np.int8(MISSING), len(self))

    def with_columns(self, columns: Mapping[str, Ints]) -> Dataset:
        """With some columns of codes (rows,) added or replaced."""
        if not columns:
            return self
        every = {name: self.column(name) for name in self.columns} | dict(columns)
        return replace(
            self, columns={name: row for row, name in enumerate(every)}, codes=np.stack(list(every.values()))
        )

    def with_constants(self, codes: Mapping[str, int], values: Mapping[str, Floats]) -> Dataset:
        """With some variables given one code, or one value (columns,), in every row."""
        data = self.with_columns({name: np.full(len(self), code, np.int32) for name, code in codes.items()})
        same = {name: np.tile(own, (len(self), 1)) for name, own in values.items()}
        return replace(data, values=data.values | same)

    def only(self, names: Collection[str]) -> Dataset:
        """Without any evidence on the other variables."""
        kept = {name: row for name, row in self.columns.items() if name in names}
        values, soft = ({k: x for k, x in own.items() if k in names} for own in (self.values, self.soft))
        columns, codes = {name: row for row, name in enumerate(kept)}, self.codes[list(kept.values())]
        return replace(self, columns=columns, codes=codes, values=values, soft=soft)

    def steps(self) -> Ints:
        """(rows,) each row's step in its sequence. Independent rows are all at step 0."""
        if self.bounds is None:
            return np.zeros(len(self), dtype=np.intp)
        return np.asarray(np.arange(len(self)) - np.repeat(self.bounds[:-1], np.diff(self.bounds)))


def blank_rows(count: int) -> Dataset:
    """Independent rows in which nothing is seen."""
    return Dataset({}, np.empty((0, count), dtype=np.int32), {}, "row {}".format)


def stack(parts: Sequence[Dataset], where: Where) -> Dataset:
    """The rows of all the parts. A variable is missing in those that have no column for it."""
    names = {name: row for row, name in enumerate(dict.fromkeys(n for part in parts for n in part.columns))}
    kind = np.result_type(*{part.codes.dtype for part in parts})
    starts = [0, *accumulate(map(len, parts))]
    data = Dataset(names, np.full((len(names), starts[-1]), MISSING, dtype=kind), {}, where)
    for part, start, stop in zip(parts, starts, starts[1:], strict=False):
        data.codes[[names[name] for name in part.columns], start:stop] = part.codes
        for name, values in part.values.items():
            if name not in data.values:
                data.values[name] = np.full((len(data), values.shape[1]), np.nan)
            data.values[name][start:stop] = values
    return data
