"""An observation of a sequence model, which both engines see as a likelihood of its parents."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds.lookup import Lookup
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.chain.spans import Block
from pgm_engine.model import Node
from pgm_engine.model.node import FIRST

_OUTLIER = -1e8


def has_outlier(logs: Floats) -> bool:
    """Whether some log-density is so low that it would round away the other terms of a sum."""
    return bool(logs.min(initial=0) < _OUTLIER and logs.min(initial=0, where=logs > -np.inf) < _OUTLIER)


@dataclass(frozen=True)
class Leaf:
    """A childless node with its CPD. Weights are always (rows, configurations of its parents)."""

    node: Node
    cpd: Any
    first: Leaf | None = None
    """Its form at step 0, if that has fewer parents."""
    initial_index: Ints | None = None
    """Then, which of its configurations those of `first` stand for."""

    @cached_property
    def log_table(self) -> Floats:
        """(states + 1, configurations) of a discrete leaf. The last row is for a missing value."""
        return Lookup(self.cpd.table).logs

    def log_likelihood(self, data: Dataset, block: Block) -> Floats:
        """(rows, configurations)"""
        logs = self._log_likelihood(data, block.rows)
        if self.first and len(block.initial_rows):
            first = self.first._log_likelihood(data, block.rows.start + block.initial_rows)
            logs[block.initial_rows[:, None], self.initial_index] = first
        return logs

    def statistics(self, data: Dataset, block: Block, weights: Floats) -> dict[str, Floats]:
        """The expected statistics of each of its sites."""
        if not self.first:
            return {self.node.name: self._statistics(data, block.rows, weights)}
        later = weights.copy()
        later[block.initial_rows] = 0
        initial = self.first._statistics(
            data, block.rows.start + block.initial_rows, weights[block.initial_rows][:, self.initial_index]
        )
        return {self.node.name: self._statistics(data, block.rows, later), self.node.name + FIRST: initial}

    def answer(self, data: Dataset, rows: Any, initial_rows: Ints, weights: Floats) -> Floats:
        """Its own posterior at some rows: over its states, or its columns' means and then their variances."""
        name = self.node.name
        if not self.node.discrete:
            found = np.hstack(self.cpd.mixture(self._values(data, rows), weights))
        elif name in data.soft:
            joint = self.log_table[:-1].T + self._soft(data)
            likelihood = np.logaddexp.reduce(joint, axis=1, keepdims=True)
            found = weights @ np.exp(joint - np.where(likelihood > -np.inf, likelihood, 0))
        else:
            codes, found = data.column(name)[rows], np.zeros((len(weights), len(self.node.states)))
            seen = codes >= 0
            found[np.flatnonzero(seen), codes[seen]] = 1
            found[~seen] = weights[~seen] @ self.cpd.table.reshape(weights.shape[1], -1)
        if self.first and len(initial_rows):
            at = np.arange(len(data))[rows][initial_rows]
            found[initial_rows] = self.first.answer(
                data, at, initial_rows[:0], weights[initial_rows][:, self.initial_index]
            )
        return found

    def _log_likelihood(self, data: Dataset, rows: Any) -> Floats:
        if not self.node.discrete:
            return np.asarray(self.cpd.log_likelihood(self._values(data, rows)))
        if self.node.name in data.soft:
            return np.asarray(np.logaddexp.reduce(self.log_table[:-1].T + self._soft(data), axis=1)[None])
        return np.asarray(self.log_table.take(data.column(self.node.name)[rows], axis=0, mode="wrap"))

    def _statistics(self, data: Dataset, rows: Any, weights: Floats) -> Floats:
        if not self.node.discrete:
            return np.asarray(self.cpd.statistics(self._values(data, rows), weights))
        return Lookup(self.cpd.table).statistics(data.column(self.node.name)[rows], weights)

    def _values(self, data: Dataset, rows: Any) -> Floats:
        unseen = np.broadcast_to(np.nan, (len(data), len(self.node.data_columns)))
        return np.asarray(data.values.get(self.node.name, unseen)[rows])

    def _soft(self, data: Dataset) -> Floats:
        code = data.column(self.node.name)[0]
        return np.where(
            (np.arange(len(self.node.states)) == code) | (code < 0), data.soft[self.node.name][0], -np.inf
        )
