"""When a model takes the Kalman engine, and what it costs there."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from pgm_engine.cpds import CPD
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import ModelError
from pgm_engine.inference.dynamic.kalman import KALMAN, Choose, KalmanEngine
from pgm_engine.inference.dynamic.memory import Footprint
from pgm_engine.lowering.state_space import Gaps, gaussian_parents, singular, state_space
from pgm_engine.model import Model


def needs_kalman(model: Model, data: Dataset | None) -> bool:
    """Whether only it can answer: for a variance of 0, or a hidden Gaussian parent with data below it."""
    if model.derived(singular):
        return True
    if not (parents := model.derived(gaussian_parents)):
        return False
    seen = [v for v, node in model.nodes.items() if (node.observed if data is None else data.has(v))]
    return not parents.difference(seen).isdisjoint(model.ancestors(seen))


def suits_kalman(model: Model, data: Dataset | None, open_ended: bool) -> bool:
    """Whether Gaussian parents have gaps that it can bridge. If it cannot, a discrete engine names them.

    If the data is `open_ended`, any value may yet be missing.
    """
    if not (parents := model.derived(gaussian_parents)):
        return False
    gaps = Gaps.of(model, data)
    if open_ended:
        space = state_space(model, gaps._replace(unseen=frozenset(model.nodes)))
        arcs = ((p.name, name) for name, node in model.nodes.items() for p in node.numeric_parents)
        outside = (v for v, child in arcs if v not in space.nodes or child not in space.nodes)
        if not space.unseen_switches and all(model.nodes[v].role == "input" for v in outside):
            return True
    return bool(parents & gaps.unseen) and not state_space(model, gaps).unseen_switches


def tracks_stream(model: Model) -> bool:
    """Whether it can follow a stream for as long as that gives the nodes that are not hidden."""
    return bool(model.derived(gaussian_parents)) and not state_space(model, Gaps.of(model)).unseen_switches


class KalmanForm:
    """Which nodes are in the state depends on the data. Its sizes are for data that lacks the hidden ones."""

    name = KALMAN
    learns = True

    def __init__(self, model: Model, choose: Choose) -> None:
        if not (model.derived(gaussian_parents) or model.derived(singular)):
            raise ModelError(
                "the kalman engine is for a dynamic network in which a Gaussian has a Gaussian parent"
            )
        self.model, self.choose = model, choose
        self.space = space = state_space(model, Gaps.of(model))
        size = space.states + space.sensors
        self.cost = space.components * (100 + 0.3 * space.states * size**2)
        self.footprint = Footprint(
            8 * size**2, 1, 1, 0, space.sensors, lowered=2 * (space.sensors + space.inputs) + 4
        )

    def bind(self, cpds: Mapping[str, CPD], do: Collection[str] = ()) -> KalmanEngine:
        return KalmanEngine(self.model, self.choose, cpds, do)
