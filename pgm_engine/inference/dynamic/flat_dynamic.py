"""A dynamic network on the HMM fast path: its flat state is the joint value of one step's state nodes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from pgm_engine.arrays import Floats, Ints, configuration_index, log, sum_by
from pgm_engine.cpds import CPD
from pgm_engine.engines.chain.engine import Chain
from pgm_engine.engines.chain.transitions import dense_cost, sparse_cost
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.inference.dynamic.flat_engine import FlatEngine, View
from pgm_engine.inference.dynamic.memory import Footprint
from pgm_engine.lowering.two_slice import Tables, TwoSlice
from pgm_engine.model import DynamicNetwork


class FlatDynamic:
    """The shapes of the flat form. Nothing of the size of the flat state is made until it is used.

    Leaves stay out of the flat state, but a leaf's parent in the step before has to be remembered in it.
    """

    name = "hmm"
    learns = True

    def __init__(self, model: DynamicNetwork) -> None:
        self.slice = step = model.derived(TwoSlice)
        self.remembered = sorted({v for scope in step.leaves.values() for v in scope if v in step.before})
        self.variables = [*range(len(step.state)), *self.remembered]
        self.states = math.prod(step.cards[v] for v in self.variables)
        size, scopes = self.states, step.leaves.items()
        tables = sum(math.prod(step.shape(scope)) for scope in step.scopes)
        own = 64 * size**2 + 40 * size * len(model.nodes) + 8 * tables
        self.footprint = Footprint(own, size, size, size**2 + tables, len(step.state)).with_leaves(
            (model.nodes[name], math.prod(step.shape(scope))) for name, scope in scopes
        )
        states = float(min(self.states, 10**100))
        density = 1 / math.prod(step.cards[v] for v in self.remembered)
        for name in step.state:
            node, table = model.nodes[name], model.cpds[name].table
            if node.static:
                density *= 1 / len(node.states)
            elif table is not None:
                density *= np.count_nonzero(table) / table.size
        sweep = min(dense_cost(states), sparse_cost(states, density * states**2))
        leaves = len(step.leaves)
        emissions = 15 * leaves + ((1 + 0.6 * leaves) * states if leaves > 1 else 0)
        projections = len(step.state) * states if len(self.variables) > 1 else 0
        self.cost = 2 * sweep + emissions + projections
        """Rough nanoseconds to smooth one step."""

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> FlatEngine:
        log_start, log_moves = self.log_weights(self.slice.tables(cpds, do))
        return _Engine(self, Chain(log_start, log_moves), cpds)

    def log_weights(self, tables: Tables) -> tuple[Floats, Floats]:
        """Of the first flat state (states,), and of the moves (states, states)."""
        log_start, log_moves = np.zeros(self.states), np.zeros((self.states, self.states))
        for (rows, columns), initial, later in zip(self._cells, *tables, strict=False):
            log_start += log(initial).ravel()[columns]
            log_moves += log(later).ravel()[rows[:, None] + columns]
        for v in self.remembered:
            log_start[self.codes[v] != 0] = -np.inf
            log_moves[self._codes_before(v)[:, None] != self.codes[v]] = -np.inf
        return log_start, log_moves

    def table_counts(self, starts: Floats, moves: Floats) -> Tables:
        tables = Tables([], [])
        for scope, (rows, columns) in zip(self.slice.scopes, self._cells, strict=True):
            shape = self.slice.shape(scope)
            tables.initial.append(sum_by(columns, starts, shape))
            tables.later.append(sum_by(rows[:, None] + columns, moves, shape))
        return tables

    @cached_property
    def codes(self) -> dict[int, Ints]:
        """(states,) each variable's code in each flat state. The first variable changes slowest."""
        rest, views = np.arange(self.states), {}
        for v in reversed(self.variables):
            rest, views[v] = np.divmod(rest, self.slice.cards[v])
        return views

    @cached_property
    def views(self) -> dict[str, View]:
        step = self.slice
        scopes = {name: (v,) for v, name in enumerate(step.state)} | step.leaves
        return {
            name: View.of(self._index(scope, self.codes), math.prod(step.shape(scope)))
            for name, scope in scopes.items()
        }

    @cached_property
    def _cells(self) -> list[tuple[Ints, Ints]]:
        """For each table, the parts of a move's cell that the old flat state and the new one pick."""
        step = self.slice
        before = {v: self._codes_before(v) for v in step.before}
        now = {v: self.codes[v] for v in range(len(step.state))}
        return [(self._index(scope, before), self._index(scope, now)) for scope in step.scopes]

    def _codes_before(self, v: int) -> Ints:
        return self.codes[self.slice.interface[v - len(self.slice.state)]]

    def _index(self, scope: Scope, codes: Mapping[int, Ints]) -> Ints:
        return configuration_index(self.states, ((codes.get(v, 0), self.slice.cards[v]) for v in scope))


class _Engine(FlatEngine):
    def __init__(self, form: FlatDynamic, chain: Chain, cpds: Mapping[str, CPD]) -> None:
        super().__init__(chain, form.views, form.slice.bind_leaves(cpds))
        self._form = form

    def hidden_statistics(self, starts: Floats, moves: Floats, ends: Floats) -> dict[str, Floats]:
        return self._form.slice.statistics(self._form.table_counts(starts, moves))
