"""A plan for many rows, which makes use of the columns that have no missing cell.

Such a *certain* variable cuts the graph: each family gets a private copy of it, so it joins no
families together. A family of certain variables alone is *closed*, and needs no inference.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from pgm_engine.arrays import Ints
from pgm_engine.engines.junction.engine import Arenas
from pgm_engine.engines.junction.layout import Layout, Shapes
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.inference.sizes import parameter_cells
from pgm_engine.kernels.families import Families, families
from pgm_engine.lowering.factors import Factors

_LANES = ((64, 6 << 20), (16, 48 << 20))
"""Lanes, and the bytes up to which so many pay. Larger tables have long inner loops of their own."""


class RowPlan:
    """For the families of `nodes`. The variables in `summed` are never maximised.

    The discrete nodes in `looked_up` count as leaves, like continuous ones.
    """

    def __init__(
        self,
        factors: Factors,
        nodes: Collection[int],
        certain: Collection[int],
        summed: Collection[int],
        many: bool,
        looked_up: Collection[int] = (),
    ) -> None:
        self.factors = factors
        cards, self._copied = list(factors.cards), list(range(len(factors.cards)))

        def private(scope: Scope) -> Scope:
            copies = {v: len(cards) + k for k, v in enumerate(v for v in scope if v in certain)}
            cards.extend(factors.cards[v] for v in copies)
            self._copied.extend(copies)
            return tuple(copies.get(v, v) for v in scope)

        def is_closed(scope: Scope) -> bool:
            return all(v in certain for v in scope)

        nodes = {v for v in nodes if factors.nodes[v].role == "chance"}  # an input has no factor
        tables = {k: scope for k, scope in factors.scopes.items() if k in nodes and k not in looked_up}
        leaves = [v for v in sorted(nodes) if v not in tables]
        self.closed_tables = [k for k, scope in tables.items() if is_closed(scope)]
        self.open_tables = [k for k, scope in tables.items() if not is_closed(scope)]
        self.closed_leaves = [v for v in leaves if is_closed(factors.parents[v])]
        self.open_leaves = [v for v in leaves if not is_closed(factors.parents[v])]
        self.other_cells = sum(
            parameter_cells(factors.nodes[v]) * math.prod(factors.cards[p] for p in factors.parents[v])
            for v in (*self.closed_tables, *leaves)
        )
        """Of the parameters that lie outside the arena."""
        self.uncertain = [v for v in sorted(nodes) if v in tables and v not in certain]
        scopes = tuple(private(tables[k]) for k in self.open_tables)
        likelihoods = [private(factors.parents[v]) for v in self.open_leaves]
        self._indicated = [*self.uncertain, *range(len(factors.cards), len(cards))]
        likelihoods += [(v,) for v in self._indicated]
        # A copy's indicator leaves one term, so summing it out early changes no maximum.
        first = frozenset([*summed, *range(len(factors.cards), len(cards))]) if summed else frozenset[int]()
        shapes = Shapes(tuple(cards), tuple(likelihoods or [()]), scopes, summed=first)
        order = shapes.order(1.0 if many else 0.01)
        self.layout = Layout(shapes, order)
        for lanes, most in _LANES:
            if many and lanes * 8 * self.layout.size < most:
                self.layout = Layout(shapes, order, lanes)
                break
        self.arenas = Arenas(self.layout)

    def slots(
        self, columns: Mapping[int, int], seen: Collection[int], asked: Collection[int]
    ) -> tuple[Ints, dict[int, slice]]:
        """The slots, and where each of the `asked` nodes' posteriors lies in a row of the output.

        `columns` gives discrete nodes' rows of the codes. The leaves in `seen` have likelihoods, in order.
        """
        layout, inputs, places, out = self.layout, [], {}, 0
        seen, asked = set(seen), set(asked)
        for k, v in enumerate([*self.open_leaves, *self._indicated]):
            column = columns.get(self._copied[v], -1) if k >= len(self.open_leaves) else -1
            inputs.append((column, v in seen, out if v in asked else -1))
            if v in asked:
                places[v] = slice(out, out + layout.sizes[k] // layout.lanes)
                out = places[v].stop
        return layout.slots(inputs), places

    def closed_families(self, columns: Mapping[int, int]) -> Families:
        factors = self.factors
        return families(
            [(columns[v], factors.cards[v], 0) for v in factors.scopes[k]] for k in self.closed_tables
        )
