"""Virtual evidence for each row or step, such as a classifier's scores: the `likelihood` option."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats, log
from pgm_engine.cpds.domains import NON_NEGATIVE
from pgm_engine.data.columns import to_floats
from pgm_engine.data.labels import Matcher
from pgm_engine.data.settling import settle
from pgm_engine.data.source import Notation, Source, is_row, is_table, open_table
from pgm_engine.errors import DataError, listing
from pgm_engine.model import Node


class Likelihood:
    """One node's tables, each with a column for each state. Several stand for a list of sequences."""

    def __init__(self, node: Node, given: object, notation: Notation) -> None:
        self.node, self._title = node, f"the likelihood of {node.name!r}"
        if not node.states:
            why = "list its states in the model" if node.discrete else f"it is a {node.cpd.type} node"
            raise DataError(f"a likelihood needs states, and {node.name!r} has none: {why}")
        self.several = _is_several(given)
        tables = list(given) if self.several else [given]  # type: ignore[call-overload]
        if not tables:
            raise DataError(f"{self._title} holds no sequence")
        self.sources = [
            self._open(table, notation, f"{self._title}, " + f"sequence {k}, " * self.several)
            for k, table in enumerate(tables)
        ]
        self._columns = [self._state_columns(source) for source in self.sources]

    def blank_data(self) -> pd.DataFrame | list[pd.DataFrame]:
        """Data with the same rows, and no column."""
        tables = [pd.DataFrame(index=source.index) for source in self.sources]
        return tables if self.several else tables[0]

    def check_rows(self, lengths: list[int], tables: list[Source]) -> None:
        """Refuse unless it lines up with the data's tables, whose rows come in parts of these lengths."""
        own = [len(source) for source in self.sources]
        if sum(own) != sum(lengths):
            raise DataError(f"{self._title} has {sum(own):,} rows, and the data has {sum(lengths):,}")
        if len(own) > 1 and len(lengths) == 1:
            raise DataError(f"{self._title} is a list of tables; give one that lines up with the data's rows")
        if len(own) > 1 and own != lengths:
            k = next((k for k, (a, b) in enumerate(zip(own, lengths, strict=False)) if a != b), len(own) - 1)
            raise DataError(f"{self._title} and the data differ in the length of sequence {k}")
        for source, columns, table in zip(self.sources, self._columns, tables, strict=False):
            if len(own) == len(tables):
                self._check_order(source, columns, table)

    def logs(self) -> Floats:
        """(rows, states). A row of missing values says nothing."""
        parts = list(map(_logs, self.sources, self._columns))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _open(self, table: object, notation: Notation, title: str) -> Source:
        if isinstance(table, Mapping | str | os.PathLike) or hasattr(table, "columns") or _is_records(table):
            source = open_table(table, {}, {"decimal": notation.get("decimal")})
        else:
            array: Floats = np.ma.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
            cells = np.asarray(np.ma.filled(array.astype(float), np.nan) if np.ma.is_masked(array) else array)
            states = self.node.states
            if cells.shape[1:] != (len(states),) and cells.shape != (0,):
                raise DataError(
                    f"{self._title} has shape {cells.shape}, and needs a row for each of the data's, "
                    f"with a number for each of {listing(states)}"
                )
            source = Source(list(states), list(cells.reshape(-1, len(states)).T))
        source.title = title
        return source

    def _state_columns(self, source: Source) -> list[int]:
        """Each state's column. Any others, such as an id or a date, only help to line it up."""
        states, names = Matcher(self.node.states), source.names
        fits = sorted((code, k) for k, name in enumerate(names) for code in states.candidates(name))
        if [code for code, _ in fits] != list(range(len(self.node.states))):
            raise DataError(
                f"{source.place}the columns are {listing(names)}, "
                f"and must name each state of {self.node.name!r} once: {listing(self.node.states)}"
            )
        columns = [k for _, k in fits]
        if names == list(range(len(names))) and columns != sorted(columns):
            raise DataError(
                f"{source.place}the columns {listing(names)} may be positions or labels, as the states are "
                f"{listing(self.node.states)}. Pass an array in that order, or name the columns with text"
            )
        return columns

    def _check_order(self, source: Source, columns: list[int], table: Source) -> None:
        """Refuse if an index, or a column that both tables have, shows the rows to be in another order."""
        indexed = all(s.given_index is not None and not s.file for s in (source, table))
        if indexed and not source.index.equals(table.index):
            raise DataError(f"{self._title} has another index than the data; reindex it, or pass an array")
        for k, name in enumerate(source.names):
            if k not in columns and name in table.names:
                row = _first_difference(source.columns[k], table.columns[table.names.index(name)])
                if row is not None:
                    raise DataError(
                        f"{source.where(row)}: the column {name!r} differs from the data's here. "
                        "Put the rows of the likelihood in the data's order",
                        where=source.where(row),
                        column=name,
                    )


def open_likelihoods(given: object, nodes: Mapping[str, Node], notation: Notation) -> dict[str, Likelihood]:
    """The option's value, under the model's own names."""
    if not isinstance(given, Mapping):
        raise DataError("likelihood is a mapping from a variable's name to its table of rows by states")
    names, opened = Matcher(nodes), dict[str, Likelihood]()
    for key, tables in given.items():
        if (name := names.name(key)) in opened:
            raise DataError(f"the likelihood of {name!r} is given twice")
        opened[name] = Likelihood(nodes[name], tables, notation)
    return opened


def _is_several(given: object) -> bool:
    if len(getattr(given, "shape", ())) == 3:
        return True
    return isinstance(given, list | tuple) and bool(given) and is_table(given[0]) and not is_row(given[0])


def _is_records(table: object) -> bool:
    return isinstance(table, list | tuple) and bool(table) and isinstance(table[0], Mapping)


def _logs(source: Source, columns: list[int]) -> Floats:
    weights = np.empty((len(columns), len(source)))
    for state, k in enumerate(columns):
        weights[state] = to_floats(settle(source, k), str(source.names[k]), source.where, NON_NEGATIVE)
    if (gaps := np.isnan(weights)).any():
        if (partly := gaps.any(axis=0) & ~gaps.all(axis=0)).any():
            place = source.where(int(partly.argmax()))
            raise DataError(f"{place}: give a likelihood for every state, or for none", where=place)
        weights[gaps] = 1
    return np.ascontiguousarray(log(weights).T)


def _first_difference(ours: object, theirs: object) -> int | None:
    """Two tables may spell one id differently, so text is compared only where both have the same."""
    (codes, values), (other_codes, other_values) = (pd.factorize(pd.Series(x)) for x in (ours, theirs))
    texts, other_texts = (pd.Index(map(str, x), dtype=object) for x in (values, other_values))
    if texts.is_unique and set(texts) == set(other_texts):
        other_codes = np.append(texts.get_indexer(other_texts), -1)[other_codes]
    differs = codes != other_codes
    return int(differs.argmax()) if differs.any() else None
