"""Each step's features, in the forms that CRFsuite takes, as a row of a sparse matrix."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count, repeat
from typing import Any

import numpy as np
from scipy import sparse

from pgm_engine.arrays import Ints
from pgm_engine.classifiers.sequences import place
from pgm_engine.errors import DataError

_LISTS = (list, tuple, set, frozenset)


def attribute_matrix(steps: list[Any], bounds: Ints, known: dict[str, int], learn: bool) -> Any:
    """A CSR array (steps, attributes). With `learn`, it first fills the empty `known` with all of them.

    `{"word": "dog"}` is the attribute `word:dog` with the value 1, and `{"length": 3}` is `length` with the
    value 3. A list of names gives each the value 1, and a nested dict or list has its key put before each.
    """
    names: list[str] = []
    values: list[float] = []
    ends = [0]
    for step in steps:
        try:
            for key, value in step.items() if type(step) is dict else _pairs(step):
                if type(value) is str:
                    names.append(f"{key}:{value}")
                    values.append(1.0)
                elif type(value) in (bool, float, int):
                    if value:
                        names.append(str(key))
                        values.append(value)
                else:
                    for name, number in _nested(str(key), value):
                        names.append(name)
                        values.append(number)
        except DataError as error:
            raise DataError(f"{place(bounds, len(ends) - 1)}: ", error) from None
        ends.append(len(names))
    cells = np.array(values, dtype=np.float64)
    if not np.isfinite(cells).all():
        at = int(np.isfinite(cells).argmin())
        row = int(np.searchsorted(ends, at, "right")) - 1
        raise DataError(f"{place(bounds, row)}: the feature {names[at]!r} is {cells[at]}; leave it out")
    if learn:
        known.update(zip(dict.fromkeys(names), count()))
    columns = np.fromiter(map(known.get, names, repeat(len(known))), np.int64, len(names))
    matrix = sparse.csr_array((cells, columns, ends), shape=(len(steps), len(known) + 1))[:, :-1]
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
        yield key, float(value)
    elif value is not None:
        raise DataError(
            f"the feature {key!r} must be text, a number, a dict or a list, not {repr(value)[:60]}"
        )
