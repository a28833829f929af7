"""A table that is read at an observed code, as a continuous CPD is read at a value."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.kernels.chain.emissions import tally


class Lookup:
    """A table (*parents, states) with the methods of `Continuous`. Its values are codes (cases,)."""

    def __init__(self, table: Floats) -> None:
        self.table, self._rows = table, table.reshape(-1, table.shape[-1])

    @cached_property
    def logs(self) -> Floats:
        """(states + 1, configurations). The last row, which MISSING picks, is for a missing value."""
        logs = np.zeros((self._rows.shape[1] + 1, len(self._rows)))
        logs[:-1] = log(self._rows.T)
        return logs

    def log_likelihood(self, codes: Ints) -> Floats:
        return self.logs.take(codes, axis=0)

    def posterior(self, codes: Ints, weights: Floats) -> Floats:
        """(cases, states) from the posterior of its parents (cases, configurations)."""
        posterior, seen = np.zeros((len(weights), self.table.shape[-1])), codes >= 0
        posterior[np.flatnonzero(seen), codes[seen]] = 1
        posterior[~seen] = weights[~seen] @ self._rows
        return posterior

    def statistics(self, codes: Ints, weights: Floats) -> Floats:
        counts = np.zeros((self.table.shape[-1] + 1, len(self._rows)))
        tally.sized(2 * weights.size)(np.ascontiguousarray(weights), codes.astype(np.int32), counts)
        return counts[:-1].T.reshape(self.table.shape)


class SoftLookup:
    """As `Lookup`, for virtual evidence: its values are the logs of likelihoods L (cases, states)."""

    def __init__(self, table: Floats) -> None:
        self.table, self._rows = table, table.reshape(-1, table.shape[-1])

    def log_likelihood(self, logs: Floats) -> Floats:
        """(cases, configurations) log Σ_k table[c, k] L[t, k]"""
        scaled, shifts = _scaled(logs)
        return log(scaled @ self._rows.T) + shifts

    def posterior(self, logs: Floats, weights: Floats) -> Floats:
        scaled = _scaled(logs)[0]
        return scaled * (self._shares(scaled, weights) @ self._rows)

    def statistics(self, logs: Floats, weights: Floats) -> Floats:
        """Cases whose likelihood is flat are barren, and add nothing."""
        scaled = _scaled(logs)[0]
        shares = self._shares(scaled, weights) * (np.ptp(scaled, axis=1, keepdims=True) > 0)
        return np.reshape(self._rows * (shares.T @ scaled), self.table.shape)

    def _shares(self, scaled: Floats, weights: Floats) -> Floats:
        totals = scaled @ self._rows.T
        return np.divide(weights, totals, out=np.zeros(totals.shape), where=totals > 0)


def _scaled(logs: Floats) -> tuple[Floats, Floats]:
    """Likelihoods whose peaks are huge, so that their products with tiny probabilities are not lost."""
    shifts = np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0) - 300
    return np.exp(logs - shifts), shifts
