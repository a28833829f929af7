"""Codes and posteriors as the columns of pandas frames."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pgm_engine.arrays import Floats, Ints
from pgm_engine.data.labels import as_cells
from pgm_engine.model import Node


def labelled(
    nodes: Mapping[str, Node],
    codes: Mapping[str, Ints],
    values: Mapping[str, Floats],
    index: pd.Index | None = None,
) -> pd.DataFrame:
    """A frame of the nodes that have codes (rows,) or values (rows, columns). MISSING becomes NaN."""
    columns: dict[str, Any] = {}
    for name, node in nodes.items():
        if name in codes:
            columns[name] = pd.Categorical.from_codes(
                codes[name], dtype=_categories(node.states), validate=False
            )
        elif name in values:
            whole = node.domain.whole and not np.isnan(values[name]).any()
            columns.update(
                zip(node.data_columns, values[name].T.astype(int if whole else float), strict=True)
            )
    frame = pd.DataFrame(dict(enumerate(columns.values())), index=index, copy=False)
    frame.columns = _header(tuple(columns)).view()
    return frame


@functools.lru_cache(maxsize=256)
def _header(names: tuple[str, ...]) -> pd.Index:
    """An index of text takes as long to make as the rest of a frame."""
    return pd.Index(names)


@functools.lru_cache(maxsize=256)
def _categories(states: tuple[str, ...]) -> pd.CategoricalDtype:
    """pandas takes longer to make one than a small job takes in all."""
    return pd.CategoricalDtype(as_cells(states))


def answer_columns(node: Node) -> list[str]:
    """The columns of a posterior: a node's states, or its columns' means and then their variances."""
    moments = [f"{what} {column}".strip() for what in ("mean", "variance") for column in node.columns or [""]]
    return list(node.states) if node.discrete else moments
