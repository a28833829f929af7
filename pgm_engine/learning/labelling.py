"""A stable order for hidden states that only chance has labelled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats, Ints
from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.learning.parameters import Parameter
from pgm_engine.model import Model
from pgm_engine.model.network import DirectedModel
from pgm_engine.model.node import PREVIOUS


def free_to_relabel(model: Model) -> set[str]:
    """The variables whose states get no meaning from a tie, from `ends`, or from a machine's arcs."""
    if not isinstance(model, DirectedModel):
        return set()
    tied = {name for node in model.nodes.values() if node.same_as for name in (node.name, node.same_as)}
    tied |= {parent.removesuffix(PREVIOUS) for name in tied for parent in model.parents[name]}
    return {name for name, node in model.nodes.items() if name not in tied and not node.ends}


def sort_states(
    parameters: list[Parameter], priors: Mapping[str, Any], cpds: Mapping[str, CPD], unseen: set[str]
) -> dict[str, CPD]:
    """The same model, with the states of each exchangeable variable in `unseen` in rising order of its child.

    A variable is exchangeable if no given number or prior treats its states differently. The order is by
    the child's mean or rate, or for a discrete child by its expected position among its states.
    """
    cpds = dict(cpds)
    for name in sorted(unseen):
        touched = [(p, axes) for p in parameters if (axes := _axes(p, name))]
        children = [(p, axes[0]) for p, axes in touched if name not in p.variables]
        if not children or not all(_exchangeable(p, priors.get(p.key), axes) for p, axes in touched):
            continue
        child, axis = min(
            children,
            key=lambda pair: (bool(unseen.intersection(pair[0].variables)), isinstance(pair[0].given, Table)),
        )
        context = _context(name, [p for p, _ in touched])
        levels = _levels(cpds[child.key], len(child.parents), [*_places(child, context), axis])
        order = np.argsort(levels, kind="stable")
        for p, axes in touched:
            arrays: dict[str, Any] = cpds[p.key].parameters
            for k in axes:
                arrays = {key: _permuted(x, order, [*_places(p, context), k]) for key, x in arrays.items()}
            cpds[p.key] = replace(cpds[p.key], **arrays)
    return cpds


def _axes(p: Parameter, name: str) -> list[int]:
    own = [len(p.parents)] if name in p.variables else []
    return [k for k, axis in enumerate(p.parents) if axis.name.removesuffix(PREVIOUS) == name] + own


def _context(name: str, touched: list[Parameter]) -> list[str]:
    """The parents that a variable shares with all its children, as a mixture's component shares the state.

    Under each of their configurations its states are other things, so they get an order of their own.
    """
    families = [{axis.name for axis in p.parents} for p in touched]
    if any(name + PREVIOUS in family for family in families):
        return []
    return sorted(set.intersection(*families))


def _places(p: Parameter, names: list[str]) -> list[int]:
    return [[axis.name for axis in p.parents].index(name) for name in names]


def _exchangeable(p: Parameter, prior: Any, axes: list[int]) -> bool:
    if p.given.parameters:
        return False
    if isinstance(p.given, Gaussian):
        arrays = [
            x for x in (prior.mean, prior.kappa, prior.extra, prior.scale, prior.precision) if x is not None
        ]
        return all((x == x[0]).all() for x in arrays)
    arrays = [prior.alpha] if isinstance(p.given, Table) else [prior.shape, prior.rate]
    return not any(np.ptp(x, axis=k).any() for x in arrays for k in axes)


def _levels(cpd: Any, parents: int, axes: list[int]) -> Floats:
    """A child's typical value along some of its parents' axes, averaged over the rest."""
    values = (
        cpd.table @ np.arange(cpd.table.shape[-1]) if isinstance(cpd, Table) else getattr(cpd, cpd.names[0])
    )
    values = np.moveaxis(values[..., 0] if values.ndim > parents else values, axes, range(len(axes)))
    return np.asarray(values.mean(axis=tuple(range(len(axes), parents))))


def _permuted(values: Floats, order: Ints, axes: list[int]) -> Floats:
    """Reordered along the last of `axes`, which are those of `order`."""
    order = order.reshape(order.shape + (1,) * (values.ndim - order.ndim))
    return np.take_along_axis(values, np.moveaxis(order, range(len(axes)), axes), axes[-1])
