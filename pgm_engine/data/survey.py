"""The columns and labels of data that no one process holds, put together from its parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_engine.data.columns import find_states, held_labels
from pgm_engine.data.reader import Reader
from pgm_engine.data.source import Source
from pgm_engine.model import Node

_MANY_LABELS = 10_000


class Columns(NamedTuple):
    """What one part has."""

    names: list[Any]
    matched: frozenset[str]
    labels: dict[str, list[tuple[Any, int]]]
    """For each node that lacks states, and each table: the column without its repeats, and its length."""

    @classmethod
    def of(cls, reader: Reader, nodes: Mapping[str, Node]) -> Columns:
        labels = {
            name: [
                (_distinct(source, matched[name], name), len(source))
                for source, matched in zip(reader.sources, reader.matches, strict=True)
                if name in matched
            ]
            for name, node in nodes.items()
            if node.lacks_states
        }
        return cls(reader.names, frozenset().union(*reader.matches), labels)


class Survey:
    """Answers as one `Reader` of all the parts would. With `one_table`, they are the pieces of one frame."""

    def __init__(self, parts: Sequence[Columns], one_table: bool) -> None:
        self._parts, self._one_table = parts, one_table
        self.names = list(dict.fromkeys(name for part in parts for name in part.names))

    def has(self, column: str) -> bool:
        return any(column in part.matched for part in self._parts)

    def states(self, *names: str) -> tuple[str, ...]:
        found = [pair for part in self._parts for name in names for pair in part.labels[name]]
        columns, lengths = zip(*found, strict=True)
        if self._one_table and len(names) == 1 and all(isinstance(c, pd.Categorical) for c in columns):
            categories = dict.fromkeys(label for column in columns for label in column.categories)
            columns = (pd.Categorical([], list(categories)),)
        return find_states(columns, names[0], len(names) == 1, sum(lengths))


def _distinct(source: Source, position: int, name: str) -> Any:
    column = source.columns[position]
    labels = held_labels(column)
    if len(labels) > _MANY_LABELS:  # ids and measurements are refused before they travel
        find_states([column], name)
    return column.unique() if source.declares(position) else np.array(labels, object)
