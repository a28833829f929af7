"""Rows as single cases, where noisy effects are too many for one plan. Negative findings add no width."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from pgm_engine.arrays import Floats
from pgm_engine.data.dataset import Dataset
from pgm_engine.data.evidence import Findings
from pgm_engine.engines.junction.layout import Layout
from pgm_engine.errors import ImpossibleEvidenceError, TooLargeError
from pgm_engine.inference.cases.gaussians import exact_posterior
from pgm_engine.inference.frames import answer_columns
from pgm_engine.lowering.factors import Factors
from pgm_engine.lowering.noisy import MANY_LINKS, chain_plan, has_known_causes, needed_effects

_FEW_EFFECTS = 8
_CASE_COST = 1e7
"""Rough nanoseconds to plan for one case."""


def needs_own_plans(factors: Factors, data: Dataset, target: str | None) -> bool:
    """Whether one plan, with a chain for every effect that any row shows, would be slower or out of reach."""
    if not factors.many_causes:
        return False
    needed = needed_effects(factors, data, [target] if target else [])
    chained = [v for v in needed if not has_known_causes(factors.nodes[v], data)]
    if len(chained) <= _FEW_EFFECTS:
        return False
    if sum(len(factors.parents[v]) for v in chained) <= MANY_LINKS:
        with suppress(TooLargeError):
            plan = chain_plan(factors, chained, data.columns.keys() - data.gappy)
            return plan.cells > 10 * _CASE_COST or Layout(plan.shapes, plan.order).cost > _CASE_COST
    return True


def infer_cases(
    factors: Factors, data: Dataset, target: str | None, memory_limit: float | None
) -> tuple[Floats, Floats]:
    """As `infer_rows`."""
    names, log_p = [target] if target else [], np.full(len(data), -np.inf)
    answers = np.zeros((len(data), len(answer_columns(factors.model.nodes[target])) if target else 0))
    for row in range(len(data)):
        codes = data.codes[:, row].tolist()
        findings = Findings(
            {name: codes[k] for name, k in data.columns.items() if codes[k] >= 0},
            {name: logs[row] for name, logs in data.soft.items()},
            {name: x[row] for name, x in data.values.items() if not np.isnan(x[row]).all()},
        )
        with suppress(ImpossibleEvidenceError):
            posterior = exact_posterior(factors, findings, names, None, None, memory_limit)
            log_p[row] = posterior.log_evidence
            for answer in posterior.values():
                discrete = hasattr(answer, "probabilities")
                answers[row] = answer.probabilities if discrete else np.hstack([answer.mean, answer.variance])
    return log_p, answers
