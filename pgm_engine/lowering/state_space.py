"""Which nodes of a dynamic network make up a linear state-space model, and where each one's columns lie.

The *state* is the Gaussian parents that are not wholly seen, with as many past steps as arcs reach. The
*sensors* are their other Gaussian children, and those of them that have some data. Any other numeric parent
of these is an input, and a discrete one is a *switch*. The other nodes form a model of their own, the `rest`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from pgm_engine.cpds import CPD, Gaussian
from pgm_engine.cpds.families.gaussian.estimation import as_matrices, square_root
from pgm_engine.cpds.regression import without_covariates
from pgm_engine.data.dataset import Dataset
from pgm_engine.errors import ModelError
from pgm_engine.lowering.blocks import gaussian_arcs, is_gaussian
from pgm_engine.model import DynamicNetwork, Model, Node
from pgm_engine.model.node import Parent

MIXTURE = "\0mixture"
"""A leaf of the `rest`, which holds the Gaussians' likelihood in each joint state of the static switches."""


class Gaps(NamedTuple):
    """What some data lacks."""

    unseen: frozenset[str]
    """The variables that are missing in some row."""
    absent: frozenset[str]
    """Those that have no column."""

    @classmethod
    def of(cls, model: Model, data: Dataset | None = None) -> Gaps:
        """Without data, just the hidden nodes are missing."""
        if data is None:
            hidden = frozenset(name for name, node in model.nodes.items() if not node.observed)
            return cls(hidden, hidden)
        absent = frozenset(model.nodes.keys() - data.columns.keys() - data.values.keys())
        parents = model.derived(gaussian_parents) - absent
        return cls(absent.union(data.gappy, (v for v in parents if np.isnan(data.values[v]).any())), absent)


def gaussian_parents(model: Model) -> frozenset[str]:
    """In a dynamic network, the Gaussians with a Gaussian child. Get it with `model.derived`."""
    return frozenset(dict(model.derived(gaussian_arcs)) if isinstance(model, DynamicNetwork) else ())


def singular(model: Model) -> frozenset[str]:
    """In a dynamic network, the Gaussians with a variance of 0. Get it with `model.derived`."""
    nodes = model.nodes.values() if isinstance(model, DynamicNetwork) else ()
    return frozenset(n.name for n in nodes for cpd in (n.cpd, n.cpd.first) if getattr(cpd, "singular", False))


class StateSpace:
    """Get it with `state_space`.

    Positions are in (1, x[t-1], x[t], y[t], u[t], state noise, observation noise), as the engine has them.
    """

    def __init__(self, model: DynamicNetwork, gaps: Gaps, do: frozenset[str]) -> None:
        model.require_states()
        self.model, self.gaps, self.do, nodes = model, gaps, do, model.nodes
        self.parents = parents = model.derived(gaussian_parents)
        state = parents & gaps.unseen
        # A variance of 0 has no density for a discrete engine to read.
        state |= {v for v in model.derived(singular) if state.isdisjoint(p.name for p in nodes[v].parents)}
        state = state or parents
        self.nodes = {
            name: node
            for name in model.order
            if is_gaussian(node := nodes[name])
            and (name in state or any(p.name in state for p in node.numeric_parents))
        }
        """The Gaussians, with each after its parents in the same step."""
        depth = {name: 1 for name in self.nodes if name in state}
        for node in self.nodes.values():
            for p in (p for p in node.numeric_parents if p.name in state):
                # A sensor reads only x[t], so that must reach one step further back for it.
                depth[p.name] = max(depth[p.name], p.lag + (node.name not in state))
        self.x, self.states = self._laid_out(Parent(v, lag) for v in depth for lag in range(depth[v]))
        sensors = [v for v in self.nodes if v not in state or v not in gaps.absent] or list(depth)[:1]
        self.y, self.sensors = self._laid_out(map(Parent, sensors))
        inputs = [p for node in self.nodes.values() for p in node.numeric_parents if p.name not in state]
        inputs += [Parent(v) for v, node in self.nodes.items() if node.starts_given or v in do]
        self.u, self.inputs = self._laid_out(dict.fromkeys(inputs))
        ends = np.cumsum([0, 1, self.states, self.states, self.sensors, self.inputs]).tolist()
        _, self.before, self.now, _, self.given, self.noise = ends
        """Where the parts begin."""
        self.lags = sorted({node.lag for node in self.nodes.values()} - {0})
        """The steps at which some node leaves its `initial` behind."""
        switches = list(dict.fromkeys(p for node in self.nodes.values() for p in node.discrete_parents))
        switches = [p for p in switches if len(nodes[p.name].states) > 1]
        self.mixed = [
            p
            for p in switches
            if nodes[p.name].static and nodes[p.name].role == "chance" and p in gaps.unseen
        ]
        """The static switches, whose joint states are the components of a mixture."""
        self.shape = tuple(len(nodes[p].states) for p in self.mixed)
        self.components = math.prod(self.shape)
        self.switches = [p for p in switches if p not in self.mixed]
        """The others, which the data must give."""

    def _laid_out(self, variables: Iterable[Parent]) -> tuple[dict[str, range], int]:
        places, size = dict[str, range](), 0
        for v in variables:
            places[v] = range(size, size := size + len(self.model.nodes[v.name].data_columns))
        return places, size

    def own(self, name: str) -> slice:
        """A node's columns among the states and then the sensors."""
        place, start = (self.x[name], 0) if name in self.x else (self.y[name], self.states)
        return slice(start + place.start, start + place.stop)

    def covariates(self, name: str, first: bool = False) -> list[int]:
        """The positions of a node's numeric parents, or of those that its `initial` may have."""
        positions: list[int] = []
        for p in (p for p in self.nodes[name].numeric_parents if not (first and p.lag)):
            if p.name not in self.x:
                positions += (self.given + j for j in self.u[p])
            elif p.lag and name in self.x:
                positions += (self.before + j for j in self.x[Parent(p.name, p.lag - 1)])
            else:
                positions += (self.now + j for j in self.x[p])
        return positions

    @cached_property
    def rest(self) -> DynamicNetwork | None:
        """The other chance nodes. To them the Gaussians are inputs."""
        nodes = self.model.nodes
        # A switch has no children there, but a path must give it a state, as it does a hidden node.
        switches = {p.name for node in self.nodes.values() for p in node.discrete_parents} & self.gaps.unseen
        rest = {
            name: replace(node, same_as=None, hidden=node.hidden or name in switches)
            for name, node in nodes.items()
            if name not in self.nodes and node.role == "chance"
        }
        for name in [p.name for node in rest.values() for p in node.parents if p.name not in rest]:
            given = Node(name, (), (), Gaussian.read({}, (), nodes[name].columns), nodes[name].columns)
            rest[name] = replace(given, role="input") if name in self.nodes else nodes[name]
        if self.mixed:
            rest[MIXTURE] = Node(MIXTURE, (), tuple(self.mixed), Gaussian())
        return DynamicNetwork.unchecked(rest) if rest else None

    @cached_property
    def unseen_switches(self) -> list[Parent]:
        """Those that may change from step to step, and that are missing in some."""
        nodes, unseen = self.model.nodes, self.gaps.unseen
        return [p for p in self.switches if p.name in unseen and nodes[p.name].role == "chance"]

    def require_tractable(self) -> None:
        """Refuse a model whose posterior is no Gaussian, nor a mixture of a few."""
        absent = self.gaps.absent
        for switch in (p for p in self.unseen_switches if p.name in absent):
            raise ModelError(self.switch_fault(switch, "is hidden"))
        for name, node in self.model.nodes.items():
            for p in node.numeric_parents if name not in self.nodes and name not in absent else ():
                if p.name in self.x and p.name in absent:
                    raise ModelError(
                        f"{name!r} is an observed {node.cpd.type} node, and its parent {p.name!r} is a "
                        f"hidden Gaussian, whose posterior then has no exact form. Make {name!r} Gaussian, "
                        f"perhaps of transformed values; or give {p.name!r} states; or for a short "
                        "sequence, query unroll(model, steps) by likelihood weighting"
                    )
        # A probability outweighs any density, but the filters do not count the values that they imply.
        for name in self.nodes if self.mixed and self.model.derived(singular) - absent else ():
            node = self.nodes[name]
            static = next((p.name for p in self.mixed if p in node.parents), None)
            if static and (_ranks_differ(node.cpd) or _ranks_differ(node.cpd.first)):
                raise ModelError(
                    f"{static!r} is not always seen, and it decides whether {name!r} has a variance of 0, so "
                    "some of its states may imply values to which the others only give a density. Give "
                    f"{static!r}, or give {name!r} some variance in every state; or for a short sequence, "
                    "query unroll(model, steps)"
                )

    def switch_fault(self, switch: Parent, lack: str) -> str:
        child = next(name for name, node in self.nodes.items() if switch in node.parents)
        return (
            f"{switch.name!r} {lack}, and it switches {child!r}, among Gaussians that are not all seen. An "
            f"exact answer would need a Gaussian for each path of {switch.name!r}. Give it at every step, or "
            "make it static; or for a short sequence, query unroll(model, steps)"
        )


def _ranks_differ(cpd: CPD | None) -> bool:
    """Whether a Gaussian has more directions without variance in some configurations than in others."""
    base = cpd and without_covariates(cpd)
    if not (isinstance(base, Gaussian) and base.singular):
        return False
    return bool(np.ptp(square_root(as_matrices(base.spreads)).any(axis=1).sum(axis=1)))


def state_space(model: Model, gaps: Gaps, do: Iterable[str] = ()) -> StateSpace:
    """The nodes in `do` are set by an intervention. A model keeps its last few layouts."""
    return model.derived(_layouts)(gaps, frozenset(do))


def _layouts(model: DynamicNetwork) -> Callable[[Gaps, frozenset[str]], StateSpace]:
    return lru_cache(maxsize=8)(partial(StateSpace, model))
