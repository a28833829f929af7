"""Likelihoods that stand as the CPDs of lowered leaves, and take `values` as a `Continuous` does.

A table with numeric parents differs from case to case, so it reaches the engines as one of these.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pgm_engine.arrays import Floats, log
from pgm_engine.cpds import Table
from pgm_engine.cpds.domains import REAL
from pgm_engine.cpds.numerical import stretches
from pgm_engine.cpds.regression import Softmax


class Term:
    """What the engines read of any CPD."""

    domain = REAL
    first = None
    complete_at_every_step = True

    def for_node(self, node: object) -> Self:
        return self


@dataclass
class Given(Term):
    """Of a step that is taken as given, and so has likelihood 1 in each of some configurations."""

    configurations: int

    def log_likelihood(self, values: Floats) -> Floats:
        return np.zeros((len(values), self.configurations))

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        return np.empty(0)

    def mixture(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        return values, 0 * values


@dataclass
class Listed(Term):
    """Of log-likelihoods (entries, configurations) that are known. A value is an entry's number, or NaN."""

    logs: Floats

    def log_likelihood(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), 0, self.logs[np.nan_to_num(values[:, 0]).astype(np.intp)])

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        """The weights of each entry, which one row at most may name."""
        total, named = np.zeros(self.logs.shape), ~np.isnan(values[:, 0])
        total[values[named, 0].astype(np.intp)] = weights[named]
        return total


@dataclass
class _Categorical(Term):
    """Values are some columns of evidence, and then any covariates. A case with a NaN has likelihood 1."""

    cpd: Softmax | Table

    def _logs(self, values: Floats, shift: float = 0.0) -> Floats:
        """(cases, configurations, states) log-probabilities plus a shift, or 0 for a case with a NaN."""
        if isinstance(self.cpd, Softmax):
            return self.cpd.log_probabilities(values, shift)
        rows = log(self.cpd.table.reshape(-1, self.cpd.table.shape[-1])) + shift
        return np.where(np.isnan(values[:, :1, None]), 0, rows)

    def _statistics(self, values: Floats, cells: Floats) -> Floats:
        """From each cell's posterior weight (cases, configurations, states)."""
        if isinstance(self.cpd, Softmax):
            return self.cpd.sums(values, cells)
        return np.reshape(cells[~np.isnan(values[:, 0])].sum(axis=0), self.cpd.table.shape)


class Tilt(_Categorical):
    """Of a node's parents and the node itself, which has become a root with a uniform table.

    Its one column of evidence only marks the cases that count.
    """

    def log_likelihood(self, values: Floats) -> Floats:
        table = self.cpd.table
        return self._logs(values, math.log(table.shape[-1])).reshape(len(values), table.size)

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        states = self.cpd.table.shape[-1]
        return self._statistics(values, weights.reshape(len(values), weights.shape[1] // states, states))


class Response(_Categorical):
    """Of a childless node's parents. Its evidence is a log-likelihood of each of the node's states."""

    def log_likelihood(self, values: Floats) -> Floats:
        logs = np.concatenate([self._posteriors(values[rows])[0] for rows in self._stretches(values)])
        return np.where(np.isnan(values).any(axis=1, keepdims=True), 0, logs)

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        parts = (
            self._statistics(values[rows], self._cells(values[rows], weights[rows]))
            for rows in self._stretches(values)
        )
        return np.asarray(sum(parts))

    def mixture(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Its posterior (cases, states), in the place of a mean."""
        parts = [self._cells(values[rows], weights[rows]).sum(axis=1) for rows in self._stretches(values)]
        return np.concatenate(parts), np.empty((len(values), 0))

    def _stretches(self, values: Floats) -> list[slice]:
        return stretches(len(values), self.cpd.table.size)

    def _cells(self, values: Floats, weights: Floats) -> Floats:
        return self._posteriors(values)[1] * weights[..., None]

    def _posteriors(self, values: Floats) -> tuple[Floats, Floats]:
        """For each case and configuration, the log-likelihood and the posterior of the states."""
        logs = self._logs(values)
        logs += np.where(np.isnan(evidence := values[:, None, : logs.shape[2]]), 0, evidence)
        peaks = np.maximum(logs.max(axis=2), -1e300)
        shares = np.exp(logs - peaks[..., None])
        totals = shares.sum(axis=2)
        return peaks + log(totals), shares / np.maximum(totals, 1)[..., None]
