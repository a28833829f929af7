"""The variance that stands in for none, when all the values of a state agree."""

from __future__ import annotations

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.errors import DataError

_LARGEST = 1e150


def variance_floor(values: Floats, columns: tuple[str, ...]) -> Floats:
    """(columns,) from a sample (cases, columns). It scales with the data, so units do not matter."""
    floors = []
    for name, column in zip(columns, np.sort(np.ascontiguousarray(values.T)), strict=True):
        seen = column[: column.searchsorted(np.nan)]
        if len(seen) and abs(extreme := max(seen[0], seen[-1], key=abs)) > _LARGEST:
            raise DataError(
                f"{name!r} has the value {extreme:g}, whose square no float can hold. "
                "If it marks a missing value, leave the cell empty"
            )
        gaps = np.sort(seen[1:] - seen[:-1])
        gaps = gaps[gaps.searchsorted(0, "right") :]
        if not len(gaps):
            floors.append(1e-12 * (seen[:1] @ seen[:1] or 1.0))
        else:  # the data's resolution takes over where tight clusters lie far apart
            floors.append(min(1e-6 * seen.var(), gaps[len(gaps) // 2] ** 2))
    return np.maximum(floors, 1e-290)
