"""A model that is not plain, on either engine: its numbers and its data are lowered on the way in."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.inference.dynamic.base import EVERY, Marginals, Predict, SequenceEngine
from pgm_engine.inference.dynamic.memory import Room
from pgm_engine.lowering.covariates import values_of
from pgm_engine.lowering.givens import with_static_inputs
from pgm_engine.lowering.leaf import Leaf
from pgm_engine.lowering.plain import plain, plain_data
from pgm_engine.model import Model
from pgm_engine.model.node import FIRST

if TYPE_CHECKING:
    from pgm_engine.inference.dynamic.choice import Form


class LoweredForm:
    """The form of the plain model, under the original's names."""

    def __init__(self, model: Model, inner: Form) -> None:
        self.model, self.inner = model, inner
        self.name, self.cost, self.learns = inner.name, inner.cost, inner.learns
        self.states = getattr(inner, "states", 0)
        self.footprint = inner.footprint._replace(
            lowered=2 * inner.footprint.columns + 4 + len(model.nodes) // 8
        )

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> LoweredEngine:
        return LoweredEngine(self.model, self.inner.bind(self.model.derived(plain).lower(cpds), do), do)


class LoweredEngine(SequenceEngine):
    """A given value may be missing, until an answer that depends on it is asked for.

    In a stream, the data's first `since` rows are the steps that the newest one looks back on.
    """

    looks_back = True

    def __init__(self, model: Model, inner: SequenceEngine, cut: Collection[str], since: int = 0) -> None:
        self.model, self.inner, self.cut = model, inner, cut
        self._plain = partial(plain_data, model, cut=cut, since=since)
        vars(self)["name"] = inner.name
        self.leaves = {
            name: _LoweredLeaf(node, node.cpd, model=model, plain=self._plain, inner=inner.leaves.get(name))
            for name, node in model.nodes.items()
            if name in inner.leaves or not node.discrete
        }

    def within(self, room: Room) -> Self:
        engine = super().within(room)
        engine.inner = self.inner.within(room)
        return engine

    def streaming(self, cut: Collection[str], since: int) -> LoweredEngine:
        return LoweredEngine(self.model, self.inner, cut, since)

    def lower(self, data: Dataset, asked: Collection[str] = ()) -> Dataset:
        """The data for the inner engine, for an answer about some variables at every step."""
        return self._plain(data, dict.fromkeys(asked, EVERY))

    @property
    def on_paths(self) -> list[str]:
        """The variables that a path gives."""
        return [v for v, node in self.model.nodes.items() if v not in self.leaves and node.role == "chance"]

    def score(self, data: Dataset) -> Floats:
        return self.inner.score(self.lower(data))

    def marginals(self, data: Dataset, smooth: bool) -> tuple[Floats, Marginals]:
        log_p, inner = self.inner.marginals(self.lower(data), smooth)
        return log_p, self._marginals(data, inner, len(data))

    def predictions(self, data: Dataset) -> tuple[Floats, Predict]:
        lowered = self.lower(data)
        log_p, predict = self.inner.predictions(lowered)
        # Beside the model's own variables, the data has what makes its tables and its first steps.
        helpers = [name for name in lowered.values if name.removesuffix(FIRST) not in self.model.nodes]
        return log_p, lambda known: predict(
            None if known is None else [*known, *(name + FIRST for name in known), *helpers]
        )

    def require_givens(self, data: Dataset, asked: Mapping[str, Ints]) -> None:
        plain_data(self.model, data, asked, self.cut)

    def paths(
        self, data: Dataset, draws: int = 1, rng: np.random.Generator | None = None
    ) -> tuple[Floats, dict[str, Ints]]:
        log_p, codes = self.inner.paths(self.lower(data, self.on_paths), draws, rng)
        return log_p, {name: codes[name] for name in self.on_paths}

    def advance(self, step: Dataset, log_belief: Floats | None) -> tuple[float, Floats, Marginals]:
        """The step is the last row. It must have the givens of all that the belief passes on."""
        interface = getattr(self.model, "interface", ())
        lowered = self.lower(step, [name for name in self.on_paths if name in interface])
        newest = replace(lowered.take(np.array([len(step) - 1])), bounds=np.arange(2))
        log_p, belief, inner = self.inner.advance(newest, log_belief)
        return log_p, belief, self._marginals(step, inner, 1)

    def _marginals(self, data: Dataset, inner: Marginals, rows: int) -> Marginals:
        def marginals(name: str) -> Floats:
            if name not in self.leaves:
                self.lower(data, [name])
            return inner(name) if name not in self.leaves or name in self.inner.leaves else np.ones((rows, 1))

        return marginals


@dataclass(frozen=True)
class _LoweredLeaf(Leaf):
    """A leaf of the plain model, or without an `inner` one a numeric input."""

    model: Any = None
    plain: Any = None
    inner: Leaf | None = None

    def answer(self, data: Dataset, rows: slice | Ints, initial_rows: Ints, weights: Floats) -> Floats:
        if self.inner is None:
            values = values_of(self.node, with_static_inputs(self.model, data))[rows]
            return np.hstack([values, 0 * values])
        return self.inner.answer(self.plain(data, {self.node.name: rows}), rows, initial_rows, weights)
