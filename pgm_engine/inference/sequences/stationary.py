"""Where a chain spends its time in the long run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds import Table, stationary
from pgm_engine.data.evidence import Given
from pgm_engine.data.labels import Vocabulary, as_cells
from pgm_engine.errors import Argument, DataError, ModelError, TooLargeError, listing
from pgm_engine.inference.dynamic.choice import choose_engine, require_sequential
from pgm_engine.inference.dynamic.flat_engine import FlatEngine
from pgm_engine.inference.dynamic.lowered import LoweredEngine
from pgm_engine.inference.dynamic.memory import Load
from pgm_engine.inference.sizes import parent_configurations
from pgm_engine.lowering.expansion import PAIR_BYTES
from pgm_engine.lowering.held import held_cpd, read_inputs
from pgm_engine.model import DynamicNetwork, Model
from pgm_engine.model.hierarchical import STATE
from pgm_engine.resources import require_memory

MAX_STATES = 2000
"""The solver's time grows with the cube of the flat states that the chain keeps visiting."""


def stationary_distribution(
    model: Model, node: str | None = None, *, inputs: Given = None, memory_limit: float | None = None
) -> pd.DataFrame:
    """The share of the steps that a chain spends in each state in the long run, and how long it stays.

    Args:
        model: A dynamic or hierarchical model that runs for ever.
        node: A discrete variable; by default a hierarchy's `state`, or the one node that follows itself.
        inputs: {name: the value that it keeps}, for the inputs that the node's moves depend on.
        memory_limit: The most bytes to use; by default, half of the machine's memory.

    Returns:
        A frame of the states, with their `probability` and their `expected_stay`: the mean number of steps
        from entering one to leaving it. That is infinite for a state that is never left, and NaN for one
        that the chain leaves for good, if it depends on how the state was entered.

    Raises:
        ModelError: The model can end, the chain has several stationary distributions, or its moves depend on
            a numeric node that is no input.
        DataError: An input is missing, or a name or a value does not fit the model.
        TooLargeError: The chain has over 2,000 flat states, or the job does not fit in `memory_limit`.

    >>> import pgm_engine as pgm
    >>> pgm.stationary_distribution(pgm.example("regimes"))
               probability  expected_stay
    regime...
    calm               0.8          100.0
    turbulent          0.2           25.0
    """
    require_sequential(model).require_parameters()
    if model.can_end:
        raise ModelError("this model ends its own sequences, so it has no stationary distribution")
    name, given = _chain(model, node), read_inputs(model, inputs)
    chain = model
    if isinstance(model, DynamicNetwork):
        cells = sum(len(n.states) * parent_configurations(model, n) for n in model.ancestry([name]).values())
        memory_limit = require_memory(32 * cells, memory_limit, f"the tables that move {name!r}")
        chain = _ancestors_at(model, name, given)
    engine = choose_engine(chain, "hmm", Load(), memory_limit)
    flat = engine.inner if isinstance(engine, LoweredEngine) else engine
    assert isinstance(flat, FlatEngine)
    size, codes, labels = flat.chain.states, flat.views[name].codes, model.states[name]
    require_memory(PAIR_BYTES * size**2, engine.room.after, f"the moves of {size:,} flat states")
    moves, pi = np.exp(flat.log_moves()), np.zeros(size)
    closed = _closed_class(moves, name, [v for v, n in chain.nodes.items() if n.static])
    pi[closed] = stationary.stationary_distribution(moves[np.ix_(closed, closed)])
    leaving = (moves * (codes[:, None] != codes)).sum(axis=1)
    shares, flows = (np.bincount(codes, weights, len(labels)) for weights in (pi, pi * leaving))
    rates = pd.Series(leaving).groupby(codes).agg(["min", "max"]).reindex(range(len(labels)))
    transient = np.where(np.isclose(rates["min"], rates["max"], 1e-12, 0), rates["min"], np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        stays = np.where(shares > 0, shares / flows, 1 / transient)
    return pd.DataFrame(
        {"probability": shares, "expected_stay": stays}, pd.Index(as_cells(labels), name=name)
    )


def _chain(model: Model, node: str | None) -> str:
    if node is None:
        chains = [
            name for name, n in model.nodes.items() if n.discrete and any(p.name == name for p in n.parents)
        ]
        if model.kind == "dynamic" and len(chains) != 1:
            raise ModelError(
                f"name the chain's node; those that follow themselves are {listing(chains) or 'none'}"
            )
        return chains[0] if chains else STATE
    found = model.nodes[model.derived(Vocabulary).names.name(node)]
    if not found.discrete or found.role == "input" or found.name in getattr(model, "observations", ()):
        raise ModelError(f"{found.name!r} is numeric, an input or a hierarchy's observation, and so no chain")
    return found.name


def _ancestors_at(model: DynamicNetwork, name: str, inputs: dict[str, Floats]) -> DynamicNetwork:
    """The tables that move the node, with the inputs written into them."""
    nodes, ancestors = {}, model.ancestry([name])
    for node in ancestors.values():
        if node.role == "input" and node.name not in inputs:
            lack = f"the moves of {name!r} depend on the input {node.name!r}, so give its value in "
            raise DataError(lack, Argument("inputs"), column=node.name)
        if node.role == "chance" and not node.discrete:
            raise ModelError(f"the moves of {name!r} depend on {node.name!r}, which is numeric and no input")
    for node in (node for node in ancestors.values() if node.role == "chance"):
        table = held_cpd(node, model.nodes, inputs).parameters["table"]
        parents = tuple(parent for parent in node.parents if model.nodes[parent.name].role == "chance")
        # The long run does not depend on the first steps, so any of the rows serve for them.
        first = table[tuple(0 if parent.lag else slice(None) for parent in parents)]
        cpd = Table(table, first=Table(first) if first.ndim < table.ndim else None)
        nodes[node.name] = replace(
            node, parents=parents, numeric_parents=(), cpd=cpd, hidden=True, same_as=None, prior=None
        )
    return DynamicNetwork.unchecked(nodes)


def _closed_class(moves: Floats, name: str, static: list[str]) -> Flags:
    """(flat states,) those of the one set that the chain never leaves."""
    labels, closed = stationary.communicating_classes(moves)
    if len(closed) > 1:
        raise ModelError(
            f"the chain of {name!r} has {len(closed):,} closed classes, or sets of states that it never "
            "leaves, so it has more than one stationary distribution"
            + (f"; it depends on the static {listing(static)}" if static else "")
        )
    inside = np.asarray(labels == closed[0])
    if inside.sum() > MAX_STATES:
        raise TooLargeError(
            f"the chain of {name!r} has {inside.sum():,} flat states; the limit is {MAX_STATES:,}"
        )
    return inside
