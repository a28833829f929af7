"""The joint posterior of some variables, by whichever of two exact ways is quicker."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from pgm_engine.arrays import MISSING, Floats
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.junction.engine import Engine
from pgm_engine.engines.junction.layout import Layout
from pgm_engine.engines.junction.schedule import Scope
from pgm_engine.errors import TooLargeError
from pgm_engine.inference.cases.question import Question
from pgm_engine.lowering.factors import Factors
from pgm_engine.resources import memory_budget

_PATIENCE = 25_000
"""Rough nanoseconds a node that conditioning may take: under half of what a new plan would."""
_REPEATED = 0.3
"""The usual share of a plan's cost that depends on the targets."""


def joint_posterior(
    factors: Factors, findings: Findings, targets: Scope, memory_limit: float | None
) -> tuple[float, Floats]:
    """log P(evidence), and the posterior with one axis for each target.

    A small joint comes from the network's own plan, run once for each value of all targets but the widest.
    A larger one gets a plan that never sums the targets out.
    """
    shape = [factors.cards[v] for v in targets]
    if _is_small(factors, math.prod(shape) // max(shape), memory_limit):
        return _by_conditioning(Question(factors, findings, targets, memory_limit, varied=targets), targets)
    question = Question(factors, findings, targets, memory_limit, keep=targets)
    log_evidence, flat = question.engine.joint(question.cases)
    if log_evidence == -np.inf:
        question.refuse()
    return log_evidence, flat.reshape(shape)


def _is_small(factors: Factors, cases: int, memory_limit: float | None) -> bool:
    if factors.many_causes:
        return False
    with suppress(TooLargeError):
        whole, patience = factors.whole(), _PATIENCE * len(factors.nodes)
        # A plan with more cells than that is not worth laying out, which for a wide one takes long.
        if whole.cells < patience and isinstance(whole.layout, Layout):
            fits = whole.bytes + 32 * cases * factors.starts[-1] <= memory_budget(memory_limit)
            return fits and (1 + _REPEATED * (cases - 1)) * whole.layout.cost < patience
    return False


def _by_conditioning(question: Question, targets: Scope) -> tuple[float, Floats]:
    factors = question.factors
    widest = max(targets, key=factors.cards.__getitem__)
    others = [v for v in targets if v != widest]
    shape = [factors.cards[v] for v in others]
    values = np.indices(shape).reshape(len(others), math.prod(shape))
    seen = question.codes[others]
    agrees = ((seen == values) | (seen == MISSING)).all(axis=0)
    cases = question.asking([widest]).varying(others, values)
    engine, width = question.engine, factors.starts[-1]
    if isinstance(engine, Engine):
        varied = [question.plan.positions[v] for v in targets]
        log_p, rows = engine.propagate_parts(question.asking(()), cases, width, varied)
    else:
        log_p, rows = engine.propagate(cases, width)
    log_p[~agrees] = -np.inf
    if (largest := log_p.max()) == -np.inf:
        question.refuse()
    table = rows[:, factors.starts[widest] : factors.starts[widest + 1]] * np.exp(log_p - largest)[:, None]
    total = table.sum()
    table = np.moveaxis(table.reshape(*shape, -1), -1, targets.index(widest))
    return float(largest + np.log(total)), np.ascontiguousarray(table / total)
