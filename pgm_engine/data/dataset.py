"""A table matched to a model's variables, and coded."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from pgm_engine.arrays import MISSING, Flags, Floats, Ints
from pgm_engine.data.columns import Where, code_type, encode, to_floats
from pgm_engine.data.labels import Matcher, Vocabulary, fold
from pgm_engine.data.source import Source
from pgm_engine.errors import DataError, listing, nearest
from pgm_engine.model import Node
from pgm_engine.resources import parallel_map

_NEARLY = 0.75
"""How alike two names must be for one to be taken as a misspelling of the other."""


@dataclass
class Dataset:
    """Coded rows. A variable that has no column is in neither `columns` nor `values`."""

    columns: dict[str, int]
    """Each discrete variable's row of `codes`."""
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
    """(1, states) virtual evidence in logarithms, which only the single step of an online filter has."""

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    @cached_property
    def gappy(self) -> frozenset[str]:
        """The discrete variables with a missing cell."""
        lowest = self.codes.min(axis=1, initial=0).tolist()
        return frozenset(name for name, column in self.columns.items() if lowest[column] == MISSING)

    def observed_rows(self) -> Flags:
        """(rows,) whether a row has any value at all."""
        if len(self.gappy) < len(self.columns):
            return np.ones(len(self), dtype=bool)
        seen: Flags = self.codes.max(axis=0, initial=MISSING) > MISSING
        for values in self.values.values():
            for column in values.T:
                seen |= ~np.isnan(column)
        return seen

    def take(self, rows: Ints) -> Dataset:
        """Some of the rows, which keep their names in messages."""
        return Dataset(
            self.columns,
            self.codes.take(rows, axis=1),
            {name: values[rows] for name, values in self.values.items()},
            lambda row: self.where(int(rows[row])),
            None if self.weights is None or self.bounds is not None else self.weights[rows],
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
            values = {
                name: np.full((len(real), given.shape[1]), np.nan) for name, given in part.values.items()
            }
            for name, given in part.values.items():
                values[name][real] = given
            part = Dataset(self.columns, codes, values, lambda row: f"step {steps[row]}")
        return replace(part, bounds=bounds, weights=None if self.weights is None else self.weights[numbers])

    def without_weightless(self) -> Dataset:
        """Without the rows or sequences whose weight is 0."""
        if self.weights is None or self.weights.all():
            return self
        return (self.take if self.bounds is None else self.take_sequences)(np.flatnonzero(self.weights))

    def without(self, name: str) -> Dataset:
        columns = {other: column for other, column in self.columns.items() if other != name}
        return replace(self, columns=columns, values={k: v for k, v in self.values.items() if k != name})

    def column(self, name: str) -> Ints:
        """(rows,) a discrete variable's codes, all missing if it has no column."""
        if name in self.columns:
            return np.asarray(self.codes[self.columns[name]])
        return np.broadcast_to(np.int8(MISSING), len(self))

    def with_column(self, name: str, codes: Ints) -> Dataset:
        return replace(
            self, columns=self.columns | {name: len(self.codes)}, codes=np.vstack([self.codes, codes])
        )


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


def name_list(names: Any) -> list[Any]:
    """An option that names no column, one, or several."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def match_columns(
    source: Source, nodes: Mapping[str, Node], ignore: Any = (), spare: Collection[str] = ()
) -> dict[str, int]:
    """The position in the source of each of the model's columns that it has.

    The columns in `ignore` are passed over, and the variables in `spare` are not expected to have one.
    """
    wanted = [column for node in nodes.values() for column in node.data_columns]
    if source.names == wanted and not ignore:
        return {name: k for k, name in enumerate(wanted)}
    ignored = {source.position(name) for name in name_list(ignore)}
    given = {k: str(name) for k, name in enumerate(source.names) if k not in ignored}
    names, present = Matcher(wanted), set(given.values())
    matched: dict[str, int] = {}
    for k, name in given.items():
        fits = (
            [name]
            if name in names.exact
            else [wanted[c] for c in names.alike(name) if wanted[c] not in present]
        )
        if len(fits) > 1 or (fits and fits[0] in matched):
            raise DataError(
                f"the column {name!r} is repeated, or fits more than one variable: {listing(fits)}"
            )
        matched.update(dict.fromkeys(fits, k))
    used = set(matched.values())
    extra = [name for k, name in given.items() if k not in used and name.strip()]
    absent = [name for name in wanted if name not in matched and name not in spare]
    place = f"{source.file.path}: " if source.file else source.title
    for name in extra if absent else ():
        if guess := nearest(fold(name), absent, _NEARLY):
            raise DataError(
                f"{place}the column {name!r} is not in the model, and the variable {guess!r} has no column. "
                f"Rename one, or if they differ, ignore the column: ignore=[{name!r}]"
            )
    if wanted and extra and not matched:
        advice = " Is the header on the first line?" if source.file else ""
        raise DataError(
            f"{place}no column ({listing(extra)}) matches a variable ({listing(wanted)}).{advice}"
        )
    return matched


def code_table(source: Source, vocabulary: Vocabulary, matched: Mapping[str, int]) -> Dataset:
    """The matched columns, coded."""
    discrete = [name for name in vocabulary.states if name in matched]
    most = max((len(vocabulary.states[name].labels) for name in discrete), default=0)
    codes = np.empty((len(discrete), len(source)), dtype=code_type(most))

    def code(row: int) -> None:
        name = discrete[row]
        encode(source.columns[matched[name]], vocabulary.states[name], name, source.where, codes[row])

    if len(source) > 20_000:
        parallel_map(code, range(len(discrete)))
    else:
        for row in range(len(discrete)):
            code(row)
    values = {}
    for name, node in vocabulary.nodes.items():
        if not node.discrete and any(column in matched for column in node.data_columns):
            values[name] = np.full((len(source), len(node.data_columns)), np.nan)
            for i, column in enumerate(node.data_columns):
                if column in matched:
                    counts = node.cpd.type == "poisson"
                    values[name][:, i] = to_floats(
                        source.columns[matched[column]], column, source.where, counts
                    )
    return Dataset({name: row for row, name in enumerate(discrete)}, codes, values, source.where)


def read_weights(column: Any, count: int, where: Where, each: str = "row") -> Floats:
    """(count,) finite weights, 0 or more."""
    column = column if hasattr(column, "dtype") else np.array(column, dtype=object)
    if np.shape(column) != (count,):
        raise DataError(f"weights is a column's name, or one number for each {each}: {count:,} in all")
    weights = np.array(to_floats(getattr(column, "array", column), "weights", where))
    if not (weights >= 0).all():
        row = int(np.argmin(weights >= 0))
        raise DataError(f"{where(row)}: a weight must be a number, 0 or more, not {weights[row]:g}")
    return weights
