"""The columns and labels of data that no one process holds, put together from its parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pgm_engine.data.reader import Reader
from pgm_engine.data.states import Held, find_states
from pgm_engine.model import Node

_MANY_LABELS = 10_000


class Columns(NamedTuple):
    """What one part has."""

    names: list[Any]
    matched: frozenset[str]
    labels: dict[str, list[Held]]
    """For each node that lacks states, what its column holds in each table."""

    @classmethod
    def of(cls, reader: Reader, nodes: Mapping[str, Node]) -> Columns:
        labels = {name: reader.held(name) for name, node in nodes.items() if node.lacks_states}
        for name, columns in labels.items():
            if any(len(held.labels) > _MANY_LABELS for held in columns):
                find_states(columns, name)  # ids and measurements are refused before they travel
        return cls(reader.names, frozenset().union(*reader.matches), labels)


class Survey:
    """Answers as one `Reader` of all the parts would. With `one_table`, they are the pieces of one frame."""

    def __init__(self, parts: Sequence[Columns], one_table: bool) -> None:
        self._parts, self._one_table = parts, one_table
        self.names = list(dict.fromkeys(name for part in parts for name in part.names))

    def has(self, column: str) -> bool:
        return any(column in part.matched for part in self._parts)

    def states(self, *names: str) -> tuple[str, ...]:
        columns = [held for part in self._parts for name in names for held in part.labels[name]]
        if self._one_table and all(held.declared is not None for held in columns):
            declared = list(dict.fromkeys(label for held in columns for label in held.declared or ()))
            columns = [held._replace(declared=declared) for held in columns]
        return find_states(columns, names[0], len(names) == 1)
