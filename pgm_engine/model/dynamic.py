"""Dynamic Bayesian networks, of which an HMM is the smallest."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from pgm_engine.documents.nesting import Axis
from pgm_engine.errors import ModelError, whole_number, wrong_kind
from pgm_engine.model.base import Model, require_model
from pgm_engine.model.network import DirectedModel, Network
from pgm_engine.model.node import Node, Parent
from pgm_engine.resources import require_memory

_BYTES_PER_NODE = 2000


class DynamicNetwork(DirectedModel):
    """One step of a network that repeats, with arcs inside the step and from the step before.

    Args:
        nodes: {name: its fields}, as under `nodes` in a model file. A parent in the step before is
            `name@t-1`.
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
        parents = {parent for node in self.nodes.values() for parent in node.parents}
        return tuple(
            name
            for name, node in self.nodes.items()
            if node.static or node.ends or Parent(name, 1) in parents
        )

    @cached_property
    def ending(self) -> Node | None:
        return next((node for node in self.nodes.values() if node.ends), None)


def unroll(model: Model, steps: int) -> Network:
    """The ordinary network of the first `steps` steps, with nodes `rain@0`, `rain@1`, ...

    A static node appears once, under its plain name.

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
    require_memory(steps * len(model.nodes) * _BYTES_PER_NODE, None, f"unrolling {steps:,} steps")

    def at(name: str, step: int) -> str:
        return name if model.nodes[name].static else f"{name}@{step}"

    later = {name: cpd.replace(first=None) for name, cpd in model.cpds.items()}
    nodes: dict[str, Node] = {}
    for step in range(steps):
        for node in model.nodes.values():
            if step and node.static:
                continue
            name = at(node.name, step)
            if name in nodes:
                raise ModelError(f"unrolling would make two nodes named {name!r}")
            first = node.cpd.first if step == 0 else None
            parents = {Parent(at(p.name, step - p.lag)): p.name for p in node.parents if p.lag <= step}
            nodes[name] = replace(
                node,
                name=name,
                parents=tuple(parents),
                axes=tuple([Axis(parent, model.states[source]) for parent, source in parents.items()]),
                cpd=first or later[node.name],
                columns=tuple(f"{column}@{step}" for column in node.columns),
                prior=None if first and not isinstance(node.prior, float) else node.prior,
                static=False,
                ends=None,
                same_as=None,
            )
    return Network(nodes, name=model.name, description=model.description)
