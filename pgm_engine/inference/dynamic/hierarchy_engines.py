"""A hierarchical HMM on each engine: flat on the chain, or layered on the junction tree.

Its CPDs are `MACHINE.start`, `MACHINE.next` (with the exits in the last column) and `MACHINE.OBSERVATION`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from pgm_engine.arrays import MISSING, Floats, Ints
from pgm_engine.cpds import CPD
from pgm_engine.cpds.base import stack
from pgm_engine.data.dataset import Dataset
from pgm_engine.engines.chain.engine import Chain
from pgm_engine.engines.chain.transitions import sparse_cost
from pgm_engine.inference.dynamic.base import Marginals, Predict, SequenceEngine, closed
from pgm_engine.inference.dynamic.flat_engine import FlatEngine, View
from pgm_engine.inference.dynamic.memory import Footprint, Room
from pgm_engine.inference.dynamic.slice_engine import SlicePlan
from pgm_engine.lowering.expansion import Expansion
from pgm_engine.lowering.leaf import Leaf
from pgm_engine.lowering.two_slice import TwoSlice
from pgm_engine.model import DynamicNetwork, HierarchicalHMM
from pgm_engine.model.hierarchical import BYTES_PER_FLAT_STATE, STATE
from pgm_engine.model.layered import emitter_rows, layered_network, layered_outline


class FlatHierarchy:
    """The shapes of the flat form."""

    name = "hmm"
    learns = True

    def __init__(self, model: HierarchicalHMM) -> None:
        self.model = model
        self.states = model.flat_size
        copies = [(model.copies[name], machine) for name, machine in model.machines.items()]
        arcs = sum(count * int(m.may_move.sum() + m.may_start.sum()) for count, m in copies)
        rows = sum(count * (2 * len(m.states) - len(m.emitters)) for count, m in copies)
        cells = sum(m.may_move.size for m in model.machines.values())
        own = 200 * arcs + 32 * cells + (BYTES_PER_FLAT_STATE + 60 * len(model.levels)) * self.states
        self.footprint = Footprint(
            own, self.states, self.states, arcs + cells, len(model.levels)
        ).with_leaves((node, len(model.emitters)) for node in model.observations.values())
        self.cost = 2 * sparse_cost(min(rows, 1e300), min(arcs, 1e300))
        """Rough nanoseconds to smooth one step."""

    @cached_property
    def views(self) -> dict[str, View]:
        model, positions = self.model, self.model.derived(Expansion).positions
        views = {STATE: View.of(np.arange(self.states), self.states)}
        views |= {
            name: View.of(codes, len(labels))
            for (name, labels), codes in zip(model.level_labels.items(), positions, strict=True)
        }
        emitters = np.array(emitter_rows(model, model.levels[-1]))[positions[-1]]
        return views | dict.fromkeys(model.observations, View.of(emitters, len(model.emitters)))

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> FlatHierarchyEngine:
        return FlatHierarchyEngine(self, cpds)


class FlatHierarchyEngine(FlatEngine):
    def __init__(self, form: FlatHierarchy, cpds: Mapping[str, CPD]) -> None:
        model = self.model = form.model
        flat = self.expansion = model.derived(Expansion)
        logs = self.logs = flat.cells.logs(cpds)
        chain = Chain(
            logs[flat.starts].sum(axis=0),
            flat.arcs(logs),
            logs[flat.exits].sum(axis=0) if model.finite else None,
        )
        emitting = [name for name, machine in model.machines.items() if machine.emitters]
        leaves = {
            name: Leaf(node, cpds.get(name) or stack([cpds[f"{m}.{name}"] for m in emitting]))
            for name, node in model.observations.items()
        }
        super().__init__(chain, form.views, leaves)
        self._summed = cache(lambda: Chain(chain.log_start, flat.summed_arcs(logs), chain.log_end))

    @property
    def best_path_chain(self) -> Chain:
        """Routes that join the same two flat states are summed, where `chain` would take the best."""
        return self._summed().within(self.room.tasks) if self.model.derived(summed_pairs) else self.chain

    def log_moves(self) -> Floats:
        sources, targets, sums = self.expansion.join_routes(self.logs)
        matrix = np.full((self.chain.states, self.chain.states), -np.inf)
        matrix[sources, targets] = sums
        return matrix

    def hidden_statistics(self, starts: Floats, moves: Floats, ends: Floats) -> dict[str, Floats]:
        flat = self.expansion
        return flat.cells.statistics(
            (flat.starts, starts), (flat.arc_cells, moves), (flat.exits, ends * self.model.finite)
        )

    def expect(self, data: Dataset) -> tuple[Floats, dict[str, Floats]]:
        log_p, statistics = super().expect(data)
        return log_p, _by_machine(self.model, statistics)


def summed_pairs(model: HierarchicalHMM) -> int:
    """At most how many pairs of flat states are joined by several routes."""
    sizes, pairs = model.flat_sizes, dict[str, int]()
    for name in model.order:
        machine = model.machines[name]
        pairs[name] = sum(
            sizes[c] ** 2 if machine.may_move[k, k] else pairs[c] for k, c in enumerate(machine.calls) if c
        )
    return pairs[model.root]


def least_layered_cost(model: HierarchicalHMM) -> int:
    """A floor on `LayeredPlan.cost`, with no planning: a step reads each level's table, and their joint."""
    sizes = [len(level) for level in model.levels]
    tables = sum(2 * above * n * n for above, n in zip([1, *sizes], sizes, strict=False))
    return tables + 10 * math.prod(sizes)


class LayeredPlan:
    """The shapes of the layered form: the plan of the dynamic network that `to_dbn` gives."""

    name = "junction_tree"
    learns = False

    def __init__(self, model: HierarchicalHMM) -> None:
        self.model, outline = model, DynamicNetwork(layered_outline(model))
        index = outline.derived(TwoSlice).index
        joints = {STATE: tuple(index[name] for name in model.level_labels)}
        self.plan = SlicePlan(outline, joints, effort=1)  # a ladder of levels leaves little to search for
        self.cost, inner = self.plan.cost, self.plan.footprint
        more = 32 * self.plan.layout.table_cells + model.derived(FlatHierarchy).footprint.bytes
        self.footprint = inner._replace(bytes=inner.bytes + more)

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> LayeredEngine:
        return LayeredEngine(self, cpds)


class LayeredEngine(SequenceEngine):
    name = "junction_tree"

    def __init__(self, form: LayeredPlan, cpds: Mapping[str, CPD]) -> None:
        model = self.model = form.model.with_parameters(cpds)
        self.network = layered_network(model)
        self.inner = form.plan.bind(self.network.keyed_cpds)
        self.leaves, self.shape = self.inner.leaves, [len(level) for level in model.levels]
        positions = form.model.derived(Expansion).positions
        self.cells = np.asarray(np.ravel_multi_index(tuple(positions), self.shape))
        """Each flat state's cell in the joint table of the levels."""

    def within(self, room: Room) -> Self:
        engine = super().within(room)
        engine.inner = self.inner.within(room)
        return engine

    def score(self, data: Dataset) -> Floats:
        return self.inner.score(self._layered(data, True))

    def marginals(self, data: Dataset, smooth: bool) -> tuple[Floats, Marginals]:
        log_p, marginals = self.inner.marginals(self._layered(data, smooth), smooth)
        return log_p, self._flattened(marginals)

    def predictions(self, data: Dataset) -> tuple[Floats, Predict]:
        return self.inner.predictions(self._layered(data, False))

    def paths(
        self, data: Dataset, draws: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, dict[str, Ints]]:
        """Drawn paths only: a maximum here would run over the finish nodes too, which is a parse."""
        assert rng is not None
        log_p, codes = self.inner.paths(self._layered(data, True), draws, rng)
        levels = {name: codes[name] for name in self.model.level_labels}
        flat = np.zeros(math.prod(self.shape), dtype=np.int32)
        flat[self.cells] = np.arange(len(self.cells))
        return log_p, {STATE: flat[np.ravel_multi_index(tuple(levels.values()), self.shape)], **levels}

    def advance(self, step: Dataset, log_belief: Floats | None) -> tuple[float, Floats, Marginals]:
        log_p, belief, marginals = self.inner.advance(self._layered(step, False), log_belief)
        return log_p, belief, self._flattened(marginals)

    def _layered(self, data: Dataset, whole: bool) -> Dataset:
        if STATE in data.columns:
            data = data.with_columns({STATE: np.append(self.cells, MISSING)[data.column(STATE)]})
        if STATE in data.soft:
            weights = np.full((len(data), math.prod(self.shape)), -np.inf)
            weights[:, self.cells] = data.soft[STATE]
            data = replace(data, soft=data.soft | {STATE: weights})
        return closed(self.network, data) if whole else data

    def _flattened(self, marginals: Marginals) -> Marginals:
        return lambda name: marginals(name)[:, self.cells] if name == STATE else marginals(name)


def _by_machine(model: HierarchicalHMM, statistics: dict[str, Floats]) -> dict[str, Floats]:
    """With each observation's statistics also cut up among the machines that emit it."""
    if not statistics:  # some sequence was impossible
        return statistics
    for name in model.observations:
        pooled, start = statistics[name], 0
        for key, machine in model.machines.items():
            statistics[f"{key}.{name}"] = pooled[start : start + len(machine.emitters)]
            start += len(machine.emitters)
    return statistics
