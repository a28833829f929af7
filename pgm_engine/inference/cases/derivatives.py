"""How a weighted sum over one variable's states, of P(state, evidence), depends on the engine's inputs."""

from __future__ import annotations

import math

import numpy as np

from pgm_engine.arrays import Flags, Floats, log
from pgm_engine.inference.cases.question import Question
from pgm_engine.kernels.junction.cases import ADDRESS, CELLS, SOFT
from pgm_engine.kernels.semiring import LOG_SUM, SAFE, SUM_PRODUCT

_LOG_STEEPEST = math.log(1e300)
"""A steeper derivative is cut to this, so that sums of them stay finite."""


def table_gradient(question: Question, target: int, weights: Floats, log_evidence: float) -> Floats:
    """The sum's derivatives by the packed tables, over P(evidence). `weights` (states,) may be negative."""
    case, cells = question.asking(()), question.plan.layout.table_cells
    differentiate, slot = question.engine.differentiate, question.plan.positions[target]
    scale, _, gradient = differentiate(SUM_PRODUCT, case, slot, weights, tables=True)
    if log_evidence - scale >= math.log(SAFE):
        return gradient[:cells] * math.exp(scale - log_evidence)
    gains, losses = (
        differentiate(LOG_SUM, case, slot, log(np.maximum(signed, 0)), tables=True)[2][:cells]
        for signed in (weights, -weights)
    )
    larger = np.maximum(np.maximum(gains, losses), -1e300)
    size = np.exp(np.minimum(larger + scale - log_evidence, _LOG_STEEPEST))
    return np.asarray(size * (np.exp(gains - larger) - np.exp(losses - larger)))


def withdrawn(question: Question, target: int, chosen: Flags, nodes: list[int]) -> tuple[float, Floats]:
    """log P(target among the `chosen` states, evidence), and the same without each node's finding (nodes,).

    To withdraw a finding is to put ones for its likelihood, which gives the sum of its derivatives.
    """
    case, weights = question.asking(nodes), chosen.astype(np.float64)
    differentiate, slot = question.engine.differentiate, question.plan.positions[target]
    scale, total, gradient = differentiate(SUM_PRODUCT, case, slot, weights, tables=False)
    linear = total >= SAFE
    if linear:
        scale, total = scale + math.fsum(question.factors.log_divisors), math.log(total)
    else:
        scale, total, gradient = differentiate(LOG_SUM, case, slot, log(weights), tables=False)
    without = np.empty(len(nodes))
    for k, v in enumerate(nodes):
        address, cells, start = case.slots[question.plan.positions[v], [ADDRESS, CELLS, SOFT]].tolist()
        terms = gradient[address : address + cells][chosen if v == target else slice(None)]
        without[k] = math.log(terms.sum()) if linear else np.logaddexp.reduce(terms)
        if start >= 0:
            without[k] -= case.soft[0, start : start + cells].max()
    return total + scale, without + scale
