"""The column that names the variable which an experiment set in each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgm_engine.arrays import MISSING, Ints
from pgm_engine.data.columns import code_type, encode
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.labels import Matcher, fold
from pgm_engine.data.source import Source
from pgm_engine.errors import DataError, unknown


def read_interventions(source: Source, column: object, names: Sequence[str]) -> Ints:
    """(rows,) the index in `names` of the variable that was set, or -1 where the cell is empty or `none`."""
    position = source.position(column)
    if (title := str(source.names[position])) in names:
        raise DataError(f"the column {title!r} cannot both name the interventions and be a variable")
    labels = Matcher(dict.fromkeys([*names, "none"]))
    targets = np.empty(len(source), dtype=code_type(len(labels.labels)))
    try:
        encode(source.columns[position], labels, title, source.where, targets, source.markers)
    except DataError as error:
        fault = f"an {unknown('variable', error.value, labels.labels)}"
        if fold(error.value) in map(fold, source.names):
            fault = f"the column {error.value!r}, which is left out. Keep it, or drop the rows that set it"
        raise DataError(
            f"{error.where}: {title!r} names {fault}", where=error.where, column=title, value=error.value
        ) from None
    targets[targets == len(names)] = MISSING
    return targets


def with_interventions(data: Dataset, targets: Ints, names: Sequence[str]) -> Dataset:
    """The data with its set cells marked, or a refusal of the first one that has no value."""
    intervened = {names[k]: targets == k for k in np.unique(targets[targets >= 0]).tolist()}
    lacking = np.zeros(len(data), dtype=bool)
    for name, rows in intervened.items():
        lacking |= rows & data.gaps(name)
    if lacking.any():
        where, name = data.where(row := int(lacking.argmax())), names[targets[row]]
        raise DataError(
            f"{where}: {name!r} was set by an intervention, and has no value", where=where, column=name
        )
    return replace(data, intervened=intervened)
