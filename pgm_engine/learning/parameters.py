"""A model as a list of parameters to learn, and the model that their values make."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.model.nesting import Axis, check_size
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import FIRST
from pgm_engine.model.nodes import parent_axes


@dataclass
class Parameter:
    """One CPD to learn. An engine knows it under each of its `sites`, whose statistics are pooled."""

    key: str
    owner: str
    """The name under which a prior may be given for it, along with the owner's other parameters."""
    given: CPD
    parents: list[Axis]
    own: tuple[str, ...]
    """A table's states, or a continuous node's columns."""
    variables: list[str]
    """The variables whose values it describes."""
    sites: list[str] = field(default_factory=list)
    fixed: bool = False
    own_prior: float | Floats | None = None
    allowed: Flags | None = None
    """For a table that is not given, the cells that may be above zero, if not all."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the parents' axes."""
        return tuple(len(axis.labels) for axis in self.parents)

    @property
    def labels(self) -> tuple[tuple[str, ...], ...]:
        """Along the parents' axes, and along a table's own."""
        parents = tuple(axis.labels for axis in self.parents)
        return (*parents, self.own) if isinstance(self.given, Table) else parents

    @property
    def support(self) -> Flags:
        """The cells of a table that are not structural zeros."""
        if isinstance(self.given, Table) and self.given.complete:
            return np.asarray(self.given.table > 0)
        return np.ones((*self.shape, len(self.own)), dtype=bool) if self.allowed is None else self.allowed

    def forgotten(self, names: Iterable[str]) -> Parameter:
        """Without the named numbers that the model gave, unless they are fixed."""
        return self if self.fixed else replace(self, given=replace(self.given, **dict.fromkeys(names)))


def node_parameters(model: DirectedModel) -> list[Parameter]:
    """A parameter for each node that is not the same as another, and one more for a step 0 of its own."""
    found: dict[str, Parameter] = {}
    for node in model.nodes.values():
        source = model.nodes[node.same_as or node.name]
        cpds = {"": source.cpd}
        if source.cpd.first:
            cpds = {"": replace(source.cpd, first=None), FIRST: source.cpd.first}
        for suffix, cpd in cpds.items():
            key, parents = source.name + suffix, parent_axes(source, model.nodes, first=bool(suffix))
            if key not in found:
                prior = source.prior if not suffix or isinstance(source.prior, float) else None
                found[key] = Parameter(
                    key, source.name, cpd, parents, source.states or source.data_columns, [], own_prior=prior
                )
                check_size(f"node {source.name!r}", [*found[key].shape, len(found[key].own)])
            found[key].variables.append(node.name)
            found[key].sites.append(node.name + suffix)
            found[key].fixed |= node.fixed
    check_size("the model", [sum(int(np.prod(p.shape)) * len(p.own) for p in found.values())])
    return list(found.values())


def with_cpds(model: DirectedModel, cpds: Mapping[str, CPD]) -> DirectedModel:
    """The model with the CPDs that `node_parameters` lists."""
    nodes = dict(model.nodes)
    for name, node in model.nodes.items():
        if not node.same_as:
            nodes[name] = replace(
                node, cpd=replace(cpds[name], first=cpds[name + FIRST]) if node.cpd.first else cpds[name]
            )
    return type(model)(nodes, name=model.name, description=model.description)
