"""A node's `coefficients` on its numeric parents, and their `origin`, as a document gives them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgm_engine.cpds import CPD
from pgm_engine.cpds.regression import regress
from pgm_engine.cpds.regression.base import COEFFICIENTS, ORIGIN, key_of
from pgm_engine.documents.entry import Entry
from pgm_engine.documents.nesting import Axes, Axis, read_nested

KEYS = (COEFFICIENTS, ORIGIN)


def with_coefficients(
    base: CPD, fields: Mapping[str, Entry], parents: Axes, own: Axes, covariates: Axes
) -> CPD:
    """`base` with its numeric parents, and those of their coefficients that are given.

    `own` has the axis of a table's states or a vector's columns, if there is one.
    """
    given = [key for key in KEYS if key in fields]
    if given and not covariates:
        fields[given[0]].refuse(f"{given[0]!r} is for numeric parents, and there are none here")
    if not given:
        return regress(base, covariates)
    columns = {name: [Axis("column", labels)] if labels else [] for name, labels in covariates}
    by_key = {key: _by_parent(fields[key], columns, parents) if key in fields else {} for key in KEYS}
    numbers = {
        key_of(name): read_nested(entry, parents, [*own, *columns[name]])
        for name, entry in by_key[COEFFICIENTS].items()
    }
    if not by_key[ORIGIN]:
        return regress(base, covariates, **numbers)
    origins = [
        read_nested(by_key[ORIGIN][name], (), columns[name])
        if name in by_key[ORIGIN]
        else np.zeros(len(labels) or 1)
        for name, labels in covariates
    ]
    return regress(base, covariates, **numbers, origin=np.hstack(origins))


def _by_parent(entry: Entry, numeric: Mapping[str, object], discrete: Axes) -> dict[str, Entry]:
    for name, item in entry.mapping().items() if discrete else ():
        if any(name == axis.name for axis in discrete):
            item.refuse(
                f"the parent {name!r} has states, so the numbers nest by it, and it has no coefficient"
            )
    return {
        name: item
        for name, item in entry.mapping(numeric, "numeric parent").items()
        if item.value is not None
    }


def spelt_out(names: tuple[str, ...], valid: tuple[str, ...]) -> tuple[str, ...]:
    """Parameters' names, with `coefficients` standing for those of every numeric parent."""
    every = [name for name in valid if name.startswith(key_of(""))]
    return tuple(key for name in names for key in (every if name == COEFFICIENTS and every else [name]))


def shortened(names: tuple[str, ...], valid: tuple[str, ...]) -> list[str]:
    """The inverse of `spelt_out`."""
    every = spelt_out((COEFFICIENTS,), valid)
    if set(every) <= set(names):
        return [*(name for name in names if name not in every), COEFFICIENTS]
    return list(names)
