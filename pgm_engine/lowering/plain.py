"""From any model to a *plain* one, which the discrete engines run: no numeric parents or long lags."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from pgm_engine.arrays import Flags, Floats
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.stationary import StationaryTable
from pgm_engine.data.dataset import Dataset
from pgm_engine.lowering.covariates import NumericInput, NumericLeaf, ResponseLeaf, TiltLeaf, covariates_of
from pgm_engine.lowering.givens import given_nodes, missing_givens, require_givens, with_static_inputs
from pgm_engine.lowering.leaf import STEP
from pgm_engine.lowering.noisy import FullTable
from pgm_engine.lowering.past import Clock, Copies, StationaryStart
from pgm_engine.lowering.relevance import Asked, is_seen, relevant_cells
from pgm_engine.lowering.rewrites import Rewrite, Rewritten
from pgm_engine.model import Model
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import FIRST


def plain(model: Model) -> Rewritten:
    """Get it with `model.derived(plain)`. Most models are plain already, and need no rewrite."""
    nodes = model.nodes if isinstance(model, DirectedModel) else {}
    unusual = [
        n for n in nodes.values() if n.numeric_parents or n.role == "input" or (model.sequential and n.lagged)
    ]
    # In a static network, what becomes of a noisy node depends on the data.
    noisy = [FullTable(v) for v, n in nodes.items() if model.sequential and isinstance(n.cpd, NoisyMax)]
    if not unusual and not noisy:
        return Rewritten(model, ())
    model.require_states()
    parents, rewrites = (
        {parent.name for node in nodes.values() for parent in node.parents},
        list[Rewrite](noisy),
    )
    most = max((node.lag for node in unusual if node.discrete and not node.numeric_parents), default=0)
    for node in unusual:
        name, lag = node.name, node.lag
        if any(parent.lag > 1 for parent in node.discrete_parents):
            rewrites.append(Copies(name))
        if isinstance(node.cpd, StationaryTable):
            rewrites.append(StationaryStart(name))
        elif node.numeric_parents or (lag > 1 and not node.discrete):
            in_state = not model.sequential or name in parents or not node.observed or node.static
            kind = NumericLeaf if not node.discrete else TiltLeaf if in_state else ResponseLeaf
            shape = tuple(len(nodes[p.name].states) for p in node.discrete_parents if not p.lag)
            rewrites.append(kind(name, lag, shape if node.starts_given else None))
        elif lag > 1:
            rewrites.append(Clock(name, lag, most, tuple(k for k, p in enumerate(node.parents) if p.lag)))
    rewrites += [NumericInput(node.name) for node in unusual if node.role == "input" and not node.discrete]
    return Rewritten(model, tuple(rewrites))


def plain_data(
    model: Model,
    data: Dataset,
    asked: Asked | None,
    cut: Collection[str] = (),
    since: int = 0,
    solved: Collection[str] = (),
) -> Dataset:
    """The data for the plain model, or a refusal if it lacks a given value that the answer depends on.

    With nothing `asked` at all it is for an E-step, and barren cells are left out. The nodes in `cut` are set
    by an intervention, so their values reach their children, and are not scored. The rows before `since` only
    give their values to the later ones. The Gaussians in `solved` are left to a Gaussian engine, so they may
    lack their Gaussian parents.
    """
    leaves = [rewrite for rewrite in model.derived(plain).rewrites if isinstance(rewrite, NumericLeaf)]
    leaves = [leaf for leaf in leaves if leaf.name not in solved]
    if not (leaves or cut or model.derived(given_nodes)):
        return data
    assert isinstance(model, DirectedModel)
    nodes, data, steps = model.nodes, with_static_inputs(model, data), data.steps()
    gaps, relevant = missing_givens(model, data), dict[str, Flags]()
    if gaps or (asked is None and any(isinstance(leaf, TiltLeaf) for leaf in leaves)):
        relevant = relevant_cells(model, data, asked or {}, cut)
        for marks in relevant.values():
            marks[:since] = False
        require_givens(
            model, data, gaps, relevant | dict.fromkeys(cut, np.zeros(len(data), dtype=bool)), steps, solved
        )
    values = {
        name: x
        for name, x in data.values.items()
        if name in nodes and nodes[name].role == "chance" and name not in cut
    }
    for leaf in leaves:
        node, own = nodes[leaf.name], leaf.evidence(nodes[leaf.name], data, steps)
        for suffix in ("", FIRST)[: 1 + bool(leaf.lag)]:
            values[leaf.leaf + suffix] = rows = _beside(
                [own, *covariates_of(node, nodes, data, steps, bool(suffix))]
            )
            if leaf.name in cut:
                rows[:] = np.nan
            elif asked is None:
                rows[~(relevant[leaf.name] if isinstance(leaf, TiltLeaf) else is_seen(data, leaf.name))] = (
                    np.nan
                )
    if any(leaf.lag > 1 for leaf in leaves):
        values[STEP] = steps[:, None].astype(np.float64)
    # An input that is missing where it does not matter may have any state, but it must have one.
    data = data.with_columns(
        {v: data.column(v).clip(0) for v in gaps if nodes[v].discrete and nodes[v].role == "input"}
    )
    columns = {name: row for name, row in data.columns.items() if name not in values}
    return replace(
        data, columns=columns, values=values, soft={k: x for k, x in data.soft.items() if k not in values}
    )


def _beside(parts: list[Floats]) -> Floats:
    """With each column in one piece, as the regressions read them."""
    out = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), order="F")
    return np.concatenate(parts, axis=1, out=out)
