"""Dynamic Bayesian networks, of which an HMM is the smallest."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from pgm_engine.cpds import Gaussian, Table
from pgm_engine.cpds.regression import Regression
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import ModelError, whole_number, wrong_kind
from pgm_engine.model.base import Model, require_model
from pgm_engine.model.network import DirectedModel, Network
from pgm_engine.model.node import Node, Parent
from pgm_engine.resources import require_memory

_BYTES_PER_NODE, _BYTES_PER_REGRESSION, _BYTES_PER_COLUMN = 2000, 2000, 150


class DynamicNetwork(DirectedModel):
    """One step of a network that repeats, with arcs inside the step and from earlier steps.

    Args:
        nodes: {name: its fields}, as under `nodes` in a model file. A parent in the step before is
            `name@t-1`, and one before that `name@t-2`.
        name: The model's name.
        description: A note on the model.

    Raises:
        ModelError: The description is malformed. Its `place` says where.
        TooLargeError: A table has too many cells.
    """

    kind = "dynamic"
    sequential = True

    @cached_property
    def interface(self) -> tuple[str, ...]:
        """The nodes that the next step depends on: its parents, static nodes, and one that can end it all."""
        parents = {parent.name for node in self.nodes.values() for parent in node.parents if parent.lag}
        return tuple(name for name, node in self.nodes.items() if node.static or node.ends or name in parents)

    def ancestry(self, names: Iterable[str]) -> dict[str, Node]:
        """Some nodes and their ancestors in any step, in declared order."""
        found = self.ancestors(names)
        return {name: node for name, node in self.nodes.items() if name in found}

    @cached_property
    def ending(self) -> Node | None:
        return next((node for node in self.nodes.values() if node.ends), None)


def unroll(model: Model, steps: int) -> Network:
    """The ordinary network of the first `steps` steps, with nodes `rain@0`, `rain@1`, ...

    A static node appears once, under its plain name. A step that is taken as given becomes an input.

    Args:
        model: A dynamic network.
        steps: The number of steps.

    Returns:
        A Bayesian network.

    Raises:
        ModelError: The model is of another kind, or two nodes would have one name.
        TooLargeError: So many steps do not fit in memory.
    """
    require_model(model)
    if not isinstance(model, DynamicNetwork):
        advice = "to_dbn makes one" if model.sequential else ""
        raise wrong_kind("unroll", "a dynamic network", model.kind, advice)
    steps = whole_number(steps, "steps", 1)
    require_memory(
        steps * sum(map(_bytes_per_step, model.nodes.values())), None, f"unrolling {steps:,} steps"
    )

    def at(name: str, step: int) -> str:
        return name if model.nodes[name].static else f"{name}@{step}"

    # All the early steps share one CPD, and all the later ones another.
    versions = {v: (_at_step(node, 0), _at_step(node, node.lag)) for v, node in model.nodes.items()}
    nodes: dict[str, Node] = {}
    for step in range(steps):
        for node in model.nodes.values():
            if step and node.static:
                continue
            name = at(node.name, step)
            if name in nodes:
                raise ModelError(f"unrolling would make two nodes named {name!r}")
            own = versions[node.name][step >= node.lag]
            parents = {p: Parent(at(p.name, step - p.lag)) for p in own.parents}
            numeric = {
                p: Axis(parents[p], _columns(model.nodes[p.name], step - p.lag)) for p in own.numeric_parents
            }
            nodes[name] = own.replace(
                name=name,
                parents=tuple(parents.values()),
                numeric_parents=tuple(parents[p] for p in numeric),
                axes=tuple([Axis(parents[p], model.states[p.name]) for p in own.discrete_parents]),
                cpd=own.cpd.renamed(list(numeric.values())) if isinstance(own.cpd, Regression) else own.cpd,
                columns=_columns(node, step),
                static=False,
                ends=None,
                same_as=None,
                label=node.label if node.static or not node.label else f"{node.label}@{step}",
                position=(),
            )
    return Network(nodes, name=model.name, description=model.description)


def _bytes_per_step(node: Node) -> int:
    """Each step has its own names for columns, and its own copy of any coefficients."""
    size = _BYTES_PER_NODE + _BYTES_PER_COLUMN * len(node.columns)
    if isinstance(cpd := node.cpd, Regression):
        size += _BYTES_PER_REGRESSION + _BYTES_PER_COLUMN * len(cpd.origin)
        size += sum(x.nbytes for x in cpd.coefficients.values() if x is not None)
    return size


def _at_step(node: Node, step: int) -> Node:
    """The node with just the parents and the CPD that it has at one step."""
    cpd = node.cpd.plain() if isinstance(node.cpd, StationaryTable) else node.cpd
    if step >= node.lag:
        return node.replace(cpd=cpd.replace(first=None) if cpd.first else cpd)
    if cpd.first is None:
        blank = Table() if node.discrete else Gaussian.read({}, (), node.columns)
        notes: dict[str, Any] = {"description": node.description, "cuts": node.cuts, "bounds": node.bounds}
        return Node(node.name, node.states, (), blank, node.columns, role="input", **notes)
    numeric = tuple(p for p in node.numeric_parents if not p.lag and isinstance(cpd.first, Regression))
    return node.replace(
        parents=tuple(
            p for p in node.parents if not p.lag and (p in numeric or p not in node.numeric_parents)
        ),
        numeric_parents=numeric,
        cpd=cpd.first,
        prior=node.prior if isinstance(node.prior, float) else None,
    )


def _columns(node: Node, step: int) -> tuple[str, ...]:
    return node.columns if node.static else tuple(f"{column}@{step}" for column in node.columns)
