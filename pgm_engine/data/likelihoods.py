"""Virtual evidence for each row or step, such as a classifier's scores: the `likelihood` option."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats, log
from pgm_engine.cpds.domains import NON_NEGATIVE
from pgm_engine.data.columns import to_floats
from pgm_engine.data.labels import Matcher
from pgm_engine.data.settling import settle
from pgm_engine.data.source import Notation, Source, is_table, open_table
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
        self.sources = [self._open(table, notation) for table in tables]
        for k, source in enumerate(self.sources):
            source.title = f"{self._title}, " + f"sequence {k}, " * self.several

    def blank_data(self) -> pd.DataFrame | list[pd.DataFrame]:
        """Data with the same rows, and no column."""
        tables = [pd.DataFrame(index=source.index) for source in self.sources]
        return tables if self.several else tables[0]

    def check_rows(self, lengths: list[int], index: pd.Index | None) -> None:
        """Refuse unless it lines up with data that has parts of these lengths, and maybe an index."""
        own = [len(source) for source in self.sources]
        if sum(own) != sum(lengths):
            raise DataError(f"{self._title} has {sum(own):,} rows, and the data has {sum(lengths):,}")
        if len(own) > 1 and len(lengths) == 1:
            raise DataError(f"{self._title} is a list of tables; give one that lines up with the data's rows")
        if len(own) > 1 and own != lengths:
            k = next((k for k, (a, b) in enumerate(zip(own, lengths, strict=False)) if a != b), len(own) - 1)
            raise DataError(f"{self._title} and the data differ in the length of sequence {k}")
        source = self.sources[0]
        indexed = len(own) == 1 and source.given_index is not None and not source.file
        if indexed and index is not None and not source.index.equals(index):
            raise DataError(f"{self._title} has another index than the data; reindex it, or pass an array")

    def logs(self, skipped: Collection[object]) -> Floats:
        """(rows, states). A row of missing values says nothing. The `skipped` columns are passed over."""
        parts = [self._logs(source, skipped) for source in self.sources]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _open(self, table: object, notation: Notation) -> Source:
        if isinstance(table, list | tuple) and not any(isinstance(row, Mapping) for row in table[:1]):
            table = np.array(table, dtype=object)
        if not isinstance(table, np.ndarray):
            return open_table(table, {}, {"decimal": notation.get("decimal")})
        states = self.node.states
        if table.shape[1:] != (len(states),) and len(table):
            raise DataError(
                f"{self._title} has shape {table.shape}, and needs a row for each of the data's, "
                f"with a number for each of {listing(states)}"
            )
        return Source(list(states), list(table.reshape(-1, len(states)).T))

    def _logs(self, source: Source, skipped: Collection[object]) -> Floats:
        weights = np.empty((len(self.node.states), len(source)))
        for state, k in enumerate(self._positions(source, skipped)):
            weights[state] = to_floats(settle(source, k), str(source.names[k]), source.where, NON_NEGATIVE)
        if (gaps := np.isnan(weights)).any():
            if (partly := gaps.any(axis=0) & ~gaps.all(axis=0)).any():
                place = source.where(int(partly.argmax()))
                raise DataError(f"{place}: give a likelihood for every state, or for none")
            weights[gaps] = 1
        return np.ascontiguousarray(log(weights).T)

    def _positions(self, source: Source, skipped: Collection[object]) -> list[int]:
        """Each state's column."""
        states, name = Matcher(self.node.states), self.node.name
        kept = [
            k
            for k, column in enumerate(source.names)
            if column not in skipped and k not in source.levels and str(column).strip()
        ]
        codes = [states.candidates(source.names[k]) for k in kept]
        if sorted(codes) != [[code] for code in range(len(self.node.states))]:
            raise DataError(
                f"{source.place}the columns are {listing([source.names[k] for k in kept])}, "
                f"and must be the states of {name!r}: {listing(self.node.states)}"
            )
        return [k for _, k in sorted(zip(codes, kept, strict=True))]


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
    if isinstance(given, np.ndarray):
        return given.ndim == 3 and len(given) > 0
    if not isinstance(given, list | tuple) or not given or not is_table(first := given[0]):
        return False
    is_row = isinstance(first, list | tuple | np.ndarray) and len(first) and not is_table(first[0])
    return not is_row
