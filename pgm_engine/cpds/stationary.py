"""The table of a chain that starts from its own stationary distribution."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pgm_engine.arrays import Floats, Ints, frozen
from pgm_engine.cpds.families.table import Table
from pgm_engine.kernels.chain.stationary import reduce_states

STATIONARY = "stationary"


class StationaryTable(Table):
    """Step 0 has the π for which π A = π, under each state of the other parents."""

    _is_family = False
    exact_m_step = False
    one_step = False
    past: int
    """The axis of the node's own state in the step before."""

    @cached_property
    def initial(self) -> Floats:
        return self.table if self.table is None else frozen(stationary_distribution(self._moves))

    def plain(self) -> Table:
        """The same numbers without the tie."""
        return Table(self.table, allowed=self.allowed, first=Table(self.initial))

    def with_starts(self, moves: Floats, starts: Floats) -> Floats:
        """Counts of moves that have the gradient of Σ moves log A + Σ starts log π, so that EM can use them.

        A change in a row of A changes π by π[i] dA[i] Z, where Z is the chain's fundamental matrix.
        """
        a, pi, counts = self._moves, self.initial, self._past_last(moves)
        ratios = np.divide(starts, pi, out=np.zeros(pi.shape), where=pi > 0)
        system = (1 + 1e-14) * np.eye(a.shape[-1]) - a + pi[..., None, :]
        gradient = pi[..., None] * np.linalg.solve(system, ratios[..., None]).mT
        counts = counts + a * (gradient - (a * gradient).sum(axis=-1, keepdims=True))
        # Adding a multiple of a row changes no gradient, and keeps its counts above 0.
        least = np.divide(counts, a, out=np.zeros(a.shape), where=a > 0).min(axis=-1, keepdims=True)
        if least.min() < 0:
            counts -= 2 * np.minimum(least, 0) * a
        # A state that sequences start in has been reached, even if no change to its row would gain anything.
        counts += np.where(counts.any(axis=-1), 0, starts)[..., None] * a
        return np.asarray(counts if self.past == a.ndim - 2 else np.moveaxis(counts, -2, self.past))

    @property
    def _moves(self) -> Floats:
        return self._past_last(self.table)

    def _past_last(self, cells: Floats) -> Floats:
        return cells if self.past == cells.ndim - 2 else np.moveaxis(cells, self.past, -2)


def stationary_distribution(moves: Floats) -> Floats:
    """(..., states) for transition matrices (..., states, states). A chain that has several gets one."""
    pi = np.empty(moves.shape[:-1])
    reduce_states.sized(moves.size * len(pi.T))(
        moves.reshape(-1, *moves.shape[-2:]).copy(), pi.reshape(-1, len(pi.T))
    )
    return pi


def closed_classes(moves: Floats) -> int:
    """How many sets of states a chain (states, states) never leaves. With one, it has one π."""
    return len(communicating_classes(moves)[1])


def communicating_classes(moves: Floats) -> tuple[Ints, Ints]:
    """Each state's class (states,), and the classes that the chain never leaves."""
    from scipy.sparse.csgraph import connected_components

    count, labels = connected_components(moves > 0, connection="strong")
    sources, targets = np.nonzero(moves)
    return labels, np.setdiff1d(np.arange(count), labels[sources[labels[sources] != labels[targets]]])
