"""Sequences as independent rows, each with one step and the step before."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgm_engine.arrays import MISSING, Ints
from pgm_engine.data.dataset import Dataset
from pgm_engine.model.node import Parent


def with_past(data: Dataset) -> Dataset:
    """A row for each step, with a column `name@t-1` that is missing at the first. Mere rows stay."""
    if data.bounds is None:
        return data
    first = data.steps() == 0
    codes: dict[str, Ints] = {
        Parent(name, 1): np.where(first, MISSING, np.roll(data.column(name), 1)).astype(data.codes.dtype)
        for name in data.columns
    }
    values = {
        Parent(name, 1): np.where(first[:, None], np.nan, np.roll(own, 1, axis=0))
        for name, own in data.values.items()
    }
    weights = None if data.weights is None else data.weights.repeat(np.diff(data.bounds))
    return replace(data.with_columns(codes), values=data.values | values, weights=weights, bounds=None)
