"""What exact inference on a network will cost."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pgm_engine.graph.junction import junction_tree
from pgm_engine.graph.moral import join_scopes
from pgm_engine.graph.triangulation import eliminate
from pgm_engine.lowering.blocks import Block, find_blocks, gaussian_arcs
from pgm_engine.lowering.factors import Factors
from pgm_engine.model import Model, Network
from pgm_engine.model.diagram import chance_network
from pgm_engine.resources import format_bytes

if TYPE_CHECKING:
    import networkx as nx


class BlockPlan(NamedTuple):
    """Gaussians that are solved together, once for each joint state of their discrete parents."""

    nodes: tuple[str, ...]
    parents: tuple[str, ...]
    components: int
    """The number of those states."""
    widest: int
    """The columns of its largest clique."""


@dataclass(frozen=True, eq=False)
class Plan:
    """The triangulation on which a network's queries run. Continuous leaves are in no clique.

    A noisy node has helpers: `fever#2` is the strongest result of the leak and two of its causes.
    """

    order: tuple[str, ...]
    """The elimination order."""
    cliques: tuple[frozenset[str], ...]
    """The maximal cliques."""
    clique_cells: tuple[int, ...]
    bytes: int
    """The memory that one running query needs. Only messages are stored, never whole cliques."""
    blocks: tuple[BlockPlan, ...] = ()
    """The Gaussians that arcs join, as they are solved when none is observed."""

    @property
    def cells(self) -> int:
        """Table cells, summed over the maximal cliques."""
        return sum(self.clique_cells)

    @cached_property
    def tree(self) -> nx.Graph:
        """The junction tree, whose nodes are the cliques."""
        return junction_tree(self.cliques)

    def __repr__(self) -> str:
        gaussians = sum(len(block.nodes) for block in self.blocks)
        more = f"{gaussians:,} linked Gaussians, " * bool(gaussians)
        return f"<Plan: {len(self.cliques)} cliques, {self.cells:,} cells, {more}{format_bytes(self.bytes)}>"


def plan(model: Model) -> Any:
    """What inference on a model will cost. It needs no parameters, and allocates no table.

    Args:
        model: A model of any kind.

    Returns:
        For a network a `Plan`, with the elimination `order`, the `cliques` and the `bytes` of queries on the
        whole. For a dynamic or hierarchical model a `SequencePlan`, with each engine's cost and the choice.

    Raises:
        ModelError: A node's states are not known.
        TooLargeError: The model is too wide to plan for.

    >>> import pgm_engine as pgm
    >>> pgm.plan(pgm.example("asia")).cells
    40
    """
    if (model := chance_network(model)).sequential:
        from pgm_engine.inference.dynamic.choice import sequence_plan

        return sequence_plan(model)
    factors, blocks = model.derived(Factors), tuple[Block, ...]()
    if isinstance(model, Network) and (arcs := model.derived(gaussian_arcs)):
        blocks = find_blocks(model, arcs, (), ())
        inside = {name for block in blocks for name in block.members}
        outline = {name: node for name, node in model.nodes.items() if name not in inside}
        outline |= {block.name: block.nodes(model.nodes[block.name], {})[0] for block in blocks}
        factors = Factors(Network.unchecked(outline, (name for name in model.order if name in outline)))
    whole, names = factors.whole(), [node.name for node in factors.nodes]
    names += (f"{names[v]}#{k}" for v, causes in whole.chains.orders.items() for k in range(len(causes)))
    cards, likelihoods, scopes, *_ = whole.shapes
    order = whole.order
    # A variable with one possible state indexes nothing, so it can go last at no cost.
    order = [*order, *sorted({v for v, node in enumerate(factors.nodes) if node.states}.difference(order))]
    cliques = eliminate(join_scopes(order, [*scopes, *likelihoods]), order)
    return Plan(
        tuple(names[v] for v in order),
        tuple(frozenset(names[v] for v in clique) for clique in cliques),
        tuple(math.prod(cards[v] for v in clique) for clique in cliques),
        whole.bytes + sum(block.layout.bytes for block in blocks),
        tuple(BlockPlan(block.members, block.axes, block.size, block.layout.widest) for block in blocks),
    )
