"""A node's CPD when the inputs are held at some values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.cpds import CPD, Table
from pgm_engine.cpds.families.noisy_max import NoisyMax
from pgm_engine.cpds.regression import Regression
from pgm_engine.data.evidence import Given, read_findings
from pgm_engine.data.labels import Vocabulary
from pgm_engine.errors import DataError
from pgm_engine.model import Model, Node


def read_inputs(model: Model, given: Given) -> dict[str, Floats]:
    """Each input's columns, or a category's one code."""
    findings = read_findings(model.derived(Vocabulary), given)
    inputs = {name: np.array([code], dtype=float) for name, code in findings.hard.items()} | findings.values
    for name in findings.names:
        if model.nodes[name].role != "input":
            raise DataError(f"{name!r} is no input, so it cannot be held at a value", column=name)
        if name not in inputs or np.isnan(inputs[name]).any():
            raise DataError(f"the input {name!r} takes one state, or a number for each column", column=name)
    return inputs


def held_cpd(node: Node, nodes: Mapping[str, Node], inputs: Mapping[str, Floats], first: bool = False) -> CPD:
    """Without its numeric parents and its inputs' axes; with `first`, for the first steps.

    A numeric parent that is not given is at its origin, and a category in its first state.
    """
    cpd, parents = node.cpd, node.discrete_parents
    if isinstance(cpd, NoisyMax):
        cpd = Table(cpd.table)
    if first:
        assert cpd.first is not None
        cpd, parents = cpd.first, tuple(parent for parent in parents if not parent.lag)
    if isinstance(cpd, Regression):
        numeric = [parent for parent in node.numeric_parents if not (first and parent.lag)]
        pairs = zip(numeric, cpd.spans.values(), strict=True)
        cpd = cpd.at(np.hstack([inputs.get(parent.name, cpd.origin[span]) for parent, span in pairs]))
    index = tuple(
        int(inputs.get(parent.name, [0])[0]) if nodes[parent.name].role == "input" else slice(None)
        for parent in parents
    )
    return cpd.replace(**{key: values[index] for key, values in cpd.arrays.items()})
