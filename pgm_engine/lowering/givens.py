"""What a model takes as given: inputs, numeric parents, and an autoregression's first steps."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from pgm_engine.arrays import Flags, Floats, Ints
from pgm_engine.errors import DataError, ModelError, Verb
from pgm_engine.lowering.covariates import values_of
from pgm_engine.lowering.relevance import acts_from, is_seen
from pgm_engine.model import Model, Node
from pgm_engine.model.diagram import GivenDecision
from pgm_engine.model.network import DirectedModel

if TYPE_CHECKING:  # a query on one case loads this file, and must not load pandas
    from pgm_engine.data.dataset import Dataset


def given_nodes(model: Model) -> list[Node]:
    """Get it with `model.derived(given_nodes)`."""
    if not isinstance(model, DirectedModel):
        return []
    numeric = {parent.name for node in model.nodes.values() for parent in node.numeric_parents}
    return [
        node
        for node in model.nodes.values()
        if node.role == "input" or node.name in numeric or node.starts_given
    ]


def scored_rows(model: Model, data: Dataset) -> Flags:
    """(rows,) whether a row has any value that adds to the likelihood."""
    if not model.derived(given_nodes):
        return data.observed_rows()
    scored, steps = np.zeros(len(data), dtype=bool), data.steps()
    for node in model.nodes.values():
        if node.role == "chance" and data.has(node.name):
            scored |= is_seen(data, node.name) & (steps >= node.lag * node.starts_given)
    return scored


def missing_givens(model: Model, data: Dataset) -> dict[str, Flags]:
    """(rows,) for each of the `given_nodes` that has a gap."""
    gaps = {}
    for node in model.derived(given_nodes):
        missing = data.column(node.name)[:, None] < 0 if node.discrete else np.isnan(values_of(node, data))
        if missing.any():
            gaps[node.name] = np.asarray(missing.any(axis=1))
    return gaps


class MissingGiven(NamedTuple):
    """A gap in a given node, on which a `child` depends `lag` steps later, or without one the answer."""

    row: int
    name: str
    child: str = ""
    lag: int = 0


def first_missing_given(
    model: Model,
    gaps: Mapping[str, Flags],
    relevant: Mapping[str, Flags],
    steps: Ints,
    solved: Collection[str] = (),
) -> MissingGiven | None:
    """The earliest gap on which a relevant cell depends. Arcs among the `solved` nodes may have gaps."""
    faults = []
    for name, cells in relevant.items():
        node = model.nodes[name]
        for p in (p for p in node.parents if p.name in gaps and not (name in solved and p.name in solved)):
            if p in node.numeric_parents or model.nodes[p.name].role == "input":
                rows = cells & (steps >= acts_from(node, p)) & np.roll(gaps[p.name], p.lag)
                if rows.any():
                    faults.append(MissingGiven(int(rows.argmax()) - p.lag, p.name, name, p.lag))
        if name in gaps and (node.role == "input" or node.starts_given):
            rows = gaps[name] & cells & (node.role == "input" or steps < node.lag)
            if rows.any():
                faults.append(MissingGiven(int(rows.argmax()), name))
    return min(faults, key=lambda f: (f.row, not f.child, f.lag, f.name, f.child), default=None)


def require_givens(
    model: Model,
    data: Dataset,
    gaps: Mapping[str, Flags],
    relevant: Mapping[str, Flags],
    steps: Ints,
    solved: Collection[str] = (),
) -> None:
    """Refuse the `first_missing_given`, if there is one."""
    if fault := first_missing_given(model, gaps, relevant, steps, solved):
        row, name, child, lag = fault
        refuse_missing(model.nodes[name], child, data.where(row), lag, data.has(name))


def refuse_missing(
    node: Node, child: str, where: str | None = None, lag: int = 0, has_column: bool = True
) -> NoReturn:
    """The error for a given value that is missing, where a `child` or else the answer itself needs it."""
    later = f" {lag} step{'s' * (lag > 1)} later" if lag else ""
    need = f"{child!r} depends on it{later}" if child else "the answer depends on it"
    lack = "has no value" if has_column else "has no column"
    if isinstance(node, GivenDecision):
        if where is None:
            raise ModelError(
                f"the decision {node.name!r} is open, and {need}. Give its choice as evidence, or use ",
                Verb("decide"),
                ", whose model has the best policy in the place of each decision",
            )
        raise DataError(
            f"{where}: the decision {node.name!r} {lack}, and {need}. Give the option taken, or use ",
            Verb("decide"),
            " for the best one",
            where=where,
            column=node.name,
        )
    if node.role == "input":
        message = (
            f"the input {node.name!r} {lack}, and {need}. An input is never modelled, so it must be given"
        )
    elif child:
        message = f"{node.name!r} {lack}, and {need}. A numeric parent must be observed"
        message += ", so give its value, or cut the sequence there" if lag else ""
        if node.cpd.type == "gaussian" and not lag:
            message += ", unless its child is Gaussian too"
    else:
        first = f"first {node.lag} steps" if node.lag > 1 else "first step"
        message = f"{node.name!r} {lack}, and as it has no 'initial', its {first} must be given"
    raise DataError(f"{where}: {message}" if where else message, where=where, column=node.name)


def with_static_inputs(model: Model, data: Dataset) -> Dataset:
    """With a static input's value at every step of each sequence that has it at any."""
    for node in model.derived(given_nodes):
        if node.static and data.has(node.name) and len(data):
            if node.discrete:
                codes = data.column(node.name)[:, None]
                spread = _spread(np.where(codes < 0, np.nan, codes), node.name, data)[:, 0]
                data = data.with_columns({node.name: np.nan_to_num(spread, nan=-1).astype(codes.dtype)})
            else:
                data = replace(
                    data, values=data.values | {node.name: _spread(data.values[node.name], node.name, data)}
                )
    return data


def _spread(values: Floats, name: str, data: Dataset) -> Floats:
    assert data.bounds is not None
    bounds = np.unique(data.bounds)
    spread = np.repeat(np.fmax.reduceat(values, bounds[:-1]), np.diff(bounds), axis=0)
    if (differs := (values < spread).any(axis=1)).any():
        where = data.where(int(differs.argmax()))
        raise DataError(
            f"{where}: the input {name!r} is static, and differs within this sequence",
            where=where,
            column=name,
        )
    return spread
