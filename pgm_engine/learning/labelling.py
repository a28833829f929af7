"""A stable order for hidden states that only chance has labelled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Gaussian, Table
from pgm_engine.learning.parameters import Parameter
from pgm_engine.model.node import PREVIOUS


def sort_states(
    parameters: list[Parameter], priors: Mapping[str, Any], cpds: Mapping[str, CPD], unseen: set[str]
) -> dict[str, CPD]:
    """The same model, with the states of each exchangeable variable among `unseen` in rising order of its child.

    A variable is exchangeable if no given number, tie or prior treats its states differently. The order
    is by the child's mean or rate, or for a discrete child by its expected position among its states.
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
        order = np.argsort(_levels(cpds[child.key], len(child.parents), axis), kind="stable")
        for p, axes in touched:
            arrays: dict[str, Any] = cpds[p.key].parameters
            for k in axes:
                arrays = {key: values.take(order, axis=k) for key, values in arrays.items()}
            cpds[p.key] = replace(cpds[p.key], **arrays)
    return cpds


def _axes(p: Parameter, name: str) -> list[int]:
    own = [len(p.parents)] * (name in p.variables)
    return [k for k, axis in enumerate(p.parents) if axis.name.removesuffix(PREVIOUS) == name] + own


def _exchangeable(p: Parameter, prior: Any, axes: list[int]) -> bool:
    if p.given.parameters or p.allowed is not None or len(p.variables) > 1:
        return False
    if isinstance(p.given, Gaussian):
        arrays = [
            x for x in (prior.mean, prior.kappa, prior.extra, prior.scale, prior.precision) if x is not None
        ]
        return all((x == x[0]).all() for x in arrays)
    arrays = [prior.alpha] if isinstance(p.given, Table) else [prior.shape, prior.rate]
    return not any(np.ptp(x, axis=k).any() for x in arrays for k in axes)


def _levels(cpd: Any, parents: int, axis: int) -> Floats:
    values = (
        cpd.table @ np.arange(cpd.table.shape[-1]) if isinstance(cpd, Table) else getattr(cpd, cpd.names[0])
    )
    values = values[..., 0] if values.ndim > parents else values
    return np.asarray(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).mean(axis=1))
