"""Each step's features, in the forms that CRFsuite takes, as a row of a sparse matrix."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any

import numpy as np
from scipy import sparse

from pgm_engine.arrays import Ints
from pgm_engine.classifiers.sequences import place
from pgm_engine.errors import DataError

_LISTS = (list, tuple, set, frozenset)
_NUMBERS = (bool, float, int)


def attribute_matrix(steps: list[Any], bounds: Ints, known: dict[str, int], learn: bool) -> Any:
    """A CSR array (steps, attributes). With `learn`, it first fills the empty `known` with all of them.

    `{"word": "dog"}` is the attribute `word:dog` with the value 1, and `{"length": 3}` is `length` with the
    value 3. A list of names gives each the value 1, and a nested dict or list has its key put before each.
    """

    def add(name: str, _: int) -> int:
        return known.setdefault(name, len(known))

    column = add if learn else known.get
    columns: list[int] = []  # -1 for an attribute that training never saw
    numbers: dict[int, float] = {}  # by their places among those; any other value is 1
    ends = [0]
    for step in steps:
        try:
            for key, value in step.items() if type(step) is dict else _pairs(step):
                if type(value) is str:
                    columns.append(column(f"{key}:{value}", -1))
                elif value is False:
                    continue
                elif type(value) not in _NUMBERS or not isfinite(value):
                    for name, number in _nested(str(key), value):
                        numbers[len(columns)] = number
                        columns.append(column(name, -1))
                elif value:
                    if value != 1:
                        numbers[len(columns)] = value
                    columns.append(column(str(key), -1))
        except DataError as error:
            raise DataError(f"{place(bounds, len(ends) - 1)}: ", error) from None
        ends.append(len(columns))
    indices = np.fromiter(columns, np.int64, len(columns))
    cells = np.ones(len(columns))
    cells[np.fromiter(numbers, np.int64)] = np.fromiter(numbers.values(), np.float64)
    matrix = sparse.csr_array((cells * (indices >= 0), indices.clip(0), ends), shape=(len(steps), len(known)))
    matrix.eliminate_zeros()
    return matrix


def _pairs(step: Any) -> list[tuple[Any, Any]]:
    if isinstance(step, Mapping):
        return list(step.items())
    if isinstance(step, _LISTS) and all(isinstance(name, str) for name in step):
        return [(name, 1.0) for name in (sorted(step) if isinstance(step, set | frozenset) else step)]
    raise DataError(f"features are a dict, or a list of names, not {repr(step)[:60]}")


def _nested(key: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, str):
        yield f"{key}:{value}", 1.0
    elif isinstance(value, (Mapping, *_LISTS)):
        for inner, item in _pairs(value):
            yield from _nested(f"{key}:{inner}", item)
    elif isinstance(value, int | float | np.integer | np.floating | np.bool_):
        if not isfinite(value):
            raise DataError(f"the feature {key!r} is {value}; leave it out")
        yield key, float(value)
    elif value is not None:
        raise DataError(
            f"the feature {key!r} must be text, a number, a dict or a list, not {repr(value)[:60]}"
        )
