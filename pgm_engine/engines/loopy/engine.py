"""Loopy belief propagation (Pearl, 1988; Murphy, Weiss and Jordan, 1999)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pgm_engine.arrays import Floats, Ints, log
from pgm_engine.engines.potentials import Potential
from pgm_engine.kernels.loopy.messages import FactorGraph, pass_messages

MOST_SWEEPS = 1000
DAMPING = 0.5
TOLERANCE = 1e-6
CELL_BYTES = 48
"""For each cell of the potentials: the packed tables, their temporaries and the kernel's scratch."""


class Beliefs:
    """Propagates when it is made. Every variable in a scope has two states or more.

    A `power` above 1 gives fractional belief propagation, whose messages are
    less sure. Only the messages then have a meaning, and whether `log_z` is -inf.
    """

    def __init__(
        self,
        cards: Sequence[int],
        potentials: Sequence[Potential],
        most: int = MOST_SWEEPS,
        power: float = 1.0,
    ) -> None:
        self._potentials, self._holders = potentials, [list[int]() for _ in cards]
        for f, potential in enumerate(potentials):
            for v in potential.scope:
                self._holders[v].append(f)
        self.starts = np.cumsum([0, *cards])
        """(variables + 1,) each one's range of the `marginals`."""
        self._logs = np.zeros(self.starts[-1])
        self.sweeps, self.converged, self.log_z = 0, True, 0.0
        """`log_z` is the Bethe estimate. It is -inf only if Z is 0, and then the beliefs mean nothing."""
        if potentials:
            self._propagate(np.array(cards), most, power)
        self.marginals = np.zeros(len(self._logs))
        if self.log_z > -np.inf:
            peaks = np.maximum.reduceat(self._logs, self.starts[:-1])
            weights = np.exp(self._logs - peaks.repeat(cards))
            totals = np.add.reduceat(weights, self.starts[:-1])
            self.marginals = weights / totals.repeat(cards)
            degrees = np.array(list(map(len, self._holders)))
            self.log_z -= float(((degrees - 1) * (peaks + log(totals)))[degrees > 0].sum())

    def messages(self, f: int) -> dict[int, Floats]:
        """(states,) the logarithms that a potential sends to each of its variables."""
        entries = self._entries[self._edges[f] :]
        return {
            v: self._messages[entries[k] : entries[k + 1]] for k, v in enumerate(self._potentials[f].scope)
        }

    def joint(self, scope: Sequence[int]) -> Floats:
        """The belief over variables that share a potential, with an axis for each."""
        holders = min([self._holders[v] for v in scope], key=len)
        f = next(f for f in holders if set(scope).issubset(self._potentials[f].scope))
        host, logs = self._potentials[f]
        for v, message in self.messages(f).items():
            cavity = self._logs[self.starts[v] : self.starts[v + 1]] - np.nan_to_num(message, neginf=0)
            logs = logs + Potential((v,), cavity - cavity.max()).over(host)
        weights = np.einsum(np.exp(logs - logs.max()), range(len(host)), [host.index(v) for v in scope])
        return np.asarray(weights / weights.sum())

    def _propagate(self, cards: Ints, most: int, power: float) -> None:
        scopes, sizes = [p.scope for p in self._potentials], [p.logs.size for p in self._potentials]
        variables, cells = np.array([v for scope in scopes for v in scope]), np.cumsum([0, *sizes])
        logs = np.concatenate([p.logs.ravel() for p in self._potentials])
        peaks = np.maximum.reduceat(logs, cells[:-1])
        self.log_z = float(peaks.sum())
        if self.log_z == -np.inf:
            return
        logs -= peaks.repeat(sizes)
        logs *= power
        least = np.minimum.reduceat(np.where(logs > -np.inf, logs, 0), cells[:-1])
        self._edges = np.cumsum([0, *map(len, scopes)])
        self._entries = np.append(0, cards[variables].cumsum())
        self._messages = np.zeros(self._entries[-1])
        graph = FactorGraph(
            self._edges, cells, self.starts[variables], self._entries, logs, np.exp(logs), least, power
        )
        run = pass_messages.sized(most * (len(logs) + 10 * len(self._messages)))
        order = np.array(self._breadth_first())
        self.sweeps, converged, log_z = run(
            graph, order, most, DAMPING, TOLERANCE, self._messages, self._logs
        )
        self.converged, self.log_z = bool(converged), self.log_z + float(log_z)

    def _breadth_first(self) -> list[int]:
        order, reached, unopened = list[int](), set[int](), dict(enumerate(self._holders))
        for root in range(len(self._potentials)):
            queue = [] if root in reached else [root]
            reached.add(root)
            for f in queue:
                for v in self._potentials[f].scope:
                    queue += [g for g in unopened.get(v, ()) if g not in reached]
                    reached.update(unopened.pop(v, ()))
            order += queue
        return order
