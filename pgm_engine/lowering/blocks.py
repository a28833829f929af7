"""A *block* of Gaussians that must be solved together, as one vector-valued leaf of its discrete parents.

Unseen Gaussians join their Gaussian children into blocks, and seen ones cut them apart. The leaf's
likelihood runs the Gaussian engine once for each joint state of those parents, so the discrete engines need
know nothing of it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints, slices
from pgm_engine.cpds import CPD, Gaussian
from pgm_engine.cpds.base import Summary
from pgm_engine.cpds.families.gaussian.estimation import as_matrices
from pgm_engine.cpds.regression.linear import LinearGaussian, gaussian_statistics
from pgm_engine.engines.gaussian.engine import Cases, Engine, Numbers
from pgm_engine.engines.gaussian.layout import JOB, Layout, Shape
from pgm_engine.errors import Argument, TooLargeError, listing
from pgm_engine.graph.union_find import UnionFind
from pgm_engine.lowering.terms import Term
from pgm_engine.model import Node
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import Parent
from pgm_engine.resources import require_memory

MOST_COMPONENTS = 1 << 20
_MOST_WORK = 2e10
"""Of the engine, for all the components of one case."""
_ADVICE = (
    "Observe more of those or of the Gaussians, or ask about fewer. For an estimate, query with ",
    Argument("method", "sampling"),
    ".",
)


def is_gaussian(node: Node) -> bool:
    return node.role == "chance" and isinstance(node.cpd, Gaussian | LinearGaussian)


def is_exact(node: Node) -> bool:
    """Whether it is a Gaussian with a variance of 0, which only a block can score."""
    return isinstance(node.cpd, Gaussian | LinearGaussian) and node.cpd.singular


def gaussian_arcs(model: DirectedModel) -> list[tuple[str, str]]:
    """The (parent, child) pairs of Gaussians. Get them with `model.derived(gaussian_arcs)`."""
    nodes = model.nodes
    return [
        (parent.name, name)
        for name, node in nodes.items()
        for parent in node.numeric_parents
        if is_gaussian(node) and is_gaussian(nodes[parent.name])
    ]


def exact_nodes(model: DirectedModel) -> list[str]:
    """Get them with `model.derived(exact_nodes)`."""
    return [name for name, node in model.nodes.items() if is_exact(node)]


def exact_mixture(blocks: Mapping[str, Block], seen: Iterable[str]) -> str | None:
    """The block, if any, with several components and a `seen` exact function. `blocks` are by member.

    An exact prediction outweighs the other components only if its own is possible, so its values need flags.
    """
    for name in seen:
        if name in blocks and blocks[name].size > 1 and is_exact(blocks[name].source[name]):
            return blocks[name].name
    return None


def find_blocks(
    model: DirectedModel,
    ties: Iterable[Collection[str]],
    known: Collection[str],
    seen: Collection[str],
) -> tuple[Block, ...]:
    """The fewest Gaussians to a block that keep each of the `ties` in one.

    The discrete variables in `known` have a state in every case. Those in `seen` have any evidence.
    """
    nodes, sets = model.nodes, UnionFind()

    def unknown_parents(names: Iterable[str]) -> tuple[str, ...]:
        return tuple({p.name: None for v in names for p in nodes[v].discrete_parents if p not in known})

    for names in ties:
        sets.union(names)
    # An exact prediction outweighs any density, and only one engine can count them across components.
    switched = {sets.find(name) for name in list(sets) if unknown_parents([name])}
    if rivals := [v for v in model.derived(exact_nodes) if v in seen and sets.find(v) in switched]:
        sets.union(rivals)
    groups: dict[str, list[str]] = {}
    for name in model.order if sets else ():
        if name in sets:
            groups.setdefault(sets.find(name), []).append(name)
    return tuple(Block(tuple(group), unknown_parents(group), nodes) for group in groups.values())


@dataclass(unsafe_hash=True)
class Block:
    """The shape of a block, without its numbers. It is also the `Rewrite` of its last member.

    A case's *values* are the columns of its `names`, and then the codes of its `switches`. A flag for each
    component may follow, which is 0 if other evidence rules that out.
    """

    members: tuple[str, ...]
    """Parents first."""
    axes: tuple[str, ...]
    """The discrete parents that may be unseen. Each of their joint states is a *component*."""
    source: Mapping[str, Node] = field(compare=False, repr=False)
    memory_limit: float | None = field(default=None, compare=False)
    """That of the latest job, under which its layout and its engine are made if they are not yet."""

    @property
    def name(self) -> str:
        """The member whose place the leaf takes."""
        return self.members[-1]

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The numeric parents outside it."""
        inside = set(self.members)
        return tuple(
            {p.name: None for v in self.members for p in self.source[v].numeric_parents if p not in inside}
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The engine's nodes."""
        return *self.given, *self.members

    @cached_property
    def switches(self) -> tuple[str, ...]:
        """All its discrete parents, with the `axes` first."""
        parents = (p.name for v in self.members for p in self.source[v].discrete_parents)
        return tuple(dict.fromkeys([*self.axes, *parents]))

    @cached_property
    def spans(self) -> dict[str, slice]:
        """The columns of each of the `names`."""
        sizes = (len(self.source[name].data_columns) for name in self.names)
        return dict(zip(self.names, slices(sizes), strict=True))

    @cached_property
    def size(self) -> int:
        """The number of components."""
        return math.prod(self._cards(self.axes))

    @cached_property
    def layout(self) -> Layout:
        index = {name: v for v, name in enumerate(self.names)}
        shapes = [Shape(len(self.source[name].data_columns), (), 0) for name in self.given]
        for node in map(self.source.__getitem__, self.members):
            count = math.prod(self._cards(node.discrete_parents))
            shapes.append(Shape(len(node.data_columns), [index[p] for p in node.numeric_parents], count))
        return Layout(shapes, self.memory_limit)

    @cached_property
    def states(self) -> Ints:
        """(axes, components)"""
        return np.indices(self._cards(self.axes)).reshape(len(self.axes), self.size)

    @cached_property
    def components(self) -> Ints:
        """(components, nodes) what the axes add to each node's configuration."""
        return self._configurations(self.axes, self.states.T)

    def require(self, memory_limit: float | None) -> float:
        """Refuse a block that costs too much, or return what is left of the limit."""
        self.memory_limit = memory_limit
        if self.size > 1 and (self.size > MOST_COMPONENTS or self.size * self.layout.work > _MOST_WORK):
            raise TooLargeError(
                f"the Gaussian nodes {listing(self.members, 4)} form a mixture with a component for each "
                f"joint state of {listing(self.axes, 6)}, about 1e{math.log10(self.size):.0f} in all. ",
                *_ADVICE,
            )
        each = 8 * (4 + 2 * len(self.axes) + len(self.names) + 3 * self.layout.columns)
        return require_memory(self.layout.bytes + self.size * each, memory_limit, JOB)

    def cases(self, values: Floats) -> tuple[Cases, Flags]:
        """For the engine, with (cases, components) the components that each case allows."""
        columns, axes = self.layout.columns, len(self.axes)
        codes = values[:, columns : columns + len(self.switches)].astype(np.int64)
        flags = values[:, columns + len(self.switches) :]
        allowed = flags > 0 if flags.size else np.ones((len(values), self.size), dtype=bool)
        for own, states in zip(codes.T, self.states, strict=False):
            allowed &= (own[:, None] < 0) | (own[:, None] == states)
        configurations = self._configurations(self.switches[axes:], codes[:, axes:])
        return Cases(values[:, :columns], configurations, self.components), allowed

    def nodes(self, node: Node, nodes: Mapping[str, Node]) -> list[Node]:
        columns = ("",) * (self.spans[self.name].stop + len(self.switches))
        return [Node(self.name, (), tuple(map(Parent, self.axes)), Gaussian(), columns)]

    def lower(self, cpds: dict[str, CPD]) -> None:
        cpds[self.name] = BlockLeaf(self, [cpds.pop(name) for name in self.members])  # type: ignore[assignment]

    def gather(self, statistics: dict[str, Floats], cpds: Mapping[str, CPD]) -> None:
        packed = statistics[self.name]
        for v, name in enumerate(self.members, len(self.given)):
            sums, cpd = self.layout.statistics_of(packed, v), cpds[name]
            statistics[name] = gaussian_statistics(sums, cpd.form) if isinstance(cpd, Gaussian) else sums

    def _cards(self, names: Iterable[str]) -> list[int]:
        return [len(self.source[name].states) for name in names]

    @cached_property
    def _strides(self) -> dict[str, Ints]:
        """For each switch (2, children): those nodes, and what a step of its state adds to their index."""
        strides: dict[str, list[tuple[int, int]]] = {name: [] for name in self.switches}
        for v, name in enumerate(self.members, len(self.given)):
            stride = 1
            for parent in reversed(self.source[name].discrete_parents):
                strides[parent].append((v, stride))
                stride *= len(self.source[parent].states)
        return {name: np.array(pairs).T for name, pairs in strides.items()}

    def _configurations(self, switches: tuple[str, ...], codes: Ints) -> Ints:
        """(any, nodes) from codes (any, switches), or no columns without a switch."""
        index = np.zeros((len(codes), len(self.names) if switches else 0), np.int64)
        for name, own in zip(switches, codes.T, strict=True):
            children, strides = self._strides[name]
            index[:, children] += own[:, None] * strides
        return index


class BlockLeaf(Term):
    """A block with its members' CPDs. Its methods are those of a `Continuous`, about all its columns."""

    parameters: ClassVar[dict[str, Floats]] = {}

    def __init__(self, block: Block, cpds: list[CPD]) -> None:
        self.block = block
        numbers = (np.concatenate(arrays, axis=None) for arrays in zip(*map(_numbers, cpds), strict=True))
        self.engine = Engine(block.layout, Numbers(*numbers), block.memory_limit)

    def log_likelihood(self, values: Floats) -> Floats:
        return self.engine.log_likelihood(*self.block.cases(values))

    def statistics(self, values: Floats, weights: Floats) -> Floats:
        return self.engine.statistics(self.block.cases(values)[0], weights)[1]

    def summary(self, values: Floats, configurations: Ints, weights: Floats) -> Summary:
        """One run of the engine gives both parts of an E-step."""
        cases, allowed = self.block.cases(values)
        cases, shares = cases._replace(values=np.ascontiguousarray(cases.values)), allowed * weights[:, None]

        def expect(leaf: BlockLeaf) -> tuple[float, Floats]:
            log_p, statistics = leaf.engine.statistics(cases, shares)
            return float(weights @ log_p[np.arange(len(log_p)), configurations]), statistics

        return expect

    def mixture(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        return self.engine.moments(self.block.cases(values)[0], weights)[1:]

    def mode(self, values: Floats, configurations: Ints) -> Floats:
        cases = self.block.cases(values)[0].under(configurations)
        return self.engine.moments(cases, variances=False).means


def _numbers(cpd: CPD) -> tuple[Floats, Floats, Floats, Floats]:
    """One node's part of the engine's `Numbers`."""
    base, slopes, origin = cpd, np.empty(0), np.empty(0)
    if isinstance(cpd, LinearGaussian):
        base, slopes, origin = cpd.base, cpd.slopes, cpd.origin
    assert isinstance(base, Gaussian)
    return base.mean, slopes, origin, base.variance if base.form == "scalar" else as_matrices(base.spreads)
