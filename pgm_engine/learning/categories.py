"""A table read with no model to go by: every column is a variable, and its values are the states."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pgm_engine.data.columns import held_labels
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Vocabulary
from pgm_engine.data.reader import Reader, TableReading
from pgm_engine.data.source import Data, Source
from pgm_engine.data.states import SpellingError, StatesError
from pgm_engine.errors import Argument, DataError, TooLargeError
from pgm_engine.model import Network, Node
from pgm_engine.resources import require_memory

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


MAX_COLUMNS = 2000
_FEW_ROWS = 8
"""In fewer rows than this, a category may well have a different value in each."""


def read_categories(
    data: Data, weights: str | ArrayLike | None, reading: TableReading, memory_limit: float | None
) -> tuple[Network, Dataset, dict[str, int]]:
    """A network with a node for each column and no arcs, the rows that have weight, and `Fit.blanked`."""
    reader = Reader(data, {}, reading, weights=weights)
    names = _names(reader.sources[0], reader.skipped)
    if not names or not any(map(len, reader.sources)):
        raise DataError("the data has no values to learn from")
    if len(names) > MAX_COLUMNS:
        raise TooLargeError(
            f"the data has {len(names):,} columns, and structure search takes {MAX_COLUMNS:,}"
        )
    require_memory(len(reader) * (64 + 2 * len(names)), memory_limit, f"coding {len(reader):,} rows")
    reader.match({name: Node(name) for name in names})
    bare = Network({name: {"states": _states(reader, name)} for name in names})
    coded = reader.code(bare.derived(Vocabulary))
    for name, row in coded.columns.items():
        if len(bare.states[name]) == np.count_nonzero(coded.codes[row] >= 0) >= _FEW_ROWS:
            raise _not_categories(name, f"the column {name!r} has a different value in each row")
    used = coded.observed_rows() & (True if coded.weights is None else coded.weights > 0)
    if not used.any():
        raise DataError("the data has no values to learn from: every weight is 0")
    return bare, coded if used.all() else coded.take(used.nonzero()[0]), reader.omissions.blanked


def _names(source: Source, skipped: list[str]) -> list[str]:
    """Without the rows' own names: an index of them, or the unnamed column that pandas and R write first."""
    names = [str(name).strip() for name in source.names]
    for k, name in enumerate(names):
        if k and not name and any(held_labels(source.columns[k])):
            raise DataError(
                f"{source.place}column {k + 1} has values and no name. Is the header on the first line?"
            )
    left_out = {source.position(name) for name in skipped}
    return [
        name for k, name in enumerate(names) if name and k not in left_out and not source.identifies_rows(k)
    ]


def _states(reader: Reader, name: str) -> tuple[str, ...]:
    try:
        return reader.states(name)
    except SpellingError as error:  # their own advice is about a model file, and here there is none
        raise DataError(
            f"{error.cause}. If they are one value, spell them alike; if they are two, rename one, or pass "
            "the column as a categorical",
            column=name,
        ) from None
    except StatesError as error:
        raise _not_categories(name, error.cause) from None


def _not_categories(name: str, cause: str) -> DataError:
    return DataError(
        f"{cause}, and structure search takes columns of categories. Cut a measurement into a few bins, "
        "or leave the column out: ",
        Argument("ignore", [name]),
        column=name,
    )
