"""A distribution to draw from that is near a Bayesian network's posterior, and has heavier tails."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pgm_engine.arrays import Floats, Ints, log_sum
from pgm_engine.engines.loopy.buckets import Buckets, families_over, plain_conditionals
from pgm_engine.engines.loopy.engine import Beliefs
from pgm_engine.engines.potentials import Potential
from pgm_engine.errors import TooLargeError
from pgm_engine.graph.moral import join_scopes
from pgm_engine.graph.order import elimination_order
from pgm_engine.graph.triangulation import elimination_steps
from pgm_engine.kernels.families import add_scores
from pgm_engine.kernels.loopy.proposal import Conditionals, draw_products
from pgm_engine.resources import memory_budget

EXACT_CELLS = 1 << 23
"""If all the buckets have no more cells than this together, the proposal is the posterior itself."""
BUCKET_CELLS = 1 << 14
"""Otherwise a mini-bucket may have so many, or its share of `_COMPONENT_CELLS` if that is less."""
_COMPONENT_CELLS = 1 << 23
_CELL_BYTES = 80
_SWEEPS = 100
_COMPONENTS = ((5, 1.0, 1.0), (2, 1.0, 2.0), (2, 2.0, 1.0))
"""Of each, the tenths of the draws, the temperature, and the power of the messages. The prior has the rest.

Loopy messages tend to settle on one explanation and deny its rivals. The last two are slower to do so.
"""


class Proposal:
    """The posterior is the normalised product of the `potentials`. `priors` has each variable's own table.

    With `partial`, the draws will be weighed by further findings, so no state may be too rare among them.
    """

    def __init__(
        self,
        cards: Sequence[int],
        potentials: Sequence[Potential],
        priors: Sequence[Potential],
        memory_limit: float | None,
        partial: bool = False,
    ) -> None:
        self.spare = memory_limit
        """What is left of the limit."""
        self.impossible = False
        """Whether the product is proved to be 0, so that nothing can be drawn."""
        self._components = list[tuple[int, Conditionals]]()
        if not potentials:
            return
        self._tables = families_over(cards, [p.scope for p in potentials])
        self._logs = np.concatenate([p.logs.ravel() for p in potentials])
        room, priors = memory_budget(memory_limit) / _CELL_BYTES, _parents_first(priors)
        if narrow := _narrow_order(cards, potentials, min(EXACT_CELLS, room)):
            buckets = Buckets(cards, narrow, math.inf, memory_limit)
            self._components.append((9, buckets.conditionals(potentials, exact=not partial)))
        else:
            most = min(BUCKET_CELLS, min(_COMPONENT_CELLS, room / len(_COMPONENTS)) / len(priors))
            buckets = Buckets(cards, [scope[-1] for scope, _ in reversed(priors)], most, memory_limit)
            for share, temperature, power in _COMPONENTS:
                heated = [Potential(scope, logs / temperature) for scope, logs in potentials]
                beliefs = Beliefs(cards, heated, _SWEEPS, power)
                if beliefs.log_z == -np.inf:
                    self.impossible = True
                    return
                self._components.append((share, buckets.conditionals(heated, beliefs, exact=not partial)))
        if partial or not narrow:  # this bounds every weight by ten times its likelihood
            self._components.append((1, plain_conditionals(cards, priors)))
        self.spare, self.impossible = buckets.spare, buckets.impossible

    def draw(self, codes: Ints, rng: np.random.Generator) -> Floats:
        """Fill its rows of `codes` (variables, draws). Returns log(product / proposal) (draws,).

        Each component makes its share of the draws, and a weight is against the whole mixture.
        """
        count = codes.shape[1]
        if not self._components:
            return np.zeros(count)
        shares = np.cumsum([0, *(share for share, _ in self._components)])
        edges, log_weights = -(-shares * count // shares[-1]), np.empty(count)
        parts = [(c, slice(*edges[k : k + 2])) for k, (_, c) in enumerate(self._components)]
        parts = [(component, rows) for component, rows in parts if rows.start < rows.stop]
        for k, (component, rows) in enumerate(parts):
            own = np.ascontiguousarray(codes[:, rows])
            log_p, log_q = np.zeros(own.shape[1]), np.empty((len(parts), own.shape[1]))
            log_q[:] = [[math.log((r.stop - r.start) / count)] for _, r in parts]
            run = draw_products.sized(10 * own.size)
            run(component, rng.random((len(component.tails), len(log_p))), own, log_q[k])
            for j in set(range(len(parts))) - {k}:
                run(parts[j][0], np.empty((0, 0)), own, log_q[j])
            add_scores(self._tables, own, self._logs, log_p)
            codes[:, rows], log_weights[rows] = own, log_p - np.nan_to_num(log_sum(log_q.T), neginf=0)
        return log_weights


def _narrow_order(cards: Sequence[int], potentials: Sequence[Potential], most: float) -> list[int] | None:
    """An elimination order whose buckets have at most `most` cells together, if one is found."""
    scopes = [scope for scope, _ in potentials]
    graph = join_scopes((v for scope in scopes for v in scope), scopes)
    try:
        order = elimination_order(graph, {v: cards[v] for v in graph}, effort=0.01)
    except TooLargeError:
        return None
    for v, neighbours, _, _ in elimination_steps(graph, {v: k for k, v in enumerate(order)}):
        if (most := most - cards[v] * math.prod(cards[u] for u in neighbours)) < 0:
            return None
    return order


def _parents_first(tables: Sequence[Potential]) -> list[Potential]:
    """Each comes as soon as its parents have, so that what it explains is known to the later ones."""
    children, waiting = (
        defaultdict[int, list[Potential]](list),
        {t.scope[-1]: len(t.scope) - 1 for t in tables},
    )
    for table in tables:
        for parent in table.scope[:-1]:
            children[parent].append(table)
    ready, order = [table for table in reversed(tables) if len(table.scope) == 1], []
    while ready:
        order.append(table := ready.pop())
        for child in children[table.scope[-1]]:
            waiting[child.scope[-1]] -= 1
            if not waiting[child.scope[-1]]:
                ready.append(child)
    return order
